"""Further heats of the race of starts: for a regression, and for mixing covariates.

Each takes the rows of one family's race, and a function that returns a row of unstarted fits.
"""

from collections.abc import Callable
from itertools import cycle, islice

import numpy as np

from mssr_stats.mixture.engine.fits import Fits, label_offsets, pack
from mssr_stats.mixture.engine.stack import Stack
from mssr_stats.mixture.mixing import fit_gates, gate_from_labels, gated_posterior
from mssr_stats.mixture.search.kmeans import kmeans_labels
from mssr_stats.mixture.search.problem import Problem
from mssr_stats.mixture.search.regression_starts import exchanges
from mssr_stats.runtime.lanes import LANES

_TOL, _ITER = 3e-4, 12
_MOVE_TOL, _MOVE_ITER = 1e-4, 20
_HEATS, _BUDGET = 2, 2e7  # the most heats for each component, and their work for each iteration
_WORTH = 2.0  # of log-likelihood: a heat that gains less is no reason for another
_KEPT = 3  # leaders that enter the heat with covariates
# The other starts there: k-means on the covariates, and on the responses at these scales.
_RESPONSE_SCALES = np.array([0.0, 0.0, 0.5, 1.0, 2.0])
_LLOYD_ROUNDS = 8


def rearrange(
    problem: Problem,
    race: Fits,
    rows: np.ndarray,
    new: Callable[[], Fits],
    batch: int,
    gates: np.ndarray | None = None,
) -> None:
    """Improve the leading regression in place, by moves that EM cannot make.

    Two components trade the rows of a factor's level; or one is given up and another is split.
    A race of one row may have `gates`, and then only trades are tried.
    """
    k, q, d = race.sizes
    stack, starts, covariates = _sample(problem), problem.starts, problem.sample_covariates
    if starts.regression is None:
        return
    columns = np.column_stack([starts.design, starts.response])
    rng = np.random.default_rng([starts.seed, k, batch, 1])
    (row, *_), (lane, *_) = _leaders(race, rows)
    moves = [True] * (k > 1 and len(problem.levels) > 0) + [False] * (k > 2 and gates is None)
    idle = 0
    affordable = int(_BUDGET / (k * len(columns) * (q + d) ** 2))
    for trading in islice(cycle(moves), min(_HEATS * k, max(affordable, 1))):
        leader = race.take(np.array([row]))
        shares = gated_posterior(leader, stack, covariates, gates)[lane]
        labels = shares.argmax(axis=0)
        if trading:
            moved = exchanges(labels, k, problem.levels, columns, starts.weights, q, LANES - 1)
        else:
            widths = np.log(leader["variances"][0, ..., lane]).mean(axis=1)
            moved = starts.regression.merged_and_split(shares, widths, LANES - 1, rng)
        partitions, heat = np.vstack([labels, moved]), new()
        heat.start(stack.rows, pack(label_offsets(partitions, len(shares))))
        # The leader runs on too, so that a move must beat more than its unfinished state.
        heat.values[0, ::LANES] = leader.values[0, lane::LANES]
        heat["iterations"][...] = 0
        heat.restart()
        if gates is None or covariates is None:
            heat.run(stack.rows, _MOVE_TOL, _MOVE_ITER)
        else:
            own = gate_from_labels(covariates, starts.weights, partitions, len(shares))
            own[0] = gates[lane]
            own = fit_gates(heat, stack, covariates, own, _MOVE_TOL, _MOVE_ITER)
        winner = _leaders(heat, np.array([0]))[1][0]
        if heat["spurious"][0, 0, winner]:
            return
        race.values[row, lane::LANES] = heat.values[0, winner::LANES]
        if gates is not None:
            gates[lane] = own[winner]
        gain = heat["loglik"][0, 0, winner] - heat["loglik"][0, 0, 0]
        idle = 0 if gain > _WORTH else idle + 1
        if idle == len(moves):
            return


def race_gates(
    problem: Problem, race: Fits, rows: np.ndarray, new: Callable[[], Fits], batch: int
) -> tuple[Fits, np.ndarray]:
    """Return eight fits whose weights follow the covariates, and their gates.

    Components that the covariates tell apart may be hard to find in the responses alone. So the
    race's leaders are joined by partitions of the covariates.
    """
    k, stack, starts = race.sizes[0], _sample(problem), problem.starts
    covariates, n_shares = problem.sample_covariates, k + starts.noise
    assert covariates is not None
    kept = zip(*(part[:_KEPT] for part in _leaders(race, rows)), strict=True)
    labels = [_labels(race.take(np.array([row])), stack)[lane] for row, lane in kept]
    rounded = np.round(covariates[:, 1:] * 2**16) / 2**16
    points = np.array([np.vstack([rounded.T, s * starts.response.T]) for s in _RESPONSE_SCALES])
    draws = np.random.default_rng([starts.seed, k, batch]).random((len(points), k))
    inliers = starts.inliers[: len(points)]
    rounds = np.full(len(points), _LLOYD_ROUNDS)
    lumps = np.where(inliers, kmeans_labels(points, starts.weights * inliers, draws, rounds), k)
    partitions = np.vstack([labels, lumps])
    heat = new()
    heat.start(stack.rows, pack(label_offsets(partitions, n_shares)))
    gates = gate_from_labels(covariates, starts.weights, partitions, n_shares)
    gates = fit_gates(heat, stack, covariates, gates, _TOL, _ITER)
    rearrange(problem, heat, np.array([0]), new, batch, gates)
    return heat, gates


def _sample(problem: Problem) -> Stack:
    weights = problem.starts.weights
    return Stack(problem.sample, np.broadcast_to(weights, (LANES, len(weights))))


def _leaders(race: Fits, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows and lanes of the fits, sound ones first, by falling log-likelihood."""
    logliks = race["loglik"][rows].ravel()
    behind = np.round(np.fmax.reduce(logliks) - logliks, 4)
    order = np.lexsort((behind, race["spurious"][rows].ravel() > 0))
    return rows[order // LANES], order % LANES


def _labels(fits: Fits, stack: Stack) -> np.ndarray:
    return gated_posterior(fits, stack, None, None).argmax(axis=1)
