"""Quick EM for plain Gaussian mixtures on one table: single precision, and momentum.

It runs the race of starts, and brings a leader so near its maximum that the exact kernel has
only to confirm it. The E-step is `products.sum_terms`, on rows that are whitened once for all
fits; the M-step is the usual one. The momentum is Nesterov's, with restarts. It acts on the
E-step's sums, so every iterate is a member of its family.
"""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from mssr_stats.mixture.engine.estep import prepare
from mssr_stats.mixture.engine.gap_terms import Gaps
from mssr_stats.mixture.engine.matrices import multiply
from mssr_stats.mixture.engine.mstep import maximise, restore_stopped, save_parameters
from mssr_stats.mixture.engine.products import sum_terms
from mssr_stats.mixture.engine.state import as_fit, as_work, fit_shapes
from mssr_stats.runtime import kernel, subroutine
from mssr_stats.runtime.lane_arrays import Record, record_layout, record_viewer
from mssr_stats.runtime.lanes import (
    LANES,
    absolute,
    anywhere,
    lanes,
    maximum,
    minimum,
    sqrt,
    where,
)

_ROUNDING = 3e-8  # a log density's error, as a share of the size of its terms
_BLUR = 3e5  # the size at which that error begins to matter in a race
_MOST_RATE = 0.95  # of the sums' last change, that momentum adds to them
_MOST_CHANGE = 0.3  # that it makes to a component's count, as a share
_MOST_GROWTH = 3.0  # of a component's precision: a step with more has overshot


def _shapes(k: int, d: int, n_terms: int) -> dict[str, tuple[int, ...]]:
    by_term = (k + 2, n_terms + -n_terms % 4)  # with the noise, and a spare share
    return {
        "slopes": by_term,
        "sums": by_term,
        "going": (1,),
        "loglik": (1,),
        "last": by_term,  # the sums of the last step that was accepted
        "age": (1,),  # the steps since momentum's restart
        "sizes": (k,),  # of each component's terms, at a typical row
        "whitener": (k, d, 1 + d),  # turns (1, values) into a component's whitened residual
        "frame": (d, 1 + d),  # turns them into its residual
        "square": (2, 1 + d, 1 + d),
    }


_QUICK = Record("quick", dict.fromkeys(_shapes(1, 1, 1), LANES))
_as_quick = record_viewer(_QUICK)
_SUMS, _GOING, _LOGLIK = 1, 2, 3
_WINS = list(fit_shapes(1, 1, 1)).index("wins")


@lru_cache(maxsize=256)
def quick_layout(k: int, d: int, n_terms: int) -> tuple[np.ndarray, int]:
    """Return the layout and the size of the work space."""
    return record_layout(_QUICK, _shapes(k, d, n_terms))


@subroutine
def _set_slopes(fit: Any, work: Any, quick: Any, pairs: np.ndarray, k: int) -> Any:
    """Write the slopes of a component's log density by the terms, and return their size."""
    d = fit.coefficients.shape[2]
    whitener, square, frame, p = quick.whitener, quick.square, quick.frame, 1 + d
    for j in range(d):
        frame[j, 0] = 0.0 - fit.coefficients[k, 0, j]
    if len(pairs) == 1 + 2 * d:  # a diagonal family
        square[0] = 0.0
        for j in range(d):
            origin, scale = (
                work.whitener[k, j, j] * frame[j, 0],
                work.whitener[k, j, j] * frame[j, 1 + j],
            )
            whitener[k, j, 0], whitener[k, j, 1 + j] = origin, scale
            square[0] += origin * origin
            square[0, 1 + j], square[1 + j, 1 + j] = origin * scale, scale * scale
    else:
        own, turned = (whitener, k * d * p, p, 1), (whitener, k * d * p, 1, p)
        multiply(own, (work.whitener, k * d * d, d, 1), (frame, 0, p, 1), (d, d, p), False)
        multiply((square, 0, p, 1), turned, own, (p, d, p), True)
    size = lanes(0.0)
    for a in range(p):
        size += square[a, a]
        square[a, a] *= 0.5
    for f in range(len(pairs)):
        quick.slopes[k, f] = 0.0 - square[pairs[f, 0] - 1, pairs[f, 1] - 1]
    quick.slopes[k, 0] += work.constant[k]
    return size


