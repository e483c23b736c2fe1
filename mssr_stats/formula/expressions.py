"""Arithmetic on columns, as in `log(a / b)`.

The expression's tree is walked here and never given to `eval`, so a formula can call only the
functions below, and a column's name is only ever a key.
"""

import ast
import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from mssr_stats.formula.columns import as_factor, get_column, level_name, to_numbers
from mssr_stats.formula.syntax import Tokens, spell

_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "I": lambda x: x,
    "log": lambda x, base=np.e: np.log(x) / np.log(base),
    "round": lambda x, digits=0: np.round(x, int(digits)),
    "logit": lambda p: np.log(p / (1 - p)),
    "ifelse": lambda test, yes, no: np.where(test, yes, no),
    "pmin": lambda x, y: np.minimum(x, y),
    "pmax": lambda x, y: np.maximum(x, y),
}
_UFUNCS: dict[str, np.ufunc] = {
    **{f.__name__: f for f in (np.log2, np.log10, np.log1p, np.exp, np.expm1, np.sqrt)},
    **{f.__name__: f for f in (np.sign, np.floor, np.sin, np.cos, np.tan, np.tanh)},
    **{"abs": np.abs, "ceiling": np.ceil},
    **{"asin": np.arcsin, "acos": np.arccos, "atan": np.arctan, "asinh": np.arcsinh},
}
_STATISTICS: dict[str, Callable[..., Any]] = {  # of the known values and their weights
    "mean": lambda x, w: np.average(x, weights=w),
    "median": lambda x, w: (_lower_median(x, w) - _lower_median(-x, w)) / 2,
    "min": lambda x, w: x.min(),
    "max": lambda x, w: x.max(),
    "sd": lambda x, w: _spread(x - np.average(x, weights=w), w),
}
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
    ast.Mod: np.mod,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.Not: np.logical_not,
    ast.And: np.logical_and,
    ast.Or: np.logical_or,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_SYMBOLS = {"^": "**", "%%": "%", "&": "and", "|": "or", "!": "not"}
_CONSTANTS = {"TRUE": "True", "T": "True", "FALSE": "False", "F": "False", "pi": repr(np.pi)}
_CONSTANTS |= {"True": "True", "False": "False"}


def _lower_median(x: Any, weights: Any) -> Any:
    return np.quantile(x, 0.5, weights=weights, method="inverted_cdf")


def _spread(deviations: Any, weights: Any) -> Any:
    return np.sqrt(weights @ deviations**2 / (weights.sum() - 1))


def _counted(x: Any, weights: Any) -> tuple[Any, Any]:
    """Return the values that are known and have a weight, and those weights."""
    x, weights = np.broadcast_arrays(x, 1.0 if weights is None else weights)
    known = ~np.isnan(x) & (weights > 0)
    return (x[known], weights[known]) if known.any() else (np.full(1, np.nan), np.ones(1))


def _scale(state: dict[str, Any], x: Any, center: Any = True, scale: Any = True) -> Any:
    """R's scale: each of `center` and `scale` is TRUE, FALSE or a number."""
    if "center" not in state:
        known, weights = _counted(x, state.pop("weights", None))
        state["center"] = np.average(known, weights=weights) if center is True else float(center)
        spread = _spread(known - state["center"], weights)
        state["scale"] = (spread if scale is True else float(scale)) or 1.0
    return (x - state["center"]) / state["scale"]


def _center(state: dict[str, Any], x: Any) -> Any:
    return _scale(state, x, scale=False)


def _poly(state: dict[str, Any], x: Any, degree: float = 1, raw: bool = False) -> Any:
    """R's poly, on a standardised variable so that high powers keep their digits."""
    from formulaic.transforms import poly

    if not state and not (degree == int(degree) and 1 <= degree < len(np.unique(x))):
        raise ValueError("the degree must be a whole number below the count of distinct values")
    x = x if raw else _scale(state.setdefault("scale", {}), x)
    return np.asarray(poly(x, int(degree), raw=raw, _state=state.setdefault("poly", {})))


_STATEFUL: dict[str, Callable[..., Any]] = {"scale": _scale, "center": _center, "poly": _poly}
_FUNCTIONS = sorted([*_ELEMENTWISE, *_UFUNCS, *_STATISTICS, *_STATEFUL], key=str.casefold)


