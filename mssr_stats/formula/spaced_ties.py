"""Tied values that are spaced more widely than the lattice that they are written on.

Inches given as centimetres to one decimal, means of three items, two significant digits and the
logarithms of counts all look finely recorded. A component could still sit on one tied value.
"""

from collections.abc import Iterator

import numpy as np

from mssr_stats.formula.columns import Floats

_STRAY = 0.15  # a value with under this share of each neighbour's count does not break a run
_UNEVEN = 5  # widens the step for gaps such as 0.5, 0.6, 0.5, 0.6, which put the values in pairs
_JUMP = 2.5  # the largest ratio of neighbouring gaps in a run; sqrt(0), sqrt(1), sqrt(2) has 2.41


def tied_step(distinct: Floats, counts: Floats, digit: float) -> float:
    """Return the step that keeps components off regularly spaced ties, or 0 if there are none.

    A run is a stretch of tied values whose gaps are equal, or only rise or only fall, to within
    the last `digit`. A pile at one value makes no run, and neither do narrow clusters far apart.

    >>> thirds = np.round(np.arange(3, 16) / 3, 2)
    >>> round(tied_step(thirds, np.full(13, 20.0), 0.01), 2)
    0.34
    """
    total = counts.sum()
    if heaped := _heap_spacing(distinct, counts):
        return heaped
    apart = counts[:-1][distinct[1:] - distinct[:-1] > 1.5 * digit]
    if len(apart) < 3 or apart.max() < 5:
        return 0.0
    keep = np.r_[True, counts[1:-1] > _STRAY * np.minimum(counts[:-2], counts[2:]), True]
    distinct, counts = distinct[keep], counts[keep]
    gaps = np.diff(distinct)
    slack = 1.01 * digit + 1e-3 * gaps[1:]
    steps = [0.0]
    for first, last in _tied_runs(gaps, counts, slack):
        first, last = first + _breaks_off(gaps[first:]), last - _breaks_off(gaps[:last][::-1])
        own, mass = gaps[first:last], counts[first : last + 1]
        if len(own) < 3 or (np.median(own) < 1.5 * digit and own.max() < 10 * digit):
            continue  # the lattice itself, with some of its points empty
        if np.ptp(own) <= 1.01 * digit + 1e-3 * own.max():
            steps.append(float(min(np.hypot(own.mean(), _UNEVEN * np.ptp(own)), 1.4 * own.mean())))
            continue
        widths = np.gradient(distinct[first : last + 1])
        widths[[0, -1]] *= own[[0, -1]] / own[[1, -2]]  # the gaps' trend goes on past the ends
        usual = np.quantile(widths, 0.5, weights=mass, method="inverted_cdf")
        steps.append(float(max(usual, (widths / _harmless_ratio(mass, total)).max())))
    return max(steps)


def blurs_a_cluster(distinct: Floats, counts: Floats, step: float) -> bool:
    """Tell whether some finely recorded cluster is narrower than this step's floor.

    With every standard deviation at least s, a mixture has at most 29% as much mass within s / 4
    of any point as within s.
    """
    running = np.r_[0.0, np.cumsum(counts)]
    reach = step / np.sqrt(2) * np.array([[0.25], [1.0]])
    low, high = (np.searchsorted(distinct, distinct + sign * reach) for sign in (-1, 1))
    inner, outer = running[high] - running[low]
    peaked = inner > np.maximum(0.4 * outer, 0.29 * outer + 4 * np.sqrt(0.29 * 0.71 * outer))
    return bool(np.any(peaked & (high[0] - low[0] >= 4)))


def _heap_spacing(distinct: Floats, counts: Floats) -> float:
    """Return the gap between regular heaps, as of ages that many give to the nearest five."""
    beside = np.maximum(counts[:-2], counts[2:])
    heaps = 1 + np.flatnonzero(counts[1:-1] > 1.5 * beside + 2 * np.sqrt(beside) + 1)
    if len(heaps) < 4 or counts[heaps].sum() < 0.2 * counts.sum():
        return 0.0
    gaps = np.sort(np.diff(distinct[heaps]))
    usual = float(gaps[(len(gaps) - 1) // 2])
    even = np.count_nonzero(np.abs(gaps - usual) < 1e-3 * usual)
    away = np.abs(((distinct - distinct[heaps[0]]) / usual + 0.5) % 1 - 0.5)
    # Heaps stand on level ground. Evenly spaced clusters have valleys between them.
    level = counts[away > 0.26].sum() > 0.25 * counts[away > 1e-3].sum()
    return usual if level and even >= max(3, 0.6 * len(gaps)) else 0.0


def _tied_runs(gaps: Floats, counts: Floats, slack: Floats) -> Iterator[tuple[int, int]]:
    """Yield the positions of the first and last value of each run that chance would not make."""
    change, running = np.diff(gaps), np.r_[0.0, np.cumsum(counts)]
    near = np.maximum(gaps[1:], gaps[:-1]) <= _JUMP * np.minimum(gaps[1:], gaps[:-1])
    for linked in (near & (change <= slack), near & (change >= -slack)):
        first, last = np.flatnonzero(np.diff(np.r_[False, linked, False])).reshape(-1, 2).T
        last = last + 1
        n_values, mass = last - first + 1, running[last + 1] - running[first]
        share = mass / running[-1]
        long = (n_values >= 6) & (share >= 0.1) | (n_values >= 4) & (share >= 0.9)
        tied = mass / n_values >= np.where(share >= 0.5, 2.5, 6)
        yield from zip(first[long & tied].tolist(), last[long & tied].tolist(), strict=True)


def _breaks_off(gaps: Floats) -> bool:
    """Tell whether the first gap is wider than the trend of the next, as beside a top code."""
    return bool(gaps[0] > 1.4 * gaps[1] and gaps[0] - gaps[1] > 8 * abs(gaps[1] - gaps[2]))


def _harmless_ratio(counts: Floats, total: float) -> Floats:
    """Return how many steps wide a value's cell may be before a component on it pays.

    On the floor, a component's peak is r = width / (step sqrt(pi)) times the density that its c
    rows would otherwise have. It gains about c (log r - 1 + 1 / r), and SBC charges log N or more.
    Components on neighbouring values help each other, so half of that gain is allowed, and the
    ratio is taken a fifth lower.
    """
    peaks = np.geomspace(1, 1e4, 200)
    return (
        0.8
        * np.sqrt(np.pi)
        * np.interp(np.log(total) / 2 / counts, np.log(peaks) - 1 + 1 / peaks, peaks)
    )
