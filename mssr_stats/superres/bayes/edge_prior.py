"""The edge-adaptive prior: smooth along edges and in flat areas, free to jump across edges."""

from dataclasses import dataclass
from itertools import product
from math import cos, exp, sin

import cv2
import numpy as np

from mssr_stats.frames.align.pyramids import smooth
from mssr_stats.runtime import kernel
from mssr_stats.superres.bayes.settings import DEFAULTS, BayesSettings
from mssr_stats.superres.bayes.solver import frequencies

_FLAT = 1e-8  # the mean squared slope given to an image that has none


@dataclass(frozen=True)
class EdgePrior:
    """A Gaussian on the image's slopes g, with log density -strength/2 sum g' (J + c v I)^-1 g.

    J is the structure tensor of an estimate of the image, v its mean squared slope, and c a small
    floor. Slopes belong to cells of 2 x 2 pixels. `tensor`, shape (3, H - 1, W - 1), holds the
    entries xx, xy and yy of each cell's precision.
    """

    tensor: np.ndarray
    strength: float = 1.0

    @classmethod
    def around(
        cls, image: np.ndarray, guide: np.ndarray | None = None, settings: BayesSettings = DEFAULTS
    ) -> "EdgePrior":
        """Adapt the prior to the edges of `image`, and to those of a sharper `guide`."""
        structure, level = _structure(image, settings.edge_window, guide)
        return cls(_invert(structure, settings.slope_floor, 0.0, level))

    @classmethod
    def variational(
        cls, image: np.ndarray, deviation: np.ndarray, settings: BayesSettings
    ) -> "EdgePrior":
        """Adapt the prior to the slopes that the posterior expects, given a draw less the mean.

        The draw's own slopes take the place of most of the floor.
        """
        structure, level = _structure(image, settings.draw_window)
        unseen, size = _structure(deviation, settings.draw_window)
        return cls(
            _invert(
                structure + np.float32(size / level) * unseen, settings.slope_floor / 5, 0.0, level
            )
        )

    @classmethod
    def with_floor(cls, image: np.ndarray, window: float, floor: float) -> "EdgePrior":
        """Adapt the prior to the edges of `image`, where `floor` is a slope's least variance."""
        structure, level = _structure(image, window)
        return cls(_invert(structure, floor / level, 0.0, level))

    @classmethod
    def uniform(cls, image: np.ndarray) -> "EdgePrior":
        """Return the prior that knows the size of the image's slopes, but not where they are."""
        structure, level = _structure(image, DEFAULTS.edge_window)
        return cls(_invert(np.zeros_like(structure), 1.0, 0.0, level))

    @classmethod
    def for_covariance(
        cls,
        image: np.ndarray,
        guide: np.ndarray | None,
        strength: float,
        unseen: np.ndarray,
        settings: BayesSettings,
    ) -> "EdgePrior":
        """Return the prior for the posterior's covariance, which also doubts its own adaptation.

        The edges' directions were read from the estimate itself. Taken as known, they would make
        the intervals on edges too narrow. And where nothing was seen the estimate is smooth for
        want of data, so there the prior expects the image's usual slopes.
        """
        structure, level = _structure(image, settings.edge_window, guide)
        usual = 1.0 if unseen.mean() < 0.5 else max(1.0, strength * settings.unseen_slope / level)
        structure[::2] += np.float32(usual) * unseen[1:, 1:]
        return cls(
            _invert(structure, settings.slope_floor, settings.orientation_doubt, level), strength
        )

    def precision(self, image: np.ndarray) -> np.ndarray:
        """Return Q x."""
        return _from_cells(_weighted(self.tensor, _to_cells(image), np.float32(self.strength)))

    def perturbation(self, rng: np.random.Generator) -> np.ndarray:
        """Return a draw with covariance Q, through each cell's Cholesky factor."""
        xx, xy, yy = self.tensor * np.float32(self.strength)
        white = rng.standard_normal(self.tensor.shape, np.float32)
        lean = xy / np.sqrt(xx)
        white[1] = lean * white[0] + np.sqrt((yy - lean**2).clip(0)) * white[1]
        white[0] *= np.sqrt(xx)
        white[2] *= np.sqrt((xx + yy - 2 * np.abs(xy)).clip(0))
        return _from_cells(white)

    def local_variances(self, density: np.ndarray, blur_variance: float) -> np.ndarray:
        """Return each pixel's posterior variance if its neighbourhood went on for ever.

        `density` is the observations' precision for each pixel. The variance is the mean, over the
        frequencies, of the inverse of the data's and the prior's precision.
        """
        xx, xy, yy = self.tensor * np.float32(self.strength)
        twist, total = xx + yy - 2 * np.abs(xy), np.zeros_like(xx)
        steps = (np.arange(-3, 3) + 0.5) * np.pi / 3
        for u, v in product(steps.tolist(), steps[3:].tolist()):
            across, down = 2 * sin(u / 2) * cos(v / 2), 2 * sin(v / 2) * cos(u / 2)
            own = across**2 * xx + 2 * across * down * xy + down**2 * yy
            own += (2 * sin(u / 2) * sin(v / 2)) ** 2 * twist
            total += 1 / (own + exp(-blur_variance * (u * u + v * v)) * density[1:, 1:])
        return cv2.blur(np.pad(total / 18, ((0, 1), (0, 1)), "edge"), (2, 2))

    def spectrum(self) -> np.ndarray:
        """Return the spectrum of the stationary prior with the same mean precision."""
        rows, columns = frequencies((self.tensor.shape[1] + 1, self.tensor.shape[2] + 1))
        mean = self.strength * self.tensor[::2].mean(dtype=float)
        return mean * (4 - 2 * np.cos(rows) - 2 * np.cos(columns))


