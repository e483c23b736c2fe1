"""One brightness scale for clips of any type, so that thresholds do not depend on the units."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mssr_stats.frames.io.clip import Clip
from mssr_stats.frames.io.images import white_level
from mssr_stats.frames.io.sources import ArraySource
from mssr_stats.resolution import recording_step

WHITE = 255.0
_PROBE_FRAMES = 12
_PROBE_PIXELS = 20_000
# A lattice with fewer steps, each well above an 8-bit level, is a drawing's palette, not rounding.
_FEWEST_STEPS = 32
_FINE_STEPS = 4080


@dataclass(frozen=True)
class Levels:
    """The map from a clip's values to levels, on which its brightest value is 255.

    level = (round((value - low) / quantum) + pedestal) * scale

    Rounding to the clip's own lattice first makes 8-bit, 16-bit and float copies of one clip give
    the same levels, bit for bit.

    Attributes:
        step: The recording step h, in the clip's units.
        channels: 3, or 1 for grey video, also when it is stored as three equal channels.
    """

    low: float
    quantum: float
    pedestal: float
    scale: float
    step: float
    channels: int

    @classmethod
    def of(cls, clip: Clip) -> Levels:
        """Measure the range, the recording step and the colour of frames spread over the clip."""
        low, high, grey, probes = np.inf, -np.inf, True, []
        for frame in clip[spread(len(clip), _PROBE_FRAMES)]:
            pixels = _pixels(frame, clip.ignore)
            low, high = min(low, float(pixels.min())), max(high, float(pixels.max()))
            grey = grey and _is_grey(pixels)
            probes.append(pixels[spread(len(pixels), _PROBE_PIXELS // _PROBE_FRAMES)].ravel())
        if grey and isinstance(clip.source, ArraySource):  # these need no decoding
            grey = all(_is_grey(_pixels(frame, clip.ignore)) for frame in clip)
        values = np.concatenate(probes)
        span = (high - low) or abs(high) or 1.0
        step = float(recording_step(values)) if high > low else 0.0
        if 0 < step < max(span / (_FEWEST_STEPS - 0.5), white_level(values) / 200):
            quantum = step
        else:
            quantum, step = span / _FINE_STEPS, span / WHITE if step else span / _FINE_STEPS
        steps = round(span / quantum)
        # Black is zero, unless the values sit on a high offset, as a thermal camera's do.
        pedestal = min(max(round(low / quantum), 0), max(steps, int(WHITE)))
        return cls(low, quantum, pedestal, WHITE / (steps + pedestal), step, 1 if grey else 3)

    @property
    def rounding(self) -> float:
        """The recording step, in levels."""
        return round(self.step / self.quantum) * self.scale

    def channels_of(self, frame: np.ndarray) -> np.ndarray:
        """Return a frame's distinct channels, shape (H, W, channels)."""
        return np.atleast_3d(frame)[..., : self.channels]

    def __call__(self, frame: np.ndarray) -> np.ndarray:
        """Return a frame in levels: float32, shape (H, W, channels)."""
        frame = self.channels_of(frame)
        values = np.subtract(frame, self.low, dtype=np.result_type(frame.dtype, np.float32))
        values /= self.quantum
        levels = np.rint(values, out=values).astype(np.float32, copy=False)
        levels += self.pedestal
        levels *= self.scale
        return levels


def _pixels(frame: np.ndarray, ignore: np.ndarray | None) -> np.ndarray:
    pixels = frame.reshape(frame.shape[0] * frame.shape[1], -1)
    return pixels if ignore is None else pixels[~ignore.ravel()]


def _is_grey(pixels: np.ndarray) -> bool:
    return all(np.array_equal(pixels[:, 0], other) for other in pixels.T[1:])


def spread(length: int, count: int) -> np.ndarray:
    """Return at most `count` positions spread evenly over `length`, the ends included.

    >>> spread(9, 3)
    array([0, 4, 8])
    """
    return np.linspace(0, length - 1, min(length, count)).round().astype(int)
