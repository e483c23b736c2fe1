"""Iterated back-projection (Keren, Peleg and Brada, 1988)."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy import ndimage

from mssr_stats.superres.classical.settings import DEFAULTS, ClassicalSettings
from mssr_stats.superres.classical.stopping import iterate
from mssr_stats.superres.imaging.observations import Estimate, Observations
from mssr_stats.superres.imaging.operator import LinearMap

POWER_STEPS = 10


def back_projection(
    data: Observations,
    iterations: int | None = None,
    random_state: int = 0,
    settings: ClassicalSettings = DEFAULTS,
) -> Estimate:
    """Simulate the frames, and spread their errors back over the image through the PSF.

        f <- f + c sum_k A_k' (g_k - A_k f)

    where c is inverse to the number of observations near each pixel. Nothing but stopping early
    holds the noise down, so `iterations` is chosen on held-out pixels unless given.
    """
    return iterate(partial(steps, settings=settings), data, iterations, random_state, settings)


def step_sizes(normal: LinearMap, data: Observations) -> np.ndarray:
    """Return, for each pixel, the c that makes the largest eigenvalue of c A'A one."""
    coverage = ndimage.gaussian_filter(normal(np.ones(data.fine_shape, np.float32)), data.scale)
    sizes = 1 / np.maximum(coverage, 0.25 * coverage.max() + 1e-12)
    vector = np.random.default_rng(0).random(data.fine_shape, np.float32)
    for _ in range(POWER_STEPS):
        vector = sizes * normal(vector / (np.linalg.norm(vector) or 1))
    return sizes / (np.linalg.norm(vector) or 1)


def steps(data: Observations, settings: ClassicalSettings = DEFAULTS) -> Iterator[np.ndarray]:
    """Yield the enlarged reference frame, and then the image after each back-projection."""
    operator = data.operator()
    normal, observed = operator.normal(data.weights), operator.adjoint(data.weights * data.values)
    sizes, image = settings.relaxation * step_sizes(normal, data), data.enlarged()
    while True:
        yield image
        image = image + sizes * (observed - normal(image))
