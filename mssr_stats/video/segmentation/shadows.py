"""Tell a change of light on the background, such as a shadow, from an object."""

from dataclasses import dataclass

import cv2
import numpy as np

from mssr_stats.video.background.model import BackgroundModel
from mssr_stats.video.scene.images import brightness, disk, regions_of

_SQUARE = np.ones((3, 3), np.uint8)


@dataclass(frozen=True)
class ShadowSettings:
    """The constants of `find_relit`. Light is measured as a share of the usual light."""

    deepest: float = 0.3  # below it too little colour and texture are left to judge
    faint: float = 0.85  # above it one pixel that fits is enough
    dark: float = 4.0  # levels added to both sides of a ratio, to steady it near black
    patch: int = 7  # pixels across the patch that must fit in a deep shadow
    even: float = 1.15  # the largest ratio of the light within such a patch
    caster: float = 0.1  # share of a shadow's surroundings that must be solid, to cast it
    enclosed: float = 0.45  # share from which it is rather a part of that solid thing
    plain_objects: bool = True  # take back the regions that hide the ground's texture


def find_relit(
    model: BackgroundModel,
    frame: np.ndarray,
    plate: np.ndarray,
    changed: np.ndarray,
    sensitivity: float,
    settings: ShadowSettings,
) -> np.ndarray:
    """Return the `changed` pixels that show the background under more or less light.

    Such a pixel obeys frame = a * plate + noise, with `a` smooth. One pixel is enough for a faint
    change. A deep one needs a whole patch that fits, and spreads from there to its rim. A
    shadow lies beside its object, so a region that is mostly enclosed by one is a part of it.
    """
    shown, usual = brightness(frame), brightness(plate)
    ratio = (np.fmax(shown, 0) + settings.dark) / (np.fmax(usual, 0) + settings.dark)
    sharp = cv2.medianBlur(ratio, 5).clip(settings.deepest, 1 / settings.deepest)
    evidence, misfit = model.score(frame, plate, sensitivity, sharp, changed)
    fits = changed & (evidence < 0)
    if not fits.any():
        return fits

    patch = np.ones((settings.patch, settings.patch), np.uint8)
    even = cv2.dilate(sharp, patch) < settings.even * cv2.erode(sharp, patch)
    # Where the background is restless, a small misfit says little.
    close = cv2.blur(misfit, patch.shape) < frame.shape[2] * model.calm**2
    seeds = (fits & even & close).view(np.uint8)
    seeds = grown = cv2.morphologyEx(seeds, cv2.MORPH_OPEN, _SQUARE)
    for _ in range(settings.patch):
        grown = cv2.dilate(grown, _SQUARE) & fits
    faint = fits & (sharp > settings.faint) & (sharp < 1 / settings.faint)
    if not seeds.any():
        return faint
    relit = faint | grown.view(bool)
    solid = cv2.morphologyEx((changed & ~relit).view(np.uint8), cv2.MORPH_OPEN, _SQUARE)
    labels, beside = _surroundings(relit & ~faint, solid)
    objects = (beside > settings.enclosed)[labels]
    if settings.plain_objects:
        labels, beside = _surroundings(relit, solid)
        pictures, cast = (shown, usual, ratio), beside > settings.caster
        objects |= _plain_objects(labels, seeds.view(bool), changed, *pictures, cast)[labels]
    return relit & ~objects


def _surroundings(regions: np.ndarray, solid: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the regions' labels, and the share of the ring around each that is solid."""
    count, labels = regions_of(regions)
    near = cv2.dilate(labels.astype(np.float32), disk(3))
    ring = (near > 0) & ~regions
    owners = near[ring].astype(int)
    return labels, np.bincount(owners, solid[ring], count) / np.bincount(owners, None, count).clip(
        1
    )


def _plain_objects(
    labels: np.ndarray,
    seeds: np.ndarray,
    changed: np.ndarray,
    shown: np.ndarray,
    usual: np.ndarray,
    ratio: np.ndarray,
    cast: np.ndarray,
) -> np.ndarray:
    """Say which of the labelled, relit regions are really plain objects of the background's hue.

    Light keeps the ground's texture and an object hides it. On plain ground a region with a sharp
    outline is a shadow only if it is dark and is `cast` by something beside it.
    """
    count, region = len(cast), labels[seeds]
    size = np.bincount(region, minlength=count)

    def mean(values: np.ndarray) -> np.ndarray:
        return np.bincount(region, np.nan_to_num(values), count) / np.maximum(size, 1)

    grain = _detail(shown)[seeds]
    expected = (_detail(usual) * ratio)[seeds]
    shared, power, expected_power = mean(grain * expected), mean(grain**2), mean(expected**2)
    chance = np.maximum(0.3, 3 / np.sqrt(size + 1))  # a correlation that noise could give
    kept = shared > np.maximum(0.5 * expected_power, chance * np.sqrt(power * expected_power))
    hidden = (expected_power > np.maximum(0.5 * power, 0.25)) & (shared < 0.25 * expected_power)

    depth = mean(ratio[seeds]) - 1
    outside = 1 - cv2.morphologyEx(changed.view(np.uint8), cv2.MORPH_CLOSE, disk(2))
    rim = cv2.dilate(outside, _SQUARE).view(bool) & (labels > 0)
    beyond, share = (cv2.blur(each * outside, (3, 3))[rim] for each in (ratio, np.float32(1)))
    drop = np.bincount(labels[rim], ratio[rim] - beyond / share, count)
    abrupt = np.abs(drop) >= 0.6 * np.abs(depth) * np.bincount(labels[rim], minlength=count)
    return (size > 0) & ~kept & (hidden | (abrupt & ~(cast & (depth < 0))))


def _detail(image: np.ndarray) -> np.ndarray:
    return image - cv2.blur(image, (5, 5))
