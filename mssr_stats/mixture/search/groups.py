"""Rows that come in groups: starts that keep each group whole, and a fast way to iterate."""

from typing import Any

import numpy as np

from mssr_stats.mixture.engine.group_sums import iterate_groups
from mssr_stats.mixture.parts.base import Estimates, Part
from mssr_stats.mixture.parts.gaussian import Gaussian
from mssr_stats.mixture.parts.shared_gaussian import SharedGaussian
from mssr_stats.mixture.search.kmeans import kmeans_labels
from mssr_stats.mixture.table import Samples, Table
from mssr_stats.runtime import checkpoint
from mssr_stats.runtime.lanes import LANES

_MOST_TERMS = 30  # with more, the groups' cross-products outweigh their rows
_SHRINKAGE = 0.3  # rows' worth of the common regression in each group's own
_SPREAD_SCALES = np.array([0, 0, 0, 0, 0.5, 0.5, 1, 2])  # of the log sd, in each of 8 starts


def group_profiles(table: Table, response: np.ndarray, design: np.ndarray) -> np.ndarray:
    """Return each group's own coefficients, and last its log sd, shape (features, groups).

    `response` and the orthonormal `design` are those that the starts see.
    """
    units, design = table.units, design[:, :_MOST_TERMS]
    q = design.shape[1]
    residuals = response - design @ np.linalg.lstsq(design, response)[0]
    grams = units.sum(design.T[:, None] * design.T).T + _SHRINKAGE * np.eye(q)
    own = np.linalg.solve(grams, units.sum(residuals.T[:, None] * design.T).T)
    left = ((residuals - np.einsum("nq,nqd->nd", design, own[units.of_row])) ** 2).mean(axis=1)
    log_sd = np.log((units.sum(left) + left.mean() + 1e-12) / (units.sum(np.ones(len(left))) + 1))
    points = own.reshape(len(own), -1).T
    points = np.vstack([points / (np.sqrt(points.var(axis=1).sum()) + 1e-12), log_sd / 2])
    return np.round(points * 2**16) / 2**16


def group_labels(
    profiles: np.ndarray, table: Table, n_components: int, rng: np.random.Generator
) -> np.ndarray:
    """Return eight partitions (8, n) by k-means on the groups' `profiles`."""
    points = np.repeat(profiles[None], LANES, axis=0)
    points[:, -1] *= _SPREAD_SCALES[:, None]
    weights, rounds = np.tile(table.unit_weights, (LANES, 1)), np.arange(LANES) % 2 * 5
    labels = kmeans_labels(points, weights, rng.random((LANES, n_components)), rounds)
    return labels[:, table.units.of_row]


def run_on_sums(
    part: Part, samples: Samples, estimates: Estimates, shares: np.ndarray, *limits: Any
) -> tuple[np.ndarray, np.ndarray] | None:
    """Do what `Part.run_alone` does for one exact Gaussian response; return None for any other."""
    table, j = samples.table, part.columns[0]
    response = samples.response[..., j]
    if len(part.columns) > 1 or not table.recording(j).exact:
        return None
    if type(part) is Gaussian and part.prior_scale is None:
        design = part.coordinates.design(table.predictors, len(table.weights))
        response, unit = response - part.coordinates.centre, estimates["unit"][0, 0, 0]
        coefficients, variances = estimates["coefficients"][..., 0], estimates["variances"][..., 0]
        n_free, floor, variances = design.shape[1], unit**2, variances * unit**2
    elif isinstance(part, SharedGaussian):
        design, response = (
            part.design(table),
            (response - table.extras.get("offset", 0)) / part.unit,
        )
        coefficients, variances = (
            estimates["coefficients"][:, :, 0],
            estimates["dispersion"][..., 0],
        )
        n_free, floor, variances = part.n_free, part.least_sd**2, variances**2
    else:
        return None
    if design.shape[1] > _MOST_TERMS:
        return None
    sums = samples.remember(("sums", part), lambda: _group_sums(table, design, response))
    weights, (tol, left) = np.ascontiguousarray(samples.weights[:, table.units.first]), limits
    coefficients, variances, course = coefficients.copy(), variances.copy(), []
    for b, fit in enumerate(zip(coefficients, variances, shares, strict=True)):
        checkpoint()
        own, rules = (
            weights[b % len(weights)],
            (n_free, bool(estimates["family"][b, 0] == "E"), floor),
        )
        arguments = (own, fit, rules, tol * own.sum(), max(int(left[b]), 0))
        course.append(iterate_groups(sums[b % len(sums)], *arguments))
    if isinstance(part, SharedGaussian):
        estimates["coefficients"] = coefficients[:, :, None]
        estimates["dispersion"] = np.maximum(np.sqrt(variances), part.least_sd)[..., None]
    else:
        estimates["coefficients"], estimates["floored"] = (
            coefficients[..., None],
            variances <= floor,
        )
        estimates["variances"] = variances[..., None] / floor
    iterations, converged = np.array(course).T
    return iterations, converged > 0


def _group_sums(table: Table, design: np.ndarray, response: np.ndarray) -> np.ndarray:
    """Return the sums that `iterate_groups` takes, for each version of the response (V, n)."""
    seen, q = ~np.isnan(response), design.shape[1]
    columns = [*(column * seen for column in design.T), np.nan_to_num(response)]
    sums = np.zeros((len(response), q + 2, q + 2, len(table.unit_weights)))
    for i, j in zip(*np.triu_indices(q + 1), strict=True):
        sums[:, i, j] = table.units.sum(columns[i] * columns[j])
    sums[:, -1, -1] = table.units.sum(seen * 1.0)
    return sums
