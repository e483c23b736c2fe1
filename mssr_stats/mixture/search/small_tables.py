"""Model selection for a great many small samples, such as the histories of a video's pixels."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from mssr_stats.criteria import CRITERIA, criterion_name, scores
from mssr_stats.mixture.engine.fits import LaneFits
from mssr_stats.mixture.engine.small_fits import SmallFits, SmallTables
from mssr_stats.mixture.families import (
    CLOSED_FORM,
    count_parameters,
    family_names,
    rows_needed,
    scale_free,
    simplest,
)
from mssr_stats.mixture.search.kmeans import FARTHEST, kmeans_labels
from mssr_stats.runtime import kernel
from mssr_stats.selection import winning

_TOL, _MAX_ITER = 1e-3, 20
_LLOYD_ROUNDS = 1
_CHUNK = 640  # samples whose fits stay in the cache together
_HALF, _MIX = np.uint64(32), np.uint64(0x9E3779B97F4A7C15)


@dataclass
class Choices:
    """The selected mixture of each sample. Components fall in weight; absent ones have weight 0.

    Attributes:
        families: The families tried; `family` indexes them, and is -1 for an empty sample.
        n_components: Shape (P,); 0 for an empty sample.
        weights: Shape (P, K).
        means: Shape (P, K, d).
        covariances: Shape (P, K, d, d); the floor for an absent component.
    """

    families: tuple[str, ...]
    family: np.ndarray
    n_components: np.ndarray
    weights: np.ndarray
    means: np.ndarray
    covariances: np.ndarray


class Candidate(NamedTuple):
    """One model fitted to P samples; sample s is lane s % 8 of row s // 8.

    The coefficients of `fits` are means, measured from the sample's first row. `criteria` (6, P)
    are NaN where the fit cannot win.
    """

    family: str
    n_components: int
    fits: LaneFits
    criteria: np.ndarray


@kernel
def _merge_equal(samples: np.ndarray, weights: np.ndarray, counts: np.ndarray) -> None:
    """Move each sample's distinct rows to its front, with their summed weights, in place."""
    n_samples, n_rows, d = samples.shape
    bits, slots = samples.view(np.uint64), np.zeros(4 * n_rows + 1, np.intp)  # a hash table
    for s in range(n_samples):
        found = 0
        slots[:] = -1
        for t in range(n_rows):
            weight, weights[s, t] = weights[s, t], 0.0
            if weight > 0.0:
                code = np.uint64(0)
                for j in range(d):
                    code = (
                        code ^ (code >> _HALF) ^ bits[s, t, j] ^ (bits[s, t, j] >> _HALF)
                    ) * _MIX
                slot = int(np.intp(((code >> _HALF) * np.uint64(len(slots))) >> _HALF))
                while slots[slot] >= 0:
                    same = True
                    for j in range(d):
                        same &= samples[s, slots[slot], j] == samples[s, t, j]
                    if same:
                        break
                    slot = slot - 1 if slot else len(slots) - 1
                if slots[slot] < 0:
                    slots[slot] = found
                    for j in range(d):
                        samples[s, found, j] = samples[s, t, j]
                    found += 1
                weights[s, slots[slot]] += weight
        for t in range(found, n_rows):
            for j in range(d):
                samples[s, t, j] = 0.0
        counts[s] = found


