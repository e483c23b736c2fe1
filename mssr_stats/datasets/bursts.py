"""Simulated bursts with a known sharp image, for testing super-resolution."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from mssr_stats.datasets import pictures


@dataclass(frozen=True)
class SimulatedBurst:
    """Coarse `frames`, the `truth` on frame 0's fine grid, and the true matrices to frame 0."""

    frames: np.ndarray
    truth: np.ndarray
    matrices: np.ndarray


def simulate_burst(
    scene: str | np.ndarray = "camera",
    scale: int = 2,
    n_frames: int = 8,
    *,
    psf: float = 0.4,
    noise: float = 2 / 255,
    shift: float = 1.5,
    rotation: float = 1.0,
    random_state: int = 0,
) -> SimulatedBurst:
    """Photograph a scene several times with a coarse, shaking camera.

    The frames are read from a grid twice as fine as the truth, with SciPy alone, so that no method
    is tested on data made by its own imaging operator. Frame 0 does not move.

    Args:
        scene: The name of a bundled picture, or a grey or RGB array at twice the truth's size.
            Unsigned integers are scaled to run from 0 to 1. It is cut to a whole number of coarse
            pixels.
        scale: The truth's pixels to one pixel of a frame.
        psf, noise: Standard deviations of the Gaussian blur, in coarse pixels, and of the added
            noise.
        shift, rotation: The largest shift along each axis, in coarse pixels, and the largest turn,
            in degrees.

    >>> burst = simulate_burst(np.random.default_rng(0).random((64, 96)), scale=2, n_frames=5)
    >>> burst.frames.shape, burst.truth.shape
    ((5, 16, 24), (32, 48))
    """
    picture = np.asarray(pictures.picture(scene) if isinstance(scene, str) else scene)
    step = 2 * scale
    if scale < 1 or n_frames < 1 or picture.ndim not in (2, 3) or min(picture.shape[:2]) < step:
        raise ValueError(
            f"A burst needs a scale and a frame count of at least 1 and a picture at least "
            f"{step} pixels on a side; got scale {scale}, {n_frames} frames and "
            f"shape {picture.shape}."
        )
    height, width = picture.shape[0] // step, picture.shape[1] // step
    white = np.iinfo(picture.dtype).max if picture.dtype.kind == "u" else 1
    planes = np.atleast_3d(picture[: height * step, : width * step] / white).transpose(2, 0, 1)

    rng = np.random.default_rng(random_state)
    matrices = np.tile(np.eye(3), (n_frames, 1, 1))
    centre = np.array([width - 1, height - 1]) / 2
    for matrix in matrices[1:]:
        angle = np.radians(rng.uniform(-rotation, rotation))
        matrix[:2, :2] = [[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]
        matrix[:2, 2] = centre - matrix[:2, :2] @ centre + rng.uniform(-shift, shift, 2)

    y, x = np.mgrid[:height, :width]
    where = np.einsum("tij,jyx->ityx", matrices[:, 1::-1], np.stack([x, y, np.ones_like(x)]))
    where = (where + 0.5) * step - 0.5  # the rows and columns of the picture
    blurred = (ndimage.gaussian_filter(plane, psf * step, mode="reflect") for plane in planes)
    frames = np.stack([ndimage.map_coordinates(p, where, mode="reflect") for p in blurred], axis=-1)
    frames += rng.normal(0, noise, frames.shape)
    truth = np.dstack([*planes.reshape(-1, height * scale, 2, width * scale, 2).mean(axis=(2, 4))])
    if picture.ndim == 2:
        frames, truth = frames[..., 0], truth[..., 0]
    return SimulatedBurst(frames, truth, matrices)
