"""Any GSTools model as a table that compiled code can read.

The correlation is stored as a piecewise cubic in the *squared* distance, with the same number of
cells in every octave. The bits of a float are then the index of its cell, so a look-up takes no
root, exponential or Bessel function, and a model written by the user is as fast as any other.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from mssr_stats.runtime import kernel

if TYPE_CHECKING:
    from gstools import CovModel

_LOWEST, _HIGHEST = -56, 32  # octaves of the squared distance; the table is constant beyond them
_NODES = np.array([0.0, 0.25, 0.75, 1.0])
_TO_COEFFICIENTS = np.linalg.inv(np.vander(_NODES, increasing=True)).T
_TOLERANCE = 1e-9
FIT_BITS = 5  # 32 cells an octave: good to about 1e-9 for the usual models
_MOST_BITS = 11


def _squared_lags(bits: int, fractions: np.ndarray) -> np.ndarray:
    """Return the squared distances at the given fractions of each cell, (n_cells, n_fractions)."""
    within = 1 + (np.arange(1 << bits)[:, None] + fractions) / (1 << bits)
    return (2.0 ** np.arange(_LOWEST, _HIGHEST)[:, None, None] * within).reshape(-1, len(fractions))


def tabulate(correlation: Callable[[np.ndarray], np.ndarray], bits: int = FIT_BITS) -> np.ndarray:
    """Return the cubics, (n_cells, 4), of `correlation(distance)` at `2**bits` cells an octave."""
    lags = np.sqrt(np.append(_squared_lags(bits, _NODES[:3]), 2.0**_HIGHEST))
    with np.errstate(all="ignore"):
        values = np.asarray(correlation(lags), dtype=float)
    if not np.isfinite(values).all():
        raise ValueError("The model's correlation is not finite at every distance.")
    at_nodes = np.column_stack([values[:-1].reshape(-1, 3), values[3::3]])
    cubics = (at_nodes - at_nodes[:, :1]) @ _TO_COEFFICIENTS
    cubics[:, 0] = at_nodes[:, 0]
    return np.vstack([[1.0, 0, 0, 0], cubics, [values[-1], 0, 0, 0]])


def _tabulate_closely(correlation: Callable[[np.ndarray], np.ndarray]) -> tuple[np.ndarray, int]:
    """Refine the table until it is right between its nodes; kinks and waves need more cells."""
    for bits in range(FIT_BITS + 1, _MOST_BITS + 1, 2):
        table = tabulate(correlation, bits)
        with np.errstate(all="ignore"):
            truth = correlation(np.sqrt(_squared_lags(bits, np.array([0.5])).ravel()))
        if np.abs(table[1:-1] @ 0.5 ** np.arange(4) - truth).max() < _TOLERANCE:
            break
    return table, bits


@kernel
def locate(squared: float, bits: int) -> tuple[np.uint64, float]:
    """Return the cell of a squared distance, and how far into the cell it lies (0 to 1)."""
    pattern = np.float64(squared).view(np.int64)
    shift = 52 - bits
    cell = (pattern >> shift) - ((1023 + _LOWEST) << bits) + 1
    cell = np.minimum(np.maximum(cell, 0), ((_HIGHEST - _LOWEST) << bits) + 1)
    return np.uint64(cell), ((pattern << bits) & ((1 << 52) - 1)) * 2.0**-52


@kernel
def cubic(a: float, b: float, c: float, d: float, t: float) -> float:
    """Return a + b t + c t^2 + d t^3."""
    return a + t * (b + t * (c + t * d))


@kernel
def add_correlations(
    table: np.ndarray, bits: int, rows: np.ndarray, columns: np.ndarray, out: np.ndarray
) -> None:
    """Add the correlations between points `rows` (n, 3) and `columns` (3, m) to `out` (n, m)."""
    for i in range(rows.shape[0]):
        x, y, z = rows[i, 0], rows[i, 1], rows[i, 2]
        for j in range(columns.shape[1]):
            squared = (columns[0, j] - x) ** 2 + (columns[1, j] - y) ** 2 + (columns[2, j] - z) ** 2
            c, t = locate(squared, bits)
            out[i, j] += cubic(table[c, 0], table[c, 1], table[c, 2], table[c, 3], t)


@dataclass(frozen=True)
class Covariance:
    """A model in the form the solvers use.

    Two different observations at points a and b have the covariance
    `sill * table(|(a - b) @ stretch|^2)`, and one observation has the variance
    `sill * (table(0) + nugget)`.
    """

    table: np.ndarray
    bits: int
    stretch: np.ndarray  # (3, 3): removes the range and the anisotropy
    sill: float
    nugget: float  # as a share of `sill`

    @classmethod
    def of(cls, model: CovModel, length_unit: float = 1.0) -> Covariance:
        """Tabulate a GSTools model whose unit of length is `length_unit` units of the points."""
        from gstools.tools.geometric import matrix_isometrize

        if not model.sill > 0:
            raise ValueError("The model's var and nugget are both 0. Give it a positive variance.")
        length = model.len_rescaled if model.len_scale > 0 else 1.0
        # A sum is taken apart because GSTools weighs its terms equally once var is below 1e-8.
        terms = [term for term in getattr(model, "models", [model]) if term.var > 0]

        def correlation(lag: np.ndarray) -> np.ndarray:
            parts = (term.var / model.var * term.correlation(lag * length) for term in terms)
            return sum(parts, np.zeros_like(lag))

        table, bits = _tabulate_closely(correlation)
        # Axes that the model lacks (the height, on a sphere) get its mean range.
        stretch = np.eye(3) / np.prod(model.anis) ** (1 / model.dim)
        stretch[: model.dim, : model.dim] = matrix_isometrize(model.dim, model.angles, model.anis).T
        return cls(
            table * (model.var / model.sill),
            bits,
            stretch / (length * length_unit),
            float(model.sill),
            float(model.nugget / model.sill),
        )

    @property
    def partial_sill(self) -> float:
        """The spatially correlated share of the sill."""
        return float(self.table[0, 0])

    def between(self, points: np.ndarray, supports: np.ndarray) -> np.ndarray:
        """Return the mean correlation of stretched points (n, 3) with supports (m, q, 3)."""
        out = np.zeros((len(points), len(supports)))
        for columns in np.ascontiguousarray(supports.transpose(1, 2, 0)):
            add_correlations(self.table, self.bits, np.ascontiguousarray(points), columns, out)
        if supports.shape[1] > 1:
            out /= supports.shape[1]
        return out
