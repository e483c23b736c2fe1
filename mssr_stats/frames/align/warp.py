"""Move whole frames onto another frame's pixels, for viewing and for background models."""

from __future__ import annotations

import cv2
import numpy as np

from mssr_stats.frames.align.motion import corners, transform
from mssr_stats.frames.io.images import cast

_INTERPOLATION = {
    "nearest": cv2.INTER_NEAREST,
    "linear": cv2.INTER_LINEAR,
    "cubic": cv2.INTER_CUBIC,
    "lanczos": cv2.INTER_LANCZOS4,
}
_NATIVE = (np.uint8, np.uint16, np.float32, np.float64)


def warp(
    image: np.ndarray,
    matrix: np.ndarray,
    shape: tuple[int, ...] | None = None,
    interpolation: str = "cubic",
) -> np.ndarray:
    """Return `image` moved by `matrix`, in its own type, on a grid of `shape` (its own by default).

    Outside the image its edge is repeated; `coverage` says where. Masks are moved to the nearest
    pixel.

    >>> warp(np.array([[1, 2, 3]], np.uint8), np.array([[1, 0, 1], [0, 1, 0], [0, 0, 1.0]]))
    array([[1, 1, 2]], dtype=uint8)
    """
    size = (shape or image.shape)[1::-1]
    if image.dtype == bool:
        return warp(image.view(np.uint8), matrix, shape, "nearest").view(bool)
    values = image if image.dtype in _NATIVE else image.astype(np.float64)
    flags = _INTERPOLATION[interpolation]
    return cast(_apply(values, matrix, size, flags, cv2.BORDER_REPLICATE), image.dtype)


def coverage(
    matrix: np.ndarray,
    frame_shape: tuple[int, ...],
    ignore: np.ndarray | None = None,
    shape: tuple[int, ...] | None = None,
) -> np.ndarray:
    """Return where a frame moved by `matrix` has data: inside it, and off its ignored pixels."""
    size = (shape or frame_shape)[1::-1]
    seen = np.ones(frame_shape[:2], np.uint8)
    inside = _apply(seen, matrix, size, cv2.INTER_NEAREST, cv2.BORDER_CONSTANT).view(bool)
    if ignore is None:
        return inside
    if largest_shift(matrix, frame_shape) > 0:  # interpolation reaches two pixels
        ignore = cv2.dilate(ignore.view(np.uint8), np.ones((5, 5), np.uint8)).view(bool)
    return inside & ~warp(ignore, matrix, shape)


def largest_shift(matrix: np.ndarray, frame_shape: tuple[int, ...]) -> float:
    """Return how far a matrix, or any of a stack, moves a corner of the frame."""
    points = corners(frame_shape)
    return float(np.linalg.norm(transform(matrix, points) - points, axis=-1).max())


def _apply(
    image: np.ndarray, matrix: np.ndarray, size: tuple[int, ...], flags: int, border: int
) -> np.ndarray:
    if matrix[2, :2].any():
        return cv2.warpPerspective(image, matrix, size, flags=flags, borderMode=border)
    return cv2.warpAffine(image, matrix[:2] / matrix[2, 2], size, flags=flags, borderMode=border)
