"""`fit_background`: one interface to the selected mixtures and the baselines."""

from __future__ import annotations

import warnings
from typing import Unpack

import numpy as np

from mssr_stats import runtime
from mssr_stats.arguments import check_count
from mssr_stats.criteria import criterion_name
from mssr_stats.frames.align.motion import check_reference
from mssr_stats.frames.io.clip import Clip, ClipOptions, Frames, open_clip
from mssr_stats.frames.io.images import white_level
from mssr_stats.video.background.methods import CRITERION, ONLINE, check_method
from mssr_stats.video.background.occupancy import NO_BACKGROUND, OccupancySettings, find_occupancy
from mssr_stats.video.background.pixels import Histories, select_pixels
from mssr_stats.video.background.result import Background
from mssr_stats.video.scene.alignment import Canvas, find_motion, runs, steadier
from mssr_stats.video.scene.images import shrink
from mssr_stats.video.scene.levels import Levels, spread

_RULES = ("neighbours", "heaviest")
_MIXTURE_FRAMES = 400
_FEWEST_FRAMES = 25
_SAMPLE_BYTES = 650e6
_RESULT_BYTES = 200  # for each pixel


def fit_background(
    frames: Frames,
    method: str = "mixture",
    *,
    criterion: str = CRITERION,
    rule: str = "neighbours",
    stabilize: bool | None = None,
    reference: int | None = None,
    max_frames: int | None = None,
    learning_rate: float | None = None,
    n_jobs: int = -1,
    progress: bool = True,
    **options: Unpack[ClipOptions],
) -> Background:
    """Estimate what a video would show without its moving objects.

    Args:
        frames: An array, a video file, a folder of images or a `Clip`.
        method: `"mixture"` fits nine covariance families by one to three components to every
            pixel's history, and keeps the one that `criterion` selects. The baselines are
            `"median"`, `"mean"`, `"approximate_median"`, `"running_average"`, `"previous_frame"`,
            `"fixed_frame"` and `"stauffer_grimson"`; the online ones give their last state.
        criterion: AIC, AIC3, SBC, ICL, ICOMP_IFIM or ICOMP_PEU.
        rule: Which component is the background. `"neighbours"` asks the surrounding pixels, and so
            removes an object that stands still for most of the clip. `"heaviest"` takes the mean of
            the heaviest component, as Mercimek (2013) does.
        stabilize: Align the frames always or never. By default the mixture method aligns them where
            that helps, and the baselines take them as they are.
        reference: The position of the frame whose view is kept when frames are aligned or the clip
            has cuts. By default it is the first frame of the longest shot.
        max_frames: The mixture and the median use at most this many frames, spread evenly. The
            default is what fits in 650 MB, and for the mixture at most 400.
        learning_rate: For `"running_average"` (0.05) and `"stauffer_grimson"` (0.01).
        n_jobs, progress: Threads, and whether a long job shows a progress bar.
        **options: `start`, `stop`, `step`, `span`, `roi`, `ignore` and `fps`, as in `open_clip`.

    A bright square stands on a grey floor for 18 of 30 frames:

    >>> frames = np.random.default_rng(0).normal(100, 2, (30, 24, 24)).round()
    >>> frames[:18, 8:16, 8:16] += 80
    >>> background = fit_background(frames)
    >>> int(background.n_components[12, 12]), round(background.image[12, 12], -1).item()
    (2, 100.0)
    >>> round(fit_background(frames, "median").image[12, 12], -1).item()
    180.0
    """
    check_method(method, stabilize, learning_rate)
    criterion = criterion_name(criterion)
    if rule not in _RULES:
        raise ValueError(f"Unknown rule {rule!r}. Choose from {', '.join(_RULES)}.")
    whole = open_clip(frames, min_frames=2, **options)
    positions = _choose_frames(whole, method, max_frames)
    if reference is not None:
        reference = check_reference(reference, len(whole))
        positions = np.union1d(positions, reference)
        reference = int(positions.searchsorted(reference))
    clip = whole[positions]
    if method in ("mixture", "median"):  # read once, since the frames are needed several times
        stream = runtime.progress(clip, "Reading" if progress else None, len(clip), "frame")
        each = np.dtype((clip.dtype.newbyteorder("="), clip.frame_shape))
        clip = clip.holding(np.fromiter(stream, each, len(clip)))
    levels = Levels.of(clip)
    stabilize = stabilize if method == "mixture" else bool(stabilize)
    clip, canvas = _one_view(clip, stabilize, reference, progress)

    label = "Fitting the background" if progress else None
    background = Background(
        np.empty(0),
        method,
        clip.numbers,
        canvas.matrices,
        max(map(white_level, clip[spread(len(clip), 3)])),
        _describe(whole, clip, canvas),
    )
    if method == "mixture":
        histories = Histories(*_stack(clip, canvas, levels), levels.step, criterion)
        _fit_mixtures(background, histories, levels, rule, n_jobs, label)
    elif method == "median":
        background.image = _median(*_stack(clip, canvas, levels), n_jobs)
    else:
        step = max(levels.step, levels.quantum / levels.scale)
        model = ONLINE[method](step, learning_rate)
        for t, frame in enumerate(runtime.progress(clip, label, len(clip), "frame")):
            model.update(canvas.align(np.atleast_3d(frame), t, float))
        background.image = model.image

    image = np.broadcast_to(background.image, np.atleast_3d(first := clip[0]).shape)
    background.image = np.where(np.isnan(image), np.atleast_3d(first), image).reshape(first.shape)
    return background


