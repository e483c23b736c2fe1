"""Files that declare their columns' types: SPSS, Stata, SAS and Parquet."""

from collections import Counter
from pathlib import Path
from typing import Any

import pandas as pd

from mssr_stats.runtime import import_extra
from mssr_stats.tables.options import ReadOptions
from mssr_stats.tables.table_file import TableFile

LABELLED_FORMATS = {
    ".sav": "read_sav",
    ".zsav": "read_sav",
    ".por": "read_por",
    ".dta": "read_dta",
    ".sas7bdat": "read_sas7bdat",
    ".xpt": "read_xport",
}


def read_parquet(file: Path) -> TableFile:
    """Read a Parquet file. Long integers keep every digit, also beside missing values."""
    arrow = import_extra("pyarrow", "formats", "Parquet")
    try:
        table = import_extra("pyarrow.parquet", "formats", "Parquet").read_table(file)
    except (arrow.ArrowException, OSError) as error:
        raise ValueError(f"it is not a Parquet file, or is damaged ({error})") from error
    data = table.to_pandas(integer_object_nulls=True)
    for name in data.columns[data.dtypes == "object"]:
        if pd.api.types.infer_dtype(data[name]) == "integer":
            data[name] = pd.array(data[name].tolist())
    return TableFile(data, lambda: data)


def read_labelled(file: Path, options: ReadOptions) -> TableFile:
    """Read an SPSS, Stata or SAS file, in which the declared missing codes become missing."""
    pyreadstat = import_extra("pyreadstat", "formats", f"A {file.suffix} file")
    suffix = file.suffix.lower()

    if suffix == ".xpt" and file.stat().st_size % 80:  # the length of its records
        raise ValueError("it is damaged or cut short.")

    def read(parsed: pd.DataFrame | None = None) -> pd.DataFrame:
        """Given the `parsed` table, read it again with the missing codes left in."""
        missing_codes = parsed is not None
        given: dict[str, Any] = {} if suffix == ".por" else {"encoding": options.encoding}
        given |= {} if suffix in (".por", ".xpt") else {"user_missing": missing_codes}
        try:
            data, facts = getattr(pyreadstat, LABELLED_FORMATS[suffix])(str(file), **given)
            labels = facts.variable_value_labels
            for catalogue in (file.with_name("formats.sas7bcat"), file.with_suffix(".sas7bcat")):
                if suffix == ".sas7bdat" and catalogue.is_file():  # SAS keeps labels apart
                    formats = pyreadstat.read_sas7bcat(str(catalogue))[1].value_labels
                    labels = {name: formats.get(f) for name, f in facts.variable_to_label.items()}
        except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
            raise ValueError(f"it is not a {suffix} file, or is damaged ({error}).") from error
        for name in data:
            ordered = facts.variable_measure.get(name) == "ordinal"
            own = labels.get(name) if options.value_labels else None
            if parsed is not None and own and parsed[name].dtype == "category":
                own = {code: _spelt(code) for code in data[name].dropna().unique()} | own
            data[name] = _labelled(data[name], own or {}, ordered, whole=missing_codes)
        return data

    data = read()
    return TableFile(data, lambda: read(data))


def _spelt(code: Any) -> str:
    return str(code).removesuffix(".0")


def _labelled(column: pd.Series, labels: dict[Any, str], ordered: bool, whole: bool) -> pd.Series:
    """Return categories, in the order of their codes, if each value has a label.

    Otherwise the labels only annotate a scale, as "1 = never" and "7 = always" do, and the
    numbers stay; with `whole`, as integers if they all are.
    """
    present = set(column.dropna()) - {""} if labels else set()
    if present and present <= labels.keys():
        codes = sorted(present, key=lambda code: (isinstance(code, str), code))
        uses = Counter(labels[code] for code in codes)
        names = {
            c: labels[c] if uses[labels[c]] == 1 else f"{labels[c]} ({_spelt(c)})" for c in codes
        }
        return column.map(names).astype(pd.CategoricalDtype(list(names.values()), ordered))
    if whole and column.dtype.kind == "f":
        known = column.dropna()
        return (
            column.astype("Int64") if ((known % 1 == 0) & (known.abs() < 2**63)).all() else column
        )
    return column
