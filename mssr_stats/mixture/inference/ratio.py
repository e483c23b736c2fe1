"""The bootstrap likelihood-ratio test for the number of components."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from mssr_stats.arguments import check_level, seed_of
from mssr_stats.mixture.data import ModelData
from mssr_stats.mixture.families import describe_family
from mssr_stats.mixture.fitted import Mixture
from mssr_stats.mixture.inference.replicates import Replicator, check_replicates
from mssr_stats.mixture.inference.splits import split_labels
from mssr_stats.mixture.options import Options, check_components
from mssr_stats.mixture.search.em import Fits
from mssr_stats.mixture.search.problem import Problem
from mssr_stats.mixture.search.race import obstacle, search
from mssr_stats.mixture.table import Samples
from mssr_stats.report import (
    Picture,
    Result,
    Section,
    Summary,
    Table,
    new_figure,
    series_style,
)
from mssr_stats.runtime import job_map

# Gains in the whole log-likelihood, and the most iterations: for the race, then for its leader.
_RACE_GAIN, _RACE_ITER = 0.05, 15
_GAIN, _MAX_ITER = 1e-3, 150


class RatioTest(Result):
    """Tests of K components against K + 1, for rising K, up to the first that is not rejected.

    Attributes:
        table: A row for each test: `null` and `alternative` (the numbers of components), their
            log-likelihoods, the `statistic`, its `critical` value at `level`, and the `p_value`.
        n_components: The first K that is not rejected, or else the largest that was reached.
        draws: The replicates' statistics, with a column for each `null`.
        family: The covariance family.
        level: The level of each test.
    """

    def __init__(
        self,
        table: pd.DataFrame,
        draws: pd.DataFrame,
        family: str,
        level: float,
        description: list[str],
        notes: list[str],
        call: str,
    ) -> None:
        self.table, self.draws, self.family, self.level = table, draws, family, level
        self._rejected = bool(table["p_value"].iat[-1] <= level)
        self.n_components = int(table["alternative" if self._rejected else "null"].iat[-1])
        self._description, self.notes, self.call = description, notes, call

    def tidy(self) -> pd.DataFrame:
        """Return a copy of `table`."""
        return self.table.copy()

    def summary(self) -> Summary:
        """Return the verdict and the table of tests."""
        return Summary("Bootstrap likelihood-ratio test", *self._blocks())

    def plot(self) -> Any:
        """Plot each test's statistic against its replicates' histogram; return the figure."""
        n_rows = -(-len(self.table) // 3)
        n_columns = -(-len(self.table) // n_rows)
        figure = new_figure(0.8 + 3.4 * n_columns, 3.0 * n_rows)
        for position, test in enumerate(self.table.itertuples()):
            ax: Any = figure.add_subplot(n_rows, n_columns, position + 1)
            draws, colour = self.draws[test.null], series_style(1)["color"]
            edge = 1.1 * max(draws.max(), 1.0)
            edge = 1.1 * test.statistic if edge < 1.1 * test.statistic < 3 * edge else edge
            ax.hist(draws, np.linspace(0, edge, 36), color="0.75", label="replicates")
            ax.axvline(test.critical, color="0.3", linestyle=":", label="critical value")
            if test.statistic <= edge:
                ax.axvline(test.statistic, color=colour, label=f"observed {test.statistic:.1f}")
            else:
                beyond = {"transform": ax.transAxes, "label": f"observed {test.statistic:.1f}"}
                ax.plot(0.97, 0.1, ">", color=colour, **beyond)
            title = f"{test.null} against {test.alternative}: p = {test.p_value:.3g}"
            ax.set(title=title, xlabel="2 log likelihood ratio", yticks=[], xlim=(0, edge))
            ax.legend(fontsize="small", loc="upper right")
        return figure

    def pictures(self) -> list[Picture]:
        """Return the report's plot."""
        caption = "Each statistic against its values in samples from the smaller model."
        return [Picture(self.plot(), caption)]

    def _page(self, further: list[Section], **shown: Any) -> list[Section]:
        return [Section("Data", self._description), *self.sections(), *further]

    def _blocks(self) -> list[Any]:
        k = self.n_components
        verdict = (
            f"At the {100 * self.level:g}% level the test chooses {'at least ' * self._rejected}"
            f"{k} component{'s' * (k > 1)} of family {self.family} "
            f"({describe_family(self.family)})."
        )
        shown = self.table.assign(p_value=self.table["p_value"].map("{:.4f}".format))
        caption = f"K components against K + 1, each with {len(self.draws):,} replicates"
        return [verdict, Table(shown, caption, decimals=2), self.notes]


