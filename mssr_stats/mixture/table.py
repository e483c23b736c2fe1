"""The arrays of one data set."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Table:
    """The arrays of one data set. Only `response` may hold NaN."""

    response: np.ndarray
    weights: np.ndarray
    steps: np.ndarray
    predictors: np.ndarray | None = None
    covariates: np.ndarray | None = None

    def take(self, rows: np.ndarray | slice, weights: np.ndarray | None = None) -> "Table":
        """Return some of the rows, with their own weights or new ones."""
        return Table(
            self.response[rows],
            self.weights[rows] if weights is None else weights,
            self.steps,
            None if self.predictors is None else self.predictors[rows],
            None if self.covariates is None else self.covariates[rows],
        )
