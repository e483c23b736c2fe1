"""EM for a mixture of one binomial or count regression, run inside a kernel and accelerated.

Such components overlap, so plain EM crawls. So `squarem` extrapolates every two steps.
"""

import math

import numpy as np

from mssr_stats.mixture.engine.squarem import extrapolate, next_reach
from mssr_stats.mixture.parts.regression_kernels import LEAST_THETA, Column, log_density, m_step
from mssr_stats.mixture.search.responsibilities import weigh_rows
from mssr_stats.runtime import kernel
from mssr_stats.runtime.lanes import TILE

_FARTHEST = 4.0  # that an extrapolation may move a coefficient, a log theta or a log weight


@kernel
def _iteration(
    column: Column, fit: int, point: np.ndarray, groups: np.ndarray, weights: np.ndarray
) -> float:
    """Make one iteration in place, and return the log-likelihood before it, but for a constant.

    Each row of `point` has a component's coefficients, its log theta and its log weight.
    """
    k, q = len(point), point.shape[1] - 2
    coefficients, theta, logs, total = np.empty((k, q)), np.empty(k), np.empty((1, k)), 0.0
    for c in range(k):
        for j in range(q):
            coefficients[c, j] = point[c, j]
        theta[c], total = math.exp(point[c, q]), total + math.exp(point[c, q + 1])
        if 0 < theta[c] < np.inf:
            theta[c] = min(max(theta[c], LEAST_THETA), column.most_theta)
    for c in range(k):
        logs[0, c] = point[c, q + 1] - math.log(total)
    rows = np.empty((1, k, len(column.design) * TILE))
    log_density(column, fit, coefficients, theta, rows[0])
    joint = np.zeros((1, k, weights.shape[1])) if len(groups) else rows
    for c in range(k):
        for i in range(len(groups)):
            joint[0, c, groups[i]] += rows[0, c, i]
    totals = np.zeros((1, 2 + 2 * k, TILE))
    weigh_rows(joint, logs, weights, np.empty(weights.shape), np.empty((k + 1, TILE)), totals)
    for c in range(k if len(groups) else 0):
        for i in range(rows.shape[2]):
            rows[0, c, i] = joint[0, c, groups[i]] if i < len(groups) else 0.0
    m_step(column, fit, coefficients, theta, rows[0])
    for c in range(k):
        for j in range(q):
            point[c, j] = coefficients[c, j]
        point[c, q] = np.log(theta[c])
        point[c, q + 1] = math.log(max(totals[0, 2 + k + c].sum(), 1e-200))
    return totals[0, 0].sum()


@kernel
def _copy(source: np.ndarray, target: np.ndarray) -> None:
    for c in range(source.shape[0]):
        for j in range(source.shape[1]):
            target[c, j] = source[c, j]


@kernel
def iterate(
    column: Column,
    fit: int,
    point: np.ndarray,
    groups: np.ndarray,
    weights: np.ndarray,
    gain: float,
    limit: int,
) -> tuple[int, bool]:
    """Move one fit's `point` until a cycle of three iterations gains under `gain`.

    Args:
        groups: Each row's group, or nothing if the rows stand alone.
        weights: Shape (1, groups) or, with zeros at the end, (1, tiles * TILE).
        limit: The most iterations.

    Returns:
        The number of iterations, and whether they converged.
    """
    points, previous, longest = np.empty((4, *point.shape)), -np.inf, 1.0
    reached = -np.inf
    for done in range(limit):
        stage = done % 3
        _copy(point, points[stage])
        if stage == 2:
            length = extrapolate(points.reshape((4, -1)), longest, _FARTHEST)
            _copy(points[3], point)
        loglik = _iteration(column, fit, point, groups, weights)
        if stage == 0:
            if not abs(loglik - previous) > gain:
                return done + 1, True
            previous = loglik
        elif stage == 1:
            reached = loglik
        else:
            longest = next_reach(longest, length, loglik >= reached)
            if not loglik >= reached:
                _copy(points[2], point)
    return limit, False
