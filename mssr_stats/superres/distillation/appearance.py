"""What a cluster shows: where its frames share detail, and whether another cluster shows the same."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from .features import FLOOR, smooth
from .transformed import Spectra, align

NEIGHBOURHOOD = 1.2  # pixels
RECURRING = 0.5  # the share of the local detail that must be common to a target's frames
FRINGE = 0.35  # the share that is enough next to such a place
SPECK = 0.15  # a part of a target is at least this large beside the largest
SAMPLING = (
    0.1  # the share of the local detail that aliasing may change between two views of a target
)
ANTIALIAS = 0.5  # pixels
WARP = 0.005  # the prior scale of the turn (radians) and zoom between two views of a target


@dataclass(frozen=True)
class Appearance:
    """The mean and variance of a cluster's detail, aligned to a fraction of a pixel."""

    count: int
    mean: np.ndarray  # (n_channels, height, width)
    variance: np.ndarray
    shifts: np.ndarray  # (count, 2), from the mean to each frame

    @classmethod
    def of(cls, frames: np.ndarray, shifts: np.ndarray) -> Appearance:
        """Measure the detail of frames whose shifts are known to half a pixel."""
        frames = smooth(frames, ANTIALIAS, "nearest")
        offsets = np.zeros((len(frames), 2))
        moved = align(frames, shifts)
        for _ in range(2):
            offsets += _offsets(moved, moved.mean(axis=0), _precision(moved.var(axis=0)))
            offsets = np.clip(offsets - offsets.mean(axis=0), -1, 1)
            moved = align(frames, shifts + offsets)
        variance = moved.var(axis=0, ddof=min(1, len(frames) - 1))
        return cls(len(frames), moved.mean(axis=0), variance, shifts + offsets)

    @property
    def signal(self) -> np.ndarray:
        """The local energy of the mean's detail, less its sampling noise."""
        return np.maximum(_local(self.mean**2 - self.variance / self.count), 0)

    @property
    def recurrence(self) -> np.ndarray:
        """The share of the local detail that all frames have in common: 0 on clutter and on a blank wall."""
        signal = self.signal
        return signal / (signal + _local(self.variance) + FLOOR)

    def refine(self, frames: np.ndarray, shifts: np.ndarray) -> np.ndarray:
        """Return the sub-pixel shifts of further frames."""
        moved = align(smooth(frames, ANTIALIAS, "nearest"), shifts)
        return shifts + np.clip(_offsets(moved, self.mean, _precision(self.variance)), -1, 1)

    def match(self, frames: np.ndarray, shifts: np.ndarray) -> np.ndarray:
        """Return each frame's correlation with the mean, over the detail that recurs."""
        weight = self.recurrence**2
        moved = align(smooth(frames, ANTIALIAS, "nearest"), shifts)
        energy = np.sum(moved**2 * weight, axis=(1, 2, 3)) * np.sum(self.mean**2 * weight)
        return np.sum(moved * self.mean * weight, axis=(1, 2, 3)) / np.sqrt(energy + FLOOR**2)

    def region(self) -> np.ndarray:
        """Return the target's pixels: detail that recurs, without specks. There may be none."""
        recurrence = self.recurrence
        centre = np.unravel_index((recurrence * self.signal).argmax(), recurrence.shape)
        to_middle = np.array(recurrence.shape) // 2 - centre  # so that no edge cuts the target
        recurrence = np.roll(recurrence, to_middle, axis=(0, 1))
        parts, count = ndimage.label(recurrence > FRINGE)
        mass = np.bincount(
            parts.ravel(), (recurrence * (recurrence > RECURRING)).ravel(), count + 1
        )
        return np.roll(((mass > 0) & (mass >= SPECK * mass.max()))[parts], -to_middle, axis=(0, 1))

    def certainty(self, region: np.ndarray) -> float:
        """Return the size of the mean's detail over its standard error, within `region`."""
        noise = _local(self.variance) + FLOOR
        return float(
            np.sqrt(self.count * self.signal[region].sum() / max(noise[region].sum(), FLOOR))
        )


