"""Observations as arrays, with co-located rows merged into sites."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from mssr_stats.geostat.data.space import extent, snap

SAME_SITE = 1e-9  # of the data's extent
_BESIDE, _AROUND = 0.02, 4  # a copied row lies within 2% of the distance to the 4th nearest site
_OBLIQUE = np.sqrt([0.2, 0.3, 0.5, 0.7, 1.1])
_RARE = 10  # a value that occurs in more rows than this is repeated by chance, not by copying


@dataclass(frozen=True)
class Sites:
    """The distinct locations of some rows, in an order that keeps neighbours together."""

    points: np.ndarray  # (n_sites, 3), or (n_sites, 5) with a time and a variable
    counts: np.ndarray  # (n_sites,) rows at each
    of_row: np.ndarray  # (n_rows,) the site of each row
    size: float  # the extent, or 1 for a single site

    @classmethod
    def of(cls, points: np.ndarray) -> Self:
        """Merge points that lie within `SAME_SITE` times their extent of each other."""
        size = extent(points[:, :4]) or 1.0
        given, points = points, _apart(points, size)
        # Copies go first: a thousand rows at one place would make half a million pairs.
        rounded = np.rint(points * (4 / (SAME_SITE * size)))
        order = np.lexsort(rounded.T[::-1])
        is_new = np.r_[True, np.diff(rounded[order], axis=0).any(axis=1)]
        first = order[is_new]
        of_row = np.empty(len(points), dtype=np.intp)
        of_row[order] = np.cumsum(is_new) - 1

        pairs = search_tree(points[first]).query_pairs(SAME_SITE * size, output_type="ndarray")
        if len(pairs):
            links = coo_array((np.ones(len(pairs)), pairs.T), shape=(len(first),) * 2)
            group = connected_components(links, directed=False)[1]
            first, of_row = first[np.unique(group, return_index=True)[1]], group[of_row]

        order = search_tree(snap(points[first], size)).indices
        of_row = np.argsort(order)[of_row]
        return cls(given[first[order]], np.bincount(of_row), of_row, size)

    def __len__(self) -> int:
        return len(self.points)

    @cached_property
    def variable(self) -> np.ndarray:
        """The number of each site's variable."""
        return variable_of(self.points)

    def under(self, points: np.ndarray) -> np.ndarray:
        """Return the site at each of some finite points, or -1."""
        points, reach = _apart(points, self.size), SAME_SITE * self.size
        # Few points pass a comparison along one oblique line, which is quicker than a search.
        line = _OBLIQUE[: points.shape[1]]
        marks, along = np.sort(_apart(self.points, self.size) @ line), points @ line
        nearest = marks.take(np.searchsorted(marks, along - 2 * reach), mode="clip")
        found, close = np.full(len(points), -1), np.abs(nearest - along) <= 2 * reach
        if close.any():
            gaps, sites = self._tree.query(points[close])
            found[close] = np.where(gaps <= reach, sites, -1)
        return found

    @cached_property
    def _tree(self) -> KDTree:
        return search_tree(_apart(self.points, self.size))

    def without_copies(self, values: np.ndarray) -> np.ndarray:
        """Return the rows, by site and value, but one only of those that share both.

        Merged tables also hold copies whose coordinates were rounded differently. They show as a
        rare value that recurs far nearer than the other sites lie.
        """
        rows = np.lexsort((values, self.of_row))
        rows = rows[np.r_[True, (np.diff(self.of_row[rows]) != 0) | (np.diff(values[rows]) != 0)]]
        _, kind, repeats = np.unique(values[rows], return_inverse=True, return_counts=True)
        suspects = np.flatnonzero((repeats[kind] > 1) & (repeats[kind] <= _RARE))
        if not len(suspects) or len(self) <= _AROUND:
            return rows
        site, kind = self.of_row[rows[suspects]], kind[suspects]
        gaps, near = self._tree.query(self._tree.data[site], _AROUND + 1)
        beside = (gaps < _BESIDE * gaps[:, -1:]) & (near < site[:, None])
        repeated = np.isin(kind[:, None] * len(self) + near, kind * len(self) + site)
        return np.delete(rows, suspects[(beside & repeated).any(axis=1)])

    def average(self, rows: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        """Return each site's mean of an array (n_rows, k); `weights` sum to 1 at each site."""
        n_rows = len(self.of_row)
        weights = 1 / self.counts[self.of_row] if weights is None else weights
        return csr_array((weights, (self.of_row, np.arange(n_rows))), (len(self), n_rows)) @ rows


def variable_of(points: np.ndarray) -> np.ndarray:
    """Return the number of each point's variable."""
    return points[:, 4].astype(np.intp) if points.shape[1] > 4 else np.zeros(len(points), np.intp)


def _apart(points: np.ndarray, size: float) -> np.ndarray:
    """Return points in which different variables lie far apart, whatever the units."""
    return points * [1, 1, 1, 1, size] if points.shape[1] > 4 else points


def search_tree(points: np.ndarray) -> KDTree:
    """Return a k-d tree of the kind that is quickest to build."""
    return KDTree(points, leafsize=16, balanced_tree=False)


@dataclass(frozen=True)
class TrendBasis:
    """A standardised, linearly independent version of the drift terms."""

    centre: np.ndarray
    scale: np.ndarray
    kept: np.ndarray  # indices of the independent columns
    combinations: np.ndarray  # (n_kept, p): every column in terms of the kept ones
    has_intercept: bool

    @classmethod
    def of(cls, drift: np.ndarray) -> Self:
        """Analyse a design matrix (n, p). An intercept is recognised in its first column."""
        has_intercept = drift.shape[1] > 0 and bool((drift[:, 0] == 1).all())
        centre = np.zeros(drift.shape[1])
        if has_intercept:
            centre[1:] = (drift[:, 1:].min(axis=0) + drift[:, 1:].max(axis=0)) / 2
        scale = np.abs(drift - centre).max(axis=0)
        scale[scale == 0] = 1
        triangle = np.asarray(np.linalg.qr((drift - centre) / scale, mode="r"))
        kept: list[int] = []
        for j in range(drift.shape[1]):
            singular = np.linalg.svd(triangle[:, [*kept, j]], compute_uv=False)
            if len(singular) > len(kept) and singular[-1] > 1e-10 * singular[0]:
                kept.append(j)
        combinations = np.linalg.pinv(triangle[:, kept]) @ triangle
        return cls(centre, scale, np.array(kept, dtype=np.intp), combinations, has_intercept)

    def standardize(self, drift: np.ndarray) -> np.ndarray:
        """Return the kept columns, standardised; NaN in rows whose trend the data leave open."""
        scaled = (drift - self.centre) / self.scale
        if len(self.kept) == drift.shape[1]:
            return scaled
        kept = scaled[:, self.kept]
        kept[np.abs(kept @ self.combinations - scaled).max(axis=1) > 1e-6] = np.nan
        return kept

    def to_original(self) -> np.ndarray:
        """Return the matrix (p, n_kept) that takes coefficients back to the design's columns."""
        matrix = np.diag(1 / self.scale)
        if self.has_intercept:
            matrix[0] -= self.centre / self.scale
        return matrix[:, self.kept]
