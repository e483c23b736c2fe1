"""Align one frame to a template by least squares on spline pyramids (Thévenaz et al., 1998).

The template's gradient gives the derivatives, so they are computed once for all frames, and each
step is undone on the frame's side. Steps are damped as in Levenberg-Marquardt. The loss is
Cauchy's, so that things which move on their own do not pull, and a gain and an offset absorb
changes of exposure.
"""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from mssr_stats.frames.align import motion, spline
from mssr_stats.frames.io.regions import Box, box_slices


@dataclass(frozen=True)
class PyramidSettings:
    """The constants of registration on pyramids."""

    smoothing: float = 0.9  # sd in pixels: aliased detail does not move with the scene
    max_points: int = 12_000  # pixels compared at full size; smaller levels take a quarter
    points_per_parameter: int = 25  # that a level needs before it fits a richer model
    coarsest: int = 12  # pixels across the region at the top of the pyramid
    convincing: float = 0.75  # correlation of fine detail that needs no second start
    cauchy: float = 3.5  # the loss's scale in median absolute residuals: 95% efficient
    iterations: int = 30  # at most, at each level
    precision: float = 0.02  # pixels: a smaller step at full size ends the search
    near_tie: float = 1.1  # ratio of two losses within which the earlier start is kept

    @property
    def correlated_pixels(self) -> float:
        """The number of smoothed pixels that count as one observation."""
        return 4 * np.pi * self.smoothing**2


PYRAMIDS = PyramidSettings()


@dataclass(frozen=True)
class _Level:
    """The informative pixels of one level of the template's pyramid."""

    points: np.ndarray  # (n, 2), in full-size pixels from the template's centre
    values: np.ndarray  # (n,)
    slopes: np.ndarray  # (n, 2), per full-size pixel
    designs: dict[str, np.ndarray]

    def design(self, model: str) -> np.ndarray:
        """Return the derivative of the values by the motion, the gain and the offset."""
        if model not in self.designs:
            moves = motion.jacobian(model, np.zeros(motion.n_parameters(model)), self.points)
            change = np.einsum("na,nap->np", self.slopes, moves)
            self.designs[model] = np.column_stack([change, self.values, np.ones(len(change))])
        return self.designs[model]


