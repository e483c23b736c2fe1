"""Put the background and the objects together into one frame.

The background is used only where it explains the frame. All else comes from layers that hold
every pixel of the frame in their box, so a loose mask leaves no halo and a missed object no ghost.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np

from ...frames.alignment import smooth
from ...frames.motion import rescale
from ...frames.regions import Box, box_slices
from ...frames.warp import coverage, warp
from ...runtime import thread_map
from ...superres.outliers import trust
from .excerpt import Excerpt, box_around, grown, regions
from .layers import MARGIN, Layer, Recipe, object_layer, single_layer
from .tracks import Track, find_tracks

_SLACK = 0.08  # pixels by which the background may be off and still explain the frame
_DOUBT = 0.4  # below this trust a pixel no longer comes from the background
_MAX_PATCHES = 12


@dataclass(eq=False)
class Plate:
    """The sharp background in the view of the frame at `position` in the clip."""

    image: np.ndarray
    position: int
    psf: float | None


@dataclass(eq=False)
class Composite:
    """An enlarged frame and what it was made of.

    `weights` holds each layer's share of the pixels of its box; the rest is the background's. The
    first layers are those of `tracks`, and the others come from the reference frame alone.
    """

    image: np.ndarray
    tracks: list[Track]
    layers: list[Layer]
    weights: list[np.ndarray]


def compose(
    excerpt: Excerpt, plates: list[tuple[Plate, float]], recipe: Recipe, reach: int, **extra: Any
) -> Composite:
    """Enlarge the reference frame from weighted backgrounds, and from its objects' own frames."""
    tracks = find_tracks(excerpt, reach, recipe.n_jobs)
    background, believed = _background(excerpt, plates, recipe.scale)
    needed = believed < _DOUBT
    if excerpt.ignore is not None:
        needed |= excerpt.ignore
    for track in tracks:
        needed |= grown(track.region, -1)
    share = np.maximum(smooth(grown(needed, 1).astype(np.float32), 0.6), needed)
    share[share < 0.02] = 0

    claims = _claims(tracks, excerpt.shape)
    rest = 1 - sum(claims, np.zeros_like(share))
    patches = _patches(share * rest > 0.02)
    jobs = [*tracks, *patches]

    def build(job: Track | Box) -> Layer:
        if isinstance(job, Track):
            return object_layer(excerpt, job, recipe, **extra)
        return single_layer(excerpt, job, recipe, **extra)

    layers = thread_map(build, jobs, recipe.n_jobs)
    weights = [
        (share * claim)[box_slices(layer.box)] for claim, layer in zip(claims, layers, strict=False)
    ]
    for box in patches:
        weights.append((share * rest)[box_slices(box)])
        rest[box_slices(box)] = 0
    images = [layer.reconstruction.image for layer in layers]
    return Composite(
        blend(background, layers, images, weights, recipe.scale), tracks, layers, weights
    )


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
        result[window] += _enlarged(weight, image) * (image - base[window])
    return result


def _enlarged(weight: np.ndarray, like: np.ndarray) -> np.ndarray:
    fine = cv2.resize(weight.astype(np.float32), like.shape[1::-1])
    return fine if like.ndim == 2 else fine[..., None]


def _background(
    excerpt: Excerpt, plates: list[tuple[Plate, float]], scale: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the backgrounds' blend in the reference's view, and how far each pixel believes it."""
    total, weights, best = np.float32(0), np.float32(0), np.zeros(excerpt.shape, np.float32)
    for plate, closeness in plates:
        image, seen = plate.image, np.ones(excerpt.shape, bool)
        if (t := plate.position - excerpt.first) != excerpt.reference:
            image = warp(image, rescale(excerpt.camera[t], scale), interpolation="lanczos")
            seen = coverage(excerpt.camera[t], excerpt.shape)
        relit, belief = _compare(excerpt, replace(plate, image=image), scale)
        belief *= seen
        weight = _enlarged(closeness * (belief**2 + 1e-6), image)
        total, weights = total + weight * relit, weights + weight
        best = np.maximum(best, belief)
    return total / weights, best


def _compare(excerpt: Excerpt, plate: Plate, scale: int) -> tuple[np.ndarray, np.ndarray]:
    """Give a background the frame's light, and say how well it then explains each pixel."""
    frame = excerpt.frame.astype(np.float32)
    # Averaging over a coarse pixel blurs by this much already.
    variance = ((plate.psf or 0) * scale) ** 2 - (scale**2 - 1) / 12
    blurred = smooth(plate.image, np.sqrt(variance)) if variance > 0.04 else plate.image
    predicted = cv2.resize(blurred, excerpt.shape[::-1], interpolation=cv2.INTER_AREA)
    residuals = np.atleast_3d(frame - predicted)
    free = ~grown(excerpt.masks[excerpt.reference], 2)
    free = free if free.any() else ~free

    slope = np.square(np.gradient(np.atleast_3d(predicted), axis=(0, 1))).sum(axis=0).mean(axis=2)
    floor = 1e-5 * float(frame.var()) + 1e-12 * float(frame.mean()) ** 2 + 1e-30
    light, belief = np.zeros_like(residuals), free.astype(np.float32)
    for _ in range(2):
        counted = (belief * free)[..., None]
        light = _broad(counted * residuals) / (_broad(counted) + 1e-3)
        squares = ((residuals - light) ** 2).mean(axis=2)
        noise = 1.2 * np.median(smooth(squares, 1.0)[free]) + floor
        expected = noise + _SLACK**2 * smooth(slope, 1.0)
        belief = trust((squares / expected)[None].clip(0, 25), np.ones((1, *free.shape), bool))[0]
    lit = cv2.resize(light, plate.image.shape[1::-1]).reshape(plate.image.shape)
    return plate.image + lit, belief


def _broad(values: np.ndarray) -> np.ndarray:
    """Average over about 20 pixels, which lets changes of light through and no detail."""
    return cv2.blur(cv2.blur(values, (15, 15)), (15, 15)).reshape(values.shape)


def _claims(tracks: list[Track], shape: tuple[int, int]) -> list[np.ndarray]:
    """Share the pixels on and around the objects among them, each pixel going to the nearest."""
    claims, total = [], np.zeros(shape, np.float32)
    reaches = np.zeros(shape, np.float32)
    for track in tracks:
        distance = cv2.distanceTransform((~track.region).view(np.uint8), cv2.DIST_L2, 3)
        reach = ((MARGIN - 1 - distance) / 2).clip(0, 1)
        claims.append(reach / (1 + distance) ** 4)
        total, reaches = total + claims[-1], np.maximum(reaches, reach)
    return [claim * reaches / (total + 1e-20) for claim in claims]


def _patches(mask: np.ndarray) -> list[Box]:
    """Return a few boxes that cover a mask."""
    boxes = []
    for part in regions(grown(mask, 4)):
        boxes.append(box_around(part))
        if len(boxes) > _MAX_PATCHES:
            return [box_around(mask, 4)]
    area = sum((x1 - x0) * (y1 - y0) for x0, y0, x1, y1 in boxes)
    return boxes if area < mask.size else [box_around(mask, 4)]
