"""Tables in text files. pandas parses and decodes; `layout` tells it how."""

import csv
import gzip
import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from itertools import islice, tee
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd

from mssr_stats.tables import headers, layout
from mssr_stats.tables.cleaning import Cells, text_columns
from mssr_stats.tables.options import ReadOptions
from mssr_stats.tables.writing import unescape

_SAMPLE_CHARACTERS = 200_000
_GSLIB_CODES = (-999, -999.25, -999.99, -999.999, -9999, -99999)  # for missing values


@dataclass
class _TextFile:
    """A text file, whose data start after `n_above` lines."""

    path: Path
    encoding: str
    n_above: int = 0

    @contextmanager
    def open(self, newline: str | None = None) -> Iterator[IO[str]]:
        opener: Any = gzip.open if self.path.suffix.lower() == ".gz" else open
        with opener(self.path, "rt", encoding=self.encoding, newline=newline) as stream:
            for _ in range(self.n_above):
                stream.readline()
            yield stream


class _Watched(io.TextIOBase):
    """Passes text on to the parser, and notes what would otherwise take a search of every cell."""

    def __init__(self, stream: IO[str], seen: set[str]) -> None:
        self.stream, self.seen = stream, seen

    def read(self, size: int | None = -1) -> str:
        text = self.stream.read(-1 if size is None else size)
        self.seen.update(mark for mark in "\"'" if mark in text)
        return text


def read_delimited(file: Path, options: ReadOptions) -> Cells:
    """Read CSV, TSV, other delimited text, or a GSLIB file."""
    text = _TextFile(file, options.encoding or "utf-8")
    lines = _first_lines(text, options.skip or 0)
    sep, gslib = options.sep, _gslib_names(lines, file) if options.skip is None else None
    if lines and (declared := re.fullmatch(r'"?sep=(.)"?\s*', lines[0])):  # Excel's hint
        sep, lines[0] = sep or declared[1], "\n"
    n_hidden = len(lines[: len(gslib) + 2 if gslib else options.skip or 0])
    lines[:n_hidden] = ["\n"] * n_hidden
    sep = layout.SPACES if gslib else sep or layout.find_separator(lines)
    rows, ends = layout.split_rows(lines, sep)
    if gslib:
        names, last = gslib, n_hidden - 1
    else:
        first, last = headers.header_span(rows, ends, options.skip, options.header_rows)
        names = rows[first]
    sample, text.n_above = rows[last + 1 :], ends[last]
    decimal = options.decimal or _decimal_mark(text, sample, sep)
    names = [*map(unescape, _align_names(names, sample, ends[last + 1 :], sep))]
    padded = layout.has_padded_quotes(lines[text.n_above :], sep)

    seen = set[str]()

    def parse(**parsing: Any) -> pd.DataFrame:
        parsing |= {"names": range(max(map(len, [names, *sample]))), "skipinitialspace": padded}
        with text.open() as stream:
            cells = pd.read_csv(_Watched(stream, seen), sep=sep, low_memory=False, **parsing)
        return _unescaped(cells) if "'" in seen else cells

    body = parse(decimal=decimal, na_values=layout.MISSING, keep_default_na=False)
    broken = []  # the cells that hold a line break, as typed
    if sep != layout.SPACES and '"' in seen and _holding(body, "\n").any():
        broken = list(_broken_cells(text, body, len(names), sep, padded))

    @cache
    def typed() -> pd.DataFrame:
        cells = parse(dtype=str, na_filter=False).fillna("")
        if any("\r" in cell for cell in broken):  # which the parser saw as "\n"
            values, marked = cells.to_numpy(dtype=object), _holding(cells, "\n")
            values[marked] = broken if len(broken) == marked.sum() else values[marked]
            cells = pd.DataFrame(values)
        return cells

    blank = np.ones(len(body), bool)
    for j in body:
        blank = blank & body[j].isna().to_numpy() if blank.any() else blank
    if (
        blank.any() and body.shape[1] > 1
    ):  # a row of NA is an observation, but a row of bare separators is not
        blank[blank] = [not "".join(row).strip() for row in typed()[blank].to_numpy()]
        body = body[~blank]
    return Cells(_gslib_gaps(body, names) if gslib else body, names, typed, decimal)


def _first_lines(text: _TextFile, skip: int) -> list[str]:
    try:
        "".encode(text.encoding)
    except LookupError:
        raise ValueError(f"the encoding {text.encoding!r} is unknown. Try cp1252.") from None
    with text.open() as stream:
        lines = list(islice(stream, skip + 50))
        lines += stream.readlines(_SAMPLE_CHARACTERS)[: layout.SAMPLE_ROWS - 50]
    if any("\0" in line for line in lines):
        raise UnicodeError
    return [line.lstrip("\ufeff") for line in lines[:1]] + lines[1:]


