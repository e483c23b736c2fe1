"""Masks by the classical methods: a threshold on the difference from a background (eq. 4.1)."""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from mssr_stats.runtime import checkpoint
from mssr_stats.video.background.baselines import Recursive
from mssr_stats.video.background.methods import ONLINE
from mssr_stats.video.background.stauffer_grimson import StaufferGrimson
from mssr_stats.video.scene.images import quantile
from mssr_stats.video.scene.levels import WHITE, spread
from mssr_stats.video.scene.windows import View, Window


@dataclass(frozen=True)
class SubtractionSettings:
    """The constants of `Subtractor`."""

    threshold: float = 0.07  # share of the range of brightness, as in Mercimek's Figure 4.3
    noise_multiple: float = 3.0  # of the frame's median difference, if that is more
    median_frames: int = 100  # from which the median background is taken
    majority: int = 5  # pixels across the square whose majority decides


class Subtractor:
    """One classical method. An online model lives on from window to window of a steady shot."""

    settings = SubtractionSettings()

    def __init__(self, method: str, rounding: float, learning_rate: float | None) -> None:
        self.method, self.step, self.learning_rate = method, max(rounding, 1.0), learning_rate
        self.model = self._new_model()
        self.steady = False

    def shares(self, window: Window, view: View, sensitivity: float) -> Iterator[np.ndarray]:
        """Yield, for each frame of a view, the changed share of every pixel's neighbourhood."""
        canvas, settings = view.canvas, self.settings
        continues = self.steady and canvas.matrices is None and view.shown[0] == 0
        self.steady = canvas.matrices is None
        if not continues or self.method == "mean":
            self.model = self._new_model()
        background = self._batch_background(window, view)
        for t in view.shown:
            checkpoint()
            frame = canvas.align(window[t], t)
            if isinstance(self.model, StaufferGrimson):
                changed = self.model.update(frame, sensitivity)
            else:
                expected = self.model.update(frame) if background is None else background
                difference = np.maximum.reduce(list(np.abs(frame - expected).transpose(2, 0, 1)))
                noise = np.median(np.fmax(difference[::4, ::4], 0))
                changed = sensitivity * difference > max(
                    settings.threshold * WHITE, settings.noise_multiple * noise
                )
            yield cv2.blur(changed.astype(np.float32), (settings.majority,) * 2)

    def _new_model(self) -> Recursive | StaufferGrimson:
        method = "mean" if self.method == "median" else self.method
        return ONLINE[method](self.step, self.learning_rate)

    def _batch_background(self, window: Window, view: View) -> np.ndarray | None:
        """Return the background of the methods that see all the frames at once."""
        if self.method == "median":
            chosen = view.known[spread(len(view.known), self.settings.median_frames)]
            return quantile(view.stack(window, chosen), 0.5)
        if self.method == "mean":
            for t in view.known:
                self.model.update(view.canvas.align(window[t], t))
            return self.model.image
        return None
