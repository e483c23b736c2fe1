"""How far each observation is trusted: occlusions, wrong frames and wrong motion lose weight.

A pixel's trust is the usual noise variance over its own. It is 1 while the residuals around the
pixel look like noise, so Gaussian noise costs no efficiency.
"""

import numpy as np

from mssr_stats.frames.align import spline
from mssr_stats.frames.align.pyramids import smooth
from mssr_stats.superres.bayes.settings import BayesSettings
from mssr_stats.superres.imaging.observations import Observations

MEDIAN_SQUARE = 0.455  # of a standard Gaussian


def trust(
    squares: np.ndarray, seen: np.ndarray, settings: BayesSettings, gain: float = 1.0
) -> np.ndarray:
    """Return weights from 0 to 1, given squared residuals in units of their expected size.

    `gain` converts an excess in those units into one in units of the noise variance.
    """
    return 1 / (
        1
        + gain * (_local_mean(squares, seen, settings) - np.float32(settings.usual_square)).clip(0)
    )


def first_trust(
    data: Observations, enlarged: np.ndarray, settings: BayesSettings
) -> tuple[np.ndarray, float]:
    """Return weights and a noise variance from how each frame differs from the reference alone.

    With few observations for each unknown, a fit can absorb an occlusion and leave no residual to
    show for it, so the first weights come from before any fit. Frames of one scene differ by
    aliasing, but hardly at all once smoothed, which makes that the sharper of the two tests.
    """
    seen = data.weights > 0
    others = seen & (np.arange(len(seen)) != data.reference)[:, None, None]
    if not others.any():
        return np.ones_like(data.weights), 0.0
    values, *slopes = spline.sample_with_gradient(
        spline.coefficients(enlarged), data.fine_positions
    )
    differences = (data.values - values) * np.sqrt(data.weights)
    steepness = (
        _local_mean(slopes[0] ** 2 + slopes[1] ** 2, seen, settings) * data.weights * data.scale**2
    )
    weights, variances = np.ones_like(data.weights), []
    for gaps, aliasing in (
        (differences, settings.aliasing_shift),
        (_local_mean(differences, seen, settings), settings.smoothed_aliasing_shift),
    ):
        squares = gaps**2
        variances.append(
            float(np.median(squares[others][:: 1 + others.size // 20_000])) / MEDIAN_SQUARE
        )
        expected = variances[-1] + 1e-8 + aliasing**2 * steepness
        np.minimum(weights, trust(squares / expected, seen, settings), out=weights)
    return weights, variances[0] / 2  # a difference holds the noise of two frames


def _local_mean(values: np.ndarray, seen: np.ndarray, settings: BayesSettings) -> np.ndarray:
    """Average each frame over a small window, counting only the pixels that are seen."""
    means = np.empty_like(values)
    for frame, counted, mean in zip(values, seen.astype(np.float32), means, strict=True):
        np.divide(
            smooth(frame * counted, settings.outlier_window),
            smooth(counted, settings.outlier_window) + 1e-6,
            out=mean,
        )
    return means
