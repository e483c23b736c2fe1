"""Codes for missing, piles and limits in one column."""

import numpy as np
import pytest

from mssr_stats.datasets import load
from mssr_stats.piles import find_piles
from mssr_stats.resolution import tally


def found(values):
    return [(pile.kind, round(pile.value, 6)) for pile in find_piles(*tally(values))]


@pytest.mark.parametrize("n", [200, 5000])
@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda z: np.r_[z, -999], [("code", -999)]),
        (lambda z: np.r_[z, -99, -98, 1e30], [("code", -99), ("code", -98), ("code", 1e30)]),
        (lambda z: np.r_[np.clip(np.round(3 + z), 1, 5), [9] * 8], [("code", 9)]),
        (lambda z: np.r_[300 * np.exp(z), [-9] * 4], [("code", -9)]),
        (lambda z: np.minimum(z, 1), [("ceiling", 1)]),
        (lambda z: np.minimum(z.round(1), 0.5), [("ceiling", 0.5)]),
        (lambda z: np.maximum(z + 0.5, 0), [("floor", 0)]),
        (lambda z: np.where(z < -0.5, -0.8, z), [("floor", -0.8)]),  # half the limit, in logs
        (lambda z: np.r_[z, np.zeros(12)], [("pile", 0)]),
        (lambda z: np.r_[4 + z, np.zeros(len(z) // 3)], [("pile", 0)]),
        (lambda z: np.r_[np.exp(z / 2), np.zeros(len(z))], [("pile", 0)]),
    ],
)
def test_each_kind_is_told_apart(change, expected, n):
    assert found(change(np.random.default_rng(1).normal(size=n))) == expected


@pytest.mark.parametrize(
    ("scale", "others", "are_codes"),
    [
        ([1, 2, 3, 4, 5], [8, 9], True),
        ([1, 2, 3, 4, 5], [8], True),
        ([1, 2, 3, 4, 5], [-1], True),
        ([1, 2, 3, 4, 5], [-9, -8, -1, 7, 9, 99], True),
        ([0, 1], [8, 9], True),
        ([0, 1, 2, 3, 4], [7], False),  # days a week
        ([1, 2, 3], [-3, -2, -1], False),  # a scale without a midpoint
        ([0, 1, 2], [-1], False),
        ([3, 4, 5, 6], [8], False),  # cylinders
    ],
)
def test_survey_codes_beside_a_scale(scale, others, are_codes):
    codes = [value for kind, value in found(np.r_[scale * 80, others * 10]) if kind == "code"]
    assert codes == others * are_codes


def test_cells_filled_with_the_mean():
    x = np.random.default_rng(0).normal(4, 1, 300).round()
    assert found(np.r_[x, [x.mean()] * 20]) == [("mean", round(x.mean(), 6))]


def test_ordinary_columns_have_none():
    for seed in range(60):
        rng = np.random.default_rng(seed)
        n = (20, 100, 1000, 10_000)[seed % 4]
        z = rng.normal(size=n)
        narrow = np.r_[10 * z, rng.normal(50, 0.4, n)].round()
        for x in (z, z.round(1), z.round(), np.exp(2 * z), rng.poisson(2, n), 90 + (5 * z).round()):
            assert found(x) == []
        assert n < 100 or found(narrow) == []
    for name in ("iris", "faithful", "penguins"):
        assert not any(found(column) for _, column in load(name).select_dtypes("number").items())
