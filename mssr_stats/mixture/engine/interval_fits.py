"""Gaussian fits to intervals, as Python sees them."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from mssr_stats.mixture.engine.boxes import PLAIN, REFINED, ROUGH, box_layout
from mssr_stats.mixture.engine.estep import DENSITIES, EXPECT, MAXIMISE
from mssr_stats.mixture.engine.fits import NO_TILES, SPAN_TILES, LaneFits, Rows
from mssr_stats.mixture.engine.intervals import expect_intervals
from mssr_stats.mixture.engine.momentum import Momentum
from mssr_stats.mixture.families import IDENTITY
from mssr_stats.runtime.lane_arrays import aligned_zeros
from mssr_stats.runtime.lanes import TILE

_DEAR = 1000  # tiles x components x open variables: from here momentum pays for itself
_LOOSE, _PARAMETERS = 0.1, 200  # above this gain, a tolerance grows with the parameters past these


@dataclass(frozen=True)
class IntervalRows(Rows):
    """Packed data with bounds.

    After the responses come each open variable's lower and upper bound, a term that is added to
    the row's log density in every component, and only then the noise's. The `form` and the
    `most_odds` of an unsplit component are those of `boxes`.
    """

    order: np.ndarray = field(default_factory=lambda: np.arange(0))
    n_open: int = 0
    form: int = PLAIN
    most_odds: float = np.inf

    @property
    def n_bounds(self) -> int:
        """The bounds and the term."""
        return 2 * self.n_open + 1

    def refined(self) -> "IntervalRows":
        """Return the rows in the form for likelihoods."""
        return replace(self, form=REFINED) if self.form == PLAIN else self


class IntervalFits(LaneFits):
    """`LaneFits` to `IntervalRows`: this E-step takes turns with the usual M-step."""

    def _expect(self, rows: Any, offsets: np.ndarray, flags: int) -> np.ndarray:
        return super()._expect(rows.refined(), offsets, flags)

    def _advance(
        self, rows: Any, offsets: np.ndarray, tol: float, *limits: Any, **how: Any
    ) -> None:
        """Iterate, and then take the likelihood again in the refined form."""
        iterating = not how.get("once") and not how.get("flags")
        dear = rows.tiles.shape[1] * self.sizes[0] * rows.n_open > _DEAR or rows.form == ROUGH
        if iterating and dear and rows.pooled and rows.tiles.shape[1] <= SPAN_TILES:
            for row in range(len(self.values)):
                self._hasten(row, rows, offsets, tol, limits[0], how.get("tick"))
        else:
            super()._advance(rows, offsets, tol, *limits, **how)
        if iterating and rows.form == PLAIN and np.any(self.rules[:, 2] != IDENTITY):
            converged = self["converged"].copy()
            super()._advance(rows.refined(), offsets, tol, 0, *limits[1:], **how)
            self["converged"][...] = converged

    def _hasten(
        self,
        row: int,
        rows: Any,
        offsets: np.ndarray,
        tol: float,
        limit: int,
        tick: Callable[[], object] | None,
    ) -> None:
        """Iterate one pooled fit, with momentum in the sums that the M-step reads."""
        tiles, offsets = (a[row % len(a)][None] if len(a) else a for a in (rows.tiles, offsets))
        arguments = (self.values[row, None], self.rules[row, None], rows, tiles, offsets, NO_TILES)
        momentum, least = Momentum(1, wait=2), tol * tiles[0, :, 0].sum()
        if least > _LOOSE:
            least *= max(self.rules[row, 3] / _PARAMETERS, 1)
        while True:
            self._e_step(*arguments, EXPECT)
            gain = self["loglik"][row].sum(axis=1) - self["previous"][row, 0, 0]
            if rows.form == ROUGH:  # once its steps lose likelihood, it has done what it can
                gain = np.maximum(gain, 0.0)
            going = momentum.gaining(gain, least)[0]
            if going and self["iterations"][row, 0, 0] < limit:
                self._carry_on(row, momentum)
            if super()._call(*arguments, MAXIMISE, (1, int(limit), 1), -1.0 if going else np.inf):
                return
            if tick is not None:
                tick()

    def _carry_on(self, row: int, momentum: Momentum) -> None:
        """Move a fit's sums along their last change, unless that would about empty a direction.

        The moments are whitened by the current fit, so the change is taken in the data's own frame.
        """
        k, q, d = self.sizes
        moments, counts = self["moments"][row], self["counts"][row]
        upper = np.triu(moments.sum(axis=3))
        whole = upper + np.triu(upper, 1).swapaxes(1, 2)
        frame = np.tile(np.eye(q + d), (k, 1, 1))
        frame[:, q:, :q] = (
            self["coefficients"][row, ..., 0].swapaxes(1, 2) / self["unit"][row, :, :1]
        )
        frame[:, q:, q:] = self["axes"][row, ..., 0] * np.sqrt(
            self["variances"][row, :, None, :, 0]
        )
        sums = np.r_[counts.sum(axis=1), (frame @ whole @ frame.swapaxes(1, 2)).ravel()]
        (rate,), last = momentum.advance(sums)
        if not rate or not np.isfinite(sums).all():
            return
        change, back = rate * (sums - last), np.linalg.inv(frame)
        move = back @ change[k + 1 :].reshape(whole.shape) @ back.swapaxes(1, 2)
        # A component's whitened moments are about its count times the identity.
        largest = np.abs(
            move[:, q:, q:] * (1 if self.rules[row, 2] != IDENTITY else np.eye(d))
        ).max(axis=(1, 2))
        if (
            np.all(np.maximum(largest, np.abs(change[:k])) < 0.2 * sums[:k])
            and change[k] >= -sums[k] / 2
        ):
            moments[..., 0] += np.triu(move)
            counts[:, 0] += change[: k + 1]

    def row_moments(self, rows: IntervalRows) -> np.ndarray:
        """Return each row's moments in the first component of each fit, packed like the rows.

        They are the expected residuals in `order`, and the open ones' covariance as a triangle.
        """
        n_tiles, m = rows.tiles.shape[1], rows.n_open
        moments = aligned_zeros(len(self.values), n_tiles, self.sizes[2] + m * (m + 1) // 2, TILE)
        arguments = (self.rules, rows, rows.tiles, NO_TILES, self._space_for(rows))
        self._e_step(self.values.copy(), *arguments, EXPECT | DENSITIES, moments)
        return moments

    def _e_step(
        self,
        values: np.ndarray,
        rules: np.ndarray,
        rows: Any,
        tiles: np.ndarray,
        offsets: np.ndarray,
        out: np.ndarray,
        flags: int,
        moments: np.ndarray = NO_TILES,
    ) -> None:
        layout, size = box_layout(*self.sizes, rows.n_open)
        spaces = (*self._arguments(values), aligned_zeros(1, size), layout)
        expect_intervals(
            *spaces,
            rules,
            tiles,
            offsets,
            out,
            moments,
            rows.order,
            rows.n_open,
            rows.form,
            rows.most_odds,
            flags,
        )

    def _call(
        self,
        values: np.ndarray,
        rules: np.ndarray,
        rows: Rows,
        tiles: np.ndarray,
        offsets: np.ndarray,
        out: np.ndarray,
        flags: int,
        steps: tuple[int, int, int] = (1, 0, 1),
        tol: float = 0.0,
    ) -> bool:
        budget, *rest = steps
        if budget > 1 and len(values) > 1:  # one row at a time, so that each stops when it can
            finished = []
            for row in range(len(values)):
                own, shifts = (a[row % len(a)][None] if len(a) else a for a in (tiles, offsets))
                arguments = (values[row, None], rules[row, None], rows, own, shifts, out, flags)
                finished.append(self._call(*arguments, steps, tol))
            return all(finished)
        for _ in range(budget):
            if flags & EXPECT:
                self._e_step(values, rules, rows, tiles, offsets, out, flags)
            m_step = (
                values,
                rules,
                rows,
                tiles,
                offsets,
                out,
                MAXIMISE,
                (1, rest[0], rest[1]),
                tol,
            )
            if not flags & MAXIMISE or super()._call(*m_step):
                return True
        return False
