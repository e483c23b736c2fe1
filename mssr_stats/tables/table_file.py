"""A table from a file, whose cells are carried into outputs as they were typed."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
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
        codes: The columns that `keep_codes` was given, each with its levels.
    """

    data: pd.DataFrame
    typed: Callable[[], pd.DataFrame]
    decimal: str = "."
    codes: dict[str, list[str]] = field(default_factory=dict)

    def keep_codes(self, levels: Mapping[str, Collection[str]]) -> None:
        """Keep apart, in these columns of `data`, codes that are one number, like 1.1 and 1.10.

        Args:
            levels: For each column that a model reads as names, the levels that it already has.
        """
        for j, name in enumerate(self.data.columns):
            parsed = self.data.iloc[:, j]
            if name not in levels or parsed.dtype.kind not in "iuf":
                continue
            typed = self.typed().iloc[:, j].astype(str).str.strip().set_axis(parsed.index)
            typed = typed.str.replace(r"[.,]0+$", "", regex=True).mask(parsed.isna())
            pairs = sorted(set(zip(parsed.dropna(), typed.dropna(), strict=True)))
            known = set(levels[name])
            if known:  # a model that saw 007 as 7 must do so again
                as_text = any(t in known and t != str(x).removesuffix(".0") for x, t in pairs)
            else:
                as_text = len(pairs) > parsed.nunique()
            self.codes[name] = list(dict.fromkeys(text for _, text in pairs)) if as_text else []
            if as_text:
                self.data.isetitem(j, pd.Categorical(typed, self.codes[name]))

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
        table, used = self.typed().copy(deep=False), set(used) - set(self.codes)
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
