"""Masks by the classical methods: a threshold on the difference from a background (eq. 4.1)."""

from collections.abc import Iterator

import cv2
import numpy as np

from mssr_stats.runtime import checkpoint
from mssr_stats.video.background.baselines import Recursive
from mssr_stats.video.background.images import quantile
from mssr_stats.video.background.levels import WHITE
from mssr_stats.video.background.methods import online_model
from mssr_stats.video.background.stauffer_grimson import StaufferGrimson
from mssr_stats.video.segmentation.windows import View, Window

_THRESHOLD = 0.07 * WHITE  # that of Mercimek's Figure 4.3
_NOISE_MULTIPLE = 3.0  # of the frame's median difference
_MEDIAN_FRAMES = 100


class Subtractor:
    """One classical method. An online model lives on from window to window of a steady shot."""

    def __init__(self, method: str, rounding: float, learning_rate: float | None) -> None:
        self.method, self.step, self.learning_rate = method, max(rounding, 1.0), learning_rate
        self.model = self._new_model()
        self.steady = False

    def shares(self, window: Window, view: View) -> Iterator[np.ndarray]:
        """Yield, for each frame of a view, the changed share of every 5 x 5 neighbourhood."""
        canvas = view.canvas
        continues = self.steady and canvas.matrices is None and view.shown[0] == 0
        self.steady = canvas.matrices is None
        if not continues or self.method == "mean":
            self.model = self._new_model()
        background = self._batch_background(window, view)
        for t in view.shown:
            checkpoint()
            frame = canvas.align(window.frames[t], t)
            if isinstance(self.model, StaufferGrimson):
                changed = self.model.update(frame)
            else:
                expected = self.model.update(frame) if background is None else background
                difference = np.maximum.reduce(list(np.abs(frame - expected).transpose(2, 0, 1)))
                noise = np.median(np.fmax(difference[::4, ::4], 0))
                changed = difference > max(_THRESHOLD, _NOISE_MULTIPLE * noise)
            yield cv2.blur(changed.astype(np.float32), (5, 5))

    def _new_model(self) -> Recursive | StaufferGrimson:
        method = "mean" if self.method == "median" else self.method
        return online_model(method, self.step, self.learning_rate)

    def _batch_background(self, window: Window, view: View) -> np.ndarray | None:
        """Return the background of the methods that see all the frames at once."""
        if self.method == "median":
            return quantile(view.samples(window, _MEDIAN_FRAMES), 0.5)
        if self.method == "mean":
            for t in view.known:
                self.model.update(view.canvas.align(window.frames[t], t))
            return self.model.image
        return None
