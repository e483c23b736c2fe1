"""Newton's method for many subsets of a binomial, Poisson or negative binomial regression.

The rows come in tiles, so that 32 of them are worked on at once. Each subset starts from the one
before it. A negative binomial has the variance mean + alpha mean^2, and log alpha is fitted with
the coefficients. Log-likelihoods here lack the factorials, which no parameter changes.
"""

import math
from typing import Any

import numpy as np

from mssr_stats.regression.sweep import positions, read_estimates, sweep
from mssr_stats.runtime import kernel
from mssr_stats.runtime.lane_arrays import as_lanes, as_tiles
from mssr_stats.runtime.lanes import LANES, absolute, add_products, exp, log, minimum, tile, where
from mssr_stats.runtime.special import digamma, trigamma

BINOMIAL, POISSON, NEGATIVE_BINOMIAL = range(3)
RESPONSE, TRIALS, OFFSET, WEIGHT, HELD = range(5)
"""The entries of a tile of `rows`. `HELD` weighs the rows that only score the fit."""

CONVERGED, DIVERGES, STUCK = range(3)
"""How a fit ends. One that diverges has reached its highest likelihood at infinite estimates."""

_LOGLIK, _HELD_LOGLIK, _SLOPE, _CURVATURE = range(4)  # the sums over the rows
_MAX_STEPS = 200  # halved ones included
_DONE = 1e-11  # twice the gain that a further step promises
_FLAT = 1e-7  # a promised gain that is this small, and hardly falling, means divergence
_LEAST_ALPHA = 1e-7  # times 1 / mean: less overdispersion than this is none


@kernel
def _add_rows(
    kind: int,
    design: Any,
    rows: Any,
    columns: np.ndarray,
    estimates: np.ndarray,
    products: Any,
    sums: Any,
) -> None:
    """Sum the log-likelihood and its derivatives, lane by lane.

    Row `size` of `products` gets the score, and the next the information shared with log alpha.
    For a Poisson fit, `_SLOPE` and `_CURVATURE` are twice those in alpha at alpha = 0.
    """
    size = len(columns)
    alpha, one = math.exp(estimates[size]), tile(1.0)
    for t in range(rows.shape[1]):
        y, weight, eta = rows[t, RESPONSE], rows[t, WEIGHT], rows[t, OFFSET]
        for j in range(size):
            eta += estimates[j] * design[t, columns[j]]
        if kind == BINOMIAL:
            trials, odds = rows[t, TRIALS], exp(0.0 - absolute(eta))
            likelier, positive = 1.0 / (1.0 + odds), eta > 0.0
            loglik = where(positive, y - trials, y) * eta + trials * log(likelier)
            rare = trials * odds * likelier  # the expected count of the rarer outcome
            residual = where(positive, y - trials + rare, y - rare)
            variance = rare * likelier
        else:
            mean = exp(minimum(eta, 300.0))
            loglik, residual, variance = y * eta - mean, y - mean, mean
            slope, curvature = residual * residual - y, mean * mean
            if kind == NEGATIVE_BINOMIAL:
                shrink = 1.0 / (1.0 + alpha * mean)
                logged, shrunk = log(shrink) / alpha, mean * shrink
                loglik = y * eta + (1.0 + alpha * y) * logged
                residual *= shrink
                variance = (1.0 + alpha * y) * shrunk * shrink
                shared = alpha * shrunk * residual
                slope = 0.0 - logged - (1.0 + alpha * y) * shrunk
                curvature = shared - logged - shrunk
                _add_row(products, size + 1, size, weight * shared, design, t, columns)
            sums[_SLOPE] = add_products(sums[_SLOPE], weight, slope)
            sums[_CURVATURE] = add_products(sums[_CURVATURE], weight, curvature)
        sums[_LOGLIK] = add_products(sums[_LOGLIK], weight * loglik, one)
        sums[_HELD_LOGLIK] = add_products(sums[_HELD_LOGLIK], rows[t, HELD], loglik)
        _add_row(products, size, size, weight * residual, design, t, columns)
        variance *= weight
        for j in range(size):
            _add_row(products, j, j + 1, variance * design[t, columns[j]], design, t, columns)


@kernel(inline="always")
def _add_row(
    products: Any, row: int, length: int, values: Any, design: Any, t: int, columns: np.ndarray
) -> None:
    for j in range(length):
        products[row, j] = add_products(products[row, j], values, design[t, columns[j]])


@kernel
def _take(lanes: np.ndarray) -> float:
    """Return the sum of the lanes, and clear them."""
    total = 0.0
    for lane in range(LANES):
        total += lanes[lane]
        lanes[lane] = 0.0
    return total


@kernel
def _add_gamma_terms(counts: np.ndarray, log_alpha: float, totals: np.ndarray) -> None:
    """Add what depends on alpha alone. A row of `counts` is a value, its weight and held weight."""
    shape = math.exp(-log_alpha)
    at_zero = math.lgamma(shape), digamma(shape), trigamma(shape)
    for value, weight, held in counts:
        term = math.lgamma(value + shape) - at_zero[0] + value * log_alpha
        first = shape * (digamma(value + shape) - at_zero[1])
        totals[_LOGLIK] += weight * term
        totals[_HELD_LOGLIK] += held * term
        totals[_SLOPE] += weight * (value - first)
        totals[_CURVATURE] -= weight * (first + shape**2 * (trigamma(value + shape) - at_zero[2]))


