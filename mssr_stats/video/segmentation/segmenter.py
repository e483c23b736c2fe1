"""`segment`: the masks of a whole video, window by window."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain
from typing import Unpack

import cv2
import numpy as np
from tqdm import tqdm

from mssr_stats import runtime
from mssr_stats.criteria import criterion_name
from mssr_stats.frames.io.clip import Clip, ClipOptions, FrameArray, Frames, open_clip
from mssr_stats.video.background.methods import CRITERION, check_method
from mssr_stats.video.camera import CameraMotion
from mssr_stats.video.scene.levels import Levels
from mssr_stats.video.scene.windows import (
    View,
    Window,
    find_views,
    read_windows,
    working_factor,
)
from mssr_stats.video.segmentation.evidence import BackgroundModel
from mssr_stats.video.segmentation.masks import MaskSettings, foreground_probability
from mssr_stats.video.segmentation.subtraction import Subtractor

_READING_SHARE = 0.25  # of the work, for the progress bar
_SETTINGS = MaskSettings()
_MOST_THREADS = 8  # more would add memory, and little speed


def segment(
    frames: Frames,
    method: str = "mixture",
    *,
    probabilities: bool = False,
    stabilize: bool | None = None,
    motion: CameraMotion | None = None,
    criterion: str = CRITERION,
    learning_rate: float | None = None,
    n_jobs: int = -1,
    progress: bool = True,
    **options: Unpack[ClipOptions],
) -> FrameArray:
    """Find the moving objects in every frame.

    The default method has nothing to tune. It aligns the frames if the camera moves, selects
    mixtures for the background from the samples that show it, and scores each frame against them,
    allowing for shadows and changes of light. It sees a window of up to 400 frames at once.

    Args:
        frames: An array, a video file, a folder of images or a `Clip`.
        method: One of the methods of `fit_background`.
        probabilities: Return each pixel's probability of showing an object. The mask is where it
            exceeds 1/2. For the classical methods it is the changed share of the pixel's
            neighbourhood.
        stabilize: Align the frames always or never. By default they are aligned where that helps.
        motion: The camera's motion, if `stabilize` has found it already.
        criterion: The criterion that selects the mixtures.
        learning_rate: For `"running_average"` (0.05) and `"stauffer_grimson"` (0.01).
        n_jobs, progress: Threads, and whether a long job shows a progress bar.
        **options: `start`, `stop`, `step`, `span`, `roi`, `ignore` and `fps`, as in `open_clip`.

    Returns:
        A (T, H, W) array: bool, or float32 for probabilities, in each input frame's own
        coordinates. Its `numbers` are the frames' numbers in the source.

    >>> frames = np.random.default_rng(0).normal(100, 2, (12, 40, 80)).round()
    >>> for t in range(12):
    ...     frames[t, 10:22, 6 * t : 6 * t + 12] = 200
    >>> masks = segment(frames)
    >>> masks.shape, bool(masks[5, 16, 36]), bool(masks[5, 16, 60])
    ((12, 40, 80), True, False)
    """
    clip = open_clip(frames, min_frames=2, **options)
    count, height, width = clip.shape[:3]
    dtype = np.dtype(np.float32 if probabilities else bool)
    runtime.require_memory(
        count * height * width * dtype.itemsize,
        f"Holding the masks of {count:,} frames of {width} x {height}",
        "Use iter_segment or `mssr segment`, which stream, or choose fewer frames (start, stop, "
        "step or span) or a region (roi).",
    )
    stream = iter_segment(
        clip,
        method,
        probabilities=probabilities,
        stabilize=stabilize,
        motion=motion,
        criterion=criterion,
        learning_rate=learning_rate,
        n_jobs=n_jobs,
        progress=progress,
    )
    return clip.label(np.fromiter(stream, np.dtype((dtype, (height, width))), count))


def iter_segment(
    frames: Frames,
    method: str = "mixture",
    *,
    probabilities: bool = False,
    stabilize: bool | None = None,
    motion: CameraMotion | None = None,
    criterion: str = CRITERION,
    learning_rate: float | None = None,
    n_jobs: int = -1,
    progress: bool = True,
    **options: Unpack[ClipOptions],
) -> Iterator[np.ndarray]:
    """Yield the masks of `segment` one by one, in memory that does not grow with the video."""
    check_method(method, stabilize, learning_rate)
    criterion = criterion_name(criterion)
    clip = open_clip(frames, min_frames=2, **options)
    if motion is not None and not (isinstance(motion, CameraMotion) and len(motion) == len(clip)):
        raise ValueError(
            f"motion must be what stabilize or camera_motion found for these {len(clip)} frames; "
            f"got {motion!r}."
        )
    levels = Levels.of(clip)
    threads = min(runtime.worker_count(n_jobs), _MOST_THREADS)
    bar = runtime.progress(None, "Segmenting" if progress else None, len(clip))
    bar.smoothing, bar.bar_format = 0, "{l_bar}{bar}| [{elapsed}<{remaining}]"

    def counted(window: Window) -> Window:
        bar.update(_READING_SHARE * len(window.frames))
        return window

    windows = map(counted, read_windows(clip, levels, motion, threads))
    results: Iterable[Iterable[np.ndarray]]
    if method != "mixture":
        subtractor = Subtractor(method, levels.rounding, learning_rate)
        results = map(partial(_subtract_window, stabilize, subtractor), windows)
    else:
        score = partial(_score_window, stabilize, levels.rounding, criterion, threads)
        # Here the threads share one window, so that memory does not grow with their number.
        if runtime.on_this_process():
            results = map(score, windows)
        else:
            results = runtime.job_stream(partial(_listed, score), windows, n_jobs)
    return _at_full_size(chain.from_iterable(results), clip, probabilities, bar)


def _listed(score: Callable[[Window], Iterable[np.ndarray]], window: Window) -> list[np.ndarray]:
    return list(score(window))


def _score_window(
    stabilize: bool | None, rounding: float, criterion: str, n_jobs: int, window: Window
) -> Iterator[np.ndarray]:
    def score(model: BackgroundModel, view: View, t: int) -> np.ndarray:
        frame = view.canvas.align(window.frames[t], t)
        return _in_frame(foreground_probability(model, frame, _SETTINGS), window, view, t)

    batch = 16 * runtime.worker_count(n_jobs)
    for view in find_views(window, stabilize):
        samples = view.samples(window, _SETTINGS.model.frames, n_jobs)
        model = BackgroundModel.fit(samples, rounding, criterion, _SETTINGS.model, n_jobs)
        del samples
        for first in range(0, len(view.shown), batch):
            shown = view.shown[first : first + batch]
            yield from runtime.thread_map(partial(score, model, view), shown, n_jobs)


def _subtract_window(
    stabilize: bool | None, subtractor: Subtractor, window: Window
) -> Iterator[np.ndarray]:
    for view in find_views(window, stabilize):
        for t, share in zip(view.shown, subtractor.shares(window, view), strict=True):
            yield _in_frame(share, window, view, t)


def _in_frame(probability: np.ndarray, window: Window, view: View, t: int) -> np.ndarray:
    """Return probabilities on a canvas in frame t's coordinates, in 255ths."""
    restored = view.canvas.restore(probability, t, window.frames.shape[1:3])
    return cv2.convertScaleAbs(restored, alpha=255)


def _at_full_size(
    maps: Iterator[np.ndarray], clip: Clip, probabilities: bool, bar: tqdm
) -> Iterator[np.ndarray]:
    height, width = clip.frame_shape[:2]
    factor = working_factor(clip.frame_shape)
    with bar:
        for small in maps:
            chance = cv2.resize(small, None, fx=factor, fy=factor)[:height, :width]
            if clip.ignore is not None:
                chance[clip.ignore] = 0
            bar.update(1 - _READING_SHARE)
            yield chance / np.float32(255) if probabilities else chance > 127
