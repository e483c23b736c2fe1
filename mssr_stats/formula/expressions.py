"""Arithmetic on columns, as in `log(a / b)`.

The expression's tree is walked here and never given to `eval`, so a formula can call only the
functions below, and a column's name is only ever a key.
"""

import ast
import functools
import math
import operator
import re
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd

from mssr_stats.formula.columns import Floats, as_factor, get_column, level_name, to_numbers
from mssr_stats.formula.syntax import Tokens, bracket_special_operators, spell

MAX_DEPTH = 200  # operations within one another, as in a sum of so many columns
Learnt = dict[str, Any]  # the constants that one call took from its first data

_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "I": lambda x: x,
    "log": lambda x, base=math.e: np.log(x) / np.log(base),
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
    ast.FloorDiv: np.floor_divide,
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
_SYMBOLS = {"^": "**", "%%": "%", "&": "and", "|": "or", "!": "not", "%in%": "in"}
_SYMBOLS |= {"%/%": "//"}
_CONSTANTS = {"TRUE": "True", "T": "True", "FALSE": "False", "F": "False", "pi": repr(np.pi)}
_CONSTANTS |= {"True": "True", "False": "False"}


def _depth(tree: ast.AST) -> int:
    level, depth = [tree], 0
    while level := [child for node in level for child in ast.iter_child_nodes(node)]:
        depth += 1
    return depth


def _lower_median(x: Any, weights: Any) -> Any:
    return np.quantile(x, 0.5, weights=weights, method="inverted_cdf")


def _spread(deviations: Any, weights: Any) -> Any:
    return np.sqrt(weights @ deviations**2 / (weights.sum() - 1))


def _counted(x: Any, weights: Any) -> tuple[Any, Any]:
    """Return the values that are known and have a weight, and those weights."""
    x, weights = np.broadcast_arrays(x, 1.0 if weights is None else weights)
    known = ~np.isnan(x) & (weights > 0)
    return (x[known], weights[known]) if known.any() else (np.full(1, np.nan), np.ones(1))


def _scale(learnt: Learnt, weights: Any, x: Any, center: Any = True, scale: Any = True) -> Any:
    """R's scale: each of `center` and `scale` is TRUE, FALSE or a number."""
    if "center" not in learnt:
        known, weights = _counted(x, weights)
        middle = float(np.average(known, weights=weights) if center is True else center)
        spread = _spread(known - middle, weights) if scale is True else scale
        learnt.update(center=middle, scale=float(spread) or 1.0)
    return (x - learnt["center"]) / learnt["scale"]


def _center(learnt: Learnt, weights: Any, x: Any) -> Any:
    return _scale(learnt, weights, x, scale=False)


def _poly(learnt: Learnt, weights: Any, x: Any, degree: float = 1, raw: bool = False) -> Any:
    """R's poly, on a standardised variable so that high powers keep their digits."""
    from formulaic.transforms import poly

    if not learnt and not (degree == int(degree) and 1 <= degree < len(np.unique(x))):
        raise ValueError("the degree must be a whole number below the count of distinct values")
    learnt["raw"] = bool(raw)
    values = poly(x if raw else _scale(learnt, None, x), int(degree), raw=raw, _state=learnt)
    for name in learnt.keys() & {"alpha", "norms2"}:  # the recurrence's coefficients, by degree
        learnt[name] = [float(learnt[name][k]) for k in range(len(learnt[name]))]
    return np.asarray(values)


_STATEFUL: dict[str, Callable[..., Any]] = {"scale": _scale, "center": _center, "poly": _poly}
_FUNCTIONS = sorted([*_ELEMENTWISE, *_UFUNCS, *_STATISTICS, *_STATEFUL], key=str.casefold)


