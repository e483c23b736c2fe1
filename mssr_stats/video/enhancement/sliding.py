"""An enlarged video, from a window that slides along the clip (Figure 5.3).

The camera's motion and the masks are found once. The background is reconstructed at key frames
only, and the frames between two keys fade from one to the other, so that it does not flicker. Each
object is reconstructed for every frame, from that frame's own window. Compressed video needs no
keys: each frame is reconstructed whole.
"""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from mssr_stats import runtime
from mssr_stats.frames.io.clip import Clip, Frames
from mssr_stats.frames.io.depths import output_white
from mssr_stats.frames.io.write import write_video
from mssr_stats.runtime import check_outputs
from mssr_stats.video.camera import CameraMotion, camera_motion
from mssr_stats.video.enhancement.composition import SharpBackground, compose
from mssr_stats.video.enhancement.compressed import compose_whole, with_errors
from mssr_stats.video.enhancement.excerpt import Excerpt, excerpts
from mssr_stats.video.enhancement.layers import LayerOptions, background_layer, fit_for_objects
from mssr_stats.video.enhancement.objects import moving_objects, object_rows, object_table
from mssr_stats.video.enhancement.still import background_frames, prepare
from mssr_stats.video.segmentation.request import Request
from mssr_stats.video.tracking.tracker import tracked_masks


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
        """A row an object. An object has the number that `track` gives it."""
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
    request = Request(motion=motion, n_jobs=recipe.n_jobs, progress=False)
    boxes: deque[dict[int, np.ndarray]] = deque()  # of the frames that are under way

    def masks() -> Iterator[np.ndarray]:
        for mask, numbered in tracked_masks(clip, request):
            boxes.append(numbered)
            yield mask

    windows = excerpts(clip, masks(), motion, clip.ignore, range(len(clip)), recipe.settings)
    results = runtime.job_stream(_enlarge, _jobs(clip, windows, motion, recipe), recipe.n_jobs)
    label = "Enhancing" if progress else None
    for frame in runtime.progress(results, label, len(clip), "frame"):
        _number(frame.rows, boxes.popleft())
        yield frame


_Job = tuple[np.ndarray, Excerpt, list[tuple[SharpBackground, float]], LayerOptions]


def _jobs(
    clip: Clip, windows: Iterable[Excerpt], motion: CameraMotion, recipe: LayerOptions
) -> Iterator[_Job]:
    """Yield each frame's window with the backgrounds of the keys before and after it."""
    quantisers, windows = recipe.quantisers(clip, 0, len(clip)), iter(windows)
    if quantisers is not None:
        windows = (
            replace(each, quantisers=quantisers[each.first :][: len(each)]) for each in windows
        )
    first = next(windows)
    recipe, windows = with_errors(first, recipe), chain([first], windows)
    if recipe.in_one_piece:
        yield from ((clip.numbers, excerpt, [], recipe) for excerpt in windows)
        return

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
    result = background_layer(excerpt, recipe, background_frames(excerpt, 2)).reconstruction
    return SharpBackground(
        result.image.astype(np.float32), excerpt.first + excerpt.reference, result.psf
    )


def _enlarge(job: _Job) -> EnhancedFrame:
    numbers, excerpt, plates, recipe = job
    settings = recipe.settings
    if recipe.in_one_piece:
        composite = compose_whole(excerpt, recipe, settings.video_reach)
    else:
        reach = min(2 * recipe.scale + 1, settings.reach)
        composite = compose(excerpt, plates, recipe, reach)
    number = int(numbers[excerpt.first + excerpt.reference])
    rows = object_rows(number, moving_objects(numbers, excerpt, composite))
    return EnhancedFrame(composite.image, number, rows)


def _number(rows: list[list[Any]], boxes: dict[int, np.ndarray]) -> None:
    """Give each object the number of the track whose box is most like its own."""
    if rows:
        own, tracked = np.array([row[2:6] for row in rows]), np.array(list(boxes.values()))
        gaps = np.abs(own[:, None] - tracked).sum(axis=2)
        nearest = gaps.argmin(axis=1)  # parts of one track that move differently share its number
        paired, with_track = linear_sum_assignment(gaps)
        nearest[paired] = with_track
        for row, position in zip(rows, nearest, strict=True):
            row[1] = list(boxes)[position]
