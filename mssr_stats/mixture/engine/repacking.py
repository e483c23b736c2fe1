"""Fits of many small tables, repacked as they converge so that no vector lane sits idle."""

from collections.abc import Sequence

import numpy as np

from mssr_stats.mixture.engine import em
from mssr_stats.mixture.engine.estep import EXPECT, MAXIMISE
from mssr_stats.mixture.engine.fits import NO_TILES, LaneFits, Rows, fit_fields, kernel_rule
from mssr_stats.mixture.engine.state import as_fit, layouts
from mssr_stats.runtime import checkpoint, kernel
from mssr_stats.runtime.lane_arrays import aligned_zeros
from mssr_stats.runtime.lanes import LANES, lanes, where

_FIRST_ROUND = 3  # iterations, after which most fits have finished
_FEW_ROWS = 3  # so few are quicker to finish than to regroup
_STEP = np.uint64(LANES)


class RepackedFits(LaneFits):
    """`LaneFits` of one family, with a table of its own in every lane."""

    def run_regrouped(self, rows: Rows, tol: float, max_iter: int, space: "Space") -> None:
        """Give exactly the results of `run`.

        Small tables need from one iteration to dozens, and eight in a row would all take as long
        as the slowest. So every few iterations the unconverged fits are packed together.
        """
        layout = self._arguments(self.values)[1:]
        counter = fit_fields(*self.sizes)["iterations"][0].start
        live, tiles, owners = space.values, space.tiles, space.owners
        rest = (NO_TILES, NO_TILES, (False, False, False))

        def iterate(values: np.ndarray, tiles: np.ndarray, budget: int) -> None:
            steps = (EXPECT | MAXIMISE, budget, max_iter, 1)
            em.iterate(values, *layout, self.rules, tiles, *rest, steps, tol)

        checkpoint()
        done = _FIRST_ROUND
        iterate(self.values, rows.tiles, done)
        left = _gather(self.values, rows.tiles, live, tiles, owners, counter, done)
        while left:
            n_rows = -(-left // LANES)
            budget = max_iter if n_rows <= _FEW_ROWS else 1 + done // 2
            iterate(live[:n_rows], tiles, budget)
            done += budget
            left = _regroup(self.values, live, tiles, owners, left, counter, done)
        em.assess(self.values, *layout, self.rules)


class Space:
    """Room for the unfinished fits of a batch like `fits`, and for their tables."""

    def __init__(self, fits: LaneFits, rows: Rows) -> None:
        self.values = aligned_zeros(*fits.values.shape)
        self.tiles = aligned_zeros(*rows.tiles.shape)
        self.owners = np.zeros(len(fits.values) * LANES, np.intp)


def best_start(parents: Sequence[RepackedFits], family: str) -> RepackedFits:
    """Return new fits of `family`, each at its table's best sound fit among `parents`."""
    fits = parents[0].copy()
    fits.rules[...] = kernel_rule(family, *fits.sizes)
    for parent in parents[1:]:
        _keep_better(fits.values, parent.values, layouts(*fits.sizes)[0])
    fits["iterations"][...] = 0
    fits.restart()
    return fits


@kernel
def _keep_better(values: np.ndarray, others: np.ndarray, layout: np.ndarray) -> None:
    """Take the parameters of the sound lanes of `others` that fit better."""
    for row in range(len(values)):
        own, other = as_fit(values, row, layout), as_fit(others, row, layout)
        n_components, q, d = own.coefficients.shape
        bar = where(own.spurious[0] > 0.0, lanes(-np.inf), own.loglik[0] + 1e-9)
        better = (other.spurious[0] <= 0.0) & (other.loglik[0] > bar)
        own.loglik[0] = where(better, other.loglik[0], own.loglik[0])
        own.spurious[0] = where(better, 0.0, own.spurious[0])
        for i in range(1 + n_components * (2 + d * (q + d + 1))):  # the parameters form one run
            own.weights[i] = where(better, other.weights[i], own.weights[i])


@kernel(inline="always")
def _move(source: np.ndarray, place: int, target: np.ndarray, new_place: int) -> None:
    """Copy one lane between matrices of packed numbers; lanes are counted through the rows."""
    old, new = source[place // LANES], target[new_place // LANES]
    i, j = np.uint64(place % LANES), np.uint64(new_place % LANES)
    for _ in range(source.shape[1] // LANES):
        new[j] = old[i]
        i, j = i + _STEP, j + _STEP


@kernel
def _gather(
    values: np.ndarray,
    tables: np.ndarray,
    live: np.ndarray,
    tiles: np.ndarray,
    owners: np.ndarray,
    counter: int,
    done: int,
) -> int:
    """Copy the fits that have made `done` iterations to the front of `live`, and count them."""
    source, target = tables.reshape(len(tables), -1), tiles.reshape(len(tiles), -1)
    left = 0
    for place in range(len(owners)):
        if values[place // LANES, counter + place % LANES] == done:
            owners[left] = place
            left += 1
    for place in range(-(-left // LANES) * LANES):  # the last fit fills up its row
        _move(values, owners[min(place, left - 1)], live, place)
        _move(source, owners[min(place, left - 1)], target, place)
    return left


@kernel
def _regroup(
    values: np.ndarray,
    live: np.ndarray,
    tiles: np.ndarray,
    owners: np.ndarray,
    left: int,
    counter: int,
    done: int,
) -> int:
    """Return to `values` the fits that stopped short of `done` iterations, and close the gaps.

    The first `left` lanes are in use. Returns how many still are.
    """
    tables = tiles.reshape(len(tiles), -1)
    for place in range(left - 1, -1, -1):
        if live[place // LANES, counter + place % LANES] < done:
            _move(live, place, values, owners[place])
            left -= 1
            if place < left:
                _move(live, left, live, place)
                _move(tables, left, tables, place)
                owners[place] = owners[left]
    return left
