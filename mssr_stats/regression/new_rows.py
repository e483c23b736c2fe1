"""The columns of a chosen regression, for the rows of another table."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from mssr_stats.formula import DesignSpec
from mssr_stats.formula.columns import Floats
from mssr_stats.regression.problem import Problem


@dataclass(frozen=True)
class NewRows:
    """Reads a table that need only have the columns of the chosen terms.

    Attributes:
        spec: The formula, cut down to those terms.
        names: The names of the coefficients.
    """

    spec: DesignSpec
    names: list[str]

    @classmethod
    def of(cls, problem: Problem, subset: np.ndarray) -> "NewRows":
        """Return the reader for a subset of the problem's terms."""
        spec = problem.design.spec
        assert spec.right is not None
        terms = [term for term, inside in zip(spec.right.terms, subset, strict=True) if inside]
        aliases = {alias for term in terms for alias in term.split(":")}
        variables = {key: value for key, value in spec.right.variables.items() if key in aliases}
        chosen = np.flatnonzero(problem.chosen_columns(subset[None])[0])
        right = replace(spec.right, variables=variables, terms=terms)
        return cls(replace(spec, right=right), [problem.names[column] for column in chosen])

    def read(self, table: Any) -> tuple[pd.DataFrame, Floats | None]:
        """Return the design, with NaN in incomplete rows, and the offset if there is one."""
        assert self.spec.right is not None
        frame = self.spec.named(table, with_response=False)
        matrix, names = self.spec.right.matrix(frame)
        design = pd.DataFrame(matrix, frame.index, names)[self.names]
        return design, self.spec.auxiliary_arrays(frame, with_response=False).get("offset")
