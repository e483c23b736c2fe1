"""Cutting space into overlapping tiles, and choosing the rows of each tile's system."""

import numpy as np

from mssr_stats.runtime import kernel

SITES_A_TILE = 56  # at most, with its margin
_MARGIN = 0.15  # of a side: how far a tile reaches into its neighbours


@kernel
def _gap(boxes: np.ndarray, node: int, tile: np.ndarray) -> float:
    """Return the distance from a node's box to a tile with its margin."""
    total = 0.0
    for a in range(tile.shape[1]):
        margin = _MARGIN * (tile[1, a] - tile[0, a])
        gap = max(tile[0, a] - boxes[node, 1, a], boxes[node, 0, a] - tile[1, a]) - margin
        total += max(gap, 0.0) ** 2
    return np.sqrt(total)


@kernel
def _diagonal(boxes: np.ndarray, node: int) -> float:
    total = 0.0
    for a in range(boxes.shape[2]):
        total += (boxes[node, 1, a] - boxes[node, 0, a]) ** 2
    return np.sqrt(total)


@kernel
def cut_tiles(tree: tuple, n_roots: int, left: np.ndarray, tiles: np.ndarray) -> int:
    """Halve tiles until each holds few sites. Return their number, or 0 if there is no room."""
    children, boxes = tree[0], tree[1]
    stack, n_tiles, at = np.empty(256 + n_roots, np.intp), 1, 0
    while at < n_tiles:
        tile, count, depth = tiles[at], 0, n_roots
        for root in range(n_roots):
            stack[root] = root
        while depth and count <= SITES_A_TILE:
            depth -= 1
            node = stack[depth]
            if _gap(boxes, node, tile) > 0:
                continue
            if children[node] < 0:
                count += 1
            else:
                stack[depth], stack[depth + 1] = children[node], children[node] + 1
                depth += 2
        axis = 0
        for a in range(tile.shape[1]):
            if tile[1, a] - tile[0, a] > tile[1, axis] - tile[0, axis]:
                axis = a
        left[at] = -1
        if count > SITES_A_TILE and tile[1, axis] - tile[0, axis] > 1:
            if n_tiles + 2 > len(left):
                return 0
            for a in range(tile.shape[1]):
                for end in range(2):
                    tiles[n_tiles, end, a] = tiles[n_tiles + 1, end, a] = tile[end, a]
            middle = (tile[0, axis] + tile[1, axis]) / 2
            tiles[n_tiles, 1, axis] = tiles[n_tiles + 1, 0, axis] = middle
            left[at] = n_tiles
            n_tiles += 2
        at += 1
    return n_tiles


@kernel
def find_tiles(
    left: np.ndarray, tiles: np.ndarray, points: np.ndarray, pairs: np.ndarray, weights: np.ndarray
) -> int:
    """List each point's tiles, as far as there is room, and return the number of such pairs."""
    stack, count = np.empty(256, np.intp), 0
    for target in range(len(points)):
        stack[0], depth = 0, 1
        while depth:
            depth -= 1
            at, weight = stack[depth], 1.0
            for a in range(points.shape[1]):
                inside = min(
                    points[target, a] - tiles[at, 0, a], tiles[at, 1, a] - points[target, a]
                )
                t = 0.5 + inside / (2 * _MARGIN * (tiles[at, 1, a] - tiles[at, 0, a]))
                t = min(max(t, 0.0), 1.0)
                weight *= t * t * (3 - 2 * t)
            if weight < 1e-9:
                continue
            if left[at] >= 0:
                stack[depth], stack[depth + 1] = left[at], left[at] + 1
                depth += 2
                continue
            if count < len(weights):
                pairs[0, count], pairs[1, count], weights[count] = at, target, weight
            count += 1
    return count


@kernel
def choose_rows(
    left: np.ndarray,
    boxes: np.ndarray,
    n_roots: int,
    tile: np.ndarray,
    singly: bool,
    rows: int,
    members: np.ndarray,
) -> int:
    """List the nodes of a tile's system, single sites first, and return their number.

    The cluster that looks largest from the tile is split until there are `rows`. With `singly`,
    no cluster is left inside the tile.
    """
    urge, reach = np.empty(len(members)), _diagonal(tile[None], 0) / 4
    for root in range(n_roots):
        members[root], urge[root] = root, np.inf if left[root] >= 0 else -1.0
    k = n_roots
    while k < len(members):
        at = 0
        for i in range(k):
            at = i if urge[i] > urge[at] else at
        if urge[at] < 0 or (k >= rows and urge[at] < np.inf):
            break
        first = left[members[at]]
        for slot, node in ((at, first), (k, first + 1)):
            gap = _gap(boxes, node, tile)
            members[slot], urge[slot] = node, _diagonal(boxes, node) / (gap + reach) ** 1.5
            if left[node] < 0:
                urge[slot] = -1.0
            elif singly and gap == 0:
                urge[slot] = np.inf
        k += 1
    n_single = 0
    for i in range(k):
        if left[members[i]] < 0:
            members[i], members[n_single] = members[n_single], members[i]
            n_single += 1
    return k
