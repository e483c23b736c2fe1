"""Robust, structure-adaptive normalised convolution (Pham, van Vliet and Schutte, 2006)."""

import numpy as np
from scipy import ndimage

from mssr_stats.runtime import checkpoint, kernel
from mssr_stats.superres.classical.samples import cells_of, scattered
from mssr_stats.superres.classical.settings import DEFAULTS, ClassicalSettings
from mssr_stats.superres.classical.stopping import HoldOut
from mssr_stats.superres.imaging.observations import Estimate, Observations
from mssr_stats.superres.imaging.operator import to_fine

REACH = 3.0  # standard deviations of a window
RIDGE = 0.02  # on a plane's slopes, for windows whose samples lie on a line


def normalized_convolution(
    data: Observations,
    support: float | None = None,
    random_state: int = 0,
    settings: ClassicalSettings = DEFAULTS,
) -> Estimate:
    """Fit a plane to the samples round each fine pixel, in a window that follows the local edge.

    A sample's weight is its applicability, a Gaussian in its distance, times its certainty, a
    Gaussian in its residual from the last fit. The window's scale s makes the applicabilities sum
    to `support`, which is chosen on held-out pixels unless given. With A the anisotropy of the
    structure tensor, the window is s (a + A) / a long and s a / (a + A) wide.
    The blur is not undone.
    """
    if support is None:
        held, least = HoldOut.of(data, 0.0, random_state, settings), np.inf
        for candidate in settings.supports:
            if (error := held.error(_fuse(held.kept, candidate, settings))) >= least:
                break
            least, support = error, candidate
    if support is None or not 0 < support <= 100:
        raise ValueError(f"support must be above 0 and at most 100 samples; got {support}.")
    return Estimate(_fuse(data, support, settings), details={"Support (samples)": float(support)})


def _fuse(data: Observations, support: float, settings: ClassicalSettings) -> np.ndarray:
    points, values = scattered(data)
    cells = cells_of(points, data.shape, data.scale)
    order = np.argsort(cells, kind="stable")
    points, values, cells = to_fine(points[order], data.scale), values[order], cells[order]
    counts = np.bincount(cells, minlength=int(np.prod(data.fine_shape)))
    starts = np.append(0, np.cumsum(counts))

    def near(amounts: np.ndarray) -> np.ndarray:
        sums = np.bincount(cells, amounts, len(counts)).reshape(data.fine_shape)
        return ndimage.gaussian_filter(sums, 0.7 * data.scale) + 1e-12

    density = near(np.ones(len(cells)))
    scales = np.minimum(
        np.sqrt(support / (2 * np.pi * density)), settings.widest_window * data.scale
    )
    fallback = data.enlarged().astype(float)

    def fit(certainty: np.ndarray, stretch: np.ndarray, angle: np.ndarray) -> np.ndarray:
        checkpoint()
        return _planes(points, values, certainty, starts, scales, stretch, angle, fallback)

    certainty, circle = np.ones(len(values)), np.ones(data.fine_shape)
    image = fit(certainty, circle, circle)
    for _ in range(settings.robust_rounds):
        misfit = np.abs(
            values - ndimage.map_coordinates(image, points.T[::-1], order=1, mode="nearest")
        )
        usual = np.hypot(
            1.5 * np.median(misfit), (near(certainty * misfit) / near(certainty)).ravel()[cells]
        )
        certainty = np.exp(-0.5 * (misfit / (2 * usual + 1e-9)) ** 2)
        image = fit(certainty, *_structure(image, data.scale, settings.eccentricity_limit))
    return image


def _structure(image: np.ndarray, scale: int, alpha: float) -> tuple[np.ndarray, np.ndarray]:
    """Return how far to stretch each window, and the direction across it: the gradient's."""
    down, across = np.gradient(image)
    xx, xy, yy = (
        ndimage.gaussian_filter(part, 0.7 * scale) for part in (across**2, across * down, down**2)
    )
    anisotropy = np.hypot(xx - yy, 2 * xy) / (xx + yy + 1e-12)
    return (alpha + anisotropy) / alpha, 0.5 * np.arctan2(2 * xy, xx - yy)


@kernel(fastmath=True)
def _planes(
    points: np.ndarray,
    values: np.ndarray,
    certainty: np.ndarray,
    starts: np.ndarray,
    scales: np.ndarray,
    stretch: np.ndarray,
    angle: np.ndarray,
    fallback: np.ndarray,
) -> np.ndarray:
    """Return each pixel's weighted least-squares plane there. Samples come sorted by pixel."""
    height, width = scales.shape
    image = np.empty((height, width))
    for row in range(height):
        for column in range(width):
            wide, long = (
                scales[row, column] / stretch[row, column],
                scales[row, column] * stretch[row, column],
            )
            cos, sin = np.cos(angle[row, column]), np.sin(angle[row, column])
            reach_x = int(REACH * np.hypot(wide * cos, long * sin) + 0.5)
            reach_y = int(REACH * np.hypot(wide * sin, long * cos) + 0.5)
            left, right = max(column - reach_x, 0), min(column + reach_x + 1, width)
            total = 1e-3
            f = total * fallback[row, column]
            su = sv = suu = suv = svv = fu = fv = 0.0
            for line in range(max(row - reach_y, 0), min(row + reach_y + 1, height)):
                for sample in range(starts[line * width + left], starts[line * width + right]):
                    dx, dy = points[sample, 0] - column, points[sample, 1] - row
                    u, v = (dx * cos + dy * sin) / wide, (dy * cos - dx * sin) / long
                    if u * u + v * v < REACH**2:
                        weight = certainty[sample] * np.exp(-0.5 * (u * u + v * v))
                        total += weight
                        su, sv, f = su + weight * u, sv + weight * v, f + weight * values[sample]
                        suu, suv, svv = (
                            suu + weight * u * u,
                            suv + weight * u * v,
                            svv + weight * v * v,
                        )
                        fu, fv = fu + weight * u * values[sample], fv + weight * v * values[sample]
            su, sv, f = su / total, sv / total, f / total
            uu, uv, vv = (
                suu / total - su * su + RIDGE,
                suv / total - su * sv,
                svv / total - sv * sv + RIDGE,
            )
            fu, fv = fu / total - f * su, fv / total - f * sv
            image[row, column] = f - (su * (vv * fu - uv * fv) + sv * (uu * fv - uv * fu)) / (
                uu * vv - uv * uv
            )
    return image
