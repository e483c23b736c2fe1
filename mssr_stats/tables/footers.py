"""Rows under a table's data that are not observations: totals, other statistics and notes."""

import re
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

_MOST_ROWS = 30
_NOTE = re.compile(r"(?i)(sources?|notes?|quelle|fuente)\s*:|[#*©†]")
_SD = r"s\.?d\.?|st(an)?d?(ard)?\.? ?dev(iation|\.?[sp]|\.)?|std|standardabweichung|écart.type"
_SE = r"s\.?e\.?m?\.?|st(an)?d(ard)?\.? ?err(or|\.)?( of( the)? mean)?"
_SUM = r"(grand |overall )?(totals?|sum)|(over)?all|summe|(ins)?gesamt\w*|somme|suma|totale|totaal"
_MEAN = r"(grand |overall )?(means?|averages?|avg\.?)|mittel(wert)?|moyenne|media|promedio"
# A row's label, and the values that it may stand for, given the known values of a column.
_STATISTICS: dict[str, Callable[[Any], Any]] = {
    _SUM: lambda x: [x.sum(), x.mean()],
    _MEAN: np.mean,
    r"median|médiane|mediana|50%": np.median,
    r"min(imum|\.)?": np.min,
    r"max(imum|\.)?": np.max,
    r"range": np.ptp,
    r"n|count|anzahl": len,
    _SD: lambda x: [x.std(), x.std(ddof=1)],
    _SE: lambda x: x.std(ddof=1) / np.sqrt(len(x)),
    r"var(iance|\.)?": lambda x: [x.var(), x.var(ddof=1)],
    r"%? ?(cv|rsd) ?(%|\(%\))?": lambda x: np.array([1, 100]) * x.std(ddof=1) / x.mean(),
    r"q1|25%|q3|75%": lambda x: np.quantile(x, [0.25, 0.75]),
}
_ANY_STATISTIC = "|".join(f"(?P<g{i}>{pattern})" for i, pattern in enumerate(_STATISTICS))
_LABEL = re.compile(rf"(?i)(?:{_ANY_STATISTIC})(?: \(.*\))? ?[:=]?")


def without_footer(
    body: pd.DataFrame, unnamed: list[int], clean: Callable[[pd.Series], pd.Series]
) -> pd.DataFrame:
    """Drop a table's notes and its rows of statistics, with a warning.

    A label such as "Max" or "SD" may be an observation's name or level, so it must occur only
    once in its column, and its numbers must agree too.

    Args:
        body: The cells, with columns numbered from 0.
        unnamed: The columns without a name, whose numbers may only count the rows.
        clean: Reads a column's numbers that are still text.
    """
    n_notes = 0
    while n_notes < min(_MOST_ROWS, len(body) - 1) and _is_note(
        body, len(body) - 1 - n_notes, clean
    ):
        n_notes += 1
    if n_notes:
        _left_out(f"the note under the table ({_title(body, -n_notes)[:40]!r})")
        body = body.iloc[:-n_notes]
    if len(body) < 3:
        return body
    tail = body.iloc[1:].tail(_MOST_ROWS).to_numpy(dtype=object)[::-1]
    labels, first = [_label(row, body) for row in tail], _label(body.iloc[0].to_numpy(object), body)
    if not (any(labels) or first):
        return _without_bare_total(body, unnamed)
    numbers = body.drop(columns=unnamed).apply(clean)
    numbers = numbers.loc[:, [dtype.kind in "iufO" for dtype in numbers.dtypes]]
    values = numbers.apply(pd.to_numeric, errors="coerce").to_numpy(np.float64, na_value=np.nan)
    measured = ~(np.diff(values, axis=0) == 1).all(axis=0)  # and not only counting the rows
    values = values[:, measured] if np.isfinite(values[:, measured]).any() else values
    if first in (_SUM, _MEAN) and _is_summary([first], values[1:], values[:1], strict=True):
        _left_out(f"a summary of the other rows, in the first one ({_title(body, 0)})")
        return body.iloc[1:]
    for n_rows in range(len(labels), 0, -1):
        if _is_summary(labels[:n_rows][::-1], values[:-n_rows], values[-n_rows:]):
            titles = ", ".join(_title(body, i) for i in range(-n_rows, 0))
            which = "row" if n_rows == 1 else f"{n_rows} rows"
            _left_out(f"a summary of the others, in the last {which} ({titles})")
            return body.iloc[:-n_rows]
    if labels[0] in (_SUM, _MEAN):
        _kept(f"is labelled {_title(body, -1)!r}, but its numbers do not sum up the others")
    return body


