"""The manual's examples and the vignettes run, today's and those of every release."""

import ast
import inspect
import json
import re
from functools import reduce
from pathlib import Path

import jupytext
import numpy as np
import pytest
from matplotlib import pyplot

import mssr_stats as ms

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
VIGNETTES = sorted(ROOT.glob("vignettes/*.py"))
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]

pytestmark = pytest.mark.filterwarnings("ignore:FigureCanvasAgg is non-interactive")


def code_of(path):
    text = path.read_text(encoding="utf-8")
    if path.suffix == ".py":
        return text
    return "\n".join(re.findall(r"^```python\n(.*?)^```$", text, re.DOTALL | re.MULTILINE))


def distinct(paths):
    """Leave out a file whose code begins that of another, which then runs it too."""
    programs = {path: [*map(ast.dump, ast.parse(code_of(path)).body)] for path in paths}
    kept = []
    for path in sorted(paths, key=lambda path: -len(programs[path])):
        own = programs[path]
        if own and not any(programs[other][: len(own)] == own for other in kept):
            kept.append(path)
    return [pytest.param(path, id=str(path.relative_to(ROOT))) for path in sorted(kept)]


def readers_files(code, monkeypatch, request):
    """Make the files that an example takes for the reader's own, and return such variables."""
    for name in {"road.mp4", "shaky.mp4"} & set(re.findall(r"\w+\.mp4", code)):
        if "03:10" in code:  # a long, large video at a slow rate
            frames = np.zeros((100, 848, 1120, 3), np.uint8)
            ms.video.write_video(name, frames, fps=0.5)
        else:
            scene = ms.datasets.road_scene(14, (72, 96), shake=float(name == "shaky.mp4"))
            ms.video.write_video(name, scene.frames)
    if "survey.csv" in code:
        ms.datasets.load("iris").to_csv("survey.csv", index=False)
        ms.datasets.load("iris").to_excel("survey.xlsx", sheet_name="2024", index=False)
    given = {"ms": ms}
    if "sel.table" in code:
        given["sel"] = ms.select_mixture("~ waiting", ms.datasets.load("faithful"), 2)
    if "stations" in code:
        given["stations"] = stations_and_heights()
    if "tcp://scheduler" in code:
        import distributed

        local = {"protocol": "tcp://", "host": "127.0.0.1", "dashboard_address": None}
        client = distributed.Client(processes=False, **local)
        request.addfinalizer(client.close)
        monkeypatch.setattr(distributed, "Client", lambda address: client)
    return given


def stations_and_heights():
    import pandas as pd
    import rasterio

    rng = np.random.default_rng(0)
    lon, lat = rng.uniform(7, 9, 60), rng.uniform(46, 47, 60)
    cell_lon, cell_lat = np.meshgrid(6.55 + 0.1 * np.arange(30), 47.45 - 0.1 * np.arange(20))
    layout = {"width": 30, "height": 20, "count": 1, "dtype": "float64", "crs": "EPSG:4326"}
    corner = rasterio.Affine(0.1, 0, 6.5, 0, -0.1, 47.5)
    with rasterio.open("dem.tif", "w", transform=corner, **layout) as file:
        file.write(900 + 400 * np.sin(3 * cell_lon) * np.cos(5 * cell_lat), 1)
    height = 900 + 400 * np.sin(3 * lon) * np.cos(5 * lat)
    rain = 0.1 * height + 20 * np.sin(4 * lat + lon) + rng.normal(0, 4, 60)
    return pd.DataFrame({"lon": lon, "lat": lat, "height": height, "rain": rain})


@pytest.mark.parametrize("path", distinct([*PAGES, *sorted(HERE.glob("*/manual/*.md"))]))
def test_the_examples_of_a_page_run(path, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    code = code_of(path)
    exec(compile(code, str(path), "exec"), readers_files(code, monkeypatch, request))
    promised = re.findall(r'\.(?:report|save)\("([\w.]+)"', code)
    assert [name for name in promised if not (tmp_path / name).exists()] == []


@pytest.mark.parametrize("path", distinct([*VIGNETTES, *sorted(HERE.glob("*/vignettes/*.py"))]))
def test_a_vignette_runs(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(compile(code_of(path), str(path), "exec"), {"__name__": "__main__"})
    assert pyplot.get_fignums()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("path", VIGNETTES, ids=lambda path: path.stem)
def test_a_vignette_opens_as_a_notebook(path):
    notebook = jupytext.read(path)
    assert notebook.metadata["jupytext"]["text_representation"]["format_name"] == "percent"
    assert {cell.cell_type for cell in notebook.cells} == {"markdown", "code"}


@pytest.mark.parametrize("path", sorted(HERE.glob("*/api.json")), ids=lambda path: path.parent.name)
def test_released_names_resolve_and_take_their_arguments(path):
    import mssr_stats.selection
    import mssr_stats.tables  # noqa: F401

    for name, parameters in json.loads(path.read_text()).items():
        found = reduce(getattr, name.split("."), ms)
        if not parameters:
            continue
        signature = inspect.signature(found)
        offered = [word for word in signature.parameters if word not in ("self", "cls")]
        positional = [word for word in parameters.split() if not word.startswith("*")]
        assert offered[: len(positional)] == positional, name
        signature.bind_partial(**dict.fromkeys(parameters.replace("*", "").split()))
