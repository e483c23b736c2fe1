"""A quasi-Newton search within bounds, which starts from the Fisher information.

Parameters of a variogram differ a thousandfold in how well the data determine them. A search that
has to learn this takes five times as many steps, and stops early in the flat directions.
"""

from collections.abc import Callable

import numpy as np

_MOST_STEPS = 100
_LONGEST_STEP = 1.5  # in the logarithm of a range or a sill
_REFRESH = 8  # steps after which the curvature is computed anew


def descend(
    objective: Callable[[np.ndarray], tuple[float, np.ndarray]],
    curvature: Callable[[np.ndarray], np.ndarray],
    start: np.ndarray,
    bounds: np.ndarray,
    tolerance: float,
) -> tuple[np.ndarray, float]:
    """Return the local minimum below `start` and its value, when less than `tolerance` is left.

    `objective` gives a value and its gradient, and `curvature` the expected second derivatives.

    >>> bowl = lambda x: ((x - 3) @ (x - 3), 2 * (x - 3))
    >>> box = np.array([[0.0, 2.0], [0.0, 9.0]])
    >>> descend(bowl, lambda x: 2 * np.eye(2), np.zeros(2), box, 1e-12)[0].round(5)
    array([2., 3.])
    """
    low, high = bounds.T
    here = np.clip(start, low, high)
    (value, gradient), age, reach = objective(here), 0, _LONGEST_STEP
    for _ in range(_MOST_STEPS):
        free = np.where(gradient > 0, here > low, here < high) & (low < high)
        if not gradient[free].any():
            break
        if age % _REFRESH == 0:
            hessian = curvature(here)
        step, age = np.zeros(len(here)), age + 1
        step[free] = _step(hessian[np.ix_(free, free)], gradient[free], reach)
        if -gradient @ step / 2 < tolerance:
            break
        step = np.clip(here + step, low, high) - here
        new_value, new_gradient = objective(here + step)
        change, pull = new_gradient - gradient, hessian @ step
        if change @ step > 0.05 * (pull @ step) > 0 and new_gradient.any():  # the BFGS update
            hessian = hessian + np.outer(change, change) / (change @ step)
            hessian -= np.outer(pull, pull) / (pull @ step)
        elif new_value < value:  # it is flatter here than expected
            hessian = hessian - 0.8 * np.outer(pull, pull) / max(pull @ step, 1e-300)
        if new_value < value:
            here, value, gradient = here + step, new_value, new_gradient
            reach = min(2 * reach, _LONGEST_STEP)
        else:
            reach = min(reach, float(np.linalg.norm(step)) or reach) / 3
    return here, value


def _step(hessian: np.ndarray, gradient: np.ndarray, reach: float) -> np.ndarray:
    """Return the Newton step, damped until it is no longer than `reach`."""
    values, axes = np.linalg.eigh(hessian)
    values, along, damping = (
        np.maximum(values, 1e-12 * abs(values[-1]) + 1e-12),
        axes.T @ gradient,
        0.0,
    )
    for _ in range(20):
        step = along / (values + damping)
        if (length := np.linalg.norm(step)) <= 1.01 * reach:
            break
        damping += (length / reach - 1) * length**2 / np.sum(step**2 / (values + damping))
    return -axes @ step
