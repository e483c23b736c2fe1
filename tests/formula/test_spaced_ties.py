"""Ties that are spaced more widely than their last digit must not become clusters."""

import numpy as np
import pytest

from mssr_stats import select_mixture
from mssr_stats.formula import design


def counts(z, mean, sd):
    values = np.round(np.exp(mean + sd * z))
    return values[values > 0]


ONE_GAUSSIAN = {
    "inches as centimetres": ("x", lambda z: np.round(np.round(67 + 2.5 * z) * 2.54, 1), 2.54),
    "means of three items": ("x", lambda z: np.round(np.round(9 + 2 * z) / 3, 2), 1 / 3),
    "Fahrenheit as Celsius": ("x", lambda z: np.round(np.round(66 + 1.2 * z) / 1.8, 1), None),
    "two significant digits": ("x", lambda z: [float(f"{v:.2g}") for v in 12 + 3 * z], 1),
    "heaped": ("x", lambda z: np.r_[np.round(40 + 10 * z[::2]), 5 * np.round(8 + 2 * z[1::2])], 5),
    "logged by the user": ("x", lambda z: np.log(counts(z, 2, 0.4)), None),
    "logged by the formula": ("log(x)", lambda z: counts(z, 2, 1), None),
    "small counts": ("log(x)", lambda z: counts(z, 1, 0.6), None),
}


@pytest.mark.parametrize("n", [150, 2000])
@pytest.mark.parametrize("case", ONE_GAUSSIAN)
def test_one_gaussian_stays_one(case, n):
    term, record, step = ONE_GAUSSIAN[case]
    data = {"x": record(np.random.default_rng(0).normal(size=n))}
    selection = select_mixture(f"~ {term}", data, range(1, 7))
    assert selection.winners.loc["SBC", "n_components"] == 1
    if step is not None:
        assert selection.data.table.steps[0] == pytest.approx(step, rel=0.03)


def test_a_narrow_cluster_elsewhere_is_not_blurred():
    rng = np.random.default_rng(0)
    x = np.r_[1 + rng.poisson(2, 300), rng.poisson(50, 300), rng.poisson(100, 300)]
    selection = select_mixture("~ log(x)", {"x": x})
    fit = selection.best()
    top = fit.means_[:, 0].argmax()
    assert fit.n_components == 3 and np.exp(fit.means_[top, 0]) == pytest.approx(100, rel=0.02)
    assert fit.covariances_[top, 0, 0] ** 0.5 == pytest.approx(0.1, rel=0.1)


@pytest.mark.parametrize("n", [30, 300, 3000])
def test_weights_and_piles_leave_a_true_step_alone(n):
    for seed in range(10):
        rng = np.random.default_rng(seed)
        x, heavy = rng.normal(size=n), rng.integers(100, 5000, n)
        made = design("~ x1", x, weights=heavy, survey=True)
        assert (made.steps[0], made.notes) == (0, [])
        for step in (0.01, 0.1):
            piled = np.r_[np.round(x / step) * step, np.full(n // 3, -99), np.zeros(n // 3)]
            assert design("~ x1", piled).steps[0] == pytest.approx(step)


@pytest.mark.parametrize("gap", [5, 10])
def test_evenly_spaced_clusters_are_not_heaps(gap):
    x = np.round(np.random.default_rng(0).normal(gap * np.arange(6).repeat(200), 0.7))
    fit = select_mixture("~ .", x).best()
    assert np.sort(fit.means_[:, 0]) == pytest.approx(gap * np.arange(6), abs=0.2)


def test_whole_numbers_keep_the_step_1():
    for seed in range(40):
        rng = np.random.default_rng(seed)
        n = (30, 100, 1000, 10_000)[seed % 4]
        coded = np.r_[rng.integers(1, 8, n), np.full(n // 5, 9)]
        for x in (counts(rng.normal(size=n), 1, 0.6), rng.poisson(20, n), coded):
            assert design("~ x1", x).steps[0] == 1
            assert design("~ x1", x, weights=rng.integers(1, 9, len(x))).steps[0] == 1
            assert design("~ I(x1 / 10)", x).steps[0] == pytest.approx(0.1)


def test_a_transform_names_its_raw_step():
    sentence = design("~ log(mass)", {"mass": 25 * np.arange(150, 175)}).describe()[-1]
    assert sentence == "Recording steps: log(mass) 0.006173 (from mass 25)."
