"""How close an image is to the truth."""

import numpy as np
from scipy import ndimage

SSIM_RADIUS = 5


def psnr(image: np.ndarray, truth: np.ndarray, white: float = 1.0) -> float:
    """Return the peak signal-to-noise ratio in dB, 10 log10(white^2 / mean squared error).

    >>> round(psnr(np.full((4, 4), 0.51), np.full((4, 4), 0.5)), 6)
    40.0
    """
    error = np.mean(np.square(np.subtract(image, truth, dtype=float)))
    return float(10 * np.log10(white**2 / error)) if error else np.inf


def ssim(image: np.ndarray, truth: np.ndarray, white: float = 1.0) -> float:
    """Return the mean structural similarity (Wang et al., 2004), with a 1.5-pixel window.

    It is 1 for equal images. Colours are averaged, and an image smaller than the window gives NaN.
    """
    if min(truth.shape[:2]) <= 2 * SSIM_RADIUS:
        return np.nan
    x, y = np.asarray(image, float) / white, np.asarray(truth, float) / white
    inner = np.s_[SSIM_RADIUS:-SSIM_RADIUS, SSIM_RADIUS:-SSIM_RADIUS]
    mx, my, xx, yy, xy = (
        ndimage.gaussian_filter(part, 1.5, radius=SSIM_RADIUS, axes=(0, 1))[inner]
        for part in (x, y, x * x, y * y, x * y)
    )
    brightness = (2 * mx * my + 0.01**2) / (mx**2 + my**2 + 0.01**2)
    structure = (2 * (xy - mx * my) + 0.03**2) / (xx - mx**2 + yy - my**2 + 0.03**2)
    return float(np.mean(brightness * structure))
