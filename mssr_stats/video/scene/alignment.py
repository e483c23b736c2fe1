"""Whether to stabilise, and frames laid on a common canvas."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np

from mssr_stats.frames.align.blocks import MIN_SIZE, without_hot_pixels
from mssr_stats.frames.align.motion import corners, rescale, shift_matrix, transform
from mssr_stats.frames.align.warp import coverage, largest_shift, warp
from mssr_stats.frames.io.clip import Clip
from mssr_stats.video.camera import CameraMotion, camera_motion
from mssr_stats.video.scene.images import brightness, quantile, shrink
from mssr_stats.video.scene.levels import spread


@dataclass(frozen=True)
class AlignmentSettings:
    """The constants of the decision to align a clip."""

    edges: int = 200  # edge pixels in each quarter of the picture that are watched for motion
    tremor: float = 1 / 3  # pixels of shake that the mixtures absorb
    jump: float = 0.9  # pixels by which the typical edge seems to move at a cut, at least
    negligible: float = 0.1  # pixels: a smaller motion is never taken out
    trial_frames: int = 12  # that are aligned on trial
    trial_pixels: int = 80_000  # to which they are shrunk
    gain: float = 0.9  # share to which the trial must lower their spread over time


_SETTINGS = AlignmentSettings()


@dataclass
class Canvas:
    """A grid of `shape` on which `matrices` lay the frames; without any they lie as they are."""

    shape: tuple[int, ...]
    matrices: np.ndarray | None
    ignore: np.ndarray | None

    @classmethod
    def around(
        cls,
        matrices: np.ndarray,
        shown: np.ndarray,
        shape: tuple[int, ...],
        ignore: np.ndarray | None,
    ) -> Canvas:
        """Return the canvas that holds all of the frames at the positions `shown`."""
        points, size = transform(matrices[shown], corners(shape)), np.array(shape[1::-1])
        low = np.rint(points.min(axis=(0, 1))).clip(-size // 2, 0) - 1
        high = np.rint(points.max(axis=(0, 1))).clip(size - 1, size + size // 2) + 1
        width, height = (high - low + 1).astype(int).tolist()
        return cls((height, width), shift_matrix(*-low) @ matrices, ignore)

    def place(self, frame: np.ndarray, t: int) -> tuple[np.ndarray, np.ndarray | None]:
        """Return frame t (H, W, channels) on the canvas, and where it has data, unless all over."""
        if self.matrices is None:
            return frame, None if self.ignore is None else ~self.ignore
        moved = np.atleast_3d(warp(frame, self.matrices[t], self.shape))
        return moved, coverage(self.matrices[t], frame.shape, self.ignore, self.shape)

    def align(self, frame: np.ndarray, t: int, dtype: type = np.float32) -> np.ndarray:
        """Return a float copy of frame t on the canvas, with NaN where it has no data."""
        moved, valid = self.place(frame.astype(dtype), t)
        if valid is not None and self.matrices is not None:  # the rim is interpolated from a guess
            valid = cv2.erode(valid.view(np.uint8), np.ones((3, 3), np.uint8)) > 0
        if valid is not None:
            moved[~valid] = np.nan
        return moved

    def restore(self, image: np.ndarray, t: int, frame_shape: tuple[int, ...]) -> np.ndarray:
        """Return a map on the canvas in frame t's own coordinates."""
        if self.matrices is None:
            return image
        return warp(image, np.linalg.inv(self.matrices[t]), frame_shape, "linear")


def find_motion(clip: Clip, stabilize: bool | None, progress: bool = False) -> CameraMotion | None:
    """Return the camera's motion, or None if it is not wanted or there is plainly none."""
    if stabilize is None:
        stabilize = min(clip.frame_shape[:2]) >= MIN_SIZE and not _is_fixed(clip)
    return camera_motion(clip, progress=progress) if stabilize else None


