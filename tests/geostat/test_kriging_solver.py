import pickle
from concurrent.futures import ThreadPoolExecutor

import gstools as gs
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import mssr_stats as ms
from mssr_stats.geostat import krige

MODELS = [
    gs.Matern(dim=1, len_scale=0.2, nu=0.7, nugget=0.01),
    gs.Stable(dim=2, len_scale=0.2, alpha=0.6, anis=0.3, angles=1),
    gs.Spherical(dim=3, len_scale=0.7, anis=[0.5, 0.2], angles=[0.3, 1, -0.5], nugget=0.1),
    gs.Spherical(dim=2, len_scale=0.13) + gs.Gaussian(dim=2, var=2, len_scale=0.6, nugget=0.1),
    gs.JBessel(dim=2, len_scale=0.05, nugget=0.3),
    gs.Nugget(dim=2, nugget=2),
]


@pytest.mark.parametrize("model", MODELS, ids=lambda model: model.name)
def test_any_model_gives_the_textbook_solution(model, field, textbook):
    data, coords = field(model, 330), list("xyz"[: model.dim])
    points, drift = data[coords].to_numpy(), np.c_[np.ones(330), data["x"], data["x"] ** 2]
    found = ms.kriging("v ~ x + I(x**2)", data[:300], coords, model).predict(data[300:])
    expected = textbook(
        model, points[:300], data["v"][:300], drift[:300], points[300:], drift[300:]
    )
    assert_allclose(found.to_numpy().T, expected, atol=1e-6)


@given(k=st.integers(3, 70), radius=st.sampled_from([None, 0.3]), seed=st.integers(0, 99))
def test_a_neighbourhood_is_the_textbook_solution_on_its_sites(k, radius, seed, textbook):
    rng, model = np.random.default_rng(seed), MODELS[1]
    data = pd.DataFrame(rng.random((154, 4)), columns=["x", "y", "v", "w"])
    found = ms.kriging("v ~ w", data[4:], model=model, neighbors=k, radius=radius).predict(data[:4])
    points, drift = data[["x", "y"]].to_numpy(), np.c_[np.ones(154), data["w"]]
    for i in range(4):
        distance = np.linalg.norm(points[4:] - points[i], axis=1)
        near = 4 + np.argsort(distance)[: min(k, (distance <= (radius or 9)).sum())]
        expected = textbook(
            model, points[near], data["v"][near], drift[near], points[[i]], drift[[i]]
        )
        assert_allclose(found.iloc[i], np.ravel(expected), rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("neighbors", [None, 12])
def test_exact_at_the_data_unless_the_nugget_is_noise(neighbors, meuse, spherical):
    kr = ms.kriging("log(zinc) ~ sqrt(dist)", meuse, model=spherical, neighbors=neighbors)
    assert_allclose(kr.predict(meuse), np.c_[np.log(meuse["zinc"]), np.zeros(155)], atol=1e-12)
    beside = kr.predict(meuse.assign(x=meuse["x"] + 1e-4))
    assert_allclose(kr.predict(meuse, nugget=False), beside - [0, 0.05], atol=1e-5)


def test_blocks_average_their_points(meuse, meuse_grid, spherical):
    kr = ms.kriging("log(zinc) ~ x + I((y - 330000)**2)", meuse, model=spherical)
    offsets, at = np.array([[-90, 0], [20, 150], [30, -75]]), meuse_grid[::300]
    points = [kr.predict(at.assign(x=at.x + dx, y=at.y + dy)) for dx, dy in offsets]
    block = kr.predict(at, block=offsets)
    assert_allclose(block["mean"], sum(points)["mean"] / 3)
    assert (block["variance"] < sum(points)["variance"] / 3 - 0.05).all()


def test_a_class_that_is_constant_or_absent_nearby(field):
    model = gs.Exponential(dim=2, var=0.1, len_scale=0.1, nugget=0.01)
    data = field(model, 300).assign(soil=lambda t: np.where(t.x < 0.5, "clay", "sand"))
    data["v"] += 5 * (data["soil"] == "sand")
    kr = ms.kriging("v ~ soil", data, model=model, neighbors=8)
    found = kr.predict({"x": [0.1, 0.1], "y": [0.5, 0.5], "soil": ["clay", "sand"]})
    ordinary = ms.kriging("v ~ 1", data, model=model, neighbors=8).predict([[0.1, 0.5]])
    effect, error = kr.trend().iloc[1]
    assert_allclose(found, np.r_[ordinary, ordinary + np.array([effect, error**2])])
    assert effect == pytest.approx(5, abs=0.3)


def test_a_rare_class_in_large_data_gets_its_coefficient():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.random((60_000, 2)), columns=["x", "y"]).assign(rare=0.0)
    data.loc[:1, "rare"] = 1
    data["v"] = np.sin(9 * data.x) + 5 * data.rare + rng.normal(0, 0.1, len(data))
    kr = ms.kriging("v ~ rare", data, model=gs.Gaussian(dim=2, len_scale=0.3, nugget=0.01))
    assert_allclose(kr.trend().loc["rare"], [5, 0.1 / 2**0.5], rtol=0.05)


