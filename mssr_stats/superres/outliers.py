"""How far each observation is trusted: occlusions, wrong frames and wrong motion lose weight."""

import numpy as np

from mssr_stats.frames import spline
from mssr_stats.frames.alignment import smooth
from mssr_stats.superres.observations import Observations

# Windows in coarse pixels, and the mean square in each that Gaussian noise seldom passes.
WINDOWS = [(0.8, 2.5), (2.5, 1.4)]
POWER = 1.5
FIRST = 0.15


def trust(squares: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """Return weights from 0 to 1, given squared residuals in units of their expected size.

    A weight is 1 while the residuals around a pixel look like noise. Beyond that it falls faster
    than their inverse variance, because neighbouring errors of this kind do not average out.
    """
    excess = np.zeros_like(squares)
    for frame, counted, worst in zip(squares, seen.astype(np.float32), excess, strict=True):
        for window, usual in WINDOWS:
            share = 1.0 if counted.all() else smooth(counted, window) + 1e-6
            np.maximum(worst, smooth(frame * counted, window) / share - usual, out=worst)
    return 1 / (1 + excess) ** np.float32(POWER)


def first_trust(data: Observations, enlarged: np.ndarray) -> tuple[np.ndarray, float]:
    """Return weights and a noise variance from how each frame differs from the reference alone.

    With few observations for each unknown, a fit can absorb an occlusion and leave no residual to
    show for it. So the first weights come from before any fit, and allow for the aliasing that
    grows with the local slope.
    """
    seen = data.weights > 0
    others = seen & (np.arange(len(seen)) != data.reference)[:, None, None]
    if not others.any():
        return np.ones_like(data.weights), 0.0
    values, *slopes = spline.sample_with_gradient(
        spline.coefficients(enlarged), data.fine_positions
    )
    squares = (data.values - values) ** 2 * data.weights
    variance = float(np.median(squares[others])) / 0.455 / 2 + 1e-8  # of a difference of two
    steepness = np.stack([smooth(s, 1.0) for s in slopes[0] ** 2 + slopes[1] ** 2]) * data.scale**2
    expected = 2 * variance + FIRST**2 * steepness * data.weights
    return trust(squares / expected, seen), variance
