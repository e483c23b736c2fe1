"""A checked, registered burst, from which each tile's observations are cut."""

from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np

from mssr_stats.frames.align import motion as models
from mssr_stats.frames.align import spline
from mssr_stats.frames.align.registration import Registration
from mssr_stats.frames.io.regions import Box, box_slices
from mssr_stats.superres.imaging.observations import Observations
from mssr_stats.superres.imaging.repeats import fresh_pixels
from mssr_stats.superres.imaging.tiles import Tile, overlap, relative

_BEYOND = 8  # coarse pixels around the box within which observations are used
# Brightness and two colour differences. The rows are orthonormal, so white noise stays white.
OPPONENT = np.array([[1, 1, 1], [1, 0, -1], [1, -2, 1]]) / np.sqrt([[3], [2], [6]])
# The channels that codecs store (BT.601), scaled so that grey has the same brightness as above.
_CODED = np.sqrt(3) * np.array(
    [[0.299, 0.587, 0.114], [-0.169, -0.331, 0.5], [0.5, -0.419, -0.081]]
)


@dataclass(frozen=True)
class Standardisation:
    """The map between the input's values and the standardised channels that methods work on."""

    centre: np.ndarray  # of each input channel
    spread: float
    basis: np.ndarray  # (channels, input channels); one row for grey stored as colour

    @classmethod
    def of(cls, pixels: np.ndarray, coloured: bool) -> "Standardisation":
        """Measure the reference frame's pixels, shape (n, input channels)."""
        basis = np.eye(1) if pixels.shape[1] == 1 else OPPONENT[: 3 if coloured else 1]
        centre = pixels.mean(axis=0, dtype=float)
        spread = float(np.sqrt((((pixels - centre) @ basis.T) ** 2).sum(axis=1).mean()))
        size = float(np.abs(centre).max())
        return cls(centre, spread if spread > 1e-12 * size else size or 1.0, basis)

    @property
    def noise_unit(self) -> float:
        """The noise in each input channel that a standardised noise of 1 stands for."""
        return self.spread * float(np.sqrt(len(self.basis) / len(self.centre)))

    def as_coded(self) -> "Standardisation":
        """Return the map to a codec's luma and chroma, whose errors are independent."""
        return replace(self, basis=_CODED) if len(self.basis) == 3 else self

    def standardise(self, values: np.ndarray) -> np.ndarray:
        """Convert (..., input channels) to float32 of shape (channels, ...)."""
        channels = np.tensordot(self.basis / self.spread, values - self.centre, (1, -1))
        return channels.astype(np.float32)

    def restore(self, channels: np.ndarray, centred: bool = False) -> np.ndarray:
        """Convert (channels, ...) to the input's units: (...) for grey, (..., 3) for colour."""
        values = np.tensordot(channels, np.linalg.pinv(self.basis) * self.spread, (0, 1))
        if not centred:
            values += self.centre
        return values[..., 0] if len(self.centre) == 1 else values

    def restore_sd(self, channels: np.ndarray) -> np.ndarray:
        """Convert the standard deviations of independent channels."""
        variances = np.tensordot(channels**2, np.linalg.pinv(self.basis) ** 2, (0, 1))
        return self.spread * np.sqrt(variances[..., 0] if len(self.centre) == 1 else variances)


@dataclass(frozen=True)
class TileData:
    """A tile's observations in each channel, and the frames and windows that they come from."""

    tile: Tile
    channels: list[Observations]
    frames: list[int]
    windows: list[Box]


