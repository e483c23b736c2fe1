"""The code that a report prints to reproduce its result."""

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from mssr_stats.mixture.data import ModelData


def call_text(function: Any, *leading: str, **keywords: Any) -> str:
    """Return a call such as `ms.f(data, n_init=16)`: the seed, and keywords that are no default."""
    parameters = inspect.signature(function).parameters
    words = [
        f"{name}={_literal(value)!r}"
        for name, value in keywords.items()
        if name == "random_state" or _literal(value) != _literal(parameters[name].default)
    ]
    return f"ms.{function.__name__}({', '.join([*leading, *words])})"


def selection_call(function: Any, data: ModelData, *leading: str, **keywords: Any) -> str:
    """Return the program that repeats a selection on the table `data`."""
    words = [repr(data.design.formula), "data", *leading, *_weights("weights", data)]
    return f"import mssr_stats as ms\n\nsel = {call_text(function, *words, **keywords)}"


def fit_call(model: Any, data: ModelData, seed: int, arguments: str = "data") -> str:
    """Return the expression that fits an estimator again. Its own repr may be cut short."""
    keywords = model.get_params() | {"random_state": seed}
    start = ["init=init"] * (keywords.pop("init", None) is not None)
    weights = _weights("sample_weight", data) if model.weights is None else []
    return f"{call_text(type(model), *start, **keywords)}.fit({', '.join([arguments, *weights])})"


def _weights(keyword: str, data: ModelData) -> list[str]:
    """Return the argument for the row weights, if any: a column, or a variable `weights`."""
    column = data.design.weight_column
    return [f"{keyword}={'weights' if column is None else repr(column)}"] * data.design.weighted


def _literal(value: Any) -> Any:
    """Return a value in Python's own types, whose repr runs without imports."""
    if isinstance(value, Mapping | pd.Series):
        return {_literal(key): _literal(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic | pd.Index):
        return value.tolist()
    return [_literal(item) for item in value] if isinstance(value, list | tuple) else value
