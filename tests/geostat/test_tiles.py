"""The automatic neighbourhood for many sites, against one exact system."""

import gstools as gs
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import mssr_stats as ms
from mssr_stats.geostat import Coregionalization, ProductSum
from mssr_stats.geostat.prediction import solver

MODELS = [
    gs.Gaussian(dim=2, len_scale=0.2, nugget=0.04),
    gs.Spherical(dim=2, len_scale=0.4, anis=0.5, angles=1, nugget=0.01),
    gs.Matern(dim=2, len_scale=0.2, nu=1.5, nugget=1e-4),
]


@pytest.fixture(autouse=True)
def few_affordable(monkeypatch):
    monkeypatch.setattr(solver, "AFFORDABLE_SITES", 100)


def on_lines(model, covariance_matrix):
    points = np.array([[x, y] for y in np.arange(6) * 0.2 for x in np.arange(150) / 150])
    root = np.linalg.cholesky(covariance_matrix(model, points, points) + model.nugget * np.eye(900))
    values = root @ np.random.default_rng(0).normal(size=900)
    return pd.DataFrame(points, columns=["x", "y"]).assign(v=values)


def assert_close(found, exact, within=0.2):
    """The means differ by a small share of the standard error, and the variances hardly."""
    assert np.sqrt(((found["mean"] - exact["mean"]) ** 2 / exact["variance"]).mean()) < within
    assert (found["variance"] / exact["variance"]).mean() == pytest.approx(1, abs=within / 2)


@pytest.mark.parametrize("model", MODELS, ids=lambda model: model.name)
def test_tiles_reach_across_lines_and_leave_no_seams(model, covariance_matrix):
    data, at = on_lines(model, covariance_matrix), np.random.default_rng(1).random((300, 2))
    tiled, exact = (ms.kriging("v ~ 1", data, model=model, neighbors=n) for n in (None, "all"))
    assert_close(tiled.predict(at), exact.predict(at))
    assert_close(tiled.cross_validate(), exact.cross_validate())
    assert_close(tiled.predict(at[:9], block=0.5), exact.predict(at[:9], block=0.5), 0.3)
    assert_allclose(tiled.predict(data)["mean"], data["v"], atol=1e-6)
    path = np.linspace([-0.1, 0.03], [1.1, 0.97], 6000)
    gap = tiled.predict(path)["mean"] - exact.predict(path)["mean"]
    assert gap.diff().abs().max() < 0.05 * gap.abs().max()


def test_tiles_serve_time_and_several_responses():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.random((40, 2)), columns=["x", "y"])
    data = data.merge(pd.Series(range(15), name="t"), "cross")
    space, time = MODELS[1], gs.Exponential(dim=1, len_scale=3, nugget=0.1)
    pair = Coregionalization([space], [[[1, 0.8], [0.8, 1]]], [[0.1, 0.05], [0.05, 0.1]])
    scattered = pd.DataFrame(rng.random((300, 2)), columns=["x", "y"])
    for formula, table, options in [
        ("v ~ 1", data, {"model": ProductSum(space, time, 1, 0.05), "time": "t"}),
        ("cbind(v, w) ~ 1", scattered, {"model": pair}),
    ]:
        wave = np.sin(6 * table["x"] + table.get("t", 0)) + table["y"]
        table = table.assign(v=wave + rng.normal(0, 0.2, len(table)), w=wave)
        at = table[::5].eval("x = x + 0.04")
        kinds = (ms.kriging(formula, table, neighbors=n, **options) for n in (None, "all"))
        assert_close(*(kr.predict(at) for kr in kinds))


def test_the_summary_leaves_out_whole_lines_beside_the_plain_mean(covariance_matrix):
    data = on_lines(MODELS[1], covariance_matrix)
    kr = ms.kriging("v ~ 1", data, model=MODELS[1])
    grouped = kr.cross_validate("groups")
    assert (
        grouped["fold"].nunique() == 6 and (grouped["fold"].groupby(data["y"]).nunique() == 1).all()
    )
    rmse = np.sqrt((grouped["residual"] ** 2).mean())
    line = next(line for line in str(kr.summary()).splitlines() if "out whole lines" in line)
    assert float(line.split()[-5]) == pytest.approx(rmse, rel=0.01) and "plain mean" in kr.summary()
    even = data.assign(y=np.random.default_rng(0).random(900))
    summary = ms.kriging("v ~ 1", even, model=MODELS[1]).summary()
    assert "whole" not in summary and "no better than the plain mean" in summary


@pytest.mark.parametrize("gap", [6, 8, 10, 12, 15, 40])
def test_each_line_is_one_group_whatever_their_spacing(gap):
    x, y = np.indices((9, 61)).reshape(2, -1) * [[gap], [1]]
    kr = ms.kriging("v ~ 1", {"x": x, "y": y, "v": np.sin(x + y)}, model=MODELS[0], neighbors=4)
    assert (kr.cross_validate("groups")["fold"].groupby(x).nunique() == 1).all()
