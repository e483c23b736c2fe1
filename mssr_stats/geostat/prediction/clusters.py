"""A binary tree of the sites, in which each node stands for the mean of those below it.

The covariance of two such means is taken at the mean squared distance between their members. For
any mixture of Gaussian correlation functions (exponential, Matérn, stable) that is again a valid
covariance. It understates a mean's own variance, and the rest of that counts as noise.
"""

from typing import NamedTuple

import numpy as np

from mssr_stats.geostat.covariance import Structures, look_up
from mssr_stats.runtime import kernel

_WEIGHT_FLOOR = 0.1  # a site's weight in a mean is 1 / (its noise + this share of the sill)


class Clusters(NamedTuple):
    """Arrays with a row for each node. The first nodes are the roots, one for each variable."""

    left: np.ndarray  # the first child, which the second follows; -1 - site for a single site
    boxes: np.ndarray  # (n_nodes, 2, d) the corners around the members, in the search metric
    share: np.ndarray  # the second child's weight in the mean
    centres: np.ndarray  # (n_nodes, w), stretched
    spreads: np.ndarray  # (n_nodes, n_structures) the members' mean squared distance from there
    noise: np.ndarray


def cluster_tree(
    structures: Structures, points: np.ndarray, placed: np.ndarray, noise: np.ndarray
) -> tuple[Clusters, int]:
    """Return the tree of sites at `points` in the search metric, and its number of roots."""
    order = np.argsort(placed[:, -1], kind="stable")
    starts = np.unique(placed[order, -1], return_index=True)[1]
    n_nodes = 2 * len(points) - len(starts)
    spans = np.zeros((n_nodes, 2), np.intp)
    spans[: len(starts)] = np.column_stack([starts, [*starts[1:], len(points)]])
    tree = Clusters(
        np.empty(n_nodes, np.intp), np.empty((n_nodes, 2, points.shape[1])), np.zeros(n_nodes),
        np.empty((n_nodes, placed.shape[1])), np.zeros((n_nodes, len(structures[0]))),
        np.empty(n_nodes),
    )  # fmt: skip
    _split(points, order, spans, len(starts), tree.left, tree.boxes)
    _merge(structures, placed, noise, tuple(tree), np.empty((n_nodes, 3)))
    return tree, len(starts)


@kernel
def _split(
    points: np.ndarray,
    order: np.ndarray,
    spans: np.ndarray,
    n_nodes: int,
    left: np.ndarray,
    boxes: np.ndarray,
) -> None:
    """Halve each node's box along its longest side. A node owns a span of `order`."""
    for node in range(len(left)):
        start, stop = spans[node, 0], spans[node, 1]
        axis, longest = 0, -1.0
        for a in range(points.shape[1]):
            low = high = points[order[start], a]
            for i in range(start + 1, stop):
                low, high = min(low, points[order[i], a]), max(high, points[order[i], a])
            boxes[node, 0, a], boxes[node, 1, a] = low, high
            if high - low > longest:
                axis, longest = a, high - low
        if stop - start == 1:
            left[node] = -1 - order[start]
            continue
        middle, cut = boxes[node, 0, axis] + longest / 2, start
        for i in range(start, stop):
            if points[order[i], axis] < middle:
                order[i], order[cut] = order[cut], order[i]
                cut += 1
        cut = cut if start < cut < stop else (start + stop) // 2
        left[node] = n_nodes
        spans[n_nodes, 0], spans[n_nodes, 1] = start, cut
        spans[n_nodes + 1, 0], spans[n_nodes + 1, 1] = cut, stop
        n_nodes += 2


@kernel
def _covariance(structures: Structures, variable: int, squared: np.ndarray) -> float:
    """Return a variable's covariance with itself, at a squared distance for each structure."""
    tables, bits, sills, product = structures
    total = 0.0
    for s in range(len(tables)):
        rho = look_up(tables, s, squared[s], bits)
        total += sills[s, variable, variable] * rho
        product *= rho if s < 2 else 1.0
    return total + product


@kernel
def _merge(
    structures: Structures, placed: np.ndarray, noise: np.ndarray, tree: tuple, work: np.ndarray
) -> None:
    """Fill the tree upwards. `work` holds a mean's weight, its field's variance and its noise."""
    left, _, share, centres, spreads, all_noise = tree
    across, within = np.zeros(spreads.shape[1]), np.zeros(spreads.shape[1])
    for node in range(len(left) - 1, -1, -1):
        a, b = left[node], left[node] + 1
        if a < 0:
            for axis in range(centres.shape[1]):
                centres[node, axis] = placed[-1 - a, axis]
            within.fill(0.0)
            work[node, 0] = 1 / (noise[-1 - a] + _WEIGHT_FLOOR)
            work[node, 1] = _covariance(structures, int(centres[node, -1]), within)
            work[node, 2] = all_noise[node] = noise[-1 - a]
            continue
        work[node, 0] = work[a, 0] + work[b, 0]
        t = share[node] = work[b, 0] / work[node, 0]
        for axis in range(centres.shape[1]):
            centres[node, axis] = centres[a, axis] + t * (centres[b, axis] - centres[a, axis])
        for s in range(len(across)):
            gap = 0.0
            for axis in range(4 * s, 4 * s + 4):
                gap += (centres[b, axis] - centres[a, axis]) ** 2
            across[s] = gap + spreads[a, s] + spreads[b, s]
            spreads[node, s] = (1 - t) * spreads[a, s] + t * spreads[b, s] + t * (1 - t) * gap
            within[s] = 2 * spreads[node, s]
        variable = int(centres[node, -1])
        between = 2 * t * (1 - t) * _covariance(structures, variable, across)
        work[node, 1] = (1 - t) ** 2 * work[a, 1] + t * t * work[b, 1] + between
        work[node, 2] = (1 - t) ** 2 * work[a, 2] + t * t * work[b, 2]
        rest = abs(work[node, 1] - _covariance(structures, variable, within))
        all_noise[node] = work[node, 2] + rest


@kernel
def cluster_means(
    left: np.ndarray, share: np.ndarray, columns: np.ndarray, out: np.ndarray
) -> None:
    """Write each node's mean of the sites' `columns` to `out`."""
    for node in range(len(left) - 1, -1, -1):
        a = left[node]
        for c in range(columns.shape[1]):
            if a < 0:
                out[node, c] = columns[-1 - a, c]
            else:
                out[node, c] = out[a, c] + share[node] * (out[a + 1, c] - out[a, c])
