"""A neighbourhood that the user sets: a number of nearest sites, a radius, or both."""

import numpy as np

from mssr_stats.geostat.data.sites import search_tree
from mssr_stats.geostat.data.space import in_metric, snap
from mssr_stats.geostat.prediction.local import local_weights
from mssr_stats.geostat.prediction.systems import Data, Request
from mssr_stats.runtime import TooLargeError, thread_map

MAX_NEIGHBORS = 500


class NearestSites:
    """Kriging from the nearest `count` sites of each variable, within `radius`.

    As in gstat the neighbourhood is round, whatever the anisotropy. A lag in time counts as the
    distance that is the same share of its range.
    """

    def __init__(self, data: Data, count: int | None, radius: float | None) -> None:
        self.data, self.count = data, count
        ranges = data.covariance.metric
        self._metric = np.diag([1, 1, 1, ranges[3, 3] / np.linalg.norm(ranges[:3, :3], 2)])
        # The radius on the search lattice, with room for its rounding.
        self._reach = np.inf if radius is None else snap(np.array(radius), data.sites.size) + 3
        lattice, variable = self._snap(data.sites.points), data.sites.variable
        self._members = [np.flatnonzero(variable == each) for each in np.unique(variable)]
        self._trees = [search_tree(lattice[members]) for members in self._members]

    def weigh(self, columns: np.ndarray, request: Request) -> np.ndarray:
        """See `System`."""
        data, (m, q, _) = self.data, request.supports.shape
        out, lattice = (
            np.empty((m, columns.shape[1] + 2)),
            self._snap(request.supports.mean(axis=1)),
        )
        has_intercept = data.drift.shape[1] > 0 and bool((data.drift[:, 0] == 1).all())

        def solve(part: np.ndarray) -> None:
            site = request.site[part]
            near = self._search(lattice[part], site if request.leave_out else None)
            drift = np.array(request.drift[part], order="C")
            weights, out[part, -2], out[part, -1] = local_weights(
                data.covariance, (data.placed, data.noise, data.shared, data.drift), near,
                (request.placed(data.covariance, part), drift, site), has_intercept,
            )  # fmt: skip
            out[part, :-2] = np.einsum("mk,mkc->mc", weights, columns.take(near, axis=0))
            out[part[near.max(axis=1) < 0]] = np.nan

        order = _nearby_order(lattice, len(columns))
        k = len(self._trees) * (self.count or self._most_within_radius(lattice))
        step = 64 * int(np.clip(3e6 / (k * (k * k / 64 + q + columns.shape[1]) * 8), 1, 128))
        parts = [order[first : first + step] for first in range(0, m, step)]
        thread_map(solve, parts, request.n_jobs, request.label)
        return out

    def _snap(self, points: np.ndarray) -> np.ndarray:
        return snap(in_metric(points, self._metric), self.data.sites.size)

    def _most_within_radius(self, lattice: np.ndarray) -> int:
        most = 1
        for start in range(0, len(lattice), 1024):
            for tree in self._trees:
                some = lattice[start : start + 1024]
                most = max(most, tree.query_ball_point(some, self._reach, return_length=True).max())
            if most > MAX_NEIGHBORS:
                raise TooLargeError(
                    f"The radius holds {most:,} sites around one target, and the limit is "
                    f"{MAX_NEIGHBORS}. Shorten it, or set neighbors as well."
                )
        return int(most)

    def _search(self, lattice: np.ndarray, without: np.ndarray | None) -> np.ndarray:
        """Return each point's neighbours, with -1 for an empty place."""
        k, parts = self.count or self._most_within_radius(lattice), []
        for tree, members in zip(self._trees, self._members, strict=True):
            found = tree.query(lattice, k + (without is not None), distance_upper_bound=self._reach)
            found = found[1].reshape(len(lattice), -1)
            found = np.where(found < len(members), members.take(found, mode="clip"), -1)
            if without is not None:
                last = np.argsort(found == without[:, None], axis=1, kind="stable")
                found = np.take_along_axis(found, last[:, :-1], axis=1)
            parts.append(found)
        return np.hstack(parts)


def _nearby_order(points: np.ndarray, n_sites: int) -> np.ndarray:
    """Order targets cell by cell, so that successive searches find their sites in the cache."""
    if n_sites < 10_000 or len(points) < 10_000:
        return np.arange(len(points))
    keys = np.zeros(len(points), np.uint16)
    axes = [axis for axis in points.T if np.ptp(axis) > 0]
    for axis in axes:
        cells = int(65_535 ** (1 / len(axes)))
        keys = keys * cells + ((axis - axis.min()) * ((cells - 0.5) / np.ptp(axis))).astype("u2")
    return np.argsort(keys, kind="stable")
