"""The predictive distribution: a mixture, over models, of back-transformed Gaussians."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import log_ndtr, logsumexp, ndtr, ndtri, ndtri_exp

from mssr_stats.geostat.data.transforms import Logarithm, Transform

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(32)
_REACH = 6.5  # standard deviations that the integrals cover
_AT_A_TIME = 4096


class Component(NamedTuple):
    """One model's Gaussian prediction of its field at m targets."""

    weight: float
    transform: Transform
    mean: np.ndarray
    variance: np.ndarray
    smoothing: np.ndarray  # the variance of the field less that of its predictor

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and the variance on the formula's scale."""
        mean, variance = self.mean.copy(), self.variance.copy()
        if self.transform.power == 0 and self.transform.top == np.inf:  # a plain lognormal
            mean = np.exp(mean + variance / 2)
            return mean, mean**2 * np.expm1(variance)
        rows = np.arange(len(mean))
        if self.transform.power is None:  # only the floor changes anything
            rows = rows[mean - _REACH * np.sqrt(variance) < self.transform.limit]
        mean[rows], variance[rows] = self.integrals(rows)[:2]
        return np.clip(mean, *self.transform.levels), variance

    def integrals(
        self, rows: np.ndarray, then: Callable[[np.ndarray], np.ndarray] = np.asarray
    ) -> np.ndarray:
        """Return the mean, the variance and two Hermite coefficients of `then(response)`.

        The quadrature starts at the limit, and the probability below it lies on the floor.
        """
        out, lowest = np.empty((4, len(rows))), self.transform.forward(self.transform.limit)
        floor = float(then(np.array(self.transform.floor))) if np.isfinite(lowest) else 0.0
        for first in range(0, len(rows), _AT_A_TIME):
            part = rows[first : first + _AT_A_TIME]
            mean, sd = self.mean[part, None], np.sqrt(self.variance[part, None])
            with np.errstate(divide="ignore", invalid="ignore"):
                start = np.clip(np.nan_to_num((lowest - mean) / sd, nan=-_REACH), -_REACH, _REACH)
            below = np.where(start > -_REACH, ndtr(start), 0)
            t = start + (_NODES + 1) * (_REACH - start) / 2
            weights = _WEIGHTS * np.exp(-t * t / 2)
            weights *= (1 - below) / weights.sum(axis=1, keepdims=True)
            values = then(self.transform.backward(mean + sd * t))
            centre = (weights * values).sum(axis=1, keepdims=True) + below * floor
            rise = weights * (values - np.where(below > 0, floor, centre))
            out[:, first : first + _AT_A_TIME] = (
                centre[:, 0],
                (weights * (values - centre) ** 2).sum(axis=1)
                + (below * (floor - centre) ** 2)[:, 0],
                (rise * t).sum(axis=1),
                (rise * (t * t - 1)).sum(axis=1) / np.sqrt(2),
            )
        return out

    def score(self, values: np.ndarray | float) -> np.ndarray:
        """Return the standard normal score of the probability that the response is at most this."""
        with np.errstate(divide="ignore", invalid="ignore"):
            gap = self.transform.forward(values) - self.mean
            z = np.where((gap == 0) & (self.variance == 0), np.inf, gap / np.sqrt(self.variance))
        return np.where((values < self.transform.floor) & ~np.isnan(z), -np.inf, z)


def block_moments(points: Component, block_variance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and variance of m blocks' mean response, from that at their m q points.

    The mean is exact. The variance follows the discrete Gaussian model: Hermite terms of order n
    shrink by the n-th power of the points' mean correlation, found from `block_variance`.
    """
    m = len(block_variance)
    mean, variance, first, second = points.integrals(np.arange(len(points.mean))).reshape(4, m, -1)
    sd = np.sqrt(points.variance).reshape(m, -1).mean(axis=1)
    correlation = np.clip(block_variance / np.maximum(sd**2, 1e-300), 0, 1)
    terms = first, second, np.sqrt(np.maximum(variance - first**2 - second**2, 0))
    shrunk = [term.mean(axis=1) ** 2 * correlation ** (n + 1) for n, term in enumerate(terms)]
    return mean.mean(axis=1), np.sum(shrunk, axis=0)


def pool(weights: Sequence[float], moments: Sequence[Any]) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the variance of a mixture, from those of its components."""
    means, variances = (np.array(each) for each in zip(*moments, strict=True))
    mean = np.asarray(weights) @ means
    return mean, np.asarray(weights) @ (variances + (means - mean) ** 2)


class Predictive:
    """The distribution of the response at each of m targets."""

    def __init__(self, components: Sequence[Component]) -> None:
        self.components, self.weights = components, np.array([each.weight for each in components])

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and the variance."""
        return pool(self.weights.tolist(), [each.moments() for each in self.components])

    def exceedance(self, values: np.ndarray | float) -> np.ndarray:
        """Return the probability that the response lies above `values`."""
        return self.weights @ ndtr([-each.score(values) for each in self.components])

    def quantile(self, probability: float) -> np.ndarray:
        """Return the quantiles, by bisection between those of the components."""
        own = [
            each.transform.backward(each.mean + ndtri(probability) * np.sqrt(each.variance))
            for each in self.components
        ]
        own = list(np.clip(own, *self.components[0].transform.levels))
        least = low = np.min(own, axis=0)
        if len(own) == 1:
            return least
        high = np.max(own, axis=0)
        for _ in range(30):
            middle = (low + high) / 2
            short = self.exceedance(middle) > 1 - probability
            low, high = np.where(short, middle, low), np.where(short, high, middle)
        return np.where(low > least, high, least)

    def normal_scores(self, values: np.ndarray, censored: np.ndarray) -> np.ndarray:
        """Return z-scores that are standard normal if the distribution is right.

        A value that is `censored` (-1 below, 1 above) gets the middle of its probability.
        """
        z = np.array([each.score(values) for each in self.components])
        if len(z) == 1 and not censored.any():
            return z[0]
        sides = np.where(
            censored, censored, np.where(z[0] > 0, 1, -1)
        )  # the tail that keeps digits
        tail = logsumexp(log_ndtr(-sides * z) + np.log(self.weights)[:, None], axis=0)
        return -sides * ndtri_exp(np.minimum(tail - np.log(2) * np.abs(censored), 0))

    def original_scale(self, logarithm: Logarithm, level: float) -> dict[str, np.ndarray]:
        """Return the mean, the median and an interval of y, where the response is log y.

        Where log y itself is the field, the mean is exp(m + (Var log y - Var m) / 2), which is
        unbiased: the difference is the Kriging variance with a term for the estimated trend.
        """
        means = []
        for each in self.components:
            if each.transform.power is None and each.transform.limit == -np.inf:
                means.append(logarithm.undo(each.mean + logarithm.factor * each.smoothing / 2))
            else:
                means.append(each.integrals(np.arange(len(each.mean)), logarithm.undo)[0])
        shares = {"median": 0.5, "lower": (1 - level) / 2, "upper": (1 + level) / 2}
        columns = {name: logarithm.undo(self.quantile(share)) for name, share in shares.items()}
        columns = {"mean": self.weights @ np.array(means), **columns}
        return {f"original_{name}": values for name, values in columns.items()}
