"""Pictures of a background and of the models that its pixels chose."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import ListedColormap

from mssr_stats.report import new_axes, new_figure

if TYPE_CHECKING:
    from mssr_stats.video.background.result import Background

_KINDS = ("image", "n_components", "family")
_COUNT_COLOURS = ("#253494", "#41b6c4", "#ffe680")
_PANEL_INCHES = 4.0


def plot_background(background: Background, kind: str | None, ax: Any) -> Any:
    """Draw one kind of picture and return the axes, or all of them and return the figure."""
    kinds = _KINDS if background.method == "mixture" else _KINDS[:1]
    if kind is None and ax is None:
        height, width = background.image.shape[:2]
        tall = _PANEL_INCHES * np.clip(height / width, 0.3, 1.5) + 1.0
        figure = new_figure(_PANEL_INCHES * len(kinds), tall)
        for axes, name in zip(figure.subplots(1, len(kinds), squeeze=False)[0], kinds, strict=True):
            plot_background(background, name, axes)
        return figure
    if kind is not None and kind not in kinds:
        raise ValueError(
            f"The {background.method} method has no plot {kind!r}. Choose from {', '.join(kinds)}."
        )
    ax = new_axes(ax)
    if kind == "n_components":
        _categories(ax, background.n_components, [1, 2, 3], _COUNT_COLOURS)
        ax.set_title(f"Number of components ({background.criterion})")
    elif kind == "family":
        names = list(background.table.columns)
        _categories(ax, background.family, names, colormaps["tab10"](np.arange(len(names))))
        ax.set_title("Covariance family")
    else:
        image = background.image
        if image.ndim == 3:
            ax.imshow((image / background.white).clip(0, 1))
        else:
            ax.imshow(image, cmap="gray")
        ax.set_title(f"Background ({background.method.replace('_', ' ')})")
    ax.set(xticks=[], yticks=[])
    return ax


def _categories(ax: Any, values: Any, names: Sequence[Any], colours: Any) -> None:
    """Draw a map of a few values, with its key below. Other pixels stay blank."""
    codes = np.select([values == name for name in names], np.arange(len(names)), np.nan)
    picture = ax.imshow(
        codes, ListedColormap(colours), vmin=-0.5, vmax=len(names) - 0.5, interpolation="nearest"
    )
    key = ax.figure.colorbar(picture, ax.inset_axes([0, -0.09, 1, 0.05]), orientation="horizontal")
    key.set_ticks(range(len(names)), labels=list(map(str, names)))
    key.ax.tick_params(length=0)
