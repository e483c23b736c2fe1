"""Extra starts after the race: for regressions, and for covariates in the mixing weights."""

from itertools import cycle, islice

import numpy as np

from mssr_stats.mixture.mixing import gate_from_labels
from mssr_stats.mixture.search.em import Fits
from mssr_stats.mixture.search.kmeans import kmeans_labels
from mssr_stats.mixture.search.problem import Problem
from mssr_stats.mixture.search.regression_starts import exchanges
from mssr_stats.runtime.lanes import LANES

_TOL, _ITER = 3e-4, 12
_MOVE_TOL, _MOVE_ITER = 1e-4, 20
_ROUNDS, _BUDGET = 2, 2e7  # the most rounds for each component, and their work for each iteration
_WORTH = 2.0  # of log-likelihood: a round that gains less is no reason for another
_KEPT = 3  # leaders that enter the race with covariates
# The other starts there: k-means on the covariates, and on the responses at these scales.
_RESPONSE_SCALES = np.array([0.0, 0.0, 0.5, 1.0, 2.0])
_LLOYD_ROUNDS = 8
_SEED_ROUNDS = 2
# The rows that seed a small component: above the mean, below it or either; the share of the table
# that fits worst; and the part of those that is drawn.
_SEEDS = (
    *((1, 0.01, 1), (-1, 0.01, 1), (1, 0.05, 1), (-1, 0.1, 1)),
    *((1, 0.05, 0.3), (1, 0.1, 0.2), (0, 0.1, 0.3), (0, 0.3, 0.1)),
)


def rearrange(problem: Problem, race: Fits, entries: np.ndarray, batch: int) -> None:
    """Improve the leading regression among `entries` in place, by moves that EM cannot make.

    Two components trade the rows of a factor's level; or one is given up and another is split.
    If the weights follow covariates, only trades are tried.
    """
    k, starts, gated = race.n_components, problem.starts, race.gates is not None
    if starts.regression is None:
        return
    columns, q = np.column_stack([starts.design, starts.response]), starts.design.shape[1]
    rng = np.random.default_rng([starts.seed, k, batch, 1])
    best = race.ranking(entries)[:1]
    moves = [True] * (k > 1 and len(problem.levels) > 0) + [False] * (k > 2 and not gated)
    idle = 0
    affordable = int(_BUDGET / (k * len(columns) * columns.shape[1] ** 2))
    for trading in islice(cycle(moves), min(_ROUNDS * k, max(affordable, 1))):
        leader = race.take(best)
        shares = leader.posterior(problem.sample)[0][0]
        labels = shares.argmax(axis=0)
        if trading:
            moved = exchanges(labels, k, problem.levels, columns, starts.weights, q, LANES - 1)
        else:
            widths = np.log(leader.estimates[0].get("variances", np.ones((1, k, 1)))[0]).mean(
                axis=1
            )
            moved = starts.regression.merged_and_split(shares, widths, LANES - 1, rng)
        rivals = _started(problem, leader.families, k, np.vstack([labels, moved]), gated)
        # The leader runs on too, so that a move must beat more than its unfinished state.
        leader.iterations[...] = 0
        rivals.put([0], leader)
        rivals.run(problem.sample, _MOVE_TOL, _MOVE_ITER)
        winner = rivals.ranking(np.arange(LANES))[0]
        if rivals.spurious[winner]:
            return
        race.put(best, rivals.take([winner]))
        idle = 0 if rivals.loglik[winner] - rivals.loglik[0] > _WORTH else idle + 1
        if idle == len(moves):
            return


