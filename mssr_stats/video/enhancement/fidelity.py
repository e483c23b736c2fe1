"""Hold a sharp picture against the frame that it stands for.

Other frames differ from the reference in light, in motion blur and in what has moved a little. So
a picture made from them is checked: blurred and sampled, it should give the frame back to within
the noise.
"""

import cv2
import numpy as np

from mssr_stats.frames.align.pyramids import smooth
from mssr_stats.video.enhancement.settings import EnhanceSettings

_BEND = np.array([1, -2, 1], np.float32) / np.float32(np.sqrt(6))  # keeps white noise's variance


def relight(
    image: np.ndarray,
    frame: np.ndarray,
    free: np.ndarray,
    psf: float | None,
    settings: EnhanceSettings,
) -> tuple[np.ndarray, np.ndarray]:
    """Give a sharp background a frame's light, and say from 0 to 1 how well it explains each pixel.

    `free` marks the pixels that are thought to show background.
    """
    predicted = _filmed(image, frame, psf)
    residuals = np.atleast_3d(frame - predicted)
    allowed = settings.background_shift**2 * _steepness(predicted) + _floor(frame)
    belief = np.ones(free.shape, np.float32)
    for _ in range(2):
        counted = (belief * free)[..., None]
        light = _broad(counted * residuals) / (_broad(counted) + 1e-3)
        squares = _mean_square(residuals - light)
        noise = 1.2 * np.median(smooth(squares, 1.0)[free])
        excess = smooth((squares / (noise + allowed)).clip(0, 25), 1.0) - settings.usual_square
        belief = 1 / (1 + excess.clip(0) ** 2)
    return image + cv2.resize(light, image.shape[1::-1]).reshape(image.shape), belief


def reconcile(
    image: np.ndarray, frame: np.ndarray, psf: float, settings: EnhanceSettings
) -> np.ndarray:
    """Move a sharp image towards the frame where it misses it by more than the noise.

    Let x be the image's prediction of the frame, r the residual and U a linear enlargement. Then
    d = image - U(x) is the detail that the frame cannot confirm, and

        result = U(x + g r) + d var(d) / (var(d) + 8 e)

    g is the local share of the residual's variance that is not noise, and e is the variance of the
    residual's finest part beyond the noise. So d is kept as far as the detail next to it in
    frequency proves right.
    """
    predicted = _filmed(image, frame, psf)
    residuals = frame - predicted
    squares = _mean_square(residuals)
    # Each of the two overstates the noise: one by the image's errors, one by the scene's texture.
    noise = min(_where_flat(squares, frame), frame_noise(frame) ** 2) + _floor(frame)
    gain = 1 - 1.5 * noise / np.maximum(smooth(squares, 2.0), 1.5 * noise)

    detail = image - _enlarged(predicted, image, psf)
    size = cv2.resize(_mean_square(detail), frame.shape[1::-1], interpolation=cv2.INTER_AREA)
    size = smooth(size, 3.0) + _floor(frame)
    wrong = smooth(_mean_square(residuals - smooth(residuals, 1.0)), 3.0) - 1.2 * noise
    doubt = 1 - size / (size + settings.hidden_error * wrong.clip(0))
    correction = _enlarged(spread_over(gain, frame) * residuals, image, psf)
    return image + correction - spread_over(doubt, image) * detail


def frame_noise(frame: np.ndarray) -> float:
    """Return the noise that one frame shows by itself: its finest grain where it is flattest."""
    return float(
        np.sqrt(_where_flat(_mean_square(cv2.sepFilter2D(frame, -1, _BEND, _BEND)), frame))
    )


def spread_over(weight: np.ndarray, image: np.ndarray) -> np.ndarray:
    """Return a weight for each coarse pixel in a shape that multiplies `image`."""
    fine = cv2.resize(weight.astype(np.float32), image.shape[1::-1])
    return fine if image.ndim == 2 else cv2.merge([fine] * 3)


def _where_flat(squares: np.ndarray, frame: np.ndarray) -> float:
    """Return the typical local mean of some squares over the flattest third of a frame."""
    steepness = _steepness(frame)
    varying = steepness > 0  # clipped or painted areas say nothing about the noise
    if not varying.any():
        return 0.0
    flat = varying & (steepness <= np.quantile(steepness[varying], 1 / 3))
    return float(np.median(smooth(squares, 1.5)[flat]))


def _filmed(image: np.ndarray, frame: np.ndarray, psf: float | None) -> np.ndarray:
    scale = len(image) // len(frame)
    # Averaging over a coarse pixel does part of the blur.
    blurred = _blurred(image, ((psf or 0) * scale) ** 2 - (scale**2 - 1) / 12)
    return cv2.resize(blurred, frame.shape[1::-1], interpolation=cv2.INTER_AREA)


def _enlarged(frame: np.ndarray, like: np.ndarray, psf: float) -> np.ndarray:
    """Undo the blur to first order and interpolate; then do the same with what that misses."""

    def lifted(coarse: np.ndarray) -> np.ndarray:
        sharper = 2 * coarse - _blurred(coarse, psf**2)
        return cv2.resize(sharper, like.shape[1::-1], interpolation=cv2.INTER_LANCZOS4)

    first = lifted(frame)
    return first + lifted(frame - _filmed(first, frame, psf))


def _blurred(image: np.ndarray, variance: float) -> np.ndarray:
    if variance > 0.36:
        return smooth(image, float(np.sqrt(variance)))
    side = max(variance, 0) / 2  # a sampled Gaussian this narrow would have too small a variance
    taps = np.array([side, 1 - 2 * side, side], np.float32)
    return cv2.sepFilter2D(image, -1, taps, taps, borderType=cv2.BORDER_REFLECT)


def _mean_square(values: np.ndarray) -> np.ndarray:
    """Return the mean over the channels of each pixel's square."""
    planes = np.atleast_3d(values)
    return np.einsum("ijk,ijk->ij", planes, planes) / planes.shape[2]


def _steepness(image: np.ndarray) -> np.ndarray:
    slopes = (cv2.Sobel(image, -1, *axis, ksize=1, scale=0.5) for axis in ((1, 0), (0, 1)))
    return smooth(np.add(*map(_mean_square, slopes)), 1.0)


def _floor(frame: np.ndarray) -> float:
    """Return a variance too small to matter, for frames without noise."""
    return 1e-5 * float(frame.var()) + 1e-12 * float(frame.mean()) ** 2 + 1e-30


def _broad(values: np.ndarray) -> np.ndarray:
    """Average over about 20 pixels, which lets changes of light through and no detail."""
    return cv2.blur(cv2.blur(values, (15, 15)), (15, 15)).reshape(values.shape)
