"""The cross-validated log-likelihood of a grid's candidates."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..runtime import progress
from .fitted import Mixture
from .options import Options, check_count
from .problem import Problem, Table
from .select import fit_grid


def cross_validate(
    table: Table,
    options: Options,
    sizes: Sequence[int],
    families: Sequence[str],
    n_folds: int,
    n_jobs: int | None,
) -> np.ndarray:
    """Return minus twice each candidate's held-out log-likelihood; NaN if a fold has no fit.

    Every fold is searched afresh, so nothing of the held-out rows reaches its fit. A row of
    whole-number weight w counts as w rows, which may fall in different folds.
    """
    if check_count("cv", n_folds, 2) > np.count_nonzero(table.weights):
        raise ValueError(f"cv is {n_folds}, more than the number of rows. Use fewer folds.")
    rng = np.random.default_rng(options.seed)
    order = rng.permutation(len(table.weights))
    whole = np.all(table.weights == np.round(table.weights))
    copies = np.where(whole, table.weights, table.weights > 0)
    before = np.empty(len(order))
    before[order] = np.cumsum(copies[order]) - copies[order]
    total = np.zeros(len(sizes) * len(families))
    for fold in progress(range(n_folds), "Folds"):
        # The copies are numbered consecutively, and dealt to the folds in turn.
        dealt = np.ceil((before + copies - fold) / n_folds) - np.ceil((before - fold) / n_folds)
        held = dealt if whole else dealt * table.weights
        training = Problem(replace(table, weights=table.weights - held), options)
        test = table.take(np.flatnonzero(held), held[held > 0])
        for position, fit in enumerate(fit_grid(training, sizes, families, n_jobs)[1]):
            usable = isinstance(fit, Mixture) and fit.status == "ok"
            total[position] += test.weights @ fit.posterior(test)[1] if usable else np.nan  # type: ignore[union-attr]
    return -2 * total
