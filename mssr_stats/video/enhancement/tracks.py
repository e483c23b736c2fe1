"""Follow the reference frame's objects through the frames around it.

Objects are told apart by their motion, not by their outlines. So two that touch or cross in the
reference frame, and share one region of its mask, still come out as two.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice, pairwise, product

import cv2
import numpy as np

from mssr_stats.frames.align.motion import transform
from mssr_stats.frames.align.pyramids import Template, smooth
from mssr_stats.frames.align.registration import positions_under
from mssr_stats.frames.io.images import to_grey
from mssr_stats.frames.io.regions import Box, box_slices
from mssr_stats.runtime import checkpoint, thread_map
from mssr_stats.video.enhancement.excerpt import Excerpt, box_around, grown, opened, regions, solid


@dataclass(eq=False)
class Track:
    """An object's pixels in the reference frame, and its matrix from each frame that shows it."""

    region: np.ndarray
    matrices: dict[int, np.ndarray]

    @property
    def model(self) -> str:
        """The motion model of `matrices`."""
        return _model_for(self.region)

    @cached_property
    def centre(self) -> np.ndarray:
        """The region's centroid, shape (1, 2)."""
        return np.argwhere(self.region).mean(axis=0)[None, ::-1]

    def velocity(self, excerpt: Excerpt, point: np.ndarray | None = None) -> np.ndarray:
        """Return the motion of a point against the background, in pixels a frame; NaN if unseen."""
        near = sorted(self.matrices, key=lambda t: abs(t - excerpt.reference))[:5]
        if len(near) < 2:
            return np.full(2, np.nan)
        poses = [excerpt.camera[t] @ np.linalg.inv(self.matrices[t]) for t in near]
        return np.polyfit(near, transform(poses, self.centre if point is None else point)[:, 0], 1)[
            0
        ]


def find_tracks(excerpt: Excerpt, reach: int, n_jobs: int = -1) -> list[Track]:
    """Return the reference frame's objects, largest first, each followed up to `reach` frames."""
    mask, settings = excerpt.masks[excerpt.reference], excerpt.settings.following
    mask = mask | grown(grown(mask, 2), -2)
    if excerpt.ignore is not None:
        mask &= ~excerpt.ignore
    wide = (
        blob
        for blob in regions(mask, settings.least_area)
        if opened(blob).sum() >= settings.least_area
    )
    blobs = list(islice(wide, settings.most_regions))
    if not blobs:
        return []
    kept = _distinct_frames(excerpt)
    tracker = _Tracker(
        replace(
            excerpt,
            frames=[excerpt.frames[t] for t in kept],
            masks=[excerpt.masks[t] for t in kept],
            camera=excerpt.camera[kept],
            reference=kept.index(excerpt.reference),
        )
    )
    parts = [part for found in thread_map(tracker.split, blobs, n_jobs) for part in found]
    parts = tracker.joined(sorted(parts, key=lambda part: -part.region.sum()))
    tracks = thread_map(lambda part: tracker.follow(part.region, reach, part), parts, n_jobs)
    return [Track(t.region, {kept[k]: matrix for k, matrix in t.matrices.items()}) for t in tracks]


def _distinct_frames(excerpt: Excerpt) -> list[int]:
    """Return one frame of each run of repeats, which recorders insert to keep up their rate."""
    grey = (to_grey(frame) for frame in excerpt.frames)
    changes = np.array([np.abs(a - b).max() for a, b in pairwise(grey)])
    runs = np.cumsum([0, *(changes > excerpt.settings.following.repeat * changes.max(initial=0))])
    firsts = np.unique(runs, return_index=True)[1]
    firsts[runs[excerpt.reference]] = excerpt.reference
    return firsts.tolist()


