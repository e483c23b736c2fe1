"""Blocks as HTML: a self-contained page, or a fragment for a notebook."""

import base64
import io
import os
import platform
from collections.abc import Callable, Iterable, Iterator, ValuesView
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from mssr_stats import __version__
from mssr_stats.report.blocks import Code, Section
from mssr_stats.report.figures import offscreen
from mssr_stats.runtime import atomic_output


def write_page(
    path: str | os.PathLike[str],
    title: str,
    sections: Callable[[], Iterable[Section]],
    *,
    call: str = "",
    libraries: Iterable[str] = (),
    inputs: Iterable[object] = (),
) -> Path:
    """Write one HTML file that needs nothing else, and return its path.

    `sections` is called with figures kept off the screen. The page ends with `call` and the
    versions of the package, its numerical base and further `libraries`. It is never written
    over one of `inputs`.
    """
    versions = [f"mssr-stats {__version__}", f"Python {platform.python_version()}"]
    versions += [f"{name} {version(name)}" for name in ("numpy", "pandas", "numba", *libraries)]
    closing = Section("To reproduce", Code(call) if call else None, ", ".join(versions) + ".")
    with atomic_output(path, inputs) as draft, offscreen():
        html = _templates().page(title, [*sections(), closing])
        draft.write_text(str(html), encoding="utf-8")
    return Path(path)


def included(results: Any) -> list[Section]:
    """Return the sections of what a report is to include: one result, or several."""
    results = (
        list(results) if isinstance(results, list | tuple | Iterator | ValuesView) else [results]
    )
    for result in results:
        if not hasattr(result, "sections"):
            raise ValueError(
                f"A report cannot include a {type(result).__name__}. Give results that have "
                "reports of their own, such as fit.bootstrap()."
            )
    return [part for result in results for part in result.sections()]


def fragment(section: Section) -> str:
    """Return a section as HTML for a notebook cell."""
    return str(_templates().section(section, 3))


@cache
def _templates() -> Any:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["png"] = _png
    environment.filters["kind"] = lambda block: type(block).__name__
    return environment.get_template("page.html").module


def _png(image: Any) -> str:
    stream = io.BytesIO()
    if isinstance(image, np.ndarray):
        from matplotlib.image import imsave

        imsave(stream, image, format="png", cmap="gray", vmin=0, vmax=255)
    else:
        figure = getattr(image, "figure", image)  # axes stand for their figure
        figure.savefig(stream, format="png", dpi=110, metadata={"Software": None})
    return "data:image/png;base64," + base64.b64encode(stream.getvalue()).decode()
