"""Fitting the powers of a transform, by turns with EM.

Under fixed powers a fit is an ordinary one to the transformed table, and runs in the same kernel.
Between short runs the powers take a step of Fisher's scoring.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from mssr_stats.mixture.parts.power import Power
from mssr_stats.mixture.table import Samples

_BURST = 8  # iterations of EM between two steps of the powers
_ROUNDS = 60
_LONGEST_STEP = 0.25  # as a share of the power's reach


class Transformed:
    """Fits whose first part is a `Power`, as fits of its inner part to the transformed samples."""

    def __init__(self, fits: Any, samples: Samples) -> None:
        self.part: Power = fits.parts[0]
        self.fits = replace(fits, parts=(self.part.inner, *fits.parts[1:]))
        self.data = samples.remember(self.part, lambda: self.part.prepare(samples))
        self.raw = samples
        powers = fits.estimates[0]["power"][:, 0]
        if len(samples) == 1 and np.all(powers == self.part.first):  # as in every race
            self.samples = samples.remember((self.part, "first"), self._transformed)
        else:
            self.samples = self._transformed()

    def _transformed(self) -> Samples:
        samples = self.part.transformed(self.data, self.fits.estimates[0])
        return Samples(samples.table, samples.response, self.raw.weights)

    def restored(self) -> Any:
        """Return the fits with their own first part."""
        return replace(self.fits, parts=(self.part, *self.fits.parts[1:]))

    def run(self, tol: float, max_iter: int, **settings: Any) -> Any:
        """Run EM under the powers as they stand, and return the fits on the data's scale."""
        slopes = self.part.log_slopes(self.data, self.fits.estimates[0])
        shift = (slopes * self.raw.weights).sum(axis=1)
        self.fits.previous = self.fits.previous - shift
        self.fits.run(self.samples, tol, max_iter, **settings)
        fits = self.restored()
        fits.loglik, fits.previous = fits.loglik + shift, fits.previous + shift
        fits.spurious = np.maximum(fits.spurious, self.part.on_ties(fits.estimates[0]))
        return fits

    def scoring(self, ties: np.ndarray | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the responsibilities, the gradient by the powers, and the step it suggests."""
        part, estimates, samples = self.part, self.fits.estimates[0], self.samples
        shares = self.fits.responsibilities(samples, ties)
        owned = shares * samples.weights[:, None]
        rows = samples.remember(part.inner, lambda: part.inner.prepare(samples))
        gradient = np.nan_to_num(part.gradient(self.data, rows, owned, estimates))
        offset, reach = estimates["power"][:, 0] - 1, part.transform.reach
        free = (np.abs(offset) < reach * (1 - 1e-9)) | (offset * gradient < 0)
        gradient, information = gradient * free, part.information(estimates, owned.sum(axis=2))
        if information.ndim == 2:
            return shares, gradient, np.nan_to_num(gradient / information)
        eye = np.eye(len(reach))
        usable = np.isfinite(information).all(axis=(1, 2))[:, None] & free
        information = np.where(usable[:, None] & usable[..., None], information, eye)
        information += eye * (1e-9 * information + 1e-12)
        return shares, gradient, np.linalg.solve(information, gradient[..., None])[..., 0]


def fit_powers(
    fits: Any, samples: Samples, tol: float, max_iter: int, ties: np.ndarray | None, **settings: Any
) -> Any:
    """Return the fits after their powers have settled. Each round counts as one iteration.

    The information is only approximate, so each fit learns how far to trust its steps: a step that
    lowers the likelihood is taken back, and one that leaves much of the gradient grows.
    """
    reach, n = fits.parts[0].transform.reach, samples.weights[0].sum()

    def burst(now: Transformed) -> Any:
        spent, now.fits.iterations = now.fits.iterations, np.zeros(len(now.fits))
        done = now.run(tol, min(_BURST, max_iter), ties=ties, **settings)
        done.iterations = spent + 1
        return done

    fits = burst(Transformed(fits, samples)).take(np.arange(len(fits)))
    live, trust = np.flatnonzero(np.isfinite(fits.loglik)), np.ones(len(fits))
    taken, promised = np.zeros((len(fits), len(reach))), np.zeros(len(fits))
    for _ in range(min(_ROUNDS, max_iter) if len(live) else 0):
        now = Transformed(fits.take(live), samples.take(live))
        shares, gradient, step = now.scoring(ties)
        left = (gradient * taken[live]).sum(axis=1) / np.maximum(promised[live], 1e-300)
        trust[live] /= np.clip(1 - left, 0.5, 2.0)
        step *= trust[live, None]
        step /= np.maximum(np.abs(step / reach).max(axis=1) / _LONGEST_STEP, 1)[:, None]
        promised[live] = (gradient * step).sum(axis=1)
        going = (promised[live] > tol * n) | (now.fits.converged == 0)
        if not going.any():
            break
        moved, live, step = now.restored().take(going), live[going], step[going]
        own = moved.estimates[0]
        own["power"] = np.clip(own["power"] + step[:, None], 1 - reach, 1 + reach)
        now = Transformed(moved, samples.take(live))
        now.fits.start(now.samples, shares[going])
        moved = burst(now)
        better = moved.loglik >= fits.loglik[live] - tol * n
        fits.put(live[better], moved.take(better))
        taken[live] = step * better[:, None]
        trust[live[~better]] /= 4
        live = live[trust[live] > 1e-3]
        if not len(live):
            break
    return fits
