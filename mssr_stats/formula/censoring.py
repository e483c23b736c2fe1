"""Entries such as `<0.5` and `>100`, which say that a value lay beyond a limit."""

import numpy as np
import pandas as pd

from mssr_stats.formula.columns import Floats, holds_text, to_numbers

_BEYOND = r"^\s*([<≤>≥])=?\s*(\S.*)$"


def read_censored(column: pd.Series) -> tuple[Floats, Floats]:
    """Return a column's numbers, and each one's side: -1 for `<0.5`, 1 for `>100`, or else 0.

    A censored entry's number is its limit. Other text is an error, as in `to_numbers`.

    >>> read_censored(pd.Series(["<0.5", 2, None, ">= 100"]))
    (array([  0.5,   2. ,   nan, 100. ]), array([-1.,  0.,  0.,  1.]))
    """
    if not holds_text(column):
        return to_numbers(column), np.zeros(len(column))
    entries = column.to_numpy(dtype=object, copy=True)
    signs, limits = pd.Series(entries).astype(str).str.extract(_BEYOND).to_numpy().T
    marked = pd.to_numeric(pd.Series(limits), errors="coerce").notna().to_numpy()
    entries[marked] = limits[marked]
    sides = np.where(pd.Series(signs).isin(["<", "≤"]), -1.0, 1.0) * marked + 0.0
    return to_numbers(pd.Series(entries, column.index, name=column.name)), sides
