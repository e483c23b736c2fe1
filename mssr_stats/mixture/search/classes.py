"""A further search where columns are categories, whose likelihood has many close maxima."""

from functools import partial
from typing import cast

import numpy as np

from mssr_stats.mixture.engine.levels import fit_latent_classes
from mssr_stats.mixture.parts.categorical import Categorical
from mssr_stats.mixture.search.em import Fits
from mssr_stats.mixture.search.problem import Problem

_HEATS = ((8, 15), (3, 30), (2, 45))  # the moves that run on, and their further steps
_MIXED_HEATS: tuple[tuple[int, int], ...] = ((7, 20),)  # with other parts a step is far dearer
_ROUNDS = 16
_PATIENCE, _NEAR = 8, 1.5  # rounds without a gain, while they find other maxima so near; else two
_ROWS = 100_000  # times the rounds, at most
_TOL = 4e-6
_WORTH = 0.05  # of log-likelihood
_AGREED = 0.35  # the share of the starts at the best maximum that makes a search needless
_PART = 0.3  # of a class that is split off


def split_classes(problem: Problem, race: Fits, entries: np.ndarray, batch: int) -> None:
    """Put a better fit in the place of the leader among `entries`, if moves can find one.

    A move gives up one class, most often a small one, and splits another at random. The fit may
    come from more rows than the race had, so it is given the leader's rank.
    """
    best = race.ranking(entries)[:1]
    agreed = race.loglik[entries] > race.loglik[best] - 2 * _WORTH
    if race.n_components < 2 or not race.sound[best] or agreed.mean() >= _AGREED:
        return
    samples, heats, rounds, tol = problem.sample, _MIXED_HEATS, 1, 1e-5
    part, plain = problem.parts[0], samples.table.groups is None and not problem.options.noise
    if alone := plain and len(problem.parts) == 1 and cast(Categorical, part).fits_kernel:
        samples, heats, tol = (*problem.stages, problem.whole)[0], _HEATS, _TOL
        rounds = min(_ROUNDS, -(-_ROWS // samples.weights.shape[1]))
    elif problem.sampled and all(samples.table.recording(j).exact for j in part.columns):
        samples, heats = (*problem.stages, problem.whole)[0], (*heats, (2, 30))
    rng = np.random.default_rng([problem.starts.seed, race.n_components, batch, 3])
    leader, idle = race.take(best), 0
    for _ in range(rounds):
        rivals = _moved(leader, heats[0][0], rng)
        for size, steps in heats:  # the leader runs on too, in the first place
            rivals = rivals.take(np.r_[0, rivals.ranking(np.arange(1, len(rivals)))[:size]])
            rivals.iterations[...], limit = 0, min(steps, problem.options.max_iter)
            if alone:
                data = samples.remember(part, partial(part.prepare, samples))
                own = (
                    rivals.estimates[0]["probability"],
                    rivals.shares,
                    tol,
                    np.full(size + 1, limit),
                )
                rivals.loglik = fit_latent_classes(data, samples.weights, *own)[2]
            else:
                rivals.run(samples, tol, limit)
        leader = rivals.take(rivals.ranking(np.arange(len(rivals)))[:1])
        leads = rivals.loglik[1:] - rivals.loglik[0]
        crowded = np.any((leads < -_WORTH) & (leads > -_NEAR))
        idle = 0 if leads.max() > _WORTH else idle + (1 if crowded else _PATIENCE // 2)
        if idle >= _PATIENCE:
            break
    if leader.sound[0]:
        leader.loglik, leader.iterations = race.loglik[best] + _WORTH, race.iterations[best]
        race.put(best, leader)


def _moved(leader: Fits, count: int, rng: np.random.Generator) -> Fits:
    """Return the leader, and then `count` moves from it."""
    k, moves = leader.n_components, np.arange(count)
    logs = np.log(leader.shares[0, :k] + 1e-300)
    gone = (rng.gumbel(size=(count, k)) - logs / 2).argmax(axis=1)
    draws = rng.gumbel(size=(count, k)) + logs
    draws[moves, gone] = -np.inf
    parted, order = draws.argmax(axis=1), np.tile(np.arange(k), (count, 1))
    order[moves, gone] = parted
    moved = leader.take(np.zeros(count, np.intp)).reordered(order)
    moved.shares[moves, gone] *= _PART
    moved.shares[moves, parted] *= 1 - _PART
    moved.shares /= moved.shares.sum(axis=1, keepdims=True)
    for part, estimates in zip(moved.parts, moved.estimates, strict=True):
        if isinstance(part, Categorical):
            pulls = np.zeros((count, k))
            pulls[moves, gone], pulls[moves, parted] = 1 - _PART, -_PART
            estimates.update(part.pulled_apart(estimates, pulls, rng))
    rivals = leader.take(np.zeros(count + 1, np.intp))
    rivals.put(moves + 1, moved)
    return rivals
