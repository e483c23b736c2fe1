"""Band-limited extrapolation, after Papoulis and Gerchberg."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy import fft

from mssr_stats.superres.classical.samples import merged
from mssr_stats.superres.classical.settings import DEFAULTS, ClassicalSettings
from mssr_stats.superres.classical.stopping import HoldOut, check_iterations, iterate
from mssr_stats.superres.imaging.observations import Estimate, Observations

SPLIT = 7  # cells to a coarse pixel; an odd number puts the reference's pixels on cell centres


def papoulis_gerchberg(
    data: Observations,
    bandwidth: float | None = None,
    iterations: int | None = None,
    random_state: int = 0,
    settings: ClassicalSettings = DEFAULTS,
) -> Estimate:
    """Project in turn on the images that hold the known pixels and on the band-limited images.

    The known pixels lie on a grid finer than the output's, so that rounding their positions
    costs little. `bandwidth`, a multiple of the frames' Nyquist frequency, and `iterations` are
    chosen on held-out pixels unless given. The blur is not undone.
    """
    check_iterations(iterations)
    if bandwidth is not None and not 0 < bandwidth <= min(data.scale, SPLIT):
        raise ValueError(
            f"bandwidth must be above 0 and at most {min(data.scale, SPLIT)}; got {bandwidth}."
        )
    if bandwidth is None or iterations is None:
        held = HoldOut.of(data, 0.0, random_state, settings)
        widths = [bandwidth] if bandwidth else [b for b in settings.bandwidths if b <= data.scale]
        trials = {width: held.best_step(partial(_projections, width)) for width in widths}
        bandwidth = min(trials, key=lambda width: trials[width][1])
        iterations = trials[bandwidth][0] if iterations is None else iterations
    found = iterate(partial(_projections, bandwidth), data, iterations, random_state, settings)
    return Estimate(found.image, details={"Bandwidth": float(bandwidth), **found.details})


def _projections(bandwidth: float, data: Observations) -> Iterator[np.ndarray]:
    cells, _, known = merged(data, SPLIT)
    band = tuple(slice(int(np.ceil(bandwidth * size))) for size in data.shape)
    height, width = (SPLIT * size for size in data.shape)
    spectrum = fft.dctn(data.enlarged(), norm="forward")[band]
    while True:
        yield fft.idctn(spectrum, s=data.fine_shape, norm="forward")
        # One axis at a time, so that the rows outside the band are never transformed.
        grid = fft.idct(
            fft.idct(spectrum, n=height, axis=0, norm="forward"), n=width, norm="forward"
        )
        grid.reshape(-1)[cells] = known
        spectrum = fft.dct(fft.dct(grid, norm="forward")[:, band[1]], axis=0, norm="forward")[
            band[0]
        ]
