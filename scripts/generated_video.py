"""Generated video with a known sharp image, on which the patch mixture is trained.

A scene is "dead leaves": shapes of all sizes that hide one another, which gives pictures the edges,
corners and spectrum of photographs (Lee, Mumford and Huang, 2001). It holds no letter and no face.
"""

import cv2
import numpy as np
from scipy import fft

SHAPE = (160, 192)  # of the sharp frames; the coarse ones have half as many pixels a side
N_FRAMES = 13
_CANVAS = (448, 512)  # at twice the sharp frames' resolution


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def texture(rng: np.random.Generator) -> np.ndarray:
    """Return Gaussian noise of unit variance whose spectrum falls as a power of the frequency."""
    down, across = np.fft.fftfreq(_CANVAS[0])[:, None], np.fft.rfftfreq(_CANVAS[1])
    falling = (np.hypot(down * log_uniform(rng, 0.5, 2), across) + 0.01) ** -rng.uniform(0.7, 1.6)
    field = fft.irfft2(fft.rfft2(rng.standard_normal(_CANVAS)) * falling, _CANVAS)
    return (field / field.std()).astype(np.float32)


def dead_leaves(rng: np.random.Generator) -> np.ndarray:
    """Return a scene of discs, boxes, rods and gratings, each with its own tone and texture."""
    count = int(log_uniform(rng, 120, 2500))
    leaves = np.zeros((2 * _CANVAS[0], 2 * _CANVAS[1]), np.uint16)
    built, lean = rng.random(), rng.normal(0, 4)  # the share of upright shapes, and their angle
    for leaf in range(1, count):
        centre = rng.uniform(0, leaves.shape[::-1])
        size = min(6 / rng.random() ** 0.7 * (1 + 300 / (leaf + 20)), 500)
        angle = lean + 90 * rng.integers(2) if rng.random() < built else rng.uniform(0, 180)
        kind = rng.random()
        if kind < 0.35:
            cv2.ellipse(leaves, (centre, (size, size * rng.uniform(0.3, 1)), angle), leaf, -1)
            continue
        sides, copies = (size, size * rng.uniform(0.2, 1)), 1
        if kind > 0.7:
            sides = (3 * size, log_uniform(rng, 2, 16))
            copies = rng.integers(2, 9) if kind > 0.94 else 1
        gap = sides[1] * rng.uniform(1.5, 4) + 6
        for copy in range(copies):
            at = centre + copy * gap * np.array(
                [-np.sin(np.radians(angle)), np.cos(np.radians(angle))]
            )
            cv2.fillConvexPoly(leaves, np.int32(cv2.boxPoints((at, sides, angle))), leaf)
    tones = rng.laplace(0, log_uniform(rng, 20, 60), count).clip(-110, 110).astype(np.float32)
    roughness = np.exp(rng.normal(np.log(log_uniform(rng, 1.5, 9)), 0.9, count)).clip(max=45)
    tone, rough = (
        cv2.resize(values[leaves], _CANVAS[::-1], interpolation=cv2.INTER_AREA)
        for values in (tones, roughness.astype(np.float32))
    )
    shading = cv2.resize(rng.normal(0, 18, (6, 7)), _CANVAS[::-1], interpolation=cv2.INTER_CUBIC)
    return (120 + tone + rough * texture(rng) + shading).astype(np.float32)


def through_lens(scene: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Blur a scene, more in some parts, and sharpen it as many cameras do."""
    width = log_uniform(rng, 1.5, 7) if rng.random() < 0.35 else log_uniform(rng, 0.4, 1.5)
    near, far = (cv2.GaussianBlur(scene, (0, 0), width * times) for times in (1, 2.5))
    depth = cv2.resize(rng.normal(-0.5, 1, (3, 4)), _CANVAS[::-1], interpolation=cv2.INTER_CUBIC)
    image = near + depth.clip(0, 1).astype(np.float32) * (far - near)
    if rng.random() < 0.5:
        image += rng.uniform(0, 1.2) * (
            image - cv2.GaussianBlur(image, (0, 0), rng.uniform(1.5, 3))
        )
    return image


def _views(scene: np.ndarray, speed: float, rng: np.random.Generator) -> np.ndarray:
    """Film a scene that drifts, shakes, turns and grows by about `speed` canvas pixels a frame."""
    size = (2 * SHAPE[1], 2 * SHAPE[0])
    times = np.arange(N_FRAMES) - N_FRAMES // 2
    shifts = np.outer(times, rng.normal(0, speed, 2))
    shifts += (
        rng.normal(0, speed * rng.random(), shifts.shape) - np.subtract(_CANVAS[::-1], size) / 2
    )
    turn, growth = rng.normal(0, speed * np.array([0.05, 0.001]))
    shutter = rng.uniform(0.3, 1) if rng.random() < 0.3 else 0.0
    views = []
    for time, shift, velocity in zip(times, shifts, np.gradient(shifts, axis=0), strict=True):
        matrix = cv2.getRotationMatrix2D(
            np.divide(_CANVAS[::-1], 2), turn * time, 1 + growth * time
        )
        exposures = []
        for moment in np.linspace(-shutter / 2, shutter / 2, 4 if shutter else 1):
            moved = matrix + np.outer(shift + moment * velocity, [0, 0, 1])
            view = cv2.warpAffine(scene, moved, size, None, cv2.INTER_CUBIC, cv2.BORDER_REFLECT)
            exposures.append(cv2.resize(view, SHAPE[::-1], interpolation=cv2.INTER_AREA))
        views.append(np.mean(exposures, axis=0))
    return np.array(views)


def film(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return sharp frames, and the coarse 8-bit frames that a camera makes of them."""
    scene = through_lens(dead_leaves(rng), rng)
    sharp = _views(scene, 0.0 if rng.random() < 0.35 else log_uniform(rng, 0.3, 12), rng)
    if rng.random() < 0.6:  # something moves in front
        blobs = cv2.resize(rng.normal(0, 1, (7, 8)), _CANVAS[::-1], interpolation=cv2.INTER_CUBIC)
        layer = np.dstack([scene[::-1, ::-1], (blobs > 0.6).astype(np.float32)])
        front = _views(layer, log_uniform(rng, 1, 9), rng)
        sharp += front[..., 1].clip(0, 1) * (front[..., 0] - sharp)
    sharp = (sharp + rng.normal(0, log_uniform(rng, 0.3, 2.5), sharp.shape)).clip(0, 255)
    lens = rng.uniform(0.4, 0.75) if rng.random() < 0.3 else 0.01
    blurred = (cv2.GaussianBlur(frame, (0, 0), lens) for frame in sharp)
    coarse = np.array(
        [cv2.resize(b, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA) for b in blurred]
    )
    if rng.random() < 0.15:
        coarse += rng.normal(0, log_uniform(rng, 1, 12), coarse.shape)
    return sharp.astype(np.float32), np.rint(coarse.clip(0, 255)).astype(np.uint8)
