"""The one way in for data in memory: masks, Arrow, Polars and nullable types are settled here."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from mssr_stats.resolution import Floats
from mssr_stats.runtime import import_extra


def settled(data: Any) -> Any:
    """Return the data in types in which `pandas.isna` finds every missing value.

    A masked cell becomes NaN or None. Arrow and Polars tables and columns become pandas ones.
    Nullable floats and Arrow's floats and decimals become float64. Anything else is returned as
    it is.

    >>> settled(np.ma.masked_equal([1, -9999, 3], -9999))
    array([ 1., nan,  3.])
    """
    if isinstance(data, pd.Series):
        return _settled_column(data)
    if isinstance(data, pd.DataFrame):
        odd = [j for j, dtype in enumerate(data.dtypes) if _is_unsettled(dtype)]
        data = data.copy(deep=False) if odd else data
        for j in odd:
            data.isetitem(j, _settled_column(data.iloc[:, j]).array)
        return data
    if isinstance(data, np.ma.MaskedArray):
        if data.dtype.names:
            return pd.DataFrame({name: settled(data[name]) for name in data.dtype.names})
        if not np.ma.is_masked(data):
            return data.data
        if data.dtype.kind in "iuf":
            return np.ma.filled(data.astype(np.result_type(data.dtype, 1.0)), np.nan)
        return np.where(np.ma.getmaskarray(data), np.array(None), data.data.astype(object))
    if isinstance(data, list | tuple) and np.ma.MaskedArray in set(map(type, data)):
        return [settled(row) for row in data]
    if hasattr(data, "__arrow_c_stream__") or hasattr(data, "__arrow_c_array__"):
        return settled(_from_arrow(data))
    return data


def as_floats(values: Any) -> Floats:
    """Return any array-like as float64, with NaN where a value is masked or missing."""
    values = settled(values)
    if isinstance(values, pd.Series | pd.DataFrame | pd.api.extensions.ExtensionArray):
        return values.to_numpy(dtype=np.float64, na_value=np.nan)
    return np.asarray(values, dtype=np.float64)


def as_frame(data: Any) -> pd.DataFrame:
    """Return the data as a `settled` DataFrame with text names, without copying its values.

    The columns of a plain array are named x1, x2, ...
    """
    data = settled(data)
    if isinstance(data, pd.Series):
        data = data.to_frame(data.name if data.name not in (None, "") else "x1")
    elif isinstance(data, Mapping):
        columns = {name: settled(column) for name, column in data.items()}
        data = pd.DataFrame(
            columns if any(map(pd.api.types.is_list_like, columns.values())) else [columns]
        )
    elif is_records(data) or getattr(getattr(data, "dtype", None), "names", None):
        data = pd.DataFrame(data)
    elif hasattr(data, "collect_schema"):
        raise ValueError("The data are a lazy table. Pass the result of its collect().")
    elif not isinstance(data, pd.DataFrame) and hasattr(data, "columns"):  # such as astropy's
        data = pd.DataFrame({name: settled(np.asanyarray(data[name])) for name in data.columns})
    if isinstance(data, pd.DataFrame):
        frame = settled(data).copy(deep=False)
        frame.columns = pd.Index([str(name) for name in data.columns], dtype=object)
        return frame
    array = np.asarray(data)
    if array.ndim not in (1, 2):
        got = f"an array of shape {array.shape}" if array.ndim else f"a {type(data).__name__}"
        raise ValueError(
            f"The data must be a DataFrame or an array of rows by columns, not {got}. "
            "Read a file with read_table, or a bundled data set with datasets.load."
        )
    array = array[:, None] if array.ndim == 1 else array
    return pd.DataFrame(array, columns=[f"x{j + 1}" for j in range(array.shape[1])], copy=False)


def is_records(data: Any) -> bool:
    """Tell whether the data are a list with a mapping for each row."""
    return isinstance(data, list | tuple) and bool(data) and isinstance(data[0], Mapping)


def is_array(data: Any) -> bool:
    """Tell whether the data come without column names."""
    if isinstance(data, pd.Series):
        return data.name is None
    if isinstance(data, list | tuple):
        return not is_records(data)
    return isinstance(data, np.ndarray) and not data.dtype.names


def _from_arrow(data: Any) -> Any:
    """Convert by the table's own `to_pandas`, but keep long integers from becoming floats."""
    arrow = import_extra("pyarrow", "formats", "A Polars or Arrow table")
    if not hasattr(data, "to_pandas"):
        data = arrow.table(data)
    return data.to_pandas(
        types_mapper={arrow.int64(): pd.Int64Dtype(), arrow.uint64(): pd.UInt64Dtype()}.get
    )


def _is_unsettled(dtype: Any) -> bool:
    return isinstance(dtype, pd.ArrowDtype | pd.Float32Dtype | pd.Float64Dtype | pd.SparseDtype)


def _settled_column(column: pd.Series) -> pd.Series:
    dtype = column.dtype
    if not _is_unsettled(dtype):
        return column
    if isinstance(dtype, pd.SparseDtype):
        return column.sparse.to_dense()
    if dtype.kind == "f":
        values = column.to_numpy(dtype=dtype.numpy_dtype, na_value=np.nan)
    elif getattr(dtype.pyarrow_dtype, "scale", 0) > 0:  # a decimal; a whole one may be a code
        values = column.to_numpy(dtype=np.float64, na_value=np.nan)
    else:
        values = _from_arrow(column.array.__arrow_array__()).array
    return pd.Series(values, column.index, name=column.name)
