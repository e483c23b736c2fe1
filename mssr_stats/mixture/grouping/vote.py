"""How far a partition of the rows agrees with all the mixtures that were tried.

On a real table every shape is somewhat wrong, and the best score goes to the model that patches
that misfit best. Boundaries that models of different shapes draw alike are more often the classes'.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import entr

from mssr_stats.mixture.fitted import Mixture
from mssr_stats.mixture.table import Table

_MOST_ROWS = 2000


class Vote:
    """The mixtures with several components, as voters on partitions of a table's rows.

    A voter's weight is its likelihood for one typical row, exp(-SBC / 2N), over its effective
    number of components. So no lead in SBC, which grows with N, silences the others.
    """

    def __init__(self, table: Table, mixtures: Sequence[Mixture]) -> None:
        self._rows = table.take(slice(None, None, -(-len(table.weights) // _MOST_ROWS)))
        self._components: dict[int, np.ndarray] = {}
        self.voters = [one for one in mixtures if one.n_components > 1]
        costs = np.array(
            [one.criteria["SBC"] / (2 * one.n) + entr(one.shares).sum() for one in self.voters]
        )
        weights = np.exp(costs.min(initial=np.inf) - costs)
        self._weights = weights / weights.sum()

    def components(self, mixture: Mixture) -> np.ndarray:
        """Return the likeliest component of each of the rows that the vote sees."""
        if id(mixture) not in self._components:
            self._components[id(mixture)] = mixture.posterior(self._rows)[0].argmax(axis=1)
        return self._components[id(mixture)]

    def support(self, partitions: Sequence[np.ndarray]) -> np.ndarray:
        """Return each partition's mean adjusted Rand index with those of the voters."""
        if not (self.voters and partitions):
            return np.zeros(len(partitions))
        votes = [self.components(one) for one in self.voters]
        return adjusted_rand(partitions, votes) @ self._weights


def adjusted_rand(first: Sequence[np.ndarray], second: Sequence[np.ndarray]) -> np.ndarray:
    """Return Hubert and Arabie's index for every pair of partitions, one from each list.

    >>> halves, alternate = np.array([0, 0, 1, 1]), np.array([0, 1, 0, 1])
    >>> adjusted_rand([halves], [1 - halves, alternate]).round(2).tolist()
    [[1.0, -0.5]]
    """
    (left, left_starts), (right, right_starts) = _memberships(first), _memberships(second)
    together = np.add.reduceat(_pairs(left @ right.T), left_starts, axis=0)
    together = np.add.reduceat(together, right_starts, axis=1)
    in_left = np.add.reduceat(_pairs(left.sum(axis=1)), left_starts)[:, None]
    in_right = np.add.reduceat(_pairs(right.sum(axis=1)), right_starts)
    by_chance = in_left * in_right / _pairs(np.array(left.shape[1]))
    return (together - by_chance) / np.maximum((in_left + in_right) / 2 - by_chance, 1e-9)


def _memberships(partitions: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return an indicator for each set of each partition, and where each partition's begin."""
    blocks = [own == np.arange(own.min(), own.max() + 1)[:, None] for own in partitions]
    return np.vstack(blocks, dtype=np.float32), np.cumsum([0, *map(len, blocks[:-1])])


def _pairs(counts: np.ndarray) -> np.ndarray:
    return counts * (counts - 1.0).astype(float) / 2
