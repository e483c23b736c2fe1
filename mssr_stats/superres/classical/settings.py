"""The constants of the classical methods."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ClassicalSettings:
    """Change one through ``reconstruct(..., settings=...)``."""

    held_share: float = 0.1  # of the observations, on which the stopping point is chosen
    most_held: int = 20_000  # observations
    most_iterations: int = 400  # when their number is chosen
    least_progress: float = 0.002  # the relative fall in the held-out error that counts as one
    relaxation: float = 1.5  # factor on back-projection's step, which converges under 2
    # Papoulis-Gerchberg's candidates, over the frames' Nyquist frequency
    bandwidths: tuple[float, ...] = (1.0, 1.25, 1.5, 2.0, 3.0, 4.0)
    headroom: float = 0.25  # share of the frames' range by which POCS's image may pass it
    most_stride: int = 4  # coarse pixels between those that POCS projects on together
    # Normalised convolution
    # Candidates for the sum of a window's weights
    supports: tuple[float, ...] = (0.5, 1.0, 2.0, 4.0, 8.0)
    eccentricity_limit: float = 0.5  # Pham's alpha; a larger one keeps windows rounder
    robust_rounds: int = 3  # of reweighting
    widest_window: float = 2.0  # coarse pixels: its standard deviation where samples are missing


DEFAULTS = ClassicalSettings()
