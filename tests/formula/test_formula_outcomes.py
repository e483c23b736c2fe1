"""Offsets, binomial and count responses, groups and shared terms in a formula."""

import numpy as np
import pandas as pd
import pytest

from mssr_stats.formula import Design, design

TABLE = pd.DataFrame(
    {
        "dead": [1, 0, 3, 2, 5, 4],
        "total": [5, 4, 6, 9, 5, 8],
        "dose": [0.5, 1.0, 2.5, 3.0, 4.5, 8.0],
        "cured": ["no", "yes", "no", "yes", None, "yes"],
        "arm": list("abcabc"),
        "who": list("zzyyxx"),
    }
)


def read(formula, table=TABLE, distribution="auto", **options):
    return design(formula, table, distribution=distribution, kinds=["count"], **options)


@pytest.mark.parametrize("failures", ["total - dead", "I(total-dead)", "`total` - `dead`"])
def test_successes_and_failures_are_binomial(failures):
    made = read(f"cbind(dead, {failures}) ~ . - cured - arm - who", role="trend")
    assert made.kinds == ("binomial",) and made.predictor_names == ["Intercept", "dose"]
    assert made.response[:, 0].tolist() == TABLE["dead"].tolist()
    assert made.trials.tolist() == TABLE["total"].tolist()


def test_other_pairs_stay_two_responses_unless_told():
    assert read("cbind(dead, total) ~ dose").kinds == ("", "")
    assert read("cbind(dose, total - dose) ~ 1").kinds == ("", "")
    assert read("cbind(dead, total - dead) ~ dose", distribution="gaussian").trials is None
    assert read("cbind(dead, total) ~ dose", distribution="binomial").trials[0] == 6


@pytest.mark.filterwarnings("ignore:.*dropped")
@pytest.mark.parametrize("values", [("no", "yes"), (False, True), (2, 10), (0.0, 1.0)])
def test_the_second_of_two_values_is_a_success(values):
    table = TABLE.assign(cured=TABLE["cured"].map(dict(zip(("no", "yes"), values, strict=True))))
    made = Design.from_state(read("cured ~ dose", table).to_state())
    assert made.kinds == ("binomial",) and made.response[:, 0].tolist() == [0, 1, 0, 1, 1]
    np.testing.assert_array_equal(made.new_response(table.iloc[3:])[:, 0], [1, np.nan, 1])


def test_offsets_add_up_and_groups_are_numbered():
    made = read("count(dead) ~ offset(log(total)) + arm + offset(dose / 2) | who")
    np.testing.assert_allclose(made.offset, np.log(TABLE["total"]) + TABLE["dose"] / 2)
    assert made.groups.tolist() == [2, 2, 1, 1, 0, 0] and len(made.predictor_names) == 3
    assert read("dead ~ offset(dose)", distribution="poisson").predictor_names == ["Intercept"]


def test_shared_terms_join_the_predictors():
    for formula in ("dead ~ dose", "dead ~ dose + arm"):
        made = read(formula, shared="~ arm")
        assert [made.predictor_names[j] for j in made.shared] == ["arm[T.b]", "arm[T.c]"]


@pytest.mark.parametrize(
    ("formula", "distribution", "message"),
    [
        ("cbind(total, dead - total) ~ dose", "auto", "'total' are above the trials.*5 of 1"),
        ("dose ~ arm", "poisson", "'dose' is a count, but it is not a whole number"),
        ("count(dead - 1) ~ arm", "auto", "negative"),
        ("dead ~ dose", "binomial", "has 6.*cbind"),
        ("arm ~ dose", "binomial", "has 3.*Recode"),
        ("dead ~ offset(log(dead))", "poisson", "exposure 'dead' is 0"),
        ("dead ~ dose | who + arm", "auto", "one column after it"),
        ("dead ~ dose", "gamma", "distribution is 'gamma'"),
    ],
)
def test_mistakes_are_named(formula, distribution, message):
    with pytest.raises(ValueError, match=message):
        read(formula, distribution=distribution)
