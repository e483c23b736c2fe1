"""The EM engine as Python sees it: many fits of one size, eight to a row, run together.

The eight lanes of a row hold eight starts, eight pixels or eight bootstrap samples. For one fit
to a long table they hold the same parameters and take every eighth row each (`Rows.pooled`).
"""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from mssr_stats.mixture.engine import em
from mssr_stats.mixture.engine.gaps import informed_share
from mssr_stats.mixture.engine.state import fit_shapes, layouts
from mssr_stats.mixture.families import EQUAL, count_parameters, rules, scale_free, simplest
from mssr_stats.runtime import checkpoint, thread_map
from mssr_stats.runtime.lane_arrays import aligned_zeros
from mssr_stats.runtime.lanes import LANES, TILE, TILE_ROWS

IMPOSSIBLE = -1e100
"""The offset that keeps a row out of a component."""

SPURIOUS = {
    em.EMPTY: "a component is empty",
    em.TOO_SMALL: "a component has too few rows for its parameters",
    em.FLAT: "spurious maximum: a tiny, nearly flat component",
}
"""The status for each code in `Fits["spurious"]`."""

NO_TILES = np.zeros((0, 0, 0, TILE))
"""Stands for offsets, or a posterior, that are not wanted."""

_PARAMETERS = ("weights", "coefficients", "axes", "variances", "unit")
_CALL_COST = 5e7  # vector operations in one kernel call: a fraction of a second
_PART_TILES = 1024  # a longer pooled table is passed over in parts, on threads


