"""The few variables in which groups stand furthest apart, for plots of tables that have many."""

import numpy as np
from scipy.special import logsumexp

_SHORTLIST = 40


def separating(values: np.ndarray, owned: np.ndarray, count: int) -> list[int]:
    """Return the positions of `count` columns that together separate the groups best.

    Columns join one at a time, each to lower most Bhattacharyya's bound on the rows that would be
    confused. So a column that only repeats another, or tells apart only groups that are already
    far apart, comes late. `owned` (n, groups) is each row's weight in each group.

    >>> noise = np.random.default_rng(0).normal(size=(90, 4))
    >>> groups = np.eye(3).repeat(30, axis=0)
    >>> separating(noise + groups @ [[0, 0, 0, 0], [0, 0, 0, 9], [0, 5, 0, 9]], groups, 2)
    [3, 1]
    """
    owned = owned[:, owned.sum(axis=0) > 1e-9]
    if owned.shape[1] < 2:
        return list(range(values.shape[1]))[:count]
    seen, sizes = ~np.isnan(values), owned.sum(axis=0)
    filled = np.where(seen, values, 0.0)
    filled = (filled - filled.sum(axis=0) / np.maximum(seen.sum(axis=0), 1)) * seen
    means = owned.T @ filled / np.maximum(owned.T @ seen, 1e-300)
    residuals = (filled - means[owned.argmax(axis=1)]) * seen * np.sqrt(owned.sum(axis=1))[:, None]
    spread = np.sqrt((residuals**2).sum(axis=0) / sizes.sum()) + 1e-9 * np.abs(means).max(axis=0)
    spread[spread == 0] = 1.0
    first, second = np.triu_indices(len(sizes), 1)
    gaps, residuals = (means[first] - means[second]) / spread, residuals / spread
    pair_sizes = np.log(sizes[first] * sizes[second]) / 2

    def confusion(columns: list[int]) -> float:
        within = residuals[:, columns].T @ residuals[:, columns] / sizes.sum()
        apart = gaps[:, columns].T
        squares = (apart * np.linalg.solve(within + 1e-6 * np.eye(len(columns)), apart)).sum(axis=0)
        return float(logsumexp(pair_sizes - squares / 8))

    alone = logsumexp(pair_sizes[:, None] - gaps**2 / 8, axis=0)
    offered = np.argsort(alone, kind="stable")[: max(_SHORTLIST, count)].tolist()
    chosen: list[int] = []
    while offered and len(chosen) < count:
        chosen.append(min(offered, key=lambda j: confusion([*chosen, j])))
        offered.remove(chosen[-1])
    return chosen
