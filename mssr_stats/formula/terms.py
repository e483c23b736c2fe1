"""One side of a formula: which variables it names, and the matrix that they make."""

import math
import re
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from mssr_stats.formula import syntax
from mssr_stats.formula.columns import Floats, get_column, is_row_number, kind_of, listing
from mssr_stats.formula.kinds import parse_modelled
from mssr_stats.formula.variables import Variable
from mssr_stats.runtime import require_memory

MAX_COLUMNS = 5000
_MAX_TERMS = 2**16
_TERM = r"v\d+(:v\d+)*"
_FACTOR_KINDS = ("text", "categorical", "logical")
_OPERATORS = {":": ":", "*": "*", "/": "/", "^": "**", "**": "**", "%in%": "%in%"}
_OPERATORS |= {symbol: symbol for symbol in "+-()"}


@dataclass
class Scope:
    """The table that a formula is read against, and what `.` must pass over in it."""

    frame: pd.DataFrame
    reserved: set[str]
    left_out: dict[str, str] = field(default_factory=dict)
    kinds: Collection[str] = ()  # the functions that may mark a modelled variable
    categories: bool = False  # whether a dot among the modelled variables takes them

    def dot(self, factors: bool) -> list[Variable]:
        """Return the columns that `.` stands for, and note why the others are left out."""
        chosen = []
        for name in self.frame.columns:
            if name in self.reserved or name in self.left_out:
                continue
            if reason := _reason_to_skip(get_column(self.frame, name), factors):
                self.left_out[name] = reason
            else:
                chosen.append(Variable(name, [name]))
        if not chosen:
            reasons = "; ".join(f"{name!r}: {why}" for name, why in self.left_out.items())
            remedy = " Categories must be named, as in ~ a + b." * (bool(reasons) and not factors)
            raise ValueError(
                f"No numeric column is left for '.' in the formula.{remedy} {reasons}".strip()
            )
        return chosen

    def note_removals(self, parts: list[tuple[str, syntax.Tokens]]) -> None:
        """Keep `.` off the columns that follow a minus sign, alone or in parentheses."""
        for sign, tokens in parts:
            if sign == "-" and all(t.column is not None or t.text in "(+)" for t in tokens):
                for atom in syntax.atoms(tokens):
                    if len(atom) == 1 and (name := atom[0].column) is not None:
                        get_column(self.frame, name)
                        self.left_out[name] = "removed by the formula"


@dataclass
class Responses:
    """The modelled variables, one column of the matrix each."""

    variables: list[Variable]

    @classmethod
    def parse(cls, tokens: syntax.Tokens, scope: Scope) -> "Responses":
        """Read a sum of variables, in which `cbind(a, b)` means `a + b`."""
        parts = syntax.signed_terms(tokens)
        scope.note_removals(parts)
        chosen: dict[str, Variable] = {}
        for sign, part in parts:
            for variable in _listed_variables(part, scope):
                key, marked = variable.key[0], variable.kind or variable.arguments
                if sign == "+":  # in ". + count(x)", the marked one takes the other's place
                    chosen[key] = (
                        variable if marked or variable.is_factor else chosen.get(key, variable)
                    )
                elif chosen.pop(key, None) is None and "." not in [t.text for t in tokens]:
                    raise ValueError(
                        f"In {syntax.spell(tokens)!r} the minus sign removes {variable.name!r}, "
                        f"which is not there. For a difference write I({syntax.spell(tokens)})."
                    )
        if not chosen:
            raise ValueError(f"{syntax.spell(tokens)!r} in the formula names no variable to model.")
        return cls(list(chosen.values()))

    def matrix(self, frame: pd.DataFrame) -> Floats:
        """Return shape (n, d), with NaN where a value is missing."""
        matrix = np.empty((len(frame), len(self.variables)))
        for j, variable in enumerate(self.variables):
            if variable.kind and variable.is_factor:  # ordered levels count from 1, others from 0
                codes = variable.categories(frame).codes
                values = np.where(codes < 0, np.nan, codes + float(variable.kind == "ordered"))
            elif variable.is_factor or (values := variable.numbers(frame)).ndim > 1:
                raise ValueError(
                    f"{variable.name!r} can be a predictor, as in 'y ~ {variable.name}', but a "
                    "modelled variable must be one column of numbers."
                )
            matrix[:, j] = np.clip(
                values, *variable.arguments.get("term_limits", [-np.inf, np.inf])
            )
        return matrix


