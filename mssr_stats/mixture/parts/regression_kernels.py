"""The passes over the rows that a mixture of generalised linear models makes.

With eta = x'b + offset, a row's log density is, apart from terms without b,

    Poisson             y eta - exp(eta)
    binomial            y eta - trials log(1 + exp(eta))
    negative binomial   the binomial's, with eta - log(theta) for eta and y + theta for the trials.

`design` has the shape (tiles, terms, TILE), and `rows` (1 or B, tiles, 3, TILE), for y, the
trials (1 for a count, 0 for a gap) and the offset. `theta` (B, K) is infinite for a Poisson
component and 0 for a binomial one.
"""

from typing import Any

import numpy as np

from mssr_stats.runtime import kernel
from mssr_stats.runtime.lane_arrays import as_lanes, as_tiles
from mssr_stats.runtime.lanes import (
    LANES,
    TILE,
    absolute,
    add_products,
    exp,
    log,
    maximum,
    minimum,
    tile,
    where,
)

N_SUMS = 5
"""What `newton_systems` adds up besides: log(1 + mu / theta), mu / (mu + theta) and its square,
and the score and the information of eta itself."""

_SAFE_STEP = 1.5  # a Newton step that moves no row's eta further than this cannot lose
_RIDGE = 1e-10  # of a component's weight; it halts a coefficient that has no finite maximum


@kernel(inline="always")
def _linear(x: Any, t: int, coefficients: np.ndarray) -> Any:
    eta = tile(0.0)
    for j in range(len(coefficients)):
        eta += x[t, j] * coefficients[j]
    return eta


@kernel
def log_densities(
    design: np.ndarray, rows: np.ndarray, coefficients: np.ndarray, theta: np.ndarray, out: Any
) -> None:
    """Write the terms of the log densities that depend on b into `out` (B, K, tiles, TILE)."""
    x = as_tiles(design)
    for b in range(len(coefficients)):
        row, own = as_tiles(rows[b % len(rows)]), as_tiles(out[b])
        for k in range(coefficients.shape[1]):
            slopes, size = coefficients[b, k], theta[b, k]
            shift = np.log(size) if 0 < size < np.inf else 0.0
            for t in range(len(design)):
                eta, y, trials = _linear(x, t, slopes) + row[t, 2] - shift, row[t, 0], row[t, 1]
                if size == np.inf:
                    own[k, t] = y * eta - trials * exp(minimum(eta, 300.0))
                else:
                    trials = trials * (y + size) if size else trials
                    softplus = maximum(eta, 0.0) + log(1.0 + exp(0.0 - absolute(eta)))
                    own[k, t] = y * eta - trials * softplus


