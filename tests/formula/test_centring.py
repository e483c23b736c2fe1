"""Margins, and the design whose variables were centred before they were multiplied."""

import numpy as np
import pandas as pd
import pytest

from mssr_stats.formula import design
from mssr_stats.formula.centring import CentredTerms

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(RNG.uniform(1, 3, (40, 3)), columns=[*"yab"]).assign(g=[*"uvwu"] * 10)


def centred(formula, table=TABLE):
    made = design(formula, table)
    return made, CentredTerms.of(made.right, table)


def test_powers_and_products_have_their_margins():
    made, terms = centred("y ~ a * g + I(a^2) + log(b) + I(a * log(b)^2) + I(2 * b)")
    names = np.array(made.right.term_names)
    margins = {name: [*names[row]] for name, row in zip(names, terms.margins, strict=True)}
    assert {name: lower for name, lower in margins.items() if lower} == {
        "I(a^2)": ["a"],
        "I(a * log(b)^2)": ["a", "log(b)"],
        "a:g": ["a", "g"],
    }


@pytest.mark.parametrize("terms", ["a * b * g + I(a^2)", "g / a", "poly(a, 3, raw=TRUE) + b"])
def test_a_shift_or_a_change_of_units_leaves_the_standardised_design(terms):
    moved = TABLE.assign(a=20 + 3 * TABLE["a"], b=TABLE["b"] / 7 - 5)
    first, second = (centred(f"y ~ {terms}", table)[1].standardised() for table in (TABLE, moved))
    np.testing.assert_allclose(first, second, atol=1e-9)


@pytest.mark.parametrize("terms", ["a * g", "a:b", "a + a:g", "a + I(a^3)", "b + I(a * b)"])
def test_centring_never_changes_the_model(terms):
    made, found = centred(f"y ~ {terms}")
    both = np.hstack([made.predictors, found.standardised()])
    assert np.linalg.matrix_rank(both, tol=1e-9) == made.predictors.shape[1]
