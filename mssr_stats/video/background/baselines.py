"""The classical backgrounds that are updated frame by frame (Mercimek 2013, 4.1 and 4.2).

Frames are float arrays (H, W, channels), in which NaN marks a missing pixel.
"""

import numpy as np


class Recursive:
    """A background that starts from each pixel's first value, and then follows `_next`.

    This one keeps the first frame (eq. 4.1). `step` is the recording step, in the frames' units.
    """

    def __init__(self, step: float, learning_rate: float | None = None) -> None:
        self.step = step
        self.rate = 0.05 if learning_rate is None else learning_rate
        self.image = np.empty(0)

    def update(self, frame: np.ndarray) -> np.ndarray:
        """Learn from a frame, and return the background that was expected for it."""
        expected = np.where(np.isnan(self.image), frame, self.image) if self.image.size else frame
        self.image = np.where(np.isnan(frame), expected, self._next(expected, frame))
        return expected

    def _next(self, background: np.ndarray, frame: np.ndarray) -> np.ndarray:
        return background


class PreviousFrame(Recursive):
    """b = the frame before (eq. 4.2)."""

    def _next(self, background: np.ndarray, frame: np.ndarray) -> np.ndarray:
        return frame


class RunningAverage(Recursive):
    """b <- rate * frame + (1 - rate) * b (eq. 4.3)."""

    def _next(self, background: np.ndarray, frame: np.ndarray) -> np.ndarray:
        return background + self.rate * (frame - background)


class ApproximateMedian(Recursive):
    """b moves one step towards the frame (McFarlane and Schofield's rule)."""

    def _next(self, background: np.ndarray, frame: np.ndarray) -> np.ndarray:
        return background + (frame - background).clip(-self.step, self.step)


class Mean(Recursive):
    """b = the mean of the frames so far."""

    count: np.ndarray | int = 0

    def _next(self, background: np.ndarray, frame: np.ndarray) -> np.ndarray:
        self.count = self.count + ~np.isnan(frame)
        return background + (frame - background) / np.maximum(self.count, 1).astype(frame.dtype)
