"""The camera's motion between two frames, by a consensus of textured blocks (section 3.4)."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from mssr_stats.criteria import FORMULAS, Statistics
from mssr_stats.frames.align.motion import (
    MODELS,
    fit_points,
    n_parameters,
    rescale,
    shift_matrix,
    transform,
)
from mssr_stats.frames.align.warp import warp
from mssr_stats.frames.io.images import to_grey
from mssr_stats.selection import winning

STILL = "still"  # the model with no parameters
MIN_SIZE = 16
_TERMINATION = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 12, 0.005)


@dataclass(frozen=True)
class BlockSettings:
    """The constants of block matching. Shares are of the votes of the blocks in view."""

    working_pixels: int = 600_000  # larger frames are reduced by a whole factor
    max_blocks: int = 200
    min_blocks: int = 4  # that must agree
    min_correlation: float = 0.6  # of a block with the place where it is found
    agreement: float = 0.5  # pixels from the consensus within which a block agrees
    good_share: float = 0.6  # with less, the search is repeated from its own result
    fair_share: float = 0.4  # with less, other ways to a match are tried too
    min_share: float = 0.15  # with less, there is no match
    min_extent: float = 0.35  # of the frame's diagonal: a smaller patch may be an object
    negligible: float = 0.02  # pixels: no block is trusted further, no less buys a parameter
    memory: float = 0.1  # weight of the latest frame in a block's record of agreement


BLOCKS = BlockSettings()


@dataclass(frozen=True)
class Match:
    """A frame's motion to a template, and the share of the votes in view that agree on it."""

    matrix: np.ndarray
    model: str
    share: float


def without_hot_pixels(grey: np.ndarray) -> np.ndarray:
    """Level the pixels that stand far out from all eight neighbours, which no lens could draw.

    Such defects of the sensor stay put when the scene moves, and can outweigh a dim scene.

    >>> without_hot_pixels(np.pad([[99.0]], 3).astype(np.float32)).max().item()
    0.0
    """
    ring = np.array([[1, 1, 1], [1, 0, 1], [1, 1, 1]], np.uint8)
    low, high = cv2.erode(grey, ring), cv2.dilate(grey, ring)
    level, spread = grey.clip(low, high), high - low
    return np.where(np.abs(grey - level) > 2 * spread + spread[::4, ::4].mean(), level, grey)