def _choose_frames(clip: Clip, method: str, max_frames: int | None) -> np.ndarray:
    """Return the positions of the frames to use, or refuse if they would not fit in memory."""
    if max_frames is not None:
        check_count("max_frames", max_frames, 2)
    if method not in ("mixture", "median"):
        return spread(len(clip), max_frames or len(clip))
    height, width = clip.frame_shape[:2]
    each = clip.nbytes // len(clip)
    if max_frames is None:
        max_frames = max(int(_SAMPLE_BYTES / each), _FEWEST_FRAMES)
        max_frames = min(max_frames, _MIXTURE_FRAMES) if method == "mixture" else max_frames
    positions = spread(len(clip), max_frames)
    runtime.require_memory(
        2 * each * len(positions) + height * width * _RESULT_BYTES,
        f"The background of {len(positions):,} frames of {width} x {height}",
        "Use fewer frames (max_frames), a region (roi), or an online method such as "
        "approximate_median.",
    )
    return positions


def _one_view(
    clip: Clip, stabilize: bool | None, reference: int | None, progress: bool
) -> tuple[Clip, Canvas]:
    """Return the frames of the reference's shot, and the canvas of its view."""
    shape = clip.frame_shape[:2]
    motion = find_motion(clip, stabilize, progress)
    if motion is None:
        return clip, Canvas(shape, None, clip.ignore)
    shots = runs(motion.shots)
    shot = max(shots, key=len) if reference is None else shots[motion.shots[reference]]
    if len(shots) > 1:
        first, last = clip.numbers[shot[[0, -1]]]
        warnings.warn(
            f"The clip has {len(shots)} shots, and this is the background of frames {first} to "
            f"{last}. Choose another shot with reference, or with start and stop.",
            stacklevel=3,
        )
    if not (stabilize or steadier(clip, motion, shot)):
        return clip[shot], Canvas(shape, None, clip.ignore)
    shot = shot[np.asarray(motion.registered)[shot]]
    view = motion.matrices[shot[0] if reference is None else reference]
    return clip[shot], Canvas(shape, np.linalg.solve(view, motion.matrices[shot]), clip.ignore)


def _describe(whole: Clip, clip: Clip, canvas: Canvas) -> list[str]:
    height, width = clip.frame_shape[:2]
    used = f"{len(clip):,}" if len(clip) == len(whole) else f"{len(clip):,} of {len(whole):,}"
    moved = "used as they are, without stabilising" if canvas.matrices is None else "stabilised"
    return [
        f"{used} frames of {width} x {height}, from frame {clip.numbers[0]} to {clip.numbers[-1]}.",
        f"The frames were {moved}.",
    ]


def _stack(clip: Clip, canvas: Canvas, levels: Levels) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the frames (T, H, W, channels) on the canvas, in their type, and where valid."""
    if canvas.matrices is None:
        frames = clip.read().reshape(len(clip), *canvas.shape, -1)[..., : levels.channels]
        valid = None if clip.ignore is None else np.broadcast_to(~clip.ignore, frames.shape[:3])
        return frames, valid
    frames = np.empty((len(clip), *canvas.shape, levels.channels), clip.dtype.newbyteorder("="))
    seen = np.empty(frames.shape[:3], bool)
    for t, frame in enumerate(clip):
        frames[t], seen[t] = canvas.place(levels.channels_of(frame), t)
    return frames, seen


def _median(frames: np.ndarray, valid: np.ndarray | None, n_jobs: int) -> np.ndarray:
    def of_row(row: int) -> np.ndarray:
        values = np.array(frames[:, row].transpose(1, 2, 0), float, order="C")
        if valid is not None:
            np.copyto(values, np.nan, where=~valid[:, row].T[:, None])
        values.sort()
        last = np.maximum(np.count_nonzero(values == values, axis=-1, keepdims=True) - 1, 0)
        return np.take_along_axis(values, np.dstack([last // 2, -(-last // 2)]), -1).mean(axis=-1)

    return np.stack(runtime.thread_map(of_row, range(frames.shape[1]), n_jobs))


def _fit_mixtures(
    background: Background,
    histories: Histories,
    levels: Levels,
    rule: str,
    n_jobs: int,
    label: str | None,
) -> None:
    def in_levels(t: int) -> np.ndarray:
        frame = levels(histories.frames[t])
        if histories.valid is not None:
            frame[~histories.valid[t]] = np.nan
        return shrink(frame, factor)

    settings = OccupancySettings()
    clean, factor = None, settings.factor(histories.frames.shape[1:])
    if rule == "neighbours":
        small = np.stack([in_levels(t) for t in range(len(histories.frames))])
        occupancy = find_occupancy(small, levels.rounding, histories.criterion, settings, n_jobs)
        if occupancy.groundless:
            warnings.warn(NO_BACKGROUND, stacklevel=3)
        # The picture shows the commonest state of the scene, wherever that uncovers the ground.
        common = occupancy.clean & (occupancy.states == 0)[:, None, None]
        clean = np.zeros(small.shape[:3], bool)
        clean[occupancy.chosen] = np.where(common.any(axis=0), common, occupancy.clean)
    mixtures = select_pixels(histories, n_jobs, label, clean, factor)
    background.image, background.component = mixtures.image, mixtures.component
    background.n_components, background.family = mixtures.n_components, mixtures.family
    background.weights, background.means = mixtures.weights, mixtures.means
    background.criterion, background._histories = histories.criterion, histories