def novelty(first: Appearance, second: Appearance) -> float:
    """Return how far `second` is from showing what `first` shows, at the place where it is furthest.

    It is the local squared difference of the means, after the best shift and a slight turn or zoom,
    over what aliasing and the variance within `first` allow. Places count only as far as the
    frames of both clusters have them in view.
    """
    precision = _precision(first.variance)
    spectra = Spectra.of(second.mean[None], steps=2)
    offset = spectra.shift_at(
        spectra.correlate(2 * first.mean * precision, -precision).argmax(axis=1)
    )
    for _ in range(2):
        offset += np.clip(
            _offsets(align(second.mean[None], offset), first.mean, precision), -0.5, 0.5
        )
    mean, variance = align(np.array([second.mean, second.variance]), offset)
    agreement = _local(mean * first.mean * precision)
    anchor = np.array(np.unravel_index(agreement.argmax(), agreement.shape))
    away = _displacements(anchor, agreement.shape)
    shared = _in_view(anchor + first.shifts, away) * _in_view(anchor + offset + second.shifts, away)
    residual = _without_warp(mean - first.mean, (mean + first.mean) / 2, precision * shared, away)
    error = first.variance / first.count + np.maximum(variance, 0) / second.count
    difference = _local((residual**2 - 2 * error) * shared**2)
    allowed = _local(first.variance) + SAMPLING * first.signal + FLOOR
    return float(np.max(difference / allowed, where=first.recurrence > RECURRING, initial=0.0))


def _displacements(anchor: np.ndarray, shape: tuple[int, ...]) -> list[np.ndarray]:
    """Return how far each row, and each column, lies from `anchor`, the shorter way round."""
    return [
        (np.arange(size) - at + size // 2) % size - size // 2
        for at, size in zip(anchor, shape, strict=True)
    ]


def _in_view(anchors: np.ndarray, away: list[np.ndarray]) -> np.ndarray:
    """Return the share of frames, with their anchors here, that hold each pixel without wrapping around."""
    rows, columns = (
        np.abs(((at[:, None] + 0.5) % len(step) + step) / len(step) - 0.5) < 0.5
        for at, step in zip(anchors.T, away, strict=True)
    )
    return rows.T.astype(float) @ columns / len(anchors)


def _without_warp(
    difference: np.ndarray, image: np.ndarray, weight: np.ndarray, away: list[np.ndarray]
) -> np.ndarray:
    """Remove from `difference` what a small similarity transform of `image` explains."""
    (down, across), y, x = _slopes(image), away[0][:, None], away[1]
    design = np.array(
        [down, across, WARP * (y * down + x * across), WARP * (x * down - y * across)]
    )
    weighted = (design * weight).reshape(4, -1)
    information = weighted @ design.reshape(4, -1).T + np.eye(4)
    return difference - np.tensordot(
        np.linalg.solve(information, weighted @ difference.ravel()), design, 1
    )


def _local(images: np.ndarray) -> np.ndarray:
    return smooth(images.sum(axis=0), NEIGHBOURHOOD)


def _precision(variance: np.ndarray) -> np.ndarray:
    return 1 / (smooth(variance, 1.0) + FLOOR)


def _slopes(image: np.ndarray) -> np.ndarray:
    return np.array([(np.roll(image, -1, axis) - np.roll(image, 1, axis)) / 2 for axis in (1, 2)])


def _offsets(images: np.ndarray, mean: np.ndarray, precision: np.ndarray) -> np.ndarray:
    """Return one weighted Gauss-Newton step towards each image's shift from `mean`."""
    slopes = _slopes(mean).reshape(2, -1)
    weighted = slopes * precision.ravel()
    information = weighted @ slopes.T + np.eye(2)
    return np.linalg.solve(
        information, weighted @ (mean - images).reshape(len(images), mean.size).T
    ).T
