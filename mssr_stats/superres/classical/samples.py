"""The registered pixels of all frames, as one cloud of scattered samples."""

import numpy as np

from mssr_stats.frames.align.spline import pixel_grid
from mssr_stats.superres.imaging.observations import Observations
from mssr_stats.superres.imaging.operator import to_coarse


def scattered(data: Observations) -> tuple[np.ndarray, np.ndarray]:
    """Return every observation's (x, y) in coarse pixels, and its value."""
    seen = data.weights > 0
    return data.positions[seen].astype(float), data.values[seen].astype(float)


def cells_of(points: np.ndarray, shape: tuple[int, int], split: int) -> np.ndarray:
    """Return each point's cell, row by row, on a grid with `split` cells to a coarse pixel."""
    size = np.multiply(shape[::-1], split)
    x, y = np.clip(np.floor((points + 0.5) * split), 0, size - 1).astype(np.intp).T
    return y * size[0] + x


def merged(data: Observations, split: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Average the samples that share a cell; return the cells in use, positions and values."""
    points, values = scattered(data)
    cells = cells_of(points, data.shape, split)
    counts = np.bincount(cells)
    used = np.flatnonzero(counts)
    x, y, means = (
        np.bincount(cells, column)[used] / counts[used] for column in (*points.T, values)
    )
    return used, np.column_stack([x, y]), means


def fine_centres(data: Observations) -> np.ndarray:
    """Return the (x, y) of the image's pixels in coarse pixels, row by row."""
    return to_coarse(pixel_grid(data.fine_shape).reshape(-1, 2).astype(float), data.scale)
