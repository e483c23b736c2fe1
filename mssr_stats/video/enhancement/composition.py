"""Put the background and the objects together into one frame.

The background is used only where it explains the frame. All else comes from layers that hold
every pixel of the frame in their box, so a loose mask leaves no halo and a missed object no ghost.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from mssr_stats.frames.align.motion import rescale
from mssr_stats.frames.align.pyramids import smooth
from mssr_stats.frames.align.warp import coverage, warp
from mssr_stats.frames.io.regions import Box, box_slices
from mssr_stats.runtime import thread_map
from mssr_stats.video.enhancement.excerpt import Excerpt, box_around, grown, opened, regions, solid
from mssr_stats.video.enhancement.fidelity import reconcile, relight, spread_over
from mssr_stats.video.enhancement.layers import Layer, LayerOptions, object_layer, single_layer
from mssr_stats.video.enhancement.tracks import Track, find_tracks


@dataclass(eq=False)
class SharpBackground:
    """The sharp background in the view of the frame at `position` in the clip."""

    image: np.ndarray
    position: int
    psf: float | None


@dataclass(eq=False)
class Composite:
    """An enlarged frame and what it was made of.

    `weights` holds each layer's share of the pixels of its box; the rest is the background's. The
    first layers are those of `tracks`, and the others come from the reference frame alone.
    `correction` is what holding the result against the frame changed. If the frame was
    reconstructed in one piece, that is `base`, and `alone` marks what no other frame supports.
    """

    image: np.ndarray
    correction: np.ndarray
    base: Layer | None
    tracks: list[Track]
    layers: list[Layer]
    weights: list[np.ndarray]
    alone: np.ndarray | None = None


def compose(
    excerpt: Excerpt,
    plates: list[tuple[SharpBackground, float]],
    recipe: LayerOptions,
    reach: int,
) -> Composite:
    """Enlarge the reference frame from weighted backgrounds, and from its objects' own frames."""
    settings, least = recipe.settings, recipe.settings.following.least_area
    tracks = find_tracks(excerpt, reach, recipe.n_jobs)
    background, believed = _background(excerpt, plates, recipe.scale)
    needed = solid(believed < settings.least_belief, least)
    if excerpt.ignore is not None:
        needed |= excerpt.ignore
    for track in tracks:
        needed |= grown(track.region, -1)
    share = np.maximum(smooth(grown(needed, 1).astype(np.float32), 0.6), needed)
    share[share < 0.02] = 0

    claims = _claims(tracks, excerpt.shape, settings.margin)
    rest = 1 - sum(claims, np.zeros_like(share))
    # What is too small or thin for a reconstruction of its own is left to `reconcile`.
    patches = _patches(solid(opened(needed & (rest > 0.5)), least), settings.most_patches)
    jobs: list[Track | Box] = [*tracks, *patches]

    def build(job: Track | Box) -> Layer:
        if isinstance(job, Track):
            return object_layer(excerpt, job, recipe)
        return single_layer(excerpt, job, recipe)

    layers = thread_map(build, jobs, recipe.n_jobs)
    weights = [
        (share * claim)[box_slices(layer.box)] for claim, layer in zip(claims, layers, strict=False)
    ]
    for box in patches:
        weights.append((share * rest)[box_slices(box)])
        rest[box_slices(box)] = 0
    images = [layer.reconstruction.image for layer in layers]
    mixed = blend(background, layers, images, weights, recipe.scale)
    image = reconcile(mixed, excerpt.frame.astype(np.float32), recipe.psf or 0.0, settings)
    return Composite(image, image - mixed, None, tracks, layers, weights)


def blend(
    base: np.ndarray,
    layers: list[Layer],
    images: list[np.ndarray],
    weights: list[np.ndarray],
    scale: int,
) -> np.ndarray:
    """Return `base` with each layer's image mixed into its box by its coarse weights."""
    result = base.astype(np.float32)
    for layer, image, weight in zip(layers, images, weights, strict=True):
        window = box_slices(layer.box, scale)
        result[window] += spread_over(weight, image) * (image - base[window])
    return result


def _background(
    excerpt: Excerpt, plates: list[tuple[SharpBackground, float]], scale: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the backgrounds' blend in the reference's view, and how far each pixel believes it."""
    total, weights = np.zeros_like(plates[0][0].image), np.zeros_like(plates[0][0].image)
    best = np.zeros(excerpt.shape, np.float32)
    frame, free = excerpt.frame.astype(np.float32), ~grown(excerpt.masks[excerpt.reference], 2)
    for plate, closeness in plates:
        image, seen = plate.image, np.ones(excerpt.shape, bool)
        if (t := plate.position - excerpt.first) != excerpt.reference:
            image = warp(image, rescale(excerpt.camera[t], scale), interpolation="lanczos")
            seen = coverage(excerpt.camera[t], excerpt.shape)
        relit, belief = relight(
            image, frame, free if free.any() else ~free, plate.psf, excerpt.settings
        )
        belief *= seen
        weight = spread_over(closeness * (belief**2 + 1e-6), image)
        total, weights = total + weight * relit, weights + weight
        best = np.maximum(best, belief)
    return total / weights, best


def _claims(tracks: list[Track], shape: tuple[int, int], margin: int) -> list[np.ndarray]:
    """Share the pixels on and around the objects among them, each pixel going to the nearest."""
    claims, total = [], np.zeros(shape, np.float32)
    reaches = np.zeros(shape, np.float32)
    for track in tracks:
        distance = cv2.distanceTransform((~track.region).view(np.uint8), cv2.DIST_L2, 3)
        reach = ((margin - distance) / 2).clip(0, 1)
        claims.append(reach / (1 + distance) ** 4)
        total, reaches = total + claims[-1], np.maximum(reaches, reach)
    return [claim * reaches / (total + 1e-20) for claim in claims]


def _patches(mask: np.ndarray, most: int) -> list[Box]:
    """Return a few boxes that cover a mask."""
    boxes = []
    for part in regions(grown(mask, 4)):
        boxes.append(box_around(part))
        if len(boxes) > most:
            return [box_around(mask, 4)]
    area = sum((x1 - x0) * (y1 - y0) for x0, y0, x1, y1 in boxes)
    return boxes if area < mask.size else [box_around(mask, 4)]
