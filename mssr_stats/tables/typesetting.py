"""A table as LaTeX or Markdown, for a paper. Text stays text, and numbers are rounded."""

import re
from collections.abc import Callable

import numpy as np
import pandas as pd

_LATEX = {symbol: f"\\{symbol}" for symbol in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # at the start of a row, these two would be read as options of the line break
    "*": "{*}",
}


def to_latex(frame: pd.DataFrame) -> str:
    """Return a `tabular` with the rules of the package booktabs."""
    cells, numeric = _cells(frame, lambda text: text.translate(str.maketrans(_LATEX)))
    return cells.to_latex(index=False, column_format="".join("lr"[right] for right in numeric))


def to_markdown(frame: pd.DataFrame) -> str:
    """Return a table of pipes.

    >>> print(to_markdown(pd.DataFrame({"terms": ["a*b"], "AIC": [101.234]})), end="")
    | terms   |    AIC |
    |:--------|-------:|
    | a\\*b    | 101.23 |
    """
    cells, numeric = _cells(frame, lambda text: re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", text))
    sides = ["right" if right else "left" for right in numeric] if len(cells) else None
    return cells.to_markdown(index=False, disable_numparse=True, colalign=sides) + "\n"


TYPESET = {".tex": to_latex, ".md": to_markdown}


def _cells(frame: pd.DataFrame, escape: Callable[[str], str]) -> tuple[pd.DataFrame, list[bool]]:
    """Return the table as escaped text on one line, and whether each column is numeric."""

    def text(value: object) -> str:
        return "" if pd.isna(value) is True else escape(" ".join(str(value).split()))

    totals = frame.select_dtypes("float").sum(axis=1)
    shares = bool(np.allclose(totals.to_numpy(float), 1))  # each row is a set of probabilities
    columns = []
    for name, values in frame.items():
        if values.dtype.kind == "f":
            numbers = values.to_numpy(float, na_value=np.nan)
            probabilities = shares or name in ("p", "p_value", "p_holm") or str(name).endswith("_p")
            values = values.map(_rounding(numbers[np.isfinite(numbers)], probabilities), "ignore")
        columns.append([text(value) for value in values.astype(object)])
    cells = pd.DataFrame(dict(enumerate(columns))).set_axis([*map(text, frame)], axis=1)
    return cells, [dtype.kind in "iuf" for dtype in frame.dtypes]


def _rounding(numbers: np.ndarray, probabilities: bool) -> Callable[[float], str]:
    """Return a column's format: fixed decimals, but two digits of a value that those would hide.

    In a column of probabilities such a value is just "<0.001".
    """
    decimals = 0 if not np.any(numbers % 1) else 2 if np.abs(numbers).min() >= 10 else 3

    def written(value: float) -> str:
        if 0 < abs(value) < 0.001:
            return "<0.001" if probabilities else f"{value:.2g}"
        return f"{value:.{decimals}f}"

    return written
