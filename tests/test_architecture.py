"""Imports point one way, and importing the package costs next to nothing."""

import ast
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
from scipy.sparse.csgraph import connected_components

import mssr_stats

LAYERS = [
    {"cli"},
    {"datasets"},
    {"video"},
    {"superres", "regression"},
    {"mixture", "geostat", "frames"},
    {"selection", "storage"},
    {"formula", "criteria", "report", "tables"},
    {"arguments", "piles", "resolution", "runtime"},
]
RANK = {name: rank for rank, names in enumerate(LAYERS) for name in names}
ROOT = Path(mssr_stats.__file__).parent


def imported_files(path):
    """Yield the files whose names a file imports anywhere: in functions and for hints too."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            base = [node.module] if isinstance(node, ast.ImportFrom) else []
            for alias in node.names:
                top, *rest = ".".join([*base, alias.name]).split(".")
                if top == "mssr_stats" and rest != ["__version__"]:
                    yield file_of(ROOT, rest)


def file_of(folder, names):
    """Follow a dotted name, also through the stub of a package that loads its names lazily."""
    first, *rest = names or ["__init__"]
    if (folder / first).is_dir():
        return file_of(folder / first, rest)
    if (folder / f"{first}.py").exists():
        return folder / f"{first}.py"
    if (stub := folder / "__init__.pyi").exists():
        for node in ast.parse(stub.read_text(encoding="utf-8")).body:
            if first in [alias.name for alias in getattr(node, "names", [])]:
                return file_of(folder, [*node.module.split("."), first])
    return folder / "__init__.py"


@cache
def imports():
    def short(path):
        return path.relative_to(ROOT).as_posix()

    files = [path for path in ROOT.rglob("*.py") if path != ROOT / "__init__.py"]
    return {short(path): {*map(short, imported_files(path))} - {short(path)} for path in files}


def circles(graph):
    """Return the groups of files that import each other, directly or not."""
    names = sorted(graph)
    links = np.array([[target in graph[source] for target in names] for source in names])
    _, groups = connected_components(links, connection="strong")
    members = [[names[at] for at in np.flatnonzero(groups == group)] for group in set(groups)]
    return [group for group in members if len(group) > 1]


def test_imports_point_one_way():
    def part(file):
        return file.split("/")[0].removesuffix(".py")

    pairs = [(file, other) for file, others in imports().items() for other in others]
    crossing = [(file, other) for file, other in pairs if part(file) != part(other)]
    assert not [pair for pair in crossing if RANK.get(part(pair[1]), -1) <= RANK[part(pair[0])]]


def test_no_files_import_each_other_in_a_circle():
    assert not circles(imports())


def test_a_circle_would_be_found():
    assert "selection.py" in imports()["mixture/select.py"]
    looped = imports() | {"selection.py": {"mixture/select.py"}}
    assert any({"selection.py", "mixture/select.py"} <= set(group) for group in circles(looped))


def test_importing_the_package_loads_no_heavy_library():
    code = "import sys, mssr_stats; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"arviz", "matplotlib", "numba", "pandas", "sklearn", "statsmodels"} & set(loaded)
