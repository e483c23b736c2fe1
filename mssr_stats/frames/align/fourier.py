"""Frequency-domain registration of aliased frames (Vandewalle, Süsstrunk and Vetterli, 2006).

A rotation turns the spectrum's magnitude and a shift adds a plane to its phase. Both are read
from the low frequencies only, which aliasing leaves alone.
"""

from dataclasses import dataclass

import numpy as np
from scipy import fft, ndimage

from mssr_stats.frames.align import spline
from mssr_stats.frames.align.motion import shift_matrix, to_matrix, transform
from mssr_stats.runtime import checkpoint


@dataclass(frozen=True)
class FourierSettings:
    """The constants of `register_fourier`. Frequencies are in cycles a pixel."""

    rotation_band: tuple[float, float] = (0.05, 0.3)  # from which the angle is read
    shift_band: float = 0.15  # below which the shift is read
    angles: int = 1800  # steps in half a turn
    largest_turn: int = 300  # in those steps
    taper: float = 0.25  # share of each side over which the Tukey window falls
    passes: int = 4  # of measuring and moving


FOURIER = FourierSettings()


def register_fourier(grey: np.ndarray, reference: int, model: str) -> np.ndarray:
    """Return the matrices (T, 3, 3) from each frame to the reference, for "translation" or "rigid".

    The window does not move with the scene, which pulls one estimate towards zero. So each
    frame is moved by its estimate and measured again, on the part that both frames show.
    """
    matrices = np.tile(np.eye(3), (len(grey), 1, 1))
    shape = grey.shape[1:]
    pixels = spline.pixel_grid(shape).astype(float)
    centre = shift_matrix((shape[1] - 1) / 2, (shape[0] - 1) / 2)
    for index, frame in enumerate(grey):
        if index == reference:
            continue
        coefficients, to_frame = spline.coefficients(frame), np.eye(3)
        for _ in range(FOURIER.passes):
            for estimate in (_rotation, _shift) if model == "rigid" else (_shift,):
                checkpoint()
                places = transform(to_frame, pixels.reshape(-1, 2)).reshape(pixels.shape)
                window = np.minimum(_window(pixels, shape), _window(places, shape))
                views = (grey[reference], spline.sample(coefficients, places))
                step = estimate(*(_windowed(view, window) for view in views))
                to_frame = to_frame @ centre @ step @ np.linalg.inv(centre)
        matrices[index] = np.linalg.inv(to_frame)
    return matrices


def _window(places: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return a frame's Tukey window at `places`."""
    size = np.array(shape[::-1])
    inward = np.clip(np.minimum(places + 0.5, size - 0.5 - places) / (FOURIER.taper * size), 0, 1)
    return np.prod(np.sin(np.pi / 2 * inward) ** 2, axis=-1)


def _windowed(image: np.ndarray, window: np.ndarray) -> np.ndarray:
    return (image - np.sum(image * window) / (window.sum() or 1)) * window


def _rotation(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the turn that best correlates the spectra's magnitudes as functions of angle."""
    profiles = [fft.rfft(_angular_profile(image)) for image in (first, second)]
    correlation = fft.irfft(profiles[0].conj() * profiles[1], FOURIER.angles)
    most = FOURIER.largest_turn
    steps = np.roll(np.arange(-most, most + 1), -most)  # zero wins a tie
    best = steps[correlation[steps].argmax()]
    before, peak, after = correlation[[best - 1, best, best + 1]]
    bend = 2 * peak - before - after
    offset = np.clip((after - before) / (2 * bend), -1, 1) if bend > 0 else 0
    return to_matrix("rigid", [0, 0, np.pi / FOURIER.angles * (best + offset)])


def _angular_profile(image: np.ndarray) -> np.ndarray:
    """Return the spectrum's magnitude, summed along each direction."""
    size = fft.next_fast_len(max(*image.shape, min(3 * max(image.shape), 768)), real=True)
    magnitude = np.abs(fft.fftshift(fft.rfft2(image.astype(np.float32), (size, size)), axes=0))
    radii = size * np.linspace(*FOURIER.rotation_band, min(max(image.shape) // 2, 256))[:, None]
    angles = np.pi * (np.arange(FOURIER.angles) / FOURIER.angles - 0.5)
    rays = ndimage.map_coordinates(
        magnitude, [size // 2 + radii * np.sin(angles), radii * np.cos(angles)], order=1
    )
    return (rays * radii).sum(axis=0, dtype=float)


def _shift(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the shift whose phase plane best fits the two spectra's phase difference.

    The nearest whole shift is taken out first, so that the phase does not wrap.
    """
    cross = fft.rfft2(second) * fft.rfft2(first).conj()
    peak = fft.irfft2(cross / np.sqrt(np.abs(cross) + 1e-30), first.shape).argmax()
    size = np.array(first.shape[::-1])
    whole = (np.array(np.unravel_index(peak, first.shape)[::-1]) + size // 2) % size - size // 2
    frequencies = np.stack(np.meshgrid(fft.rfftfreq(size[0]), fft.fftfreq(size[1])), axis=-1)
    low = np.linalg.norm(frequencies, axis=-1) <= max(FOURIER.shift_band, 2 / size.min())
    plane, cross = -2 * np.pi * frequencies[low], cross[low]
    phase, weights = np.angle(cross * np.exp(-1j * plane @ whole)), np.sqrt(np.abs(cross))
    return shift_matrix(*(whole + np.linalg.lstsq(plane * weights[:, None], phase * weights)[0]))
