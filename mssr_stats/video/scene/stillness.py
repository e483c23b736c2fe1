"""How much each part of each frame stirs, which is the evidence that a mixture throws away."""

from itertools import pairwise

import cv2
import numpy as np

from mssr_stats.video.scene.images import brightness, quantile

_POOL = (5, 5)
_KEPT = 0.9  # correlation of two frames between which only the light has changed
_REPEAT = 0.15  # of the steps around it: a smaller step is a repeated frame, not stillness


def find_steps(frames: np.ndarray, rounding: float) -> tuple[np.ndarray, float]:
    """Return the change (T - 1, h, w) from each frame to the next, and that of noise alone.

    `frames` (T, h, w, channels) are aligned and in levels, with recording step `rounding`. The
    change is averaged over a few pixels. A change of exposure does not count.

    >>> frames = np.full((3, 9, 30, 1), 100, np.float32)
    >>> frames[1, :, :8] = 200
    >>> find_steps(frames, 1)[0][:, 4, [2, 25]].round().tolist()
    [[100.0, 0.0], [100.0, 0.0]]
    """
    steps = np.zeros((max(len(frames) - 1, 1), *frames.shape[1:3]), np.float32)
    for t, (before, after) in enumerate(pairwise(frames)):
        steps[t] = _step(before, after)
    sizes = steps.mean(axis=(1, 2))
    around = cv2.dilate(sizes[:, None], np.ones((5, 1), np.uint8))[:, 0]
    if np.mean(repeated := sizes < _REPEAT * around) > 0.15:  # too many to be chance
        real = np.flatnonzero(~repeated)
        steps = steps[real[np.searchsorted(real, np.arange(len(steps))).clip(max=len(real) - 1)]]
    return steps, max(float(np.quantile(quantile(steps[:, ::4, ::4], 0.02), 0.3)), rounding, 1.0)


def light_steps(frames: np.ndarray) -> np.ndarray:
    """Return the change of brightness, from each frame to the next, that most pixels share."""
    if len(frames) < 2:
        return np.zeros(0)
    pictures = np.nan_to_num(brightness(frames[:, ::4, ::4])).reshape(len(frames), -1)
    low, high = np.quantile(np.diff(pictures, axis=0), [0.35, 0.65], axis=1)
    # Light keeps the picture. Objects that sweep over most of it do not.
    pictures = pictures - pictures.mean(axis=1, keepdims=True)
    pictures /= np.linalg.norm(pictures, axis=1, keepdims=True) + 1e-6
    return np.maximum(low, -high).clip(0) * ((pictures[1:] * pictures[:-1]).sum(axis=1) > _KEPT)


def stir_of(steps: np.ndarray) -> np.ndarray:
    """Return each sample's step from the frame before or to the frame after, whichever is less."""
    return np.concatenate([steps[:1], np.minimum(steps[:-1], steps[1:]), steps[-1:]])


def _step(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    before, after = before.astype(np.float32), after.astype(np.float32)
    ratios = (after[::6, ::6] + 4) / (np.abs(before[::6, ::6]) + 4)
    ratios = ratios[np.isfinite(ratios)]
    gain = float(np.median(ratios)) if len(ratios) else 1.0
    plain, exposed = (
        cv2.blur(np.fmax(brightness(np.abs(after - g * before)), 0), _POOL) for g in (1.0, gain)
    )
    return np.minimum(plain, exposed) if 0.2 < gain < 5 else plain
