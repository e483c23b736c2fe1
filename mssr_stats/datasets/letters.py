"""The letter experiment of Cristani et al. (2004, section 4.1), with its truth."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import ndimage

GROUNDS = ("clean", "texture")
TERRAIN_GREY, TERRAIN_SD = 0.7, 0.15
OVERSAMPLING = 4  # frames are sampled from a grid this much finer than the truth


@dataclass(frozen=True)
class Letters:
    """Coarse frames of shaking letters, and what they really show.

    Attributes:
        frames: From 0 (ink) to 1 (white). Shape (n_frames, height, width).
        labels: The index, in `letters`, of the letter in each frame.
        shifts: Each letter's (x, y) distance from the centre, in coarse pixels.
    """

    frames: np.ndarray
    labels: np.ndarray
    shifts: np.ndarray
    letters: str
    scale: int
    psf: float
    letter_size: float
    ground_grey: float

    def truth(self, frame: int = 0) -> np.ndarray:
        """Return `frame`'s letter, sharp and `scale` times as large, on the mean ground."""
        step = self.scale * OVERSAMPLING
        height, width = self.frames.shape[1:]
        letter = self.letters[self.labels[frame]]
        canvas = height * step, width * step
        ink = _ink(letter, self.letter_size * step, canvas, self.shifts[frame] * step)
        fine = ink.reshape(height * self.scale, OVERSAMPLING, -1, OVERSAMPLING).mean(axis=(1, 3))
        return self.ground_grey * (1 - fine)

    def rms_error(self, image: np.ndarray, frame: int, box: tuple[int, int, int, int]) -> float:
        """Return the root mean squared error of `image`, an enlargement of `box` of `frame`."""
        x0, y0, x1, y1 = (self.scale * side for side in box)
        return float(np.sqrt(np.mean((image - self.truth(frame)[y0:y1, x0:x1]) ** 2)))


def simulate_letters(
    letters: str = "r",
    *,
    n_frames: int = 30,
    ground: str = "clean",
    shape: tuple[int, int] = (8, 8),
    letter_size: float = 5.0,
    max_shift: float = 1.0,
    scale: int = 4,
    psf: float = 2**0.5 / 4,
    noise: float = 2 / 255,
    random_state: int | None = 0,
) -> Letters:
    """Simulate frames that each show one black letter, shifted at random, blurred and sampled.

    The defaults are the paper's: 30 frames of 8 x 8 pixels from a 32 x 32 letter "r", blurred
    with its gamma = 2. The paper does not state its shifts or its noise.

    Args:
        letters: The targets, one a character. They share the frames equally, in random order.
        ground: "clean" for white, or "texture" for a fractal terrain that slides by behind the
            letter.
        shape: (height, width) of a frame.
        letter_size, max_shift, psf: The letter's height, its largest shift along each axis, and the
            standard deviation of the blur, all in coarse pixels.
        scale: How many times larger than a frame the truth is.
        noise: The standard deviation of the sensor noise.

    >>> experiment = simulate_letters("rk", n_frames=10)
    >>> experiment.frames.shape, experiment.truth().shape, np.bincount(experiment.labels).tolist()
    ((10, 8, 8), (32, 32), [5, 5])
    """
    if ground not in GROUNDS:
        raise ValueError(f"ground is {ground!r}; use 'clean' or 'texture'.")
    if not letters or any(letter.isspace() for letter in letters):
        raise ValueError(
            f"letters is {letters!r}; give one or more visible characters, such as 'rk'."
        )
    if n_frames < len(letters):
        raise ValueError(f"{n_frames} frames cannot show {len(letters)} letters. Raise n_frames.")
    rng = np.random.default_rng(random_state)
    step = scale * OVERSAMPLING
    canvas = (shape[0] * step, shape[1] * step)
    labels = rng.permutation(np.arange(n_frames) % len(letters))
    shifts = np.round(rng.uniform(-max_shift, max_shift, (n_frames, 2)) * step) / step
    if ground == "texture":
        grounds = _terrain_views((shape[0] * scale, shape[1] * scale), n_frames, rng)
    else:
        grounds = np.ones((n_frames, shape[0] * scale, shape[1] * scale))
    rows, columns = (_sampling_matrix(size, step, psf) for size in shape)
    frames = np.empty((n_frames, *shape))
    for index, label in enumerate(labels):
        ink = _ink(letters[label], letter_size * step, canvas, shifts[index] * step)
        behind = grounds[index].repeat(OVERSAMPLING, axis=0).repeat(OVERSAMPLING, axis=1)
        frames[index] = rows @ (behind * (1 - ink)) @ columns.T
    frames += rng.normal(0, noise, frames.shape)
    grey = TERRAIN_GREY if ground == "texture" else 1.0
    return Letters(frames, labels, shifts, letters, scale, psf, letter_size, grey)


def _ink(letter: str, height: float, canvas: tuple[int, int], shift: np.ndarray) -> np.ndarray:
    """Draw `letter`, `height` pixels tall and `shift` from the centre, as coverage from 0 to 1."""
    import matplotlib
    from PIL import Image, ImageDraw, ImageFont

    path = Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSerif.ttf")
    _, top, _, bottom = ImageFont.truetype(path, 200).getbbox(letter)
    font = ImageFont.truetype(path, round(200 * height / (bottom - top)))
    left, top, right, bottom = font.getbbox(letter)
    corner = (
        (canvas[1] - left - right) // 2 + round(shift[0]),
        (canvas[0] - top - bottom) // 2 + round(shift[1]),
    )
    image = Image.new("L", canvas[::-1])
    ImageDraw.Draw(image).text(corner, letter, fill=255, font=font)
    return np.asarray(image) / 255


def _sampling_matrix(size: int, step: int, psf: float) -> np.ndarray:
    """Return the matrix that blurs a line of `size * step` points and samples it `size` times."""
    position = (np.arange(size * step) + 0.5) / step - 0.5
    weights = np.exp(-0.5 * ((position - np.arange(size)[:, None]) / max(psf, 0.5 / step)) ** 2)
    return weights / weights.sum(axis=1, keepdims=True)


def _terrain_views(shape: tuple[int, int], count: int, rng: np.random.Generator) -> np.ndarray:
    """Return views of a fractal terrain that moves by half the view's width each frame."""
    stride = shape[1] // 2
    white = rng.normal(size=(shape[0], shape[1] + stride * count))
    terrain = sum(sd * ndimage.gaussian_filter(white, sd, mode="wrap") for sd in (1, 2, 4, 8))
    terrain = TERRAIN_GREY + TERRAIN_SD * (terrain - np.mean(terrain)) / np.std(terrain)
    return np.array([terrain[:, t * stride :][:, : shape[1]] for t in range(count)]).clip(0, 1)
