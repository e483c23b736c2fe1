"""Reading a table from a file, by the library that knows its format."""

import csv
import os
import zlib
from gzip import BadGzipFile
from pathlib import Path
from typing import Any

import pandas as pd

from mssr_stats.tables.cleaning import tidy
from mssr_stats.tables.delimited import read_delimited
from mssr_stats.tables.options import ReadOptions
from mssr_stats.tables.sheets import read_sheet
from mssr_stats.tables.table_file import TableFile
from mssr_stats.tables.typed_formats import LABELLED_FORMATS, read_labelled, read_parquet

_OTHER_FORMATS = (
    *(".xls", ".xlsb", ".ods", ".numbers", ".rds", ".rda", ".rdata", ".mat", ".json", ".feather"),
    *(".arrow", ".h5", ".npy", ".npz", ".pkl", ".dbf", ".db", ".sqlite", ".pdf", ".docx"),
)


def read_table(
    path: str | os.PathLike[str],
    sep: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    skip: int | None = None,
    sheet: str | int | None = None,
    *,
    header_rows: int | None = None,
    keep_codes: bool = False,
    keep_footer: bool = False,
    as_typed: bool = False,
    value_labels: bool = True,
) -> pd.DataFrame:
    """Read a CSV, TSV, GSLIB, xlsx, SPSS, Stata, SAS or Parquet file.

    A title above the names, a row of units under them, blank rows and columns, and spaces around
    cells are passed over; so, with a warning, are totals and notes under the data. An unnamed
    first column of row names becomes the index. A numeric column with a stray word stays text,
    and a formula that uses it gets an error that names the word.

    Args:
        path: The file. A text file may be compressed, as `.csv.gz`.
        sep: One character, "tab" or "space". By default it is found from the first lines.
        decimal: "." or ",". By default it is found from the numbers.
        encoding: The default is UTF-8, with or without a byte-order mark.
        skip: The number of lines above the column names. By default they are looked for.
        sheet: A sheet's name, or its position from 0. The default is the first with a table.
        header_rows: The number of rows in the header, of which the first holds the names.
        keep_codes: Keep a column of codes, such as 007, 1E2, or 3.1 beside 3.10, as text.
        keep_footer: Read as data the rows that look like totals, other statistics or notes.
        as_typed: Interpret no cell: give the same rows and columns, exactly as they were typed.
        value_labels: Make an SPSS, Stata or SAS column whose values all have labels categorical.
            False gives its numeric codes.
    """
    table = open_table(
        path, sep=sep, decimal=decimal, encoding=encoding, skip=skip, sheet=sheet,
        header_rows=header_rows, keep_codes=keep_codes, keep_footer=keep_footer,
        value_labels=value_labels,
    )  # fmt: skip
    return table.typed() if as_typed else table.data


def open_table(path: str | os.PathLike[str], **reading: Any) -> TableFile:
    """Like `read_table`, but return both the data and the way to write results beside them."""
    file, options = Path(path).expanduser(), ReadOptions(**reading)
    suffix = file.suffix.lower()
    file.open("rb").close()  # the same error for a missing file, whichever library reads it
    try:
        if suffix in _OTHER_FORMATS:
            raise ValueError(f"{file.suffix} files are not read. Save the table as CSV or xlsx.")
        if suffix in (".zip", ".7z", ".bz2", ".xz", ".zst"):
            raise ValueError("it is an archive. Unpack it first; only .gz files are read packed.")
        if suffix in LABELLED_FORMATS:
            return read_labelled(file, options)
        if suffix in (".parquet", ".pq"):
            return read_parquet(file)
        reader = read_sheet if suffix in (".xlsx", ".xlsm") else read_delimited
        return tidy(reader(file, options), options)
    except UnicodeError as error:
        problem = (
            f"it is not {options.encoding or 'UTF-8'} text. Name its encoding with --encoding "
            "(encoding=): Excel on Windows writes cp1252 for 'CSV' and utf-16 for 'Unicode Text'."
        )
        raise ValueError(f"Cannot read {file}: {problem}") from error
    except (pd.errors.ParserError, csv.Error) as error:
        detail = str(error).split("error: ")[-1].strip()
        problem = (
            f"the rows under the header do not form a table ({detail}). "
            "Look for a stray separator or quote, or set --sep or --skip (sep=, skip=)."
        )
        raise ValueError(f"Cannot read {file}: {problem}") from error
    except (EOFError, BadGzipFile, zlib.error) as error:
        raise ValueError(f"Cannot read {file}: it is damaged or cut short ({error}).") from error
    except ValueError as error:
        raise ValueError(f"Cannot read {file}: {error}") from error
