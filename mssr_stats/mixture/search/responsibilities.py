"""The E-step for any parts: from log densities to each row's weight in each component."""

import numpy as np

from mssr_stats.runtime import kernel
from mssr_stats.runtime.lane_arrays import aligned_zeros, as_tiles
from mssr_stats.runtime.lanes import TILE, exp, log, maximum, tile, where


@kernel
def weigh_rows(
    joint: np.ndarray,
    log_shares: np.ndarray,
    weights: np.ndarray,
    density: np.ndarray,
    block: np.ndarray,
    totals: np.ndarray,
) -> None:
    """Pass the rows through `block`, a tile at a time. Its last row holds their weights."""
    n_fits, n_shares, n = joint.shape
    share, sums = as_tiles(block), as_tiles(totals)
    for b in range(n_fits):
        own = weights[b % len(weights)]
        for start in range(0, n, TILE):
            size = min(TILE, n - start)
            if size < TILE:
                block[:] = 0.0
            for k in range(n_shares):
                source = joint[b, k, start:]
                for i in range(size):
                    block[k, i] = source[i]
            source = own[start:]
            for i in range(size):
                block[n_shares, i] = source[i]
            weight, top, total = share[n_shares], tile(-np.inf), tile(0.0)
            for k in range(n_shares):
                share[k] += log_shares[b, k]
                top = maximum(top, share[k])
            for k in range(n_shares):
                sums[b, 2 + k] += where(share[k] >= top, weight, 0.0)
                share[k] = exp(share[k] - top)
                total += share[k]
            doubt, inverse = log(total), weight / total
            sums[b, 0] += weight * (top + doubt)
            sums[b, 1] += weight * doubt
            share[n_shares] = top + doubt
            for k in range(n_shares):
                share[k] *= inverse
                sums[b, 2 + n_shares + k] += share[k]
                target = joint[b, k, start:]
                for i in range(size):
                    target[i] = block[k, i]
            target = density[b, start:]
            for i in range(size):
                target[i] = block[n_shares, i]


def weigh(
    joint: np.ndarray, log_shares: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Turn log densities (B, shares, n) into `weights` (1 or B, n) times responsibilities.

    Returns:
        Those, in the place of `joint`; each row's log density under the mixture; and for each fit
        its log-likelihood, its entropy, the weight that each component wins, and the weight that
        each one owns.
    """
    n_fits, n_shares, n = joint.shape
    joint, log_shares, weights = (
        np.ascontiguousarray(a, float) for a in (joint, log_shares, weights)
    )
    density, totals = np.empty((n_fits, n)), aligned_zeros(n_fits, 2 + 2 * n_shares, TILE)
    weigh_rows(joint, log_shares, weights, density, aligned_zeros(n_shares + 1, TILE), totals)
    return joint, density, totals.sum(axis=2)
