"""The background of one window of video: a plate, and the mixtures of departures from it."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np

from mssr_stats.runtime import kernel, thread_map
from mssr_stats.video.background.components import likeliest, pack
from mssr_stats.video.background.images import brightness, enlarge, quantile, shrink
from mssr_stats.video.background.levels import WHITE
from mssr_stats.video.background.light import match_light
from mssr_stats.video.background.occupancy import coarse_factor, find_occupancy
from mssr_stats.video.background.tiles import Histories, PixelMixtures, select_pixels

_CELL_SAMPLES = 64
_CELLS = 8000
_NOISE_FLOOR = 1.5  # recording steps: compression errors stay put, so no history reveals them
_FREQUENT = 0.2
_FLICKER = 0.02  # of the brightness
_TINT = 0.02  # of the light gained or lost, which is seldom quite the colour of the rest
_LOW_CHI_SQUARE = {1: 0.1485, 3: 1.4237}  # the 30% points
_EVERYWHERE = np.empty((0, 0), bool)
_UNCHANGED = np.empty((0, 0), np.float32)


@dataclass
class Scene:
    """What frames are scored against, in levels.

    The pixels of a cell, `cell` pixels square, share the mixture selected for their residuals from
    the plate. `components` holds those packed, with costs counted from an object's density.
    """

    plate: np.ndarray
    edges: np.ndarray
    calm: np.ndarray
    cell: int
    components: np.ndarray

    @classmethod
    def fit(cls, frames: np.ndarray, rounding: float, criterion: str, n_jobs: int) -> Scene:
        """Learn the scene from aligned frames (T, H, W, channels), which are overwritten."""
        shape = frames.shape[1:3]
        factor = coarse_factor(shape)
        occupancy = find_occupancy(np.stack([shrink(f, factor) for f in frames]), rounding, n_jobs)

        def keep_clean(t: int) -> None:
            frames[t] = match_light(frames[t], occupancy.plate, factor)
            frames[t][~enlarge(occupancy.clean[t], factor, shape)] = np.nan

        thread_map(keep_clean, range(len(frames)), n_jobs)
        plate = quantile(frames, 0.5, n_jobs=n_jobs)
        cell = max(4, round(np.sqrt(plate[..., 0].size / _CELLS)))
        crowded = enlarge(occupancy.crowded, factor, shape)[..., None]
        residuals = _cell_residuals(frames, np.where(crowded, np.nan, plate), cell)
        known = ~np.isnan(residuals[..., 0])
        step = max(rounding, 1.0)
        residuals = np.rint(residuals / step) * step  # few distinct values make a quick fit
        mixtures = select_pixels(
            Histories(np.nan_to_num(residuals), known, step, criterion), n_jobs
        )
        colours = np.nan_to_num(shrink(plate, cell))
        floor = _NOISE_FLOOR * max(rounding, 1)
        components = _components(mixtures, known.sum(axis=0), colours, floor)
        calm = enlarge(_calm(residuals, floor), cell, shape)
        return cls(plate, _edges(plate), calm, cell, components)

    def noise(self, frame: np.ndarray) -> np.ndarray:
        """Return each pixel's variance in this frame over its usual one, at least 1.

        It is a + b * edges: a frame may be grainier everywhere, or blurred or misaligned, which
        shows at edges. Both come from low quantiles of the misfit, which objects do not reach.
        """
        noise = np.ones(frame.shape[:2], np.float32)
        some = np.zeros(frame.shape[:2], bool)
        some[::4, ::4] = ~np.isnan(frame[::4, ::4, 0] + self.plate[::4, ::4, 0])
        if not some.any():
            return noise
        excess = self.score(frame, noise, where=some)[1][some] / _LOW_CHI_SQUARE[frame.shape[2]]
        grain, edges = max(1.0, _low(excess)), self.edges[some]
        strong = edges >= -_low(-edges)
        blur = max(0.0, _low((excess[strong] - grain) / edges[strong]))
        return grain + blur * self.edges

    def score(
        self,
        frame: np.ndarray,
        noise: np.ndarray,
        light: np.ndarray = _UNCHANGED,
        where: np.ndarray = _EVERYWHERE,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each pixel's log odds of an object, and its squared Mahalanobis distance.

        Both are for the likeliest component, around `light` times the plate, with `noise` times
        its variance. Both are 0 outside `where` and at missing pixels.
        """
        evidence, misfit = np.zeros((2, *frame.shape[:2]), np.float32)
        _score(frame, self.plate, light, where, self.components, self.cell, noise, evidence, misfit)
        return evidence, misfit