@kernel
def _maximise(
    kind: int, data: Any, columns: np.ndarray, estimates: np.ndarray, space: Any
) -> tuple[int, int, float]:
    """Improve `estimates` in place, leaving the swept information and the totals in `space`.

    Return how the fit ended, the columns aliased at its start, and the log determinant of V.
    """
    design, rows, counts = data
    products, sums, work, totals, step = space
    size = len(columns)
    free = size + (kind == NEGATIVE_BINOMIAL)
    best, promised, aliased, log_determinant = -np.inf, np.inf, -1, np.nan
    for _ in range(_MAX_STEPS):
        views = as_tiles(design), as_tiles(rows), as_lanes(products), as_lanes(sums)
        _add_rows(kind, views[0], views[1], columns, estimates, views[2], views[3])
        for at in range(len(totals)):
            totals[at] = _take(sums[at])
        for i in range(size):
            work[i, size] = work[size, i] = _take(products[size + 1, i])
            work[i, free] = work[free, i] = _take(products[size, i])
            for j in range(i + 1):
                work[i, j] = work[j, i] = _take(products[i, j])
        if kind == NEGATIVE_BINOMIAL:
            _add_gamma_terms(counts, estimates[size], totals)
            work[size, size] = totals[_CURVATURE]
            work[size, free] = work[free, size] = totals[_SLOPE]
        if not totals[_LOGLIK] >= best - 1e-10 * (1.0 + abs(best)):
            for j in range(free):  # the step overshot: take half of it back
                step[j] /= 2
                estimates[j] -= step[j]
            continue
        best, work[free, free] = totals[_LOGLIK], 0.0
        log_determinant, skipped = sweep(work, free, step)
        aliased = skipped if aliased < 0 else aliased
        gain, length = -work[free, free], 1.0
        if free > size and work[size, size] == 0.0:  # not concave in log alpha: go uphill
            work[free, size], gain = math.copysign(1.0, totals[_SLOPE]), np.inf
        elif free > size:
            length = max(abs(work[free, size]) / 2, 1.0)
        for j in range(free):
            step[j] = work[free, j] / length
            estimates[j] += step[j]
        if gain < _DONE or 0.1 * promised < gain < _FLAT:
            diverges = gain > 0.1 * promised or skipped > aliased
            return DIVERGES if diverges else CONVERGED, aliased, log_determinant
        promised = gain
    return STUCK, aliased, log_determinant


@kernel
def fit_newton(
    kind: int,
    data: Any,
    start: np.ndarray,
    metric: np.ndarray,
    chosen: np.ndarray,
    coefficients: np.ndarray,
    covariances: np.ndarray,
) -> np.ndarray:
    """Fit each row of `chosen`, shape (subsets, columns). `data` is (design, rows, counts).

    Each subset's row of the result has its log-likelihood, that of the held rows, the trace (in
    `metric`) and the log determinant of the estimates' covariance, the number of aliased columns,
    how the fit ended, and alpha. `start` holds safe coefficients, and the mean count last.
    """
    n_columns = chosen.shape[1]
    results = np.zeros((len(chosen), 7))
    work, totals = np.empty((n_columns + 2, n_columns + 2)), np.empty(4)
    products, sums = np.zeros((n_columns + 2, n_columns + 1, LANES)), np.zeros((4, LANES))
    space = products, sums, work, totals, np.empty(n_columns + 1)
    positions_, estimates = np.empty(n_columns, np.intp), np.zeros(n_columns + 1)
    previous = np.zeros(n_columns)
    first_kind, warm = min(kind, POISSON), False
    for subset in range(len(chosen)):
        size = positions(chosen[subset], positions_)
        columns = positions_[:size]
        for attempt in range(0 if warm else 1, 2):
            for j in range(size):
                estimates[j] = start[columns[j]] if attempt else previous[columns[j]]
            end, aliased, log_determinant = _maximise(first_kind, data, columns, estimates, space)
            warm = end == CONVERGED and aliased == 0
            if warm:
                break
        for column in range(n_columns):
            previous[column] = 0.0
        for j in range(size):
            previous[columns[j]] = estimates[j]
        alpha, variance = totals[_SLOPE] / totals[_CURVATURE], 0.0
        if kind == NEGATIVE_BINOMIAL and alpha * start[-1] > _LEAST_ALPHA:
            estimates[size] = math.log(alpha)
            last, _, log_determinant = _maximise(kind, data, columns, estimates, space)
            end = STUCK if last == STUCK else end
            results[subset, 6] = alpha = math.exp(estimates[size])
            variance = -work[size, size] * alpha**2
            log_determinant += 2 * estimates[size]
        elif kind == NEGATIVE_BINOMIAL:  # no overdispersion, so the Poisson fit is the maximum
            variance = 2 / totals[_CURVATURE]
            log_determinant += math.log(variance)
        results[subset, 0], results[subset, 1] = totals[_LOGLIK], totals[_HELD_LOGLIK]
        results[subset, 2] = read_estimates(work, columns, metric, covariances[subset]) + variance
        results[subset, 3], results[subset, 4], results[subset, 5] = log_determinant, aliased, end
        for j in range(size):
            coefficients[subset, columns[j]] = estimates[j]
    return results
