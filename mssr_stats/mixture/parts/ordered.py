"""Ordered levels, which cut a Gaussian variable at thresholds that are estimated.

The L levels count from 1. The first threshold is fixed at 1.5 and the last at L - 0.5, which gives
the variable its origin and its unit. The components share the thresholds between those.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from mssr_stats.mixture.engine.fits import pack_pooled
from mssr_stats.mixture.parts.base import Estimates, Name, Profile, select
from mssr_stats.mixture.parts.covariances import factors_of
from mssr_stats.mixture.parts.interval_information import STEP, IntervalDerivatives
from mssr_stats.mixture.parts.intervals import Intervals
from mssr_stats.mixture.recording import Recording
from mssr_stats.mixture.table import Samples, Table
from mssr_stats.runtime.lane_arrays import aligned_zeros

_LONGEST_MOVE = 0.4  # of the way to the next threshold


@dataclass(frozen=True, eq=False, kw_only=True)
class Ordered(Intervals):
    """Intervals, some of whose bounds are the estimate "threshold", shape (B, K, free ones)."""

    @cached_property
    def spans(self) -> dict[int, slice]:
        """Where each column's free thresholds lie among all."""
        sizes = {
            j: len(own.levels) - 3 for j, own in enumerate(self.recordings) if len(own.levels) > 3
        }
        ends = np.cumsum(list(sizes.values())).tolist()
        return {
            j: slice(end - size, end) for (j, size), end in zip(sizes.items(), ends, strict=True)
        }

    def cuts(self, free: np.ndarray, j: int) -> np.ndarray:
        """Return the L + 1 bounds of a column's levels, from the free thresholds (..., all)."""
        own, last = free[..., self.spans[j]], len(self.recordings[j].levels) - 0.5
        first, final = (
            np.broadcast_to(ends, (*own.shape[:-1], 2)) for ends in ([-np.inf, 1.5], [last, np.inf])
        )
        return np.concatenate([first, own, final], axis=-1)

    def prepare(self, samples: Samples) -> Any:
        """Return the rows packed with even thresholds, the design, and the levels from 0."""
        table, response = samples.table, samples.response
        levels = {}
        for j in self.spans:  # a number between two levels counts as the nearer
            nearest = response[..., self.columns[j]].round().clip(1, len(self.recordings[j].levels))
            levels[j] = np.nan_to_num(nearest - 1, nan=-1).astype(np.intp)
        return (
            super().prepare(samples),
            self.coordinates.design(table.predictors, response.shape[1]),
            levels,
        )

    def fitted_to(self, data: Any, estimates: Estimates) -> Any:
        """Return the packed rows with each fit's own thresholds as their bounds."""
        if len(data) == 2:  # they have them already
            return data
        ((rows, n), design, levels), free = data, estimates["threshold"][:, 0]
        tiles, d = aligned_zeros(len(free), *rows.tiles.shape[1:]), len(self.columns)
        tiles[...] = rows.tiles
        for j, own in levels.items():
            cuts, fits = (
                self.cuts(free, j) - self.coordinates.centre[j],
                np.arange(len(free))[:, None],
            )
            bounds = [cuts[fits, own.clip(0)], cuts[fits, np.where(own < 0, -1, own + 1)]]
            at = 1 + design.shape[1] + d + 2 * (rows.order.tolist().index(j) - d + rows.n_open)
            tiles[:, :, at : at + 2] = pack_pooled(bounds)
        return replace(rows, tiles=tiles), n

    def initial(self, families: np.ndarray, n_components: int) -> Estimates:
        """Return evenly spaced thresholds."""
        even = np.concatenate(
            [2.5 + np.arange(span.stop - span.start) for span in self.spans.values()]
        )
        thresholds = {"threshold": np.tile(even, (len(families), n_components, 1))}
        return super().initial(families, n_components) | thresholds

    def log_density(self, data: Any, estimates: Estimates) -> np.ndarray:
        """Return the log probability of each row's levels, with the density of its numbers."""
        if np.ptp(estimates["threshold"], axis=1).max() > 0:  # a classifier's classes may differ
            components = range(estimates["threshold"].shape[1])
            each = [self.log_density(data, select(estimates, np.s_[:, [k]])) for k in components]
            return np.concatenate(each, axis=1)
        return super().log_density(self.fitted_to(data, estimates), estimates)

    def noise_density(self, data: Any) -> np.ndarray:
        """Return the log density of the uniform box."""
        return super().noise_density(data[0])

    def spurious(
        self, data: Any, owned: np.ndarray, estimates: Estimates, shares: np.ndarray
    ) -> np.ndarray:
        """Apply the engine's rule against tiny and flat components."""
        return super().spurious(self.fitted_to(data, estimates), owned, estimates, shares)

    def m_step(
        self, data: Any, owned: np.ndarray, estimates: Estimates, sweeps: int = 1
    ) -> Estimates:
        """Update the Gaussian estimates, and then each column's thresholds by a scoring step.

        The thresholds are fitted to their own column alone, as for polychoric correlations. In a
        diagonal family that is the maximum likelihood.
        """
        estimates = super().m_step(self.fitted_to(data, estimates), owned, estimates, sweeps)
        _, design, levels = data
        free, sds = (
            estimates["threshold"][:, 0].copy(),
            np.linalg.norm(factors_of(estimates), axis=3),
        )
        plain = self.coordinates.basis is None
        for j, own in levels.items():
            indicators = (own[..., None] == np.arange(len(self.recordings[j].levels))).astype(float)
            counts = (
                (owned @ indicators)[:, :, None]
                if plain
                else owned[..., None] * indicators[:, None]
            )
            means = estimates["coefficients"][..., j] @ design[: 1 if plain else None].T
            cuts = self.cuts(free, j) - self.coordinates.centre[j]
            free[:, self.spans[j]] += _scoring_step(cuts, counts, means, sds[..., j])
        return estimates | {"threshold": free[:, None].repeat(owned.shape[1], axis=1)}

    def n_parameters(self, family: str, n_components: int) -> int:
        """Return the Gaussian part's count, and the free thresholds."""
        return super().n_parameters(family, n_components) + max(s.stop for s in self.spans.values())

    def as_recorded(self, estimates: Estimates) -> tuple[Recording, ...]:
        """Return the recordings with this fit's thresholds."""
        recordings = list(self.recordings)
        for j in self.spans:
            inner = self.cuts(estimates["threshold"][0], j)[1:-1]
            recordings[j] = replace(recordings[j], edges=np.r_[0.5, inner, inner[-1] + 1])
        return tuple(recordings)

    def profiles(self, estimates: Estimates, table: Table) -> list[list[Profile]]:
        """Return each component's profile by its own thresholds, which a classifier's may be."""
        each = [
            Intervals.profiles(self, select(estimates, [k]), table)
            for k in range(len(estimates["threshold"]))
        ]
        return [
            [
                Profile(
                    rows[0].level, *map(np.hstack, zip(*(row[1:] for row in rows), strict=True))
                )
                for rows in zip(*column, strict=True)
            ]
            for column in zip(*each, strict=True)
        ]

    def names(self, estimates: Estimates, variables: list[str], terms: list[str]) -> list[Name]:
        """Name each threshold too, by the two levels that it parts."""
        pairs = [
            (variables[j], f"{below} | {above}")
            for j in self.spans
            for below, above in pairwise(self.recordings[j].levels[1:-1])
        ]
        own = [(k, "threshold", *pair) for k in range(len(estimates["axes"])) for pair in pairs]
        return super().names(estimates, variables, terms) + own

    def values(self, estimates: Estimates) -> np.ndarray:
        """Return the Gaussian estimates, and then the thresholds."""
        thresholds = estimates["threshold"]
        return np.hstack([super().values(estimates), thresholds.reshape(len(thresholds), -1)])

    def derivatives(self, estimates: Estimates) -> IntervalDerivatives:
        """Return the derivatives, with the thresholds as the last parameters."""
        prior = self.prior(str(estimates["family"][0]), len(estimates["family"]))
        return _WithThresholds(self, estimates, prior)


