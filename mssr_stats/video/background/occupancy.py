"""Which samples of each pixel show the background, judged from the pixel's neighbours.

One pixel's history cannot tell a parked car from the road. Its neighbours can: objects are
compact regions that change together, and their outlines are edges.
"""

from dataclasses import dataclass, field
from itertools import pairwise

import cv2
import numpy as np

from mssr_stats.runtime import checkpoint
from mssr_stats.video.scene.images import brightness, disk, quantile, regions_of
from mssr_stats.video.scene.light import LightSettings, match_light


@dataclass(frozen=True)
class OccupancySettings:
    """The constants of `find_occupancy`. Lengths are in pixels of the small copy."""

    pixels: int = 24_000  # in the small copy of the frames, which holds the regional evidence
    quiet_share: float = 0.2  # of the frames, from which a pixel's first value is taken
    changed: float = 4.0  # multiple of a pixel's usual residual at which it has changed
    ridge: float = 4.0  # multiple of its surroundings' residual that a thin line may claim
    margin: int = 2  # around a changed region, whose samples are not clean either
    returns: float = 4  # to one colour, that make it a state of the background; inf: never
    rounds: int = 5  # of repairing the plate; 1 looks for no ghosts
    sharper: float = 1.25  # ratio of a ghost's outline in the plate to that in the frame
    abrupt: float = 0.25  # share of a ghost's contrast that lies in one step at its outline
    still_share: float = 0.75  # of a ghost's pixels, which must be unchanged in the next frame
    light: LightSettings = field(default_factory=LightSettings)

    def factor(self, shape: tuple[int, ...]) -> int:
        """Return the factor by which frames of this shape are shrunk."""
        return max(1, round(np.sqrt(shape[0] * shape[1] / self.pixels)))


@dataclass
class Occupancy:
    """`clean` (T, h, w) is True where a sample shows the background, whose image is `plate`.

    A `crowded` pixel is never clear of objects, and its clean samples are only the likeliest.
    """

    clean: np.ndarray
    plate: np.ndarray
    crowded: np.ndarray


