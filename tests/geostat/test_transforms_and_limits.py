"""Transforms, averaging, zeros, detection limits, codes for missing, and the choice of a trend."""

import gstools as gs
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import mssr_stats as ms
from mssr_stats.geostat.data.transforms import Transform
from mssr_stats.geostat.prediction.distribution import Component

MODEL = gs.Exponential(dim=2, var=0.9, len_scale=0.25, nugget=0.1)
QUICK = {"model": "exp", "anisotropy": False}


@pytest.fixture(scope="module")
def zinc(meuse):
    return ms.kriging("zinc ~ 1", meuse, model=["exp", "sph"], anisotropy=False)


@pytest.fixture(scope="module")
def gaussian(field):
    return field(MODEL, 600)


@given(
    response=st.sampled_from(["y", "log(y)", "log10(y + 1)"]),
    power=st.sampled_from([0, 0.25, 0.5, 1, 1.5]),
    value=st.floats(0.5, 30),
)
def test_a_transform_is_undone_and_has_its_slope(response, power, value):
    transform = Transform.of(response, np.array([0.4, 1.0, 2.0, 3.0]), power, True)
    assert transform.backward(transform.forward(value)) == pytest.approx(value)
    rise = transform.forward(value + 1e-6) - transform.forward(value - 1e-6)
    assert transform.slope(value) == pytest.approx(rise / 2e-6, rel=1e-4)


def test_moments_have_their_closed_forms():
    m, s = np.array([-0.5, 0.3, 4.0]), np.array([1.0, 0.5, 0.2])
    tobit = Component(1, Transform(None, floor=0.0, limit=0.0), m, s**2, s**2).moments()[0]
    assert_allclose(tobit, m * stats.norm.cdf(m / s) + s * stats.norm.pdf(m / s), rtol=1e-7)
    found = Component(1, Transform(0.0, floor=0.0, limit=0.0, top=1e9), m, s**2, s**2).moments()
    assert_allclose(found, stats.lognorm(s, scale=np.exp(m)).stats(), rtol=1e-4)


@pytest.mark.parametrize(
    ("make", "powers"),
    [(np.exp, [0]), (lambda v: (v + 3.5) ** 2, [0.25, 0.5]), (lambda v: v, [None])],
)
def test_the_scale_on_which_the_field_is_gaussian_is_found(make, powers, gaussian):
    data, rest = gaussian.assign(v=make(gaussian["v"]))[:200], gaussian[200:]
    kr = ms.kriging("v ~ 1", data, **QUICK)
    assert kr.selection.best().powers[0] in powers
    low, high = kr.quantiles(rest, [0.05, 0.95]).to_numpy().T
    assert make(rest["v"]).between(low, high).mean() == pytest.approx(0.9, abs=0.05)


def test_likelihoods_on_different_scales_differ_by_the_jacobian(meuse):
    logged = ms.kriging("zinc ~ 1", meuse, method="ml", transform="log", **QUICK).selection.best()
    plain = ms.variogram("log(zinc) ~ 1", meuse).select("exp", method="ml", anisotropy=False).best()
    assert logged.loglik == pytest.approx(plain.loglik - np.log(meuse["zinc"]).sum(), abs=1e-5)


def test_predictions_quantiles_exceedances_and_draws_agree(zinc, meuse, meuse_grid):
    at = meuse_grid[::400]
    found, draws = zinc.predict(at, quantiles=[0.9], thresholds=[400]), zinc.simulate(at, 20_000)
    assert len(zinc.fits) == 2 and sum(weight for weight, _ in zinc.fits) == pytest.approx(1)
    assert_allclose(draws.mean(axis=1), found["mean"], rtol=0.015)
    assert_allclose(draws.var(axis=1), found["variance"], rtol=0.08)
    assert_allclose(draws.quantile(0.9, axis=1), found["q0.9"], rtol=0.02)
    assert_allclose((draws > 400).mean(axis=1), found["above_400"], atol=0.012)
    assert zinc.exceedance(at[:1], found["q0.9"].iloc[0]).item() == pytest.approx(0.1)
    assert_allclose(zinc.predict(meuse), np.c_[meuse["zinc"], np.zeros(155)], atol=1e-5)


