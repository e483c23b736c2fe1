"""Reconstruct the background, each object, and whatever is left, from the original frames."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import cv2
import numpy as np

from mssr_stats.frames.align.motion import corners, shift_matrix, transform
from mssr_stats.frames.align.pyramids import smooth
from mssr_stats.frames.align.registration import Registration, register
from mssr_stats.frames.io.images import to_grey
from mssr_stats.frames.io.regions import Box, box_slices
from mssr_stats.superres.methods import METHODS
from mssr_stats.superres.reconstruction import reconstruct
from mssr_stats.superres.result import Reconstruction
from mssr_stats.video.enhancement.excerpt import Excerpt, box_around, grown
from mssr_stats.video.enhancement.fidelity import frame_noise
from mssr_stats.video.enhancement.tracks import Track, find_tracks

MARGIN = 6  # pixels of its surroundings that are reconstructed with an object
_BLUR_REACH = 2  # pixels beyond its mask that an object tints
_MIN_FIT = 0.3  # of an object's pixels must fit for a frame to be used
_FEW_FRAMES = 4
_RIGID_FIT = 0.75  # if fewer fit in the nearest frames, the object may bend
_PILOT_REACH = 5  # frames on each side from which the blur is estimated
_CAUTION = 0.95
_AGREEMENT = 1.05  # the most that frames differ, over their noise, if their blur is steady
_CAMERA_BLUR = 0.45  # pixels: a sensor's own pixel and a good lens
_NOISE_IN_DETAIL = 0.075  # the share of white noise's variance between blurs of 0.7 and 1.4 pixels
_SAME_BLUR = 0.85  # two estimates of one blur seldom differ by more than this factor
_LEAST_BLUR = 0.26  # pixels: less than a sensor's own pixel gives
_SLACK = 0.3  # pixels; aliasing makes well aligned frames differ as if by about this shift


@dataclass(frozen=True)
class Recipe:
    """How every layer is reconstructed. `options` go to `reconstruct`."""

    scale: int
    method: str
    psf: float | None
    n_jobs: int
    options: dict[str, Any] = field(default_factory=dict)

    def run(self, frames: np.ndarray, motion: Registration, **arguments: Any) -> Reconstruction:
        """Reconstruct with this recipe. Motion is refined where the method can do that."""
        if self.method == "bayes":
            arguments["refine"] = len(frames) > 1
        else:
            arguments = {name: arguments[name] for name in ("mask", "box") if name in arguments}
        return reconstruct(
            frames,
            self.scale,
            self.method,
            self.psf,
            motion,
            motion.reference,
            n_jobs=self.n_jobs,
            progress=False,
            **arguments | self.options,
        )


@dataclass(eq=False)
class Layer:
    """A sharp picture of a box of the reference frame, and the excerpt's frames that it used."""

    box: Box
    reconstruction: Reconstruction
    frames: list[int]


def background_layer(excerpt: Excerpt, recipe: Recipe, chosen: list[int], **extra: Any) -> Layer:
    """Reconstruct the background alone. Behind the objects it comes from the other frames."""
    free = np.stack([~grown(excerpt.masks[t], _BLUR_REACH) for t in chosen])
    if excerpt.ignore is not None:
        free &= ~excerpt.ignore
    reference = chosen.index(excerpt.reference)
    if free[reference].mean() < 0.02:  # objects fill the view
        free[reference] = True
    frames = np.stack([excerpt.frames[t] for t in chosen])
    initial = excerpt.camera[chosen]
    motion = register(frames, "affine", reference, free, initial=initial, n_jobs=recipe.n_jobs)
    if recipe.psf is None and METHODS.get(recipe.method, True):
        width = _safe_blur(frames, motion, free, recipe)
        if width < _LEAST_BLUR:  # a soft background can also pass for one with no blur
            width = min(_object_blur(excerpt, recipe) or width, _CAUTION * _CAMERA_BLUR)
        recipe = replace(recipe, psf=fit_for_objects(width, excerpt, recipe))
    result = recipe.run(frames, motion, mask=free, **extra)
    return Layer(result.box, result, [chosen[t] for t in result.frames])