def _scoring_step(
    cuts: np.ndarray, counts: np.ndarray, means: np.ndarray, sds: np.ndarray
) -> np.ndarray:
    """Return the moves of the free thresholds among `cuts` (B, L + 1).

    Args:
        counts: The weight at each level, shape (B, K, U, L), of rows with U different `means`.
        sds: Shape (B, K).
    """
    from scipy.special import ndtr

    z = (cuts[:, None, None, 1:-1] - means[..., None]) / sds[..., None, None]
    heights = np.exp(-0.5 * z * z) / (np.sqrt(2 * np.pi) * sds[..., None, None])
    cells = np.maximum(np.diff(ndtr(z), axis=3), 1e-12)  # of the inner levels
    slopes, bends = counts[..., 1:-1] / cells, counts[..., 1:-1] / cells**2
    free = heights[..., 1:-1]
    gradient = (free * (slopes[..., :-1] - slopes[..., 1:])).sum(axis=(1, 2))
    at, information = np.arange(gradient.shape[1]), np.zeros((*gradient.shape, gradient.shape[1]))
    information[:, at, at] = (free**2 * (bends[..., :-1] + bends[..., 1:])).sum(
        axis=(1, 2)
    ) * 1.001 + 1e-9
    beside = -(free[..., :-1] * free[..., 1:] * bends[..., 1:-1]).sum(axis=(1, 2))
    information[:, at[:-1], at[1:]] = information[:, at[1:], at[:-1]] = beside
    moves = np.linalg.solve(
        np.nan_to_num(information, nan=1.0), np.nan_to_num(gradient)[..., None]
    )[..., 0]
    room = _LONGEST_MOVE * (np.diff(cuts[:, 1:-1]) - 1e-4)
    return np.clip(moves, -room[:, :-1], room[:, 1:])


