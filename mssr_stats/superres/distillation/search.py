"""Fit the transformed mixture for each number of clusters, from several starts, and score it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from itertools import combinations

import numpy as np

from ...runtime import progress, thread_map
from .appearance import Appearance, separation
from .features import FLOOR, smooth
from .starts import (
    N_RIVALS,
    Proposal,
    clutter_log_density,
    concatenate,
    halves,
    moments,
    predictive,
    propose,
)
from .transformed import Assignment, Spectra, Templates, align, e_step, run_em

MIN_FRAMES = 3  # in a cluster
N_FOLDS = 5
N_SEEDS = 3  # frames whose patches are tried for each new cluster
N_STARTS = 3
WARM_UP = 6  # rounds
SETTLED = 0.02  # the share of frames that may still change cluster when they end
PATIENCE = 2  # numbers of clusters tried beyond the best
DISTINCT = 1.0  # the least separation of two different targets
STRAY = 0.01  # the prior probability that a held-out frame belongs to no cluster


@dataclass(frozen=True)
class Fit:
    """One fitted mixture, with its held-out log-likelihood and its two most alike clusters."""

    templates: Templates
    assignment: Assignment
    looks: dict[int, Appearance]  # of the clusters that won frames
    held_out: np.ndarray  # (n_frames,)
    separation: float
    closest: tuple[int, ...]

    @property
    def status(self) -> str:
        """Why this fit cannot win, or "ok"."""
        sizes = np.bincount(self.assignment.labels, minlength=len(self.templates))
        if len(sizes) > 1 and sizes.min() < MIN_FRAMES:
            return "too few frames"
        return "duplicate target" if self.separation < DISTINCT else "ok"

    @property
    def rank(self) -> tuple[bool, float]:
        """Larger is better: a sound fit beats any other."""
        return self.status == "ok", float(self.held_out.sum())


def search(
    spectra: Spectra,
    levels: np.ndarray,
    least: int,
    most: int,
    rng: np.random.Generator,
    n_jobs: int = -1,
    label: str | None = None,
) -> dict[int, Fit]:
    """Return the best fit found for 1, 2, ... clusters: at least to `least`, and on while that pays.

    On the way up each new cluster starts from frames that the others explain badly. On the way
    down each fit starts again from the next larger one, less one cluster.
    """
    fits: dict[int, Fit] = {}
    pool: list[Proposal] = []
    kept: list[Proposal] = []

    def consider(n_clusters: int, starts: list[Templates]) -> None:
        for found in thread_map(partial(fit, spectra, levels), starts, n_jobs):
            if len(found.templates) == n_clusters:
                fits[n_clusters] = max(fits.get(n_clusters, found), found, key=lambda one: one.rank)

    for n_clusters in progress(range(1, most + 1), label, unit="mixture"):
        pool += _new_proposals(spectra, kept, rng, n_jobs)
        consider(
            n_clusters,
            _starts(kept, pool) + (_splits(spectra, fits[n_clusters - 1]) if kept else []),
        )
        if n_clusters not in fits:
            break
        if n_clusters >= max(least, max(fits, key=lambda count: fits[count].rank) + PATIENCE):
            break
        kept = _as_proposals(spectra, fits[n_clusters])
    for n_clusters in range(max(fits), 1, -1):
        consider(n_clusters - 1, [_reduced(fits[n_clusters])])
    return fits


def fit(spectra: Spectra, levels: np.ndarray, start: Templates) -> Fit:
    """Run EM from `start`.

    A frame always fits a mean that it helped to form, so plain EM hardly moves a frame once it
    is placed. The first rounds therefore place each frame by templates made without it.
    """
    assignment, _ = e_step(spectra, start)
    labels, shifts = assignment.labels, assignment.own_shifts
    for _ in range(WARM_UP):
        _, chosen, moved = cross_validate(spectra, labels, shifts)
        if np.bincount(chosen, minlength=len(start)).min() < MIN_FRAMES:
            break
        before, labels, shifts = labels, chosen, moved
        if np.mean(labels != before) <= SETTLED:
            break
    templates, assignment = run_em(spectra, _by_label(align(spectra.frames, shifts), labels), FLOOR)
    labels, shifts = assignment.labels, assignment.own_shifts
    looks = {}
    for cluster in np.unique(labels).tolist():
        rows = labels == cluster
        looks[cluster] = Appearance.of(levels[rows], spectra.frames[rows], shifts[rows])
    pairs = [(separation(looks[a], looks[b]), (a, b)) for a, b in combinations(looks, 2)]
    held_out = cross_validate(spectra, labels, shifts)[0]
    return Fit(templates, assignment, looks, held_out, *min(pairs, default=(np.inf, ())))


def cross_validate(
    spectra: Spectra, labels: np.ndarray, shifts: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each frame's log-likelihood, best cluster and best shift under the other folds' templates."""
    aligned = align(spectra.frames, shifts)
    folds = np.empty(len(labels), dtype=int)
    folds[np.argsort(labels, kind="stable")] = np.arange(len(labels)) % N_FOLDS
    loglik, chosen, moved = (
        np.log(STRAY) + clutter_log_density(spectra),
        labels.copy(),
        shifts.copy(),
    )
    for fold in np.unique(folds):
        test, train = np.flatnonzero(folds == fold), folds != fold
        if train.any():
            assignment, _ = e_step(
                spectra.take(test), predictive(_by_label(aligned[train], labels[train]))
            )
            loglik[test] = np.logaddexp(loglik[test], np.log1p(-STRAY) + assignment.loglik)
            chosen[test], moved[test] = (
                np.unique(labels[train])[assignment.labels],
                assignment.own_shifts,
            )
    return loglik, chosen, moved


