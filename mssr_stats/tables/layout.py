"""What a table's first rows say about its separator, header and decimal mark."""

import csv
import re
from collections import Counter
from itertools import chain

Rows = list[list[str]]

SPACES = r"\s+"
MISSING = ["", "NA", "N/A", "n/a", "NaN", "nan", "#N/A", "NULL", "null", "<NA>", "."]
MARK = re.compile(r"[.,]\d")
_NUMBER = re.compile(r"[<>]?[-+\u2212]?(?:\d[\d.,' \xa0\u202f]*|[.,]\d+)(?:[eE][-+]?\d+)?")


def number_pattern(decimal: str) -> str:
    """Return a regular expression for a number, with or without marks between its thousands."""
    point = re.escape(decimal)
    grouped = rf"[1-9]\d{{0,2}}(?:[{',' if decimal == '.' else '.'}' \xa0\u202f]\d{{3}})+"
    return rf"[-+\u2212]?(?:(?:{grouped}|\d+)(?:{point}\d*)?|{point}\d+)(?:[eE][-+]?\d+)?"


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
    body = [cell for i in filled[len(filled) // 2 :] for cell in _cells(rows[i])]
    sizes = Counter(j for j, _ in body)
    numbers = Counter(j for j, cell in body if _NUMBER.fullmatch(cell))
    numeric = {j for j in numbers if 2 * numbers[j] > sizes[j]}

    def share_of_numbers(i: int) -> float:
        found = [bool(_NUMBER.fullmatch(cell)) for j, cell in _cells(rows[i]) if j in numeric]
        return sum(found) / max(len(found), 1)

    # A header may lack one name, over the row names; a title has fewer cells still.
    least = max(min(len(sizes), 2), len(sizes) - 1, 1)
    wide = [i for i in filled if sum(map(bool, rows[i])) >= least] or filled
    start = next((i for i in wide if share_of_numbers(i) > 0.5), None)
    if start is None:
        return wide[0]
    above = [i for i in wide if i < start]
    above = [i for i in above if not rows[i][0].startswith("#")] or above[-1:]
    if not above:  # few names or none
        words = [i for i in filled if i < start and not share_of_numbers(i)]
        return words[-1] if words else _numbers_as_names(rows, ends, start)
    entries = set(body)
    clean = [i for i in above if not share_of_numbers(i) and not entries & set(_cells(rows[i]))]
    width = max(sizes) + 1
    fitting = [
        i
        for i in clean
        if not any(rows[i][width:]) and numeric - {0} <= {j for j, _ in _cells(rows[i])}
    ]
    *others, header = fitting or clean or above[:1]
    if others and all(map(any, rows[others[-1] : header])):
        first, second = ends[others[-1]], ends[header]
        raise ValueError(
            f"lines {first} and {second} could both be the column names. Choose with --skip "
            f"{first - 1} or --skip {second - 1} (skip=), and delete any line of units."
        )
    return header


def _cells(row: list[str]) -> list[tuple[int, str]]:
    return [(j, cell) for j, cell in enumerate(row) if cell not in MISSING]


def _numbers_as_names(rows: Rows, ends: list[int], i: int) -> int:
    """Accept pandas' names 0, 1, 2, ...; other numbers may be the first row of data."""
    names = [cell for cell in rows[i] if cell]
    if len(names) > 1 and names == [str(j) for j in range(len(names))]:
        return i
    raise ValueError(
        f"line {ends[i]} holds numbers where the column names should be. Add a line of names, "
        f"or give the number of lines above the names with --skip (skip=): {ends[i] - 1} if "
        "these are the names."
    )


def has_marks(rows: Rows) -> bool:
    """Say whether any number has a point or a comma."""
    either = re.compile(f"{number_pattern('.')}|{number_pattern(',')}")
    return any(MARK.search(cell) and either.fullmatch(cell) for cell in chain.from_iterable(rows))


def find_decimal(rows: Rows, sep: str) -> str:
    """Return the decimal mark that the cells prove, or refuse to guess what 1,234 means."""
    marked = [cell for cell in chain.from_iterable(rows) if "," in cell or "." in cell]
    point, comma = (set(filter(re.compile(number_pattern(m)).fullmatch, marked)) for m in ".,")
    only_point, only_comma, either = point - comma, comma - point, sorted(point & comma)
    if only_point or only_comma:
        mark = "." if len(only_point) >= len(only_comma) else ","
        if (mark == "." and len(only_comma) < 2) or not (only_point and only_comma and either):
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
