"""The folds of cross-validation."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from mssr_stats.formula.columns import Floats
from mssr_stats.regression.problem import Problem
from mssr_stats.runtime import require_memory


@dataclass(frozen=True)
class Folds:
    """A row belongs to one fold. The further copies of a weighted row go to the next folds.

    Attributes:
        first: Each row's own fold.
        copies: How often it occurs.
    """

    count: int
    first: np.ndarray
    copies: Floats

    @classmethod
    def of(cls, problem: Problem, count: int, seed: int) -> "Folds":
        """Deal the rows out in the order of the response, so that each fold spans its range."""
        rng, copies = np.random.default_rng(seed), problem.weights
        count = min(count, int(np.ceil(copies).sum()))
        require_memory(64.0 * count * len(copies), f"Having {count:,} folds", "Use cv=10.")
        # Sorting by the values first makes the folds independent of the order of the rows.
        order = np.lexsort(np.round(problem.standardised.T, 9))[rng.permutation(len(copies))]
        shares = problem.response / np.maximum(problem.trials, 1)
        order = order[np.argsort(shares[order], kind="stable")]
        dealt = np.ceil(copies[order]).astype(np.intp)
        first = np.empty(len(copies), np.intp)
        first[order] = (np.cumsum(dealt) - dealt) % count
        return cls(count, first, copies)

    def shares(self) -> Iterator[Floats]:
        """Yield, for each fold, the share of every row's copies that it holds."""
        rounds, rest = np.divmod(self.copies, self.count)
        for fold in range(self.count):
            held = rounds + np.clip(rest - (fold - self.first) % self.count, 0, 1)
            yield held / np.where(self.copies > 0, self.copies, 1)