def _structure(
    image: np.ndarray, window: float, guide: np.ndarray | None = None
) -> tuple[np.ndarray, float]:
    """Return the structure tensor in units of the mean squared slope, and that unit."""
    across, down, _ = _to_cells(image)
    products = np.stack([smooth(p, window) for p in (across * across, across * down, down * down)])
    level = cv2.mean(products[0])[0] + cv2.mean(products[2])[0] + _FLAT
    own = products / np.float32(level)
    return (own if guide is None else (own + _structure(guide, window)[0]) / 2), level


@kernel(fastmath=True)
def _invert(structure: np.ndarray, floor: float, doubt: float, level: float) -> np.ndarray:
    """Invert each 2 x 2 tensor, after adding the floor and, along the edge, the doubt."""
    tensor = np.empty_like(structure)
    for y in range(structure.shape[1]):
        for x in range(structure.shape[2]):
            xx, xy, yy = structure[0, y, x], structure[1, y, x], structure[2, y, x]
            mean, gap = (xx + yy) / 2, np.sqrt((xx - yy) ** 2 / 4 + xy * xy) + 1e-12
            across = 1 / (level * (mean + gap + floor))
            along = 1 / (level * (max(mean - gap, 0.0) + doubt * (mean + gap) + floor))
            middle, tilt = (across + along) / 2, (across - along) / (2 * gap)
            tensor[0, y, x] = middle + tilt * (xx - yy) / 2
            tensor[1, y, x] = tilt * xy
            tensor[2, y, x] = middle - tilt * (xx - yy) / 2
    return tensor


@kernel(fastmath=True)
def _to_cells(image: np.ndarray) -> np.ndarray:
    """Return each cell's slope across, slope down and twist."""
    height, width = image.shape[0] - 1, image.shape[1] - 1
    cells, half = np.empty((3, height, width), np.float32), np.float32(0.5)
    for y in range(height):
        top, bottom = image[y], image[y + 1]
        for x in range(width):
            falling, rising = bottom[x + 1] - top[x], top[x + 1] - bottom[x]
            cells[0, y, x] = half * (falling + rising)
            cells[1, y, x] = half * (falling - rising)
            cells[2, y, x] = half * ((top[x] - top[x + 1]) + (bottom[x + 1] - bottom[x]))
    return cells


@kernel(fastmath=True)
def _weighted(tensor: np.ndarray, cells: np.ndarray, strength: float) -> np.ndarray:
    """Multiply cells by their precision. A twist is free where an edge runs along a diagonal."""
    out = np.empty_like(cells)
    for y in range(cells.shape[1]):
        for x in range(cells.shape[2]):
            xx, xy, yy = tensor[0, y, x], tensor[1, y, x], tensor[2, y, x]
            across, down = strength * cells[0, y, x], strength * cells[1, y, x]
            out[0, y, x] = xx * across + xy * down
            out[1, y, x] = xy * across + yy * down
            out[2, y, x] = (xx + yy - abs(xy + xy)) * strength * cells[2, y, x]
    return out


@kernel(fastmath=True)
def _from_cells(cells: np.ndarray) -> np.ndarray:
    """The adjoint of `_to_cells`."""
    height, width = cells.shape[1:]
    image, half = np.zeros((height + 1, width + 1), np.float32), np.float32(0.5)
    for y in range(height):
        across, down, twist = cells[0, y], cells[1, y], cells[2, y]
        top, bottom = image[y], image[y + 1]
        for x in range(width):
            top[x] += half * (twist[x] - across[x] - down[x])
            bottom[x] += half * (down[x] - across[x] - twist[x])
        for x in range(width):
            top[x + 1] += half * (across[x] - down[x] - twist[x])
            bottom[x + 1] += half * (twist[x] + across[x] + down[x])
    return image
