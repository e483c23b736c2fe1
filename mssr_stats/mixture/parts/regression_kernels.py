"""The passes over the rows that a mixture of generalised linear models makes.

With eta = x'b + offset, a row's log density is, apart from terms without b,

    Poisson             y eta - exp(eta)
    binomial            y eta - trials log(1 + exp(eta))
    negative binomial   the binomial's, with eta - log(theta) for eta and y + theta for the trials.

The kernels take one response as a `Column`, and one fit's `coefficients` (K, terms) and `theta`
(K,). That is infinite for a Poisson fit, and 0 for a binomial one.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from mssr_stats.runtime import kernel
from mssr_stats.runtime.lane_arrays import as_lanes, as_tiles
from mssr_stats.runtime.lanes import (
    LANES,
    TILE,
    absolute,
    across,
    add_products,
    exp,
    log,
    maximum,
    minimum,
    tile,
    where,
)
from mssr_stats.runtime.special import digamma, trigamma

LEAST_THETA = 1e-3
_NEARLY_POISSON = 0.02  # the share of the variance that is extra
# Sums over the rows, with p = mu / (mu + theta): of -log(1 - p), p and p^2, of eta's score and
# information, and of the weights.
_LOG, _P, _SQUARE, _SCORE, _INFORMATION, _WEIGHT = range(6)
_N_SUMS = 6
_SAFE_STEP = 1.5  # a Newton step that moves no row's eta further than this cannot lose
_RIDGE = 1e-10  # of a component's weight; it halts a coefficient that has no finite maximum


class Column(NamedTuple):
    """One response, for each of V versions of a table.

    Attributes:
        design: The orthonormal design, shape (tiles, terms, TILE).
        rows: The response, its trials (1 for a count, 0 for a gap) and its offset, shape
            (V, tiles, 3, TILE).
        distinct: The distinct responses, with 0 for a gap.
        codes: Each row's position among them, shape (V, n).
        n_free: The number of terms that are not shared.
        most_theta: The theta beyond which a component is as good as Poisson.
    """

    design: np.ndarray
    rows: np.ndarray
    distinct: np.ndarray
    codes: np.ndarray
    n_free: int
    most_theta: float


@kernel(inline="always")
def _linear(x: Any, t: int, coefficients: np.ndarray) -> Any:
    eta = tile(0.0)
    for j in range(len(coefficients)):
        eta += x[t, j] * coefficients[j]
    return eta


@kernel
def log_density(
    column: Column, fit: int, coefficients: np.ndarray, theta: np.ndarray, out: np.ndarray
) -> None:
    """Write the terms of the log densities that have a parameter into `out` (K, tiles * TILE)."""
    version, n_tiles = fit % len(column.rows), len(column.design)
    x, row, codes = as_tiles(column.design), as_tiles(column.rows[version]), column.codes[version]
    own, rising = as_tiles(out.reshape((len(out), n_tiles, TILE))), np.empty(len(column.distinct))
    for k in range(len(coefficients)):
        slopes, size = coefficients[k], theta[k]
        shift = math.log(size) if 0 < size < np.inf else 0.0
        for t in range(n_tiles):
            eta, y, trials = _linear(x, t, slopes) + row[t, 2] - shift, row[t, 0], row[t, 1]
            if size == np.inf:
                own[k, t] = y * eta - trials * exp(minimum(eta, 300.0))
            else:
                trials = trials * (y + size) if size else trials
                softplus = maximum(eta, 0.0) + log(1.0 + exp(0.0 - absolute(eta)))
                own[k, t] = y * eta - trials * softplus
        if 0 < size < np.inf:
            for v in range(len(rising)):
                rising[v] = math.lgamma(column.distinct[v] + size) - math.lgamma(size)
            for i in range(len(codes)):
                out[k, i] += rising[codes[i]]


@kernel
def _add_up(
    column: Column, fit: int, slopes: np.ndarray, size: float, owned: np.ndarray, totals: np.ndarray
) -> None:
    """Write one component's [information | score] and, in the last row, its other sums."""
    q, n_tiles = len(slopes), len(column.design)
    x, row = as_tiles(column.design), as_tiles(column.rows[fit % len(column.rows)])
    weights, total = as_tiles(owned.reshape((n_tiles, TILE))), as_lanes(totals)
    shift = math.log(size) if 0 < size < np.inf else 0.0
    totals[:] = 0.0
    for t in range(n_tiles):
        eta, y, trials = _linear(x, t, slopes) + row[t, 2] - shift, row[t, 0], row[t, 1]
        weight = weights[t]
        if size == np.inf:
            mean = variance = trials * exp(minimum(eta, 300.0))
        else:
            odds = exp(0.0 - absolute(eta))
            larger = 1.0 / (1.0 + odds)
            p = where(eta > 0.0, larger, odds * larger)
            if size:
                seen, trials = weight * trials, trials * (y + size)
                softplus = maximum(eta, 0.0) + log(1.0 + odds)
                total[q, _LOG] = add_products(total[q, _LOG], seen, softplus)
                total[q, _P] = add_products(total[q, _P], seen, p)
                total[q, _SQUARE] = add_products(total[q, _SQUARE], seen, p * p)
            mean, variance = trials * p, trials * odds * larger * larger
        residual, variance = weight * (y - mean), weight * variance
        total[q, _SCORE] = add_products(total[q, _SCORE], residual, 1.0)
        total[q, _INFORMATION] = add_products(total[q, _INFORMATION], variance, 1.0)
        total[q, _WEIGHT] = add_products(total[q, _WEIGHT], weight, 1.0)
        for i in range(q):
            total[i, q] = add_products(total[i, q], residual, x[t, i])
            scaled = variance * x[t, i]
            for j in range(i, q):
                total[i, j] = add_products(total[i, j], scaled, x[t, j])
    for i in range(q + 1):
        for j in range(totals.shape[1]):
            total[i, j] = across(total[i, j])


