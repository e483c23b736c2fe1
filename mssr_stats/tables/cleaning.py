"""From the cells of a text file or a sheet to a table of numbers, text and missing values."""

import contextlib
import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mssr_stats.tables import layout
from mssr_stats.tables.footers import without_footer
from mssr_stats.tables.options import ReadOptions
from mssr_stats.tables.table_file import TableFile

_LONG_INTEGER = r"[0-9]{16,}"  # which a float would round
_CODE = rf"0[0-9]+(?:[.,][0-9]+)?|\+[0-9]+|[0-9]+[eE][0-9]+|{_LONG_INTEGER}"
_SAMPLE = 5000  # cells, spread over a column, among which numbers are looked for
_MAY_BE_NUMBER = "[<>≤≥]?=? *[-+\u2212]?[0-9.,' \xa0\u202f]+(?:[eE][-+]?[0-9]+)?"


@dataclass
class Cells:
    """What lies under a header. Columns are numbered from 0.

    Attributes:
        body: The cells as the format's library parsed them, without blank rows.
        names: The header's cells.
        typed: Returns the cells as they were typed, with the row labels of `body` and maybe more.
        decimal: The decimal mark of numbers that are still text.
    """

    body: pd.DataFrame
    names: list[str]
    typed: Callable[[], pd.DataFrame]
    decimal: str


def text_columns(body: pd.DataFrame) -> list[int]:
    """Return the columns that hold text, or objects of several types."""
    return [j for j, dtype in enumerate(body.dtypes) if dtype.kind == "O"]


def tidy(cells: Cells, options: ReadOptions) -> TableFile:
    """Clean the cells, drop what is not data, and name the columns and rows."""
    names = [unicodedata.normalize("NFC", " ".join(name.split())) for name in cells.names]
    names += [""] * (cells.body.shape[1] - len(names))
    unnamed = [j for j, name in enumerate(names) if name in ("", "Unnamed: 0")]
    body, keep_codes = cells.body, options.keep_codes
    if not options.keep_footer:
        body = without_footer(body, unnamed, lambda column: _clean(column, cells.decimal))
    body = body.copy(deep=False)
    for j in text_columns(body):
        body[j] = _clean(body[j], cells.decimal)
    for j in body.select_dtypes("number"):
        long = body[j].dtype.kind == "f" and max(body[j].max(), 0) >= 2**53
        if keep_codes or long:
            typed = cells.typed().loc[body.index, j].astype(str).str.strip().mask(body[j].isna())
            merged = keep_codes and typed.nunique() > body[j].nunique()
            if (
                merged
                or typed.str.fullmatch(_CODE if keep_codes else _LONG_INTEGER, na=False).any()
            ):
                body[j] = typed
    kept = [j for j in body if names[j] or body[j].notna().any()]
    labels = body[kept[0]] if kept[1:] and kept[0] in unnamed else None
    if labels is not None and labels.dtype.kind == "f":
        labels = labels.astype(np.int64) if (labels % 1 == 0).all() else None

    def named(table: pd.DataFrame, row_names: pd.Series | None, titles: list[str]) -> pd.DataFrame:
        columns = kept if row_names is None else kept[1:]
        index = pd.RangeIndex(len(table)) if row_names is None else pd.Index(row_names.to_numpy())
        table = table[columns].set_axis(index, axis=0)
        return table.set_axis(
            [titles[j] if names[j] else f"column{j + 1}" for j in columns], axis=1
        )

    def as_typed() -> pd.DataFrame:
        table = cells.typed().loc[body.index]
        return named(table, None if labels is None else table[kept[0]], cells.names)

    return TableFile(named(body, labels, names), as_typed, cells.decimal)


def _clean(column: pd.Series, decimal: str) -> pd.Series:
    """Strip spaces, and read numbers such as "1 234,5" that the parser left as text.

    Numbers among words stay text, but get a decimal point, so that only the words are stray.
    """
    if column.dtype.kind != "O":
        return column
    if isinstance(column.dtype, pd.StringDtype):  # most text needs nothing, and this is quick
        filled = column.dropna()
        some = filled.iloc[:: len(filled) // _SAMPLE + 1]
        if not some.str.fullmatch(_MAY_BE_NUMBER).any() and filled.str.strip().equals(filled):
            return column if len(filled) else column.astype(np.float64)
    codes, entries = pd.factorize(column)
    number = re.compile(f"([<>≤≥]=? *)?({layout.number_pattern(decimal)})")
    plain = str.maketrans(dict.fromkeys(".,' \xa0\u202f", "") | {decimal: ".", "\u2212": "-"})
    missing = frozenset(layout.MISSING)

    def clean(entry: Any) -> Any:
        if not isinstance(entry, str):
            return entry
        entry = entry.strip()
        if entry in missing:
            return np.nan
        found = number.fullmatch(entry)
        return (found[1] or "") + found[2].translate(plain) if found else entry

    cleaned = pd.Series([*map(clean, entries.tolist()), np.nan], dtype=object)
    if pd.api.types.infer_dtype(cleaned) != "boolean":
        with contextlib.suppress(ValueError, TypeError, OverflowError):
            pd.to_numeric(cleaned)  # refuses 1_0, which float() takes; float() rounds exactly
            cleaned = cleaned.astype(np.float64)
    return pd.Series(cleaned.to_numpy()[codes], column.index).infer_objects()
