"""How many of a component's rows, where values are missing, bear on its thinnest direction.

A component of hundreds of rows can collapse on the few that have all the variables of one
direction. The rule for spurious maxima therefore counts only those.
"""

import numpy as np

from mssr_stats.runtime.lanes import LANES


def hidden_shares(whiteners: np.ndarray) -> np.ndarray:
    """Return what each variable, if missing, hides from a component's thinnest axis.

    That is the axis's part of the variable's precision. `whiteners` have shape (rows, K, variables,
    axes, 8), for variables in standard deviations; the result lacks the axes.
    """
    squares = whiteners**2
    thinnest = squares.sum(axis=2, keepdims=True).argmax(axis=3, keepdims=True)
    return np.take_along_axis(squares, thinnest, axis=3)[:, :, :, 0] / squares.sum(axis=3)


def informed_share(
    hidden: np.ndarray, owned: np.ndarray, missing: np.ndarray, pooled: bool
) -> np.ndarray:
    """Return that share for each component of one row of fits, shape (K, lanes).

    The parts that several gaps leave are multiplied. That is exact for one gap, and for diagonal
    families.

    Args:
        hidden: The row's `hidden_shares`.
        owned: Each row's weight in each component, as tiles.
        missing: Which responses it lacks, as tiles.
        pooled: Whether the lanes hold one fit.
    """
    n_lanes = 1 if pooled else LANES

    def by_lane(tiles: np.ndarray) -> np.ndarray:  # (lanes, columns, rows)
        turned = tiles.reshape(*tiles.shape[:2], -1, n_lanes).transpose(3, 1, 0, 2)
        return turned.reshape(*turned.shape[:2], -1)

    hidden = np.moveaxis(hidden[..., :n_lanes], -1, 0)
    left = np.exp(np.log(np.maximum(1 - hidden, 1e-12)) @ by_lane(missing))
    owned = by_lane(owned)
    return ((owned * left).sum(axis=2) / np.maximum(owned.sum(axis=2), 1e-300)).T
