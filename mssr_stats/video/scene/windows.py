"""A video cut into windows that fit in memory, and each window into views with one background."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import numpy as np

from mssr_stats.frames.align.motion import rescale
from mssr_stats.frames.io.clip import Clip, open_clip
from mssr_stats.runtime import thread_map
from mssr_stats.video.camera import CameraMotion
from mssr_stats.video.scene.alignment import Canvas, find_motion, runs, steadier
from mssr_stats.video.scene.images import brightness, shrink
from mssr_stats.video.scene.levels import Levels

MAX_PIXELS = 720 * 576
"""Larger frames are shrunk by a whole factor until they have at most this many pixels."""

_WINDOW_FRAMES = 400
_WINDOW_BYTES = 400e6
_DECODED_AT_ONCE = 8
_FINENESS = 32  # steps to a level, in the 16-bit integers of a window


@dataclass
class Window:
    """Consecutive frames (T, H, W, channels) at the working size; `window[t]` is in levels.

    `motion` is the camera's motion if the caller gave it.
    """

    frames: np.ndarray
    ignore: np.ndarray | None
    motion: CameraMotion | None

    def __getitem__(self, t: int) -> np.ndarray:
        return self.frames[t] * np.float32(1 / _FINENESS)


@dataclass
class View:
    """The frames `shown` share a background, which is learned from the frames `known`."""

    shown: np.ndarray
    known: np.ndarray
    canvas: Canvas
    cut: bool = False  # it begins at a cut

    def step(self, t: int) -> np.ndarray | None:
        """Return the camera's motion from frame t - 1 to frame t, or None at a cut."""
        if self.cut and t == self.shown[0]:
            return None
        matrices = self.canvas.matrices
        return np.eye(3) if matrices is None or not t else np.linalg.solve(*matrices[[t, t - 1]])

    def stack(
        self, window: Window, chosen: np.ndarray, factor: int = 1, n_jobs: int = 1
    ) -> np.ndarray:
        """Return the frames at the positions `chosen` on the canvas, shrunk by `factor`."""
        shape = (*(-(-size // factor) for size in self.canvas.shape), window.frames.shape[3])
        frames = np.empty((len(chosen), *shape), np.float32)

        def fill(i: int) -> None:
            frames[i] = shrink(self.canvas.align(window[chosen[i]], chosen[i]), factor)

        thread_map(fill, range(len(chosen)), n_jobs)
        return frames


def working_factor(shape: tuple[int, ...]) -> int:
    """Return the factor by which frames of this shape are shrunk.

    >>> working_factor((480, 720)), working_factor((1080, 1920))
    (1, 3)
    """
    return int(np.ceil(np.sqrt(shape[0] * shape[1] / MAX_PIXELS)))


def read_windows(
    clip: Clip, levels: Levels, motion: CameraMotion | None, n_jobs: int
) -> Iterator[Window]:
    """Yield the clip in windows of about equal length, decoding each frame once."""
    factor = working_factor(clip.frame_shape)
    shape = (*(-(-size // factor) for size in clip.frame_shape[:2]), levels.channels)
    longest = min(_WINDOW_FRAMES, int(_WINDOW_BYTES / (2 * np.prod(shape))))
    ignore = clip.ignore
    if ignore is not None:
        ignore = shrink(ignore[..., None].astype(np.float32), factor)[..., 0] > 0
    if motion is not None:
        matrices, to_anchor = (rescale(m, 1 / factor) for m in (motion.matrices, motion.to_anchor))
        motion = replace(motion, matrices=matrices, to_anchor=to_anchor)

    def store(frames: np.ndarray, item: tuple[int, np.ndarray]) -> None:
        frames[item[0]] = (_FINENESS * shrink(levels(item[1]), factor)).clip(-32767, 32767).round()

    stream = iter(clip)
    for part in np.array_split(np.arange(len(clip)), -(-len(clip) // longest)):
        frames = np.empty((len(part), *shape), np.int16)
        decoded = enumerate(islice(stream, len(part)))
        while batch := list(islice(decoded, _DECODED_AT_ONCE)):
            thread_map(partial(store, frames), batch, n_jobs)
        yield Window(frames, ignore, None if motion is None else motion[part[0] : part[-1] + 1])
        del frames


def find_views(window: Window, stabilize: bool | None) -> list[View]:
    """Split a window at its cuts and along its pans, and align it where that helps."""
    shape, ignore = window.frames.shape[1:3], window.ignore
    still = Canvas(shape, None, ignore)
    everything = np.arange(len(window.frames))
    if stabilize is False:
        return [View(everything, everything, still)]
    grey = np.empty(window.frames.shape[:3], np.uint16)
    for t, frame in enumerate(window.frames):
        grey[t] = brightness(frame.astype(np.float32)).clip(0)
    clip = open_clip(grey, ignore=ignore)
    motion = window.motion or find_motion(clip, stabilize)
    if motion is None:
        return [View(everything, everything, still)]
    views = []
    for shot in runs(motion.shots):
        if not (stabilize or steadier(clip, motion, shot)):
            views.append(View(shot, shot, still, shot[0] > 0))
            continue
        for run in runs(motion.anchors[shot]):
            shown = shot[run]
            # In a pan the edges of a view are seen best from the frames before and after it.
            known = shot[max(run[0] - len(run), 0) : run[-1] + 1 + len(run)]
            found = known[np.asarray(motion.registered)[known]]
            known = found if len(found) > 1 else known
            to_view = motion.to_anchor[shown[0]] @ np.linalg.inv(motion.matrices[shown[0]])
            canvas = Canvas.around(to_view @ motion.matrices, shown, shape, ignore)
            views.append(View(shown, known, canvas, shown[0] == shot[0] > 0))
    return views