def seed_small(problem: Problem, race: Fits, entries: np.ndarray, batch: int) -> None:
    """Improve the leader among `entries` in place, by giving one component to its worst rows.

    A count's variance is tied to its mean, so a few extreme rows often deserve a component of
    their own. Starts of even sizes seldom find it.
    """
    k, sample, pace = race.n_components, problem.sample, problem.pace
    units, weights = sample.table.units, sample.table.unit_weights
    rng = np.random.default_rng([problem.starts.seed, k, batch, 2])
    best, sizes = race.ranking(entries)[:1], units.sum(np.ones(len(sample.table.weights)))
    level = units.sum(problem.starts.response[:, 0])
    for _ in range(_SEED_ROUNDS):
        leader = race.take(best)
        shares, density = (values[0][..., units.first] for values in leader.posterior(sample))
        others = np.maximum(1 - shares[:k], 1e-12)
        gone = np.argsort(np.round(-np.log(np.maximum(others, 1e-4)) @ weights, 8))[0]
        labels = np.where(np.arange(len(shares))[:, None] == gone, -1.0, shares).argmax(axis=0)
        misfit = -np.round(density * np.sqrt(sizes) + np.log(others[gone]) / np.sqrt(sizes), 8)
        partitions = np.tile(labels, (LANES, 1))
        for partition, (side, share, kept) in zip(partitions, _SEEDS, strict=True):
            order = np.argsort(-np.where(side * level >= 0, misfit, -np.inf), kind="stable")
            worst = order[: 1 + np.searchsorted(np.cumsum(weights[order]), share * weights.sum())]
            partition[rng.permutation(worst)[: 1 + int(kept * len(worst))]] = gone
        rivals = _started(problem, leader.families, k, partitions[:, units.of_row], False)
        rivals.run(sample, pace.race_tol, pace.race_iter)
        winner = rivals.ranking(np.arange(LANES))[:1]
        gain = rivals.loglik[winner] - leader.loglik
        if not rivals.sound[winner] or (leader.sound and gain < 1e-3):
            return
        race.put(best, rivals.take(winner))


def race_gates(problem: Problem, race: Fits, entries: np.ndarray, batch: int) -> Fits:
    """Return eight fits whose weights follow the covariates, for each row of `entries`.

    Components that the covariates tell apart may be hard to find in the responses alone. So the
    race's leaders are joined by partitions of the covariates.
    """
    k, starts = race.n_components, problem.starts
    leaders = race.take(race.ranking(entries)[:, :_KEPT].ravel())
    labels = leaders.posterior(problem.sample)[0].argmax(axis=1).reshape(len(entries), _KEPT, -1)
    rounded = np.round(_covariates(problem)[:, 1:] * 2**16) / 2**16
    points = np.array([np.vstack([rounded.T, s * starts.response.T]) for s in _RESPONSE_SCALES])
    draws = np.random.default_rng([starts.seed, k, batch]).random((len(points), k))
    inliers = starts.inliers[: len(points)]
    rounds = np.full(len(points), _LLOYD_ROUNDS)
    lumps = np.where(inliers, kmeans_labels(points, starts.weights * inliers, draws, rounds), k)
    partitions = np.vstack([part for own in labels for part in (own, lumps)])
    gated = _started(problem, race.families[entries[:, 0]], k, partitions, True)
    gated.run(problem.sample, _TOL, _ITER)
    for own in np.arange(len(gated)).reshape(-1, LANES):
        rearrange(problem, gated, own, batch)
    return gated


def _started(
    problem: Problem, families: np.ndarray, n_components: int, partitions: np.ndarray, gated: bool
) -> Fits:
    """Return eight fits of each family, started from partitions of the race's rows."""
    fits = problem.new_fits(families.repeat(LANES), n_components)
    fits.start(problem.sample, partitions)
    if gated:
        weights, n_shares = problem.starts.weights, fits.shares.shape[1]
        fits.gates = gate_from_labels(_covariates(problem), weights, partitions, n_shares)
    return fits


def _covariates(problem: Problem) -> np.ndarray:
    covariates = problem.sample.table.covariates
    assert problem.gate_basis is not None and covariates is not None
    return problem.gate_basis(covariates)
