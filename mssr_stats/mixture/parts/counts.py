"""Counts that are independent within each component: Poisson, or negative binomial."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from mssr_stats.mixture.engine.levels import Cells
from mssr_stats.mixture.options import Options
from mssr_stats.mixture.parts.base import Derivatives, Estimates, Name, Part, Profile, block_summary
from mssr_stats.mixture.table import Samples, Table

_LEAST_MEAN = 1e-10
_LEAST_DISPERSION, _MOST_DISPERSION = 1e-8, 1e3
_PROBE = 0.01  # the step in log dispersion by which derivatives are taken
_BOUNDARY = 1e-6  # a smaller mean is on its way to 0


@dataclass(frozen=True)
class _Values:
    """The distinct counts of all columns, each one's column, and which of them each row has."""

    values: np.ndarray
    owners: np.ndarray
    cells: Cells

    def by_column(self, by_value: np.ndarray) -> np.ndarray:
        return np.add.reduceat(by_value, self.cells.starts[:-1], axis=-1)


@dataclass(frozen=True, eq=False)
class Counts(Part):
    """Each column has a "mean" m in each component, and the variance m + dispersion m^2.

    A column's "dispersion" is shared by the components. It is 0, which is Poisson's distribution,
    unless it raises the likelihood by more than SBC charges for a parameter. "trial" is the
    dispersion that the column would have if it were not 0.

    Attributes:
        charges: What each column's dispersion must gain. Infinities stand for a distribution that
            the formula names.
        largest: Each column's largest count, up to which the noise is uniform.
    """

    charges: np.ndarray
    largest: np.ndarray
    title = "count"
    creeps = True
    positive = ("rate", "dispersion")

    @classmethod
    def of(cls, table: Table, columns: np.ndarray, options: Options) -> Self:
        """Return the part with the distributions that the formula names."""
        named = {"poisson": np.inf, "negative_binomial": -np.inf}
        charge = np.log(table.weights.sum()) / 2
        charges = [named.get(table.recording(j).distribution, charge) for j in columns]
        return cls(columns, np.array(charges), np.nanmax(table.response[:, columns], axis=0))

    def prepare(self, samples: Samples) -> _Values:
        """Return the distinct counts, whose probabilities are then looked up."""
        codes, distinct = samples.response[..., self.columns], []
        for column in np.moveaxis(codes, 2, 0):
            known = ~np.isnan(column)
            values, column[known] = np.unique(column[known], return_inverse=True)
            distinct.append(values if len(values) else np.zeros(1))
        sizes = np.array([len(values) for values in distinct])
        owners = np.arange(len(sizes)).repeat(sizes)
        return _Values(np.concatenate(distinct), owners, Cells.of(codes, sizes))

    def initial(self, families: np.ndarray, n_components: int) -> Estimates:
        """Return Poisson counts of mean 1."""
        ones = np.ones((len(families), n_components, len(self.columns)))
        return {"mean": ones, "dispersion": 0 * ones, "trial": 0.1 * ones}

    def log_density(self, data: _Values, estimates: Estimates) -> np.ndarray:
        """Return the log probability of the counts that each row has."""
        means, dispersions = estimates["mean"][..., data.owners], estimates["dispersion"]
        if np.all(dispersions == dispersions[:, :1]):  # as always, but among a classifier's classes
            dispersions = dispersions[:, :1]
        return data.cells.look_up(_log_mass(data.values, means, dispersions[..., data.owners]))

    def noise_density(self, data: _Values) -> np.ndarray:
        """Return that of counts that are uniform up to the largest."""
        logs = -np.log1p(self.largest[data.owners])
        return data.cells.look_up(np.tile(logs, (len(data.cells.cells), 1, 1)))[:, 0]

    def m_step(
        self, data: _Values, owned: np.ndarray, estimates: Estimates, rounds: int = 1
    ) -> Estimates:
        """Take the weighted means, and a Newton step for each column's log dispersion."""
        counts = data.cells.tally(owned)
        means = data.by_column(counts * data.values) / (data.by_column(counts) + 1e-300)
        means, trial = np.maximum(means, _LEAST_MEAN), estimates["trial"][:, :1]
        if np.all(self.charges == np.inf):
            return estimates | {"mean": means}
        by_value, probes = means[..., data.owners], np.array([0.0, *np.exp([-_PROBE, 0, _PROBE])])
        for _ in range(rounds):
            tried = (probes[:, None, None, None] * trial)[..., data.owners]
            masses = _log_mass(data.values, by_value, tried)
            poisson, below, here, above = data.by_column(
                (counts * masses).sum(axis=2, keepdims=True)
            )
            slope, bend = (above - below) / (2 * _PROBE), (2 * here - above - below) / _PROBE**2
            step = slope / np.maximum(bend, np.abs(slope) + 1e-300)
            # A dispersion that falls towards 0 waits where a change in the rows could revive it.
            least = np.where(self.charges > 0, 0.01 / means.max(axis=1, keepdims=True), 0.0)
            trial = np.maximum(trial * np.exp(step), np.minimum(least, 0.1))
            trial = np.clip(trial, _LEAST_DISPERSION, _MOST_DISPERSION)
        dispersion = np.where(here + slope * step / 2 - poisson > self.charges, trial, 0.0)
        k = means.shape[1]
        return {"mean": means, "dispersion": dispersion.repeat(k, 1), "trial": trial.repeat(k, 1)}

    def start(
        self, data: _Values, owned: np.ndarray, estimates: Estimates, exact: bool
    ) -> Estimates:
        """Make an M-step from a softened partition, since EM never leaves a mean of 0."""
        softened = 0.95 * owned + 0.05 * owned.mean(axis=1, keepdims=True)
        return self.m_step(data, softened, estimates, rounds=6)

    def n_parameters(self, family: str, n_components: int) -> int:
        """Return the means, and the dispersions that the formula asks for."""
        return n_components * len(self.columns) + int(np.sum(self.charges == -np.inf))

    def n_chosen(self, estimates: Estimates) -> int:
        """Return the further dispersions that the fit has kept."""
        return int(np.sum((estimates["dispersion"][0] > 0) & np.isfinite(self.charges)))

    def loosened(self, estimates: Estimates) -> Estimates:
        """Return the estimates with no mean at 0."""
        return estimates | {"mean": np.maximum(estimates["mean"], 1e-3)}

    def as_fitted(self, estimates: Estimates) -> Self:
        """Return the part with each column's distribution fixed at this fit's."""
        return replace(self, charges=np.where(estimates["dispersion"][0] > 0, -np.inf, np.inf))

    def means(self, estimates: Estimates, table: Table) -> np.ndarray:
        """Return the means."""
        return estimates["mean"][:, None]

    def sample(
        self, estimates: Estimates, labels: np.ndarray, table: Table, rng: np.random.Generator
    ) -> np.ndarray:
        """Return Poisson counts, whose means vary by a gamma factor if there is dispersion."""
        k, dispersion = len(estimates["mean"]), estimates["dispersion"][0]
        means, noise = estimates["mean"][np.minimum(labels, k - 1)], labels == k
        spread = np.maximum(dispersion, _LEAST_DISPERSION)
        factors = np.where(dispersion > 0, rng.gamma(1 / spread, spread, means.shape), 1.0)
        values = rng.poisson(means * factors).astype(float)
        values[noise] = np.floor(rng.random(values[noise].shape) * (self.largest + 1))
        return values

    def names(self, estimates: Estimates, variables: list[str], terms: list[str]) -> list[Name]:
        """Name the means, as "rate", and the dispersions."""
        components = range(len(estimates["mean"]))
        return [(k, name, v, "") for name in self.positive for k in components for v in variables]

    def values(self, estimates: Estimates) -> np.ndarray:
        """Return the means and the dispersions."""
        return super().values({name: estimates[name] for name in ("mean", "dispersion")})

    def profiles(self, estimates: Estimates, table: Table) -> list[list[Profile]]:
        """Return each column's mean and standard deviation."""
        means = estimates["mean"].T
        sds = np.sqrt(means + estimates["dispersion"].T * means**2)
        return [[Profile(None, mean, sd)] for mean, sd in zip(means, sds, strict=True)]

    def derivatives(self, estimates: Estimates) -> Derivatives:
        """Return the derivatives in the log means and log dispersions."""
        return _LogMeans(self, estimates)

    def inverse_information(
        self, estimates: Estimates, table: Table, owned: np.ndarray
    ) -> tuple[int, float, float]:
        """Summarise the variances of the means, in their columns' spread, and of the dispersions.

        Half a count is added to each mean's total, since a mean of 0 would have no variance.
        """
        values, dispersion = table.response[:, self.columns], estimates["dispersion"][0]
        sizes = owned @ ~np.isnan(values) + 1e-8
        means = estimates["mean"] + 0.5 / np.maximum(sizes, 1)
        variances, shares = means + dispersion * means**2, sizes / sizes.sum(axis=0)
        spread = (shares * (variances + (means - (shares * means).sum(axis=0)) ** 2)).sum(axis=0)
        # As for a Gaussian, the variance's estimate has the variance 2 v^2 / n.
        widths = 2 * ((shares * variances).sum(axis=0) / spread) ** 2 / sizes.sum(axis=0)
        return block_summary(np.r_[(variances / sizes / spread).ravel(), widths[dispersion > 0]])


