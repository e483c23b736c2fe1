"""Values without ties, for a search among shapes that have no likelihood for intervals.

A density can pile up on tied values, and such a spike would pass for a group. So each value that
stands for an interval is drawn from within it, given the row's other values. The draws come from
one Gaussian copula (Hoff's rank likelihood), which knows of no groups and so can invent none.
"""

from dataclasses import replace

import numpy as np
from scipy.special import ndtr, ndtri

from mssr_stats.mixture.grouping.piles import spread
from mssr_stats.mixture.recording import Recording
from mssr_stats.mixture.table import Table

_TIED = 0.1  # a column is untied if one value has this share of the rows, however fine its step
_MANY_TIES, _UNEVEN = 5, 1.5  # rows on a value; a gap between values, over the next one
_SWEEPS = 20
_MOST_CONDITIONED = 100  # columns; more are drawn each by itself
_INSIDE = 0.5  # in normal scores: the stretch beside a limit whose slope goes on beyond it
_UNTIED_STEP = 6**-0.5  # which sets the floor at the variance of a value spread over its cell


def normal_scores(values: np.ndarray) -> np.ndarray:
    """Return the normal quantile of each value's middle rank in its column. Gaps stay."""
    scores = np.full(values.shape, np.nan)
    for j, column in enumerate(values.T):
        seen = ~np.isnan(column)
        _, which, counts = np.unique(column[seen], return_inverse=True, return_counts=True)
        scores[seen, j] = ndtri((counts.cumsum() - counts / 2) / max(seen.sum(), 1))[which]
    return scores


def untied(table: Table, seed: int) -> tuple[Table, np.ndarray]:
    """Return the table with exact values, and its Gaussian columns with their gaps drawn too.

    Each row must have the weight 1. The draws do not depend on the order of the rows.
    """
    rng = np.random.default_rng(seed)
    columns, response = table.columns_of(""), spread(table, rng)
    for side, sign in (("below", 1), ("above", -1)):  # a limit inside the range is left as a gap
        for j in (j for j in columns if table.recording(j).censored):
            values = sign * response[:, j]
            inside = (values <= sign * table.extras[side][:, j]) & (values > np.nanmin(values))
            response[inside, j] = np.nan
    values, steps = response[:, columns], table.steps.copy()
    margins = [_Margin(response[:, j], table.recording(j), steps[j]) for j in columns]
    tied, gaps = np.array([own.tied for own in margins], bool), np.isnan(values)
    if tied.any() or gaps.any():
        order = np.lexsort(response.T[::-1])
        scores = np.empty(values.shape)
        scores[order] = _drawn(values[order], margins, rng)
        for j, own in enumerate(margins):
            values[:, j] = np.where(gaps[:, j] | own.tied, own.at(scores[:, j]), values[:, j])
    response[:, columns] = np.where(gaps, np.nan, values)
    steps[columns[tied]] *= _UNTIED_STEP
    exact = tuple(Recording() if j in columns else own for j, own in enumerate(table.recordings))
    plain = {"extras": {}, "pile_parameters": 0, "recordings": exact}
    return replace(table, response=response, steps=steps, **plain), values  # type: ignore[arg-type]


class _Margin:
    """One column's quantile function, straight between the normal scores of its cells' edges."""

    def __init__(self, values: np.ndarray, recording: Recording, step: float) -> None:
        self.distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
        n = max(counts.sum(), 1)
        crowded = step > 0 and counts.max(initial=0) >= max(_TIED * n, _MANY_TIES)
        self.tied = len(counts) > 1 and (crowded or not recording.exact)
        self.edges = ndtri(np.clip(np.r_[0, counts.cumsum()] / n, 0.5 / (n + 1), 1 - 0.5 / (n + 1)))
        cells = replace(recording, rounded=True).cells(self.distinct, step * self.tied)
        if self.tied and len(counts) > 2 and not len(recording.edges):
            cells = _widened(self.distinct, counts, *cells)
        self.knots = np.repeat(self.edges, 2)[1:-1]
        self.values = np.maximum.accumulate(np.column_stack(cells).ravel())
        if not self.tied:
            return
        for end, inner, sign, limit in (
            (0, 1, 1, recording.floor),
            (-1, -2, -1, recording.ceiling),
        ):
            if recording.censored and counts[end] > 2:
                limit = self.distinct[end]
            if sign * self.distinct[end] <= sign * limit:
                edge = self.knots[inner]
                self.values[inner] = limit
                slope = abs(self.at(edge + sign * _INSIDE) - limit) / _INSIDE
                self.values[end] = limit - sign * slope * abs(self.knots[end] - edge)

    def bounds(self, values: np.ndarray) -> np.ndarray:
        """Return the normal scores (2, n) between which each value lies."""
        cell = np.searchsorted(self.distinct, values)
        known = ~np.isnan(values)
        return self.edges[[np.where(known, cell, 0), np.where(known, cell + 1, -1)]]

    def at(self, scores: np.ndarray) -> np.ndarray:
        """Return the values that have these normal scores."""
        return np.interp(scores, self.knots, self.values) if len(self.values) else scores


def _widened(
    distinct: np.ndarray, counts: np.ndarray, lower: np.ndarray, upper: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Widen the cells of ties that stand alone, where a scale skips values, as normed scores do.

    They meet their neighbours halfway, unless that gap is far wider than those beside it.
    """
    gaps = np.diff(distinct)
    beside = np.maximum(np.r_[0, gaps[:-1]], np.r_[gaps[1:], 0])
    halves = np.minimum(gaps, _UNEVEN * beside) / 2
    left, right = np.r_[halves[0], halves], np.r_[halves, halves[-1]]
    many = counts >= _MANY_TIES
    return (
        np.where(many, np.minimum(lower, distinct - left), lower),
        np.where(many, np.maximum(upper, distinct + right), upper),
    )


def _drawn(values: np.ndarray, margins: list[_Margin], rng: np.random.Generator) -> np.ndarray:
    """Return normal scores within their bounds, by Gibbs's sampler."""
    n, d = values.shape
    scores = np.asfortranarray(np.nan_to_num(normal_scores(values)))
    moving = [j for j, own in enumerate(margins) if own.tied or np.isnan(values[:, j]).any()]
    bounds = {j: margins[j].bounds(values[:, j]) for j in moving}
    for sweep in range(_SWEEPS if 1 < d <= _MOST_CONDITIONED else 1):
        precision = np.linalg.inv((scores.T @ scores + np.eye(d)) / (n + 1)) if sweep else None
        if precision is not None:
            precision *= max(n - d, 1) / n  # which a few rows overstate
        for j in moving:
            mean, sd = np.zeros(n), 1.0
            if precision is not None:
                mean, sd = (
                    scores[:, j] - scores @ precision[j] / precision[j, j],
                    precision[j, j] ** -0.5,
                )
            low, high = ndtr((bounds[j] - mean) / sd)
            drawn = mean + sd * ndtri(low + (high - low) * rng.random(n))
            scores[:, j] = np.clip(drawn, bounds[j][0] + 1e-9, bounds[j][1] - 1e-9)
    return scores
