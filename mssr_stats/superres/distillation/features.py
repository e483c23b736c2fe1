"""The picture of a frame that the mixture sees: its local detail, free of units."""

from __future__ import annotations

import cv2
import numpy as np
from scipy import ndimage

FINEST = 0.4  # pixels; finer detail is mostly aliasing, and changes with the sub-pixel shift
COARSEST = 2.5  # pixels; coarser detail is mostly lighting, and ties neighbouring pixels together
FLOOR = 0.02  # the least variance, as a share of the detail's
MAX_POSITIONS = 20_000  # about this many shifts are tried: pixels times sub-pixel phases
MAX_STEPS = 4  # sub-pixel phases along each axis
OPPONENT = np.array([[1, 1, 1], [1, 0, -1], [1, -2, 1]]) / np.sqrt([[3], [2], [6]])


def smooth(images: np.ndarray, sd: float, mode: str = "wrap") -> np.ndarray:
    """Blur the last two axes. Aligned images are cyclic, so the default wraps around."""
    return ndimage.gaussian_filter(images, sd, mode=mode, axes=(-2, -1), truncate=3.0)


class Detail:
    """Turns frames into what the mixture is fitted to: reduced to a working size, then band-passed.

    Colour goes on opponent axes, which are nearer to independent than red, green and blue. An
    ignored pixel repeats the nearest one in view, so that the region attracts no alignment.
    """

    def __init__(self, shape: tuple[int, int], ignore: np.ndarray | None = None) -> None:
        self.factor = min(
            int(np.ceil(np.sqrt(shape[0] * shape[1] / MAX_POSITIONS))), max(min(shape) // 8, 1)
        )
        self.shape = (shape[0] // self.factor, shape[1] // self.factor)
        self.steps = int(np.clip(round(np.sqrt(MAX_POSITIONS / np.prod(self.shape))), 1, MAX_STEPS))
        self._nearest = None
        if ignore is not None:
            hidden = self._reduced(ignore) > 0
            self._nearest = ndimage.distance_transform_edt(
                hidden, return_distances=False, return_indices=True
            )

    def __call__(self, frame: np.ndarray) -> np.ndarray:
        """Return one frame's detail as (n_channels, height, width), in the frame's units."""
        small = self._reduced(frame)
        channels = self._filled(
            small[None] if small.ndim == 2 else np.einsum("dc,hwc->dhw", OPPONENT, small)
        )
        channels = channels - channels[:, :1, :1]  # so that a flat frame has exactly no detail
        return self._filled(
            smooth(channels, FINEST, "nearest") - smooth(channels, COARSEST, "nearest")
        )

    def _reduced(self, frame: np.ndarray) -> np.ndarray:
        whole = frame[: self.shape[0] * self.factor, : self.shape[1] * self.factor].astype(float)
        return cv2.resize(whole, self.shape[::-1], interpolation=cv2.INTER_AREA)

    def _filled(self, channels: np.ndarray) -> np.ndarray:
        return channels if self._nearest is None else channels[:, *self._nearest]