def test_the_model_attribute_is_for_the_formulas_own_scale(zinc, meuse, meuse_grid):
    assert (
        zinc.model.sill > 0.5 * meuse["zinc"].var() and zinc.trend()["scale"].item() == "log(zinc)"
    )
    assert zinc.selection["none", "isotropic", zinc.fit.name].model == zinc.model
    again = ms.kriging("zinc ~ 1", meuse, model=zinc.selection)
    assert_array_equal(again.predict(meuse_grid[::50]), zinc.predict(meuse_grid[::50]))


def test_a_blocks_mean_is_the_mean_of_back_transformed_values(zinc, meuse_grid):
    at, offsets = meuse_grid[500::900], (np.indices((5, 5)).reshape(2, -1).T - 2) * 60
    found = zinc.predict(at, block=offsets)
    points = (at[["x", "y"]].to_numpy()[:, None] + offsets).reshape(-1, 2)
    assert_allclose(found["mean"], zinc.predict(points)["mean"].to_numpy().reshape(3, -1).mean(1))
    draws = zinc.simulate(points, 4000).to_numpy().reshape(3, 25, -1).mean(axis=1)
    assert_allclose(found["variance"] ** 0.5, draws.std(axis=1), rtol=0.2)


def test_the_original_mean_is_right_where_the_logarithm_is_the_wrong_scale(gaussian):
    data = gaussian.assign(v=300 * np.maximum(gaussian["v"] + 0.6, 0))
    auto, forced = (
        ms.kriging("log1p(v) ~ 1", data[:150], transform=transform, **QUICK)
        .predict(data[150:], original_scale=True)["original_mean"]
        .mean()
        for transform in ("auto", None)
    )
    assert auto == pytest.approx(data["v"][150:].mean(), rel=0.15) and forced > 2 * auto


def test_zeros_are_a_point_mass_and_nothing_is_mapped_below_it(gaussian):
    data = gaussian.assign(v=np.maximum(gaussian["v"] - gaussian["v"].median(), 0))
    kr = ms.kriging("v ~ 1", data[:200], **QUICK)
    found = kr.predict(data[200:], quantiles=[0.05], thresholds=[0])
    assert found["mean"].min() >= 0 and found["q0.05"].min() == 0 and "zero(s)" in kr.summary()
    wet, sure = data["v"][200:] > 0, found["above_0"].round()
    assert_allclose(wet.groupby(sure).mean(), found["above_0"].groupby(sure).mean(), atol=0.08)


def test_one_censored_value_gives_the_exact_posterior(covariance_matrix):
    data = pd.DataFrame({"x": [0, 0.1, 0.3, 0.5], "y": 0.0, "v": [0.8, "<-0.2", 1.0, 0.4]})
    found = ms.kriging("v ~ 1", data, model=MODEL, mean=0).predict(data[1:2]).iloc[0]
    points = data[["x", "y"]].to_numpy()
    precision = np.linalg.inv(covariance_matrix(MODEL, points, points) + 0.1 * np.eye(4))
    mean, sd = -precision[1] @ [0.8, 0, 1, 0.4] / precision[1, 1], precision[1, 1] ** -0.5
    truncated = stats.truncnorm(-np.inf, (-0.2 - mean) / sd, mean, sd)
    assert_allclose(found, truncated.stats(), rtol=0.01)


@pytest.mark.parametrize("formula", ["log(v) ~ 1", "I(-log(v)) ~ 1"])
def test_censoring_beats_half_the_detection_limit(formula, gaussian):
    data = gaussian.assign(v=np.exp(gaussian["v"]))[:200]
    limit = round(data["v"].quantile(0.4), 2)
    typed, halved = (
        data.assign(v=data["v"].astype(object).mask(data["v"] < limit, entry))
        for entry in (f"<{limit}", limit / 2)
    )
    full, censored, substituted = (
        ms.kriging(formula, table, transform=None, **QUICK) for table in (data, typed, halved)
    )
    misses = [
        (kr.predict(gaussian[200:]) - full.predict(gaussian[200:]))["mean"].pow(2).mean()
        for kr in (censored, substituted)
    ]
    assert misses[0] < 0.5 * misses[1] and "detection limit in" in censored.summary()
    assert len(censored.cross_validate()) == 200


