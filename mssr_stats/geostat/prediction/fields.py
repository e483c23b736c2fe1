"""One model's Gaussian field, conditioned on a survey."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from mssr_stats.geostat.covariance import Covariance
from mssr_stats.geostat.data.sites import Sites
from mssr_stats.geostat.data.survey import Survey
from mssr_stats.geostat.data.transforms import Transform
from mssr_stats.geostat.prediction.censoring import StandIns, first_guess, propagate
from mssr_stats.geostat.prediction.distribution import Component
from mssr_stats.geostat.prediction.simulation import conditional_draws
from mssr_stats.geostat.prediction.solver import KrigingSolver, Neighborhood


@dataclass
class GaussianField:
    """The responses under one covariance, each on the scale of its transform.

    Attributes:
        observed: The survey, on the formula's scale.
        known: The coefficients of the trend, if they are given.
        weight: This field's share in an average over models.
        allowance: The factor on the variances at new places, for an estimated covariance.
    """

    observed: Survey
    covariance: Covariance
    transforms: Sequence[Transform]
    neighborhood: Neighborhood
    known: np.ndarray | None = None
    weight: float = 1.0
    allowance: float = 1.0
    n_jobs: int = -1

    @cached_property
    def survey(self) -> Survey:
        """The survey on the field's scale."""
        return self.observed.on_scale(self.transforms)

    @cached_property
    def stand_ins(self) -> StandIns:
        """The field's values, with stand-ins for those that are censored."""
        return propagate(self.survey, self.cavities, first_guess(self.survey))

    @cached_property
    def solver(self) -> KrigingSolver:
        """The solver for all rows."""
        return self._solver(self.survey.sites, *self.stand_ins[:2])

    @property
    def term_variables(self) -> np.ndarray:
        """The response to which each term of the trend belongs."""
        return self.survey.variable[np.abs(self.survey.drift).argmax(axis=0)]

    def cavities(self, values: np.ndarray, errors: np.ndarray, rows: np.ndarray) -> tuple[Any, Any]:
        """Predict some rows without their sites, from other values with these errors."""
        mean, variance = self._solver(self.survey.sites, values, errors).leave_one_out(
            rows, self.n_jobs
        )
        return mean + self._split_trend(self.survey.drift[rows])[0], variance

    def predict(
        self,
        supports: np.ndarray,
        drift: np.ndarray,
        variable: int,
        nugget: bool,
        label: str | None = None,
    ) -> Component:
        """Predict the field's mean over each support (m, q, 3 or 5)."""
        offset, drift = self._split_trend(drift)
        mean, variance, smoothing = self.solver.predict(supports, drift, nugget, self.n_jobs, label)
        mean, variance = mean + offset, variance * self.allowance + 0 * offset
        return Component(self.weight, self.transforms[variable], mean, variance, smoothing)

    def leave_out(self, rows: np.ndarray, out: np.ndarray | None = None) -> tuple[Any, Any]:
        """Predict `rows`, each without its site, or all without the rows marked in `out`.

        The variance is that of the measurement, with its known error.
        """
        survey, (offset, drift) = self.survey, self._split_trend(self.survey.drift[rows])
        if out is None:
            mean, variance = self.solver.leave_one_out(rows, self.n_jobs, "Cross-validating")
        elif found := self.solver.leave_out(rows, out):
            mean, variance = found
        else:
            points, (values, errors) = survey.points(), self.stand_ins[:2]
            like_the_map = replace(self.neighborhood, tiled=self.solver.kind == "tiles")
            solver = self._solver(Sites.of(points[~out]), values, errors, ~out, like_the_map)
            mean, variance, _ = solver.predict(points[rows, None], drift, n_jobs=self.n_jobs)
        return mean + offset, variance + (0 if survey.errors is None else survey.errors[rows])

    def simulate(
        self,
        points: np.ndarray,
        drift: np.ndarray,
        variable: int,
        n_draws: int,
        nugget: bool,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """Return conditional draws, (m, n_draws), on the formula's scale."""
        known = np.isfinite(points.sum(axis=1) + drift.sum(axis=1))
        draws = np.full((len(points), n_draws), np.nan)
        offset, free = self._split_trend(drift[known])
        draws[known] = offset[:, None] + conditional_draws(
            self.solver, points[known], free, n_draws, nugget, self.allowance, rng, self.n_jobs
        )
        return self.transforms[variable].backward(draws)

    def trend(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the coefficients of the trend, and their standard errors."""
        if self.known is not None:
            return self.known, np.zeros(len(self.known))
        back, (coefficients, covariance) = self.solver.trend.to_original(), self.solver.coefficients
        back = back * self.covariance.scales[self.term_variables, None]
        return back @ coefficients, np.sqrt(np.diag(back @ covariance @ back.T))

    def _split_trend(self, drift: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the known trend at each row, and the terms that are left to estimate."""
        if self.known is None:
            return np.zeros(len(drift)), drift
        return drift @ self.known, drift[:, :0]

    def _solver(
        self,
        sites: Sites,
        values: np.ndarray,
        errors: np.ndarray | None,
        rows: Any = slice(None),
        neighborhood: Neighborhood | None = None,
    ) -> KrigingSolver:
        offset, drift = self._split_trend(self.survey.drift[rows])
        errors = None if errors is None else errors[rows]
        neighborhood = neighborhood or self.neighborhood
        return KrigingSolver(
            self.covariance, sites, values[rows] - offset, drift, errors, neighborhood
        )
