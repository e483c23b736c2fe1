"""The E-step for Gaussian values that are only known to lie in intervals."""

from typing import Any

import numpy as np

from mssr_stats.mixture.engine.boxes import (
    PLAIN,
    ROUGH,
    as_boxes,
    chain,
    condition,
    factorise,
    split,
)
from mssr_stats.mixture.engine.estep import DENSITIES, GIVEN, prepare, weigh_tile
from mssr_stats.mixture.engine.state import as_fit, as_work
from mssr_stats.mixture.families import IDENTITY
from mssr_stats.runtime import kernel, subroutine
from mssr_stats.runtime.lane_arrays import as_tiles
from mssr_stats.runtime.lanes import (
    add_products,
    lanes,
    sqrt,
)


@subroutine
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


@subroutine
def _accumulate_roughly(boxes: Any, k: int, q: int, d: int, m: int, owned: Any) -> None:
    """Add the means' products likewise, and above the diagonal those of the variances."""
    values, variances, sums, first = boxes.values, boxes.spread, boxes.sums, q + d - m
    totals = boxes.variances
    for a in range(q + d):
        weighted = owned * values[k, a]
        for b in range(a + 1):
            sums[k, a, b] = add_products(sums[k, a, b], weighted, values[k, b])
    for a in range(first, q + d):
        weighted = owned * variances[k, a - first]
        totals[k, a - first] = add_products(totals[k, a - first], weighted, 1.0)
        for b in range(a + 1, q + d):
            sums[k, a, b] = add_products(sums[k, a, b], weighted, variances[k, b - first])


@subroutine
def _add_covariances(boxes: Any, k: int, q: int, d: int, m: int) -> None:
    """Complete the rough sums with the covariances within the boxes.

    For an inverse covariance P, let G be the sums of v[a] P[a, b] v[b] off the diagonal, in units
    of the variances v. The correlations are those of the inverse of I + G. They are taken from
    I - G + 3 G^2 / 4, which is close to that, and positive whatever G is.
    """
    sums, totals, coupling, first = boxes.sums, boxes.variances, boxes.half, q + d - m
    for a in range(m):
        totals[k, a], coupling[a, a] = sqrt(totals[k, a]), 0.0
        for b in range(a):
            product = sums[k, first + b, first + a] * boxes.factor[k, d - m + b, d - m + a]
            coupling[a, b] = coupling[b, a] = product / (totals[k, a] * totals[k, b] + 1e-150)
    for a in range(m):
        for b in range(a, -1, -1):
            value = lanes(1.0 if a == b else 0.0) - coupling[a, b]
            for other in range(m):
                value += 0.75 * coupling[a, other] * coupling[b, other]
            if a == b:
                totals[k, a] /= sqrt(value)
            sums[k, first + a, first + b] += totals[k, a] * value * totals[k, b]


@subroutine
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
    asked: int,
    most_odds: float,
    flags: int,
) -> None:
    """Do what `estep.expect` does. `moment_tiles` may ask for the first component's row moments."""
    work, boxes = as_work(space, 0, work_layout), as_boxes(box_space, 0, layout)
    data, offsets, out = as_tiles(tiles), as_tiles(offset_tiles), as_tiles(out_tiles)
    exported, share = as_tiles(moment_tiles), work.share
    for problem in range(len(fits)):
        fit, g = as_fit(fits, problem, fit_layout), problem % data.shape[0]
        n_components, q, d = fit.coefficients.shape
        width, diagonal = 2 + q + d + 2 * m, rules[problem, 2] == IDENTITY
        n_shares = n_components + data.shape[2] - width
        prepare(fit, work)
        factorise(fit, work, boxes, order, d - m)
        form = PLAIN if diagonal else asked
        for k in range(n_components):
            boxes.loadings[k, m] = 0.0
            if form == ROUGH:
                chain(boxes, k, d - m, m)
            elif most_odds < np.inf and not diagonal:
                split(boxes, k, d - m, m, most_odds)
        fit.loglik[0], fit.entropy[0] = 0.0, 0.0
        for k in range(n_components + 1):
            fit.counts[k], fit.wins[k] = 0.0, 0.0
        for i in range(n_components * (q + d) ** 2):
            fit.moments[i], boxes.sums[i] = 0.0, 0.0
        for i in range(n_components * m):
            boxes.variances[i] = 0.0
        for t in range(data.shape[1]):
            for k in range(n_components):
                share[k] = work.constant[k] + condition(
                    fit, boxes, data, g, t, k, order, m, diagonal, form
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
            given, weight = flags & GIVEN > 0, data[g, t, 0]
            factor = weigh_tile(fit, share, n_shares, weight, given, out, problem, t)
            for k in range(0 if out.shape[0] else n_components):
                owned = factor * share[k]
                if form == ROUGH:
                    _accumulate_roughly(boxes, k, q, d, m, owned)
                else:
                    _accumulate(boxes, k, q, d, m, owned, diagonal)
        for k in range(0 if out.shape[0] else n_components):
            if form == ROUGH:
                _add_covariances(boxes, k, q, d, m)
            _whiten(fit, work, boxes, order, k)
