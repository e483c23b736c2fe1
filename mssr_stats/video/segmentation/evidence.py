"""The evidence for an object at each pixel: its misfit to the background's mixtures."""

from __future__ import annotations

from dataclasses import dataclass, field

import cv2
import numpy as np

from mssr_stats.runtime import kernel, thread_map
from mssr_stats.video.background.components import likeliest, pack
from mssr_stats.video.background.occupancy import OccupancySettings, find_occupancy
from mssr_stats.video.background.pixels import Histories, PixelMixtures, select_pixels
from mssr_stats.video.scene.images import brightness, enlarge, quantile, shrink
from mssr_stats.video.scene.levels import WHITE
from mssr_stats.video.scene.light import match_light

_LOW_CHI_SQUARE = {1: 0.1485, 3: 1.4237}  # the 30% points
_EVERYWHERE = np.empty((0, 0), bool)
_UNCHANGED = np.empty((0, 0), np.float32)


@dataclass(frozen=True)
class ModelSettings:
    """The constants of `BackgroundModel`."""

    frames: int = 64  # from which the model is learned
    cells: int = 8000  # into which the picture is divided, each with one mixture
    cell_samples: int = 64  # the fewest samples to which a cell's mixture is fitted
    noise_floor: float = 1.5  # least sd, in recording steps: no history shows a codec's errors
    flicker: float = 0.02  # sd of the light, as a share of the brightness
    tint: float = 0.02  # sd of the colour of light gained or lost, as a share of that light
    frequent: float = 0.2  # weight above which a component's typical sample is always background
    doubt: float = 4.0  # typical variances, over its number of samples, added to a component
    frame_noise: bool = True  # widen the variances in a grainy or blurred frame
    occupancy: OccupancySettings = field(default_factory=OccupancySettings)


@dataclass
class BackgroundModel:
    """What frames are scored against, in levels.

    The pixels of a cell, `cell` pixels square, share the mixture selected for their residuals from
    the plate. `components` holds those packed, with costs counted from an object's density.
    """

    plate: np.ndarray
    edges: np.ndarray
    calm: np.ndarray
    cell: int
    components: np.ndarray
    settings: ModelSettings

    @classmethod
    def fit(
        cls,
        frames: np.ndarray,
        rounding: float,
        criterion: str,
        settings: ModelSettings,
        n_jobs: int,
    ) -> BackgroundModel:
        """Learn the background from aligned frames (T, H, W, channels), which are overwritten."""
        shape = frames.shape[1:3]
        factor = settings.occupancy.factor(shape)
        small = np.stack([shrink(frame, factor) for frame in frames])
        occupancy = find_occupancy(small, rounding, settings.occupancy, n_jobs)

        def keep_clean(t: int) -> None:
            frames[t] = match_light(frames[t], occupancy.plate, settings.occupancy.light, factor)
            frames[t][~enlarge(occupancy.clean[t], factor, shape)] = np.nan

        thread_map(keep_clean, range(len(frames)), n_jobs)
        plate = quantile(frames, 0.5, n_jobs=n_jobs)
        cell = max(4, round(np.sqrt(plate[..., 0].size / settings.cells)))
        crowded = enlarge(occupancy.crowded, factor, shape)[..., None]
        residuals = _cell_residuals(
            frames, np.where(crowded, np.nan, plate), cell, settings.cell_samples
        )
        known = ~np.isnan(residuals[..., 0])
        step = max(rounding, 1.0)
        residuals = np.rint(residuals / step) * step  # few distinct values make a quick fit
        mixtures = select_pixels(
            Histories(np.nan_to_num(residuals), known, step, criterion), n_jobs
        )
        colours = np.nan_to_num(shrink(plate, cell))
        floor = settings.noise_floor * max(rounding, 1)
        components = _components(mixtures, known.sum(axis=0), colours, floor, settings)
        calm = enlarge(_calm(residuals, floor), cell, shape)
        return cls(plate, _edges(plate), calm, cell, components, settings)

    def noise(self, frame: np.ndarray) -> np.ndarray:
        """Return each pixel's variance in this frame over its usual one, at least 1.

        It is a + b * edges: a frame may be grainier everywhere, or blurred or misaligned, which
        shows at edges. Both come from low quantiles of the misfit, which objects do not reach.
        """
        noise = np.ones(frame.shape[:2], np.float32)
        some = np.zeros(frame.shape[:2], bool)
        some[::4, ::4] = ~np.isnan(frame[::4, ::4, 0] + self.plate[::4, ::4, 0])
        if not (some.any() and self.settings.frame_noise):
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
        _score(
            frame,
            self.plate,
            light,
            where,
            self.components,
            self.cell,
            self.settings.tint,
            noise,
            evidence,
            misfit,
        )
        return evidence, misfit


def _low(values: np.ndarray) -> float:
    """Return the 30% point."""
    return float(np.partition(values, rank := int(0.3 * len(values)))[rank])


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


def _cell_residuals(frames: np.ndarray, plate: np.ndarray, cell: int, fewest: int) -> np.ndarray:
    """Return samples (n, rows, columns, channels) that visit each cell's pixels and all frames."""
    count = max(len(frames), min(fewest, len(frames) * cell**2))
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
    mixtures: PixelMixtures,
    counts: np.ndarray,
    colours: np.ndarray,
    floor: float,
    settings: ModelSettings,
) -> np.ndarray:
    """Widen the selected mixtures by what a short history cannot show, and pack them."""
    d = colours.shape[2]
    fitted = mixtures.n_components > 0
    weights = np.where(fitted[..., None], mixtures.weights, [1, 0, 0])
    used = (weights > 0) & fitted[..., None]
    means = np.where(used[..., None], mixtures.means, 0)
    covariances = np.where(used[..., None, None], mixtures.covariances, 0).astype(float)
    typical = np.median(covariances[fitted, 0], axis=0).diagonal() if fitted.any() else np.ones(d)
    doubt = settings.doubt / (weights * counts[..., None] + 1)
    covariances += doubt[..., None, None] * np.diag(typical) + floor**2 * np.eye(d)
    covariances += (settings.flicker**2 * colours[..., :, None] * colours[..., None, :])[:, :, None]

    # An object may have any colour. In a scene with little but noise, that range is unknown.
    extent = max(WHITE, 32 * float(np.sqrt(typical.max())))
    packed = pack(weights, means, covariances)
    packed[..., 0] -= d * np.log(extent)
    # However broad a frequent component is, its own typical sample must count as background.
    np.minimum(packed[..., 0], -1 - d / 2, out=packed[..., 0], where=weights > settings.frequent)
    return packed


@kernel
def _score(
    frame: np.ndarray,
    plate: np.ndarray,
    light: np.ndarray,
    where: np.ndarray,
    components: np.ndarray,
    cell: int,
    tint_share: float,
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
                    tint = (tint_share * (gain - 1) * plate[row, column, 1]) ** 2
                factor = noise[row, column]
                _, cost, misfit[row, column] = likeliest(mixture, red, green, blue, factor, tint)
                evidence[row, column] = cost + d * np.log(factor) / 2 if factor > 1 else cost
