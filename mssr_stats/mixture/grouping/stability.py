"""How far each group comes back when the rows are drawn again (Hennig's Jaccard index)."""

import numpy as np

from mssr_stats.mixture.grouping.rule import STRAY, Answer
from mssr_stats.mixture.search.problem import Problem
from mssr_stats.mixture.table import Samples
from mssr_stats.runtime.lanes import LANES

RESAMPLES = 24
STABLE = 0.75
"""Hennig's mark for a group that is real."""

_STARTS = 4  # the answer's own partition, and fresh ones
_TOL, _MOST_ITERATIONS = 3e-4, 30
_STREAM = 1000  # sets these starts and draws apart from those of the search


def stability(answer: Answer, problem: Problem) -> np.ndarray:
    """Return each group's mean overlap with its match in refits to bootstrap samples.

    The overlap is the rows in both over the rows in either. Each refit has the answer's shape,
    family and size, and is the best of a few starts.
    """
    if answer.n_groups == 1:
        return np.full(1, np.nan)
    mixture, table, k = answer.mixture, problem.sample.table, answer.mixture.n_components
    own = mixture.posterior(table)[0].argmax(axis=1)
    rng, n = np.random.default_rng([problem.options.seed, _STREAM]), table.weights.sum()
    weights = rng.multinomial(round(n), table.weights / n, RESAMPLES).astype(float)
    batches = range(_STREAM, _STREAM + RESAMPLES * _STARTS // LANES)
    starts = np.vstack([problem.starts.labels(k, batch, True) for batch in batches])
    starts[::_STARTS] = own
    samples = Samples.of(table, weights=weights.repeat(_STARTS, axis=0))
    fits = problem.new_fits([mixture.family] * len(starts), k)
    fits.start(samples, starts)
    fits.run(samples, _TOL, _MOST_ITERATIONS)
    leaders = fits.take(fits.ranking(np.arange(len(fits)).reshape(RESAMPLES, -1))[:, 0])
    groups = (answer.owners[own, None] == np.arange(answer.n_groups)) * table.weights[:, None]
    counted, overlaps = answer.owners[own] != STRAY, []
    for labels in leaders.posterior(problem.sample)[0].argmax(axis=1):
        members = np.eye(k)[labels] * counted[:, None]
        shared, sizes = members.T @ groups, table.weights @ members
        alone = shared / np.maximum(sizes[:, None] + groups.sum(axis=0) - shared, 1e-300)
        mostly = np.eye(answer.n_groups)[shared.argmax(axis=1)]
        both = (shared * mostly).sum(axis=0)
        joined = both / np.maximum(sizes @ mostly + groups.sum(axis=0) - both, 1e-300)
        several = np.bincount(answer.owners[answer.owners != STRAY]) > 1
        overlaps.append(np.maximum(alone.max(axis=0), joined * several))
    return np.mean(overlaps, axis=0)
