"""Writing a table so that a spreadsheet shows its text and never runs it."""

import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path

import pandas as pd

from mssr_stats.runtime import atomic_output

# What a spreadsheet takes for a formula; a signed number is not one.
_FORMULA_START = r"\s*(?:[=@]|[-+](?![\d.]*(?:[eE][-+]?\d+)?$))"
_SEPARATORS = {".csv": ",", ".tsv": "\t", ".txt": "\t"}
_SHEET_ROWS, _SHEET_COLUMNS = 1_048_575, 16_384


def write_table(
    frame: pd.DataFrame,
    path: str | os.PathLike[str],
    index: bool = False,
    inputs: Iterable[object] = (),
) -> None:
    """Write a table as CSV, TSV or xlsx, by the suffix; the file appears whole or not at all.

    Text such as `=1+1` stays text: xlsx cells are typed as text, and in CSV and TSV it gets a
    leading apostrophe, which `read_table` removes. No file among `inputs` is overwritten.
    """
    suffix = Path(path).suffix.lower()
    if suffix not in (*_SEPARATORS, ".xlsx"):
        raise ValueError(f"Cannot write a table as {path}: end the name in .csv, .tsv or .xlsx.")
    if suffix == ".xlsx" and (len(frame) > _SHEET_ROWS or frame.shape[1] > _SHEET_COLUMNS):
        raise ValueError(
            f"An xlsx sheet holds {_SHEET_ROWS:,} rows and {_SHEET_COLUMNS:,} columns, and this "
            f"table has shape {frame.shape}. Write it as .csv."
        )
    if index:
        unnamed = frame.index.names == [None]
        frame = frame.reset_index(names="" if unnamed else None, allow_duplicates=True)
    with atomic_output(path, inputs) as draft:
        if suffix == ".xlsx":
            _write_sheet(_map_text(frame, _printable), draft)
        else:
            _map_text(frame, _escape).to_csv(draft, sep=_SEPARATORS[suffix], index=False)


def _escape(text: str) -> str:
    return f"'{text}" if re.match(_FORMULA_START, text) else text


def unescape(text: str) -> str:
    """Remove the apostrophe that `write_table` puts before text that looks like a formula."""
    return text[1:] if text.startswith("'") and re.match(_FORMULA_START, text[1:]) else text


def _printable(text: str) -> str:
    return re.sub(r"[\x00-\x08\x0b\x0c\x0e-\x1f]", " ", text)  # XML forbids these


def _map_text(frame: pd.DataFrame, change: Callable[[str], str]) -> pd.DataFrame:
    """Apply a function to every piece of text in the names and the cells."""
    flat = [
        " ".join(map(str, n)).strip() if isinstance(n, tuple) else str(n) for n in frame.columns
    ]
    frame = frame.set_axis([change(name) for name in flat], axis=1).copy(deep=False)
    for j, dtype in enumerate(frame.dtypes):
        if dtype.kind in "OUS":
            cells = frame.iloc[:, j].astype(object)
            changed = [change(cell) if isinstance(cell, str) else cell for cell in cells]
            frame.isetitem(j, pd.Series(changed, frame.index, dtype=object))
    return frame


def _write_sheet(frame: pd.DataFrame, path: Path) -> None:
    with pd.ExcelWriter(path, engine="openpyxl") as writer:
        frame.to_excel(writer, index=False)
        for row in writer.book.active.iter_rows():
            for cell in row:
                if cell.data_type in ("f", "e"):
                    cell.data_type = "s"