@subroutine
def _set_moments(fit: Any, quick: Any, pairs: np.ndarray, k: int, rate: Any) -> None:
    """Give the M-step a share's count and whitened moments, from its sums carried on at `rate`."""
    n_components, _, d = fit.coefficients.shape
    whitener, square, moments, p = quick.whitener, quick.square, fit.moments, 1 + d
    for f in range(len(pairs)):
        a, b, now = pairs[f, 0] - 1, pairs[f, 1] - 1, quick.sums[k, f]
        value = now + rate * (now - quick.last[k, f])
        square[a, b], square[b, a], quick.last[k, f] = value, value, now
    fit.counts[k] = square[0]
    if k == n_components:
        return
    moments[k, 0, 0] = square[0]
    if len(pairs) == 1 + 2 * d:
        for j in range(d):
            origin, scale = whitener[k, j, 0], whitener[k, j, 1 + j]
            mean = origin * square[0] + scale * square[0, 1 + j]
            cross = origin * square[0, 1 + j] + scale * square[1 + j, 1 + j]
            moments[k, 0, 1 + j], moments[k, 1 + j, 1 + j] = mean, origin * mean + scale * cross
        return
    half, corner = (square, p * p, p, 1), (moments, k * p * p + p + 1, p, 1)
    multiply(half, (whitener, k * d * p, p, 1), (square, 0, 1, p), (d, p, p), False)
    multiply(corner, half, (whitener, k * d * p, 1, p), (d, p, d), True)
    for j in range(d):
        moments[k, 0, 1 + j] = square[1, j, 0]


@subroutine
def _momentum(fit: Any, quick: Any, least: Any, limit: int, pooled: bool) -> Any:
    """Judge an E-step, stop the lanes that are done, and return the next M-step's rates.

    A step that momentum spoilt is taken back. In a race any small change ends a lane. A pooled fit
    ends only on a plain step, but also on one that loses, which rounding has then taken over.
    """
    active, age, gain = quick.going[0] > 0.0, quick.age[0], quick.loglik[0] - fit.previous[0]
    carried = age > 1.0
    lost = active & carried & ((gain < 0.0) | (gain != gain))
    moving = carried | (gain > least) if pooled else lost | (absolute(gain) > least)
    fit.loglik[0] = where(active, quick.loglik[0], fit.loglik[0])
    fit.converged[0] = where(active, where(moving, 0.0, 1.0), fit.converged[0])
    active = active & moving & (fit.iterations[0] < limit)
    quick.going[0] = where(active, 1.0, 0.0)
    fit.iterations[0] += quick.going[0]
    fit.previous[0] = where(active, where(lost, fit.previous[0], quick.loglik[0]), fit.previous[0])
    age = where(lost | (carried & (gain <= least)), 0.0, age)
    rate = where(active & (age > 0.0) & (fit.iterations[0] < limit), age / (age + 2.0), 0.0)
    rate, quick.age[0] = minimum(rate, _MOST_RATE), age + 1.0
    _, n_shares, n_terms = quick.sums.shape
    for i in range(n_shares * n_terms if anywhere(lost) else 0):
        quick.sums[i] = where(lost, quick.last[i], quick.sums[i])
    for k in range(n_shares - 1):
        change = absolute(quick.sums[k, 0] - quick.last[k, 0])
        rate = minimum(_MOST_CHANGE * quick.sums[k, 0] / change, rate)
    return rate


@subroutine
def _step_back(fit: Any, work: Any, quick: Any, kept: Any) -> None:
    """Undo the last M-step in all lanes but the `kept`. The next one is then plain."""
    restore_stopped(fit, work, kept)
    quick.age[0] = where(kept, quick.age[0], 0.0)
    fit.previous[0] = where(kept, fit.previous[0], -np.inf)


