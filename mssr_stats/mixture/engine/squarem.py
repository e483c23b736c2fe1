"""Varadhan and Roland's (2008) SQUAREM, which speeds up EM that crawls.

Two EM steps give a direction and its curvature, along which the fit jumps. The caller keeps the
jump only if it gains likelihood.
"""

import math

import numpy as np

from mssr_stats.runtime import subroutine


@subroutine
def extrapolate(points: np.ndarray, reach: float, farthest: float) -> float:
    """Write into the fourth row of `points` the jump from the first three; return its length.

    The length, in EM steps, is at most `reach`, and at that many first steps no number would move
    more than `farthest`. Infinite numbers stay.
    """
    moved, bent, widest = 0.0, 1e-300, 1e-300
    for j in range(points.shape[1]):
        if math.isfinite(points[0, j]):
            moved += (points[1, j] - points[0, j]) ** 2
            bent += (points[2, j] - 2 * points[1, j] + points[0, j]) ** 2
            widest = max(widest, abs(points[1, j] - points[0, j]))
    length = max(min(math.sqrt(moved / bent), reach, farthest / widest), 1.0)
    for j in range(points.shape[1]):
        first, second = points[1, j] - points[0, j], points[2, j] - 2 * points[1, j] + points[0, j]
        jump = length * (2 * first + length * second) if math.isfinite(points[0, j]) else 0.0
        points[3, j] = points[0, j] + jump
    return length


@subroutine
def next_reach(reach: float, length: float, gained: bool) -> float:
    """Return the next jump's limit: further after a full one that gained, shorter after a loss."""
    if not gained:
        return max(length / 4, 1.0)
    return 4 * reach if length == reach else reach
