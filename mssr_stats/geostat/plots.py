"""Plots of variograms, maps and validation."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from mssr_stats import report

if TYPE_CHECKING:
    from mssr_stats.geostat.empirical import Variogram
    from mssr_stats.geostat.predictor import Kriging
    from mssr_stats.geostat.space import Space
    from mssr_stats.geostat.survey import Survey

_CANDIDATES_SHOWN = 5
_DOTS_SHOWN = 2000
_POINTS_SHOWN = 100_000


@dataclass
class Surface:
    """Predictions to draw: `mean` and `variance` in `table`, at `coordinates`."""

    names: list[str]
    coordinates: np.ndarray
    table: pd.DataFrame
    in_data_crs: bool


def plot_variogram(variogram: Variogram, models: Any, ax: Any) -> Any:
    """Draw the bins and the models; a directional variogram takes the first model only."""
    ax = report.new_axes(ax)
    table, space, curves = variogram.table, variogram.survey.space, _labelled(models)
    lags = np.linspace(0, variogram.edges[-1], 201)[1:]
    sizes = 12 + 50 * np.sqrt(table["pairs"] / table["pairs"].max())
    if keys := [key for key in ("direction", "dip") if key in table]:
        vectors = variogram.lags()
        for position, (key, rows) in enumerate(table.groupby(keys, sort=False)):
            style, label = report.series_style(position), ", ".join(f"{a:g}°" for a in key)
            ax.scatter(rows["distance"], rows["gamma"], sizes[rows.index], label=label, **style)
            for _, model in curves[:1]:
                along = vectors[rows.index[-1:]]
                ax.plot(lags, _curve(space, model, lags, along), color=style["color"])
        ax.legend(title=", ".join(keys).replace("direction", "azimuth"), fontsize="small")
    else:
        ax.scatter(table["distance"], table["gamma"], sizes, color="black", zorder=3)
        for position, (label, model) in enumerate(curves):
            ax.plot(
                lags, _curve(space, model, lags, _all_directions(space.dim)),
                color=report.series_style(position)["color"], label=report.plain(label),
                linewidth=1 if position else 2.5,
            )  # fmt: skip
        if curves:
            ax.legend(fontsize="small")
    if len(table):  # a model may climb far above the bins
        ax.set_ylim(0, min(ax.get_ylim()[1], 2 * table["gamma"].max()) or None)
    return _label_variogram(ax, variogram)


def plot_cloud(variogram: Variogram, cloud: pd.DataFrame, ax: Any) -> Any:
    """Draw every pair, and the binned estimate on top."""
    ax = report.new_axes(ax)
    ax.plot(cloud["distance"], cloud["gamma"], ".", markersize=2, alpha=0.3, rasterized=True)
    ax.plot(variogram.table["distance"], variogram.table["gamma"], "ko")
    return _label_variogram(ax, variogram)


def _label_variogram(ax: Any, variogram: Variogram) -> Any:
    survey = variogram.survey
    ax.set(xlabel="distance" + " (km)" * survey.space.latlon, ylabel="semivariance")
    ax.set(title=report.plain(survey.formula), xlim=(0, None), ylim=(0, None))
    ax.grid(alpha=0.25)
    return ax


def _labelled(models: Any) -> list[tuple[str, Any]]:
    """Return the label and the GSTools model of each of a selection, fits or models."""
    if hasattr(models, "fits"):
        models = models.fits()[:_CANDIDATES_SHOWN]
    elif not isinstance(models, list | tuple):
        models = [] if models is None else [models]
    return [(m.label, m.model) if hasattr(m, "label") else (m.name, m) for m in models]


def _all_directions(dim: int) -> np.ndarray:
    """Return directions spread evenly over a circle or a half sphere."""
    turn = np.arange(89) * np.pi * (3 - np.sqrt(5))
    height = (np.arange(89) + 0.5) / 89 * (dim == 3)
    flat = np.sqrt(1 - height**2)
    return np.column_stack([flat * np.cos(turn), flat * np.sin(turn), height]) * (
        np.arange(3) < dim
    )


def _curve(space: Space, model: Any, lags: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """Return the semivariance at each lag, averaged over the directions."""
    covariance = space.covariance(model)
    units = directions / np.maximum(np.linalg.norm(directions, axis=1, keepdims=True), 1e-300)
    supports = space.chord(lags)[:, None, None] * (units @ covariance.stretch)
    return covariance.sill * (1 - covariance.between(np.zeros((1, 3)), supports)[0])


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
            ax.fill_between(
                along, mean - 1.96 * error, mean + 1.96 * error, alpha=0.25, label="95%"
            )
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


def plot_overview(kriging: Kriging, surface: Surface | None, validation: pd.DataFrame) -> Any:
    """Draw the variogram, the validation and the maps, and return the figure."""
    figure = report.new_figure(10, 8.5)
    plot_variogram(kriging.variogram, kriging.selection or kriging.model, figure.add_subplot(221))
    _plot_agreement(figure.add_subplot(222), validation)
    plot_map(kriging.survey, surface, "mean", figure.add_subplot(223))
    if surface is not None:
        plot_map(kriging.survey, surface, "error", figure.add_subplot(224))
    return figure