class _LogMeans(Derivatives):
    """The parameters are the log means, and the log dispersions of the columns that have one."""

    def __init__(self, part: Counts, estimates: Estimates) -> None:
        self.part, self.means, self.dispersion = part, estimates["mean"], estimates["dispersion"][0]
        self.free, self.spread = self.means >= _BOUNDARY, self.dispersion > 10 * _LEAST_DISPERSION
        self.owners = np.nonzero(self.free)[0]
        self.size = len(self.owners) + int(self.spread.sum())
        self._total = np.zeros((self.size, self.size))

    def add_rows(
        self, table: Table, component: int, owned: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Add to the information and return the scores; the dispersions' are by differences."""
        values, free, spread = (
            table.response[:, self.part.columns],
            self.free[component],
            self.spread,
        )
        mean, alpha, known = self.means[component], self.dispersion, ~np.isnan(values)
        values, inflation = np.nan_to_num(values), 1 + alpha * mean
        below, here, above = (
            known * _log_mass(values, mean, alpha * np.exp(step)) for step in (-_PROBE, 0, _PROBE)
        )
        scores = known * (values - mean) / inflation
        means, widths = np.zeros((2, len(mean)), np.intp)
        means[free] = np.flatnonzero(self.owners == component)
        widths[spread] = np.arange(len(self.owners), self.size)
        curvature = owned @ (known * mean * (1 + alpha * values)) / inflation**2
        self._total[means[free], means[free]] += curvature[free]
        bend = owned @ (2 * here - above - below) / _PROBE**2
        self._total[widths[spread], widths[spread]] += bend[spread]
        both, cross = free & spread, owned @ scores * alpha * mean / inflation
        self._total[means[both], widths[both]] += cross[both]
        self._total[widths[both], means[both]] += cross[both]
        slopes = (above - below)[:, spread] / (2 * _PROBE)
        return np.r_[means[free], widths[spread]], np.hstack([scores[:, free], slopes])

    def changes(self, moves: np.ndarray) -> np.ndarray:
        """Return the changes in the means and the dispersions."""
        logs = np.zeros((len(moves), 2, *self.means.shape))
        logs[:, 0, self.free] = moves[:, : len(self.owners)]
        logs[:, 1][..., self.spread] = moves[:, None, len(self.owners) :]
        return (logs * np.stack(np.broadcast_arrays(self.means, self.dispersion))).reshape(
            len(moves), -1
        )

    def held(self) -> tuple[Any, list[str]]:
        """Mark the means and dispersions of 0."""
        held = np.r_[~self.free.ravel(), np.tile(~self.spread, len(self.free))]
        return held, ["A rate of 0 is held fixed, and has no error."] * (not self.free.all())


def _log_mass(values: np.ndarray, means: np.ndarray, dispersions: np.ndarray) -> np.ndarray:
    """Return the log probabilities of counts: Poisson where the dispersion is 0."""
    from scipy.special import betaln, gammaln, xlogy

    shared = xlogy(values, means) - gammaln(values + 1)
    if not dispersions.any():
        return shared - means + 0 * dispersions
    size, positive = 1 / np.maximum(dispersions, _LEAST_DISPERSION), np.maximum(values, 1)
    # log Gamma(size + x) / (Gamma(size) size^x), through the beta function, which keeps its digits
    rising = (gammaln(positive) - betaln(size, positive) - positive * np.log(size)) * (values > 0)
    return shared + np.where(
        dispersions > 0, rising - (values + size) * np.log1p(means / size), -means
    )
