"""Small operations on images of shape (H, W, channels), in which NaN marks a missing pixel."""

import cv2
import numpy as np

from .levels import WHITE

SATURATED = WHITE - 3
_LIGHT_PIXELS = 1500
_ROWS_AT_ONCE = 16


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


def disk(radius: int) -> np.ndarray:
    """Return a round structuring element."""
    return cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius + 1, 2 * radius + 1))


def brightness(image: np.ndarray) -> np.ndarray:
    """Return the mean of the channels, the last axis."""
    channels = np.moveaxis(image, -1, 0)
    return channels[0] if len(channels) == 1 else (channels[0] + channels[1] + channels[2]) / 3


def quantile(stack: np.ndarray, share: float, chosen: np.ndarray | None = None) -> np.ndarray:
    """Return each pixel's quantile over time, of the `chosen` (T, H, W) samples that are not NaN.

    The result is one of the samples, the lower of two, so a median never falls between two modes.

    >>> quantile(np.array([1, np.nan, 9, 4, 7]).reshape(5, 1, 1), 0.5)
    array([[4.]], dtype=float32)
    """
    result = np.empty(stack.shape[1:], np.float32)
    for top in range(0, stack.shape[1], _ROWS_AT_ONCE):
        rows = slice(top, top + _ROWS_AT_ONCE)
        values = np.array(np.moveaxis(stack[:, rows], 0, -1), np.float32, order="C")
        if chosen is not None:
            left_out = ~np.moveaxis(chosen[:, rows], 0, -1)
            np.copyto(values, np.nan, where=left_out if stack.ndim == 3 else left_out[:, :, None])
        values.sort()
        count = np.count_nonzero(values == values, axis=-1, keepdims=True)
        rank = (np.maximum(count - 1, 0) * share).astype(int)
        result[rows] = np.take_along_axis(values, rank, -1)[..., 0]
    return result


def match_light(frame: np.ndarray, plate: np.ndarray, factor: int = 1) -> np.ndarray:
    """Return the frame as it would be under the light of `plate`, which is `factor` times smaller.

    Each channel follows frame = gain * plate + offset, fitted robustly so that objects do not
    count. Where saturation hides the true value and the two could be equal, they are made equal.
    """
    stride = max(1, round(np.sqrt(plate[..., 0].size / _LIGHT_PIXELS)))
    seen, known = (
        image[stride // 2 :: stride, stride // 2 :: stride].reshape(-1, frame.shape[2]).T
        for image in (shrink(frame, factor), plate)
    )
    usable = ((seen < SATURATED) & (known < SATURATED) & (seen > 0)).all(axis=0)
    if usable.sum() < 16:
        return frame
    gain, offset = _fit_light(seen[:, usable], known[:, usable])
    width = frame.shape[1]  # whole rows broadcast much faster than three channels
    rows = frame.reshape(len(frame), -1) - np.tile(offset, width)
    rows /= np.tile(gain, width)
    matched = rows.reshape(frame.shape)
    if factor > 1:
        plate = plate.repeat(factor, 0)[: len(frame)].repeat(factor, 1)[:, :width]
    if gain.max() * WHITE + offset.max() > WHITE + 3:
        np.copyto(matched, plate, where=(frame >= SATURATED) & (matched < plate))
    if gain.min() * WHITE + offset.min() < SATURATED:
        np.copyto(matched, plate, where=(plate >= SATURATED) & (matched > plate))
    return matched


def _fit_light(seen: np.ndarray, known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fit gain and offset to pixels (channels, n) by Tukey's biweight, from the best of 3 starts."""
    middle, third = seen.shape[1] // 2, seen.shape[1] // 3
    ratio = np.partition((seen + 1) / (np.abs(known) + 1), middle)[:, middle, None]
    shift = np.partition(seen - known, middle)[:, middle, None]
    fits = np.stack([known, ratio * known, known + shift])
    errors = np.abs(seen - fits).sum(axis=1)
    error = errors[np.partition(errors, third)[:, third].argmin()]
    for _ in range(3):
        reach = 5 * np.partition(error, third)[third] + 1
        weights = np.maximum(1 - (error / reach) ** 2, 0) ** 2
        weights /= weights.sum()
        mean_seen, mean_known = seen @ weights, known @ weights
        x, y = known - mean_known[:, None], seen - mean_seen[:, None]
        # The ratio of the spreads is unbiased when both images are noisy or one is blurred less.
        # A flat scene says nothing about the offset, and is drawn towards a pure gain.
        pure = (mean_seen + 1) / (np.abs(mean_known) + 1)
        pull = reach**2
        gain = np.sqrt((y**2 @ weights + pull * pure**2) / (x**2 @ weights + pull)).clip(0.1, 10)
        error = np.abs(y - gain[:, None] * x).sum(axis=0)
    return gain.astype(np.float32), (mean_seen - gain * mean_known).astype(np.float32)
