"""Cut a box into overlapping tiles, and blend the tiles' images without seams."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise, product

import numpy as np
from scipy.fft import next_fast_len

from mssr_stats.frames.io.regions import Box, box_slices

TILE = 384  # the most fine pixels along a side of a tile's core, so that a solve stays in cache
_FADE = 6  # fine pixels on each side of a border over which one tile gives way to the next


@dataclass(frozen=True)
class Tile:
    """Three nested boxes, in coarse pixels of the reference frame.

    The `core` boxes divide the output between them. A tile adds to the output over `shown`, and
    is solved on `grid`, which has room for the blur of whatever lies just outside.
    """

    core: Box
    shown: Box
    grid: Box
    scale: int

    @property
    def shape(self) -> tuple[int, int]:
        """The grid's height and width in coarse pixels."""
        return self.grid[3] - self.grid[1], self.grid[2] - self.grid[0]

    def fade(self) -> np.ndarray:
        """Return the tile's weight over `shown`. The tiles' weights sum to one everywhere."""
        ramps = []
        for axis in (1, 0):
            low, high = self.shown[axis], self.shown[axis + 2]
            centres = low + (np.arange((high - low) * self.scale) + 0.5) / self.scale
            ramp = np.ones(len(centres))
            for edge, border in ((low, self.core[axis]), (high, self.core[axis + 2])):
                if edge != border:
                    ramp *= np.clip((centres - edge) / (2 * (border - edge)), 0, 1)
            ramps.append(ramp)
        return np.outer(*ramps)


def plan_tiles(box: Box, scale: int, psf: float) -> list[Tile]:
    """Divide a box into tiles of about equal size."""
    fade, margin = -(-_FADE // scale), int(np.ceil(2.5 * psf + 3 / scale))
    spans = []
    for low, high in (box[::2], box[1::2]):
        count = -(-(high - low) // max(TILE // scale, 8 * fade))
        own = []
        for begin, end in pairwise(np.linspace(low, high, count + 1).round().astype(int).tolist()):
            first, last = max(begin - fade, low), min(end + fade, high)
            size = next_fast_len(last - first + 2 * margin, real=True)
            corner = first - (size - (last - first)) // 2
            own.append(((begin, end), (first, last), (corner, corner + size)))
        spans.append(own)
    tiles = []
    for down, across in product(spans[1], spans[0]):
        core, shown, grid = ((x[0], y[0], x[1], y[1]) for x, y in zip(across, down, strict=True))
        tiles.append(Tile(core, shown, grid, scale))
    return tiles


def relative(box: Box, outer: Box) -> Box:
    """Return a box in the coordinates of another."""
    x, y = outer[:2]
    return box[0] - x, box[1] - y, box[2] - x, box[3] - y


def overlap(first: Box, second: Box) -> Box | None:
    """Return the part that two boxes share, if any."""
    x0, y0 = max(first[0], second[0]), max(first[1], second[1])
    x1, y1 = min(first[2], second[2]), min(first[3], second[3])
    return (x0, y0, x1, y1) if x0 < x1 and y0 < y1 else None


def blend(
    tiles: list[Tile], images: Iterable[np.ndarray], box: Box, power: float = 1.0
) -> np.ndarray:
    """Join images (..., H, W) on the tiles' grids into one that covers `box`, which each touches.

    Independent random images keep their variance with ``power=0.5``.
    """
    scale, whole = tiles[0].scale, np.empty(0)
    for tile, image in zip(tiles, images, strict=True):
        if not whole.size:
            whole = np.zeros(
                (*image.shape[:-2], (box[3] - box[1]) * scale, (box[2] - box[0]) * scale)
            )
        shared = overlap(tile.shown, box)
        assert shared is not None
        part = image[..., *box_slices(relative(shared, tile.grid), scale)]
        fade = tile.fade()[box_slices(relative(shared, tile.shown), scale)]
        whole[..., *box_slices(relative(shared, box), scale)] += part * fade**power
    return whole
