import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist

import mssr_stats as ms


def scattered(n, dim, seed=0):
    return pd.DataFrame(
        np.random.default_rng(seed).random((n, dim + 1)), columns=[*"xyz"[:dim], "v"]
    )


@given(st.integers(20, 700), st.integers(1, 3), st.floats(0.25, 2), st.integers(0, 99))
def test_bins_equal_a_count_of_all_pairs(n, dim, cutoff, seed):
    data, coords = scattered(n, dim, seed), list("xyz"[:dim])
    edges = np.sort(np.r_[np.random.default_rng(seed).uniform(0, 0.1, 6), 1]) * cutoff
    table = ms.variogram("v ~ 1", data, coords, bins=edges).table
    pairs = pd.DataFrame({"distance": pdist(data[coords]), "gamma": pdist(data[["v"]]) ** 2 / 2})
    bins = pairs.groupby(pd.cut(pairs["distance"], [0, *edges]), observed=True)
    assert_array_equal(table["pairs"], bins.size())
    assert_allclose(table[["distance", "gamma"]], bins.mean())


def test_a_pair_on_an_edge_stays_in_its_bin_in_any_units():
    line = pd.DataFrame({"x": np.arange(300.0), "v": np.sin(np.arange(300.0))})
    for unit in (1, 0.1, 1e-3):
        vg = ms.variogram("v ~ 1", line.assign(x=line.x * unit), "x", width=unit, cutoff=9 * unit)
        assert_array_equal(vg.table["pairs"], 300 - np.arange(1, 10))


def test_co_located_pairs_fall_in_the_first_bin_as_in_gstat():
    data = pd.DataFrame({"x": [0, 0, 1, 3, 9], "v": [1, 2, 4, 8, 3]})
    table = ms.variogram("v ~ 1", data, "x", cutoff=4, width=2).table
    assert_allclose(table[["pairs", "distance", "gamma"]], [[4, 1, 3.75], [2, 3, 21.25]])


def test_directions_and_edges_translate_gstats_alpha_and_boundaries(meuse):
    """gstat: variogram(log(zinc) ~ 1, meuse, alpha = c(0, 90), boundaries = c(100, 200, 300))."""
    table = ms.variogram("log(zinc) ~ 1", meuse, directions=[0, 90], bins=[100, 200, 300]).table
    # One pair lies at exactly 45 degrees. It counts in both directions; rounding decides in gstat.
    assert table["pairs"].tolist() == [26, 142, 202, 26, 121 + 1, 179]
    expected = [0.1483081, 0.1784583, 0.2738798, 0.1116237, 0.3191788]
    assert_allclose(table["gamma"].drop(4), expected, rtol=1e-6)


def test_time_lags_equal_a_count_of_all_pairs():
    rng = np.random.default_rng(0)
    data = scattered(25, 2).merge(pd.DataFrame({"t": np.arange(9) * 2}), how="cross")
    data = data.assign(v=rng.normal(size=len(data))).sample(200, random_state=0)
    table = ms.variogram("v ~ 1", data, time="t", bins=[0.2, 0.5]).table
    pairs = pd.DataFrame({"gamma": pdist(data[["v"]]) ** 2 / 2, "lag": pdist(data[["t"]])})
    bins = pd.cut(pdist(data[["x", "y"]]), [-1, 0.2, 0.5])
    expected = pairs.groupby(["lag", bins], observed=True)["gamma"].agg(["size", "mean"]).loc[:10]
    assert_allclose(table[["pairs", "gamma"]], expected)


def test_directions_in_three_dimensions():
    data = scattered(400, 3).assign(v=lambda table: table.z)
    vg = ms.variogram(
        "v ~ 1", data, list("xyz"), directions=[(0, 0), (0, 90)], tolerance=10, bins=3
    )
    slope = (2 * vg.table["gamma"]) ** 0.5 / vg.table["distance"]
    assert (slope[vg.table["dip"] == 90] > 0.98).all() and (
        slope[vg.table["dip"] == 0] < 0.18
    ).all()


def test_the_cloud_names_its_rows_and_adds_up_to_the_bins(meuse):
    data = meuse.set_axis([f"s{i}" for i in range(len(meuse))])
    vg = ms.variogram("log(zinc) ~ 1", data)
    cloud = vg.cloud()
    left, right = (np.log(data["zinc"][cloud[side]].to_numpy()) for side in ("left", "right"))
    assert_allclose(cloud["gamma"], (left - right) ** 2 / 2)
    binned = cloud.groupby(pd.cut(cloud["distance"], vg.edges), observed=True)["gamma"].mean()
    assert_allclose(binned, vg.table["gamma"])
    with pytest.warns(UserWarning, match="of the 155 rows"):
        assert len(vg.cloud(max_pairs=500)) < 1000


def test_a_subsample_is_stated():
    vg = ms.variogram("v ~ 1", scattered(3000, 2), max_pairs=1e5)
    assert "random subsample" in vg.summary()
    assert vg.table["pairs"].sum() == pytest.approx(1e5, rel=0.15)


def test_threads_do_not_change_the_sums():
    one, two = (ms.variogram("v ~ 1", scattered(7000, 2), n_jobs=n).table for n in (1, 2))
    pd.testing.assert_frame_equal(one, two, check_exact=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"estimator": "median"}, "classical"),
        ({"bins": [0, 200, 100]}, "must rise"),
        ({"bins": 0}, "whole number"),
        ({"bins": 10, "width": 5}, "just one"),
        ({"cutoff": -1}, "positive"),
        ({"cutoff": 1}, "Raise the cutoff"),
        ({"width": 1e-9}, "wider"),
        ({"directions": [(0, 45)]}, "three coordinates"),
        ({"coords": ("x", "x")}, "different columns"),
        ({"coords": ("x", "north")}, "no column 'north'"),
    ],
)
def test_bad_options_are_named(options, message, meuse):
    with pytest.raises(ValueError, match=message):
        ms.variogram("zinc ~ 1", meuse, **options)
