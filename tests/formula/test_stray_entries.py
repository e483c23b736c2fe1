"""Entries that people mistype or code: other spellings of a level, and codes for missing."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import mssr_stats as ms
from mssr_stats.formula import design


@pytest.fixture(scope="module")
def loans():
    rng = np.random.default_rng(0)
    income, owner = rng.gamma(4, 35, 200).round(), rng.choice(["no", "yes"], 200)
    good = rng.logistic(size=200) < income / 50 - 3 + 2 * (owner == "yes")
    return pd.DataFrame({"status": np.where(good, "good", "bad"), "income": income, "owner": owner})


def mistyped(column):
    return column.mask(column.index % 9 == 0, column.str.title()).mask(
        column.index % 31 == 0, column.str.upper() + " "
    )


def test_other_spellings_of_a_level_change_no_result(loans):
    typed = loans.assign(status=mistyped(loans["status"]), owner=mistyped(loans["owner"]))
    clean, found = (ms.select_regression("status ~ .", table) for table in (loans, typed))
    pd.testing.assert_series_equal(found.best().params, clean.best().params)
    assert "other spellings of 'no', 'yes'" in str(found.summary()).replace(
        "'yes', 'no'", "'no', 'yes'"
    )
    assert_allclose(clean.best().predict(typed), clean.best().predict(loans))
    classes = ms.select_discriminant("status ~ income", typed, 1).best().classes_
    assert classes.tolist() == ["bad", "good"]


@pytest.mark.parametrize(
    ("levels", "n_levels"),
    [
        (["AA", "Aa", "aa"], 3),
        (["mW", "MW", "kW"], 3),
        (["A", "a", "B"], 3),
        (["Y", "y", "N", "n"], 2),
        (pd.Categorical(["CO", "Co", "Ni"]), 3),
    ],
)
def test_case_is_kept_where_it_carries_meaning(levels, n_levels):
    table = pd.DataFrame({"g": pd.Series(levels).repeat(4).array})
    table["y"] = np.sqrt(table.index)
    assert len(design("y ~ g", table).predictor_names) == n_levels


@pytest.mark.parametrize("code", [-999, 9999, 99_999_999, 999_999_999_998, -99_999_999])
def test_a_long_code_is_missing_in_the_fit_and_in_new_rows(code, loans):
    formula, gaps = "status ~ income + owner", loans.index % 20 == 0
    coded = ms.select_regression(formula, loans.assign(income=loans["income"].mask(gaps, code)))
    assert_allclose(coded.best().params, ms.select_regression(formula, loans[~gaps]).best().params)
    assert f"{code} in income" in str(coded.summary())
    new = loans[:2].assign(income=[code, 1500])
    for fit in (
        ms.select_regression(formula, loans).average(),
        ms.MixtureModel(2, formula="~ income").fit(loans),
    ):
        assert fit.predict(new).isna().tolist() == [True, False]


def test_a_grid_of_new_values_holds_no_codes(loans):
    fit = ms.select_regression("status ~ income", loans).best()
    assert fit.predict({"income": np.arange(10_000.0)}).notna().all()
