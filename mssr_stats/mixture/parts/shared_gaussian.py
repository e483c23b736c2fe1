"""A Gaussian regression with an offset, or with coefficients that the components share."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy

from mssr_stats.mixture.engine.em import FLAT, TOO_SMALL
from mssr_stats.mixture.options import Options
from mssr_stats.mixture.parts.base import Estimates
from mssr_stats.mixture.parts.regression import Regression, weighted_grams
from mssr_stats.mixture.parts.regression_kernels import newton_step
from mssr_stats.mixture.table import Samples, Table

Prepared = tuple[np.ndarray, np.ndarray, np.ndarray]
"""The design; the responses (1 or B, 1, n) less the offset, in `unit`; and which are known."""

_COARSE = 0.1  # a recording step above this, in residual standard deviations, is an interval
_LEAST_SD = 1e-8
_FEW_ROWS, _NARROW = 3, 0.1  # rows a parameter, and share of the usual sd, of a chance alignment
_LOG_ROOT_TAU = 0.5 * np.log(2 * np.pi)


@dataclass(frozen=True, eq=False)
class SharedGaussian(Regression):
    """One response, whose variance is equal in all components (family E) or varies (V).

    Its `unit` is the residual standard deviation of one regression, and its `dispersion` each
    component's own, in that unit.

    Attributes:
        step: The recording step, in `unit`. A coarse one makes each value an interval.
    """

    step: float
    title = "Gaussian"
    families = ("E", "V")
    dispersion_name = "sd"
    positive = ("sd",)

    @classmethod
    def of(cls, table: Table, columns: np.ndarray, options: Options) -> Self:
        """Return the part in the units of the least-squares residuals."""
        shared = cls.shared_fields(table, columns, options)
        y = table.response[:, columns[0]] - table.extras.get("offset", 0.0)
        known = ~np.isnan(y)
        design, y, weights = (
            shared["basis"](table.predictors)[known],
            y[known],
            table.weights[known],
        )
        root, mean = np.sqrt(weights / weights.sum()), np.average(y, weights=weights)
        slopes = np.linalg.lstsq(design * root[:, None], y * root)[0]
        spread = np.linalg.norm((y - mean) * root, keepdims=True)
        unit = np.maximum(np.linalg.norm((y - design @ slopes) * root), 1e-6 * spread)
        step = table.steps[columns[0]] / unit[0]
        return cls(**shared, unit=unit, spread=spread, level=mean / unit, step=step)

    def start_values(self, table: Table) -> np.ndarray:
        """Return the response less its offset."""
        return table.response[:, self.columns] - np.reshape(table.extras.get("offset", 0), (-1, 1))

    def n_dispersions(self, family: str, n_components: int) -> int:
        """Return the number of variances."""
        return 1 if family == "E" else n_components

    def prepare(self, samples: Samples) -> Prepared:
        """Return the design and the response."""
        y = samples.response[:, None, :, self.columns[0]] - samples.table.extras.get("offset", 0.0)
        design = np.nan_to_num(self.design(samples.table))
        return design, np.nan_to_num(y) / self.unit, ~np.isnan(y)

    def log_density(self, data: Prepared, estimates: Estimates) -> np.ndarray:
        """Return the log density, or the log of an interval's probability over its width."""
        z, sd = self._standardised(data, estimates), estimates["dispersion"]
        if self.step > _COARSE:
            return (self._interval(z, sd)[0] - np.log(self.step * self.unit)) * data[2]
        z *= -0.5 * z
        z -= np.log(sd * self.unit) + _LOG_ROOT_TAU
        return z if data[2].all() else z * data[2]

    def m_step(self, data: Prepared, owned: np.ndarray, estimates: Estimates) -> Estimates:
        """Update the coefficients by weighted least squares, and then the variances."""
        design, z, sd = data[0], self._standardised(data, estimates), estimates["dispersion"]
        owned, within, q = owned if data[2].all() else owned * data[2], 0.0, design.shape[1]
        if self.step > _COARSE:
            _, z, variance = self._interval(z, sd)
            within = (owned * variance).sum(axis=2, keepdims=True)
        counts, pulls = owned.sum(axis=2, keepdims=True), owned * z
        grams, scores = weighted_grams(design, owned), pulls @ design * sd
        ridge = 1e-10 * counts[..., None] * np.eye(q)
        systems = np.concatenate([grams + ridge, scores[..., None]], axis=3) / sd[..., None] ** 2
        steps = np.array([newton_step(system, self.n_free) for system in systems])
        squares = (np.einsum("bkn,bkn->bk", pulls, z)[..., None] + within) * sd**2
        squares += (steps * ((grams @ steps[..., None])[..., 0] - 2 * scores)).sum(2, keepdims=True)
        pooled = squares.sum(axis=1, keepdims=True) / counts.sum(axis=1, keepdims=True)
        variances = np.where(estimates["family"][..., None] == "E", pooled, squares / counts)
        return estimates | {
            "coefficients": estimates["coefficients"] + steps[:, :, None],
            "dispersion": np.fmax(np.sqrt(variances), self._least_sd),
        }

    def spurious(
        self, data: Prepared, owned: np.ndarray, estimates: Estimates, shares: np.ndarray
    ) -> np.ndarray:
        """Find components with too few rows, or with a few that align by chance."""
        self.note_grams(data[0], owned, estimates)
        counts, sd = (owned * data[2]).sum(axis=2), estimates["dispersion"][..., 0]
        usual = np.sqrt((counts * sd**2).sum(axis=1) / counts.sum(axis=1))[:, None]
        own = self.n_free + (estimates["family"] != "E")
        flat = (counts < _FEW_ROWS * own + 5) & (sd < _NARROW * usual) | (sd <= _LEAST_SD)
        return np.where((counts < own - 0.5).any(axis=1), TOO_SMALL, FLAT * flat.any(axis=1))

    def means(self, estimates: Estimates, table: Table) -> np.ndarray:
        """Return each component's mean for each row."""
        return self.linear_predictors(estimates, table)

    def sample(
        self, estimates: Estimates, labels: np.ndarray, table: Table, rng: np.random.Generator
    ) -> np.ndarray:
        """Return Gaussian values, rounded where the data's are intervals."""
        means = self.means(estimates, table)[labels, np.arange(len(labels))]
        values, step = rng.normal(means, estimates["dispersion"][labels] * self.unit), self.step
        if step <= _COARSE:
            return values
        origin = np.nan_to_num(np.fmin.reduce(table.response[:, self.columns]))
        return origin + np.round((values - origin) / (step * self.unit)) * step * self.unit

    def icomp_slopes(self, dispersion: np.ndarray) -> np.ndarray:
        """ICOMP measures the variance."""
        return 2 * dispersion**2

    def at_bound(self, estimates: Estimates) -> tuple[np.ndarray, str]:
        """Mark the standard deviations that the recording step cannot resolve."""
        note = "A component narrower than the recording step has no error for its sd."
        return estimates["dispersion"] <= self._least_sd, note

    @property
    def _least_sd(self) -> float:
        return max(self.step / (20 if self.step > _COARSE else np.sqrt(12)), _LEAST_SD)

    def _standardised(self, data: Prepared, estimates: Estimates) -> np.ndarray:
        return (data[1] - estimates["coefficients"][:, :, 0] @ data[0].T) / estimates["dispersion"]

    def _interval(self, z: np.ndarray, sd: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the log probability, mean and variance of a standard normal in each interval."""
        half = self.step / (2 * sd)
        near, far = np.abs(z) - half, np.abs(z) + half  # in the upper tail, which keeps its digits
        beyond = scipy.special.log_ndtr(-near)
        log_mass = beyond + np.log(-np.expm1(scipy.special.log_ndtr(-far) - beyond))
        low, high = (np.exp(-0.5 * end**2 - _LOG_ROOT_TAU - log_mass) for end in (near, far))
        variance = 1 + near * low - far * high - (low - high) ** 2
        return log_mass, np.sign(z) * (low - high), variance.clip(0, 1)