@kernel
def _improved_theta(
    column: Column, fit: int, theta: float, owned: np.ndarray, sums: np.ndarray
) -> float:
    """Take a Newton step in log theta.

    Near the Poisson the likelihood is flat in that, so there the step is Fisher's in 1 / theta.
    """
    codes, counts = column.codes[fit % len(column.rows)], np.zeros(len(column.distinct))
    for i in range(len(codes)):
        counts[codes[i]] += owned[i]
    first = second = 0.0
    at_zero = digamma(theta), trigamma(theta)
    for v in range(len(counts)):
        first += counts[v] * (digamma(column.distinct[v] + theta) - at_zero[0])
        second += counts[v] * (trigamma(column.distinct[v] + theta) - at_zero[1])
    common = theta * (first - sums[_LOG, 0])
    slope = common - sums[_SCORE, 0]
    bend = common + theta * theta * second + 2 * theta * sums[_P, 0] - sums[_INFORMATION, 0]
    if bend < 0 and sums[_P, 0] > _NEARLY_POISSON * sums[_WEIGHT, 0]:
        theta *= math.exp(min(max(-slope / bend, -1.0), 1.0))
    else:
        theta /= max(1 - 2 * slope / (sums[_SQUARE, 0] + 1e-300), 0.05)
    return min(max(theta, LEAST_THETA), column.most_theta)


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
def newton_step(systems: np.ndarray, n_free: int) -> np.ndarray:
    """Solve `systems` (K, q, q + 1), in place, for a step whose terms after `n_free` are shared.

    Each component's own terms are eliminated first, so the work grows only linearly with K.
    """
    n_components, q, _ = systems.shape
    step, pooled = np.empty((n_components, q)), np.zeros((q, q + 1))
    for k in range(n_components):
        _eliminate(systems[k], np.intp(0), n_free)
        for i in range(n_free, q):
            for j in range(i, q + 1):
                pooled[i, j] += systems[k, i, j]
    _eliminate(pooled, n_free, q)
    for k in range(n_components):
        for i in range(q - 1, -1, -1):
            row = systems[k, i] if i < n_free else pooled[i]
            rest = row[q]
            for j in range(i + 1, q):
                rest -= row[j] * step[k, j]
            step[k, i] = rest / row[i]
    return step


@kernel
def _reach(design: np.ndarray, step: np.ndarray) -> float:
    """Return the largest change that a step makes in any row's eta."""
    x, reach, widest, largest = as_tiles(design), tile(0.0), np.empty((1, TILE)), 0.0
    for t in range(len(design)):
        reach = maximum(absolute(_linear(x, t, step)), reach)
    as_tiles(widest)[0] = reach
    for i in range(TILE):
        largest = max(largest, widest[0, i])
    return largest


@kernel
def m_step(
    column: Column, fit: int, coefficients: np.ndarray, theta: np.ndarray, owned: np.ndarray
) -> None:
    """Take one Newton step in place, given each row's weight `owned` (K, tiles * TILE).

    A change r in eta multiplies these curvatures by at most exp(r). So where a step moves eta by
    at most r, the share log(1 + r) / r of it is sure to gain, and no trial is needed.
    """
    n_components, q = coefficients.shape
    systems, totals = np.empty((n_components, q, q + 1)), np.empty((q + 1, q + _N_SUMS, LANES))
    for k in range(n_components):
        _add_up(column, fit, coefficients[k], theta[k], owned[k], totals)
        for i in range(q):
            for j in range(q + 1):
                systems[k, i, j] = totals[i, j, 0] + _RIDGE * totals[q, _WEIGHT, 0] * (i == j)
        if 0 < theta[k] < np.inf:
            theta[k] = _improved_theta(column, fit, theta[k], owned[k], totals[q])
    step, reaches, widest = newton_step(systems, column.n_free), np.empty(n_components), 0.0
    for k in range(n_components):
        reaches[k] = _reach(column.design, step[k])
        widest = max(widest, reaches[k])
    for k in range(n_components):
        reach = reaches[k] if column.n_free == q else widest  # shared terms must move alike
        share = math.log1p(reach) / reach if reach > _SAFE_STEP else 1.0
        for j in range(q):
            coefficients[k, j] += share * step[k, j]
