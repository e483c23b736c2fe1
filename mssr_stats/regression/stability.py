"""How often each term survives when the selection is repeated on bootstrap samples."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from mssr_stats.arguments import check_count, seed_of
from mssr_stats.regression.fitting import Fitter
from mssr_stats.regression.plots import plot_terms
from mssr_stats.regression.search import search
from mssr_stats.report import Picture, Result, Summary, Table
from mssr_stats.runtime import TooLargeError, job_map
from mssr_stats.selection import winning

MAX_REPLICATES = 100_000
_SECONDS = 1.0  # the budget of one replicate's search
_SHOWN = 5


@dataclass(repr=False, eq=False)
class TermStability(Result):
    """The winners of a selection in bootstrap samples of the rows.

    Attributes:
        criterion: What chose them.
        choices: A row for each sample, and a truth value for each term.
        table: A row for each term: whether the data's own winner has it (`chosen`), the share of
            the samples whose winner has it (`frequency`), and that share's Monte Carlo error.
        subsets: The share of the samples that each subset wins, falling.
        n_exact: The samples whose winner is proved to be the best.
    """

    criterion: str
    choices: pd.DataFrame
    table: pd.DataFrame
    subsets: pd.Series
    winner: str
    n_exact: int

    @property
    def frequencies(self) -> pd.Series:
        """The share of the samples whose winner has each term."""
        return self.table["frequency"]

    def summary(self) -> Summary:
        """Return each term's frequency, and the subsets that win most often."""
        count = len(self.choices)
        return Summary(
            f"The terms that {self.criterion} keeps in {count:,} bootstrap samples",
            f"The data's own winner, {self.winner}, wins {self.subsets.get(self.winner, 0):.0%} "
            f"of the samples, and {len(self.subsets):,} different subsets win at least one.",
            Table(self.table, decimals=2),
            Table(self.subsets.head(_SHOWN).to_frame(), "The commonest winners", 2),
            "A sample repeats rows, which overstates weak effects: a term of pure noise survives "
            "more often here than it would in new data.",
            f"In {count - self.n_exact:,} samples the search was stepwise, and not exact."
            * (self.n_exact < count),
        )

    def plot(self, ax: Any = None) -> Any:
        """Plot each term's frequency, and return the figure."""
        label = f"share of the bootstrap samples in which {self.criterion} keeps the term"
        return plot_terms(self.table["frequency"], self.table["chosen"], label, ax)

    def pictures(self) -> list[Picture]:
        """Return the report's plot."""
        return [Picture(self.plot(), "How often each term survives resampling.")]


def term_stability(
    fitter: Fitter,
    winner: np.ndarray,
    criterion: str,
    n_replicates: int,
    random_state: Any,
    n_jobs: int | None,
) -> TermStability:
    """See `RegressionSelection.bootstrap`."""
    if check_count("n_replicates", n_replicates, 2) > MAX_REPLICATES:
        raise TooLargeError(f"n_replicates is over the limit of {MAX_REPLICATES:,}. Use fewer.")
    problem = fitter.problem
    # The copies of a row share its fold, so that none is predicted from itself.
    template = replace(fitter, folds=fitter.folds if criterion == "CV" else None, resampled=True)
    job = partial(_replicate, template, criterion, seed_of(random_state))
    results = [found for found in job_map(job, range(n_replicates), n_jobs, "Bootstrap") if found]
    if not results:
        raise ValueError(f"No bootstrap sample has a subset with a score under {criterion}.")
    choices = pd.DataFrame([subset for subset, _ in results], columns=problem.terms)
    shares = choices.mean().rename_axis("term")
    errors = np.sqrt(shares * (1 - shares) / len(choices))
    table = pd.DataFrame({"chosen": winner, "frequency": shares, "se": errors})
    wins = dict(Counter(problem.labels(choices.to_numpy(bool))).most_common())
    subsets = pd.Series(wins, name="frequency").rename_axis("terms") / len(choices)
    n_exact = sum(exact for _, exact in results)
    return TermStability(criterion, choices, table, subsets, problem.label(winner), n_exact)


def _replicate(
    template: Fitter, criterion: str, seed: int, number: int
) -> tuple[np.ndarray, bool] | None:
    rng = np.random.default_rng([seed, number])
    counts = rng.multinomial(round(template.n), template.weights / template.n)
    fitter = replace(template, weights=counts.astype(float), n_jobs=1)
    found = search(fitter, [criterion], _SECONDS, listed=False)
    best = winning(found.fits.scores(criterion, fitter.n), found.fits.n_params)
    return (found.fits.subsets[best], criterion in found.exact) if best >= 0 else None
