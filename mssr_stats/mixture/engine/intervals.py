"""The E-step for Gaussian values that are only known to lie in intervals.

The probability of a row's box is found one variable at a time (Mendell and Elston 1974): truncate
it, match its mean and variance, and update the others by rank one. That also leaves the row's
conditional mean and covariance, which the M-step needs. It is exact in the diagonal families, and
in any family for a row with at most one interval, since exact values and gaps come first.

The variables are taken in an `order` that begins with those that every row has exactly. Their part
of the work is the same for all rows. The m others are *open*: each has a lower and an upper
bound, which are equal for an exact value and infinite for a gap.

A truncated variable is skewed, and so are those correlated with it. The *refined* form allows for
that to first order (Cornish and Fisher's expansion), which leaves a fifth of the squared error in
the log probability. Its moments are worse than the plain ones, so EM iterates in the plain form,
and whatever is reported as a likelihood comes from the refined one.
"""

from functools import lru_cache
from typing import Any

import numpy as np
from numba.extending import register_jitable

from mssr_stats.mixture.engine.estep import DENSITIES, GIVEN, prepare
from mssr_stats.mixture.engine.state import as_fit, as_work
from mssr_stats.mixture.families import IDENTITY
from mssr_stats.runtime import kernel
from mssr_stats.runtime.lane_arrays import (
    Record,
    as_tiles,
    record_layout,
    record_viewer,
)
from mssr_stats.runtime.lanes import (
    LANES,
    TILE,
    add_products,
    anywhere,
    exp,
    lanes,
    log,
    maximum,
    minimum,
    sqrt,
    tile,
    where,
)
from mssr_stats.runtime.normal import FAR, HALF_LOG_2PI, truncated

_BOXES = Record(
    "boxes",
    dict.fromkeys(("values", "spread", "column", "means", "skews"), TILE)
    | dict.fromkeys(("factor", "sums", "half"), LANES),
)
_as_boxes = record_viewer(_BOXES)