@dataclass
class Predictors:
    """The right side of a regression. In `terms`, variable j is spelt `vj`."""

    variables: dict[str, Variable]
    terms: list[str]
    intercept: bool = True

    @classmethod
    def parse(cls, tokens: syntax.Tokens, scope: Scope) -> "Predictors":
        """Read terms joined by R's operators."""
        parts = syntax.signed_terms(tokens)
        scope.note_removals(parts)
        aliases: dict[tuple[str, bool], str] = {}
        variables: dict[str, Variable] = {}

        def alias(variable: Variable) -> str:
            name = aliases.setdefault(variable.key, f"v{len(aliases)}")
            variables.setdefault(name, variable)
            return name

        words = []
        for atom in syntax.atoms(tokens):
            first = atom[0]
            if first.column is not None:
                words.append(alias(Variable.parse(atom, scope.frame)))
            elif first.text == ".":
                words.append(f"({' + '.join(map(alias, scope.dot(factors=True)))})")
            elif first.kind == "number" or first.text in _OPERATORS:
                words.append(_OPERATORS.get(first.text, first.text))
            else:
                raise ValueError(
                    f"Cannot use {first.text!r} between the terms of {syntax.spell(tokens)!r}. "
                    "Put arithmetic inside I(), and an unusual column name in `backquotes`."
                )
        terms, intercept = _expand(" ".join(words), syntax.spell(tokens))
        used = {name: variables[name] for term in terms for name in term.split(":")}
        for variable in used.values():
            if variable.expression is None and not variable.is_factor:
                variable.is_factor = kind_of(scope.frame[variable.columns[0]]) in _FACTOR_KINDS
        return cls(used, terms, intercept)

    def to_state(self) -> dict[str, Any]:
        """Return the terms, and the state of each variable."""
        variables = {alias: variable.to_state() for alias, variable in self.variables.items()}
        return {"variables": variables, "terms": self.terms, "intercept": self.intercept}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Predictors":
        """Restore the predictors. formulaic runs names as code, so only aliases may reach it."""
        if not all(re.fullmatch(_TERM, term) for term in [*state["terms"], *state["variables"]]):
            raise ValueError("The stored formula is damaged: its terms cannot be read.")
        variables = {alias: Variable.from_state(v) for alias, v in state["variables"].items()}
        return cls(variables, list(state["terms"]), bool(state.get("intercept", True)))

    def matrix(self, frame: pd.DataFrame) -> tuple[Floats, list[str]]:
        """Return shape (n, q), any intercept first and NaN in incomplete rows, and its names."""
        matrix, _, names = self.expand(self.values(frame), len(frame))
        for variable in self.variables.values():
            matrix[variable.missing(frame), int(self.intercept) :] = np.nan
        return matrix, names

    def values(self, frame: pd.DataFrame) -> dict[str, Any]:
        """Return each variable's numbers or levels, by its alias."""
        return {
            alias: _factor(variable, frame) if variable.is_factor else variable.numbers(frame)
            for alias, variable in self.variables.items()
        }

    def expand(self, values: dict[str, Any], n_rows: int) -> tuple[Floats, np.ndarray, list[str]]:
        """Return the matrix of `values`, and each column's term (-1: the intercept) and name."""
        plain = all(value.ndim == 1 for value in values.values())
        few = sum(len(getattr(value, "categories", [])) for value in values.values()) < 100
        if plain and few and self.intercept and self.terms == list(values):
            matrix, names = _main_effects(values, n_rows)
        else:
            matrix, names = _model_matrix(
                self.terms if self.intercept else ["0", *self.terms], values, n_rows
            )
        terms = [set(term.split(":")) for term in self.terms]
        columns = [set(re.findall(r"v\d+", name)) for name in names]
        owners = [
            next(t for t, term in enumerate(terms) if own <= term) if own else -1 for own in columns
        ]
        spelt = r"(?:^|(?<=:))(v\d+)(?:\[(T\.)?(\d+)\])?"
        return matrix, np.array(owners), [re.sub(spelt, self._label, name) for name in names]

    @property
    def term_names(self) -> list[str]:
        """The terms as they were typed, such as `log(a):g`."""
        return [":".join(self.variables[v].name for v in term.split(":")) for term in self.terms]

    def terms_among(self, other: "Predictors") -> list[int]:
        """Return the positions of the terms that `other` has too."""

        def key(side: Predictors, term: str) -> set[tuple[str, bool]]:
            return {side.variables[alias].key for alias in term.split(":")}

        wanted = [key(other, term) for term in other.terms]
        return [t for t, term in enumerate(self.terms) if key(self, term) in wanted]

    def _label(self, match: re.Match[str]) -> str:
        variable = self.variables[match[1]]
        if match[3] is None:
            return variable.name
        part = match[3] if variable.levels is None else variable.levels[int(match[3])]
        return f"{variable.name}[{match[2] or ''}{part}]"