def _is_fixed(clip: Clip) -> bool:
    """Say whether the scene's strongest edges stay put in every frame, at little cost.

    At an edge, change / gradient is the shift. Its median over a quarter of the edges shows a
    small motion, and the median of its size a large one or a cut. Objects may spoil two quarters.
    """
    greys = [brightness(np.atleast_3d(f).astype(np.float32)) for f in clip[spread(len(clip), 9)]]
    usual = quantile(np.stack(greys), 0.5)
    gradients = np.reshape(np.gradient(without_hot_pixels(usual)), (2, -1))
    strength = np.abs(gradients) * (1 if clip.ignore is None else ~clip.ignore.ravel())
    at = np.stack([_edge_quarters(each, usual.shape[1]) for each in strength])
    slope, expected = gradients[np.arange(2)[:, None, None], at], usual.ravel()[at]
    for frame in clip:
        seen = brightness(frame.reshape(usual.size, -1)[at].astype(np.float32))
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            gain = np.median(np.nan_to_num(seen / expected, nan=1))
            shifts = np.nan_to_num((seen / gain - expected) / slope).clip(-9, 9)
        moved = np.abs(np.median(shifts, axis=2)) > _SETTINGS.tremor
        moved |= np.median(np.abs(shifts), axis=2) > _SETTINGS.jump
        if moved.any(axis=0).sum() > 2:
            return False
    return True


def _edge_quarters(strength: np.ndarray, width: int) -> np.ndarray:
    """Return some of the strongest pixels, (4, n): the upper left and right, then the lower."""
    least = max(np.quantile(strength, 0.85), 0.05 * strength.max())
    strong = np.flatnonzero(strength >= least)
    halves = strong[np.linspace(0, len(strong) - 1, 4 * _SETTINGS.edges).astype(int)].reshape(2, -1)
    return np.take_along_axis(halves, np.argsort(halves % width, stable=True), 1).reshape(4, -1)


def runs(labels: np.ndarray) -> list[np.ndarray]:
    """Return the positions of each run of equal labels.

    >>> runs(np.array([4, 4, 7]))
    [array([0, 1]), array([2])]
    """
    return np.split(np.arange(len(labels)), np.flatnonzero(np.diff(labels)) + 1)


def steadier(clip: Clip, motion: CameraMotion, shot: np.ndarray) -> bool:
    """Say whether aligning the frames of a shot lowers their spread over time.

    Warping blurs a little and can follow a large object by mistake, so it has to earn its place.
    """
    view = max(runs(motion.anchors[shot]), key=len) + shot[0]
    shifts = [largest_shift(matrix, clip.frame_shape) for matrix in motion.to_anchor[view]]
    if max(shifts) < _SETTINGS.negligible:
        return False
    trial = np.union1d(
        view[spread(len(view), _SETTINGS.trial_frames)], view[np.argsort(shifts)[-2:]]
    )
    factor = max(1, round(np.sqrt(np.prod(clip.frame_shape[:2]) / _SETTINGS.trial_pixels)))
    greys = [shrink(brightness(np.atleast_3d(f).astype(np.float32)), factor) for f in clip[trial]]
    before = np.stack([cv2.GaussianBlur(grey, (0, 0), 1.0) for grey in greys])
    ignore = clip.ignore
    if ignore is not None:
        ignore = np.atleast_3d(shrink(ignore.astype(np.float32), factor))[..., 0] > 0
    canvas = Canvas(before.shape[1:], rescale(motion.to_anchor[trial], 1 / factor), ignore)
    after = np.stack([canvas.align(grey[..., None], t)[..., 0] for t, grey in enumerate(before)])
    known = ~np.isnan(after).any(axis=0)
    if ignore is not None:
        known &= ~ignore
    return bool(known.any() and _spread(after, known) < _SETTINGS.gain * _spread(before, known))


def _spread(frames: np.ndarray, known: np.ndarray) -> float:
    """Return the mean root of the change from the median: objects count little, edges do."""
    change = frames[:, known] - quantile(frames, 0.5)[known]
    change -= np.median(change[:, ::7], axis=1, keepdims=True)
    return float(np.sqrt(np.abs(change)).mean() ** 2)
