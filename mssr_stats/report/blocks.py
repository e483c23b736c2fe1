"""The parts that summaries and pages are made of.

A block is a sentence (`str`), a list of sentences, a DataFrame or `Table`, a matplotlib figure or
`Picture`, `Code`, or a `Section` of further blocks. The same blocks print as text and as HTML.
"""

import math
import textwrap
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mssr_stats.report.markup import templates

_WIDTH = 96


@dataclass
class Table:
    """A DataFrame to show. Its index shows unless it only numbers the rows.

    `decimals` fixes the decimals of every float column, and `marked`, a boolean array of the
    frame's shape, picks cells to stand out.
    """

    frame: pd.DataFrame
    caption: str = ""
    decimals: int | None = None
    marked: np.ndarray | None = None

    def columns(self) -> list[tuple[str, list[str], bool, list[bool]]]:
        """Return each column's heading, cells, whether it is numeric, and its marks."""
        frame, index = self.frame, self.frame.index
        shown = []
        if any(index.names) or not pd.api.types.is_integer_dtype(index):
            for level, name in enumerate(index.names):
                cells = [str(label) for label in index.get_level_values(level)]
                shown.append((str(name or ""), cells, False, [False] * len(frame)))
        marked = np.zeros(frame.shape, bool) if self.marked is None else np.asarray(self.marked)
        for position, (name, values) in enumerate(frame.items()):
            heading = " ".join(map(str, name)) if isinstance(name, tuple) else str(name)
            numeric = values.dtype.kind in "iuf"
            shown.append((heading, self._cells(values), numeric, list(marked[:, position])))
        return shown

    def _cells(self, values: pd.Series) -> list[str]:
        pattern = ""
        if values.dtype.kind == "f":
            pattern = _float_pattern(values.to_numpy(float, na_value=np.nan), self.decimals)
        return ["-" if pd.isna(value) is True else _cell(value, pattern) for value in values]

    def __str__(self) -> str:
        padded = []
        for heading, cells, numeric, marks in self.columns():
            if numeric and self.marked is not None:
                cells = [cell + " *"[int(mark)] for cell, mark in zip(cells, marks, strict=True)]
                heading += " "
            width = max(map(len, [heading, *cells]))
            padded.append(
                [(str.rjust if numeric else str.ljust)(c, width) for c in [heading, *cells]]
            )
        lines = ["  ".join(row).rstrip() for row in zip(*padded, strict=True)]
        return "\n".join(([_wrapped(self.caption)] if self.caption else []) + lines)


def _cell(value: Any, pattern: str) -> str:
    return format(value, pattern or ".5g") if isinstance(value, float) else str(value)


def _float_pattern(values: np.ndarray, decimals: int | None) -> str:
    """Return one format for a column: aligned decimals unless its sizes are extreme."""
    if decimals is not None:
        return f".{decimals}f"
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    if sizes.size == 0:
        return ".0f"
    if sizes.max() >= 1e12 or sizes.max() < 1e-3 or sizes.min() < 1e-5 * min(sizes.max(), 1e2):
        return ".4g"
    if np.all(sizes == np.round(sizes)):
        return ".0f"
    largest, smallest = math.floor(math.log10(sizes.max())), math.floor(math.log10(sizes.min()))
    return f".{max(2, 3 - largest, 1 - smallest)}f"


@dataclass
class Picture:
    """A matplotlib figure, or a uint8 image (grey or RGB), with a caption. Text leaves it out."""

    image: Any
    caption: str = ""


@dataclass
class Code:
    """Text to show as it is, in a fixed-width font."""

    text: str

    def __str__(self) -> str:
        return self.text


class Section:
    """A titled run of blocks. None, and empty lists, are skipped."""

    def __init__(self, title: str, *blocks: Any) -> None:
        self.title = title
        self.blocks = [_as_block(block) for block in blocks if not _is_empty(block)]

    def _text(self, rule: str) -> str:
        parts = [f"{self.title}\n{rule * min(len(self.title), _WIDTH)}"]
        for block in self.blocks:
            if isinstance(block, str):
                parts.append(_wrapped(block))
            elif isinstance(block, list):
                parts.append("\n".join(_wrapped(line, "- ") for line in block))
            elif not isinstance(block, Picture):
                parts.append(str(block))
        return parts[0] + "\n" + "\n\n".join(parts[1:])

    def __str__(self) -> str:
        return self._text("-")


class Summary(Section):
    """What `summary()` returns: text when printed, tables in a notebook.

    >>> print(Summary("Fit", pd.DataFrame({"size": [10, 200]})))
    Fit
    ===
    size
      10
     200
    """

    def __str__(self) -> str:
        return self._text("=")

    __repr__ = __str__

    def __contains__(self, text: str) -> bool:
        return " ".join(text.split()) in " ".join(str(self).split())

    def _repr_html_(self) -> str:
        return str(templates().section(self, 3))


def _is_empty(block: Any) -> bool:
    return block is None or (isinstance(block, str | list | tuple) and not block)


def _as_block(block: Any) -> Any:
    if isinstance(block, pd.DataFrame):
        return Table(block)
    if isinstance(block, tuple):
        return list(block)
    if isinstance(block, str | list | Table | Picture | Code | Section):
        return block
    return Picture(block)


def _wrapped(text: str, bullet: str = "") -> str:
    return textwrap.fill(
        text,
        _WIDTH,
        initial_indent=bullet,
        subsequent_indent=" " * len(bullet),
        break_long_words=False,
        break_on_hyphens=False,
    )
