import gstools as gs
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import mssr_stats as ms

UNITS = {
    "km": (1e-3, 0, 1),
    "offset": (1, 5e6, 1),
    "tiny response": (1, 0, 1e-8),
    "huge response": (1, 0, 1e8),
}


def in_units(table, length, offset):
    return table.assign(x=table["x"] * length + offset, y=table["y"] * length + offset)


@pytest.mark.parametrize(
    "options", [{"model": ["sph", "mat"]}, {"method": "wls", "neighbors": 16}], ids=["reml", "wls"]
)
def test_units_change_nothing(options, meuse, meuse_grid):
    def run(length, offset, size):
        data = in_units(meuse[:100], length, offset).assign(v=np.log(meuse["zinc"]) * size)
        kr = ms.kriging("v ~ x", data, latlon=False, **options)
        found = kr.predict(in_units(meuse_grid[:1500:7], length, offset)) / [size, size**2]
        scores = kr.selection.table[list(kr.selection.criteria)]
        gaps = (scores - scores.min()).drop(columns=["CV", "WSSE"], errors="ignore")
        return found, kr.selection.winners[["geometry", "model"]], gaps

    expected, winners, gaps = run(1, 0, 1)
    for units in UNITS.values():
        found = run(*units)
        assert_allclose(found[0], expected, rtol=1e-6)
        assert found[1].equals(winners)
        assert_allclose(found[2], gaps, rtol=2e-3, atol=1e-4)


def test_units_and_row_order_change_nothing_on_a_large_grid():
    x, y = np.indices((25, 25)).reshape(2, -1) * 40.0
    v = np.sin(x / 99) * np.cos(y / 70) + np.random.default_rng(0).normal(0, 0.2, len(x))
    data = pd.DataFrame({"x": x, "y": y, "v": v})
    at = data[::7] + 20
    expected = ms.kriging("v ~ 1", data, model="exp", neighbors=9).predict(at)
    moved = in_units(data.sample(frac=1, random_state=0), 1e-3, 5000)
    found = ms.kriging("v ~ 1", moved, model="exp", neighbors=9).predict(in_units(at, 1e-3, 5000))
    assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize("gap", [0, 1e-12])
@pytest.mark.parametrize("neighbors", [None, 10])
def test_duplicates_act_as_their_mean(gap, neighbors, field):
    model = gs.Exponential(dim=2, len_scale=0.3)
    data = field(model, 50)
    twins = data[:5].assign(x=data.x + gap, v=data.v + 2)
    kr = ms.kriging("v ~ 1", pd.concat([data, twins]), model=model, neighbors=neighbors)
    merged = data.assign(v=data.v + (data.index < 5))
    at = pd.concat([data[:8], field(model, 20, 1)])
    expected = ms.kriging("v ~ 1", merged, model=model, neighbors=neighbors).predict(at)
    assert_allclose(kr.predict(at), expected, atol=1e-9)
    assert "10 rows are co-located, at 5 site(s)" in kr.summary()


def test_duplicates_under_a_nugget_are_separate_measurements(field, textbook):
    model = gs.Exponential(dim=2, len_scale=0.3, nugget=0.2)
    data, at = field(model, 50), np.random.default_rng(1).random((9, 2))
    data = pd.concat([data, data[:5].assign(v=1.0), data[:2].assign(v=-1.0)])
    points, ones = data[["x", "y"]].to_numpy(), np.ones((57, 1))
    kr = ms.kriging("v ~ 1", data, model=model)
    assert_allclose(
        kr.predict(at).T, textbook(model, points, data["v"], ones, at, ones[:9]), atol=1e-8
    )
    assert_allclose(kr.predict(data[:1]), [[data["v"][0].mean(), 0.2 * 2 / 3]])


@pytest.mark.parametrize("length", [250, 350, 600, 3000])
@pytest.mark.parametrize("neighbors", [None, 24])
def test_a_gaussian_model_without_a_nugget_is_tamed(length, neighbors, meuse, meuse_grid):
    model = gs.Gaussian(dim=2, var=0.6, len_scale=length)
    kr = ms.kriging("log(zinc) ~ 1", meuse, model=model, neighbors=neighbors)
    found = kr.predict(meuse_grid)
    assert found["mean"].between(2, 10).all() and (found["variance"] >= 0).all()
    assert model.nugget == 0 and "ill-conditioned" in kr.summary()


def test_a_rough_model_with_a_long_range_is_left_alone(meuse):
    straight = gs.Exponential(dim=2, var=1e4, len_scale=1e7)
    assert ms.kriging("log(zinc) ~ 1", meuse, model=straight).added_nugget == 0


def test_one_close_pair_among_many_sites_does_not_blow_up():
    points = np.random.default_rng(0).random((5000, 2))
    data = pd.DataFrame(points, columns=["x", "y"]).assign(v=np.sin(5 * points[:, 0]))
    data.loc[5000] = data.loc[0] + np.array([1e-5, 0, 1])
    kr = ms.kriging("v ~ 1", data, model=gs.Matern(dim=2, len_scale=0.1, nu=1.5))
    assert kr.predict(points[0] + np.linspace(-0.02, 0.02, 50)[:, None])["mean"].abs().max() < 2


def test_smooth_data_keep_their_accuracy_under_a_gaussian_model():
    x = np.linspace(0, 1, 60)
    model = gs.Gaussian(dim=1, len_scale=0.3)
    kr = ms.kriging("v ~ 1", {"x": x, "v": np.sin(6 * x)}, "x", model)
    assert kr.added_nugget <= 1e-6
    assert_allclose(kr.predict(x[1:] - 0.007)["mean"], np.sin(6 * (x[1:] - 0.007)), atol=1e-4)


