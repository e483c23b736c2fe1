"""The sweep operator, which solves and inverts the normal equations in one pass."""

import math

import numpy as np

from mssr_stats.runtime import kernel

ALIASED = 1e-11
"""A column is aliased if the earlier ones leave under this share of its sum of squares."""


@kernel(fastmath={"contract"})
def sweep(matrix: np.ndarray, size: int, diagonal: np.ndarray) -> tuple[float, int]:
    """Turn [[A, b], [b', c]] into [[-V, V b], [b' V, c - b' V b]], where V inverts A.

    A is the leading block of `size` columns, and `diagonal` is working space. An aliased column
    is set to zero. Return the log determinant of V, and the number of aliased columns.
    """
    log_determinant, aliased = 0.0, 0
    for k in range(size):
        diagonal[k] = matrix[k, k]
    for k in range(size):
        pivot, own = matrix[k, k], matrix[k]
        if not pivot > ALIASED * diagonal[k]:
            aliased += 1
            for j in range(size + 1):
                matrix[k, j] = matrix[j, k] = 0.0
            continue
        log_determinant -= math.log(pivot)
        for i in range(size + 1):
            if i != k:
                row = matrix[i]
                ratio = row[k] / pivot
                for j in range(size + 1):
                    row[j] -= ratio * own[j]
                row[k] = ratio
        for j in range(size + 1):
            own[j] /= pivot
        own[k] = -1.0 / pivot
    return log_determinant, aliased


@kernel
def positions(chosen: np.ndarray, columns: np.ndarray) -> int:
    """Write the positions of the chosen columns into `columns`, and return their number."""
    size = 0
    for column in range(len(chosen)):
        if chosen[column]:
            columns[size] = column
            size += 1
    return size


@kernel
def read_estimates(
    swept: np.ndarray, columns: np.ndarray, metric: np.ndarray, covariance: np.ndarray
) -> float:
    """Return the trace of `metric` times V. Copy V into `covariance`, unless that is empty."""
    trace = 0.0
    for i in range(len(columns)):
        for j in range(len(columns)):
            trace -= metric[columns[i], columns[j]] * swept[i, j]
            if covariance.size:
                covariance[columns[i], columns[j]] = -swept[i, j]
    return trace
