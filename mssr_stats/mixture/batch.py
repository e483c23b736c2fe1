"""Model selection for a great many small samples, such as the histories of a video's pixels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ..criteria import CRITERIA, criterion_name, scores
from ..runtime import kernel
from ..selection import TIE
from .crowd import Crowd, best_start
from .engine import _NONE, Fits, Rows, label_offsets, pack
from .families import CLOSED_FORM, count_parameters, family_names, rows_needed, scale_free, simplest
from .grids import aligned_zeros
from .kmeans import FARTHEST, kmeans_labels
from .lanes import LANES

_TOL, _MAX_ITER = 1e-3, 30
_LLOYD_ROUNDS = 3
_CHUNK = 512  # samples whose fits stay in the cache together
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
                slot = np.intp(((code >> _HALF) * np.uint64(len(slots))) >> _HALF)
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


def _parents(family: str, fitted: list[str], floor: np.ndarray) -> list[str]:
    """Return the fitted families that are special cases of `family`, in the same units.

    >>> _parents("VVI", ["EII", "VII", "EEI", "EEE"], np.ones(3))
    ['EII', 'VII', 'EEI']
    """
    return [
        other
        for other in fitted
        if all("IEV".index(a) <= "IEV".index(b) for a, b in zip(other, family, strict=True))
        and (scale_free(other) == scale_free(family) or np.ptp(floor) == 0)
    ]


def fit_candidates(
    values: np.ndarray,
    weights: np.ndarray,
    floor: np.ndarray,
    families: Sequence[str],
    max_components: int,
) -> Iterator[tuple[str, int, Fits, np.ndarray]]:
    """Fit every candidate to every sample; yield its family, K, fits and criteria (6, P).

    The simplest family starts from k-means, and each later one from the best fit of those nested
    in it. That takes fewer iterations than k-means for all, and finds higher maxima on average.

    Sample s is lane s % 8 of row s // 8. Its criteria are NaN if the fit cannot win. The fits'
    coefficients are means, measured from the sample's first row.
    """
    n_samples, _, d = values.shape
    n = weights.sum(axis=1)
    centred = values - values[:, :1]
    ones = np.ones_like(weights)
    rows = Rows(pack(np.dstack([weights, ones, centred])))
    groups = len(rows.tiles)
    shares = (weights / np.maximum(n, 1e-300)[:, None])[:, None, :]
    variance = (shares @ centred**2 - (shares @ centred) ** 2)[:, 0]
    spread = np.ones((groups * LANES, d))
    spread[:n_samples] = np.sqrt(np.maximum(variance, floor))
    spread = spread.reshape(groups, LANES, d).transpose(0, 2, 1)
    points = (centred / np.sqrt(floor)).transpose(0, 2, 1).copy()
    space = aligned_zeros(*rows.tiles.shape)
    for k in range(1, max_components + 1):
        labels = np.zeros(weights.shape, np.intp)
        if k > 1:
            draws, rounds = np.full((n_samples, k), FARTHEST), np.full(n_samples, _LLOYD_ROUNDS)
            labels = kmeans_labels(points, weights, draws, rounds)
        done: dict[str, tuple[Crowd, np.ndarray]] = {}
        for family in families:
            model = simplest(family, k)
            if model not in done:
                parents = _parents(model, list(done), floor) if k > 1 else []
                if parents:
                    fits = best_start([done[parent][0] for parent in parents], model)
                else:
                    fits = Crowd([model] * groups, k, floor, spread)
                    fits.start(rows, pack(label_offsets(labels, k)) if k > 1 else _NONE)
                fits.run_regrouped(rows, _TOL, _MAX_ITER, space)
                names = ("loglik", "complexity", "entropy", "spurious")
                loglik, complexity, entropy, spurious = (fits[p].ravel()[:n_samples] for p in names)
                m = count_parameters(model, k, d)
                table = np.array(scores(loglik, m, np.maximum(n, 1.0), complexity, entropy))
                # One spherical or diagonal Gaussian rests on the floor, so it always has a fit.
                scarce = n < rows_needed(model, k, d) if k > 1 or model[-1] != "I" else n <= 0
                table[:, (spurious > 0) | (scarce if d > 1 or k > 1 else n <= 0)] = np.nan
                done[model] = fits, table
            yield family, k, *done[model]


def select_many(
    samples: np.ndarray,
    weights: np.ndarray | None,
    floor: np.ndarray,
    families: Sequence[str] = CLOSED_FORM,
    max_components: int = 3,
    criterion: str = "ICOMP_PEU",
) -> Choices:
    """Select a mixture for each of P samples of T rows, on one thread.

    A sample's result does not depend on the others, and equals `select_one`'s winner.

    Args:
        samples: Shape (P, T, d).
        weights: Shape (P, T), where 0 marks a missing row; or None.
        floor: The least variance along each variable, shape (d,).
    """
    values, weights, counts = distinct_rows(samples, weights)
    n_samples, _, d = values.shape
    floor = np.asarray(floor, float)
    families = family_names(families, d)
    column = CRITERIA.index(criterion_name(criterion))
    chosen = Choices(
        families,
        np.full(n_samples, -1, np.int8),
        np.zeros(n_samples, np.int8),
        np.zeros((n_samples, max_components)),
        np.zeros((n_samples, max_components, d)),
        np.tile(np.diag(floor), (n_samples, max_components, 1, 1)),
    )
    order = np.argsort(counts, kind="stable")  # neighbours then need the same number of rows
    order = order[counts[order] > 0]
    for start in range(0, len(order), _CHUNK):
        part = order[start : start + _CHUNK]
        n_rows = counts[part[-1]]
        own = values[part, :n_rows], weights[part, :n_rows]
        candidates = sorted(
            fit_candidates(*own, floor, families, max_components),
            key=lambda c: (count_parameters(c[0], c[1], d), families.index(c[0]), c[1]),
        )
        table = np.nan_to_num([candidate[3][column] for candidate in candidates], nan=np.inf)
        winner = (table <= table.min(axis=0) + TIE).argmax(axis=0)
        for position in np.unique(winner):
            family, k, fits, _ = candidates[position]
            row, lane = np.divmod(np.flatnonzero(winner == position), LANES)
            won = part[winner == position]
            chosen.family[won], chosen.n_components[won] = families.index(family), k
            chosen.weights[won, :k] = fits["weights"][row, :k, lane]
            chosen.means[won, :k] = fits["coefficients"][row, :, 0, :, lane] + values[won, :1]
            chosen.covariances[won, :k] = fits["covariances"][row, ..., lane]
    falling = np.arange(n_samples)[:, None], np.argsort(-chosen.weights, axis=1, kind="stable")
    chosen.weights, chosen.means = chosen.weights[falling], chosen.means[falling]
    chosen.covariances = chosen.covariances[falling]
    return chosen
