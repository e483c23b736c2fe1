"""A table as countable observations, to be dealt to folds or drawn at random."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from mssr_stats.mixture.data import ModelData
from mssr_stats.mixture.table import Table

_URN = 10**9  # NumPy draws without replacement from fewer observations than this
_ATTEMPTS = 50


@dataclass(frozen=True)
class Observations:
    """A table's distinct rows in sorted order, and the number of observations behind each.

    A random draw therefore depends neither on the order of the rows nor on whether repeats come
    as rows or as frequency weights. Under survey weights each row is one observation. Where
    rows come in groups, the groups are the observations, and `counts` has an entry for each.
    """

    table: Table
    counts: np.ndarray

    @classmethod
    def of(cls, data: ModelData) -> "Observations":
        """Return the observations of the rows used in a fit."""
        table = data.table.take(np.flatnonzero(data.table.weights))
        if table.groups is not None:
            counts = np.round(table.unit_weights).clip(1) ** (not data.survey)
            return cls(table, counts.astype(np.int64))
        values = np.hstack(table.row_arrays)
        values[np.isnan(values)] = np.inf
        order = np.lexsort([table.weights, *values.T[::-1]])
        if data.survey and np.ptp(table.weights) > 1e-12:
            return cls(table.take(order), np.ones(len(order), np.int64))
        values = values[order]
        first = np.flatnonzero(np.r_[True, (values[1:] != values[:-1]).any(axis=1)])
        weights = np.add.reduceat(table.weights[order], first)
        return cls(table.take(order[first], weights), np.round(weights).clip(1).astype(np.int64))

    @property
    def size(self) -> int:
        """The number of observations."""
        return int(self.counts.sum())

    def weights(self, counts: np.ndarray) -> np.ndarray:
        """Return the row weights of so many observations from each row."""
        return (counts * (self.table.unit_weights / self.counts))[..., self.table.units.of_row]

    def take(self, counts: np.ndarray) -> "Observations":
        """Return so many observations from each row, without the rows that have none."""
        rows = np.flatnonzero(counts[self.table.units.of_row])
        return Observations(self.sample(counts).take(rows), counts[counts > 0])

    def sample(self, counts: np.ndarray) -> Table:
        """Return the table of so many observations from each row."""
        return replace(self.table, weights=self.weights(counts))


def without_replacement(counts: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """Draw `size` of the counted observations, and return how many come from each row."""
    if counts.sum() >= _URN:
        return rng.binomial(counts, size / counts.sum())
    return rng.multivariate_hypergeometric(counts, size)


def estimable(draw: Callable[[], list[Table]], what: str) -> list[Table]:
    """Return the first of repeated draws in which every table determines every coefficient."""
    for _ in range(_ATTEMPTS):
        tables = draw()
        if all(map(_determined, tables)):
            return tables
    raise ValueError(
        f"{what} leaves too few rows to estimate every term, such as a factor's rare level or a "
        "column that is nearly all missing. Merge rare levels, or leave the term out."
    )


def _determined(table: Table) -> bool:
    used = table.weights > 0
    for design in (table.predictors, table.covariates):
        if design is not None:
            slopes = design[used, 1:] - design[used][:1, 1:]
            sizes = np.abs(slopes).max(axis=0, initial=0)
            if not sizes.all() or np.linalg.matrix_rank(slopes / sizes, rtol=1e-9) < len(sizes):
                return False
    low, high = (
        extreme.reduce(table.response, axis=0, where=used[:, None], initial=np.nan)
        for extreme in (np.fmin, np.fmax)
    )
    return "trials" in table.extras or bool(np.all(high - low + table.steps > 0))