def pack(columns: np.ndarray) -> np.ndarray:
    """Lay out (tables, rows, columns) as tiles, eight tables to a group; zeros fill the ends."""
    n_tables, n_rows, width = columns.shape
    groups, n_tiles = -(-n_tables // LANES), -(-n_rows // TILE_ROWS)
    padded = np.zeros((groups * LANES, n_tiles * TILE_ROWS, width), columns.dtype)
    padded[:n_tables, :n_rows] = columns
    tiles = aligned_zeros(groups, n_tiles, width, TILE_ROWS, LANES)
    tiles[...] = padded.reshape(groups, LANES, n_tiles, TILE_ROWS, width).transpose(0, 2, 4, 3, 1)
    return tiles.reshape(groups, n_tiles, width, TILE)


def pack_pooled(columns: Sequence[np.ndarray]) -> np.ndarray:
    """Lay out one table, given column by column, as tiles of consecutive rows."""
    n_rows = len(columns[0])
    whole, rest = divmod(n_rows, TILE)
    tiles = aligned_zeros(1, whole + (rest > 0), len(columns), TILE)
    for position, column in enumerate(columns):
        tiles[0, :whole, position] = column[: n_rows - rest].reshape(whole, TILE)
        tiles[0, whole:, position, :rest] = column[n_rows - rest :]
    return tiles


def unpack_pooled(tiles: np.ndarray, n_rows: int) -> np.ndarray:
    """Return the table (n_rows, columns) that `pack_pooled` would lay out as these tiles."""
    return tiles[0].transpose(0, 2, 1).reshape(-1, tiles.shape[2])[:n_rows]


def label_offsets(labels: np.ndarray, n_shares: int) -> np.ndarray:
    """Return offsets (..., n_shares) that tie each row to its label; -1 leaves a row free."""
    table = np.vstack([np.where(np.eye(n_shares), 0.0, IMPOSSIBLE), np.zeros(n_shares)])
    return table[labels]


@dataclass(frozen=True)
class Rows:
    """Packed data. The columns are weight, design, responses and, with noise, its log density.

    Row g of the fits reads group `g % len(tiles)`. NaN marks a missing response, if `incomplete`.
    """

    tiles: np.ndarray
    pooled: bool = False
    incomplete: bool = False


@dataclass(frozen=True)
class Parameters:
    """One mixture in the engine's form.

    `weights` has K + 1 entries, the last for noise, and `coefficients` is (K, q, d). Component
    k's covariance is F F', with F = diag(unit) axes[k] diag(sqrt(variances[k])).
    """

    weights: np.ndarray
    coefficients: np.ndarray
    axes: np.ndarray
    variances: np.ndarray
    unit: np.ndarray

    @property
    def factors(self) -> np.ndarray:
        """The matrices F, shape (K, d, d)."""
        return self.unit[:, None] * self.axes * np.sqrt(self.variances)[:, None, :]

    @property
    def covariances(self) -> np.ndarray:
        """The covariances, shape (K, d, d)."""
        return self.factors @ self.factors.transpose(0, 2, 1)


@lru_cache(maxsize=256)
def fit_parts(k: int, q: int, d: int) -> dict[str, tuple[slice, tuple[int, ...]]]:
    """Return where each part of a fit lies in its row, and its shape."""
    starts = layouts(k, q, d)[0][:, 0].tolist()
    return {
        name: (slice(start, start + math.prod(shape) * LANES), (-1, *shape, LANES))
        for start, (name, shape) in zip(starts, fit_shapes(k, q, d).items(), strict=True)
    }


@lru_cache(maxsize=4096)
def kernel_rule(family: str, k: int, q: int, d: int) -> tuple[int, ...]:
    """Return a family's three rules and its number of parameters."""
    return *rules(simplest(family, k)), count_parameters(family, k, d, q)


class Fits:
    """A row of eight fits for each entry of `families`, all with `n_components` components.

    `fits[name]` is a view, (rows, ..., 8), of the part that `state.fit_shapes` names.

    Args:
        floor: The least variance along each variable, positive.
        spread: Each variable's standard deviation, (d,) or (rows, d, 8).
        n_terms: The design's columns, which should be of about unit size.
    """

    def __init__(
        self,
        families: Sequence[str],
        n_components: int,
        floor: np.ndarray,
        spread: np.ndarray,
        n_terms: int = 1,
    ) -> None:
        self.sizes = (n_components, n_terms, len(floor))
        self.values = aligned_zeros(len(families), layouts(*self.sizes)[1])
        names = list(dict.fromkeys(families))
        which = np.array([names.index(family) for family in families])
        self.rules = np.array([kernel_rule(name, *self.sizes) for name in names], np.intp)[which]
        self.has_prior = False
        # In units of the floor's root the floor is the identity, and clipping variances is exact.
        free = np.array([scale_free(simplest(name, n_components)) for name in names])[which]
        unit_squared = np.where(free[:, None], floor, floor.max())[..., None]
        self["unit"][...] = np.sqrt(unit_squared)
        self["floor"][...] = floor[:, None] / unit_squared
        self["spread"][...] = spread[:, None] if spread.ndim == 1 else spread
        self["weights"][...] = 1.0
        self["axes"][...] = np.eye(len(floor))[..., None]
        self["variances"][...] = (self["spread"] ** 2 / unit_squared)[:, None]
        self.restart()

    def __getitem__(self, name: str) -> np.ndarray:
        span, shape = fit_parts(*self.sizes)[name]
        return self.values[:, span].reshape(shape)

    def restart(self) -> None:
        """Forget the last log-likelihood, as for new data."""
        self["previous"][...] = -np.inf

    def set_prior(self, rows: np.ndarray, count: np.ndarray) -> None:
        """Give every component pseudo-observations (fits, d + 1, q + d) worth `count` rows."""
        self["prior_rows"][...] = rows[..., None]
        self["prior_count"][...] = count[:, None, None]
        self.has_prior = True

    def load(self, parameters: Parameters) -> None:
        """Put the same parameters, of the same family and floor, into every lane."""
        for name in _PARAMETERS:
            self[name][...] = getattr(parameters, name)[..., None]
        self.restart()

    def parameters(self, lane: int = 0) -> list[Parameters]:
        """Return a copy of the parameters in one lane of each row."""
        parts = [self[name][..., lane].copy() for name in _PARAMETERS]
        return [Parameters(*row) for row in zip(*parts, strict=True)]

    def take(self, rows: np.ndarray, lanes: np.ndarray | None = None) -> "Fits":
        """Return a copy of some rows; with `lanes`, that lane of each fills all eight."""
        chosen = copy.copy(self)
        chosen.rules = self.rules[rows]
        chosen.values = aligned_zeros(len(rows), self.values.shape[1])
        if lanes is None:
            chosen.values[...] = self.values[rows]
        else:
            source = self.values.reshape(len(self.values), -1, LANES)[rows, :, lanes]
            chosen.values.reshape(len(rows), -1, LANES)[...] = source[..., None]
        return chosen

    def start(self, rows: Rows, offsets: np.ndarray, sweeps: int | None = None) -> None:
        """Make the first M-step of new fits, from packed log responsibilities."""
        sweeps = sweeps or 2 * self.sizes[2].bit_length()
        self._advance(rows, offsets, 0.0, 1, sweeps, 1, once=True)
        self["iterations"][...] = 0
        self.restart()

    def run(
        self,
        rows: Rows,
        tol: float,
        max_iter: int,
        offsets: np.ndarray = NO_TILES,
        n_jobs: int | None = 1,
        tick: Callable[[], object] | None = None,
    ) -> None:
        """Iterate until the log-likelihood gains under `tol` a row, then assess the fits.

        `max_iter` counts all iterations since the start. `offsets`, packed like the rows, are
        added to the log weights throughout. `tick` is called as the work goes on.
        """
        self._advance(rows, offsets, tol, max_iter, 1, n_jobs, tick=tick)
        wins, floored = self["wins"].copy(), self["floored"].copy()
        if self.has_prior:  # which forbids a collapse, so the floor is no sign of one
            self["floored"][...] = 0.0
        starved = self._discount_gaps(rows, offsets) if rows.incomplete else None
        em.assess(*self._arguments(self.values), self.rules)
        if starved is not None and not self.has_prior:
            self["spurious"][:, 0][starved] = em.TOO_SMALL
        self["wins"][...], self["floored"][...] = wins, floored

    def _discount_gaps(self, rows: Rows, offsets: np.ndarray) -> np.ndarray | None:
        """Cut the wins to the rows that inform; mark fits in which too few do for shared axes."""
        k, q, d = self.sizes
        if k == 1:
            return None
        enough = np.minimum(k * q + d, self["wins"][:, :k].sum(axis=1) / 2)
        scale = (self["spread"] / self["unit"])[:, None, :, None]
        whiteners = scale * self["axes"] / np.sqrt(self["variances"])[:, :, None]
        for row, shares in enumerate(self.posterior(rows, offsets)):
            tiles = rows.tiles[row % len(rows.tiles)]
            owned, missing = shares[:, :k] * tiles[:, :1], np.isnan(tiles[:, 1 + q : 1 + q + d])
            self["wins"][row, :k] *= informed_share(whiteners[row], owned, missing, rows.pooled)
        return (self["wins"][:, :k].sum(axis=1) < enough) & (self.rules[:, 2:3] == EQUAL)

    def posterior(self, rows: Rows, offsets: np.ndarray = NO_TILES) -> np.ndarray:
        """Return the responsibilities and then the log density, packed like the rows."""
        out = self._posterior_space(rows)
        self._call(self.values.copy(), self.rules, rows, rows.tiles, offsets, out, em.EXPECT)
        return out

    def step(self, rows: Rows, tol: float, max_iter: int, offsets: np.ndarray) -> np.ndarray:
        """Make one iteration of `run`, and return the posterior that its E-step found."""
        out, halves = self._posterior_space(rows), em.EXPECT | em.MAXIMISE
        arguments = (rows, rows.tiles, offsets, out, halves, (1, int(max_iter), 1), tol)
        self._call(self.values, self.rules, *arguments)
        return out

    def _posterior_space(self, rows: Rows) -> np.ndarray:
        k, q, d = self.sizes
        _, n_tiles, width, _ = rows.tiles.shape
        return aligned_zeros(len(self.values), n_tiles, k + width - q - d, TILE)

    def _arguments(self, values: np.ndarray) -> tuple[np.ndarray, ...]:
        fit_layout, _, work_layout, work_size = layouts(*self.sizes)
        return values, fit_layout, aligned_zeros(1, work_size), work_layout

    def _call(
        self,
        values: np.ndarray,
        rules: np.ndarray,
        rows: Rows,
        tiles: np.ndarray,
        offsets: np.ndarray,
        out: np.ndarray,
        halves: int,
        steps: tuple[int, int, int] = (1, 0, 1),
        tol: float = 0.0,
    ) -> bool:
        checkpoint()
        switches = (rows.pooled, rows.incomplete, self.has_prior)
        arguments = (*self._arguments(values), rules, tiles, offsets, out, switches)
        return bool(em.iterate(*arguments, (halves, *steps), float(tol)))

    def _advance(
        self,
        rows: Rows,
        offsets: np.ndarray,
        tol: float,
        limit: int,
        sweeps: int,
        n_jobs: int | None,
        once: bool = False,
        tick: Callable[[], object] | None = None,
    ) -> None:
        """Iterate in calls short enough for Ctrl-C, with a long table's E-step on threads."""
        k, q, d = self.sizes
        n_tiles = rows.tiles.shape[1]
        cost = k * (n_tiles * TILE_ROWS * ((q + d) ** 2 + 20) + 6 * d**3)
        in_parts = rows.pooled and n_tiles > _PART_TILES
        whole = len(rows.tiles) > 1 or len(offsets) > 1 or cost * len(self.values) < _CALL_COST / 50
        batch = len(self.values) if whole and not in_parts else 1
        budget = 1 if once or in_parts else max(int(_CALL_COST / (cost * batch)), 1)
        if len(rows.tiles) > 1:  # many small tables: finish each while it is in the cache
            budget = 1 if once else max(budget, 50)
        halves = em.MAXIMISE if in_parts else em.EXPECT | em.MAXIMISE
        steps = (budget, int(limit), sweeps)
        for first in range(0, len(self.values), batch):
            values, rules = self.values[first : first + batch], self.rules[first : first + batch]
            finished = False
            while not finished:
                if in_parts:
                    own = offsets[first % len(offsets)][None] if len(offsets) else offsets
                    self._expect_in_parts(values, rules, rows, own, n_jobs)
                arguments = (values, rules, rows, rows.tiles, offsets, NO_TILES, halves, steps, tol)
                finished = self._call(*arguments) or once
                if tick is not None:
                    tick()

    def _expect_in_parts(
        self,
        values: np.ndarray,
        rules: np.ndarray,
        rows: Rows,
        offsets: np.ndarray,
        n_jobs: int | None,
    ) -> None:
        parts = fit_parts(*self.sizes)
        sums = slice(parts["loglik"][0].start, parts["moments"][0].stop)

        def expect(span: slice) -> np.ndarray:
            own = aligned_zeros(*values.shape)
            own[...] = values
            self._call(own, rules, rows, rows.tiles[:, span], offsets[:, span], NO_TILES, em.EXPECT)
            return own[:, sums]

        n_tiles = rows.tiles.shape[1]
        length = -(-n_tiles // (2 * -(-n_tiles // (2 * _PART_TILES))))  # an even number of parts
        spans = [slice(start, start + length) for start in range(0, n_tiles, length)]
        values[:, sums] = sum(thread_map(expect, spans, n_jobs))
