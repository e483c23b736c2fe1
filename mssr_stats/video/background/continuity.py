"""Choose one component at each pixel, so that the chosen ones continue each other.

A pixel's history cannot tell a parked car from the road. Its neighbours can. Two neighbouring
components belong to one picture if they are seen at the same times. And where one pixel changes
while its neighbour does not, an outline passes between them: the component that differs more from
the neighbour is the one in front. These costs make a Markov random field, whose best labelling is
found by tree-reweighted message passing (Kolmogorov, 2006).
"""

import numpy as np

from mssr_stats.runtime import kernel

_SWEEPS = 10  # of message passing, forwards and back


def choose_components(
    members: np.ndarray, colours: np.ndarray, costs: np.ndarray, scale: float, weight: float
) -> np.ndarray:
    """Return the component (h, w) of each pixel that gives the least total cost.

    Args:
        members: The component of each sample, or -1 if it is missing. Shape (T, h, w).
        colours: Of the components. Shape (h, w, K, channels).
        costs: Of each component by itself; infinite if it is absent. Shape (h, w, K).
        scale: The difference of colour that counts half as much as a very large one.
        weight: The cost of two neighbours that are never seen together, and of two with an outline
            between them.
    """
    histories = np.ascontiguousarray(members.transpose(1, 2, 0), np.int8)
    pairs = weight * _pair_costs(histories, np.nan_to_num(colours).astype(float), scale)
    return _label(np.minimum(costs, 1e3).astype(float), pairs, _SWEEPS)


@kernel(inline="always")
def _gap(first: np.ndarray, second: np.ndarray) -> float:
    total = 0.0
    for c in range(len(first)):
        total += abs(first[c] - second[c])
    return total / len(first)


@kernel
def _one_side(
    together: np.ndarray,
    own: np.ndarray,
    other: np.ndarray,
    scale: float,
    apart: np.ndarray,
    edge: np.ndarray,
    beside: np.ndarray,
) -> None:
    """Compare each pair (i, j) with the pairs (k, j), in which only the first pixel differs.

    `apart` gets the change that i makes to what the pixel shows while its neighbour shows j.
    `edge` gets the step from i to j, beyond the step from a k that is seen beside j.
    `beside` is room to work in.
    """
    size = len(own)
    for j in range(size):
        for k in range(size):  # the neighbour's components of nearly one colour count as one
            beside[k] = 0.0
            for m in range(size):
                beside[k] += together[k, m] / (1 + (_gap(other[m], other[j]) / scale) ** 4)
        total = beside.sum() + 1e-9
        for i in range(size):
            apart[i, j] = edge[i, j] = 0.0
            for k in range(size):
                if k != i and beside[k] > 0:
                    change = _gap(own[i], own[k])
                    apart[i, j] += beside[k] / total * change / (change + scale)
                    steeper = _gap(own[i], other[j]) - _gap(own[k], other[j])
                    usual = beside[k] / (together[k].sum() + 1)
                    edge[i, j] = max(edge[i, j], usual * steeper / (change + scale))


@kernel
def _pair_costs(histories: np.ndarray, colours: np.ndarray, scale: float) -> np.ndarray:
    """Return the costs (h, w, 2, K, K) between each pixel and those to its right and below it."""
    height, width, size = colours.shape[:3]
    pairs = np.zeros((height, width, 2, size, size))
    together, sides = np.zeros((2, size, size)), np.zeros((4, size, size))
    room = np.zeros(size)
    for y in range(height):
        for x in range(width):
            for down in range(2):
                row, column = y + down, x + 1 - down
                if row == height or column == width:
                    continue
                together[:] = 0
                for t in range(histories.shape[2]):
                    i, j = histories[y, x, t], histories[row, column, t]
                    if i >= 0 and j >= 0:
                        together[0, i, j] += 1
                        together[1, j, i] += 1
                own, other = colours[y, x], colours[row, column]
                _one_side(together[0], own, other, scale, sides[0], sides[1], room)
                _one_side(together[1], other, own, scale, sides[2], sides[3], room)
                for i in range(size):
                    for j in range(size):
                        seam = min(sides[0, i, j], sides[2, j, i])
                        pairs[y, x, down, i, j] = seam + max(sides[1, i, j], sides[3, j, i])
    return pairs


@kernel
def _label(costs: np.ndarray, pairs: np.ndarray, sweeps: int) -> np.ndarray:
    height, width, size = costs.shape
    # What each pixel has heard from the left and above (side 0), and the right and below (side 1).
    heard = np.zeros((height, width, 2, 2, size))
    belief, labels = np.zeros(size), np.zeros((height, width), np.intp)
    for sweep in range(2 * sweeps + 1):
        back = sweep % 2
        for place in range(height * width):
            y, x = divmod(height * width - 1 - place if back else place, width)
            for i in range(size):
                belief[i] = costs[y, x, i] + heard[y, x, 1, 0, i] + heard[y, x, 1, 1, i]
                if sweep < 2 * sweeps:
                    belief[i] += heard[y, x, 0, 0, i] + heard[y, x, 0, 1, i]
                    continue
                if x:  # the last sweep labels each pixel, given the labels before it
                    belief[i] += pairs[y, x - 1, 0, labels[y, x - 1], i]
                if y:
                    belief[i] += pairs[y - 1, x, 1, labels[y - 1, x], i]
            if sweep == 2 * sweeps:
                labels[y, x] = belief.argmin()
                continue
            for down in range(2):
                row, column = y + (1 - 2 * back) * down, x + (1 - 2 * back) * (1 - down)
                if not (0 <= row < height and 0 <= column < width):
                    continue
                least = np.inf
                for j in range(size):
                    best = np.inf
                    for i in range(size):
                        pair = pairs[row, column, down, j, i] if back else pairs[y, x, down, i, j]
                        best = min(best, belief[i] / 2 - heard[y, x, 1 - back, down, i] + pair)
                    heard[row, column, back, down, j], least = best, min(least, best)
                for j in range(size):
                    heard[row, column, back, down, j] -= least
    return labels
