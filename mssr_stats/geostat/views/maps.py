"""Maps, and plots of validation."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from mssr_stats import report
from mssr_stats.geostat.data.survey import Survey
from mssr_stats.geostat.predictor import Predictor

_DOTS_SHOWN = 2000
_POINTS_SHOWN = 100_000


@dataclass
class Surface:
    """Predictions to draw: `mean` and `variance` in `table`, at `coordinates`."""

    names: list[str]
    coordinates: np.ndarray
    table: pd.DataFrame
    in_data_crs: bool


def plot_map(survey: Survey, surface: Surface | None, what: str, ax: Any) -> Any:
    """Draw the "mean" or the standard "error"; without a surface, just the data."""
    ax = report.new_axes(ax)
    response = report.plain(survey.response)
    ax.set_title(response if what == "mean" else f"standard error of {response}")
    shown = _thinned(len(survey.values), _DOTS_SHOWN if surface else _POINTS_SHOWN)
    data, observed = survey.space.unwrap(survey.coordinates[shown]), survey.values[shown]
    if survey.space.dim == 1:
        return _plot_profile(ax, survey, surface, what, data[:, 0], observed)
    if surface is None:
        colours = ax.scatter(*data.T[:2], 20, observed)
    else:
        coordinates, table = surface.coordinates, surface.table
        values = (table["mean"] if what == "mean" else np.sqrt(table["variance"])).to_numpy()
        placed = np.isfinite(coordinates).all(axis=1)
        if survey.space.dim == 3 and placed.any():
            levels = np.unique(coordinates[placed, 2])
            if len(levels) ** 2 <= len(coordinates):
                placed &= coordinates[:, 2] == (level := levels[len(levels) // 2])
                ax.set_title(f"{ax.get_title()} at {report.plain(surface.names[2])} = {level:g}")
        palette = "viridis" if what == "mean" else "magma"
        colours = _draw_cells(ax, coordinates[placed, :2], values[placed], palette)
        if surface.in_data_crs and survey.space.dim == 2 and len(survey.values) <= _DOTS_SHOWN:
            ax.autoscale(False)
            size = np.clip(2500 / len(data), 2, 14)
            dots = {"c": observed, "norm": colours.norm} if what == "mean" else {"c": "white"}
            ax.scatter(*data.T[:2], size, edgecolors="black", linewidths=0.3, **dots)
    ax.figure.colorbar(colours, ax=ax, shrink=0.85)
    names = surface.names if surface else survey.space.names
    in_degrees = survey.space.latlon and (surface is None or surface.in_data_crs)
    aspect = 1 / max(np.cos(np.radians(survey.space.origin[1])), 0.1) if in_degrees else 1
    ax.set(xlabel=report.plain(names[0]), ylabel=report.plain(names[1]))
    ax.set_aspect(aspect if 0.05 < ax.get_data_ratio() < 20 else "auto")
    ax.ticklabel_format(useOffset=False, style="plain")
    ax.locator_params(nbins=4)
    return ax


def _thinned(n: int, most: int) -> Any:
    return slice(None) if n <= most else np.random.default_rng(0).choice(n, most, replace=False)


def _draw_cells(ax: Any, coordinates: np.ndarray, values: np.ndarray, palette: str) -> Any:
    """Draw points on a lattice as an image, and any others as dots."""
    (x, column), (y, row) = (np.unique(axis, return_inverse=True) for axis in coordinates.T)
    gaps = [np.diff(axis) for axis in (x, y)]
    regular = all(len(gap) and np.ptp(gap) < 0.01 * gap[0] for gap in gaps)
    if not regular or len(x) * len(y) > 10 * len(values):
        shown = _thinned(len(values), _POINTS_SHOWN)
        size = np.clip(3e4 / max(len(values), 1), 1, 30)
        return ax.scatter(*coordinates[shown].T, size, values[shown], cmap=palette, linewidths=0)
    image = np.full((len(y), len(x)), np.nan)
    image[row, column] = values
    dx, dy = gaps[0][0] / 2, gaps[1][0] / 2
    box = x[0] - dx, x[-1] + dx, y[0] - dy, y[-1] + dy
    return ax.imshow(image, cmap=palette, origin="lower", extent=box)


def _plot_profile(
    ax: Any, survey: Survey, surface: Surface | None, what: str, x: np.ndarray, observed: np.ndarray
) -> Any:
    if surface is not None:
        order = np.argsort(surface.coordinates[:, 0])
        along, table = surface.coordinates[order, 0], surface.table.iloc[order]
        mean, error = table["mean"], np.sqrt(table["variance"])
        ax.plot(along, mean if what == "mean" else error)
        if what == "mean":
            reach = 1.96 * error
            ax.fill_between(along, mean - reach, mean + reach, alpha=0.25, label="95%")
            ax.legend()
    ax.plot(x, observed * (what == "mean"), "k.", markersize=4)
    ax.set_xlabel(report.plain(survey.space.names[0]))
    return ax


def plot_maps(survey: Survey, surface: Surface | None) -> Any:
    """Draw the mean beside its standard error, and return the figure."""
    panels = ["mean", "error"][: 2 if surface else 1]
    figure = report.new_figure(5 * len(panels), 4.8)
    for position, what in enumerate(panels):
        plot_map(survey, surface, what, figure.add_subplot(1, len(panels), position + 1))
    return figure


def plot_validation(table: pd.DataFrame) -> Any:
    """Draw observed against predicted values, and the z-scores against a normal's quantiles."""
    figure = report.new_figure(9, 4)
    left, right = figure.subplots(1, 2)
    _plot_agreement(left, table)
    z = np.sort(table["z"].dropna().to_numpy())
    right.plot(ndtri((np.arange(len(z)) + 0.5) / len(z)), z, ".", rasterized=True)
    right.axline((0, 0), slope=1, color="black", linewidth=1)
    right.set(xlabel="normal quantile", ylabel="residual / standard error", title="Error bars")
    return figure


def _plot_agreement(ax: Any, table: pd.DataFrame) -> None:
    ax.plot(table["mean"], table["observed"], ".", alpha=0.6, rasterized=True)
    ax.axline((table["observed"].median(),) * 2, slope=1, color="black", linewidth=1)
    ax.set(xlabel="predicted without the row", ylabel="observed", title="Cross-validation")


def plot_overview(kriging: Predictor, surface: Surface | None, validation: pd.DataFrame) -> Any:
    """Draw the variogram, the validation and the maps, and return the figure."""
    figure = report.new_figure(10, 8.5)
    kriging.variogram.plot(kriging.selection or kriging.model, figure.add_subplot(221))
    _plot_agreement(figure.add_subplot(222), validation)
    plot_map(kriging.survey, surface, "mean", figure.add_subplot(223))
    if surface is not None:
        plot_map(kriging.survey, surface, "error", figure.add_subplot(224))
    return figure
