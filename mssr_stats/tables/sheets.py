"""Tables in xlsx workbooks, read by openpyxl."""

import datetime
import re
import warnings
import zipfile
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

import pandas as pd

from mssr_stats.tables import headers, layout
from mssr_stats.tables.cleaning import Cells
from mssr_stats.tables.options import ReadOptions

_MERGED = re.compile(rb"<(?:\w+:)?mergeCell\s[^>]*?ref=[\"']([A-Z]+\d+:[A-Z]+\d+)")
_FORMULA = re.compile(rb"<(?:\w+:)?f[ >]")
_ESCAPED = re.compile(r"_x(00[01][0-9A-F]|FFF[EF])_")  # how xlsx spells what XML forbids


def read_sheet(file: Path, options: ReadOptions) -> Cells:
    """Read one sheet's values."""
    try:
        values = _sheet_values(file, options.sheet)
    except (zipfile.BadZipFile, LookupError, TypeError, ParseError, OSError) as error:
        raise ValueError(
            "it is not an xlsx workbook, or is damaged or locked with a password. Save it again "
            "as xlsx or CSV."
        ) from error
    width = max(map(len, values), default=0)
    cells = pd.DataFrame([row + [None] * (width - len(row)) for row in values], dtype=object)
    cells = cells.mask(cells.isna(), "")
    top = cells.head((options.skip or 0) + layout.SAMPLE_ROWS).to_numpy().tolist()
    rows = [[str(cell).strip() for cell in row] for row in top]
    ends = list(range(1, len(rows) + 1))
    first, last = headers.header_span(rows, ends, options.skip, options.header_rows)
    texts = [[cell.strip() for cell in row if isinstance(cell, str)] for row in top[last + 1 :]]
    filled = [any(str(cell).strip() for cell in row) for row in cells.to_numpy()[last + 1 :]]
    cells = cells.iloc[last + 1 :].loc[filled]
    body = cells.mask(cells.isin(layout.MISSING)).infer_objects()
    decimal = options.decimal or layout.find_decimal(texts, ",")
    return Cells(body, rows[first], lambda: cells.apply(_plain_dates), decimal)


def _sheet_values(file: Path, wanted: str | int | None) -> list[list[Any]]:
    """Return the rows of a sheet, with a label that is merged over rows in each of them."""
    from openpyxl import load_workbook
    from openpyxl.utils import range_boundaries

    with closing(load_workbook(file, read_only=True, data_only=True)) as book:
        sheet = _choose_sheet(book.worksheets, wanted)
        values = [[_value(cell) for cell in row] for row in sheet.rows]
    with zipfile.ZipFile(file) as archive:  # openpyxl's quick mode passes over merged cells
        xml = archive.read(sheet._worksheet_path)
    if _FORMULA.search(xml):
        with closing(load_workbook(file, read_only=True)) as book:
            _restore_formulas(values, book[sheet.title])
    for cell_range in _MERGED.findall(xml):
        column, top, _, bottom = range_boundaries(cell_range.decode())
        label = values[top - 1][column - 1 : column] if top <= len(values) else []
        for row in values[top:bottom] if label else []:
            if any(cell is not None for cell in row):
                row += [None] * (column - len(row))
                row[column - 1] = label[0]
    return values


def _value(cell: Any) -> Any:
    value = cell.value
    if value is None:
        return "" if cell.data_type in ("s", "str") else None  # a formula may give empty text
    if isinstance(value, str):
        return _ESCAPED.sub(lambda code: chr(int(code[1], 16)), value)
    if cell.data_type == "n" and value % 1 == 0 and abs(value) < 2**63:
        shown = cell.number_format  # 00000 shows a code's leading zeros
        return f"{int(value):0{len(shown)}d}" if re.fullmatch("00+", shown) else int(value)
    return value


def _restore_formulas(values: list[list[Any]], sheet: Any) -> None:
    """Put in the text of each formula that was saved without its value, and warn of them."""
    sheet.reset_dimensions()
    bare = [
        cell
        for row in sheet.rows
        for cell in row
        if cell.data_type == "f" and values[cell.row - 1][cell.column - 1] is None
    ]
    for cell in bare:
        values[cell.row - 1][cell.column - 1] = getattr(cell.value, "text", cell.value) or "="
    if bare:
        warnings.warn(
            f"{len(bare):,} formula(s), first in cell {bare[0].coordinate}, have no saved value. "
            "To calculate them, open the file in a spreadsheet and save it.",
            stacklevel=6,
        )


def _choose_sheet(sheets: list[Any], wanted: str | int | None) -> Any:
    """Return the sheet asked for, or else the first visible one that holds a table."""
    names = [sheet.title for sheet in sheets]
    for sheet in sheets:
        sheet.reset_dimensions()  # the size that a sheet declares is often wrong
    if wanted in names:
        return sheets[names.index(wanted)]
    if str(wanted).isdecimal() and int(str(wanted)) < len(sheets):
        return sheets[int(str(wanted))]
    if wanted is not None or not sheets:
        raise ValueError(f"it has no sheet {wanted!r}. Its sheets are {names}.")
    visible = [sheet for sheet in sheets if sheet.sheet_state == "visible"] or sheets
    sizes = [
        sum(cell is not None for row in islice(sheet.values, 50) for cell in row)
        for sheet in visible
    ]
    tables = [sheet for sheet, size in zip(visible, sizes, strict=True) if 4 * size >= max(sizes)]
    if len(tables) > 1 and max(sizes):
        warnings.warn(
            f"Reading the sheet {tables[0].title!r}. Choose another of "
            f"{[sheet.title for sheet in tables]} with --sheet (sheet=).",
            stacklevel=6,
        )
    return tables[0]


def _plain_dates(column: pd.Series) -> pd.Series:
    """Drop the time of day from a column of dates in which it is always midnight."""
    if any(
        isinstance(cell, datetime.datetime) and cell.time() != datetime.time() for cell in column
    ):
        return column
    dates = [cell.date() if isinstance(cell, datetime.datetime) else cell for cell in column]
    return pd.Series(dates, column.index, dtype=object)
