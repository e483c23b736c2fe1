"""Binomial, Poisson and negative binomial regressions as parts of a mixture."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import scipy

from mssr_stats.mixture.engine.fits import SEPARATED, pack_pooled, unpack
from mssr_stats.mixture.options import Options
from mssr_stats.mixture.parts import regression_kernels as kernels
from mssr_stats.mixture.parts.base import Estimates
from mssr_stats.mixture.parts.regression import Regression
from mssr_stats.mixture.parts.regression_em import iterate
from mssr_stats.mixture.table import Samples, Table
from mssr_stats.runtime import checkpoint
from mssr_stats.runtime.lanes import TILE

_FIRST_STEPS, _EXACT_STEPS = 3, 50  # of Newton's, in a first M-step
_BLUR = 0.05  # of a start's component is spread over all rows, so that it begins unseparated
_POISSON_THETA = 1e5  # in units of the mean count
_CALL_CELLS = 3e7  # rows x components x iterations in one call of a kernel: a fraction of a second
_MOVING = ("coefficients", "dispersion")
_DECIDED = 0.02  # a separated component leaves less than this share of its outcomes' variance


class Prepared(NamedTuple):
    """A table as the kernels take it.

    Attributes:
        design: The orthonormal design.
        columns: Each response.
        constant: The terms of each row's log density (1 or B, 1, n) that have no parameter.
        table: The table itself.
    """

    design: np.ndarray
    columns: list[kernels.Column]
    constant: np.ndarray
    table: Table


@dataclass(frozen=True, eq=False)
class CountRegression(Regression):
    """Counts whose log mean is linear. Each fit is Poisson or negative binomial, by its family.

    The negative binomial's variance is mu + mu^2 / theta, with a theta for each component.
    """

    title = "count"
    families: ClassVar[tuple[str, ...]] = ("poisson", "negative_binomial")
    dispersion_name = "theta"
    positive = ("theta",)
    runs_groups = True

    @classmethod
    def of(cls, table: Table, columns: np.ndarray, options: Options) -> Self:
        """Return the part, which starts from the mean on the scale of the link."""
        values = cls.on_link_scale(table, columns)
        counted = np.where(np.isnan(values), 0.0, table.weights[:, None])
        level = np.average(np.nan_to_num(values), axis=0, weights=counted)
        shared = cls.shared_fields(table, columns, options)
        return cls(**shared, unit=np.ones(len(columns)), spread=np.ones(len(columns)), level=level)

    @classmethod
    def on_link_scale(cls, table: Table, columns: np.ndarray) -> np.ndarray:
        """Return rough linear predictors from the responses alone, less the offset."""
        offset = np.reshape(table.extras.get("offset", 0.0), (-1, 1))
        return np.log(table.response[:, columns] + 0.5) - offset

    def start_values(self, table: Table) -> np.ndarray:
        """Return the responses on the scale of the link, where the components are lines."""
        return self.on_link_scale(table, self.columns)

    def per_unit(self, table: Table) -> tuple[np.ndarray, Table, str]:
        """Return the counts as rates, where there is an offset."""
        exposure = np.exp(np.reshape(table.extras.get("offset", 0.0), (-1, 1)))
        words = " over exp(offset)" * ("offset" in table.extras)
        return table.response[:, self.columns] / exposure, replace(table, extras={}), words

    def distribution(self, family: str) -> str:
        """Return a fit's distribution. Beside Gaussian columns, `family` is theirs."""
        return family if family in self.families else self.families[-1]

    def n_dispersions(self, family: str, n_components: int) -> int:
        """Return the number of thetas."""
        return n_components * (self.distribution(family) == "negative_binomial")

    def initial(self, families: np.ndarray, n_components: int) -> Estimates:
        """Return like components. The kernels tell the distributions apart by `dispersion`."""
        estimates = super().initial(families, n_components)
        thetas = {"binomial": 0.0, "poisson": np.inf, "negative_binomial": 5.0}
        each = np.array([thetas[self.distribution(family)] for family in families.tolist()])
        return estimates | {"dispersion": estimates["dispersion"] * each[:, None, None]}

    def prepare(self, samples: Samples) -> Prepared:
        """Pack the rows. A gap becomes no successes in no trials, which has the log density 0."""
        table, columns, constant = samples.table, [], np.zeros((1, 1, 1))
        design = np.nan_to_num(self.design(table))
        tiles = pack_pooled(list(design.T))[0]
        offset = np.nan_to_num(table.extras.get("offset", np.zeros(len(design))))
        for j, most in zip(self.columns, self._most_theta.tolist(), strict=True):
            seen = ~np.isnan(samples.response[..., j] + table.extras.get("trials", 1.0))
            y = np.where(seen, samples.response[..., j], 0.0)
            trials = np.where(seen, table.extras.get("trials", 1.0), 0.0)
            rows, (distinct, codes) = pack_pooled([y, trials, offset]), np.unique(y, False, True)
            codes = codes.reshape(y.shape)
            columns.append(kernels.Column(tiles, rows, distinct, codes, self.n_free, most))
            constant = constant + self._log_coefficient(y, trials)[:, None]
        return Prepared(design, columns, constant, table)

    def log_density(self, data: Prepared, estimates: Estimates) -> np.ndarray:
        """Return the log probabilities."""
        total = data.constant
        out = np.empty((*estimates["family"].shape, len(data.columns[0].design) * TILE))
        for j, column in enumerate(data.columns):
            for b, arguments in enumerate(zip(*_of_column(estimates, j), out, strict=True)):
                kernels.log_density(column, b, *arguments)
            total = total + out[..., : len(data.design)]
        return total

    def m_step(self, data: Prepared, owned: np.ndarray, estimates: Estimates) -> Estimates:
        """Take one Newton step in the coefficients, and one in theta."""
        new, owned = {name: estimates[name].copy() for name in _MOVING}, _padded(owned)
        for j, column in enumerate(data.columns):
            coefficients, theta = _of_column(estimates, j)
            for b, arguments in enumerate(zip(coefficients, theta, owned, strict=True)):
                kernels.m_step(column, b, *arguments)
            new["coefficients"][:, :, j], new["dispersion"][:, :, j] = coefficients, theta
        return estimates | new

    def run_alone(
        self,
        data: Prepared,
        weights: np.ndarray,
        estimates: Estimates,
        shares: np.ndarray,
        *limits: Any,
    ) -> tuple[np.ndarray, np.ndarray] | None:
        """Iterate in a kernel, if there is one response."""
        if len(data.columns) > 1:
            return None
        (tol, left), units, groups = limits, data.table.units, np.arange(0)
        if data.table.groups is None:
            weights = _padded(weights)
        else:
            weights, groups = np.ascontiguousarray(weights[:, units.first]), units.of_row
        with np.errstate(divide="ignore"):
            logs = np.log([estimates["dispersion"][..., 0], np.maximum(shares, 1e-200)])
        points = np.dstack([estimates["coefficients"][:, :, 0], *logs])
        at_once = 3 * max(int(_CALL_CELLS / (3 * shares.shape[1] * len(data.design))), 4)
        iterations, converged = np.zeros(len(shares), int), np.zeros(len(shares), bool)
        for b, point in enumerate(points):
            own = weights[b % len(weights)][None]
            while not converged[b] and (limit := min(int(left[b]) - iterations[b], at_once)) > 0:
                checkpoint()
                arguments = (point, groups, own, tol * own.sum(), int(limit))
                done, converged[b] = iterate(data.columns[0], b, *arguments)
                iterations[b] += done
        estimates["coefficients"] = points[:, :, None, :-2].copy()
        estimates["dispersion"] = np.exp(points[..., -2:-1])
        shares[...] = scipy.special.softmax(points[..., -1], axis=1)
        return iterations, converged

    def start(
        self, data: Prepared, owned: np.ndarray, estimates: Estimates, exact: bool
    ) -> Estimates:
        """Take several Newton steps."""
        if not exact:
            sizes, weights = (
                owned.sum(axis=2, keepdims=True) + 0.5,
                owned.sum(axis=1, keepdims=True),
            )
            owned = owned + _BLUR * weights * sizes / sizes.sum(axis=1, keepdims=True)
        for _ in range(_EXACT_STEPS if exact else _FIRST_STEPS):
            estimates = self.m_step(data, owned, estimates)
        return estimates

    def spurious(
        self, data: Prepared, owned: np.ndarray, estimates: Estimates, shares: np.ndarray
    ) -> np.ndarray:
        """No count's probability exceeds 1, so every maximum is sound."""
        self.note_grams(data.design, owned, estimates)
        return np.zeros(len(owned), np.intp)

    def means(self, estimates: Estimates, table: Table) -> np.ndarray:
        """Return the expected counts."""
        return np.exp(np.minimum(self.linear_predictors(estimates, table), 700.0))

    def sample(
        self, estimates: Estimates, labels: np.ndarray, table: Table, rng: np.random.Generator
    ) -> np.ndarray:
        """Return random counts."""
        means = self.means(estimates, table)[labels, np.arange(len(labels))]
        if self.has_dispersion(estimates):
            theta = estimates["dispersion"][labels]
            means = means * rng.gamma(theta, 1 / theta)
        return rng.poisson(np.minimum(means, 1e15)).astype(float)

    def icomp_slopes(self, dispersion: np.ndarray) -> np.ndarray:
        """ICOMP measures 1 / theta, which stays finite as the counts become Poisson."""
        return 1 / np.maximum(dispersion, kernels.LEAST_THETA)

    def at_bound(self, estimates: Estimates) -> tuple[np.ndarray, str]:
        """Mark the thetas of components that are as good as Poisson."""
        theta = estimates["dispersion"]
        note = "A component with no more than Poisson variance has no finite theta, and no error."
        return (theta > 0.5 * self._most_theta) & (theta < np.inf), note

    @property
    def _most_theta(self) -> np.ndarray:
        return _POISSON_THETA * np.exp(self.level.clip(0, 7))

    def _log_coefficient(self, y: np.ndarray, trials: np.ndarray) -> np.ndarray:
        return -scipy.special.gammaln(y + 1)


