"""Which values a picture format holds. Others are refused, and never clipped or flattened."""

import math
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mssr_stats.frames.io.clip import Clip
from mssr_stats.frames.io.images import white_level
from mssr_stats.runtime import is_folder

EXACT = (".tif", ".tiff", ".npy")  # these hold any type
_EIGHT_BITS = (".mp4", ".mov", ".jpg", ".jpeg", ".bmp")
_FEWEST_LEVELS = 32  # that rounded values must span in the file


@dataclass
class Extent:
    """The least and greatest of the values seen so far, and whether all were whole numbers."""

    dtype: np.dtype
    low: float = math.inf
    high: float = -math.inf
    whole: bool = True
    has_gaps: bool = False

    def add(self, frame: np.ndarray) -> "Extent":
        """Take in a frame's values."""
        self.has_gaps |= frame.dtype.kind == "f" and bool(np.isnan(frame).any())
        self.low = float(np.fmin.reduce(frame, None, initial=self.low, dtype=np.float64))
        self.high = float(np.fmax.reduce(frame, None, initial=self.high, dtype=np.float64))
        self.whole = self.whole and (
            frame.dtype.kind != "f" or bool((np.rint(frame) == frame).all())
        )
        return self

    def white(self, path: str | os.PathLike, declared: float | None = None) -> float:
        """Return the smallest of 1, 255 and 65535 that can be white, or refuse the values."""
        if self.has_gaps:
            raise self._refusal(path, "would show as black the NaN or masked pixels among")
        for white in (declared,) if declared else _whites(self.dtype):
            slack = min(_step(path, white), 1) / 2
            if -slack <= self.low and self.high <= white + slack:
                return white
        limit = "no negative values" if self.low < 0 else "no values above 65535"
        raise self._refusal(path, f"holds {limit}, and would clip")

    def require_levels(self, path: str | os.PathLike, white: float) -> None:
        """Refuse values that rounding would flatten, and large ones that have decimals."""
        if not self.has_levels(path, white):
            n_levels = int((self.high - self.low) / _step(path, white)) + 1
            raise self._refusal(path, f"would leave {n_levels:,} level(s) of")

    def has_levels(self, path: str | os.PathLike, white: float) -> bool:
        """Tell whether `require_levels` would pass."""
        step = _step(path, white)
        if self.high <= self.low or (self.whole and step <= 1):
            return True
        return self.high - self.low >= _FEWEST_LEVELS * step and (
            self.whole or white < 65535 or step > 1
        )

    def _refusal(self, path: str | os.PathLike, harm: str) -> ValueError:
        return ValueError(
            f"The format of {path} {harm} these {self.dtype} values, which run from {self.low:.6g} "
            f"to {self.high:.6g}. Write a .tif file, which holds them exactly. For a picture "
            "that clips them, give in Python the value that is to be white, such as white=255."
        )


def depth_of(path: str | os.PathLike, white: float) -> type[np.unsignedinteger]:
    """Return the type in which a format stores a picture with this white."""
    return np.uint8 if white == 255 or _suffix(path) in _EIGHT_BITS else np.uint16


def output_white(
    path: str | os.PathLike, frames: Clip | Iterable[np.ndarray], overshoot: bool = False
) -> float | None:
    """Return the `white` with which to write these frames, or pictures that are made from them.

    None means that the file takes the values as they are. If the format cannot hold them the call
    raises a ValueError, so make it before the work. With `overshoot`, slight clipping is allowed.
    """
    stream = iter(frames)
    dtype = frames.dtype if isinstance(frames, Clip) else np.asarray(next(iter(frames))).dtype
    declared = frames.source.white if isinstance(frames, Clip) else None
    if dtype in (np.uint8, bool) and not declared:
        return 255.0
    if _suffix(path) in EXACT:
        return 65535.0 if dtype == np.uint16 else None
    if dtype in (np.uint8, np.uint16) and depth_of(path, declared or 65535) is np.uint16:
        return declared or 65535.0
    extent = Extent(dtype)
    for frame in stream:
        extent.add(_without_overshoot(frame) if overshoot else np.asarray(frame))
        if (
            dtype == np.uint16
            and extent.high > extent.low
            and extent.has_levels(path, declared or 65535)
        ):
            break  # the later frames can only widen the range
    white = extent.white(path, declared)
    extent.require_levels(path, white)
    return white


def picture_format(frames: Clip | Iterable[np.ndarray]) -> tuple[str, float | None]:
    """Return the suffix and the `white` for pictures made from these frames: PNG if it can."""
    try:
        return ".png", output_white("picture.png", frames, overshoot=True)
    except ValueError:
        return ".tif", None


def _without_overshoot(image: np.ndarray) -> np.ndarray:
    """Clip a computed picture's ringing and noise at black and white, if that changes it little."""
    if image.dtype.kind != "f" or not np.isfinite(image).all():
        return image
    clipped = image.clip(0, white_level(image))
    return clipped if np.mean((clipped - image) ** 2) <= 0.01 * image.var() else image


def _whites(dtype: np.dtype) -> tuple[float, ...]:
    if dtype in (np.uint8, np.uint16):
        return (float(np.iinfo(dtype).max),)
    return (1.0, 255.0, 65535.0) if dtype.kind == "f" else (255.0, 65535.0)


def _suffix(path: str | os.PathLike) -> str:
    return ".png" if is_folder(path) else Path(path).suffix.lower()


def _step(path: str | os.PathLike, white: float) -> float:
    """Return the distance between the values that the file can tell apart."""
    return white / np.iinfo(depth_of(path, white)).max
