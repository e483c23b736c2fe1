"""Bad input gets a ValueError that names the column or the cause."""

import contextlib

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mssr_stats.formula import check_columns, design

A, B, C = np.random.default_rng(0).uniform(1, 9, (3, 40))
TABLE = pd.DataFrame({"a": A, "b": B, "width": C, "g": list("uv") * 20})


def spoilt(entry, rows=(3,)):
    return TABLE.assign(b=[entry if i in rows else value for i, value in enumerate(B)])


@pytest.mark.parametrize(
    ("formula", "data", "message"),
    [
        ("~ .", TABLE.assign(k=7), "'k' is constant: it is 7 in all 40 rows"),
        ("a ~ k", TABLE.assign(k="u"), "'k' is constant"),
        ("~ .", TABLE.assign(s=2 * A - B + 1), "'s' is collinear with 'a', 'b':"),
        ("width ~ a + I(2 * a)", TABLE, r"'I\(2 \* a\)' is collinear with 'a'"),
        ("~ a + g", TABLE, "'g' holds text"),
        ("~ a + g", TABLE.astype({"g": "category"}), "'g' is categorical"),
        ("~ a + widht", TABLE, "no column 'widht'. Did you mean 'width'"),
        ("~ . - widht", TABLE, "no column 'widht'"),
        ("a ~ log(Width)", TABLE, "Did you mean 'width'"),
        ("a ~ body mass", TABLE.assign(**{"body mass": B}), "`body mass`"),
        ("~ .", spoilt(np.inf), "'b' is infinite in the row with index 3"),
        ("~ log(b)", spoilt(0), r"log\(b\) is infinite.*index 3, where column 'b' is 0"),
        ("a ~ sqrt(b)", spoilt(-1), r"sqrt\(b\) is infinite or undefined"),
        ("~ .", spoilt("<0.5"), "'b'.*'<0.5'.*detection limit"),
        ("~ .", spoilt("<0.5", range(36)), "'b'.*'<0.5'.*36 rows"),
        ("~ .", spoilt("lost"), "'b'.*'lost'.*index 3"),
        ("~ .", spoilt("ND", range(30)), "'b'.*'ND'"),
        ("a ~ .", spoilt("lost"), "'b'.*'lost'"),
        ("a ~ b", spoilt("lost"), "'b'.*'lost'"),
        ("~ .", TABLE.head(0), "empty"),
        ("~ .", pd.DataFrame(), "empty"),
        ("~ .", TABLE.head(1), "1 sample"),
        ("~ .", TABLE[["g"]], "No numeric column"),
        ("~ a + b", TABLE.assign(b=np.nan), r"All 40 rows have missing values \(b: 40\)"),
        ("~ .", TABLE.set_axis(list("aabg"), axis=1), "2 columns are named 'a'"),
        ("~ .", np.ones((2, 2, 2)), r"shape \(2, 2, 2\)"),
        ("~ .", "table.csv", "read_table"),
        (TABLE, "~ .", "comes before the data"),
        ("a + b", TABLE, "needs one '~'"),
        ("~ log(a", TABLE, "parentheses"),
        ("~ `a", TABLE, "unclosed"),
        ("~ a +", TABLE, "term is missing"),
        ("~ a * b", TABLE, r"inside I\(\)"),
        ("~ a - b", TABLE, r"I\(a - b\)"),
        ("~ factor(a)", TABLE, "can be a predictor"),
        ("~ print(a)", TABLE, "Cannot use the function 'print'"),
        ("a ~ b^2", TABLE, r"I\(x\^2\)"),
        ("a ~ 0", TABLE, "intercept"),
        ("a ~ a + b", TABLE, "both sides"),
        ("a ~ .^20", TABLE, "too many interactions"),
        ("a ~ factor(b):factor(width):poly(b, 4)", TABLE, "6,400 columns.*limit is 5,000"),
        ("~ .", spoilt("1,5"), "'b'.*'1,5'.*--decimal"),
        ("a ~ poly(b, 40)", TABLE, "degree"),
        ("a ~ factor(b) + width", TABLE, "41 coefficients.*40 rows"),
    ],
)
def test_error_names_the_cause(formula, data, message):
    with pytest.raises(ValueError, match=message):
        design(formula, data)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": -A}, "negative"),
        ({"weights": 0 * A}, "all zero"),
        ({"weights": A[:5]}, r"shape \(5,\).*40 rows"),
        ({"weights": A * np.nan}, "missing"),
        ({"weights": "count"}, "no column 'count'"),
        ({"weights": "g"}, "'g' holds text"),
        ({"also": ["g"]}, "'g' holds text"),
        ({"missing": "keep"}, "'drop' or 'em'"),
        ({"role": "trend"}, "a column before the '~'"),
        ({"resolution": -1}, "0 or more"),
        ({"resolution": {"z": 1}}, "'z', which is not modelled"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        design("~ a + b", TABLE, **options)


def test_a_spoilt_column_that_is_not_used_does_no_harm():
    assert design("~ . - b", spoilt("<0.5")).response_names == ["a", "width"]


@pytest.mark.parametrize(
    "change", [lambda x: x * 1e-8, lambda x: x * 1e8, lambda x: x + 1e9, np.float32]
)
def test_collinearity_does_not_depend_on_units(change):
    check_columns(change(np.column_stack([A, B, A + B + C / 100])), ["a", "b", "s"])
    with pytest.raises(ValueError, match="'s' is collinear"):
        check_columns(change(np.column_stack([A, B, A + B])), ["a", "b", "s"])


def test_a_far_outlier_or_cluster_is_not_collinearity():
    for rows in (1, 20):
        values = np.column_stack([A, B])
        values[:rows] += 1e9
        assert design("~ .", values).response.shape == (40, 2)


def test_rows_of_zero_weight_do_not_hide_a_constant():
    with pytest.raises(ValueError, match="'a' is constant"):
        check_columns([1, 1, 1, 5], ["a"], weights=[1, 2, 1, 0])


WORDS = [
    "a",
    "b",
    "g",
    ".",
    "1",
    "2",
    "'u'",
    "log(a)",
    "I(",
    "poly(",
    "factor(",
    "cbind(",
    "scale(",
]


@settings(max_examples=400)
@given(
    st.sampled_from(["~", "width ~"]),
    st.lists(st.sampled_from([*WORDS, *"()))++-*:^,=|"]), min_size=1, max_size=6),
)
def test_any_typing_gives_finite_matrices_or_a_value_error(start, words):
    with contextlib.suppress(ValueError):
        made = design(" ".join([start, *words]), TABLE)
        assert np.isfinite(made.response).all()
        assert made.predictors is None or np.isfinite(made.predictors).all()
