"""The Kriging equations in small neighbourhoods, many targets at a time.

The last axis of every work array runs over targets, so the innermost loops of the Cholesky
factorisation fill the processor's vector lanes however small a system is. The equations are those
of `dense.AllSites`.
"""

import numpy as np

from mssr_stats.geostat.covariance import Covariance, Structures, covariances_by_lane
from mssr_stats.runtime import kernel

_REDUNDANT = 1e-12  # a neighbour that the others predict this well gets no weight
_COLLINEAR = 1e-12  # a drift term that keeps this share of its squared length is not estimated


def local_weights(
    covariance: Covariance,
    sites: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    neighbors: np.ndarray,
    targets: tuple[np.ndarray, np.ndarray, np.ndarray],
    has_intercept: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Solve one system for each row of `neighbors` (m, k), in which -1 marks an empty place.

    `sites` holds the `placed`, `noise`, `shared` and `drift` of a `systems.Data`, and `targets` the
    stretched supports, their drift (which is overwritten) and the site at each. Returns the weights
    (m, k), the drop in variance and the variance of the predictor. The weights ignore a drift term
    that the neighbourhood cannot tell from the earlier ones.
    """
    (m, k), p = neighbors.shape, sites[3].shape[1]
    work = np.zeros((k + p + 1, k, 64 if k <= 48 else 32 if k <= 256 else 8))
    results = np.empty((m, k)), np.empty(m), np.empty(m)
    _solve(covariance.structures, sites, neighbors, targets, has_intercept, work, results)
    return results


@kernel
def _solve(
    structures: Structures,
    sites: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    neighbors: np.ndarray,
    targets: tuple[np.ndarray, np.ndarray, np.ndarray],
    has_intercept: bool,
    work: np.ndarray,
    results: tuple[np.ndarray, np.ndarray, np.ndarray],
) -> None:
    """Rows of `work`: k of the matrix, p of drift, and the covariances with the target."""
    (points, noise, shared, drift), (supports, wanted, on_site) = sites, targets
    weights, drop, spread = results
    (m, k), p, lanes = neighbors.shape, drift.shape[1], work.shape[2]
    q, width = supports.shape[1:]
    near, total = np.zeros((k + q, width, lanes)), np.empty(lanes)  # the support's points come last
    for first in range(0, m, lanes):
        used = min(lanes, m - first)
        for i in range(k + q):
            for lane in range(used):
                site = max(neighbors[first + lane, min(i, k - 1)], 0)
                for a in range(width):
                    near[i, a, lane] = (
                        points[site, a] if i < k else supports[first + lane, i - k, a]
                    )
        covariances_by_lane(structures, near, work)
        for lane in range(used):
            target = first + lane
            for i in range(k):
                site = neighbors[target, i]
                if site < 0:  # with no variance, an empty place gets no weight
                    for j in range(i + 1):
                        work[i, j, lane] = 0.0
                    for j in range(k, k + p + 1):
                        work[j, i, lane] = 0.0
                    continue
                work[i, i, lane] += noise[site]
                for j in range(p):
                    # Measured from the target, a smooth drift stays distinct from the intercept.
                    origin = wanted[target, j] if has_intercept and j > 0 else 0.0
                    work[k + j, i, lane] = drift[site, j] - origin
                own = shared[site] if on_site[target] == site else 0.0
                work[k + p, i, lane] = work[k + p, i, lane] / q + own
            for j in range(1, p if has_intercept else 0):
                wanted[target, j] = 0.0
        _factor(work, total)
        for lane in range(used):
            target = first + lane
            drop[target], spread[target] = _meet_drift(work, lane, wanted, target)
        _back_substitute(work, total)
        for lane in range(used):
            for i in range(k):
                weights[first + lane, i] = work[k + p, i, lane]


@kernel
def _factor(work: np.ndarray, total: np.ndarray) -> None:
    """Factor the matrix, leaving 1 / L_ii on the diagonal, and whiten the rows below it."""
    k, lanes = work.shape[1], len(total)
    for i in range(work.shape[0]):
        for j in range(min(i + 1, k)):
            for lane in range(lanes):
                total[lane] = work[i, j, lane]
            for s in range(j // 2):
                for lane in range(lanes):
                    total[lane] -= (
                        work[i, 2 * s, lane] * work[j, 2 * s, lane]
                        + work[i, 2 * s + 1, lane] * work[j, 2 * s + 1, lane]
                    )
            for s in range(j - j % 2, j):
                for lane in range(lanes):
                    total[lane] -= work[i, s, lane] * work[j, s, lane]
            if j < i:
                for lane in range(lanes):
                    total[lane] *= work[j, j, lane]
            else:
                for lane in range(lanes):
                    total[lane] = 1 / np.sqrt(total[lane]) if total[lane] > _REDUNDANT else 0.0
            for lane in range(lanes):
                work[i, j, lane] = total[lane]


@kernel
def _dot(work: np.ndarray, a: int, b: int, lane: int) -> float:
    total = 0.0
    for i in range(work.shape[1]):
        total += work[a, i, lane] * work[b, i, lane]
    return total


@kernel
def _meet_drift(
    work: np.ndarray, lane: int, wanted: np.ndarray, target: int
) -> tuple[float, float]:
    """Move the whitened weights until they reproduce each drift term, by Gram-Schmidt.

    The row of a term that cannot be estimated is set to zero.
    """
    k, p = work.shape[1], wanted.shape[1]
    drop = _dot(work, k + p, k + p, lane)
    for j in range(p):
        length = _dot(work, k + j, k + j, lane)
        for earlier in range(j):
            along = _dot(work, k + j, k + earlier, lane)
            wanted[target, j] -= along * wanted[target, earlier]
            for i in range(k):
                work[k + j, i, lane] -= along * work[k + earlier, i, lane]
        left = _dot(work, k + j, k + j, lane)
        shrink = u = 0.0
        if left > _COLLINEAR * length + 1e-24:
            shrink = 1 / np.sqrt(left)
            wanted[target, j] *= shrink
            u = wanted[target, j] - shrink * _dot(work, k + j, k + p, lane)
        drop -= u * u
        for i in range(k):
            work[k + j, i, lane] *= shrink
            work[k + p, i, lane] += u * work[k + j, i, lane]
    return drop, _dot(work, k + p, k + p, lane)


@kernel
def _back_substitute(work: np.ndarray, total: np.ndarray) -> None:
    """Turn the whitened weights in the last row into weights."""
    last, k, lanes = work.shape[0] - 1, work.shape[1], len(total)
    for i in range(k - 1, -1, -1):
        for lane in range(lanes):
            total[lane] = work[last, i, lane]
        for j in range(i + 1, k):
            for lane in range(lanes):
                total[lane] -= work[j, i, lane] * work[last, j, lane]
        for lane in range(lanes):
            work[last, i, lane] = total[lane] * work[i, i, lane]
