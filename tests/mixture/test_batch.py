import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from mssr_stats.mixture import small_selection as single
from mssr_stats.mixture.engine.fits import NO_TILES, LaneFits, Rows, pack
from mssr_stats.mixture.engine.small_fits import SmallFits, SmallTables
from mssr_stats.mixture.families import CLOSED_FORM
from mssr_stats.mixture.search import small_tables as batch
from mssr_stats.mixture.search.small_tables import distinct_rows, fit_candidates, select_many

FLOOR = np.full(3, 0.5)


def histories(count, modes, rows=90):
    """Rounded samples, each with `modes` well-separated components of equal weight."""
    rng = np.random.default_rng(modes)
    centres = 80.0 * np.arange(modes)[:, None] + rng.uniform(0, 30, (count, modes, 3))
    return np.rint(centres[:, np.arange(rows) % modes] + rng.normal(0, 3, (count, rows, 3)))


@given(arrays(float, (3, 12, 2), elements=st.integers(0, 2)))
def test_distinct_rows_match_numpy(samples):
    for sample, values, weights, count in zip(samples, *distinct_rows(samples, None), strict=True):
        rows, counts = np.unique(sample, axis=0, return_counts=True)
        order = np.lexsort(values[:count].T[::-1])
        np.testing.assert_array_equal(values[order], rows)
        np.testing.assert_array_equal(weights[order], counts)


@pytest.mark.parametrize("modes", [1, 2, 3])
@pytest.mark.parametrize("criterion", ["SBC", "ICOMP_PEU"])
def test_the_true_number_of_components_is_found(modes, criterion):
    chosen = select_many(histories(100, modes), None, FLOOR, criterion=criterion)
    assert np.mean(chosen.n_components == modes) >= 0.95


def test_a_narrow_component_is_found_inside_a_broad_one():
    rng = np.random.default_rng(0)
    samples = np.rint(rng.normal(128, np.repeat([2, 40], [70, 30])[:, None], (50, 100, 3)))
    chosen = select_many(samples, None, FLOOR, criterion="SBC")
    assert np.all(np.abs(chosen.weights[:, 0] - 0.7) < 0.03)


@pytest.mark.parametrize("family, d, scale", [("VVV", 3, 1), ("VVI", 2, 1e-20), ("V", 1, 1e20)])
def test_small_fits_match_the_general_engine(family, d, scale):
    samples, floor = scale * histories(203, 2, rows=40)[..., :d] / 20, scale**2 * FLOOR[:d] / 400
    samples[:, :30] += scale * np.random.default_rng(0).normal(0, 2, (203, 30, d))
    labels = np.tile([0, 0, 1, 1], (203, 10))
    tables = SmallTables(samples, np.ones((203, 40)), floor)
    small = SmallFits(tables, 2, 1, 0.0, 5).from_partition(family, labels)
    rows = Rows(pack(np.dstack([np.ones((203, 40, 2)), samples - samples[:, :1]])))
    plain = LaneFits([family] * 26, 2, floor, tables.spread)
    plain.m_step(rows, pack(np.eye(2)[labels]), sweeps=5)
    plain.restart()
    plain._advance(rows, NO_TILES, 0.0, 6, sweeps=5)
    plain.run(rows, 0.0, 5)
    for name, unit in (("loglik", 1), ("weights", 1), ("covariances", scale**2), ("entropy", 1)):
        np.testing.assert_allclose(small[name][:-1] / unit, plain[name][:-1] / unit, 1e-3, 2e-3)


def test_a_fit_does_not_depend_on_the_other_samples():
    samples = histories(203, 2, rows=40)
    together, alone = (select_many(each, None, FLOOR) for each in (samples, samples[::-5]))
    for name in ("family", "weights", "means", "covariances"):
        np.testing.assert_array_equal(getattr(together, name)[::-5], getattr(alone, name))


def test_a_family_fits_no_worse_than_those_nested_in_it():
    values, weights, _ = distinct_rows(histories(64, 2), None)
    found = fit_candidates(values, weights, FLOOR, CLOSED_FORM, [2])
    loglik = {candidate.family: candidate.fits["loglik"] for candidate in found}
    for inner, outer in [("EII", "EEI"), ("EEI", "EEE"), ("EEE", "EEV"), ("VVI", "VVV")]:
        assert np.all(loglik[outer] >= loglik[inner] - 1e-8)


def test_missing_rows_are_left_out_and_an_empty_sample_has_no_model():
    samples, weights = histories(9, 2), np.ones((9, 90))
    weights[:, 60:], weights[4] = 0, 0
    samples[:, 60:] = np.nan
    chosen, short = select_many(samples, weights, FLOOR), select_many(samples[:, :60], None, FLOOR)
    assert chosen.n_components[4] == 0
    np.testing.assert_allclose(np.delete(chosen.means, 4, 0), np.delete(short.means, 4, 0))


def test_the_shortcut_agrees_with_the_exhaustive_choice():
    samples = np.concatenate([histories(200, modes) for modes in (1, 2, 3)])
    quick, full = (select_many(samples, None, FLOOR, shortcut=each) for each in (True, False))
    assert np.mean((quick.family == full.family) & (quick.n_components == full.n_components)) > 0.99


def test_a_winner_that_the_shortcut_skips_is_named_in_the_selection(monkeypatch):
    for module in (batch, single):
        monkeypatch.setattr(module, "settled", lambda candidates, n, criterion: n > 0)
    samples = histories(1, 3)
    selection = single.select_one(samples[0], None, FLOOR)
    assert selection.best().n_components == select_many(samples, None, FLOOR).n_components[0] < 3
    assert selection.table.status.str.contains("skipped by the shortcut").any()
