"""The background of one window of video: a plate, and the mixtures of departures from it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ...runtime import kernel, thread_map
from ..background.components import likeliest, pack
from ..background.images import enlarge, quantile, shrink
from ..background.levels import WHITE
from ..background.light import match_light
from ..background.occupancy import coarse_factor, find_occupancy
from ..background.tiles import Histories, PixelMixtures, select_pixels

_CELL_SAMPLES = 64
_CELLS = 8000
_NOISE_FLOOR = 1.5  # recording steps: compression errors stay put, so no history reveals them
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
    cell: int
    components: np.ndarray

    @classmethod
    def fit(cls, frames: np.ndarray, rounding: float, criterion: str, n_jobs: int) -> Scene:
        """Learn the scene from aligned frames (T, H, W, channels), which are overwritten."""
        shape = frames.shape[1:3]
        factor = coarse_factor(shape)
        occupancy = find_occupancy(np.stack([shrink(f, factor) for f in frames]), rounding)

        def keep_clean(t: int) -> None:
            frames[t] = match_light(frames[t], occupancy.plate, factor)
            frames[t][~enlarge(occupancy.clean[t], factor, shape)] = np.nan

        thread_map(keep_clean, range(len(frames)), n_jobs)
        plate = quantile(frames, 0.5)
        cell = max(4, round(np.sqrt(plate[..., 0].size / _CELLS)))
        residuals = _cell_residuals(frames, plate, cell)
        known = ~np.isnan(residuals[..., 0])
        step = max(rounding, 1.0)
        residuals = np.rint(residuals / step) * step  # few distinct values make a quick fit
        mixtures = select_pixels(
            Histories(np.nan_to_num(residuals), known, step, criterion), n_jobs
        )
        colours = np.nan_to_num(shrink(plate, cell))
        floor = _NOISE_FLOOR * max(rounding, 1)
        return cls(plate, cell, _components(mixtures, known.sum(axis=0), colours, floor))

    def normalize(self, frame: np.ndarray) -> tuple[np.ndarray, float]:
        """Return the frame under the plate's light, and its noise variance over the usual one."""
        frame = match_light(frame, self.plate)
        some = np.zeros(frame.shape[:2], bool)
        some[::5, ::5] = ~np.isnan(frame[::5, ::5, 0] + self.plate[::5, ::5, 0])
        if not some.any():
            return frame, 1.0
        misfit = self.score(frame, where=some)[1][some]
        return frame, max(1.0, float(np.quantile(misfit, 0.3)) / _LOW_CHI_SQUARE[frame.shape[2]])

    def score(
        self,
        frame: np.ndarray,
        light: np.ndarray = _UNCHANGED,
        where: np.ndarray = _EVERYWHERE,
        noise: float = 1.0,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each pixel's log odds of an object, and its squared Mahalanobis distance.

        Both are for the likeliest component, around `light` times the plate, with `noise` times
        its variance. Both are 0 outside `where` and at missing pixels.
        """
        evidence, misfit = np.zeros((2, *frame.shape[:2]), np.float32)
        _score(frame, self.plate, light, where, self.components, self.cell, noise, evidence, misfit)
        return evidence, misfit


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
    return packed


@kernel
def _score(
    frame: np.ndarray,
    plate: np.ndarray,
    light: np.ndarray,
    where: np.ndarray,
    components: np.ndarray,
    cell: int,
    noise: float,
    evidence: np.ndarray,
    misfit: np.ndarray,
) -> None:
    height, width, d = frame.shape
    spread = d * np.log(noise) / 2
    for row in range(height):
        for block in range(components.shape[1]):
            mixture = components[row // cell, block]
            for column in range(block * cell, min(block * cell + cell, width)):
                if where.size and not where[row, column]:
                    continue
                gain = light[row, column] if light.size else 1.0
                red = frame[row, column, 0] - gain * plate[row, column, 0]
                if np.isnan(red):
                    continue
                green = blue = tint = 0.0
                if d == 3:
                    green = frame[row, column, 1] - gain * plate[row, column, 1]
                    blue = frame[row, column, 2] - gain * plate[row, column, 2]
                    tint = (_TINT * (gain - 1) * plate[row, column, 1]) ** 2
                _, cost, distance = likeliest(mixture, red, green, blue, noise, tint)
                evidence[row, column], misfit[row, column] = cost + spread, distance
