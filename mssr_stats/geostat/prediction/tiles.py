"""The automatic neighbourhood for many sites: all of them, in less detail the further they lie.

Space is cut into tiles that each hold few sites. A tile has one Kriging system, in which its own
sites appear singly and all others in the means of clusters that grow with their distance. So it
reaches across lines, holes and gaps, and further data only sharpen those means. The tiles overlap,
and their predictions are blended with smooth weights, which leaves no seams.
"""

import numpy as np
from scipy.sparse import csr_array

from mssr_stats.geostat.data.space import in_metric, snap
from mssr_stats.geostat.prediction.clusters import cluster_means, cluster_tree
from mssr_stats.geostat.prediction.systems import Data, Request
from mssr_stats.geostat.prediction.tile_equations import solve_tile
from mssr_stats.geostat.prediction.tiling import choose_rows, cut_tiles, find_tiles
from mssr_stats.runtime import thread_map

ROWS_A_TILE = 160  # the sites and clusters in a tile's system
_TILES_A_CALL = 256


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
            if used := cut_tiles(tuple(self._tree), self._n_roots, self._left, self._boxes):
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
                k = choose_rows(
                    tree.left, tree.boxes, self._n_roots, boxes[used[at]], singly, rows, members
                )
                solve_tile(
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
            if (count := find_tiles(self._left, self._boxes, centres, pairs, weight)) <= len(
                weight
            ):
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