@given(
    kind=st.sampled_from([gs.Gaussian, gs.Spherical, gs.Cubic]),
    log_length=st.floats(-3, 3),
    log_gap=st.floats(-13, -2),
    neighbors=st.sampled_from([None, 1, 7]),
)
def test_variances_are_never_negative(kind, log_length, log_gap, neighbors):
    rng = np.random.default_rng(0)
    points = rng.random((20, 2))
    points = np.r_[points, points[:5] + 10**log_gap]
    data = pd.DataFrame(points, columns=["x", "y"]).assign(v=rng.normal(size=25))
    kr = ms.kriging("v ~ 1", data, model=kind(dim=2, len_scale=10**log_length), neighbors=neighbors)
    for found in (kr.predict(np.r_[points, rng.random((20, 2))]), kr.cross_validate()):
        assert (found["variance"] >= 0).all() and (found["mean"].abs() < 60).all()


def test_missing_rows_are_dropped_and_counted(meuse, spherical):
    data = meuse.assign(x=meuse["x"].where(meuse.index != 7))
    kr = ms.kriging("om ~ 1", data, model=spherical)
    assert "152 of 155 rows are used; 3 dropped" in kr.summary()
    assert kr.cross_validate().index.equals(data.dropna(subset=["x", "om"]).index)


def test_unknown_targets_keep_their_rows(meuse, spherical):
    at = pd.DataFrame(
        {"x": [180000, None, 0, 0, 180000], "y": 331000, "dist": [0.1, 0.1, 0.1, 0.1, None]},
        index=list("abbcd"),
    )
    kr = ms.kriging("log(zinc) ~ dist", meuse, model=spherical, radius=500)
    message = (
        "4 of 5 targets.*1 with missing coordinates, 1 with a missing covariate, 2 with an empty"
    )
    with pytest.warns(UserWarning, match=message):
        found = kr.predict(at)
    assert found.index.equals(at.index) and found.notna().sum(axis=1).tolist() == [2, 0, 0, 0, 0]
    assert kr.predict(at[:0]).shape == (0, 2)


@pytest.mark.parametrize("call", [ms.variogram, ms.kriging])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.assign(zinc=3.0), "zinc.*constant"),
        (lambda t: t[:2], "Too few points: 'log.zinc.' is known at 2"),
        (lambda t: t[:1], "Too few points.*zinc"),
        (lambda t: t.assign(x=1, y=2), "Too few points: 'log.zinc.' is known at 1"),
        (lambda t: t.assign(zinc=["n.d.", *t.zinc[1:]]), "'zinc'.*'n.d.'"),
        (lambda t: t.assign(zinc=[-3, *t.zinc[1:]]), "zinc"),
        (lambda t: t.assign(zinc=[*t.zinc[:2], *["<9"] * 153]), "zinc.*detection limit"),
    ],
)
def test_unusable_data_name_the_column_and_the_cause(call, change, message, meuse):
    with pytest.raises(ValueError, match=message):
        call("log(zinc) ~ 1", change(meuse))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"neighbors": 0}, "whole number"),
        ({"radius": -1}, "positive"),
        ({"mean": [1, 2]}, "each term"),
        ({"model": gs.Spherical(anis=0.5)}, "dim=2"),
        ({"model": gs.Spherical(dim=2, var=0)}, "positive variance"),
        ({"model": gs.Spherical(latlon=True)}, "latlon=True"),
    ],
)
def test_bad_kriging_options_are_named(options, message, meuse):
    with pytest.raises(ValueError, match=message):
        ms.kriging("zinc ~ 1", meuse, **options)


def test_size_limits_refuse_at_once(spherical):
    data = pd.DataFrame(np.random.default_rng(0).random((21_000, 3)), columns=["x", "y", "v"])
    for neighbors in ("all", 5000):
        with pytest.raises(ValueError, match="limit"):
            ms.kriging("v ~ 1", data, neighbors=neighbors)
    kr = ms.kriging("v ~ 1", data, model=spherical, radius=0.5)
    with pytest.raises(ValueError, match="Shorten it"):
        kr.predict(data)
    with pytest.raises(ValueError, match="coarser"):
        kr.predict_grid(1e-6)


def test_a_stray_site_is_named_and_fools_neither_the_grid_nor_the_guard(meuse, spherical):
    data = meuse.astype({"x": float, "y": float})
    data.loc[5, ["x", "y"]] = 5.7, 50.9
    with pytest.warns(UserWarning, match="very far from all others in the row with index 5"):
        kr = ms.kriging("log(zinc) ~ 1", data, model=spherical)
    assert kr.predict_grid(500)["x"].min() > 178_000
    with pytest.raises(ValueError, match="far outside"):
        kr.predict([[5.75, 50.95]])


def test_a_lone_negative_value_is_named(meuse, spherical):
    data = meuse.assign(om=meuse["om"].mask(meuse.index < 3, -1))
    with pytest.warns(UserWarning, match="only negative value of om is -1, in 3 rows"):
        ms.kriging("om ~ 1", data, model=spherical)


def test_other_units_are_refused_on_a_local_grid_too(meuse, spherical):
    local = meuse.eval("x = x - 178500\ny = y - 329600")
    kr = ms.kriging("log(zinc) ~ 1", local, model=spherical)
    for targets in (local[["x", "y"]] / 1000, [[-1.3, 51.55], [-1.31, 51.56]]):
        with pytest.raises(ValueError, match="degrees or kilometres"):
            kr.predict(targets)
    with pytest.raises(ValueError, match="units of the coordinates"):
        kr.predict_grid(1e5)
