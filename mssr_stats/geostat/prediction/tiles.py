"""The automatic neighbourhood for many sites: all of them, in less detail the further they lie.

Space is cut into tiles that each hold few sites. A tile has one Kriging system, in which its own
sites appear singly and all others in the means of clusters that grow with their distance. So it
reaches across lines, holes and gaps, and further data only sharpen those means. The tiles overlap,
and their predictions are blended with smooth weights, which leaves no seams.
"""

import numpy as np
from scipy.sparse import csr_array

from mssr_stats.geostat.covariance import Structures, add_covariances
from mssr_stats.geostat.data.space import in_metric, snap
from mssr_stats.geostat.prediction.clusters import cluster_means, cluster_tree
from mssr_stats.geostat.prediction.systems import Data, Request
from mssr_stats.runtime import kernel, thread_map

SITES_A_TILE = 56  # at most, with its margin
ROWS_A_TILE = 160  # the sites and clusters in its system
_MARGIN = 0.15  # of a side: how far a tile reaches into its neighbours
_TILES_A_CALL = 256
_REDUNDANT = 1e-12  # a site that the others predict this well gets no weight


class Tiles:
    """Kriging from all sites, by tiles. The drift holds an intercept for each variable, or none."""

    def __init__(self, data: Data) -> None:
        self.data, points = data, in_metric(data.sites.points, data.covariance.metric)
        self._axes, self._size = np.ptp(points, axis=0) > 0, np.ptp(points, axis=0).max()
        points = self._search_points(data.sites.points)
        self._tree, self._n_roots = cluster_tree(
            data.covariance.structures, points, data.placed, data.noise
        )
        self._rows = ROWS_A_TILE * (self._n_roots + 1) // 2
        for capacity in len(points) * 4 ** np.arange(8):
            self._left, self._boxes = (
                np.empty(capacity, int),
                np.empty((capacity, 2, self._axes.sum())),
            )
            self._boxes[0] = points.min(axis=0), points.max(axis=0)
            if used := _cut(tuple(self._tree), self._n_roots, self._left, self._boxes):
                self._left, self._boxes = self._left[:used].copy(), self._boxes[:used].copy()
                break

    def weigh(self, columns: np.ndarray, request: Request) -> np.ndarray:
        """See `System`."""
        data, tree, m = self.data, self._tree, len(request.supports)
        boxes, tile, target, weight = self._assign(request.supports)
        order = np.argsort(tile, kind="stable")
        used, starts = np.unique(tile[order], return_index=True)
        target, starts = target[order], np.append(starts, len(order))
        means = np.empty((len(tree.left), columns.shape[1]))
        cluster_means(tree.left, tree.share, np.ascontiguousarray(columns), means)
        nodes = tree.left, tree.centres, tree.spreads, tree.noise, means, data.shared
        targets = request.placed(data.covariance), np.array(request.drift, order="C"), request.site
        out = np.empty((len(order), columns.shape[1] + 2))

        def solve(first: int) -> None:
            members = np.empty(2 * self._rows, np.intp)
            for at in range(first, min(first + _TILES_A_CALL, len(used))):
                singly, part = used[at] < len(self._left), slice(starts[at], starts[at + 1])
                rows = self._rows * (1 if singly else 2)
                k = _choose(
                    tree.left, tree.boxes, self._n_roots, boxes[used[at]], singly, rows, members
                )
                _solve(
                    data.covariance.structures, nodes, members[:k], targets, target[part],
                    request.leave_out, out[part],
                )  # fmt: skip

        thread_map(solve, range(0, len(used), _TILES_A_CALL), request.n_jobs, request.label)
        shares = weight[order] / np.bincount(target, weight[order], m)[target]
        return csr_array((shares, (target, np.arange(len(order)))), (m, len(order))) @ out

    def _search_points(self, points: np.ndarray) -> np.ndarray:
        found = in_metric(points, self.data.covariance.metric)[:, self._axes]
        return np.ascontiguousarray(snap(found, self._size))

    def _assign(self, supports: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return the tiles' boxes, and pairs of a tile and a target with their weights.

        A support that is larger than a tile at its centre gets a box of its own.
        """
        m, q, width = supports.shape
        points = self._search_points(supports.reshape(-1, width)).reshape(m, q, -1)
        centres = np.clip(points.mean(axis=1), *self._boxes[0])
        count = 3 * m
        while True:
            pairs, weight = np.empty((2, count), np.intp), np.empty(count)
            if (count := _route(self._left, self._boxes, centres, pairs, weight)) <= len(weight):
                break
        (tile, target), weight = pairs[:, :count], weight[:count]
        if q == 1:
            return self._boxes, tile, target, weight
        own = np.stack([points.min(axis=1), points.max(axis=1)], axis=1)
        larger = np.ptp(own, axis=1).max(axis=1)[target] > np.ptp(self._boxes[tile], axis=1).max(
            axis=1
        )
        large = np.unique(target[larger])
        kept = ~np.isin(target, large)
        return (
            np.concatenate([self._boxes, own[large]]),
            np.r_[tile[kept], len(self._boxes) + np.arange(len(large))],
            np.r_[target[kept], large],
            np.r_[weight[kept], np.ones(len(large))],
        )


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
def _cut(tree: tuple, n_roots: int, left: np.ndarray, tiles: np.ndarray) -> int:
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
def _route(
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
def _choose(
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


@kernel(fastmath=True)
def _dot(work: np.ndarray, a: int, b: int, n: int) -> float:
    total = 0.0
    for i in range(n):
        total += work[a, i] * work[b, i]
    return total


@kernel(fastmath=True)
def _whiten(factor: np.ndarray, rows: np.ndarray, first: int, start: int, stop: int) -> None:
    """Solve with a Cholesky factor for entries `start` to `stop` of four rows, from `first` on.

    The factor's diagonal holds reciprocals.
    """
    for j in range(start, stop):
        a = b = c = d = 0.0
        for i in range(j):
            a += factor[j, i] * rows[first, i]
            b += factor[j, i] * rows[first + 1, i]
            c += factor[j, i] * rows[first + 2, i]
            d += factor[j, i] * rows[first + 3, i]
        for r, total in enumerate((a, b, c, d)):
            rows[first + r, j] = (rows[first + r, j] - total) * factor[j, j]


@kernel
def _solve(
    structures: Structures,
    nodes: tuple,
    members: np.ndarray,
    targets: tuple,
    chosen: np.ndarray,
    leave_out: bool,
    out: np.ndarray,
) -> None:
    """Solve one tile for its `chosen` targets, with the equations of `dense.AllSites`."""
    (left, centres, spreads, noise, means, shared), (supports, wanted, sites) = nodes, targets
    k, p, c, q = len(members), wanted.shape[1], means.shape[1], supports.shape[1]
    rows, columns = np.empty((k, centres.shape[1])), np.empty((centres.shape[1], k))
    spread, factor = np.empty((spreads.shape[1], k)), np.zeros((k + 3, k))
    # Four rows for the targets at hand, then the intercepts, then the columns.
    work, means_at = np.zeros((4 + p + c + 3, k)), 4 + p
    for i, node in enumerate(members):
        for axis in range(centres.shape[1]):
            rows[i, axis] = columns[axis, i] = centres[node, axis]
        for s in range(len(spread)):
            spread[s, i] = spreads[node, s]
        for j in range(p):
            work[4 + j, i] = centres[node, -1] == j
        for j in range(c):
            work[means_at + j, i] = means[node, j]
        factor[i, i] = noise[node]
    add_covariances(structures, rows, columns, True, spread, factor)
    variances = np.empty(k)
    for first in range(0, k, 4):
        _whiten(factor, factor, first, 0, first)
        for i in range(first, min(first + 4, k)):
            for j in range(first, i):
                factor[i, j] = (factor[i, j] - _dot(factor, i, j, j)) * factor[j, j]
            variances[i], pivot = factor[i, i], factor[i, i] - _dot(factor, i, i, i)
            # A valid model leaves each row its noise. A cluster that has less is left out.
            factor[i, i] = 1 / np.sqrt(pivot) if pivot > _REDUNDANT + noise[members[i]] / 2 else 0.0
    for first in range(4, 4 + p + c, 4):
        _whiten(factor, work, first, 0, k)
    basis = np.zeros((p, p))  # takes the targets' drift to that of the orthonormal intercepts
    for j in range(p):
        basis[j, j] = 1.0
        for earlier in range(j + 1):
            along = _dot(work, 4 + j, 4 + earlier, k)
            along = along if earlier < j else 1 - 1 / np.sqrt(along)
            for i in range(k):
                work[4 + j, i] -= along * work[4 + earlier, i]
            for i in range(p):
                basis[j, i] -= along * basis[earlier, i]

    sums, own = np.empty((q, k)), np.empty(4, np.intp)
    for first in range(0, len(chosen), 4):
        batch = min(4, len(chosen) - first)
        for r in range(batch):
            target, own[r] = chosen[first + r], -1
            sums.fill(0.0)
            if not leave_out:
                add_covariances(structures, supports[target], columns, False, spread, sums)
            for i in range(k):
                work[r, i] = 0.0
                for s in range(q):
                    work[r, i] += sums[s, i] / q
            for i in range(k if sites[target] >= 0 else 0):
                if left[members[i]] == -1 - sites[target]:
                    work[r, i] += 1.0 if leave_out else shared[sites[target]]
                    own[r] = i
        _whiten(factor, work, 0, 0, k)
        for r in range(batch):
            row, drop = first + r, _dot(work, r, r, k)
            for j in range(p):
                u = -_dot(work, r, 4 + j, k)
                for i in range(0 if leave_out else p):
                    u += basis[j, i] * wanted[chosen[row], i]
                drop -= u * u
                for i in range(k):
                    work[r, i] += u * work[4 + j, i]
            out[row, c], out[row, c + 1] = drop, _dot(work, r, r, k)
            for j in range(c):
                out[row, j] = _dot(work, r, means_at + j, k)
            if leave_out:  # `drop` is then the site's precision, as in Dubrule's formulas
                variance = 1 / drop if drop > 0 else 0.0
                for j in range(c):
                    out[row, j] = means[members[own[r]], j] - out[row, j] * variance
                out[row, c] = variances[own[r]] - variance if own[r] >= 0 else np.nan
