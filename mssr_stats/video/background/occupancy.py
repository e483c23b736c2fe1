"""Which samples of each pixel show the background.

A sample is clean if it agrees with its pixel's background component, or if it differs in a way that
no object would. The evidence is regional, so all of this runs on a small copy of the frames.
"""

from dataclasses import dataclass, field
from itertools import pairwise

import cv2
import numpy as np

from mssr_stats.runtime import checkpoint, thread_map
from mssr_stats.video.background.candidates import (
    CandidateSettings,
    background_samples,
    scene_states,
)
from mssr_stats.video.scene.images import (
    brightness,
    disk,
    is_blank,
    pooled,
    quantile,
    reach,
    regions_of,
)
from mssr_stats.video.scene.levels import spread
from mssr_stats.video.scene.light import LightSettings, fit_exposure, match_light
from mssr_stats.video.scene.regions import outline_ratio, shared_detail
from mssr_stats.video.scene.stillness import find_steps, light_steps, stir_of

NO_BACKGROUND = (
    "The frames show no lasting background: most of the picture keeps changing. Objects may fill "
    "the view throughout, or the camera may move in a way that cannot be followed. Choose a longer "
    "span, or a region (roi) in which the ground shows."
)


@dataclass(frozen=True)
class OccupancySettings:
    """The constants of `find_occupancy`. Lengths are in pixels of the small copy."""

    pixels: int = 16_000  # in the small copy of the frames
    even_frames: int = 48  # spread evenly over the clip, to which the mixtures are fitted
    still_frames: int = 16  # further frames, each the stillest of its stretch of the clip
    quiet_share: float = 0.05  # of the frames, in which a place shows its usual residual
    changed: float = 4.0  # multiple of that residual at which a sample is not background
    margin: int = 2  # around a changed region, whose samples are not clean either
    returns: float = 4  # to one colour, that make it a state of the background; inf: never
    rounds: int = 2  # of measuring the usual residual and finding the clean samples
    drift: float = 3.0  # levels a frame, beyond the noise: no object makes a slower change
    relighting: float = 5.0  # multiple of a change of the whole picture that a sunlit wall may make
    slack: float = 0.3  # share of a change of light that a pixel may miss; half near motion
    same_texture: float = 0.6  # correlation of detail above which a lasting change is only light
    patch: float = 2.2  # ratio of a chosen region's outline to the median's that overrules it
    hidden: float = 0.5  # share of the picture that never settles, if there is no background
    candidates: CandidateSettings = field(default_factory=CandidateSettings)
    light: LightSettings = field(default_factory=LightSettings)

    def factor(self, shape: tuple[int, ...]) -> int:
        """Return the factor by which frames of this shape are shrunk."""
        return max(1, round(np.sqrt(shape[0] * shape[1] / self.pixels)))


@dataclass
class Occupancy:
    """What the small copy of a clip says of its background.

    Attributes:
        chosen: The positions of the n frames that were judged.
        clean: True where one of their samples shows the background. Shape (n, h, w).
        crowded: True where objects never leave, so that the clean samples are only the likeliest.
        states: Each one's state of the scene, such as sun or cloud; 0 is the commonest. Shape (n,).
        still: True where a sample, of any frame, is as still as its place gets. Shape (T, h, w).
        groundless: Most of the picture shows no lasting background.
    """

    chosen: np.ndarray
    clean: np.ndarray
    crowded: np.ndarray
    states: np.ndarray
    still: np.ndarray
    groundless: bool


