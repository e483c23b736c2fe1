"""t components, power transforms and factor covariances, against SciPy and direct maximisation."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, optimize, stats
from sklearn.decomposition import FactorAnalysis
from sklearn.metrics import adjusted_rand_score

import mssr_stats as ms
from mssr_stats.mixture.parts.box_cox import BoxCox
from mssr_stats.mixture.parts.shape_information import ShapeDerivatives

SHAPES = ["gaussian", "t", "power", "power-t"]
SCALE = np.array([[1.0, 0.5, 0.0], [0.5, 2.0, -0.4], [0.0, -0.4, 1.0]])


def heavy(n=400, seed=1):
    return stats.multivariate_t([1, 2, 3], SCALE, df=4).rvs(n, random_state=seed)


def skewed_groups(n=300, seed=0):
    rng = np.random.default_rng(seed)
    labels = np.arange(n) % 2
    logs = rng.standard_t(6, (n, 2)) @ [[0.3, 0.1], [0, 0.3]] + np.outer(labels, [1.6, -1.2])
    return pd.DataFrame(np.exp(logs), columns=["a", "b"]), labels


def with_factors(n=200, d=10, seed=0):
    rng = np.random.default_rng(seed)
    labels = np.arange(n) % 2
    values = rng.normal(size=(n, 2)) @ rng.normal(size=(2, d)) + rng.normal(size=(n, d))
    return values + np.outer(labels, rng.choice([-2, 2], d)), labels


def test_one_t_is_the_direct_maximum_of_scipys_density():
    x, lower = heavy(), np.tril_indices(3)
    fit = ms.MixtureModel(shape="t", tol=1e-11).fit(x)
    density = stats.multivariate_t(fit.means_[0], fit.covariances_[0], df=fit.dof_)
    np.testing.assert_allclose(fit.score_samples(x), density.logpdf(x), atol=1e-9)

    def deviance(theta):
        root = np.zeros((3, 3))
        root[lower] = theta[4:]
        return -stats.multivariate_t(theta[:3], root @ root.T, df=np.exp(theta[3])).logpdf(x).sum()

    best = optimize.minimize(deviance, np.r_[1, 2, 3, 2, np.eye(3)[lower]])
    assert fit.loglik_ == pytest.approx(-best.fun, abs=1e-5)
    assert fit.dof_ == pytest.approx(np.exp(best.x[3]), rel=1e-3)
    assert fit.n_params_ == 10


def test_a_t_integrates_gaps_out():
    x = heavy(150)
    x[np.random.default_rng(0).random(x.shape) < [0, 0.2, 0.3]] = np.nan
    fit = ms.MixtureModel(shape="t", missing="em").fit(x)

    def loglik(mean, scale, dof):
        return sum(
            stats.multivariate_t(mean[s], scale[np.ix_(s, s)], df=dof).logpdf(rows[:, s]).sum()
            for s in np.unique(~np.isnan(x), axis=0)
            for rows in [x[(~np.isnan(x) == s).all(axis=1)]]
        )

    mean, scale = fit.means_[0], fit.covariances_[0]
    assert fit.loglik_ == pytest.approx(loglik(mean, scale, fit.dof_), abs=1e-8)
    for by in (0.98, 1.02):
        moved = [(mean * by, scale, fit.dof_), (mean, scale * by, fit.dof_)]
        assert all(loglik(*one) < fit.loglik_ for one in [*moved, (mean, scale, fit.dof_ * by)])


@pytest.mark.parametrize("sign", [1, -1])
def test_one_power_is_scipys_box_cox(sign):
    x = np.random.default_rng(0).gamma(2, size=400)
    fit = ms.MixtureModel(shape="power", tol=1e-10).fit(sign * x[:, None])
    power, origin, tail = fit.powers_.iloc[0]
    distances = x - sign * origin
    assert tail == ("right" if sign > 0 else "left")
    assert power == pytest.approx(stats.boxcox(distances)[1], abs=1e-4)
    constant = len(x) / 2 * np.log(2 * np.pi * np.e)
    assert fit.loglik_ == pytest.approx(stats.boxcox_llf(power, distances) - constant, abs=1e-6)


def test_several_powers_are_the_direct_maximum():
    x = np.exp(stats.multivariate_normal(cov=SCALE / 4).rvs(300, random_state=0))
    fit = ms.MixtureModel(shape="power", tol=1e-10).fit(x)
    distances = x - fit.powers_["origin"].to_numpy()

    def deviance(powers):
        y = (distances**powers - 1) / powers
        density = stats.multivariate_normal(y.mean(axis=0), np.cov(y.T, ddof=0))
        return -density.logpdf(y).sum() - (np.log(distances) @ (powers - 1)).sum()

    best = optimize.minimize(deviance, [0.5] * 3)
    assert fit.loglik_ == pytest.approx(-best.fun, abs=1e-5)
    np.testing.assert_allclose(fit.powers_["power"], best.x, atol=1e-3)
    truth = stats.multivariate_normal(cov=SCALE / 4).logpdf(np.log(x)).sum() - np.log(x).sum()
    assert fit.loglik_ > truth


@pytest.mark.parametrize("shape", SHAPES[1:])
def test_each_density_integrates_to_one_and_matches_its_cdf_and_samples(shape):
    data = skewed_groups()[0][["a"]].to_numpy()
    fit = ms.MixtureModel(2, shape=shape).fit(data)
    u = np.linspace(-25, 25, 100_001)
    x = 1 + np.sinh(u) / 10
    mass = integrate.cumulative_trapezoid(
        np.exp(fit.score_samples(x[:, None])) * np.cosh(u) / 10, u
    )
    assert mass[-1] == pytest.approx(1, abs=1e-5)
    np.testing.assert_allclose(fit.cdf(x[1::5000]), mass[::5000], atol=1e-5)
    np.testing.assert_allclose(fit.cdf(fit.quantile([0.01, 0.5, 0.9])), [0.01, 0.5, 0.9])
    assert stats.kstest(fit.sample(4000)[0][:, 0], fit.cdf).pvalue > 0.01


def test_a_density_of_two_variables_integrates_to_one():
    fit = ms.MixtureModel(2, shape="power-t").fit(skewed_groups()[0].to_numpy())
    u = np.linspace(-12, 12, 700)
    points = np.stack(np.meshgrid(np.sinh(u) / 10, np.sinh(u) / 10), axis=2).reshape(-1, 2)
    widths = np.cosh(u) / 10 * (u[1] - u[0])
    heights = np.exp(fit.score_samples(points)).reshape(len(u), -1)
    assert widths @ heights @ widths == pytest.approx(1, abs=2e-3)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.floats(-1, 3), st.floats(-1e3, 1e3))
def test_the_transform_rises_over_the_whole_line_and_has_an_inverse(seed, power, shift):
    values = shift + np.random.default_rng(seed).lognormal(size=(50, 1)) * (-1) ** seed
    transform, powers = BoxCox.of(values, np.ones(50), np.zeros(1)), np.array([power])
    x = shift + np.linspace(-200, 200, 801)[:, None]
    y = transform.forward(transform.logs(x), powers)
    assert np.all(np.diff(y[:, 0]) > 0)
    np.testing.assert_allclose(transform.inverse(y, powers), x, atol=1e-4)


@pytest.mark.parametrize("shape", SHAPES[1:])
def test_units_and_origins_change_nothing(shape):
    data = skewed_groups()[0]
    one, other = (
        ms.MixtureModel(2, shape=shape).fit(own) for own in (data, data * [1e3, -0.5] + [32, -7])
    )
    np.testing.assert_array_equal(one.labels_, other.labels_)
    assert one.loglik_ == pytest.approx(other.loglik_ + len(data) * np.log(500), abs=1e-2)


def test_the_grid_finds_the_shape_and_no_shape_falls_below_a_simpler_one():
    data, labels = skewed_groups()
    sel = ms.select_mixture("~ .", data, [1, 2, 3], ["EEE", "VEV", "VVI"], shapes=SHAPES)
    assert sel.keys == ("shape", "family", "n_components")
    best = sel.best()
    assert (best.shape, best.family, best.n_components) == ("power-t", "EEE", 2)
    assert adjusted_rand_score(labels, best.labels_) > 0.95
    loglik = sel.table.pivot(index=["family", "n_components"], columns="shape", values="loglik")
    assert not (loglik["power"] < loglik["gaussian"] - 0.1).any()
    assert not (loglik["power-t"] < loglik["t"] - 0.1).any()
    assert sel.table.loc[sel.table["status"] == "ok", "ICOMP_IFIM"].notna().all()
    assert sel["t", "VVI", 2].dof_ < 30 and "power-t EEE with 2" in sel.summary()
    scope = {"data": data}
    exec(sel.call, scope)
    pd.testing.assert_frame_equal(scope["sel"].table, sel.table)


def test_every_family_takes_every_shape():
    data = skewed_groups(120)[0]
    table = ms.select_mixture("~ .", data, 2, shapes=["gaussian", "power-t"]).table
    plain, rich = (own.reset_index() for _, own in table.groupby("shape"))
    assert len(rich) == 14 and (rich["n_params"] == plain["n_params"] + 3).all()
    assert (rich["loglik"] > plain["loglik"]).all()


def test_a_t_regression_has_the_errors_of_a_direct_fit():
    rng = np.random.default_rng(2)
    data = pd.DataFrame({"x": rng.normal(size=300)})
    data["y"] = 1 + 2 * data["x"] + rng.standard_t(3, 300)
    fit = ms.MixtureModel(formula="y ~ x", shape="t", tol=1e-12).fit(data)
    table = fit.information().table.query("parameter != 'weight' and parameter != 'covariance'")

    def loglik(theta):
        return stats.t(theta[3], theta[0] + theta[1] * data["x"], theta[2]).logpdf(data["y"]).sum()

    from statsmodels.tools.numdiff import approx_hess

    estimates = table["estimate"].to_numpy()
    assert loglik(estimates) == pytest.approx(fit.loglik_)
    errors = np.sqrt(np.diag(np.linalg.inv(-approx_hess(estimates, loglik))))
    np.testing.assert_allclose(table["std_error"], errors, rtol=2e-3)
    assert "degrees of freedom" in fit.summary()


def test_a_power_regression_finds_the_logarithm_and_predicts_on_the_datas_scale():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.uniform(-2, 2, 2000)})
    data["y"] = np.exp(data["x"] + rng.normal(0, 0.5, 2000))
    fit = ms.MixtureModel(formula="y ~ x", shape="power").fit(data)
    assert abs(fit.powers_["power"].iloc[0]) < 0.15
    predicted = fit.predict_response(pd.DataFrame({"x": [0.0, 1.0]}))["y"]
    np.testing.assert_allclose(predicted, np.exp([0.125, 1.125]), rtol=0.06)


@pytest.mark.parametrize("family", ["VEI", "EVE", "VEV", "EVV"])
def test_the_numerical_information_is_the_exact_one_for_a_gaussian(family):
    fit = ms.MixtureModel(2, family).fit(with_factors(d=3)[0])
    [(part, estimates)], table = fit.mixture_.each_part(), fit.data_.table
    both = [ShapeDerivatives(part, estimates), part.derivatives(estimates)]
    for k, owned in enumerate(fit.mixture_.posterior(table)[0].T):
        np.testing.assert_allclose(*(own.add_rows(table, k, owned)[1] for own in both), atol=1e-3)
    np.testing.assert_allclose(*(own.information() for own in both), atol=0.02)


def test_the_information_agrees_with_the_bootstrap():
    fit = ms.MixtureModel(2, shape="power").fit(skewed_groups(600)[0])
    robust, drawn = fit.information(robust=True).table, fit.bootstrap(96).table
    np.testing.assert_allclose(robust["std_error"], drawn["std_error"], rtol=0.35)


def test_classifiers_compare_shapes():
    data, labels = skewed_groups()
    data["kind"] = labels
    sel = ms.select_discriminant("kind ~ .", data, [1, 2], ["EEE", "VVV"], shapes=SHAPES, cv=3)
    best = sel.best()
    assert (best.model_, best.shape) == ("power-t EEE", "power-t")
    assert sel.table["CV_ERROR"].max() < 0.05
    direct = ms.MixtureClassifier(families="EEE", shape="power-t").fit(data[["a", "b"]], labels)
    assert direct.loglik_ == pytest.approx(best.loglik_)
    assert "power-transformed t" in direct.summary()


def test_one_factor_analyser_is_scikit_learns():
    x = with_factors()[0]
    fit, theirs = ms.MixtureModel(factors=3, tol=1e-9).fit(x), FactorAnalysis(3, tol=1e-7).fit(x)
    assert fit.loglik_ == pytest.approx(theirs.score(x) * len(x), abs=0.02)
    np.testing.assert_allclose(fit.covariances_[0], theirs.get_covariance(), atol=0.02)
    assert fit.n_params_ == 10 + 27 + 10


@pytest.mark.parametrize("family", ["EE", "EV", "VE", "VV"])
@pytest.mark.parametrize("shape", ["gaussian", "t"])
def test_factor_families_tie_what_they_say_and_integrate_gaps_out(family, shape):
    x, labels = with_factors(d=8)
    x[::9, 2] = np.nan
    fit = ms.MixtureModel(
        2, family, factors=2, shape=shape, missing="em", init=labels, max_iter=30, tol=1e-3
    ).fit(x)
    noise = np.diagonal(fit.covariances_, axis1=1, axis2=2) - (fit.loadings_**2).sum(axis=2)
    assert np.allclose(*fit.loadings_) == (family[0] == "E")
    assert np.allclose(*noise) == (family[1] == "E")
    for row in x[:2]:
        seen = ~np.isnan(row)
        each = [
            stats.multivariate_t(m[seen], c[np.ix_(seen, seen)], df=fit.dof_).pdf(row[seen])
            for m, c in zip(fit.means_, fit.covariances_, strict=True)
        ]
        assert fit.score_samples(row[None])[0] == pytest.approx(np.log(fit.weights_ @ each))


def test_no_factors_are_the_diagonal_families():
    x = with_factors(d=4)[0]
    table = ms.select_mixture("~ .", x, 2, ["EEI", "VVI", "EE", "EV"], factors=0).table
    scores = table[["loglik", "n_params", "ICOMP_IFIM"]].to_numpy()
    np.testing.assert_allclose(scores[:2], scores[2:], atol=0.05)


def test_factors_fit_more_columns_than_rows():
    x, labels = with_factors(60, 300)
    sel = ms.select_mixture("~ .", x, [1, 2], "EE", factors=[1, 2])
    assert (sel.best().factors, sel.best().n_components) == (2, 2)
    assert adjusted_rand_score(labels, sel.best().labels_) == 1
    with pytest.raises(ValueError, match="factors"):
        ms.select_mixture("~ .", x)


@pytest.mark.parametrize(
    "options", [{"shape": "t"}, {"shape": "power-t"}, {"shape": "power", "factors": 2}]
)
def test_a_shaped_model_saves_reports_and_imputes(options, tmp_path):
    data = pd.DataFrame(np.exp(with_factors(d=6)[0] / 4)).add_prefix("x")
    data["kind"] = np.where(np.arange(200) % 3, "a", "b")
    data.loc[::10, "x1"] = np.nan
    formula = "~ . + kind"
    fit = ms.MixtureModel(2, formula=formula, missing="em", **options).fit(data)
    again = ms.load(fit.save(tmp_path / "fit.mssr"))
    pd.testing.assert_frame_equal(again.augment(data), fit.augment(data))
    assert fit.score(data) * 200 == pytest.approx(fit.loglik_)
    assert fit.impute()["x1"].between(0, data["x1"].max()).all()
    assert str(again.summary()) and fit.plot(variables=["x0", "x2"]).axes[0].lines


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"shapes": "skewed"}, "power-t"),
        ({"shapes": "power", "noise": True}, "power-t"),
        ({"factors": 1, "prior": True}, "prior"),
        ({"factors": "two"}, "Give a number"),
    ],
)
def test_refusals_name_the_cause(options, cause):
    with pytest.raises(ValueError, match=cause):
        ms.select_mixture("~ .", heavy(50), 1, "VVV", **options)
