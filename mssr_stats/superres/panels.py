"""The panels from which all plots of enlarged pictures are made."""

from typing import Any

import numpy as np


def show_picture(ax: Any, image: np.ndarray, levels: Any, title: str = "", **style: Any) -> None:
    """Draw a grey or colour image, with `levels` as black and white."""
    low, high = levels
    shown = np.clip((image.astype(float) - low) / (high - low or 1.0), 0, 1)
    ax.imshow(shown, cmap="gray", vmin=0, vmax=1, **style)
    _label(ax, title, style)


def show_map(ax: Any, values: np.ndarray, title: str, **style: Any) -> None:
    """Draw positive values, averaged over any colours, with a scale."""
    drawn = ax.imshow(np.atleast_3d(values).mean(axis=2), cmap="magma", vmin=0, **style)
    ax.figure.colorbar(drawn, cax=ax.inset_axes((1.03, 0, 0.05, 1)))
    _label(ax, title, style)


def _label(ax: Any, title: str, style: dict[str, Any]) -> None:
    ax.set_title(title, fontsize="medium")
    if "extent" not in style:  # the pixels' numbers would mean nothing
        ax.set(xticks=[], yticks=[])