class _WithThresholds(IntervalDerivatives):
    """The thresholds' scores are differences of the log density."""

    def __init__(self, part: Ordered, estimates: Estimates, prior: Any) -> None:
        super().__init__(part, estimates, prior)
        self.extra = np.arange(self.size, self.size + estimates["threshold"].shape[1])
        self.size += len(self.extra)
        self._total = np.zeros((self.size, self.size))

    def add_rows(
        self, table: Table, component: int, owned: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Add the thresholds' rows and columns too."""
        places, scores = super().add_rows(table, component, owned)
        part, steps = self.part, STEP * np.eye(len(self.extra))
        data, design = (
            part.prepare(Samples.of(table)),
            part.coordinates.design(table.predictors, len(owned)),
        )

        def moved(shifts: np.ndarray) -> Estimates:
            own = select(self.estimates, np.full((len(shifts), 1), component))
            return own | {"threshold": own["threshold"] + shifts[:, None]}

        def slopes(origin: Any) -> np.ndarray:
            above, below = (
                part.log_density(data, moved(origin + s))[:, 0] for s in (steps, -steps)
            )
            return (above - below) / (2 * STEP)

        def gradient(origin: np.ndarray) -> np.ndarray:
            rows, still = part.fitted_to(data, moved(origin[None])), np.zeros((1, len(places)))
            return np.r_[
                self.gradients(component, still, rows, design, owned)[0], slopes(origin) @ owned
            ]

        bend = np.array([gradient(-step) - gradient(step) for step in steps]) / (2 * STEP)
        cross, own = bend[:, : len(places)], bend[:, len(places) :]
        self._total[np.ix_(self.extra, places)] += cross
        self._total[np.ix_(places, self.extra)] += cross.T
        self._total[np.ix_(self.extra, self.extra)] += (own + own.T) / 2
        return np.r_[places, self.extra], np.hstack([scores, slopes(0.0).T])

    def changes(self, moves: np.ndarray) -> np.ndarray:
        """Return the changes in the Gaussian estimates, and in each component's thresholds."""
        own, thresholds = np.split(moves, self.extra[:1], axis=1)
        return np.hstack([super().changes(own), np.tile(thresholds, len(self.places))])

    def held(self) -> tuple[Any, list[str]]:
        """Mark the covariances on the floor; no threshold is held."""
        held, notes = super().held()
        return np.r_[held, np.zeros(self.estimates["threshold"].size, bool)], notes
