"""The camera's path through a clip: anchors against drift, pans and cuts."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import TYPE_CHECKING, Unpack

import numpy as np

from mssr_stats import runtime
from mssr_stats.frames.align.blocks import (
    BLOCKS,
    MIN_SIZE,
    STILL,
    BlockTemplate,
    DetailImage,
    Match,
)
from mssr_stats.frames.align.motion import MODELS, Motion, check_reference, transform
from mssr_stats.frames.align.warp import largest_shift
from mssr_stats.frames.io.clip import Clip, ClipOptions, Frames, open_clip

if TYPE_CHECKING:
    import pandas as pd

_BY_RICHNESS = (STILL, *MODELS)


@dataclass(frozen=True)
class CameraSettings:
    """The constants of `camera_motion`."""

    min_overlap: float = 0.6  # share of its anchor that a frame must show, or become the anchor
    look_ahead: int = 5  # frames: a shorter break is a flash or something passing, not a cut
    settled: float = 0.03  # share of the frame that a new scene may move in those frames
    patience: int = 50  # frames without a match, after which a moving picture is a new scene too
    glimpses: int = 16  # earlier frames that are kept, to recognise a scene that was covered


_SETTINGS = CameraSettings()


@dataclass(frozen=True)
class Pose:
    """Where one frame lies.

    `to_anchor` takes it to the frame at position `anchor`, and `matrix` to the first frame of its
    shot. A frame that is not `registered` repeats the pose before it.
    """

    matrix: np.ndarray
    to_anchor: np.ndarray
    anchor: int
    shot: int
    model: str = STILL
    registered: bool = True


@dataclass(eq=False, repr=False, kw_only=True)
class CameraMotion(Motion):
    """The camera's motion. `matrices` lead to the reference, or after a cut to the shot's start.

    Attributes:
        to_anchor: Takes each frame to its anchor, the frame in whose view it is stabilised. Shape
            (T, 3, 3).
        anchors: The position of each frame's anchor. It changes in a pan and at a cut. Shape (T,).
        shots: Counts the cuts before each frame. Shape (T,).
        models: The model chosen for each frame; `"still"` is no motion at all.
    """

    to_anchor: np.ndarray
    anchors: np.ndarray
    shots: np.ndarray
    models: list[str] = field(default_factory=list)

    def __getitem__(self, part: slice) -> CameraMotion:
        """Return the motion of some frames; `reference` and `anchors` count from the first."""
        first = range(len(self))[part].start
        return replace(
            self,
            matrices=self.matrices[part],
            reference=self.reference - first,
            registered=None if self.registered is None else self.registered[part],
            numbers=None if self.numbers is None else self.numbers[part],
            to_anchor=self.to_anchor[part],
            anchors=self.anchors[part] - first,
            shots=self.shots[part],
            models=self.models[part],
        )

    @property
    def table(self) -> pd.DataFrame:
        """A row a frame: the parameters, whether it registered, its model and its shot."""
        return super().table.assign(model=self.models, shot=self.shots)


def camera_motion(
    frames: Frames,
    model: str = "auto",
    reference: int = 0,
    *,
    progress: bool = True,
    **options: Unpack[ClipOptions],
) -> CameraMotion:
    """Estimate the camera's motion without moving the frames, in constant memory.

    The arguments are those of `stabilize`.
    """
    clip = open_clip(frames, min_frames=2, **options)
    reference = check_reference(reference, len(clip))
    if model not in ("auto", *MODELS):
        raise ValueError(f"Unknown motion model {model!r}. Choose from auto, {', '.join(MODELS)}.")
    if min(clip.frame_shape[:2]) < MIN_SIZE:
        raise ValueError(
            f"Frames of {clip.shape[2]} x {clip.shape[1]} are too small to follow the camera. "
            f"They need at least {MIN_SIZE} pixels on each side."
        )
    label = "Stabilising" if progress else None
    poses = list(runtime.progress(_follow_camera(clip, model), label, len(clip), "frame"))
    models = [pose.model for pose in poses]
    motion = CameraMotion(
        np.array([pose.matrix for pose in poses]),
        max(["translation", *models], key=_BY_RICHNESS.index),
        registered=np.array([pose.registered for pose in poses]),
        numbers=clip.numbers,
        to_anchor=np.array([pose.to_anchor for pose in poses]),
        anchors=np.array([pose.anchor for pose in poses]),
        shots=np.array([pose.shot for pose in poses]),
        models=models,
    )
    if reference != 0:
        shot = motion.shots == motion.shots[reference]
        view = motion.anchors == motion.anchors[reference]
        for matrices, members in ((motion.matrices, shot), (motion.to_anchor, view)):
            moved = np.linalg.solve(matrices[reference], matrices[members])
            matrices[members] = moved / moved[:, 2:, 2:]
            matrices[reference] = np.eye(3)
        motion.anchors[view] = motion.reference = reference
    return motion


def _follow_camera(clip: Clip, model: str) -> Iterator[Pose]:
    """Yield each frame's pose, reading only a few frames ahead.

    Every frame is matched with its anchor, not with the frame before, so errors do not add up.
    """
    stream = (DetailImage(frame, clip.ignore) for frame in clip)
    ahead: deque[DetailImage] = deque()
    anchor: Anchor | None = None
    glimpses: list[tuple[DetailImage, np.ndarray]] = []
    for position in range(len(clip)):
        ahead.extend(islice(stream, _SETTINGS.look_ahead + 1 - len(ahead)))
        runtime.checkpoint()
        view = ahead.popleft()
        if anchor is None:
            anchor = Anchor(view, position, 0, np.eye(3), model)
        elif anchor.follow(view):
            if overlap(anchor.pose.to_anchor, clip.frame_shape) < _SETTINGS.min_overlap:
                pose = anchor.pose
                anchor = Anchor(view, position, pose.shot, pose.matrix, model)
                anchor.pose = replace(anchor.pose, model=pose.model)
        elif _is_new_scene(anchor, view, ahead):
            to_shot = _recognise(view, glimpses, model)
            if to_shot is None:
                anchor, glimpses = (
                    Anchor(view, position, anchor.pose.shot + 1, np.eye(3), model),
                    [],
                )
            else:
                anchor = Anchor(view, position, anchor.pose.shot, to_shot, model)
        if position % 4 == 0:
            glimpses = glimpses[:: 1 + (len(glimpses) >= _SETTINGS.glimpses)]
            glimpses.append((view, anchor.pose.matrix))
        yield anchor.pose


class Anchor:
    """A frame that later ones are matched with, and the pose of the latest of those."""

    def __init__(
        self, view: DetailImage, position: int, shot: int, to_shot: np.ndarray, model: str
    ) -> None:
        self.template, self.to_shot, self.model = BlockTemplate(view), to_shot, model
        self.pose = Pose(to_shot, np.eye(3), position, shot)
        self.latest = view
        self.lost = 0  # frames since the latest that registered
        self.sudden = True  # that one was in plain view, so that nothing was covering the scene
        self.spare: tuple[BlockTemplate, np.ndarray] | None = None

    def find(self, view: DetailImage) -> Match | None:
        """Match a frame with the anchor, or with a later frame if the scene has changed since."""
        guess = self.pose.to_anchor
        matches = [self.template.match(view, guess, self.model)]
        if not _is_fair(matches[-1]):
            matches.append(self._through_spare(view))
        tried = self.template if self.spare is None else self.spare[0]
        if not _is_fair(matches[-1]) and self.latest is not tried.view:
            kept, self.spare = self.spare, (BlockTemplate(self.latest), guess)
            self.spare[0].distrust_changes(
                tried, np.linalg.solve(kept[1], guess) if kept else guess
            )
            matches.append(self._through_spare(view))
            if _choose(matches) is not matches[-1]:
                self.spare = kept
        return _choose(matches)

    def follow(self, view: DetailImage) -> bool:
        """Move `pose` on to a frame, and say whether that registered."""
        match = self.find(view)
        if match is None:
            self.pose, self.lost = replace(self.pose, registered=False), self.lost + 1
            return False
        matrix = self.to_shot @ match.matrix
        anchor, shot = self.pose.anchor, self.pose.shot
        self.pose = Pose(matrix / matrix[2, 2], match.matrix, anchor, shot, match.model)
        self.latest, self.lost, self.sudden = view, 0, _is_fair(match)
        return True

    def _through_spare(self, view: DetailImage) -> Match | None:
        if self.spare is None:
            return None
        template, to_anchor = self.spare
        match = template.match(view, np.linalg.solve(to_anchor, self.pose.to_anchor), self.model)
        if match is None:
            return None
        model = max(match.model, self.pose.model, key=_BY_RICHNESS.index)
        return Match(to_anchor @ match.matrix, model, match.share)


def _is_fair(match: Match | None) -> bool:
    return match is not None and match.share >= BLOCKS.fair_share


def _choose(matches: list[Match | None]) -> Match | None:
    """Take the most direct match that has at least half the support of the best."""
    found = [match for match in matches if match is not None]
    best = max((match.share for match in found), default=0)
    return next((match for match in found if match.share >= best / 2), None)


def _is_new_scene(anchor: Anchor, view: DetailImage, ahead: deque[DetailImage]) -> bool:
    """Say whether a frame that is lost shows a picture that lasts, and the old one stays away.

    A cut takes the scene away at once. An object covers it bit by bit, and then keeps moving.
    """
    template, shape = BlockTemplate(view), np.multiply(view.image.shape, view.factor)
    match = template.match(ahead[0], np.eye(3), anchor.model) if ahead else None
    if match is not None and not (anchor.sudden or anchor.lost > _SETTINGS.patience):
        match = template.match(ahead[-1], match.matrix, anchor.model)
        moved = np.inf if match is None else largest_shift(match.matrix, shape)
        if not _is_fair(match) or moved > _SETTINGS.settled * max(shape):
            return False
    return match is not None and all(anchor.find(later) is None for later in ahead)


def _recognise(
    view: DetailImage, glimpses: list[tuple[DetailImage, np.ndarray]], model: str
) -> np.ndarray | None:
    """Return a frame's matrix to the shot, if an earlier frame showed part of it in that place."""
    for earlier, to_shot in glimpses:
        match = BlockTemplate(view).match(earlier, np.eye(3), model)
        if match is not None and overlap(match.matrix, view.image.shape) > 0.9:
            return to_shot @ np.linalg.inv(match.matrix)
    return None


def overlap(matrix: np.ndarray, shape: tuple[int, ...]) -> float:
    """Return the share of a frame that its anchor shows, or the reverse if that is smaller."""
    size = np.array(shape[1::-1])
    points = (np.mgrid[:20, :20].reshape(2, -1).T + 0.5) * size / 20
    moved = transform(np.stack([matrix, np.linalg.inv(matrix)]), points)
    return float(((moved >= 0) & (moved <= size)).all(axis=2).mean(axis=1).min())
