"""Every vignette opens as a notebook and runs."""

import runpy
from pathlib import Path

import jupytext
import pytest
from matplotlib import pyplot

VIGNETTES = sorted((Path(__file__).parents[1] / "vignettes").glob("*.py"))


@pytest.mark.filterwarnings("ignore:FigureCanvasAgg is non-interactive")
@pytest.mark.parametrize("path", VIGNETTES, ids=lambda path: path.stem)
def test_vignette(path, tmp_path, monkeypatch):
    notebook = jupytext.read(path)
    assert notebook.metadata["jupytext"]["text_representation"]["format_name"] == "percent"
    assert {cell.cell_type for cell in notebook.cells} == {"markdown", "code"}
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(path), run_name="__main__")
    assert pyplot.get_fignums()
    assert not list(tmp_path.iterdir())
