"""Dense optical flow, kept only where it explains a frame better than one transform does."""

from dataclasses import dataclass

import cv2
import numpy as np

from mssr_stats.frames.align import spline
from mssr_stats.frames.align.pyramids import SMOOTHING, smooth

_PATCH = 8  # pixels on a side of the patches that the flow is fitted to
_SMALLEST = 32  # the side to which a small frame is padded, for the flow's own pyramid
_ALIASING = 0.05  # pixels; aliasing alone looks like a displacement of about this size
_MOIRE = 0.2  # and this share of the finest detail may come back as a coarse pattern


@dataclass(frozen=True)
class LocalMotion:
    """A displacement for each pixel, shape (h, w, 2), and the evidence for it.

    `gain` is the fall in each pixel's log residual variance, and `parameters` each pixel's share
    of the parameters spent. Both are zero where the pixel is left in place.
    """

    shifts: np.ndarray
    gain: np.ndarray
    parameters: np.ndarray


def local_motion(frame: np.ndarray, aligned: np.ndarray) -> LocalMotion:
    """Find shifts d with frame(p) = aligned(p + d), for two grey images of about unit variance.

    The flow is OpenCV's dense inverse search with variational refinement.
    """
    height, width = frame.shape
    low, high = np.percentile(frame[::2, ::2], [0.1, 99.9])
    padding = ((0, max(_SMALLEST - height, 0)), (0, max(_SMALLEST - width, 0)))
    first, second = (
        np.pad(np.rint((image - low) * (255 / max(high - low, 1e-6))).clip(0, 255), padding, "edge")
        for image in (frame, aligned)
    )
    search = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    search.setFinestScale(0)
    search.setPatchSize(_PATCH)
    search.setPatchStride(_PATCH // 2 - 1)
    shifts = search.calc(first.astype(np.uint8), second.astype(np.uint8), None)[:height, :width]  # type: ignore[call-overload]

    target, source = smooth(frame, SMOOTHING), smooth(aligned, SMOOTHING)
    moved = spline.resample(source, spline.pixel_grid(frame.shape) + shifts)
    slope = sum(cv2.Sobel(target, -1, *axis, scale=1 / 8) ** 2 for axis in ((1, 0), (0, 1)))
    floor = _ALIASING**2 * slope + (_MOIRE * (frame - target)) ** 2 + 1e-6
    before, after = (smooth((target - x) ** 2 + floor, _PATCH / 3) for x in (source, moved))
    gain = np.log(before / after)
    used = smooth((gain > 0.4).astype(np.float32), _PATCH / 3)
    used = np.minimum(3 * used, 1)
    return LocalMotion(shifts * used[..., None], gain * used, used * 2 / (2 * _PATCH) ** 2)
