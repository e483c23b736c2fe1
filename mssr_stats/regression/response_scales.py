"""Carry the likelihood of a transformed response to the scale of the response itself.

If z = f(y), then the density of y is that of z times |f'(y)|. These functions return log |f'| for
each row.
"""

import re
from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import boxcox, logit

from mssr_stats.formula.columns import Floats, to_numbers
from mssr_stats.formula.variables import Variable

_STEP = 1e-6  # of the numerical derivative, relative to the value
_MISFIT = 1e-6  # relative to the spread: the values of a transform agree far more closely
_POWERS = 5.0  # the largest power of a transform, of either sign

Transform = tuple[Callable[[Floats], Floats], Callable[[Floats], Floats]]  # f, and log |f'|


def jacobian_of_term(response: Variable, column: str, frame: pd.DataFrame) -> Floats:
    """Differentiate a formula's response, such as `log(y + 1)` or `I(y / n)`, by its column."""
    values = to_numbers(frame[column])
    step = _STEP * np.maximum(np.abs(values), 1e-6 * np.ptp(values))
    if response.expression is None:
        return np.zeros(len(values))
    above, below = (
        response.expression.evaluate(frame.assign(**{column: values + sign * step}))
        for sign in (1, -1)
    )
    with np.errstate(all="ignore"):
        return np.log(np.abs(above - below) / (2 * step))


def jacobian_of_values(z: Floats, y: Floats, names: str = "") -> Floats | None:
    """Find how z follows from y, or y from z; return None if neither is a known transform.

    Known are powers and logarithms, also after adding 1 or a number in `names`, the logit, the
    arcsine of the root and asinh, each in any units.

    >>> y = np.array([1.0, 2.0, 4.0, 5.0])
    >>> np.exp(jacobian_of_values(3 * np.log(y), y)).round(6)  # 3 / y
    array([3.  , 1.5 , 0.75, 0.6 ])
    """
    numbers = [float(number) for number in re.findall(r"(?<![\w.])\d*\.?\d+", names)]
    shifts = list(dict.fromkeys([0.0, 1.0, *numbers, *(-number for number in numbers)]))
    for source, target, sign in ((y, z, 1), (z, y, -1)):
        with np.errstate(all="ignore"):
            for transform, log_slope in _transforms(source, target, shifts):
                mapped, spread = (
                    transform(source) - transform(source).mean(),
                    target - target.mean(),
                )
                slope = mapped @ spread / (mapped @ mapped)
                if np.abs(spread - slope * mapped).max() < _MISFIT * np.ptp(target):
                    return sign * (np.log(abs(slope)) + log_slope(source))
    return None


def _transforms(source: Floats, target: Floats, shifts: list[float]) -> Iterator[Transform]:
    yield (lambda x: x), np.zeros_like
    for shift in shifts:
        for power in (0.0, 0.5, *_power(source + shift, target)):
            yield _box_cox(power, shift)
    yield logit, lambda p: -np.log(p * (1 - p))
    yield (lambda p: np.arcsin(np.sqrt(p))), lambda p: -0.5 * np.log(4 * p * (1 - p))
    yield np.arcsinh, lambda x: -0.5 * np.log1p(x * x)


def _box_cox(power: float, shift: float) -> Transform:
    return (lambda x: boxcox(x + shift, power)), lambda x: (power - 1) * np.log(x + shift)


def _power(source: Floats, target: Floats) -> list[float]:
    """Return the power that would map three of the values, if one does."""
    rows = np.unique(source, return_index=True)[1]
    rows = rows[source[rows] > 0]
    if len(rows) < 4:
        return []
    rows = rows[[0, len(rows) // 2, -1]]

    def place(three: Floats) -> float:
        return float((three[1] - three[0]) / (three[2] - three[0]))

    def misfit(power: float) -> float:
        return place(boxcox(source[rows] / source[rows[1]], power)) - place(target[rows])

    brackets = misfit(-_POWERS) * misfit(_POWERS) < 0
    return [brentq(misfit, -_POWERS, _POWERS, xtol=1e-14)] if brackets else []
