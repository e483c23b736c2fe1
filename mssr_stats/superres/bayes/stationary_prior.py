"""Priors that are the same everywhere: the paper's squared exponential, and Matérn's."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mssr_stats.superres.bayes.solver import frequencies, from_cosines, to_cosines

NUGGET = 1e-5  # white variance, as a share of the whole, that keeps the covariance invertible
_ALIASES = (-2, -1, 0, 1)
_CHANGES = np.geomspace(1 / 1.25, 1.25, 15)  # of the length in one round; more would oscillate
_RINGS = 48


@dataclass(frozen=True)
class StationaryPrior:
    """A Gaussian field with mirrored edges, whose covariance at distance d is c(d) / strength.

    ``"squared_exponential"`` has c(d) = exp(-d^2 / length^2), Cristani et al.'s eq. 10.
    ``"matern"`` has smoothness 1/2, so c(d) = exp(-d / length). Lengths are in fine pixels.
    """

    family: str
    shape: tuple[int, int]
    length: float
    strength: float = 1.0

    def spectrum(self) -> np.ndarray:
        """Return the eigenvalues of Q, in the cosine basis."""
        return self._spectrum

    def precision(self, image: np.ndarray) -> np.ndarray:
        """Return Q x."""
        return from_cosines(self._spectrum * to_cosines(image))

    def perturbation(self, rng: np.random.Generator) -> np.ndarray:
        """Return a draw with covariance Q."""
        return from_cosines(np.sqrt(self._spectrum) * rng.standard_normal(self.shape, np.float32))

    def refitted(
        self, image: np.ndarray, resolved: np.ndarray, strength: float | None, length: float | None
    ) -> "StationaryPrior":
        """Raise the evidence over whichever of strength and length is None.

        `resolved` is the share of each cosine that the data determine, under this prior. It turns
        the posterior mean back into a noisy observation of the cosine, whose likelihood is
        maximised over rings of equal frequency.
        """
        rows, columns = np.broadcast_arrays(*frequencies(self.shape))
        ring = (_RINGS * np.sqrt(np.hypot(rows, columns) / np.pi)).astype(int).ravel()
        counts = np.bincount(ring)
        share, power, rows, columns = (
            np.bincount(ring, values.ravel()) / np.maximum(counts, 1)
            for values in (resolved, to_cosines(image) ** 2 * self._spectrum, rows, columns)
        )
        keep = (counts > 0) & (share > 0.01) & (np.arange(len(counts)) > 0)
        if not keep.any():
            return self
        share, radius = share[keep].clip(max=0.999), np.hypot(rows, columns)[keep]
        current = _variances(self.family, self.length, radius * 0.8, radius * 0.6) / self.strength
        observed, noise = current * power[keep] / share**2, current * (1 - share) / share

        lengths = (
            np.clip(self.length * _CHANGES, 0.3, 200) if length is None else np.array([length])
        )
        strengths = self.strength * np.geomspace(1 / 30, 30, 69) if strength is None else [strength]
        shapes = _variances(self.family, lengths[:, None], radius * 0.8, radius * 0.6)
        total = shapes[:, None] / np.reshape(strengths, (-1, 1)) + noise
        deviance = (np.log(total) + observed / total) @ counts[keep]
        i, j = np.unravel_index(deviance.argmin(), deviance.shape)
        return replace(self, length=float(lengths[i]), strength=float(min(strengths[j], 1e8)))

    @cached_property
    def _spectrum(self) -> np.ndarray:
        variances = _variances(self.family, self.length, *frequencies(self.shape))
        return (self.strength / variances).astype(np.float32)


def _variances(
    family: str, length: float | np.ndarray, rows: np.ndarray, columns: np.ndarray
) -> np.ndarray:
    """Return the spectral density of c(d) on the pixel grid: the continuous one, aliased."""
    if family == "squared_exponential":
        first, second = (
            sum(np.exp(-((length * (w + 2 * np.pi * k)) ** 2) / 4) for k in _ALIASES)
            for w in (rows, columns)
        )
        return np.asarray(NUGGET + np.pi * length**2 * first * second)
    squares = [[(length * (w + 2 * np.pi * k)) ** 2 for k in _ALIASES] for w in (rows, columns)]
    density = sum((1 + a + b) ** -1.5 for a in squares[0] for b in squares[1])
    return np.asarray(NUGGET + 2 * np.pi * length**2 * density)
