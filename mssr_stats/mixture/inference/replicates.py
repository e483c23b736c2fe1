"""Bootstrap samples of a fitted mixture's table, and EM on many of them at once."""

from dataclasses import dataclass, replace

import numpy as np

from mssr_stats.arguments import check_count
from mssr_stats.mixture.data import ModelData
from mssr_stats.mixture.fitted import Mixture
from mssr_stats.mixture.options import Options
from mssr_stats.mixture.parts.coordinates import Coordinates
from mssr_stats.mixture.search.em import Fits
from mssr_stats.mixture.table import Samples, Table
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
    """

    mixture: Mixture
    table: Table
    options: Options
    survey: bool

    @classmethod
    def of(cls, mixture: Mixture, data: ModelData, options: Options) -> "Replicator":
        """Return the replicator of a fit, on its rows of positive weight."""
        table = data.table
        if not table.weights.all():
            table = table.take(np.flatnonzero(table.weights))
        parts = tuple(
            p.as_fitted(own).with_options(table, options) for p, own in mixture.each_part()
        )
        return cls(replace(mixture, parts=parts), table, options, data.survey)

    @property
    def n_units(self) -> float:
        """The total weight of the rows, or of their groups."""
        return float(self.table.weights[self.table.units.first].sum())

    @property
    def covariates(self) -> np.ndarray | None:
        """The orthonormal covariates of the mixing weights, if there are any."""
        basis, covariates = self.mixture.gate_basis, self.table.covariates
        return None if basis is None or covariates is None else basis(covariates)

    def one_by_one(self) -> "Replicator":
        """Return the same with a row for each observation that frequency weights count."""
        weights, n = self.table.weights, self.table.weights.sum()
        if self.survey or np.all(weights == 1) or self.table.groups is not None:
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

    def resampled(self, count: int, rng: np.random.Generator) -> Samples:
        """Return samples of rows, or of their groups, drawn with replacement."""
        weights = self.table.weights[self.table.units.first]
        n = len(weights)
        if self.survey or np.all(weights == 1):
            drawn = rng.integers(n, size=(count, n)) + n * np.arange(count)[:, None]
            times = np.bincount(drawn.ravel(), minlength=count * n).reshape(count, n)
            return self._reweighted(times * weights)
        return self._reweighted(
            rng.multinomial(round(weights.sum()), weights / weights.sum(), count)
        )

    def jittered(self, count: int, rng: np.random.Generator) -> Samples:
        """Return the table with an exponential weight for each observation."""
        weights = self.table.weights[self.table.units.first]
        if self.survey or np.all(weights == 1):
            return self._reweighted(rng.standard_exponential((count, len(weights))) * weights)
        return self._reweighted(rng.standard_gamma(weights, (count, len(weights))))

    def simulated(self, count: int, rng: np.random.Generator) -> Samples:
        """Return samples from the mixture, with the table's predictors, weights and gaps."""
        table, (n, d) = self.table, self.table.response.shape
        tiled = table.take(np.tile(np.arange(n), count))
        if table.groups is not None:
            tiled = replace(
                tiled, groups=(n * np.arange(count)[:, None] + table.units.of_row).ravel()
            )
        response = self.mixture.simulate(tiled, rng)[0].reshape(count, n, d)
        if np.isnan(table.response).any():
            response[self._gaps(response, rng)] = np.nan
        return Samples.of(table, response)

    def new_fits(self, count: int, n_components: int) -> Fits:
        """Return fits of the mixture's family, yet to be started."""
        own = self.mixture
        return Fits.new(
            own.parts, [own.family] * count, n_components, own.has_noise, own.gate_basis
        )

    def run(self, fits: Fits, samples: Samples, gain: float, max_iter: int) -> Fits:
        """Run EM until the log-likelihood gains under `gain`, and return the fits."""
        fits.open_gates()
        fits.run(samples, min(gain / self.mixture.n, self.options.tol), max_iter)
        return fits

    def refit(self, samples: Samples, gain: float = _GAIN, loosened: bool = False) -> Fits:
        """Fit each sample from the mixture's own parameters, perhaps `loosened`."""
        max_iter = max(self.options.max_iter, Options.max_iter)
        fits = self.mixture.fits(len(samples))
        if loosened:
            fits.estimates = [
                p.loosened(own) for p, own in zip(fits.parts, fits.estimates, strict=True)
            ]
        return self.run(fits, samples, gain, max_iter)

    def with_fit(self, fits: Fits) -> "Replicator":
        """Return the same about the first of these fits. Its complexity is not kept up."""
        return replace(self, mixture=replace(Mixture.of(fits, 0, self.mixture.n), status="ok"))

    def _gaps(self, samples: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Deal the table's patterns of gaps to the rows of samples (B, n, d).

        Gaps may depend on the values that are always observed. So rows are ranked by a linear
        score of those for having gaps, and each takes the pattern of the table's row of its rank.
        """
        table = self.table
        gaps, (count, n, _) = np.isnan(table.response), samples.shape
        whole = ~gaps.any(axis=0)
        if not whole.any():
            return np.tile(gaps, (count, 1, 1))
        space = Coordinates.of(table.response, table.weights, table.steps, table.predictors)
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
        return dealt

    def _reweighted(self, weights: np.ndarray) -> Samples:
        """Return the table under each row of its units' `weights`, scaled to their own total."""
        weights = weights * (self.n_units / weights.sum(axis=1, keepdims=True))
        return Samples.of(self.table, weights=weights[:, self.table.units.of_row])


def check_replicates(value: object) -> int:
    """Return a valid number of replicates."""
    count = check_count("n_replicates", value, 2)
    if count > MAX_REPLICATES:
        raise TooLargeError(f"n_replicates is {count:,}, over the limit of {MAX_REPLICATES:,}.")
    return count
