"""Formulas mean what they mean in R, on the fitted data and on new data."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from mssr_stats.datasets import load
from mssr_stats.formula import design

# From R 4.5.3: coefficients and deviance of lm(formula, meuse), and predict() on rows 1 and 100.
R_FITS = {
    "log(zinc) ~ poly(elev, 3) + scale(dist)": (5, 26.3660902726, 6.39928458638, 5.30236034038),
    "log(zinc) ~ sqrt(dist) * factor(soil)": (6, 27.426538339, 6.94609956799, 5.30867184322),
    "zinc ~ (dist + elev + copper)^2 - dist:elev": (6, 3186659.07312, 1085.05986086, 171.104543373),
    "zinc ~ factor(ffreq)/dist + I(elev^2)": (7, 8325866.33567, 871.149932139, 269.91335595),
    "zinc ~ dist:factor(lime) + log(lead, 2)": (4, 3786165.49115, 916.281976433, 164.737290849),
    "zinc ~ factor(lime):poly(dist, 2) + I(om > 5 & elev < 8)": (
        6,
        6286236.83911,
        1082.97122932,
        165.474955581,
    ),
}


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    columns = {name: rng.uniform(1, 9, 40) for name in "abc"}
    return pd.DataFrame(columns | {"g": list("uvwx") * 10})


@pytest.mark.parametrize("formula", R_FITS)
def test_least_squares_and_prediction_equal_r(formula):
    meuse = load("meuse")
    made = pickle.loads(pickle.dumps(design(formula, meuse, role="trend")))
    if "om" in made.used:  # R keeps a row where NA & FALSE is FALSE; we drop any row with a gap
        made = design(formula, meuse.fillna({"om": 0}), role="trend")
    coefficients, deviance = np.linalg.lstsq(made.predictors, made.response[:, 0])[:2]
    predicted = made.new_predictors(meuse.iloc[[0, 99]]) @ coefficients
    assert_allclose([len(coefficients), *deviance, *predicted], R_FITS[formula], rtol=1e-9)


def test_poly_equals_r():
    made = design("~ poly(x, 2)", {"x": [1, 2, 4, 8, 9]}, role="covariates")
    expected = [[1, -0.533152856603, 0.5243096829068], [1, -0.392849473286, -0.0559942379803]]
    assert_allclose(made.predictors[:2], expected)
    assert made.response.shape == (5, 0)


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("I(a^2)", lambda t: t.a**2),
        ("I(a**2)", lambda t: t.a**2),
        ("I(-a^2 + b / 2)", lambda t: -(t.a**2) + t.b / 2),
        ("np.log(a / b)", lambda t: np.log(t.a / t.b)),
        ("log(a, base = 10)", lambda t: np.log10(t.a)),
        ("scale(a)", lambda t: (t.a - t.a.mean()) / t.a.std()),
        ("scale(a, scale = FALSE)", lambda t: t.a - t.a.mean()),
        ("I((a - median(a)) / sd(b))", lambda t: (t.a - t.a.median()) / t.b.std()),
        ("ifelse(g == 'u', a, pmax(b, 5))", lambda t: t.a.where(t.g == "u", t.b.clip(5))),
        ("I((a > 4) - (b > 4))", lambda t: (t.a > 4) * 1 - (t.b > 4)),
    ],
)
def test_expressions_keep_their_meaning_on_a_few_new_rows(table, term, expected):
    made = design(f"~ {term}", table)
    assert made.response_names == [term]
    assert_allclose(made.response[:, 0], expected(table))
    assert_allclose(made.new_response(table.tail(2))[:, 0], expected(table).tail(2))


@pytest.mark.parametrize(
    ("formula", "responses", "predictors"),
    [
        ("~ .", ["a", "b", "c"], []),
        ("~ . - b", ["a", "c"], []),
        ("~ . - (a + b)", ["c"], []),
        ("~ c + a + c - 1", ["c", "a"], []),
        ("~ . - a + log(a)", ["b", "c", "log(a)"], []),
        ("cbind(a, b / c) ~ c", ["a", "b / c"], ["Intercept", "c"]),
        ("a + b ~ 1", ["a", "b"], ["Intercept"]),
        ("a ~ .", ["a"], ["Intercept", "b", "c", "g[T.v]", "g[T.w]", "g[T.x]"]),
        ("a ~ . - g", ["a"], ["Intercept", "b", "c"]),
        (". ~ c", ["a", "b"], ["Intercept", "c"]),
        ("a ~ b * c + I(b^2)", ["a"], ["Intercept", "b", "c", "I(b^2)", "b:c"]),
        ("a ~ factor(b > 5)", ["a"], ["Intercept", "factor(b > 5)[T.1]"]),
    ],
)
def test_names(table, formula, responses, predictors):
    made = design(formula, table)
    assert (made.response_names, made.predictor_names) == (responses, predictors)
    assert made.response.flags.c_contiguous
    assert (made.predictors is None) == (not predictors)


@pytest.mark.parametrize(
    "name", ["<script>", "=1+1", "body mass (g)", "größe", "print(1)", "v0", "a ~ b", "log", 7]
)
def test_any_column_name_is_only_a_name(table, name, capsys):
    renamed = table.rename(columns={"b": name})
    assert design("~ .", renamed).response_names == ["a", str(name), "c"]
    made = design(f"a ~ `{name}` * g + log(`{name}`)", renamed)
    assert_array_equal(made.predictors, design("a ~ b * g + log(b)", table).predictors)
    assert made.predictor_names[1] == str(name)
    assert capsys.readouterr().out == ""


def test_dot_says_what_it_leaves_out(table):
    extra = {"id": range(1, 41), "w": 2, "day": pd.Timestamp(2020, 1, 1), "flag": table.a > 5}
    made = design("~ .", table.assign(**extra, blank=np.nan), weights="w")
    assert made.response_names == ["a", "b", "c"]
    assert list(made.left_out) == ["g", "id", "day", "flag", "blank"]
    assert "id (row numbers)" in " ".join(made.describe())
    assert "id" in design("~ .", table.assign(id=range(2, 42))).response_names


def test_arrays_are_matched_by_position(table):
    values = table[["a", "b", "c"]].to_numpy()
    made = design("~ .", values)
    assert made.response_names == ["x1", "x2", "x3"]
    assert_array_equal(made.new_response(table[["a", "b", "c"]]), values)
    assert_array_equal(design("~ x3 + x1", values).new_response(values), values[:, [2, 0]])
    assert_array_equal(design("~ b + a", table).new_response([[1, 2]]), [[1, 2]])
    assert design("~ .", values[:, 0]).response.shape == (40, 1)
    with pytest.raises(ValueError, match=r"shape \(40, 2\).*3 columns"):
        made.new_response(values[:, :2])


def test_rows_with_gaps_are_dropped_and_counted(table):
    table.iloc[[0, 1], 0] = np.nan
    table.iloc[[1, 2], 3] = [None, " "]
    table.index = [5] * 40
    made = design("b ~ scale(a) + g", table, also=["c"], weights=np.arange(40))
    assert made.dropped == {"a": 2, "g": 2}
    assert_array_equal(made.rows, range(3, 40))
    assert_array_equal(made.weights, range(3, 40))
    assert_array_equal(made.also[:, 0], table.c[3:])
    assert made.predictor_columns == ["a", "g"]
    assert made.describe()[0].startswith("37 of 40 rows are used; 3 dropped")
    again = made.new_predictors(table)
    assert np.isnan(again[:3, 1:]).all()
    assert_array_equal(again[3:], made.predictors)


def test_new_data_may_be_empty_or_all_missing(table):
    made = design("a ~ poly(b, 2) * g + log(c)", table)
    assert made.new_predictors(table.head(0)).shape == (0, 13)
    assert np.isnan(made.new_predictors(table.head(2).assign(b=None, g=None))[:, 1:]).all()


def test_dropping_over_a_tenth_warns(table):
    table.loc[:4, "a"] = np.nan
    with pytest.warns(UserWarning, match=r"5 of 40 rows.*a: 5"):
        design("~ .", table)


def test_em_keeps_partly_missing_rows(table):
    table.loc[:9, "a"] = np.nan
    table.loc[9:10, "b"] = np.nan
    table.loc[20, "c"] = np.nan
    made = design("log(a) + b ~ c", table, missing="em")
    assert sorted(set(range(40)) - set(made.rows)) == [9, 20]
    assert np.isnan(made.response).sum(axis=0).tolist() == [9, 1]


def test_classes_keep_unlabelled_rows(table):
    table.loc[1, "g"] = None
    made = design("g ~ .", table, role="classes")
    assert made.labels[:3].tolist() == ["u", None, "w"]
    assert made.response_names == ["a", "b", "c"]
    assert made.predictors is None


def test_levels_match_however_the_file_was_read():
    made = design("zinc ~ soil", load("meuse"), role="trend")
    for codes in ([3, 1], [3.0, 1.0], ["3", "1"]):
        assert_array_equal(made.new_predictors({"soil": codes}), [[1, 0, 1], [1, 0, 0]])
    with pytest.raises(ValueError, match="'soil' has the level '4', which the fit did not see"):
        made.new_predictors({"soil": [1, 4]})


def test_nullable_and_text_typed_numbers(table):
    typed = table.astype({"a": "Float64", "b": str, "c": np.float32})
    typed.loc[0, "a"] = pd.NA
    assert_allclose(design("~ .", typed).response, table.iloc[1:, :3], rtol=1e-7)


def test_simple_formulas_do_not_import_formulaic():
    code = (
        "import sys; from mssr_stats import datasets, formula; m = datasets.load('meuse');"
        "formula.design('~ . - om', m); formula.design('log(zinc) ~ x + sqrt(dist)', m);"
        "assert 'formulaic' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_dot_passes_over_a_column_of_lists():
    made = design("~ .", {"x": [1.5, 2.0, 4.0], "tags": [["a"], [], ["a", "b"]]})
    assert made.left_out == {"tags": "not numeric: text"}
