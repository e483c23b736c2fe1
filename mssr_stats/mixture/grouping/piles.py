"""Piles, such as zeros, as `cluster` reads them: values somewhere near, that were not measured.

A pile's exact value would make a group of its own. But where it lies still says which group its
rows belong to, and a plain gap would lose that.
"""

from dataclasses import replace

import numpy as np

from mssr_stats.mixture.table import Table

_LEAST_ROWS, _LEAST_SHARE, _TOWERING = 5, 0.02, 5.0
_SPREAD = 0.04  # of the rows: a smaller hidden pile tells little, and stays a gap
_NEAREST = 1.2  # times a pile's rows: so many of the nearest others set how far it is spread


def piles_of(table: Table) -> list[tuple[int, float, np.ndarray, np.ndarray]]:
    """Return each pile's column and value, and the values near it with their running shares.

    Besides the piles that were hidden, these are values that tower over their neighbours, as at
    the limit of one group among several. Each row must have the weight 1.
    """
    found, hidden = [], table.extras.get("hidden")
    for j in table.columns_of(""):
        own, values = table.recording(j), table.response[:, j]
        distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
        towering = np.zeros(len(counts), bool)
        tall = (counts >= max(_LEAST_ROWS, _LEAST_SHARE * len(values))) & (not own.rounded)
        for at in np.flatnonzero(tall & (distinct > own.floor) & (distinct < own.ceiling)):
            beside = np.r_[1, 1, counts[max(at - 3, 0) : at], counts[at + 1 : at + 4]]
            usual = np.sort(beside)[-2]  # the next value may be another group's pile
            towering[at] = counts[at] >= _TOWERING * usual and not own.censored
        piles = dict(zip(distinct[towering], counts[towering], strict=True))
        if hidden is not None:
            own_piles = hidden[np.isfinite(hidden[:, j]), j]
            counted = zip(*np.unique(own_piles, return_counts=True), strict=True)
            piles.update(pile for pile in counted if pile[1] >= _SPREAD * len(values))
        others = np.repeat(distinct[~towering], counts[~towering])
        for value, count in piles.items() if len(others) >= _LEAST_ROWS else ():
            distances = np.abs(others - value)
            reach = np.sort(distances)[min(int(_NEAREST * count) + 2, len(others) // 2)]
            beyond = (distances - distances.min()) / (reach - distances.min() or reach or 1.0)
            running = np.cumsum(weights := np.exp(-(beyond**2) / 2))
            found.append((int(j), float(value), others, (running - weights / 2) / running[-1]))
    return found


def spread(table: Table, rng: np.random.Generator) -> np.ndarray:
    """Return the response with the values on each pile drawn from those near it."""
    response, recorded = table.response.copy(), recorded_values(table)
    order = np.lexsort(recorded.T[::-1])  # so that the draws do not depend on the rows' order
    for j, value, near, shares in piles_of(table):
        rows = order[recorded[order, j] == value]
        drawn = np.searchsorted(shares, rng.random(len(rows))).clip(1, len(near) - 1)
        steps = near[drawn] - near[drawn - 1]
        usual = np.minimum(steps, np.median(steps)) * (not table.recording(j).rounded)
        response[rows, j] = near[drawn] - usual * rng.random(len(rows))
    return response


def stand_ins(table: Table) -> np.ndarray:
    """Return a row for each pile: its column, its value, and the median of the values near it."""
    rows = [
        (j, value, near[min(int(np.searchsorted(shares, 0.5)), len(near) - 1)])
        for j, value, near, shares in piles_of(table)
    ]
    return np.array(rows).reshape(-1, 3)


def placed(table: Table, stand_ins: np.ndarray) -> Table:
    """Return the table with its piles' `stand_ins`, by which rows are given to groups."""
    recorded, response = recorded_values(table), table.response.copy()
    for column, value, near in stand_ins:
        response[recorded[:, int(column)] == value, int(column)] = near
    return replace(table, response=response)


def recorded_values(table: Table) -> np.ndarray:
    """Return the response with its piles in place. Codes for missing stay gaps."""
    hidden = table.extras.get("hidden", np.nan)
    return np.where(np.isfinite(hidden), hidden, table.response)
