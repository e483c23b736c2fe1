"""Which of a row's values lie on piles. All components share the probabilities of those patterns.

Piles in several columns often coincide, so each joint pattern has a probability of its own. The
values on piles then count as missing, and can neither make a component nor widen one.
"""

from dataclasses import dataclass, replace

import numpy as np

from mssr_stats.mixture.table import Table

_ROUNDS = 100
_UNSEEN = 0.5  # rows, for a pattern that the fit did not see


@dataclass(frozen=True)
class PilePatterns:
    """The patterns of a table.

    Attributes:
        constants: The values that are piles only where they fill a whole row.
        patterns: A row for each pattern, with the piles' values, and infinities elsewhere.
        counts: The weight of each pattern's rows.
        rates: For each of `piles`, the share of each component of one fit that lies on it.
    """

    constants: tuple[float, ...]
    patterns: np.ndarray
    counts: np.ndarray
    rates: np.ndarray | None = None

    @classmethod
    def of(cls, table: Table, constants: tuple[float, ...]) -> "PilePatterns | None":
        """Return the patterns of a marked table, or None if it has no piles."""
        if "hidden" not in table.extras or not np.isfinite(table.extras["hidden"]).any():
            return None
        patterns, which = _distinct(table)
        counts = np.bincount(which, table.weights)
        return cls(constants, patterns[counts > 0], counts[counts > 0])

    @property
    def piles(self) -> list[tuple[int, float]]:
        """Each pile's column and value."""
        columns = enumerate(self.patterns.T)
        return [
            (j, value) for j, own in columns for value in np.unique(own[np.isfinite(own)]).tolist()
        ]

    def with_rates(self, table: Table, posterior: np.ndarray) -> "PilePatterns":
        """Estimate the `rates` by EM, given the rows' responsibilities from their other values.

        They only describe the components. A row with no other value says nothing about them.
        """
        rates = np.empty((len(self.piles), posterior.shape[1]))
        for own, (j, value) in zip(rates, self.piles, strict=True):
            piled = table.extras["hidden"][:, j] == value
            own[:] = self.share(j, value)
            for _ in range(_ROUNDS):
                on, off = (
                    chance
                    * (
                        (table.weights[rows] / (posterior[rows] @ chance + 1e-300))
                        @ posterior[rows]
                    )
                    for rows, chance in ((piled, own), (~piled, 1 - own))
                )
                before, own[:] = own.copy(), on / (on + off + 1e-300)
                if np.abs(own - before).max() < 1e-4:
                    break
        return replace(self, rates=rates)

    def scored(self, table: Table) -> Table:
        """Return marked rows with the log probability of each one's pattern, "pile_logs"."""
        known = dict(zip(map(np.ndarray.tobytes, self.patterns), self.counts, strict=True))
        patterns, which = _distinct(table)
        counts = np.array([known.get(pattern.tobytes(), _UNSEEN) for pattern in patterns])
        extras = table.extras | {"pile_logs": np.log(counts / self.counts.sum())[which]}
        return replace(table, extras=extras, pile_parameters=len(self.counts) - 1)

    def put_into(self, values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return simulated rows with random patterns of piles laid over them."""
        drawn = self.patterns[
            rng.choice(len(self.counts), len(values), p=self.counts / self.counts.sum())
        ]
        return np.where(np.isfinite(drawn), drawn, values)

    def expected(self, means: np.ndarray) -> np.ndarray:
        """Return expected values (n, d) that count the piles, from those of the other values."""
        piled, shares = np.isfinite(self.patterns), self.counts / self.counts.sum()
        return means * (1 - shares @ piled) + shares @ np.where(piled, self.patterns, 0.0)

    def share(self, column: int, value: float) -> float:
        """Return the share of the rows that lie on one column's pile."""
        return float(self.counts[self.patterns[:, column] == value].sum() / self.counts.sum())


def _distinct(table: Table) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct patterns, the first of which has no pile, and each row's."""
    hidden = table.extras.get("hidden", np.full(table.response.shape, np.nan))
    rows = np.isfinite(hidden).any(axis=1)
    own = np.where(np.isfinite(hidden[rows]), hidden[rows] + 0.0, np.inf)
    patterns, positions = np.unique(own, axis=0, return_inverse=True)
    which = np.zeros(len(rows), np.intp)
    which[rows] = 1 + positions.ravel()
    return np.vstack([np.full(hidden.shape[1], np.inf), patterns]), which
