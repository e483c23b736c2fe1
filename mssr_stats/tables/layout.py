"""What a table's first rows say about its separator, header and decimal mark."""

import csv
import re
from collections import Counter
from itertools import chain

Rows = list[list[str]]

SPACES = r"\s+"
MISSING = ["", "NA", "N/A", "n/a", "NaN", "nan", "#N/A", "NULL", "null", "<NA>", "."]
_NUMBER = re.compile(r"[-+−]?(?:\d[\d.,' \xa0\u202f]*|[.,]\d+)(?:[eE][-+]?\d+)?")


def number_pattern(decimal: str) -> str:
    """Return a regular expression for a number, with or without marks between its thousands."""
    point = re.escape(decimal)
    grouped = rf"[1-9]\d{{0,2}}(?:[{',' if decimal == '.' else '.'}' \xa0\u202f]\d{{3}})+"
    return rf"[-+−]?(?:(?:{grouped}|\d+)(?:{point}\d*)?|{point}\d+)(?:[eE][-+]?\d+)?"


def split_rows(lines: list[str], sep: str) -> tuple[Rows, list[int]]:
    """Return the cells of each row, and the number of the line on which it ends."""
    if sep == SPACES:
        lines, sep = [line.strip().replace("\t", " ") for line in lines], " "
    reader = csv.reader(lines, delimiter=sep, skipinitialspace=True)
    rows, ends = [], []
    for row in reader:
        rows.append([cell.strip() for cell in row])
        ends.append(reader.line_num)
    return rows, ends


def find_separator(lines: list[str]) -> str:
    """Return the separator that cuts most lines into the same number of cells.

    The comma comes late, since it may be a decimal mark in a file with any of the others.
    """
    filled = [line for line in lines if line.strip() and not line.startswith("#")]
    if (
        len(filled) > 1
        and "," not in filled[0]
        and all(re.fullmatch(r"-?\d+(,\d+)?|NA", line.strip()) for line in filled[1:])
    ):
        return ";"  # one column, perhaps with decimal commas
    shares = {}
    for sep in ("\t", ";", "|", ",", SPACES):
        rows = split_rows(filled, sep)[0]
        if sep == SPACES:  # a sentence has spaces too
            rows = [row if any(map(_NUMBER.fullmatch, row)) else [] for row in rows]
        widths = Counter(len(row) for row in rows if len(row) > 1)
        shares[sep] = max(widths.values(), default=0) / max(len(rows), 1)
    if max(shares[sep] for sep in "\t;|,") >= 0.5:
        del shares[SPACES]
    best = max(shares.values())
    if best < 0.4:
        return ","
    return next(sep for sep, share in shares.items() if share >= 0.8 * best)


def find_header(rows: Rows, ends: list[int]) -> int:
    """Return the position of the row of names, which may have a title and notes above it."""
    filled = [i for i, row in enumerate(rows) if any(row)]
    body = [rows[i] for i in filled[len(filled) // 2 :]]
    cells = Counter(j for row in body for j, cell in enumerate(row) if cell not in MISSING)
    numbers = Counter(j for row in body for j, cell in enumerate(row) if _NUMBER.fullmatch(cell))
    numeric = [j for j in numbers if 2 * numbers[j] > cells[j]]

    def n_cells(i: int) -> int:
        return sum(map(bool, rows[i]))

    def in_numeric(i: int) -> list[str]:
        return [rows[i][j] for j in numeric if j < len(rows[i]) and rows[i][j] not in MISSING]

    def is_data(i: int) -> bool:
        return 2 * sum(bool(_NUMBER.fullmatch(cell)) for cell in in_numeric(i)) > len(in_numeric(i))

    # A header may lack one name, over the row names; a title has fewer cells still.
    least = max(min(len(cells), 2), len(cells) - 1, 1)
    wide = [
        i
        for i in filled
        if n_cells(i) >= least
        and not (rows[i][0][:1] == "#" and i < filled[-1] and _above_names(rows, i))
    ]
    if not numeric:
        return (wide or filled)[0]
    start = next((i for i in filled if is_data(i) and n_cells(i) > min(2, len(cells) - 1)), None)
    start = next((i for i in filled if is_data(i)), filled[-1]) if start is None else start
    above = [i for i in filled if i < start and in_numeric(i) and not is_data(i)]
    if not above:
        first = filled[0] if n_cells(filled[0]) >= min(len(cells), 2) else start
        counting = rows[first][-len(numeric) :] == [str(j) for j in range(len(numeric))]
        if (counting and len(numeric) > 1) or not is_data(first):  # pandas' names 0, 1, 2, ...
            return first
        raise ValueError(
            f"line {ends[first]} holds numbers where the column names should be. Add a line of "
            f"names, or, if these are the names, say so with --skip {ends[first] - 1} "
            f"(skip={ends[first] - 1})."
        )
    named = [i for i in above if i in wide] or above[-1:]
    most = max(map(n_cells, named))
    *others, header = [i for i in named if n_cells(i) == most]
    if header - 1 in others and len(cells) > 1:
        first, second = ends[header - 1], ends[header]
        raise ValueError(
            f"lines {first} and {second} could both be the column names. Choose with --skip "
            f"{first - 1} or --skip {second - 1} (skip=), and delete any line of units."
        )
    return header


def _above_names(rows: Rows, i: int) -> bool:
    """Tell whether the next row with content has no numbers, as a header under a comment."""
    following = next(row for row in rows[i + 1 :] if any(row))
    return not any(map(_NUMBER.fullmatch, following))


def find_decimal(rows: Rows, sep: str) -> str:
    """Return the decimal mark that the cells prove, or refuse to guess what 1,234 means."""
    marked = [cell for cell in chain.from_iterable(rows) if "," in cell or "." in cell]
    point, comma = (set(filter(re.compile(number_pattern(m)).fullmatch, marked)) for m in ".,")
    only_point, only_comma, either = point - comma, comma - point, sorted(point & comma)
    if only_point or only_comma:
        mark = "." if len(only_point) >= len(only_comma) else ","
        if not (only_point and only_comma and either):
            return mark
    # Undecided cells are read the usual way for the separator, unless they go against it.
    usual = "," if sep == ";" else "."
    doubtful = [cell for cell in either if usual not in cell or (only_point and only_comma)]
    if doubtful:
        raise ValueError(
            f"{doubtful[0]!r} could have a decimal mark or a mark between thousands. Name the "
            "decimal mark with --decimal . or --decimal , (decimal=)."
        )
    return usual if either else "."
