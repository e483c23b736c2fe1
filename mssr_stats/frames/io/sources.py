"""What every source of frames offers, and the sources that need no file."""

from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np

from mssr_stats.arguments import check_count


class Source(Protocol):
    """Frames of one shape and type, by number."""

    name: str
    frame_shape: tuple[int, ...]
    dtype: np.dtype
    times: np.ndarray | None = None  # seconds from the first frame
    damage: str | None = None  # why the frames end early
    white: float | None = None  # the value of white, if a file declares one below its type's

    def __len__(self) -> int: ...

    def frames(self, numbers: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the frames with these rising numbers."""


class ArraySource(Source):
    """Frames held in an array. Masked pixels become NaN, and an alpha channel is dropped."""

    def __init__(self, frames: Any, name: str = "The array", white: float | None = None) -> None:
        if isinstance(frames, list | tuple):
            for number, frame in enumerate(frames):
                require_same_shape(f"frame {number}", np.shape(frame), np.shape(frames[0]))
            frames = np.ma.stack(frames) if any(map(np.ma.is_masked, frames)) else frames
        if np.ma.is_masked(frames):
            frames = frames.astype(np.result_type(frames.dtype, np.float32)).filled(np.nan)
        array = np.asarray(frames)
        if array.dtype.kind not in "buif":
            raise ValueError(
                f"Frames must be real numbers, or the path of a video or folder; got {array.dtype}."
            )
        if array.ndim == 4 and array.shape[3] in (1, 4):
            array = array[..., 0] if array.shape[3] == 1 else array[..., :3]
        if array.ndim == 2 or (array.ndim == 3 and array.shape[2] == 3):
            raise ValueError(
                f"An array of shape {array.shape} is one frame, not a clip. "
                "Give frames of shape (T, H, W) or (T, H, W, 3)."
            )
        if array.ndim < 3 or array.shape[3:] not in ((), (3,)) or array.size == 0:
            raise ValueError(
                f"Frames must have shape (T, H, W) or (T, H, W, 3) in RGB order; got {array.shape}."
            )
        self.array = array.view(np.uint8) if array.dtype == bool else array
        self.name, self.white = name, white
        self.frame_shape, self.dtype = array.shape[1:], self.array.dtype

    def __len__(self) -> int:
        return len(self.array)

    def frames(self, numbers: np.ndarray) -> Iterator[np.ndarray]:
        return (self.array[number] for number in numbers)


class OneColour(Source):
    """The red (0), green (1) or blue (2) channel of another source."""

    def __init__(self, source: Source, channel: int) -> None:
        check_channel(channel, 3 if source.frame_shape[2:] else 1, source.name)
        self.source, self.channel, self.frame_shape = source, channel, source.frame_shape[:2]
        self.name, self.dtype, self.white = source.name, source.dtype, source.white
        self.times, self.damage = source.times, source.damage

    def __len__(self) -> int:
        return len(self.source)

    def frames(self, numbers: np.ndarray) -> Iterator[np.ndarray]:
        return (np.atleast_3d(frame)[..., self.channel] for frame in self.source.frames(numbers))


def check_channel(channel: int, n_channels: int, name: str) -> None:
    """Refuse a channel that a source does not have."""
    if check_count("channel", channel, 0) >= n_channels:
        raise ValueError(
            f"{name} has {n_channels} channel(s), counted from 0, and so no channel {channel}."
        )


def damage_message(name: str, n_good: int) -> str:
    """Say that a file cannot be read beyond its first `n_good` frames."""
    if n_good == 0:
        return f"{name} is damaged: it has no good frame."
    return (
        f"{name} is damaged or cut short. The last good frame is {n_good - 1}; "
        f"use stop={n_good} (--stop {n_good}) to work on the frames up to there."
    )


def require_same_shape(name: str, shape: tuple[int, ...], first: tuple[int, ...]) -> None:
    """Refuse a frame whose shape is not the first frame's."""
    if shape != first:
        raise ValueError(
            f"The frames differ in size: {name} has shape {shape}, but the first has {first}. "
            "All frames must have one size and one number of channels."
        )
