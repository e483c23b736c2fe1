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
# A row's label, and the values that it may stand for, given the known values of a column.
_STATISTICS: dict[str, Callable[[Any], Any]] = {
    r"(grand |overall )?(totals?|sum)|summe|gesamt\w*|insgesamt|somme|suma|totale|totaal|σ": (  # noqa: RUF001
        lambda x: [x.sum(), x.mean()]
    ),
    r"(grand |overall )?(means?|averages?|avg\.?)|mittel(wert)?|moyenne|media|promedio": np.mean,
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


def without_footer(
    body: pd.DataFrame, unnamed: list[int], clean: Callable[[pd.Series], pd.Series]
) -> pd.DataFrame:
    """Drop the notes and the rows of statistics at the end of a table, with a warning.

    A label such as "Mean" or "Max" may be an observation's name, so its numbers must agree too.

    Args:
        body: The cells, with columns numbered from 0.
        unnamed: The columns without a name, whose numbers may only count the rows.
        clean: Reads a column's numbers that are still text.
    """
    tail = [_words(row) for row in body.iloc[1:].tail(_MOST_ROWS).to_numpy(dtype=object)[::-1]]
    n_notes = 0
    while n_notes < len(tail) and _is_note(body, len(body) - 1 - n_notes, clean):
        n_notes += 1
    if n_notes:
        note = next(iter(tail[n_notes - 1]))
        warnings.warn(f"The note under the table ({note[:40]!r}) is left out.", stacklevel=5)
        body, tail = body.iloc[:-n_notes], tail[n_notes:]

    labels = [_label(words) for words in tail]
    n_labelled = max((i + 1 for i, label in enumerate(labels) if label), default=0)
    if len(body) < 3 or not (n_labelled or (len(body) > 5 and not tail[0])):
        return body
    numbers = body.drop(columns=unnamed).apply(clean)
    numbers = numbers.loc[:, [dtype.kind in "iufO" for dtype in numbers.dtypes]]
    if not n_labelled:
        if not _is_bare_total(numbers.select_dtypes("number")):
            return body
        warnings.warn("The last row sums up the others, and is left out.", stacklevel=5)
        return body.iloc[:-1]
    values = numbers.apply(pd.to_numeric, errors="coerce").to_numpy(np.float64, na_value=np.nan)
    for n_rows in range(n_labelled, 0, -1):
        block = [label for label in labels[:n_rows] if label]
        if labels[n_rows - 1] and 2 * len(block) > n_rows:
            above, rows = values[:-n_rows], values[::-1]
            agreed = [
                _agrees(own[1], above, rows[i]) for i, own in enumerate(labels[:n_rows]) if own
            ]
            if agreed[-1] and 2 * sum(agreed) >= len(agreed):
                which = "row" if n_rows == 1 else f"{n_rows} rows"
                warnings.warn(
                    f"Left out as a summary of the others: the last {which} "
                    f"({', '.join(label for label, _ in reversed(block))}).",
                    stacklevel=5,
                )
                return body.iloc[:-n_rows]
    return body


def _words(row: np.ndarray) -> list[str]:
    """Return the cells of a row that hold letters or signs, and not only a number."""
    texts = [cell.strip() for cell in row if isinstance(cell, str)]
    return [text for text in texts if not re.fullmatch(r"[-+\d.,' ]*", text)]


def _label(words: list[str]) -> tuple[str, Callable[[Any], Any]] | None:
    for word in words:
        for pattern, statistic in _STATISTICS.items():
            if re.fullmatch(rf"(?i)(?:{pattern})(?: \(.*\))? ?[:=]?", word):
                return word, statistic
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


def _agrees(statistic: Callable[[Any], Any], above: np.ndarray, row: np.ndarray) -> bool:
    """Tell whether half or more of a row's numbers are this statistic of their columns."""
    agreed = []
    for column, value in zip(above.T, row, strict=True):
        known = column[np.isfinite(column)]
        if np.isfinite(value) and len(known) > 1:
            decimals = len(np.format_float_positional(value).partition(".")[2])
            rounding = min(0.51 * 10.0**-decimals, 0.1 * known.std())
            with np.errstate(all="ignore"):
                agreed.append(np.isclose(statistic(known), value, 0.005, rounding).any())
    return bool(agreed) and 2 * sum(agreed) >= len(agreed)


def _is_bare_total(numbers: pd.DataFrame) -> bool:
    """Tell whether an unlabelled last row holds each column's sum, far above any one value."""
    numbers = numbers.loc[:, numbers.iloc[-1].notna()]
    top, last = numbers.head(1000).iloc[:-1].abs().max(), numbers.iloc[-1].astype(float)
    if numbers.empty or not (last.abs() > 1.5 * top).any():
        return False
    return bool(np.isclose(numbers.iloc[:-1].sum().astype(float), last, rtol=1e-4, atol=0).all())
