"""The code that a report prints to reproduce its result."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from mssr_stats.mixture.data import ModelData


def literal(value: Any) -> Any:
    """Return a value in Python's own types, whose repr runs without imports."""
    if isinstance(value, Mapping):
        return {literal(key): literal(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic | pd.Series | pd.Index):
        return value.tolist()
    return [literal(item) for item in value] if isinstance(value, list | tuple) else value


def weights_argument(data: ModelData) -> list[str]:
    """Return a selection's `weights=`, if it has weights."""
    column = data.design.weight_column
    named = "weights" if column is None else repr(column)
    return [f"weights={named}"] * (data.design.weights is not None)


def fit_call(model: Any, data: ModelData, seed: int, arguments: str = "data") -> str:
    """Return the expression that fits an estimator again. Its own repr may be cut short."""
    defaults = type(model)().get_params()
    words = []
    for name, value in model.get_params().items():
        value = dict(value.items()) if isinstance(value, pd.Series) and name != "init" else value
        if name == "random_state":
            words.append(f"{name}={seed}")
        elif name == "init" and value is not None:
            words.append("init=init")
        elif literal(value) != literal(defaults[name]):
            words.append(f"{name}={literal(value)!r}")
    if model.weights is None:
        column = data.design.weight_column
        named = "weights" if column is None else repr(column)
        arguments += f", sample_weight={named}" * (data.design.weights is not None)
    return f"ms.{type(model).__name__}({', '.join(words)}).fit({arguments})"
