"""An enlarged video, from a window that slides along the clip (Figure 5.3).

The camera's motion and the masks are found once. The background is reconstructed at key frames
only, and the frames between two keys fade from one to the other, so that it does not flicker. Each
object is reconstructed for every frame, from that frame's own window.
"""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from mssr_stats import runtime
from mssr_stats.frames.align.motion import transform
from mssr_stats.frames.io.clip import Clip, Frames
from mssr_stats.frames.io.depths import output_white
from mssr_stats.frames.io.write import write_video
from mssr_stats.runtime import check_outputs
from mssr_stats.video.camera import CameraMotion, camera_motion
from mssr_stats.video.enhancement.composition import SharpBackground, compose
from mssr_stats.video.enhancement.excerpt import Excerpt, excerpts
from mssr_stats.video.enhancement.layers import LayerOptions, background_layer, fit_for_objects
from mssr_stats.video.enhancement.objects import moving_objects, object_rows, object_table
from mssr_stats.video.enhancement.still import background_frames, prepare
from mssr_stats.video.segmentation.segmenter import iter_segment


@dataclass(eq=False, repr=False)
class EnhancedFrame:
    """One frame of an enlarged video: its `image`, its `number` in the source, and its objects."""

    image: np.ndarray
    number: int
    rows: list[list[Any]]

    def __repr__(self) -> str:
        return f"<EnhancedFrame: frame {self.number}, {len(self.rows)} objects>"

    @property
    def table(self) -> pd.DataFrame:
        """A row an object. An object keeps its number from frame to frame."""
        return object_table(self.rows)


def iter_enhance(
    frames: Frames, scale: int = 2, *, progress: bool = True, **options: Any
) -> Iterator[EnhancedFrame]:
    """Yield every frame enlarged, in memory that does not grow with the video.

    The arguments are those of `enhance`.
    """
    return _stream(*prepare(frames, scale, **options), progress)


def enhance_video(
    frames: Frames,
    path: str | os.PathLike[str],
    scale: int = 2,
    *,
    progress: bool = True,
    **options: Any,
) -> pd.DataFrame:
    """Write the enlarged video to `path`, and return a table of each frame's objects.

    `path` is a video file or a folder, as in `write_video`. The other arguments are those of
    `enhance`.
    """
    clip, recipe = prepare(frames, scale, **options)
    check_outputs([clip.name], video=path)
    rows, white = [], output_white(path, clip)

    def images() -> Iterator[np.ndarray]:
        for frame in _stream(clip, recipe, progress):
            rows.extend(frame.rows)
            yield frame.image

    write_video(path, images(), like=clip, white=white)
    return object_table(rows)


def _stream(clip: Clip, recipe: LayerOptions, progress: bool) -> Iterator[EnhancedFrame]:
    motion = camera_motion(clip, progress=progress)
    masks = iter_segment(clip, motion=motion, n_jobs=recipe.n_jobs, progress=False)
    windows = excerpts(clip, masks, motion, clip.ignore, range(len(clip)), recipe.settings)
    results = runtime.job_stream(_enlarge, _jobs(clip, windows, motion, recipe), recipe.n_jobs)
    numbering = _Numbering(recipe.settings.memory)
    label = "Enhancing" if progress else None
    for position, frame in enumerate(runtime.progress(results, label, len(clip), "frame")):
        numbering.assign(frame.rows, position, motion)
        yield frame


_Job = tuple[np.ndarray, Excerpt, list[tuple[SharpBackground, float]], LayerOptions]


def _jobs(
    clip: Clip, windows: Iterable[Excerpt], motion: CameraMotion, recipe: LayerOptions
) -> Iterator[_Job]:
    """Yield each frame's window with the backgrounds of the keys before and after it."""
    keys = _keys(motion.shots, recipe.settings.reach)
    waiting: deque[Excerpt] = deque()
    before: SharpBackground | None = None
    estimated = recipe.psf is None
    for position, excerpt in enumerate(windows):
        if position not in keys:
            waiting.append(excerpt)
            continue
        if estimated and recipe.psf is not None:  # a sharper object may have come into view
            recipe = replace(recipe, psf=fit_for_objects(recipe.psf, excerpt, recipe))
        [after] = runtime.job_map(partial(_plate, recipe), [excerpt], recipe.n_jobs)
        recipe = replace(recipe, psf=after.psf)
        while waiting:
            assert before is not None
            share = 1 - len(waiting) / (after.position - before.position)
            yield clip.numbers, waiting.popleft(), [(before, 1 - share), (after, share)], recipe
        yield clip.numbers, excerpt, [(after, 1.0)], recipe
        before = after


def _keys(shots: np.ndarray, reach: int) -> set[int]:
    """Return positions at most `reach` apart, with the first and last of every shot."""
    keys = set()
    for shot in np.split(np.arange(len(shots)), np.flatnonzero(np.diff(shots)) + 1):
        count = -(-(len(shot) - 1) // reach) + 1
        keys.update(np.linspace(shot[0], shot[-1], count).round().astype(int).tolist())
    return keys


def _plate(recipe: LayerOptions, excerpt: Excerpt) -> SharpBackground:
    result = background_layer(
        excerpt, recipe, background_frames(excerpt, 2), rounds=recipe.settings.video_rounds
    ).reconstruction
    return SharpBackground(
        result.image.astype(np.float32), excerpt.first + excerpt.reference, result.psf
    )


def _enlarge(job: _Job) -> EnhancedFrame:
    numbers, excerpt, plates, recipe = job
    composite = compose(
        excerpt,
        plates,
        recipe,
        min(2 * recipe.scale + 1, recipe.settings.reach),
        rounds=recipe.settings.video_rounds,
    )
    number = int(numbers[excerpt.first + excerpt.reference])
    rows = object_rows(number, moving_objects(numbers, excerpt, composite))
    return EnhancedFrame(composite.image, number, rows)


class _Numbering:
    """Gives an object the number of the one that was heading for its place at its speed."""

    def __init__(self, memory: int) -> None:
        self.count, self.memory = 0, memory
        self.recent: dict[int, tuple[int, np.ndarray, np.ndarray]] = {}

    def assign(self, rows: list[list[Any]], position: int, motion: CameraMotion) -> None:
        self.recent = {
            label: seen
            for label, seen in self.recent.items()
            if position - seen[0] <= self.memory and motion.shots[seen[0]] == motion.shots[position]
        }
        free = dict(self.recent)
        for row in rows:
            box, velocity = np.reshape(row[2:6], (2, 2)), np.nan_to_num(row[7:9])
            centre = transform(motion.matrices[position], box.mean(axis=0)[None])[0]
            gaps = {
                label: np.hypot(*(place + speed * (position - then) - centre))
                + 4 * np.hypot(*(speed - velocity))
                for label, (then, place, speed) in free.items()
            }
            label = min(gaps, key=gaps.__getitem__, default=0)
            if not gaps or gaps[label] > 0.75 * np.hypot(*(box[1] - box[0])):
                label = self.count = self.count + 1
            free.pop(label, None)
            row[1], self.recent[label] = label, (position, centre, velocity)
