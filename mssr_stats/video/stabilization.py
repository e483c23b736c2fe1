"""Frames with the camera's shake taken out."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING, Unpack

import numpy as np

from mssr_stats import runtime
from mssr_stats.frames.align.motion import transform
from mssr_stats.frames.align.warp import coverage, warp
from mssr_stats.frames.io.clip import Clip, ClipOptions, Frames, open_clip
from mssr_stats.report import Reported, Summary
from mssr_stats.video.camera import CameraMotion, camera_motion

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(eq=False, repr=False)
class Stabilized(Reported):
    """The result of `stabilize`.

    Attributes:
        frames: Each frame in the view of the reference frame, or of its anchor after a pan or a
            cut.
        valid: False where a frame has no data: outside its view, or on the ignored region. There
            `frames` keeps the last value seen. Shape (T, H, W).
        motion: The camera's path.
    """

    frames: np.ndarray
    valid: np.ndarray
    motion: CameraMotion

    @property
    def numbers(self) -> np.ndarray | None:
        """Each frame's number in the source."""
        return self.motion.numbers

    def __repr__(self) -> str:
        return f"<Stabilized: frames {self.frames.shape}, {self.valid.mean():.1%} valid>"

    def summary(self) -> Summary:
        """Describe the camera's motion, the models chosen, and the cuts."""
        return describe_motion(self.motion, self.frames.shape[1:])

    def plot(self, ax: Axes | None = None) -> Axes:
        """Plot the camera's path."""
        return self.motion.plot(ax)


def stabilize(
    frames: Frames,
    model: str = "auto",
    reference: int = 0,
    *,
    n_jobs: int = -1,
    progress: bool = True,
    **options: Unpack[ClipOptions],
) -> Stabilized:
    """Take the camera's shake out of a clip.

    Textured blocks of an anchor frame are found in every other frame, and the motion that most of
    them agree on is the camera's. So moving objects and overlays do not disturb it, and it does
    not drift.

    Args:
        frames: An array, a video file, a folder of images or a `Clip`.
        model: `"auto"` takes, for each frame, the simplest model that fits. Or one of
            `"translation"`, `"rigid"`, `"similarity"`, `"affine"` and `"projective"`.
        reference: The position, among the chosen frames, of the frame whose view is kept.
        n_jobs, progress: Threads, and whether a long job shows a progress bar.
        **options: `start`, `stop`, `step`, `span`, `roi`, `ignore` and `fps`, as in `open_clip`.

    >>> import mssr_stats as ms
    >>> scene = ms.datasets.road_scene(8)
    >>> steady = ms.video.stabilize(scene.frames)
    >>> bool(np.abs(steady.motion.matrices - scene.matrices).max() < 0.2)
    True
    """
    clip = open_clip(frames, min_frames=2, **options)
    count, height, width = clip.shape[:3]
    runtime.require_memory(
        clip.nbytes + count * height * width,
        f"Stabilising {count:,} frames of {width} x {height}",
        "Choose fewer frames (start, stop, step or span) or a region (roi), or run "
        "`mssr stabilize`, which streams.",
    )
    motion = camera_motion(clip, model, reference, progress=progress)
    steady = np.empty(clip.shape, clip.dtype.newbyteorder("="))
    valid = np.empty((count, height, width), bool)
    for index, result in enumerate(steady_frames(clip, motion, n_jobs)):
        steady[index], valid[index] = result
    return Stabilized(clip.label(steady), valid, motion)


def steady_frames(
    clip: Clip, motion: CameraMotion, n_jobs: int = -1
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield each frame in its anchor's view, with the pixels where it has data."""

    def move(item: tuple[np.ndarray, np.ndarray]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        frame, matrix = item
        moved = frame.copy() if np.array_equal(matrix, np.eye(3)) else warp(frame, matrix)
        return frame, moved, coverage(matrix, frame.shape, clip.ignore)

    items = zip(clip, motion.to_anchor, strict=True)
    index, before = 0, np.empty(0)
    while batch := list(islice(items, 4 * runtime.worker_count(n_jobs))):
        for frame, moved, valid in runtime.thread_map(move, batch, n_jobs):
            if index and motion.anchors[index] == motion.anchors[index - 1]:
                missing = np.nonzero(~valid)
                moved[missing] = before[missing]
            if clip.ignore is not None:  # an overlay stays where it is, and goes on running
                moved[clip.ignore], valid[clip.ignore] = frame[clip.ignore], False
            yield moved, valid
            index, before = index + 1, moved


def describe_motion(motion: CameraMotion, frame_shape: tuple[int, ...]) -> Summary:
    """Summarise a camera's path for frames of that shape."""
    table = motion.table
    centre = np.array([frame_shape[1::-1]]) / 2
    shifts = np.linalg.norm(transform(motion.to_anchor, centre) - centre, axis=2)
    cuts = table.index[1:][np.diff(motion.shots) != 0]
    lost = table.index[~table["registered"]]
    pans = len(np.unique(motion.anchors)) - len(cuts) - 1
    unregistered = (
        f"{len(lost):,} frames share too little texture with the scene to be registered, and keep "
        f"the motion before them: {_listed(lost.tolist())}."
    )
    return Summary(
        "Camera motion",
        f"{len(motion):,} frames of {frame_shape[1]} x {frame_shape[0]}. The shift taken out is "
        f"{np.sqrt((shifts**2).mean()):.2f} pixels (root mean square), and at most "
        f"{shifts.max():.2f}.",
        f"The camera pans: the view moves on {pans} times." if pans else None,
        f"New shots begin at frames {_listed(cuts.tolist())}." if len(cuts) else None,
        unregistered if len(lost) else None,
        table["model"].value_counts().rename("frames").to_frame(),
    )


def _listed(numbers: list[int]) -> str:
    return ", ".join(map(str, numbers[:10])) + (", ..." if len(numbers) > 10 else "")
