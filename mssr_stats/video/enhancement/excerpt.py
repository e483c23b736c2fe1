"""The frames around a reference frame, with their masks and the camera's motion."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from mssr_stats.frames.align.warp import warp
from mssr_stats.frames.io.images import to_grey
from mssr_stats.frames.io.regions import Box
from mssr_stats.video.camera import CameraMotion
from mssr_stats.video.enhancement.settings import EnhanceSettings

# From the median size of a difference of two frames, smoothed over one pixel, to their noise.
_WHITE_NOISE = 1.4826 * float(np.sqrt(2 * np.pi))


@dataclass(eq=False)
class Excerpt:
    """Consecutive frames of one shot. Positions in it count from its first frame.

    Attributes:
        first: The position of its first frame in the clip.
        camera: (T, 3, 3) array. The background's motion, from each frame to the reference.
        quantisers: Each frame's quantiser step, if it is known.
    """

    frames: list[np.ndarray]
    masks: list[np.ndarray]
    camera: np.ndarray
    reference: int
    first: int
    ignore: np.ndarray | None
    settings: EnhanceSettings
    quantisers: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.frames)

    def nearest(self, reach: int) -> list[int]:
        """Return the frames within `reach` of the reference."""
        return list(
            range(max(self.reference - reach, 0), min(self.reference + reach + 1, len(self)))
        )

    @property
    def frame(self) -> np.ndarray:
        """The reference frame."""
        return self.frames[self.reference]

    @property
    def shape(self) -> tuple[int, int]:
        """The frames' height and width."""
        return self.frame.shape[0], self.frame.shape[1]

    @cached_property
    def grey(self) -> list[np.ndarray]:
        """The frames' brightness, in units of the reference frame's spread."""
        centre, spread = float(self.frame.mean(dtype=float)), float(self.frame.std(dtype=float))
        return [(to_grey(frame) - centre) / (spread or 1.0) for frame in self.frames]

    @cached_property
    def noise(self) -> float:
        """The standard deviation that the background's change to the next frames implies.

        It is taken after smoothing, so that it counts a codec's blotches and not aliasing.
        """
        spreads = [0.0]
        for t in (self.reference - 1, self.reference + 1):
            if 0 <= t < len(self):
                gap = warp(self.frames[t].astype(np.float32), self.camera[t]) - self.frame
                gap = cv2.GaussianBlur(gap.astype(np.float32), (0, 0), 1.0)[::2, ::2]
                gap -= np.median(gap, axis=(0, 1))
                spreads.append(_WHITE_NOISE * float(np.median(np.abs(gap))))
        return max(spreads)


def excerpts(
    frames: Iterable[np.ndarray],
    masks: Iterable[np.ndarray],
    motion: CameraMotion,
    ignore: np.ndarray | None,
    references: Iterable[int],
    settings: EnhanceSettings,
    offset: int = 0,
) -> Iterator[Excerpt]:
    """Yield the excerpt around each of some rising positions, reading every frame once.

    `offset` is the position in the clip of the first of `frames`.
    """
    stream, reach = zip(frames, masks, strict=True), settings.reach
    held: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=2 * reach + 1)
    n_read = 0
    for reference in references:
        shot = motion.shots[reference]
        first = max(reference - reach, int(motion.shots.searchsorted(shot)))
        stop = min(reference + reach + 1, int(motion.shots.searchsorted(shot, side="right")))
        while n_read < stop:
            held.append(next(stream))
            n_read += 1
        pairs = list(held)[first - stop :]
        camera = np.linalg.solve(motion.matrices[reference], motion.matrices[first:stop])
        yield Excerpt(
            [frame for frame, _ in pairs],
            [mask for _, mask in pairs],
            camera / camera[:, 2:, 2:],
            reference - first,
            offset + first,
            ignore,
            settings,
        )


def grown(mask: np.ndarray, radius: int) -> np.ndarray:
    """Return a mask dilated by a disc, or eroded if the radius is negative."""
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * abs(radius) + 1,) * 2)
    change = cv2.dilate if radius > 0 else cv2.erode
    return change(np.ascontiguousarray(mask).view(np.uint8), disc).view(bool)


def opened(mask: np.ndarray) -> np.ndarray:
    """Drop what is under three pixels wide."""
    return grown(grown(np.pad(mask, 1), -1), 1)[1:-1, 1:-1]


def regions(mask: np.ndarray, least: int = 1) -> Iterator[np.ndarray]:
    """Yield the connected parts of a mask that have at least `least` pixels, largest first."""
    _, labels, statistics, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    areas = statistics[1:, cv2.CC_STAT_AREA]
    for label in np.argsort(-areas, kind="stable")[: np.count_nonzero(areas >= least)]:
        yield labels == label + 1


def solid(mask: np.ndarray, least: int) -> np.ndarray:
    """Return a mask without its connected parts of fewer than `least` pixels."""
    _, labels, statistics, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    return mask & (statistics[:, cv2.CC_STAT_AREA] >= least)[np.asarray(labels, np.int32)]


def box_around(mask: np.ndarray, margin: int = 0) -> Box:
    """Return the box that holds a mask and a margin, within the frame."""
    x, y, width, height = cv2.boundingRect(mask.view(np.uint8))
    right, bottom = x + width + margin, y + height + margin
    return max(x - margin, 0), max(y - margin, 0), min(right, mask.shape[1]), min(bottom, len(mask))