def object_layer(excerpt: Excerpt, track: Track, recipe: Recipe, **extra: Any) -> Layer:
    """Reconstruct an object from the frames, and the pixels in them, where it still fits.

    Every pixel of the reference frame takes part. So the layer is right all over its box, and
    where no other frame fits it is what the reference frame alone gives.
    """
    box = box_around(track.region, MARGIN)
    chosen = sorted(track.matrices)
    matrices = np.stack([track.matrices[t] for t in chosen])
    stage = _stage(box, matrices, excerpt.shape)
    window, to_stage = box_slices(stage), shift_matrix(-stage[0], -stage[1])
    frames = np.stack([excerpt.frames[t][window] for t in chosen])
    region, reference = track.region[window], chosen.index(excerpt.reference)

    motion = Registration(to_stage @ matrices @ np.linalg.inv(to_stage), track.model, reference)
    fit = _fit(frames, motion, region, excerpt.noise)
    if np.median(fit.shares[max(reference - 3, 0) : reference + 4]) < _RIGID_FIT:
        motion = register(
            frames, "auto", reference, region, initial=motion.matrices, n_jobs=recipe.n_jobs
        )
        fit = _fit(frames, motion, region, excerpt.noise)
    if excerpt.ignore is not None:
        fit.pixels[np.arange(len(frames)) != reference] &= ~excerpt.ignore[window]
    used = fit.shares >= _MIN_FIT
    motion = replace(motion, registered=used)
    if used.sum() > 1 and fit.shares[used].sum() < _FEW_FRAMES:
        # So few frames can be fitted exactly, which would pass their differences off as detail.
        extra["noise"] = fit.spread
    staged = (box[0] - stage[0], box[1] - stage[1], box[2] - stage[0], box[3] - stage[1])
    result = recipe.run(frames, motion, mask=fit.pixels, box=staged, **extra)
    return Layer(box, result, [chosen[t] for t in result.frames])


def single_layer(excerpt: Excerpt, box: Box, recipe: Recipe, **extra: Any) -> Layer:
    """Reconstruct a box from the reference frame alone."""
    motion = Registration(np.eye(3)[None], "translation")
    return Layer(
        box, recipe.run(excerpt.frame[None], motion, box=box, **extra), [excerpt.reference]
    )


def _safe_blur(frames: np.ndarray, motion: Registration, free: np.ndarray, recipe: Recipe) -> float:
    """Return the width of the blur that can be undone in every frame and object.

    Undoing too much does far more harm than undoing too little, so the estimate is lowered a
    little. Frames that disagree by more than their own noise are blurred by motion or by
    compression as well. That blur changes from frame to frame, so only a camera's share is undone.
    The same share is undone where the background is blank, and so says nothing about the blur.
    """
    grey = np.stack([to_grey(frame) for frame in frames])
    if _is_blank(grey[motion.reference], free[motion.reference]):
        return _CAUTION * _CAMERA_BLUR
    near = np.abs(np.arange(len(frames)) - motion.reference) <= _PILOT_REACH
    pilot: Any = _pilot(recipe).run(
        grey, replace(motion, registered=near & np.asarray(motion.registered)), mask=free
    )
    width = _CAUTION * pilot.psf
    agree = len(pilot.frames) > 1 and pilot.noise <= _AGREEMENT * frame_noise(
        grey[motion.reference]
    )
    return width if agree else min(width, _CAMERA_BLUR)


def fit_for_objects(width: float, excerpt: Excerpt, recipe: Recipe) -> float:
    """Lower a wide blur to the objects' own: they may be in focus where the background is not."""
    if width <= _CAMERA_BLUR:
        return width
    own = _object_blur(excerpt, recipe) or width
    return width if own > _SAME_BLUR * width else max(own, _CAMERA_BLUR)


