"""The text of a call, which a report prints to reproduce its result."""

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd


def call_text(function: Any, *leading: str, **keywords: Any) -> str:
    """Return a call such as `ms.f(data, n_init=16)`: the seed, and keywords that are no default."""
    parameters = inspect.signature(function).parameters
    words = [
        f"{name}={_literal(value)!r}"
        for name, value in keywords.items()
        if name == "random_state" or _literal(value) != _literal(parameters[name].default)
    ]
    return f"ms.{function.__name__}({', '.join([*leading, *words])})"


def _literal(value: Any) -> Any:
    """Return a value in Python's own types, whose repr runs without imports."""
    if isinstance(value, Mapping | pd.Series):
        return {_literal(key): _literal(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic | pd.Index):
        return value.tolist()
    return [_literal(item) for item in value] if isinstance(value, list | tuple) else value
