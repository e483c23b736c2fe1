"""Mixtures of regressions against statsmodels, flexmix and simulations with known answers."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import norm

import mssr_stats as ms
from mssr_stats.criteria import CRITERIA
from mssr_stats.mixture import FAMILIES

NPREG = "yn ~ x + I(x^2)"


@pytest.fixture(scope="module")
def npreg():
    return ms.datasets.load("npreg")


def by_level(seed, k=3, n=600):
    """Return rows from k regressions `y ~ x * g + w`, their labels and the coefficients."""
    rng = np.random.default_rng(seed)
    (x, w), level, label = rng.normal(size=(2, n)), rng.integers(3, size=n), rng.integers(k, size=n)
    dummies = np.eye(3)[level, 1:]
    design = np.column_stack([np.ones(n), x, dummies, w, x[:, None] * dummies])
    truth = rng.normal(0, 2, (k, 7))
    truth[:, 4] = np.linspace(-2, 2, k)  # the shared slope says which levels' lines belong together
    y = np.sum(design * truth[label], axis=1) + 0.7 * rng.normal(size=n)
    frame = pd.DataFrame({"y": y, "x": x, "w": w, "g": np.array(list("abc"))[level]})
    names = ["Intercept", "x", "g[T.b]", "g[T.c]", "w", "x:g[T.b]", "x:g[T.c]"]
    return frame, label, pd.DataFrame(truth, columns=names)


def test_npreg_reaches_the_maximum_beyond_flexmix(npreg):
    fit = ms.MixtureModel(2, formula=NPREG, tol=1e-12).fit(npreg)
    assert fit.loglik_ == pytest.approx(-642.532014, abs=1e-5)  # plain EM in R; flexmix: -642.545
    assert fit.n_params_ == 9
    expected = [[14.712916, 9.848438, -0.968528], [-0.208566, 4.814486, 0.036538]]
    np.testing.assert_allclose(fit.coefficients_[..., 0], expected, atol=1e-4)
    np.testing.assert_allclose(fit.covariances_.ravel() ** 0.5, [3.450931, 3.444404], rtol=1e-5)


@pytest.mark.parametrize("seed", range(4))
def test_the_defaults_find_it_and_more_components_never_fit_worse(npreg, seed):
    selection = ms.select_mixture(NPREG, npreg, range(1, 6), random_state=seed)
    assert selection.best().n_components == 2
    assert selection["V", 2].loglik_ >= -642.54
    assert (selection.table.query("n_components > 2")["loglik"] > -642.54).all()


@pytest.mark.parametrize(
    "formula", ["y ~ x", "y ~ x * g + w", "y ~ g", "y ~ g / x", "y ~ x:w + I(x**2)", "y ~ 1"]
)
def test_one_component_is_least_squares(formula):
    frame = by_level(0)[0]
    fit, ols = ms.MixtureModel(formula=formula).fit(frame), smf.ols(formula, frame).fit()
    ours = fit.coefficients_[0, :, 0]
    ours = pd.Series(ours, fit.data_.design.predictor_names or ["Intercept"])
    expected = ols.params.rename(lambda name: name.replace(" ", ""))
    pd.testing.assert_series_equal(ours.sort_index(), expected.sort_index(), rtol=1e-9)
    assert fit.loglik_ == pytest.approx(ols.llf)
    assert fit.criteria_["AIC"] == pytest.approx(ols.aic + 2)  # statsmodels leaves the variance out
    np.testing.assert_allclose(fit.predict_response(frame)["y"], ols.fittedvalues, atol=1e-9)


@pytest.mark.parametrize("seed", range(8))
def test_factors_and_interactions_are_recovered(seed):
    frame, label, truth = by_level(seed, k=4, n=1000)
    fit = ms.MixtureModel(4, "E", formula="y ~ x * g + w").fit(frame)
    guided = ms.MixtureModel(4, "E", formula="y ~ x * g + w", init=label).fit(frame)
    assert fit.loglik_ > guided.loglik_ - 0.05
    table = fit.information().table.query("parameter == 'coefficient'")
    wide = table.pivot(index="component", columns="term")
    gaps = wide["estimate"][truth.columns].to_numpy()[:, None] - truth.to_numpy()
    z = gaps / wide["std_error"][truth.columns].to_numpy()[:, None]
    assert np.abs(z).max(axis=2).min(axis=0).max() < 4.5


def test_several_responses_choose_their_family():
    rng = np.random.default_rng(0)
    x, label = rng.uniform(-2, 2, 900), rng.integers(2, size=900)
    slopes, factor = np.array([[2.0, -1.0], [-1.0, 1.5]]), np.array([[0.5, 0.0], [0.4, 0.3]])
    noise = rng.normal(size=(900, 2)) @ factor.T * (1 + label[:, None])
    frame = pd.DataFrame(x[:, None] * slopes[label] + noise, columns=["u", "v"]).assign(x=x)
    selection = ms.select_mixture("u + v ~ x", frame, range(1, 4))
    assert set(selection.table["family"]) == set(FAMILIES)
    best = selection.best()
    assert (best.family, best.n_components, best.n_params_) == ("VEE", 2, 13)
    order = np.argsort(-best.coefficients_[:, 1, 0])
    np.testing.assert_allclose(best.coefficients_[order, 1], slopes, atol=0.12)
    np.testing.assert_allclose(best.covariances_[order[0]], factor @ factor.T, atol=0.04)
    single = selection["VVV", 1].coefficients_[0]
    np.testing.assert_allclose(single[:, 1], smf.ols("v ~ x", frame).fit().params)


def test_covariates_of_known_components_are_a_multinomial_logit():
    rng = np.random.default_rng(0)
    z, h = rng.normal(50, 10, 900), rng.choice(["p", "q"], 900)
    odds = np.c_[np.zeros(900), (z - 55) / 10, (h == "q") - 2.0]
    label = (odds + rng.gumbel(size=(900, 3))).argmax(axis=1)
    frame = pd.DataFrame({"y": 100 * label + rng.normal(size=900), "z": z, "h": h, "label": label})
    fit = ms.MixtureModel(3, formula="~ y", mixing="~ z + h", tol=1e-13).fit(frame)
    logit = smf.mnlogit("label ~ z + h", frame).fit(disp=0)
    table = fit.information().table.query("parameter == 'mixing'")
    wide = table.pivot(index="term", columns="component").loc[logit.params.index]
    np.testing.assert_allclose(wide["estimate"], logit.params, rtol=1e-5)
    np.testing.assert_allclose(wide["std_error"], logit.bse, rtol=1e-5)
    assert fit.n_params_ == 6 + 6


def test_a_gated_fit_has_the_density_it_reports(npreg):
    fit = ms.MixtureModel(2, formula=NPREG, mixing="~ x").fit(npreg)
    x, odds = npreg["x"].to_numpy(), fit.mixture_.gate_coefficients
    shares = np.exp(odds[0] + np.outer(x, odds[1]))
    means = np.vander(x, 3, increasing=True) @ fit.coefficients_[..., 0].T
    parts = norm.pdf(npreg[["yn"]], means, fit.covariances_.ravel() ** 0.5) * shares
    density = np.log(parts.sum(axis=1) / shares.sum(axis=1))
    np.testing.assert_allclose(fit.score_samples(npreg), density)
    assert fit.loglik_ == pytest.approx(density.sum())
    expected = np.average(means, axis=1, weights=shares)
    np.testing.assert_allclose(fit.predict_response(npreg[["x"]])["yn"], expected)


@pytest.mark.parametrize("seed", range(4))
def test_covariates_reveal_the_pieces_of_a_curve(seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 4, 400)
    y = np.interp(x, range(5), [0, 3, 1, 2, -2]) + rng.normal(0, 0.3, 400)
    frame, model = pd.DataFrame({"x": x, "y": y}), {"formula": "y ~ x", "mixing": "~ x"}
    fit = ms.MixtureModel(4, "E", **model).fit(frame)
    np.testing.assert_allclose(np.sort(fit.coefficients_[:, 1, 0]), [-4, -2, 1, 3], atol=0.5)
    assert "all but decide the component" in fit.summary()


@settings(max_examples=8)
@given(st.sampled_from([-1e6, -1, 1e-6, 37.0]), st.sampled_from([0, -3, 2000]), st.booleans())
def test_shifting_or_rescaling_a_predictor_changes_no_score(scale, shift, gated):
    frame, formula = by_level(1, k=2, n=200)[0], "y ~ x * g + I(x^2)"
    moved = frame.assign(x=(frame["x"] + shift) * scale, w=(frame["w"] - shift) / scale)
    mixing = "~ w" if gated else None
    tables = [
        ms.select_mixture(formula, d, range(1, 4), mixing=mixing).table for d in (frame, moved)
    ]
    np.testing.assert_allclose(*(table[list(CRITERIA)] for table in tables), atol=1e-3)


def test_the_order_of_the_rows_changes_nothing():
    frame = by_level(2, n=300)[0]
    tables = [ms.select_mixture("y ~ x * g", d, range(1, 5)).table for d in (frame, frame[::-1])]
    pd.testing.assert_frame_equal(*tables)


def test_outliers_go_to_the_noise(npreg):
    frame = npreg.assign(yn=np.r_[np.linspace(80, 200, 10), npreg["yn"][10:]])
    fit = ms.MixtureModel(2, formula=NPREG, noise=True).fit(frame)
    assert (fit.labels_[:10] == -1).all() and np.mean(fit.labels_[10:] == -1) < 0.02
    np.testing.assert_allclose(np.sort(fit.coefficients_[:, 2, 0]), [-1, 0], atol=0.1)


def test_an_exact_line_is_fitted_and_summarised():
    x = np.linspace(0, 1, 50) ** 2
    fit = ms.select_mixture("y ~ x", pd.DataFrame({"x": x, "y": 1 + np.pi * x}), range(1, 4)).best()
    np.testing.assert_allclose(fit.coefficients_.ravel(), [1, np.pi])
    assert "rounding floor" in fit.summary()


def test_each_component_has_a_coefficient_table(npreg, tmp_path):
    selection = ms.select_mixture(NPREG, npreg, 2, "V")
    fit = selection.best()
    row = fit.information().table.query("term == 'x'").iloc[0]
    numbers = row[["estimate", "std_error", "statistic", "p_value", "conf_low", "conf_high"]]
    for summary in (fit.summary(), selection.winner_summary()):
        assert "Component 1: yn coef std err z P>|z| [0.025 0.975] Intercept" in summary
        assert "x " + " ".join(f"{value:.3f}" for value in numbers) in summary
    assert "std err" not in fit.summary(False)
    assert fit.tidy("information").loc[0, "yn~x_se"] == row["std_error"]
    assert "P&gt;|z|" in selection.report(tmp_path / "page.html").read_text()


def test_plots_follow_the_predictors():
    frame = by_level(0, k=2, n=200)[0]
    fit = ms.MixtureModel(2, formula="y ~ x * g", mixing="~ w").fit(frame)
    axes = fit.plot().axes
    assert [ax.get_title() for ax in axes] == ["baseline", "g[T.b]", "g[T.c]"]
    x, y = axes[1].lines[0].get_data()
    expected = fit.predict_response(pd.DataFrame({"x": x, "g": "b", "w": 0.0}), component=0)
    np.testing.assert_allclose(y, expected["y"])
    first, second = (line.get_ydata() for line in fit.plot("mixing").axes[0].lines)
    np.testing.assert_allclose(first + second, 1)
    several = ms.MixtureModel(2, formula="y ~ x + w").fit(frame)
    assert several.plot().axes[0].get_xlabel() == "fitted by the row's component"
    with pytest.raises(ValueError, match="needs covariates"):
        several.plot("mixing")
