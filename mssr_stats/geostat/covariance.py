"""The covariance between sites, in a form that compiled code can read.

A site is a row (x, y, z), or (x, y, z, time, variable). A covariance is a sum of structures. Each
is a correlation function of a stretched distance, times a sill for each pair of variables.

A correlation function is stored as a piecewise cubic in the *squared* distance, with the same
number of cells in every octave. The bits of a float are then the index of its cell, so a look-up
takes no root, exponential or Bessel function, and a model written by the user is as fast as any.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from mssr_stats.runtime import kernel

_LOWEST, _HIGHEST = -56, 32  # octaves of the squared distance; the table is constant beyond them
_NODES = np.array([0.0, 0.25, 0.75, 1.0])
_TO_COEFFICIENTS = np.linalg.inv(np.vander(_NODES, increasing=True)).T
_TOLERANCE = 1e-9
FIT_BITS = 5  # 32 cells an octave: good to about 1e-9 for the usual models
_MOST_BITS = 11
_POINTS = np.empty((0, 0))  # the spreads of sites that are no clusters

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


def bits_needed(correlation: Callable[[np.ndarray], np.ndarray]) -> int:
    """Refine a table until it is right between its nodes; kinks and waves need more cells."""
    for bits in range(FIT_BITS + 1, _MOST_BITS + 1, 2):
        with np.errstate(all="ignore"):
            truth = correlation(np.sqrt(_squared_lags(bits, np.array([0.5])).ravel()))
        middles = tabulate(correlation, bits)[1:-1] @ 0.5 ** np.arange(4)
        if np.abs(middles - truth).max() < _TOLERANCE:
            break
    return bits


def with_nugget(table: np.ndarray, share: float) -> np.ndarray:
    """Return a correlation function that drops by `share` at once, beyond the distance 0."""
    table = table * (1 - share)
    table[0, 0] = 1
    return table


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
def look_up(tables: np.ndarray, s: int, squared: float, bits: int) -> float:
    """Return the correlation of structure s at a squared distance."""
    c, t = locate(squared, bits)
    return cubic(tables[s, c, 0], tables[s, c, 1], tables[s, c, 2], tables[s, c, 3], t)


@kernel
def add_covariances(
    structures: Structures,
    rows: np.ndarray,
    columns: np.ndarray,
    lower: bool,
    spreads: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add to `out` (n, m) the covariances of stretched sites: `rows` (n, w) with `columns` (w, m).

    With `lower`, entries above the diagonal are skipped. If there are `spreads` (n_structures, m),
    each column stands for a cluster of sites with that mean squared distance from its centre,
    and with `lower` so does its row.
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
            for j in range(m if len(spreads) else 0):
                rho[s, j] += spreads[s, j] + (spreads[s, i] if lower else 0.0)
            for j in range(m):
                rho[s, j] = look_up(tables, s, rho[s, j], bits)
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
                    rho[s, n] = look_up(tables, s, rho[s, n], bits)
                fresh, sill = s == 0 and i <= k, sills[s, 0, 0]
                for n in range(lanes):
                    if sills.shape[1] > 1:
                        sill = sills[s, int(sites[i, -1, n]), int(sites[j, -1, n])]
                    out[row, j, n] = sill * rho[s, n] + (0.0 if fresh else out[row, j, n])
            for n in range(lanes if product else 0):
                out[row, j, n] += product * rho[0, n] * rho[1, n]


@dataclass(frozen=True)
class Covariance:
    """A model in the form that the solvers use, for variables divided by their `scales`.

    `place` gives each site four coordinates for each structure, free of range and anisotropy, and
    then its variable. With rho_s the correlation of structure s at the distance in those
    coordinates, two observations of the variables a and b have the covariance

        sum_s sills[s, a, b] rho_s + product * rho_0 * rho_1

    Attributes:
        tables: The correlation functions, (n_structures, n_cells, 4), from `tabulate`.
        bits: Their resolution.
        axes: Shape (n_structures, 4, 4): what each structure multiplies (x, y, z, time) by.
        sills: Shape (n_structures, n_variables, n_variables).
        nuggets: For each variable, what an observation's own variance has in addition.
        scales: Each variable's unit.
        product: For space and time, the sill of the product of the first two structures.
        shared_nugget: Whether the last structure is a nugget that co-located variables share.
    """

    tables: np.ndarray
    bits: int
    axes: np.ndarray
    sills: np.ndarray
    nuggets: np.ndarray
    scales: np.ndarray
    product: float = 0.0
    shared_nugget: bool = False

    @property
    def structures(self) -> Structures:
        """The first argument of the kernels."""
        return self.tables, self.bits, self.sills, self.product

    @property
    def partial_sills(self) -> np.ndarray:
        """Each variable's variance, but for its `nuggets`."""
        return self.sills.sum(axis=0).diagonal() + self.product

    @property
    def metric(self) -> np.ndarray:
        """The matrix (4, 4) that takes (x, y, z, time) to where near means closely correlated."""
        metric = self.axes[0].copy()
        metric[3, 3] = self.axes[:, 3, 3].max()
        return metric / np.linalg.norm(metric, 2)

    def place(self, sites: np.ndarray, smooth: bool = False) -> np.ndarray:
        """Return sites (..., 3 or 5) stretched. `smooth` targets share no nugget with any site."""
        width, last = sites.shape[-1], 4 * len(self.axes)
        stretch = np.zeros((5, last + 1))
        stretch[:4, :last], stretch[4, last] = np.hstack(list(self.axes)), 1
        placed = (sites.reshape(-1, width) @ stretch[:width]).reshape(*sites.shape[:-1], last + 1)
        if smooth and self.shared_nugget:
            placed[..., last - 1] += 1
        return placed

    def between(self, sites: np.ndarray, supports: np.ndarray) -> np.ndarray:
        """Return the mean covariance, (n, m), of stretched sites (n, w) with supports (m, q, w)."""
        (m, q, _), sites = supports.shape, np.ascontiguousarray(sites)
        if q > m > 0:  # few large supports, such as polygons
            return np.column_stack([self._against(sites, [s.T], q).mean(axis=1) for s in supports])
        out = self._against(sites, supports.transpose(1, 2, 0), m)
        return out / q if q > 1 else out

    def among(self, sites: np.ndarray, noise: np.ndarray | float) -> np.ndarray:
        """Return the lower triangle of stretched sites' matrix, with `noise` on its diagonal."""
        out = np.zeros((len(sites), len(sites)))
        out.flat[:: len(sites) + 1] = noise
        add_covariances(self.structures, sites, np.ascontiguousarray(sites.T), True, _POINTS, out)
        return out

    def _against(self, sites: np.ndarray, layers: Iterable[np.ndarray], m: int) -> np.ndarray:
        """Return the sum of the covariances with each layer of columns (w, m)."""
        out = np.zeros((len(sites), m))
        for layer in layers:
            add_covariances(self.structures, sites, np.array(layer, order="C"), False, _POINTS, out)
        return out
