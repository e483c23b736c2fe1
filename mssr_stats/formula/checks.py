"""Columns that no model can use, and features of a column that a reader should be told of."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mssr_stats.formula.columns import Floats, listing, where

_BLOCK = 16384  # rows factorised at a time
_COLLINEAR = 1e-6  # unexplained part of a column, in its own standard deviations


def check_columns(
    values: ArrayLike, names: Sequence[str], weights: ArrayLike | None = None
) -> None:
    """Raise a ValueError that names an infinite, constant or collinear column.

    NaN is a missing value, and rows of weight zero are ignored. With no more complete rows
    than columns any table is collinear, so that check is then left out.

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
    rows_used = np.flatnonzero(counted & ~np.isnan(matrix).any(axis=1))
    if 1 < matrix.shape[1] < len(rows_used):
        _check_rank(matrix, rows_used, names, low, high)


def _check_rank(
    matrix: Floats, rows: np.ndarray, names: Sequence[str], low: Floats, high: Floats
) -> None:
    """Find the first column that is a linear function of the earlier ones, by a blocked QR."""
    triangle = np.empty((0, matrix.shape[1] + 1))
    for start in range(0, len(rows), _BLOCK):
        block = (matrix[rows[start : start + _BLOCK]] - low) / (high - low)
        block = np.column_stack([np.ones(len(block)), block])
        triangle = np.linalg.qr(np.vstack([triangle, block]), mode="r")
    triangle = triangle[1:, 1:]  # the factor of the centred columns
    spread = np.linalg.norm(triangle, axis=0)
    if (spread < 1e-12).any():
        return  # a column varies only in incomplete rows, so the complete ones prove nothing
    rounding = np.spacing(np.maximum(np.abs(low), np.abs(high))) / (high - low) * len(rows) ** 0.5
    for j in range(1, len(spread)):
        slopes = np.abs(np.linalg.solve(triangle[:j, :j], triangle[:j, j]))
        noise = rounding[j] + slopes @ rounding[:j]
        if abs(triangle[j, j]) > max(_COLLINEAR * spread[j], noise):
            continue
        partners = [names[i] for i in np.flatnonzero(slopes * spread[:j] > 1e-4 * spread[j])]
        raise ValueError(
            f"Column {names[j]!r} is collinear with {listing(partners)}: it is a linear function "
            "of them and adds no information. Remove one of these from the formula."
        )


def column_notes(name: str, distinct: Floats, counts: Floats) -> list[str]:
    """Return sentences on a binary column, a ceiling, a floor or a pile at one value.

    A pile holds at least 5 rows and 2% of all, and is far more frequent than the values
    beside it. At either end of the range twice as frequent will do, since a tail should fall.
    """
    if len(distinct) == 2:
        return [
            f"{name!r} is binary ({distinct[0]:g} or {distinct[1]:g}), which no Gaussian "
            "describes; components may only reproduce its two values."
        ]
    notes, total, last = [], counts.sum(), len(distinct) - 1
    for i in np.flatnonzero(counts >= max(5, 0.02 * total)):
        beside = np.concatenate([counts[max(i - 5, 0) : i], counts[i + 1 : i + 6]])
        at_end = i in (0, last)
        if at_end:
            inner = 1 if i == 0 else last - 1
            apart = abs(distinct[i] - distinct[inner]) > np.ptp(np.delete(distinct, i))
            expected = (
                0.0 if apart else 1.5 * beside[:3].max() if i == 0 else 1.5 * beside[-3:].max()
            )
        else:
            expected = 3 * beside.max()
        if counts[i] < expected + 2 * np.sqrt(expected):
            continue
        what = "a pile"
        if at_end and expected and distinct[i] != 0:
            what = "a ceiling" if i else "a floor"
        code = " If it is a code for a missing value, mark it as missing." if not expected else ""
        notes.append(
            f"{name!r} has {what} at {distinct[i]:g}, with {counts[i] / total:.0%} of the rows; "
            f"a component may describe only that value.{code}"
        )
    return notes