def find_occupancy(
    frames: np.ndarray, rounding: float, criterion: str, settings: OccupancySettings, n_jobs: int
) -> Occupancy:
    """Find the clean samples of aligned frames (T, h, w, channels), in levels, NaN where missing.

    `rounding` is the recording step in levels, and `criterion` selects the mixtures.
    """
    steps, noise = find_steps(frames, rounding)
    stir = stir_of(steps)[: len(frames)] / noise
    still = stir < settings.light.still * quantile(stir, 0.05, None, n_jobs).clip(1, 2)
    blank = np.array([is_blank(frame) for frame in frames])
    chosen, stillest = _choose_frames(stir, blank, settings)
    raw, calm = frames[chosen], still[chosen]

    def under_light_of(picture: np.ndarray) -> np.ndarray:
        def match(i: int) -> np.ndarray:
            return match_light(raw[i], picture, calm[i], settings.light)

        return np.stack(thread_map(match, range(len(raw)), n_jobs))

    usual = quantile(raw, 0.5, calm, n_jobs)  # has the usual light, but may hold a parked object
    levelled = under_light_of(match_light(frames[stillest], usual, still[stillest], settings.light))
    background, stir = background_samples(
        levelled, stir[chosen], noise, rounding, criterion, settings.candidates, n_jobs
    )
    background = _without_patches(background, levelled, settings)
    # A component may be broad, so the picture is taken from its quietest samples.
    stir = pooled(stir, reach(stir))
    background &= stir <= 2 * np.fmax(quantile(stir, 0, background, n_jobs), 1)
    plate, unlit = (quantile(each, 0.5, background, n_jobs) for each in (levelled, raw))

    relighting = settings.relighting * light_steps(frames) * ~(blank[1:] | blank[:-1])
    spells = _spells(steps, noise + settings.drift, relighting)
    busy = spells[(chosen + 1).clip(max=len(frames) - 1)] > spells[(chosen - 1).clip(0)]
    lit, unlit = under_light_of(plate) - plate, raw - unlit
    errors = _least_errors(lit, unlit)
    for error, change, steady in zip(errors, lit, calm, strict=True):
        _own_light(error, change + plate, plate, steady, settings.same_texture)
    slack = settings.slack * np.fmax(brightness(np.abs(lit - unlit)), 0) * np.where(busy, 0.5, 1)
    clean, crowded = _clean_samples(
        errors, slack, stir, spells[chosen], background, rounding, settings
    )

    exposures = (fit_exposure(f, plate, c, settings.light) for f, c in zip(raw, calm, strict=True))
    behind = [gain * plate + offset for gain, offset in exposures]
    pictures = brightness(np.where(clean[..., None], raw, behind))
    states = scene_states(pictures, criterion, settings.candidates)
    # A window that catches the sun differs throughout one state, but keeps its texture.
    for state in range(states.max() + 1) if states.any() else ():
        own = states == state
        gaps = (clean[own].mean(axis=0) < 0.25) & (calm[own].mean(axis=0) > 0.7) & ~crowded
        picture = quantile(raw[own], 0.5)
        alike = brightness(np.abs(raw[own] - picture)) < 0.2 * brightness(picture) + noise
        labels = regions_of(gaps)[1]
        clean[own] |= (
            alike & (shared_detail(labels, picture, plate) > settings.same_texture)[labels]
        )
    groundless = _hidden(errors, raw, noise) > settings.hidden and not _detail_repeats(raw, clean)
    return Occupancy(chosen, clean, crowded, states, still, groundless)


def _choose_frames(
    stir: np.ndarray, blank: np.ndarray, settings: OccupancySettings
) -> tuple[np.ndarray, int]:
    """Return the positions of some evenly spread and some still frames, and of the stillest."""
    unrest = np.log1p(stir[:, ::4, ::4]).mean(axis=(1, 2))
    usable = np.flatnonzero(~blank | blank.all())
    stretches = np.array_split(usable, min(settings.still_frames, len(usable)))
    still = [stretch[unrest[stretch].argmin()] for stretch in stretches]
    chosen = np.union1d(usable[spread(len(usable), settings.even_frames)], still)
    return chosen, min(still, key=unrest.__getitem__)


def _spells(steps: np.ndarray, drift: float, relighting: np.ndarray) -> np.ndarray:
    """Count the abrupt changes near each pixel before each frame, shape (T, h, w).

    Samples with equal counts lie in one spell, in which nothing came or went. A step is abrupt if
    it is more than `drift`. While the light changes it may be larger by that step's `relighting`,
    except where something was moving already.
    """
    counts = np.zeros((len(relighting) + 1, *steps.shape[1:]), np.int16)
    moving: np.ndarray = np.zeros(steps.shape[1:], np.uint8)
    for t, allowance in enumerate(relighting):
        abrupt = (steps[t] > drift + allowance) | ((steps[t] > drift) & (moving > 0))
        moving = cv2.dilate(abrupt.view(np.uint8), disk(2))
        counts[t + 1] = counts[t] + cv2.dilate(moving, disk(2))
    return counts


