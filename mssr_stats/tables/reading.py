"""Reading CSV, TSV and xlsx files. pandas parses and decodes; `layout` tells it how."""

import contextlib
import csv
import gzip
import os
import re
import unicodedata
import warnings
import zipfile
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mssr_stats.tables import layout
from mssr_stats.tables.writing import unescape

_SAMPLE_LINES, _SAMPLE_CHARACTERS = 1000, 200_000
_SEPARATORS = {"tab": "\t", r"\t": "\t", "space": layout.SPACES, " ": layout.SPACES}
_OTHER_FORMATS = (".xls", ".ods", ".numbers", ".rds", ".rda", ".rdata", ".sav", ".dta", ".parquet")
_TOTAL = r"(?i)(grand )?(totals?|sum|mean|average):?"
_CODE = re.compile(r"0\d+")


def read_table(
    path: str | os.PathLike[str],
    sep: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    skip: int | None = None,
    sheet: str | int | None = None,
    *,
    keep_codes: bool = False,
) -> pd.DataFrame:
    """Read a CSV, TSV or xlsx file with a row of column names.

    A title above the names, blank rows and columns, and spaces around cells are passed over.
    An unnamed first column of row names becomes the index. A numeric column with a stray word
    stays text, and a formula that uses it gets an error that names the word.

    Args:
        path: The file. A text file may be compressed, as `.csv.gz`.
        sep: One character, "tab" or "space". By default it is found from the first lines.
        decimal: "." or ",". By default it is found from the numbers.
        encoding: The default is UTF-8, with or without a byte-order mark.
        skip: The number of lines above the column names. By default they are looked for.
        sheet: A sheet's name, or its position from 0. The default is the first with a table.
        keep_codes: Keep a column with leading zeros, such as 007, as text.
    """
    file = Path(path).expanduser()
    sep = sep if sep is None else _SEPARATORS.get(sep, sep)
    if sep is not None and len(sep) != 1 and sep != layout.SPACES:
        raise ValueError(f"--sep (sep=) must be one character, 'tab' or 'space'; got {sep!r}.")
    if decimal not in (None, ".", ","):
        raise ValueError(f"--decimal (decimal=) must be '.' or ','; got {decimal!r}.")
    if skip is not None and skip < 0:
        raise ValueError(f"--skip (skip=) must be 0 or more; got {skip}.")
    try:
        if file.suffix.lower() in _OTHER_FORMATS:
            raise ValueError(f"{file.suffix} files are not read. Save the table as CSV or xlsx.")
        if file.suffix.lower() in (".xlsx", ".xlsm"):
            body, names, decimal = _read_sheet(file, decimal, skip, sheet)
        else:
            body, names, decimal = _read_text(
                file, sep, decimal, encoding or "utf-8", skip, keep_codes
            )
        return _tidy(body, names, decimal, keep_codes)
    except UnicodeError as error:
        problem = (
            f"it is not {encoding or 'UTF-8'} text. Name its encoding with --encoding (encoding=): "
            "Excel on Windows writes cp1252 for 'CSV' and utf-16 for 'Unicode Text'."
        )
        raise ValueError(f"Cannot read {file}: {problem}") from error
    except (pd.errors.ParserError, csv.Error) as error:
        detail = str(error).split("error: ")[-1].strip()
        problem = (
            f"the rows under the header do not form a table ({detail}). "
            "Look for a stray separator or quote, or set --sep or --skip (sep=, skip=)."
        )
        raise ValueError(f"Cannot read {file}: {problem}") from error
    except (ValueError, EOFError) as error:
        raise ValueError(f"Cannot read {file}: {error}") from error


