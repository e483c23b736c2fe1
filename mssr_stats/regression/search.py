"""Find the best subsets: all of them if that is cheap, or else by branch and bound, or by steps."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mssr_stats.criteria import FORMULAS, Statistics
from mssr_stats.regression import drop_tree
from mssr_stats.regression.fitting import STUCK, Fits, Fitter
from mssr_stats.regression.problem import Problem
from mssr_stats.runtime import checkpoint

BOUNDED = ("AIC", "AICc", "SBC")
"""The criteria whose penalty depends only on the number of parameters, and so can be bounded."""

LEADING = 5
"""A bounded search proves this many places of the ranking."""

_MOST_SUBSETS = 2**20
_FEW_SUBSETS = 2**10
_NODE_SECONDS = 5e-7  # the cost of a node of the tree for least squares


@dataclass(frozen=True)
class Found:
    """What a search found.

    Attributes:
        fits: The subsets that it fitted.
        exact: The criteria under which no better subset exists.
        complete: Whether it fitted every subset.
    """

    fits: Fits
    exact: tuple[str, ...]
    complete: bool


class Pool:
    """The subsets fitted so far, none of them twice."""

    def __init__(self, fitter: Fitter) -> None:
        self.fitter, self.seconds = fitter, 0.0
        self._rows: dict[bytes, int] = {}
        self.fits = fitter.fit(fitter.problem.forced[None])[:0]

    def add(self, subsets: np.ndarray) -> np.ndarray:
        """Fit those of the subsets that are new, and return the row of each in `fits`."""
        checkpoint()
        known, packed = len(self._rows), np.packbits(subsets, axis=1)
        keys = np.ascontiguousarray(packed).view(f"V{packed.shape[1]}").ravel().tolist()
        rows = np.array([self._rows.setdefault(key, len(self._rows)) for key in keys], np.intp)
        if len(self._rows) > known:
            distinct, first = np.unique(rows, return_index=True)
            new = self.fitter.fit(subsets[first[distinct >= known]])
            self.fits = Fits.joined([self.fits, new])
            self.seconds += self.fitter.seconds(new.n_params).sum()
        return rows

    def scores(self, criterion: str, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Return a criterion's scores of some rows, or of all."""
        return self.fits[rows].scores(criterion, self.fitter.n)


def search(fitter: Fitter, criteria: Sequence[str], seconds: float, listed: bool = True) -> Found:
    """Search within a budget of `seconds`, as `Fitter.seconds` counts them.

    Unless all subsets should be `listed`, bounds are used wherever they give the same winners.
    """
    problem = fitter.problem
    most = np.clip(seconds / fitter.seconds(len(problem.columns) / 2 + 1), 256, _MOST_SUBSETS)
    if not listed and set(criteria) <= set(BOUNDED):
        most = min(most, _FEW_SUBSETS if fitter.gaussian else 64)
    if (subsets := all_subsets(problem, int(most))) is not None:
        return Found(fitter.fit(subsets), tuple(criteria), True)
    pool = Pool(fitter)
    _climb(pool, criteria, seconds)
    bounded = [name for name in criteria if name in BOUNDED]
    proved = False
    if bounded and len(problem.terms) <= drop_tree.MAX_TERMS:
        bound = _bound_least_squares if fitter.has_inverse() else _bound_by_fitting
        proved = bound(pool, bounded, seconds)
    for criterion in [name for name in criteria if not (proved and name in bounded)]:
        sound = problem.admissible(pool.fits.subsets)
        leader = int(np.where(sound, pool.scores(criterion), np.inf).argmin())
        _descend(pool, criterion, leader, pool.seconds + seconds / len(criteria), swaps=True)
    fits = pool.fits[problem.admissible(pool.fits.subsets)]
    return Found(fits, tuple(bounded) if proved else (), False)


def all_subsets(problem: Problem, most: int) -> np.ndarray | None:
    """Return every admissible subset, neighbours together, or None if there are over `most`."""
    alone = ~problem.forced & ~problem.margins.any(axis=1)
    if problem.max_terms >= len(alone) and 2 ** int(alone.sum()) > most:
        return None
    subsets = problem.forced[None].copy()
    for term in np.argsort(problem.margins.sum(axis=1), kind="stable"):
        if not problem.forced[term]:
            room = subsets.sum(axis=1) < problem.max_terms
            larger = subsets[room & subsets[:, problem.margins[term]].all(axis=1)]
            larger[:, term] = True
            subsets = np.vstack([subsets, larger])
        if len(subsets) > most:
            return None
    return subsets


def _climb(pool: Pool, criteria: Sequence[str], seconds: float) -> None:
    """Find good subsets step by step, from the smallest model and from the largest."""
    problem, fitter = pool.fitter.problem, pool.fitter
    starts = [(problem.forced, ["SBC", "CV"])]
    affordable = fitter.seconds(len(problem.columns)) * len(problem.terms) < seconds / 100
    if affordable and problem.max_terms >= len(problem.terms):
        starts += [(np.ones_like(problem.forced), ["AIC", "ICOMP_IFIM", "CV"])]
    for subset, suited in starts:
        row = pool.add(subset[None])[0]
        for criterion in [name for name in criteria if name in suited] or criteria:
            _descend(pool, criterion, row, pool.seconds + seconds / len(criteria), swaps=False)


