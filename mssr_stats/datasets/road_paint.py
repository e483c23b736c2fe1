"""The street and the vehicles of the road scene, painted from the bundled pictures."""

from __future__ import annotations

import cv2
import numpy as np

from mssr_stats.datasets.pictures import picture

_POSTERS = ("rocket", "camera", "coffee", "text", "chelsea", "astronaut")
_LIVERIES = ("astronaut", "coffee", "camera", "chelsea")


def paint_street(
    shape: tuple[int, int], top: int, height: int, rng: np.random.Generator
) -> np.ndarray:
    """Paint a wall with posters, a road and a verge. The view spans `height` rows from `top`."""
    kerb, middle, verge = (top + round(share * height) for share in (0.34, 0.625, 0.91))
    street = np.empty((*shape, 3), np.float32)
    street[:kerb] = _texture("brick", (kerb, shape[1]), rng) * [1.35, 0.95, 0.8]
    street[kerb:verge] = 45 + 0.4 * _texture("gravel", (verge - kerb, shape[1]), rng)
    street[verge:] = _texture("grass", (shape[0] - verge, shape[1]), rng) * [0.6, 1.0, 0.45]

    line = max(height // 80, 1)
    street[kerb - line : kerb + line] = street[verge - line : verge + line] = 185
    x = 0
    while x < shape[1]:
        dash = round(height * rng.uniform(0.1, 0.2))
        street[middle - line // 2 : middle + line // 2 + 1, x : x + dash] = (225, 220, 190)
        x += dash + round(height * rng.uniform(0.1, 0.2))

    x, turn = round(0.08 * height), rng.integers(len(_POSTERS))
    while x < shape[1]:
        size = round(height * rng.uniform(0.22, 0.28)), round(height * rng.uniform(0.25, 0.4))
        y = top + round(height * rng.uniform(0.01, 0.04))
        wall = street[y : y + size[0], x : x + size[1]]
        wall[:] = _poster(_POSTERS[turn % len(_POSTERS)], size, rng)[:, : wall.shape[1]]
        x, turn = x + size[1] + round(height * rng.uniform(0.04, 0.15)), turn + 1
    return street.clip(8, 247)


def paint_vehicle(shape: tuple[int, int], number: int, rng: np.random.Generator) -> np.ndarray:
    """Paint a rounded body with a picture and a number plate, as colour and opacity (h, w, 4)."""
    height, width = shape
    body = 20 + 0.88 * _poster(_LIVERIES[number % len(_LIVERIES)], shape, rng)

    plate = np.full((60, 240), 240, np.uint8)
    letters, digits = rng.choice(list("ACEFHKLMNPRTXZ"), 2), rng.integers(100, 1000)
    text = f"{''.join(letters)} {digits}"
    (text_width, _), _ = cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, 1.9, 3)
    origin = ((240 - text_width) // 2, 49)
    cv2.putText(plate, text, origin, cv2.FONT_HERSHEY_SIMPLEX, 1.9, 15, 3, cv2.LINE_AA)
    spot = body[
        round(0.62 * height) : round(0.88 * height), round(0.2 * width) : round(0.8 * width)
    ]
    spot[:] = cv2.resize(plate, spot.shape[1::-1], interpolation=cv2.INTER_AREA)[..., None]

    radius = 0.25 * min(shape)
    y, x = (np.abs(np.arange(size) - (size - 1) / 2) - (size / 2 - radius) for size in shape)
    outside = np.hypot(y.clip(0)[:, None], x.clip(0)) - radius
    paint = np.dstack([body, (0.5 - outside).clip(0, 1)]).astype(np.float32)
    paint = np.pad(paint, ((4, 4), (4, 4), (0, 0)), mode="edge")
    paint[..., 3] = np.pad(paint[4:-4, 4:-4, 3], 4)
    return paint


def _rgb(name: str) -> np.ndarray:
    values = np.atleast_3d(picture(name))
    return np.broadcast_to(values, (*values.shape[:2], 3)).astype(np.float32)


def _texture(name: str, shape: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    """Cover a band with strips cut at random from a picture, so that it never repeats."""
    source = _rgb(name)
    source = np.pad(source, ((0, shape[0]), (0, 0), (0, 0)), mode="symmetric")
    strip = source.shape[1] // 2
    starts = rng.integers(0, strip, (-(-shape[1] // strip), 2))
    return np.hstack([source[y : y + shape[0], x : x + strip] for y, x in starts])[:, : shape[1]]


def _poster(name: str, shape: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    """Cut most of a picture at random, and fit it to a shape."""
    source = _rgb(name)
    zoom = rng.uniform(0.7, 0.95) * min(np.divide(source.shape[:2], shape))
    height, width = (max(int(zoom * size), 1) for size in shape)
    y = rng.integers((source.shape[0] - height) // 3 + 1)
    x = rng.integers(source.shape[1] - width + 1)
    method = cv2.INTER_AREA if zoom > 1 else cv2.INTER_CUBIC
    return cv2.resize(source[y : y + height, x : x + width], shape[::-1], interpolation=method)
