"""A table as the quick kernel takes it."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mssr_stats.mixture.engine.products import CHUNK, SPAN
from mssr_stats.mixture.engine.quick import hasten, quick_layout
from mssr_stats.mixture.families import IDENTITY
from mssr_stats.runtime import checkpoint
from mssr_stats.runtime.lane_arrays import aligned_zeros
from mssr_stats.runtime.lanes import LANES, TILE

_CALL_COST = 4e9  # multiplications in one kernel call: a fraction of a second


class _View(NamedTuple):
    """The `rows` of `hasten`."""

    table: np.ndarray
    pairs: np.ndarray
    frame: np.ndarray
    n: float
    constant: float
    noise: float


def _singles(*shape: int) -> np.ndarray:
    return aligned_zeros(*shape[:-1], shape[-1] // 2).view(np.float32)


def _holes(gaps: np.ndarray) -> np.ndarray:
    """Describe each row's gaps (n, d) as `Gaps` does. A run of like rows is one pattern."""
    counts, changes = gaps.sum(axis=1), np.r_[0, (gaps[1:] != gaps[:-1]).any(axis=1)]
    places = 1 + np.argsort(~gaps, axis=1, kind="stable")[:, : counts.max()]
    return np.column_stack([counts, np.cumsum(changes), places]).astype(np.int32, order="C")


class QuickRows:
    """One table's pooled `tiles` (tiles, columns, TILE) of a plain mixture, above its `floor`.

    Attributes:
        missing: The share of the rows that lack each variable.
    """

    def __init__(self, tiles: np.ndarray, floor: np.ndarray) -> None:
        d, self.n = len(floor), float(tiles[:, 0].sum())
        self.tiles, self.floor, self.values = tiles, floor, tiles[:, 2 : 2 + d]
        self.holes, self.missing = None, np.zeros(d)
        if (gaps := np.isnan(self.values)).any():
            self.values = np.where(gaps, 0.0, self.values)
            self.missing = (gaps * tiles[:, :1]).sum(axis=(0, 2)) / self.n
            self.holes = _holes(gaps.swapaxes(1, 2).reshape(-1, d))

    @cached_property
    def _covariance(self) -> np.ndarray:
        covariance, cuts = np.diag(self.floor), range(256, len(self.tiles), 256)
        for weights, piece in zip(
            np.split(self.tiles[:, 0], cuts), np.split(self.values, cuts), strict=True
        ):
            columns = piece.swapaxes(0, 1).reshape(len(self.floor), -1)
            covariance += (columns * (weights.ravel() / self.n)) @ columns.T
        return covariance + 1e-10 * np.diag(np.diag(covariance))

    @cached_property
    def _diagonal(self) -> _View:
        """For the diagonal families, whose terms are the values and their squares."""
        values = range(2, 2 + len(self.floor))
        pairs = [(1, 1), *((1, j) for j in values), *((j, j) for j in values)]
        return self._view(np.diag(np.sqrt(np.diag(self._covariance))), np.array(pairs))

    @cached_property
    def _full(self) -> _View:
        """For the others. Whitening keeps correlated variables from cancelling, but mixes gaps."""
        pairs = np.ascontiguousarray(1 + np.column_stack(np.triu_indices(1 + len(self.floor))))
        if self.holes is not None:
            return self._diagonal._replace(pairs=pairs)
        return self._view(np.linalg.cholesky(self._covariance), pairs)

    def _view(self, frame: np.ndarray, pairs: np.ndarray) -> _View:
        d, scale = len(frame), np.linalg.norm(frame, axis=1)
        table = _singles(len(self.tiles), 2 + d, TILE)
        table[:, :2] = self.tiles[:, :2]
        table[:, 2:] = np.linalg.inv(frame / scale[:, None]) / scale @ self.values
        noise = self.tiles[0, -1, 0] if self.tiles.shape[1] > 2 + d else math.nan
        constant = self.n * self.missing @ np.log(scale * math.sqrt(2 * math.pi))
        return _View(table, pairs, frame, self.n, float(constant), float(noise))

    def run(
        self,
        arguments: tuple[np.ndarray, ...],
        rules: np.ndarray,
        k: int,
        switches: tuple[bool, bool],
        tol: float,
        limit: int,
    ) -> np.ndarray:
        """Iterate fits of `k` components, and mark the rows that need the exact kernel.

        `arguments` are the first four of `hasten`.
        """
        d, n_columns = len(self.floor), (k + 1) * (1 if switches[0] else LANES) + 1
        blurred, diagonal = np.zeros(len(rules), bool), rules[:, 2] == IDENTITY
        gaps = None
        if self.holes is not None:
            gaps = (self.holes, _singles(4, 1 + d, 1 + d, LANES), _singles(SPAN * TILE, LANES))
        for own in (diagonal, ~diagonal):
            if not own.any():
                continue
            view = self._diagonal if own is diagonal else self._full
            n_terms, pending = len(view.pairs), own.astype(np.intp)
            layout, size = quick_layout(k, d, n_terms)
            room = (
                _singles(min(n_terms + 3, CHUNK), SPAN + 1, TILE),
                _singles(n_columns, SPAN + 1, TILE),
                _singles(n_columns, TILE),
            )
            slopes = np.zeros(layout[1, 0], np.float32)
            lists = (slopes, np.zeros(n_columns, np.uintp), np.zeros(LANES + n_columns))
            cost = n_columns * len(self.tiles) * TILE * (2 * n_terms + 30) + 200 * k * d * n_terms
            steps = (max(int(_CALL_COST / cost), 1), int(limit))
            spaces = (
                *arguments,
                aligned_zeros(1, size),
                layout,
                rules,
                tuple(view),
                gaps,
                room,
                lists,
            )
            while pending.any():
                checkpoint()
                hasten(*spaces, switches, steps, float(tol), pending, blurred)
        return blurred
