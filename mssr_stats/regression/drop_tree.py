"""Branch and bound for least squares: list every subset whose fit is better than a limit.

The root of the tree is the full model. A node's child drops one of the node's free terms, and fixes
those that come before it, so each subset appears once. Dropping terms never lowers the residual
sum of squares, so a branch is cut when its root is already worse than its smallest model would need
to be. Ordering the free terms by what their loss costs makes the large branches the worst.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from mssr_stats.regression.sweep import sweep
from mssr_stats.runtime import checkpoint, kernel

MAX_TERMS = 62  # a subset is the bits of one integer
_NODES_A_CALL = 200_000
_FREE, _NEXT, _PRESENT, _COLUMNS = range(4)  # a level's state
_TERM, _FIRST, _FIXED, _NEEDED = range(4)  # what a level knows of each free term; see `_arrange`


def subsets_within(
    gram: np.ndarray,
    owners: np.ndarray,
    margins: np.ndarray,
    forced: np.ndarray,
    limits: np.ndarray,
) -> Iterator[tuple[np.ndarray, int]]:
    """Yield batches of subsets, each with the number of nodes that were searched for it.

    A subset of c columns is listed if it respects the margins and its residual sum of squares is
    under `limits[c]`. The limits must fall with c. The caller may lower them between batches.
    """
    n_terms, n_columns = len(margins), len(owners)
    bits = 1 << np.arange(n_terms)
    swept = gram.copy()
    sweep(swept, n_columns, np.empty(n_columns))
    free = np.flatnonzero(~forced)
    widths = np.bincount(owners[owners >= 0], minlength=n_terms)
    order = np.concatenate([*(np.flatnonzero(owners == term) for term in free), [n_columns]])
    matrices = np.zeros((len(free) + 2, len(order), len(order)))
    matrices[0] = swept[np.ix_(order, order)]
    levels = np.zeros((len(free) + 1, 4), np.intp)
    levels[0] = len(free), -1, bits.sum(), n_columns
    terms = np.zeros((len(free) + 1, len(free) + 1, 4), np.intp)
    terms[0, :-1, _TERM], terms[0, 1:, _FIRST] = free, np.cumsum(widths[free])
    costs = np.zeros(terms.shape[:2])
    tree, depth = (matrices, levels, terms, costs), 0
    while depth >= 0:
        checkpoint()
        found = np.empty(2000, np.intp)
        depth, count, nodes = _walk(tree, depth, widths, margins @ bits, limits, found)
        yield (found[:count, None] & bits) > 0, nodes


@kernel(fastmath={"contract"})
def _drop(
    source: np.ndarray, columns: np.ndarray, size: int, kept: int, target: np.ndarray
) -> None:
    """Copy `size` columns of a swept matrix, and take all but `kept` of them out of the model."""
    last = columns[size - 1]
    own = source[last]
    for i in range(size - 1):
        row = source[columns[i]]
        ratio = row[last] / own[last]
        for j in range(i + 1):
            target[i, j] = target[j, i] = row[columns[j]] - ratio * own[columns[j]]
    for k in range(size - 2, kept - 1, -1):
        for i in range(k):
            ratio = target[i, k] / target[k, k]
            for j in range(k):
                target[i, j] -= ratio * target[k, j]


@kernel
def _arrange(
    tree: Any, depth: int, widths: np.ndarray, margins: np.ndarray, columns: np.ndarray
) -> None:
    """Sort a new node's free terms by the residual sum of squares without each, falling.

    Each then has its first column in the node's matrix, and the number of columns and the margins
    that are fixed in the branch that drops it.
    """
    matrices, levels, terms, costs = tree
    matrix, own, cost, n_free = matrices[depth], terms[depth], costs[depth], levels[depth, _FREE]
    response = own[n_free, _FIRST]
    for at in range(n_free):
        term, first = own[at, _TERM], own[at, _FIRST]
        value = matrix[response, response] - matrix[response, first] ** 2 / matrix[first, first]
        if widths[term] > 1:
            columns[0] = response
            for j in range(widths[term]):
                columns[1 + j] = first + j
            _drop(matrix, columns, 1 + widths[term], 1, matrices[-1])
            value = matrices[-1, 0, 0]
        place = at
        while place and cost[place - 1] < value:
            cost[place] = cost[place - 1]
            own[place, _TERM], own[place, _FIRST] = own[place - 1, _TERM], own[place - 1, _FIRST]
            place -= 1
        cost[place], own[place, _TERM], own[place, _FIRST] = value, term, first
    own[0, _FIXED] = levels[depth, _COLUMNS] - response
    for at in range(n_free):
        own[at + 1, _FIXED] = own[at, _FIXED] + widths[own[at, _TERM]]
        own[at + 1, _NEEDED] = own[at, _NEEDED] | margins[own[at, _TERM]]
    levels[depth, _NEXT] = n_free


@kernel
def _walk(
    tree: Any,
    depth: int,
    widths: np.ndarray,
    margins: np.ndarray,
    limits: np.ndarray,
    found: np.ndarray,
) -> tuple[int, int, int]:
    """Go on from `depth`. Return the new depth (-1 at the end), the subsets found, the nodes."""
    matrices, levels, terms, costs = tree
    columns = np.empty(matrices.shape[1], np.intp)
    count = nodes = 0
    while depth >= 0 and count < len(found) and nodes < _NODES_A_CALL:
        if levels[depth, _NEXT] < 0:
            _arrange(tree, depth, widths, margins, columns)
        if levels[depth, _NEXT] == 0:
            depth -= 1
            continue
        levels[depth, _NEXT] -= 1
        own, at, n_free = terms[depth], levels[depth, _NEXT], levels[depth, _FREE]
        term, squares = own[at, _TERM], costs[depth, at]
        present = levels[depth, _PRESENT] & ~(1 << term)
        if squares >= limits[own[at, _FIXED]] or own[at, _NEEDED] & ~present:
            continue
        n_columns = levels[depth, _COLUMNS] - widths[term]
        if squares < limits[n_columns]:
            needed = own[at, _NEEDED]
            for later in range(at + 1, n_free):
                needed |= margins[own[later, _TERM]]
            found[count] = present
            count += not needed & ~present
        if at + 1 == n_free:
            continue
        child, size = terms[depth + 1], 0
        for later in range(at + 1, n_free):
            child[later - at - 1, _TERM], child[later - at - 1, _FIRST] = own[later, _TERM], size
            for j in range(widths[own[later, _TERM]]):
                columns[size] = own[later, _FIRST] + j
                size += 1
        child[n_free - at - 1, _FIRST], child[0, _NEEDED] = size, own[at, _NEEDED]
        columns[size] = own[n_free, _FIRST]
        for j in range(widths[term]):
            columns[size + 1 + j] = own[at, _FIRST] + j
        _drop(matrices[depth], columns, size + 1 + widths[term], size + 1, matrices[depth + 1])
        depth, nodes = depth + 1, nodes + 1
        levels[depth, _FREE], levels[depth, _NEXT] = n_free - at - 1, -1
        levels[depth, _PRESENT], levels[depth, _COLUMNS] = present, n_columns
    return depth, count, nodes
