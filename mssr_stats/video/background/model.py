"""The background that frames are scored against: its pictures, and the spread around them."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from itertools import permutations

import cv2
import numpy as np

from mssr_stats.runtime import thread_map
from mssr_stats.video.background.components import pack, score_frame
from mssr_stats.video.background.occupancy import Occupancy, OccupancySettings
from mssr_stats.video.scene.images import brightness, enlarge, quantile, resized, shrink
from mssr_stats.video.scene.levels import WHITE
from mssr_stats.video.scene.light import LightSettings, match_light

_EVERYWHERE = np.empty((0, 0), bool)
_UNCHANGED = np.empty((0, 0), np.float32)


@dataclass(frozen=True)
class ModelSettings:
    """The constants of `BackgroundModel`."""

    cells: int = 8000  # into which the picture is divided, each with one Gaussian of residuals
    cell_samples: int = 64  # the fewest samples to which that is fitted
    noise_floor: float = 1.5  # least sd, in recording steps: no history shows a codec's errors
    tint: float = 0.05  # sd of the colour of light gained or lost, as a share of that light
    doubt: float = 4.0  # typical variances, over its number of samples, added to a cell's
    occupancy: OccupancySettings = field(default_factory=OccupancySettings)


@dataclass
class BackgroundModel:
    """What frames are scored against, in levels.

    Attributes:
        plates: The background's picture in each state of the scene, the commonest first.
        cell: The side of the squares whose pixels share one Gaussian of their residuals.
        components: Those Gaussians, packed, with costs counted from an object's density.
        calm: The typical residual over that around each pixel, at most 1.
    """

    plates: np.ndarray
    settings: ModelSettings
    cell: int = field(init=False)
    components: np.ndarray = field(init=False)
    calm: np.ndarray = field(init=False)

    @classmethod
    def fit(
        cls,
        frames: np.ndarray,
        occupancy: Occupancy,
        rounding: float,
        settings: ModelSettings,
        n_jobs: int,
    ) -> BackgroundModel:
        """Learn from the aligned frames (n, H, W, channels) that `occupancy` chose.

        They are overwritten.
        """
        shape, light = frames.shape[1:3], settings.occupancy.light
        factor, still = settings.occupancy.factor(shape), occupancy.still[occupancy.chosen]
        for frame, clean in zip(frames, occupancy.clean, strict=True):
            frame[~enlarge(clean, factor, shape)] = np.nan

        def plate_of(state: int) -> np.ndarray:
            members = np.flatnonzero(occupancy.states == state)
            rough = quantile(np.stack([shrink(frames[t], factor) for t in members]), 0.5)
            matched = np.empty((len(members), *frames.shape[1:]), np.float16)

            def match(i: int) -> None:
                matched[i] = match_light(
                    frames[members[i]], rough, still[members[i]], light, factor
                )

            thread_map(match, range(len(members)), n_jobs)
            return quantile(matched, 0.5, n_jobs=n_jobs)

        model = cls(np.stack([plate_of(k) for k in range(occupancy.states.max() + 1)]), settings)
        _fill_gaps(model.plates, light)

        def subtract(t: int) -> None:
            frames[t] = np.subtract(*model.expect(frames[t], still[t]))

        thread_map(subtract, range(len(frames)), n_jobs)
        frames[:, enlarge(occupancy.crowded, factor, shape)] = np.nan
        model.cell = max(4, round(np.sqrt(np.prod(shape) / settings.cells)))
        residuals = _cell_samples(frames, model.cell, settings.cell_samples)
        floor = settings.noise_floor * max(rounding, 1.0)
        model.components = _gaussians(residuals, floor, settings.doubt)
        model.calm = enlarge(_calm(residuals, floor), model.cell, model.plates[0].shape)
        return model

    def expect(self, frame: np.ndarray, still: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return a frame and the background that it should show, under one light.

        That background is the blend of the states' plates that fits the frame best.
        """
        plate = self.plates[0]
        if len(self.plates) > 1:
            plate = np.einsum("k,k...", _blend(frame, self._grid, still), self.plates)
        return match_light(frame, plate, still, self.settings.occupancy.light), plate

    def patchily_lit(self, frame: np.ndarray, plate: np.ndarray, size: int) -> np.ndarray:
        """Move each patch of a plate towards the darkest or brightest state, as suits the frame.

        A shadow on a sunny day looks as the whole ground does under a cloud.
        """
        way, unit, darkest = self._range
        share = cv2.medianBlur(cv2.patchNaNs(brightness((frame - plate) * unit), 0), size)
        now = brightness((plate - darkest) * unit)
        share = np.minimum(np.maximum(share, np.minimum(-now, 0)), np.maximum(1 - now, 0))
        return plate + np.atleast_3d(cv2.merge([share] * plate.shape[2])) * way

    @cached_property
    def _grid(self) -> np.ndarray:
        return np.stack([_sparse(plate) for plate in self.plates])

    @cached_property
    def _range(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        order = np.nan_to_num(self.plates[:, ::4, ::4]).mean(axis=(1, 2, 3)).argsort()
        darkest, brightest = np.nan_to_num(self.plates[order[[0, -1]]])
        way = brightest - darkest
        return way, way / (brightness(way**2)[..., None] + 1), darkest

    def score(
        self,
        frame: np.ndarray,
        plate: np.ndarray,
        sensitivity: float,
        light: np.ndarray = _UNCHANGED,
        where: np.ndarray = _EVERYWHERE,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each pixel's log odds of an object, and its squared Mahalanobis distance.

        Both are for the cell's Gaussian, around `light` times the plate, with differences
        counted `sensitivity` times. Both are 0 outside `where` and at missing pixels.
        """
        evidence, misfit = np.zeros((2, *frame.shape[:2]), np.float32)
        model = self.components, self.cell, self.settings.tint
        score_frame(frame, plate, light, where, *model, sensitivity**-2.0, evidence, misfit)
        return evidence, misfit


def _fill_gaps(plates: np.ndarray, settings: LightSettings) -> None:
    """Where one state never shows the ground, relight another state's picture."""
    everywhere = np.ones((1, 1), bool)
    for target, source in permutations(range(len(plates)), 2):
        if (gaps := np.isnan(plates[target])).any():
            relit = match_light(plates[source], plates[target], everywhere, settings)
            plates[target][gaps] = relit[gaps]


def _sparse(image: np.ndarray) -> np.ndarray:
    """Return an image's brightness on a grid of about 2,500 points."""
    stride = max(1, round(np.sqrt(image[..., 0].size / 2500)))
    return brightness(image[::stride, ::stride])


def _blend(frame: np.ndarray, plates: np.ndarray, still: np.ndarray) -> np.ndarray:
    """Return the weights, summing to 1, with which the plates best make up a frame.

    `plates` are `_sparse`. The fit has Cauchy's loss so that objects do not count.
    """
    gaps = plates - _sparse(frame)
    usable = resized(still, gaps.shape[1:]) & ~np.isnan(gaps).any(axis=0)
    usable = usable if usable.mean() > 0.1 else ~np.isnan(gaps).any(axis=0)
    gaps = gaps.reshape(len(gaps), -1).compress(usable.ravel(), 1).astype(float)
    if not gaps.size:
        return np.eye(len(plates), dtype=np.float32)[0]
    weights = nearest = np.eye(len(plates))[np.sqrt(np.abs(gaps)).sum(axis=1).argmin()]
    rank = gaps.shape[1] * 3 // 10
    for _ in range(4):
        error = np.abs(weights @ gaps)
        trust = 1 / (1 + (error / (4 * np.partition(error, rank)[rank] + 1)) ** 2) ** 2
        products = (gaps * trust) @ gaps.T / trust.sum() + 0.1 * np.eye(len(plates))
        best = np.linalg.solve(products, np.ones(len(plates)))
        step = best / best.sum() - nearest
        weights = nearest + step / max(np.abs(step).max(), 1)  # no further than the next state
    return weights.astype(np.float32)


def _calm(residuals: np.ndarray, floor: float) -> np.ndarray:
    """Return the typical cell's mean residual over that around each cell, at most 1."""
    size = brightness(np.abs(residuals))
    unrest = np.nansum(size, axis=0) / np.maximum((size == size).sum(axis=0), 1)
    unrest = np.maximum(cv2.blur(unrest, (7, 7)), floor)
    return np.minimum(np.median(unrest) / unrest, 1).astype(np.float32)


def _cell_samples(frames: np.ndarray, cell: int, fewest: int) -> np.ndarray:
    """Return samples (n, rows, columns, channels) that visit each cell's pixels and all frames."""
    count = max(len(frames), min(fewest, len(frames) * cell**2))
    places = np.random.default_rng(0).permutation(cell**2)
    tops, lefts = (np.arange(0, size, cell) for size in frames.shape[1:3])
    samples = []
    for i in range(count):
        down, across = divmod(places[i % len(places)], cell)
        pixels = np.ix_(
            np.minimum(tops + down, frames.shape[1] - 1),
            np.minimum(lefts + across, frames.shape[2] - 1),
        )
        samples.append(frames[i * len(frames) // count][pixels])
    return np.stack(samples)


def _gaussians(residuals: np.ndarray, floor: float, doubt: float) -> np.ndarray:
    """Fit each cell's residuals, widen the fit by what a short history cannot show, and pack it."""
    d, counts = residuals.shape[-1], np.count_nonzero(~np.isnan(residuals[..., 0]), axis=0)
    means = np.nansum(residuals, axis=0, dtype=float) / counts.clip(1)[..., None]
    centred = np.moveaxis(np.nan_to_num(residuals - means), 0, -1)
    covariances = centred @ centred.swapaxes(-1, -2) / counts.clip(1)[..., None, None]
    fitted = covariances[counts > 1]
    typical = np.median(fitted, axis=0).diagonal() if len(fitted) else np.ones(d)
    covariances += (doubt / (counts + 1))[..., None, None] * np.diag(typical) + floor**2 * np.eye(d)

    # An object may have any colour. In a scene with little but noise, that range is unknown.
    extent = max(WHITE, 32 * float(np.sqrt(typical.max())))
    packed = pack(np.ones((*counts.shape, 1)), means[:, :, None], covariances[:, :, None])
    packed[..., 0] -= d * np.log(extent)
    return packed
