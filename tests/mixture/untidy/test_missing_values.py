import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.special import logsumexp
from scipy.stats import multivariate_normal, norm

import mssr_stats as ms

EXACT = {"missing": "em", "tol": 1e-14, "max_iter": 20_000}
FLEXIBLE = ["EII", "VVI", "EEE", "VVE", "EEV", "VVV"]


def with_gaps(values, share, seed=0):
    values = np.array(values, float)
    lost = np.random.default_rng(seed).random(values.shape) < share
    values[lost & ~lost.all(axis=1, keepdims=True)] = np.nan
    return values


def log_joint(x, weights, means, covariances):
    """Each component's weighted density of whatever a row has."""
    out = np.empty((len(x), len(weights)))
    for seen in np.unique(~np.isnan(x), axis=0):
        rows = (~np.isnan(x) == seen).all(axis=1)
        for k, (weight, mean, cov) in enumerate(zip(weights, means, covariances, strict=True)):
            own = multivariate_normal(mean[seen], cov[np.ix_(seen, seen)])
            out[rows, k] = np.log(weight) + own.logpdf(x[rows][:, seen])
    return out


def test_a_monotone_gap_has_andersons_closed_form():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 3)) @ [[1, 0.6, 0.3], [0, 1, -0.5], [0, 0, 2]] + [5, -2, 100]
    x[x[:, 0] > 5.8, 1:] = np.nan
    x[x[:, 1] < -2.7, 2] = np.nan
    mean, cov = x[:, :1].mean(axis=0), x[:, :1].var(keepdims=True)
    for j in (1, 2):  # each variable's regression on those before it
        rows = ~np.isnan(x[:, j])
        design = np.column_stack([np.ones(rows.sum()), x[rows, :j]])
        beta, (squares,), *_ = np.linalg.lstsq(design, x[rows, j])
        cross = cov @ beta[1:]
        mean = np.append(mean, beta[0] + beta[1:] @ mean)
        cov = np.block([[cov, cross[:, None]], [cross, squares / rows.sum() + beta[1:] @ cross]])
    fit = ms.MixtureModel(**EXACT).fit(x)
    np.testing.assert_allclose(fit.means_[0], mean, atol=1e-5)
    np.testing.assert_allclose(fit.covariances_[0], cov, atol=1e-5)
    usual = ms.MixtureModel(missing="em").fit(x)
    np.testing.assert_allclose(usual.means_[0], mean, atol=1e-4)
    np.testing.assert_allclose(usual.covariances_[0], cov, atol=1e-4)


@pytest.mark.parametrize("family", ms.mixture.FAMILIES)
def test_the_likelihood_is_that_of_the_observed_values(iris, family):
    x = with_gaps(iris.iloc[:, :4], 0.25)
    fit = ms.MixtureModel(3, family, missing="em").fit(x)
    joint = log_joint(x, fit.weights_, fit.means_, fit.covariances_)
    assert fit.loglik_ == pytest.approx(logsumexp(joint, axis=1).sum(), abs=1e-7)
    np.testing.assert_allclose(fit.score_samples(x), logsumexp(joint, axis=1), atol=1e-8)


def test_no_optimiser_improves_the_fit(faithful):
    x = with_gaps(faithful / faithful.std(), 0.25)
    fit, lower = ms.MixtureModel(2, **EXACT).fit(x), np.tril_indices(2)

    def cost(theta):
        factors = np.zeros((2, 2, 2))
        factors[:, *lower] = theta[5:].reshape(2, 3)
        parts = [theta[0], 1 - theta[0]], theta[1:5].reshape(2, 2), factors @ factors.mT
        return -logsumexp(log_joint(x, *parts), axis=1).sum()

    factors = np.linalg.cholesky(fit.covariances_)[:, *lower]
    start = np.r_[fit.weights_[0], fit.means_.ravel(), factors.ravel()]
    assert -minimize(cost, start, options={"maxiter": 3}).fun < fit.loglik_ + 1e-6


def test_em_removes_the_bias_of_dropping_rows():
    rng = np.random.default_rng(0)
    n, centres = 6000, np.array([[0.0, 0.0], [5.0, 4.0]])
    group = (rng.random(n) < 0.35).astype(int)
    x = centres[group] + rng.multivariate_normal([0, 0], [[1, 0.7], [0.7, 1]], n)
    lost = rng.random(n) < norm.cdf(2 * np.sin(x[:, 0] * 2 * np.pi / 5)) * np.where(
        x[:, 0] > 2.5, 0.9, 0.6
    )
    table = pd.DataFrame({"a": x[:, 0], "b": np.where(lost, np.nan, x[:, 1])})
    with pytest.warns(UserWarning, match="dropped"):
        dropped = ms.MixtureModel(2, formula="~ a + b").fit(table)
    kept = ms.MixtureModel(2, formula="~ a + b", missing="em").fit(table)
    assert np.abs(dropped.means_ - centres).min() > 0.12
    assert abs(dropped.weights_[1] - 0.35) > 0.03
    np.testing.assert_allclose(kept.means_, centres, atol=0.06)
    np.testing.assert_allclose(kept.weights_, [0.65, 0.35], atol=0.015)