class Pyramid:
    """Ever smaller, smoothed copies of a window of a frame, and of its usable pixels."""

    def __init__(self, image: np.ndarray, usable: np.ndarray | None, box: Box, depth: int) -> None:
        self.origin = np.array(box[:2], float)
        level: np.ndarray = np.ascontiguousarray(image[box_slices(box)], np.float32)
        share: np.ndarray | None = None
        if usable is not None:
            share = usable[box_slices(box)].astype(np.float32)
        self.images: list[np.ndarray] = []
        self.usable: list[np.ndarray | None] = []
        for _ in range(depth):
            self.images.append(smooth(level, PYRAMIDS.smoothing))
            self.usable.append(None if share is None else share > 0.5)
            level = cv2.pyrDown(level)
            share = None if share is None else cv2.pyrDown(share)
        self.splines = [spline.coefficients(image) for image in self.images]

    @cached_property
    def detail(self) -> np.ndarray:
        """The spline of the full-size level's fine detail."""
        return spline.coefficients(detail(self.images[0]))

    def locate(self, level: int, warp: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Return where, on a level, a warp into the whole frame takes some points."""
        size = 0.5**level
        return _moved(np.diag([size, size, 1]) @ motion.shift_matrix(*-self.origin) @ warp, points)

    def read(
        self, level: int, warp: np.ndarray, points: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the values at warped points, and which of them can be used."""
        where = self.locate(level, warp, points)
        shape, usable = self.images[level].shape, self.usable[level]
        valid = spline.within(where, shape, border=_border(shape))
        if usable is not None:
            x, y = np.rint(where[valid]).astype(int).T
            valid[valid] = usable[y.clip(0, shape[0] - 1), x.clip(0, shape[1] - 1)]
        return spline.sample(self.splines[level], where), valid


@dataclass(frozen=True)
class Fit:
    """A warp from the template's centred coordinates to a frame, and how well it fits."""

    warp: np.ndarray
    residuals: np.ndarray
    valid: np.ndarray
    exposure: np.ndarray  # gain and offset

    @cached_property
    def scale(self) -> float:
        """The residual at which a pixel's weight is halved."""
        return max(PYRAMIDS.cauchy * _median(np.abs(self.residuals[self.valid])), 1e-3)

    def weights(self, scale: float) -> np.ndarray:
        """Return the weights that turn Cauchy's loss into least squares."""
        return self.valid / (1 + (self.residuals / scale) ** 2)

    def loss(self, scale: float) -> float:
        """Return the mean loss over the overlap, or infinity if hardly any is left."""
        if self.valid.sum() < max(0.1 * len(self.valid), 6):
            return np.inf
        return float(np.log1p((self.residuals[self.valid] / scale) ** 2).mean())


class Template:
    """A region of the reference frame, scaled to about unit variance, to align others to."""

    def __init__(self, image: np.ndarray, mask: np.ndarray | None) -> None:
        height, width = self.shape = image.shape
        x, y, w, h = (0, 0, width, height) if mask is None else cv2.boundingRect(mask.view("u1"))
        self.box: Box = (x, y, x + w, y + h)
        self.to_centre = motion.shift_matrix(-x - (w - 1) / 2, -y - (h - 1) / 2)
        self.corners = motion.transform(self.to_centre, np.add(motion.corners((h, w)), (x, y)))
        self.depth = 1 + max(int(np.log2(min(w, h) / PYRAMIDS.coarsest)), 0)
        self.pyramid = Pyramid(image, mask, self.around(np.eye(3), 2**self.depth + 4), self.depth)
        self.levels = [self._level(level) for level in range(self.depth)]

    def surroundings(
        self, image: np.ndarray, usable: np.ndarray | None, near: np.ndarray
    ) -> Pyramid:
        """Return the pyramid of the part of a frame where the region may be, given a guess."""
        x0, y0, x1, y1 = self.box
        return Pyramid(image, usable, self.around(near, max(x1 - x0, y1 - y0, 32)), self.depth)

    def to_warp(self, matrix: np.ndarray) -> np.ndarray:
        """Convert a frame's matrix to the reference into a warp."""
        return np.linalg.inv(self.to_centre @ matrix)

    def to_matrix(self, warp: np.ndarray) -> np.ndarray:
        """Convert a warp into the frame's matrix to the reference."""
        matrix = np.linalg.inv(warp @ self.to_centre)
        return matrix / matrix[2, 2]

    def search(self, frame: Pyramid) -> np.ndarray:
        """Return the whole-pixel shift, as a warp, at which the region correlates best."""
        level = max(self.depth - 2, 0)
        image, usable = self.pyramid.images[level], self.pyramid.usable[level]
        if usable is None or usable.mean() > 0.6:  # of a whole frame, only the middle stays in view
            x, y = image.shape[1] // 4, image.shape[0] // 4
            w, h = image.shape[1] - 2 * x, image.shape[0] - 2 * y
        else:
            x, y, w, h = cv2.boundingRect(usable.view("u1"))
        window, target = np.s_[y : y + h, x : x + w], frame.images[level]
        if not 0 < h <= target.shape[0] or not 0 < w <= target.shape[1]:
            return self.to_warp(np.eye(3))
        mask = None if usable is None else usable[window].astype(np.float32)
        match = cv2.matchTemplate(target, image[window], cv2.TM_CCOEFF_NORMED, mask=mask)
        match[~(np.abs(match) <= 1.001)] = -1  # a flat patch divides by zero
        row, column = np.unravel_index(match.argmax(), match.shape)
        shift = frame.origin - self.pyramid.origin + 2**level * np.array([column - x, row - y])
        return self.to_warp(motion.shift_matrix(*-shift))

    def align(self, frame: Pyramid, starts: list[np.ndarray], model: str) -> Fit:
        """Descend the pyramid from the best of the starting warps."""
        judge = max(self.depth - 2, 0)
        distinct: list[np.ndarray] = []
        for start in starts:
            if all(self._distance(start, other) > 2**judge for other in distinct):
                distinct.append(start)
        fit = _best([self._descend(frame, s, model, range(judge, self.depth)) for s in distinct])
        if judge:
            fit = self._descend(frame, fit.warp, model, range(judge))
        if self.depth > 1 and self.agreement(frame, fit) < PYRAMIDS.convincing:
            # A fine, repeating pattern leaves the small copies nothing true to go by.
            shifted = [self._descend(frame, s, "translation", range(2)).warp for s in distinct]
            fit = _best([fit, *(self._minimise(frame, warp, model, 0) for warp in shifted)])
        return fit

    def polish(self, frame: Pyramid, warp: np.ndarray, model: str) -> Fit:
        """Fit a model at full size, from its nearest member to a warp that is nearly right."""
        nearest = motion.to_matrix(model, motion.to_parameters(model, warp))
        return self._minimise(frame, nearest, model, 0)

    def evaluate(self, frame: Pyramid, warp: np.ndarray, level: int = 0) -> Fit:
        """Compare the template with the frame under a warp, at the best offset."""
        reference = self.levels[level].values
        values, valid = frame.read(level, warp, self.levels[level].points)
        offset = _median((values - reference)[valid])
        return Fit(warp, values - reference - offset, valid, np.array([1.0, offset]))

    def covariance(self, fit: Fit, model: str) -> np.ndarray:
        """Return the covariance of a step's parameters: a sandwich over blocks of pixels.

        Smoothing and aliasing correlate neighbouring residuals, so whole blocks are the units.
        """
        level, scale, count = self.levels[0], fit.scale, motion.n_parameters(model)
        design, weights = level.design(model), fit.weights(scale)
        curvature = weights * (2 * weights - 1)  # the loss's second derivative
        bread = _inverse(design.T @ (design * curvature.clip(0)[:, None]))
        side = np.clip(np.sqrt(len(weights)) / 6, 3, 16)
        cells = np.floor(level.points / side) @ (1, 2**20)
        blocks = np.unique(cells, return_inverse=True)[1]
        scores = np.stack([np.bincount(blocks, x * weights * fit.residuals) for x in design.T])
        freedom = scores.shape[1] / max(scores.shape[1] - len(scores), 1)
        return freedom * (bread @ scores @ scores.T @ bread)[:count, :count]

    def agreement(self, frame: Pyramid, fit: Fit) -> float:
        """Return the robust correlation of fine detail, which unrelated pictures do not share."""
        if not np.isfinite(fit.loss(1.0)):
            return 0.0
        points = self.levels[0].points[fit.valid]
        first, second = (
            spline.sample(pyramid.detail, pyramid.locate(0, warp, points))
            for pyramid, warp in ((self.pyramid, self.to_warp(np.eye(3))), (frame, fit.warp))
        )
        return sign_agreement(first, second)

    def has_registered(self, frame: Pyramid, fit: Fit) -> bool:
        """Say whether a fit agrees more than an unrelated picture of this size can be made to."""
        by_chance = 0.2 + 7 / np.sqrt(fit.valid.sum() + 1)
        return bool(self.agreement(frame, fit) > min(by_chance, PYRAMIDS.convincing))

    def _descend(self, frame: Pyramid, warp: np.ndarray, model: str, levels: range) -> Fit:
        """Refine from coarse to fine, with no more parameters at a level than it can fix."""
        for level in reversed(levels):
            affordable = len(self.levels[level].values) / PYRAMIDS.points_per_parameter
            simpler = motion.MODELS[: motion.MODELS.index(model) + 1]
            usable = [m for m in simpler if motion.n_parameters(m) <= affordable] or simpler[:1]
            fit = self._minimise(frame, warp, usable[-1] if level else model, level)
            warp = fit.warp
        return fit

    def _minimise(self, frame: Pyramid, warp: np.ndarray, model: str, level: int) -> Fit:
        """Run Levenberg-Marquardt at one level."""
        pixels, damping = self.levels[level], 1e-4
        design, fit = pixels.design(model), self.evaluate(frame, warp, level)
        for _ in range(PYRAMIDS.iterations):
            scale = fit.scale
            weighted = design.T * fit.weights(scale)
            normal = weighted @ design
            step = _inverse(normal, damping) @ (weighted @ fit.residuals)
            exposure = fit.exposure + step[-2:]
            exposure[0] = np.clip(exposure[0], 0.5, 2.0)  # a gain of zero would fit any picture
            undo = motion.to_matrix(model, step[:-2] / exposure[0])
            warp = fit.warp @ np.linalg.inv(undo + 1e-12 * np.eye(3))
            if self._distance(warp, fit.warp) < (0.05 * 2**level if level else PYRAMIDS.precision):
                # Over so small a step the residuals change linearly.
                return Fit(warp, fit.residuals - design @ step, fit.valid, exposure)
            values, valid = frame.read(level, warp, pixels.points)
            trial = Fit(warp, values - exposure[0] * pixels.values - exposure[1], valid, exposure)
            if trial.loss(scale) < fit.loss(scale) * (1 + 1e-3) and self._plausible(warp):
                fit, damping = trial, damping / 10
            else:
                damping = max(10 * damping, 0.1)
            if damping > 100:
                break
        return fit

    def _plausible(self, warp: np.ndarray) -> bool:
        """Say whether a warp leaves the region unmirrored, and within a factor of 4 in size."""
        depth = self.corners @ warp[2, :2] / warp[2, 2] + 1
        area = np.linalg.det(warp / warp[2, 2]) / depth**3
        return bool(np.all((depth > 0) & (area > 1 / 16) & (area < 16)))

    def _distance(self, first: np.ndarray, second: np.ndarray) -> float:
        gap = motion.transform(first, self.corners) - motion.transform(second, self.corners)
        return float(np.abs(gap).max())

    def around(self, matrix: np.ndarray, margin: int) -> Box:
        """Return the box of a frame that holds the region and a margin, and is never empty."""
        corners, size = motion.transform(self.to_warp(matrix), self.corners), self.shape[::-1]
        low = np.clip(corners.min(axis=0) - margin, 0, np.subtract(size, 1)).astype(int)
        high = np.clip(corners.max(axis=0) + margin + 1, low + 1, size).astype(int)
        return low[0], low[1], high[0], high[1]

    def _level(self, level: int) -> _Level:
        """Keep an even spread of the pixels that have some slope."""
        image, usable = self.pyramid.images[level], self.pyramid.usable[level]
        grid = spline.pixel_grid(image.shape)
        keep = spline.within(grid, image.shape, border=_border(image.shape))
        where = grid[keep if usable is None else keep & usable]
        where = _thinned(where, 4 * PYRAMIDS.max_points)
        values, *slopes = spline.sample_with_gradient(self.pyramid.splines[level], where)
        steepness = np.hypot(*slopes)
        steep = np.flatnonzero(steepness >= 0.25 * steepness.sum() / max(len(where), 1))
        chosen = _thinned(steep, PYRAMIDS.max_points // (4 if level else 1))
        points = motion.transform(self.to_centre, where[chosen] * 2**level + self.pyramid.origin)
        return _Level(points, values[chosen], np.transpose(slopes)[chosen] / 2**level, {})


def smooth(image: np.ndarray, sigma: float) -> np.ndarray:
    """Blur an image with a Gaussian, mirroring its edges."""
    return cv2.GaussianBlur(image, (0, 0), sigma, borderType=cv2.BORDER_REFLECT)


def detail(image: np.ndarray) -> np.ndarray:
    """Return what a blur of two pixels takes out of an image."""
    return image - smooth(image, 2.0)


def sign_agreement(first: np.ndarray, second: np.ndarray) -> float:
    """Return a correlation of two details, from -1 to 1, that no few pixels can dominate."""
    weights = np.sqrt(np.minimum(np.abs(first), np.abs(second)).clip(1e-5) - np.float32(1e-5))
    return float(weights @ np.sign(first * second) / (weights.sum() + 1e-3))


def _median(values: np.ndarray) -> float:
    """Return the median of an even sample of the values, or 0 if there are none."""
    sample = values[:: 1 + len(values) // 1500]
    return float(np.partition(sample, len(sample) // 2)[len(sample) // 2]) if len(sample) else 0.0


def _moved(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Transform many points, with the long axis innermost, where NumPy is quick."""
    moved = matrix[:, :2] @ points.T + matrix[:, 2:]
    return (moved[:2] / moved[2]).T


def _best(fits: list[Fit]) -> Fit:
    """Return the fit with the least loss. An earlier one wins a near tie."""
    scale = min(fit.scale for fit in fits)
    losses = np.array([fit.loss(scale) for fit in fits])
    return fits[int(np.argmax(losses <= PYRAMIDS.near_tie * losses.min()))]


def _border(shape: tuple[int, ...]) -> float:
    """Return the rim of an image in which smoothing has mixed in its mirror image."""
    return min(2.0, min(shape) / 8)


def _thinned(items: np.ndarray, most: int) -> np.ndarray:
    """Keep about `most` items, spread evenly by the golden ratio, so that they form no columns."""
    if len(items) <= most:
        return items
    return items[np.arange(len(items)) * (np.sqrt(5) - 1) / 2 % 1 < most / len(items)]


def _inverse(normal: np.ndarray, damping: float = 0.0) -> np.ndarray:
    """Invert normal equations in any units. An undetermined direction gets a huge variance."""
    size = np.sqrt(np.diag(normal)) + 1e-4
    scaled = normal / np.outer(size, size) + (damping + 1e-9) * np.eye(len(size))
    return np.linalg.inv(scaled) / np.outer(size, size)
