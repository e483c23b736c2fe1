"""A kind of column that is defined outside the package gets everything that Gaussians have."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import mssr_stats as ms
from mssr_stats.mixture import Part, register_part
from mssr_stats.mixture.fitted import Mixture
from mssr_stats.mixture.options import Options
from mssr_stats.mixture.search.problem import Problem
from mssr_stats.mixture.search.race import search


class Waiting(Part):
    """Exponential waiting times, with a rate for each component and column."""

    title = "exponential"
    positive = ("rate",)

    def initial(self, families, n_components):
        return {"rate": np.ones((len(families), n_components, len(self.columns)))}

    def log_density(self, data, estimates):
        rates = estimates["rate"][:, :, None]
        return np.nansum(np.log(rates) - rates * data[:, None], axis=3)

    def m_step(self, data, owned, estimates):
        return {"rate": (owned @ ~np.isnan(data)) / (owned @ np.nan_to_num(data))}

    def means(self, estimates, table):
        return 1 / estimates["rate"][:, None]

    def sample(self, estimates, labels, table, rng):
        return rng.exponential(1 / estimates["rate"][labels])


register_part("waiting", Waiting)


@pytest.fixture(scope="module")
def calls():
    rng = np.random.default_rng(0)
    slow = rng.random(600) < 0.3
    a, b = rng.exponential(np.where(slow, [[20.0], [9.0]], 1.0))
    return pd.DataFrame({"a": a, "b": b, "x": rng.normal(2.0 * slow), "z": rng.normal(slow)})


@pytest.fixture(scope="module")
def selection(calls):
    return ms.select_mixture("~ waiting(a) + waiting(b)", calls, range(1, 4), tol=1e-10)


def loglik(theta, calls):
    logs = stats.expon.logpdf(calls[["a", "b"]].to_numpy(), scale=1 / theta[1:].reshape(2, 1, 2))
    return special.logsumexp(logs.sum(axis=2).T, 1, [theta[0], 1 - theta[0]]).sum()


def test_the_selection_finds_the_maximum_and_scores_it(selection, calls):
    best, start = selection.best(), [0.7, 1, 1, 0.05, 0.1]
    direct = optimize.minimize(lambda t: -loglik(t, calls), start, method="Nelder-Mead", tol=1e-7)
    assert (best.n_components, best.n_params_) == (2, 5)
    assert best.criteria_["SBC"] == pytest.approx(2 * direct.fun + 5 * np.log(600))
    assert_allclose(best.tidy()[["rate_a", "rate_b"]].to_numpy().ravel(), direct.x[1:], 1e-3)
    assert np.isfinite(list(best.criteria_.values())).all()


def test_errors_match_the_likelihoods_own_curvature_and_the_bootstrap(selection, calls):
    best = selection.best()
    table = best.information().table.drop(index=1)
    theta = table["estimate"].to_numpy()
    steps = np.diag(1e-3 * theta)

    def second(u, v):
        corners = [s * t * loglik(theta + s * u + t * v, calls) for s in (1, -1) for t in (1, -1)]
        return sum(corners) / (4 * u.sum() * v.sum())

    hessian = np.array([[second(u, v) for u in steps] for v in steps])
    assert_allclose(table["std_error"], np.sqrt(np.diag(np.linalg.inv(-hessian))), 1e-3)
    for method in ("nonparametric", "parametric"):
        errors = best.bootstrap(199, method).table.drop(index=1)["std_error"]
        assert_allclose(errors, table["std_error"], 0.25)


def test_summary_report_and_the_test_for_k(selection, tmp_path):
    assert "exponential columns with 2 components" in str(selection.best().summary())
    page = selection.report(tmp_path / "page.html", include=selection.best().bootstrap(19))
    assert "rate of a" in page.read_text(encoding="utf-8")
    first = selection.likelihood_ratio_test(n_replicates=19).table.iloc[0]
    assert 2 < first["critical"] < 15 < 1000 < first["statistic"]


def test_it_joins_gaussian_columns_gaps_and_covariates(calls, tmp_path):
    data = calls.assign(a=calls["a"].mask(calls.index % 10 == 0))
    fit = ms.MixtureModel(2, "V", formula="~ waiting(a) + x", missing="em", mixing="~ z").fit(data)
    rows, odds = fit.tidy(), fit.mixture_.gate_coefficients
    density = special.softmax(np.c_[np.ones(600), data["z"]] @ odds, axis=1)
    density *= stats.norm.pdf(data[["x"]], rows["mean_x"], rows["sd_x"])
    density *= np.nan_to_num(stats.expon.pdf(data[["a"]], scale=1 / rows["rate_a"]), nan=1.0)
    assert fit.loglik_ == pytest.approx(np.log(density.sum(axis=1)).sum())
    assert fit.n_params_ == 8 and fit.impute().notna().all(axis=None)
    assert "Rate" in str(fit.summary(False)) and fit.report(tmp_path / "page.html").exists()
    again = Mixture.from_state(fit.mixture_.to_state())
    assert_allclose(again.posterior(fit.data_.table)[1], fit.score_samples(data))


def test_the_rows_of_a_group_share_their_component(calls):

    table = ms.MixtureModel(formula="~ waiting(a)").fit(calls).data_.table
    table = replace(table, groups=np.arange(600) % 300)
    mixture = search(Problem(table, Options()), 2, ["independent"])[0]
    logs = stats.expon.logpdf(table.response, scale=1 / mixture.estimates[0]["rate"].T)
    expected = special.logsumexp(logs[:300] + logs[300:], 1, mixture.shares).sum()
    assert mixture.loglik == pytest.approx(expected)
    assert mixture.posterior(table)[1].sum() == pytest.approx(expected)