def _left_out(what: str) -> None:
    warnings.warn(f"This is left out: {what}. --keep-footer (keep_footer=) keeps it.", stacklevel=6)


def _kept(doubt: str) -> None:
    warnings.warn(f"The last row {doubt}. It is kept; delete it if it is not data.", stacklevel=6)


def _title(body: pd.DataFrame, i: int) -> str:
    return next(iter(_words(body.iloc[i].to_numpy(dtype=object))), "unlabelled")


def _words(row: np.ndarray) -> list[str]:
    """Return the cells of a row that hold letters or signs, and not only a number."""
    texts = [cell.strip() for cell in row if isinstance(cell, str)]
    return [text for text in texts if not re.fullmatch(r"[-+\d.,' ]*", text)]


def _label(row: np.ndarray, body: pd.DataFrame) -> str | None:
    """Return the key in `_STATISTICS` of a row's label, unless that is a level of its column."""
    for j, cell in enumerate(row):
        found = isinstance(cell, str) and _LABEL.fullmatch(cell.strip())
        if found and (body[j] == cell).sum() == 1:
            return next(key for i, key in enumerate(_STATISTICS) if found[f"g{i}"])
    return None


def _is_note(body: pd.DataFrame, i: int, clean: Callable[[pd.Series], pd.Series]) -> bool:
    """Tell whether a row is only text: marked as a note, or a phrase under a column of numbers."""
    row = body.iloc[i].dropna()
    words = _words(row.to_numpy(dtype=object))
    if not words or len(words) < len(row) or len(row) >= body.shape[1]:
        return False
    if words == ["```"] or (_NOTE.match(words[0]) and " " in words[0]):
        return True
    above = clean(body[row.index[0]].iloc[: min(i, 1000)])
    return " " in words[0] and pd.to_numeric(above, errors="coerce").notna().mean() > 0.5


def _is_summary(
    labels: list[str | None], others: np.ndarray, rows: np.ndarray, strict: bool = False
) -> bool:
    """Tell whether a block of rows holds the statistics that its labels name.

    Half of a row's numbers must agree, since a row of totals may hold a share or a year too.
    A lone "SD" or "Max" may well be a name, so there all must, and they must be two or more.
    """
    named = [(label, row) for label, row in zip(labels, rows, strict=True) if label]
    if not labels[0] or 2 * len(named) <= len(labels):
        return False
    matches = [_matches(_STATISTICS[label], others, row) for label, row in named]
    if strict or (len(named) == 1 and labels[0] not in (_SUM, _MEAN)):
        return len(matches[0]) > 1 and all(matches[0])
    agreed = [bool(own) and 2 * sum(own) >= len(own) for own in matches]
    return agreed[0] and 2 * sum(agreed) >= len(agreed)


def _matches(statistic: Callable[[Any], Any], others: np.ndarray, row: np.ndarray) -> list[bool]:
    """Tell for each number of a row whether it is this statistic of its column, once rounded."""
    matches = []
    for column, value in zip(others.T, row, strict=True):
        known = column[np.isfinite(column)]
        if np.isfinite(value) and len(known) > 1:
            with np.errstate(all="ignore"):
                rounding = min(_rounding(value), 0.1 * known.std())
                matches.append(bool(np.isclose(statistic(known), value, 0.005, rounding).any()))
    return matches


def _rounding(value: float) -> float:
    return 0.51 * 10.0 ** -len(np.format_float_positional(value).partition(".")[2])


def _without_bare_total(body: pd.DataFrame, unnamed: list[int]) -> pd.DataFrame:
    """Drop an unlabelled last row of sums. One of means may be a filled gap, so it only warns."""
    columns = [
        j for j in body.select_dtypes("number") if j not in unnamed and pd.notna(body[j].iloc[-1])
    ]
    if len(body) < 6 or not columns or _words(body.iloc[-1].to_numpy(dtype=object)):
        return body
    sums, means, chance = True, True, 1.0
    for j in columns:
        above, last = body[j].iloc[:-1], float(body[j].iloc[-1])
        total = float(above.sum())
        sums = sums and abs(total - last) <= 1e-4 * abs(last)
        means = means and abs(total / max(above.count(), 1) - last) <= _rounding(last) + 1e-9 * abs(
            last
        )
        if not (sums or means):
            return body
        chance *= min(_rounding(last) / (above.std() or 1e-300), 1)  # that a row would match so
    if sums and (body[columns].iloc[-1].abs() > 1.5 * body[columns].iloc[:-1].abs().max()).any():
        _left_out("the last row, which sums up the others")
        return body.iloc[:-1]
    if means and chance < 1e-3:
        _kept("holds the means of the others")
    return body
