"""Imports point one way, and importing the package costs next to nothing."""

import ast
import subprocess
import sys
from importlib.util import resolve_name
from pathlib import Path

import mssr_stats

LAYERS = [
    {"cli"},
    {"datasets"},
    {"video"},
    {"superres"},
    {"mixture", "geostat", "frames"},
    {"selection", "storage"},
    {"formula", "criteria", "report", "tables"},
    {"arguments", "resolution", "runtime"},
]
RANK = {name: rank for rank, names in enumerate(LAYERS) for name in names}
ROOT = Path(mssr_stats.__file__).parent


def imported_parts(path):
    package = ".".join(path.relative_to(ROOT.parent).parts[:-1])
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        if isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), package)
            names = [f"{base}.{alias.name}" for alias in node.names]
        for name in names:
            top, part, *_ = [*name.split("."), ""]
            if top == "mssr_stats" and part != "__version__":
                yield part


def test_imports_point_one_way():
    wrong = []
    for path in ROOT.rglob("*.py*"):
        own = path.relative_to(ROOT).parts[0].partition(".")[0]
        if path.suffix in (".py", ".pyi") and own != "__init__":
            others = set(imported_parts(path)) - {own}
            wrong += [(path, part) for part in others if RANK.get(part, -1) <= RANK[own]]
    assert not wrong


def test_importing_the_package_loads_no_heavy_library():
    code = "import sys, mssr_stats; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"arviz", "matplotlib", "numba", "pandas", "sklearn", "statsmodels"} & set(loaded)