def _object_blur(excerpt: Excerpt, recipe: Recipe) -> float | None:
    """Return the blur of the largest object, or None if no object can be followed."""
    for track in find_tracks(excerpt, _PILOT_REACH, recipe.n_jobs):
        layer: Any = object_layer(excerpt, track, _pilot(recipe))
        if len(layer.frames) > 1:
            return _CAUTION * layer.reconstruction.psf
    return None


def _pilot(recipe: Recipe) -> Recipe:
    """Return the recipe of a quick fit that estimates the blur."""
    seed = {"random_state": recipe.options["random_state"], "rounds": 2, "cautious": False}
    return Recipe(2, "bayes", None, recipe.n_jobs, seed)


def _is_blank(grey: np.ndarray, free: np.ndarray) -> bool:
    """Say whether the free pixels hold less fine detail than noise."""
    inner = grown(free, -3)
    if not inner.any():
        return False
    detail = (smooth(grey, 0.7) - smooth(grey, 1.4))[inner]
    return bool(np.mean(detail**2) <= 2 * _NOISE_IN_DETAIL * frame_noise(grey) ** 2)


def _stage(box: Box, matrices: np.ndarray, shape: tuple[int, int]) -> Box:
    """Return the box of the frames that holds an object's whole path, with room around it."""
    outline = corners((box[3] - box[1], box[2] - box[0])) + box[:2]
    path = transform(np.linalg.inv(matrices), outline).reshape(-1, 2)
    edges = [*(path.min(axis=0) - 2 * MARGIN), *(path.max(axis=0) + 2 * MARGIN + 1)]
    x0, y0, x1, y1 = np.clip(edges, 0, shape[::-1] * 2).astype(int).tolist()
    return x0, y0, x1, y1


@dataclass(frozen=True)
class _Fit:
    """The pixels of each frame that show what the reference does, and their share of the object.

    `spread` is the standard deviation that their differences from the reference imply.
    """

    pixels: np.ndarray
    shares: np.ndarray
    spread: float


def _fit(frames: np.ndarray, motion: Registration, region: np.ndarray, noise: float) -> _Fit:
    """Find the pixels that differ from the aligned reference no more than noise and aliasing do."""
    reference = frames[motion.reference].astype(np.float32)
    slope = smooth(np.square(np.gradient(smooth(to_grey(reference), 0.6))).sum(axis=0), 1.0)
    maps = np.dstack([slope, region, grown(region, 1)]).astype(np.float32)
    floor = 1e-4 * float(reference[region].var()) + 1e-30
    box = box_around(region, MARGIN)
    pixels, shares, misfits = np.zeros(frames.shape[:3], bool), np.zeros(len(frames)), []
    for t, frame in enumerate(frames):
        own = _stage(box, motion.matrices[t : t + 1], region.shape)
        if t == motion.reference or min(own[2] - own[0], own[3] - own[1]) <= 0:
            continue
        positions = motion.positions(t, own)
        moved = cv2.remap(reference, positions, None, cv2.INTER_CUBIC, None, cv2.BORDER_REPLICATE)
        # This smoothing leaves a difference of two frames about half of one frame's variance.
        squares = 2 * np.atleast_3d(smooth(frame[box_slices(own)] - moved, 0.6) ** 2).mean(axis=2)
        steep, inside, near = np.moveaxis(cv2.remap(maps, positions, None, cv2.INTER_LINEAR), 2, 0)
        allowed = 4 * noise**2 + 2 * (floor + _SLACK**2 * steep)
        pixels[t][box_slices(own)] = fits = (smooth(squares, 0.8) <= allowed) & (near > 0.5)
        counted = fits & (inside > 0.5)
        shares[t] = counted.sum() * abs(np.linalg.det(motion.matrices[t])) / region.sum()
        if shares[t] >= _MIN_FIT:
            misfits.append(squares[counted].mean())
    pixels[motion.reference], shares[motion.reference] = True, 1
    return _Fit(pixels, shares, float(np.sqrt(floor + (np.mean(misfits) if misfits else 0))))
