"""Means and shares on the scale of the observations, as functions of the reported estimates."""

from typing import Any

import numpy as np
import pandas as pd

from mssr_stats.mixture.data import ModelData
from mssr_stats.mixture.recording import Recording

_STEP = 1e-4  # of the differences, in standard deviations


class Observed:
    """What is seen of the Gaussian columns that stop at a limit or have ordered levels.

    Attributes:
        names: A row of `component`, `variable`, `level` and `quantity` for each value.
        ends: The range of each, shape (2, values).
    """

    def __init__(self, estimates: pd.DataFrame, data: ModelData) -> None:
        self._sources: list[Any] = []
        rows: list[Any] = []
        ends = []
        table, variables = data.table, data.design.response_names
        limited = [j for j in table.columns_of("") if np.isfinite(table.recording(j).ends).any()]
        used = estimates[estimates["parameter"].isin(["mean", "sd", "threshold"])]
        for k, own in used.groupby("component") if table.predictors is None else ():
            for j in limited:
                recording, name = table.recording(j), variables[j]
                # The mean, the standard deviation and any thresholds, in that order.
                self._sources.append(
                    (own.index[own["variable"] == name], recording, table.steps[j])
                )
                levels = [(k, name, level, "probability") for level in recording.levels]
                rows.extend(levels if levels else [(k, name, None, "mean")])
                ends += [(0.0, 1.0)] * len(levels) or [recording.ends]
        self.names = pd.DataFrame(rows, columns=["component", "variable", "level", "quantity"])
        self.ends = np.array(ends).reshape(-1, 2).T

    def values(self, estimates: np.ndarray) -> np.ndarray:
        """Return the values (B, values) that go with estimates (B, all the model's)."""
        blocks = [_seen(estimates[:, at], *rest) for at, *rest in self._sources]
        return np.hstack([np.empty((len(estimates), 0)), *blocks])

    def errors(self, estimates: np.ndarray, root: np.ndarray) -> np.ndarray:
        """Return the values' errors by the delta method, for a covariance of root' root."""
        errors = [np.empty(0)]
        for at, *rest in self._sources:
            steps = _STEP * estimates[at[1]] * np.eye(len(at))
            above, below = np.split(_seen(estimates[at] + np.vstack([steps, -steps]), *rest), 2)
            slopes = (above - below) / (2 * steps[0, 0])
            errors.append(np.linalg.norm(np.nan_to_num(root[:, at]) @ slopes, axis=0))
        return np.concatenate(errors)


def _seen(estimates: np.ndarray, recording: Recording, step: float) -> np.ndarray:
    """Return a column's mean (B, 1), or its levels' probabilities (B, levels)."""
    from scipy.special import ndtr

    means, sds = estimates[:, :1], estimates[:, 1:2]
    if not recording.levels:
        return recording.expected(means, sds, step)
    outer = np.tile([-np.inf, 1.5, len(recording.levels) - 0.5, np.inf], (len(estimates), 1))
    cuts = np.hstack([outer[:, :2], estimates[:, 2:], outer[:, 2:]])
    return np.diff(ndtr((cuts - means) / sds), axis=1)
