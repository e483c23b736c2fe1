"""What a table's first rows say about its separator and decimal mark."""

import csv
import re
from collections import Counter
from itertools import chain, zip_longest

Rows = list[list[str]]

SPACES = r"\s+"
SAMPLE_ROWS = 1000  # from which a table's layout is found
MISSING = [
    *("", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "<NA>", "."),
    # A spreadsheet's errors, as English, German, French and Spanish versions export them.
    *("#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!"),
    *("#NV", "#WERT!", "#BEZUG!", "#ZAHL!", "#VALEUR!", "#NOM?", "#NOMBRE!", "#ERROR!"),
    *("#N/D", "#¡DIV/0!", "#¡VALOR!", "#¡REF!", "#¡NUM!", "#¿NOMBRE?", "Err:502", "Err:504"),
]
_MARK = re.compile(r"[.,]\d")
_MARKED_NUMBER = re.compile(r"(?<![\d.,])\d*(?:[.,]\d{3})*[.,]\d+(?![\d.,])")  # and no date
NUMBER = re.compile(r"[<>]?[-+\u2212]?(?:\d[\d.,' \xa0\u202f]*|[.,]\d+)(?:[eE][-+]?\d+|D[-+]\d+)?")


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
            rows = [row if any(map(NUMBER.fullmatch, row)) else [] for row in rows]
        widths = Counter(len(row) for row in rows if len(row) > 1)
        shares[sep] = max(widths.values(), default=0) / max(len(rows), 1)
    if max(shares[sep] for sep in "\t;|,") >= 0.5:
        del shares[SPACES]
    best = max(shares.values())
    if best < 0.4:
        return ","
    return next(sep for sep, share in shares.items() if share >= 0.8 * best)


def has_padded_quotes(lines: list[str], sep: str) -> bool:
    """Say whether spaces stand between a separator and a quoted cell, as in `1, "a"`."""
    if sep == SPACES or not any(' "' in line for line in lines):
        return sep == SPACES
    tight = [[cell.strip() for cell in row] for row in csv.reader(lines, delimiter=sep)]
    return tight != split_rows(lines, sep)[0]


def is_number_or_gap(cell: str) -> bool:
    """Say whether a cell could stand in a column of numbers."""
    return cell in MISSING or bool(NUMBER.fullmatch(cell))


def has_marks(rows: Rows) -> bool:
    """Say whether any number has a point or a comma."""
    either = re.compile(f"{number_pattern('.')}|{number_pattern(',')}")
    return any(_MARK.search(cell) and either.fullmatch(cell) for cell in chain.from_iterable(rows))


def may_have_marks(line: str) -> bool:
    """Say the same of a line, quickly and without splitting it."""
    return ("." in line or "," in line) and bool(_MARKED_NUMBER.search(line))


def find_decimal(rows: Rows, sep: str) -> str:
    """Return the decimal mark that the cells prove, or refuse to guess what 1,234 means."""
    marked = [cell for cell in chain.from_iterable(rows) if "," in cell or "." in cell]
    point, comma = (set(filter(re.compile(number_pattern(m)).fullmatch, marked)) for m in ".,")
    only_point, only_comma, either = point - comma, comma - point, sorted(point & comma)
    if only_point or only_comma:
        mark = "." if len(only_point) >= len(only_comma) else ","
        if (mark == "." and len(only_comma) < 2) or not (only_point and only_comma and either):
            return mark
        # Both marks occur, as where notes hold commas. Undecided cells follow their own columns.
        columns = [set(cells) for cells in zip_longest(*rows) if not set(either).isdisjoint(cells)]
        proofs = {(bool(cells & only_point), bool(cells & only_comma)) for cells in columns}
        if proofs == {(True, False)}:
            return "."
    # Undecided cells are read the usual way for the separator, unless they go against it.
    usual = "," if sep == ";" else "."
    doubtful = [cell for cell in either if usual not in cell or (only_point and only_comma)]
    if doubtful:
        raise ValueError(
            f"{doubtful[0]!r} could have a decimal mark or a mark between thousands. Name the "
            "decimal mark with --decimal . or --decimal , (decimal=)."
        )
    return usual if either else "."