def _read_text(
    file: Path, sep: str | None, decimal: str | None, encoding: str, skip: int | None, codes: bool
) -> tuple[pd.DataFrame, list[str], str]:
    opener: Any = gzip.open if file.suffix.lower() == ".gz" else open
    try:
        "".encode(encoding)
    except LookupError:
        raise ValueError(f"the encoding {encoding!r} is unknown. Try cp1252 or utf-16.") from None
    with opener(file, "rt", encoding=encoding) as stream:
        lines = [line.lstrip("\ufeff") for line in islice(stream, (skip or 0) + 50)]
        lines += stream.readlines(_SAMPLE_CHARACTERS)[: _SAMPLE_LINES - 50]
    if any("\0" in line for line in lines):
        raise UnicodeError
    if lines and (declared := re.fullmatch(r'"?sep=(.)"?\s*', lines[0])):  # Excel's hint
        sep, lines[0] = sep or declared[1], "\n"
    lines[: skip or 0] = ["\n"] * len(lines[: skip or 0])
    sep = sep or layout.find_separator(lines)
    rows, ends = layout.split_rows(lines, sep)
    header = _header_row(rows, ends, skip)
    names, sample = rows[header], rows[header + 1 :]
    evidence = sample
    if decimal is None and sep != "," and not layout.has_marks(sample):
        with opener(file, "rt", encoding=encoding) as stream:  # whole numbers may come first
            marked = filter(layout.MARK.search, islice(stream, len(lines), None))
            evidence = layout.split_rows(list(islice(marked, _SAMPLE_LINES)), sep)[0]
    decimal = decimal or layout.find_decimal(evidence, sep)
    names = _align_names(names, sample, ends[header + 1 :], sep)

    def parse(**options: Any) -> pd.DataFrame:
        with opener(file, "rt", encoding=encoding) as stream:
            for _ in range(ends[header]):
                stream.readline()
            columns = range(max(map(len, [names, *sample])))
            return pd.read_csv(
                stream, sep=sep, names=columns, skipinitialspace=True, low_memory=False, **options
            )

    padded = {j for row in sample * codes for j, cell in enumerate(row) if _CODE.fullmatch(cell)}
    body = parse(
        dtype=dict.fromkeys(padded, str),
        decimal=decimal,
        na_values=layout.MISSING,
        keep_default_na=False,
    )
    blank = body.isna().all(axis=1)
    if blank.any():  # a row of NA is an observation, but a row of bare separators is not
        first_cells = parse(usecols=[0], dtype=str, na_filter=False)[0]
        body = body[~(blank & (first_cells.str.strip() == ""))]
    return body, names, decimal


def _header_row(rows: layout.Rows, ends: list[int], skip: int | None) -> int:
    filled = [i for i, row in enumerate(rows) if any(row) and ends[i] > (skip or 0)]
    if not filled:
        raise ValueError(f"the table is empty{f' after line {skip}' if skip else ''}.")
    return layout.find_header(rows, ends) if skip is None and len(filled) > 1 else filled[0]


def _align_names(names: list[str], rows: layout.Rows, ends: list[int], sep: str) -> list[str]:
    """Allow for the row names of R's write.table, and refuse other rows of the wrong length."""
    filled = [(row, end) for row, end in zip(rows, ends, strict=True) if any(row)]
    longer = all(len(row) == len(names) + 1 for row, _ in filled)
    if longer and any(row[-1] for row, _ in filled):
        first = [row[0] for row, _ in filled]
        numbers = pd.to_numeric(pd.Series(first), errors="coerce")
        counting = (numbers % 1 == 0).all() and numbers.is_monotonic_increasing
        if len(set(first)) == len(first) and (counting or numbers.isna().any()):
            names = ["", *names]
    for row, end in filled:
        if any(row[len(names) :]) or (sep == layout.SPACES and len(row) < len(names)):
            raise ValueError(
                f"line {end} has {len(row)} cells, but the header has {len(names)}. Correct the "
                "line, or set the separator with --sep or the lines above the header with --skip "
                "(sep=, skip=)."
            )
    return names


def _read_sheet(
    file: Path, decimal: str | None, skip: int | None, sheet: str | int | None
) -> tuple[pd.DataFrame, list[str], str]:
    try:
        book = pd.ExcelFile(file, engine="openpyxl")
    except (zipfile.BadZipFile, KeyError) as error:
        raise ValueError("it is not an xlsx workbook. Save it again as xlsx or CSV.") from error
    with book:
        name = _choose_sheet(book, sheet)
        cells = pd.read_excel(book, name, header=None, dtype=object, na_filter=False)
    cells = cells.fillna("")  # a cell such as #N/A
    top = cells.head((skip or 0) + _SAMPLE_LINES).to_numpy().tolist()
    rows = [[str(cell).strip() for cell in row] for row in top]
    header = _header_row(rows, list(range(1, len(rows) + 1)), skip)
    typed = [[cell.strip() for cell in row if isinstance(cell, str)] for row in top[header + 1 :]]
    body = cells.iloc[header + 1 :]
    body = body[(body.map(str).map(str.strip) != "").any(axis=1)]
    body = body.mask(body.isin(layout.MISSING)).infer_objects()
    return body, rows[header], decimal or layout.find_decimal(typed, ",")


