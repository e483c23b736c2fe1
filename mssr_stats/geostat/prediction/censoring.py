"""Values that are only known to lie beyond a limit, by expectation propagation (EP).

Each censored row is replaced by a stand-in: an ordinary value with a known error, chosen so that
together with all other rows it gives the field the mean and variance that the limit would.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr

from mssr_stats.geostat.data.survey import Survey

_SWEEPS = 25
_DAMPING = 0.7  # the share of a step that is taken, since all rows step at once

LeaveOneOut = Callable[[np.ndarray, np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


class StandIns(NamedTuple):
    """A survey's values and error variances, with those of its censored rows replaced.

    `gain` is what each row adds to the Gaussian log-likelihood to make that of the censored data.
    """

    values: np.ndarray
    errors: np.ndarray | None
    gain: np.ndarray


def first_guess(survey: Survey) -> StandIns:
    """Return stand-ins that lie a little beyond their limits."""
    values, errors = survey.values, survey.errors
    if survey.censored.any():
        variable = survey.variable
        sd = np.array(
            [part.std() for part in np.split(values, np.bincount(variable).cumsum()[:-1])]
        )
        step = survey.censored * sd[variable] / 2
        values, errors = values + step, np.where(step, step**2, 0 if errors is None else errors)
    return StandIns(values, errors, np.zeros(len(values)))


def propagate(
    survey: Survey,
    predict: LeaveOneOut,
    start: StandIns,
    rows: np.ndarray | None = None,
    tolerance: float = 0.003,
) -> StandIns:
    """Improve the stand-ins of the censored `rows` until they settle.

    `predict(values, errors, rows)` gives the mean and variance of each row without it.
    """
    rows = np.flatnonzero(survey.censored) if rows is None else rows[survey.censored[rows] != 0]
    if not len(rows) or start.errors is None:
        return start
    values, errors, gain = start.values.copy(), start.errors.copy(), start.gain.copy()
    for _ in range(_SWEEPS):
        mean, variance = predict(values, errors, rows)
        known = np.isfinite(mean) & (variance > 0)
        at, mean, variance = rows[known], mean[known], variance[known]
        side, sd = survey.censored[at], np.sqrt(variance)
        z = np.clip(side * (mean - survey.values[at]) / sd, -30, 30)
        hazard = np.exp(-z * z / 2 - np.log(2 * np.pi) / 2 - log_ndtr(z))
        taken = np.clip(hazard * (z + hazard), 1e-6, 1 - 1e-6)  # the share of variance removed
        wanted, precision = mean + side * sd / (z + hazard), taken / ((1 - taken) * variance)

        before = (values[at] - mean) * sd / (variance + errors[at])  # its pull on the field, in sd
        new, old = _DAMPING * precision, (1 - _DAMPING) / errors[at]
        values[at], errors[at] = (new * wanted + old * values[at]) / (new + old), 1 / (new + old)
        total, miss = variance + errors[at], values[at] - mean
        gain[at] = log_ndtr(z) + (miss**2 / total + np.log(2 * np.pi * total)) / 2
        if not len(at) or np.sqrt(np.mean((miss * sd / total - before) ** 2)) < tolerance:
            break
    return StandIns(values, errors, gain)
