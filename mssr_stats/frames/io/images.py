"""Single images: reading, units and grey levels."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def read_image(path: Path) -> np.ndarray:
    """Read an image file as upright RGB or grey, at its own bit depth."""
    return read_pages(path, every=False)[0]


def read_pages(path: Path, every: bool = True) -> list[np.ndarray]:
    """Like `read_image`, for every page of a TIFF file."""
    import cv2

    content, flags = np.fromfile(path, np.uint8), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR
    pages: Any = ()
    if content.size:
        pages = cv2.imdecodemulti(content, flags)[1] if every else [cv2.imdecode(content, flags)]
    if not pages or pages[0] is None:
        raise ValueError(f"{path} is damaged or is not an image.")
    return [page if page.ndim == 2 else np.ascontiguousarray(page[..., ::-1]) for page in pages]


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
