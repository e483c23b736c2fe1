"""Times and regions, as users write them."""

import math
import os
import re
from collections.abc import Sequence
from datetime import timedelta
from numbers import Real
from pathlib import Path
from typing import TypeAlias

import numpy as np

Box: TypeAlias = tuple[int, int, int, int]
Region: TypeAlias = Sequence[int] | Sequence[Sequence[int]] | np.ndarray | str | os.PathLike

_TIME = re.compile(r"(?:(?:(\d+):)?(\d+):)?(\d+(?:\.\d*)?|\.\d+)")


def parse_time(time: float | str | timedelta) -> float:
    """Return the seconds in a number, or in ``SS``, ``MM:SS`` or ``HH:MM:SS`` with any decimals.

    >>> parse_time("03:10.5")
    190.5
    """
    if isinstance(time, str):
        if match := _TIME.fullmatch(time.strip()):
            hours, minutes, seconds = (float(part or 0) for part in match.groups())
            return 3600 * hours + 60 * minutes + seconds
    elif isinstance(time, timedelta):
        return parse_time(time.total_seconds())
    elif isinstance(time, Real) and math.isfinite(time) and time >= 0:
        return float(time)
    raise ValueError(f"Cannot read the time {time!r}. Write seconds, MM:SS or HH:MM:SS.")


def format_time(seconds: float) -> str:
    """Write a time as ``MM:SS.ss``.

    >>> format_time(190.5)
    '03:10.50'
    """
    minutes, hundredths = divmod(round(100 * seconds), 6000)
    return f"{minutes:02d}:{hundredths / 100:05.2f}"


def clip_box(box: Sequence[int] | np.ndarray, shape: tuple[int, ...], name: str) -> Box:
    """Return the part of ``(x0, y0, x1, y1)`` that lies in a frame; `x1` and `y1` are excluded."""
    values = np.asarray(box)
    if values.shape != (4,) or values.dtype.kind not in "iuf" or not np.isfinite(values).all():
        raise ValueError(f"{name} must be four numbers (x0, y0, x1, y1); got {box!r}.")
    height, width = shape[:2]
    x0, y0, x1, y1 = np.clip(np.rint(values), 0, [width, height] * 2).astype(int).tolist()
    if x1 <= x0 or y1 <= y0:
        raise ValueError(
            f"{name} {tuple(values.tolist())} holds no pixel of the {width} x {height} frames. "
            "Give the left, top, right and bottom edges (x0, y0, x1, y1), not a width and height."
        )
    return x0, y0, x1, y1


def box_slices(box: Box, scale: int = 1) -> tuple[slice, slice]:
    """Return the rows and columns of a box, on a grid `scale` times as fine."""
    x0, y0, x1, y1 = (scale * edge for edge in box)
    return slice(y0, y1), slice(x0, x1)


def region_mask(region: Region, shape: tuple[int, ...]) -> np.ndarray:
    """Return the pixels (H, W) in a box, a list of boxes, a mask, or an image file of a mask."""
    if isinstance(region, str | os.PathLike):
        from mssr_stats.frames.io.images import read_image, to_grey, white_level

        picture = read_image(Path(region).expanduser())
        region = to_grey(picture) > white_level(picture) / 2
    values = np.asarray(region)
    if values.shape == shape[:2]:
        return values != 0
    mask = np.zeros(shape[:2], bool)
    if values.size and (values.dtype == bool or values.ndim > 2 or values.shape[-1:] != (4,)):
        raise ValueError(
            "ignore must be a box (x0, y0, x1, y1), a list of boxes, or a mask of the frames' "
            f"shape {shape[:2]}; got shape {values.shape}."
        )
    for box in values.reshape(-1, 4):
        mask[box_slices(clip_box(box, shape, "The ignored box"))] = True
    return mask
