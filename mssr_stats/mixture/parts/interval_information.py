"""The observed information on Gaussian parameters, where the values are intervals.

A row's score is that of exact values, with its conditional moments in their place. The Hessian
would need the third and fourth moments too, so it is the numerical derivative of the summed scores.
"""

from typing import Any

import numpy as np

from mssr_stats.mixture.families import IDENTITY, rules
from mssr_stats.mixture.parts.base import Estimates, select
from mssr_stats.mixture.parts.covariances import factors_of
from mssr_stats.mixture.parts.gaussian_information import GaussianDerivatives, row_products
from mssr_stats.mixture.table import Samples, Table

STEP = 1e-3
"""That of the differences, in standard deviations."""

_CELLS = 2**22  # of the rows' moments that are held at a time


class IntervalDerivatives(GaussianDerivatives):
    """The parameters are those of `GaussianDerivatives`, which also adds the prior's share."""

    def __init__(self, part: Any, estimates: Estimates, prior: Any) -> None:
        super().__init__(part, estimates, prior)
        self._total = np.zeros((self.size, self.size))

    def add_rows(
        self, table: Table, component: int, owned: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Add to the information, and return the rows' scores."""
        c, places = component, self.places[component]
        own = select(self.estimates, np.s_[None, c : c + 1])
        data = self.part.fitted_to(self.part.prepare(Samples.of(table)), own)
        design = self.part.coordinates.design(table.predictors, len(owned))
        residuals, opened, covariances = self.part.row_moments(own, data)
        whitener, d = np.linalg.inv(factors_of(own)[0, 0]), residuals.shape[2]
        u, moves = residuals[0] @ whitener.T, self.directions[self.moves[c], c]
        excess = row_products(u, u) - np.eye(d).ravel()
        excess += (whitener[:, opened] @ covariances[0] @ whitener[:, opened].T).reshape(len(u), -1)
        self.sums[c].gradient += (owned @ excess).reshape(d, d) / 2
        steps = STEP * np.vstack([np.eye(len(places)), -np.eye(len(places))])
        batches = np.array_split(steps, min(len(steps) * excess.size // _CELLS + 1, len(steps)))
        above, below = np.split(
            np.vstack([self.gradients(c, b, data, design, owned) for b in batches]), 2
        )
        slopes = (above - below) / (2 * STEP)
        self._total[np.ix_(places, places)] -= (slopes + slopes.T) / 2
        return places, np.hstack([row_products(design, u), excess @ moves.reshape(-1, d * d).T / 2])

    def gradients(
        self, c: int, steps: np.ndarray, data: Any, design: np.ndarray, owned: np.ndarray
    ) -> np.ndarray:
        """Return the rows' summed scores in component `c`, after each of B steps from the fit."""
        own, moves = select(self.estimates, c), self.directions[self.moves[c], c]
        (q, d), factor, count = own["coefficients"].shape, factors_of(own), len(steps)
        widths = np.eye(d) + np.tensordot(steps[:, q * d :], moves, 1)
        moved = {name: np.broadcast_to(a, (count, 1, *a.shape)) for name, a in own.items()}
        shifts = steps[:, : q * d].reshape(count, 1, q, d) @ factor.T
        moved["coefficients"] = own["coefficients"] + shifts
        if rules(self.family)[2] == IDENTITY:
            moved["variances"] = (own["variances"] * np.diagonal(widths, axis1=1, axis2=2))[:, None]
        else:
            turned = (own["axes"] * np.sqrt(own["variances"])) @ np.linalg.cholesky(widths)
            axes, sds, _ = np.linalg.svd(turned)
            moved["axes"], moved["variances"] = axes[:, None], sds[:, None] ** 2
        residuals, opened, covariances = self.part.row_moments(moved, data)
        scatter = (residuals.swapaxes(1, 2) * owned) @ residuals
        scatter[:, opened[:, None], opened] += np.tensordot(covariances, owned, (1, 0))
        precisions = np.linalg.inv(widths)
        mapping = precisions @ np.linalg.inv(factor)
        means = (design.T * owned) @ residuals @ mapping.swapaxes(1, 2)
        spreads = (mapping @ scatter @ mapping.swapaxes(1, 2) - owned.sum() * precisions) / 2
        along = spreads.reshape(count, -1) @ moves.reshape(-1, d * d).T
        return np.hstack([means.reshape(count, -1), along])

    def information(self) -> np.ndarray:
        """Return minus the Hessian. The inherited part is the prior's, and the family's bending."""
        return super().information() + self._total
