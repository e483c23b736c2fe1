"""Read the outcome or the covariates of a three-step analysis, for the rows of a fit."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mssr_stats.arguments import check_level
from mssr_stats.formula import design, syntax
from mssr_stats.formula.columns import listing
from mssr_stats.formula.kinds import describe_codes, find_codes, without_codes
from mssr_stats.formula.model_frame import exact_columns
from mssr_stats.formula.variables import Variable, columns_of
from mssr_stats.mixture.data import ModelData
from mssr_stats.mixture.fitted import Mixture
from mssr_stats.mixture.latent.assignment import Assignment, per_unit
from mssr_stats.mixture.latent.distal import Distal, outcome_values
from mssr_stats.mixture.latent.membership import Membership
from mssr_stats.mixture.options import Options

Fitted = tuple[Mixture, ModelData, Options]


def distal(fit: Fitted, outcome: Any, frame: pd.DataFrame, method: str, level: float) -> Distal:
    """Return an outcome by class. `MixtureModel.distal` describes the arguments."""
    mixture, data, options = fit
    if not isinstance(outcome, str):
        raise ValueError(
            f"The outcome must be the name of one column, not a {type(outcome).__name__}. Add it "
            "to the table of the fit, and name it."
        )
    data, frame = _counted_rows(data, frame)
    variable = Variable(outcome, [outcome])
    if outcome not in frame.columns:
        variable = Variable.parse(syntax.sides(f"~ {outcome}")[1], frame)
    _check_outside(variable.columns, columns_of(data.design.left.variables), "an outcome")
    frame, notes = _uncoded(frame, variable.columns, options)
    values, levels = outcome_values(variable.entries(frame).rename(outcome), variable.is_factor)
    values = per_unit(values, data.table, repr(outcome))
    assignment = Assignment.of(mixture, data, options, method, ~np.isnan(values[:, 0]))
    assignment.notes.extend(notes)
    call = f"fit.distal({outcome!r}, data, assignment={method!r}, level={check_level(level)})"
    return Distal(outcome, values, levels, assignment, level, call)


def membership(
    fit: Fitted, formula: str, frame: pd.DataFrame, reference: int, method: str, level: float
) -> Membership:
    """Return the classes' log odds on covariates. `MixtureModel.membership` has the arguments."""
    mixture, data, options = fit
    if data.mixing is not None:
        raise ValueError(
            f"This fit's classes already follow {data.mixing.formula}, and its summary has their "
            "log odds. For a three-step analysis, fit it without `mixing`."
        )
    data, frame = _counted_rows(data, frame)
    inside = [*columns_of(data.design.left.variables), *data.design.predictor_columns]
    if every := "." in [token.text for token in syntax.sides(formula)[1]]:
        frame = frame.drop(columns=data.design.used, errors="ignore")
    named = [token.column for token in syntax.sides(formula)[1] if token.column in frame.columns]
    frame, notes = _uncoded(frame, frame.columns if every else named, options)
    made = design(formula, frame, role="covariates", weights=data.table.weights)
    assert made.right is not None and made.predictors is not None
    _check_outside(made.predictor_columns, inside, "a covariate")
    if not made.right.intercept or not made.right.terms:
        raise ValueError(f"{formula!r} needs an intercept and covariates, as in '~ age + sex'.")
    covariates = np.full((len(frame), len(made.predictor_names)), np.nan)
    covariates[made.rows] = made.predictors
    covariates = per_unit(covariates, data.table, f"A covariate of {formula!r}")
    assignment = Assignment.of(mixture, data, options, method, ~np.isnan(covariates[:, 0]))
    assignment.notes.extend(notes)
    owners = made.right.expand(made.right.values(frame.iloc[made.rows]), len(made.rows))[1]
    terms = {name: owners == position for position, name in enumerate(made.right.term_names)}
    settings = f"{reference=}, assignment={method!r}, level={check_level(level)}"
    call = f"fit.membership({formula!r}, data, {settings})"
    about = (made.predictor_names, terms, assignment, reference, level, call)
    return Membership(covariates, *about)


def _counted_rows(data: ModelData, frame: pd.DataFrame) -> tuple[ModelData, pd.DataFrame]:
    """Return the fit's data and the user's table, each cut to the rows that have a weight."""
    kept = np.flatnonzero(data.table.weights)
    return replace(data, table=data.table.take(kept)), frame.iloc[data.rows[kept]]


def _uncoded(frame: pd.DataFrame, columns: Any, options: Options) -> tuple[pd.DataFrame, list[str]]:
    """Return the table with gaps for the columns' codes for missing, and a sentence on those."""
    exact = exact_columns(options.resolution, list(columns))
    codes = find_codes(frame, [name for name in columns if name not in exact])
    return without_codes(frame, codes), describe_codes(codes)


def _check_outside(columns: list[str], inside: list[str], role: str) -> None:
    if both := [name for name in columns if name in inside]:
        raise ValueError(
            f"{listing(both)} helped to form the classes, so it cannot also be {role} of a "
            "three-step analysis. Read its estimates in summary(), or fit the mixture without it."
            + " To let it do both, give it as `mixing`."
            * (role == "a covariate")
        )
