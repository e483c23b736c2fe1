"""A fitted mixture in the frames' own terms: labels, shifts, images and the targets' regions."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import cv2
import numpy as np
from scipy import ndimage, stats

from mssr_stats.frames.io.clip import Clip
from mssr_stats.frames.io.regions import Box
from mssr_stats.superres.distillation.appearance import Appearance
from mssr_stats.superres.distillation.features import Detail
from mssr_stats.superres.distillation.placement import predictive
from mssr_stats.superres.distillation.search import Fit
from mssr_stats.superres.distillation.transformed import Spectra, e_step

BATCH = 64  # frames assigned at a time
MARGIN = 1  # working pixels round a target's region
STILL = 0.06  # pixels
STRAY_GAP = 0.2  # a stray frame's match is at least this far below the typical frame's


@dataclass(frozen=True, eq=False)
class Sample:
    """The frames that the mixture is fitted to, in an order that their content decides."""

    clip: Clip
    detail: Detail
    keys: np.ndarray  # (len(clip),); frames are ordered by these, and repeats share one
    positions: np.ndarray  # of the sampled frames in the clip
    unit: float  # the standard deviation of their detail
    levels: np.ndarray  # the sampled frames at the working size, in that unit
    frames: np.ndarray  # their detail, likewise

    @classmethod
    def of(cls, clip: Clip, most: int) -> Sample:
        """Take up to `most` distinct frames."""
        detail = Detail((clip.shape[1], clip.shape[2]), clip.ignore)
        probe = np.random.default_rng(0).normal(size=detail.shape)
        keys = np.array([np.sum(detail(frame) * probe) for frame in clip])
        distinct = np.unique(keys, return_index=True)[1]
        positions = distinct[
            np.linspace(0, len(distinct) - 1, min(most, len(distinct))).round().astype(int)
        ]
        levels = np.array([detail.levels(frame) for frame in clip[np.sort(positions)]])
        levels = levels[stats.rankdata(positions, "ordinal").astype(int) - 1]
        frames = detail.band_pass(levels)
        unit = float(np.sqrt(np.mean(frames**2) * frames.shape[1])) or 1.0
        levels -= levels.mean(axis=(0, 2, 3), keepdims=True)
        return cls(
            clip,
            detail,
            keys,
            positions,
            unit,
            (levels / unit).astype(np.float32),
            (frames / unit).astype(np.float32),
        )


@dataclass(eq=False)
class Cluster:
    """Frames that show the same thing. Images and positions are those of the reference frame.

    Attributes
    ----------
    frames : positions in the input, rising.
    reference : the frame that shows the target most typically, and most nearly whole.
    shifts : (len(frames), 2), the target's (x, y) in each frame, less that in the reference.
    match : each frame's correlation with the cluster's recurring detail.
    mean, variance : of the frames aligned to the nearest pixel. The variance is the paper's
        contextual one, averaged over colours.
    recurrence : from 0 to 1, the share of the local detail that the frames have in common.
    region, box : the target's pixels and a box round them; `box` is None if nothing recurs.
    certainty : the size of the target's detail over its standard error.
    faint : whether clutter, aligned by chance, could recur as well as this does.
    """

    frames: np.ndarray = field(repr=False)
    reference: int
    shifts: np.ndarray = field(repr=False)
    match: np.ndarray = field(repr=False)
    recurrence: np.ndarray = field(repr=False)
    region: np.ndarray = field(repr=False)
    box: Box | None
    certainty: float
    faint: bool
    _sample: Sample = field(repr=False)

    @property
    def mean(self) -> np.ndarray:
        return self._moments[0]

    @property
    def variance(self) -> np.ndarray:
        return self._moments[1]

    @property
    def moves(self) -> bool:
        """Whether the target moves by fractions of a pixel, which new detail needs."""
        return bool(
            np.quantile(np.abs(self.shifts - np.rint(self.shifts)).max(axis=1), 0.75) > STILL
        )

    @cached_property
    def _moments(self) -> tuple[np.ndarray, np.ndarray]:
        clip = self._sample.clip
        height, width = clip.frame_shape[:2]
        whole = (0, 0, width, height)
        centre = clip[self.reference].astype(float).reshape(height, width, -1)
        count, total, squares = (
            np.zeros((height, width, 1)),
            np.zeros_like(centre),
            np.zeros_like(centre),
        )
        for frame, shift in zip(clip[self.frames], self.shifts, strict=True):
            values, seen = window(frame, whole, shift, clip.ignore)
            deviation = (values.reshape(centre.shape) - centre) * seen[..., None]
            count += seen[..., None]
            total += deviation
            squares += deviation**2
        count = np.maximum(count, 1)
        variance = np.maximum(squares / count - (total / count) ** 2, 0).mean(axis=2)
        return (centre + total / count).reshape(clip.frame_shape), variance

    def usable_rows(self, most: int) -> np.ndarray:
        """Return rows of `frames` to use: the reference, then any but strays.

        The best matches would be a poor choice, since they share one sub-pixel phase.
        """
        typical = np.median(self.match)
        gap = max(4 * stats.median_abs_deviation(self.match, scale="normal"), STRAY_GAP)
        is_reference = self.frames == self.reference
        order = np.lexsort((self._sample.keys[self.frames], ~is_reference))
        return order[(is_reference | (self.match >= typical - gap))[order]][:most]


class Clustering:
    """One candidate of `distill`'s selection: a transformed mixture, applied to every frame.

    Attributes
    ----------
    n_clusters : int
    clusters : list of `Cluster`, the most certain first.
    labels : each input frame's place in `clusters`.
    """

    def __init__(self, sample: Sample, fit: Fit) -> None:
        labels, shifts, match = _assign(sample, fit)
        found = [
            _describe(sample, look, members, shifts[members], match[members])
            for cluster, look in fit.looks.items()
            if len(members := np.flatnonzero(labels == cluster))
        ]
        self.clusters = sorted(
            found, key=lambda cluster: (not cluster.box, cluster.faint, -cluster.certainty)
        )
        self.n_clusters = len(self.clusters)
        self.labels = np.empty(len(labels), dtype=int)
        for label, cluster in enumerate(self.clusters):
            self.labels[cluster.frames] = label

    def __repr__(self) -> str:
        return f"<Clustering: clusters of {np.bincount(self.labels).tolist()} frames>"

    def plot(self) -> Any:
        """Show each cluster's mean, contextual variance and recurring detail; return the figure."""
        from mssr_stats.superres.distillation.plots import plot_clusters

        return plot_clusters(self.clusters)


