"""The transformed mixture of Gaussians, fitted by exact EM over all cyclic shifts.

A frame y comes from cluster c, moved by the shift s (the paper's eq. 15):

    p(y) = sum_c w_c (1 / S) sum_s prod_m N(y[m + s]; mean_c[m], variance_c[m])

for S shifts. The sensor noise is the same at every pixel, so only its sum with the cluster's
own variance, the contextual variance, can be estimated. Both steps of EM are cross-correlations,
which the FFT evaluates at all whole-pixel shifts at once. Shifts by a fraction of a pixel are
orthogonal transformations too, so they join the set with the likelihood still exact.

Frames are arrays (n_frames, n_channels, height, width), and shifts are (rows, columns).
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import fft, special

from mssr_stats.runtime import checkpoint
from mssr_stats.superres.distillation.settings import DEFAULTS, DistillSettings

NEGLIGIBLE = 1e-9  # a responsibility that the M-step need not transform
UNDERFLOW = -60.0  # exp of less than this gives slow denormal numbers in single precision


@dataclass(frozen=True)
class Templates:
    """Each cluster's (fractional) number of frames, mean image and variance image."""

    counts: np.ndarray  # (n_clusters,)
    means: np.ndarray  # (n_clusters, n_channels, height, width)
    variances: np.ndarray  # like means

    def __len__(self) -> int:
        return len(self.counts)

    def take(self, clusters: list[int]) -> "Templates":
        """Keep the listed clusters."""
        return Templates(self.counts[clusters], self.means[clusters], self.variances[clusters])


@dataclass(frozen=True)
class Assignment:
    """How well each frame fits each cluster, and at which shift."""

    log_density: np.ndarray  # (n_frames, n_clusters), summed over the shifts
    shifts: np.ndarray  # (n_frames, n_clusters, 2), the most probable ones
    log_weights: np.ndarray  # (n_clusters,)

    @property
    def loglik(self) -> np.ndarray:
        """The log-likelihood of each frame."""
        return special.logsumexp(self.log_density + self.log_weights, axis=1)

    @property
    def responsibilities(self) -> np.ndarray:
        """Each frame's probability of coming from each cluster."""
        return special.softmax(self.log_density + self.log_weights, axis=1)

    @property
    def labels(self) -> np.ndarray:
        """Each frame's most probable cluster."""
        return np.argmax(self.log_density + self.log_weights, axis=1)

    @property
    def own_shifts(self) -> np.ndarray:
        """Each frame's most probable shift in its most probable cluster, (n_frames, 2)."""
        return self.shifts[np.arange(len(self.shifts)), self.labels]


@dataclass(frozen=True)
class Spectra:
    """Frames with the Fourier transforms of their values and squares at each sub-pixel phase."""

    frames: np.ndarray
    phases: np.ndarray  # (n_phases, 2), the first being zero
    values: np.ndarray  # (n_frames, n_phases, n_channels, height, width // 2 + 1)
    squares: np.ndarray
    settings: DistillSettings

    @classmethod
    def of(
        cls, frames: np.ndarray, steps: int = 1, settings: DistillSettings = DEFAULTS
    ) -> "Spectra":
        """Transform `frames`, in their own precision, for shifts in steps of 1 / `steps` pixel."""
        phases = np.indices((steps, steps)).reshape(2, -1).T / steps
        moved = np.stack([align(frames, phase[None]) for phase in phases], axis=1)
        return cls(frames, phases, fft.rfft2(moved), fft.rfft2(moved**2), settings)

    def __len__(self) -> int:
        return len(self.frames)

    def take(self, rows: np.ndarray) -> "Spectra":
        """Keep the listed frames."""
        return replace(
            self, frames=self.frames[rows], values=self.values[rows], squares=self.squares[rows]
        )

    def correlate(self, on_values: np.ndarray, on_squares: np.ndarray) -> np.ndarray:
        """Return sum_m y[m + s] on_values[m] + y[m + s]^2 on_squares[m]: a row a frame."""
        dtype = self.frames.dtype
        product = self.values * fft.rfft2(on_values.astype(dtype)).conj()
        product += self.squares * fft.rfft2(on_squares.astype(dtype)).conj()
        pooled = product[:, :, 0] if product.shape[2] == 1 else product.sum(axis=2)
        return fft.irfft2(pooled, self.frames.shape[2:], overwrite_x=True).reshape(len(self), -1)

    def shift_at(self, columns: np.ndarray) -> np.ndarray:
        """Return the shifts that columns of `correlate` stand for."""
        phase, *whole = np.unravel_index(columns, (len(self.phases), *self.frames.shape[2:]))
        return np.column_stack(whole) + self.phases[phase]