def distinct_rows(
    samples: np.ndarray, weights: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each sample's distinct rows, their weights, and how many there are."""
    values = np.array(samples, float, order="C")
    weights = np.ones(values.shape[:2]) if weights is None else np.array(weights, float, order="C")
    counts = np.zeros(len(values), np.intp)
    _merge_equal(values, weights, counts)
    return values, weights, counts


@cache
def _parents(family: str, fitted: tuple[str, ...], even_floor: bool) -> list[str]:
    """Return the fitted families that are special cases of `family`, in the same units.

    >>> _parents("VVI", ("EII", "VII", "EEI", "EEE"), True)
    ['EII', 'VII', 'EEI']
    """
    nested = [
        other
        for other in fitted
        if all("IEV".index(a) <= "IEV".index(b) for a, b in zip(other, family, strict=True))
        and (scale_free(other) == scale_free(family) or even_floor)
    ]
    # Narrow and broad components are seldom reached from equal ones, so they get their own start.
    return nested if any(other[0] == family[0] for other in nested) else []


def _first_partition(points: np.ndarray, weights: np.ndarray, family: str, k: int) -> np.ndarray:
    """Return labels: k-means, after setting a dense core apart if the volumes vary."""
    core = np.zeros(weights.shape, bool)
    if family[0] == "V" and k > 1:
        _find_core(points, np.ascontiguousarray(weights), core)
        weights, k = np.where(core, 0.0, weights), k - 1
    labels = np.zeros(weights.shape, np.intp)
    if k > 1:
        draws, rounds = np.full((len(core), k), FARTHEST), np.full(len(core), _LLOYD_ROUNDS)
        labels = kmeans_labels(points, weights, draws, rounds)
    return np.where(core, k, labels)


@kernel(fastmath={"contract", "reassoc", "arcp"})
def _find_core(points: np.ndarray, weights: np.ndarray, core: np.ndarray) -> None:
    """Mark the rows near each sample's densest part, which is found by trimming the far rows."""
    n_samples, d, n_rows = points.shape
    distances, kept = np.zeros(n_rows), np.zeros(n_rows)
    for s in range(n_samples):
        distances[:] = reach = 0.0
        for _ in range(2):
            mass = 0.0
            for t in range(n_rows):
                kept[t] = weights[s, t] if distances[t] <= reach else 0.0
                mass, distances[t] = mass + kept[t], 0.0
            for j in range(d):
                centre = 0.0
                for t in range(n_rows):
                    centre += kept[t] * points[s, j, t]
                for t in range(n_rows):
                    distances[t] += (points[s, j, t] - centre / mass) ** 2
            reach = 0.0
            for t in range(n_rows):
                reach += kept[t] * distances[t]
            reach = reach / mass + 1e-9
        for t in range(n_rows):
            core[s, t] = distances[t] <= 2 * reach


def fit_candidates(
    values: np.ndarray,
    weights: np.ndarray,
    floor: np.ndarray,
    families: Sequence[str],
    sizes: Iterable[int],
) -> Iterator[Candidate]:
    """Fit every family, with each of `sizes` components, to every sample.

    The simplest families of equal and of varying volume start from partitions, and each later one
    from the best fit of those nested in it. That takes fewer iterations than a partition for each,
    and finds higher maxima on average.
    """
    n_samples, _, d = values.shape
    n, tables = weights.sum(axis=1), SmallTables(values, weights, floor)
    points = tables.columns[:, 1 : 1 + d].astype(float)
    for k in sizes:
        models = tuple(dict.fromkeys(simplest(family, k) for family in families))
        batch = SmallFits(tables, k, len(models), _TOL, _MAX_ITER)
        done: dict[str, tuple[LaneFits, np.ndarray]] = {}
        for family in families:
            model = simplest(family, k)
            if model not in done:
                if k > 1 and (parents := _parents(model, tuple(done), bool(np.ptp(floor) == 0))):
                    fits = batch.from_best(model, [done[parent][0] for parent in parents])
                else:
                    fits = batch.from_partition(model, _first_partition(points, weights, model, k))
                names = ("loglik", "complexity", "entropy", "spurious")
                loglik, complexity, entropy, spurious = (fits[p].ravel()[:n_samples] for p in names)
                m = count_parameters(model, k, d)
                table = np.array(scores(loglik, m, np.maximum(n, 1.0), complexity, entropy))
                # One spherical or diagonal Gaussian rests on the floor, so it always has a fit.
                scarce = n < rows_needed(model, k, d) if k > 1 or model[-1] != "I" else n <= 0
                table[:, (spurious > 0) | (scarce if d > 1 or k > 1 else n <= 0)] = np.nan
                done[model] = fits, table
            yield Candidate(family, k, *done[model])


def settled(candidates: Sequence[Candidate], n: np.ndarray, criterion: str) -> np.ndarray:
    """Return the samples, of `n` rows each, for which more than two components are not tried.

    Under ICOMP_PEU a third component almost never wins if the second neither won nor raised the
    log-likelihood by 5 log n, even spuriously. The other criteria have no such shortcut.
    """
    one, two = ([c for c in candidates if c.n_components == k] for k in (1, 2))
    if criterion != "ICOMP_PEU" or not two:
        return np.zeros(len(n), bool)
    column = CRITERIA.index(criterion)
    score, other = (np.fmin.reduce([c.criteria[column] for c in each]) for each in (one, two))
    loglik, higher = (np.max([c.fits["loglik"].ravel() for c in each], 0) for each in (one, two))
    return ~(other <= score) & ((higher - loglik)[: len(n)] < 5 * np.log(np.maximum(n, 1)))


def select_many(
    samples: np.ndarray,
    weights: np.ndarray | None,
    floor: np.ndarray,
    families: Sequence[str] = CLOSED_FORM,
    max_components: int = 3,
    criterion: str = "ICOMP_PEU",
    shortcut: bool = True,
) -> Choices:
    """Select a mixture for each of P samples of T rows, on one thread.

    A sample's result does not depend on the others, and equals `select_one`'s winner.

    Args:
        samples: Shape (P, T, d).
        weights: Shape (P, T), where 0 marks a missing row; or None.
        floor: The least variance along each variable, shape (d,).
        shortcut: Stop at two components for the samples that are `settled`.
    """
    values, weights, counts = distinct_rows(samples, weights)
    n_samples, _, d = values.shape
    floor = np.asarray(floor, float)
    families = family_names(families, d)
    criterion = criterion_name(criterion)
    chosen = Choices(
        families,
        np.full(n_samples, -1, np.int8),
        np.zeros(n_samples, np.int8),
        np.zeros((n_samples, max_components)),
        np.zeros((n_samples, max_components, d)),
        np.tile(np.diag(floor), (n_samples, max_components, 1, 1)),
    )
    best = np.full(n_samples, np.inf)
    pending = counts > 0
    order = np.argsort(counts, kind="stable")  # neighbours then need the same number of rows
    for sizes in (range(1, min(max_components, 2) + 1), range(3, max_components + 1)):
        order = order[pending[order]]
        for part in np.array_split(order, -(-len(order) // _CHUNK)) if len(order) and sizes else ():
            own = values[part, : counts[part[-1]]], weights[part, : counts[part[-1]]]
            candidates = list(fit_candidates(*own, floor, families, sizes))
            _record(chosen, best, part, candidates, criterion, values[part, :1])
            if shortcut and 1 in sizes:
                pending[part] = ~settled(candidates, own[1].sum(axis=1), criterion)
    falling = np.arange(n_samples)[:, None], np.argsort(-chosen.weights, axis=1, kind="stable")
    chosen.weights, chosen.means = chosen.weights[falling], chosen.means[falling]
    chosen.covariances = chosen.covariances[falling]
    return chosen


def _record(
    chosen: Choices,
    best: np.ndarray,
    part: np.ndarray,
    candidates: list[Candidate],
    criterion: str,
    origins: np.ndarray,
) -> None:
    """Enter the winners among `candidates` for the samples `part`, where they beat `best`."""
    d, families = origins.shape[2], chosen.families
    candidates = sorted(candidates, key=lambda c: (families.index(c.family), c.n_components))
    table = np.array([candidate.criteria[CRITERIA.index(criterion)] for candidate in candidates])
    sizes = [0, *(count_parameters(c.family, c.n_components, d) for c in candidates)]
    winner = winning(np.vstack([best[part], table]), sizes, axis=0) - 1  # a tie leaves the best
    best[part] = np.fmin(best[part], np.fmin.reduce(table))
    for position in np.unique(winner[winner >= 0]):
        family, k, fits, _ = candidates[position]
        places = np.flatnonzero(winner == position)
        won = part[places]
        chosen.family[won], chosen.n_components[won] = families.index(family), k
        chosen.weights[won, :k] = fits.read("weights", places)[:, :k]
        chosen.means[won, :k] = fits.read("coefficients", places)[:, :, 0] + origins[places]
        chosen.covariances[won, :k] = fits.read("covariances", places)
