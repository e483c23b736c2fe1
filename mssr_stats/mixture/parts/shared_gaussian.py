"""A Gaussian regression with an offset, or with coefficients that the components share."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import scipy

from mssr_stats.mixture.engine.em import FLAT, TOO_SMALL
from mssr_stats.mixture.options import Options
from mssr_stats.mixture.parts.base import Estimates
from mssr_stats.mixture.parts.regression import Regression, weighted_grams
from mssr_stats.mixture.parts.regression_kernels import newton_step
from mssr_stats.mixture.table import Samples, Table

_LEAST_SD = 1e-8
_FEW_ROWS, _NARROW = 3, 0.1  # rows a parameter, and share of the usual sd, of a chance alignment
_LOG_ROOT_TAU = 0.5 * np.log(2 * np.pi)


class Prepared(NamedTuple):
    """The rows, each array of shape (1 or B, 1, n), less the offset and in the part's `unit`.

    Attributes:
        design: The orthonormal design, shape (n, terms).
        values: The responses, with 0 for a gap.
        seen: Which of them are no gaps.
        bounds: Unless all are exact, the lower and upper bounds of what they stand for.
        log_widths: Those of their rounding cells, in the response's own units.
    """

    design: np.ndarray
    values: np.ndarray
    seen: np.ndarray
    bounds: tuple[np.ndarray, np.ndarray] | None = None
    log_widths: np.ndarray | float = 0.0


@dataclass(frozen=True, eq=False)
class SharedGaussian(Regression):
    """One response, whose variance is equal in all components (family E) or varies (V).

    Its `unit` is the residual standard deviation of one regression, and its `dispersion` each
    component's own, in that unit.

    Attributes:
        least_sd: The least `dispersion` that the recording step can resolve.
    """

    least_sd: float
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
        spread = np.linalg.norm((y - mean) * root, axis=None, keepdims=True)
        unit = np.maximum(np.linalg.norm((y - design @ slopes) * root), 1e-6 * spread)
        step = table.steps[columns[0]] / unit[0]
        least = max(step / (20 if table.recording(columns[0]).rounded else np.sqrt(12)), _LEAST_SD)
        return cls(**shared, unit=unit, spread=spread, level=mean / unit, least_sd=least)

    def start_values(self, table: Table) -> np.ndarray:
        """Return the response less its offset."""
        return table.response[:, self.columns] - np.reshape(table.extras.get("offset", 0), (-1, 1))

    def n_dispersions(self, family: str, n_components: int) -> int:
        """Return the number of variances."""
        return 1 if family == "E" else n_components

    def prepare(self, samples: Samples) -> Prepared:
        """Return the design and the response."""
        table, j = samples.table, self.columns[0]
        y, offset = samples.response[:, None, :, j], table.extras.get("offset", 0.0)
        values, seen = np.nan_to_num(y - offset) / self.unit, ~np.isnan(y)
        data = Prepared(np.nan_to_num(self.design(table)), values, seen)
        if table.recording(j).exact:
            return data
        limits = [table.extras[side][:, j] for side in ("below", "above") if side in table.extras]
        *ends, widths = table.recording(j).bounds(y, table.steps[j], *limits)
        lower, upper = (np.where(seen, end - offset, 0.0) / self.unit for end in ends)
        return data._replace(bounds=(lower, upper), log_widths=widths)

    def log_density(self, data: Prepared, estimates: Estimates) -> np.ndarray:
        """Return the log density, or an interval's log probability over its cell's width."""
        z, sd = self._standardised(data.values, data, estimates), estimates["dispersion"]
        z *= -0.5 * z
        z -= np.log(sd * self.unit) + _LOG_ROOT_TAU
        if data.bounds is not None:
            log_mass = _truncated(*(self._standardised(b, data, estimates) for b in data.bounds))[0]
            z = np.where(data.bounds[0] < data.bounds[1], log_mass - data.log_widths, z)
        return z if data.seen.all() else z * data.seen

    def m_step(self, data: Prepared, owned: np.ndarray, estimates: Estimates) -> Estimates:
        """Update the coefficients by weighted least squares, and then the variances."""
        z, sd = self._standardised(data.values, data, estimates), estimates["dispersion"]
        design, q = data.design, data.design.shape[1]
        owned, within = owned if data.seen.all() else owned * data.seen, 0.0
        if data.bounds is not None:
            ends = (self._standardised(bound, data, estimates) for bound in data.bounds)
            (_, mean, variance), wide = _truncated(*ends), data.bounds[0] < data.bounds[1]
            z = np.where(wide, mean, z)
            within = (owned * np.where(wide, variance, 0.0)).sum(axis=2, keepdims=True)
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
            "dispersion": np.fmax(np.sqrt(variances), self.least_sd),
        }

    def spurious(
        self, data: Prepared, owned: np.ndarray, estimates: Estimates, shares: np.ndarray
    ) -> np.ndarray:
        """Find components with too few rows, or with a few that align by chance."""
        self.note_grams(data.design, owned, estimates)
        counts, sd = (owned * data.seen).sum(axis=2), estimates["dispersion"][..., 0]
        usual = np.sqrt((counts * sd**2).sum(axis=1) / counts.sum(axis=1))[:, None]
        own = self.n_free + (estimates["family"] != "E")
        flat = (counts < _FEW_ROWS * own + 5) & (sd < _NARROW * usual) | (sd <= _LEAST_SD)
        return np.where((counts < own - 0.5).any(axis=1), TOO_SMALL, FLAT * flat.any(axis=1))

    def means(self, estimates: Estimates, table: Table) -> np.ndarray:
        """Return each component's mean of what would be recorded, for each row."""
        j, sd = self.columns[0], estimates["dispersion"][:, None] * self.unit
        latent = self.linear_predictors(estimates, table)
        return table.recording(j).expected(latent, sd, table.steps[j])

    def sample(
        self, estimates: Estimates, labels: np.ndarray, table: Table, rng: np.random.Generator
    ) -> np.ndarray:
        """Return Gaussian values, as they would be recorded."""
        j, means = self.columns[0], self.linear_predictors(estimates, table)
        sd = estimates["dispersion"][labels] * self.unit
        values = rng.normal(means[labels, np.arange(len(labels))], sd)
        return table.recording(j).recorded(values, table.steps[j])

    def icomp_slopes(self, dispersion: np.ndarray) -> np.ndarray:
        """ICOMP measures the variance."""
        return 2 * dispersion**2

    def at_bound(self, estimates: Estimates) -> tuple[np.ndarray, str]:
        """Mark the standard deviations that the recording step cannot resolve."""
        note = "A component narrower than the recording step has no error for its sd."
        return estimates["dispersion"] <= self.least_sd, note

    def _standardised(self, values: np.ndarray, data: Prepared, estimates: Estimates) -> np.ndarray:
        return (values - estimates["coefficients"][:, :, 0] @ data.design.T) / estimates[
            "dispersion"
        ]


def _truncated(lower: np.ndarray, upper: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the log probability, mean and variance of a standard normal between two bounds."""
    mirrored = upper < -lower  # into the upper tail, which keeps its digits
    near, far = (
        np.where(mirrored, -upper, lower),
        np.minimum(np.where(mirrored, -lower, upper), 1e100),
    )
    with np.errstate(all="ignore"):  # bounds that are equal have no moments, and need none
        beyond = scipy.special.log_ndtr(-near)
        log_mass = beyond + np.log(-np.expm1(scipy.special.log_ndtr(-far) - beyond))
        low, high = (np.exp(-0.5 * end**2 - _LOG_ROOT_TAU - log_mass) for end in (near, far))
        variance = 1 + near * low - far * high - (low - high) ** 2
        return log_mass, np.where(mirrored, high - low, low - high), variance.clip(0, 1)
