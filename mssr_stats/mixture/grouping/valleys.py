"""Whether the rows thin out between two components."""

import numpy as np

from mssr_stats.mixture.grouping.one_population import one_peak

DEEP, SHALLOW = 0.6, 0.85
"""A valley's floor over its lower peak, for like Gaussians about 3.6 and 3 deviations apart."""

_SURE = 3.5  # standard errors, beyond which a valley is no accident of the sample or the search
_REACH = 4.0  # robust standard deviations; a row further from its component is pulled in to here
_RIDGE = 0.3  # rows for each variable
_POINTS = 30


def has_valley(first: np.ndarray, second: np.ndarray, depth: float = DEEP) -> bool:
    """Tell whether two sets of rows (n, d) have a valley between them, along their discriminant.

    Its floor must lie under `depth` times the lower peak. In a small sample, where chance makes
    such valleys in a flat population, two Gaussians must also fit better than any single peak.

    >>> rng = np.random.default_rng(0)
    >>> has_valley(rng.normal(0, 1, (100, 2)), rng.normal(3, 1, (100, 2)))
    True
    >>> has_valley(rng.random((100, 2)), rng.random((100, 2)) + [1, 0])
    False
    """
    x = _discriminant(first, second)
    sides = np.split(x, [len(first)])
    middles = np.array([_middle(side) for side in sides])
    spreads = np.array(
        [_spread(side - middle) for side, middle in zip(sides, middles, strict=True)]
    )
    if middles[0] <= middles[1]:
        return False
    spreads += 1e-6 * np.ptp(middles)
    grid = np.linspace(middles[0], middles[1], _POINTS)[:, None]
    heights = np.exp(-0.5 * ((grid - x) / (spreads.mean() / 2)) ** 2).sum(axis=1) + 1e-12
    peaks = np.minimum(np.maximum.accumulate(heights), np.maximum.accumulate(heights[::-1])[::-1])
    floor, peak = (each[(heights / peaks).argmin()] for each in (heights, peaks))
    if floor > depth * peak:
        return False
    if peak - floor > _SURE * np.sqrt((peak + floor) / np.sqrt(2)):
        return True
    side = np.arange(len(x)) >= len(first)
    near = np.abs(x - middles[1 * side]) < _REACH * spreads[1 * side]
    return bool(2 * (_two_bells(x[near], side[near]) - one_peak(x[near])) > np.log(len(x)))


def _spread(residuals: np.ndarray) -> np.ndarray:
    """Return the standard deviation that the median of the absolute residuals suggests."""
    return 1.48 * _middle(np.abs(residuals))


def _middle(values: np.ndarray) -> np.ndarray:
    """Return the median along the first axis, without the overhead of NumPy's own."""
    ordered = np.sort(values, axis=0)
    return (ordered[len(values) // 2] + ordered[(len(values) - 1) // 2]) / 2


def _discriminant(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return each row's place along Fisher's discriminant, as fitted without that row.

    A row that helped to set the direction would lean to its own side, and with many variables
    that alone makes a valley.
    """
    middles = _middle(first), _middle(second)
    residuals = np.vstack([first - middles[0], second - middles[1]])
    gap = middles[0] - middles[1]
    unit = _spread(residuals) + 0.05 * residuals.std(axis=0) + 1e-6 * np.abs(gap) + 1e-300
    residuals /= unit
    residuals *= (_REACH / np.maximum(np.abs(residuals).max(axis=1), _REACH))[:, None]
    side = (np.arange(len(residuals)) < len(first)) - len(first) / len(residuals)
    values = residuals - residuals.mean(axis=0) + np.outer(side, gap / unit)
    ridge = _RIDGE * len(gap) * np.eye(len(gap))
    slopes = values @ np.linalg.inv(values.T @ values + ridge)
    leverage = (slopes * values).sum(axis=1)
    return (values @ (side @ slopes) - leverage * side) / (1 - leverage)


def _two_bells(x: np.ndarray, side: np.ndarray) -> float:
    """Return the log-likelihood of two Gaussians, after a few steps of EM from the two sides."""
    shares = np.array([side, ~side], float)
    for _ in range(6):
        counts = shares.sum(axis=1, keepdims=True) + 1e-9
        squares = (x - shares @ x[:, None] / counts) ** 2
        variances = np.maximum(
            (shares * squares).sum(axis=1, keepdims=True) / counts, 1e-4 * x.var()
        )
        heights = (
            counts / len(x) * np.exp(-squares / (2 * variances)) / np.sqrt(2 * np.pi * variances)
        )
        total = heights.sum(axis=0) + 1e-300
        shares = heights / total
    return float(np.log(total).sum())
