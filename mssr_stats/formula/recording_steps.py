"""The recording step of each modelled variable, and the notes on its columns."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from mssr_stats.formula.checks import identifier_note
from mssr_stats.formula.columns import Floats, kind_of, listing, to_numbers
from mssr_stats.formula.kinds import LEVELLED
from mssr_stats.formula.outcomes import COUNTED
from mssr_stats.formula.spaced_ties import blurs_a_cluster, tied_step
from mssr_stats.formula.variables import Variable, columns_of
from mssr_stats.resolution import recording_step, tally

Resolution = float | Mapping[str, float] | None


def steps_and_notes(
    variables: list[Variable],
    frame: pd.DataFrame,
    weights: Floats | None,
    resolution: Resolution,
    survey: bool = False,
) -> tuple[Floats, dict[str, float], list[str]]:
    """Return each variable's step, each column's, and sentences on the columns."""
    measured = [variable for variable in variables if variable.kind not in (*COUNTED, *LEVELLED)]
    columns = [n for n in columns_of(measured) if kind_of(frame[n]) in ("numeric", "logical")]
    given = _given_steps(resolution, columns, [variable.name for variable in variables])
    repeats = weights
    if weights is not None and (survey or (weights % 1).any()):  # a heavy row is not a pile of rows
        repeats = (weights > 0).astype(np.float64)
    raw, notes = {}, []
    for name in columns:
        values = to_numbers(frame[name])
        ties = tally(values, repeats)
        notes += identifier_note(name, *ties)
        if name in given:
            raw[name] = given[name]
            continue
        raw[name] = recording_step(*(ties if repeats is weights else tally(values, weights)))
        raw[name] = _widened(name, ties, raw[name], notes)
    steps = []
    for variable in variables:
        if variable.kind in COUNTED:
            steps.append(0.0)
        elif variable.kind in LEVELLED:
            steps.append(1.0)
        elif variable.name in given:
            steps.append(given[variable.name])
        elif variable.expression is None:
            steps.append(raw[variable.name])
        else:
            step = _carried_step(variable, frame, raw, weights)
            if not given.keys() & variable.columns:  # round() makes a lattice of its own
                values = variable.numbers(frame)
                step = max(step, recording_step(values, weights))
                step = _widened(variable.name, tally(values, repeats), step, notes, carried=True)
            steps.append(step)
    return np.array(steps, dtype=np.float64), raw, notes


def _widened(
    name: str, ties: tuple[Floats, Floats], step: float, notes: list[str], carried: bool = False
) -> float:
    """Return the step, or a wider one that the spacing of ties calls for, and note which."""
    wider = tied_step(*ties, 0.0 if carried else step)
    if wider <= (1.1 if carried else 1.5) * step or blurs_a_cluster(*ties, wider):
        return step
    notes.append(
        f"{name!r} has widely spaced ties, so its recording step is taken as {wider:.3g}. That "
        "only keeps components off single values, and needs no action."
    )
    return wider


def _given_steps(resolution: Resolution, columns: list[str], names: list[str]) -> dict[str, float]:
    if resolution is None:
        return {}
    pairs = (
        resolution.items() if hasattr(resolution, "items") else ((c, resolution) for c in columns)
    )
    given = {}
    for name, step in pairs:
        if str(name) not in (*columns, *names):
            raise ValueError(
                f"resolution names {name!r}, which is not modelled. "
                f"Choose from {listing(dict.fromkeys([*columns, *names]))}."
            )
        if not isinstance(step, int | float | np.number) or not 0 <= step < np.inf:
            raise ValueError(
                "resolution must be a step of 0 or more, or a mapping from columns to steps; "
                f"got {step!r}."
            )
        given[str(name)] = float(step)
    return given


def _carried_step(
    variable: Variable, frame: pd.DataFrame, raw: dict[str, float], weights: Floats | None
) -> float:
    """Return the median of |f(x + h/2) - f(x - h/2)|, added in quadrature over the columns."""
    assert variable.expression is not None
    inputs, changes = frame[variable.columns], [0.0]
    weights = np.ones(len(frame)) if weights is None else weights
    for name in variable.columns:
        if not raw.get(name):
            continue
        ends = []
        for shift in (-raw[name] / 2, raw[name] / 2):
            moved = inputs.copy(deep=False)
            moved[name] = to_numbers(frame[name]) + shift
            ends.append(variable.expression.evaluate(moved))
        with np.errstate(invalid="ignore"):
            change = np.abs(ends[1] - ends[0])
        defined = np.isfinite(change) & (weights > 0)
        if defined.any():
            median = np.quantile(
                change[defined], 0.5, weights=weights[defined], method="inverted_cdf"
            )
            changes.append(float(median))
    return float(np.hypot.reduce(changes))
