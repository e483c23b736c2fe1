"""Decide from its values how each modelled column was recorded: rounded, censored or piled."""

from collections import Counter
from dataclasses import replace

import numpy as np

from mssr_stats.formula import Design
from mssr_stats.formula.kinds import ABOVE, BELOW, CODE, LEVELLED
from mssr_stats.formula.variables import Variable
from mssr_stats.mixture.fitted import Mixture
from mssr_stats.mixture.options import Options
from mssr_stats.mixture.recording import Recording
from mssr_stats.mixture.table import Table
from mssr_stats.piles import MAX_LEVELS, Pile, find_piles
from mssr_stats.resolution import tally

_COARSE = 0.3  # a step of this many standard deviations adds 0.75% to the variance
_NARROW = 2.0  # squared steps; a floored component this narrow in a column needs its intervals
_SHORT_SCALE = 11  # points
_LONG_SCALE, _ABRUPT = 25, 0.05  # so many points are a scale too, if an end has this share
_SLIPS = (
    20  # times as many rows: an end so much fuller than the value beyond it may be the true one
)
_STRAY = 0.15  # of both neighbours' counts: such a value gets no cell of its own
_WIDEST = 2.5  # times both neighbouring gaps: a wider one holds an empty cell


def response_steps(table: Table, made: Design, options: Options) -> np.ndarray:
    """Return the steps, with a regression's refined until every value is on their lattice.

    A few odd numbers among even ones do not set a column's step, but they do bear on its slopes.
    Nor is the rare middle of a three-point scale off its lattice.
    """
    steps = table.steps.copy()
    for j, variable in enumerate(made.left.variables):
        if table.predictors is None and len(np.unique(table.response[:50, j])) > 4:
            continue
        distinct, counts = tally(table.response[:, j], table.weights)
        refined = table.predictors is not None or len(distinct) == 3
        if refined and steps[j] and not variable.kind and _given_step(options, variable) is None:
            offsets = (distinct - distinct[counts.argmax()]) / steps[j]
            off = [np.abs(offsets * k - np.round(offsets * k)) > 1e-6 for k in range(1, 6)]
            if counts[off[0]].sum() <= 0.1 * counts.sum():
                steps[j] /= next((k + 1 for k, own in enumerate(off) if not own.any()), 1)
    return steps


def read_recordings(table: Table, made: Design, options: Options) -> tuple[Recording, ...]:
    """Return what each column's values mean, from the formula and from the values themselves."""
    repeats = table.weights
    if options.weight_type == "survey" or (repeats % 1).any():  # a heavy row is not a pile of rows
        repeats = (repeats > 0).astype(float)
    recordings = []
    for j, variable in enumerate(made.left.variables):
        own, values = _declared(variable), table.response[:, j]
        if table.kinds[j] in ("", "shared regression") and not own.levels:
            marks = np.zeros(len(values)) if made.marks is None else made.marks[:, j]
            own, inside = _with_limits(own, values, marks), np.where(marks == 0, values, np.nan)
            if _given_step(options, variable) != 0:
                piles = [
                    p for p in find_piles(*tally(inside, repeats)) if _counts(p, table, j, made)
                ]
                own = _with_piles(own, piles, table.steps[j], classes=made.labels is not None)
                own = _as_brackets(own, *tally(inside, repeats), table.steps[j])
            if not own.rounded and _is_coarse(own, table, j):
                own = rounded(own, table, j, _given_step(options, variable) is not None)
        recordings.append(own)
    return _as_one_scale(recordings, table)


def _as_one_scale(recordings: list[Recording], table: Table) -> tuple[Recording, ...]:
    """Open both ends of the items that share a short range, or lie within it and share an end."""
    ranges = {}
    for j, own in enumerate(recordings if table.predictors is None else ()):
        if own.rounded and not (len(own.edges) or own.censored or own.piles):
            values, step = table.response[table.weights > 0, j], float(f"{table.steps[j]:.6g}")
            if np.nanmax(values) - np.nanmin(values) < (_SHORT_SCALE - 0.5) * step:
                ranges[j] = (float(np.nanmin(values)), float(np.nanmax(values)), step)
    for (low, high, step), count in Counter(ranges.values()).most_common():
        for j, (least, most, own_step) in ranges.items() if count > 1 else ():
            within = least == low <= most <= high or low <= least <= most == high
            for side, end, inwards in (("floor", low, 0.5), ("ceiling", high, -0.5)):
                if within and own_step == step and np.isinf(getattr(recordings[j], side)):
                    recordings[j] = _ended(recordings[j], side, end + inwards * table.steps[j], end)
    return tuple(recordings)


