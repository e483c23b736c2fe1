"""Write blocks as a self-contained HTML page."""

import os
import platform
from collections.abc import Callable, Iterable
from importlib.metadata import version
from pathlib import Path

from mssr_stats import __version__
from mssr_stats.report.blocks import Code, Section
from mssr_stats.report.figures import offscreen
from mssr_stats.report.markup import templates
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
    with atomic_output(path, inputs, kind="report") as draft, offscreen():
        html = templates().page(title, [*sections(), closing])
        draft.write_text(str(html), encoding="utf-8")
    return Path(path)
