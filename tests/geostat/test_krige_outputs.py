import gstools as gs
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import mssr_stats as ms
from mssr_stats.cli import main
from mssr_stats.geostat.views import maps

QUICK = ["krige", "meuse", "log(zinc) ~ 1", "--model", "exp", "--no-anisotropy"]


@pytest.fixture(scope="module")
def kr(meuse):
    return ms.kriging("log(zinc) ~ 1", meuse, model="exp", anisotropy=False)


def test_the_plot_draws_the_model_that_was_fitted(kr):
    ax = kr.variogram.plot(kr.selection)
    lags, curve = ax.lines[0].get_data()
    assert_allclose(curve, kr.model.variogram(lags), atol=1e-8)
    assert_allclose(ax.collections[0].get_offsets(), kr.variogram.table[["distance", "gamma"]])
    assert len(kr.variogram.plot_cloud().lines[0].get_xdata()) == kr.variogram.table["pairs"].sum()


def test_the_maps_draw_the_predictions(kr, meuse_grid):
    image = kr.plot_error(meuse_grid).images[0].get_array()
    expected = kr.predict(meuse_grid.sort_values(["y", "x"]))["variance"] ** 0.5
    assert_allclose(image.compressed(), expected)
    grid = kr.predict_grid(200)
    assert_allclose(kr.plot_map(grid).images[0].get_array(), grid["mean"])


@pytest.mark.parametrize("dim", [1, 3])
def test_plots_in_one_and_three_dimensions(dim, field):
    model = gs.Exponential(dim=dim, len_scale=0.3, anis=0.5, nugget=0.1)
    kr = ms.kriging("v ~ 1", field(model, 40), list("xyz"[:dim]), model)
    titles = [ax.get_title() for ax in kr.plot(kr.predict_grid(0.1)).axes]
    assert any(title.startswith("standard error of v") for title in titles)


def test_reports_keep_a_users_text_as_text(meuse, tmp_path):
    data, formula = meuse.rename(columns={"zinc": "<b>$z_"}), "log(`<b>$z_`) ~ sqrt(dist)"
    kr = ms.kriging(formula, data, model="exp")
    for result, pictures in ((kr, 4), (kr.selection, 4), (kr.variogram, 1)):
        page = result.report(tmp_path / "page.html").read_text()
        assert "<b>$z_" not in page and "&lt;b&gt;$z_" in page
        assert page.count("data:image/png") == pictures


def test_the_summary_points_out_skew_and_outliers(kr, meuse):
    assert "skewed" not in kr.summary() and "standard errors from" not in kr.summary()
    assert "Model its logarithm" in ms.kriging("zinc ~ 1", meuse, model=kr.model).summary()
    spoilt = meuse.assign(zinc=meuse["zinc"].where(meuse.index != 40, 1e5))
    assert "at index 40" in ms.kriging("log(zinc) ~ 1", spoilt, model=kr.model).summary()


def test_the_command_at_points(kr, meuse_grid, tmp_path, capsys):
    at = meuse_grid[::50].reset_index(drop=True)
    at.to_csv(tmp_path / "at.csv", sep=";", decimal=",", index=False)
    files = {"out": "out.csv", "table": "scores.csv", "validation": "cv.csv", "report": "r.html"}
    words = [f"--{option}={tmp_path / name}" for option, name in {"at": "at.csv", **files}.items()]
    assert main([*QUICK, "--coords", "x", "y", "--original-scale", *words]) == 0
    assert "Ordinary Kriging of log(zinc)" in capsys.readouterr().out
    expected, found = kr.predict(at, original_scale=True), pd.read_csv(tmp_path / "out.csv")
    assert list(found) == [*at, *expected]
    assert_allclose(found[list(expected)], expected)
    assert_allclose(pd.read_csv(tmp_path / "cv.csv")["z"], kr.cross_validate()["z"])
    assert pd.read_csv(tmp_path / "scores.csv")["model"].tolist() == ["Exponential"]
    assert "mssr krige meuse" in (tmp_path / "r.html").read_text()


