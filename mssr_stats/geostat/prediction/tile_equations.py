"""The Kriging equations of one tile."""

import numpy as np

from mssr_stats.geostat.covariance import Structures, add_covariances
from mssr_stats.runtime import kernel

_REDUNDANT = 1e-12  # a site that the others predict this well gets no weight


@kernel(fastmath=True)
def _dot(work: np.ndarray, a: int, b: int, n: int) -> float:
    total = 0.0
    for i in range(n):
        total += work[a, i] * work[b, i]
    return total


@kernel(fastmath=True)
def _whiten(factor: np.ndarray, rows: np.ndarray, first: int, start: int, stop: int) -> None:
    """Solve with a Cholesky factor for entries `start` to `stop` of four rows, from `first` on.

    The factor's diagonal holds reciprocals.
    """
    for j in range(start, stop):
        a = b = c = d = 0.0
        for i in range(j):
            a += factor[j, i] * rows[first, i]
            b += factor[j, i] * rows[first + 1, i]
            c += factor[j, i] * rows[first + 2, i]
            d += factor[j, i] * rows[first + 3, i]
        for r, total in enumerate((a, b, c, d)):
            rows[first + r, j] = (rows[first + r, j] - total) * factor[j, j]


@kernel
def solve_tile(
    structures: Structures,
    nodes: tuple,
    members: np.ndarray,
    targets: tuple,
    chosen: np.ndarray,
    leave_out: bool,
    out: np.ndarray,
) -> None:
    """Solve one tile for its `chosen` targets, with the equations of `dense.AllSites`."""
    (left, centres, spreads, noise, means, shared), (supports, wanted, sites) = nodes, targets
    k, p, c, q = len(members), wanted.shape[1], means.shape[1], supports.shape[1]
    rows, columns = np.empty((k, centres.shape[1])), np.empty((centres.shape[1], k))
    spread, factor = np.empty((spreads.shape[1], k)), np.zeros((k + 3, k))
    # Four rows for the targets at hand, then the intercepts, then the columns.
    work, means_at = np.zeros((4 + p + c + 3, k)), 4 + p
    for i, node in enumerate(members):
        for axis in range(centres.shape[1]):
            rows[i, axis] = columns[axis, i] = centres[node, axis]
        for s in range(len(spread)):
            spread[s, i] = spreads[node, s]
        for j in range(p):
            work[4 + j, i] = centres[node, -1] == j
        for j in range(c):
            work[means_at + j, i] = means[node, j]
        factor[i, i] = noise[node]
    add_covariances(structures, rows, columns, True, spread, factor)
    variances = np.empty(k)
    for first in range(0, k, 4):
        _whiten(factor, factor, first, 0, first)
        for i in range(first, min(first + 4, k)):
            for j in range(first, i):
                factor[i, j] = (factor[i, j] - _dot(factor, i, j, j)) * factor[j, j]
            variances[i], pivot = factor[i, i], factor[i, i] - _dot(factor, i, i, i)
            # A valid model leaves each row its noise. A cluster that has less is left out.
            factor[i, i] = 1 / np.sqrt(pivot) if pivot > _REDUNDANT + noise[members[i]] / 2 else 0.0
    for first in range(4, 4 + p + c, 4):
        _whiten(factor, work, first, 0, k)
    basis = np.zeros((p, p))  # takes the targets' drift to that of the orthonormal intercepts
    for j in range(p):
        basis[j, j] = 1.0
        for earlier in range(j + 1):
            along = _dot(work, 4 + j, 4 + earlier, k)
            along = along if earlier < j else 1 - 1 / np.sqrt(along)
            for i in range(k):
                work[4 + j, i] -= along * work[4 + earlier, i]
            for i in range(p):
                basis[j, i] -= along * basis[earlier, i]

    sums, own = np.empty((q, k)), np.empty(4, np.intp)
    for first in range(0, len(chosen), 4):
        batch = min(4, len(chosen) - first)
        for r in range(batch):
            target, own[r] = chosen[first + r], -1
            sums.fill(0.0)
            if not leave_out:
                add_covariances(structures, supports[target], columns, False, spread, sums)
            for i in range(k):
                work[r, i] = 0.0
                for s in range(q):
                    work[r, i] += sums[s, i] / q
            for i in range(k if sites[target] >= 0 else 0):
                if left[members[i]] == -1 - sites[target]:
                    work[r, i] += 1.0 if leave_out else shared[sites[target]]
                    own[r] = i
        _whiten(factor, work, 0, 0, k)
        for r in range(batch):
            row, drop = first + r, _dot(work, r, r, k)
            for j in range(p):
                u = -_dot(work, r, 4 + j, k)
                for i in range(0 if leave_out else p):
                    u += basis[j, i] * wanted[chosen[row], i]
                drop -= u * u
                for i in range(k):
                    work[r, i] += u * work[4 + j, i]
            out[row, c], out[row, c + 1] = drop, _dot(work, r, r, k)
            for j in range(c):
                out[row, j] = _dot(work, r, means_at + j, k)
            if leave_out:  # `drop` is then the site's precision, as in Dubrule's formulas
                variance = 1 / drop if drop > 0 else 0.0
                for j in range(c):
                    out[row, j] = means[members[own[r]], j] - out[row, j] * variance
                out[row, c] = variances[own[r]] - variance if own[r] >= 0 else np.nan