def find_occupancy(
    frames: np.ndarray, rounding: float, settings: OccupancySettings, n_jobs: int = 1
) -> Occupancy:
    """Find the clean samples of aligned frames (T, h, w, channels), in levels, NaN where missing.

    `rounding` is the recording step in levels. The steps are:

    1. Start from each pixel's median over the frames in which its surroundings change least.
    2. Mark the regions of each frame that differ from this plate by much more than usual.
    3. Release a region that keeps returning to one place and colour: it blinks or sways.
    4. A still region whose outline is sharper in the plate than in the frame is a ghost: the
       object is in the plate, and the frame shows the background. Repair the plate and repeat.
    """
    plate = quantile(frames, 0.5, None, n_jobs) if len(frames) > 2 else frames[0]
    frames = np.stack([match_light(frame, plate, settings.light) for frame in frames])
    seen = ~np.isnan(frames[..., 0])
    reach = int(np.sqrt(plate[..., 0].size) / 8) | 1
    stir = _stir(frames)
    for turn in range(3):
        unrest = _pool(stir + _residuals(frames, plate) if turn or len(frames) < 3 else stir, reach)
        quiet = seen & (unrest <= quantile(unrest, settings.quiet_share, seen, n_jobs))
        plate = quantile(frames, 0.5, quiet, n_jobs)

    clean, votes = quiet, max(min(3, len(frames) // 4), len(frames) // 16, 1)
    for turn in range(settings.rounds):
        checkpoint()
        residuals = _residuals(frames, plate)
        pooled = _pool(residuals, 3)
        tolerance = _tolerance(quantile(pooled, 0.5, clean, n_jobs), rounding, settings)
        changed = _regions(pooled / tolerance, settings.changed) & seen
        changed &= ~_recurring(frames, changed, tolerance, settings.returns)
        occupied = np.stack([cv2.dilate(c.view(np.uint8), disk(settings.margin)) for c in changed])
        clean = seen & (occupied == 0)
        crowded = ~clean.any(axis=0)
        if crowded.any():
            around = np.where(seen[:, crowded], _pool(residuals, 7)[:, crowded], np.nan)
            clean[:, crowded] = around <= quantile(around[:, None], settings.quiet_share / 2)
        if turn < settings.rounds - 1:
            ghosts = _ghosts(frames, plate, changed, residuals, tolerance, settings)
            clean = np.where(ghosts.sum(axis=0) >= votes, ghosts, clean)
        plate, before = quantile(frames, 0.5, clean, n_jobs), plate
        if turn and not (brightness(np.abs(plate - before)) > tolerance).any():
            break
    return Occupancy(clean, plate, crowded)


def _residuals(frames: np.ndarray, plate: np.ndarray) -> np.ndarray:
    """Return the mean absolute difference from the plate, (T, h, w), and 0 where missing."""
    return np.stack([np.fmax(brightness(np.abs(frame - plate)), 0) for frame in frames])


def _pool(maps: np.ndarray, width: int) -> np.ndarray:
    return np.stack([cv2.blur(image, (width, width)) for image in maps])


def _stir(frames: np.ndarray) -> np.ndarray:
    """Return each sample's mean difference from the samples before and after it."""
    steps = [np.fmax(brightness(np.abs(a - b)), 0) for a, b in pairwise(frames)]
    if not steps:
        return np.zeros(frames.shape[:3], np.float32)
    return np.stack([(a + b) / 2 for a, b in pairwise([steps[0], *steps, steps[-1]])])


def _tolerance(usual: np.ndarray, rounding: float, settings: OccupancySettings) -> np.ndarray:
    """Return the difference above which a pixel has changed, given its `usual` one."""
    usual = np.fmax(usual, 0)
    usual = np.maximum(usual, max(float(np.median(usual)), rounding / 2, 0.5))
    # A thin ridge far above its surroundings is a seam in the plate, not a restless place.
    around = cv2.morphologyEx(usual, cv2.MORPH_OPEN, disk(2))
    return settings.changed * np.minimum(usual, settings.ridge * around)


def _regions(excess: np.ndarray, multiple: float) -> np.ndarray:
    """Return the compact regions where excess is over 1, or more in a frame that is noisier."""
    regions = []
    for ratio in excess:
        noise = max(1.0, multiple * float(np.quantile(ratio[::4, ::4], 0.3)))
        above = (ratio > noise).view(np.uint8)
        above = cv2.morphologyEx(above, cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))
        regions.append(cv2.morphologyEx(above, cv2.MORPH_CLOSE, disk(1)))
    return np.stack(regions).view(bool)


def _recurring(
    frames: np.ndarray, changed: np.ndarray, tolerance: np.ndarray, returns: float
) -> np.ndarray:
    """Return the changed samples that are a second state of the background.

    The state must come back several times, in one colour, and mostly all at once: a stream of
    like objects also comes back, but fills only a part of its lane at a time.
    """
    recurring = np.zeros_like(changed)
    restless = (changed[1:] & ~changed[:-1]).sum(axis=0) + changed[0] >= returns
    if not restless.any():
        return recurring
    samples, active = frames[:, restless], changed[:, restless]
    state = quantile(samples[:, None], 0.5, active[:, None])[0]
    same = active & (brightness(np.abs(samples - state)) < 2 * tolerance[restless])
    count, labels = regions_of(restless)
    region = labels[restless]
    lit, alike = (
        np.stack([np.bincount(region, row, count) for row in on]) for on in (active, same)
    )
    area, total = np.bincount(region, minlength=count), lit.sum(axis=0)
    in_place = (2 * (lit**2).sum(axis=0) > area * total) & (2 * alike.sum(axis=0) > total)
    recurring[:, restless] = same & in_place[region]
    return recurring


def _ghosts(
    frames: np.ndarray,
    plate: np.ndarray,
    changed: np.ndarray,
    residuals: np.ndarray,
    tolerance: np.ndarray,
    settings: OccupancySettings,
) -> np.ndarray:
    """Return the changed regions that stand still and whose outline belongs to the plate."""
    ghosts = np.zeros_like(changed)
    for t in map(int, np.flatnonzero(changed.any(axis=(1, 2)))):
        cores = _cores(changed[t], residuals[t], tolerance)
        count, labels = regions_of(cores)
        inside = labels[cores]
        steady = np.zeros(count)
        for other in {max(t - 1, 0), min(t + 1, len(frames) - 1)} - {t}:
            gap = brightness(np.abs(frames[t][cores] - frames[other][cores]))
            steady = np.maximum(steady, np.bincount(inside, gap < 2 * tolerance[cores], count))
        area = np.bincount(inside, minlength=count)
        still = (area >= 9) & ((steady > settings.still_share * area) | (len(frames) < 3))
        if still.any():
            in_frame, in_plate = _outline_contrast(still[labels], labels, count, frames[t], plate)
            depth = np.bincount(inside, residuals[t][cores], count) / np.maximum(area, 1)
            sharper = in_plate > settings.sharper * np.abs(in_frame)
            sharper &= in_plate > settings.abrupt * depth
            sharper &= ~_same_texture(frames[t], plate, labels, count)
            found = cv2.dilate((still & sharper)[labels].view(np.uint8), disk(2)).view(bool)
            ghosts[t] = found & changed[t] & ((still & sharper)[labels] | ~cores)
    return ghosts


def _cores(changed: np.ndarray, residual: np.ndarray, tolerance: np.ndarray) -> np.ndarray:
    """Return the changed regions without the faint fringes that would hide their outlines."""
    count, labels = regions_of(changed)
    region, size = labels[changed], residual[changed]
    height = np.bincount(region, size**2, count) / (np.bincount(region, size, count) + 1e-6)
    cores = changed & (residual > np.maximum(tolerance, 0.2 * height[labels]))
    return cv2.morphologyEx(cores.view(np.uint8), cv2.MORPH_CLOSE, disk(1)).view(bool)


def _same_texture(
    frame: np.ndarray, plate: np.ndarray, labels: np.ndarray, count: int
) -> np.ndarray:
    """Say for each region whether both images show one texture, so that only light changed."""
    inside = labels > 0
    a, b = (np.nan_to_num(cv2.Laplacian(brightness(i), cv2.CV_32F)[inside]) for i in (frame, plate))
    ab, aa, bb = (np.bincount(labels[inside], product, count) for product in (a * b, a * a, b * b))
    return ab > 0.5 * np.sqrt(aa * bb)


def _outline_contrast(
    core: np.ndarray, labels: np.ndarray, count: int, frame: np.ndarray, plate: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return how much of the step at each region's outline lies in the frame, and in the plate.

    Gradients across the outline count only along the region's own change of colour, and with
    their sign, so that texture averages out.
    """
    across_x, across_y = _gradients(core.astype(np.float32))
    outline = ((across_x != 0) | (across_y != 0))[..., 0]
    across_x, across_y = across_x[outline], across_y[outline]
    change = np.nan_to_num(core[..., None] * (frame - plate))
    change = np.atleast_3d(cv2.blur(change, (5, 5)))[outline]
    change /= np.linalg.norm(change, axis=1, keepdims=True) + 1e-6
    region = cv2.dilate(labels.astype(np.float32), disk(2))[outline].astype(int)
    in_frame, in_plate = (
        ((dx[outline] * across_x + dy[outline] * across_y) * change).sum(axis=1)
        for dx, dy in (_gradients(frame), _gradients(plate))
    )
    known = ~np.isnan(in_frame + in_plate)
    region = region[known]
    unit = np.bincount(region, (across_x**2 + across_y**2)[known, 0], count) + 1e-6
    unit *= np.sqrt(frame.shape[2])
    return (
        np.bincount(region, in_frame[known], count) / unit,
        -np.bincount(region, in_plate[known], count) / unit,
    )


def _gradients(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    dx, dy = cv2.Sobel(image, cv2.CV_32F, 1, 0), cv2.Sobel(image, cv2.CV_32F, 0, 1)
    return np.atleast_3d(dx), np.atleast_3d(dy)
