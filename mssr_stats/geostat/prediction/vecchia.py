"""A joint density as a product of small conditional ones (Vecchia's approximation, in blocks).

The points are put in random order and cut into levels, each four times as dense as the last.
Every level is cut into compact groups, and each group is conditioned on the nearest points that
come before it. Coarse levels carry the long distances and fine ones the short. Few points make a
single block, which is exact.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from mssr_stats.geostat.covariance import Covariance
from mssr_stats.geostat.data.sites import search_tree
from mssr_stats.geostat.data.space import extent, snap
from mssr_stats.geostat.prediction.dense import inverse_cholesky

GROUP, GIVEN = 32, 48  # points that a block models, and points that it is conditioned on
_FEWEST_GROUPS = 4  # of a level, in a subsample


@dataclass(frozen=True)
class Conditional:
    """A block's points: `n_given` that are conditioned on, then those that are modelled."""

    members: np.ndarray
    n_given: int

    def whitener(self, covariance: Covariance, points: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """Return the inverse Cholesky factor of the members' matrix; `points` are stretched."""
        return inverse_cholesky(covariance.among(points[self.members], noise[self.members]))


def conditionals(
    points: np.ndarray,
    rng: np.random.Generator,
    exact: int,
    most: int | None = None,
    n_given: int = GIVEN,
    required: np.ndarray | None = None,
) -> list[Conditional]:
    """Return blocks in their order of conditioning: a single one for up to `exact` points.

    With more than `most` points, groups are drawn so that about `most` points are modelled. Each
    level gets an equal share, so that long distances keep their say however dense the data are.
    Neighbours still come from all points, and a group with a `required` point is always drawn.
    """
    n = len(points)
    if n <= exact:
        return [Conditional(np.arange(n), 0)]
    lattice = snap(points, extent(points))
    order = rng.permutation(n)
    stops = [n]
    while stops[-1] > 4 * GIVEN:
        stops.append(stops[-1] // 4)
    blocks = [Conditional(order[: stops[-1]], 0)]
    for done, (start, stop) in enumerate(pairwise(stops[::-1])):
        level = order[start:stop]
        order[start:stop] = level[search_tree(lattice[level]).indices]
        firsts = np.arange(start, stop, GROUP)
        if most is not None and n > most:
            spare = most - sum(len(block.members) - block.n_given for block in blocks)
            share = round(spare / (GROUP * (len(stops) - 1 - done)))
            wanted = min(len(firsts), max(_FEWEST_GROUPS, share))
            drawn = rng.choice(firsts, wanted, replace=False)
            if required is not None:
                drawn = np.r_[drawn, firsts[np.flatnonzero(required[order[start:stop]]) // GROUP]]
            firsts = np.unique(drawn)
        ordered = lattice[order[:stop]]
        tree = search_tree(ordered)
        for first in firsts:
            last = min(first + GROUP, stop)
            # Everyone's nearest neighbour first, then everyone's second nearest, and so on.
            near = tree.query(ordered[first:last], GIVEN)[1].T.ravel()
            near = near[near < first]
            given = near[np.sort(np.unique(near, return_index=True)[1])[:n_given]]
            blocks.append(Conditional(order[np.r_[given, first:last]], len(given)))
    return blocks
