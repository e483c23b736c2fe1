"""The likelihood of a survey on the scale of a transform, and the search for the best scale."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mssr_stats.geostat.data.survey import Survey
from mssr_stats.geostat.data.transforms import Transform, is_amount, own_power
from mssr_stats.geostat.models import covariance_of
from mssr_stats.geostat.prediction.censoring import first_guess, propagate
from mssr_stats.geostat.prediction.fields import GaussianField
from mssr_stats.geostat.prediction.solver import Neighborhood
from mssr_stats.geostat.variography.families import VariogramFamily
from mssr_stats.geostat.variography.likelihood import Likelihood, Optimum

POWERS = (0.0, 0.25, 0.5, 0.75, 1.0, 1.5)
_ROUNDS = 6  # of refitting, while the stand-ins of censored rows still change the fit
_SETTLED = 0.3  # in log-likelihood


class Scale:
    """A survey under one transform for each response.

    Attributes:
        survey: The rows on this scale.
        stand_ins: Its values, with stand-ins for those that are censored.
        likelihood: The Gaussian likelihood of those.
        pilot: The result of `settle`.
    """

    pilot: Optimum

    def __init__(
        self, observed: Survey, blocks: Likelihood, powers: Sequence[float | None], bounded: bool
    ) -> None:
        self.observed, self.transforms = observed, observed.transforms(powers, bounded)
        self.survey = observed.on_scale(self.transforms)
        self.stand_ins = first_guess(self.survey)
        self.likelihood = blocks.of(self.stand_ins.values, observed.drift, self.stand_ins.errors)
        slopes, variable = np.ones(len(observed.values)), observed.variable
        for each, transform in enumerate(self.transforms):
            slopes[variable == each] = transform.slope(observed.values[variable == each])
        self._log_slopes = np.log(slopes)

    @property
    def powers(self) -> list[float | None]:
        """Each response's power, or None."""
        return [transform.power for transform in self.transforms]

    @property
    def name(self) -> str:
        """What a table of candidates calls it."""
        return ", ".join(each.name for each in self.transforms) if self.n_powers else "none"

    @property
    def n_powers(self) -> int:
        """The number of responses that are transformed."""
        return sum(power is not None for power in self.powers)

    def loglik(self, optimum: Optimum) -> float:
        """Return the log-likelihood of the data as they were observed, which all scales share."""
        likelihood, rows = self.likelihood, self.likelihood.modelled
        jacobian = likelihood.total(self._log_slopes, self.survey.variable)
        censored = rows[self.survey.censored[rows] != 0]
        gain = self.stand_ins.gain[censored].sum() - self._log_slopes[censored].sum()
        return optimum.loglik + jacobian + float(gain)

    @property
    def score(self) -> float:
        """The pilot's AIC, up to a constant."""
        return 2 * (self.n_powers - self.loglik(self.pilot))

    def settle(self, family: VariogramFamily, start: np.ndarray | None, prior: float) -> None:
        """Fit a pilot model, in turns with the stand-ins, which then serve every other family."""
        self.pilot = self.likelihood.maximize(family, start, prior, rough=True)
        rows, before = np.sort(self.likelihood.rows), -np.inf
        if not self.survey.censored[rows].any():
            return
        near = self.survey if len(rows) == len(self.survey.values) else self.survey.take(rows)
        for _ in range(_ROUNDS):
            covariance = covariance_of(
                family.model(self.pilot.parameters, self.pilot.variances), near.space
            )
            field = GaussianField(
                near, covariance, [Transform()] * len(self.transforms), Neighborhood(quick=True)
            )

            def cavities(values: Any, errors: Any, some: Any, field: GaussianField = field) -> Any:
                return field.cavities(values[rows], errors[rows], np.searchsorted(rows, some))

            self.stand_ins = propagate(self.survey, cavities, self.stand_ins, rows, tolerance=0.02)
            values, errors, _ = self.stand_ins
            self.likelihood = self.likelihood.of(values, self.survey.drift, errors)
            self.pilot = self.likelihood.maximize(family, self.pilot.parameters, prior, rough=True)
            if abs(before - (before := self.loglik(self.pilot))) < _SETTLED:
                break

    def with_drift(self, drift: np.ndarray, terms: Sequence[str]) -> "Scale":
        """Return this scale with another trend, to be fitted by maximum likelihood."""
        other = copy.copy(self)
        other.survey = replace(self.survey, drift=drift, terms=terms)
        other.likelihood = self.likelihood.of(
            self.stand_ins.values, drift, self.stand_ins.errors, restricted=False
        )
        return other


def search(
    survey: Survey,
    blocks: Likelihood,
    family: VariogramFamily,
    start: np.ndarray | None,
    prior: float,
) -> list[Scale]:
    """Walk along the `POWERS` of one response while the pilot improves; return the best first."""
    name, tried = survey.responses[0], dict[int, Scale]()

    def visit(at: int) -> float:
        if at not in tried:
            nearest = min(tried, key=lambda other: abs(other - at), default=None)
            tried[at] = Scale(survey, blocks, [POWERS[at]], bounded=True)
            tried[at].settle(
                family, start if nearest is None else tried[nearest].pilot.parameters, prior
            )
        return -2 * tried[at].loglik(tried[at].pilot)

    if not is_amount(name, survey.values):
        scale = Scale(survey, blocks, [None], bounded=True)
        scale.settle(family, start, prior)
        return [scale]
    at = 0 if own_power(name) == 0 else _least_skewed(survey)
    while (best := min((i for i in (at, at - 1, at + 1) if 0 <= i < len(POWERS)), key=visit)) != at:
        at = best
    if abs(at - (own := POWERS.index(own_power(name)))) == 2:
        visit(own)  # which has a parameter less
    return sorted(tried.values(), key=lambda scale: scale.score)


def _least_skewed(survey: Survey) -> int:
    """Return the position of the power under which the values are most symmetric."""
    values = survey.values[survey.values > 0]
    centred = [(z := values**power if power else np.log(values)) - z.mean() for power in POWERS]
    return int(np.argmin([abs(np.mean(z**3)) / np.mean(z**2) ** 1.5 for z in centred]))
