"""Dense optical flow, kept only where it explains a frame better than one transform does."""

from dataclasses import dataclass

import cv2
import numpy as np

from mssr_stats.frames.align import spline
from mssr_stats.frames.align.pyramids import PYRAMIDS, smooth

_SMALLEST = 32  # the side to which a small frame is padded, for the flow's own pyramid


@dataclass(frozen=True)
class FlowSettings:
    """The constants of registration by optical flow."""

    patch: int = 8  # pixels on a side of the patches that the flow is fitted to
    span: int = 16  # pixels on a side of the square that is charged two parameters
    aliasing: float = 0.05  # pixels: aliasing alone looks like a displacement of this size
    moire: float = 0.2  # share of the finest detail that may come back as a coarse pattern
    least_gain: float = 0.4  # fall in the log residual variance for which a pixel is moved
    trial_frames: int = 2  # on which flow is tried before the others
    agreement: float = 0.8  # correlation of detail needed: flow can bend any picture a little


FLOW = FlowSettings()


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
    search.setPatchSize(FLOW.patch)
    search.setPatchStride(FLOW.patch // 2 - 1)
    shifts = search.calc(first.astype(np.uint8), second.astype(np.uint8), None)[:height, :width]  # type: ignore[call-overload]

    target, source = (smooth(image, PYRAMIDS.smoothing) for image in (frame, aligned))
    moved = spline.resample(source, spline.pixel_grid(frame.shape) + shifts)
    slope = sum(cv2.Sobel(target, -1, *axis, scale=1 / 8) ** 2 for axis in ((1, 0), (0, 1)))
    floor = FLOW.aliasing**2 * slope + (FLOW.moire * (frame - target)) ** 2 + 1e-6
    before, after = (smooth((target - x) ** 2 + floor, FLOW.patch / 3) for x in (source, moved))
    gain = np.log(before / after)
    used = smooth((gain > FLOW.least_gain).astype(np.float32), FLOW.patch / 3)
    used = np.minimum(3 * used, 1)
    return LocalMotion(shifts * used[..., None], gain * used, used * 2 / FLOW.span**2)
