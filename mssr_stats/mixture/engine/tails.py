"""The t density, as a function of a row's squared Mahalanobis distance.

With v degrees of freedom, p observed variables and distance D, it is the Gaussian's constant times

    Gamma((v + p) / 2) / (Gamma(v / 2) (v / 2)^(p / 2)) (1 + D / v)^(-(v + p) / 2).

These functions serve the vectors of kernels and NumPy's arrays alike.
"""

from typing import Any

import numpy as np

from mssr_stats.runtime import subroutine

FEWEST_DOF, FIRST_DOF, MOST_DOF = 1.0, 10.0, 1000.0
"""The degrees of freedom lie between Cauchy's tails and ones that are as good as Gaussian."""

_SHIFT = 8  # Stirling's series are exact to 11 digits from here


@subroutine
def _log_gamma(x: Any) -> tuple[Any, Any, Any]:
    """Return log Gamma, less a constant, and its first two derivatives."""
    product, first, second = x, 1.0 / x, 1.0 / (x * x)
    for step in range(1, _SHIFT):
        inverse = 1.0 / (x + step)
        product, first, second = product * (x + step), first + inverse, second + inverse * inverse
    z = x + _SHIFT
    r, log_z = 1.0 / (z * z), np.log(z)
    value = (z - 0.5) * log_z - z + (1 / 12 - r * (1 / 360 - r * (1 / 1260 - r / 1680))) / z
    slope = log_z - 0.5 / z - r * (1 / 12 - r * (1 / 120 - r * (1 / 252 - r / 240)))
    bend = (1.0 + 0.5 / z + r * (1 / 6 - r * (1 / 30 - r * (1 / 42 - r / 30)))) / z
    return value - np.log(product), slope - first, bend + second


@subroutine
def gamma_terms(dof: Any, n_seen: Any) -> tuple[Any, Any, Any]:
    """Return what `tail_terms` needs of the Gamma function, which is the same for most rows."""
    upper, lower = _log_gamma(0.5 * (dof + n_seen)), _log_gamma(0.5 * dof)
    constant = upper[0] - lower[0] - 0.5 * n_seen * np.log(0.5 * dof)
    return constant, upper[1] - lower[1], 0.5 * (upper[2] - lower[2])


@subroutine
def tail_terms(distance: Any, dof: Any, n_seen: Any, gammas: Any) -> tuple[Any, Any, Any, Any]:
    """Return a row's log density, less the Gaussian's constant, and its weight in the M-step.

    The other two results are the log density's first and second derivative by log(dof).
    """
    inverse = 1.0 / (dof + distance)
    fall, weight = np.log(1.0 + distance / dof), (dof + n_seen) * inverse
    slope = 0.5 * dof * (gammas[1] - fall + 1.0 - weight)
    bend = 0.5 * dof * (dof * gammas[2] + (distance - dof * (1.0 - weight)) * inverse) + slope
    return gammas[0] - 0.5 * (dof + n_seen) * fall, weight, slope, bend
