import warnings

import gstools as gs
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mssr_stats as ms
from mssr_stats.geostat import validation_scores
from mssr_stats.geostat.prediction import simulation

MODEL = gs.Exponential(dim=2, len_scale=0.2, nugget=0.1)


@pytest.mark.parametrize("options", [{}, {"neighbors": 9}, {"mean": [0.5, 1]}], ids=str)
def test_leave_one_out_equals_refitting_without_the_site(options, field):
    data = field(MODEL, 30)
    data = pd.concat([data, data[:3].assign(v=2.0)])
    found = ms.kriging("v ~ x", data, model=MODEL, **options).cross_validate()
    for site in range(6):
        kr = ms.kriging("v ~ x", data.drop(site), model=MODEL, **options)
        assert_allclose(found.loc[[site], ["mean", "variance"]], kr.predict(data.loc[[site]]))


def test_folds_equal_refitting_and_keep_sites_whole(field):
    data = field(MODEL, 60)
    data = pd.concat([data, data.assign(v=data.v + 0.1)], ignore_index=True)
    kr = ms.kriging("v ~ 1", data, model=MODEL)
    found = kr.cross_validate(4)
    assert_array_equal(found["fold"][:60], found["fold"][60:])
    assert found["fold"].value_counts().tolist() == [30] * 4
    out = found["fold"] == 2
    expected = ms.kriging("v ~ 1", data[~out], model=MODEL).predict(data[out])
    assert_allclose(found.loc[out, ["mean", "variance"]], expected)
    pd.testing.assert_frame_equal(kr.cross_validate(found["fold"]), found)
    with pytest.raises(ValueError, match=r"number of sites \(60\)"):
        kr.cross_validate(61)


@pytest.mark.parametrize("folds", ["random", "a class", "half of each site"])
def test_every_kind_of_fold_equals_refitting(folds, field):
    data = field(MODEL, 150).assign(soil=["clay", "sand", "peat"] * 50, sd=[0.1, 0.4] * 75)
    data = pd.concat([data, data[:20].assign(v=0.2)], ignore_index=True)
    labels = {
        "random": data["x"].rank(method="dense") % 3 == 0,
        "a class": (data["soil"] == "peat") & (data["x"] > 0.1),
        "half of each site": pd.Series(data.index >= 150),
    }[folds]
    options = {"model": MODEL, "errors": "sd"}
    with warnings.catch_warnings(action="ignore"):  # the other fold may hold a whole class
        found = ms.kriging("v ~ soil + x", data, **options).cross_validate(labels)[labels]
    expected = ms.kriging("v ~ soil + x", data[~labels], **options).predict(data[labels])
    assert_allclose(found["mean"], expected["mean"])
    assert_allclose(found["variance"], expected["variance"] + data["sd"][labels] ** 2)


def test_spatial_blocks_are_whole_and_harder(field):
    data = field(MODEL, 400)
    kr = ms.kriging("v ~ 1", data, model=MODEL)
    found = kr.cross_validate(blocks=0.25)
    squares = [(data[name] - data[name].min()) // 0.25 for name in "xy"]
    assert (found.groupby(squares)["fold"].nunique() == 1).all()
    single, blocked = (validation_scores(kr.cross_validate(blocks=b)).iloc[0] for b in (None, True))
    assert blocked["RMSE"] > 1.1 * single["RMSE"]
    assert single["95% coverage"] == pytest.approx(0.95, abs=0.03)


@pytest.mark.parametrize(("neighbors", "folds"), [(None, None), (8, None), (None, 3), (8, 3)])
def test_the_only_site_of_a_class_is_not_validated(neighbors, folds, field):
    data = field(MODEL, 40).assign(soil=["peat"] + ["clay", "sand", "sand"] * 13)
    kr = ms.kriging("v ~ soil", data, model=MODEL, neighbors=neighbors)
    with pytest.warns(UserWarning, match="1 of 40 rows are NaN"):
        assert kr.cross_validate(folds)["mean"].isna().tolist() == [True] + [False] * 39


def test_draws_have_the_conditional_covariance(field, covariance_matrix):
    data, at = field(MODEL, 40), np.array([[0.5, 0.5], [0.52, 0.5], [0.9, 0.1], [1.5, 1.5]])
    kr = ms.kriging("v ~ 1", data, model=MODEL, mean=0.3)
    draws, points = kr.simulate(at, 20_000), data[["x", "y"]].to_numpy()
    across = covariance_matrix(MODEL, points, at)
    weights = np.linalg.solve(covariance_matrix(MODEL, points, points) + 0.1 * np.eye(40), across)
    expected = covariance_matrix(MODEL, at, at) + 0.1 * np.eye(4) - across.T @ weights
    assert_allclose(np.cov(draws), expected, atol=0.03)
    assert_allclose(draws.mean(axis=1), 0.3 + (data["v"] - 0.3) @ weights, atol=0.03)


@pytest.mark.parametrize("nugget", [True, False])
def test_block_draws_match_the_prediction(nugget, field, monkeypatch):
    monkeypatch.setattr(simulation, "EXACT_POINTS", 100)
    data = field(MODEL, 200)
    data = pd.concat([data, data[:1].assign(v=0.0)])
    kr, at = ms.kriging("v ~ x", data, model=MODEL, neighbors=20), field(MODEL, 600, 1)
    at = pd.concat([data[:3], at])
    draws, expected = kr.simulate(at, 1500, nugget=nugget), kr.predict(at, nugget=nugget)
    assert_allclose(draws.var(axis=1), expected["variance"], rtol=0.2, atol=1e-9)
    assert_allclose(draws.mean(axis=1), expected["mean"], atol=0.08)
    assert draws.var(axis=1).mean() == pytest.approx(expected["variance"].mean(), rel=0.02)


def test_draws_honour_the_data_and_the_seed(meuse):
    kr = ms.kriging("log(zinc) ~ 1", meuse, model=gs.Gaussian(dim=2, len_scale=500))
    assert_allclose(kr.simulate(meuse, 2), np.tile(np.log(meuse[["zinc"]]), 2), atol=1e-6)
    at = meuse[["x", "y"]] + 30
    assert kr.simulate(at).equals(kr.simulate(at))
    assert not kr.simulate(at).equals(kr.simulate(at, random_state=1))


def test_draws_on_the_automatic_grid():
    kr = ms.kriging("v ~ 1", {"t": [0, 1, 4, 5], "v": [1, 2, 0, 1]}, "t", gs.Exponential(dim=1))
    draws = kr.simulate(n_draws=400)
    assert draws.dims == ("draw", "t")
    assert_allclose(draws.mean("draw"), kr.predict_grid()["mean"], atol=0.2)
