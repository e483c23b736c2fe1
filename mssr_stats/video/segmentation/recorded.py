"""The probabilities of a recording's frames, window by window."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain
from typing import NamedTuple

import cv2
import numpy as np

from mssr_stats import runtime
from mssr_stats.frames.align.motion import rescale
from mssr_stats.frames.io.clip import Clip
from mssr_stats.video.background.model import BackgroundModel
from mssr_stats.video.background.occupancy import NO_BACKGROUND, find_occupancy
from mssr_stats.video.camera import CameraMotion
from mssr_stats.video.scene.images import at_full_size
from mssr_stats.video.scene.levels import Levels
from mssr_stats.video.scene.windows import View, Window, find_views, read_windows, working_factor
from mssr_stats.video.segmentation.masks import object_probability
from mssr_stats.video.segmentation.request import Request
from mssr_stats.video.segmentation.subtraction import Subtractor

_READING_SHARE = 0.25  # of the work, for the progress bar
_MOST_THREADS = 8  # more would add memory, and little speed


class Segmented(NamedTuple):
    """One frame's result.

    Attributes:
        chance: Each pixel's probability of showing an object.
        step: The camera's motion from the frame before, as a matrix; None after a cut.
        groundless: The frames around it show no lasting background.
    """

    chance: np.ndarray
    step: np.ndarray | None
    groundless: bool = False


def segment_recording(clip: Clip, request: Request) -> Iterator[Segmented]:
    """Yield each frame's result, in memory that does not grow with the clip."""
    motion = request.motion
    if motion is not None and not (isinstance(motion, CameraMotion) and len(motion) == len(clip)):
        raise ValueError(
            f"motion must be what stabilize or camera_motion found for these {len(clip)} frames; "
            f"got {motion!r}."
        )
    levels = Levels.of(clip)
    threads = min(runtime.worker_count(request.n_jobs), _MOST_THREADS)
    bar = runtime.progress(None, "Segmenting" if request.progress else None, len(clip))
    bar.smoothing, bar.bar_format = 0, "{l_bar}{bar}| [{elapsed}<{remaining}]"

    def counted(window: Window) -> Window:
        bar.update(_READING_SHARE * len(window.frames))
        return window

    windows = map(counted, read_windows(clip, levels, motion, threads))
    score = partial(_score_window, request, levels.rounding, threads)
    results: Iterable[Iterable[Segmented]]
    if request.method != "mixture":
        subtractor = Subtractor(request.method, levels.rounding, request.learning_rate)
        results = map(partial(_subtract_window, request, subtractor), windows)
    elif runtime.on_this_process():  # the threads share a window, so memory does not grow with them
        results = map(score, windows)
    else:
        results = runtime.job_stream(partial(_listed, score), windows, request.n_jobs)

    def finished() -> Iterator[Segmented]:
        factor, lacking, found = working_factor(clip.frame_shape), 0, False
        with bar:
            for number, each in zip(clip.numbers, chain.from_iterable(results), strict=True):
                chance = at_full_size(each.chance, factor, clip.frame_shape) / np.float32(255)
                chance = request.finish(chance, clip.ignore)
                if each.groundless and not lacking:
                    warnings.warn(f"From frame {number} on: {NO_BACKGROUND}", stacklevel=3)
                lacking += each.groundless
                found = found or not each.groundless or float(np.mean(chance > 0.5)) > 0.05
                bar.update(1 - _READING_SHARE)
                yield Segmented(chance, None if each.step is None else rescale(each.step, factor))
        if not found:
            raise ValueError(f"No object can be told from its background. {NO_BACKGROUND}")

    return finished()


def _listed(score: Callable[[Window], Iterable[Segmented]], window: Window) -> list[Segmented]:
    return list(score(window))


def _score_window(
    request: Request, rounding: float, n_jobs: int, window: Window
) -> Iterator[Segmented]:
    for view in find_views(window, request.stabilize):
        yield from _score_view(request, rounding, n_jobs, window, view)


def _score_view(
    request: Request, rounding: float, n_jobs: int, window: Window, view: View
) -> Iterator[Segmented]:
    settings, canvas = request.settings.model, view.canvas
    frames = view.stack(window, view.known, settings.occupancy.factor(canvas.shape), n_jobs)
    occupancy = find_occupancy(frames, rounding, request.criterion, settings.occupancy, n_jobs)
    frames = view.stack(window, view.known[occupancy.chosen], 1, n_jobs)
    model = BackgroundModel.fit(frames, occupancy, rounding, settings, n_jobs)
    del frames

    def score(t: int) -> Segmented:
        frame = canvas.align(window[t], t)
        still = occupancy.still[np.abs(view.known - t).argmin()]
        moved = canvas.matrices is not None
        chance = object_probability(
            model, frame, still, moved, request.sensitivity, request.settings
        )
        return _in_frame(chance, window, view, t)._replace(groundless=occupancy.groundless)

    batch = 16 * runtime.worker_count(n_jobs)
    for first in range(0, len(view.shown), batch):
        yield from runtime.thread_map(score, view.shown[first : first + batch], n_jobs)


def _subtract_window(
    request: Request, subtractor: Subtractor, window: Window
) -> Iterator[Segmented]:
    for view in find_views(window, request.stabilize):
        shares = subtractor.shares(window, view, request.sensitivity)
        for t, share in zip(view.shown, shares, strict=True):
            yield _in_frame(share, window, view, t)


def _in_frame(chance: np.ndarray, window: Window, view: View, t: int) -> Segmented:
    """Return probabilities on a canvas in frame t's coordinates, in 255ths."""
    restored = view.canvas.restore(chance, t, window.frames.shape[1:3])
    return Segmented(cv2.convertScaleAbs(restored, alpha=255), view.step(t))
