"""Fitted pixel mixtures in the packed form in which kernels score colours against them."""

import numpy as np

from mssr_stats.runtime import kernel
from mssr_stats.video.scene.levels import WHITE

_SAME_COLOUR = 25.0  # a squared Mahalanobis distance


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


@kernel(inline="always")
def _is_blown(image: np.ndarray, row: int, column: int) -> bool:
    """Say whether a channel is saturated, so that the camera only guesses the pixel's colour."""
    return max(image[row, column, 0], image[row, column, 1], image[row, column, 2]) > 0.95 * WHITE


@kernel
def score_frame(
    frame: np.ndarray,
    plate: np.ndarray,
    light: np.ndarray,
    where: np.ndarray,
    components: np.ndarray,
    cell: int,
    tint_share: float,
    factor: float,
    evidence: np.ndarray,
    misfit: np.ndarray,
) -> None:
    """Fill in `evidence` and `misfit`, as `BackgroundModel.score` describes them."""
    height, width, d = frame.shape
    for row in range(height):
        for block in range(components.shape[1]):
            mixture = components[row // cell, block]
            for column in range(block * cell, min(block * cell + cell, width)):
                if where.size and not where[row, column]:
                    continue
                gain = light[row, column] if light.size else 1.0
                top = 255.0 if gain > 1 else np.inf  # more light cannot pass white
                red = frame[row, column, 0] - min(gain * plate[row, column, 0], top)
                if np.isnan(frame[row, column, 0] + plate[row, column, 0]):
                    continue
                green = blue = tint = 0.0
                if d == 3:
                    green = frame[row, column, 1] - min(gain * plate[row, column, 1], top)
                    blue = frame[row, column, 2] - min(gain * plate[row, column, 2], top)
                    tint = (tint_share * (gain - 1) * plate[row, column, 1]) ** 2
                    if _is_blown(frame, row, column) and _is_blown(plate, row, column):
                        tint += (tint_share * WHITE) ** 2
                scores = likeliest(mixture, red, green, blue, factor, tint)
                evidence[row, column], misfit[row, column] = scores[1:]


@kernel
def average_background(
    samples: np.ndarray,
    clean: np.ndarray,
    components: np.ndarray,
    step: float,
    component: np.ndarray,
    image: np.ndarray,
) -> None:
    """Find the component with most clean samples, and move `image` to the mean of those.

    A criterion often splits skewed noise in two, so the clean samples of the other components
    count as well where they lie within the chosen one's reach.
    """
    n_pixels, count, d = samples.shape
    colours, owners, support = np.zeros((count, 3)), np.zeros(count, np.intp), np.zeros(3, np.intp)
    for p in range(n_pixels):
        support[:] = 0
        for t in range(count):
            if clean[p, t]:
                for c in range(d):
                    colours[t, c] = (samples[p, t, c] - image[p, c]) / step
                red, green, blue = colours[t, 0], colours[t, 1], colours[t, 2]
                owners[t] = likeliest(components[p], red, green, blue, 1.0, 0.0)[0]
                support[owners[t]] += 1
        k = component[p] = support.argmax()
        chosen = components[p, k : k + 1]
        total = reds = greens = blues = 0.0
        for t in range(count):
            red, green, blue = colours[t, 0], colours[t, 1], colours[t, 2]
            if clean[p, t] and (
                owners[t] == k or likeliest(chosen, red, green, blue, 1.0, 0.0)[2] < _SAME_COLOUR
            ):
                total, reds, greens, blues = total + 1, reds + red, greens + green, blues + blue
        for c in range(d if total else 0):
            image[p, c] += step * (reds, greens, blues)[c] / total
