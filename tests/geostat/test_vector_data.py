"""GeoDataFrames, their files, polygons and masks; and the reference system of what is written."""

from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import rasterio
import shapely
from numpy.testing import assert_allclose

import mssr_stats as ms
from mssr_stats.cli import main
from mssr_stats.geostat import write_geotiff, write_netcdf

DUTCH = "EPSG:28992"
SQUARE = shapely.box(179200, 330200, 179800, 330800)
QUICK = ["zinc ~ 1", "--model", "exp", "--no-anisotropy"]


@pytest.fixture(scope="module")
def soil(meuse):
    points = gpd.points_from_xy(meuse["x"], meuse["y"], crs=DUTCH)
    return gpd.GeoDataFrame(meuse[["zinc", "dist"]], geometry=points)


@pytest.fixture(scope="module")
def plots():
    ring = shapely.Point(180500, 332300).buffer(400) - shapely.Point(180500, 332300).buffer(300)
    return gpd.GeoDataFrame({"name": ["007", "ring"]}, geometry=[SQUARE, ring], crs=DUTCH)


def test_a_geodataframe_gives_one_back(soil, meuse, spherical):
    at = soil[::20].set_geometry(soil[::20].translate(30, 30))
    found = ms.kriging("log(zinc) ~ dist", soil, model=spherical).predict(at)
    moved = meuse[::20].eval("x = x + 30\ny = y + 30")
    expected = ms.kriging("log(zinc) ~ dist", meuse, model=spherical).predict(moved)
    assert found.crs == DUTCH and found.geometry.equals(at.geometry)
    assert_allclose(found[["mean", "variance"]], expected)
    assert "distances are in km" in ms.variogram("zinc ~ 1", soil.to_crs(4326)).summary()


def test_a_polygons_mean_and_its_error_match_gstat(soil, plots, spherical):
    kr = ms.kriging("log(zinc) ~ 1", soil, model=spherical)
    table = pd.read_csv(Path(__file__).with_name("gstat") / "joint_predictions.csv", index_col=0)
    found = kr.predict(plots)[["mean", "variance"]]
    assert found["mean"][0] == pytest.approx(table.loc["polygon", "mean"], abs=0.01)
    assert found["variance"][0] == pytest.approx(table.loc["polygon", "variance"], rel=0.1)
    draws = kr.simulate(plots, 600, nugget=False)
    assert_allclose(draws.mean(axis=1), found["mean"], atol=0.02)
    assert_allclose(draws.var(axis=1), found["variance"], rtol=0.2)


def test_a_mask_blanks_the_cells_outside_it(soil, plots, spherical):
    kr = ms.kriging("log(zinc) ~ 1", soil, model=spherical)
    cells = kr.predict_grid(50, mask=plots).to_dataframe().reset_index()
    inside = shapely.contains_xy(plots.union_all(), cells["x"], cells["y"])
    assert inside.sum() * 2500 == pytest.approx(plots.area.sum(), rel=0.05)
    assert (cells["mean"].notna() == inside).all()


def test_mixed_reference_systems_and_units_are_named(soil, plots, meuse, spherical):
    kr, degrees = ms.kriging("log(zinc) ~ 1", soil, model=spherical), soil.to_crs(4326)
    for call in (
        lambda: kr.predict(degrees),
        lambda: kr.predict_grid(mask=plots.to_crs(4326)),
        lambda: ms.kriging("zinc ~ 1", soil, crs="EPSG:4326"),
    ):
        with pytest.raises(ValueError, match=r"reference systems.*mixed.*WGS 84.*Amersfoort"):
            call()
    with pytest.raises(ValueError, match=r"far outside the data.*degrees"):
        kr.predict(degrees.get_coordinates())
    centred = meuse.eval("x = (x - 180000) * 100\ny = (y - 331000) * 100")
    with pytest.raises(ValueError, match="look like degrees"):
        ms.kriging("zinc ~ 1", centred, model=spherical).predict(degrees.get_coordinates())
    with pytest.warns(UserWarning, match="1 far outside"):
        assert kr.predict([[0, 0], [180000, 331000], [180000, 332000]])["mean"].count() == 2
    with pytest.raises(ValueError, match=r"must be points.*Polygon"):
        ms.kriging("zinc ~ 1", soil.set_geometry(soil.buffer(5)))


@pytest.mark.parametrize("suffix", ["gpkg", "shp"])
def test_the_commands_read_and_write_vector_files(suffix, soil, plots, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    soil.to_file(f"soil.{suffix}")
    plots.to_file(f"plots.{suffix}")
    words = (
        f"--at plots.{suffix} --out out.{suffix} --thresholds 300 --validation cv.csv --save m.mssr"
    )
    report = ["--report", "plots.html"] * (suffix == "gpkg")
    assert main(["krige", f"soil.{suffix}", *QUICK, *words.split(), *report]) == 0
    found = gpd.read_file(f"out.{suffix}")
    assert list(found) == ["name", "mean", "variance", "above_300", "geometry"]
    assert found.crs == DUTCH and found["name"][0] == "007" and found.geom_equals(plots).all()
    assert list(pd.read_csv("cv.csv"))[:3] == ["x", "y", "observed"]
    assert main(["predict", "m.mssr", f"plots.{suffix}", "--out", "again.csv"]) == 0
    assert_allclose(pd.read_csv("again.csv")["mean"], found["mean"])
    assert main(["predict", "m.mssr", "cv.csv", "--out", f"points.{suffix}"]) == 0
    assert gpd.read_file(f"points.{suffix}").crs == DUTCH
    assert main(["predict", "m.mssr", f"plots.{suffix}", "--out", f"plots.{suffix}"]) == 1


@pytest.mark.parametrize("crs", [DUTCH, "EPSG:4326"])
def test_netcdf_is_placed_by_gdal(crs, soil, spherical, tmp_path):
    places = soil.to_crs(crs).get_coordinates().assign(zinc=soil["zinc"])
    options = {"crs": crs} if crs == DUTCH else {"latlon": True}
    grid = ms.kriging("zinc ~ 1", places, model=spherical, **options).predict_grid(
        np.ptp(places["y"]) / 20
    )
    with rasterio.open(f"NETCDF:{write_netcdf(grid, tmp_path / 'map.nc')}:mean") as file:
        assert file.crs.to_epsg() == int(crs[5:])
        found = next(file.sample([(grid["x"][3].item(), grid["y"][5].item())]))
    assert found[0] == grid["mean"][5, 3]


def test_a_reference_system_that_needs_a_sidecar_survives(meuse, spherical, tmp_path):
    for crs in ("+proj=eqearth +lon_0=5 +datum=WGS84", DUTCH):
        grid = ms.kriging("zinc ~ 1", meuse, model=spherical, crs=crs).predict_grid(500)
        with rasterio.open(write_geotiff(grid, tmp_path / "map.tif")) as file:
            assert file.crs == rasterio.CRS.from_user_input(crs)
    assert [path.name for path in tmp_path.iterdir()] == ["map.tif"]


def test_a_full_disk_is_one_message_and_leaves_no_draft(meuse, spherical, tmp_path):
    resource = pytest.importorskip("resource")
    grid, limits = (
        ms.kriging("zinc ~ 1", meuse, model=spherical).predict_grid(100),
        resource.getrlimit(resource.RLIMIT_FSIZE),
    )
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))
    try:
        with pytest.raises(OSError, match="no room"):
            write_netcdf(grid, tmp_path / "map.nc")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(tmp_path.iterdir())