def _box_shapes(k: int, q: int, d: int, m: int) -> dict[str, tuple[int, ...]]:
    return {
        "values": (k, q + d),  # the design row, then the expected residuals
        "spread": (k, m * (m + 1) // 2),  # the open variables' covariance, as a lower triangle
        "column": (2, d),
        "means": (d,),
        "skews": (m, m + 1),  # each truncation's direction, then its third moment
        "factor": (k, d, d),
        "sums": (k, q + d, q + d),
        "half": (d, d),
    }


@register_jitable
def _factorise(fit: Any, work: Any, boxes: Any, order: np.ndarray, n_exact: int) -> None:
    """Eliminate the exact variables from each covariance, as in L D L'.

    That leaves L below the diagonal, 1 / D on it, and in the open variables' block their
    conditional covariance.
    """
    n_components, d, _ = fit.axes.shape
    factor = boxes.factor
    for k in range(n_components):
        work.constant[k] = log(fit.weights[k])
        for i in range(d):
            for j in range(i + 1):
                a, b, value = order[i], order[j], lanes(0.0)
                for axis in range(d):
                    value += fit.axes[k, a, axis] * fit.variances[k, axis] * fit.axes[k, b, axis]
                factor[k, i, j] = value * fit.unit[a] * fit.unit[b]
            boxes.half[0, i] = 1e-14 * factor[k, i, i]
        for j in range(n_exact):
            pivot = maximum(factor[k, j, j], boxes.half[0, j])
            work.constant[k] -= 0.5 * log(pivot) + HALF_LOG_2PI
            factor[k, j, j] = 1.0 / pivot
            for i in range(d - 1, j, -1):
                slope = factor[k, i, j] * factor[k, j, j]
                for other in range(j + 1, i + 1):
                    factor[k, i, other] -= slope * factor[k, other, j]
                factor[k, i, j] = slope


@register_jitable
def _within(x: Any, bound: Any) -> Any:
    return minimum(maximum(x, 0.0 - bound), bound)


@register_jitable
def _unskewed(bound: Any, skew: Any) -> Any:
    """Return the normal quantile that matches one of a skewed variable. It rises with `bound`."""
    bound, bend = _within(bound, FAR), skew / 6.0
    return bound - bend * (bound * bound - 1.0) / (1.0 + 4.0 * bend * bend * bound * bound)


@register_jitable
def _pass_on(
    boxes: Any, k: int, j: int, m: int, at: int, inverse: Any, skew: Any, curve: Any, shrinkage: Any
) -> None:
    """Let truncating open variable j move the later ones' means by their curved regressions on it.

    Each earlier truncation's direction then loses what this one has fixed, and this one joins them.
    """
    skews, values = boxes.skews, boxes.values
    for i in range(j + 1, m):
        skews[j, i] = inverse * boxes.spread[k, i * (i + 1) // 2 + j]
        values[k, at + i] -= 0.5 * curve * skew * skews[j, i]
    for earlier in range(j):
        along = skews[earlier, j] * inverse
        bend, loss = 0.5 * curve * skews[earlier, m] * along * along, shrinkage * along
        for i in range(j + 1, m):
            values[k, at + i] += bend * skews[earlier, i]
            skews[earlier, i] -= loss * skews[j, i]


@register_jitable
def _condition(
    fit: Any,
    boxes: Any,
    data: Any,
    g: int,
    t: int,
    k: int,
    order: np.ndarray,
    m: int,
    diagonal: bool,
    refined: bool,
) -> Any:
    """Return a tile's log densities in one component, and leave its moments in `boxes`."""
    _, q, d = fit.coefficients.shape
    values, spread, column, factor = boxes.values, boxes.spread, boxes.column, boxes.factor
    n_exact, bounds, density, mass = d - m, 1 + q + d, tile(0.0), tile(1.0)
    for a in range(q):
        values[k, a] = data[g, t, 1 + a]
    for i in range(d):
        mean, shift = tile(0.0), tile(0.0)
        for a in range(q):
            mean += fit.coefficients[k, a, order[i]] * values[k, a]
        for j in range(0 if diagonal else min(i, n_exact)):
            shift += factor[k, i, j] * column[0, j]
        boxes.means[i] = mean
        if i < n_exact:
            values[k, q + i] = data[g, t, 1 + q + order[i]] - mean
            surprise = values[k, q + i] - shift
            column[0, i] = surprise
            density -= 0.5 * surprise * surprise * factor[k, i, i]
        else:
            values[k, q + i] = shift
    for i in range(m):
        for j in range(i if diagonal else 0, i + 1):
            spread[k, i * (i + 1) // 2 + j] = factor[k, n_exact + i, n_exact + j]

    for i in range(m * (m + 1) if refined else 0):
        boxes.skews[i] = 0.0
    for step in range(2 * m):  # a sweep for the exact values, and one for the intervals
        j = step if step < m else step - m
        lower, upper = data[g, t, bounds + 2 * j], data[g, t, bounds + 2 * j + 1]
        now = (
            lower >= upper if step < m else (lower < upper) & ((lower > -np.inf) | (upper < np.inf))
        )
        if not anywhere(now):
            continue
        own, at = j * (j + 1) // 2, q + n_exact
        inverse = 1.0 / sqrt(
            maximum(spread[k, own + j], 1e-14 * factor[k, n_exact + j, n_exact + j])
        )
        centre = boxes.means[n_exact + j] + values[k, at + j]
        mean, far, skew = (lower - centre) * inverse, (upper - centre) * inverse, tile(0.0)
        if step < m:
            part, scale = tile(1.0), log(inverse) - 0.5 * mean * mean - HALF_LOG_2PI
            left, third = tile(0.0), tile(0.0)
        else:
            if refined:
                for earlier in range(j):
                    along = boxes.skews[earlier, j] * inverse
                    skew += boxes.skews[earlier, m] * along * along * along
                skew = _within(skew, 1.5)
                mean, far = _unskewed(mean, skew), _unskewed(far, skew)
            part, scale, mean, left, third = truncated(mean, far)
            if refined:
                third = where(now, _within(third, 2.0 * left * sqrt(left)), 0.0)
                curve = where(now, minimum(left + mean * mean, 10.0) - 1.0, 0.0)
                widening = _within(skew / 3.0 * (third + 2.0 * mean * left), 0.6 * left)
                mean, left = mean + skew / 6.0 * curve, minimum(left + widening, 1.0)
                _pass_on(boxes, k, j, m, at, inverse, skew, curve, where(now, 1.0 - left, 0.0))
                boxes.skews[j, m] = third
        shrinkage = 1.0 - left
        density, mass = density + where(now, scale, 0.0), mass * where(now, part, 1.0)
        if anywhere(mass < 1e-250):
            density, mass = density + log(mass), tile(1.0)
        pull, loss = where(now, mean * inverse, 0.0), where(now, shrinkage * inverse * inverse, 0.0)
        if diagonal:
            variance = spread[k, own + j]
            values[k, at + j] += pull * variance
            spread[k, own + j] = variance - loss * variance * variance
            continue
        for i in range(m):
            entry = spread[k, own + i if i < j else i * (i + 1) // 2 + j]
            column[1, i] = entry
            values[k, at + i] += pull * entry
        first = j + 1 if refined and step >= m else 0  # only the moments need the earlier ones
        for i in range(first, m):
            scaled, cell = loss * column[1, i], i * (i + 1) // 2
            for other in range(first, i + 1):
                spread[k, cell + other] -= scaled * column[1, other]
    return density + log(mass) + data[g, t, bounds + 2 * m]


@register_jitable
def _accumulate(boxes: Any, k: int, q: int, d: int, m: int, owned: Any, diagonal: bool) -> None:
    """Add the expected products of a tile's design and residuals, as a lower triangle."""
    values, sums, first = boxes.values, boxes.sums, q + d - m
    for a in range(q + d):
        weighted, cell = owned * values[k, a], (a - first) * (a - first + 1) // 2 - first
        for b in range(min(a + 1, q if diagonal else first)):
            sums[k, a, b] = add_products(sums[k, a, b], weighted, values[k, b])
        if diagonal and q <= a < first:
            sums[k, a, a] = add_products(sums[k, a, a], weighted, values[k, a])
        for b in range(max(first, a if diagonal else 0), a + 1):
            product = values[k, a] * values[k, b] + boxes.spread[k, cell + b]
            sums[k, a, b] = add_products(sums[k, a, b], owned, product)


@register_jitable
def _whiten(fit: Any, work: Any, boxes: Any, order: np.ndarray, k: int) -> None:
    """Turn one component's sums into the whitened moments that the M-step reads."""
    _, q, d = fit.coefficients.shape
    sums, moments, whitener, half = boxes.sums, fit.moments, work.whitener, boxes.half
    for a in range(q):
        for b in range(a, q):
            moments[k, a, b] = sums[k, b, a]
        for j in range(d):
            for i in range(d):
                moments[k, a, q + j] += whitener[k, j, order[i]] * sums[k, q + i, a]
    for j in range(d):
        for i in range(d):
            value = lanes(0.0)
            for other in range(d):
                entry = sums[k, q + max(i, other), q + min(i, other)]
                value += whitener[k, j, order[other]] * entry
            half[j, i] = value
        for axis in range(j + 1):
            for i in range(d):
                moments[k, q + axis, q + j] += half[j, i] * whitener[k, axis, order[i]]


@kernel
def expect_intervals(
    fits: np.ndarray,
    fit_layout: np.ndarray,
    space: np.ndarray,
    work_layout: np.ndarray,
    box_space: np.ndarray,
    layout: np.ndarray,
    rules: np.ndarray,
    tiles: np.ndarray,
    offset_tiles: np.ndarray,
    out_tiles: np.ndarray,
    moment_tiles: np.ndarray,
    order: np.ndarray,
    m: int,
    refined: bool,
    flags: int,
) -> None:
    """Do what `estep.expect` does. `moment_tiles` may ask for the first component's row moments."""
    work, boxes = as_work(space, 0, work_layout), _as_boxes(box_space, 0, layout)
    data, offsets, out = as_tiles(tiles), as_tiles(offset_tiles), as_tiles(out_tiles)
    exported, share = as_tiles(moment_tiles), work.share
    for problem in range(len(fits)):
        fit, g = as_fit(fits, problem, fit_layout), problem % data.shape[0]
        n_components, q, d = fit.coefficients.shape
        width, diagonal = 2 + q + d + 2 * m, rules[problem, 2] == IDENTITY
        n_shares = n_components + data.shape[2] - width
        prepare(fit, work)
        _factorise(fit, work, boxes, order, d - m)
        fit.loglik[0], fit.entropy[0] = 0.0, 0.0
        for k in range(n_components + 1):
            fit.counts[k], fit.wins[k] = 0.0, 0.0
        for i in range(n_components * (q + d) ** 2):
            fit.moments[i], boxes.sums[i] = 0.0, 0.0
        for t in range(data.shape[1]):
            for k in range(n_components):
                share[k] = work.constant[k] + _condition(
                    fit, boxes, data, g, t, k, order, m, diagonal, refined and not diagonal
                )
            if n_shares > n_components:
                share[n_components] = work.constant[n_components] + data[g, t, width]
            for i in range(exported.shape[2]):
                exported[problem, t, i] = (
                    boxes.values[0, q + i] if i < d else boxes.spread[0, i - d]
                )
            for k in range(n_shares if offsets.shape[0] else 0):
                offset = offsets[problem % offsets.shape[0], t, k]
                share[k] = offset if flags & GIVEN else share[k] + offset
            if flags & DENSITIES:
                for k in range(n_shares):
                    out[problem, t, k] = share[k]
                continue
            top, total, weight = share[0], tile(0.0), data[g, t, 0]
            for k in range(n_shares):
                top, total = maximum(top, share[k]), total + share[k]
            counted, total = total if flags & GIVEN else weight, tile(0.0)
            for k in range(n_shares):
                fit.wins[k] = add_products(fit.wins[k], counted, where(share[k] >= top, 1.0, 0.0))
                share[k] = share[k] if flags & GIVEN else exp(share[k] - top)
                total += share[k]
            inverse = 1.0 / maximum(total, 1e-300)
            if not flags & GIVEN:
                fit.entropy[0] = add_products(fit.entropy[0], weight, log(total))
                fit.loglik[0] = add_products(fit.loglik[0], weight, top + log(total))
            if out.shape[0]:
                for k in range(n_shares):
                    out[problem, t, k] = share[k] * inverse
                out[problem, t, n_shares] = top + log(total)
                continue
            for k in range(n_shares):
                owned = counted * inverse * share[k]
                fit.counts[k] = add_products(fit.counts[k], owned, 1.0)
                if k < n_components:
                    _accumulate(boxes, k, q, d, m, owned, diagonal)
        for k in range(0 if out.shape[0] else n_components):
            _whiten(fit, work, boxes, order, k)


@lru_cache(maxsize=256)
def box_layout(k: int, q: int, d: int, m: int) -> tuple[np.ndarray, int]:
    """Return the layout and the size of the work space for m open variables."""
    return record_layout(_BOXES, _box_shapes(k, q, d, m))
