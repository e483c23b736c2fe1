"""What `fit_background` returns."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from mssr_stats.report import Reported, Section, Summary, Table, new_axes, new_figure

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from mssr_stats.selection import Selection
    from mssr_stats.video.background.pixels import Histories

_KINDS = ("image", "n_components", "family")


@dataclass(eq=False, repr=False)
class Background(Reported):
    """A video's background. The maps, from `n_components` on, belong to the mixture method.

    Attributes:
        image: In the input's units. Shape (H, W) or (H, W, 3).
        method: One of `METHODS`.
        frames: The source's numbers of the frames that were used.
        matrices: Takes each of those frames to `image`, if they were stabilised. Shape
            (len(frames), 3, 3), or None.
        white: The value that stands for white.
        n_components: The number of components selected at each pixel; 0 where the pixel is ignored.
            Shape (H, W).
        family: The covariance family selected at each pixel. Shape (H, W).
        weights, means: Of the components, heaviest first. An absent component has weight 0. Shape
            (H, W, 3) and (H, W, 3, channels).
        component: Which of them was taken as the background. Shape (H, W).
    """

    image: np.ndarray
    method: str
    frames: np.ndarray
    matrices: np.ndarray | None
    white: float
    description: list[str] = field(default_factory=list)
    criterion: str | None = None
    n_components: np.ndarray | None = None
    family: np.ndarray | None = None
    weights: np.ndarray | None = None
    means: np.ndarray | None = None
    component: np.ndarray | None = None
    _histories: Histories | None = None

    def __repr__(self) -> str:
        return f"<Background: {self.method}, {self.image.shape}, from {len(self.frames)} frames>"

    def history(self, row: int, col: int) -> pd.DataFrame:
        """Return the values to which a pixel's mixtures were fitted, indexed by frame number."""
        histories = self._mixtures("pixel histories")
        values, seen = histories.at(row, col)
        numbers = pd.Index(self.frames[seen], name="frame")
        return pd.DataFrame(values[seen], numbers, histories.names)

    def pixel(self, row: int, col: int) -> Selection:
        """Return the full `Selection` of one pixel. Its winner is the one in the maps."""
        return self._mixtures("selection at a pixel").select(row, col)

    @property
    def table(self) -> pd.DataFrame:
        """How many pixels chose each model: the number of components by the family."""
        families = self._mixtures("table of models").families
        counts = {
            name: np.bincount(np.asarray(self.n_components)[self.family == name], minlength=4)[1:]
            for name in families
        }
        return pd.DataFrame(counts, pd.RangeIndex(1, 4, name="n_components"))

    def summary(self) -> Summary:
        """Describe the frames used and the models that the pixels chose."""
        shares = None
        if self._histories is not None:
            table = self.table
            caption = f"Percentage of pixels that chose each model under {self.criterion}"
            shares = Table(100 * table / table.to_numpy().sum(), caption, decimals=1)
        return Summary(f"Background by {self.method.replace('_', ' ')}", self.description, shares)

    def plot(self, kind: str | None = None, ax: Any = None) -> Figure | Any:
        """Show the ``"image"``, the ``"n_components"`` map or the ``"family"`` map.

        Without `kind` it returns a figure of all that the method has, and otherwise the axes.
        """
        kinds = _KINDS if self.method == "mixture" else _KINDS[:1]
        if kind is None and ax is None:
            height, width = self.image.shape[:2]
            figure = new_figure(4 * len(kinds), 4 * np.clip(height / width, 0.3, 1.5) + 1)
            for position, name in enumerate(kinds, 1):
                self.plot(name, figure.add_subplot(1, len(kinds), position))
            return figure
        if kind is not None and kind not in kinds:
            raise ValueError(
                f"The {self.method} method has no plot {kind!r}. Choose from {', '.join(kinds)}."
            )
        ax = new_axes(ax)
        if kind == "n_components":
            _draw_categories(ax, self.n_components, [1, 2, 3], ["#253494", "#41b6c4", "#ffe680"])
            title = f"Number of components ({self.criterion})"
        elif kind == "family":
            names = list(self.table.columns)
            _draw_categories(ax, self.family, names, [f"C{i}" for i in range(len(names))])
            title = "Covariance family"
        else:
            grey = self.image.ndim == 2
            ax.imshow(self.image if grey else (self.image / self.white).clip(0, 1), "gray")
            title = f"Background ({self.method.replace('_', ' ')})"
        ax.set(title=title, xticks=[], yticks=[])
        return ax

    def sections(self) -> list[Section]:
        """Return the sections of the report."""
        return [Section("Background", self.plot()), Section("Fit", *self.summary().blocks)]

    def report(self, path: Any, call: str = "", inputs: Any = (), **more: Any) -> Path:  # type: ignore[override]
        """Write the summary and the pictures as one HTML page, never over one of `inputs`."""
        return super().report(path, call=call, inputs=inputs, **more)

    def _mixtures(self, what: str) -> Histories:
        if self._histories is None:
            raise ValueError(f'The {self.method} method has no {what}. Use method="mixture".')
        return self._histories


def _draw_categories(ax: Any, values: Any, names: list[Any], colours: list[str]) -> None:
    """Draw a map of a few values, with its key below. Other pixels stay blank."""
    from matplotlib.colors import ListedColormap

    codes = np.select([values == name for name in names], np.arange(len(names)), np.nan)
    picture = ax.imshow(
        codes, ListedColormap(colours), vmin=-0.5, vmax=len(names) - 0.5, interpolation="nearest"
    )
    key = ax.figure.colorbar(picture, ax.inset_axes([0, -0.09, 1, 0.05]), orientation="horizontal")
    key.set_ticks(range(len(names)), labels=list(map(str, names)))
    key.ax.tick_params(length=0)
