"""One variable's distribution function and quantiles under a mixture, beside the data's."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mssr_stats.arguments import check_choice
from mssr_stats.mixture.data import ModelData
from mssr_stats.mixture.fitted import Mixture
from mssr_stats.mixture.parts.intervals import Intervals
from mssr_stats.mixture.views.groups import variable_positions
from mssr_stats.mixture.views.outlines import Outlines
from mssr_stats.report import Picture, Result, Summary, Table, new_axes, plain, series_style

_LEVELS = (0.01, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.99)
_MAX_POINTS = 2000
_BISECTIONS = 64


class Distribution(Result):
    """The fitted distribution of one variable, F(x) = sum_k w_k Phi((x - mean_k) / sd_k).

    Other shapes put a t in the place of Phi, or transform x first. Noise counts as uniform.
    With several variables that is exact for a box along the variables;
    a turned box gives the uniform of the same mean and variance.

    `cdf` and `quantile` describe a value before any rounding or censoring; `table`, `distance` and
    `qq` allow for those.

    Attributes:
        variable: Its name, on the formula's scale.
        table: The model's quantiles beside the data's.
        distance: The largest gap between the two distribution functions, allowing for rounding.
    """

    def __init__(self, mixture: Mixture, data: ModelData, variable: str | None = None) -> None:
        names, table = mixture.gaussian.own(data.design.response_names), data.table
        if table.predictors is not None:
            raise ValueError("In a regression the distribution differs from row to row.")
        if not names:
            raise ValueError("This needs a Gaussian column, and the model has none.")
        j, *others = variable_positions(variable, names) or range(len(names))
        if others:
            raise ValueError(f"Name one variable: {', '.join(names)}.")
        column = mixture.gaussian.columns[j]
        self.variable, self._step = names[j], table.steps[column]
        self._recording = table.recording(column)
        if isinstance(mixture.gaussian, Intervals):
            self._recording = mixture.gaussian.as_recorded(mixture.estimates[0])[j]
        self._shares, self._means = mixture.shares[: mixture.n_components], mixture.means[:, j]
        self._outlines = Outlines.of(mixture, [j])
        self._sds = self._outlines.scales
        self._noise = None
        if (box := mixture.coordinates.noise) is not None:
            width = np.linalg.norm(box.edges[:, j])
            low = mixture.coordinates.centre[j] + box.middle[j] - width / 2
            self._noise = (mixture.shares[-1], low, width)
        self._column, self._weights = table.response[:, column], table.weights

    def cdf(self, x: Any) -> Any:
        """Return the probability of a value at most `x`, in the shape of `x`."""
        return _like(
            x, self._tail(self._outlines.latent(np.asarray(x, float)[..., None])[..., 0], 1.0)
        )

    def quantile(self, p: Any) -> Any:
        """Return the values below which the shares `p` lie, in the shape of `p`."""
        levels = np.asarray(p, float)
        if np.any((levels < 0) | (levels > 1)):
            raise ValueError("Probabilities lie between 0 and 1. For percentages, divide by 100.")
        # The nearer tail keeps its precision. A quantile lies between the components' own.
        side, tail = np.where(levels > 0.5, -1.0, 1.0), np.minimum(levels, 1 - levels)
        ends = self._means + self._sds * self._outlines.reaching(levels)[..., None]
        low, high = ends.min(axis=-1), ends.max(axis=-1)
        if self._noise is not None:
            own = self._noise[1] + self._noise[2] * levels
            low, high = np.minimum(low, own), np.maximum(high, own)
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            below = side * (self._tail(middle, side) - tail) < 0
            low, high = np.where(below, middle, low), np.where(below, high, middle)
        middle = self._outlines.observed(np.asarray((low + high) / 2)[..., None])[..., 0]
        return _like(p, np.where(tail == 0, -side * np.inf, middle))

    @property
    def table(self) -> pd.DataFrame:
        """The model's quantiles beside the data's."""
        values, shares = self._empirical()
        levels = np.array(_LEVELS)
        observed = values[np.searchsorted(shares, levels - 1e-12)]
        columns = {"model": self._recorded(levels), "data": observed}
        return pd.DataFrame(columns, pd.Index(levels, name="probability"))

    @property
    def distance(self) -> float:
        """The largest gap between the distribution functions, at the ends of each recorded step."""
        values, shares = self._empirical()
        own = self._recording
        lower, upper = replace(own, rounded=True).cells(values, self._step)
        lower = np.where(values <= own.floor, -np.inf, np.minimum(lower, own.ceiling))
        upper = np.where(values >= own.ceiling, np.inf, np.maximum(upper, own.floor))
        above, below = shares - self.cdf(upper), self.cdf(lower) - np.r_[0.0, shares[:-1]]
        return float(max(above.max(), below.max(), 0.0))

    def qq(self) -> pd.DataFrame:
        """Return each distinct value, its middle rank as a share, and the model's quantile."""
        return self._points(None)

    def summary(self) -> Summary:
        """Return the quantiles, and how far the model is from the data."""
        gaps = np.isnan(self._column[self._weights > 0]).sum()
        return Summary(
            f"The distribution of {self.variable}",
            Table(self.table, "Quantiles"),
            f"The two distribution functions differ by at most {self.distance:.4f}. The model "
            "was fitted to these values, so Kolmogorov's tables do not apply.",
            f"Values that are missing: {gaps:,}. The model allows for them and the data's "
            "quantiles do not, so the two may rightly differ."
            if gaps
            else None,
        )

    def plot(self, kind: str = "qq", ax: Any = None) -> Any:
        """Draw the Q-Q plot or, for "cdf", the distribution functions; return the figure."""
        check_choice("kind", kind, ("qq", "cdf"))
        ax, name, colour = new_axes(ax), plain(self.variable), series_style(0)["color"]
        if kind == "qq":
            points = self._points(_MAX_POINTS)
            ax.scatter(points["model"], points["data"], 12, color=colour, linewidths=0)
            ax.axline((points["data"].median(),) * 2, slope=1, color="0.3", linewidth=1)
            ax.set(xlabel="quantile of the model", ylabel=f"quantile of {name}")
            return ax.figure
        values, shares = self._empirical()
        kept, margin = _spread_over(len(values), _MAX_POINTS), 0.05 * np.ptp(values)
        grid = np.linspace(values[0] - margin, values[-1] + margin, 600)
        steps = np.r_[grid[0], values[kept], grid[-1]], np.r_[0.0, shares[kept], 1.0]
        ax.step(*steps, where="post", color="0.5", linewidth=1, label="data")
        ax.plot(grid, self.cdf(grid), color=colour, label="model")
        ax.set(xlabel=name, ylabel="probability of at most this value")
        ax.legend(fontsize="small")
        return ax.figure

    def pictures(self) -> list[Picture]:
        """Return the report's plots."""
        return [
            Picture(self.plot("qq"), "Where the model fits, the quantiles follow the line."),
            Picture(self.plot("cdf"), "The distribution functions of the model and of the data."),
        ]

    def _tail(self, x: np.ndarray, side: Any) -> np.ndarray:
        """Return the probability below `x` where `side` is 1, and above it where it is -1."""
        total = np.zeros(x.shape)
        for share, mean, sd in zip(self._shares, self._means, self._sds, strict=True):
            total += share * self._outlines.below(side * (x - mean) / sd)
        if self._noise is not None:
            share, low, width = self._noise
            total += share * np.clip(0.5 + side * ((x - low) / width - 0.5), 0, 1)
        return np.minimum(total, 1.0)

    def _recorded(self, levels: np.ndarray) -> np.ndarray:
        """Return the model's quantiles as they would be written down."""
        return self._recording.recorded(self.quantile(levels), self._step)

    def _empirical(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the distinct values, and the share of the weight up to each."""
        known = ~np.isnan(self._column) & (self._weights > 0)
        values, which = np.unique(self._column[known], return_inverse=True)
        running = np.bincount(which, self._weights[known]).cumsum()
        return values, running / running[-1]

    def _points(self, limit: int | None) -> pd.DataFrame:
        values, shares = self._empirical()
        kept = _spread_over(len(values), limit or len(values))
        levels = ((shares + np.r_[0.0, shares[:-1]]) / 2)[kept]
        columns = {"probability": levels, "model": self._recorded(levels), "data": values[kept]}
        return pd.DataFrame(columns)


def _spread_over(size: int, limit: int) -> np.ndarray:
    """Return at most `limit` positions below `size`, closer together at both ends."""
    if size <= limit:
        return np.arange(size)
    return np.unique(np.round((size - 1) * (1 - np.cos(np.linspace(0, np.pi, limit))) / 2)).astype(
        int
    )


def _like(given: Any, values: np.ndarray) -> Any:
    if isinstance(given, pd.Series):
        return pd.Series(values, given.index)
    return float(values) if values.ndim == 0 else values
