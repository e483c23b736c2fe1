"""Writing a table so that a spreadsheet shows its text and never runs it."""

import datetime
import decimal
import io
import math
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mssr_stats.runtime import atomic_output, import_extra
from mssr_stats.tables.typesetting import TYPESET

SEPARATORS = {".csv": ",", ".tsv": "\t", ".txt": "\t"}
# What a spreadsheet takes for a formula, after any apostrophes; a signed number is not one.
_FORMULA_START = "'*[ \t\r\n]*[-+=@]"
_SIGNED_NUMBER = "'*[ \t\r\n]*[-+][0-9.,]*(?:[eE][-+]?[0-9]+)?%? *"
_SHEET_ROWS, _SHEET_COLUMNS, _SHEET_CHARACTERS = 1_048_575, 16_384, 32_767
_TIMES = (datetime.date, datetime.time, datetime.timedelta)
_NOT_IN_XML = re.compile("[\x00-\x08\x0b-\x1f\ufffe\uffff]")


def write_table(
    frame: pd.DataFrame | pd.Series,
    path: str | os.PathLike[str],
    index: bool | None = None,
    inputs: Iterable[object] = (),
) -> None:
    """Write CSV, TSV, xlsx, Parquet, LaTeX or Markdown, by the suffix, whole or not at all.

    Text such as `=1+1` stays text: xlsx cells are typed as text, and in CSV and TSV it gets a
    leading apostrophe, which `read_table` removes. No file among `inputs` is overwritten.
    LaTeX (`.tex`) and Markdown (`.md`) are for readers, so their numbers are rounded.
    The index is written if it has a name, as the terms of a table of estimates do.
    """
    suffix, frame = Path(path).suffix.lower(), pd.DataFrame(frame)
    index = any(frame.index.names) if index is None else index
    names = [" ".join(map(str, n)).strip() if isinstance(n, tuple) else str(n) for n in frame]
    frame = frame.set_axis(names, axis=1)
    if index and suffix != ".parquet":
        unnamed = frame.index.names == [None]
        frame = frame.reset_index(names="" if unnamed else None, allow_duplicates=True)
    if suffix != ".parquet":
        frame = _printable(frame, mark_gaps=suffix not in TYPESET)
    with atomic_output(path, inputs, kind="table") as draft:
        if suffix == ".xlsx":
            _write_sheet(frame, draft)
        elif suffix == ".parquet":
            _write_parquet(frame, draft, index)
        elif suffix in TYPESET:
            draft.write_text(TYPESET[suffix](frame), encoding="utf-8")
        else:
            _write_text(frame, draft, SEPARATORS[suffix])


def _printable(frame: pd.DataFrame, mark_gaps: bool) -> pd.DataFrame:
    """Spell bytes in hexadecimal, and start a row of gaps with NA, or it would read as blank."""
    frame = frame.copy(deep=False)
    for j in [j for j, dtype in enumerate(frame.dtypes) if dtype == "object"]:
        if pd.api.types.infer_dtype(frame.iloc[:, j]) == "bytes":
            frame.isetitem(j, frame.iloc[:, j].map(bytes.hex, na_action="ignore").array)
    may_be_empty = mark_gaps and frame.size and frame.iloc[:, 0].isna().any()
    if may_be_empty and (empty := frame.isna().all(axis=1).to_numpy()).any():
        frame.isetitem(0, np.where(empty, "NA", frame.iloc[:, 0].astype(object)))
    return frame


def _looks_like_formula(cell: Any) -> bool:
    return bool(
        isinstance(cell, str)
        and re.match(_FORMULA_START, cell)
        and not re.fullmatch(_SIGNED_NUMBER, cell)
    )


def _escape(cell: Any) -> Any:
    return f"'{cell}" if _looks_like_formula(cell) else cell


def unescape(text: str) -> str:
    """Remove the apostrophe that `write_table` puts before text that looks like a formula."""
    return text[1:] if _looks_like_formula(text) and text.startswith("'") else text


def _write_text(frame: pd.DataFrame, path: Path, sep: str) -> None:
    frame = frame.set_axis([_escape(str(name)) for name in frame.columns], axis=1)
    returns = any("\r" in name for name in frame.columns)
    for j in [j for j, dtype in enumerate(frame.dtypes) if dtype.kind in "OUS"]:
        text = frame.iloc[:, j].astype(str).str
        returns |= bool(text.contains("\r", regex=False, na=False).any())
        if (text.match(_FORMULA_START, na=False) & ~text.fullmatch(_SIGNED_NUMBER, na=False)).any():
            frame.isetitem(j, np.fromiter(map(_escape, frame.iloc[:, j]), object, len(frame)))
    # Python quotes a cell with a carriage return only if lines end in one.
    frame.to_csv(path, sep=sep, index=False, lineterminator="\r\n" if returns else "\n")


def _write_parquet(frame: pd.DataFrame, path: Path, index: bool) -> None:
    import_extra("pyarrow", "formats", "Parquet")
    frame = frame.copy(deep=False)
    for j in [j for j, dtype in enumerate(frame.dtypes) if dtype == "object"]:
        cells = frame.iloc[:, j]
        if pd.api.types.infer_dtype(cells) in ("mixed", "mixed-integer"):  # a sheet's column
            values = [None if isinstance(cell, str) and not cell else cell for cell in cells]
            if len({isinstance(value, str) for value in values if value is not None}) > 1:
                values = [None if pd.isna(value) is True else str(value) for value in values]
            frame.isetitem(j, np.fromiter(values, object, len(values)))
    frame.to_parquet(path, engine="pyarrow", index=index)


def _write_sheet(frame: pd.DataFrame, path: Path) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    if len(frame) > _SHEET_ROWS or frame.shape[1] > _SHEET_COLUMNS:
        raise ValueError(
            f"An xlsx sheet holds {_SHEET_ROWS:,} rows and {_SHEET_COLUMNS:,} columns, and this "
            f"table has shape {frame.shape}. Write it as .csv."
        )
    columns = [[_sheet_value(cell) for cell in (name, *cells)] for name, cells in frame.items()]
    book = Workbook(write_only=True)
    sheet = book.create_sheet("Sheet1")

    def typed(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        cell = WriteOnlyCell(sheet, value)
        cell.data_type = "s"  # and not a formula or an error
        return cell

    try:
        for row in zip(*columns, strict=True):
            sheet.append([typed(value) for value in row])
    finally:
        sheet.close()  # now, or a full disk would raise a second error at exit
    book.save(content := io.BytesIO())
    path.write_bytes(content.getbuffer())


def _sheet_value(value: Any) -> Any:
    """Return what a cell is to hold: the value itself, or its text if xlsx would change it."""
    value = value.item() if isinstance(value, np.number | np.bool_) else value
    if pd.isna(value) is True or (isinstance(value, str) and not value):
        return None
    if isinstance(value, int | decimal.Decimal):
        if len(decimal.Decimal(value).as_tuple().digits) <= 15:  # a spreadsheet keeps no more
            return value
    elif isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    elif isinstance(value, _TIMES) and not getattr(value, "tzinfo", None):
        return value if getattr(value, "year", 1900) >= 1900 else str(value)
    text = _NOT_IN_XML.sub(lambda found: f"_x{ord(found[0]):04X}_", str(value))
    if len(text) > _SHEET_CHARACTERS:
        raise ValueError(
            f"An xlsx cell holds {_SHEET_CHARACTERS:,} characters, and {text[:20]!r}... has "
            f"{len(text):,}. Write the table as .csv."
        )
    return text
