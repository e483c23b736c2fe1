"""The matrices that a formula makes of its training rows."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from mssr_stats.formula import syntax
from mssr_stats.formula.columns import Floats
from mssr_stats.formula.specification import DesignSpec
from mssr_stats.formula.terms import Responses
from mssr_stats.formula.variables import Variable

_ROW_FIELDS = (
    *("response", "predictors", "labels", "also", "weights", "rows", "index"),
    *("offset", "trials", "groups", "marks"),
)


@dataclass(repr=False, eq=False, kw_only=True)
class Design(DesignSpec):
    """A `DesignSpec` with the n training rows that were kept.

    Attributes:
        response: The modelled variables, shape (n, d); d is 0 for the role "covariates".
        predictors: Shape (n, q) with any intercept first, or None where there is no regression.
        labels: For the role "classes", each row's class, as objects, with None where unknown.
        also: The further columns asked for, shape (n, len(also)).
        weights: Shape (n,), or None.
        rows: The positions of the rows in the table.
        index: Their labels.
        offset: What the formula adds to the linear predictor, if anything.
        trials: For `cbind(s, n - s)`, the n of each row; `response` is s.
        groups: For `| id`, the number of each row's group.
        marks: Which cells of `response` are censored or held a code, as in `kinds.recoded`.
    """

    response: Floats
    predictors: Floats | None = None
    labels: NDArray[Any] | None = None
    also: Floats
    weights: Floats | None = None
    rows: NDArray[np.intp]
    index: pd.Index
    offset: Floats | None = None
    trials: Floats | None = None
    groups: NDArray[np.intp] | None = None
    marks: Floats | None = None
    mixing: "Design | None" = None

    @classmethod
    def from_array(
        cls, values: Floats, names: Sequence[str], weights: ArrayLike | None, steps: Floats
    ) -> Self:
        """Take each column of `values` as a variable, unchecked, and drop rows of weight zero."""
        names = [str(name).replace("`", "'") for name in names]
        counts = np.ones(len(values)) if weights is None else np.asarray(weights, float)
        rows, weighted = np.flatnonzero(counts > 0), bool(np.any(counts[counts > 0] != 1))
        return cls(
            formula="~ " + " + ".join(map(syntax.quote, names)),
            left=Responses([Variable(name, [name]) for name in names]),
            table_columns=names,
            used=names,
            steps=steps,
            n_rows=len(values),
            n_used=len(rows),
            dropped=dict.fromkeys(names, len(values) - len(rows)) if not counts.all() else {},
            weighted=weighted,
            response=values[rows],
            also=np.empty((len(rows), 0)),
            weights=counts[rows] if weighted else None,
            rows=rows,
            index=pd.Index(rows),
        )

    @property
    def spec(self) -> DesignSpec:
        """The same without the rows."""
        shared = {field.name: getattr(self, field.name) for field in fields(DesignSpec)}
        return replace(DesignSpec(**shared), mixing=self.mixing.spec if self.mixing else None)

    def to_state(self) -> dict[str, Any]:
        """Return the state of the `spec`, with the training rows under "rows"."""
        return super().to_state() | {"rows": {name: getattr(self, name) for name in _ROW_FIELDS}}

    @classmethod
    def _arguments(cls, state: dict[str, Any]) -> dict[str, Any]:
        """A state without rows gives matrices of no rows."""
        rows = state.get("rows") or {
            "response": np.empty((0, len(state["left"]))),
            "predictors": state["right"] and np.empty((0, len(state["predictor_names"]))),
            "also": np.empty((0, 0)),
            "weights": np.empty(0) if state["weighted"] else None,
            "rows": np.arange(0),
            "index": pd.RangeIndex(0),
        }
        return super()._arguments(state) | rows