def ratio_test(
    data: ModelData,
    options: Options,
    family: str,
    sizes: range,
    n_replicates: int,
    level: float,
    random_state: Any,
    n_jobs: int | None,
    call: str = "",
) -> RatioTest:
    """Test each K of `sizes` against K + 1. See `MixtureSelection.likelihood_ratio_test`."""
    count, level = check_replicates(n_replicates), check_level(level, 0.05)
    if level < 1 / (count + 1):
        raise ValueError(
            f"With {count} replicates no p-value is below {1 / (count + 1):.3g}, so nothing can be "
            f"rejected at level {level}. Use at least {int(np.ceil(1 / level - 1e-9)) - 1}."
        )
    check_components(sizes.stop)
    seed, problem = seed_of(random_state), Problem(data.table, options)
    rows: list[tuple[float, ...]] = []
    draws, notes = {}, []
    larger: Mixture | None = None
    for k in sizes:
        found = search(problem, k, [family], n_jobs)[0]
        if larger and isinstance(found, Mixture):
            beaten = found.status != "ok" or larger.loglik > found.loglik + _RACE_GAIN
            found = larger if beaten else found
        status = found if isinstance(found, str) else found.status
        if reason := status if status != "ok" else obstacle(problem, family, k + 1):
            message = f"{family} with {k} and {k + 1} components cannot be compared: {reason}."
            if not rows:
                raise ValueError(f"{message} Use a simpler family.")
            notes.append(message)
            break
        assert isinstance(found, Mixture)
        null = Replicator.of(found, data, options)
        smaller, bigger, fits = _logliks(
            null, Samples.of(null.table), np.random.default_rng([seed, k])
        )
        larger = null.with_fit(fits).mixture if fits.sound[0] else None
        null = null.one_by_one()
        jobs = [((seed, k, at + 1), part) for at, part in enumerate(null.batches(count))]
        label = f"{k} against {k + 1}"
        draws[k] = np.concatenate(job_map(partial(_job, null), jobs, n_jobs, label))
        statistic = 2 * (bigger[0] - smaller[0])
        p_value = (1 + np.count_nonzero(draws[k] >= statistic)) / (count + 1)
        critical = np.sort(draws[k])[-int(level * (count + 1) + 1e-9)]
        rows.append((k, k + 1, smaller[0], bigger[0], statistic, critical, p_value))
        if p_value > level:
            break
    else:
        notes.append(f"Every test was rejected, and none went beyond {sizes.stop} components.")
    columns = ["null", "alternative", "loglik_null", "loglik_alternative", "statistic", "critical"]
    table = pd.DataFrame(rows, columns=[*columns, "p_value"])
    replicates = pd.DataFrame(draws).rename_axis(index="replicate", columns="null")
    settings = f"{family!r}, n_replicates={count}, level={level}, random_state={seed}"
    call = f"{call}\nsel.likelihood_ratio_test({settings})".strip()
    return RatioTest(table, replicates, family, level, data.describe(), notes, call)


def _job(null: Replicator, job: tuple[tuple[int, ...], int]) -> np.ndarray:
    rng = np.random.default_rng(job[0])
    smaller, larger, _ = _logliks(null, null.simulated(job[1], rng), rng)
    return 2 * (larger - smaller)


def _logliks(
    null: Replicator, samples: Samples, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, Fits]:
    """Return each sample's log-likelihoods with K and K + 1 components, and the larger fits.

    The data and their replicates get this same search. A harder one for the data would find
    higher maxima in them by chance alone, and the test would reject too often.
    """
    fits, k = null.refit(samples, _GAIN, loosened=True), null.mixture.n_components
    leaders, raced = null.new_fits(len(fits), k + 1), np.full(len(fits), -np.inf)
    for labels in split_labels(null, samples, fits, rng):
        entrants = null.new_fits(len(fits), k + 1)
        entrants.start(samples, labels)
        entrants.run(samples, _RACE_GAIN / null.mixture.n, _RACE_ITER)
        loglik = _sound_logliks(entrants)
        better = (loglik > raced) | np.isinf(raced)
        leaders.put(better, entrants.take(better))
        raced = np.maximum(raced, loglik)
    null.run(leaders, samples, _GAIN, _MAX_ITER)
    # The smaller model is one of the larger's, and a leader may end as a spurious maximum.
    return fits.loglik, np.fmax.reduce([_sound_logliks(leaders), raced, fits.loglik]), leaders


def _sound_logliks(fits: Fits) -> np.ndarray:
    return np.where(fits.sound, fits.loglik, -np.inf)
