"""The EM engine against mclust, SciPy and direct optimisation."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, special, stats
from scipy.cluster import hierarchy

import mssr_stats as ms
from mssr_stats.mixture.families import FAMILIES, count_parameters
from mssr_stats.mixture.options import Options
from mssr_stats.mixture.search import wide
from mssr_stats.mixture.search.hierarchy import cut_tree, merge_tree
from mssr_stats.mixture.search.problem import Problem
from mssr_stats.mixture.search.race import fit_from, search
from mssr_stats.mixture.table import Table

REFERENCE = Path(__file__).parent / "reference"
MCLUST = json.loads((REFERENCE / "iris_mclust.json").read_text())
START = np.array(MCLUST["responsibilities"])
IRIS = ms.datasets.load("iris").iloc[:, :4].to_numpy()


def log_joint(fit, rows):
    parts = zip(fit.weights_, fit.means_, fit.covariances_, strict=True)
    return np.array(
        [np.log(w) + stats.multivariate_normal(m, c).logpdf(rows) for w, m, c in parts]
    ).T


def as_model(mixture):
    """The floor holds for values that are taken as exact, such as those of a video's pixels."""
    own = mixture.by_weight()
    fields = {"weights_": own.shares, "means_": own.means, "floored_": own.floored}
    return SimpleNamespace(**fields, covariances_=own.parameters.covariances, loglik_=own.loglik)


def in_order_of(fit, means):
    return [np.abs(fit.means_ - mean).sum(axis=1).argmin() for mean in np.array(means)]


def assert_in_family(covariances, family):
    values = np.linalg.eigvalsh(covariances)
    if family[2] == "I":
        values = np.diagonal(covariances, axis1=1, axis2=2)
        assert np.allclose(covariances, values[:, :, None] * np.eye(values.shape[1]))
    volumes = np.exp(np.log(values).mean(axis=1))
    shapes = values / volumes[:, None]
    if family[0] == "E":
        assert np.allclose(volumes, volumes[0])
    if family[1] != "V":
        assert np.allclose(shapes, 1 if family[1] == "I" else shapes[0])
    if family[2] == "E":  # matrices with common axes commute
        assert np.allclose(covariances @ covariances[0], covariances[0] @ covariances)


def test_parameter_counts_equal_mclusts():
    grid = pd.read_csv(REFERENCE / "grid_mclust.csv")
    assert [count_parameters(c.model, c.K, c.d) for c in grid.itertuples()] == list(grid["df"])


@pytest.mark.parametrize("family", FAMILIES)
def test_one_m_step_matches_mclust(family):
    theirs = MCLUST["mstep"][family]
    fit = ms.MixtureModel(3, family, init=START, max_iter=0).fit(IRIS)
    order = in_order_of(fit, theirs["means"])
    np.testing.assert_allclose(fit.weights_[order], theirs["weights"], rtol=1e-6)
    np.testing.assert_allclose(fit.means_[order], theirs["means"], rtol=1e-6)
    assert (
        np.sum(START * log_joint(fit, IRIS)[:, order]) > theirs["expected_complete_loglik"] - 1e-5
    )
    assert_in_family(fit.covariances_, family)
    if theirs["compare"] == "equal":
        np.testing.assert_allclose(fit.covariances_[order], theirs["covariances"], atol=1e-6)


@pytest.mark.parametrize("family", FAMILIES)
def test_converged_likelihood_matches_mclust(family):
    theirs = MCLUST["em"][family]
    fit = ms.MixtureModel(3, family, init=START, tol=1e-13, resolution=0).fit(IRIS)
    assert fit.loglik_ > theirs["loglik"] - 1e-6
    if theirs["compare"] == "equal":
        assert fit.loglik_ == pytest.approx(theirs["loglik"], abs=1e-6)


@given(st.sampled_from(FAMILIES), st.integers(2, 5), st.integers(1, 3), st.integers(0, 999))
@pytest.mark.filterwarnings("ignore:No sound fit")
def test_a_floored_fit_stays_in_its_family_and_above_the_floor(family, d, k, seed):
    rng = np.random.default_rng(seed)
    steps = rng.choice([0.25, 0.5, 1.0], d)
    rows = rng.normal(size=(200, d)) @ (np.eye(d) + rng.normal(size=(d, d)) * 0.3) * 0.6
    rows = np.round((rows + rng.integers(3, size=(200, 1)) * 2) / steps) * steps
    fit = as_model(search(Problem(Table(rows, np.ones(200), steps), Options()), k, [family])[0])
    assert np.linalg.eigvalsh(fit.covariances_ / np.outer(steps, steps)).min() > 0.5 - 1e-9
    assert_in_family(fit.covariances_, family)
    assert fit.loglik_ == pytest.approx(special.logsumexp(log_joint(fit, rows), axis=1).sum())


@pytest.mark.parametrize("family", ["EVI", "VEI"])
def test_the_floored_m_step_is_the_constrained_maximum(family):
    rng = np.random.default_rng(3)
    labels = np.repeat([0, 1, 2], [60, 90, 50])
    rows = rng.normal(size=(200, 3)) * np.array([[0.1, 1, 3], [2, 0.2, 0.3], [0.5, 2, 1]])[labels]
    problem = Problem(Table(rows, np.ones(200), np.ones(3)), Options(max_iter=0), searched=False)
    fit = as_model(fit_from(problem, family, np.eye(3)[labels]))
    counts = np.bincount(labels)[:, None]
    scatter = np.array([rows[labels == k].var(axis=0) for k in range(3)]) * counts

    def cost(logs):
        return np.sum(scatter * np.exp(-logs.reshape(3, 3)) + counts * logs.reshape(3, 3))

    def constraint(logs):
        logs = logs.reshape(3, 3)
        return np.diff(logs.sum(axis=1) if family == "EVI" else np.diff(logs), axis=0).ravel()

    bounds, equal = [(np.log(0.5), None)] * 9, {"type": "eq", "fun": constraint}
    best = optimize.minimize(cost, np.zeros(9), bounds=bounds, constraints=equal, tol=1e-12)
    ours = np.log(np.diagonal(fit.covariances_, axis1=1, axis2=2))[[1, 0, 2]]
    assert fit.floored_.any()
    assert cost(ours) == pytest.approx(best.fun, abs=1e-4)


