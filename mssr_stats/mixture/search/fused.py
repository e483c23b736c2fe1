"""EM for a Gaussian part alone, whose whole iteration runs inside one kernel."""

from typing import Any

import numpy as np

from mssr_stats.mixture.engine.fits import NO_TILES, LaneFits, Rows, pack, pack_pooled, unpack
from mssr_stats.mixture.engine.quick_rows import QuickRows
from mssr_stats.mixture.parts.base import Estimates, select
from mssr_stats.mixture.parts.gaussian import Gaussian
from mssr_stats.mixture.parts.intervals import Intervals
from mssr_stats.mixture.table import Samples
from mssr_stats.runtime.lanes import LANES

FUSED = (Gaussian, Intervals)
"""The parts that can iterate here."""

_SCALARS = ("loglik", "entropy", "complexity", "previous", "iterations", "converged", "spurious")


class Fused:
    """B fits loaded into the engine with their samples.

    They stand eight to a row if they come in runs of eight of one family, and either fill the rows
    or have a sample each. Otherwise each fit pools a row's eight lanes.
    """

    def __init__(
        self, part: Gaussian, estimates: Estimates, shares: np.ndarray, samples: Samples
    ) -> None:
        self.part, self.estimates, self.samples = part, estimates, samples
        (self.count, self.n_shares), families = shares.shape, estimates["family"][:, 0]
        in_runs = np.all(families == families[::LANES].repeat(LANES)[: self.count])
        self.pooled = not in_runs or (len(samples) == 1 and self.count % LANES > 0)
        self.padding: Any = slice(None)
        if not self.pooled and self.count % LANES:
            self.padding = np.minimum(np.arange(-(-self.count // LANES) * LANES), self.count - 1)
        self.fits = part.load(select(estimates, self.padding), 1 if self.pooled else LANES)
        weights = np.zeros((self.count, self.fits.sizes[0] + 1))
        weights[:, : self.n_shares] = shares
        self.fits.write("weights", weights[self.padding])

    def start(self, partitions: np.ndarray, exact: bool) -> dict[str, Any]:
        """Make the first M-step, as `Fits.start` does."""
        rows, sweeps = self._rows(), self.part.sweeps(exact)
        in_rows = not self.pooled and len(self.samples) == 1 and self.part.engine is LaneFits
        if partitions.ndim == 2 and in_rows:  # a race, whose families share their partitions
            labels, places = partitions.astype(np.int16).reshape(-1, LANES, partitions.shape[1]), {}
            keys = zip(labels, self.estimates["unit"][::LANES, 0], strict=True)
            which = np.array(
                [places.setdefault((a.tobytes(), b.tobytes()), len(places)) for a, b in keys]
            )
            distinct = labels[np.unique(which, return_index=True)[1]].reshape(-1, labels.shape[2])
            self.fits.first_step(rows, self._owned(distinct, rows), sweeps, which)
        else:
            self.fits.m_step(rows, self._owned(partitions, rows), sweeps)
        return self._results()

    def _owned(self, partitions: np.ndarray, rows: Rows) -> np.ndarray:
        """Return each row's weight in each component, packed like the rows."""
        if partitions.ndim == 3:
            return self._pack(partitions) * rows.tiles[:, :, :1]
        members = self._pack(partitions[:, None]) == np.arange(self.n_shares)[:, None]
        return members * rows.tiles[:, :, :1]

    def run(
        self,
        course: dict[str, np.ndarray],
        ties: np.ndarray | None,
        tol: float,
        max_iter: int,
        precision: str,
        **settings: Any,
    ) -> dict[str, Any]:
        """Iterate from the fits' `course` so far, and return all that `Fits` keeps."""
        for name, values in course.items():
            self.fits.write(name, values[self.padding])
        offsets = NO_TILES if ties is None else self._pack(ties[None])
        rows = self._rows(skipping=ties is None)
        plain = type(self.part) is Gaussian and self.samples.table.predictors is None
        plain &= not (rows.incomplete and self.n_shares > self.fits.sizes[0])
        if precision != "exact" and plain and max_iter and ties is None and len(self.samples) == 1:
            settings |= {"quick": self._quick_rows(), "rough": precision == "rough"}
        self.fits.run(rows, tol, max_iter, offsets, **settings)
        found = {name: self._read(name)[:, 0] for name in _SCALARS}
        return self._results() | found | {"wins": self._read("wins")[:, : self.n_shares]}

    def posterior(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the responsibilities (B, shares, n) and the log densities (B, n)."""
        tiles = self.fits.posterior(self._rows())
        out = unpack(tiles, self.samples.weights.shape[1], self.pooled)[: self.count]
        return out[:, :-1], out[:, -1]

    def _quick_rows(self) -> QuickRows:
        part, samples = self.part, self.samples
        rows = samples.remember(part, lambda: part.prepare(samples))[0]
        floor = part.coordinates.floor
        return samples.remember((part, "quick"), lambda: QuickRows(rows.tiles[0], floor))

    def _read(self, name: str) -> np.ndarray:
        return self.fits.read(name, pooled=self.pooled)[: self.count]

    def _results(self) -> dict[str, Any]:
        estimates = self.part.unload(self.fits, self.estimates, self.pooled)
        return {"estimates": [estimates], "shares": self._read("weights")[:, : self.n_shares]}

    def _pack(self, values: np.ndarray) -> np.ndarray:
        """Lay out (1 or B, columns, n) like the rows."""
        if self.pooled:
            return pack_pooled(list(values.swapaxes(0, 1)))
        values = values.repeat(LANES, axis=0) if len(values) == 1 else values
        return pack(values.swapaxes(1, 2))

    def _rows(self, skipping: bool = False) -> Rows:
        """Return the packed samples; with `skipping`, perhaps without the rows of no weight."""
        part, samples, weights = self.part, self.samples, self.samples.weights
        longest = samples.remember(("drawn",), lambda: np.count_nonzero(weights, axis=1).max())
        skipping = skipping and longest < 0.8 * weights.shape[1] and len(samples.response) == 1
        if self.pooled and not skipping:
            return samples.remember(part, lambda: part.prepare(samples))[0]

        def packed() -> Rows:
            columns, about = part.engine_columns(samples)
            if skipping:
                drawn = np.argsort(weights == 0, axis=1, kind="stable")[:, :longest]
                rest = (column.ravel()[drawn] for column in columns[1:])
                columns = [np.take_along_axis(weights, drawn, 1), *rest]
            values = np.stack(np.broadcast_arrays(*columns), axis=1)
            return part.rows(self._pack(values), self.pooled, about)

        return samples.remember((part, self.pooled, skipping), packed)
