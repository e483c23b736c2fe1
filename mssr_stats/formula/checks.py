"""Columns that no model can use, and features of a column that a reader should be told of."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mssr_stats.formula.columns import Floats, listing, where

_BLOCK = 16384  # rows factorised at a time
_COLLINEAR = 1e-6  # a column is collinear if the others leave under this share of its spread


def check_columns(
    values: ArrayLike,
    names: Sequence[str],
    weights: ArrayLike | None = None,
    discrete: Sequence[bool] = (),
) -> None:
    """Raise a ValueError that names an infinite, constant or collinear column.

    NaN is a missing value, and rows of weight zero are ignored. With no more complete rows
    than columns any table is collinear, so that check is then left out. So it is for the
    columns marked `discrete`, which have no covariance.

    >>> check_columns([[1, 5], [2, 5], [4, 5]], ["a", "b"])
    Traceback (most recent call last):
    ValueError: Column 'b' is constant: it is 5 in all 3 rows, so its variance is zero. \
Remove it from the formula.
    """
    matrix = np.asarray(values, dtype=np.float64)
    matrix = matrix[:, None] if matrix.ndim == 1 else matrix
    counted = np.ones(len(matrix), dtype=bool) if weights is None else np.asarray(weights) > 0
    if counted.sum() < 2:
        rows = "1 sample (row)" if counted.any() else "no rows"
        raise ValueError(f"The data have {rows} to use, and a variance needs at least 2.")
    low = np.fmin.reduce(matrix, axis=0, where=counted[:, None], initial=np.nan)
    high = np.fmax.reduce(matrix, axis=0, where=counted[:, None], initial=np.nan)
    size = np.maximum(np.abs(low), np.abs(high))
    for j, name in enumerate(names):
        if np.isnan(size[j]):
            raise ValueError(f"Column {name!r} has no values. Remove it from the formula.")
        if np.isinf(size[j]):
            rows = where(np.isinf(matrix[:, j]), pd.RangeIndex(len(matrix)))
            raise ValueError(
                f"Column {name!r} is infinite in {rows}. Correct the value, or mark it as missing."
            )
        if high[j] - low[j] <= 4 * np.spacing(size[j]):
            n_rows = np.count_nonzero(counted & ~np.isnan(matrix[:, j]))
            raise ValueError(
                f"Column {name!r} is constant: it is {low[j]:g} in all {n_rows:,} rows, so its "
                "variance is zero. Remove it from the formula."
            )
    if any(discrete):
        kept = np.flatnonzero(np.logical_not(discrete))
        matrix, names, low, high = (
            matrix[:, kept],
            [names[int(j)] for j in kept],
            low[kept],
            high[kept],
        )
    rows_used = np.flatnonzero(counted & ~np.isnan(matrix).any(axis=1))
    if 1 < matrix.shape[1] < len(rows_used):
        _check_rank(matrix, rows_used, names, low, high)


def check_independent(matrix: Floats, names: Sequence[str]) -> None:
    """Refuse collinear columns where there is no intercept, so that a constant is a valid one."""
    triangle = np.asarray(np.linalg.qr(matrix, mode="r"))
    unexplained, size = np.abs(np.diag(triangle)), np.linalg.norm(triangle, axis=0)
    if len(dependent := np.flatnonzero(unexplained <= 1e-10 * size)):
        raise ValueError(
            f"Column {names[int(dependent[0])]!r} is zero, or collinear with the terms before it, "
            "and adds no information. Remove it from the formula."
        )


def _check_rank(
    matrix: Floats, rows: np.ndarray, names: Sequence[str], low: Floats, high: Floats
) -> None:
    """Find the first column that is a linear function of the earlier ones, by a blocked QR."""
    triangle = np.empty((0, matrix.shape[1] + 1))
    for start in range(0, len(rows), _BLOCK):
        block = (matrix[rows[start : start + _BLOCK]] - low) / (high - low)
        block = np.column_stack([np.ones(len(block)), block])
        triangle = np.asarray(np.linalg.qr(np.vstack([triangle, block]), mode="r"))
    triangle = triangle[1:, 1:]  # the factor of the centred columns
    spread = np.linalg.norm(triangle, axis=0)
    if (spread < 1e-12).any():
        return  # a column varies only in incomplete rows, so the complete ones prove nothing
    root_n = len(rows) ** 0.5
    rounding = np.spacing(np.maximum(np.abs(low), np.abs(high))) / (high - low) * root_n
    for j in range(1, len(spread)):
        slopes = np.abs(np.linalg.solve(triangle[:j, :j], triangle[:j, j]))
        noise = rounding[j] + slopes @ rounding[:j]
        unexplained = abs(triangle[j, j])
        if unexplained > max(_COLLINEAR * spread[j], noise):
            continue
        # Far outliers or far clusters also leave little unexplained, but not beside the spacing.
        spacing = np.diff(np.unique(matrix[rows[:: len(rows) // 1000 + 1], j])) / (high - low)[j]
        if (
            unexplained > noise
            and spacing.size
            and unexplained > 0.01 * np.median(spacing) * root_n
        ):
            continue
        partners = [names[int(i)] for i in np.flatnonzero(slopes * spread[:j] > 1e-4 * spread[j])]
        raise ValueError(
            f"Column {names[j]!r} is collinear with {listing(partners)}: it is a linear function "
            "of them and adds no information. Remove one of these from the formula."
        )


def identifier_note(name: str, distinct: Floats, counts: Floats) -> list[str]:
    """Return a sentence if a column looks like shuffled row numbers."""
    last = len(distinct) - 1
    if last >= 20 and counts.max() == 1 and np.ptp(distinct) < 1.5 * last and not any(distinct % 1):
        return [
            f"{name!r} has a different whole number in each row, nearly consecutive. If it is an "
            "identifier, remove it from the formula."
        ]
    return []
