"""One enlarged frame, with each moving object sharpened from its own frames."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from mssr_stats import runtime
from mssr_stats.frames.align.motion import check_reference
from mssr_stats.frames.io.clip import Clip, ClipOptions, Frames, open_clip
from mssr_stats.superres.bayes.settings import DEFAULTS
from mssr_stats.superres.reconstruction import check_arguments
from mssr_stats.video.camera import camera_motion
from mssr_stats.video.enhancement.composition import SharpBackground, compose
from mssr_stats.video.enhancement.compressed import compose_whole, plain_background, with_errors
from mssr_stats.video.enhancement.excerpt import Excerpt, excerpts
from mssr_stats.video.enhancement.layers import LayerOptions, background_layer
from mssr_stats.video.enhancement.result import Enhanced
from mssr_stats.video.enhancement.settings import EnhanceSettings
from mssr_stats.video.segmentation.request import Request
from mssr_stats.video.tracking.tracker import tracked_masks

_HELD_BYTES = 400e6  # a context that is no larger is decoded only once


def enhance(
    frames: Frames,
    scale: int = 2,
    reference: int | None = None,
    *,
    method: str = "bayes",
    psf: float | None = None,
    random_state: int = 0,
    n_jobs: int = -1,
    progress: bool = True,
    **options: Any,
) -> Enhanced:
    """Enlarge one frame of a video, sharpening its background and each moving object.

    The clip is stabilised and segmented, and each object is followed and registered on its own
    mask. Objects and background are reconstructed from the original frames, each from the pixels
    where it still fits, and put together. There is no mask to draw and no threshold to set.

    Args:
        frames: An array, a video file, a folder of images or a `Clip`.
        scale: The whole number by which each side grows.
        reference: The position, among the chosen frames, of the frame to enlarge. By default the
            middle one.
        method: Any method of `superres.reconstruct`.
        psf: The blur's standard deviation in pixels of the frames. By default it is estimated.
        random_state, n_jobs, progress: The seed, the threads, and whether a long job shows progress
            bars.
        **options: `start`, `stop`, `step`, `span`, `roi`, `ignore` and `fps`, as in `open_clip`.
            `settings`, an `EnhanceSettings`, holds the constants. Any others go to the method.

    Examples:
        >>> import mssr_stats as ms
        >>> scene = ms.datasets.road_scene(20, (48, 96), n_objects=1, colour=False)
        >>> out = ms.video.enhance(scene.frames, scale=2, reference=10, psf=0.4)
        >>> out.image.shape, len(out.objects)
        ((96, 192), 1)
    """
    clip, recipe = prepare(frames, scale, method, psf, random_state, n_jobs, **options)
    reference = len(clip) // 2 if reference is None else check_reference(reference, len(clip))
    settings, count = recipe.settings, recipe.settings.context
    first = max(min(reference - count // 2, len(clip) - count), 0)
    context = clip[first : first + count]
    if context.nbytes <= _HELD_BYTES:
        context = context.holding(context.read())

    motion = camera_motion(context, progress=progress)
    request = Request(motion=motion, n_jobs=n_jobs, progress=progress)
    masks = (mask for mask, _ in tracked_masks(context, request, large=0.01))
    excerpt = next(
        excerpts(context, masks, motion, clip.ignore, [reference - first], settings, first)
    )
    del masks
    excerpt.quantisers = recipe.quantisers(clip, excerpt.first, len(excerpt))
    recipe = with_errors(excerpt, recipe)
    if recipe.in_one_piece:
        composite = compose_whole(excerpt, recipe, settings.compressed_reach)
        ground = partial(plain_background, excerpt, recipe, composite.tracks)
        return Enhanced(clip, excerpt, motion, ground, composite)

    with runtime.progress(None, "Reconstructing" if progress else None, 2, "stage") as bar:
        background = background_layer(excerpt, recipe, background_frames(excerpt, 1))
        result = background.reconstruction
        bar.update()
        plate = SharpBackground(result.image.astype(np.float32), reference, result.psf)
        # An object turns and grows, so only a finer grid is worth more frames.
        reach = min(4 * scale, settings.reach)
        composite = compose(excerpt, [(plate, 1.0)], replace(recipe, psf=result.psf), reach)
    return Enhanced(clip, excerpt, motion, background, composite)


def prepare(
    frames: Frames,
    scale: int,
    method: str = "bayes",
    psf: float | None = None,
    random_state: int = 0,
    n_jobs: int = -1,
    **options: Any,
) -> tuple[Clip, LayerOptions]:
    """Open the clip, and refuse a mistaken or oversized request before any long work."""
    settings = options.pop("settings", EnhanceSettings())
    choice = {name: value for name, value in options.items() if name in ClipOptions.__annotations__}
    rest = {name: value for name, value in options.items() if name not in choice}
    if own := sorted({"mask", "box", "motion", "initial", "variances"} & rest.keys()):
        raise ValueError(
            f"enhance finds {own[0]} by itself. Choose pixels with roi and ignore, or call "
            "superres.reconstruct."
        )
    clip = open_clip(frames, min_frames=2, **choice)
    check_arguments(clip, scale, method, psf, {k: v for k, v in rest.items() if k != "refine"})
    quantiser = rest.pop("quantiser", None)
    height, width = clip.shape[1:3]
    channels = int(np.prod(clip.shape[3:]))
    runtime.require_memory(
        height * width * (900 + channels * (150 + 70 * scale**2)),
        f"Enhancing frames of {width} x {height} at scale {scale}",
        "Choose a region (roi) or a lower scale.",
    )
    rest["random_state"] = random_state
    error = DEFAULTS.blur.relative_error if psf is None else None
    return clip, LayerOptions(
        int(scale), method, psf, n_jobs, settings, rest, quantiser, psf_error=error
    )


def background_frames(excerpt: Excerpt, step: int) -> list[int]:
    """Return frames spread over an excerpt, `step` or more apart: fewer if they are large."""
    most = max(excerpt.settings.background_pixels / np.prod(excerpt.shape), 9)
    step = max(min(step, len(excerpt) // 9), int(np.ceil(len(excerpt) / most)))
    return list(range(excerpt.reference % step, len(excerpt), step))
