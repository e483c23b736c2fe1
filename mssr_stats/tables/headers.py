"""Which of a table's first rows hold its column names, and which only describe them."""

import re
import warnings
from collections import Counter

from mssr_stats.tables.layout import MISSING, NUMBER, Rows

_UNIT = (
    r"[kMGhdcmµμunp]?(?:m|g|s|[lL]|mol|Pa|bar|W|J|V|A|Hz|N|S|Bq|Sv|M|eq|cal|t)"
    r"|(?i:ppm|ppb|ppt|ph|wt|vol|pct|percent|deg(?:rees?)?|deg[cf]|celsius|kelvin|mmhg|bpm|rpm|ntu"
    r"|psu|psi|ha|in|inch(?:es)?|ft|feet|lbs?|oz|mph|mi|cm|mm|km|kg|mg|ml|db|iu|kwh|usd|eur|gbp"
    r"|sec(?:onds?)?|min(?:utes?|s)?|h|hrs?|hours?|d|days?|weeks?|months?|yrs?|years?|met(?:er|re)s?"
    r"|grams?|counts?|units?|px|pixels?|avg|smp)|[°º] ?[CFNEK]?|[CFK%‰$€£]"
)
_POWER = r"(?:\^?-?[1-3]|[²³⁻¹]+)?"
_FACTOR = f"(?:{_UNIT}){_POWER}"
_UNITS = re.compile(
    rf"(?=.*[^-+0-9.,()\[\] ]|.-.$)(?:\(.*\)|\[.*\])|"
    rf"(?:in |1/)?{_FACTOR}(?:(?:[ /*·.]+|(?=%)){_FACTOR}){{0,4}}"
)
_QUESTION = re.compile(r".*\?.*|\S+(?:\s+\S+){2,}|(?:Open-Ended )?Response", re.DOTALL)
_IMPORT_ID = re.compile(r"""\{["']ImportId""")  # the last row of a Qualtrics header


def header_span(
    rows: Rows, ends: list[int], skip: int | None, count: int | None
) -> tuple[int, int]:
    """Return the positions of the row of names and of the header's last row.

    Args:
        rows: The first rows' cells.
        ends: The number of the line on which each row ends.
        skip: The number of lines above the names, if the user gave it.
        count: The number of rows in the header, likewise.
    """
    filled = [i for i, row in enumerate(rows) if any(row) and ends[i] > (skip or 0)]
    if not filled:
        raise ValueError(f"the table is empty{f' after line {skip}' if skip else ''}.")
    for position, i in enumerate(filled[1:6], start=1):
        if count is None and any(map(_IMPORT_ID.match, rows[i])):
            return filled[0 if skip is not None else max(position - 2, 0)], i
    body = _Body(rows, filled)
    first = filled[0]
    if skip is None and len(filled) > 1:
        first = _find_names(rows, ends, filled, body, count)
    below = filled[filled.index(first) :]
    if count is None:
        count = 1
        while count < len(below) - 1 and body.is_described_by(rows[below[count]]):
            count += 1
        if count > 1:
            shown = ", ".join(filter(None, rows[below[1]]))[:40]
            warnings.warn(
                f"Line {ends[below[1]]} ({shown}) is read as a part of the header. If it is data, "
                "give --header-rows 1 (header_rows=).",
                stacklevel=5,
            )
    return first, below[:count][-1]


class _Body:
    """What the later half of the first rows, which are surely data, hold in each column."""

    def __init__(self, rows: Rows, filled: list[int]) -> None:
        cells = [cell for i in filled[len(filled) // 2 :] for cell in _cells(rows[i])]
        self.entries, self.sizes = set(cells), Counter(j for j, _ in cells)
        numbers = Counter(j for j, cell in cells if NUMBER.fullmatch(cell))
        self.numeric = {j for j in numbers if 2 * numbers[j] > self.sizes[j]}

    def share_of_numbers(self, row: list[str]) -> float:
        """Return the share of a row's cells over numeric columns that are numbers."""
        found = [bool(NUMBER.fullmatch(cell)) for j, cell in _cells(row) if j in self.numeric]
        return sum(found) / max(len(found), 1)

    def is_described_by(self, row: list[str]) -> bool:
        """Tell whether a row gives the numeric columns' units, or a survey's questions."""
        if self.numeric and all(
            re.fullmatch("[-=_:]*", cell) for cell in row
        ):  # a rule, or no units
            return True
        cells = [(j, cell) for j, cell in _cells(row) if j in self.numeric and cell != "-"]
        if self.share_of_numbers(row) or self.entries & set(cells):
            return False
        texts = [cell for _, cell in cells]
        named = any(j not in self.numeric and cell != "-" for j, cell in _cells(row))
        if named and all(len(text) == 1 and text.isalpha() for text in texts):
            return False  # beside an identifier, "m" is more likely a code than metres
        units = sum(len(text) < 40 and bool(_UNITS.fullmatch(text)) for text in texts)
        # "below detection limit" in every cell is no question.
        questions = sum(bool(_QUESTION.fullmatch(text)) for text in texts)
        distinct = len(set(texts)) > 1 or any("?" in t or "Response" in t for t in texts)
        return 2 * (units + questions * distinct) >= max(len(texts), 1)


def _find_names(
    rows: Rows, ends: list[int], filled: list[int], body: _Body, count: int | None
) -> int:
    """Return the position of the row of names, which may have a title and notes above it."""
    # A header may lack one name, over the row names; a title has fewer cells still.
    least = max(min(len(body.sizes), 2), len(body.sizes) - 1, 1)
    wide = [i for i in filled if sum(map(bool, rows[i])) >= least] or filled
    start = next((i for i in wide if body.share_of_numbers(rows[i]) > 0.5), None)
    if start is None:
        return wide[0]
    above = [i for i in wide if i < start]
    above = [i for i in above if not rows[i][0].startswith("#")] or above[-1:]
    words = [i for i in filled if i < start and not body.share_of_numbers(rows[i])]
    if count is not None and len(words) >= count > 1:
        return words[-count]
    if not above:  # few names or none
        return words[-1] if words else _numbers_as_names(rows, ends, start)
    clean = [i for i in above if i in words and not body.entries & set(_cells(rows[i]))]
    width = max(body.sizes) + 1
    fitting = [
        i
        for i in clean
        if not any(rows[i][width:]) and body.numeric - {0} <= {j for j, _ in _cells(rows[i])}
    ]
    *others, names = fitting or clean or above[:1]
    while others and all(map(any, rows[others[-1] : names])):
        if count is None and not body.is_described_by(rows[names]):
            first, second = ends[others[-1]], ends[names]
            raise ValueError(
                f"lines {first} and {second} could both be the column names. If line {second} is "
                "data, give --header-rows 1 (header_rows=); if it only describes the columns, "
                f"--header-rows 2; and if it holds the names, --skip {second - 1} (skip=)."
            )
        names = others.pop()
    return names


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
