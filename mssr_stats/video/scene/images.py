"""Small operations on images of shape (H, W, channels), in which NaN marks a missing pixel."""

import cv2
import numpy as np

from mssr_stats.runtime import kernel, thread_map

_ROWS_AT_ONCE = 16
_THIRDS = np.full((1, 3), 1 / 3, np.float32)

OPPONENT_AXES = np.divide([[1, 1, 1], [1, 0, -1], [1, -2, 1]], np.sqrt([[3], [2], [6]]), dtype="f4")
"""From red, green and blue to brightness and two axes of hue, keeping distances."""


def shrink(image: np.ndarray, factor: int) -> np.ndarray:
    """Average blocks of `factor` by `factor` pixels. The last row and column fill their blocks."""
    if factor == 1:
        return image
    below, right = (-size % factor for size in image.shape[:2])
    if below or right:
        image = cv2.copyMakeBorder(image, 0, below, 0, right, cv2.BORDER_REPLICATE)
    size = (image.shape[1] // factor, image.shape[0] // factor)
    return np.atleast_3d(cv2.resize(image, size, interpolation=cv2.INTER_AREA))


def enlarge(blocks: np.ndarray, factor: int, shape: tuple[int, ...]) -> np.ndarray:
    """Give each pixel of an image of `shape` its block's value; the last two axes are the image."""
    return blocks.repeat(factor, -2)[..., : shape[0], :].repeat(factor, -1)[..., : shape[1]]


def resized(mask: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return a mask stretched or shrunk to a shape."""
    return cv2.resize(mask.view(np.uint8), shape[1::-1]).view(bool)


def at_full_size(small: np.ndarray, factor: int, shape: tuple[int, ...]) -> np.ndarray:
    """Interpolate a map that `shrink` made of an image of `shape`."""
    return cv2.resize(small, None, fx=factor, fy=factor)[: shape[0], : shape[1]]


def as_mask(picture: np.ndarray) -> np.ndarray:
    """Return where a mask, or a map of probabilities from 0 to 1 or to 255, shows an object."""
    values = np.atleast_3d(picture)[..., 0]
    return values > (0.5 if values.max() <= 1 else 127)


def is_blank(frame: np.ndarray) -> bool:
    """Say whether a frame has one value all over, as when a signal drops out."""
    return not np.fmax.reduce(frame, axis=None) > np.fmin.reduce(frame, axis=None)


def disk(radius: int) -> np.ndarray:
    """Return a round structuring element."""
    return cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius + 1, 2 * radius + 1))


def regions_of(mask: np.ndarray, connectivity: int = 8) -> tuple[int, np.ndarray]:
    """Return the number of labels, and those of a mask's connected regions; 0 is outside."""
    return cv2.connectedComponents(mask.view(np.uint8), connectivity=connectivity)


def brightness(image: np.ndarray) -> np.ndarray:
    """Return the mean of the channels, the last axis."""
    if image.shape[-1] == 1:
        return image[..., 0]
    if image.dtype == np.float32 and image.size:  # OpenCV is three times as fast
        return cv2.transform(image.reshape(1, -1, 3), _THIRDS).reshape(image.shape[:-1])
    return (image[..., 0] + image[..., 1] + image[..., 2]) / 3


def reach(maps: np.ndarray) -> int:
    """Return the width of a pixel's surroundings in maps (T, h, w): an eighth of the picture."""
    return int(np.sqrt(maps[0].size) / 8) | 1


def pooled(maps: np.ndarray, width: int) -> np.ndarray:
    """Return the mean of the square around each pixel of maps (T, h, w)."""
    return np.stack([cv2.blur(image, (width, width)) for image in maps])


def quantile(
    stack: np.ndarray, share: float, chosen: np.ndarray | None = None, n_jobs: int = 1
) -> np.ndarray:
    """Return each pixel's quantile over time, of the `chosen` (T, H, W) samples that are not NaN.

    The result is one of the samples, the lower of two, so a median never falls between two modes.

    >>> quantile(np.array([1, np.nan, 9, 4, 7]).reshape(5, 1, 1), 0.5)
    array([[4.]], dtype=float32)
    """
    result = np.empty(stack.shape[1:], np.float32)

    def fill(top: int) -> None:
        rows = slice(top, top + _ROWS_AT_ONCE)
        values = np.array(np.moveaxis(stack[:, rows], 0, -1), np.float32, order="C")
        if chosen is not None:
            left_out = ~np.moveaxis(chosen[:, rows], 0, -1)
            np.copyto(values, np.nan, where=left_out if stack.ndim == 3 else left_out[:, :, None])
        values.sort()
        _pick(values.reshape(-1, len(stack)), float(share), result[rows].reshape(-1))

    thread_map(fill, range(0, stack.shape[1], _ROWS_AT_ONCE), n_jobs)
    return result


@kernel
def _pick(ordered: np.ndarray, share: float, out: np.ndarray) -> None:
    """Write the quantile of each sorted row, in which any NaN come last."""
    for i in range(len(ordered)):
        last = ordered.shape[1] - 1
        while last and np.isnan(ordered[i, last]):
            last -= 1
        out[i] = ordered[i, int(last * share)]
