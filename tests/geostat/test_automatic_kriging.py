"""What the defaults must get right: neighbourhoods, longitudes, copies and error bars."""

import warnings

import gstools as gs
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import mssr_stats as ms
from mssr_stats.geostat.prediction import solver

MODEL = gs.Exponential(dim=2, len_scale=0.2, nugget=0.04)
QUADRATIC = "v ~ x * y + I(x**2) + I(y**2)"


@pytest.fixture
def few_affordable(monkeypatch):
    monkeypatch.setattr(solver, "AFFORDABLE_SITES", 100)


def test_the_automatic_neighbourhood_carries_a_trend_across_a_gap(field, few_affordable):
    data = field(MODEL, 700).eval("v = v + 30 * x * y")
    inside = np.hypot(data["x"] - 0.5, data["y"] - 0.5) < 0.3
    near, every, own = (
        ms.kriging(QUADRATIC, data[~inside], model=MODEL, neighbors=n).predict(data[inside])
        for n in (None, "all", 32)
    )
    assert (near["variance"] / every["variance"]).max() < 1.5
    assert (own["variance"] / every["variance"]).max() > 5
    assert (near["mean"] - every["mean"]).std() < 0.3


def test_draws_carry_the_error_of_a_trend_from_all_the_data(field, few_affordable):
    kr = ms.kriging(QUADRATIC, field(MODEL, 150), model=MODEL)
    far = pd.DataFrame({"x": [0.5, 3.0], "y": [0.5, 3.0]})
    assert_allclose(kr.simulate(far, 4000).var(axis=1), kr.predict(far)["variance"], rtol=0.08)


def test_a_steep_trend_is_not_taken_for_ill_conditioning(few_affordable):
    data = pd.DataFrame(np.random.default_rng(0).random((200, 2)), columns=["x", "y"])
    data, model = data.eval("v = sin(4 * x) * cos(3 * y)"), gs.Gaussian(dim=2, len_scale=0.4)
    flat, steep = (
        ms.kriging("v ~ x", data.eval(f"v = v + {slope} * x"), model=model) for slope in (0, 1e4)
    )
    assert steep.added_nugget == flat.added_nugget
    assert_allclose(steep.cross_validate()["z"], flat.cross_validate()["z"], atol=1e-3)


@pytest.mark.parametrize("west", [175, -5, -100])
@pytest.mark.parametrize("lowest", [-180, 0])
def test_a_trend_in_longitude_ignores_how_it_is_written(west, lowest, field):
    data = field(MODEL, 60).eval("lon = 10 * x + 20\nlat = 10 * y\nv = v + 20 * x")
    options = {"coords": ("lon", "lat"), "model": gs.Exponential(dim=2, len_scale=200)}
    expected = ms.kriging("v ~ lon", data[:40], latlon=True, **options)

    def moved(lowest):
        return data.assign(lon=(data["lon"] - 20 + west - lowest) % 360 + lowest)

    kr = ms.kriging("v ~ lon", moved(lowest)[:40], latlon=True, **options)
    for targets in (moved(-180)[40:], moved(0)[40:]):
        for block in (None, 300):
            found = kr.predict(targets, block=block)
            assert_allclose(found, expected.predict(data[40:], block=block), rtol=1e-6)
    assert_allclose(kr.predict_grid(1)["mean"], expected.predict_grid(1)["mean"], rtol=1e-6)


def test_a_grid_may_overhang_the_pole_but_a_target_may_not():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"lon": np.arange(0, 361, 9), "lat": np.linspace(20, 89, 41)})
    data["v"], model = rng.random(41), gs.Exponential(dim=2, len_scale=2000)
    kr = ms.kriging("v ~ 1", data, ("lon", "lat"), model, latlon=True)
    grid = kr.predict_grid(11)["mean"]
    assert grid[-1].isnull().all() and grid[:-1].notnull().all()
    with pytest.raises(ValueError, match="'lat' reaches 95"):
        kr.predict([[0, 95]], block=10)


