"""Rows in named groups, drawn with the components that describe them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mssr_stats.mixture.fitted import Mixture
from mssr_stats.mixture.table import Table
from mssr_stats.mixture.views.outlines import Outlines
from mssr_stats.report import even_markers, plain, series_style

MAX_POINTS = 5000
_MAX_NAMED = 20
_TOLD_BY_COLOUR = 5


def drawn_rows(weights: np.ndarray) -> np.ndarray:
    """Return the positions of the rows that count, or of a sample of them."""
    rows = np.flatnonzero(weights > 0)
    if len(rows) > MAX_POINTS:
        rows = np.random.default_rng(0).choice(rows, MAX_POINTS, replace=False)
    return rows


def variable_positions(variables: Any, names: list[str]) -> list[int]:
    """Return where one name, or each of several, stands among `names`."""
    wanted = [] if variables is None else [variables] if isinstance(variables, str) else variables
    for name in wanted:
        if name not in names:
            raise ValueError(f"There is no variable {name!r}. Choose from {', '.join(names)}.")
    return [names.index(name) for name in wanted]


@dataclass(frozen=True)
class Groups:
    """Some of a table's rows, by group.

    Attributes:
        rows: Their positions.
        codes: Each one's group, or -1 for the `rest`.
        names: The groups' names, under the heading `title`.
        owners: Each component's group.
        ringed: Which rows are misclassified.
    """

    rows: np.ndarray
    codes: np.ndarray
    names: Sequence[Any]
    owners: np.ndarray
    title: str = "component"
    rest: str = "noise"
    ringed: np.ndarray | None = None

    @classmethod
    def of(cls, mixture: Mixture, table: Table) -> "Groups":
        """Return the rows to draw by their likeliest component."""
        rows, k = drawn_rows(table.weights), mixture.n_components
        return cls(
            rows, mixture.labels(mixture.posterior(table.take(rows))[0]), range(k), np.arange(k)
        )

    def draw(self, ax: Any, values: np.ndarray, outlines: Outlines, labels: Sequence[str]) -> None:
        """Draw the table's one or two columns `values`, and the components along them.

        Two columns get a line round 90% of each component. One gets each group's density,
        above a strip of its rows.
        """
        points = values[self.rows]
        if values.shape[1] == 2:
            draw_contours(ax, outlines, self.owners.tolist(), self.names)
        else:
            height = self._densities(ax, points[:, 0], outlines)
            strip = np.where(self.codes < 0, len(self.names), self.codes) + 1.0
            strip += np.random.default_rng(0).uniform(-0.3, 0.3, len(strip))
            points = np.column_stack([points, -strip * height * min(0.06, 0.5 / len(self.names))])
            ax.set_yticks([tick for tick in ax.get_yticks() if 0 <= tick <= height])
        size = np.clip(4000 / len(points), 3, 16)
        for code in np.unique(self.codes):
            style = {"color": "0.6", "marker": "X"} if code < 0 else series_style(code)
            name = self.rest if code < 0 else f" {plain(self.names[code])}"  # "_a" would be hidden
            own = points[self.codes == code]
            ax.scatter(*own.T, size, alpha=0.7, linewidths=0, label=name, **style)
        if self.ringed is not None and self.ringed.any():
            style = {"facecolors": "none", "edgecolors": "black", "linewidths": 0.7}
            ax.scatter(*points[self.ringed].T, 4 * size, label="misclassified", **style)
        ax.set(xlabel=labels[0], ylabel=[*labels, "density"][1])
        if len(self.names) <= _MAX_NAMED:
            place = {"loc": "upper left", "bbox_to_anchor": (1, 1), "fontsize": "small"}
            even_markers(ax.legend(title=self.title, **place))

    def _densities(self, ax: Any, x: np.ndarray, outlines: Outlines) -> float:
        grid, heights = outlines.densities([np.nanmin(x), np.nanmax(x)])
        curves = heights @ np.eye(len(self.names))[self.owners]
        for code, curve in enumerate(curves.T):
            ax.plot(grid, curve, color=series_style(code)["color"], linewidth=1.2)
            ax.fill_between(grid, curve, color=series_style(code)["color"], alpha=0.15, linewidth=0)
        return float(curves.max())


def draw_contours(ax: Any, outlines: Outlines, owners: Sequence[int], names: Sequence[Any]) -> None:
    """Draw a line round each component. Where colours alone would be hard to tell, name it too."""
    for component, owner in enumerate(owners):
        ax.plot(*outlines.contour(component), color=series_style(owner)["color"], linewidth=1.2)
    if len(names) > _TOLD_BY_COLOUR:
        for centre, owner in zip(outlines.observed(outlines.means), owners, strict=True):
            name_at(ax, centre, names[owner])


def name_at(ax: Any, point: np.ndarray, name: Any) -> None:
    """Write a group's name over its rows."""
    from matplotlib.patheffects import withStroke

    halo = [withStroke(linewidth=2.5, foreground="white")]
    place = {"ha": "center", "va": "center", "clip_on": True, "in_layout": False}
    ax.text(*point, plain(name)[:12], size=8, weight="bold", path_effects=halo, **place)