def _choose_sheet(book: pd.ExcelFile, sheet: str | int | None) -> str:
    sheets = [str(name) for name in book.sheet_names]
    if sheet is None:
        sizes = {s: pd.read_excel(book, s, header=None, nrows=50).count().sum() for s in sheets}
        tables = [name for name in sheets if 4 * sizes[name] >= max(*sizes.values(), 1)] or sheets
        if len(tables) > 1:
            warnings.warn(
                f"Reading the sheet {tables[0]!r}. "
                f"Choose another of {tables} with --sheet (sheet=).",
                stacklevel=4,
            )
        return tables[0]
    if sheet in sheets:
        return str(sheet)
    if str(sheet).isdigit() and int(sheet) < len(sheets):
        return sheets[int(sheet)]
    raise ValueError(f"it has no sheet {sheet!r}. Its sheets are {sheets}.")


def _tidy(body: pd.DataFrame, names: list[str], decimal: str, codes: bool) -> pd.DataFrame:
    """Clean the cells, drop what is not data, and name the columns and rows."""
    names = [unicodedata.normalize("NFC", " ".join(name.split())) for name in names]
    names += [""] * (body.shape[1] - len(names))
    body = body.reset_index(drop=True)
    texts = [j for j in body if body[j].dtype == object or pd.api.types.is_string_dtype(body[j])]
    if texts and len(body):
        last = body[texts].iloc[-1].astype(str).str.strip()
        if last.str.fullmatch(_TOTAL).any() and _last_row_sums_up(body):
            warnings.warn("The last row sums up the others, and is left out.", stacklevel=3)
            body = body.iloc[:-1].copy()
    for j in texts:
        body[j] = _clean_text(body[j], decimal, codes)
    kept = [j for j in body if names[j] or body[j].notna().any()]
    if kept[1:] and names[kept[0]] in ("", "Unnamed: 0"):
        first = body[kept[0]]
        if first.dtype.kind != "f" or (first % 1 == 0).all():
            labels = first.astype(np.int64) if first.dtype.kind == "f" else first
            body.index, kept = pd.Index(labels.to_numpy()), kept[1:]
    columns = [unescape(names[j]) or f"column{j + 1}" for j in kept]
    return body[kept].set_axis(columns, axis=1)


def _last_row_sums_up(body: pd.DataFrame) -> bool:
    numbers = body.select_dtypes("number")
    numbers = numbers.loc[:, numbers.iloc[-1].notna()]
    above, last = numbers.iloc[:-1], numbers.iloc[-1].to_numpy(dtype=float)
    agrees = np.isclose(above.sum(), last, rtol=0.01) | np.isclose(above.mean(), last, rtol=0.01)
    return bool(agrees.all())


def _clean_text(column: pd.Series, decimal: str, keep_codes: bool) -> pd.Series:
    """Strip spaces, and read numbers such as "1 234,5" that pandas left as text.

    Numbers among words stay text, but get a decimal point, so that only the words are stray.
    """
    codes, entries = pd.factorize(column)
    number = re.compile(layout.number_pattern(decimal))
    plain = str.maketrans(dict.fromkeys(".,' \xa0\u202f", "") | {decimal: ".", "\u2212": "-"})

    def clean(entry: Any) -> Any:
        if not isinstance(entry, str):
            return entry
        entry = entry.strip()
        if entry in layout.MISSING:
            return np.nan
        return entry.translate(plain) if number.fullmatch(entry) else unescape(entry)

    cleaned = pd.Series([*map(clean, entries.tolist()), np.nan], dtype=object)
    is_code = keep_codes and any(_CODE.fullmatch(str(entry)) for entry in cleaned)
    if not is_code and pd.api.types.infer_dtype(cleaned) != "boolean":
        with contextlib.suppress(ValueError, TypeError):
            cleaned = pd.to_numeric(cleaned).astype(np.float64)
    return pd.Series(cleaned.to_numpy()[codes], column.index).infer_objects()
