"""Products of small matrices whose entries are lanes."""

from typing import Any

from mssr_stats.runtime import subroutine
from mssr_stats.runtime.lanes import lanes

Matrix = tuple[Any, int, int, int]
"""A lane array, the place of the matrix's first entry in it, and the steps down and across."""


@subroutine
def multiply(
    out: Matrix, left: Matrix, right: Matrix, sizes: tuple[int, int, int], upper: bool
) -> None:
    """Write the product of `left` (rows, inner) and `right` (inner, columns), two by two.

    `sizes` are those three. With `upper`, most of what lies below the diagonal is left out.
    """
    (c, c_first, c_down, c_across), (n_rows, n_inner, n_columns) = out, sizes
    (a, a_first, a_down, a_across), (b, b_first, b_down, b_across) = left, right
    for i in range(0, n_rows, 2):
        below = i + 1 < n_rows
        for j in range(i * upper, n_columns, 2):
            beside, at, to = j + 1 < n_columns, a_first + i * a_down, b_first + j * b_across
            w = x = y = z = lanes(0.0)
            for _ in range(n_inner):
                top, bottom = a[at], a[at + below * a_down]
                first, second = b[to], b[to + beside * b_across]
                w, x, y, z = (
                    w + top * first,
                    x + top * second,
                    y + bottom * first,
                    z + bottom * second,
                )
                at, to = at + a_across, to + b_down
            at, down, across = (
                c_first + i * c_down + j * c_across,
                below * c_down,
                beside * c_across,
            )
            c[at], c[at + across], c[at + down], c[at + down + across] = w, x, y, z
