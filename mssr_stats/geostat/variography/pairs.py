"""Sums over pairs of points by lag. No pair is ever stored."""

import numpy as np

from mssr_stats.runtime import kernel, thread_map

_TILE = 128
_PAIRS_A_CALL = 2e7
_GUESSES = 1024
_COPIES = 4  # of the sums, used in turn, so that an addition need not wait for the one before


def sum_pairs(
    points: np.ndarray,
    values: np.ndarray,
    edges: np.ndarray,
    directions: np.ndarray,
    tolerance: float,
    robust: bool,
    sphere: float,
    n_jobs: int,
) -> np.ndarray:
    """Return the count, total distance and total difference of the pairs in each bin (lo, hi].

    The result has the shape (max(n_directions, 1), n_bins, 3). A difference is squared, or, if
    `robust`, the root of its size. Points (n, 3) should be ordered so that neighbours are near
    each other: tiles of them that lie past the last edge are skipped whole. `directions` are unit
    vectors (n_directions, 3), and `tolerance` is in degrees. With a `sphere`'s radius the edges
    are chords and the total distance is along the surface. Co-located pairs fall in a bin that
    starts at 0, in every direction.
    """
    # A pair exactly on an edge must fall on the same side of it in any units.
    limits = np.r_[edges * (1 + 1e-9), np.inf]
    limits[0] = limits[0] or -1.0
    guesses = np.searchsorted(limits, np.arange(_GUESSES + 1) * limits[-2] / _GUESSES)
    starts = np.arange(0, len(points), _TILE)
    boxes = np.minimum.reduceat(points, starts), np.maximum.reduceat(points, starts)
    columns = np.ascontiguousarray(np.column_stack([points, values]).T)
    cone = np.cos(np.radians(tolerance)) ** 2 - 1e-9

    def add_tiles(first: int) -> np.ndarray:
        sums = np.zeros((max(len(directions), 1) * len(limits) * _COPIES, 4))
        for tile in range(first, min(first + step, len(starts))):
            gaps = np.maximum(boxes[0][tile:] - boxes[1][tile], boxes[0][tile] - boxes[1][tile:])
            near = starts[tile:][np.linalg.norm(np.maximum(gaps, 0), axis=1) <= limits[-2]]
            _add_pairs(columns, near, limits, guesses, directions, cone, robust, sphere, sums)
        return sums.reshape(-1, len(limits), _COPIES, 4).sum(axis=2)

    step = max(1, int(_PAIRS_A_CALL / (_TILE * len(points))))
    parts = thread_map(add_tiles, range(0, len(starts), step), n_jobs, "Variogram")
    return np.sum(parts, axis=0)[:, 1:-1, :3]


@kernel
def _add_pairs(
    columns: np.ndarray,
    tiles: np.ndarray,
    limits: np.ndarray,
    guesses: np.ndarray,
    directions: np.ndarray,
    cone: float,
    robust: bool,
    sphere: float,
    sums: np.ndarray,
) -> None:
    """Pair the first of `tiles` with each. Slot s of `sums` is (limits[s - 1], limits[s]]."""
    n, cutoff = columns.shape[1], limits[-2]
    distance, change = np.empty(_TILE), np.empty(_TILE)
    for start in tiles:
        for i in range(tiles[0], min(tiles[0] + _TILE, n)):
            low, high = max(start, i + 1), min(start + _TILE, n)
            xs, ys, zs = columns[0, low:high], columns[1, low:high], columns[2, low:high]
            x, y, z, value = columns[0, i], columns[1, i], columns[2, i], columns[3, i]
            others = columns[3, low:high]
            for j in range(len(xs)):
                distance[j] = np.sqrt((xs[j] - x) ** 2 + (ys[j] - y) ** 2 + (zs[j] - z) ** 2)
                change[j] = np.sqrt(abs(others[j] - value)) if robust else (others[j] - value) ** 2
            for j in range(len(xs)):
                lag = distance[j]
                if lag > cutoff:
                    continue
                slot = np.uint64(guesses[np.uint64(np.int64(lag * (_GUESSES / cutoff)))])
                while lag > limits[slot]:
                    slot += np.uint64(1)
                row = slot * np.uint64(_COPIES) + np.uint64(j & (_COPIES - 1))
                if sphere > 0:
                    lag = 2 * sphere * np.arcsin(min(lag / (2 * sphere), 1.0))
                if len(directions) == 0:
                    sums[row, 0] += 1.0
                    sums[row, 1] += lag
                    sums[row, 2] += change[j]
                for d in range(len(directions)):
                    dx, dy, dz = xs[j] - x, ys[j] - y, 0.0 if sphere > 0 else zs[j] - z
                    along = dx * directions[d, 0] + dy * directions[d, 1] + dz * directions[d, 2]
                    if along * along >= cone * (dx * dx + dy * dy + dz * dz):
                        sums[row, 0] += 1.0
                        sums[row, 1] += lag
                        sums[row, 2] += change[j]
                    row += np.uint64(len(limits) * _COPIES)
