"""Plots of an empirical variogram, with models over it."""

from typing import Any

import numpy as np
import pandas as pd

from mssr_stats import report
from mssr_stats.geostat.data.space import Space
from mssr_stats.geostat.variography.empirical import EmpiricalVariogram

_CANDIDATES_SHOWN = 5


def plot_variogram(variogram: EmpiricalVariogram, models: Any, ax: Any) -> Any:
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


def plot_cloud(variogram: EmpiricalVariogram, cloud: pd.DataFrame, ax: Any) -> Any:
    """Draw every pair, and the binned estimate on top."""
    ax = report.new_axes(ax)
    ax.plot(cloud["distance"], cloud["gamma"], ".", markersize=2, alpha=0.3, rasterized=True)
    ax.plot(variogram.table["distance"], variogram.table["gamma"], "ko")
    return _label_variogram(ax, variogram)


def _label_variogram(ax: Any, variogram: EmpiricalVariogram) -> Any:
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
    directions = np.column_stack([flat * np.cos(turn), flat * np.sin(turn), height])
    return directions * (np.arange(3) < dim)


def _curve(space: Space, model: Any, lags: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """Return the semivariance at each lag, averaged over the directions."""
    covariance = space.covariance(model)
    units = directions / np.maximum(np.linalg.norm(directions, axis=1, keepdims=True), 1e-300)
    supports = space.chord(lags)[:, None, None] * (units @ covariance.stretch)
    return covariance.sill * (1 - covariance.between(0 * supports[0, :1], supports)[0])
