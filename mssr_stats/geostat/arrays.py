"""Variogram selection and ordinary Kriging on plain arrays, for other estimators to call."""

from typing import Any

import numpy as np

from mssr_stats.formula.in_memory import as_floats
from mssr_stats.geostat.data.survey import Survey, as_coordinates
from mssr_stats.geostat.models import covariance_of
from mssr_stats.geostat.prediction.solver import KrigingSolver, Neighborhood
from mssr_stats.geostat.variography.empirical import bin_edges
from mssr_stats.geostat.variography.fits import VariogramSelection
from mssr_stats.geostat.variography.variograms import Variogram


def _known(coordinates: Any, values: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the sites whose coordinates and values are neither masked nor NaN."""
    coordinates, values = as_coordinates(coordinates), as_floats(values)
    if values.shape[:1] != coordinates.shape[:1]:
        return coordinates, values  # for `Survey` to refuse
    known = ~np.isnan(np.column_stack([coordinates, values])).any(axis=1)
    return (coordinates, values) if known.all() else (coordinates[known], values[known])


def select_variogram(
    coordinates: Any, values: Any, *, cutoff: float | None = None, **options: Any
) -> VariogramSelection:
    """Select a model for values (n,) at coordinates (n, dim), with a constant mean.

    `options` are those of `Variogram.select`. `cutoff` is the longest lag that least squares
    fits, and that plots show.
    """
    survey = Survey.from_arrays(*_known(coordinates, values))
    return Variogram(survey, bin_edges(survey, cutoff=cutoff)).select(**options)


def krige(
    coordinates: Any,
    values: Any,
    targets: Any,
    model: Any,
    *,
    neighbors: int | str | None = None,
    radius: float | None = None,
    nugget: bool = True,
    n_jobs: int = -1,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the ordinary Kriging mean and variance at targets (m, dim).

    `values` has the shape (n,), or (n, c) for channels that share the model; the mean follows it.
    `nugget=False` treats the nugget as noise, and predicts the field beneath it. A target with no
    site within `radius` gets NaN. Sites with a masked or NaN entry are left out.

    >>> import gstools
    >>> mean, variance = krige([0, 2], [1, 3], [0, 1], gstools.Exponential(dim=1))
    >>> mean.round(6), variance.round(3)
    (array([1., 2.]), array([0.   , 0.832]))
    """
    (coordinates, values), targets = _known(coordinates, values), as_coordinates(targets)
    survey = Survey.from_arrays(coordinates, values.mean(axis=1) if values.ndim == 2 else values)
    if targets.shape[1] != survey.space.dim:
        raise ValueError(
            f"The targets have the shape {targets.shape}, but the data {survey.coordinates.shape}."
        )
    covariance = covariance_of(model, survey.space)
    solver = KrigingSolver(
        covariance, survey.sites, survey.values, survey.drift, None, Neighborhood(neighbors, radius)
    )
    supports, drift = survey.space.embed(targets)[:, None], np.ones((len(targets), 1))
    fields = survey.sites.average(values.reshape(len(values), -1))
    mean, variance = solver.interpolate(fields, supports, drift, nugget, n_jobs)
    return mean.reshape(len(targets), *values.shape[1:]), variance
