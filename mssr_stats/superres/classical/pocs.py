"""Projection onto convex sets (Patti, Sezan and Tekalp, 1997)."""

from collections.abc import Iterator
from functools import partial
from itertools import product

import numpy as np

from mssr_stats.superres.classical.back_projection import steps as back_projection_steps
from mssr_stats.superres.classical.settings import DEFAULTS, ClassicalSettings
from mssr_stats.superres.classical.stopping import HoldOut, iterate
from mssr_stats.superres.imaging.observations import Estimate, Observations
from mssr_stats.superres.imaging.operator import ImagingOperator


def pocs(
    data: Observations,
    bound: float = 1.0,
    iterations: int | None = None,
    random_state: int = 0,
    settings: ClassicalSettings = DEFAULTS,
) -> Estimate:
    """Project in turn on one convex set for each observed pixel, and on an amplitude range.

    A pixel's set holds the images that predict it within d. With h its row of the imaging
    operator and r its residual, the projection is

        f <- f + h sign(r) max(|r| - d, 0) / |h|^2

    d is `bound` times the noise, which is estimated from the error of back-projection on
    held-out pixels. `iterations`, the sweeps over all sets, is chosen on them too unless given.
    """
    if not 0 <= bound < np.inf:
        raise ValueError(
            f"bound counts standard deviations of the noise, from 0 upwards; got {bound}."
        )
    _, error = HoldOut.of(data, data.psf, random_state, settings).best_step(back_projection_steps)
    found = iterate(
        partial(_sweeps, settings, bound * error * (np.pi / 2) ** 0.5),
        data,
        iterations,
        random_state,
        settings,
    )
    return Estimate(found.image, details={"Bound (noise units)": float(bound), **found.details})


def _sweeps(
    settings: ClassicalSettings, tolerance: float, data: Observations
) -> Iterator[np.ndarray]:
    """Pixels whose blurs do not overlap have independent projections, so they are made together."""
    stride = int(np.clip(np.ceil(4 * data.psf), 1, settings.most_stride))
    groups = []
    for row, column, frame in product(range(stride), range(stride), range(len(data.values))):
        part = np.s_[frame : frame + 1, row::stride, column::stride]
        if (seen := data.weights[part]).any():
            camera = ImagingOperator(data.positions[part], data.shape, data.scale, data.psf)
            norms = camera.forward(camera.adjoint(seen))
            groups.append(
                (camera, data.values[part], seen / np.maximum(norms, np.median(norms[seen > 0])))
            )
    observed = data.values[data.weights > 0]
    room = settings.headroom * np.ptp(observed)
    image = data.enlarged()
    while True:
        yield image
        for camera, values, inverse_norms in groups:
            residuals = values - camera.forward(image)
            image = image + camera.adjoint(
                (residuals - residuals.clip(-tolerance, tolerance)) * inverse_norms
            )
        image = image.clip(observed.min() - room, observed.max() + room)
