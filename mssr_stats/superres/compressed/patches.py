"""A Gaussian mixture on patches, which corrects the fused image and says how sure that is.

Each coarse pixel gives one row: the fused image's 6 x 6 half-pixels round it, the reference frame's
3 x 3 residuals, a few numbers on its surroundings, and the error of the 4 x 4 half-pixels in the
middle. `scripts/train_patch_mixture.py` fits the mixture to such rows from generated video, whose
truth is known. Given the rest of a row, the error is then a mixture of linear regressions.

A row is first divided by its contrast, and turned, mirrored or negated into a standard pose, so
that the components are spent on shapes alone.
"""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft, special

from mssr_stats.frames.align.pyramids import smooth
from mssr_stats.runtime import checkpoint
from mssr_stats.superres.compressed.fusion import Fusion

MIXTURE_FILE = Path(__file__).with_name("patch_mixture.npz")
N_ERRORS = 16  # the last columns of a row
_BATCH = 2048  # rows whose products with all components stay in cache
_TAPER = np.outer([1, 3, 3, 1], [1, 3, 3, 1]).astype(np.float32) / 16  # overlaps sum to one


def _poses(side: int) -> np.ndarray:
    """Return the orders of a square's pixels under its eight symmetries."""
    square = np.arange(side**2).reshape(side, side)
    flipped = [square[::down, ::across] for down in (1, -1) for across in (1, -1)]
    return np.array([turned.ravel() for each in flipped for turned in (each, each.T)])


def _cosines(side: int, highest: int) -> np.ndarray:
    """Return a square's cosines, as columns, from the slowest up to u + v = `highest`."""
    basis = fft.dct(np.eye(side), norm="ortho", axis=0)
    orders = np.add.outer(range(side), range(side)).ravel()
    return np.kron(basis, basis)[(orders > 0) & (orders <= highest)].T.astype(np.float32)


