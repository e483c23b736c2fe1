"""Turn a model's state into what JSON can hold, with arrays as further leaves, and back.

Whatever JSON lacks becomes `{"$": tag, "of": contents}`. Only the tags of `_READERS` are ever
read, so no file can name code to run.
"""

import datetime
import decimal
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd


def encode(value: Any) -> Any:
    """Return `value` as JSON's types and arrays. An object of an unknown class stays as it is."""
    if isinstance(value, np.generic) and value.dtype.kind in "biufU":
        value = value.item()
    if value is None or isinstance(value, bool | int | str):
        return value
    if isinstance(value, float) and math.isfinite(value):
        return value
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return value
    if isinstance(value, list):
        return [encode(item) for item in value]
    if isinstance(value, Mapping) and all(isinstance(key, str) and key != "$" for key in value):
        return {key: encode(item) for key, item in value.items()}
    tagged = _tagged(value)
    return value if tagged is None else {"$": tagged[0], "of": encode(tagged[1])}


def decode(tree: Any) -> Any:
    """Return the value that `encode` was given.

    >>> decode(encode({1: (2.5, float("inf")), "day": datetime.date(2024, 2, 29)}))
    {1: (2.5, inf), 'day': datetime.date(2024, 2, 29)}
    """
    if isinstance(tree, list):
        return [decode(item) for item in tree]
    if not isinstance(tree, dict):
        return tree
    if "$" in tree:
        return _READERS[tree["$"]](*decode(tree["of"]))
    return {key: decode(item) for key, item in tree.items()}


def _tagged(value: Any) -> tuple[str, list[Any]] | None:
    """Return a value's tag, and the arguments from which that tag's reader makes it."""
    if value is pd.NA or value is pd.NaT:
        return str(value).strip("<>"), []
    match value:
        case float():
            return "float", [repr(value)]
        case tuple():
            return "tuple", list(value)
        case Mapping():
            return "dict", [[key, item] for key, item in value.items()]
        case range():
            return "range", [value.start, value.stop, value.step]
        case bytes():
            return "bytes", [value.hex()]
        case decimal.Decimal():
            return "decimal", [str(value)]
        case np.generic():
            return "scalar", [np.asarray(value)]
        case np.ndarray():
            return "objects", [list(value.shape), list(value.ravel())]
        case pd.Timestamp():
            return "timestamp", [value.to_datetime64(), _zone(value.tz)]
        case pd.Timedelta():
            return "timedelta", [value.to_timedelta64()]
        case datetime.datetime():
            return "datetime", [value.isoformat(), value.fold]
        case datetime.date() | datetime.time():
            return type(value).__name__, [value.isoformat()]
        case datetime.timedelta():
            return "duration", [value.days, value.seconds, value.microseconds]
        case pd.Period():
            return "period", [value.ordinal, value.freqstr]
        case pd.Interval():
            return "interval", [value.left, value.right, value.closed]
    return _tagged_table(value)


def _tagged_table(value: Any) -> tuple[str, list[Any]] | None:
    match value:
        case pd.DataFrame():
            columns = [_cells(column) for _, column in value.items()]
            return "table", [columns, value.index, value.columns]
        case pd.Series():
            return "series", [_cells(value), value.index, value.name]
        case pd.RangeIndex():
            return "range index", [value.start, value.stop, value.step, value.name]
        case pd.MultiIndex():
            return "multi-index", [list(value.levels), list(value.codes), list(value.names)]
        case pd.Index():
            return "index", [_cells(value), value.name]
        case pd.Categorical():
            return "categorical", [np.asarray(value.codes), value.categories, value.ordered]
        case pd.api.extensions.ExtensionArray() if isinstance(value.dtype, pd.DatetimeTZDtype):
            return "times", [value.tz_convert(None).to_numpy(), _zone(value.tz)]
        case pd.api.extensions.ExtensionArray():
            return "cells", [list(value), str(value.dtype)]
    return None


def _cells(column: pd.Series | pd.Index) -> Any:
    return column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array


def _zone(zone: Any) -> str | None:
    return None if zone is None else str(zone)


def _objects(shape: list[int], items: list[Any]) -> np.ndarray:
    return np.fromiter(items, object, len(items)).reshape(shape)


def _table(columns: list[Any], index: pd.Index, names: pd.Index) -> pd.DataFrame:
    series = {at: pd.Series(cells, dtype=cells.dtype) for at, cells in enumerate(columns)}
    return pd.DataFrame(series, pd.RangeIndex(len(index))).set_axis(index).set_axis(names, axis=1)


def _timestamp(moment: np.datetime64, zone: str | None) -> pd.Timestamp:
    return pd.Timestamp(moment).tz_localize("UTC").tz_convert(zone)


_READERS: dict[str, Callable[..., Any]] = {
    "NA": lambda: pd.NA,
    "NaT": lambda: pd.NaT,
    "float": float,
    "tuple": lambda *items: items,
    "dict": lambda *pairs: dict(pairs),
    "range": range,
    "bytes": bytes.fromhex,
    "decimal": decimal.Decimal,
    "scalar": lambda array: array[()],
    "objects": _objects,
    "timestamp": _timestamp,
    "timedelta": pd.Timedelta,
    "datetime": lambda text, fold: datetime.datetime.fromisoformat(text).replace(fold=fold),
    "date": datetime.date.fromisoformat,
    "time": datetime.time.fromisoformat,
    "duration": datetime.timedelta,
    "period": lambda ordinal, step: pd.Period(ordinal=ordinal, freq=step),
    "interval": pd.Interval,
    "table": _table,
    "series": lambda cells, index, name: pd.Series(cells, index, cells.dtype, name),
    "range index": lambda *limits: pd.RangeIndex(*limits[:3], name=limits[3]),
    "multi-index": lambda levels, codes, names: pd.MultiIndex(levels, codes, names=names),
    "index": lambda cells, name: pd.Index(cells, cells.dtype, name=name, tupleize_cols=False),
    "categorical": pd.Categorical.from_codes,
    "times": lambda moments, zone: pd.DatetimeIndex(moments, tz="UTC").tz_convert(zone).array,
    "cells": pd.array,
}
