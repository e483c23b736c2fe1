"""Enlarge a frame of compressed video in one piece.

Compression leaves too little in the other frames for any part to do without the reference frame.
So there are no layers here. Each frame gets one field of motion, from the camera's, the objects'
and optical flow, and the codec model uses each pixel as far as it agrees with the reference.
"""

from dataclasses import replace
from typing import Any

import cv2
import numpy as np

from mssr_stats.frames.align import spline
from mssr_stats.frames.align.flow import local_motion
from mssr_stats.frames.align.registration import Registration, positions_under
from mssr_stats.runtime import thread_map
from mssr_stats.superres.bayes.posterior import DISAGREEING
from mssr_stats.superres.reconstruction import error_model
from mssr_stats.video.enhancement.composition import Composite
from mssr_stats.video.enhancement.excerpt import Excerpt, box_around, grown
from mssr_stats.video.enhancement.layers import Layer, LayerOptions, free_pixels
from mssr_stats.video.enhancement.tracks import Track, find_tracks


def with_errors(excerpt: Excerpt, recipe: LayerOptions) -> LayerOptions:
    """Return the recipe with the model of errors that the background's frames show."""
    chosen = excerpt.nearest(recipe.settings.blur_frames)
    frames, motion = _stack(excerpt, chosen), _camera(excerpt, chosen)
    options = recipe.options if recipe.method == "bayes" else {}
    options = options | _quantisers(excerpt, chosen)
    errors = error_model(frames, motion, free_pixels(excerpt, chosen), recipe.psf, options)
    return replace(recipe, errors=errors)


def compose_whole(excerpt: Excerpt, recipe: LayerOptions, reach: int) -> Composite:
    """Enlarge the reference frame from those within `reach` of it."""
    tracks, chosen = find_tracks(excerpt, reach, recipe.n_jobs), excerpt.nearest(reach)
    local = thread_map(lambda t: _local_motion(excerpt, tracks, t), chosen, recipe.n_jobs)
    motion = replace(_camera(excerpt, chosen), model="flow", local=np.stack(local))
    usable = np.ones((len(chosen), *excerpt.shape), bool)
    if excerpt.ignore is not None:
        usable[np.array(chosen) != excerpt.reference] &= ~excerpt.ignore
    result: Any = recipe.run(
        _stack(excerpt, chosen), motion, mask=usable, **_quantisers(excerpt, chosen)
    )

    layers = []
    for track in tracks:
        least, used = recipe.settings.least_fit * track.region.sum(), []
        for k in result.frames:
            shown = _shown(track, result.motion.positions(k, result.box))
            if np.count_nonzero(result.weights[k][shown] > DISAGREEING) >= least:
                used.append(chosen[k])
        layers.append(Layer(result.box, result, used))
    image, shares = result.image.astype(np.float32), [track.region for track in tracks]
    base = Layer(result.box, result, [chosen[k] for k in result.frames])
    return Composite(
        image, np.zeros_like(image), base, tracks, layers, shares, result.support < 0.5
    )


def plain_background(excerpt: Excerpt, recipe: LayerOptions, tracks: list[Track]) -> Layer:
    """Reconstruct the background alone, under the camera's motion.

    An object that moves by less than its own size never uncovers its ground. It is left in whole,
    because taking out only the parts that changed would break it.
    """
    chosen = list(range(excerpt.reference % 2, len(excerpt), 2))
    free, own = free_pixels(excerpt, chosen), chosen.index(excerpt.reference)
    for track in tracks:
        x0, y0, x1, y1 = box_around(track.region)
        if (len(excerpt) * np.abs(track.velocity(excerpt)) < (x1 - x0, y1 - y0)).all():
            free[own] |= grown(track.region, 2 * recipe.settings.blur_reach)
    options = {"mask": free, "rounds": 2, **_quantisers(excerpt, chosen)}
    result = recipe.run(_stack(excerpt, chosen), _camera(excerpt, chosen), **options)
    return Layer(result.box, result, [chosen[k] for k in result.frames])


def _local_motion(excerpt: Excerpt, tracks: list[Track], t: int) -> np.ndarray:
    """Return what each pixel of a frame moves beyond the camera's motion, to the reference."""
    height, width = excerpt.shape
    camera = positions_under(excerpt.camera[t], (0, 0, width, height))
    if t == excerpt.reference:
        return np.zeros_like(camera)
    positions = camera.copy()
    for track in tracks:
        if t in track.matrices:
            own = positions_under(track.matrices[t], (0, 0, width, height))
            np.copyto(positions, own, where=grown(_shown(track, own), 2)[..., None])
    frame, reference = excerpt.grey[t], excerpt.grey[excerpt.reference]
    aligned = spline.resample(reference, positions)
    aligned = np.where(spline.within(positions, excerpt.shape), aligned, frame)
    shifts = local_motion(frame, aligned).shifts
    moved = spline.pixel_grid(excerpt.shape) + shifts
    # Nearest pixels, because the field jumps at the objects' edges.
    beyond = cv2.remap(
        positions - camera, moved, None, cv2.INTER_NEAREST, None, cv2.BORDER_REPLICATE
    )
    return beyond + shifts @ excerpt.camera[t][:2, :2].T.astype(np.float32)


def _shown(track: Track, positions: np.ndarray) -> np.ndarray:
    """Say which pixels of a frame, at these positions in the reference, fall on an object."""
    return cv2.remap(track.region.view(np.uint8), positions, None, cv2.INTER_NEAREST).view(bool)


def _stack(excerpt: Excerpt, chosen: list[int]) -> np.ndarray:
    return np.stack([excerpt.frames[t] for t in chosen])


def _camera(excerpt: Excerpt, chosen: list[int]) -> Registration:
    return Registration(excerpt.camera[chosen], "affine", chosen.index(excerpt.reference))


def _quantisers(excerpt: Excerpt, chosen: list[int]) -> dict[str, np.ndarray]:
    return {} if excerpt.quantisers is None else {"quantiser": excerpt.quantisers[chosen]}
