"""The cross-validated log-likelihood of a grid's candidates."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from mssr_stats.mixture.candidates import fit_grid
from mssr_stats.mixture.fitted import Mixture
from mssr_stats.mixture.options import Options
from mssr_stats.mixture.parts.coordinates import Coordinates
from mssr_stats.mixture.resampling import Observations, estimable, without_replacement
from mssr_stats.mixture.search.problem import Problem
from mssr_stats.mixture.table import Table
from mssr_stats.runtime import progress, require_memory

_STREAM = 1  # sets the folds' random numbers apart from the starts'


@dataclass(frozen=True)
class Fold:
    """Each row's held-out weight, and the candidates as fitted to the rest."""

    held: np.ndarray
    mixtures: list[Mixture | str]


def add_cross_validation(
    candidates: pd.DataFrame,
    observations: Observations,
    options: Options,
    n_folds: int,
    n_jobs: int | None,
) -> None:
    """Give a table from `fit_grid` the column CV, minus twice the held-out log-likelihood.

    A spurious maximum in a fold is scored like any other fit, since the held-out rows judge it.
    The score is NaN if a fold leaves too few rows for the candidate.
    """
    sizes, families = (candidates[key].unique().tolist() for key in ("n_components", "family"))
    total = np.where(candidates["status"] == "ok", 0.0, np.nan)
    for fold in fit_folds(observations, options, sizes, families, n_folds, n_jobs):
        rows = np.flatnonzero(fold.held)
        test = observations.table.take(rows)
        total += [fold.held[rows] @ log_density(fit, test) for fit in fold.mixtures]
    candidates.insert(len(candidates.columns) - 1, "CV", -2 * total)


def fit_folds(
    observations: Observations,
    options: Options,
    sizes: Sequence[int],
    families: Sequence[str],
    n_folds: int,
    n_jobs: int | None,
) -> Iterator[Fold]:
    """Deal the observations to folds at random, and search the grid afresh without each fold."""
    if n_folds > observations.size:
        raise ValueError(
            f"cv is {n_folds}, more than the {observations.size} rows. Use fewer folds."
        )
    what = f"Cross-validation in {n_folds:,} folds"
    require_memory(16 * n_folds * len(observations.counts), what, "Use fewer folds.")
    if options.noise:
        options = _with_volume(options, observations.table)
    rng = np.random.default_rng([options.seed, _STREAM])

    def deal() -> list[Table]:
        left, tables = observations.counts.copy(), []
        for remaining in range(n_folds, 0, -1):
            held = without_replacement(left, left.sum() // remaining, rng)
            left -= held
            tables.append(observations.sample(observations.counts - held))
        return tables

    whole = observations.weights(observations.counts)
    for training in progress(estimable(deal, "Holding out a fold"), "Folds"):
        mixtures = fit_grid(Problem(training, options), sizes, families, n_jobs)[1]
        yield Fold(whole - training.weights, mixtures)


def log_density(fit: Mixture | str, table: Table) -> np.ndarray:
    """Return each row's log density under a candidate; NaN if it has no fit."""
    if isinstance(fit, str) or not np.isfinite(fit.loglik):
        return np.full(len(table.weights), np.nan)
    return fit.posterior(table)[1]


def _with_volume(options: Options, table: Table) -> Options:
    """Fix the noise's volume: a fold's own, smaller box would flatter the rows held out."""
    box = Coordinates.of(table.response, table.weights, table.steps, noise=options.noise).noise
    assert box is not None
    log_volume = -box.log_density.sum()
    return replace(options, noise=float(np.exp(log_volume))) if abs(log_volume) < 700 else options
