"""Kernels for columns that take few values: table look-ups, and EM for latent classes.

All columns' levels are numbered through, and one more number stands for a gap. Neighbouring
columns are bundled, and a row has one *cell* in each bundle, so that one look-up serves several.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numba.extending import register_jitable

from mssr_stats.mixture.engine.squarem import extrapolate, next_reach
from mssr_stats.runtime import checkpoint, kernel
from mssr_stats.runtime.lane_arrays import aligned_zeros, as_lanes
from mssr_stats.runtime.lanes import LANES, across, lanes, log, maximum

_MAX_CELLS = 256  # of a bundle
_CALL_COST = 5e7  # look-ups in one call of a kernel: a fraction of a second
_LEAST = 1e-14  # probability, from which EM can still return
_LONGEST_STEP = 256.0


@dataclass(frozen=True)
class Cells:
    """Rows of levels, bundled.

    Attributes:
        cells: Each row's cell in each bundle, shape (tables, bundles, n).
        members: The levels that make up each cell, shape (cells, most columns in a bundle).
        starts: The number of each column's first level, and then that of a gap.
    """

    cells: np.ndarray
    members: np.ndarray
    starts: np.ndarray

    @classmethod
    def of(cls, codes: np.ndarray, sizes: np.ndarray) -> "Cells":
        """Bundle codes (tables, n, columns), which count from 0 to below `sizes` or are NaN."""
        starts, gaps = np.r_[0, np.cumsum(sizes)], np.isnan(codes)
        radix = sizes + gaps.any(axis=(0, 1))
        codes = np.where(gaps, sizes, codes).astype(np.uint32)
        limit = min(_MAX_CELLS, codes.shape[1] // 8)
        bundles: list[list[int]] = [[0]]
        for j in range(1, len(sizes)):
            if radix[bundles[-1]].prod() * radix[j] > limit:
                bundles.append([])
            bundles[-1].append(j)
        cells = np.empty((len(codes), len(bundles), codes.shape[1]), np.uint32)
        members = np.zeros((0, max(map(len, bundles))), np.intp)
        for g, own in enumerate(bundles):
            digits = tuple(codes[..., j] for j in own)
            cells[:, g] = len(members) + np.ravel_multi_index(digits, radix[own])
            levels = np.indices(radix[own]).reshape(len(own), -1).T
            block = np.full((len(levels), members.shape[1]), starts[-1])
            block[:, : len(own)] = np.where(levels < sizes[own], starts[own] + levels, starts[-1])
            members = np.vstack([members, block])
        return cls(cells, members, starts)

    @cached_property
    def by_row(self) -> np.ndarray:
        """The cells in the shape (tables, n, bundles)."""
        return np.ascontiguousarray(self.cells.swapaxes(1, 2))

    def look_up(self, by_level: np.ndarray) -> np.ndarray:
        """Return each row's sum (B, K, n) of its levels' values (B, K, levels); a gap adds 0."""
        padded = np.zeros((*by_level.shape[:2], self.starts[-1] + 1))
        padded[..., :-1] = by_level
        out = np.zeros((*by_level.shape[:2], self.cells.shape[2]))
        _look_up(self.cells, self.members, padded, np.empty(len(self.members)), out)
        return out

    def tally(self, owned: np.ndarray) -> np.ndarray:
        """Return the weight (B, K, levels) of the rows at each level, from theirs (B, K, n)."""
        out = np.zeros((*owned.shape[:2], self.starts[-1] + 1))
        _tally(
            self.cells, self.members, np.ascontiguousarray(owned), np.empty(len(self.members)), out
        )
        return out[..., :-1]


@kernel
def _look_up(
    cells: np.ndarray, members: np.ndarray, values: np.ndarray, table: np.ndarray, out: np.ndarray
) -> None:
    for b in range(out.shape[0]):
        for k in range(out.shape[1]):
            for cell in range(len(table)):
                total = 0.0
                for j in range(members.shape[1]):
                    total += values[b, k, members[cell, j]]
                table[cell] = total
            for g in range(cells.shape[1]):
                own, target = cells[b % len(cells), g], out[b, k]
                for i in range(len(own)):
                    target[i] += table[own[i]]


@kernel
def _tally(
    cells: np.ndarray, members: np.ndarray, owned: np.ndarray, table: np.ndarray, out: np.ndarray
) -> None:
    for b in range(out.shape[0]):
        for k in range(out.shape[1]):
            for cell in range(len(table)):
                table[cell] = 0.0
            own, source = cells[b % len(cells)], owned[b, k]
            for i in range(len(source)):
                for g in range(len(own)):
                    table[own[g, i]] += source[i]
            for cell in range(len(table)):
                for j in range(members.shape[1]):
                    out[b, k, members[cell, j]] += table[cell]


@register_jitable
def _normalise(values: Any, at: int, starts: np.ndarray, used: Any) -> None:
    """Scale each column's probabilities, and the classes' shares in the last row, to sum to 1."""
    _, n_rows, n_blocks = values.shape
    shares = lanes(0.0)
    for block in range(n_blocks):
        for j in range(len(starts) - 1):
            total = lanes(1e-300)
            for level in range(starts[j], starts[j + 1]):
                total += values[at, level, block]
            for level in range(starts[j], starts[j + 1]):
                values[at, level, block] = maximum(values[at, level, block] / total, _LEAST)
        values[at, n_rows - 2, block] = 1.0  # a gap
        values[at, n_rows - 1, block] *= used[block]
        shares += values[at, n_rows - 1, block]
    for block in range(n_blocks):
        values[at, n_rows - 1, block] /= across(shares)


@register_jitable(forceinline=True)
def _pass_rows(
    cells: np.ndarray, weights: np.ndarray, tables: np.ndarray, densities: np.ndarray, n_blocks: int
) -> None:
    """Find each row's probability from `tables[0]`, and add its weight to `tables[1]`.

    After the cells, the tables have a row for the classes' shares and one for a data row's terms.
    """
    table, size = as_lanes(tables), tables.shape[1] * n_blocks
    shares, terms, numbers = size - 2 * n_blocks, size - n_blocks, tables.reshape(-1)
    for i in range(len(weights)):
        total = lanes(1e-300)
        for block in range(n_blocks):
            product = table[shares + block]
            for g in range(cells.shape[1]):
                product *= table[cells[i, g] * n_blocks + block]
            table[terms + block] = product
            total += product
        table[size + terms] = across(total)
        densities[0, i >> 3, i & 7] = density = numbers[np.uintp((size + terms) * LANES)]
        for block in range(n_blocks):
            owned = table[terms + block] * (weights[i] / density)
            table[size + shares + block] += owned
            for g in range(cells.shape[1]):
                table[size + cells[i, g] * n_blocks + block] += owned


@register_jitable
def _em_step(
    cells: np.ndarray,
    members: np.ndarray,
    weights: np.ndarray,
    space: np.ndarray,
    source: int,
    target: int,
    tables: np.ndarray,
    densities: np.ndarray,
) -> float:
    """Make the sums of one iteration from `space[source]`, and return its log-likelihood."""
    values, table, density = as_lanes(space), as_lanes(tables), as_lanes(densities)
    _, n_rows, n_blocks = values.shape
    spare = len(members)  # the row of `tables` for the classes' shares
    for block in range(n_blocks):
        for level in range(n_rows):
            values[target, level, block] = 0.0
        for cell in range(len(members)):
            product = lanes(1.0)
            for j in range(members.shape[1]):
                product *= values[source, members[cell, j], block]
            table[0, cell, block], table[1, cell, block] = product, 0.0
        table[0, spare, block], table[1, spare, block] = values[source, n_rows - 1, block], 0.0
    if n_blocks == 1:  # as a constant, for which the compiler drops the loops over the blocks
        _pass_rows(cells, weights, tables, densities, 1)
    else:
        _pass_rows(cells, weights, tables, densities, n_blocks)
    for block in range(n_blocks):
        for cell in range(len(members)):
            for j in range(members.shape[1]):
                values[target, members[cell, j], block] += table[1, cell, block]
        values[target, n_rows - 1, block] = table[1, spare, block]
    loglik = lanes(0.0)
    for i in range(density.shape[2]):
        loglik += density[1, i] * log(density[0, i])
    table[1, spare, 0] = across(loglik)
    return tables[1, spare, 0, 0]


@kernel
def _latent_classes(
    cells: np.ndarray,
    members: np.ndarray,
    starts: np.ndarray,
    weights: np.ndarray,
    space: np.ndarray,
    tables: np.ndarray,
    densities: np.ndarray,
    mask: np.ndarray,
    gain: float,
    budget: int,
) -> tuple[int, bool, float]:
    """Improve `space[0]` by `squarem`; the lanes hold the classes.

    Returns the steps made, whether the last round gained no more than `gain`, and the last
    log-likelihood that it kept.
    """
    values, used, flat = as_lanes(space), as_lanes(mask), space.reshape(len(space), -1)
    previous, reach, done, stage, loglik, bar, step = -np.inf, 4.0, 0, 0, 0.0, 0.0, 1.0
    while done < budget:
        source, target = (0, 1, 3)[stage], (1, 2, 0)[stage]
        loglik = _em_step(cells, members, weights, space, source, target, tables, densities)
        _normalise(values, target, starts, used)
        done += 1
        if stage == 0:
            if loglik - previous <= gain or done + 2 > budget:
                for i in range(flat.shape[1]):
                    flat[0, i] = flat[1, i]
                return done, loglik - previous <= gain, loglik
            previous = loglik
        elif stage == 1:
            step, bar = extrapolate(flat, reach, np.inf), loglik
            for i in range(flat.shape[1]):
                flat[3, i] = max(flat[3, i], flat[2, i] / 8)
            _normalise(values, 3, starts, used)
        else:
            reach = min(next_reach(reach, step, loglik >= bar), _LONGEST_STEP)
            for i in range(0 if loglik >= bar else flat.shape[1]):
                flat[0, i] = flat[2, i]
        stage = (stage + 1) % 3
    return done, False, max(loglik, bar)


def fit_latent_classes(
    data: Cells,
    weights: np.ndarray,
    probabilities: np.ndarray,
    shares: np.ndarray,
    tol: float,
    budgets: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Run EM on B fits in place, for at most `budgets` steps.

    Returns the steps, whether each fit converged, and its log-likelihood a step ago.

    Args:
        weights: Shape (1 or B, n).
        probabilities: Shape (B, K, levels).
        shares: Shape (B, K).
    """
    (count, k, n_levels), n = probabilities.shape, weights.shape[1]
    blocks = -(-k // LANES)
    space, mask = aligned_zeros(4, n_levels + 2, blocks, LANES), aligned_zeros(blocks, LANES)
    tables = aligned_zeros(2, len(data.members) + 2, blocks, LANES)
    densities, own = aligned_zeros(2, -(-n // LANES), LANES), space[0].reshape(n_levels + 2, -1)
    mask.flat[:k] = 1.0
    at_once = max(int(_CALL_COST / (n * blocks * (data.cells.shape[1] + 4))), 30)
    steps, logliks, converged = np.zeros(count), np.zeros(count), np.zeros(count, bool)
    weights = np.ascontiguousarray(weights, float)
    for b in range(count):
        own[:-1], own[-1] = 1.0, 0.0
        own[:-2, :k], own[-1, :k] = probabilities[b].T, shares[b]
        rows = (
            data.by_row[b % len(data.cells)],
            data.members,
            data.starts,
            weights[b % len(weights)],
        )
        densities[1].flat[:n] = rows[3]
        gain = tol * rows[3].sum()
        while not converged[b] and (left := int(budgets[b] - steps[b])) > 0:
            checkpoint()
            work = (space, tables, densities, mask, gain, min(left, at_once))
            done, converged[b], logliks[b] = _latent_classes(*rows, *work)
            steps[b] += done
        probabilities[b], shares[b] = own[:-2, :k].T, own[-1, :k]
    return steps, converged, logliks