def _least_errors(lit: np.ndarray, unlit: np.ndarray) -> np.ndarray:
    """Return the residuals if each pixel follows the frame's light as far as suits it.

    When a cloud darkens the ground, the sky stays as it was. `lit` are the residuals of pixels
    that follow the light fully, and `unlit` of those that do not follow it at all.
    """
    way = lit - unlit
    share = -brightness(unlit * way) / (brightness(way * way) + 1e-3)
    return unlit + share.clip(0, 1.3)[..., None] * way


def _clean_samples(
    errors: np.ndarray,
    slack: np.ndarray,
    stir: np.ndarray,
    spells: np.ndarray,
    likeliest: np.ndarray,
    rounding: float,
    settings: OccupancySettings,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the samples outside the compact regions that differ by much more than usual.

    `slack` is added to each sample's tolerance. A sample is also clean if it lies in one of the
    `spells` with a clean one. Where that leaves none, the `likeliest` samples are returned.
    The second result marks those crowded pixels.
    """
    seen = ~np.isnan(errors[..., 0])
    sizes = np.fmax(brightness(np.abs(errors)), 0)
    local = pooled(sizes, 3)
    around = np.log(pooled(sizes, reach(sizes)).clip(0) + 1) + np.log(stir.clip(0) + 1)
    clean = seen & (around <= quantile(around, settings.quiet_share, seen))
    for _ in range(settings.rounds):
        checkpoint()
        usual = cv2.blur(np.fmax(quantile(local, 0.5, clean), 0), (3, 3))
        typical = max(float(np.median(usual)), rounding / 2, 0.5)
        tolerance = settings.changed * np.maximum(usual, typical)
        excess = local / (tolerance + slack)
        changed = np.stack([_regions(each, settings.changed) for each in excess]) & seen
        changed &= ~_recurring(errors, changed, tolerance, settings.returns)
        clean = seen & (
            np.stack([cv2.dilate(c.view("u1"), disk(settings.margin)) for c in changed]) == 0
        )
        for order in (range(len(clean)), range(len(clean))[::-1]):
            for last, this in pairwise(order):
                clean[this] |= clean[last] & (spells[this] == spells[last])
        crowded = ~clean.any(axis=0)
        clean = np.where(crowded, likeliest, clean)
    return clean | ~seen, crowded


def _own_light(
    errors: np.ndarray, lit: np.ndarray, plate: np.ndarray, still: np.ndarray, least: float
) -> None:
    """Lower a frame's `errors` in large, still regions that only have a light of their own.

    `lit` is the frame under the plate's light. Their detail must correlate by `least`.
    """
    count, labels = regions_of(
        _regions(cv2.blur(np.fmax(brightness(np.abs(errors)), 0), (3, 3)) / 8, 0)
    )
    area, calm = (np.bincount(labels.ravel(), w, count) for w in (None, still.ravel()))
    large = (area > 0.05 * labels.size) & (calm > 0.7 * area)
    for label in (
        np.flatnonzero(large & (shared_detail(labels, lit, plate) > least))
        if large[1:].any()
        else ()
    ):
        region = cv2.dilate((labels == label).view(np.uint8), disk(2)).view(bool)
        gain = np.nanmedian((lit[region] + 1) / (np.abs(plate[region]) + 1), axis=0)
        own = (lit - gain * plate) / np.maximum(gain, 1)
        better = region & (brightness(np.abs(own)) < brightness(np.abs(errors)))
        errors[better] = own[better]


def _without_patches(
    background: np.ndarray, frames: np.ndarray, settings: OccupancySettings
) -> np.ndarray:
    """Return the background samples, less the regions that stand out as a patch on the median.

    A smooth object in front of leaves or water is stiller than they are. But it has an outline.
    """
    chosen, median = (
        np.atleast_3d(cv2.medianBlur(quantile(frames, 0.5, each), 5)) for each in (background, None)
    )
    apart = np.fmax(brightness(np.abs(chosen - median)), 0) / (2 * settings.candidates.contrast)
    labels = regions_of(
        cv2.morphologyEx(_regions(apart, 0).view(np.uint8), cv2.MORPH_CLOSE, disk(3)).view(bool)
    )[1]
    patches = (outline_ratio(labels, chosen, median) > settings.patch)[labels]
    if not patches.any():
        return background
    patches = cv2.dilate(patches.view(np.uint8), disk(3)).view(bool)
    gaps = pooled(np.fmax(brightness(np.abs(frames - median)), 0), 5)
    seen = ~np.isnan(frames[..., 0])
    return np.where(patches, seen & (gaps <= quantile(gaps, 0.5, seen)), background)


def _hidden(errors: np.ndarray, frames: np.ndarray, noise: float) -> float:
    """Return the share of the picture whose broad features never settle.

    Noise and ripples average out over a few pixels. Where what is left is a good part of the
    frames' own contrast even in the best frames, no two of them show the same picture.
    """
    broad = pooled(np.abs(pooled(np.nan_to_num(brightness(errors)), 7)), 3 * reach(errors[..., 0]))
    usual = quantile(broad, 0.05, ~np.isnan(errors[..., 0]))
    pictures = pooled(np.nan_to_num(brightness(frames[::4])), 7)
    contrast = np.abs(pictures - pictures.mean(axis=(1, 2), keepdims=True)).mean()
    return float(np.sum(usual > max(0.25 * contrast, noise / 2, 4)) / np.sum(usual >= 0).clip(1))


def _detail_repeats(frames: np.ndarray, clean: np.ndarray) -> bool:
    """Say whether most of the fine detail is the same in any two clean samples of a place."""
    pictures = brightness(frames)
    detail = np.nan_to_num(pictures - np.stack([cv2.blur(each, (3, 3)) for each in pictures]))
    sums, squares = (detail * clean).sum(axis=0), (detail**2 * clean).sum(axis=0)
    return bool((sums**2 - squares).sum() > 0.5 * (squares * (clean.sum(axis=0) - 1)).sum())


def _regions(excess: np.ndarray, multiple: float) -> np.ndarray:
    """Return the compact regions where `excess` is over 1, or more in a frame that is noisier."""
    noise = np.clip(multiple * float(np.quantile(excess[::4, ::4], 0.1)), 1, 2)
    above = cv2.morphologyEx((excess > noise).view(np.uint8), cv2.MORPH_OPEN, np.ones((3, 3), "u1"))
    return cv2.morphologyEx(above, cv2.MORPH_CLOSE, disk(1)).view(bool)


def _recurring(
    frames: np.ndarray, changed: np.ndarray, tolerance: np.ndarray, returns: float
) -> np.ndarray:
    """Return the changed samples that are a second state of the background.

    The state must come back several times, in one colour, and mostly all at once: a stream of
    like objects also comes back, but fills only a part of its lane at a time. What keeps
    covering most of the picture is in front of it.
    """
    recurring = np.zeros_like(changed)
    restless = (changed[1:] & ~changed[:-1]).sum(axis=0) + changed[0] >= returns
    if not restless.any():
        return recurring
    samples, active = frames[:, restless], changed[:, restless]
    state = quantile(samples[:, None], 0.5, active[:, None])[0]
    same = active & (brightness(np.abs(samples - state)) < tolerance[restless])
    count, labels = regions_of(restless)
    region = labels[restless]
    lit, alike = (
        np.stack([np.bincount(region, row, count) for row in on]) for on in (active, same)
    )
    area, total = np.bincount(region, minlength=count), lit.sum(axis=0)
    in_place = (3 * (lit**2).sum(axis=0) > area * total) & (2 * alike.sum(axis=0) > total)
    in_place &= 2 * area < restless.size
    recurring[:, restless] = same & in_place[region]
    return recurring
