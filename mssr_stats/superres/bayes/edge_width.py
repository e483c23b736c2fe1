"""Measure a blur on the sharpest clean steps in a picture, as a slanted-edge test chart would."""

import numpy as np
from scipy.special import ndtr

from mssr_stats.frames.align import spline
from mssr_stats.superres.bayes.settings import DEFAULTS, BlurSettings

_ACROSS = np.linspace(-3.5, 3.5, 17)  # where a profile is read, in guessed widths
_WIDTHS = np.geomspace(0.5, 2, 71)
_OFFSETS = np.linspace(-0.5, 0.5, 15)


def step_width(
    blurred: np.ndarray, guess: float, blur: BlurSettings = DEFAULTS.blur
) -> tuple[float, float]:
    """Return the Gaussian width of the sharpest steps, and the share of edges that are clean steps.

    Lines and textures look narrower than the blur, so the width means little unless that share
    is sizeable. Widths are in the picture's pixels, within a factor of two of `guess`.

    >>> step = ndtr((np.arange(40.0) - 19.3) / 1.5) * np.ones((40, 1))
    >>> np.round(step_width(step, guess=2.0), 1)
    array([1.5, 1. ])
    """
    points, normals = _ridges(blurred, border=4 * guess + 2, most=blur.most_edges)
    if not len(points):
        return guess, 0.0
    coefficients, along = spline.coefficients(blurred), normals[:, ::-1] * (guess, -guess)
    across = points[:, None] + guess * _ACROSS[:, None] * normals[:, None]
    parallel = np.stack(
        [spline.sample(coefficients, across + k * along[:, None]) for k in (-1, 0, 1)]
    )
    profiles = parallel.mean(axis=0, dtype=float)
    profiles -= profiles.mean(axis=1, keepdims=True)
    energy = (profiles**2).sum(axis=1) + 1e-20

    steps = ndtr((_ACROSS - _OFFSETS[:, None]) / _WIDTHS[:, None, None]).reshape(-1, len(_ACROSS))
    steps -= steps.mean(axis=1, keepdims=True)
    matches = profiles @ (steps / np.linalg.norm(steps, axis=1, keepdims=True)).T
    widths = guess * _WIDTHS[matches.argmax(axis=1) // len(_OFFSETS)]
    misfit = 1 - (matches.max(axis=1) ** 2 - parallel.var(axis=0).sum(axis=1)) / energy
    weights = energy / (misfit + blur.clean_step / 6) ** 2
    width = np.quantile(widths, blur.sharpest, weights=weights, method="inverted_cdf")
    return float(width), float(energy[misfit < blur.clean_step].sum() / energy.sum())


def _ridges(image: np.ndarray, border: float, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the steepest pixels on the crests of edges, and their uphill directions."""
    slopes = np.stack(np.gradient(image)[::-1], axis=-1)
    steepness, grid = np.linalg.norm(slopes, axis=-1), spline.pixel_grid(image.shape)
    normals = slopes / (steepness[..., None] + 1e-12)
    beside = np.maximum(*(spline.resample(steepness, grid + k * normals) for k in (-1, 1)))
    peak = (steepness >= beside) & (steepness > 1e-3) & spline.within(grid, image.shape, border)
    steepest = np.argsort(steepness[peak])[-most:]
    return grid[peak][steepest], normals[peak][steepest]
