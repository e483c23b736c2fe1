"""Partitions from which a mixture of regressions starts.

Its components often cross, so they are not the lumps that k-means or a hierarchy would find.
"""

from collections.abc import Iterator
from functools import cached_property
from itertools import cycle, product

import numpy as np

from mssr_stats.mixture.search.kmeans import kmeans_labels

_FIRST = ("greedy", "lumps", "random", "slopes", "slope lumps", "layers", "random", "lumps")
_LATER = ("greedy", "lumps", "random", "slopes", "slope lumps", "greedy", "random", "sphered lumps")
_ROUNDS = 8  # of Lloyd's iteration
_CANDIDATES, _THROUGH = 24, 20  # lines to choose among, and the most rows that fix one
_RESIDUAL_AXES = 3


class RegressionStarts:
    """The starts for one table, from its standardised responses and orthonormal design.

    `views` holds the responses and the design together, "standard" and "sphered".
    """

    def __init__(
        self,
        response: np.ndarray,
        design: np.ndarray,
        weights: np.ndarray,
        views: dict[str, np.ndarray],
    ) -> None:
        self.design, self.shares, self.views = design, weights / weights.sum(), views
        weighted = design.T * self.shares
        residuals = response - design @ np.linalg.lstsq(weighted @ design, weighted @ response)[0]
        residuals = residuals / np.sqrt(np.maximum(self.shares @ residuals**2, 1e-12))
        self.residuals = self._principal(residuals)[0][:, :_RESIDUAL_AXES]

    def labels(
        self, n_components: int, first: bool, inliers: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Return eight partitions. `inliers` (8, n) marks the rows that each should heed."""
        kinds = _FIRST if first else _LATER
        weights = self.shares * inliers
        return np.array(
            [self._one(kind, n_components, w, rng) for kind, w in zip(kinds, weights, strict=True)]
        )

    def merged_and_split(
        self, shares: np.ndarray, widths: np.ndarray, count: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Return partitions that give up a component which others can cover, and split a wide one.

        `shares` (K, n) are a fit's responsibilities, with any noise's last, and `widths` (K,) its
        log variances.
        """
        k, sizes = len(widths), shares[: len(widths)] @ self.shares
        losses = -np.log(np.maximum(1 - shares[:k], 1e-4)) @ self.shares
        spare = np.argsort(np.round(losses, 8), kind="stable")
        wide = np.argsort(-np.round(widths + np.log(sizes + 1e-9), 6), kind="stable")
        ranks = sorted(product(range(k), repeat=2), key=sum)
        pairs = [(spare[a], wide[b]) for a, b in ranks if spare[a] != wide[b]]
        partitions = []
        for turn, (gone, split) in zip(range(count), cycle(pairs)):
            others = np.where(np.arange(len(shares))[:, None] == gone, -1.0, shares)
            labels = others.argmax(axis=0)
            own = np.flatnonzero(labels == split)
            if len(own) > 1:
                halves = rng.integers(2, size=len(own)) if turn % 2 else self._greedy(2, own, rng)
                labels[own[halves == 1]] = gone
            partitions.append(labels)
        return np.array(partitions)

    def _one(self, kind: str, k: int, weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if kind == "random":  # K copies of least squares, which EM draws apart
            return rng.integers(k, size=len(weights))
        if kind == "greedy":
            labels = np.zeros(len(weights), np.intp)
            labels[weights > 0] = self._greedy(k, np.flatnonzero(weights), rng)
            return labels
        fitted, products = (part[:, : max(k - 1, 1)] for part in self._departures)
        if kind == "slopes":  # lines spread at random over the directions in which they differ
            draws = rng.normal(0, 0.7 / np.sqrt(fitted.shape[1]), (fitted.shape[1], k))
            gaps = self.residuals[..., None] - fitted.transpose(0, 2, 1) @ draws
            return np.round((gaps**2).sum(axis=1), 8).argmin(axis=1)
        points = {
            "lumps": self.views["standard"],
            "sphered lumps": self.views["sphered"],
            "layers": self.residuals,
            "slope lumps": products / np.linalg.norm(self.residuals, axis=1)[:, None].clip(1e-6),
        }[kind]
        draws, rounds = rng.random((1, k)), np.array([_ROUNDS])
        return kmeans_labels(points.T[None], weights[None], draws, rounds)[0]

    @cached_property
    def _departures(self) -> tuple[np.ndarray, np.ndarray]:
        """The ways in which the lines leave least squares: the principal axes of residual x term.

        Each as the change it makes to the rows' fitted values (n, axes, d), then as their scores.
        """
        (n, q), d = self.design.shape, self.residuals.shape[1]
        products = (self.design[:, :, None] * self.residuals[:, None]).reshape(n, -1)
        scores, axes = self._principal(products)
        fitted = self.design @ axes.reshape(q, -1)
        return fitted.reshape(n, d, -1).transpose(0, 2, 1), scores

    def _principal(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return principal scores and axes, signed so that a predictor's sign changes nothing."""
        axes = np.linalg.eigh((points.T * self.shares) @ points)[1][:, ::-1]
        scores = points @ axes
        signs = np.copysign(1.0, self.shares @ scores**3)
        return scores * signs, axes * signs

    def _greedy(self, k: int, own: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Among lines through a few random rows, add in turn the one that brings most rows near."""
        design, residuals, weights = self.design[own], self.residuals[own], self.shares[own]
        (n, q), d = design.shape, residuals.shape[1]
        size = min(q, _THROUGH)
        rows = rng.choice(n, (_CANDIDATES + k, size), p=weights / weights.sum())
        chosen = design[rows]
        overlaps = chosen @ chosen.transpose(0, 2, 1) + 1e-3 * np.eye(size)
        lines = chosen.transpose(0, 2, 1) @ np.linalg.solve(overlaps, residuals[rows])
        gaps = residuals.T - lines.transpose(0, 2, 1) @ design.T
        costs = np.round(np.log((gaps**2).sum(axis=1) + 0.01 * d), 8)
        nearest, labels = np.full(n, np.inf), np.zeros(n, np.intp)
        for label in range(k):
            best = costs[np.round(np.minimum(costs, nearest) @ weights, 8).argmin()]
            labels[best < nearest], nearest = label, np.minimum(nearest, best)
        return labels


def factor_levels(predictors: np.ndarray) -> Iterator[np.ndarray]:
    """Mark the rows of each level of each factor: of each run of exclusive two-valued columns."""
    rest = None  # the rows that no level of the current factor has taken
    n_levels = 0
    for column in predictors.T[1:]:
        high = column == column.max()
        if not np.all(high | (column == column.min())):
            continue
        if rest is None or np.any(high & ~rest):
            if rest is not None and n_levels > 1:
                yield rest
            rest, n_levels = np.ones(len(high), bool), 0
        rest, n_levels = rest & ~high, n_levels + 1
        yield high
    if rest is not None and n_levels > 1:
        yield rest


def exchanges(
    labels: np.ndarray,
    n_components: int,
    levels: np.ndarray,
    columns: np.ndarray,
    weights: np.ndarray,
    n_terms: int,
    count: int,
) -> np.ndarray:
    """Return the `count` likeliest partitions in which two components trade one level's rows.

    Terms of a factor let each level's lines be paired with the wrong ones of another level, and
    EM cannot undo that. `columns` are the design and the responses. An exchange is scored by the
    likelihood of least squares on the new partition.
    """
    own = [np.flatnonzero(labels == k) for k in range(n_components)]

    def moments(rows: np.ndarray) -> np.ndarray:
        return (columns[rows].T * weights[rows]) @ columns[rows]

    def cost(sums: np.ndarray) -> np.ndarray:
        sizes = sums[..., 0, 0] + 1e-6
        ridge = 1e-6 * np.eye(columns.shape[1]) * (sizes[..., None, None] + 1)
        pivots = np.diagonal(np.linalg.cholesky(sums + ridge), axis1=-2, axis2=-1)[..., n_terms:]
        return sizes * (np.log(pivots / np.sqrt(sizes)[..., None]).sum(axis=-1) - np.log(sizes))

    whole, (a, b) = np.array([moments(rows) for rows in own]), np.triu_indices(n_components, 1)
    before, changes = cost(whole), []
    for level in levels:
        part = np.array([moments(rows[level[rows]]) for rows in own])
        traded = part[b] - part[a]
        changes.append(cost(whole[a] + traded) + cost(whole[b] - traded) - before[a] - before[b])
    best = np.resize(np.argsort(np.round(changes, 5).ravel(), kind="stable"), count)
    level, pair = np.divmod(best, len(a))
    first, second = a[pair, None], b[pair, None]
    traded = np.where(labels == first, second, np.where(labels == second, first, labels))
    return np.where(levels[level], traded, labels)
