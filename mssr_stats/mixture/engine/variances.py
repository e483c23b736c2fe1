"""The variances along each component's axes: the rules for volume and shape, and the floor.

With scatter s along an axis and n rows, every rule minimises the sum of s / v + n log v over
the variances v that its family allows and that are at least their bounds.
"""

from typing import Any

from mssr_stats.mixture.families import EQUAL, IDENTITY, VARIES
from mssr_stats.runtime import subroutine
from mssr_stats.runtime.lanes import (
    absolute,
    anywhere,
    exp,
    lanes,
    log,
    maximum,
    minimum,
    sqrt,
    where,
)

_NEWTON_STEPS = 4


@subroutine
def _pool(fit: Any, work: Any, over_components: bool, over_axes: bool) -> None:
    """One variance for each block of equal ones: its pooled scatter, or its highest bound."""
    n_components, d, _ = fit.axes.shape
    height, width = n_components if over_components else 1, d if over_axes else 1
    for top in range(0, n_components, height):
        for left in range(0, d, width):
            scatter, size, bound = lanes(0.0), lanes(0.0), lanes(0.0)
            for k in range(top, top + height):
                for j in range(left, left + width):
                    scatter += work.scatter[k, j, j]
                    size += work.size[k]
                    bound = maximum(bound, work.bound[k, j])
            variance = maximum(scatter / size, bound)
            for k in range(top, top + height):
                for j in range(left, left + width):
                    fit.variances[k, j] = variance


@subroutine
def _equal_shape(fit: Any, work: Any) -> None:
    """Variances that are volume[k] x shape[j]: improve the shape, then the volumes."""
    n_components, d, _ = fit.axes.shape
    inverse_volume, shape = work.level, work.row
    total = lanes(0.0)
    for k in range(n_components):
        inverse_volume[k] = 1.0 / fit.variances[k, 0]
        total += work.size[k]
    for j in range(d):
        scatter, bound = lanes(0.0), lanes(0.0)
        for k in range(n_components):
            scatter += work.scatter[k, j, j] * inverse_volume[k]
            bound = maximum(bound, work.bound[k, j] * inverse_volume[k])
        shape[j] = maximum(scatter / total, bound)
    for k in range(n_components):
        scatter, bound = lanes(0.0), lanes(0.0)
        for j in range(d):
            inverse = 1.0 / shape[j]
            scatter += work.scatter[k, j, j] * inverse
            bound = maximum(bound, work.bound[k, j] * inverse)
        volume = maximum(scatter / (d * work.size[k]), bound)
        for j in range(d):
            fit.variances[k, j] = volume * shape[j]


@subroutine
def _equal_volume(fit: Any, work: Any) -> None:
    """Variances max(scatter / m[k], bound), with one determinant and sum(m) = N.

    In logarithms, each m[k] fills its component up to the common volume, and Newton's method
    finds that volume. Where no bound is met the first pass is exact.
    """
    n_components, d, _ = fit.axes.shape
    logs, level = work.logs, work.level
    total, volume, least = lanes(0.0), lanes(0.0), lanes(-1e300)
    for k in range(n_components):
        mean_scatter, mean_bound = lanes(0.0), lanes(0.0)
        for j in range(d):
            logs[0, k, j] = log(maximum(work.scatter[k, j, j], 1e-30 * work.bound[k, j]))
            logs[1, k, j] = log(work.bound[k, j])
            mean_scatter += logs[0, k, j] / d
            mean_bound += logs[1, k, j] / d
        level[k] = mean_scatter
        total += work.size[k]
        volume += exp(mean_scatter)
        least = maximum(least, mean_bound)
    volume = maximum(log(volume / total), least)
    for step in range(_NEWTON_STEPS + 1):
        multipliers, slope, bounded = lanes(0.0), lanes(0.0), lanes(0.0)
        for k in range(n_components):
            log_multiplier, free = level[k] - volume, lanes(d)
            for _ in range(d):
                excess, now_free = -d * volume, lanes(0.0)
                for j in range(d):
                    excess += maximum(logs[0, k, j] - log_multiplier, logs[1, k, j])
                    now_free += where(logs[0, k, j] - log_multiplier > logs[1, k, j], 1.0, 0.0)
                changed = now_free < free
                if not anywhere(changed):
                    break
                free = minimum(free, now_free)
                log_multiplier += where(changed, excess / maximum(free, 1.0), 0.0)
            multiplier = exp(log_multiplier)
            multipliers += multiplier
            slope += multiplier * d / maximum(free, 1.0)
            bounded += d - free
            for j in range(d):
                scatter = maximum(work.scatter[k, j, j], 1e-30 * work.bound[k, j])
                fit.variances[k, j] = maximum(scatter / multiplier, work.bound[k, j])
        move = maximum(volume + log(multipliers / total) * multipliers / slope, least) - volume
        unsettled = ((bounded > 0.0) | (lanes(step) > 0.0)) & (absolute(move) > 1e-9)
        if not anywhere(unsettled):
            break
        volume += where(unsettled, move, 0.0)


@subroutine
def _raise_bounds(fit: Any, work: Any, k: int, thin: Any) -> None:
    """Set bounds that keep a covariance above a floor which differs between variables.

    Along the component's axes the floor is a full matrix G. Variances that make
    diag(variances) - G diagonally dominant, after scaling, clear it in every direction.
    """
    d = fit.axes.shape[1]
    floor, pressure = work.matrix, work.row
    for i in range(d):
        for j in range(i + 1):
            value = lanes(0.0)
            for m in range(d):
                value += fit.axes[k, m, i] * fit.floor[m] * fit.axes[k, m, j]
            floor[i, j] = value
            floor[j, i] = value
        pressure[i] = sqrt(floor[i, i]) / maximum(fit.variances[k, i], floor[i, i])
    for j in range(d):
        bound = lanes(0.0)
        for i in range(d):
            bound += absolute(floor[i, j]) * pressure[i]
        work.bound[k, j] = where(thin, bound / pressure[j], work.bound[k, j])


@subroutine
def fit_variances(fit: Any, work: Any, volume: int, shape: int) -> None:
    """Apply the family's rule, above the floor, and mark the components that rest on it."""
    n_components, d, _ = fit.axes.shape
    lowest, highest = fit.floor[0], fit.floor[0]
    for j in range(d):
        lowest, highest = minimum(lowest, fit.floor[j]), maximum(highest, fit.floor[j])
    for k in range(n_components):
        for j in range(d):
            work.bound[k, j] = highest if shape == IDENTITY else lowest
    for attempt in range(2):
        if volume == VARIES and shape == EQUAL:
            _equal_shape(fit, work)
        elif volume == EQUAL and shape == VARIES:
            _equal_volume(fit, work)
        else:
            _pool(fit, work, volume == EQUAL, shape == IDENTITY)
        again = False
        for k in range(n_components):
            least, slack = fit.variances[k, 0], lanes(2.0)
            for j in range(d):
                least = minimum(least, fit.variances[k, j])
                slack = minimum(slack, fit.variances[k, j] / work.bound[k, j])
            fit.floored[k] = where(slack < 1.0 + 1e-9, 1.0, 0.0)
            thin = (least < highest) & (lowest < highest * (1.0 - 1e-12))
            if attempt == 0 and anywhere(thin):
                _raise_bounds(fit, work, k, thin)
                for j in range(d):
                    again |= anywhere(thin & (fit.variances[k, j] < work.bound[k, j]))
        if not again:
            break