def _low(values: np.ndarray) -> float:
    """Return the 30% point."""
    rank = int(0.3 * len(values))
    return float(np.partition(values, rank)[rank])


def _edges(plate: np.ndarray) -> np.ndarray:
    """Return the mean squared gradient around each pixel."""
    grey = brightness(plate)
    squares = cv2.Sobel(grey, cv2.CV_32F, 1, 0) ** 2 + cv2.Sobel(grey, cv2.CV_32F, 0, 1) ** 2
    return np.maximum(cv2.blur(np.nan_to_num(squares), (9, 9)), 1)


def _calm(residuals: np.ndarray, floor: float) -> np.ndarray:
    """Return the typical cell's mean residual over that around each cell, at most 1."""
    size = brightness(np.abs(residuals))
    unrest = np.nansum(size, axis=0) / np.maximum((size == size).sum(axis=0), 1)
    unrest = np.maximum(cv2.blur(unrest, (7, 7)), floor)
    return np.minimum(np.median(unrest) / unrest, 1).astype(np.float32)


def _cell_residuals(frames: np.ndarray, plate: np.ndarray, cell: int) -> np.ndarray:
    """Return samples (n, rows, columns, channels) that visit each cell's pixels and all frames."""
    count = max(len(frames), min(_CELL_SAMPLES, len(frames) * cell**2))
    places = np.random.default_rng(0).permutation(cell**2)
    tops, lefts = (np.arange(0, size, cell) for size in plate.shape[:2])
    samples = []
    for i in range(count):
        down, across = divmod(places[i % len(places)], cell)
        pixels = np.ix_(
            np.minimum(tops + down, len(plate) - 1), np.minimum(lefts + across, plate.shape[1] - 1)
        )
        samples.append(frames[i * len(frames) // count][pixels] - plate[pixels])
    return np.stack(samples)


def _components(
    mixtures: PixelMixtures, counts: np.ndarray, colours: np.ndarray, floor: float
) -> np.ndarray:
    """Widen the selected mixtures by what a short history cannot show, and pack them."""
    d = colours.shape[2]
    fitted = mixtures.n_components > 0
    weights = np.where(fitted[..., None], mixtures.weights, [1, 0, 0])
    used = (weights > 0) & fitted[..., None]
    means = np.where(used[..., None], mixtures.means, 0)
    covariances = np.where(used[..., None, None], mixtures.covariances, 0).astype(float)
    typical = np.median(covariances[fitted, 0], axis=0).diagonal() if fitted.any() else np.ones(d)
    doubt = 4 / (weights * counts[..., None] + 1)  # a component of few samples may be too narrow
    covariances += doubt[..., None, None] * np.diag(typical) + floor**2 * np.eye(d)
    covariances += (_FLICKER**2 * colours[..., :, None] * colours[..., None, :])[:, :, None]

    # An object may have any colour. In a scene with little but noise, that range is unknown.
    extent = max(WHITE, 32 * float(np.sqrt(typical.max())))
    packed = pack(weights, means, covariances)
    packed[..., 0] -= d * np.log(extent)
    # However broad a frequent component is, its own typical sample must count as background.
    np.minimum(packed[..., 0], -1 - d / 2, out=packed[..., 0], where=weights > _FREQUENT)
    return packed


@kernel
def _score(
    frame: np.ndarray,
    plate: np.ndarray,
    light: np.ndarray,
    where: np.ndarray,
    components: np.ndarray,
    cell: int,
    noise: np.ndarray,
    evidence: np.ndarray,
    misfit: np.ndarray,
) -> None:
    height, width, d = frame.shape
    for row in range(height):
        for block in range(components.shape[1]):
            mixture = components[row // cell, block]
            for column in range(block * cell, min(block * cell + cell, width)):
                if where.size and not where[row, column]:
                    continue
                gain = light[row, column] if light.size else 1.0
                top = WHITE if gain > 1 else np.inf
                red = frame[row, column, 0] - min(gain * plate[row, column, 0], top)
                if np.isnan(frame[row, column, 0] + plate[row, column, 0]):
                    continue
                green = blue = tint = 0.0
                if d == 3:
                    green = frame[row, column, 1] - min(gain * plate[row, column, 1], top)
                    blue = frame[row, column, 2] - min(gain * plate[row, column, 2], top)
                    tint = (_TINT * (gain - 1) * plate[row, column, 1]) ** 2
                factor = noise[row, column]
                _, cost, misfit[row, column] = likeliest(mixture, red, green, blue, factor, tint)
                evidence[row, column] = cost + d * np.log(factor) / 2 if factor > 1 else cost