def test_copies_with_rounded_coordinates_do_not_erase_the_nugget(field):
    data = field(gs.Exponential(dim=2, len_scale=0.3, nugget=0.5), 100)
    merged = pd.concat([data, data[:30].round({"x": 4, "y": 4})])
    clean, found = (ms.kriging("v ~ 1", d, model="exp", anisotropy=False) for d in (data, merged))
    assert found.model.nugget == pytest.approx(clean.model.nugget, rel=0.01)
    assert "30 row(s) that repeat" in found.selection.summary()


@pytest.mark.parametrize("stretch", [1000, 100, 0.01])
def test_the_third_axis_may_be_in_other_units(stretch, field):
    data = field(gs.Exponential(dim=3, len_scale=0.3, nugget=0.05), 120)
    same, other = (
        ms.variogram("v ~ 1", data.assign(z=data["z"] * s), ("x", "y", "z")).select("exp")
        for s in (1, stretch)
    )
    key = "anisotropic", "Exponential"
    assert other[key].loglik > same[key].loglik - 0.1


def test_noise_is_not_said_to_keep_rising():
    data = pd.DataFrame({"x": np.arange(30), "v": np.resize([1.0, -1.0], 30)})
    summary = ms.kriging("v ~ 1", data, "x", "exp").summary()
    assert "level off" not in summary and "best of" not in summary


def test_the_allowance_is_students_for_independent_data():
    """There a new z-score is a t with m degrees of freedom, whose variance is m / (m - 2)."""
    data = pd.DataFrame(np.random.default_rng(0).random((41, 3)), columns=["x", "y", "v"])
    kr, at = ms.kriging("v ~ 1", data, model="nugget", transform=None), [[0.5, 0.5]]
    variance = data["v"].var() * (1 + 1 / 41) * 40 / 38
    assert kr.predict(at)["variance"][0] == pytest.approx(variance, rel=2e-3)
    draws = kr.simulate(at, 5) - data["v"].mean()
    plain = ms.kriging("v ~ 1", data, model=kr.model).simulate(at, 5) - data["v"].mean()
    assert_allclose(draws, plain * np.sqrt(41 / 39))
    assert "multiplied by 1.051" in kr.summary()


def test_a_series_of_folds_is_matched_by_its_index(meuse, spherical):
    kr = ms.kriging("log(zinc) ~ 1", meuse, model=spherical)
    assert kr.cross_validate(meuse["soil"][::-1])["fold"].tolist() == meuse["soil"].tolist()


@pytest.mark.parametrize("neighbors", [None, 8])
def test_a_remote_target_does_not_spoil_the_rest(neighbors, meuse, spherical):
    kr = ms.kriging("log(zinc) ~ 1", meuse, model=spherical, neighbors=neighbors)
    at = meuse[:2].assign(x=[meuse["x"].iloc[0], 1e200])
    with np.errstate(over="ignore"), warnings.catch_warnings(action="ignore"):
        assert kr.predict(at)["mean"].iloc[0] == pytest.approx(np.log(meuse["zinc"].iloc[0]))


def test_options_of_the_wrong_type_are_named(meuse, spherical):
    kr = ms.kriging("log(zinc) ~ 1", meuse, model=spherical)
    for name, call in {
        "radius": lambda: ms.kriging("zinc ~ 1", meuse, radius=(100, 200)),
        "column": lambda: ms.kriging("zinc ~ 1", meuse, coords=None),
        "cutoff": lambda: ms.variogram("zinc ~ 1", meuse, cutoff="500"),
        "tolerance": lambda: ms.variogram("zinc ~ 1", meuse, tolerance="wide"),
        "blocks": lambda: kr.cross_validate(blocks=(500, 300)),
        "level": lambda: kr.predict(meuse, original_scale=True, level="95%"),
        "to_dataframe": lambda: kr.predict(kr.predict_grid(1000)),
    }.items():
        with pytest.raises(ValueError, match=name):
            call()
