"""The model of the variables that carry no groups: each echoes a few others, or stands alone."""

import math

import numpy as np

from mssr_stats.criteria import FORMULAS, Statistics, complexity
from mssr_stats.mixture.grouping.one_population import margin_scores
from mssr_stats.mixture.table import Table


class Echoes:
    """Regressions of a table's columns on each other, from their correlations.

    A column may depend on those that carry the groups and on the other columns before it, so that
    noise which is correlated with noise is not taken for structure. A column that depends on
    nothing may have one peak of any shape, so that skew is not taken for groups either.
    """

    def __init__(self, table: Table, criterion: str) -> None:
        values, self.n, self.score = table.response, len(table.weights), FORMULAS[criterion]
        self.correlations = np.atleast_2d(np.corrcoef(values.T))
        self.gaussian = -self.n / 2 * np.log(2 * np.pi * math.e * values.var(axis=0))
        charge = np.log(self.n)
        scores, counts = margin_scores(values, table.steps, charge)
        self.alone = [
            Statistics(-(score - charge * count) / 2, count, self.n, self._complexity([], 1.0))
            for score, count in zip(scores, counts, strict=True)
        ]

    def given(self, subset: tuple[int, ...]) -> tuple[dict[int, list[int]], Statistics]:
        """Return the sure parents of each column outside a subset, and those columns' fit."""
        parents, total, offered = {}, np.zeros(5), list(subset)
        for j in (j for j in range(len(self.alone)) if j not in subset):
            parents[j], fit = self._regression(j, offered)
            if self.score(self.alone[j]) <= self.score(fit):
                parents[j], fit = [], self.alone[j]
            total, offered = total + fit, [*offered, j]
            parents[j] = [parent for parent in parents[j] if self._is_sure(j, parent, parents[j])]
        return parents, Statistics(*total)._replace(n=self.n)

    def _is_sure(self, j: int, parent: int, parents: list[int]) -> bool:
        """Tell whether a parent explains more than one of so many pairs might by chance."""
        without = self._fit(j, [other for other in parents if other != parent])
        return 2 * (self._fit(j, parents).loglik - without.loglik) > np.log(
            self.n * len(self.alone) ** 2
        )

    def _regression(self, j: int, offered: list[int]) -> tuple[list[int], Statistics]:
        """Add the parent that explains most, while the criterion falls; then drop needless ones."""
        chosen: list[int] = []
        left, best = self.correlations[np.ix_([*offered, j], [*offered, j])], self._fit(j, [])
        for _ in range(min(len(offered), self.n - 3)):
            free = np.diag(left)[:-1]
            at = int(
                np.argmax(np.where(free > 1e-9, left[-1, :-1] ** 2 / np.maximum(free, 1e-9), -1))
            )
            if free[at] <= 1e-9 or self.score(
                fit := self._fit(j, [*chosen, offered[at]])
            ) >= self.score(best):
                break
            left = left - np.outer(left[at], left[at]) / left[at, at]
            chosen, best = [*chosen, offered[at]], fit
        for parent in chosen[:-1]:
            fewer = [other for other in chosen if other != parent]
            if self.score(fit := self._fit(j, fewer)) < self.score(best):
                chosen, best = fewer, fit
        return chosen, best

    def _fit(self, j: int, parents: list[int]) -> Statistics:
        with_own, among = self.correlations[parents, j], self.correlations[np.ix_(parents, parents)]
        unexplained = max(1 - with_own @ np.linalg.solve(among, with_own), 1e-12)
        loglik = self.gaussian[j] - self.n / 2 * np.log(unexplained)
        size = self._complexity(np.linalg.eigvalsh(among), unexplained)
        return Statistics(loglik, len(parents) + 2, self.n, size)

    @staticmethod
    def _complexity(eigenvalues: list[float] | np.ndarray, unexplained: float) -> float:
        """Return C1 of a standardised regression: its intercept, its slopes and its variance."""
        variances = np.r_[1.0, 1 / np.maximum(eigenvalues, 1e-12), 2 * unexplained]
        return float(complexity(len(variances), variances.sum(), np.log(variances).sum()))
