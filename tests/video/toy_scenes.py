"""Small clips whose every pixel is known: a square on a picture."""

from dataclasses import dataclass

import cv2
import numpy as np

import mssr_stats as ms

HEIGHT, WIDTH, TOP = 64, 80, 28


@dataclass
class Toy:
    """Noise-free frames (T, H, W, 3), to be edited and then `filmed`."""

    frames: np.ndarray
    masks: np.ndarray
    ground: np.ndarray

    def filmed(self, noise=2.0):
        grain = np.random.default_rng(0).normal(0, noise, self.frames.shape)
        return np.rint(self.frames + grain).clip(0, 255).astype(np.uint8)


def ground(name):
    if name == "plain":
        return np.full((HEIGHT, WIDTH, 3), 110.0)
    picture = cv2.resize(ms.datasets.picture(name), (WIDTH, HEIGHT), interpolation=cv2.INTER_AREA)
    return np.broadcast_to(np.atleast_3d(picture), (HEIGHT, WIDTH, 3)).astype(float)


def square(name="chelsea", count=24, size=14, colour=(30, 60, 200), standing=0.0, shadow=1.0):
    """A square crosses the picture, after standing for a share of the frames."""
    floor = ground(name)
    frames = np.repeat(floor[None], count, axis=0)
    masks = np.zeros(frames.shape[:3], bool)
    moving = np.linspace(8, WIDTH - size - 2, count - int(standing * count)).round()
    for t, left in enumerate(np.r_[np.full(count - len(moving), 8), moving].astype(int)):
        frames[t, TOP + size : TOP + size + 12, left : left + size + 4] *= shadow
        masks[t, TOP : TOP + size, left : left + size] = True
    frames[masks] = colour
    return Toy(frames, masks, floor)


def f_measure(masks, truth):
    return 2 * np.sum(masks & truth) / (np.sum(masks) + np.sum(truth))


def foliage(count=60, cover=0.75, seed=0):
    """Green, textured blotches toss about and cover a share of the picture in every frame."""
    rng, floor = np.random.default_rng(seed), ground("astronaut")

    def blotches(width):
        noise = cv2.GaussianBlur(rng.normal(size=(HEIGHT, WIDTH)), (0, 0), width)
        return noise / noise.std()

    masks = np.array([(each := blotches(12)) <= np.quantile(each, cover) for _ in range(count)])
    leaves = np.array([(70 + 22 * blotches(5))[..., None] * [0.6, 1.2, 0.4] for _ in masks])
    return Toy(np.where(masks[..., None], leaves, floor), masks, floor)