@dataclass(frozen=True)
class Patches:
    """The known part of each coarse pixel's row, and what standardised it."""

    known: np.ndarray  # (n, columns)
    factors: np.ndarray  # (n, 1): the contrast, with the sign of the pose
    poses: np.ndarray  # (n,)
    detail: np.ndarray  # (n, 1): 0 where the patch is perfectly flat, and soon 1
    image: np.ndarray  # the fused image, at half-pixels

    @classmethod
    def of(cls, fusion: Fusion) -> "Patches":
        """Cut a fused tile into rows."""
        image = at_scale(fusion.image, fusion.data.shape, 2)
        patches = _squares(image, 6, 2)
        patches = patches - patches.mean(axis=1, keepdims=True)
        variance = np.mean(patches**2, axis=1, keepdims=True)
        contrast = np.sqrt(variance + (fusion.noise / 2) ** 2)

        y, x = np.mgrid[:6, :6].reshape(2, -1).astype(np.float32) - 2.5
        bump, across, down = (patches @ np.column_stack([-(x**2 + y**2), x, y])).T
        sign = np.where(bump < 0, -1, 1).astype(np.float32)
        poses = 4 * (sign * down < 0) + 2 * (sign * across < 0) + (np.abs(down) > np.abs(across))
        factors = contrast * sign[:, None]

        residuals = _squares(fusion.data.reference_residuals(fusion.image), 3, 1)
        context = [
            np.log(contrast[:, 0] / fusion.noise),
            *(size.ravel() for size in detail_sizes(image, fusion.noise, 3.0)),
            *(size.ravel() for size in detail_sizes(image, fusion.noise, 16.0)),
            np.sqrt(fusion.news).ravel(),
        ]
        columns = [
            _posed(patches / factors, poses) @ _cosines(6, 6),
            _posed(residuals / factors, poses)[:, [1, 3, 4, 5, 7]],
            np.column_stack(context),
        ]
        return cls(
            np.hstack(columns, dtype=np.float32),
            factors,
            poses,
            variance / (variance + 0.01),
            image,
        )

    def rows(self, truth: np.ndarray) -> np.ndarray:
        """Return whole rows for training, given the true image at half-pixels."""
        errors = _squares(truth - self.image, 4, 2) / self.factors
        return np.hstack([self.known, _posed(errors, self.poses)])

    def assemble(self, values: np.ndarray, power: int) -> np.ndarray:
        """Average the rows' overlapping errors (`power` 1) or variances (2) into one image."""
        height, width = (size // 2 for size in self.image.shape)
        back = np.take_along_axis(values, np.argsort(_poses(4))[self.poses], axis=1)
        blocks = (back * self.factors**power).reshape(height, width, 4, 4) * _TAPER
        total, weight = np.zeros((2, 2 * height + 2, 2 * width + 2), np.float32)
        for i, j in np.ndindex(4, 4):
            total[i::2, j::2][:height, :width] += blocks[..., i, j]
            weight[i::2, j::2][:height, :width] += _TAPER[i, j]
        return (total / np.maximum(weight, 1e-6))[1:-1, 1:-1]


class PatchMixture:
    """The distribution of a row's errors given the rest, under a Gaussian mixture of whole rows."""

    def __init__(self, weights: np.ndarray, means: np.ndarray, covariances: np.ndarray) -> None:
        known = means.shape[1] - N_ERRORS
        # With the Cholesky factor [[A, 0], [B, C]] and z = A^-1 (known - its mean), the errors have
        # the mean (their mean + B z) and the covariance C C'.
        factors = np.linalg.cholesky(covariances.astype(float))
        whiten = np.linalg.inv(factors[:, :known, :known])
        whiten = np.concatenate([whiten, -whiten @ means[:, :known, None]], axis=2)
        predict = factors[:, known:, :known] @ whiten
        predict[..., -1] += means[:, known:]
        self._maps = np.concatenate([whiten, predict], axis=1).astype(np.float32)
        self._variances = np.square(factors[:, known:, known:]).sum(axis=2).astype(np.float32)
        scales = np.diagonal(factors, axis1=1, axis2=2)[:, :known]
        self._log_heights = (np.log(weights) - np.log(scales).sum(axis=1)).astype(np.float32)

    def predict(self, known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the conditional mean and variance of each row's errors."""
        count, size, width = self._maps.shape
        mean, variance = np.empty((2, len(known), N_ERRORS), np.float32)
        for first in range(0, len(known), _BATCH):
            checkpoint()
            batch = np.s_[first : first + _BATCH]
            rows = np.pad(known[batch], ((0, 0), (0, 1)), constant_values=1)
            mapped = (self._maps.reshape(-1, width) @ rows.T).reshape(count, size, -1)
            white, means = mapped[:, :-N_ERRORS], mapped[:, -N_ERRORS:]
            log_joint = self._log_heights[:, None] - np.einsum("kdn,kdn->kn", white, white) / 2
            # The floor keeps denormal numbers, which are slow, out of the sums.
            shares = special.softmax((log_joint - log_joint.max(axis=0)).clip(-30), axis=0)
            mean[batch] = np.einsum("kn,kdn->nd", shares, means)
            squares = np.einsum("kn,kdn,kdn->nd", shares, means, means)
            variance[batch] = (squares - mean[batch] ** 2).clip(0) + shares.T @ self._variances
        return mean, variance


@cache
def trained_mixture() -> PatchMixture:
    """Return the mixture that ships with the package."""
    with np.load(MIXTURE_FILE) as stored:
        return PatchMixture(stored["weights"], stored["means"], stored["covariances"])


def detail_sizes(image: np.ndarray, noise: float, window: float) -> list[np.ndarray]:
    """Return the log sizes, over the noise, of the finest detail and of the next finest.

    Together they tell a sharp scene from a soft one. `image` is at half-pixels; the sizes are at
    the coarse pixels, and are averaged over `window` of those.
    """
    soft, shape = smooth(image, 0.8), (len(image) // 2, image.shape[1] // 2)
    bands = (at_scale(band**2, shape, 1) for band in (image - soft, soft - smooth(soft, 1.5)))
    return [np.log(smooth(band, window) / noise**2 + 1e-3) / 2 for band in bands]


def at_scale(image: np.ndarray, shape: tuple[int, int], scale: int) -> np.ndarray:
    """Resample an image of `shape` coarse pixels to another scale."""
    size = (scale * shape[1], scale * shape[0])
    kind = cv2.INTER_AREA if size[0] <= image.shape[1] else cv2.INTER_CUBIC
    return cv2.resize(image, size, interpolation=kind)


def _squares(image: np.ndarray, side: int, stride: int) -> np.ndarray:
    """Return the square of `side` pixels round each coarse pixel, as a row."""
    padded = np.pad(image, (side - stride) // 2, "symmetric")
    return sliding_window_view(padded, (side, side))[::stride, ::stride].reshape(-1, side**2)


def _posed(squares: np.ndarray, poses: np.ndarray) -> np.ndarray:
    return np.take_along_axis(squares, _poses(round(squares.shape[1] ** 0.5))[poses], axis=1)