@dataclass
class Expression:
    """A parsed expression. It keeps what `scale`, `poly` and `mean` learn from its first data."""

    text: str
    tree: ast.expr
    columns: list[str]
    state: dict[int, dict[str, Any]] = field(default_factory=dict)
    weights: np.ndarray | None = None  # of the rows that the state is learnt from

    @classmethod
    def parse(cls, tokens: Tokens, frame: pd.DataFrame) -> "Expression":
        """Translate R's spelling to a Python tree in which column j is the name `_j`."""
        text, words = spell(tokens), []
        columns: dict[str, int] = {}
        for token, following in zip(tokens, [*(t.text for t in tokens[1:]), ""], strict=True):
            word, column = _SYMBOLS.get(token.text, token.text), token.column
            if token.kind == "name" and following == "(":
                word = word.removeprefix("np.")
                if word not in _FUNCTIONS:
                    raise ValueError(
                        f"Cannot use the function {token.text!r} in {text!r}. The functions are "
                        f"{', '.join(_FUNCTIONS)} and, around a whole term, factor. If this "
                        "is a column's name, put it in `backquotes`."
                    )
            elif word in _CONSTANTS and column not in frame.columns:
                word = _CONSTANTS[word]
            elif column is not None and following != "=":
                get_column(frame, column)
                word = f"_{columns.setdefault(column, len(columns))}"
            words.append(word)
        try:
            tree = ast.parse(" ".join(words), mode="eval").body
        except SyntaxError:
            raise ValueError(f"Cannot read {text!r} in the formula. Check its syntax.") from None
        if not columns:
            raise ValueError(f"The term {text!r} uses no column.")
        return cls(text, tree, list(columns))

    def evaluate(self, frame: pd.DataFrame) -> np.ndarray:
        """Return the expression's value in each row."""
        with np.errstate(all="ignore"):
            return np.asarray(self._value(self.tree, frame))

    def _value(self, node: ast.expr, frame: pd.DataFrame) -> Any:
        match node:
            case ast.Constant(value=bool() | str() as constant):
                return constant
            case ast.Constant(value=int() | float() as number):
                return float(number)
            case ast.Name(id=name):
                return to_numbers(frame[self.columns[int(name[1:])]])
            case ast.Compare(ast.Name(id=name), [ast.Eq() | ast.NotEq() as op], [ast.Constant(v)]):
                column = frame[self.columns[int(name[1:])]]
                if isinstance(v, str) or isinstance(column.dtype, pd.CategoricalDtype):
                    equal = as_factor(column).isin([level_name(v)]).astype(np.float64)
                    return equal if isinstance(op, ast.Eq) else 1 - equal
                return self._apply(op, [node.left, *node.comparators], frame)
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
                return self._apply(op, [left, right], frame)
            case ast.BoolOp(op, [first, *rest]):
                other = rest[0] if len(rest) == 1 else ast.BoolOp(op, rest)
                return self._apply(op, [first, other], frame)
            case ast.UnaryOp(op, operand):
                return self._apply(op, [operand], frame)
            case ast.Call(func=ast.Name(id=name)) if name in _FUNCTIONS:
                return self._call(name, node, frame)
        raise ValueError(f"Cannot read {self.text!r} in the formula. Check its syntax.")

    def _apply(self, op: ast.AST, operands: list[ast.expr], frame: pd.DataFrame) -> Any:
        values = [self._value(operand, frame) for operand in operands]
        if type(op) not in _OPERATORS or any(isinstance(value, str) for value in values):
            raise ValueError(f"Cannot read {self.text!r} in the formula. Check its operators.")
        return np.asarray(_OPERATORS[type(op)](*values), dtype=np.float64)

    def _call(self, name: str, node: ast.Call, frame: pd.DataFrame) -> Any:
        args = [self._value(arg, frame) for arg in node.args]
        options = {str(item.arg): self._value(item.value, frame) for item in node.keywords}
        state = self.state.setdefault(node.col_offset, {})
        try:
            if name in _ELEMENTWISE:
                return _ELEMENTWISE[name](*args, **options)
            if name in ("scale", "center") and not state:
                state["weights"] = self.weights
            if name in _STATEFUL:
                return _STATEFUL[name](state, *args, **options)
            if len(args) != 1 or options:
                raise ValueError(f"{name} takes one argument")
            if name in _UFUNCS:
                return _UFUNCS[name](args[0])
            if not state:
                state["value"] = _STATISTICS[name](*_counted(args[0], self.weights))
            return state["value"]
        except TypeError as error:
            raise ValueError(f"Wrong arguments for {name} in {self.text!r}.") from error
        except ValueError as error:
            raise ValueError(f"Cannot compute {self.text!r}: {error}.") from error