class DetailImage:
    """A frame prepared for matching: grey, band-passed, and free of its units and brightness."""

    def __init__(
        self, frame: np.ndarray, ignore: np.ndarray | None, pixels: int = BLOCKS.working_pixels
    ) -> None:
        self.factor = int(np.ceil(np.sqrt(frame.shape[0] * frame.shape[1] / pixels)))
        grey = to_grey(self._reduced(frame if frame.dtype == np.uint8 else to_grey(frame)))
        self.ignore = None if ignore is None else self._reduced(ignore.astype(np.float32)) > 0
        if self.ignore is not None and not self.ignore.all():
            grey = np.where(self.ignore, grey[~self.ignore].mean(), grey)
        grey = without_hot_pixels(grey)
        self.side = int(np.clip(min(grey.shape) // 12 * 2 + 1, 7, 15))
        detail = cv2.GaussianBlur(grey, (0, 0), 1.0) - cv2.blur(grey, (2 * self.side - 5,) * 2)
        # The floor keeps the rounding error of a flat frame from passing for texture.
        spread = max(float(np.abs(detail[::2, ::2]).mean()), 1e-5 * float(abs(grey[0, 0])), 1e-30)
        detail *= 0.2 / spread
        self.image = (128 + 127 * detail / (1 + np.abs(detail))).round().astype(np.uint8)

    def _reduced(self, image: np.ndarray) -> np.ndarray:
        if self.factor == 1:
            return image
        height, width = (max(size // self.factor, 1) for size in image.shape[:2])
        whole = image[: height * self.factor, : width * self.factor]
        return cv2.resize(whole, (width, height), interpolation=cv2.INTER_AREA)

    @cached_property
    def blocked(self) -> np.ndarray:
        """Where a block's centre would put the block off the frame or on ignored pixels."""
        reach = self.side // 2 + 1
        blocked = np.ones(self.image.shape, bool)
        blocked[reach:-reach, reach:-reach] = False
        if self.ignore is not None:
            square = np.ones((2 * reach + 3,) * 2, np.uint8)
            blocked |= cv2.dilate(self.ignore.view(np.uint8), square).view(bool)
        return blocked

    def patches(self, centres: np.ndarray, image: np.ndarray | None = None) -> np.ndarray:
        """Return the blocks at these centres, each with mean 0 and length 1."""
        down, across = np.divmod(np.arange(self.side**2, dtype=np.float32), self.side)
        x, y = (centres.T - self.side // 2).astype(np.float32)[..., None]
        image = self.image if image is None else image
        values = cv2.remap(image, x + across, y + down, cv2.INTER_LINEAR).astype(np.float32)
        values -= values.mean(axis=1, keepdims=True)
        return values / (np.linalg.norm(values, axis=1, keepdims=True) + 1e-6)


class BlockTemplate:
    """A frame's textured blocks, to be found again in later frames.

    Each block keeps a record of how often it agreed with the consensus. So a fixed overlay, a
    swaying tree, or an object that the template happened to show, soon loses its vote.
    """

    def __init__(self, view: DetailImage) -> None:
        self.view = view
        height, width = view.image.shape
        texture = cv2.cornerMinEigenVal(view.image, view.side)
        texture[view.blocked] = 0
        cell = max(view.side * 2 // 3, int(np.ceil(np.sqrt(height * width / BLOCKS.max_blocks))))
        cell = min(cell, height, width)
        rows, columns = height // cell, width // cell
        top, left = (height - rows * cell) // 2, (width - columns * cell) // 2
        cells = texture[top : top + rows * cell, left : left + columns * cell]
        cells = cells.reshape(rows, cell, columns, cell).swapaxes(1, 2).reshape(-1, cell * cell)
        row, column = np.divmod(np.arange(len(cells)), columns)
        y, x = np.divmod(cells.argmax(axis=1), cell)
        strength = cells.max(axis=1)
        textured = strength > 0.02 * np.percentile(strength, 80)
        centres = np.column_stack([left + column * cell + x, top + row * cell + y])
        self.centres = centres[textured].astype(np.float32)
        self.record = np.full(len(self.centres), 0.5)
        self.patches = view.patches(self.centres) if textured.any() else np.empty((0, 0))

    def distrust_changes(self, earlier: BlockTemplate, to_earlier: np.ndarray) -> None:
        """Start the blocks that an earlier frame does not show, as on an object, with no vote."""
        if len(self.centres):
            back = np.linalg.inv(rescale(to_earlier, 1 / self.view.factor))
            moved = warp(earlier.view.image, back, interpolation="linear")
            correlation = (self.patches * self.view.patches(self.centres, moved)).sum(axis=1)
            self.record[correlation <= BLOCKS.min_correlation] = 0

    def match(self, view: DetailImage, guess: np.ndarray, model: str) -> Match | None:
        """Return the motion from `view` to the template, or None if too few blocks agree."""
        if len(self.centres) < BLOCKS.min_blocks:
            return None
        guess = rescale(guess, 1 / view.factor)
        found = self._consensus(view, guess)
        if found is not None and found.share < BLOCKS.good_share:
            found = _better(found, self._consensus(view, found.rough))
        for start in (guess, np.eye(3)):
            if found is None or found.share < BLOCKS.fair_share:
                found = _better(found, self._consensus(view, self._shifted(view, start)))
        if found is None:
            return None
        self.record[found.in_view] += BLOCKS.memory * (found.agrees - self.record)[found.in_view]
        name, matrix = _simplest_model(found.source, found.target, found.weights, model)
        return Match(matrix if name == STILL else rescale(matrix, view.factor), name, found.share)

    def _shifted(self, view: DetailImage, guess: np.ndarray) -> np.ndarray:
        """Correct a guess by phase correlation, which reaches further than the blocks do."""
        images = warp(view.image, guess, interpolation="linear"), self.view.image
        moved, fixed = (image[::2, ::2] - np.float32(128) for image in images)  # smooth already
        window = np.sqrt(cv2.createHanningWindow(moved.shape[::-1], cv2.CV_32F).clip(0))
        shift, _ = cv2.phaseCorrelate(moved, fixed, window)
        return shift_matrix(*2 * np.nan_to_num(shift)) @ guess

    def _search(
        self, view: DetailImage, moved: np.ndarray, blocks: np.ndarray, levels: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return where these blocks lie in `moved`, and their correlations there (0 if lost)."""
        side, centres = (view.side, view.side), self.centres[blocks]
        there, status, _ = cv2.calcOpticalFlowPyrLK(
            self.view.image, moved, centres, None, None, None, side, levels, _TERMINATION
        )
        there = np.nan_to_num(there)
        return there, status[:, 0] * (self.patches[blocks] * view.patches(there, moved)).sum(axis=1)

    def _consensus(self, view: DetailImage, guess: np.ndarray) -> _Consensus | None:
        moved = warp(view.image, guess, interpolation="linear")  # OpenCV's cubic shifts edges
        there, correlation = self._search(view, moved, np.arange(len(self.centres)), levels=2)
        # At the coarse levels a large object drags the blocks beside it along, so those that
        # moved are also looked for close by.
        far = np.linalg.norm(there - self.centres, axis=1) > BLOCKS.agreement
        if (again := np.flatnonzero(far | (correlation <= BLOCKS.min_correlation))).size:
            near, fit = self._search(view, moved, again, levels=0)
            better = fit > correlation[again]
            there[again[better]], correlation[again[better]] = near[better], fit[better]
        back = np.linalg.inv(guess)
        source = transform(back, there)
        in_view = _is_free(view, transform(back, self.centres))
        usable = (correlation > BLOCKS.min_correlation) & _is_free(view, source)
        if usable.sum() < BLOCKS.min_blocks:
            return None

        source, target, votes = source[usable], self.centres[usable], self.record[usable] + 0.05
        # The variance of a block's shift goes as its noise over its signal, (1 - r) / r.
        variance = (1.01 - correlation[usable]) / correlation[usable]
        rough, weights = _robust_fit(source, target, votes, variance)
        agrees = np.zeros(len(self.centres), bool)
        gap = np.linalg.norm(transform(rough, source) - target, axis=1)
        agrees[np.flatnonzero(usable)[gap < BLOCKS.agreement]] = True
        share = self.record[agrees].sum() / (self.record[in_view | agrees].sum() + 1e-9)
        voters = self.centres[agrees & (self.record > 0)]
        if len(voters) < BLOCKS.min_blocks or share < BLOCKS.min_share:
            return None
        # A patch shows in the blocks up to about a block's side around it.
        span = np.ptp(np.percentile(voters, [5, 95], axis=0), axis=0) - view.side
        extent = np.hypot(*span.clip(0)) / np.hypot(*view.image.shape)
        if extent < BLOCKS.min_extent or not 0.25 < np.linalg.det((rough @ back)[:2, :2]) < 4:
            return None
        kept = weights > 0
        return _Consensus(source[kept], target[kept], weights[kept], rough, in_view, agrees, share)


@dataclass(frozen=True)
class _Consensus:
    source: np.ndarray
    target: np.ndarray
    weights: np.ndarray
    rough: np.ndarray
    in_view: np.ndarray
    agrees: np.ndarray
    share: float


def _better(first: _Consensus | None, second: _Consensus | None) -> _Consensus | None:
    return first if second is None or (first and first.share > second.share) else second


def _is_free(view: DetailImage, centres: np.ndarray) -> np.ndarray:
    height, width = view.image.shape
    x, y = np.clip(np.rint(np.nan_to_num(centres)), 0, [width - 1, height - 1]).astype(int).T
    return ~view.blocked[y, x]


def _robust_fit(
    source: np.ndarray, target: np.ndarray, votes: np.ndarray, variance: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the motion that most blocks agree on, and each block's weight in it.

    Pairs of blocks propose similarities, and single blocks translations. The proposal with the
    most votes starts a fit with Tukey's weights, whose scale shrinks to that of the residuals.
    """
    z, w = source @ np.array([1, 1j]), target @ np.array([1, 1j])
    first, second = np.random.default_rng(0).integers(len(z), size=(2, 96))
    apart = np.abs(z[first] - z[second]) > 8
    apart[::4] = False
    turn = np.where(apart, w[first] - w[second], 1) / np.where(apart, z[first] - z[second], 1)
    gaps = np.abs(turn[:, None] * (z - z[first, None]) - (w - w[first, None]))
    gap = gaps[np.argmin(np.minimum(gaps, BLOCKS.agreement) @ votes)]

    near = gap < 2 * BLOCKS.agreement
    for model in ("similarity", "affine", "affine", "projective"):
        unit = np.median(gap[near] / np.sqrt(variance[near]))
        sd = np.hypot(unit * np.sqrt(variance), BLOCKS.negligible)
        weights = votes / sd**2 * np.clip(1 - (gap / np.minimum(4 * sd, 2)) ** 2, 0, None) ** 2
        near = weights > 0
        supported = "similarity" if near.sum() < 3 * n_parameters(model) else model
        matrix = fit_points(supported, source, target, weights)
        gap = np.linalg.norm(transform(matrix, source) - target, axis=1)
    return matrix, weights


def _simplest_model(
    source: np.ndarray, target: np.ndarray, weights: np.ndarray, model: str
) -> tuple[str, np.ndarray]:
    """Fit `model`, or for "auto" the model with the least SBC of the blocks' shifts."""
    if model != "auto":
        return model, fit_points(model, source, target, weights)
    share = weights / weights.sum()
    n_values = 1 / (share**2).sum()  # two shifts a block, but neighbours overlap and err alike
    names = [m for m in MODELS if m == "translation" or n_parameters(m) <= n_values]
    matrices = [np.eye(3), *(fit_points(name, source, target, weights) for name in names)]
    squares = ((transform(matrices, source) - target) ** 2).sum(axis=2) @ share
    loglik = -n_values / 2 * np.log(squares + (2 * BLOCKS.negligible) ** 2)
    counts = np.array([0, *map(n_parameters, names)])
    best = int(winning(FORMULAS["SBC"](Statistics(loglik, counts, n_values)), counts))
    return [STILL, *names][best], matrices[best]
