"""The picture of a frame that the mixture sees: its local detail, free of units."""

import cv2
import numpy as np
from scipy import ndimage

from mssr_stats.superres.distillation.settings import DistillSettings
from mssr_stats.superres.imaging.burst import OPPONENT


def smooth(images: np.ndarray, sd: float, mode: str = "wrap") -> np.ndarray:
    """Blur the last two axes. Aligned images are cyclic, so the default wraps around."""
    return ndimage.gaussian_filter(images, sd, mode=mode, axes=(-2, -1), truncate=3.0)


class BandPass:
    """Turns frames into what the mixture is fitted to: reduced to a working size, then band-passed.

    Colour goes on opponent axes, which are nearer to independent than red, green and blue. An
    ignored pixel repeats the nearest one in view, so that the region attracts no alignment.
    """

    def __init__(
        self, shape: tuple[int, int], ignore: np.ndarray | None, settings: DistillSettings
    ) -> None:
        self.settings = settings
        self.factor = min(
            int(np.ceil(np.sqrt(shape[0] * shape[1] / self.settings.most_shifts))),
            max(min(shape) // 8, 1),
        )
        self.shape = (shape[0] // self.factor, shape[1] // self.factor)
        self.steps = int(
            np.clip(
                np.sqrt(1.25 * self.settings.most_shifts / np.prod(self.shape)),
                1,
                self.settings.most_phases,
            )
        )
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
        return self._filled(
            smooth(levels, self.settings.finest, "nearest")
            - smooth(levels, self.settings.coarsest, "nearest")
        )

    def __call__(self, frame: np.ndarray) -> np.ndarray:
        """Return one frame's detail, in the frame's units."""
        return self.band_pass(self.levels(frame))

    def _reduced(self, frame: np.ndarray) -> np.ndarray:
        whole = frame[: self.shape[0] * self.factor, : self.shape[1] * self.factor].astype(float)
        return cv2.resize(whole, self.shape[::-1], interpolation=cv2.INTER_AREA)

    def _filled(self, channels: np.ndarray) -> np.ndarray:
        return channels if self._nearest is None else channels[..., *self._nearest]
