"""Special functions of one positive number, for kernels. `math.lgamma` works there already."""

import math

from numba.extending import register_jitable


@register_jitable
def digamma(x: float) -> float:
    """Return the derivative of log Gamma.

    >>> round(digamma(1.0), 12)  # minus Euler's constant
    -0.577215664902
    """
    total = 0.0
    while x < 10.0:
        total -= 1.0 / x
        x += 1.0
    r = 1.0 / (x * x)
    series = r * (1 / 12 - r * (1 / 120 - r * (1 / 252 - r * (1 / 240 - r / 132))))
    return total + math.log(x) - 0.5 / x - series


@register_jitable
def trigamma(x: float) -> float:
    """Return the second derivative of log Gamma.

    >>> round(trigamma(1.0) * 6 / math.pi**2, 12)
    1.0
    """
    total = 0.0
    while x < 10.0:
        total += 1.0 / (x * x)
        x += 1.0
    r = 1.0 / (x * x)
    series = r * (1 / 6 - r * (1 / 30 - r * (1 / 42 - r * (1 / 30 - r * 5 / 66))))
    return total + (1.0 + 0.5 / x + series) / x
