"""Where frames come from: an array, a folder of images, or a file."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from mssr_stats.frames.io.images import read_image, read_pages

IMAGE_SUFFIXES = frozenset(
    [".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".pgm", ".ppm", ".pnm", ".webp", ".jp2"]
)


class Source(Protocol):
    """Frames of one shape and type, by number."""

    name: str
    frame_shape: tuple[int, ...]
    dtype: np.dtype
    times: np.ndarray | None = None  # seconds from the first frame
    damage: str | None = None  # why the frames end early

    def __len__(self) -> int: ...

    def frames(self, numbers: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the frames with these rising numbers."""


class ArraySource(Source):
    """Frames held in an array."""

    def __init__(self, frames: Any, name: str = "The array") -> None:
        if isinstance(frames, list | tuple):
            for number, frame in enumerate(frames):
                require_same_shape(f"frame {number}", np.shape(frame), np.shape(frames[0]))
        array = np.asarray(frames)
        if array.dtype.kind not in "buif":
            raise ValueError(
                f"Frames must be real numbers, or the path of a video or folder; got {array.dtype}."
            )
        if array.ndim == 4 and array.shape[3] == 1:
            array = array[..., 0]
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
        self.name = name
        self.frame_shape, self.dtype = array.shape[1:], self.array.dtype

    def __len__(self) -> int:
        return len(self.array)

    def frames(self, numbers: np.ndarray) -> Iterator[np.ndarray]:
        return (self.array[number] for number in numbers)


class ImageFiles(Source):
    """One image file a frame."""

    def __init__(self, files: list[Path], name: str) -> None:
        self.files, self.name = files, name
        first = read_image(files[0])
        self.frame_shape, self.dtype = first.shape, first.dtype

    def __len__(self) -> int:
        return len(self.files)

    def frames(self, numbers: np.ndarray) -> Iterator[np.ndarray]:
        for number in numbers:
            file = self.files[number]
            try:
                image = read_image(file)
            except ValueError as error:
                raise ValueError(
                    f"{error} The last good frame is {number - 1}; remove the file, "
                    f"or use stop={number} (--stop {number})."
                ) from None
            require_same_shape(str(file), image.shape, self.frame_shape)
            if image.dtype != self.dtype:
                raise ValueError(
                    f"{file} holds {image.dtype} values, but the first frame holds {self.dtype}. "
                    "All frames must have one bit depth."
                )
            yield image


def open_source(frames: Any) -> Source:
    """Return the source for an array, a list of frames, a folder or a file."""
    if not isinstance(frames, str | os.PathLike):
        return ArraySource(frames)
    path = Path(frames).expanduser()
    if path.is_dir():
        return ImageFiles(list_images(path), str(path))
    if not path.is_file():
        raise FileNotFoundError(f"There is no video file or folder of images at {path}.")
    suffix = path.suffix.lower()
    if suffix == ".npy":
        return ArraySource(_npy_frames(path), str(path))
    if suffix in (".tif", ".tiff"):
        return ArraySource(read_pages(path), str(path))
    if suffix in IMAGE_SUFFIXES:
        return ImageFiles([path], str(path))
    from mssr_stats.frames.io.decode import VideoFile

    return VideoFile(path)


def list_images(folder: Path) -> list[Path]:
    """List a folder's images in counting order: ``f2.png`` before ``f10.png``."""
    files = [
        file
        for file in folder.absolute().iterdir()
        if file.suffix.lower() in IMAGE_SUFFIXES and not file.name.startswith(".")
    ]
    if not files:
        raise ValueError(
            f"The folder {folder} holds no images. Give a video file, or a folder with one "
            "PNG, JPEG, TIFF or BMP file a frame."
        )
    return sorted(files, key=_counting_key)


def _counting_key(file: Path) -> tuple[list[int | str], str]:
    parts = re.split(r"(\d+)", file.name.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], file.name


def _npy_frames(path: Path) -> np.ndarray:
    try:
        return np.load(path, mmap_mode="r")
    except (ValueError, EOFError):
        raise ValueError(f"{path} is cut short, or is not a NumPy array of numbers.") from None


def require_same_shape(name: str, shape: tuple[int, ...], first: tuple[int, ...]) -> None:
    """Refuse a frame whose shape is not the first frame's."""
    if shape != first:
        raise ValueError(
            f"The frames differ in size: {name} has shape {shape}, but the first has {first}. "
            "All frames must have one size and one number of channels."
        )