def _declared(variable: Variable) -> Recording:
    """Return what the formula says of a variable."""
    if variable.kind not in LEVELLED or variable.levels is None:
        return Recording(distribution=variable.arguments.get("distribution", ""))
    levels = tuple(map(str, variable.levels))
    if variable.kind == "factor":
        return Recording(levels)
    edges, last = np.arange(len(levels) + 1) + 0.5, float(len(levels))
    return Recording(levels, "", True, edges, edges[:-1] + 0.5, 1.5, last - 0.5, (1.0, last))


def _given_step(options: Options, variable: Variable) -> float | None:
    """Return the step that the user gave for a variable or its column, if any."""
    if not isinstance(options.resolution, dict):
        return options.resolution  # type: ignore[return-value]
    given = {str(name): step for name, step in options.resolution.items()}
    return next((given[name] for name in (variable.name, *variable.columns) if name in given), None)


def _with_limits(own: Recording, values: np.ndarray, marks: np.ndarray) -> Recording:
    """Take a limit for the whole column where it has just one, and else leave it to the rows."""
    for side, name in ((BELOW, "floor"), (ABOVE, "ceiling")):
        if len(limits := np.unique(values[marks == side])):
            if len(limits) > 1 or np.any(side * values[marks == 0] >= side * limits[0]):
                own = replace(own, censored=True)
            else:
                own = _ended(own, name, float(limits[0]), float(limits[0]))
    return own


def _ended(own: Recording, side: str, limit: float, written: float) -> Recording:
    if side == "floor":
        return replace(own, floor=limit, ends=(written, own.ends[1]))
    return replace(own, ceiling=limit, ends=(own.ends[0], written))


def _counts(pile: Pile, table: Table, j: int, made: Design) -> bool:
    """Tell whether a pile is the column's own, and not that of one row which is repeated."""
    rows = np.flatnonzero(table.response[:, j] == pile.value)[:10_000]
    alike = np.nan_to_num(np.hstack(table.take(rows).row_arrays))
    lone = alike.shape[1] == 1 or np.all(table.response[rows] == pile.value)
    return bool(lone or pile.value == 0 or len(np.unique(alike, axis=0)) >= 3)


def _with_piles(own: Recording, piles: list[Pile], step: float, classes: bool) -> Recording:
    """Add floors, ceilings and piles. Among known classes a pile is kept as a value."""
    for pile in piles:
        if pile.kind not in ("floor", "ceiling"):
            if not classes or pile.kind != "pile":
                own = replace(own, piles=(*own.piles, pile.value))
        elif np.isinf(getattr(own, pile.kind)) and not own.censored:
            inwards = step / 2 if pile.kind == "floor" else -step / 2
            own = _ended(
                own, pile.kind, pile.limit + inwards * (pile.limit == pile.value), pile.value
            )
    return own


def _as_brackets(
    own: Recording, distinct: np.ndarray, counts: np.ndarray, step: float
) -> Recording:
    """Take several piles for cells, where they and a few more values are nearly all the column.

    Incomes that are given as their brackets' midpoints are so, with some imputed ones between.
    """
    common = counts >= 0.01 * counts.sum()
    inner = [value for value in own.piles if value != 0]
    if len(inner) < 2 or not step or own.censored or not 3 < common.sum() <= MAX_LEVELS:
        return own
    if (
        counts[common].sum() < 0.85 * counts.sum()
        or counts[np.isin(distinct, inner)].sum() < counts.sum() / 3
    ):
        return own
    edges, centres = _uneven_cells(distinct[common], counts[common], 0.0)
    own = Recording(rounded=True, edges=edges, centres=centres)
    own = _ended(own, "floor", float(edges[1]), float(centres[0]))
    return _ended(own, "ceiling", float(edges[-2]), float(centres[-1]))


