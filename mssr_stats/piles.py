"""Values that a column holds too often to be measurements: codes for missing, piles and limits.

The functions take a column's distinct values and their counts, as `resolution.tally` gives them.
"""

import re
from typing import NamedTuple

import numpy as np

MAX_LEVELS = 12
"""A column with no more distinct values than this is a scale, whose values are all frequent."""

_USUAL_CODES = re.compile(r"9+|9+[5-8]|8{2,}|7{2,}|99925|3276[78]|65535")  # their digits
_HUGE = 1e20  # such as 1e30, or the largest float32
_MOST_CODES = 4  # at each end
_LEAST_ROWS = 5
_BINS = 12
_CHANCE = 5.0  # the deviance that one free parameter gains in one sample of forty


class Pile(NamedTuple):
    """A value, and what it is.

    Attributes:
        kind: "code" for a missing value. "floor" or "ceiling" for a limit, where the values beyond
            it were recorded. Otherwise "pile", or "mean" for cells filled with the column's mean.
        limit: For a floor or a ceiling, the bound of the values that it stands for.
    """

    value: float
    kind: str
    limit: float = np.nan


def missing_codes(distinct: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return the values such as -999, 99.9 or 1e30 that stand apart from all the others.

    >>> missing_codes(np.array([-999, -998, 1, 2, 3, 5, 9.0]), np.array([1, 1, 9, 9, 9, 9, 1]))
    array([-999., -998.])
    """
    far = _far_codes(distinct, counts)
    near = ~np.isin(distinct, far) | (np.abs(distinct) < 10)
    return np.union1d(far, _beside_scale(distinct[near], counts[near]))


def spell_code(value: float) -> str:
    """Return a code as it was typed, such as 99999999, 99.9 or 1e+30."""
    return f"{value:.0f}" if 1e6 < abs(value) < 1e15 and value % 1 == 0 else f"{value:.7g}"


def _beside_scale(distinct: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return survey codes, 7 to 9 or negative, across a gap from a scale that starts at 0 or 1."""
    answers = np.flatnonzero(distinct >= 0)
    if len(answers) < 2 or np.abs(distinct).max() > 11 or (distinct % 1).any():
        return distinct[:0]
    scale = answers[distinct[answers] - distinct[answers[0]] == np.arange(len(answers))]
    first, last = scale[0], scale[-1]
    if len(scale) < 2 or distinct[first] > 1 or counts[scale].sum() < 0.75 * counts.sum():
        return distinct[:0]
    low, high = distinct[:first], distinct[last + 1 :]
    two_sided = -2 in low and -4 <= -distinct[last] <= low[0]  # a scale without a midpoint
    low_coded = counts[:first].sum() >= 3 and distinct[first] - low[-1] > 1 and not two_sided
    high_coded = (
        counts[last + 1 :].sum() >= 3
        and counts[last] >= max(0.03 * counts.sum(), 3)  # a count's tail would fade
        and set(high) <= {7, 8, 9}
        and high[-1] - distinct[last] > 2
        and high[-1] > 7  # the days of a week
    )
    return np.r_[low if low_coded else [], high if high_coded else []]


def _far_codes(distinct: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return the values at either end that are spelt as codes are, and are far from the rest."""
    low, high = (_usual_run(values) for values in (distinct, distinct[::-1]))
    first, stop = low, len(distinct) - high
    if stop - first < 2 or counts[first:stop].sum() < _LEAST_ROWS:
        return distinct[:0]
    while True:  # a candidate that is close to the others joins them, and may bring the next close
        rest = slice(first, stop)
        if first and not _stands_apart(distinct, counts, first - 1, first, rest):
            first -= 1
        elif stop < len(distinct) and not _stands_apart(distinct, counts, stop, stop - 1, rest):
            stop += 1
        else:
            return np.r_[distinct[:first], distinct[stop:]]


def _usual_run(values: np.ndarray) -> int:
    """Count the leading values that are spelt as codes usually are."""
    for count, value in enumerate(values[:_MOST_CODES]):
        digits = spell_code(abs(value)).replace(".", "")
        if not (abs(value) >= _HUGE or _USUAL_CODES.fullmatch(digits)):
            return count
    return min(len(values), _MOST_CODES)


def _stands_apart(distinct: np.ndarray, counts: np.ndarray, at: int, end: int, rest: slice) -> bool:
    """Tell whether a candidate code is too far from the nearest of the rest to be one of them."""
    value, gap = distinct[at], abs(distinct[at] - distinct[end])
    span, spacing = np.ptp(distinct[rest]), np.median(np.diff(distinct[rest]))
    if value < 0 <= distinct[end] and counts[at] >= 3 and gap > 5 * spacing:
        return True
    if abs(value) < 10:  # a 9 is a code only beyond a scale that ends abruptly
        abrupt = counts[end] >= 0.03 * counts.sum() and gap > 1.5 * spacing
        return bool(abrupt and counts[at] >= 3 and gap > 0.25 * span)
    return bool(gap > 5 * spacing and gap > (0.25 if counts[at] >= 3 else 2) * span)


def find_piles(distinct: np.ndarray, counts: np.ndarray) -> list[Pile]:
    """Return a column's codes for missing, and its values that are far more frequent than the next.

    Inside the range a pile is five times as frequent as the values beside it, beyond chance, or at
    zero three times. At an end, where a tail should fall, one and a half will do.

    >>> from mssr_stats.resolution import tally
    >>> x = np.random.default_rng(0).normal(10, 1, 300)
    >>> [pile.kind for pile in find_piles(*tally(np.r_[np.minimum(x, 11), [0] * 50, -999]))]
    ['code', 'pile', 'ceiling']
    """
    codes = missing_codes(distinct, counts)
    kept = ~np.isin(distinct, codes)
    distinct, counts = distinct[kept], counts[kept]
    found = [Pile(float(code), "code") for code in codes]
    if len(distinct) < 4:
        return found
    mean, piled = _filled_with_mean(distinct, counts), np.zeros(len(distinct), bool)
    if len(distinct) > MAX_LEVELS:
        inside = np.flatnonzero(counts[1:-1] >= _LEAST_ROWS) + 1
        inside = inside[np.argsort(-counts[inside], kind="stable")[:100]]
        piled[[at for at in inside.tolist() if _towers(distinct, counts, at)]] = True
        if piled.sum() > 3:  # so many are round numbers that people prefer
            piled &= (counts >= 0.05 * counts.sum()) | (distinct == 0)
        piled &= (distinct == 0) | (counts >= counts[1:-1][~piled[1:-1]].max(initial=0))
    if mean is not None:
        piled[mean] = True
    found += [
        Pile(float(distinct[at]), "mean" if at == mean else "pile") for at in np.flatnonzero(piled)
    ]
    for sign, kind in ((1, "floor"), (-1, "ceiling")):
        rising, mass = (sign * distinct[~piled])[::sign], counts[~piled][::sign]
        if (limit := _end_pile(rising, mass)) is not None:
            own = "pile" if np.isnan(limit) else kind
            found.append(Pile(float(sign * rising[0]) + 0.0, own, sign * limit))
    return found


def _towers(distinct: np.ndarray, counts: np.ndarray, at: int) -> bool:
    """Tell whether a value inside the range towers over level ground, as no narrow cluster does."""
    near, sides = (
        counts[[at - 1, at + 1]],
        (counts[max(at - 5, 0) : at - 1], counts[at + 2 : at + 6]),
    )
    further = np.concatenate(sides)
    usual = 5 * max(near.max(), further.max())
    if distinct[at] == 0:  # which is often a pile, so one favoured number nearby does not hide it
        usual = 3 * max(near.max(), further.mean() + np.sqrt(further.mean()))
    if counts[at] < usual + np.sqrt(usual) or near.min() > 2 * np.median(further) + 2:
        return False
    return bool(distinct[at] == 0 or counts[at] >= 0.05 * counts.sum() or further.max() <= 1)


def _end_pile(values: np.ndarray, counts: np.ndarray) -> float | None:
    """Judge the lowest value: None if it is ordinary, NaN for a pile, or else a floor's limit."""
    if len(values) < 4 or counts[0] < 3:
        return None
    gap, spacing = values[1] - values[0], np.median(np.diff(values[1:]))
    scale = len(values) <= MAX_LEVELS
    apart = gap > (1 if scale else 0.25) * np.ptp(values[1:]) and gap > 5 * spacing
    apart &= gap > 3 * (values[2] - values[1])  # as it is not among the logarithms of counts
    if values[-1] < 0:  # the top of positive values, whose gaps may grow with their size
        apart &= values[0] / values[1] > (values[1] / values[-1]) ** 0.25
    if apart and (counts[0] >= _LEAST_ROWS or not scale):
        return np.nan
    usual = 1.5 * counts[1:4].mean()
    if scale or counts[0] < max(_LEAST_ROWS, 0.002 * counts.sum(), usual + 3 * np.sqrt(usual)):
        return None
    adjoins = gap <= max(3 * np.diff(values[1:7]).max(), 0.01 * np.ptp(values) * (values[0] != 0))
    limit = float(values[0] if adjoins else values[1] - spacing)
    if adjoins and values[0] != 0:  # nothing but a limit piles values on the very end of the others
        return limit
    edge = limit + (min(gap, spacing) / 2 if counts[1:4].min() > 1 else 0.0)
    return limit if _tail_explains(values[1:] - edge, counts[1:], counts[0]) else np.nan


def _tail_explains(distances: np.ndarray, counts: np.ndarray, n_piled: float) -> bool:
    """Tell whether a Gaussian through the nearer half of the values would leave so many beyond.

    This is the likelihood-ratio test of Tobin's model against Cragg's, whose pile has a free size.
    """
    from scipy.optimize import minimize
    from scipy.special import log_ndtr

    running = np.cumsum(counts)
    ends = np.searchsorted(running, running[-1] / 2 * np.arange(1, _BINS + 1) / _BINS)
    ends = np.unique(np.minimum(np.r_[0:3, ends] if ends[-1] < 3 else ends, len(counts) - 2))
    edges = np.r_[0.0, (distances[ends] + distances[ends + 1]) / 2]
    observed, edges = np.diff(running[ends], prepend=0.0), edges / edges[-1]
    total = observed.sum() + n_piled
    free = n_piled * np.log(n_piled / total) + observed.sum() * np.log(observed.sum() / total)

    def deviance(parameters: np.ndarray, censored: bool) -> float:
        offset, slope = np.clip(parameters, [-30, -8], [8, 4])
        below = log_ndtr(offset + np.exp(slope) * edges)
        cells = below[1:] + np.log(np.maximum(-np.expm1(below[:-1] - below[1:]), 1e-300))
        if censored:
            return -2 * (observed @ cells + n_piled * below[0] - total * below[-1])
        return -2 * (observed @ (cells - np.logaddexp.reduce(cells)) + free)

    simplex = {"initial_simplex": [[-0.5, 0.0], [-1.5, 0.0], [-0.5, 0.7]]}
    tobin, cragg = (
        minimize(deviance, [0, 0], (censored,), "Nelder-Mead", options=simplex)
        for censored in (True, False)
    )
    return bool(tobin.fun - cragg.fun < _CHANCE + 0.005 * total)


def _filled_with_mean(distinct: np.ndarray, counts: np.ndarray) -> int | None:
    """Return the position of a frequent value that is the mean, and not midway in a lattice."""
    offsets = distinct - distinct[0]
    misses = np.abs(offsets - offsets @ counts / counts.sum())
    i = int(misses.argmin())
    if not 0 < i < len(distinct) - 1 or counts[i] < _LEAST_ROWS:
        return None
    below, above = np.diff(distinct[i - 1 : i + 2])
    return i if misses[i] < 1e-6 * offsets[-1] < abs(above - below) else None