def test_imputation_is_the_conditional_mean(iris):
    x = with_gaps(iris.iloc[:, :4], 0.2)
    fit = ms.MixtureModel(3, missing="em").fit(x)
    joint = log_joint(x, fit.weights_, fit.means_, fit.covariances_)
    expected = np.nan_to_num(x)
    for row, values, scores in zip(expected, x, joint, strict=True):
        lost = np.isnan(values)
        shares = np.exp(scores - logsumexp(scores))
        for share, mean, cov in zip(shares, fit.means_, fit.covariances_, strict=True):
            weighed = np.linalg.solve(cov[np.ix_(~lost, ~lost)], (values - mean)[~lost])
            row[lost] += share * (mean[lost] + cov[np.ix_(lost, ~lost)] @ weighed)
    np.testing.assert_allclose(fit.impute(), expected, atol=1e-9)
    np.testing.assert_allclose(fit.impute(x[:5]), expected[:5], atol=1e-9)
    np.testing.assert_allclose(fit.impute([[np.nan] * 4]), [fit.weights_ @ fit.means_])


def test_a_complete_table_imputes_to_itself(faithful):
    fit = ms.MixtureModel(2, formula="~ .", missing="em").fit(faithful)
    np.testing.assert_array_equal(fit.impute(), faithful)
    assert fit.criteria_ == ms.MixtureModel(2, formula="~ .").fit(faithful).criteria_


def test_variables_that_are_never_seen_together():
    x = np.random.default_rng(0).normal(size=(200, 2))
    x[:100, 0] = x[100:, 1] = np.nan
    fit = ms.select_mixture("~ .", x, [1, 2], missing="em").best()
    np.testing.assert_allclose(fit.means_, [np.nanmean(x, axis=0)], atol=1e-3)


@pytest.mark.parametrize("options", [{}, {"noise": True}, {"prior": True}], ids=str)
def test_gaps_show_in_summary_plots_and_report(iris, tmp_path, options):
    table = pd.DataFrame(with_gaps(iris.iloc[:, :4], 0.1), columns=list("abcd"))
    sel = ms.select_mixture("~ .", table, 3, "EEE", missing="em", **options)
    sentence = f"Incomplete rows that are kept: {table.isna().any(axis=1).sum()}."
    assert sentence in sel.summary() and sentence in sel.best().summary()
    assert sel.best().impute().notna().all(axis=None)
    assert sel.best().augment(table)[".component"].notna().all()
    points = sel.best().plot("projection").axes[0].collections
    assert sum(np.isfinite(own.get_offsets()).all(axis=1).sum() for own in points) == 150
    if not options:
        assert sentence in sel.report(tmp_path / "page.html").read_text()


@pytest.mark.parametrize("n_seen", [3, 10, 40])
def test_a_variable_that_few_rows_have_makes_no_clusters(n_seen):
    x = np.random.default_rng(n_seen).normal(size=(300, 4))
    x[n_seen:, 3] = np.nan
    assert ms.select_mixture("~ .", x, [1, 2, 3], FLEXIBLE, missing="em").best().n_components == 1


def test_a_cluster_may_lack_a_variable_altogether():
    x = np.random.default_rng(0).normal(size=(400, 3))
    x[:150, :2] += 8
    x[:150, 2] = np.nan
    fit = ms.select_mixture("~ .", x, range(1, 4), missing="em").best()
    assert np.bincount(fit.labels_).tolist() == [250, 150]


@pytest.mark.parametrize("seed", range(3))
def test_no_component_collapses_on_the_few_complete_rows(seed):
    rng = np.random.default_rng(seed)
    x = with_gaps(rng.normal(size=(100, 4)) @ rng.normal(size=(4, 4)), 0.5, seed)
    assert ms.select_mixture("~ .", x, [1, 2, 3], FLEXIBLE, missing="em").best().n_components == 1


def test_a_shared_covariance_does_not_collapse_either():
    rng = np.random.default_rng(3)
    x = with_gaps(rng.normal(size=(100, 8)) @ rng.normal(size=(8, 8)), 0.4)
    sel = ms.select_mixture("~ .", x, [1, 2, 3], ["EEE", "VEE"], missing="em")
    assert sel.best().n_components == 1 and (sel.table["status"] != "ok").any()
