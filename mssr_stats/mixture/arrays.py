"""The data of an estimator: plain arrays as scikit-learn passes them, or a formula's table."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import validate_data

from mssr_stats.formula.columns import as_frame, is_records, to_numbers
from mssr_stats.mixture.data import ModelData, every_column, model_data
from mssr_stats.mixture.table import Table


def array_data(model: Any, X: Any, sample_weight: Any) -> ModelData:
    """Return the data of a fit in which every column of `X` is a variable."""
    if getattr(model, "mixing", None) is not None:
        raise ValueError('`mixing` needs a formula for the variables too, such as "~ a + b".')
    if model.weights is not None:
        raise ValueError('`weights` needs a formula, such as "~ .". Or pass `fit` a sample_weight.')
    values = _checked(model, X, reset=True, gaps=model.missing == "em")
    names = getattr(model, "feature_names_in_", [f"x{j + 1}" for j in range(values.shape[1])])
    frame = pd.DataFrame(
        values, X.index if isinstance(X, pd.DataFrame) else None, names, copy=False
    )
    reading = {name: getattr(model, name) for name in ("weight_type", "missing", "resolution")}
    weights = None if sample_weight is None else np.asarray(sample_weight)
    return every_column(frame, weights=weights, **reading)


def formula_data(model: Any, X: Any, sample_weight: Any, **reading: Any) -> ModelData:
    """Return the data of a fit whose estimator has a formula."""
    if not (model.weights is None or isinstance(model.weights, str)):
        raise ValueError("`weights` is a column's name. Pass numbers to `fit` as sample_weight.")
    reading |= {name: getattr(model, name) for name in ("weight_type", "missing", "resolution")}
    if sample_weight is None:
        return model_data(model.formula, X, weights=model.weights, **reading)
    data = model_data(model.formula, X, weights=sample_weight, **reading)
    if model.weights not in (None, data.design.weight_column):
        raise ValueError(
            f"The model takes its weights from the column {model.weights!r}, and sample_weight "
            "gives others. Leave out one of the two."
        )
    return data


def array_table(model: Any, X: Any, gaps: bool) -> Table:
    """Return new rows for such a fit."""
    values = _checked(model, X, reset=False, gaps=gaps or model.missing == "em")
    return Table(values, np.ones(len(values)), model.data_.table.steps)


def _checked(model: Any, X: Any, reset: bool, gaps: bool) -> np.ndarray:
    X = as_frame(X) if type(X) is dict or is_records(X) else X
    if isinstance(X, pd.DataFrame):
        for _, column in X.select_dtypes(exclude=["number", "bool"]).items():
            to_numbers(column)  # its error names the column; scikit-learn's does not
    values = validate_data(model, X, reset=reset, dtype=np.float64, ensure_all_finite=False)
    for found, what, remedy in (
        (np.isinf(values), "an infinity", "Correct the value, or mark it as missing."),
        (
            np.isnan(values) & (not gaps),
            "NaN",
            'Pass missing="em", or a formula to drop such rows.',
        ),
    ):
        if found.any():
            row, position = np.argwhere(found)[0]
            name = X.columns[position] if isinstance(X, pd.DataFrame) else f"x{position + 1}"
            raise ValueError(f"Column {name!r} contains {what}, first at position {row}. {remedy}")
    return values


def start_responsibilities(init: Any, data: ModelData, n_shares: int) -> np.ndarray:
    """Return the user's start as responsibilities of the rows used."""
    start, design = np.asarray(init), data.design
    if start.ndim and len(start) == design.n_rows:
        start = start[design.rows]
    if start.ndim == 1:
        classes, codes = np.unique(start, return_inverse=True)
        start = np.eye(len(classes))[codes]
        start = np.roll(start, -1, axis=1) if len(classes) and classes[0] == -1 else start  # noise
    if start.shape != (len(design.rows), n_shares):
        raise ValueError(
            f"init gives responsibilities of shape {start.shape}, but the fit needs "
            f"{(len(design.rows), n_shares)}: a row for each row and a column for each component."
        )
    if not (np.all(start >= 0) and np.all(np.isfinite(start)) and np.all(start.sum(axis=1) > 0)):
        raise ValueError("init must be finite and not negative, and no row may be all zero.")
    return start / start.sum(axis=1, keepdims=True)
