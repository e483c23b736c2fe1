"""What a formula makes of a table, and the same transforms for new data."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mssr_stats.formula.columns import Floats, as_frame, get_column, is_records, listing
from mssr_stats.formula.terms import Predictors, Responses
from mssr_stats.formula.variables import Variable, columns_of


@dataclass(repr=False, eq=False)
class Design:
    """The matrices of a formula on the n rows kept, and an account of how they were made.

    Attributes:
        formula: The formula as typed.
        response: The modelled variables, shape (n, d); d is 0 for the role "covariates".
        response_names: Their names, as typed.
        predictors: Shape (n, q) with the intercept first, or None where there is no regression.
        predictor_names: Their names, such as `soil[T.2]`.
        labels: For the role "classes", each row's class, as objects, with None where unknown.
        also: The further columns asked for, shape (n, len(also)).
        weights: Shape (n,), or None.
        rows: The positions of the rows kept.
        index: Their labels.
        n_rows: The number of rows given.
        dropped: For each column, the number of dropped rows in which it is missing.
        used: The columns that were read.
        left_out: The reason for each column that was not.
        steps: The recording step of each modelled variable, or 0 for none.
        column_steps: That of each column that they are made from.
        notes: Sentences on binary columns, ceilings and piles.
        weight_column: The column that holds the weights, if one does.
        mixing: The design whose predictors are the covariates of the mixing weights, if any.
    """

    formula: str
    response: Floats
    response_names: list[str]
    predictors: Floats | None
    predictor_names: list[str]
    labels: NDArray[Any] | None
    also: Floats
    weights: Floats | None
    rows: NDArray[np.intp]
    index: pd.Index
    n_rows: int
    dropped: dict[str, int]
    used: list[str]
    left_out: dict[str, str]
    steps: Floats
    column_steps: dict[str, float]
    notes: list[str]
    weight_column: str | None
    _responses: Responses
    _predictors: Predictors | None
    _table_columns: list[str]
    _from_array: bool
    mixing: "Design | None" = None

    def __repr__(self) -> str:
        return f"<Design {self.formula!r}: {len(self.rows):,} of {self.n_rows:,} rows>"

    @property
    def predictor_columns(self) -> list[str]:
        """The columns of the table that the predictors are made from."""
        return columns_of(self._predictors.variables.values() if self._predictors else [])

    def describe(self) -> list[str]:
        """Return plain-text sentences on the rows, columns and steps; `notes` is separate."""
        n_kept = len(self.rows)
        sentences = [f"All {n_kept:,} rows are used."]
        if n_kept < self.n_rows:
            sentences = [
                f"{n_kept:,} of {self.n_rows:,} rows are used; {self.n_rows - n_kept:,} dropped "
                f"for missing values ({count_by_column(self.dropped)})."
            ]
        if incomplete := int(np.isnan(self.response).any(axis=1).sum()):
            sentences.append(f"Incomplete rows that are kept: {incomplete:,}.")
        sentences.append(f"Columns used: {', '.join(self.used) or 'none'}.")
        by_reason: dict[str, list[str]] = {}
        for name, reason in self.left_out.items():
            by_reason.setdefault(reason, []).append(name)
        if by_reason:
            groups = (f"{', '.join(names)} ({reason})" for reason, names in by_reason.items())
            sentences.append(f"Left out: {'; '.join(groups)}.")
        if self.response_names:
            steps = map(self._step_text, self._responses.variables, self.steps)
            sentences.append(f"Recording steps: {', '.join(steps)}.")
        return sentences

    def _step_text(self, variable: Variable, step: float) -> str:
        """Return "mass 25", or for a transform "log(mass) 0.006173 (from mass 25)"."""
        sources = [
            f"{name} {self.column_steps[name]:.4g}"
            for name in variable.columns
            if variable.expression is not None and self.column_steps.get(name)
        ]
        if not step:
            return f"{variable.name} none"
        return f"{variable.name} {step:.4g}" + f" (from {' and '.join(sources)})" * bool(sources)

    def new_response(self, new: Any) -> Floats:
        """Return the modelled variables for every row of `new`, with NaN where missing."""
        return self._responses.matrix(self._frame_for(new, columns_of(self._responses.variables)))

    def named(self, new: Any, with_response: bool = True) -> pd.DataFrame:
        """Return new data under the formula's names, so that all its parts read an array alike."""
        modelled = columns_of(self._responses.variables) if with_response else []
        covariates = self.mixing.predictor_columns if self.mixing else []
        needed = dict.fromkeys([*modelled, *self.predictor_columns, *covariates])
        return self._frame_for(new, list(needed))

    def new_predictors(self, new: Any) -> Floats | None:
        """Return the predictors for every row of `new`; an incomplete row is NaN but for its 1."""
        if self._predictors is None:
            return None
        return self._predictors.matrix(self._frame_for(new, self.predictor_columns))[0]

    def _frame_for(self, new: Any, needed: list[str]) -> pd.DataFrame:
        """Match columns by name, or by position where either table is a plain array."""
        frame = as_frame(new)
        if isinstance(new, pd.Series) and needed and set(needed) <= set(map(str, new.index)):
            raise ValueError(
                "The new data are a Series, which counts as one column. For one row, pass a "
                "DataFrame such as data.iloc[[0]]."
            )
        if needed and (is_array(new) or (self._from_array and not set(needed) <= set(frame))):
            layouts = [needed, self._table_columns]
            for layout in reversed(layouts) if self._from_array else layouts:
                if len(layout) == frame.shape[1]:
                    return frame.set_axis(layout, axis=1)
            raise ValueError(
                f"The new data have shape {frame.shape}, but the formula needs "
                f"{len(needed)} columns: {listing(needed)}."
            )
        for name in needed:
            get_column(frame, name)
        return frame


def is_array(data: Any) -> bool:
    """Tell whether the data come without column names."""
    if isinstance(data, pd.Series):
        return data.name is None
    if isinstance(data, list | tuple):
        return not is_records(data)
    return isinstance(data, np.ndarray) and not data.dtype.names


def count_by_column(counts: dict[str, int]) -> str:
    """Return counts as "a: 2, b: 11"."""
    return ", ".join(f"{name}: {count:,}" for name, count in counts.items())
