"""What missing values add to the quick E-step, which first takes them as zeros.

Given the rest of its row, a set of gaps is Gaussian, and its precision is their block H of the
component's. With g the gradient of the log density along them, their mean is H^-1 g, and
integrating them out adds (g' H^-1 g - log|H|) / 2. Rows of one pattern of gaps share H^-1. Here
the eight lanes hold eight columns of `sum_terms`, so the work grows only with the gaps there are.
"""

from typing import Any

import numpy as np

from mssr_stats.runtime import subroutine
from mssr_stats.runtime.lane_arrays import as_lanes
from mssr_stats.runtime.lanes import LANES, TILE, log, maximum, singles

Gaps = tuple[np.ndarray, np.ndarray, np.ndarray]
"""For each row, its number of gaps, its pattern, and their variables (from 1); then two spaces.

Those are for four matrices of the variables and the constant, and for a span of rows.
"""

_PRECISION, _INVERSE, _EXTRA, _VECTORS = range(4)


@subroutine
def _invert(space: Any, holes: np.ndarray, row: np.uintp) -> Any:
    """Invert the precision of a row's gaps by sweeping it, and return its log determinant."""
    m, total = holes[row, 0], singles(0.0)
    for a in range(m):
        for b in range(m):
            space[_INVERSE, a, b] = space[_PRECISION, holes[row, 2 + a], holes[row, 2 + b]]
    for a in range(m):
        pivot = maximum(space[_INVERSE, a, a], 1e-10)
        total, inverse, space[_INVERSE, a, a] = total + log(pivot), 1.0 / pivot, 1.0
        for b in range(m):
            space[_INVERSE, a, b] *= inverse
        for other in range(m):
            if other != a:
                factor, space[_INVERSE, other, a] = space[_INVERSE, other, a], 0.0
                for b in range(m):
                    space[_INVERSE, other, b] -= factor * space[_INVERSE, a, b]
    return total


@subroutine
def integrate_gaps(
    table: np.ndarray,
    pairs: np.ndarray,
    slopes: np.ndarray,
    sums: np.ndarray,
    columns: np.ndarray,
    shares: np.ndarray,
    gaps: Gaps,
    span: tuple[int, int, int],
    summing: bool,
) -> None:
    """Correct the log densities in `shares` or, if `summing`, add the gaps' parts to `sums`.

    `span` has the number of columns, the first tile and the number of tiles.
    """
    (holes, numbers, turned), (n_columns, start, n_tiles) = gaps, span
    space, by_row, p = as_lanes(numbers), as_lanes(turned), table.shape[1] - 1
    first, n_rows = start * TILE, n_tiles * TILE
    n_informing = 1 if len(pairs) == 2 * p - 1 else p  # in a diagonal family, only the constant
    skipped = 0
    while skipped < n_rows and holes[first + skipped, 0] == 0:  # complete rows come first
        skipped += 1
    for block in range(0, n_columns if skipped < n_rows else 0, LANES):
        width = min(LANES, n_columns - block)
        for i in range(p * p):
            space[i], space[_EXTRA * p * p + i] = 0.0, 0.0
        for lane in range(LANES):
            c = block + min(lane, width - 1)
            for f in range(len(pairs)):
                a, b, slope = (
                    pairs[f, 0] - 1,
                    pairs[f, 1] - 1,
                    slopes[columns[c] + np.uintp(f * LANES)],
                )
                numbers[_PRECISION, a, b, lane] -= slope
                numbers[_PRECISION, b, a, lane] -= slope
            for r in range(np.uintp(skipped), np.uintp(n_rows if summing and lane < width else 0)):
                turned[r, lane] = shares[c, r >> np.uintp(5), r & np.uintp(TILE - 1)]
        pattern, log_determinant = -1, singles(0.0)
        for r in range(skipped, n_rows):
            row = np.uintp(first + r)
            m, t, place = holes[row, 0], row >> np.uintp(5), row & np.uintp(TILE - 1)
            if holes[row, 1] != pattern:
                pattern, log_determinant = holes[row, 1], _invert(space, holes, row)
            for a in range(m):
                gradient, j = singles(0.0), holes[row, 2 + a]
                for i in range(n_informing):
                    gradient -= space[_PRECISION, j, i] * table[t, np.uintp(1 + i), place]
                space[_VECTORS, 0, a] = gradient
            change = 0.0 - log_determinant
            for a in range(m):
                mean = singles(0.0)
                for b in range(m):
                    mean += space[_INVERSE, a, b] * space[_VECTORS, 0, b]
                change += mean * space[_VECTORS, 0, a]
                space[_VECTORS, 1, a] = mean
            if not summing:
                by_row[r] = 0.5 * change
                continue
            for a in range(m):
                weighted, j = by_row[r] * space[_VECTORS, 1, a], holes[row, 2 + a]
                for i in range(n_informing):
                    space[_EXTRA, j, i] += weighted * table[t, np.uintp(1 + i), place]
                for b in range(a, m):
                    product = weighted * space[_VECTORS, 1, b] + by_row[r] * space[_INVERSE, a, b]
                    space[_EXTRA, j, holes[row, 2 + b]] += product
        for lane in range(width):
            c = block + lane
            for f in range(len(pairs) if summing else 0):
                a, b = pairs[f, 0] - 1, pairs[f, 1] - 1
                both = numbers[_EXTRA, a, b, lane] + (a != b) * numbers[_EXTRA, b, a, lane]
                sums[columns[c] + np.uintp(f * LANES)] += both
            for r in range(np.uintp(skipped), np.uintp(0 if summing else n_rows)):
                shares[c, r >> np.uintp(5), r & np.uintp(TILE - 1)] += turned[r, lane]
