"""Animated PNG and WebP files, read by Pillow."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from mssr_stats.frames.io.sources import Source, damage_message

_FAILURES = (OSError, EOFError, SyntaxError, ValueError)  # Pillow's, for a damaged file


def animation_depth(path: Path) -> int:
    """Return the bits of an animated image's samples, or 0 if the file is not animated."""
    if path.suffix.lower() not in (".png", ".apng", ".webp"):
        return 0
    from PIL import Image

    with path.open("rb") as file:
        header = file.read(25)
        try:
            if getattr(image := Image.open(file), "n_frames", 1) > 1:
                return header[24] if image.format == "PNG" else 8
        except Image.DecompressionBombError:
            pass  # a huge still, for OpenCV
        except _FAILURES as error:
            if header.startswith(b"RIFF"):
                raise ValueError(f"{path} is damaged or cut short.") from error
    return 0


class Animation(Source):
    """The frames of an animation as a viewer composes them, without their transparency."""

    def __init__(self, path: Path) -> None:
        from PIL import Image

        self.path, self.name, self.dtype = path, str(path), np.dtype(np.uint8)
        durations = []
        with Image.open(path) as image:
            self._mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
            self._first = int(image.info.get("default_image", False))  # a poster is not a frame
            self.frame_shape = (image.height, image.width, 3)[: 2 if self._mode == "L" else 3]
            try:
                for number in range(getattr(image, "n_frames", 1) - self._first):
                    self._frame(image, number)
                    durations.append(image.info.get("duration", 0) / 1000)
            except _FAILURES:
                self.damage = damage_message(self.name, len(durations))
        if not durations:
            raise ValueError(self.damage)
        self._length = len(durations)
        self.times = np.cumsum([0, *durations[:-1]]) if all(durations[:-1]) else None

    def __len__(self) -> int:
        return self._length

    def frames(self, numbers: np.ndarray) -> Iterator[np.ndarray]:
        from PIL import Image

        with Image.open(self.path) as image:
            for number in numbers:
                yield np.array(self._frame(image, int(number)).convert(self._mode))

    def _frame(self, image: Any, number: int) -> Any:
        image.seek(self._first + number)
        image.load()
        return image