def _reason_to_skip(column: pd.Series, factors: bool) -> str | None:
    kind = kind_of(column)
    if factors and column.iloc[:100].nunique() < 2 and column.nunique() == 1:
        return "constant"
    if kind == "numeric":
        return "row numbers" if is_row_number(column) else None
    if factors and kind in _FACTOR_KINDS:
        return "row names" if 2 * column.nunique() > column.count() else None
    return "empty" if kind == "empty" else f"not numeric: {kind}"


def _listed_variables(tokens: syntax.Tokens, scope: Scope) -> list[Variable]:
    text = syntax.spell(tokens)
    if text in ("0", "1"):
        return []
    if text == ".":
        return scope.dot(factors=scope.categories)
    if (inner := syntax.arguments(tokens, "cbind")) is not None:
        return [parse_modelled(argument, scope.frame, scope.kinds) for argument in inner]
    if (inner := syntax.arguments([syntax.Token("name", ""), *tokens], "")) and len(inner) == 1:
        return Responses.parse(inner[0], replace(scope, left_out={})).variables  # (a + b)
    if len(list(syntax.atoms(tokens))) > 1:
        raise ValueError(
            f"Cannot read {text!r} as a variable to model. Join variables with '+', put "
            f"arithmetic inside I(), as in I(a * b), and an unusual name in backquotes: `{text}`."
        )
    return [parse_modelled(tokens, scope.frame, scope.kinds)]


def _expand(algebra: str, typed: str) -> tuple[list[str], bool]:
    """Return the terms, main effects first, and whether there is an intercept besides."""
    if re.fullmatch(r"(v\d+|1)( \+ (v\d+|1))*|\(v\d+( \+ v\d+)*\)", algebra):
        return list(dict.fromkeys(re.findall(r"v\d+", algebra))), True
    # In R, `a %in% (b + c)` is `a:b:c`.
    algebra = re.sub(r"%in% \(([^()]*)\)", lambda m: ": " + re.sub("[+*/]", ":", m[1]), algebra)
    algebra = algebra.replace("%in%", ":")
    if _most_terms(syntax.sides(f"~ {algebra}")[1]) > _MAX_TERMS:
        raise ValueError(f"{typed!r} makes too many interactions. List the ones that you need.")
    from formulaic import Formula
    from formulaic.errors import FormulaicError

    try:
        terms = [str(term) for term in Formula(algebra)]  # type: ignore[attr-defined]
    except (FormulaicError, AttributeError, TypeError, StopIteration) as error:
        raise ValueError(
            f"Cannot read the terms {typed!r}. Join terms with '+', and put arithmetic inside I()."
        ) from error
    intercept = terms[:1] == ["1"]
    if not terms:
        raise ValueError(f"{typed!r} leaves neither a term nor an intercept.")
    terms = terms[intercept:]
    if not all(re.fullmatch(_TERM, term) for term in terms):
        raise ValueError(f"A number in {typed!r} is not a term. Put arithmetic inside I().")
    if re.search(r"v\d+ \*\*", algebra):
        raise ValueError(
            f"In {typed!r} the '^' crosses a variable with itself, which changes nothing. "
            "For a power write I(x^2)."
        )
    return terms, intercept


