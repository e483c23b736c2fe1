"""An enlarged frame's pictures, objects and tables."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from mssr_stats.frames.io.clip import Clip
from mssr_stats.frames.io.regions import box_slices
from mssr_stats.superres.bayes.posterior import Posterior
from mssr_stats.superres.imaging.tiles import relative
from mssr_stats.superres.result import Reconstruction
from mssr_stats.video.camera import CameraMotion
from mssr_stats.video.enhancement.composition import Composite, blend
from mssr_stats.video.enhancement.excerpt import Excerpt, box_around
from mssr_stats.video.enhancement.layers import Layer
from mssr_stats.video.enhancement.tracks import Track

COLUMNS = ("frame", "object", "x0", "y0", "x1", "y1", "area", "dx", "dy", "n_frames", "model")
_BORDER = 2  # pixels around an object's mask in its picture
_OBJECT_DRAWS, _FRAME_DRAWS = 4, 2  # for standard deviations under white noise


class MovingObject:
    """One object of the reference frame, sharpened.

    Attributes:
        box: (x0, y0, x1, y1). Where it is in the reference frame, in that frame's pixels.
        image: The box, enlarged.
        mask: Its pixels in the box, at the frames' own resolution.
        frames: The positions, among the chosen frames, of those that it was reconstructed from.
        numbers: Their numbers in the source.
        velocity: (dx, dy). Its motion against the background in pixels a frame; NaN if one frame
            alone shows it.
        reconstruction: Posterior or Reconstruction. The object's own result, for draws and
            intervals. It covers a slightly larger box.
    """

    def __init__(
        self,
        numbers: np.ndarray,
        excerpt: Excerpt,
        track: Track,
        layer: Layer,
        composite: Composite,
    ) -> None:
        self.box = box_around(track.region, _BORDER)
        self.reconstruction = layer.reconstruction
        window = box_slices(self.box, self.reconstruction.scale)
        self.image = composite.image[window].copy()
        self._correction = composite.correction[window].copy()
        self.mask = track.region[box_slices(self.box)].copy()
        self.frames = [excerpt.first + t for t in layer.frames]
        self.numbers = numbers[self.frames].tolist()
        self.velocity = tuple(track.velocity(excerpt).tolist())
        self._inside = relative(self.box, layer.box)

    def __repr__(self) -> str:
        return f"<MovingObject: box {self.box}, from {len(self.frames)} frames>"

    @cached_property
    def _own_sd(self) -> np.ndarray | None:
        return _quick_sd(self.reconstruction, _OBJECT_DRAWS)

    @property
    def sd(self) -> np.ndarray | None:
        """The standard deviation of `image`, if the method has one; computed on first use."""
        sd = self._own_sd
        window = box_slices(self._inside, self.reconstruction.scale)
        return None if sd is None else np.hypot(sd[window], self._correction)


class EnlargedFrame:
    """The data of `Enhanced`, which describes them, and which adds the views."""

    def __init__(
        self,
        clip: Clip,
        excerpt: Excerpt,
        motion: CameraMotion,
        background: Layer | Callable[[], Layer],
        composite: Composite,
    ) -> None:
        self.image, self.motion = composite.image, motion
        self.frame, self.mask = excerpt.frame.copy(), excerpt.masks[excerpt.reference]
        self.reference = excerpt.first + excerpt.reference
        self.number = int(clip.numbers[self.reference])
        self._background = background
        self._base = result = (
            self.background if composite.base is None else composite.base.reconstruction
        )
        self.scale, self.method, self.psf = result.scale, result.method, result.psf
        self.errors, self.n_frames = getattr(result, "errors", None), len(result.frames)
        self._added = ""
        if isinstance(result, Posterior) and composite.base:
            self._added = f"{result.added()} {result.why_codec()}"
        self.objects = moving_objects(clip.numbers, excerpt, composite)
        self.name, self.roi, self.inputs = clip.name, clip.roi, [clip.name]
        self.time = None if clip.times is None else float(clip.times[self.reference])
        self._composite = composite

    def __repr__(self) -> str:
        height, width = self.image.shape[:2]
        return f"<Enhanced: frame {self.number}, {width} x {height}, {len(self.objects)} objects>"

    @cached_property
    def background(self) -> Reconstruction:
        """The scene without its objects."""
        layer = self._background
        return (layer if isinstance(layer, Layer) else layer()).reconstruction

    @cached_property
    def sd(self) -> np.ndarray | None:
        """The standard deviation of `image`, if the method has one; computed on first use."""
        base = _quick_sd(self._base)
        if base is None or self._composite.base:
            return base
        layers, count = self._composite.layers, len(self.objects)
        parts: list[Any] = [found._own_sd for found in self.objects]
        parts += [_quick_sd(layer.reconstruction) for layer in layers[count:]]
        mixed = blend(base, layers, parts, self._composite.weights, self.scale)
        return np.hypot(mixed, self._composite.correction)

    @property
    def sources(self) -> np.ndarray:
        """Where each pixel (H, W) mostly comes from.

        0 is the background, 1, 2, ... are the objects, and -1 is the reference frame alone.
        """
        labels = np.zeros(self.mask.shape, int)
        pairs = zip(self._composite.layers, self._composite.weights, strict=True)
        for label, (layer, weight) in enumerate(pairs, 1):
            labels[box_slices(layer.box)][weight > 0.5] = (
                label if label <= len(self.objects) else -1
            )
        if self._composite.alone is not None:
            labels[self._composite.alone & (labels == 0)] = -1
        return labels

    @property
    def table(self) -> pd.DataFrame:
        """A row an object: its box, area, velocity, number of frames and motion model."""
        return object_table(object_rows(self.number, self.objects))


def moving_objects(
    numbers: np.ndarray, excerpt: Excerpt, composite: Composite
) -> list[MovingObject]:
    """Cut the objects out of a composed frame."""
    pairs = zip(composite.tracks, composite.layers, strict=False)
    return [MovingObject(numbers, excerpt, track, layer, composite) for track, layer in pairs]


def object_rows(number: int, objects: list[MovingObject]) -> list[list[Any]]:
    """Return the objects of one frame as rows under `COLUMNS`."""
    return [
        [
            number,
            label,
            *found.box,
            int(found.mask.sum()),
            *np.round(found.velocity, 2).tolist(),
            len(found.frames),
            found.reconstruction.motion.model,
        ]
        for label, found in enumerate(objects, 1)
    ]


def object_table(rows: list[list[Any]]) -> pd.DataFrame:
    """Return rows of objects as a table."""
    return pd.DataFrame(rows, columns=list(COLUMNS))


def _quick_sd(result: Reconstruction, n_draws: int = _FRAME_DRAWS) -> np.ndarray | None:
    return result.smoothed_sd(n_draws) if isinstance(result, Posterior) else result.sd
