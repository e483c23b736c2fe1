"""Give the regions of consecutive masks steady identities.

Each object is expected where its velocity takes it, and regions are assigned to objects by the
Hungarian method. Objects that run into one region keep their own sizes and velocities until they
part, and are then told apart by their colours too. A region becomes an object only once it has
lasted and travelled, so specks never do.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import cv2
import numpy as np
from scipy.optimize import linear_sum_assignment

from mssr_stats.frames.align.motion import transform
from mssr_stats.video.tracking.looks import Looks, unlikeness

PARTED = 0.7  # share of its area in the last frame, under which an object has lost a part
_MOST_REGIONS = 500  # of one frame, the largest first
_LOOK_PERIOD = 3  # frames from one look at an object to the next
_OUTWARDS = np.array([-1, -1, 1, 1])  # from a box's four edges


@dataclass(frozen=True)
class TrackSettings:
    """The constants of `track`. An object's size is the longer side of its box."""

    min_frames: int = 5  # in which a region must be seen by itself to be an object
    max_gap: int = 25  # frames for which an object may be hidden and keep its number
    travel: float = 0.5  # share of its box's shorter side that it must move, from 2 to 10 pixels
    reach: float = 0.75  # sizes from where it is expected, within which it is looked for
    first_reach: float = 3.0  # the same, while its velocity is unknown
    inside: float = 0.5  # share of a box that must lie in another to be part of it
    piece_gap: float = 0.25  # sizes between two regions that may be pieces of one object
    minor: float = 0.25  # share of a neighbour's area below which a region is a scrap of it
    shrinking: float = 0.1  # share of a lost part of its box that an object gives up in a frame
    agility: float = 0.3  # weight of the latest move in the velocity
    looks: float = 2.0  # cost of a region whose colours are quite unlike the object's
    doubt: float = 10.0  # frames out of sight, after which an object's place counts half


class Sighting(NamedTuple):
    """An object in one frame. `move` is its displacement a frame against the ground."""

    position: int
    centre: np.ndarray
    box: np.ndarray
    area: float
    move: np.ndarray
    overlapping: bool


@dataclass(eq=False)
class Trail:
    """The sightings of one region. It gets a `number` once it has proved to be an object."""

    box: np.ndarray  # (x0, y0, x1, y1): where it was last seen, or where it is now expected
    centre: np.ndarray = field(default_factory=lambda: np.zeros(2))  # likewise
    sightings: list[Sighting] = field(default_factory=list)
    velocity: np.ndarray = field(default_factory=lambda: np.zeros(2))
    travelled: np.ndarray = field(default_factory=lambda: np.zeros(2))
    look: np.ndarray | None = None  # its colours, when it was by itself
    group: np.ndarray | None = None  # the box of the region that it shared in the last frame
    grouped: int = 0  # frames since it was last by itself
    area: float = 0.0  # the most pixels that it has lately had by itself
    number: int | None = None
    alone: int = 0  # frames in which it was a region by itself
    missed: int = 0  # frames since it last showed
    carried: int = 0  # frames in a row for which it has moved as one with another object


