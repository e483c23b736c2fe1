"""The rows and columns that `cluster` uses: all that can bear on groups, and each row once."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mssr_stats.formula import syntax
from mssr_stats.formula.columns import is_missing, kind_of
from mssr_stats.formula.in_memory import as_frame, is_array
from mssr_stats.formula.model_frame import as_column, read_weights
from mssr_stats.mixture.data import ModelData, model_data
from mssr_stats.mixture.options import Options

MOST_LEVELS = 25
MOST_REPEATED = 200_000
_LEAST_VALUES = 5
_LEAST_DISTINCT = 20  # rows, whose counts would hardly share a divisor by chance
_IDENTIFIER = re.compile(r"(?i:(.*[_. ])?(id|identifier)|id[_. ].*|subject|serial)|.*[a-z]I[Dd]")
_COLLINEAR = 2e-6  # of a column's spread, which the columns before it leave unexplained
_NEARLY, _SUSPECT = 3e-3, 0.25  # the same for a total of rounded parts; and with a few slips in it
_SLIPS = 0.02  # of the rows, which are too few for a group
_CHECKED_ROWS, _MOST_CHECKED = 20_000, 40
_ADDED = re.compile(r"\.(group|component|uncertainty|log_density|probability_\w+)")


def read_weighted(
    formula: str, data: Any, options: Options, weights: Any
) -> tuple[ModelData, np.ndarray | None]:
    """Return what `read_rows` does for rows that occur `weights` times each, and those weights.

    Beyond `MOST_REPEATED` rows in all, they are thinned evenly.
    """
    if weights is None:
        return read_rows(formula, data, options), None
    frame = as_frame(data)
    weights = as_column(weights, frame)
    counts = np.nan_to_num(np.asarray(read_weights(weights, frame)))
    if (counts % 1).any():
        raise ValueError(
            "The weights of cluster count how often each row occurs, so they must be whole "
            "numbers. With survey weights, find the groups without them and weight their labels."
        )
    running = np.cumsum(np.r_[0, counts])
    size = min(running[-1], MOST_REPEATED)
    rows = np.searchsorted(running, (np.arange(size) + 0.5) * running[-1] / max(size, 1)) - 1
    used = read_rows(
        formula, frame.iloc[rows], options, weights if isinstance(weights, str) else ""
    )
    used.design.unnamed = is_array(data)
    total = f"The table has {len(frame):,} rows, whose weights sum to {running[-1]:,.0f}."
    return replace(used, rows=rows[used.rows], repeats=f"{used.repeats} {total}".strip()), counts


def read_rows(formula: str, data: Any, options: Options, weights: str = "") -> ModelData:
    """Return the data of a formula, whose dot takes categories too, without copies of rows.

    The dot passes over the column named `weights`.
    """
    left, right = syntax.sides(formula)
    if left:
        raise ValueError(
            f"cluster takes a formula with nothing before the '~', such as '~ a + b', not "
            f"{formula!r}. For groups that differ in a regression, use select_mixture."
        )
    frame = as_frame(data)
    named = {token.column for token in right}
    offered = [name for name in frame.columns if name not in named and name != weights]
    skipped = useless_columns(frame[offered]) if "." in [token.text for token in right] else {}
    skipped |= {weights: "the weights"} if weights and weights not in named else {}
    used = model_data(formula, data, options, skipped=skipped)
    if used.n < _LEAST_VALUES:
        raise ValueError(
            f"There are only {used.n:g} rows, and groups need at least {_LEAST_VALUES}."
        )
    rows = frame[used.design.used]
    which = pd.factorize(pd.util.hash_pandas_object(rows, index=False))[0]
    counts = np.bincount(which)
    times = np.gcd.reduce(counts) if len(counts) >= _LEAST_DISTINCT else 1
    if times == 1 and not (used.repeats and counts.max() > 1):
        return used
    # A table that was stacked on itself keeps its own chance ties; otherwise each row counts once.
    kept = counts // times if times > 1 else np.ones_like(counts)
    first = np.flatnonzero(pd.Series(which).groupby(which).cumcount() < kept[which])
    once = read_rows(formula, frame.iloc[first], options, weights)
    once.design.unnamed = used.design.unnamed
    copies = f"{len(frame) - once.design.n_rows:,} further rows copy those, and are not counted."
    return replace(once, rows=first[once.rows], repeats=copies)


def useless_columns(frame: pd.DataFrame) -> dict[str, str]:
    """Return the columns that a dot should pass over, each with the reason."""
    # Columns such as .group are what an earlier run added to the table.
    found, numbers = (
        {name: "an earlier result" for name in frame if _ADDED.fullmatch(str(name))},
        {},
    )
    for name, column in frame.drop(columns=list(found)).items():
        if (kind := kind_of(column)) not in ("numeric", "text", "categorical", "logical"):
            continue
        values = column[~is_missing(column)]
        counts = values.value_counts()
        counts = counts[counts > 0]
        if len(counts) == 1:
            found[name] = "constant"
        elif len(values) < min(_LEAST_VALUES, len(frame)):
            found[name] = "nearly empty"
        elif kind != "numeric":
            if len(counts) > MOST_LEVELS and 2 * len(counts) <= len(values):
                found[name] = f"over {MOST_LEVELS} levels"
        elif column.dtype.kind in "iuf" and len(counts) > 2:
            numbers[name] = column.to_numpy(float, na_value=np.nan)
            named = _IDENTIFIER.fullmatch(str(name)) and not (values % 1).any()
            if named or _is_serial(numbers[name]):
                found[name] = "identifiers" if named else "serial numbers"
                del numbers[name]
    return {str(name): reason for name, reason in (found | _collinear(numbers)).items()}


def _is_serial(values: np.ndarray) -> bool:
    """Tell whether each row has a whole number of its own, from a run with few holes."""
    if len(values) < 20 or not np.isfinite(values).all() or (values % 1).any():
        return False
    return bool(np.ptp(values) < 1.5 * len(values) and len(np.unique(values)) == len(values))


def _collinear(numbers: dict[Any, np.ndarray]) -> dict[Any, str]:
    """Return the columns that are linear functions of earlier ones, such as a total."""
    values = np.column_stack([*numbers.values(), np.zeros(len(next(iter(numbers.values()), [])))])
    values = values[np.isfinite(values).all(axis=1), :-1]
    if not 1 < values.shape[1] < len(values):
        return {}
    values = values[:: len(values) // max(_CHECKED_ROWS, 4 * values.shape[1]) + 1]
    values = values - values.mean(axis=0)
    sizes = np.linalg.norm(values, axis=0)
    left = np.abs(np.diag(np.linalg.qr(values / np.maximum(sizes, 1e-300), mode="r")))
    marked = (left < _COLLINEAR) & (sizes > 0)
    few = values.shape[1] <= min(_MOST_CHECKED, len(values) / 3)
    for j in np.flatnonzero((left < _SUSPECT) & ~marked & few):
        marked[j] = _nearly_linear(values[:, j], values[:, :j][:, ~marked[:j]])
    marks = zip(numbers, marked, strict=True)
    return {name: "a linear function of other columns" for name, own in marks if own}


def _nearly_linear(column: np.ndarray, others: np.ndarray) -> bool:
    """Tell whether the others give a column but for rounding, in all rows but a few slips."""
    terms = np.column_stack([np.ones(len(column)), others / (others.std(axis=0) + 1e-300)])
    kept = np.ones(len(column), bool)
    for _ in range(3):
        misses = np.abs(column - terms @ np.linalg.lstsq(terms[kept], column[kept])[0])
        kept = misses <= np.quantile(misses, 1 - _SLIPS)
    low, high = np.quantile(column, [0.16, 0.84])
    return bool(misses[kept].max() < _NEARLY * (high - low) / 2)