def test_soil_classes_on_meuse(meuse, meuse_grid, spherical):
    near, everything = (
        ms.kriging("log(zinc) ~ soil + ffreq", meuse, model=spherical, neighbors=k).predict(
            meuse_grid
        )
        for k in (16, None)
    )
    assert np.isfinite(near).all(axis=None) and (near["mean"] - everything["mean"]).std() < 0.25


def test_a_term_that_varies_only_within_sites(field, textbook):
    model = gs.Exponential(dim=2, len_scale=0.3, nugget=0.1)
    data = pd.concat([field(model, 40).assign(year=year) for year in (0, 1)])[:-1]
    data["v"] += 2 * data["year"] + np.random.default_rng(0).normal(0, 0.3, 79)
    at = np.random.default_rng(1).random((5, 2))
    found = ms.kriging("v ~ year", data, model=model).predict(
        {"x": at[:, 0], "y": at[:, 1], "year": 1}
    )
    drift = np.c_[np.ones(79), data["year"]]
    expected = textbook(model, data[["x", "y"]].to_numpy(), data["v"], drift, at, np.ones((5, 2)))
    assert_allclose(found.to_numpy().T, expected, atol=1e-7)


@pytest.mark.parametrize("response", ["log(zinc)", "log10(zinc)", "log1p(zinc)", "log2(zinc - 5)"])
def test_the_original_scale_returns_the_data(response, meuse, spherical):
    found = ms.kriging(f"{response} ~ 1", meuse, model=spherical).predict(
        meuse, original_scale=True
    )
    assert_allclose(found.filter(like="original"), np.tile(meuse[["zinc"]], 4), rtol=1e-6)


def test_the_original_mean_is_unbiased(covariance_matrix):
    """E exp(w'Y + c) has a closed form, and the weights are the predictions of unit vectors."""
    model, rng = gs.Exponential(dim=2, len_scale=0.5, nugget=0.1), np.random.default_rng(0)
    points, target = rng.random((8, 2)), np.array([[1.2, 0.3]])
    weights = krige(points, np.eye(8), target, model)[0][0]
    spread = weights @ (covariance_matrix(model, points, points) + 0.1 * np.eye(8)) @ weights
    data = pd.DataFrame(points, columns=["x", "y"]).assign(v=rng.lognormal(size=8))
    for neighborhood in ({}, {"radius": 9}):
        kr = ms.kriging("log(v) ~ 1", data, model=model, **neighborhood)
        found = kr.predict(target, original_scale=True, level=0.9).iloc[0]
        correction = found["original_mean"] / found["original_median"]
        assert np.exp(spread / 2) * correction == pytest.approx(np.exp(model.sill / 2))
        upper = found["mean"] + 1.6448536 * found["variance"] ** 0.5
        assert found["original_upper"] == pytest.approx(np.exp(upper))


def test_large_data_go_local_and_threads_change_nothing():
    rng, model = np.random.default_rng(0), gs.Gaussian(dim=2, len_scale=0.2, nugget=0.01)
    data = pd.DataFrame(rng.random((12_000, 2)), columns=["x", "y"])
    data["v"] = np.sin(9 * data.x) + rng.normal(0, 0.1, len(data))
    at = rng.random((20_000, 2))
    one, two = (ms.kriging("v ~ 1", data, model=model, n_jobs=n) for n in (1, 2))
    expected = one.predict(at)
    assert "all 12,000 sites: near ones singly" in one.summary()
    assert (expected["mean"] - np.sin(9 * at[:, 0])).std() < 0.03
    with ThreadPoolExecutor(2) as pool:
        for found in pool.map(lambda kr: kr.predict(at), [two, pickle.loads(pickle.dumps(two))]):
            assert_array_equal(found, expected)


def test_the_automatic_model_is_the_selected_one(meuse, meuse_grid):
    names, plain = ["sph", "exp", "gau"], {"transform": None, "average": False}
    model = ms.variogram("log(lead) ~ 1", meuse).select(names).best().model
    automatic, given = (
        ms.kriging("log(lead) ~ 1", meuse, model=m, **plain) for m in (names, model)
    )
    k = automatic.fit.n_params - 1
    assert (given.allowance, automatic.allowance) == (1, (154 + k) / (154 - k))
    assert_array_equal(
        automatic.predict(meuse_grid), given.predict(meuse_grid) * [1, automatic.allowance]
    )
    assert_array_equal(automatic.cross_validate(), given.cross_validate())
