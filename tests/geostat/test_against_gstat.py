import json
from pathlib import Path

import gstools as gs
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mssr_stats as ms

GSTAT = Path(__file__).with_name("gstat")
CASES = {case["name"]: case for case in json.loads((GSTAT / "cases.json").read_text())}
FITS = json.loads((GSTAT / "fits.json").read_text())
VARIOGRAMS = {
    "classical": {},
    "cressie": {"estimator": "cressie"},
    "residual": {"formula": "log(zinc) ~ sqrt(dist)"},
    "directional": {"directions": [0, 45, 90, 135]},
    "width100": {"cutoff": 1500, "width": 100},
}


def model_of(case):
    return getattr(gs, case["gstools"]["class"])(**case["gstools"]["kwargs"])


def variogram_of(name, meuse):
    return ms.variogram(**{"formula": "log(zinc) ~ 1", "data": meuse, **VARIOGRAMS[name]})


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("radius", [None, 1e5], ids=["dense", "local"])
def test_predictions(name, radius, meuse, meuse_grid):
    case = CASES[name]
    expected = pd.read_csv(GSTAT / "predictions.csv").query("case == @name")
    kr = ms.kriging(
        case["formula"], meuse, model=model_of(case), neighbors=case["neighbors"],
        mean=case["known_mean"], radius=radius,
    )  # fmt: skip
    found = kr.predict(meuse_grid.iloc[expected["row"]], block=case["block"] and 40)
    assert kr.added_nugget == 0
    assert_allclose(found, expected[["mean", "variance"]], rtol=1e-7)


@pytest.mark.parametrize("name", ["ordinary", "universal"])
@pytest.mark.parametrize("radius", [None, 1e5], ids=["dense", "local"])
def test_leave_one_out(name, radius, meuse):
    expected = pd.read_csv(GSTAT / "loo_cv.csv").query("case == @name")
    kr = ms.kriging(CASES[name]["formula"], meuse, model=model_of(CASES[name]), radius=radius)
    found = kr.cross_validate()
    assert list(found) == ["observed", "mean", "variance", "residual", "z"]
    assert_allclose(found, expected.loc[:, "observed":], atol=1e-7)


@pytest.mark.parametrize("name", VARIOGRAMS)
def test_empirical_variograms(name, meuse):
    expected, found = pd.read_csv(GSTAT / f"variogram_{name}.csv"), variogram_of(name, meuse).table
    assert_array_equal(found["pairs"], expected["np"])
    assert_allclose(
        found[["lower", "upper", "distance", "gamma"]], expected[["lo", "hi", "dist", "gamma"]]
    )


@pytest.mark.parametrize("case", FITS["least_squares"], ids=lambda case: case["model"]["type"])
def test_weighted_error_is_no_larger(case, meuse):
    vg = variogram_of(case["variogram"][len("variogram_") : -len(".csv")], meuse)
    fit = vg.select(model_of(case), method="wls").best()
    distance, gamma, pairs = vg.table[["distance", "gamma", "pairs"]].to_numpy().T
    error = np.sum(pairs / distance**2 * (gamma - fit.model.variogram(distance)) ** 2)
    assert fit.scores["WSSE"] == pytest.approx(error, rel=1e-9)
    assert error <= case["weighted_sse"] * (1 + 1e-10)


@pytest.mark.parametrize(
    "case", FITS["likelihood"], ids=lambda case: f"{case['model']['type']}-{case['method']}"
)
def test_likelihood_is_no_smaller(case, meuse):
    vg = ms.variogram(case["formula"], meuse)
    fit = vg.select(case["gstools"]["class"], method=case["method"], anisotropy=False).best()
    assert fit.loglik >= case["loglik"] - 1e-6
    if case["model"]["type"] != "Sph":  # which has several maxima
        assert fit.loglik == pytest.approx(case["loglik"], abs=1e-4)
    trend = ms.kriging(case["formula"], meuse, model=model_of(case)).trend()
    assert_allclose(trend["estimate"], case["coefficients"], rtol=1e-6)


def test_ordinary_kriging_matches_gstools(meuse, meuse_grid, spherical):
    peer = gs.krige.Ordinary(spherical, meuse[["x", "y"]].T.values, np.log(meuse.zinc), exact=True)
    targets = meuse_grid.iloc[::10]
    found = ms.kriging("log(zinc) ~ 1", meuse, model=spherical).predict(targets)
    assert_allclose(found.to_numpy().T, peer(targets[["x", "y"]].T.values), rtol=1e-7)
