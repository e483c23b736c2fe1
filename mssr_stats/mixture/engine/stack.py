"""Tables of one shape, such as bootstrap samples, laid out so that the engine fits them at once."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mssr_stats.mixture.engine.fits import Fits, Rows, pack, pack_pooled, unpack_pooled
from mssr_stats.runtime.lanes import LANES, TILE_ROWS


@dataclass(frozen=True)
class Stack:
    """B tables of n rows. Table b is lane b % 8 of row b // 8; a lone table fills all the lanes.

    Attributes:
        weights: The row weights, shape (B, n).
    """

    rows: Rows
    weights: np.ndarray

    @classmethod
    def of(cls, columns: Sequence[np.ndarray], incomplete: bool) -> "Stack":
        """Pack the engine's columns: the weights (B, n), then the others, each (B, n) or (n,)."""
        values = np.stack(np.broadcast_arrays(*columns), axis=1)
        return cls(Rows(_packed(values), len(values) == 1, incomplete), columns[0])

    @property
    def n_rows(self) -> int:
        """The rows of fits that the tables need."""
        return len(self.rows.tiles)

    def pack(self, values: np.ndarray) -> np.ndarray:
        """Lay out (B, columns, n) like the tables."""
        return _packed(values)

    def unpack(self, tiles: np.ndarray) -> np.ndarray:
        """Undo `pack`."""
        count, n = self.weights.shape
        if self.rows.pooled:
            return unpack_pooled(tiles, n).T[None]
        groups, n_tiles, width, _ = tiles.shape
        lanes = tiles.reshape(groups, n_tiles, width, TILE_ROWS, LANES).transpose(0, 4, 2, 1, 3)
        return lanes.reshape(groups * LANES, width, -1)[:count, :, :n]

    def read(self, fits: Fits, name: str) -> np.ndarray:
        """Return a copy of one part of each table's fit, shape (B, ...)."""
        part = np.moveaxis(fits[name], -1, 1).copy()
        return part.reshape(-1, *part.shape[2:])[: len(self.weights)]

    def keep(self, fits: Fits, other: Fits, where: np.ndarray) -> None:
        """Replace the fits of the tables marked by `where` (B,) with those of `other`."""
        marked = np.resize(where, (self.n_rows, 1, LANES))
        shape = (self.n_rows, -1, LANES)
        np.copyto(fits.values.reshape(shape), other.values.reshape(shape), where=marked)


def _packed(values: np.ndarray) -> np.ndarray:
    return pack_pooled(list(values[0])) if len(values) == 1 else pack(values.transpose(0, 2, 1))