def _descend(pool: Pool, criterion: str, row: int, until: float, swaps: bool) -> None:
    """Add or drop terms while the score falls; with `swaps`, also exchange one for another."""
    problem = pool.fitter.problem

    def scored(subsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows = pool.add(subsets[problem.admissible(subsets)])
        scores = pool.scores(criterion, rows)
        order = np.argsort(scores, kind="stable")
        return rows[order], scores[order]

    score = pool.scores(criterion, np.array([row]))[0]
    while pool.seconds < until:
        own = pool.fits.subsets[row]
        # A term comes in with its margins, and goes out with the terms that need it.
        changes = np.where(own[:, None], problem.margins.T & own, problem.margins & ~own)
        changes |= np.eye(len(own), dtype=bool)
        rows, scores = scored(own ^ changes)
        if (better := np.count_nonzero(scores < score)) > 1:  # try the best 2, 4, ... at once
            together = np.logical_or.accumulate(pool.fits.subsets[rows[:better]] ^ own)
            sizes = np.minimum(2 ** np.arange(int(better).bit_length() + 1), better)
            rows, scores = scored(own ^ together[sizes - 1])
        elif not better and swaps:
            ranked = (pool.fits.subsets[rows] ^ own).argmax(axis=1)
            out, into = (changes[ranked[own[ranked] == side][:12]] for side in (True, False))
            rows, scores = scored((own ^ out[:, None] ^ into).reshape(-1, len(own)))
        if not (len(rows) and scores[0] < score):
            return
        row, score = rows[0], scores[0]


def _least_logliks(pool: Pool, criteria: Sequence[str]) -> np.ndarray:
    """Return, for each number of parameters, the log-likelihood that would earn a leading place."""
    problem = pool.fitter.problem
    sizes, sound = np.arange(len(problem.columns) + 2), problem.admissible(pool.fits.subsets)
    least = np.full(len(sizes), np.inf)
    for criterion in criteria:
        scores = np.sort(pool.scores(criterion)[sound])
        scores = scores[np.isfinite(scores)]
        mark = scores[:LEADING][-1] + 1e-5 if len(scores) else np.inf
        penalties = FORMULAS[criterion](Statistics(0.0, sizes, pool.fitter.n))
        least = np.fmin(least, (penalties - mark) / 2)
    return least


def _bound_least_squares(pool: Pool, criteria: Sequence[str], seconds: float) -> bool:
    """Add every subset that earns a leading place, and tell whether the budget sufficed."""
    fitter, problem = pool.fitter, pool.fitter.problem
    widest = np.sort(np.bincount(problem.owners + 1)[1:])[::-1][: problem.max_terms].sum() + 1

    def limits() -> np.ndarray:
        squares = fitter.residual_squares(_least_logliks(pool, criteria)[1:])
        return squares * (np.arange(len(squares)) <= widest)

    current = limits()
    tree = (fitter.gram, problem.owners, problem.margins, problem.forced)
    for subsets, nodes in drop_tree.subsets_within(*tree, current):
        if (seconds := seconds - nodes * _NODE_SECONDS) < 0:
            return False
        if len(subsets := subsets[problem.admissible(subsets)]):
            pool.add(subsets)
            current[:] = limits()
    return True


def _bound_by_fitting(pool: Pool, criteria: Sequence[str], seconds: float) -> bool:
    """Do the same for any likelihood, deciding on one term at a time, the most important first.

    An open branch is its largest model: the terms decided on, and all the undecided ones.
    """
    fitter, problem = pool.fitter, pool.fitter.problem
    until, without = (
        pool.seconds + seconds,
        ~(problem.margins.T | np.eye(len(problem.terms), dtype=bool)),
    )
    rows = pool.add(np.vstack([np.ones_like(problem.forced), without]))
    order = np.argsort(pool.fits.loglik[rows[1:]], kind="stable")
    branches, decided = rows[:1], problem.forced.copy()
    for term in order[~problem.forced[order]]:
        least, kept = _least_logliks(pool, criteria), pool.fits.subsets[branches]
        smaller = (
            kept[kept[:, term] & ~(kept & decided & ~without[term]).any(axis=1)] & without[term]
        )
        cost = fitter.seconds(problem.n_params(smaller)).sum() + 2e-5 * len(smaller)
        if pool.seconds + cost > until:
            return False
        branches, decided[term] = np.r_[branches, pool.add(smaller)], True
        fits = pool.fits[branches]
        smallest = fits.subsets & decided
        promising = fits.loglik >= least[problem.n_params(smallest)]
        unknown = fits.status == STUCK
        branches = branches[(promising | unknown) & (smallest.sum(axis=1) <= problem.max_terms)]
    return True