def _by_label(aligned: np.ndarray, labels: np.ndarray) -> Templates:
    return concatenate([moments(aligned[labels == cluster]) for cluster in np.unique(labels)])


def _as_proposals(spectra: Spectra, found: Fit) -> list[Proposal]:
    templates = predictive(found.templates)
    log_density = e_step(spectra, templates)[0].log_density
    return [
        Proposal(templates.take([cluster]), log_density[:, cluster])
        for cluster in range(len(templates))
    ]


def _new_proposals(
    spectra: Spectra, kept: list[Proposal], rng: np.random.Generator, n_jobs: int
) -> list[Proposal]:
    """Grow templates from seed frames: any at first, later mostly from the worse explained half."""
    n_frames = len(spectra)
    anywhere = rng.permutation(n_frames)
    unexplained = anywhere
    if kept:
        gain = np.max([proposal.log_density for proposal in kept], axis=0) - clutter_log_density(
            spectra
        )
        unexplained = rng.permutation(np.argsort(gain)[: max(n_frames // 2, MIN_FRAMES)])
    size = int(np.clip(n_frames // (2 * len(kept) + 2), MIN_FRAMES, 12))
    orders = [np.roll(anywhere if index == 0 else unexplained, -index) for index in range(N_SEEDS)]
    grown = thread_map(
        lambda order: propose(spectra, order[0], order[1 : N_RIVALS + 1], size), orders, n_jobs
    )
    return [proposal for proposals in grown for proposal in proposals]


def _starts(kept: list[Proposal], pool: list[Proposal]) -> list[Templates]:
    """Return starts with one cluster more than `kept`: the best additions to it, and one afresh."""

    def ranked(chosen: list[Proposal]) -> list[Proposal]:
        best = np.max([proposal.log_density for proposal in chosen], axis=0) if chosen else -np.inf
        unused = [proposal for proposal in pool if not any(proposal is other for other in chosen)]
        return sorted(unused, key=lambda proposal: -np.maximum(proposal.log_density, best).sum())

    starts = [[*kept, added] for added in ranked(kept)[: N_STARTS - bool(kept)]]
    if kept:
        afresh: list[Proposal] = []
        for _ in range(len(kept) + 1):
            afresh.append(ranked(afresh)[0])
        starts.append(afresh)
    joined = (concatenate([proposal.template for proposal in start]) for start in starts)
    return [Templates(np.ones(len(start)), start.means, start.variances) for start in joined]


def _splits(spectra: Spectra, found: Fit) -> list[Templates]:
    """Return the starts that split one cluster into the least alike halves."""
    aligned, labels = align(spectra.frames, found.assignment.own_shifts), found.assignment.labels
    templates = predictive(found.templates)
    starts = []
    for cluster in np.flatnonzero(np.bincount(labels) >= 2 * MIN_FRAMES):
        others = templates.take([other for other in range(len(templates)) if other != cluster])
        for pair in halves(aligned[labels == cluster]):
            gap = np.max(smooth(np.diff(pair.means, axis=0) ** 2 / pair.variances.sum(axis=0), 1.0))
            starts.append((gap, concatenate([others, pair])))
    return [start for _, start in sorted(starts, key=lambda start: -start[0])[:2]]


def _reduced(found: Fit) -> Templates:
    """Drop the smallest cluster, or the smaller of two that show the same target."""
    clusters = list(range(len(found.templates)))
    among = found.closest if found.status == "duplicate target" else clusters
    clusters.remove(min(among, key=lambda cluster: found.templates.counts[cluster]))
    return predictive(found.templates.take(clusters))