def e_step(spectra: Spectra, templates: Templates) -> tuple[Assignment, list[np.ndarray]]:
    """Return the assignment and each cluster's p(shift | frame), as (n_frames, n_shifts)."""
    checkpoint()
    log_density = np.empty((len(spectra), len(templates)))
    shifts = np.empty((len(spectra), len(templates), 2))
    posteriors = []
    for cluster, (mean, variance) in enumerate(
        zip(templates.means, templates.variances, strict=True)
    ):
        surface = spectra.correlate(mean / variance, -0.5 / variance)
        best = surface.argmax(axis=1)
        peak = surface[np.arange(len(spectra)), best]
        surface -= peak[:, None]
        np.exp(np.maximum(surface, UNDERFLOW, out=surface), out=surface)
        total = surface.sum(axis=1)
        surface /= total[:, None]
        constant = -0.5 * np.sum(
            mean**2 / variance + np.log(2 * np.pi * variance), dtype=np.float64
        )
        log_density[:, cluster] = (
            peak.astype(np.float64) + np.log(total / surface.shape[1]) + constant
        )
        shifts[:, cluster] = spectra.shift_at(best)
        posteriors.append(surface)
    log_weights = np.log(templates.counts / templates.counts.sum())
    return Assignment(log_density, shifts, log_weights), posteriors


def m_step(
    spectra: Spectra, responsibilities: np.ndarray, posteriors: list[np.ndarray], floor: float
) -> Templates:
    """Return the expected moments of the frames shifted back, leaving out empty clusters."""
    shape = spectra.frames.shape[2:]
    counts, means, variances = [], [], []
    for share, posterior in zip(responsibilities.T, posteriors, strict=True):
        by_phase = posterior.reshape(len(spectra), -1, *shape)
        used = np.nonzero(share[:, None] * by_phase.sum(axis=(2, 3)) > NEGLIGIBLE)
        if not len(used[0]):
            continue
        weights = (share[used[0]] / share.sum()).astype(posterior.dtype)
        back = fft.rfft2(by_phase[used] * weights[:, None, None]).conj()[:, None]
        mean = fft.irfft2((spectra.values[used] * back).sum(axis=0), shape)
        square = fft.irfft2((spectra.squares[used] * back).sum(axis=0), shape)
        counts.append(share.sum())
        means.append(mean)
        variances.append(np.maximum(square - mean**2, floor))
    return Templates(np.array(counts), np.array(means), np.array(variances))


def run_em(
    spectra: Spectra, templates: Templates, floor: float, max_iter: int = 30, tol: float = 1e-4
) -> tuple[Templates, Assignment]:
    """Iterate until the log-likelihood gains under `tol` a value. Variances stop at `floor`."""
    assignment, posteriors = e_step(spectra, templates)
    for _ in range(max_iter):
        before = assignment.loglik.sum()
        templates = m_step(spectra, assignment.responsibilities, posteriors, floor)
        assignment, posteriors = e_step(spectra, templates)
        if assignment.loglik.sum() - before < tol * spectra.frames.size:
            break
    return templates, assignment


def align(frames: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """Undo each frame's cyclic shift s: return y[m + s], by a phase ramp.

    >>> align(np.array([[[[1.0, 2.0, 7.0]]]]), np.array([[0, 2]])).round(6)
    array([[[[7., 1., 2.]]]])
    """
    height, width = frames.shape[2:]
    spectrum = fft.rfft2(frames)
    spectrum *= _ramp(shifts[:, 0], height).astype(spectrum.dtype)[:, None, :, None]
    spectrum *= _ramp(shifts[:, 1], width).astype(spectrum.dtype)[:, None, None, : width // 2 + 1]
    return fft.irfft2(spectrum, (height, width), overwrite_x=True)


def _ramp(shifts: np.ndarray, size: int) -> np.ndarray:
    ramp = np.exp(2j * np.pi * shifts[:, None] * fft.fftfreq(size))
    if size % 2 == 0:  # the Nyquist term must stay real; a sign keeps the shift orthogonal
        ramp[:, size // 2] = 1 - 2 * (np.floor(shifts + 0.5) % 2)
    return ramp