def _most_terms(tokens: syntax.Tokens) -> float:
    """Return a bound on the number of terms that expanding the tokens would go through."""
    if len(parts := syntax.split(tokens, "+", "-", "/")) > 1:
        return sum(_most_terms(part) for _, part in parts)
    for sign, kept in (("*", 1), (":", 0)):  # a * b keeps a and b beside a:b
        if len(parts := syntax.split(tokens, sign)) > 1:
            return math.prod(_most_terms(part) + kept for _, part in parts) - kept
    if len(parts := syntax.split(tokens, "**")) > 1:
        power = math.prod(float(t.text) for _, p in parts[1:] for t in p if t.kind == "number")
        base = min(_most_terms(parts[0][1]), _MAX_TERMS + 1)
        return base**power if power <= 16 and len(parts) == 2 else math.inf
    inner = syntax.arguments([syntax.Token("name", ""), *tokens], "")
    return _most_terms(inner[0]) if inner else 1.0


def _factor(variable: Variable, frame: pd.DataFrame) -> pd.Categorical:
    values = variable.categories(frame)
    levels = values.categories
    if len(levels) < 2:
        raise ValueError(
            f"{variable.name!r} is constant: its only level is {listing(levels)}. "
            "Remove it from the formula."
        )
    return values


def _main_effects(values: dict[str, Any], n_rows: int) -> tuple[Floats, list[str]]:
    """Code a sum of variables, which is too common a case to wait for formulaic to load."""
    columns = {"Intercept": np.ones(n_rows)}
    for name, value in values.items():
        if isinstance(value, pd.Categorical):
            columns |= {f"{name}[T.{j}]": value.codes == j for j in range(1, len(value.categories))}
        else:
            columns[name] = value
    return np.column_stack(list(columns.values())), list(columns)


def _model_matrix(
    terms: list[str], values: dict[str, Any], n_rows: int
) -> tuple[Floats, list[str]]:
    """Code factors and multiply interactions. formulaic sees no text of the user's."""
    from formulaic import model_matrix

    table, blocks = pd.DataFrame(index=pd.RangeIndex(n_rows)), {}
    for name, value in values.items():
        if isinstance(value, pd.Categorical):
            table[name] = value.rename_categories(range(len(value.categories)))
        elif value.ndim == 1:
            table[name] = value
        else:
            blocks[name] = dict(enumerate(value.T, start=1))
    widths = {name: len(block) for name, block in blocks.items()}
    widths |= {name: len(table[name].cat.categories) for name in table.select_dtypes("category")}
    n_columns = sum(math.prod(widths.get(name, 1) for name in term.split(":")) for term in terms)
    if n_columns > MAX_COLUMNS:
        raise ValueError(
            f"The predictors make about {n_columns:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Merge the levels of factors, or use fewer interactions."
        )
    require_memory(
        3 * 8 * n_rows * n_columns,
        f"A matrix of {n_rows:,} rows by {n_columns:,} predictors",
        "Merge the levels of factors, or use fewer interactions.",
    )
    matrix = model_matrix(
        " + ".join(terms), table, context=blocks, na_action="ignore", output="numpy"
    )
    return np.array(matrix, dtype=np.float64, order="C"), list(matrix.model_spec.column_names)