def test_a_zero_under_a_logarithm_is_censored(meuse, spherical):
    data = meuse.assign(zinc=meuse["zinc"].mask(meuse.index == 100, 0))
    found = ms.kriging("log(zinc) ~ 1", data, model=spherical).predict(data.loc[[100]])
    assert 3.5 < found["mean"].item() < np.log(meuse["zinc"].min() / 2)


def test_codes_for_missing_are_set_aside_and_counted(meuse, meuse_grid, spherical):
    coded = meuse.assign(
        zinc=meuse["zinc"].mask(meuse.index < 8, -999),
        dist=meuse["dist"].mask(meuse.index == 8, 9999),
    )
    kr, clean = (ms.kriging("log(zinc) ~ dist", t, model=spherical) for t in (coded, meuse[9:]))
    assert "zinc is -999 in 8 row(s)" in kr.summary() and "146 of 155 rows" in kr.summary()
    assert_allclose(kr.predict(meuse_grid[::99]), clean.predict(meuse_grid[::99]))
    with pytest.warns(UserWarning, match="1 with a missing covariate"):
        assert kr.predict(coded[7:10])["mean"].isna().tolist() == [False, True, False]


@pytest.mark.parametrize("seed", range(4))
def test_a_lognormal_field_buys_no_needle(seed, covariance_matrix):
    points = ms.datasets.load("jura")[["x", "y"]][:259].to_numpy()
    model = gs.Exponential(dim=2, len_scale=0.3)
    root = np.linalg.cholesky(covariance_matrix(model, points, points) + 0.3 * np.eye(259))
    values = np.exp(root @ np.random.default_rng(seed).normal(size=259))
    data = {"x": points[:, 0], "y": points[:, 1], "v": values}
    for transform in ("auto", None):
        kr = ms.kriging("v ~ 1", data, model="exp", transform=transform, latlon=False)
        assert min(fit.model.anis[0] for fit in kr.selection.fits()) > 1 / 3


def test_true_anisotropy_is_kept(field):
    data = field(gs.Exponential(dim=2, len_scale=0.5, anis=0.15, angles=1, nugget=0.05), 250)
    kr = ms.kriging("v ~ 1", data.assign(v=np.exp(data["v"])), model="exp")
    assert 0.1 < kr.model.anis[0] < 0.27 and kr.model.angles[0] == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("terms", ["a * b", "a + b + c + d + e + f"])
def test_the_terms_of_the_trend_are_chosen(terms, gaussian, tmp_path):
    noise = np.random.default_rng(1).normal(size=(100, 6))
    data = gaussian[:100].join(pd.DataFrame(noise, columns=list("abcdef"))).eval("v = v + b")
    data.loc[0, "a"] = np.nan
    kr = ms.kriging(f"v ~ {terms}", data, select_trend=True, criterion="SBC", **QUICK)
    assert kr.trend_selection.best() == "v ~ b" and len(kr.survey.values) == 99
    assert kr.trend().loc["b", "estimate"] == pytest.approx(1, abs=0.2)
    trends = ms.load(kr.save(tmp_path / "m.mssr")).trend_selection.table["trend"]
    assert not any(":" in trend and trend != "a + b + a:b" for trend in trends)
    assert kr.predict({"x": 0.5, "y": 0.5, "b": 0}).notna().all(axis=None)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("zinc ~ 1", {"transform": "cube"}, "transform is 'cube'"),
        ("I(zinc - 500) ~ 1", {"transform": "log"}, "not an amount"),
        ("zinc ~ 1", {"transform": "log", "mean": 400}, "formula's own scale"),
        ("zinc ~ 1", {"select_trend": True}, "terms to choose"),
        ("zinc ~ 1", {"errors": "om"}, "missing or negative in 2 rows"),
        ("zinc ~ 1", {"errors": [1, 2]}, "each of the 155 rows"),
    ],
)
def test_bad_arguments_are_named(formula, options, message, meuse):
    with pytest.raises(ValueError, match=message):
        ms.kriging(formula, meuse, **options)