def test_the_command_on_a_grid(kr, tmp_path):
    for name in ("map.csv", "map.nc"):
        assert main([*QUICK, "--resolution", "200", "--out", str(tmp_path / name)]) == 0
    table = pd.read_csv(tmp_path / "map.csv")
    assert list(table) == ["x", "y", "mean", "variance"]
    assert_allclose(table[["mean", "variance"]], kr.predict(table))
    assert np.array_equal(
        xr.load_dataset(tmp_path / "map.nc")["mean"], kr.predict_grid(200)["mean"]
    )


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--at", "soil.csv", "--out", "soil.csv"], "replace an input"),
        (["--out", "map.png"], "End the name in"),
        (["--out", "a.csv", "--table", "a.csv"], "same name"),
        (["--at", "soil.csv", "--resolution", "5"], "leave out"),
        (["--coords", "east", "north"], "no column 'east'"),
        (["--raster", "dem.tif"], "a name and a file"),
        (["--raster", "dem=dem.tif"], "no raster file"),
        (["--latlon"], "longitude"),
        (["--at", "soil.csv"], "nowhere to go"),
        (["--block", "40", "--report", "r.html"], "add --out"),
        (["--at", "soil.csv", "--at-skip", "999", "--out", "a.csv"], "empty after line 999"),
    ],
)
def test_mistakes_give_one_message(words, message, meuse, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    meuse.to_csv("soil.csv", index=False)
    assert main(["krige", "soil.csv", "zinc ~ 1", *words]) == 1
    assert message in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["soil.csv"]


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_the_command_keeps_rows_names_and_codes(suffix, kr, meuse, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = meuse[["x", "y", "zinc"]].set_axis(np.arange(155) % 100)  # as pd.concat leaves it
    (tmp_path / "data.csv").write_text("Topsoil\n\n" + data.to_csv())
    at = meuse[["x", "y"]][:3].assign(code=["007", "010", "123"], mean=1).set_axis(list("aab"))
    at.to_csv("at.csv") if suffix == "csv" else at.to_excel("at.xlsx")
    words = ["--skip", "2", "--at", f"at.{suffix}", "--out", "out.csv", "--validation", "cv.csv"]
    assert main(["krige", "data.csv", *QUICK[2:], *words]) == 0
    found = pd.read_csv("out.csv", index_col=0, dtype={"code": str})
    assert found.index.tolist() == list("aab") and found["code"].tolist() == at["code"].tolist()
    assert list(found) == ["x", "y", "code", "mean_input", "mean", "variance"]
    assert_allclose(found["mean"], np.log(meuse["zinc"][:3]))
    found = pd.read_csv("cv.csv", index_col=0)
    assert found.index.equals(data.index)
    assert_allclose(found[["x", "z"]], np.c_[meuse["x"], kr.cross_validate()["z"]])


def test_a_message_on_the_targets_names_their_own_option(tmp_path, capsys):
    (tmp_path / "at.csv").write_text("x;y\n180.125;331.250\n")
    words = [*QUICK, "--at", str(tmp_path / "at.csv"), "--out", str(tmp_path / "out.csv")]
    assert main(words) == 1 and "--at-decimal" in capsys.readouterr().err
    assert main([*words, "--at-decimal", ","]) == 0
    assert pd.read_csv(tmp_path / "out.csv")["x"].tolist() == [180125]


@pytest.mark.parametrize("where", [["--at", "meuse_grid"], ["--resolution", "200"], []])
def test_a_report_maps_the_probabilities_that_were_asked_for(where, kr, tmp_path, monkeypatch):
    drawn, plot_map = {}, maps.plot_map

    def record(surface, what, ax):
        drawn[what] = plot_map(surface, what, ax)

    monkeypatch.setattr(maps, "plot_map", record)
    main([*QUICK, *where, "--thresholds", "6", "--report", str(tmp_path / "page.html")])
    assert drawn["above_6"].get_title() == "probability that log(zinc) > 6"
    chance, mean = (drawn[what].images[0].get_array() for what in ("above_6", "mean"))
    assert np.mean((chance > 0.5) == (mean > 6)) > 0.95
