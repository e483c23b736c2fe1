"""Robust super-resolution (Zomet, Rav-Acha and Peleg, 2001)."""

from collections.abc import Iterator

import numpy as np
from scipy import ndimage

from mssr_stats.runtime import require_memory
from mssr_stats.superres.classical.back_projection import step_sizes
from mssr_stats.superres.classical.settings import DEFAULTS, ClassicalSettings
from mssr_stats.superres.classical.stopping import iterate
from mssr_stats.superres.imaging.observations import Estimate, Observations


def robust(
    data: Observations,
    iterations: int | None = None,
    random_state: int = 0,
    settings: ClassicalSettings = DEFAULTS,
) -> Estimate:
    """Back-project with the median of the frames' errors in place of their sum.

        f <- f + c median_k A_k' (g_k - A_k f)

    At each pixel the median is over the frames that see it, so what a minority of them shows is
    ignored. `iterations` is chosen on held-out pixels unless given.
    """
    count = len(data.values)
    require_memory(
        6 * count * data.fine_shape[0] * data.fine_shape[1],
        f"The median of {count:,} frames",
        "Choose fewer frames.",
    )
    return iterate(_steps, data, iterations, random_state, settings)


def _steps(data: Observations) -> Iterator[np.ndarray]:
    operator = data.operator()
    cameras = [operator.frame(index) for index in range(len(data.values))]
    blind = np.array(
        [
            ndimage.uniform_filter(camera.adjoint(weights[None]), 2 * data.scale + 1)
            < 0.25 / data.scale**2
            for camera, weights in zip(cameras, data.weights, strict=True)
        ]
    )
    seeing = np.count_nonzero(~blind, axis=0)[None]
    middle = np.maximum(np.concatenate([(seeing - 1) // 2, seeing // 2]), 0)
    # A median can be any one frame's error, so the step is one that is safe for a single frame.
    size = step_sizes(cameras[data.reference].normal(np.ones_like(data.weights[:1])), data).min()
    image, errors = data.enlarged(), np.empty(blind.shape, np.float32)
    while True:
        yield image
        residuals = data.weights * (data.values - operator.forward(image))
        for error, camera, residual in zip(errors, cameras, residuals, strict=True):
            error[:] = camera.adjoint(residual[None])
        errors[blind] = np.inf
        errors.sort(axis=0)
        median = np.take_along_axis(errors, middle, axis=0).mean(axis=0)
        image = image + size * np.where(seeing[0] > 0, median, 0)
