"""`MixtureModel` as a scikit-learn estimator, and its tables and plots."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import mssr_stats as ms

FAITHFUL = ms.datasets.load("faithful")
PENGUINS = ms.datasets.load("penguins")


@pytest.fixture(scope="module")
def fit():
    return ms.MixtureModel(2).fit(FAITHFUL)


@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_checks():
    short = {"check_sample_weight_equivalence_on_dense_data": "it fits 15 rows by 30 columns"}
    results = check_estimator(ms.MixtureModel(), expected_failed_checks=short)
    assert sum(result["status"] == "passed" for result in results) > 40


def test_the_fit_equals_scikit_learns(fit):
    theirs = GaussianMixture(2, reg_covar=0, tol=1e-10, random_state=0).fit(FAITHFUL)
    order = np.argsort(-theirs.weights_)
    np.testing.assert_allclose(fit.means_, theirs.means_[order], rtol=1e-4)
    np.testing.assert_allclose(fit.covariances_, theirs.covariances_[order], rtol=2e-3)
    assert fit.bic(FAITHFUL) == pytest.approx(theirs.bic(FAITHFUL), abs=1e-3)


def test_weights_equal_repeated_rows():
    counts = np.random.default_rng(0).integers(4, size=len(FAITHFUL))
    weighted = ms.MixtureModel(4).fit(FAITHFUL, sample_weight=counts)
    repeated = ms.MixtureModel(4).fit(FAITHFUL.loc[FAITHFUL.index.repeat(counts)])
    assert weighted.criteria_ == pytest.approx(repeated.criteria_)


def test_in_a_pipeline_a_grid_search_and_a_pickle():
    pipeline = make_pipeline(StandardScaler(), ms.MixtureModel())
    folds = KFold(3, shuffle=True, random_state=0)
    found = GridSearchCV(pipeline, {"mixturemodel__n_components": [1, 2]}, cv=folds).fit(FAITHFUL)
    assert found.best_params_ == {"mixturemodel__n_components": 2}
    labels = pickle.loads(pickle.dumps(found)).predict(FAITHFUL)
    np.testing.assert_array_equal(labels, found.best_estimator_[-1].labels_)


@pytest.mark.filterwarnings("ignore:No sound fit")
@pytest.mark.parametrize("family", ms.mixture.FAMILIES)
def test_tied_rows_and_an_outlier_give_finite_parameters(family):
    rows = np.vstack([np.random.default_rng(0).normal(size=(60, 2)), [[1, 1]] * 30, [[1e4, -3e3]]])
    fit = ms.MixtureModel(3, family).fit(rows)
    assert np.isfinite(fit.loglik_) and np.all(np.linalg.eigvalsh(fit.covariances_) > 0)
    np.testing.assert_array_equal(fit.labels_, fit.predict(rows))


def test_prediction_applies_the_formula_and_keeps_rows_and_index():
    data = PENGUINS.set_axis([f"bird {i}" for i in PENGUINS.index])
    fit = ms.select_mixture("~ bill_len + log(body_mass)", data, 3, "EEE").best()
    labels = fit.predict(data)
    assert labels.index.equals(data.index) and labels.isna().sum() == 2
    np.testing.assert_array_equal(labels.dropna(), fit.labels_)
    assert fit.score_samples(data).sum() == pytest.approx(fit.loglik_)
    augmented = fit.augment(data)
    pd.testing.assert_frame_equal(augmented[data.columns], data)
    assert augmented[".component"].equals(labels.rename(".component"))


def test_samples_have_the_fitted_moments(fit):
    rows, labels = fit.sample(40_000)
    assert labels.mean() == pytest.approx(fit.weights_[1], abs=0.01)
    np.testing.assert_allclose(rows[labels == 1].mean(axis=0), fit.means_[1], rtol=0.01)
    np.testing.assert_allclose(np.cov(rows[labels == 0].T), fit.covariances_[0], rtol=0.06)


def test_the_tables_agree_with_the_attributes(fit):
    np.testing.assert_array_equal(fit.tidy()["mean_waiting"], fit.means_[:, 1])
    assert list(fit.tidy()["size"]) == [175, 97]
    assert fit.glance().loc[0, "SBC"] == pytest.approx(2322.19, abs=0.01)  # mclust's
    assert "varying volume, shape and orientation" in fit.summary()


@pytest.mark.parametrize("kind", ["classification", "uncertainty", "density", "surface"])
@pytest.mark.parametrize(("columns", "panels"), [(1, 1), (2, 1), (3, 6)])
def test_plots(kind, columns, panels):
    fit = ms.MixtureModel(2).fit(ms.datasets.load("iris").iloc[:, :columns])
    if kind == "surface" and columns == 1:
        with pytest.raises(ValueError, match="two variables"):
            fit.plot(kind)
        return
    axes = fit.plot(kind).axes
    assert len(axes) == (1 if kind == "surface" else panels)
    assert all(ax.has_data() for ax in axes)


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (7.0, "'extra' is constant"),
        (2 * FAITHFUL["waiting"], "'extra' is collinear"),
        ("word", "'extra'"),
        (np.r_[np.inf, np.arange(271.0)], "'extra' contains an infinity"),
        (np.r_[np.nan, np.arange(271.0)], "'extra' contains NaN"),
    ],
)
def test_a_bad_column_is_named(column, message):
    with pytest.raises(ValueError, match=message):
        ms.MixtureModel().fit(FAITHFUL.assign(extra=column))