@kernel
def newton_systems(
    design: np.ndarray,
    rows: np.ndarray,
    coefficients: np.ndarray,
    theta: np.ndarray,
    owned: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each component's [information | score] (B, K, q, q + 1), and its other sums."""
    n_fits, n_components, q = coefficients.shape
    systems, sums = np.empty((n_fits, n_components, q, q + 1)), np.empty((*theta.shape, N_SUMS))
    padded, totals = np.zeros((len(design), TILE)), np.empty((q + 1, q + N_SUMS, LANES))
    x, weights, total, flat = as_tiles(design), as_tiles(padded), as_lanes(totals), padded.ravel()
    for b in range(n_fits):
        row = as_tiles(rows[b % len(rows)])
        for k in range(n_components):
            slopes, size, source, count = coefficients[b, k], theta[b, k], owned[b, k], 0.0
            shift = np.log(size) if 0 < size < np.inf else 0.0
            for i in range(len(source)):
                flat[i] = source[i]
            totals[:] = 0.0
            for t in range(len(design)):
                eta, y, trials = _linear(x, t, slopes) + row[t, 2] - shift, row[t, 0], row[t, 1]
                weight = weights[t]
                total[q, N_SUMS] = add_products(total[q, N_SUMS], weight, 1.0)
                if size == np.inf:
                    mean = variance = trials * exp(minimum(eta, 300.0))
                else:
                    odds = exp(0.0 - absolute(eta))
                    larger = 1.0 / (1.0 + odds)
                    p = where(eta > 0.0, larger, odds * larger)
                    if size:
                        seen, trials = weight * trials, trials * (y + size)
                        softplus = maximum(eta, 0.0) + log(1.0 + odds)
                        total[q, 0] = add_products(total[q, 0], seen, softplus)
                        total[q, 1] = add_products(total[q, 1], seen, p)
                        total[q, 2] = add_products(total[q, 2], seen, p * p)
                    mean, variance = trials * p, trials * odds * larger * larger
                residual, variance = weight * (y - mean), weight * variance
                total[q, 3] = add_products(total[q, 3], residual, 1.0)
                total[q, 4] = add_products(total[q, 4], variance, 1.0)
                for i in range(q):
                    total[i, q] = add_products(total[i, q], residual, x[t, i])
                    scaled = variance * x[t, i]
                    for j in range(i, q):
                        total[i, j] = add_products(total[i, j], scaled, x[t, j])
            for lane in range(LANES):
                count += totals[q, N_SUMS, lane]
            for i in range(q + 1):
                for j in range(i, q + 1) if i < q else range(N_SUMS):
                    value = 0.0
                    for lane in range(LANES):
                        value += totals[i, j, lane]
                    if i < q:
                        systems[b, k, i, j] = value + _RIDGE * count * (i == j)
                    else:
                        sums[b, k, j] = value
    return systems, sums


@kernel
def _eliminate(system: np.ndarray, first: int, last: int) -> None:
    """Take some pivots out of the later rows of [information | score], given its upper half."""
    for pivot in range(first, last):
        system[pivot, pivot] = max(system[pivot, pivot], 1e-200)
        for i in range(pivot + 1, len(system)):
            factor = system[pivot, i] / system[pivot, pivot]
            for j in range(i, len(system) + 1):
                system[i, j] -= factor * system[pivot, j]


@kernel
def newton_steps(systems: np.ndarray, n_free: int) -> np.ndarray:
    """Solve `systems`, in place, for steps (B, K, q) whose terms after `n_free` are shared.

    Each component's own terms are eliminated first, so the work grows only linearly with K.
    """
    n_fits, n_components, q, _ = systems.shape
    steps, pooled = np.empty((n_fits, n_components, q)), np.empty((q, q + 1))
    for b in range(n_fits):
        pooled[:] = 0.0
        for k in range(n_components):
            _eliminate(systems[b, k], 0, n_free)
            for i in range(n_free, q):
                for j in range(i, q + 1):
                    pooled[i, j] += systems[b, k, i, j]
        _eliminate(pooled, n_free, q)
        for k in range(n_components):
            for i in range(q - 1, -1, -1):
                row = systems[b, k, i] if i < n_free else pooled[i]
                rest = row[q]
                for j in range(i + 1, q):
                    rest -= row[j] * steps[b, k, j]
                steps[b, k, i] = rest / row[i]
    return steps


@kernel
def shorten(design: np.ndarray, steps: np.ndarray, together: bool) -> None:
    """Shorten Newton's steps in place so that they gain, all of a fit's alike if `together`.

    A change r in eta multiplies these curvatures by at most exp(r). So where a step moves eta by
    at most r, the share log(1 + r) / r of it is sure to gain, and no trial is needed.
    """
    reaches, widest = np.zeros(steps.shape[1]), np.empty((1, TILE))
    x, view = as_tiles(design), as_tiles(widest)
    for b in range(len(steps)):
        for k in range(len(reaches)):
            reach = tile(0.0)
            for t in range(len(design)):
                reach = maximum(absolute(_linear(x, t, steps[b, k])), reach)
            view[0], reaches[k] = reach, 0.0
            for i in range(TILE):
                reaches[k] = max(reaches[k], widest[0, i])
        for k in range(len(reaches)):
            r = reaches[k]
            for other in range(len(reaches) if together else 0):
                r = max(r, reaches[other])
            for j in range(steps.shape[2] if r > _SAFE_STEP else 0):
                steps[b, k, j] *= np.log1p(r) / r


@kernel
def tallies(owned: np.ndarray, codes: np.ndarray, n_values: int) -> np.ndarray:
    """Return each component's weight (B, K, values) on the distinct values `codes` (1 or B, n)."""
    out = np.zeros((owned.shape[0], owned.shape[1], n_values))
    for b in range(len(owned)):
        own = codes[b % len(codes)]
        for k in range(owned.shape[1]):
            for i in range(len(own)):
                out[b, k, own[i]] += owned[b, k, i]
    return out
