"""Box-Cox transforms whose origin comes from the data, so that no change of units alters them."""

from dataclasses import dataclass

import numpy as np

_TAIL = 0.02  # the quantile that stands for a tail, where the extreme value is an outlier
_BEYOND = np.log(3.0)
_TRIED = 25  # powers, at each of two stages of `marginal_powers`
_MOST_ROWS = 5000  # that those are tried on


@dataclass(frozen=True)
class BoxCox:
    """A transform of each variable, given its power.

    The variable's distance from its `origin`, in `unit`s, is raised to the power, as Box and Cox
    do. The unit is the geometric mean of the distances, so the transformed values keep the
    variable's units and direction, the power 1 changes nothing, and the log slopes of the rows that
    were fitted sum to 0. Well beyond those rows the transform goes on as a straight line. It thus
    maps the whole line onto itself, and a density stays a density.

    Attributes:
        origin: Below the values, or above them where the long tail is on the left.
        unit: Negative if the origin is above.
        low: The log distance below which the transform is straight.
        high: The same above.
    """

    origin: np.ndarray
    unit: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, weights: np.ndarray, steps: np.ndarray) -> "BoxCox":
        """Return the transforms for the columns of a table."""
        found = []
        for column, step in zip(values.T, steps, strict=True):
            known = ~np.isnan(column) & (weights > 0)
            sign, origin = _origin(column[known], weights[known], step)
            logs = np.log(sign * (column[known] - origin))
            mean = np.average(logs, weights=weights[known])
            ends = logs.min() - mean - _BEYOND, logs.max() - mean + _BEYOND
            found.append((origin, sign * np.exp(mean), *ends))
        return cls(*np.array(found).T)

    @property
    def reach(self) -> np.ndarray:
        """How far a power may lie from 1. A far origin needs large powers to bend the data."""
        return np.maximum(2.0, 6.0 / (self.high - self.low - 2 * _BEYOND))

    def logs(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each value's log distance as far as the transform curves, and the rest of it."""
        distance = (values - self.origin) / self.unit
        curved = np.clip(distance, np.exp(self.low), np.exp(self.high))
        return np.log(curved), (distance - curved) / curved

    def forward(self, logs: tuple[np.ndarray, np.ndarray], powers: np.ndarray) -> np.ndarray:
        """Return the transformed values, from their `logs`."""
        curved, rest = logs
        powers = _not_zero(powers)
        grown = np.expm1(powers * curved)
        return self.origin + self.unit * (1 + grown / powers + rest * (1 + grown))

    def inverse(self, transformed: np.ndarray, powers: np.ndarray) -> np.ndarray:
        """Undo `forward`."""
        powers, y = _not_zero(powers), (transformed - self.origin) / self.unit - 1
        curved = np.clip(y, *(np.expm1(powers * end) / powers for end in (self.low, self.high)))
        grown = np.maximum(powers * curved, -1 + 1e-16)
        distance = np.exp(np.log1p(grown) / powers) * (1 + (y - curved) / (1 + grown))
        return self.origin + self.unit * distance

    def marginal_powers(self, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return the powers that make each column, by itself, most nearly Gaussian."""
        logs = self.logs(values[weights > 0])[0]
        weights = weights[weights > 0, None] * ~np.isnan(logs)
        if len(logs) > _MOST_ROWS:  # in sorted order, so that the sample is the same for any other
            rows = np.argsort(logs, axis=0)[:: len(logs) // _MOST_ROWS + 1]
            logs, weights = (np.take_along_axis(a, rows, axis=0) for a in (logs, weights))
        shares = weights / np.maximum(weights.sum(axis=0), 1e-300)
        logs = np.nan_to_num(logs)
        logs -= (shares * logs).sum(axis=0)

        def variance(powers: np.ndarray) -> np.ndarray:
            y = np.expm1(_not_zero(powers) * logs) / _not_zero(powers)
            return (shares * (y - (shares * y).sum(axis=0)) ** 2).sum(axis=0)

        best, width = np.ones(len(self.unit)), self.reach
        for _ in range(2):
            tried = best + np.linspace(-1, 1, _TRIED)[:, None] * width
            tried = np.clip(tried, 1 - self.reach, 1 + self.reach)
            best = np.choose(np.argmin([variance(powers) for powers in tried], axis=0), tried)
            width = 2 * width / (_TRIED - 1)
        return best


def _not_zero(powers: np.ndarray) -> np.ndarray:
    """Let a tiny power stand for the logarithm."""
    return np.where(np.abs(powers) < 1e-9, 1e-9, powers)


def _origin(values: np.ndarray, weights: np.ndarray, step: float) -> tuple[float, float]:
    """Return the direction of the long tail, and the origin of a lognormal with the same tails.

    If the two tails reach a and b from the median, that lies a^2 / (b - a) beyond the shorter one.
    It stays at least a recording step from the values, and at most their range.
    """
    shares = np.array([0, _TAIL, 0.5, 1 - _TAIL, 1])
    marks = np.add(
        *(np.quantile(values, (shares + nudge).clip(0, 1), weights=weights, method="inverted_cdf")
          for nudge in (-1e-9, 1e-9))
    ) / 2  # fmt: skip
    span = marks[4] - marks[0]
    leaning = marks[1] + marks[3] - 2 * marks[2] + 1e-4 * (marks[0] + marks[4] - 2 * marks[2])
    sign = -1.0 if leaning < -1e-9 * span else 1.0
    least, low, middle, high, most = marks if sign > 0 else -marks[::-1]
    gap = max(
        near**2 / max(far - near, 1e-9 * span) + near - (middle - least)
        for near, far in ((middle - least, most - middle), (middle - low, high - middle))
    )
    return sign, sign * (least - min(max(gap, step, 1e-6 * span), span))
