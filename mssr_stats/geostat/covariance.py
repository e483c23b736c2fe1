"""The covariance between sites, in a form that compiled code can read.

A site is a row (x, y, z), or (x, y, z, time, variable). A covariance is a sum of structures. Each
is a correlation function of a stretched distance, times a sill for each pair of variables.

A correlation function is stored as a piecewise cubic in the *squared* distance, with the same
number of cells in every octave. The bits of a float are then the index of its cell, so a look-up
takes no root, exponential or Bessel function, and a model written by the user is as fast as any.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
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

Structures = tuple[np.ndarray, int, np.ndarray, float]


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
def _look_up(tables: np.ndarray, s: int, squared: float, bits: int) -> float:
    c, t = locate(squared, bits)
    return cubic(tables[s, c, 0], tables[s, c, 1], tables[s, c, 2], tables[s, c, 3], t)


@kernel
def add_covariances(
    structures: Structures, rows: np.ndarray, columns: np.ndarray, lower: bool, out: np.ndarray
) -> None:
    """Add to `out` (n, m) the covariances of stretched sites: `rows` (n, w) with `columns` (w, m).

    With `lower`, entries above the diagonal are skipped.
    """
    tables, bits, sills, product = structures
    rho = np.empty((len(tables), columns.shape[1]))
    for i in range(len(rows)):
        m, own = min(i + 1, rho.shape[1]) if lower else rho.shape[1], np.uint64(rows[i, -1])
        for s in range(len(tables)):
            x, y, z, t = rows[i, 4 * s], rows[i, 4 * s + 1], rows[i, 4 * s + 2], rows[i, 4 * s + 3]
            for j in range(m):  # apart from the look-ups, so that it is vectorised
                flat = (columns[4 * s, j] - x) ** 2 + (columns[4 * s + 1, j] - y) ** 2
                rho[s, j] = (
                    flat + (columns[4 * s + 2, j] - z) ** 2 + (columns[4 * s + 3, j] - t) ** 2
                )
            for j in range(m):
                rho[s, j] = _look_up(tables, s, rho[s, j], bits)
                other = np.uint64(columns[-1, j]) if sills.shape[1] > 1 else own
                out[i, j] += sills[s, own, other] * rho[s, j]
        for j in range(m if product else 0):
            out[i, j] += product * rho[0, j] * rho[1, j]


@kernel
def covariances_by_lane(structures: Structures, sites: np.ndarray, out: np.ndarray) -> None:
    """Fill the lower triangles of many small matrices, `out` (rows, k, lanes), one in each lane.

    `sites` (k + q, w, lanes) are stretched. The last row gets the sums over the last q.
    """
    tables, bits, sills, product = structures
    k, lanes = out.shape[1:]
    rho = np.empty((len(tables), lanes))
    for i in range(len(sites)):
        row = i if i < k else len(out) - 1
        for j in range(min(i + 1, k)):
            for s in range(len(tables)):
                for n in range(lanes):
                    rho[s, n] = (
                        (sites[i, 4 * s, n] - sites[j, 4 * s, n]) ** 2
                        + (sites[i, 4 * s + 1, n] - sites[j, 4 * s + 1, n]) ** 2
                        + (sites[i, 4 * s + 2, n] - sites[j, 4 * s + 2, n]) ** 2
                        + (sites[i, 4 * s + 3, n] - sites[j, 4 * s + 3, n]) ** 2
                    )
                for n in range(lanes):
                    rho[s, n] = _look_up(tables, s, rho[s, n], bits)
                fresh, sill = s == 0 and i <= k, sills[s, 0, 0]
                for n in range(lanes):
                    if sills.shape[1] > 1:
                        sill = sills[s, int(sites[i, -1, n]), int(sites[j, -1, n])]
                    out[row, j, n] = sill * rho[s, n] + (0.0 if fresh else out[row, j, n])
            for n in range(lanes if product else 0):
                out[row, j, n] += product * rho[0, n] * rho[1, n]


@dataclass(frozen=True)
class Covariance:
    """A model in the form that the solvers use. All its variances are shares of `sill`.

    `sites @ stretch` gives each site four coordinates for each structure, free of range and
    anisotropy, and then its variable. With rho_s the correlation of structure s at the distance
    in those coordinates, two observations of the variables a and b have the covariance

        sum_s sills[s, a, b] rho_s + product * rho_0 * rho_1

    Attributes:
        tables: The correlation functions, (n_structures, n_cells, 4), from `tabulate`.
        bits: Their resolution.
        stretch: Shape (3 or 5, 4 n_structures + 1).
        sills: Shape (n_structures, n_variables, n_variables).
        nugget: What an observation's own variance has in addition.
        sill: The unit of variance.
        product: For space and time, the sill of the product of the first two structures.
    """

    tables: np.ndarray
    bits: int
    stretch: np.ndarray
    sills: np.ndarray
    nugget: float
    sill: float = 1.0
    product: float = 0.0

    @classmethod
    def single(
        cls, table: np.ndarray, bits: int, axes: np.ndarray, partial_sill: float, nugget: float
    ) -> Covariance:
        """Return one structure of one variable, in space; `axes` (3, 3) stretches the lags."""
        stretch = np.hstack([axes, np.zeros((3, 2))])
        return cls(table[None], bits, stretch, np.full((1, 1, 1), partial_sill), nugget)

    @classmethod
    def of(cls, model: CovModel, length_unit: float = 1.0) -> Covariance:
        """Tabulate a GSTools model whose unit of length is `length_unit` units of the sites."""
        from gstools.tools.geometric import matrix_isometrize

        if not model.sill > 0:
            raise ValueError("The model's var and nugget are both 0. Give it a positive variance.")
        length = model.len_rescaled if model.len_scale > 0 else 1.0
        # A sum is taken apart because GSTools weighs its terms equally once var is below 1e-8.
        terms = [term for term in getattr(model, "models", [model]) if term.var > 0]

        def correlation(lag: np.ndarray) -> np.ndarray:
            parts = (term.var / model.var * term.correlation(lag * length) for term in terms)
            return sum(parts, np.zeros_like(lag))

        # Axes that the model lacks (the height, on a sphere) get its mean range.
        axes = np.eye(3) / np.prod(model.anis) ** (1 / model.dim)
        axes[: model.dim, : model.dim] = matrix_isometrize(model.dim, model.angles, model.anis).T
        shares = float(model.var / model.sill), float(model.nugget / model.sill)
        unit = cls.single(*_tabulate_closely(correlation), axes / (length * length_unit), *shares)
        return replace(unit, sill=float(model.sill))

    @property
    def structures(self) -> Structures:
        """The argument of `add_covariances`."""
        return self.tables, self.bits, self.sills, self.product

    @property
    def partial_sill(self) -> float:
        """The correlated share of the first variable's variance."""
        return float(self.sills[:, 0, 0].sum() + self.product)

    def between(self, sites: np.ndarray, supports: np.ndarray, lower: bool = False) -> np.ndarray:
        """Return the mean covariance, (n, m), of stretched sites (n, w) with supports (m, q, w)."""
        out = np.zeros((len(sites), len(supports)))
        for columns in np.ascontiguousarray(supports.transpose(1, 2, 0)):
            add_covariances(self.structures, np.ascontiguousarray(sites), columns, lower, out)
        return out / supports.shape[1] if supports.shape[1] > 1 else out

    def among(self, sites: np.ndarray, noise: np.ndarray | float) -> np.ndarray:
        """Return the lower triangle of stretched sites' matrix, with `noise` on its diagonal."""
        out = np.zeros((len(sites), len(sites)))
        out.flat[:: len(sites) + 1] = noise
        add_covariances(self.structures, sites, np.ascontiguousarray(sites.T), True, out)
        return out
