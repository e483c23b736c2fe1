"""Single images: reading, units and grey levels."""

import re
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from mssr_stats.frames.io.tiff import TIFF_SUFFIXES, TiffStack

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def read_image(path: Path) -> np.ndarray:
    """Read an image file as upright RGB or grey, at its own bit depth."""
    if path.suffix.lower() in TIFF_SUFFIXES:
        return np.ascontiguousarray(next(TiffStack(path).frames(np.array([0]))))
    import cv2

    content, flags = np.fromfile(path, np.uint8), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR
    image = cv2.imdecode(content, flags) if content.size else None
    if image is None:
        raise ValueError(f"{path} is damaged or is not an image.")
    return image if image.ndim == 2 else np.ascontiguousarray(image[..., ::-1])


def declared_white(path: Path) -> float | None:
    """Return the `maxval` of a PGM or PPM file, if it is not the top of the values' type."""
    if path.suffix.lower() not in (".pgm", ".ppm", ".pnm"):
        return None
    with path.open("rb") as file:
        found = re.match(rb"P([2356])(?:(?:\s|#.*\n)+(\d+)){3}", file.read(4096))
    white = int(found[2]) if found else 255
    stretched = found and found[1] in b"23" and white < 255  # OpenCV does that to text files
    return None if white in (0, 255, 65535) or stretched else float(white)


def to_grey(image: np.ndarray) -> np.ndarray:
    """Return ``0.299 R + 0.587 G + 0.114 B`` of one image, as float32 in the image's units."""
    values = np.asarray(image, np.float32)
    if values.ndim == 2:
        return values
    import cv2

    return cv2.transform(values, _LUMA[None])


def white_level(frames: np.ndarray) -> float:
    """Return the value that stands for white.

    That is 255 for 8 bits and 65535 for 16. For other types it is the first of 1, 255 and 65535
    that the values do not pass by more than half, which leaves room for noise and overshoot.

    >>> white_level(np.array([0.2, 1.03])), white_level(np.array([17, 240]))
    (1.0, 255.0)
    """
    if frames.dtype in (np.uint8, np.uint16):
        return float(np.iinfo(frames.dtype).max)
    peak = float(np.max(frames, where=np.isfinite(frames), initial=0))
    return next((white for white in (1.0, 255.0, 65535.0) if peak <= 1.5 * white), peak)


def display_range(frame: np.ndarray) -> tuple[float, float]:
    """Return black and white for a frame. A dark one, or few bits in a wide type, is stretched."""
    low, peak, white = min(float(frame.min()), 0.0), float(frame.max()), white_level(frame)
    return low, peak if low < peak < white / 4 else white


def cast(values: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    """Convert to `dtype`, rounding and clipping if that is an integer type."""
    target = np.dtype(dtype)
    if target.kind in "iu" and values.dtype != target:
        limits = np.iinfo(target.name)
        values = np.clip(np.rint(values), limits.min, limits.max)
    return values.astype(target, copy=False)


def to_integers(image: np.ndarray, white: float, dtype: DTypeLike = np.uint8) -> np.ndarray:
    """Rescale an image in which `white` is white to the whole range of an unsigned type."""
    top = np.iinfo(np.dtype(dtype).name).max
    if image.dtype == dtype and white == top:
        return image
    return cast(np.nan_to_num(image * np.float32(top / white)), dtype)
