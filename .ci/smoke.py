"""Use each declared library once through the package, as a check of its lowest allowed version."""

import contextlib
import io
import pkgutil
import sys
import tempfile
import traceback
from importlib import import_module
from pathlib import Path

import matplotlib
import numpy as np

import mssr_stats as ms
from mssr_stats import cli
from mssr_stats.formula import design
from mssr_stats.tables import write_table


def mssr(*words):
    with contextlib.redirect_stdout(io.StringIO()):
        assert cli.main(words) == 0, words


def refuses_cut(read, name):
    """Older releases of some libraries read a cut file, or fail on it with another error."""
    content = Path(name).read_bytes()
    Path(name).write_bytes(content[: len(content) * 2 // 3])
    with contextlib.suppress(ValueError):
        read(name)
        raise AssertionError(f"{name} is cut, and was read.")


def imports():
    for module in pkgutil.walk_packages(ms.__path__, "mssr_stats."):
        if not module.name.endswith("__main__"):
            import_module(module.name)


def tables():
    import pyarrow
    import pyreadstat

    Path("typed.csv").write_text('Title\nid;a;note\n;mm;\n007;1,5;"x\ny"\n;2;NA\n9;4;=1\n')
    typed = ms.read_table("typed.csv", as_typed=True)
    assert typed["id"].tolist() == ["007", "", "9"]
    assert ms.read_table("typed.csv", keep_codes=True)["a"].tolist() == [1.5, 2, 4]
    for name in ("t.tsv", "t.xlsx", "t.parquet"):
        write_table(typed, name)
        assert ms.read_table(name, as_typed=True).to_dict("list") == typed.to_dict("list")
    iris = ms.datasets.load("iris").iloc[:, :2].set_axis(["a", "b"], axis=1)
    pyreadstat.write_sav(iris, "t.sav")
    design("~ a + b", pyarrow.table(ms.read_table("t.sav")))
    refuses_cut(ms.read_table, "t.sav")


def mixtures():
    outputs = ("--report", "r.html", "--labels", "rows.xlsx", "--save", "fit.mssr")
    mssr("select", "faithful", "--components", "1-2", "--families", "VVV", *outputs)
    mssr("predict", "fit.mssr", "rows.xlsx", "--out", "again.csv")
    fit = ms.MixtureModel(2).fit(ms.datasets.load("faithful"))
    assert abs(fit.loglik_ + 1130.26) < 0.5
    import_module("arviz").summary(fit.bootstrap(16).to_arviz(), kind="stats")
    ms.MixtureClassifier(formula="Species ~ .").fit(ms.datasets.load("iris"))


def regressions():
    selection = ms.select_regression("log(zinc) ~ poly(dist, 2) + soil", ms.datasets.load("meuse"))
    selection.best().summary()
    selection.report("r.html")


def kriging():
    given = ("meuse", "log(zinc) ~ 1", "--model", "exponential", "--resolution", "400")
    mssr("krige", *given, "--crs", "EPSG:28992", "--out", "map.tif", "--report", "r.html")
    mssr("krige", *given, "--crs", "EPSG:28992", "--out", "map.nc")
    at = ("--at", "meuse", "--crs", "EPSG:28992", "--out", "points.gpkg")
    mssr("krige", *given[:4], *at)


def video():
    import tifffile
    from PIL import Image

    picture = ms.datasets.picture("gravel")
    frames = np.stack([picture[t % 2 : t % 2 + 32, t : t + 32] for t in range(6)])
    for name in ("v.mp4", "v.mkv", "v.tif", "v.npy", "v"):
        ms.video.write_video(name, frames)
        assert len(ms.video.read(name)) == 6
    frames = ms.video.read("v.mkv")
    tifffile.imwrite("lzw.ome.tif", frames, compression="lzw", metadata={"axes": "TYX"})
    first, *others = map(Image.fromarray, np.uint8(frames))
    first.save("a.png", save_all=True, append_images=others)
    assert (ms.video.read("lzw.ome.tif") == frames).all() and len(ms.video.read("a.png")) == 6
    ms.video.write_image("a.jpg", picture)
    for name in ("a.jpg", "a.png", "v.tif"):
        refuses_cut(ms.video.read, name)
    mssr("stabilize", "v.mkv", "--out", "steady.mkv")
    mssr("segment", "v.mkv", "--out", "masks")
    mssr("superres", "v.mkv", "--out", "sharp.png")


def cluster():
    import joblib
    from distributed import Client

    from mssr_stats.runtime import job_map

    local = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": None}
    with Client(processes=False, **local), joblib.parallel_config(backend="dask"):
        assert job_map(abs, [-1, 2], label="Jobs") == [1, 2]


def main():
    matplotlib.use("Agg")
    failed = []
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for check in (imports, tables, mixtures, regressions, kriging, video, cluster):
            try:
                if check.__name__ in sys.argv or len(sys.argv) == 1:
                    check()
            except Exception:
                traceback.print_exc()
                failed.append(check.__name__)
    sys.exit(f"Failed at the lowest versions: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
