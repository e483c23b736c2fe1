"""What a formula has learnt from a table: all that it needs to transform new data."""

from dataclasses import dataclass, field, fields
from typing import Any, Self

import pandas as pd

from mssr_stats.formula import syntax
from mssr_stats.formula.columns import Floats, count_by_column, get_column, listing
from mssr_stats.formula.in_memory import as_frame, is_array
from mssr_stats.formula.kinds import describe_codes, new_codes, recoded, without_codes
from mssr_stats.formula.outcomes import group_codes, trials_of
from mssr_stats.formula.terms import Predictors, Responses
from mssr_stats.formula.variables import Variable, columns_of


@dataclass(repr=False, eq=False, kw_only=True)
class DesignSpec:
    """A formula's terms, levels and learnt constants, and an account of its table. It has no rows.

    Attributes:
        formula: The formula as typed.
        left: The modelled variables.
        right: The predictors, or None where there is no regression.
        predictor_names: The names of their columns, such as `soil[T.2]`.
        table_columns: All the columns of the table.
        unnamed: Whether the table was a plain array.
        used: The columns that were read.
        left_out: The reason for each column that was not.
        steps: The recording step of each modelled variable, or 0 for none.
        column_steps: That of each column that they are made from.
        notes: Sentences on binary columns, ceilings and piles.
        n_rows: The number of rows given.
        n_used: The number kept.
        n_incomplete: The number kept although they lack a modelled variable.
        dropped: For each column, the number of dropped rows in which it is missing.
        codes: For each column that every row needs, the values that stand for missing.
        ranges: Round numbers below and above the values of each column that may hold such codes.
        respelt: For each column of text, the stray spellings and the levels that they joined.
        weighted: Whether the rows had weights.
        weight_column: The column that held them, if one did.
        mixing: The design whose predictors are the covariates of the mixing weights, if any.
        auxiliary: A regression's "offset", a binomial's "failures", and the "group" of `| id`.
        shared: The positions of the predictors whose coefficients all components share.
        centring: The map from the predictors to those of centred variables; see `from_plain`.
    """

    formula: str
    left: Responses
    right: Predictors | None = None
    predictor_names: list[str] = field(default_factory=list)
    table_columns: list[str]
    unnamed: bool = False
    used: list[str]
    left_out: dict[str, str] = field(default_factory=dict)
    steps: Floats
    column_steps: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    n_rows: int
    n_used: int
    n_incomplete: int = 0
    dropped: dict[str, int]
    codes: dict[str, list[float]] = field(default_factory=dict)
    ranges: dict[str, list[float]] = field(default_factory=dict)
    respelt: dict[str, dict[str, str]] = field(default_factory=dict)
    weighted: bool
    weight_column: str | None = None
    mixing: "DesignSpec | None" = None
    auxiliary: dict[str, Variable] = field(default_factory=dict)
    shared: list[int] = field(default_factory=list)
    centring: Floats | None = None

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.formula!r}: {self.n_used:,} of {self.n_rows:,} rows>"

    def to_state(self) -> dict[str, Any]:
        """Return plain text, numbers, lists, dicts and arrays, which `from_state` takes back."""
        return {field.name: getattr(self, field.name) for field in fields(DesignSpec)} | {
            "left": [variable.to_state() for variable in self.left.variables],
            "right": self.right and self.right.to_state(),
            "mixing": self.mixing and self.mixing.to_state(),
            "auxiliary": {role: variable.to_state() for role, variable in self.auxiliary.items()},
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """Restore what `to_state` returned. No text in it is ever run as code."""
        return cls(**cls._arguments(state))

    @classmethod
    def _arguments(cls, state: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in state.items() if name != "rows"} | {
            "left": Responses([Variable.from_state(variable) for variable in state["left"]]),
            "right": state["right"] and Predictors.from_state(state["right"]),
            "mixing": state["mixing"] and cls.from_state(state["mixing"]),
            "auxiliary": {k: Variable.from_state(v) for k, v in state.get("auxiliary", {}).items()},
        }

    @property
    def response_names(self) -> list[str]:
        """The names of the modelled variables, as typed."""
        return [variable.name for variable in self.left.variables]

    @property
    def kinds(self) -> tuple[str, ...]:
        """The function that marks each modelled variable's kind, or ""."""
        return tuple(variable.kind for variable in self.left.variables)

    @property
    def code_levels(self) -> dict[str, list[str]]:
        """The levels of each column that is read as a factor; none for one that names groups."""
        variables = [*self.left.variables, *(self.right.variables.values() if self.right else ())]
        levels: dict[str, list[str]] = {name: [] for name in syntax.code_columns(self.formula)} | {
            variable.columns[0]: list(variable.levels)
            for variable in variables
            if variable.levels is not None and variable.expression is None
        }
        return levels | (self.mixing.code_levels if self.mixing else {})

    @property
    def predictor_columns(self) -> list[str]:
        """The columns of the table that the predictors are made from."""
        return columns_of(self.right.variables.values() if self.right else [])

    def describe(self) -> list[str]:
        """Return plain-text sentences on the rows, columns and steps; `notes` is separate."""
        sentences = [f"All {self.n_used:,} rows are used."]
        if n_dropped := self.n_rows - self.n_used:
            sentences = [
                f"{self.n_used:,} of {self.n_rows:,} rows are used; {n_dropped:,} dropped "
                f"for missing values ({count_by_column(self.dropped)})."
            ]
        sentences += describe_codes(self.codes)
        for name, strays in self.respelt.items():
            levels = listing(dict.fromkeys(strays.values()), 5)
            sentences.append(f"In {name}, other spellings of {levels} are read as the same.")
        if self.n_incomplete:
            sentences.append(f"Incomplete rows that are kept: {self.n_incomplete:,}.")
        sentences.append(f"Columns used: {', '.join(self.used) or 'none'}.")
        by_reason: dict[str, list[str]] = {}
        for name, reason in self.left_out.items():
            by_reason.setdefault(reason, []).append(name)
        if by_reason:
            groups = (f"{', '.join(names)} ({reason})" for reason, names in by_reason.items())
            sentences.append(f"Left out: {'; '.join(groups)}.")
        pairs = zip(self.left.variables, self.steps, strict=True)
        if steps := [self._step_text(v, step) for v, step in pairs if not v.kind]:
            sentences.append(f"Recording steps: {', '.join(steps)}.")
        return sentences

    def weights_argument(self, keyword: str) -> list[str]:
        """Return a call's argument for the weights, if any: a column, or a variable `weights`."""
        column = self.weight_column
        return [f"{keyword}={'weights' if column is None else repr(column)}"] * self.weighted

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
        return self.marked_response(new)[0]

    def marked_response(self, new: Any) -> tuple[Floats, Floats | None]:
        """Return the same, and which of its cells are censored or held a code for missing."""
        frame = self._frame_for(new, columns_of(self.left.variables))
        frame, marks = recoded(self.left.variables, frame)
        return self.left.matrix(frame), marks

    def named(self, new: Any, with_response: bool = True) -> pd.DataFrame:
        """Return new data under the formula's names, so that all its parts read an array alike."""
        modelled = columns_of(self.left.variables) if with_response else []
        covariates = self.mixing.predictor_columns if self.mixing else []
        others = columns_of(v for k, v in self.auxiliary.items() if with_response or k == "offset")
        needed = dict.fromkeys([*modelled, *self.predictor_columns, *covariates, *others])
        return self._frame_for(new, list(needed))

    def new_predictors(self, new: Any) -> Floats | None:
        """Return the predictors for every row of `new`; an incomplete row is NaN but for its 1."""
        if self.right is None:
            return None
        return self.right.matrix(self._frame_for(new, self.predictor_columns))[0]

    def auxiliary_arrays(self, frame: pd.DataFrame, with_response: bool = True) -> dict[str, Any]:
        """Return the "offset", "trials" and "groups" that the formula has, for a `named` table."""
        found, own = {}, self.auxiliary
        if "offset" in own:
            found["offset"] = own["offset"].numbers(frame)
        if "failures" in own and with_response:
            found["trials"] = trials_of(self.left.variables[0], own["failures"], frame)
        if "group" in own and with_response:
            found["groups"] = group_codes(own["group"], frame)
        return found

    def _frame_for(self, new: Any, needed: list[str]) -> pd.DataFrame:
        """Match columns by name, or by position where either table is a plain array."""
        frame = as_frame(new)
        if isinstance(new, pd.Series) and needed and set(needed) <= set(map(str, new.index)):
            raise ValueError(
                "The new data are a Series, which counts as one column. For one row, pass a "
                "DataFrame such as data.iloc[[0]]."
            )
        if needed and (is_array(new) or (self.unnamed and not set(needed) <= set(frame))):
            layouts = [needed, self.table_columns]
            for layout in reversed(layouts) if self.unnamed else layouts:
                if len(layout) == frame.shape[1]:
                    return self._without_codes(frame.set_axis(layout, axis=1), needed)
            raise ValueError(
                f"The new data have shape {frame.shape}, but the formula needs "
                f"{len(needed)} columns: {listing(needed)}."
            )
        for name in needed:
            get_column(frame, name)
        return self._without_codes(frame, needed)

    def _without_codes(self, frame: pd.DataFrame, needed: list[str]) -> pd.DataFrame:
        """Put gaps in place of the fit's codes, and of any that only these rows have."""
        codes = dict(self.codes)
        marked = [v.arguments["codes"] for v in self.left.variables if v.arguments.get("codes")]
        for name in self.ranges.keys() & needed:
            for code in new_codes(frame[name], self.ranges[name]):
                if not any(code in own.get(name, ()) for own in marked):
                    codes[name] = [*codes.get(name, []), code]
        return without_codes(frame, codes)
