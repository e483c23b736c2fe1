"""Finding the source of frames for an array, a file or a folder of images."""

import os
import re
import warnings
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from mssr_stats.frames.io.animations import Animation, animation_depth
from mssr_stats.frames.io.images import declared_white, read_image
from mssr_stats.frames.io.sources import ArraySource, OneColour, Source, require_same_shape
from mssr_stats.frames.io.tiff import TIFF_SUFFIXES, TiffStack
from mssr_stats.runtime.output import IMAGE_SUFFIXES


def open_source(frames: Any, channel: int | None = None) -> Source:
    """Return the source for an array, a list of frames, a folder or a file."""
    if not isinstance(frames, str | os.PathLike):
        return _chosen(ArraySource(frames), channel)
    path = Path(frames).expanduser()
    if path.is_dir():
        return ImageFolder(path, channel)
    if not path.is_file():
        raise FileNotFoundError(f"There is no video file or folder of images at {path}.")
    return _open_file(path, channel)


def _open_file(path: Path, channel: int | None) -> Source:
    suffix = path.suffix.lower()
    if suffix in TIFF_SUFFIXES:
        return TiffStack(path, channel)
    if suffix == ".npy":
        return _chosen(ArraySource(_npy_frames(path), str(path)), channel)
    if suffix in IMAGE_SUFFIXES and (depth := animation_depth(path)) <= 8:
        return _chosen(Animation(path) if depth else StillImage(path), channel)
    from mssr_stats.frames.io.decode import VideoFile  # also for a PNG animation of 16 bits

    return _chosen(VideoFile(path), channel)


def _chosen(source: Source, channel: int | None) -> Source:
    return source if channel is None else OneColour(source, channel)


class StillImage(Source):
    """A file of one picture, which is decoded only when something is asked of it."""

    def __init__(self, path: Path) -> None:
        self.path, self.name, self.white = path, str(path), declared_white(path)

    @cached_property
    def _layout(self) -> tuple[tuple[int, ...], np.dtype]:
        image = read_image(self.path)
        return image.shape, image.dtype

    frame_shape = property(lambda self: self._layout[0])  # type: ignore[assignment]
    dtype = property(lambda self: self._layout[1])  # type: ignore[assignment]

    def __len__(self) -> int:
        return 1

    def frames(self, numbers: np.ndarray) -> Iterator[np.ndarray]:
        return (read_image(self.path) for _ in numbers)


class ImageFolder(Source):
    """Every frame of each image file in a folder, in the files' counting order."""

    def __init__(self, folder: Path, channel: int | None) -> None:
        self.name, self.channel = str(folder), channel
        self.parts: list[Source] = []
        covered: set[Path] = set()  # one OME stack may span several files
        for file in list_images(folder):
            if file in covered:
                continue
            try:
                with warnings.catch_warnings(action="ignore" if self.parts else None):
                    own = channel if file.suffix.lower() in TIFF_SUFFIXES else None
                    self.parts.append(part := _open_file(file, own))
            except ValueError as error:
                if not self.parts:
                    raise
                self.damage = _stop_before(str(error), sum(map(len, self.parts)))
                break
            covered.update(getattr(part, "files", ()))
            if part.damage:
                cut = f"{file} is damaged or cut short."
                self.damage = _stop_before(cut, sum(map(len, self.parts)))
                break
        self.starts = np.cumsum([0, *map(len, self.parts)])
        first = self._part(0)
        self.frame_shape, self.dtype, self.white = first.frame_shape, first.dtype, first.white

    def __len__(self) -> int:
        return int(self.starts[-1])

    def _part(self, position: int) -> Source:
        part = self.parts[position]
        return part if isinstance(part, TiffStack) else _chosen(part, self.channel)

    def frames(self, numbers: np.ndarray) -> Iterator[np.ndarray]:
        owners = np.searchsorted(self.starts, numbers, side="right") - 1
        for own in np.split(np.arange(len(numbers)), np.flatnonzero(np.diff(owners)) + 1):
            position = owners[own[0]]
            name = self.parts[position].name
            images = self._read(position, numbers[own] - self.starts[position])
            for number in numbers[own]:
                try:
                    image = next(images)
                except ValueError as error:
                    cause = str(error).partition(" The last good frame")[0]
                    raise ValueError(_stop_before(cause, number)) from None
                require_same_shape(name, image.shape, self.frame_shape)
                if image.dtype != self.dtype or self.parts[position].white != self.white:
                    raise ValueError(
                        f"{name} holds {image.dtype} values, or has another white, and the first "
                        f"frame holds {self.dtype}. All frames must have one bit depth."
                    )
                yield image

    def _read(self, position: int, numbers: np.ndarray) -> Iterator[np.ndarray]:
        yield from self._part(position).frames(numbers)


def _stop_before(cause: str, number: int) -> str:
    return (
        f"{cause} The last good frame is {number - 1}; remove the file, "
        f"or use stop={number} (--stop {number})."
    )


def list_images(folder: Path) -> list[Path]:
    """List a folder's images in counting order: `f2.png` before `f10.png`."""
    files = [
        file
        for file in folder.absolute().iterdir()
        if file.suffix.lower() in IMAGE_SUFFIXES and not file.name.startswith(".")
    ]
    if not files:
        raise ValueError(
            f"The folder {folder} holds no images. Give a video file, or a folder of PNG, JPEG, "
            "TIFF or BMP files."
        )
    return sorted(files, key=_counting_key)


def _counting_key(file: Path) -> tuple[list[int | str], str]:
    """`run.ome.tif` comes before `run_1.ome.tif`, and `a.png` before `a (2).png`."""
    stem = re.sub(r"(\.ome)?\.\w+$", "", file.name.casefold())
    parts = re.split(r"(\d+)", stem)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], file.name


def _npy_frames(path: Path) -> np.ndarray:
    try:
        return np.load(path, mmap_mode="r")
    except (ValueError, EOFError):
        raise ValueError(f"{path} is cut short, or is not a NumPy array of numbers.") from None
