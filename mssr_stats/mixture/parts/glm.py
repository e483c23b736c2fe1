"""Binomial, Poisson and negative binomial regressions as parts of a mixture."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import scipy

from mssr_stats.mixture.engine.fits import SEPARATED, pack_pooled
from mssr_stats.mixture.options import Options
from mssr_stats.mixture.parts import regression_kernels as kernels
from mssr_stats.mixture.parts.base import Estimates
from mssr_stats.mixture.parts.regression import Regression
from mssr_stats.mixture.table import Samples, Table
from mssr_stats.runtime.lanes import TILE

_FIRST_STEPS, _EXACT_STEPS = 3, 50  # of Newton's, in a first M-step
_BLUR = 0.05  # of a start's component is spread over all rows, so that it begins unseparated
_LEAST_THETA, _POISSON_THETA = 1e-3, 1e5  # the latter in units of the mean count
_NEARLY_POISSON = 0.02  # the share of the variance that is extra
_DECIDED = 0.02  # a separated component leaves less than this share of its outcomes' variance


class Column(NamedTuple):
    """One response, as the kernels take it.

    Attributes:
        rows: The response, its trials and its offset, in tiles.
        constant: The terms of each row's log density (1 or B, 1, n) that have no parameter.
        distinct: The distinct responses, with 0 for a gap.
        codes: Each row's position among them, shape (1 or B, n).
    """

    rows: np.ndarray
    constant: np.ndarray
    distinct: np.ndarray
    codes: np.ndarray


class Prepared(NamedTuple):
    """The design, plain and in tiles, and the responses."""

    design: np.ndarray
    tiles: np.ndarray
    columns: list[Column]


@dataclass(frozen=True, eq=False)
class CountRegression(Regression):
    """Counts whose log mean is linear. Each fit is Poisson or negative binomial, by its family.

    The negative binomial's variance is mu + mu^2 / theta, with a theta for each component.
    """

    title = "count"
    families = ("poisson", "negative_binomial")
    dispersion_name = "theta"
    positive = ("theta",)

    @classmethod
    def of(cls, table: Table, columns: np.ndarray, options: Options) -> Self:
        """Return the part, which starts from the mean on the scale of the link."""
        values = cls.on_link_scale(table, columns)
        counted = np.where(np.isnan(values), 0.0, table.weights[:, None])
        level = np.average(np.nan_to_num(values), axis=0, weights=counted)
        shared = cls.shared_fields(table, columns, options)
        return cls(**shared, unit=np.ones(len(columns)), level=level)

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
        table, columns = samples.table, []
        design = np.nan_to_num(self.design(table))
        offset = np.nan_to_num(table.extras.get("offset", np.zeros(len(design))))
        for j in self.columns:
            seen = ~np.isnan(samples.response[..., j] + table.extras.get("trials", 1.0))
            y = np.where(seen, samples.response[..., j], 0.0)
            trials = np.where(seen, table.extras.get("trials", 1.0), 0.0)
            rows = pack_pooled([y, trials, np.broadcast_to(offset, y.shape)])
            distinct, codes = np.unique(y, return_inverse=True)
            constant = self._log_coefficient(y, trials)[:, None]
            columns.append(Column(rows, constant, distinct, codes.reshape(y.shape)))
        return Prepared(design, pack_pooled(list(design.T))[0], columns)

    def log_density(self, data: Prepared, estimates: Estimates) -> np.ndarray:
        """Return the log probabilities."""
        shape, total = estimates["family"].shape, None
        out = np.empty((*shape, len(data.tiles), TILE))
        for j, column in enumerate(data.columns):
            coefficients, theta = _of_column(estimates, j)
            kernels.log_densities(data.tiles, column.rows, coefficients, theta, out)
            own = out.reshape(*shape, -1)[..., : len(data.design)] + column.constant
            if (fits := _overdispersed(theta)) is not None:
                size, codes = theta[fits, :, None], _of_fits(column.codes, fits)
                rising = scipy.special.gammaln(column.distinct + size) - scipy.special.gammaln(size)
                shared = len(codes) == 1
                own[fits] += (
                    rising.take(codes[0], 2)
                    if shared
                    else np.take_along_axis(rising, codes[:, None], 2)
                )
            total = own if total is None else total + own
        assert total is not None
        return total

    def m_step(self, data: Prepared, owned: np.ndarray, estimates: Estimates) -> Estimates:
        """Take one Newton step in the coefficients, and one in theta."""
        owned = np.ascontiguousarray(owned)
        new = {name: estimates[name].copy() for name in ("coefficients", "dispersion")}
        for j, column in enumerate(data.columns):
            coefficients, theta = _of_column(estimates, j)
            arguments = (data.tiles, column.rows, coefficients, theta, owned)
            systems, sums = kernels.newton_systems(*arguments)
            if (fits := _overdispersed(theta)) is not None:
                codes = _of_fits(column.codes, fits)
                counts = kernels.tallies(owned[fits], codes, len(column.distinct))
                better = _improved_theta(theta[fits], sums[fits], counts, column)
                new["dispersion"][fits, :, j] = better.clip(_LEAST_THETA, self._most_theta[j])
            steps = kernels.newton_steps(systems, self.n_free)
            kernels.shorten(data.tiles, steps, self.n_free < steps.shape[2])
            new["coefficients"][:, :, j] += steps
        return estimates | new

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
        return 1 / np.maximum(dispersion, _LEAST_THETA)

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
        found, owned = super().spurious(data, owned, estimates, shares), np.ascontiguousarray(owned)
        for j, column in enumerate(data.columns):
            arguments = (data.tiles, column.rows, *_of_column(estimates, j), owned)
            left = kernels.newton_systems(*arguments)[1][..., -1]  # the sum of n p (1 - p)
            outcomes = column.rows[:, :, :2].swapaxes(2, 3).reshape(len(column.rows), -1, 2)
            won, trials = np.moveaxis(owned @ outcomes[:, : owned.shape[2]], 2, 0)
            variance = won * (1 - won / trials)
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


def _of_column(estimates: Estimates, j: int) -> tuple[np.ndarray, np.ndarray]:
    coefficients, theta = estimates["coefficients"][:, :, j], estimates["dispersion"][:, :, j]
    return np.ascontiguousarray(coefficients), np.ascontiguousarray(theta)


def _overdispersed(theta: np.ndarray) -> slice | np.ndarray | None:
    """Return an index of the negative binomial fits, if there are any."""
    marked = [0 < value < np.inf for value in theta[:, 0].tolist()]
    return slice(None) if all(marked) else np.flatnonzero(marked) if any(marked) else None


def _of_fits(codes: np.ndarray, fits: slice | np.ndarray) -> np.ndarray:
    return codes if len(codes) == 1 else codes[fits]


def _improved_theta(
    theta: np.ndarray, sums: np.ndarray, counts: np.ndarray, column: Column
) -> np.ndarray:
    """Take a Newton step in log theta.

    Near the Poisson the likelihood is flat in that, so there the step is Fisher's in 1 / theta.
    """
    shifted = column.distinct + theta[..., None]
    first = (
        counts * (scipy.special.digamma(shifted) - scipy.special.digamma(theta)[..., None])
    ).sum(axis=2)
    second = (
        counts * (scipy.special.zeta(2, shifted) - scipy.special.zeta(2, theta)[..., None])
    ).sum(axis=2)
    softplus, extra, squares, score, information = np.moveaxis(sums, 2, 0)
    common = theta * (first - softplus)
    slope = common - score
    bend = common + theta**2 * second + 2 * theta * extra - information
    newton = (bend < 0) & (extra > _NEARLY_POISSON * counts.sum(axis=2))
    fisher = theta / np.maximum(1 - 2 * slope / (squares + 1e-300), 0.05)
    return np.where(newton, theta * np.exp((-slope / bend).clip(-1, 1)), fisher)
