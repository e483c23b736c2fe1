"""Bootstrap samples of a fitted mixture's table, and EM on many of them at once."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mssr_stats.arguments import check_count
from mssr_stats.mixture.data import ModelData
from mssr_stats.mixture.engine.fits import Fits
from mssr_stats.mixture.engine.stack import Stack
from mssr_stats.mixture.fitted import Mixture
from mssr_stats.mixture.mixing import fit_gates
from mssr_stats.mixture.options import Options
from mssr_stats.mixture.parts.prior import pseudo_observations
from mssr_stats.mixture.search.problem import Problem
from mssr_stats.mixture.table import Table
from mssr_stats.runtime import TooLargeError
from mssr_stats.runtime.lanes import LANES

MAX_REPLICATES = 1_000_000
MAX_SIMULATED_ROWS = 20_000_000

_LONG = 2**15  # a table of more rows fills the lanes by itself
_JOB_COST, _JOB_ROWS = 2e6, 16  # the work of a job's iteration, and its most rows of fits

# EM crawls where components overlap, and a replicate that stops early stays too near its start.
# So the tolerance is a gain in the whole log-likelihood, the scale of sampling error at any N.
_GAIN = 1e-5


@dataclass(frozen=True)
class Replicator:
    """A fitted mixture, with all that is needed to draw samples like its own and to fit them.

    Attributes:
        survey: Whether the weights are a survey's, so that each row is one observation.
        prior_scale: The covariance that scales the prior, if there is a prior.
    """

    mixture: Mixture
    table: Table
    options: Options
    survey: bool
    prior_scale: np.ndarray | None

    @classmethod
    def of(cls, mixture: Mixture, data: ModelData, options: Options) -> "Replicator":
        """Return the replicator of a fit, on its rows of positive weight."""
        table = data.table
        if not table.weights.all():
            table = table.take(np.flatnonzero(table.weights))
        scale = Problem(table, options, searched=False).covariance if options.prior else None
        return cls(mixture, table, options, data.survey, scale)

    @cached_property
    def covariates(self) -> np.ndarray | None:
        """The orthonormal covariates of the mixing weights, if there are any."""
        basis, covariates = self.mixture.coordinates.gate_basis, self.table.covariates
        return None if basis is None or covariates is None else basis(covariates)

    def prior(self, n_components: int) -> tuple[np.ndarray, float] | None:
        """Return the pseudo-observations that each component receives, and their count."""
        if self.prior_scale is None:
            return None
        n_terms = self.mixture.coordinates.n_terms
        return pseudo_observations(self.mixture.family, n_components, self.prior_scale, n_terms)

    def one_by_one(self) -> "Replicator":
        """Return the same with a row for each observation that frequency weights count."""
        weights, n = self.table.weights, self.table.weights.sum()
        if self.survey or np.all(weights == 1):
            return self
        if (size := round(n)) > MAX_SIMULATED_ROWS:
            raise TooLargeError(
                f"The weights count {size:,} rows, over the limit of {MAX_SIMULATED_ROWS:,} for "
                'simulated samples. For survey weights pass weight_type="survey"; for counts, use '
                "the nonparametric bootstrap or a criterion."
            )
        rows = np.searchsorted(np.cumsum(weights), (np.arange(size) + 0.5) * (n / size))
        return replace(self, table=self.table.take(rows, np.full(size, n / size)))

    def batches(self, count: int) -> list[int]:
        """Split `count` replicates into jobs, in a way that does not depend on the workers."""
        (n, d), q = self.table.response.shape, self.mixture.coordinates.n_terms
        cost = self.mixture.n_components * (n * ((q + d) ** 2 + 20) + 6 * d**3)
        size = 1 if n > _LONG else LANES * int(np.clip(_JOB_COST // cost, 1, _JOB_ROWS))
        return [min(size, count - start) for start in range(0, count, size)]

    def reweighted(self, weights: np.ndarray) -> Stack:
        """Return the table under each row of `weights` (B, n)."""
        table = self.table
        columns = self.mixture.coordinates.columns(table.response, table.predictors, weights)
        longest = np.count_nonzero(weights, axis=1).max()
        if self.covariates is None and longest < 0.8 * len(table.weights):  # skip undrawn rows
            rows = np.argsort(weights == 0, axis=1, kind="stable")[:, :longest]
            columns = [np.take_along_axis(weights, rows, 1), *(c[rows] for c in columns[1:])]
        return self._stack(columns)

    def resampled(self, count: int, rng: np.random.Generator) -> Stack:
        """Return samples drawn with replacement."""
        weights, n = self.table.weights, len(self.table.weights)
        if self.survey or np.all(weights == 1):
            drawn = rng.integers(n, size=(count, n)) + n * np.arange(count)[:, None]
            times = np.bincount(drawn.ravel(), minlength=count * n).reshape(count, n)
            return self._rescaled(times * weights)
        return self._rescaled(rng.multinomial(round(weights.sum()), weights / weights.sum(), count))

    def jittered(self, count: int, rng: np.random.Generator) -> Stack:
        """Return the table with an exponential weight for each observation."""
        weights = self.table.weights
        if self.survey or np.all(weights == 1):
            return self._rescaled(rng.standard_exponential((count, len(weights))) * weights)
        return self._rescaled(rng.standard_gamma(weights, (count, len(weights))))

    def simulated(self, count: int, rng: np.random.Generator) -> Stack:
        """Return samples from the mixture, with the table's predictors, weights and gaps."""
        tiled = self.table.take(np.tile(np.arange(len(self.table.weights)), count))
        response, _ = self.mixture.simulate(tiled, rng)
        if np.isnan(self.table.response).any():
            response[self._gaps(response.reshape(count, -1, response.shape[1]), rng)] = np.nan
        columns = self.mixture.coordinates.columns(response, tiled.predictors, tiled.weights)
        return self._stack([column.reshape(count, -1) for column in columns])

    def new_fits(self, stack: Stack, n_components: int) -> Fits:
        """Return fits of the mixture's family, yet to be started, for the tables of a stack."""
        space, families = self.mixture.coordinates, [self.mixture.family] * stack.n_rows
        fits = Fits(families, n_components, space.floor, space.spread, space.n_terms)
        if prior := self.prior(n_components):
            fits.set_prior(prior[0][None], np.array([prior[1]]))
        return fits

    def run(
        self, fits: Fits, stack: Stack, gain: float, max_iter: int, gate: np.ndarray | None = None
    ) -> np.ndarray | None:
        """Run EM until the log-likelihood gains under `gain`; return the gates, if any."""
        tol = min(gain / self.mixture.n, self.options.tol)
        if self.covariates is not None:
            return fit_gates(fits, stack, self.covariates, gate, tol, max_iter)
        fits.restart()
        fits.run(stack.rows, tol, max_iter)
        return None

    def refit(self, stack: Stack, gain: float = _GAIN) -> tuple[Fits, np.ndarray | None]:
        """Fit each table from the mixture's own parameters; return the fits and their gates."""
        fits = self.new_fits(stack, self.mixture.n_components)
        fits.load(self.mixture.parameters)
        max_iter = max(self.options.max_iter, Options.max_iter)
        return fits, self.run(fits, stack, gain, max_iter, self.mixture.gate)

    def with_fit(self, fits: Fits, gates: np.ndarray | None) -> "Replicator":
        """Return the same about the first of these fits. Its criteria are not kept up."""
        mixture = replace(
            self.mixture,
            parameters=fits.parameters()[0],
            gate=None if gates is None else gates[0],
            loglik=float(fits["loglik"][0, 0, 0]),
            wins=fits["wins"][0, :, 0].copy(),
            floored=fits["floored"][0, :, 0] > 0,
        )
        return replace(self, mixture=mixture)

    def _gaps(self, samples: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Deal the table's patterns of gaps to the rows of samples (B, n, d); shape (B n, d).

        Gaps may depend on the values that are always observed. So rows are ranked by a linear
        score of those for having gaps, and each takes the pattern of the table's row of its rank.
        """
        table, space = self.table, self.mixture.coordinates
        gaps, (count, n, d) = np.isnan(table.response), samples.shape
        whole = ~gaps.any(axis=0)
        if not whole.any():
            return np.tile(gaps, (count, 1))
        own, drawn = (
            ((values - space.centre) / space.spread)[..., whole]
            for values in (table.response, samples)
        )
        fixed = space.design(table.predictors, n)
        fixed = fixed if self.covariates is None else np.hstack([fixed, self.covariates[:, 1:]])
        slopes = np.linalg.lstsq(np.hstack([own, fixed]), gaps.sum(axis=1), 1e-8)[0]
        offset, slopes = fixed @ slopes[whole.sum() :], slopes[: whole.sum()]
        ranked = np.lexsort((rng.random(n), own @ slopes + offset))
        dealt = np.empty(samples.shape, bool)
        dealt[np.arange(count)[:, None], np.argsort(drawn @ slopes + offset)] = gaps[ranked]
        return dealt.reshape(-1, d)

    def _rescaled(self, weights: np.ndarray) -> Stack:
        return self.reweighted(weights * (self.mixture.n / weights.sum(axis=1, keepdims=True)))

    def _stack(self, columns: Sequence[np.ndarray]) -> Stack:
        return Stack.of(columns, bool(np.isnan(self.table.response).any()))


def sound(fits: Fits, stack: Stack) -> np.ndarray:
    """Mark the tables whose fit is finite and no spurious maximum."""
    return (np.isfinite(stack.read(fits, "loglik")) & (stack.read(fits, "spurious") == 0))[:, 0]


def check_replicates(value: object) -> int:
    """Return a valid number of replicates."""
    count = check_count("n_replicates", value, 2)
    if count > MAX_REPLICATES:
        raise TooLargeError(f"n_replicates is {count:,}, over the limit of {MAX_REPLICATES:,}.")
    return count
