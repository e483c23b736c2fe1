"""EM for one Gaussian response whose rows come in groups, from each group's cross-products.

A group's log density and its part in least squares depend only on its sums of x x', x y and y^2.
So an iteration costs the same however many rows a group has.
"""

import math

import numpy as np

from mssr_stats.mixture.parts.regression_kernels import newton_step
from mssr_stats.runtime import kernel


@kernel(fastmath=True)
def _expect(
    sums: np.ndarray,
    weights: np.ndarray,
    coefficients: np.ndarray,
    variances: np.ndarray,
    shares: np.ndarray,
    owned: np.ndarray,
) -> float:
    """Write each group's weight in each component, and return the log-likelihood's moving part."""
    (n_components, q), n_groups, loglik = coefficients.shape, len(weights), 0.0
    for k in range(n_components):
        own, log_share, log_sd = (
            owned[k],
            math.log(max(shares[k], 1e-300)),
            math.log(variances[k]) / 2,
        )
        for g in range(n_groups):
            own[g] = log_share - log_sd * sums[q + 1, q + 1, g]
        for i in range(q + 1):
            for j in range(i, q + 1):  # the terms of (y - x'b)^2
                factor = (coefficients[k, i] if i < q else -1.0) * (
                    coefficients[k, j] if j < q else -1.0
                )
                factor *= (0.5 if i == j else 1.0) / variances[k]
                for g in range(n_groups):
                    own[g] -= factor * sums[i, j, g]
    for g in range(n_groups):
        top, total = owned[0, g], 0.0
        for k in range(n_components):
            top = max(top, owned[k, g])
        for k in range(n_components):
            owned[k, g] = math.exp(owned[k, g] - top) if owned[k, g] > top - 50 else 0.0
            total += owned[k, g]
        loglik += weights[g] * (top + math.log(total))
        for k in range(n_components):
            owned[k, g] *= weights[g] / total
    return loglik


@kernel(fastmath=True)
def _totals(sums: np.ndarray, owned: np.ndarray, totals: np.ndarray) -> float:
    """Write one component's weighted totals of the groups' sums, and return its weight."""
    weight = 0.0
    for i in range(len(sums)):
        for j in range(i, len(sums)):
            total = 0.0
            for g in range(len(owned)):
                total += owned[g] * sums[i, j, g]
            totals[i, j] = totals[j, i] = total
    for g in range(len(owned)):
        weight += owned[g]
    return weight


@kernel
def iterate_groups(
    sums: np.ndarray,
    weights: np.ndarray,
    fit: tuple[np.ndarray, np.ndarray, np.ndarray],
    rules: tuple[int, bool, float],
    gain: float,
    limit: int,
) -> tuple[int, bool]:
    """Run one fit in place until it gains under `gain`; return its iterations and convergence.

    Args:
        sums: Each group's cross-products of (design, response), and in the last place of the
            diagonal its number of rows: the upper half of shape (q + 2, q + 2, groups).
        fit: The coefficients (K, q), the variances and the mixing weights.
        rules: The number of terms that are not shared, whether the variances are equal, and their
            floor.
    """
    (coefficients, variances, shares), (n_free, equal, floor) = fit, rules
    (k, q), previous, whole = coefficients.shape, -np.inf, weights.sum()
    owned, totals = np.empty((k, len(weights))), np.empty((k, q + 2, q + 2))
    systems, squares = np.empty((k, q, q + 1)), np.empty(k)
    for done in range(limit):
        loglik = _expect(sums, weights, coefficients, variances, shares, owned)
        if not abs(loglik - previous) > gain:
            return done, True
        previous, all_squares, all_rows = loglik, 0.0, 0.0
        for c in range(k):
            shares[c] = _totals(sums, owned[c], totals[c]) / whole
            for i in range(q):
                score = totals[c, i, q]
                for j in range(q):
                    score -= totals[c, i, j] * coefficients[c, j]
                    ridge = 1e-10 * totals[c, -1, -1] * (i == j)
                    systems[c, i, j] = (totals[c, i, j] + ridge) / variances[c]
                systems[c, i, q] = score / variances[c]
        step = newton_step(systems, n_free)
        for c in range(k):
            for i in range(q):
                coefficients[c, i] += step[c, i]
            squares[c] = totals[c, q, q]
            for i in range(q):
                squares[c] -= 2 * coefficients[c, i] * totals[c, i, q]
                for j in range(q):
                    squares[c] += coefficients[c, i] * totals[c, i, j] * coefficients[c, j]
            all_squares, all_rows = all_squares + squares[c], all_rows + totals[c, -1, -1]
        for c in range(k):
            own = all_squares / all_rows if equal else squares[c] / (totals[c, -1, -1] + 1e-300)
            variances[c] = max(own, floor)
    return limit, False