class _Tracker:
    def __init__(self, excerpt: Excerpt) -> None:
        self.excerpt, self.grey, self.reference = excerpt, excerpt.grey, excerpt.reference
        self.settings = excerpt.settings.following
        self.usable = None if excerpt.ignore is None else ~excerpt.ignore
        # What is left of the noise in a smoothed difference of brightness, in the units of `grey`.
        self.noise = max(0.4 * excerpt.noise / (float(excerpt.frame.std(dtype=float)) or 1.0), 0.01)

    def follow(
        self, region: np.ndarray, reach: int, hint: Track | None = None, model: str | None = None
    ) -> Track:
        """Align a region with ever further frames, each time starting where it is heading."""
        core = grown(region, -1)
        template = Template(self.grey[self.reference], core if core.sum() > 100 else region)
        model = model or _model_for(region)
        known = {} if hint is None else hint.matrices
        if len(known) < 2:
            known = self._first_step(template, model)
        matrices = {self.reference: np.eye(3)}
        misses = {1: 0, -1: 0} if len(known) > 1 else {}
        for distance, side in product(range(1, reach + 1), misses):
            t = self.reference + side * distance
            if 0 <= t < len(self.grey) and misses[side] < self.settings.most_misses:
                checkpoint()
                path = known if distance == 1 or len(matrices) < 2 else matrices
                guess = known[t] if t in known else self._predict(path, t)
                found = self._locate(template, t, guess, model, distance)
                misses[side] = misses[side] + 1 if found is None else 0
                if found is not None:
                    matrices[t] = found
        return Track(region, matrices)

    def split(self, blob: np.ndarray) -> list[Track]:
        """Take a region's dominant motion, then that of what it leaves unexplained, and so on."""
        box = box_around(blob, 4)
        window = box_slices(box)
        inside, least = (
            blob[window],
            max(2 * self.settings.least_area, int(self.settings.least_part * blob.sum())),
        )
        still = Track(blob, dict(enumerate(self.excerpt.camera)))
        tracks: list[Track] = []
        costs: list[np.ndarray] = []
        remaining = blob.copy()
        for _ in range(self.settings.most_parts):
            rough = self.follow(remaining, 1, model="translation")
            core = remaining.copy()
            core[window] &= opened(self._misfit(rough, box) < 1)
            track = self.follow(core if core.sum() >= least else remaining, 2, rough)
            cost = self._misfit(track, box)
            if len(track.matrices) > 1 and self._is_new(track, tracks):
                tracks.append(track)
                costs.append(cost)
            before = remaining.sum()
            remaining[window] &= opened(remaining[window] & (cost > 1))
            if not least <= remaining.sum() <= before - least:
                break
        if len(tracks) < 2:
            return [Track(blob, tracks[0].matrices if tracks else {self.reference: np.eye(3)})]

        # A shadow's ground, or a hole in the background model, moves with the camera.
        moving = [k for k, track in enumerate(tracks) if self._is_new(track, [still])] or [0]
        owner = np.argmin([smooth(np.log1p(cost).clip(0, 2), 2.0) for cost in costs], axis=0)
        parts = []
        for k in moving:
            region = np.zeros_like(blob)
            region[window] = inside & (owner == k)
            region[window] = solid(region[window], least // 2) & inside
            others = np.min([cost for j, cost in enumerate(costs) if j != k], axis=0)
            if (region[window] & (costs[k] < 1) & (others > 2)).sum() >= least / 2:
                parts.append(Track(region, tracks[k].matrices))
        if len(parts) < 2:
            return [Track(blob, (parts[0] if parts else tracks[moving[0]]).matrices)]
        return parts

    def joined(self, parts: list[Track]) -> list[Track]:
        """Join the parts that lie close together and move as one."""
        wholes: list[Track] = []
        for part in parts:
            near = grown(part.region, 6)
            for index, whole in enumerate(wholes):
                if (near & whole.region).any() and self._gap(
                    part, whole
                ) < self.settings.distinct_speed / 4:
                    wholes[index] = Track(whole.region | part.region, whole.matrices)
                    break
            else:
                wholes.append(part)
        return wholes

    def _gap(self, track: Track, other: Track) -> float:
        """Return how much faster a track moves than another's motion would carry it."""
        gap = track.velocity(self.excerpt) - other.velocity(self.excerpt, track.centre)
        return float(np.hypot(*gap))

    def _is_new(self, track: Track, others: list[Track]) -> bool:
        return all(self._gap(track, other) > self.settings.distinct_speed for other in others)

    def _predict(self, matrices: dict[int, np.ndarray], t: int) -> np.ndarray:
        """Extend the object's path against the background in a straight line."""
        near = sorted(matrices, key=lambda known: abs(known - t))[:4]
        last, first = (
            self.excerpt.camera[k] @ np.linalg.inv(matrices[k]) for k in (near[0], near[-1])
        )
        pose = last + (last - first) * (t - near[0]) / (near[0] - near[-1] or 1)
        return np.linalg.solve(pose if np.linalg.det(pose) > 0.05 else last, self.excerpt.camera[t])

    def _first_step(self, template: Template, model: str) -> dict[int, np.ndarray]:
        """Search the frames before and after for a region, and keep the surer find."""
        best, found = self.settings.agreement, {}
        for t in (self.reference + 1, self.reference - 1):
            if 0 <= t < len(self.grey):
                frame = template.surroundings(self.grey[t], self.usable, self.excerpt.camera[t])
                starts = [template.search(frame), template.to_warp(self.excerpt.camera[t])]
                fit = template.align(frame, starts, model)
                if (agreement := template.agreement(frame, fit)) > best:
                    best, found = agreement, {t: template.to_matrix(fit.warp)}
        return {self.reference: np.eye(3), **found}

    def _locate(
        self, template: Template, t: int, guess: np.ndarray, model: str, distance: int
    ) -> np.ndarray | None:
        """Return a region's matrix in frame t, if it is found within a step of the guess."""
        frame = template.surroundings(self.grey[t], self.usable, guess)
        centre = np.reshape(template.box, (2, 2)).mean(axis=0)[None]
        expected, resting = transform(np.linalg.inv([guess, self.excerpt.camera[t]]), centre)
        leeway = self.settings.leeway + 1.2 * np.linalg.norm(expected - resting) / distance
        for least in (self.settings.agreement, self.settings.surprise_agreement):
            start = (
                template.to_warp(guess)
                if least == self.settings.agreement
                else template.search(frame)
            )
            fit = template.align(frame, [start], model)
            matrix = template.to_matrix(fit.warp)
            off = np.linalg.norm(transform(np.linalg.inv(matrix), centre) - expected)
            if off <= leeway and template.agreement(frame, fit) > least:
                return matrix
        return None

    def _misfit(self, track: Track, box: Box) -> np.ndarray:
        """Return how badly a motion explains each pixel of a box; about 1 is the limit.

        The better of the frames before and the frames after counts, since a pixel that is hidden
        on one side is seldom hidden on the other.
        """
        own = smooth(self.grey[self.reference][box_slices(box)], 0.8)
        slope = np.square(np.gradient(own)).sum(axis=0)
        allowed = smooth(slope, 1.2) * self.settings.slack**2 + (3 * self.noise) ** 2
        best = np.full(own.shape, 100, np.float32)
        for side in (1, -1):
            near = [t for k in (1, 2) if (t := self.reference + side * k) in track.matrices]
            if near:
                gaps = [smooth(self._seen(t, track.matrices[t], box), 0.8) - own for t in near]
                best = np.minimum(best, smooth(np.mean(np.square(gaps), axis=0), 1.2) / allowed)
        return best

    def _seen(self, t: int, matrix: np.ndarray, box: Box) -> np.ndarray:
        """Return frame t on a box of the reference frame."""
        positions = positions_under(np.linalg.inv(matrix), box)
        return cv2.remap(
            self.grey[t], positions, None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE
        )


def _model_for(region: np.ndarray) -> str:
    """Return the richest model that a region has enough pixels to fix."""
    area = region.sum()
    return "translation" if area < 120 else "similarity" if area < 480 else "affine"