class Linker:
    """Follows the regions of masks of one `shape`, frame by frame."""

    def __init__(self, shape: tuple[int, ...], settings: TrackSettings) -> None:
        self.settings, self.frame = settings, np.array([0, 0, shape[1], shape[0]])
        self.active: list[Trail] = []
        self.position, self.count = -1, 0

    def update(
        self, mask: np.ndarray, step: np.ndarray | None, looks: Looks
    ) -> list[tuple[Trail, Sighting]]:
        """Take the next mask, and return what it shows.

        `step` is the camera's motion from the frame before, or None after a cut.
        """
        self.position += 1
        self._predict(step)
        boxes, areas, centres = self._joined(*_regions(mask))
        owners = self._assign(boxes, looks)
        guests = self._guests(boxes, areas, owners)
        pieces = self._pieces(boxes, owners, guests)
        for region in np.setdiff1d(
            np.arange(len(boxes)), [j for parts in pieces.values() for j in parts]
        ):
            trail = Trail(boxes[region].copy())
            self.active.append(trail)
            owners[region], pieces[region] = trail, [region]
        for region, parts in pieces.items():
            box = np.r_[boxes[parts, :2].min(axis=0), boxes[parts, 2:].max(axis=0)]
            group = [owners[region], *guests.get(region, [])]
            if len(group) > 1:
                group.sort(key=lambda trail: -_area(trail.box))
                self._share(group, box, mask)
                if _area(group[1].box) >= self.settings.minor * _area(group[0].box):
                    continue
                group[0].sightings.pop()  # so small a guest hardly changes the region
            centre = areas[parts] @ centres[parts] / areas[parts].sum()
            self._see(group[0], box, areas[parts].sum(), centre)
            if group[0].alone % _LOOK_PERIOD == 2:
                look = looks.of(box)
                group[0].look = (
                    look
                    if group[0].look is None
                    else np.sqrt(0.7 * group[0].look ** 2 + 0.3 * look**2)
                )
        seen = [t for t in self.active if t.sightings[-1].position == self.position]
        for trail in seen:
            trail.missed = 0
            if trail.number is None:
                self._confirm(trail)
        return [(trail, trail.sightings[-1]) for trail in seen]

    def _predict(self, step: np.ndarray | None) -> None:
        """Move each trail on, and drop those that have left the view or been hidden too long."""
        if step is None:
            self.active = []
            return
        for trail in self.active:
            points = transform(step, [*trail.box.reshape(2, 2), trail.centre]) + trail.velocity
            trail.box, trail.centre = points[:2].ravel(), points[2]
            trail.missed += 1
        self.active = [
            trail
            for trail in self.active
            if trail.missed <= 1 + min(self.settings.max_gap, 2 * trail.alone - 1)
            and _area(_common(trail.box, self.frame + _OUTWARDS)) > 0
        ]

    def _joined(
        self, boxes: np.ndarray, areas: np.ndarray, centres: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Join each scrap to the much larger region beside it, unless an object is due there."""
        settings, kept = self.settings, np.ones(len(boxes), bool)
        known = np.array([t.box for t in self.active if t.alone >= 3]).reshape(-1, 1, 4)
        due = _overlap(known, boxes).max(axis=0, initial=0) > 0.3
        gaps = _gap(boxes[:, None], boxes) / _size(boxes)
        gaps[(areas[:, None] >= settings.minor * areas) | due[:, None]] = np.inf
        for scrap in np.flatnonzero((gaps < settings.piece_gap / 2).any(axis=1))[::-1]:
            pair = [scrap, host := gaps[scrap].argmin()]
            boxes[host] = *boxes[pair, :2].min(axis=0), *boxes[pair, 2:].max(axis=0)
            centres[host] = areas[pair] @ centres[pair] / areas[pair].sum()
            areas[host], kept[scrap] = areas[pair].sum(), False
        return boxes[kept], areas[kept], centres[kept]

    def _assign(self, boxes: np.ndarray, looks: Looks) -> dict[int, Trail]:
        """Return the trail that each region continues, if any."""
        if not (self.active and len(boxes)):
            return {}
        whole = np.array([trail.box for trail in self.active])[:, None]
        expected, settings = _common(whole, self.frame), self.settings
        shared = _area(_common(expected, boxes))
        distance = np.linalg.norm(_centre(expected) - _centre(boxes), axis=2) / _size(whole)
        new = np.array([len(trail.sightings) == 1 for trail in self.active])[:, None]
        near = distance < np.where(new, settings.first_reach, settings.reach)
        emerging = np.array([trail.missed > 1 for trail in self.active])[:, None]
        growth = _area(boxes) / (_area(whole) + 1)
        near &= (growth < 1 / settings.minor) & ((growth > settings.minor) | emerging)
        # A region goes to an object in view before one that was hidden, or is not yet proved.
        doubt = [0.2 * (t.missed > 1) + 0.3 * (t.number is None) for t in self.active]
        costs = (
            1 - _overlap(expected, boxes) + 0.3 * np.minimum(distance, 3) + np.array(doubt)[:, None]
        )
        allowed = near | (shared > 0.3 * np.minimum(_area(expected), _area(boxes)))
        covered = (shared > settings.inside * _area(expected)).any(axis=1, keepdims=True)
        allowed &= ~covered | (_area(boxes) > settings.minor * _area(expected))
        known = [
            (i, trail.look, trail.group)
            for i, trail in enumerate(self.active)
            if trail.look is not None and (trail.grouped or trail.missed > 1)
        ]
        for i, _, group in known:  # it may come out anywhere from its group
            if group is not None:
                allowed[i] |= (_area(_common(group, boxes)) > settings.inside * _area(boxes)) & (
                    growth[i] > settings.minor
                )
        if known and (regions := np.flatnonzero(allowed[[i for i, *_ in known]].any(axis=0))).size:
            seen = np.array([looks.of(box) for box in boxes[regions]])
            for i, look, _ in known:
                trust = 1 / (1 + self.active[i].grouped / settings.doubt)
                unlike = settings.looks * (unlikeness(look, seen) - 0.3)
                costs[i, regions] = trust * costs[i, regions] + (1 - trust) * 0.5 + unlike
        rows, columns = linear_sum_assignment(np.where(allowed, costs, 3.0))
        return {j: self.active[i] for i, j in zip(rows, columns, strict=True) if allowed[i, j]}

    def _guests(
        self, boxes: np.ndarray, areas: np.ndarray, owners: dict[int, Trail]
    ) -> dict[int, list[Trail]]:
        """Return the trails that have run into each region, besides its owner."""
        guests: dict[int, list[Trail]] = {}
        taken = list(owners)
        for trail in self.active:
            if (
                trail in owners.values()
                or trail.alone < 2
                or trail.missed > self.settings.doubt
                or not taken
            ):
                continue
            expected = _common(trail.box, self.frame)
            shares = _area(_common(expected, boxes[taken])) / (_area(expected) + 1e-9)
            region = taken[shares.argmax()]
            speeds = [
                np.hypot(*v) for v in (trail.velocity - owners[region].velocity, trail.velocity)
            ]
            # Two that keep moving as one are pieces of one object. Two that stand may part again.
            # If the region is no larger than one of them, the other is soon given up.
            standing = trail.number and speeds[1] < 0.02 * _size(trail.box)
            if speeds[0] < max(0.3, 0.2 * speeds[1]) and not standing:
                roomy = areas[region] > 1.2 * max(trail.area, owners[region].area)
                trail.carried += 1 if roomy else 10
                if not roomy and trail.carried > 2 * self.settings.max_gap:
                    while trail.sightings[-1].overlapping:  # it was not there
                        trail.sightings.pop()
            patience = 2 * self.settings.max_gap if trail.number else 0
            least = 1e-9 if trail.grouped else self.settings.inside
            if shares.max() >= least and trail.carried <= patience:
                guests.setdefault(region, []).append(trail)
        return guests

    def _pieces(
        self, boxes: np.ndarray, owners: dict[int, Trail], guests: dict[int, list[Trail]]
    ) -> dict[int, list[int]]:
        """Return each assigned region with the others that are pieces of its object."""
        pieces = {region: [region] for region in owners}
        taken = list(owners)
        expected = np.array([owners[region].box for region in taken]).reshape(-1, 4)
        for region in np.setdiff1d(np.arange(len(boxes)), taken) if taken else ():
            shares = _area(_common(expected, boxes[region])) / _area(boxes[region])
            shares[
                _gap(boxes[taken], boxes[region]) > self.settings.piece_gap * _size(expected)
            ] = 0
            if shares.max() >= self.settings.inside:
                pieces[taken[shares.argmax()]].append(region)
        return pieces

    def _see(self, trail: Trail, box: np.ndarray, area: float, centre: np.ndarray) -> None:
        """Continue a trail with a region of its own."""
        move, extent = np.full(2, np.nan), box
        if trail.sightings:
            error = self._surprise(trail, box, area, centre)
            move = trail.velocity + error / max(trail.missed, 1)
            if self._is_replaced(trail, box, move):
                self.active[self.active.index(trail)] = trail = Trail(box)
            else:
                trail.travelled += move * trail.missed
                rate = max(self.settings.agility, 1 / len(trail.sightings))
                trail.velocity += rate * (move - trail.velocity)
                # An object that seems to shrink may be passing behind something.
                hidden = (trail.box + np.tile(error, 2) - box) * _OUTWARDS
                extent = box + (1 - self.settings.shrinking) * hidden.clip(0) * _OUTWARDS
        trail.box, trail.centre, trail.alone, trail.carried = extent, centre, trail.alone + 1, 0
        trail.group, trail.grouped, trail.area = None, 0, max(area, 0.95 * trail.area)
        trail.sightings.append(Sighting(self.position, centre, box, area, move, False))

    def _surprise(
        self, trail: Trail, box: np.ndarray, area: float, centre: np.ndarray
    ) -> np.ndarray:
        """Return how far a trail's object is from where it was expected."""
        last = trail.sightings[-1]
        cut_off = (box == self.frame) | (last.box == self.frame)
        errors = (box - trail.box).reshape(2, 2)
        whole = np.abs(errors[1] - errors[0]).max() < 1.5
        if whole and not (cut_off.any() or last.overlapping) and abs(area / last.area - 1) < 0.05:
            return centre - trail.centre
        if area < PARTED * last.area and not (
            cut_off.any() or last.overlapping or trail.missed > 1
        ):
            return np.zeros(2)  # a part has left it, which is no motion
        # An edge of the frame says nothing of motion. Of two edges that disagree, the one nearer
        # to where it was expected is believed.
        cut_off = cut_off.reshape(2, 2)
        errors = np.where(cut_off, (errors * ~cut_off)[::-1], errors)
        if len(trail.sightings) < 3:
            return errors.mean(axis=0)
        return np.maximum(np.minimum(*errors), np.minimum(np.maximum(*errors), 0))

    def _is_replaced(self, trail: Trail, box: np.ndarray, move: np.ndarray) -> bool:
        """Say whether a trail that was leaving the view has met one that is coming in."""
        outwards = (box[2:] == self.frame[2:]).astype(int) - (box[:2] == 0)
        if len(trail.sightings) < self.settings.min_frames or not outwards.any():
            return False
        before = np.median([each.move for each in trail.sightings[-4:]], axis=0) * outwards
        return bool(np.any((before >= 2) & (move * outwards <= -0.3 * before)))

    def _share(self, group: list[Trail], box: np.ndarray, mask: np.ndarray) -> None:
        """Continue trails that share a region. Each of its edges steers the one nearest to it."""
        errors = box - np.array([trail.box for trail in group])
        steers = np.abs(errors) == np.abs(errors).min(axis=0)
        beyond = errors * _OUTWARDS < 0  # no object can stick out of its region
        steers = (steers | beyond) & (box != self.frame)
        for trail, error, own in zip(group, errors, steers, strict=True):
            limit = 1 + 0.3 * np.hypot(*trail.velocity)
            error = (error * own).clip(-limit, limit).reshape(2, 2)
            shift = error.sum(axis=0) / np.maximum(own.reshape(2, 2).sum(axis=0), 1)
            trail.box = trail.box + np.where(own, error.ravel(), np.tile(shift, 2))
            # One that has stopped or turned would coast out of the region, and is put back.
            out = ((trail.box - box) * _OUTWARDS).clip(0) * (box != self.frame)
            back = out[:2] - out[2:]
            back[(out[:2] > 0) & (out[2:] > 0)] = 0
            trail.box, shift = trail.box + np.tile(back, 2), shift + back
            trail.group, trail.grouped = box, trail.grouped + 1
            trail.centre = _centre(trail.box) - 0.5
            move = trail.velocity + shift
            trail.velocity += self.settings.agility * (shift / 3 + back)
            trail.travelled += move
            x0, y0, x1, y1 = shown = np.rint(_common(trail.box, self.frame)).astype(int)
            area = float(np.count_nonzero(mask[y0:y1, x0:x1]))
            sighting = Sighting(self.position, _centre(shown) - 0.5, shown, area, move, True)
            trail.sightings.append(sighting)

    def _confirm(self, trail: Trail) -> None:
        """Number a trail if it has lasted and travelled."""
        settings, sides = self.settings, trail.box[2:] - trail.box[:2]
        far = np.hypot(*trail.travelled) >= np.clip(settings.travel * sides.min(), 2, 10)
        if trail.alone >= settings.min_frames and far:
            trail.number = self.count = self.count + 1


def _regions(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the boxes, areas and centroids of a mask's connected regions, the largest first."""
    x, y, width, height = cv2.boundingRect(mask.view(np.uint8))
    part = mask[y : y + max(height, 1), x : x + max(width, 1)].astype(np.uint8)
    _, _, statistics, centres = cv2.connectedComponentsWithStats(part)
    order = 1 + np.argsort(-statistics[1:, 4], stable=True)[:_MOST_REGIONS]
    corners = statistics[order, :2] + np.array([x, y], float)
    boxes = np.hstack([corners, corners + statistics[order, 2:4]])
    return boxes, statistics[order, 4].astype(float), centres[order] + np.array([x, y])


def _common(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    low = np.maximum(first[..., :2], second[..., :2])
    return np.concatenate([low, np.minimum(first[..., 2:], second[..., 2:]).clip(low)], axis=-1)


def _overlap(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    shared = _area(_common(first, second))
    return shared / (_area(first) + _area(second) - shared)


def _gap(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    apart = np.maximum(first[..., :2] - second[..., 2:], second[..., :2] - first[..., 2:])
    return apart.max(axis=-1)


def _area(box: np.ndarray) -> np.ndarray:
    return (box[..., 2] - box[..., 0]) * (box[..., 3] - box[..., 1])


def _size(box: np.ndarray) -> np.ndarray:
    return np.maximum((box[..., 2:] - box[..., :2]).max(axis=-1), 1)


def _centre(box: np.ndarray) -> np.ndarray:
    return (box[..., :2] + box[..., 2:]) / 2
