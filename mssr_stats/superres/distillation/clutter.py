"""The noise of a target's pixels, learnt from the residuals of its reconstruction."""

import numpy as np
from scipy import ndimage

from mssr_stats.frames.align.registration import Registration
from mssr_stats.superres.distillation.settings import DistillSettings

SPLIT = 2  # cells to a coarse pixel, in which the frames' residuals are pooled
NEIGHBOURS = np.array([[0, 1, 0], [1, 0, 1], [0, 1, 0]])[None, :, :, None] / 4


def residual_noise(
    residuals: np.ndarray, removed: np.ndarray, motion: Registration, settings: DistillSettings
) -> tuple[np.ndarray, np.ndarray]:
    """Return each observation's variance, and the clutter to take off it for the next fit.

    `residuals` (T, h, w[, 3]; NaN where unused) come from frames less the clutter `removed`. The
    variance is the mean squared residual of all frames at that place of the target. Clutter is
    smoother than sensor noise, so a pixel's four neighbours predict a part of its residual, by a
    local regression. Taking that part off and refitting tends to generalised least squares.
    """
    count, height, width = residuals.shape[:3]
    full = (residuals + removed).reshape(count, height, width, -1)
    used = np.isfinite(full[..., 0])
    full = np.nan_to_num(full)
    places = np.array([motion.positions(t, (0, 0, width, height)) for t in range(count)])
    x, y = np.moveaxis(
        np.clip(np.rint(SPLIT * places), 0, (SPLIT * width - 1, SPLIT * height - 1)).astype(int),
        -1,
        0,
    )
    cells = y * SPLIT * width + x

    def pooled(values: np.ndarray, sd: float) -> np.ndarray:
        sums = np.bincount(cells[used], values[used].mean(axis=1), SPLIT**2 * height * width)
        return ndimage.gaussian_filter(sums.reshape(SPLIT * height, -1), SPLIT * sd).ravel()[cells]

    overall = np.mean(full[used] ** 2) or 1.0
    variances = (pooled(full**2, settings.residual_pooling) + settings.prior_count * overall) / (
        pooled(np.ones_like(full), settings.residual_pooling) + settings.prior_count
    )
    spread = np.sqrt(variances)[..., None]
    scores = full / spread
    around = ndimage.convolve(scores, NEIGHBOURS, mode="constant")
    slope = np.clip(
        pooled(scores * around, 1.0) / (pooled(around**2, 1.0) + settings.prior_count), 0, 1
    )
    clutter = (spread * slope[..., None] * around * used[..., None]).reshape(removed.shape)
    return variances, removed + settings.damping * (clutter - removed)