@dataclass
class Expression:
    """A parsed expression. It keeps what `scale`, `poly` and `mean` learn from its first data.

    Attributes:
        text: The expression as typed.
        code: The same in Python's spelling, in which column j is the name `_j`.
        columns: The columns that it reads.
        learnt: The constants of each function call, from left to right.
    """

    text: str
    code: str
    columns: list[str]
    learnt: list[Learnt]

    def __post_init__(self) -> None:
        try:
            self._tree = ast.parse(self.code, mode="eval").body
        except (SyntaxError, RecursionError, MemoryError):
            raise self._unreadable("syntax") from None
        if _depth(self._tree) > MAX_DEPTH:
            raise ValueError(f"{self.text[:40]!r}... is too long. Compute it as a column.")
        calls = sorted(n.col_offset for n in ast.walk(self._tree) if isinstance(n, ast.Call))
        self.learnt = self.learnt or [{} for _ in calls]
        self._learnt_at = dict(zip(calls, self.learnt, strict=True))

    @classmethod
    def parse(cls, tokens: Tokens, frame: pd.DataFrame) -> "Expression":
        """Translate R's spelling to Python's."""
        text, tokens, words = spell(tokens), bracket_special_operators(tokens), []
        columns: dict[str, int] = {}
        for token, following in zip(tokens, [*(t.text for t in tokens[1:]), ""], strict=True):
            word, column = _SYMBOLS.get(token.text, token.text), token.column
            if token.kind == "name" and following == "(":
                word = word.removeprefix("np.")
                if word not in (*_FUNCTIONS, "c"):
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
        expression = cls(text, " ".join(words), list(columns), [])
        if not columns:
            raise ValueError(f"The term {text!r} uses no column.")
        return expression

    def to_state(self) -> dict[str, Any]:
        """Return the attributes, which are all plain values."""
        return asdict(self)

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Expression":
        """Restore what `to_state` returned."""
        return cls(**state)

    def evaluate(self, frame: pd.DataFrame, weights: Floats | None = None) -> np.ndarray:
        """Return the value in each row. The first call learns the constants, with `weights`."""
        with np.errstate(all="ignore"):
            return np.asarray(self._value(self._tree, frame, weights))

    def powers(self, frame: pd.DataFrame) -> list[tuple[str, np.ndarray, int]]:
        """Split a product such as `I(a * log(b)^2)` into each base's key, values and power."""

        def split(node: ast.expr, power: int) -> list[tuple[str, np.ndarray, int]]:
            match node:
                case ast.Call(ast.Name(id="I"), [inner], []):
                    return split(inner, power)
                case ast.BinOp(left, ast.Mult(), right):
                    return split(left, power) + split(right, power)
                case ast.BinOp(left, ast.Div(), ast.Constant()):
                    return split(left, power)
                case ast.BinOp(base, ast.Pow(), ast.Constant(value=int() as times)) if times > 0:
                    return split(base, power * times)
            values = np.asarray(self._value(node, frame, None), np.float64)
            key = re.sub(r"\b_(\d+)\b", lambda m: repr(self.columns[int(m[1])]), ast.unparse(node))
            constant = not values.ndim and values != 0  # which changes only the term's units
            return [] if constant else [(key, np.broadcast_to(values, len(frame)), power)]

        with np.errstate(all="ignore"):
            return split(self._tree, 1)

    def _unreadable(self, cause: str) -> ValueError:
        return ValueError(f"Cannot read {self.text!r} in the formula. Check its {cause}.")

    def _value(self, node: ast.expr, frame: pd.DataFrame, weights: Floats | None) -> Any:
        def apply(op: ast.AST, *operands: ast.expr) -> Any:
            values = [self._value(operand, frame, weights) for operand in operands]
            if type(op) not in _OPERATORS or any(isinstance(value, str) for value in values):
                raise self._unreadable("operators")
            return np.asarray(_OPERATORS[type(op)](*values), dtype=np.float64)

        match node:
            case ast.Constant(value=bool() | str() as constant):
                return constant
            case ast.Constant(value=int() | float() as number):
                return float(str(number))  # infinite where too long, and no OverflowError
            case ast.Name(id=name):
                return to_numbers(frame[self.columns[int(name[1:])]])
            case ast.Compare(ast.Name(id=name), [ast.Eq() | ast.NotEq() as op], [ast.Constant(v)]):
                column = frame[self.columns[int(name[1:])]]
                if isinstance(v, str) or isinstance(column.dtype, pd.CategoricalDtype):
                    equal = as_factor(column).isin([level_name(v)]).astype(np.float64)
                    return equal if isinstance(op, ast.Eq) else 1 - equal
                return apply(op, node.left, *node.comparators)
            case ast.Compare(left, [ast.In()], [right]):
                return self._is_among(left, right, frame, weights)
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
                return apply(op, left, right)
            case ast.BoolOp(op, [first, *rest]):
                return apply(op, first, rest[0] if len(rest) == 1 else ast.BoolOp(op, rest))
            case ast.UnaryOp(op, operand):
                return apply(op, operand)
            case ast.Call(ast.Name(id=name), args, keywords) if name in _FUNCTIONS:
                values = [self._value(arg, frame, weights) for arg in args]
                options = {str(k.arg): self._value(k.value, frame, weights) for k in keywords}
                return self._call(name, self._learnt_at[node.col_offset], weights, values, options)
        raise self._unreadable("syntax")

    def _is_among(self, left: ast.expr, right: ast.expr, frame: pd.DataFrame, weights: Any) -> Any:
        """R's `x %in% c(...)`: whether x equals any of the values."""
        match right:
            case ast.Call(ast.Name(id="c"), choices, []) if choices:
                pass
            case ast.Constant():
                choices = [right]
            case _:
                raise ValueError(f"In {self.text!r}, list the values after %in%, as in c(1, 2).")
        tests = (ast.Compare(left, [ast.Eq()], [choice]) for choice in choices)
        return functools.reduce(np.maximum, (self._value(test, frame, weights) for test in tests))

    def _call(self, name: str, learnt: Learnt, weights: Any, args: list, options: dict) -> Any:
        try:
            if name in _ELEMENTWISE:
                return _ELEMENTWISE[name](*args, **options)
            if name in _STATEFUL:
                return _STATEFUL[name](learnt, weights, *args, **options)
            if len(args) != 1 or options:
                raise ValueError(f"{name} takes one argument")
            if name in _UFUNCS:
                return _UFUNCS[name](args[0])
            if not learnt:
                learnt["value"] = float(_STATISTICS[name](*_counted(args[0], weights)))
            return learnt["value"]
        except (TypeError, OverflowError, IndexError) as error:
            raise ValueError(f"Wrong arguments for {name} in {self.text!r}.") from error
        except ValueError as error:
            raise ValueError(f"Cannot compute {self.text!r}: {error}.") from error
