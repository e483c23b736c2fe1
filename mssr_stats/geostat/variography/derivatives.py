"""The derivatives of a block's likelihood by the numbers that make up a `Covariance`."""

import numpy as np

from mssr_stats.geostat.covariance import Covariance, Structures, cubic, locate, look_up
from mssr_stats.runtime import kernel


def numbers(covariance: Covariance) -> tuple[np.ndarray, ...]:
    """Return what the matrix depends on: the tables, metrics, sills, product and nuggets."""
    metrics, product = (
        covariance.axes @ covariance.axes.swapaxes(1, 2),
        np.array([covariance.product]),
    )
    return covariance.tables, metrics, covariance.sills, product, covariance.nuggets


@kernel
def add_derivatives(
    sensitivity: np.ndarray,
    structures: Structures,
    members: np.ndarray,
    placed: np.ndarray,
    points: np.ndarray,
    by: tuple,
    by_noise: np.ndarray,
) -> None:
    """Add a block's derivatives of sum(G * C) by the covariance's `numbers`, and by the noise."""
    tables, bits, sills, product = structures
    by_tables, by_metrics, by_sills, by_product, _ = by
    for i, a in enumerate(members):
        by_noise[a] += sensitivity[i, i]
        by_product[0] += sensitivity[i, i]
        for s in range(len(tables)):
            by_sills[s, int(placed[a, -1]), int(placed[a, -1])] += sensitivity[i, i]
    for s in range(len(tables)):
        xx = xy = xz = yy = yz = zz = tt = 0.0
        for i in range(len(members)):
            a = np.uint64(members[i])
            for j in range(i):
                b, g = np.uint64(members[j]), sensitivity[i, j] + sensitivity[j, i]
                squared = _squared(placed, a, b, s)
                c, t = locate(squared, bits)
                rho = cubic(tables[s, c, 0], tables[s, c, 1], tables[s, c, 2], tables[s, c, 3], t)
                first, second = (
                    np.uint64(np.int64(placed[a, -1])),
                    np.uint64(np.int64(placed[b, -1])),
                )
                by_sills[s, first, second] += g * rho
                factor = sills[s, first, second]
                if product != 0:
                    other = look_up(tables, 1 - s, _squared(placed, a, b, 1 - s), bits)
                    by_product[0] += g * rho * other / 2  # it is met under both structures
                    factor += product * other
                g *= factor
                by_tables[s, c, 0] += g
                by_tables[s, c, 1] += g * t
                by_tables[s, c, 2] += g * t * t
                by_tables[s, c, 3] += g * t * t * t
                # A cell is 2^-bits as wide as the power of two below it.
                in_cells = (1 << bits) + ((np.int64(c) - 1) & ((1 << bits) - 1)) + t
                slope = cubic(tables[s, c, 1], 2 * tables[s, c, 2], 3 * tables[s, c, 3], 0.0, t)
                g *= slope * in_cells / (squared + 1e-200)
                x, y = points[a, 0] - points[b, 0], points[a, 1] - points[b, 1]
                z, lag = points[a, 2] - points[b, 2], points[a, 3] - points[b, 3]
                xx, xy, xz = xx + g * x * x, xy + g * x * y, xz + g * x * z
                yy, yz, zz, tt = yy + g * y * y, yz + g * y * z, zz + g * z * z, tt + g * lag * lag
        by_metrics[s, 3, 3] += tt
        for i, row in enumerate(((xx, xy, xz), (xy, yy, yz), (xz, yz, zz))):
            for j in range(3):
                by_metrics[s, i, j] += row[j]


@kernel
def _squared(placed: np.ndarray, a: np.uint64, b: np.uint64, s: int) -> float:
    total = 0.0
    for axis in range(4):
        total += (placed[a, np.uint64(4 * s + axis)] - placed[b, np.uint64(4 * s + axis)]) ** 2
    return total
