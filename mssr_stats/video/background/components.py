"""Fitted pixel mixtures in the packed form in which kernels score colours against them."""

import numpy as np

from mssr_stats.runtime import kernel


def pack(weights: np.ndarray, means: np.ndarray, covariances: np.ndarray) -> np.ndarray:
    """Return an array (..., components, 11) of 1 + 1 + 3 + 6 numbers for each component.

    They are the cost -log(weight * peak density), infinite for an absent component; the least
    variance of a channel given the others; the mean; and the lower triangle of the precision.
    Grey mixtures are padded with zeros.
    """
    d, used = means.shape[-1], weights > 0
    precision = np.linalg.inv(covariances[used].astype(float))
    rows, columns = np.tril_indices(d)
    present = np.zeros((len(precision), 11), np.float32)
    present[:, 0] = -np.log(weights[used] * np.sqrt(np.linalg.det(precision / (2 * np.pi))))
    present[:, 1] = 1 / precision.diagonal(axis1=1, axis2=2).max(axis=1)
    present[:, 2 : 2 + d] = means[used]
    present[:, 5 : 5 + len(rows)] = precision[:, rows, columns]
    packed = np.full((*weights.shape, 11), np.inf, np.float32)
    packed[used] = present
    return packed


@kernel(inline="always")
def likeliest(
    mixture: np.ndarray, red: float, green: float, blue: float, factor: float, extra: float
) -> tuple[int, float, float]:
    """Return a colour's likeliest component, its cost, and its squared Mahalanobis distance.

    The distance is for `factor` times the component's variance, plus `extra`.
    """
    chosen, best, nearest = 0, np.inf, 0.0
    for k in range(len(mixture)):
        if mixture[k, 0] == np.inf:
            break
        x, y, z = red - mixture[k, 2], green - mixture[k, 3], blue - mixture[k, 4]
        distance = (
            x * (mixture[k, 5] * x + 2 * (mixture[k, 6] * y + mixture[k, 8] * z))
            + y * (mixture[k, 7] * y + 2 * mixture[k, 9] * z)
            + z * mixture[k, 10] * z
        ) * (mixture[k, 1] / (factor * mixture[k, 1] + extra))
        if mixture[k, 0] + distance / 2 < best:
            chosen, best, nearest = k, mixture[k, 0] + distance / 2, distance
    return chosen, best, nearest
