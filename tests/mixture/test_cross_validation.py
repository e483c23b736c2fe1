"""The criterion CV and the criterion weights, against closed forms."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import special, stats

import mssr_stats as ms
from mssr_stats.mixture.cross_validation import fit_folds
from mssr_stats.mixture.resampling import Observations


@pytest.fixture(scope="module")
def faithful():
    return ms.datasets.load("faithful")


@pytest.fixture(scope="module")
def selection(faithful):
    return ms.select_mixture("~ .", faithful, range(1, 4), ["EII", "EEE", "VVV"], cv=4)


def test_leave_one_out_equals_the_closed_form_for_one_gaussian():
    x = np.random.default_rng(0).normal(size=(25, 2)) @ [[1, 0.6], [0, 2]]
    rests = [np.delete(x, i, axis=0) for i in range(25)]
    expected = -2 * sum(
        stats.multivariate_normal.logpdf(row, rest.mean(axis=0), np.cov(rest.T, bias=True))
        for row, rest in zip(x, rests, strict=True)
    )
    assert ms.select_mixture("~ .", x, 1, "VVV", cv=25).table["CV"][0] == pytest.approx(expected)


def test_leave_one_out_of_a_regression_equals_the_press_residuals_of_statsmodels():
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"x": rng.normal(size=20)}).eval("y = 2 * x") + rng.normal(size=(20, 2))
    influence = sm.OLS(data["y"], sm.add_constant(data["x"])).fit().get_influence()
    sd = np.sqrt(influence.sigma2_not_obsi * 17 / 19)
    expected = -2 * stats.norm.logpdf(influence.resid_press, scale=sd).sum()
    assert ms.select_mixture("y ~ x", data, 1, "V", cv=20).table["CV"][0] == pytest.approx(expected)


def test_two_components_agree_with_scikit_learn_on_the_same_folds(selection):
    from sklearn.mixture import GaussianMixture

    observations = Observations.of(selection.data)
    rows, total, dealt = observations.table.response, 0.0, []
    for fold in fit_folds(observations, selection.options, [1], ["EII"], 4, 1):
        training = np.repeat(rows, (observations.counts - fold.held).astype(int), axis=0)
        peer = GaussianMixture(2, tol=1e-9, reg_covar=0, random_state=0).fit(training)
        total += fold.held @ peer.score_samples(rows)
        dealt.append(fold.held)
    assert np.array_equal(np.sum(dealt, axis=0), observations.counts)
    assert np.sum(dealt, axis=1).tolist() == [68] * 4
    assert selection.scores("CV").loc[2, "VVV"] == pytest.approx(-2 * total, abs=0.05)


def test_counts_order_and_threads_do_not_change_the_score(faithful):
    counted = faithful.value_counts("waiting").reset_index()
    shuffled = faithful.sample(frac=1, random_state=0)
    plain, *others = (
        ms.select_mixture("~ waiting", data, range(1, 4), cv=5, **more).table["CV"]
        for data, more in (
            (faithful, {"n_jobs": 1}),
            (shuffled, {"n_jobs": 2}),
            (counted, {"weights": "count"}),
        )
    )
    for other in others:
        np.testing.assert_allclose(other, plain, rtol=1e-9)


@pytest.mark.parametrize("count", [4, 4e9])
def test_folds_of_a_table_of_counts_are_not_copies_of_it(count):
    data = pd.DataFrame({"x": np.random.default_rng(0).normal(size=40), "w": count})
    table = ms.select_mixture("~ x", data, 1, "V", weights="w", cv=4).table
    assert 0.01 < table["CV"][0] + 2 * table["loglik"][0] < 40


def test_a_row_with_a_survey_weight_is_held_out_whole():
    rng = np.random.default_rng(2)
    x, w = rng.normal(size=12), rng.uniform(1, 900, 12)
    expected = 0.0
    for i in range(12):
        rest, shares = np.delete(x, i), np.delete(w, i)
        mean = np.average(rest, weights=shares)
        sd = np.average((rest - mean) ** 2, weights=shares) ** 0.5
        expected -= 2 * w[i] / w.mean() * stats.norm.logpdf(x[i], mean, sd)
    found = ms.select_mixture("~ .", x[:, None], 1, "V", weights=w, weight_type="survey", cv=12)
    assert found.table["CV"][0] == pytest.approx(expected)


@pytest.mark.parametrize("more", [{"missing": "em"}, {"prior": True}])
def test_untidy_data_get_a_score_above_the_deviance(faithful, more):
    data = faithful.astype(float)
    data.iloc[::20, 0] = np.nan
    table = ms.select_mixture("~ .", data, [1, 2], "VVV", cv=3, **more).table
    assert (table["CV"] > -2 * table["loglik"]).all()
    assert table["CV"][1] < table["CV"][0] - 100


def test_every_fold_has_the_noise_density_of_the_whole_table(faithful):
    found = ms.select_mixture("~ .", faithful, 2, "VVV", noise=True)
    expected = found.mixtures[0].coordinates.noise.log_density.sum()
    for fold in fit_folds(Observations.of(found.data), found.options, [2], ["VVV"], 3, 1):
        assert fold.mixtures[0].coordinates.noise.log_density.sum() == pytest.approx(expected)


def test_a_candidate_too_large_for_the_folds_is_counted():
    x = np.random.default_rng(0).normal(size=(8, 4))
    found = ms.select_mixture("~ .", x, 1, ["EII", "VVV"], "cv", cv=2)
    assert found.table["CV"].notna().tolist() == [True, False]
    assert "too few rows for 1 candidate" in found.summary()
    assert found.best().family == "EII"


def test_a_rare_level_is_kept_in_every_training_set_or_named_as_the_cause():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"y": rng.normal(size=30), "g": ["a"] * 28 + ["b"] * 2})
    for seed in range(6):
        table = ms.select_mixture("y ~ g", data, 1, "V", cv=2, random_state=seed).table
        assert table["CV"][0] < 200
    with pytest.raises(ValueError, match="rare level"):
        ms.select_mixture("y ~ g", data[:-1], 1, cv=2)


@pytest.mark.parametrize("cv", [1, 2.5, True, "5", 273])
def test_bad_folds_are_refused(faithful, cv):
    with pytest.raises(ValueError, match="cv is"):
        ms.select_mixture("~ .", faithful, 1, cv=cv)


def test_the_criterion_cv_asks_for_folds(faithful):
    with pytest.raises(ValueError, match="cv=10"):
        ms.select_mixture("~ .", faithful, criterion="CV")


def test_weights_equal_their_closed_form_at_any_size_of_score():
    # Gaps of 0, 2, 4 and 10 have relative likelihoods 1, 1/e, 1/e^2 and 1/e^5.
    table = pd.DataFrame({"name": list("abcde"), "n_params": 1, "status": ["ok"] * 4 + ["failed"]})
    table["AIC"] = 1e6 + np.array([2, 0, 10, 4, np.nan])
    table["RMSE"] = table["AIC"]
    found = ms.Selection(
        table,
        [],
        keys=["name"],
        criteria=["AIC", "RMSE"],
        criterion="AIC",
        title="",
        errors=["RMSE"],
    )
    assert list(found.weights()) == ["AIC"]
    np.testing.assert_allclose(
        found.weights()["AIC"], [0.24364, 0.66227, 0.00446, 0.08963, np.nan], atol=1e-5
    )
    assert "weight" not in found.ranking("RMSE")


def test_one_model_under_many_names_is_weighed_once():
    x = np.random.default_rng(0).normal(size=(60, 1))
    found = ms.select_mixture("~ .", x, [1, 2])
    distinct = found.table.set_index(["family", "n_components"]).drop(("V", 1))
    weights = found.weights()
    assert (weights.loc[("V", 1)] == 0).all()
    expected = special.softmax(-distinct[list(weights)].to_numpy() / 2, axis=0)
    np.testing.assert_allclose(weights.loc[distinct.index], expected)


def test_cv_and_weights_reach_the_summary_plot_and_report(selection, tmp_path):
    summary = selection.summary()
    assert "held-out log-likelihood of 4 folds" in summary
    assert "CV" in selection.winners.index
    assert f"0.00 {selection.weights()['SBC'].max():.2f}" in summary
    assert "CV" in [ax.get_title() for ax in selection.plot().axes]
    shown = [text.get_text() for text in selection.plot_weights().axes[0].texts]
    assert f"{100 * selection.weights()['SBC'].max():.0f}" in shown
    page = selection.report(tmp_path / "page.html").read_text()
    assert "share of the evidence" in page
    assert "cv=4" in page