class Burst:
    """Frames with their motion, and the relative precision of the pixels that can see a box.

    Attributes:
        used: The frames that give any observation.
        repeated: The frames left out because they repeat another.
    """

    def __init__(
        self,
        frames: np.ndarray,
        motion: Registration,
        box: Box,
        masks: np.ndarray | None,
        variances: np.ndarray | None,
        source: str,
    ) -> None:
        self.source = source
        self.frames = frames if frames.ndim == 4 else frames[..., None]
        self.motion, self.box, self.masks, self.variances = motion, box, masks, variances
        self.reference = motion.reference
        window = box_slices(box)
        pixels = self.frames[self.reference][window][self.usable(self.reference, box)]
        if not len(pixels):
            raise ValueError(
                "The mask leaves no pixel of the reference frame to reconstruct. "
                "Choose another reference, mask or box."
            )
        flags = np.ones(len(frames), bool) if motion.registered is None else motion.registered
        self.used = [t for t in range(len(frames)) if flags[t] or t == self.reference]
        coloured = any(
            np.ptp(self.frames[t][window], axis=-1).any() for t in self.used if frames.ndim == 4
        )
        self.units = Standardisation.of(pixels, coloured)
        self.variance_unit = 1.0
        if variances is not None:
            own = variances[self.reference][window][self.usable(self.reference, box)]
            self.variance_unit = float(np.median(own))
        self._drop_repeats((box[0] - _BEYOND, box[1] - _BEYOND, box[2] + _BEYOND, box[3] + _BEYOND))

    def cut(self, tile: Tile, psf: float) -> TileData:
        """Return what the frames see of a tile's grid."""
        frames, windows = self._windows(tile.grid)
        pairs = list(zip(frames, windows, strict=True))
        reference = frames.index(self.reference)
        positions = np.stack([self.motion.positions(t, window) for t, window in pairs])
        positions -= np.array(tile.grid[:2], np.float32)
        values = self.units.standardise(np.stack([self.frames[t][box_slices(w)] for t, w in pairs]))
        weights = np.stack([self._fresh(t, window) for t, window in pairs]).astype(np.float32)
        weights *= spline.within(positions, tile.shape)
        if self.variances is not None:
            weights *= self.variance_unit / np.stack(
                [self.variances[t][box_slices(w)] for t, w in pairs]
            )
        channels = [
            Observations(channel, weights, positions, tile.shape, tile.scale, psf, reference)
            for channel in values
        ]
        return TileData(tile, channels, frames, windows)

    def most_detailed(self, side: int) -> Box:
        """Return the square of the box in which the reference frame has most fine detail."""
        grey = self.units.standardise(self.frames[self.reference][box_slices(self.box)])[0]
        x0, y0, x1, y1 = most_detailed(grey, self.usable(self.reference, self.box), side)
        left, top = self.box[:2]
        return left + x0, top + y0, left + x1, top + y1

    def _drop_repeats(self, grid: Box) -> None:
        """Find the repeated pixels among all that can see a box, and drop frames with no other."""
        frames, windows = self._windows(grid)
        corners = np.array(windows)
        span = self._span = (*corners[:, :2].min(axis=0), *corners[:, 2:].max(axis=0))
        grey = np.stack(
            [self.units.standardise(self.frames[t][box_slices(span)])[0] for t in frames]
        )
        usable = np.stack([self.usable(t, span) for t in frames])
        self._unrepeated = dict(
            zip(frames, fresh_pixels(grey, usable, frames.index(self.reference)), strict=True)
        )
        self.used = [t for t in frames if self._unrepeated[t].any()]
        self.repeated = [
            t for t, own in zip(frames, usable, strict=True) if own.any() and t not in self.used
        ]

    def _fresh(self, index: int, window: Box) -> np.ndarray:
        fresh = np.zeros((window[3] - window[1], window[2] - window[0]), bool)
        if common := overlap(window, self._span):
            fresh[box_slices(relative(common, window))] = self._unrepeated[index][
                box_slices(relative(common, self._span))
            ]
        return fresh

    def usable(self, index: int, window: Box) -> np.ndarray:
        """Say which pixels in a window of a frame the masks and variances leave in."""
        usable = np.ones((window[3] - window[1], window[2] - window[0]), bool)
        if self.masks is not None:
            usable &= self.masks[index][box_slices(window)]
        if self.variances is not None:
            usable &= np.isfinite(self.variances[index][box_slices(window)])
        return usable

    def _windows(self, grid: Box) -> tuple[list[int], list[Box]]:
        """Return the frames that see a box, and windows of one size that hold it."""
        size = np.array(self.frames.shape[2:0:-1])
        corners = np.array([(x, y) for x in grid[::2] for y in grid[1::2]]) - 0.5
        seen = models.transform(np.linalg.inv(self.motion.matrices[self.used]), corners)
        reach = (
            np.zeros((len(self.used), 1)) if self.motion.local is None else self._reach[self.used]
        )
        low = np.clip(np.ceil(seen.min(axis=1) - reach), 0, size).astype(int)
        high = np.clip(np.floor(seen.max(axis=1) + reach) + 1, 0, size).astype(int)
        visible = (high > low).all(axis=1)
        extent = (high - low)[visible].max(axis=0)
        low = np.minimum(low, size - extent)[visible]
        frames = np.array(self.used)[visible].tolist()
        return frames, [(x, y, x + int(extent[0]), y + int(extent[1])) for x, y in low.tolist()]

    @cached_property
    def _reach(self) -> np.ndarray:
        """How far nearly all of each frame's pixels move beyond its matrix, shape (T, 2)."""
        assert self.motion.local is not None
        return np.quantile(np.abs(self.motion.local[:, ::3, ::3]), 0.999, axis=(1, 2))


def most_detailed(grey: np.ndarray, usable: np.ndarray, side: int) -> Box:
    """Return the square, of at most `side` pixels, whose usable pixels have most fine detail."""
    height, width = (min(side, size) for size in grey.shape)
    inner = cv2.erode(usable.view(np.uint8), np.ones((3, 3)))
    totals = cv2.integral(np.where(inner, np.abs(cv2.Laplacian(grey, -1)), 0).astype(float))
    across = totals[:, width:] - totals[:, :-width]
    sums = across[height:] - across[:-height]
    y, x = np.unravel_index(sums.argmax(), sums.shape)
    return int(x), int(y), int(x) + width, int(y) + height


def is_still(motion: Registration, frames: list[int], box: Box) -> bool:
    """Say whether nearly all observations fall on the reference frame's own pixel centres."""
    moved = np.stack([motion.positions(t, box)[::4, ::4] for t in frames])
    return bool(np.quantile(np.abs(moved - np.rint(moved)), 0.95) < 0.04)
