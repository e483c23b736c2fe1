"""One variable of a formula: a column or an expression, read as numbers or as a factor."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mssr_stats.formula import syntax
from mssr_stats.formula.columns import (
    Floats,
    as_factor,
    get_column,
    is_missing,
    listing,
    to_numbers,
    where,
)
from mssr_stats.formula.expressions import Expression
from mssr_stats.formula.spellings import respellings


@dataclass
class Variable:
    """A variable. A factor keeps the levels of the first data that it is given.

    Its `kind` is the function round it that says how to model it, as `count` in `count(x)`.
    `arguments` hold the rest of what `kinds` needs to read it.
    """

    name: str
    columns: list[str]
    expression: Expression | None = None
    is_factor: bool = False
    levels: pd.Index | None = None
    kind: str = ""
    arguments: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def parse(cls, tokens: syntax.Tokens, frame: pd.DataFrame) -> "Variable":
        """Read a column's name, a call or some arithmetic."""
        inner = syntax.arguments(tokens, "factor", "as.factor", "C")
        if inner is not None:
            if len(inner) != 1:
                raise ValueError(
                    f"{syntax.spell(tokens)!r} takes one argument. To order the levels, "
                    "make the column a pandas Categorical."
                )
            base = cls.parse(inner[0], frame)
            return cls(syntax.spell(tokens), base.columns, base.expression, is_factor=True)
        if len(tokens) == 1 and (name := tokens[0].column) is not None:
            get_column(frame, name)
            return cls(name, [name])
        expression = Expression.parse(tokens, frame)
        return cls(expression.text, expression.columns, expression)

    def to_state(self) -> dict[str, Any]:
        """Return the fields as plain values."""
        return vars(self) | {
            "expression": self.expression and self.expression.to_state(),
            "levels": None if self.levels is None else list(self.levels),
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Variable":
        """Restore what `to_state` returned."""
        expression = state["expression"] and Expression.from_state(state["expression"])
        levels = None if state["levels"] is None else pd.Index(state["levels"])
        return replace(cls(**state), expression=expression, levels=levels)

    @property
    def key(self) -> tuple[str, bool]:
        """What two spellings of the same variable share."""
        if self.expression is None:
            return self.columns[0], self.is_factor
        return self.name.replace(" ", "").replace("**", "^") + repr(self.columns), self.is_factor

    def missing(self, frame: pd.DataFrame) -> NDArray[np.bool_]:
        """Mark the rows in which any of the variable's columns is missing."""
        return np.logical_or.reduce([is_missing(frame[name]) for name in self.columns])

    def numbers(self, frame: pd.DataFrame) -> Floats:
        """Return shape (n,), or (n, degree) for `poly`, with NaN where a column is missing."""
        if self.expression is None:
            return to_numbers(frame[self.columns[0]])
        values = self.expression.evaluate(frame)
        if values.dtype.kind not in "bf" or values.ndim == 0:
            raise ValueError(f"The term {self.name!r} does not give a number for each row.")
        values, missing = values.astype(np.float64), self.missing(frame)
        values[missing] = np.nan
        undefined = ~np.isfinite(np.column_stack([values])).all(axis=1) & ~missing
        if undefined.any():
            row = int(undefined.argmax())
            inputs = " and ".join(f"{name!r} is {frame[name].iloc[row]}" for name in self.columns)
            raise ValueError(
                f"{self.name} is infinite or undefined in {where(undefined, frame.index)}, "
                f"where column {inputs}. Use a transform that is defined there, such as "
                "log1p for zeros, or remove those rows."
            )
        return values

    def entries(self, frame: pd.DataFrame, as_typed: bool = False) -> pd.Series:
        """Return the variable's values of any type, missing where a column is.

        Unless `as_typed`, a level that was typed in several ways gets one spelling.
        """
        raw = frame[self.columns[0]] if self.expression is None else self.expression.evaluate(frame)
        found = pd.Series(raw).mask(self.missing(frame))
        strays = {} if as_typed else self.respellings(frame)
        return found.replace(strays) if strays else found

    def respellings(self, frame: pd.DataFrame) -> dict[str, str]:
        """Return the level that each stray spelling in a column of text stands for."""
        return {} if self.expression else respellings(frame[self.columns[0]], self.levels)

    def categories(self, frame: pd.DataFrame) -> pd.Categorical:
        """Return the variable as a factor; a level not seen at first is an error."""
        found = as_factor(self.entries(frame))
        if self.levels is None:
            self.levels = found.categories
        if len(unseen := found.categories.difference(self.levels)):
            raise ValueError(
                f"{self.name!r} has the level {listing(unseen)}, which the fit did not see. "
                f"Its levels are {listing(self.levels)}."
            )
        return found.set_categories(self.levels)


def columns_of(variables: Iterable[Variable]) -> list[str]:
    """Return the columns that the variables read, each once, in order."""
    return list(dict.fromkeys(name for variable in variables for name in variable.columns))
