"""Least squares for many subsets of columns, from one matrix of cross-products."""

import numpy as np

from mssr_stats.regression.sweep import positions, read_estimates, sweep
from mssr_stats.runtime import kernel


@kernel
def fit_least_squares(
    gram: np.ndarray,
    held: np.ndarray,
    metric: np.ndarray,
    chosen: np.ndarray,
    coefficients: np.ndarray,
    covariances: np.ndarray,
) -> np.ndarray:
    """Regress the last column of `gram` on each row of `chosen`, shape (subsets, columns).

    Each subset's row of the result has its residual sum of squares, that sum on the rows whose
    cross-products are `held`, the trace (in `metric`) and the log determinant of the inverse of
    X'X, and the number of aliased columns. `held` and each of `covariances` may be empty.
    """
    n_columns = chosen.shape[1]
    results = np.zeros((len(chosen), 5))
    work, diagonal = np.empty((n_columns + 1, n_columns + 1)), np.empty(n_columns)
    columns = np.empty(n_columns + 1, np.intp)
    for subset in range(len(chosen)):
        size = positions(chosen[subset], columns)
        columns[size] = n_columns
        for i in range(size + 1):
            for j in range(size + 1):
                work[i, j] = gram[columns[i], columns[j]]
        results[subset, 3], results[subset, 4] = sweep(work, size, diagonal)
        results[subset, 0] = work[size, size]
        results[subset, 2] = read_estimates(work, columns[:size], metric, covariances[subset])
        for i in range(size):
            coefficients[subset, columns[i]] = work[size, i]
        work[size, size] = -1.0  # the last row now gives minus the residual
        for i in range(size + 1 if held.size else 0):
            for j in range(size + 1):
                results[subset, 1] += work[size, i] * held[columns[i], columns[j]] * work[size, j]
    return results
