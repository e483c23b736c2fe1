"""Fits of many small tables, regrouped as they finish so that no lane waits for a slower one."""

import copy
import math
from collections.abc import Sequence

import numpy as np

from ..runtime import checkpoint, kernel
from . import em
from .engine import _NONE, Fits, Rows, _parts, _rule
from .grids import aligned_zeros
from .lanes import LANES

_FEW_ROWS = 3  # so few are quicker to finish than to regroup


class Crowd(Fits):
    """`Fits` of one family, with a table of its own in every lane."""

    def run_regrouped(self, rows: Rows, tol: float, max_iter: int, space: np.ndarray) -> None:
        """Give exactly the results of `run`, using `space`, an array like `rows.tiles`.

        Small tables need from one iteration to dozens, and eight in a row would all take as long
        as the slowest. So after each iteration the unfinished fits close ranks.
        """
        layout = self._arguments(self.values)[1:]
        counter = _parts(*self.sizes)["iterations"][0].start // LANES

        def iterate(values: np.ndarray, tiles: np.ndarray, budget: int) -> None:
            checkpoint()
            data = (self.rules, tiles, _NONE, _NONE, (False, False, False))
            em.iterate(values, *layout, *data, (em.EXPECT | em.MAXIMISE, budget, max_iter, 1), tol)

        done = 2
        iterate(self.values, rows.tiles, done)
        owners = np.flatnonzero(self["iterations"].ravel() == done)
        left = len(owners)
        live = aligned_zeros(-(-left // LANES), self.values.shape[1])
        _gather(_by_lane(self.values), owners, _by_lane(live))
        _gather(_by_lane(rows.tiles), owners, _by_lane(space))
        columns = [_by_lane(array) for array in (self.values, live, space)]
        while left:
            n_rows = -(-left // LANES)
            budget = max_iter if n_rows <= _FEW_ROWS else 1
            iterate(live[:n_rows], space, budget)
            done += budget
            left = _regroup(*columns, owners, left, counter, done)
        em.assess(self.values, *layout, self.rules)


def best_start(parents: Sequence[Crowd], family: str) -> Crowd:
    """Return new fits of `family`, each at its table's best sound fit among `parents`."""
    fits = copy.copy(parents[0])
    fits.rules = np.tile(np.array(_rule(family, *fits.sizes), np.intp), (len(fits.values), 1))
    fits.values = aligned_zeros(*fits.values.shape)
    merit = np.array([np.where(p["spurious"] > 0, -np.inf, p["loglik"]) for p in parents])
    best = (merit >= merit.max(axis=0) - 1e-9).argmax(axis=0)
    for position, parent in enumerate(parents):
        _take_lanes(_by_lane(parent.values), best == position, _by_lane(fits.values))
    fits["iterations"][...] = 0
    fits.restart()
    return fits


def _by_lane(array: np.ndarray) -> np.ndarray:
    """View packed fits or tiles as (rows, numbers, lanes)."""
    return array.reshape(len(array), math.prod(array.shape[1:]) // LANES, LANES)


@kernel
def _take_lanes(source: np.ndarray, chosen: np.ndarray, target: np.ndarray) -> None:
    for row in range(len(source)):
        for lane in range(LANES):
            for i in range(source.shape[1] if chosen[row, 0, lane] else 0):
                target[row, i, lane] = source[row, i, lane]


@kernel
def _gather(source: np.ndarray, places: np.ndarray, target: np.ndarray) -> None:
    """Copy the lanes at `places` to the front of `target`; the last one fills up its row."""
    for place in range(-(-len(places) // LANES) * LANES):
        row, lane = divmod(place, LANES)
        home, home_lane = divmod(places[min(place, len(places) - 1)], LANES)
        for i in range(source.shape[1]):
            target[row, i, lane] = source[home, i, home_lane]


@kernel
def _regroup(
    results: np.ndarray,
    live: np.ndarray,
    tiles: np.ndarray,
    owners: np.ndarray,
    left: int,
    counter: int,
    done: int,
) -> int:
    """Move the fits that stopped short of `done` iterations to `results`, and close the gaps.

    The first `left` lanes are in use. Returns how many still are.
    """
    for place in range(left - 1, -1, -1):
        row, lane = divmod(place, LANES)
        if live[row, counter, lane] < done:
            home, home_lane = divmod(owners[place], LANES)
            left -= 1
            last, last_lane = divmod(left, LANES)
            for i in range(live.shape[1]):
                results[home, i, home_lane] = live[row, i, lane]
                live[row, i, lane] = live[last, i, last_lane]
            for i in range(tiles.shape[1] if place < left else 0):
                tiles[row, i, lane] = tiles[last, i, last_lane]
            owners[place] = owners[left]
    return left
