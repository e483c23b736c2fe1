"""Changes of exposure and of broad, soft light, taken out of a frame."""

from dataclasses import dataclass

import cv2
import numpy as np

from mssr_stats.runtime import kernel
from mssr_stats.video.scene.images import disk, regions_of, resized, shrink
from mssr_stats.video.scene.levels import WHITE

_SATURATED = WHITE - 3


@dataclass(frozen=True)
class LightSettings:
    """The constants of `match_light`."""

    still: float = 4.0  # multiple of a place's least stir, up to which it shows the light
    majority: float = 0.45  # share of the picture that a change of exposure must explain
    grid_points: int = 1500  # at which the light is measured
    field_rounds: int = 12  # in which the smooth field spreads; 0 fits no field
    field_step: float = 0.14  # share of the brightness: a larger step between points is an outline
    field_width: float = 1.5  # standard deviation of the field's smoothing, in grid points


def fit_exposure(
    frame: np.ndarray, plate: np.ndarray, still: np.ndarray, settings: LightSettings
) -> tuple[np.ndarray, np.ndarray]:
    """Return each channel's gain and offset in frame = gain * plate + offset.

    They are fitted robustly on a sparse grid, where the map `still` (of any size) is True. A change
    that explains too little of the picture is an object that fills the view, and is not returned.
    """
    stride = _stride(plate, settings)
    rows, columns = (min(stride // 2, size - 1) for size in plate.shape[:2])
    grid = np.s_[rows::stride, columns::stride]
    seen, known = (image[grid].transpose(2, 0, 1).copy() for image in (frame, plate))
    visible = ((seen < _SATURATED) & (known < _SATURATED)).all(axis=0) & (seen > 0).any(axis=0)
    usable = visible & resized(still, visible.shape)
    if usable.sum() >= max(16, settings.majority * visible.sum()):
        seen, known = (
            each.reshape(len(each), -1).compress(usable.ravel(), 1) for each in (seen, known)
        )
        gain, offset = _fit_exposure(seen, known)
        expected = gain[:, None] * known + offset[:, None]
        changed, unchanged = (
            (np.abs(each - seen) - 0.2 * each).mean(axis=0) < 8 for each in (expected, known)
        )
        enough = settings.majority * visible.sum()
        # Where the picture is split between two lights, the part that has not changed decides.
        if changed.sum() >= enough and np.sum(unchanged & ~changed) < enough:
            return gain, offset
    return np.ones(frame.shape[2], np.float32), np.zeros(frame.shape[2], np.float32)


def match_light(
    frame: np.ndarray,
    plate: np.ndarray,
    still: np.ndarray,
    settings: LightSettings,
    factor: int = 1,
) -> np.ndarray:
    """Return the frame as it would be under the light of `plate`, which is `factor` times smaller.

    The model is frame = gain * field * plate + offset, with `fit_exposure`'s gain and offset and
    one smooth field. Where saturation hides a value and the two images could be equal, they are
    made equal.
    """
    small, stride = shrink(frame, factor), _stride(plate, settings)
    gain, offset = fit_exposure(small, plate, still, settings)
    seen, known = (shrink(image, stride).transpose(2, 0, 1).copy() for image in (small, plate))
    seen[:, ~resized(still, seen.shape[1:])] = np.nan
    field = _fit_field((seen - offset[:, None, None]) / gain[:, None, None], known, settings)

    matched, dimming = np.empty(frame.shape, np.float32), cv2.resize(1 / field, frame.shape[1::-1])
    arrays = (
        np.ascontiguousarray(each, np.float32) for each in (frame, plate, gain, offset, dimming)
    )
    _undo_light(*arrays, factor, matched)
    return matched


@kernel
def _undo_light(
    frame: np.ndarray,
    plate: np.ndarray,
    gain: np.ndarray,
    offset: np.ndarray,
    dimming: np.ndarray,
    factor: int,
    matched: np.ndarray,
) -> None:
    height, width, channels = frame.shape
    blocks = np.arange(width).astype(np.uintp) // np.uintp(factor)
    for row in range(height):
        for c in range(channels):
            zero, scale, line = offset[c], 1 / gain[c], plate[row // factor]
            for x in range(width):
                seen, usual = frame[row, x, c], line[blocks[x], c]
                value = np.float32((seen - zero) * scale * dimming[row, x])
                hidden = (seen if value < usual else usual) >= _SATURATED and value == value
                matched[row, x, c] = usual if hidden else value


def _stride(plate: np.ndarray, settings: LightSettings) -> int:
    return max(1, round(np.sqrt(plate[..., 0].size / settings.grid_points)))


def _biweight(error: np.ndarray, reach: float | np.ndarray) -> np.ndarray:
    return np.maximum(1 - (error / reach) ** 2, 0) ** 2


def _fit_exposure(seen: np.ndarray, known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the gain and the offset that take `known` pixels (channels, n) to those `seen`.

    Tukey's biweight refines the best of three starts: no change, a gain, and an offset.
    """
    middle, third = seen.shape[1] // 2, seen.shape[1] // 3
    ratio = np.partition((seen + 1) / (np.abs(known) + 1), middle)[:, middle, None]
    shift = np.partition(seen - known, middle)[:, middle, None]
    errors = np.abs(seen - np.stack([known, ratio * known, known + shift])).sum(axis=1)
    error = errors[np.partition(errors, third)[:, third].argmin()]
    for _ in range(3):
        reach = float(5 * np.partition(error, third)[third] + len(seen))
        weights = _biweight(error, reach)
        weights /= weights.sum()
        mean_seen, mean_known = seen @ weights, known @ weights
        x, y = known - mean_known[:, None], seen - mean_seen[:, None]
        # Unlike a regression's slope, the ratio of the spreads is not shrunk by the plate's noise.
        # A plain scene says nothing about the offset, and is drawn towards a pure gain.
        pure, pull = (mean_seen + 1) / (np.abs(mean_known) + 1), reach**2
        gain = np.sqrt((y**2 @ weights + pull * pure**2) / (x**2 @ weights + pull)).clip(0.1, 10)
        error = np.abs(y - gain[:, None] * x).sum(axis=0)
    return gain, mean_seen - gain * mean_known


def _fit_field(seen: np.ndarray, known: np.ndarray, settings: LightSettings) -> np.ndarray:
    """Return the local gain for block means (channels, rows, columns).

    Each round averages the points that the last one nearly explained. So the field creeps down
    the soft slope of a cloud's shadow, and stops at the sharp outline of an object.
    """
    usable = ((seen < np.inf) & (known < _SATURATED)).all(axis=0)
    seen, known = np.where(usable, seen, 0), np.where(usable, known, 0)
    reach = settings.field_step * np.abs(known).sum(axis=0) + len(known)
    sums = np.dstack([(seen * known).sum(axis=0), (known * known).sum(axis=0)])
    sums[~_open_ground((sums[..., 0] + 100) / (sums[..., 1] + 100), settings.field_step)] = 0
    prior = 0.02 * sums[..., 1].mean() + 1e-3
    field = np.ones(usable.shape, np.float32)
    for _ in range(settings.field_rounds):
        weights = _biweight(np.abs(seen - field * known).sum(axis=0), reach)
        local = cv2.GaussianBlur(sums * weights[..., None], (0, 0), settings.field_width)
        around = cv2.blur(field, (5, 5))
        field, before = (local[..., 0] + prior * around) / (local[..., 1] + prior), field
        if np.abs(field - before).max() < 0.01:
            break
    return field.clip(0.25, 4)


def _open_ground(ratio: np.ndarray, step: float) -> np.ndarray:
    """Return the grid points that can be reached from unchanged ones without crossing an edge."""
    change = np.log(ratio.clip(0.01))
    smooth = np.abs(cv2.Laplacian(cv2.GaussianBlur(change, (3, 3), 0), cv2.CV_32F)) < step / 6
    smooth &= cv2.morphologyEx(change, cv2.MORPH_GRADIENT, disk(1)) < step
    # The very middle of an outline looks smooth too, but is only one point wide.
    smooth = cv2.morphologyEx(smooth.view(np.uint8), cv2.MORPH_OPEN, disk(1)).view(bool)
    count, labels = regions_of(smooth, connectivity=4)
    unchanged = smooth & (np.abs(change) < step / 4)
    return (np.bincount(labels[unchanged], minlength=count) > 0)[labels]