@kernel(_nrt=False)
def hasten(
    fits: np.ndarray,
    fit_layout: np.ndarray,
    space: np.ndarray,
    work_layout: np.ndarray,
    quick_space: np.ndarray,
    layout: np.ndarray,
    rules: np.ndarray,
    rows: tuple[np.ndarray, np.ndarray, np.ndarray, float, float, float],
    gaps: tuple[np.ndarray, np.ndarray, Gaps] | None,
    room: tuple[np.ndarray, np.ndarray, np.ndarray],
    lists: tuple[np.ndarray, np.ndarray, np.ndarray],
    switches: tuple[bool, bool],
    steps: tuple[int, int],
    tol: float,
    pending: np.ndarray,
    blurred: np.ndarray,
) -> None:
    """Iterate the rows of fits that are `pending`, as `em.iterate` does.

    Args:
        rows: The `table` and `pairs` of `sum_terms`; the matrix that turns its values into the
            centred responses; the rows' weight; a constant of the log-likelihood; and the noise's
            log density, or NaN.
        room: That of `sum_terms`.
        lists: Space for its `slopes` and `columns`, and for its other results.
        switches: Whether a row's lanes hold one fit, and whether there is a prior.
        steps: The most iterations in this call, and the most of one fit.
        pending: 1 for a row that is to begin, 2 for one that a call left unfinished, and 0.
        blurred: Marks the rows that need double precision to go on.
    """
    (table, pairs, frame, n, constant, noise), (slopes, columns, results) = rows, lists
    (pooled, prior), (budget, limit) = switches, steps
    work, quick = as_work(space, 0, work_layout), _as_quick(quick_space, 0, layout)
    by_term, flat, width = quick.slopes.shape[2], quick_space[0], 1 if pooled else LANES
    sums, going, loglik = flat[layout[_SUMS, 0] :], layout[_GOING, 0], layout[_LOGLIK, 0]
    log_volume = 0.0  # densities are by the table's values, so that no unit enters the rounding
    for i in range(len(frame)):
        log_volume += math.log(frame[i, i])
        for j in range(len(frame)):
            quick.frame[i, 1 + j] = frame[i, j]
    for problem in range(len(fits)):
        fit, rule = as_fit(fits, problem, fit_layout), rules[problem]
        n_components, _, d = fit.coefficients.shape
        n_shares, fewest = n_components + (noise == noise), 0.0 if pooled else (2 * d + 1.5) / n
        if pending[problem] == 1:
            quick.age[0], quick.going[0], pending[problem] = -1.0, 1.0, 2
        while pending[problem] and budget:
            budget -= 1
            prepare(fit, work)
            for k in range(n_components + 1):
                work.constant[k] += log_volume
            active, thinnest, growth, rounding = (
                quick.going[0] > 0.0,
                lanes(0.0),
                lanes(0.0),
                lanes(0.0),
            )
            for k in range(n_components):
                size = _set_slopes(fit, work, quick, pairs, k)
                growth, quick.sizes[k] = maximum(size / quick.sizes[k], growth), size
                thinnest = maximum(thinnest, where(fit.weights[k] >= fewest, size, 0.0))
                size = minimum(size, _BLUR)
                rounding += n * fit.weights[k] * size * size
            rounding, age = _ROUNDING * sqrt(rounding), quick.age[0]
            if anywhere(active & (age > 1.0) & (growth > _MOST_GROWTH)):
                _step_back(fit, work, quick, (age <= 1.0) | (growth <= _MOST_GROWTH))
                continue
            if anywhere(active & (thinnest > _BLUR)):  # which the last M-step cannot have got right
                _step_back(fit, work, quick, (quick.going[0] <= 0.0) | (age < 0.0))
                pending[problem], blurred[problem] = 0, True
                break
            quick.slopes[n_components, 0] = (
                work.constant[n_components] + noise if noise == noise else lanes(0.0)
            )
            for i in range(np.uintp(n_shares * by_term * LANES)):
                slopes[i] = flat[i]
                flat[i] -= slopes[i]  # what is rounded off, which the log-likelihood gets back
            n_columns = 0
            for k in range(n_shares):
                for f in range(by_term):
                    quick.sums[k, f] = where(active, 0.0, quick.sums[k, f])
                for lane in range(width):
                    columns[n_columns] = k * by_term * LANES + lane
                    n_columns += flat[going + lane] > 0.0
            columns[n_columns], n_fits = (n_components + 1) * by_term * LANES, n_columns // n_shares
            wins = results[LANES:]
            sum_terms(
                table, pairs, slopes, columns, n_fits, n_shares, room, sums, results, wins, gaps
            )
            for c in range(n_columns):
                own = np.intp(columns[c % n_fits])
                for same in range(own, LANES if pooled else own + 1):
                    flat[loglik + same] = results[c % n_fits] + constant - n * log_volume
                    fits[problem, fit_layout[_WINS, 0] + c // n_fits * LANES + same] = wins[c]
            returned = lanes(0.0)
            for i in range(n_shares * by_term):
                if pooled:
                    quick.sums[i] = sums[i * LANES]
                returned += quick.slopes[i] * quick.sums[i]
            quick.loglik[0] += returned
            rate = _momentum(fit, quick, maximum(rounding, tol * n), limit, pooled)
            for k in range(n_components + 1):
                _set_moments(fit, quick, pairs, k, rate)
            active = quick.going[0] > 0.0
            if anywhere(active):
                save_parameters(fit, work)
                maximise(fit, work, rule[0], rule[1], rule[2], prior, 1)
                restore_stopped(fit, work, active)
            else:
                doubtful = (rounding > tol * n) | (fit.loglik[0] < fit.previous[0] - tol * n)
                pending[problem], blurred[problem] = 0, pooled and anywhere(doubtful)
