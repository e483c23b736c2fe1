"""Solve the posterior's linear system by preconditioned conjugate gradients."""

from typing import Protocol

import numpy as np
from scipy import fft

from mssr_stats.runtime import checkpoint, kernel
from mssr_stats.superres.imaging.operator import ImagingOperator, LinearMap


class Prior(Protocol):
    """A Gaussian prior on the fine image, through its precision Q."""

    def precision(self, image: np.ndarray) -> np.ndarray:
        """Return Q x."""

    def perturbation(self, rng: np.random.Generator) -> np.ndarray:
        """Return a draw with covariance Q."""

    def spectrum(self) -> np.ndarray:
        """Return the diagonal of Q in the cosine basis, or a stationary likeness of it."""


class GaussianSystem:
    """The Gaussian with precision P = A' W A + Q: Cristani et al.'s eqs. 12 and 21.

    W holds each observation's inverse noise variance.
    """

    def __init__(self, operator: ImagingOperator, precisions: np.ndarray, prior: Prior) -> None:
        self.operator, self.precisions, self.prior = operator, precisions, prior
        self._normal = operator.normal(precisions)
        self._precondition = self._preconditioner()

    def mean(
        self, values: np.ndarray, start: np.ndarray, tolerance: float, limit: int = 500
    ) -> np.ndarray:
        """Return P^-1 A' W y: eqs. 13 and 22."""
        return self.solve(self.operator.adjoint(self.precisions * values), start, tolerance, limit)

    def deviation(
        self, rng: np.random.Generator, fault: np.ndarray | float = 0.0, tolerance: float = 0.025
    ) -> np.ndarray:
        """Return a draw less the mean: P^-1 b has covariance P^-1 if b has covariance P.

        `fault` is added to b.
        """
        white = rng.standard_normal(self.precisions.shape, np.float32)
        perturbed = self.operator.adjoint(np.sqrt(self.precisions) * white)
        perturbed += self.prior.perturbation(rng) + fault
        return self.solve(perturbed, np.zeros_like(perturbed), tolerance, 500)

    def solve(
        self, right: np.ndarray, start: np.ndarray, tolerance: float, limit: int
    ) -> np.ndarray:
        """Solve P x = `right`, until the error left is about `tolerance` posterior deviations.

        The error e is measured by e' P e per pixel, which each step lowers by a known amount. The
        fall over the last few steps stands for what is left (Hestenes and Stiefel, 1952).
        """
        image = start.copy()
        residual = right - self._multiply(image)
        direction = self._precondition(residual)
        size, falls = _dot(residual, direction), []
        for _ in range(limit):
            checkpoint()
            product = self._multiply(direction)
            curvature = _dot(direction, product)
            if not (size > 0 and curvature > 0):
                break
            _advance(image, residual, direction, product, np.float32(size / curvature))
            falls.append(size**2 / curvature)
            if len(falls) > 2 and sum(falls[-4:]) < tolerance**2 * image.size:
                break
            steepest = self._precondition(residual)
            size, previous = _dot(residual, steepest), size
            direction *= np.float32(size / previous)
            direction += steepest
        return image

    def _multiply(self, image: np.ndarray) -> np.ndarray:
        product = self._normal(image)
        product += self.prior.precision(image)
        return product

    def _preconditioner(self) -> LinearMap:
        """Invert, in the cosine basis, the system that evenly spread observations would give."""
        operator = self.operator
        density = self.precisions.sum(dtype=float) / np.prod(operator.fine_shape)
        rows, columns = (
            np.exp(-operator.blur_variance * w**2) for w in frequencies(operator.fine_shape)
        )
        spectrum = density * rows * columns + self.prior.spectrum()
        # Without any observation the overall level is free, and is left where it starts.
        inverse = (1 / np.where(spectrum > 0, spectrum, np.inf)).astype(np.float32)
        return lambda image: from_cosines(inverse * to_cosines(image))


def frequencies(shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Return the cosines' frequencies in radians a pixel, as a column and as a row."""
    return np.pi * np.arange(shape[0])[:, None] / shape[0], np.pi * np.arange(shape[1]) / shape[1]


def to_cosines(image: np.ndarray) -> np.ndarray:
    """Return the orthonormal cosine transform, which diagonalises filters with mirrored edges."""
    return fft.dctn(image, norm="ortho")


def from_cosines(cosines: np.ndarray) -> np.ndarray:
    """Invert `to_cosines`, overwriting its argument."""
    return fft.idctn(cosines, norm="ortho", overwrite_x=True)


@kernel(fastmath=True)
def _dot(first: np.ndarray, second: np.ndarray) -> float:
    a, b, total = first.ravel(), second.ravel(), 0.0
    for n in range(len(a)):
        total += np.float64(a[n]) * b[n]
    return total


@kernel(fastmath=True)
def _advance(
    image: np.ndarray, residual: np.ndarray, direction: np.ndarray, product: np.ndarray, step: float
) -> None:
    for y in range(image.shape[0]):
        for x in range(image.shape[1]):
            image[y, x] += step * direction[y, x]
            residual[y, x] -= step * product[y, x]
