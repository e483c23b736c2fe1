"""The picture of a frame that the mixture sees: its local detail, free of units."""

from __future__ import annotations

import cv2
import numpy as np
from scipy import ndimage

from mssr_stats.superres.burst import OPPONENT

FINEST = 0.4  # pixels; finer detail is mostly aliasing, and changes with the sub-pixel shift
COARSEST = 2.5  # pixels; coarser detail is mostly lighting, and ties neighbouring pixels together
FLOOR = 0.02  # the least variance, as a share of the detail's
MAX_POSITIONS = 20_000  # about this many shifts are tried: pixels times sub-pixel phases
MAX_STEPS = 4  # sub-pixel phases along each axis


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
        self.steps = int(np.clip(np.sqrt(1.25 * MAX_POSITIONS / np.prod(self.shape)), 1, MAX_STEPS))
        self._nearest = None
        if ignore is not None:
            hidden = self._reduced(ignore) > 0
            self._nearest = ndimage.distance_transform_edt(
                hidden, return_distances=False, return_indices=True
            )

    def levels(self, frame: np.ndarray) -> np.ndarray:
        """Return one frame at the working size, as (n_channels, height, width)."""
        small = self._reduced(frame)
        return self._filled(
            small[None] if small.ndim == 2 else np.einsum("dc,hwc->dhw", OPPONENT, small)
        )

    def band_pass(self, levels: np.ndarray) -> np.ndarray:
        """Return the detail of one frame's levels, or of several."""
        levels = levels - levels[..., :1, :1]  # so that a flat frame has exactly no detail
        return self._filled(smooth(levels, FINEST, "nearest") - smooth(levels, COARSEST, "nearest"))

    def __call__(self, frame: np.ndarray) -> np.ndarray:
        """Return one frame's detail, in the frame's units."""
        return self.band_pass(self.levels(frame))

    def _reduced(self, frame: np.ndarray) -> np.ndarray:
        whole = frame[: self.shape[0] * self.factor, : self.shape[1] * self.factor].astype(float)
        return cv2.resize(whole, self.shape[::-1], interpolation=cv2.INTER_AREA)

    def _filled(self, channels: np.ndarray) -> np.ndarray:
        return channels if self._nearest is None else channels[..., *self._nearest]
