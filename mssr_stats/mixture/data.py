"""From a formula and a table to the arrays of a mixture, and the same for new rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from mssr_stats.formula import Design, design
from mssr_stats.mixture.options import check_choice
from mssr_stats.mixture.table import Table


@dataclass(frozen=True)
class ModelData:
    """The rows and columns that a mixture is fitted to.

    Attributes:
        design: What the formula made of the user's table.
        table: Its arrays, with the weights as the likelihood counts them.
        mixing: The design of the covariates in the mixing weights, if there are any.
        settings: The arguments of `MixtureModel` that say how the table was read.
    """

    design: Design
    table: Table
    mixing: Design | None = None
    settings: dict[str, Any] = field(default_factory=dict)

    def describe(self) -> list[str]:
        """Return sentences on the rows, columns and weights."""
        sentences = self.design.describe()
        if self.mixing is not None:
            sentences.append(f"The mixing weights follow {self.mixing.formula}.")
        if self.design.weights is not None:
            kind = self.settings.get("weight_type", "frequency").capitalize()
            sentences.append(f"{kind} weights make N = {self.table.weights.sum():,.6g}.")
        return sentences

    def new_table(self, new: Any, with_response: bool = True) -> Table:
        """Return the arrays for every row of `new`, with NaN where a value is missing."""
        new = self.design.named(new, with_response)
        n_rows, d = len(new), self.table.response.shape[1]
        return Table(
            self.design.new_response(new) if with_response else np.full((n_rows, d), np.nan),
            np.ones(n_rows),
            self.table.steps,
            self.design.new_predictors(new),
            None if self.mixing is None else self.mixing.new_predictors(new),
        )


def model_data(
    formula: str,
    data: Any,
    *,
    role: str = "mixture",
    weights: Any = None,
    weight_type: str = "frequency",
    missing: str = "drop",
    mixing: str | None = None,
    resolution: float | Mapping[str, float] | None = None,
) -> ModelData:
    """Read a formula's columns from a table. The arguments are those of `select_mixture`."""
    check_choice("weight_type", weight_type, ("frequency", "survey"))
    if hasattr(resolution, "items"):
        resolution = dict(resolution.items())  # type: ignore[union-attr]
    reading: dict[str, Any] = {"missing": missing, "mixing": mixing, "resolution": resolution}
    survey = weight_type == "survey"
    main = design(formula, data, role=role, weights=weights, survey=survey, **reading)
    counts = np.ones(len(main.rows)) if main.weights is None else main.weights
    if survey:
        counts = counts * (np.count_nonzero(counts) / counts.sum())
    elif counts.sum() < 2:
        raise ValueError(
            f"The weights sum to {counts.sum():.3g}, and frequency weights count rows. "
            'For shares or survey weights, pass weight_type="survey".'
        )
    covariates = None if main.mixing is None else main.mixing.predictors
    table = Table(main.response, counts, main.steps, main.predictors, covariates)
    settings = {"formula": formula, "weights": main.weight_column, "weight_type": weight_type}
    return ModelData(main, table, main.mixing, settings | reading)


def every_column(frame: pd.DataFrame, **reading: Any) -> ModelData:
    """Like `model_data`, with every column a variable whatever its name or values."""
    frame = frame.rename(columns=lambda name: str(name).replace("`", "'"))
    terms = [name if name.isidentifier() else f"`{name}`" for name in frame.columns]
    return model_data("~ " + " + ".join(terms), frame, **reading)


def given_columns(
    values: np.ndarray, names: Sequence[str], weights: np.ndarray | None, steps: np.ndarray
) -> ModelData:
    """Return an array's data unchecked: here the floor makes even a constant column usable."""
    made = Design.from_array(values, names, weights, steps)
    counts = np.ones(made.n_used) if made.weights is None else made.weights
    return ModelData(made, Table(made.response, counts, steps), settings={"formula": made.formula})
