"""A table from a file, whose cells are carried into outputs as they were typed."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from pandas.api.types import infer_dtype

from mssr_stats.tables import layout
from mssr_stats.tables.writing import SEPARATORS, write_table

_PLAIN_NUMBER = re.compile(r"0|-?(?:[1-9][0-9]*|(?:0|[1-9][0-9]*)\.[0-9]*[1-9])")


@dataclass
class TableFile:
    """One table, in two readings with the same rows and columns.

    Attributes:
        data: What models are given, with numbers parsed and missing values marked.
        typed: Returns the cells uninterpreted, so that `007`, `3.10` and `NA` stay as they are.
        decimal: The file's decimal mark.
    """

    data: pd.DataFrame
    typed: Callable[[], pd.DataFrame]
    decimal: str = "."

    def write_beside(
        self,
        results: pd.DataFrame,
        path: str | os.PathLike[str],
        used: Iterable[str] = (),
        inputs: Iterable[object] = (),
        rows: Any = slice(None),
        columns: Sequence[str] | None = None,
    ) -> None:
        """Write the table as it was typed, with its row names, and `results` to its right.

        Args:
            results: A row for each row, matched by position. An input column that has the name
                of a result gets the ending `_input`.
            path: A CSV, TSV, xlsx or Parquet file.
            used: The columns that a model read. Their numbers get the output's decimal point,
                and are stored as numbers where the format has types.
            inputs: Paths that are never written over.
            rows: The positions of the rows to write. The default is all.
            columns: The names of the input columns to write. The default is all.
        """
        table, used = self.typed().copy(deep=False), set(used)
        named_rows = not isinstance(table.index, pd.RangeIndex) or table.index.name is not None
        has_types = Path(path).suffix.lower() not in SEPARATORS
        for j, name in enumerate(self.data.columns if has_types or self.decimal != "." else []):
            cells, parsed = table.iloc[:, j], self.data.iloc[:, j]
            if cells.dtype.kind != "O" or isinstance(cells.dtype, pd.CategoricalDtype):
                continue
            if name in used and parsed.dtype.kind in "iuf" and not _has_padded_codes(cells):
                table.isetitem(j, parsed.array)
            elif has_types and parsed.dtype.kind in "iuf" and infer_dtype(cells) == "string":
                table.isetitem(j, _plain_numbers(cells).array)
        table = table.iloc[
            rows, slice(None) if columns is None else self.data.columns.get_indexer_for(columns)
        ]
        for name in results:
            spare = name
            while spare in table:
                spare += "_input"
            table = table.rename(columns={name: spare})
            table.insert(table.shape[1], name, results[name].array)
        write_table(table, path, index=named_rows, inputs=inputs)


def _has_padded_codes(cells: pd.Series) -> bool:
    return bool(cells.astype(str).str.fullmatch(r"\s*0[0-9]+\s*").any())


def _plain_numbers(cells: pd.Series) -> pd.Series:
    """Turn text into numbers if a spreadsheet would show each exactly as it was typed."""
    entries = set(cells.unique())
    numbers = entries.difference(layout.MISSING)
    if not all(len(e) <= 15 and _PLAIN_NUMBER.fullmatch(e) and ".0000" not in e for e in numbers):
        return cells
    values = {e: (float(e) if "." in e else int(e)) if e in numbers else e or None for e in entries}
    return pd.Series([values[cell] for cell in cells], dtype=object)
