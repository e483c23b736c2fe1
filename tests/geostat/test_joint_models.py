"""Nested models, known errors, co-Kriging and space-time: against gstat, and fitted."""

from pathlib import Path

import gstools as gs
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mssr_stats as ms
from mssr_stats.cli import main
from mssr_stats.geostat import Coregionalization, Metric, ProductSum, Separable
from mssr_stats.geostat.data.reading import read_survey
from mssr_stats.geostat.variography.deviance import Deviance
from mssr_stats.geostat.variography.library import families
from mssr_stats.geostat.variography.likelihood import Likelihood

GSTAT = Path(__file__).with_name("gstat")
EXPECTED = pd.read_csv(GSTAT / "joint_predictions.csv", index_col="case")
METALS = Coregionalization(
    [gs.Spherical(dim=2, len_scale=900), gs.Exponential(dim=2, len_scale=150)],
    [
        [[0.5, 0.4, 0.3], [0.4, 0.45, 0.25], [0.3, 0.25, 0.3]],
        [[0.1, -0.02, 0], [-0.02, 0.08, 0.03], [0, 0.03, 0.05]],
    ],
    [[0.05, 0.03, 0.01], [0.03, 0.06, 0.02], [0.01, 0.02, 0.04]],
)
LOGS = "cbind(log(zinc), log(lead), log(copper))"


def space(var, nugget):
    return gs.Exponential(dim=2, var=var, len_scale=500, nugget=nugget)


def time(var, nugget):
    return gs.Spherical(dim=1, var=var, len_scale=7, nugget=nugget)


SPACE_TIME = [
    Metric(gs.Exponential(dim=2, var=0.5, len_scale=600, nugget=0.1), speed=120),
    Separable(space(0.9, 0.1), time(0.8, 0.2), sill=0.6),
    ProductSum(space(0.3, 0.05), time(0.2, 0.04), k=2),
]


@pytest.fixture(scope="module")
def at(meuse_grid):
    return meuse_grid[::130]


@pytest.fixture(scope="module")
def patchy(meuse):
    i = np.arange(155)
    return meuse.assign(zinc=meuse["zinc"].where(i % 2 == 0), lead=meuse["lead"].where(i % 3 != 0))