def _is_coarse(own: Recording, table: Table, j: int) -> bool:
    """Tell whether a column is a scale, or its step is large beside its residual spread."""
    values, step = table.response[:, j], table.steps[j]
    used = ~np.isnan(values) & (table.weights > 0) & ~np.isin(values, own.piles)
    if not step or used.sum() < 2:
        return False
    values, shares = values[used], table.weights[used] / table.weights[used].sum()
    residuals = values - shares @ values
    if step > _COARSE * np.sqrt(shares @ residuals**2):
        return True
    if len(np.unique(values[:200])) <= _LONG_SCALE:
        counts = _without_slips(*tally(values, table.weights[used]))[1]
        most = _LONG_SCALE if counts[[0, -1]].max() >= _ABRUPT * counts.sum() else MAX_LEVELS
        if len(counts) <= most and counts.sum() >= 10 * len(counts):
            return True
    if table.predictors is None:
        return False
    design = table.predictors[used] * np.sqrt(shares)[:, None]
    design = design / np.maximum(np.linalg.norm(design, axis=0), 1e-300)
    scaled = values * np.sqrt(shares)
    return bool(
        step > _COARSE * np.linalg.norm(scaled - design @ np.linalg.lstsq(design, scaled)[0])
    )


def _without_slips(distinct: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Leave out a rare value beyond an abrupt end, such as one 7.5 on a scale that stops at 7."""
    if len(distinct) < 5:
        return distinct, counts
    few = max(1, 0.002 * counts.sum())
    low, high = (
        bool(own[0] <= min(own[1] / _SLIPS, few) and 3 * own[1] >= own[2])
        for own in (counts, counts[::-1])
    )
    return distinct[low : len(counts) - high], counts[low : len(counts) - high]


def rounded(own: Recording, table: Table, j: int, given: bool) -> Recording:
    """Return a column's recording as rounded: its cells, and whether those at the ends are open.

    An end is open where a scale seems to stop: the cell beside it is in use, and the scale is short
    or the end is crowded. In a regression the values must rise towards a crowded end.
    """
    values, step = table.response[:, j], table.steps[j]
    distinct, counts = tally(np.where(np.isin(values, own.piles), np.nan, values), table.weights)
    own = replace(own, rounded=True, centres=distinct[[counts.argmax()]])
    offsets = (distinct - own.centres[0]) / step
    off = counts[np.abs(offsets - np.round(offsets)) > 1e-3].sum() > 0.1 * counts.sum()
    sparse = len(distinct) > 2 and np.diff(distinct).min() > 1.5 * step
    if (off or sparse) and not given and 3 * len(distinct) <= counts.sum():
        edges, centres = _uneven_cells(distinct, counts, step)
        own = replace(own, edges=edges, centres=centres)
    if table.predictors is None and np.isinf(own.ends).all():
        distinct, counts = _without_slips(distinct, counts)
    lower, upper = own.cells(distinct, step)
    for side, end, beside, inner, outer in (
        ("floor", 0, 1, upper, lower),
        ("ceiling", -1, -2, lower, upper),
    ):
        if len(distinct) < 3 or own.censored or abs(outer[beside] - inner[end]) > 0.1 * step:
            continue
        expected = counts.sum() * (upper - lower)[end] * _normal_density(distinct, counts)[end]
        crowded = counts[end] > expected + 3 * np.sqrt(expected + 1)
        if table.predictors is None:
            stops = crowded or (len(distinct) <= _SHORT_SCALE and counts[end] >= 3)
        else:
            stops = crowded and counts[end] >= counts[beside]
        if distinct[end] == own.ends[end] or (stops and np.isinf(own.ends[end])):
            own = _ended(own, side, float(inner[end]), float(distinct[end]))
    return own


def _normal_density(distinct: np.ndarray, counts: np.ndarray) -> np.ndarray:
    squares = (distinct - np.average(distinct, weights=counts)) ** 2
    variance = np.average(squares, weights=counts)
    return np.exp(-squares / (2 * variance)) / np.sqrt(2 * np.pi * variance)


def _uneven_cells(distinct: np.ndarray, counts: np.ndarray, step: float) -> tuple[np.ndarray, ...]:
    """Return the `edges` and `centres` of cells for tied values on no lattice of `step`."""
    gaps, commonest = np.diff(distinct), distinct[counts.argmax()]
    if np.quantile(gaps, 0.9, weights=counts[1:], method="inverted_cdf") < step / 1.9:  # heaps
        return commonest + step * np.array([-0.5, 0.5]), np.array([commonest])
    kept = np.r_[True, counts[1:-1] > _STRAY * np.minimum(counts[:-2], counts[2:]), True]
    values = distinct[kept]
    gaps = np.diff(values)
    before, after = np.append(gaps[0], gaps), np.append(gaps, gaps[-1])
    beside = np.maximum(np.append(0.0, gaps[:-1]), np.append(gaps[1:], 0.0))
    empty, narrower = gaps > _WIDEST * beside.clip(min=gaps.min()), np.minimum(after, before)
    lower = values - np.where(np.append(False, empty), narrower, before) / 2
    upper = values + np.where(np.append(empty, False), narrower, after) / 2
    edges = np.sort(np.r_[lower, upper[:-1][empty], upper[-1]])
    return edges, np.sort(np.r_[values, (lower[1:] + upper[:-1])[empty] / 2])


def with_narrow_columns_rounded(
    table: Table, fits: list[Mixture], options: Options
) -> Table | None:
    """Return the table with the columns rounded whose step limits one of the fits.

    A column can be fine beside its whole spread, and yet coarse beside a component's. None means
    that no fit rests on the floor of a column that is still taken as exact.
    """
    narrow: set[int] = set()
    for fit in fits:
        columns = fit.gaussian.columns
        exact = np.array([not table.recording(j).rounded and table.steps[j] > 0 for j in columns])
        plain = fit.shape == "gaussian" and fit.n_factors is None
        for factor in fit.parameters.factors[fit.floored] if plain and exact.any() else ():
            conditional = 1 / (np.linalg.inv(factor) ** 2).sum(axis=0)
            ratios = conditional[exact] / table.steps[columns[exact]] ** 2
            narrow.update(columns[exact][ratios <= _NARROW].tolist())
    if not narrow or not table.recordings:
        return None
    given = options.resolution is not None
    recordings = [
        rounded(own, table, j, given) if j in narrow else own
        for j, own in enumerate(table.recordings)
    ]
    return replace(table, recordings=tuple(recordings))


def constant_rows(table: Table) -> tuple[float, ...]:
    """Return each value that fills whole rows, far more often than it fills all but one column."""
    values = table.response[:, table.columns_of("")]
    d = values.shape[1]
    same = (values == values[:, :1]).all(axis=1) if d > 2 else np.zeros(len(values), bool)
    found = []
    for value, count in zip(
        *tally(values[same, :1], table.weights[same].clip(max=1e9)), strict=True
    ):
        recordings = [table.recording(j) for j in table.columns_of("")]
        limited = [own for own in recordings if value <= own.floor or value >= own.ceiling]
        if (
            count < 5
            or any(own.levels for own in recordings)
            or any(not own.rounded for own in limited)
        ):
            continue
        nearly = table.weights[(values == value).sum(axis=1) == d - 1].sum()
        if count > (12 if limited else 5) * (nearly + np.sqrt(nearly)):
            found.append(float(value))
    return tuple(found)


def marked(table: Table, marks: np.ndarray | None, constants: tuple[float, ...]) -> Table:
    """Return rows with their piles as gaps, and with the extras that say what was there.

    "hidden" holds each pile's value, an infinity for a code, and otherwise NaN. "below" and
    "above" hold each row's limits; one that is not censored has the nearest limit that it clears.
    """
    response, extras = table.response, dict(table.extras)
    hidden = np.zeros(response.shape, bool) if marks is None else marks == CODE
    for j, own in enumerate(table.recordings):
        if own.piles:
            hidden[:, j] |= np.isin(response[:, j], own.piles)
    numbers = table.columns_of("")
    for value in constants:
        hidden[np.ix_((response[:, numbers] == value).all(axis=1), numbers)] = True
    if hidden.any():
        extras["hidden"] = np.where(hidden, np.nan_to_num(response, nan=np.inf), np.nan)
        response = np.where(hidden, np.nan, response)
    if marks is not None and np.isin(marks, (BELOW, ABOVE)).any():
        for name, side in (("below", BELOW), ("above", ABOVE)):
            extras[name] = np.column_stack(
                [
                    -side * _limits(-side * v, m == side)
                    for v, m in zip(response.T, marks.T, strict=True)
                ]
            )
    return replace(table, response=response, extras=extras)


def _limits(values: np.ndarray, censored: np.ndarray) -> np.ndarray:
    known = np.r_[-np.inf, np.unique(values[censored])]
    return np.where(censored, values, known[np.searchsorted(known, np.nan_to_num(values)) - 1])