class PoissonRegression(CountRegression):
    """Counts whose variance is their mean."""

    title = "Poisson"
    families = ("poisson",)


class NegativeBinomialRegression(CountRegression):
    """Counts that vary more than a Poisson's."""

    title = "negative binomial"
    families = ("negative_binomial",)


class BinomialRegression(CountRegression):
    """Successes in `trials`, or in one trial, whose log odds are linear."""

    title = "binomial"
    families = ("binomial",)

    @classmethod
    def on_link_scale(cls, table: Table, columns: np.ndarray) -> np.ndarray:
        """Return the empirical log odds, less the offset."""
        failures = _trials(table) - table.response[:, columns]
        return super().on_link_scale(table, columns) - np.log(failures + 0.5)

    def per_unit(self, table: Table) -> tuple[np.ndarray, Table, str]:
        """Return the successes as shares of their trials."""
        trials, kept = _trials(table), {k: v for k, v in table.extras.items() if k != "trials"}
        shares = table.response[:, self.columns] / np.where(trials > 0, trials, np.nan)
        return shares, replace(table, extras=kept), ", as a share" * ("trials" in table.extras)

    def obstacle(self, table: Table, family: str, n_components: int) -> str | None:
        """One trial a row gives just one probability for each distinct row of the predictors."""
        needed = self.n_parameters(family, n_components) + n_components - 1
        alone = len(table.steps) == 1 and table.groups is None and table.covariates is None
        if alone and _trials(table).max() <= 1 and len(table.weights) < 2 * needed:
            settings = np.column_stack(table.row_arrays)[:, 1:]
            if len(np.unique(settings, axis=0)) < needed:
                return "one yes or no a row cannot identify so many components"
        return super().obstacle(table, family, n_components)

    def spurious(
        self, data: Prepared, owned: np.ndarray, estimates: Estimates, shares: np.ndarray
    ) -> np.ndarray:
        """Find the components whose predictors tell their successes from their failures.

        Their slopes grow without end. One with only successes, or only failures, is sound.
        """
        found = super().spurious(data, owned, estimates, shares)
        offset = data.table.extras.get("offset", 0.0)
        for j, column in enumerate(data.columns):
            p = scipy.special.expit(estimates["coefficients"][:, :, j] @ data.design.T + offset)
            y, trials, _ = unpack(column.rows, len(data.design), pooled=True).swapaxes(0, 1)[
                :, :, None
            ]
            won, tried, left = ((owned * v).sum(axis=2) for v in (y, trials, trials * p * (1 - p)))
            variance = won * (1 - won / tried)
            found[((left < _DECIDED * variance) & (variance > 0.45)).any(axis=1)] = SEPARATED
        return found

    def means(self, estimates: Estimates, table: Table) -> np.ndarray:
        """Return the expected successes; for rows without trials, the probabilities."""
        return _trials(table) * scipy.special.expit(self.linear_predictors(estimates, table))

    def sample(
        self, estimates: Estimates, labels: np.ndarray, table: Table, rng: np.random.Generator
    ) -> np.ndarray:
        """Return random successes."""
        chances = scipy.special.expit(
            self.linear_predictors(estimates, table)[labels, np.arange(len(labels))]
        )
        return rng.binomial(_trials(table).astype(np.int64), chances).astype(float)

    def _log_coefficient(self, y: np.ndarray, trials: np.ndarray) -> np.ndarray:
        return (
            scipy.special.gammaln(trials + 1)
            - scipy.special.gammaln(y + 1)
            - scipy.special.gammaln(trials - y + 1)
        )


def _trials(table: Table) -> np.ndarray:
    return np.reshape(table.extras.get("trials", 1.0), (-1, 1))


def _of_column(estimates: Estimates, j: int) -> list[np.ndarray]:
    """Return a copy of one response's coefficients (B, K, terms) and thetas (B, K)."""
    return [estimates[name][:, :, j].copy() for name in _MOVING]


def _padded(weights: np.ndarray) -> np.ndarray:
    """Add rows of no weight, up to a whole number of tiles."""
    n = weights.shape[-1]
    padded = np.zeros((*weights.shape[:-1], n + -n % TILE))
    padded[..., :n] = weights
    return padded