def window(
    frame: np.ndarray, box: Box, shift: np.ndarray, ignore: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Cut out `box`, moved by `shift` in whole pixels, and say which pixels were seen."""
    dx, dy = np.rint(shift).astype(int)
    y, x = np.arange(box[1], box[3]) + dy, np.arange(box[0], box[2]) + dx
    rows, columns = np.clip(y, 0, frame.shape[0] - 1), np.clip(x, 0, frame.shape[1] - 1)
    seen = np.outer(rows == y, columns == x)
    if ignore is not None:
        seen &= ~ignore[rows][:, columns]
    return frame[rows][:, columns], seen


def _assign(sample: Sample, fit: Fit) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return every frame's cluster, cyclic shift and match, whether it was sampled or not."""
    count = len(sample.clip)
    labels, shifts, match = np.full(count, -1), np.zeros((count, 2)), np.zeros(count)
    for cluster, look in fit.looks.items():
        rows = fit.assignment.labels == cluster
        at = sample.positions[rows]
        labels[at], shifts[at], match[at] = (
            cluster,
            look.shifts,
            look.match(sample.frames[rows], look.shifts),
        )
    _, first, repeats = np.unique(sample.keys, return_index=True, return_inverse=True)
    others = np.sort(first[labels[first] < 0])
    templates = predictive(fit.templates.take(list(fit.looks)))
    for begin in range(0, len(others), BATCH):
        batch = others[begin : begin + BATCH]
        frames = np.array(
            [sample.detail(frame) / sample.unit for frame in sample.clip[batch]], np.float32
        )
        assignment, _ = e_step(Spectra.of(frames, sample.detail.steps), templates)
        for index, (cluster, look) in enumerate(fit.looks.items()):
            rows = assignment.labels == index
            moved = look.refine(frames[rows], assignment.own_shifts[rows])
            labels[batch[rows]], shifts[batch[rows]], match[batch[rows]] = (
                cluster,
                moved,
                look.match(frames[rows], moved),
            )
    return labels[first][repeats], shifts[first][repeats], match[first][repeats]


def _describe(
    sample: Sample, look: Appearance, members: np.ndarray, shifts: np.ndarray, match: np.ndarray
) -> Cluster:
    """Leave the mixture's cyclic, reduced grid for the pixels of a reference frame."""
    factor, size = sample.detail.factor, np.array(sample.detail.shape)
    region, recurrence = look.region(), look.recurrence
    row = _reference(recurrence * region, shifts, match, sample.keys[members])
    certainty = look.certainty(region)
    region, recurrence = (
        np.roll(image, np.rint(shifts[row]).astype(int), axis=(0, 1))
        for image in (region, recurrence)
    )
    centre = np.array(ndimage.center_of_mass(region)) if region.any() else (size - 1) / 2
    moved = (centre + shifts - shifts[row] + 0.5) % size - 0.5 - centre  # the target stays in view

    height, width = sample.clip.frame_shape[:2]
    box = None
    if region.any():
        x, y, across, down = (factor * side for side in cv2.boundingRect(region.astype(np.uint8)))
        margin = (MARGIN + 1) * factor - 1  # which also spans what the reduction left over
        box = (
            max(x - margin, 0),
            max(y - margin, 0),
            min(x + across + margin, width),
            min(y + down + margin, height),
        )
    enlarge = np.ix_(
        *(
            np.minimum(np.arange(full) // factor, small - 1)
            for full, small in zip((height, width), size, strict=True)
        )
    )
    return Cluster(
        members,
        int(members[row]),
        factor * moved[:, ::-1],
        match,
        recurrence[enlarge],
        region[enlarge],
        box,
        certainty,
        look.faint,
        sample,
    )


def _reference(mass: np.ndarray, shifts: np.ndarray, match: np.ndarray, keys: np.ndarray) -> int:
    """Return the row of a frame that matches well, and whose edges lie far from the target."""
    cut = np.zeros(len(shifts))
    for axis, size in enumerate(mass.shape):
        profile = ndimage.gaussian_filter1d(mass.sum(axis=1 - axis), size / 8, mode="wrap")
        cut += np.interp(-0.5 - shifts[:, axis], np.arange(size), profile, period=size)
    cut /= cut.max() or 1.0
    return int(
        np.lexsort((keys, 2 * stats.rankdata(cut.round(3)) + stats.rankdata(-match.round(4))))[0]
    )
