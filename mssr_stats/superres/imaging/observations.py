"""What a reconstruction method is given, and what it returns: one channel of one tile."""

from dataclasses import dataclass, field
from typing import Any

import cv2
import numpy as np

from mssr_stats.frames.align import spline
from mssr_stats.frames.align.pyramids import smooth
from mssr_stats.superres.imaging.operator import ImagingOperator, bicubic, to_coarse, to_fine


@dataclass(frozen=True)
class Observations:
    """Coarse pixels, and where they lie on the image to be reconstructed.

    Attributes:
        values: (T, h, w) float32 array. Centred, and in units of the reference frame's standard
            deviation.
        weights: (T, h, w) float32 array. Relative precisions. Zero marks what is not an
            observation.
        positions: (T, h, w, 2) float32 array. Each value's (x, y), in coarse pixels of the image.
        shape: (height, width). The image's size in coarse pixels.
        reference: The frame that defines the scene. Its positions are whole numbers.
    """

    values: np.ndarray
    weights: np.ndarray
    positions: np.ndarray
    shape: tuple[int, int]
    scale: int
    psf: float
    reference: int = 0

    @property
    def fine_shape(self) -> tuple[int, int]:
        """The image's size in fine pixels."""
        return self.shape[0] * self.scale, self.shape[1] * self.scale

    @property
    def fine_positions(self) -> np.ndarray:
        """Each value's (x, y) in fine pixels."""
        return to_fine(self.positions, self.scale)

    def operator(self, order: str = "blur-warp") -> ImagingOperator:
        """Return the map from an image to `values`."""
        return ImagingOperator(self.positions, self.shape, self.scale, self.psf, order)

    def nearest(self, count: int) -> "Observations":
        """Keep at most `count` consecutive frames round the reference."""
        first = max(min(self.reference - count // 2, len(self.values) - count), 0)
        kept = np.s_[first : first + count]
        parts = self.values[kept], self.weights[kept], self.positions[kept]
        return Observations(*parts, self.shape, self.scale, self.psf, self.reference - first)

    def between_pixels(self) -> np.ndarray:
        """Return 0 for a value on one of the reference frame's pixels, rising to 1 between them."""
        return np.square(np.sin(np.float32(np.pi) * self.positions)).max(axis=-1)

    def summed(self, values: np.ndarray) -> np.ndarray:
        """Sum a number for each observation over the frames, at the image's coarse pixels."""
        return spline.fold(spline.spread(values.astype(np.float32), self.positions, self.shape))

    def enlarged(self) -> np.ndarray:
        """Return the reference frame on the fine grid, bicubic, with its gaps filled."""
        return bicubic(self.reference_frame(), self.scale)

    def interpolated(self) -> np.ndarray:
        """Return the same by cubic splines, which follow a smooth scene far more closely."""
        centres = to_coarse(spline.pixel_grid(self.fine_shape), self.scale)
        return spline.resample(self.reference_frame(), centres)

    def reference_residuals(self, image: np.ndarray) -> np.ndarray:
        """Return the reference frame less its prediction, at each coarse pixel that it shows."""
        own = self.reference
        seen = self.weights[own] > 0
        gaps = self.values[own] - self.operator().frame(own).forward(image)[0]
        x, y = np.rint(self.positions[own][seen]).astype(int).T
        residuals = np.zeros(self.shape, np.float32)
        residuals[y, x] = gaps[seen]
        return residuals

    def reference_frame(self) -> np.ndarray:
        """Return the reference frame at the image's coarse pixels, with its gaps filled."""
        mean, seen = self._binned(np.s_[self.reference])
        if not seen.all():
            others, seen_by_any = self._binned(np.s_[:])
            mean = _filled(np.where(seen, mean, others), seen_by_any)
        return mean

    def unseen(self) -> np.ndarray:
        """Return, on the fine grid, 1 far from any observation, falling to 0 beside one."""
        near = smooth(self._binned(np.s_[:])[1].astype(np.float32), 1.0)
        return cv2.resize((1 - 2 * near).clip(0), self.fine_shape[::-1])

    def _binned(self, frames: Any) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean of some frames' values nearest each coarse pixel, and where any are."""
        used = (self.weights[frames] > 0) & spline.within(self.positions[frames], self.shape, 0.01)
        x, y = np.rint(self.positions[frames][used]).astype(int).T
        cells, size = y * self.shape[1] + x, self.shape[0] * self.shape[1]
        counts = np.bincount(cells, minlength=size).reshape(self.shape)
        sums = np.bincount(cells, self.values[frames][used], size).reshape(self.shape)
        return (sums / np.maximum(counts, 1)).astype(np.float32), counts > 0


@dataclass(frozen=True)
class Estimate:
    """A method's image on the fine grid, its standard deviation if known, and facts to report."""

    image: np.ndarray
    sd: np.ndarray | None = None
    details: dict[str, Any] = field(default_factory=dict)


def _filled(image: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Fill the unknown pixels smoothly from the known ones, through ever coarser copies."""
    if known.all() or not known.any():
        return image * known
    share = cv2.pyrDown(known.astype(np.float32))
    coarse = _filled(cv2.pyrDown(image * known) / np.maximum(share, 1e-6), share > 1e-3)
    far = cv2.resize(coarse, image.shape[::-1])
    near = smooth(image * known, 0.7) + 1e-3 * far
    return np.where(known, image, near / (smooth(known.astype(np.float32), 0.7) + 1e-3))
