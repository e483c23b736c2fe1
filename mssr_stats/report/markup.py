"""The HTML templates of blocks, which escape all text."""

import base64
import io
from functools import cache
from typing import Any

import numpy as np


@cache
def templates() -> Any:
    """Return the macros of `page.html`: `page(title, sections)` and `section(section, level)`."""
    import jinja2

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