def test_responsibilities_and_icl_equal_a_plain_computation():
    fit = ms.MixtureModel(3, "VEV").fit(IRIS)
    shares = special.softmax(log_joint(fit, IRIS), axis=1)
    np.testing.assert_allclose(fit.predict_proba(IRIS), shares, atol=1e-10)
    icl = fit.criteria_["SBC"] - 2 * np.log(shares.max(axis=1)).sum()
    assert fit.criteria_["ICL"] == pytest.approx(icl)


def test_a_long_table_gives_one_result_on_any_number_of_threads():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(70_000, 2)) + np.outer(rng.random(70_000) < 0.3, [4, 1])
    one, many = (ms.MixtureModel(2, n_jobs=jobs).fit(rows) for jobs in (1, 3))
    assert one.loglik_ == many.loglik_ == pytest.approx(one.score_samples(rows).sum())
    np.testing.assert_allclose(one.weights_, [0.7, 0.3], atol=0.01)
    assert one.loglik_ > ms.MixtureModel(2, tol=1e-13).fit(rows).loglik_ - 1e-3


def test_the_hierarchy_equals_a_plain_greedy_search():
    points = np.random.default_rng(1).normal(size=(27, 2))
    points -= points.mean(axis=0)

    def term(members):
        centred = points[members] - points[members].mean(axis=0)
        scatter, n = centred.T @ centred, len(members)
        return n * np.log(np.linalg.det(scatter / n) + (np.trace(scatter) + points.var()) / n)

    tree, clusters = merge_tree(points, np.ones(27)), [[i] for i in range(27)]
    while len(clusters) > 2:
        pairs = [(a, b) for a in clusters for b in clusters if a < b]
        a, b = min(pairs, key=lambda p: term(p[0] + p[1]) - term(p[0]) - term(p[1]))
        clusters = [c for c in clusters if c not in (a, b)] + [a + b]
        plain = [next(at for at, c in enumerate(clusters) if i in c) for i in range(27)]
        assert hierarchy.is_isomorphic(plain, cut_tree(tree, len(clusters)))


def plain_em_gain(problem, mixture):
    """Return what exact, plain EM makes of a fit: its log-likelihood, and its gain in 5 steps."""
    fits, ends = mixture.fits(), []
    for steps in (0, 5):
        fits.run(problem.whole, 0.0, steps)
        ends.append(fits.loglik[0])
    return ends[0], ends[1] - ends[0]


def two_groups(n, d, seed=0):
    rng = np.random.default_rng(seed)
    labels = np.arange(n) % 2
    factors = np.eye(d) + 0.4 * rng.normal(size=(2, d, d)) / np.sqrt(d)
    rows = np.einsum("ni,nij->nj", rng.normal(size=(n, d)), factors[labels])
    return rows + 2.0 * labels[:, None], labels


@pytest.mark.parametrize("d, gaps", [(3, 0.0), (4, 0.15), (16, 0.05)])
def test_the_quick_kernel_follows_the_exact_one(d, gaps):
    rows, _ = two_groups(300, d)
    rows[np.random.default_rng(1).random(rows.shape) < gaps] = np.nan
    problem = Problem(Table(rows * 1e3, np.ones(300), np.zeros(d)), Options(missing="em"))
    fits = problem.new_fits(np.repeat(["VVI", "VEV"], 8), 3)
    fits.start(problem.whole, np.tile(problem.labels(3, 1, True), (2, 1)))
    rough = fits.take(np.arange(16))
    fits.run(problem.whole, 0.0, 2)  # before momentum begins
    rough.run(problem.whole, 0.0, 2, precision="rough")
    np.testing.assert_allclose(rough.loglik, fits.loglik, atol=0.02)
    np.testing.assert_allclose(rough.shares, fits.shares, atol=1e-4)
    np.testing.assert_allclose(rough.wins, fits.wins, atol=1)


def test_groups_too_far_apart_for_single_precision_are_fitted_exactly():
    rows, labels = two_groups(200, 2)
    rows[:, 0] += 1e6 * labels
    fit = ms.MixtureModel(2).fit(rows)
    for label, k in enumerate(np.argsort(fit.means_[:, 0])):
        np.testing.assert_allclose(fit.covariances_[k], np.cov(rows[labels == label].T, ddof=0))


@pytest.mark.parametrize("step", [0.0, 0.01], ids=["LAPACK", "graded"])
def test_a_wide_tables_fits_are_maxima_of_their_families(step, monkeypatch):
    monkeypatch.setattr(wide, "_FEWEST_POOLED", 5)
    monkeypatch.setattr(wide, "_FEWEST_IN_LANES", 5)
    rows, labels = two_groups(120, 6)
    table = Table(rows, np.ones(120), np.r_[step, np.zeros(5)])
    problem, plain = (Problem(table, Options(), searched) for searched in (True, False))
    for mixture in search(problem, 2, FAMILIES[6:]):
        loglik, gain = plain_em_gain(problem, mixture)
        assert mixture.status == "ok" and mixture.loglik == pytest.approx(loglik) and gain < 0.01
        assert_in_family(mixture.parameters.covariances, mixture.family)
        assert mixture.loglik > fit_from(plain, mixture.family, np.eye(2)[labels]).loglik - 0.01
