"""The truncated normal distribution, for kernels that work on the vector type."""

import math
from typing import Any

from numba.extending import register_jitable

from mssr_stats.runtime.lanes import absolute, exp, maximum, minimum, where

HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)
FAR = 1e60
"""Stands for an infinite bound, and can be cubed."""


@register_jitable
def _mills(t: Any) -> Any:
    """Return Mills's ratio (1 - Phi(x)) / phi(x) for x >= 0, from t = 4 / (4 + x).

    The polynomial is a least-squares fit on Chebyshev's nodes, good to a relative 1e-9.
    """
    square = t * t
    even = -0.0038982371385291727 * square + 0.0892822541930758
    odd = -0.00421603709502431 * square - 0.21178736636007495
    even, odd = even * square + 0.17681886923323062, odd * square - 0.08716354096703552
    even, odd = even * square + 0.09696190846334557, odd * square + 0.09943501496680736
    even, odd = even * square + 0.1604876917270877, odd * square + 0.20301383771759016
    even, odd = even * square + 0.23437982208854027, odd * square + 0.24999991910381142
    return t * (even * square + 0.2500000002214823 + odd * t)


@register_jitable
def truncated(lower: Any, upper: Any) -> tuple[Any, Any, Any, Any, Any]:
    """Describe a standard normal between two bounds, which may be infinite or far in a tail.

    Returns m and s, such that the interval's probability is m exp(s); and the mean, the variance
    and the third central moment within it.
    """
    lower, upper = maximum(lower, -FAR), minimum(upper, FAR)
    mirrored = lower + upper < 0.0  # so that b is the further from 0
    a, b = where(mirrored, 0.0 - upper, lower), where(mirrored, 0.0 - lower, upper)
    near, far = 4.0 + absolute(a), 4.0 + b
    both = 4.0 / (near * far)
    ratio_a, ratio_b = _mills(both * far), _mills(both * near)
    log_phi, straddles = -0.5 * a * a - HALF_LOG_2PI, a < 0.0
    phi_a = where(straddles, exp(log_phi), 1.0)  # in a tail, everything is in units of phi(a)
    phi_b = phi_a * exp(0.5 * (a - b) * (a + b))
    mass = maximum(where(straddles, 1.0 - phi_a * ratio_a, ratio_a) - phi_b * ratio_b, 1e-30)
    inverse = 1.0 / mass
    mean = (phi_a - phi_b) * inverse
    square = 1.0 + (a * phi_a - b * phi_b) * inverse
    cube = 2.0 * mean + (a * a * phi_a - b * b * phi_b) * inverse
    variance = minimum(maximum(square - mean * mean, 0.0), 1.0)
    third, sign = cube - mean * (3.0 * square - 2.0 * mean * mean), where(mirrored, -1.0, 1.0)
    return mass, where(straddles, 0.0, log_phi), sign * mean, variance, sign * third
