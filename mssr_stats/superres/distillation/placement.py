"""Frames placed in clusters, and how well such a placement predicts frames that it has not seen."""

from dataclasses import dataclass

import numpy as np

from mssr_stats.superres.distillation.features import smooth
from mssr_stats.superres.distillation.settings import DistillSettings
from mssr_stats.superres.distillation.transformed import (
    Assignment,
    Spectra,
    Templates,
    align,
    e_step,
)


@dataclass(frozen=True)
class HardAssignment:
    """One cluster and one shift for each frame."""

    labels: np.ndarray
    shifts: np.ndarray

    @classmethod
    def of(cls, assignment: Assignment) -> "HardAssignment":
        """Take each frame's most probable cluster and shift."""
        return cls(assignment.labels, assignment.own_shifts)

    @property
    def n_clusters(self) -> int:
        """The number of clusters that have frames."""
        return len(np.unique(self.labels))

    @property
    def smallest(self) -> int:
        """The number of frames in the smallest of them."""
        return int(np.unique(self.labels, return_counts=True)[1].min())


def by_label(
    aligned: np.ndarray, settings: DistillSettings, labels: np.ndarray | None = None
) -> Templates:
    """Return the moments of aligned frames: of each label that occurs, or of them all."""
    groups = [aligned] if labels is None else [aligned[labels == k] for k in np.unique(labels)]
    return Templates(
        np.array([len(group) for group in groups], float),
        np.array([group.mean(axis=0) for group in groups]),
        np.maximum([group.var(axis=0) for group in groups], settings.floor),
    )


def predictive(templates: Templates, settings: DistillSettings) -> Templates:
    """Return empirical Bayes templates, for predicting frames that they were not fitted to.

    Where a cluster shows only clutter its mean is sampling noise, which would outweigh a small
    target. So the mean shrinks by signal / (signal + variance / n), with the signal estimated
    from the neighbourhood, and the variance shrinks towards the neighbourhood's.
    """
    counts = np.maximum(templates.counts, 2.0)[:, None, None, None].astype(templates.means.dtype)
    pooled = smooth(templates.variances, settings.pooling) * counts / (counts - 1)
    variances = (counts * templates.variances + settings.prior_frames * pooled) / (
        counts - 1 + settings.prior_frames
    )
    error = np.maximum(variances, settings.floor) / counts
    signal = np.maximum(smooth(templates.means**2 - error, settings.pooling), 0)
    kept = signal / (signal + error)
    return Templates(
        templates.counts,
        kept * templates.means,
        np.maximum(variances + kept * error, settings.floor + settings.aliasing * signal),
    )


@dataclass(frozen=True)
class CrossValidation:
    """A placement, and what each frame makes of the templates of the other folds."""

    placement: HardAssignment
    frame_loglik: np.ndarray
    log_density: np.ndarray  # (n_frames, n_clusters); NaN where a cluster had no other frames
    preferred: HardAssignment

    @property
    def loglik(self) -> float:
        """The held-out log-likelihood of all the frames."""
        return float(self.frame_loglik.sum())

    def gap(self, first: int, second: int) -> float:
        """Return Ashman's D between two clusters, along their frames' held-out log density ratio.

        Cutting one population in two gives 2.7 if it is Gaussian, and 3.5 if it is uniform.
        """
        ratio = self.log_density[:, first] - self.log_density[:, second]
        one, other = (ratio[self.placement.labels == cluster] for cluster in (first, second))
        if min(len(one), len(other)) < 2:
            return 0.0
        return float(
            (one.mean() - other.mean()) / np.sqrt((one.var(ddof=1) + other.var(ddof=1)) / 2 + 1e-9)
        )


def cross_validate(spectra: Spectra, placement: HardAssignment) -> CrossValidation:
    """Score each frame, over all clusters and shifts, under templates made without its fold."""
    settings = spectra.settings
    labels, aligned = placement.labels, align(spectra.frames, placement.shifts)
    folds = np.empty(len(labels), dtype=int)
    folds[np.argsort(labels, kind="stable")] = np.arange(len(labels)) % settings.folds
    loglik = np.log(settings.stray) + clutter_log_density(spectra)
    log_density = np.full((len(labels), labels.max() + 1), np.nan)
    chosen, shifts = labels.copy(), placement.shifts.copy()
    for fold in np.unique(folds):
        test, train = np.flatnonzero(folds == fold), folds != fold
        if train.any():
            present = np.unique(labels[train])
            templates = predictive(by_label(aligned[train], settings, labels[train]), settings)
            assignment, _ = e_step(spectra.take(test), templates)
            loglik[test] = np.logaddexp(loglik[test], np.log1p(-settings.stray) + assignment.loglik)
            log_density[np.ix_(test, present)] = assignment.log_density
            chosen[test], shifts[test] = present[assignment.labels], assignment.own_shifts
    return CrossValidation(placement, loglik, log_density, HardAssignment(chosen, shifts))


def clutter_log_density(spectra: Spectra) -> np.ndarray:
    """Return each frame's log density as independent noise with the clip's variance."""
    n_pixels = spectra.frames[0, 0].size
    squares = spectra.squares[:, 0, :, 0, 0].real.astype(float)  # frequency zero holds the sum
    variance = np.maximum(squares.mean(axis=0) / n_pixels, spectra.settings.floor)
    return -0.5 * (squares / variance + n_pixels * np.log(2 * np.pi * variance)).sum(axis=1)