@pytest.fixture(scope="module")
def stations(meuse):
    i = np.arange(155)
    dates = pd.Timestamp("2005-01-01") + pd.to_timedelta(i // 31 * 2 + i % 2, "D")
    places = meuse[["x", "y"]].iloc[i % 31 * 5 + 4].reset_index(drop=True)
    return places.assign(date=dates, v=np.log(meuse["zinc"]))


def test_a_nested_model_matches_gstat(meuse, at):
    turned = {"dim": 2, "anis": 0.5, "angles": np.radians(50)}
    model = gs.Spherical(var=0.4, len_scale=900, nugget=0.05, **turned)
    model += gs.Exponential(var=0.2, len_scale=100, **turned)
    found = ms.kriging("log(zinc) ~ 1", meuse, model=model).predict(at)
    assert_allclose(found, EXPECTED.loc["nested"], rtol=1e-7)


@pytest.mark.parametrize("neighbors", [None, 12])
def test_known_errors_match_gstats_weights(neighbors, meuse, at):
    model = gs.Exponential(dim=2, var=0.15, len_scale=300, nugget=0.05)
    data = meuse.assign(sd=0.05 + meuse["dist"])
    kr = ms.kriging("log(zinc) ~ sqrt(dist)", data, model=model, neighbors=neighbors, errors="sd")
    assert_allclose(kr.predict(at), EXPECTED.loc[f"errors {neighbors or 'Inf'}"], rtol=1e-7)


@pytest.mark.parametrize("neighbors", [None, 10])
@pytest.mark.parametrize("trend", ["1", "sqrt(dist)"])
def test_co_kriging_matches_gstat(trend, neighbors, patchy, at):
    kr = ms.kriging(f"{LOGS} ~ {trend}", patchy, model=METALS, neighbors=neighbors)
    for metal in ("zinc", "lead"):
        found = kr.predict(pd.concat([at, patchy.iloc[[1, 3]]]), response=metal)
        expected = EXPECTED.loc[f"{metal} {trend} {neighbors or 'Inf'}"]
        assert_allclose(found, expected, rtol=1e-7, atol=1e-9)


def test_the_cross_variogram_matches_gstat(meuse):
    table = ms.variogram("cbind(log(zinc), log(lead)) ~ 1", meuse).table.query("first != second")
    expected = pd.read_csv(GSTAT / "variogram_cross.csv")  # which counts each pair twice
    assert_allclose(table[["pairs", "distance", "gamma"]] * [2, 1, 1], expected)


@pytest.mark.parametrize("model", SPACE_TIME, ids=lambda model: model.name)
def test_space_time_kriging_matches_gstat(model, stations, at, tmp_path):
    days = pd.Timestamp("2005-01-01") + pd.to_timedelta(np.arange(27) % 11 + 1, "D")
    targets = pd.concat([at, stations[:3]])[["x", "y"]].assign(date=days.strftime("%Y-%m-%d"))
    kr = ms.kriging("v ~ 1", stations, model=model, time="date")
    assert_allclose(kr.predict(targets), EXPECTED.loc[model.name], rtol=1e-6, atol=1e-9)
    assert_array_equal(ms.load(kr.save(tmp_path / "m.mssr")).predict(targets), kr.predict(targets))


@pytest.mark.parametrize(
    ("formula", "model", "options"),
    [
        ("cbind(v, x) ~ 1", "sph + exp", {}),
        ("v ~ 1", "product-sum Matern", {"time": "date"}),
        ("v ~ x", "metric", {"time": "date", "errors": 0.2}),
    ],
)
def test_each_family_has_its_gradient_and_its_model(formula, model, options, stations):
    data = stations[:60] if options else stations[:31]
    survey, rng = read_survey(formula, data, **options), np.random.default_rng(0)
    blocks = Likelihood(survey.sites, survey.values, survey.drift, rng)
    family = families(model, survey.space, survey.sites.size)[0].with_anisotropy()
    deviance = Deviance(blocks.of(survey.values, survey.drift, survey.errors), family, prior=4)
    point = deviance.completed(family.starts(-1.0)[-1])
    point += rng.normal(0, 0.1, len(point))
    steps = 1e-4 * np.eye(len(point))
    numeric = [(deviance.value(point + h) - deviance.value(point - h)) / 2e-4 for h in steps]
    assert_allclose(deviance.value_and_gradient(point)[1], numeric, rtol=2e-3, atol=2e-3)

    own, variances = point[: len(family.bounds)], np.full(len(survey.responses), 3.0)
    fitted = family.covariance(own)
    rebuilt = ms.geostat.models.covariance_of(family.model(own, variances), survey.space)
    variable, points = blocks.variable, survey.points()[blocks.rows]
    found = rebuilt.among(rebuilt.place(points), rebuilt.nuggets[variable])
    expected = 3 * fitted.among(fitted.place(blocks.points), fitted.nuggets[variable])
    assert_allclose(found * np.outer(*[rebuilt.scales[variable]] * 2), expected, atol=1e-6)


def test_known_errors_are_not_fitted_as_a_nugget(field):
    rng, data = np.random.default_rng(0), field(gs.Exponential(dim=2, len_scale=0.3), 200)
    sd = rng.choice([0.05, 1.5], 200)
    noisy = data.assign(v=data["v"] + sd * rng.normal(size=200))
    known, blind = (
        ms.kriging("v ~ 1", noisy, model="exp", anisotropy=False, errors=e) for e in (sd, None)
    )
    assert known.model.nugget < 0.05 and blind.model.nugget > 0.6
    misses = [(kr.predict(data, nugget=False)["mean"] - data["v"]).std() for kr in (known, blind)]
    assert misses[0] < 0.7 * misses[1]
    assert (known.cross_validate()["z"] ** 2).mean() == pytest.approx(1, abs=0.2)


def test_a_fitted_coregionalisation_is_valid_and_helps(tmp_path):
    jura = ms.datasets.load("jura")[::3]
    hidden = np.arange(len(jura)) % 2 == 0
    data, quick = jura.assign(Cr=jura["Cr"].mask(hidden)), {"model": "exp", "anisotropy": False}
    both = ms.kriging("cbind(Cr, Ni) ~ 1", data, **quick)
    alone = ms.kriging("Cr ~ 1", data[~hidden], **quick)
    misses = [(kr.predict(jura[hidden])["mean"] - jura["Cr"]).std() for kr in (both, alone)]
    assert misses[0] < 0.85 * misses[1]
    assert np.linalg.eigvalsh([*both.model.sills, both.model.nugget]).min() > -1e-9
    draws, expected = both.simulate(jura[hidden][:5], 1500), both.predict(jura[hidden][:5])
    assert_allclose(draws.var(axis=1), expected["variance"], rtol=0.15)
    loaded = ms.load(both.save(tmp_path / "m.mssr"))
    assert_array_equal(loaded.predict(jura, response="Ni"), both.predict(jura, response="Ni"))
    assert "correlation, " in loaded.summary() and "co-Kriging" in loaded.summary()


def test_responses_that_share_no_site_share_no_nugget(meuse):
    even = meuse.index % 2 == 0
    data = meuse.assign(zinc=meuse["zinc"].where(even), lead=meuse["lead"].mask(even))
    options = {"model": "exp", "anisotropy": False, "transform": None}
    model = ms.kriging("cbind(log(zinc), log(lead)) ~ 1", data, **options).model
    assert abs(model.nugget[0, 1]) < 0.01 * model.nugget[0, 0]
    assert model.sills[0, 0, 1] > 0.9 * np.sqrt(model.sills[0].diagonal().prod())


def test_the_kind_of_space_time_model_is_selected_and_stations_are_left_out(covariance_matrix):
    rng = np.random.default_rng(0)
    places, days = rng.uniform(0, 1500, (20, 2)), np.arange(12.0)[:, None]
    in_space = covariance_matrix(space(1, 0), places, places)
    matrix = np.kron(in_space, 0.4 * covariance_matrix(time(1, 0), days, days)) + 0.01 * np.eye(240)
    matrix += np.kron(in_space + np.eye(20), np.ones((12, 12)))
    data = pd.DataFrame(places, columns=["x", "y"]).merge(pd.Series(days[:, 0], name="t"), "cross")
    data["v"] = np.linalg.cholesky(matrix) @ rng.normal(size=240)
    kr = ms.kriging("v ~ 1", data, time="t", anisotropy=False)
    scores = kr.selection.table.set_index("model")["AIC"]
    assert scores.index.str.split().str[0].tolist() == ["metric", "separable", "product-sum"]
    assert scores.idxmax() == "metric Exponential" and "whole stations" in kr.summary()
    grouped = kr.cross_validate("groups")
    assert (grouped["fold"].groupby(data["x"]).nunique() == 1).all()
    assert grouped["residual"].std() > 3 * kr.cross_validate()["residual"].std()
    assert kr.predict_grid(500, times=[2, 3.5])["mean"].dims == ("t", "y", "x")


@pytest.mark.parametrize("form", ["%Y-%m-%d", "%Y%m%d", "%d.%m.%Y", "%d %b %Y", "%Y-%m-%dT%H:%MZ"])
def test_dates_as_people_write_them(form, stations):
    typed = stations.assign(date=stations["date"].dt.strftime(form))
    expected, found = (
        ms.kriging("v ~ 1", data, model=SPACE_TIME[0], time="date").predict(data.eval("x = x + 9"))
        for data in (stations, typed)
    )
    assert_allclose(found, expected)


@pytest.mark.parametrize(
    ("dates", "message"),
    [
        (lambda d: [*d.astype(str)[:-1], "2005-02-30"], "'2005-02-30'.*read as a date.*index 154"),
        (lambda d: ["spring", "autumn"] * 77 + ["spring"], "'spring'.*read as a date"),
        (lambda d: d.dt.strftime("%d/%m/%Y"), "day or the month first"),
        (lambda d: "2005-01-01", "single time"),
    ],
)
def test_unreadable_dates_are_named(dates, message, stations):
    with pytest.raises(ValueError, match=message):
        ms.kriging("v ~ 1", stations.assign(date=dates(stations["date"])), time="date")


def test_mistakes_with_several_responses_are_named(meuse, spherical):
    north = meuse["y"] > 332000
    apart = meuse.assign(zinc=meuse["zinc"].where(north), lead=meuse["lead"].mask(north))
    invalid = Coregionalization([spherical], [[[1, 2], [2, 1]]])
    for data, options, message in [
        (apart, {}, "'zinc' do not overlap in space"),
        (meuse, {"model": spherical}, "Coregionalization"),
        (meuse, {"model": invalid}, "positive semi-definite"),
        (meuse, {"model": METALS}, "2 by 2"),
        (meuse, {"errors": 1}, "errors maps"),
    ]:
        with pytest.raises(ValueError, match=message):
            ms.kriging("cbind(zinc, lead) ~ 1", data, **options)


def test_the_command_maps_chosen_days(stations, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stations.rename(columns={"x": "X", "y": "Y"}).to_csv("air.csv", index=False)
    words = "krige air.csv v~1 --time date --model metric --no-anisotropy --transform none"
    words += " --times 2005-01-02 2005-01-05 --resolution 900 --quantiles 0.5 --out map.csv"
    assert main([*words.split(), "--report", "air.html"]) == 0
    table = pd.read_csv("map.csv")
    assert list(table) == ["X", "Y", "date", "mean", "variance", "q0.5"]
    assert table["date"].unique().tolist() == ["2005-01-02", "2005-01-05"]
    assert_allclose(table["q0.5"], table["mean"])