def _decimal_mark(text: _TextFile, sample: layout.Rows, sep: str) -> str:
    if sep != "," and not layout.has_marks(sample):  # whole numbers may come first
        with text.open() as stream:
            marked = list(islice(filter(layout.may_have_marks, stream), layout.SAMPLE_ROWS))
        sample = layout.split_rows(marked, sep)[0]
    return layout.find_decimal(sample, sep)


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


def _holding(cells: pd.DataFrame, character: str) -> np.ndarray:
    """Mark the cells that hold a character."""
    marked = np.zeros(cells.shape, bool)
    for j in text_columns(cells):
        marked[:, j] = cells[j].astype(str).str.contains(character, regex=False, na=False)
    return marked


def _unescaped(cells: pd.DataFrame) -> pd.DataFrame:
    for j in np.flatnonzero(_holding(cells, "'").any(axis=0)):
        cells[j] = cells[j].map(unescape, na_action="ignore")
    return cells


def _broken_cells(
    text: _TextFile, body: pd.DataFrame, width: int, sep: str, padded: bool
) -> Iterator[str]:
    """Yield the cells that run over several lines, and refuse one that has swallowed rows."""
    numeric = [j for j in body.select_dtypes("number") if j < width and body[j].notna().any()]

    def is_row(line: str) -> bool:
        ways = (line.split(sep), *layout.split_rows([line], sep)[0])
        return any(
            len(cells) == width > 1
            and all(layout.is_number_or_gap(cells[j].strip()) for j in numeric)
            for cells in ways
        )

    with text.open(newline="") as stream:
        parsed, lines = tee(stream)
        reader, n_read = csv.reader(parsed, delimiter=sep, skipinitialspace=padded), 0
        for row in reader:
            own = list(islice(lines, reader.line_num - n_read))
            lone = numeric or '"' in own[0].rstrip("\r\n").split(sep)
            if len(own) > 1 and lone and 2 * sum(map(is_row, own)) > len(own):
                raise ValueError(
                    f'a quote (") opens on line {text.n_above + n_read + 1} and closes on line '
                    f"{text.n_above + reader.line_num}, which would make one row of those "
                    f'{len(own):,}. Remove the stray quotes, or write such a cell as """".'
                )
            n_read = reader.line_num
            yield from (unescape(cell) for cell in row if "\n" in cell or "\r" in cell)


def _gslib_names(lines: list[str], file: Path) -> list[str] | None:
    """Return the names if the lines are GSLIB's: a title, a count, that many names, numbers."""
    count = len(lines) > 4 and re.fullmatch(r"\s*([0-9]{1,3})(\s[^,;]*)?", lines[1])
    if not count or not (n_names := int(count[1])):
        return None
    if n_names == 1 and {".csv", ".tsv"} & set(map(str.lower, file.suffixes)):
        return None  # one column that begins with 1 and a word
    names = [line.strip() for line in lines[2 : 2 + n_names]]
    first = next((line.split() for line in lines[2 + n_names :] if line.strip()), [])
    if len(first) != n_names or not all(map(layout.is_number_or_gap, first)):
        return None
    if not all(names) or any(all(map(layout.is_number_or_gap, n.split())) for n in names):
        return None
    if sum(layout.is_number_or_gap(name.split()[0]) for name in names) > n_names / 2:
        return None
    return [re.split(r"\s{2,}|\t", name)[0] for name in names]  # a unit or a note may follow


def _gslib_gaps(body: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """Blank GSLIB's codes for missing values: 1e21 and beyond, and -999 far below the rest."""
    for j in text_columns(body):
        with suppress(ValueError):  # Fortran writes 1.5D+00
            body[j] = pd.to_numeric(
                body[j].astype(object).str.replace("D", "E").str.replace("d", "e")
            )
    for j in body.select_dtypes("number"):
        coded, huge = body[j].isin(_GSLIB_CODES), body[j].abs() >= 1e21
        gaps = huge if (body[j][~coded & ~huge] < -900).any() else huge | coded
        if gaps.any():
            codes = " and ".join(f"{code:g}" for code in body[j][gaps].unique()[:3])
            warnings.warn(
                f"In {names[j]!r}, {gaps.sum():,} row(s) hold {codes}, which in GSLIB files stands "
                "for a missing value. They are read as missing.",
                stacklevel=5,
            )
            body[j] = body[j].mask(gaps)
    return body
