"""Starts for the transformed mixture: templates grown from patches that recur.

Random starts rarely find a small target, because clutter decides how two whole frames align.
A patch that holds only the target matches its other appearances whatever surrounds them.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .features import FLOOR, smooth
from .transformed import Spectra, Templates, align, e_step

PATCH_SHARES = (0.5, 0.25)  # of the frame's shorter side; the whole frame is tried too
SMALLEST_PATCH = 6
N_RIVALS = 24  # frames in which a patch is looked for
N_MATCHES = 4
N_SPLITS = 2
ALIASING = 0.2  # the least predictive variance, as a share of the local detail
POOLING = 1.5  # pixels over which a template's signal and variance are pooled
PRIOR_FRAMES = 8.0  # the weight of the pooled variance against a pixel's own


@dataclass(frozen=True)
class Proposal:
    """A one-cluster template with each frame's log density under it."""

    template: Templates
    log_density: np.ndarray


def moments(aligned: np.ndarray) -> Templates:
    """Return the one-cluster template of aligned frames."""
    return Templates(
        np.array([float(len(aligned))]),
        aligned.mean(axis=0)[None],
        np.maximum(aligned.var(axis=0), FLOOR)[None],
    )


def concatenate(parts: list[Templates]) -> Templates:
    """Join templates into one mixture."""
    return Templates(
        np.concatenate([part.counts for part in parts]),
        np.concatenate([part.means for part in parts]),
        np.concatenate([part.variances for part in parts]),
    )


def predictive(templates: Templates) -> Templates:
    """Return empirical Bayes templates, for predicting frames that they were not fitted to.

    Where a cluster shows only clutter its mean is sampling noise, which would outweigh a small
    target. So the mean shrinks by signal / (signal + variance / n), with the signal estimated
    from the neighbourhood, and the variance shrinks towards the neighbourhood's.
    """
    counts = np.maximum(templates.counts, 2.0)[:, None, None, None].astype(templates.means.dtype)
    pooled = smooth(templates.variances, POOLING) * counts / (counts - 1)
    variances = (counts * templates.variances + PRIOR_FRAMES * pooled) / (counts - 1 + PRIOR_FRAMES)
    error = np.maximum(variances, FLOOR) / counts
    signal = np.maximum(smooth(templates.means**2 - error, POOLING), 0)
    kept = signal / (signal + error)
    return Templates(
        templates.counts,
        kept * templates.means,
        np.maximum(variances + kept * error, FLOOR + ALIASING * signal),
    )


def propose(spectra: Spectra, seed: int, rivals: np.ndarray, size: int) -> list[Proposal]:
    """Grow a template of `size` frames from the best patch of each size in frame `seed`."""
    among = Spectra.of(spectra.frames[np.append(seed, rivals)])
    proposals = []
    for windows in _windows(*spectra.frames.shape[2:]):
        rows, shifts = max(
            (_match(among, window) for window in windows), key=lambda found: found[0]
        )[1:]
        template = predictive(moments(align(among.frames[rows], shifts)))
        for _ in range(2):
            assignment, _ = e_step(spectra, template)
            rows = np.argsort(-(assignment.log_density[:, 0] - clutter_log_density(spectra)))[:size]
            template = predictive(moments(align(spectra.frames[rows], assignment.shifts[rows, 0])))
        proposals.append(Proposal(template, e_step(spectra, template)[0].log_density[:, 0]))
    return proposals


def halves(aligned: np.ndarray) -> list[Templates]:
    """Split aligned frames along each of their leading principal components, within their detail.

    This parts targets that are so alike that one template took both.
    """
    whole = predictive(moments(aligned))
    energy = smooth(whole.means**2, POOLING)
    weight = energy / (energy + whole.variances) / np.sqrt(smooth(whole.variances, POOLING))
    residuals = ((aligned - aligned.mean(axis=0)) * weight).reshape(len(aligned), -1)
    scores = np.linalg.eigh(residuals @ residuals.T)[1][:, -N_SPLITS:]
    sides = [score * np.sign(score[0]) > 0 for score in scores.T]
    return [
        predictive(concatenate([moments(aligned[side]), moments(aligned[~side])]))
        for side in sides
        if 0 < side.sum() < len(side)
    ]


def clutter_log_density(spectra: Spectra) -> np.ndarray:
    """Return each frame's log density as independent noise with the clip's variance."""
    n_pixels = spectra.frames[0, 0].size
    squares = spectra.squares[:, 0, :, 0, 0].real.astype(
        np.float64
    )  # the zero frequency is the sum
    variance = np.maximum(squares.mean(axis=0) / n_pixels, FLOOR)
    return -0.5 * (squares / variance + n_pixels * np.log(2 * np.pi * variance)).sum(axis=1)


def _windows(height: int, width: int) -> list[list[tuple[slice, slice]]]:
    """Return, for each patch size, overlapping windows that cover the frame."""
    groups = [[(slice(0, height), slice(0, width))]]
    sides = {max(round(share * min(height, width)), SMALLEST_PATCH) for share in PATCH_SHARES}
    for side in sorted(side for side in sides if side < min(height, width)):
        tops, lefts = (
            np.linspace(0, size - side, int(np.ceil(1.5 * (size - side) / side)) + 1)
            .round()
            .astype(int)
            for size in (height, width)
        )
        groups.append(
            [(slice(top, top + side), slice(left, left + side)) for top in tops for left in lefts]
        )
    return groups


def _match(among: Spectra, window: tuple[slice, slice]) -> tuple[float, np.ndarray, np.ndarray]:
    """Find the first frame's patch in the frames; return the score, best frames and their shifts.

    The score is the share of the patch's energy that its best matches explain.
    """
    inside = np.zeros_like(among.frames[0])
    inside[:, window[0], window[1]] = 1
    patch = inside * among.frames[0]
    explained = among.correlate(2 * patch, -inside)
    best = explained.max(axis=1) / (np.sum(patch**2) + FLOOR * inside.sum())
    rows = np.argsort(-best, kind="stable")[: N_MATCHES + 1]
    shifts = among.shift_at(explained[rows].argmax(axis=1))
    return float(best[rows[1:]].sum()), rows, shifts
