"""The code that a report prints to reproduce its result."""

from typing import Any

from mssr_stats.mixture.data import ModelData
from mssr_stats.report import call_text


def selection_call(function: Any, data: ModelData, *leading: str, **keywords: Any) -> str:
    """Return the program that repeats a selection on the table `data`."""
    words = [repr(data.design.formula), "data", *leading, *data.design.weights_argument("weights")]
    return f"import mssr_stats as ms\n\nsel = {call_text(function, *words, **keywords)}"


def fit_call(model: Any, data: ModelData, seed: int, arguments: str = "data") -> str:
    """Return the expression that fits an estimator again. Its own repr may be cut short."""
    keywords = model.get_params() | {"random_state": seed}
    start = ["init=init"] * (keywords.pop("init", None) is not None)
    weights = data.design.weights_argument("sample_weight") if model.weights is None else []
    return f"{call_text(type(model), *start, **keywords)}.fit({', '.join([arguments, *weights])})"
