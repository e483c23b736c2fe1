"""An outcome's mean in each latent class, by the method of Bolck, Croon and Hagenaars (BCH)."""

from itertools import combinations
from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd

from mssr_stats.formula.columns import as_factor, is_missing, kind_of, to_numbers
from mssr_stats.mixture.latent.assignment import Assignment, wald_test
from mssr_stats.mixture.views.summaries import component_name
from mssr_stats.report import Picture, Result, Summary, Table, new_axes, plain, series_style

MAX_LEVELS = 50


class Distal(Result):
    """An outcome in each class, corrected for wrong labels: what `MixtureModel.distal` returns.

    A row's outcome y has the expectation sum_k p_k mean_k, where p are its probabilities of the
    classes. The means solve that equation among the rows assigned to each class.

    Attributes:
        outcome: Its name.
        table: A row for each `component`, with the mean as `estimate`, its `se`, `conf_low` and
            `conf_high`. A categorical outcome has a row for each `level` too, with its probability.
        test: The Wald test that all classes are alike: `statistic`, `df` and `p_value`.
        pairwise: The same for each `component` against each `other`, with `p_holm` adjusted for
            their number, and for a numeric outcome the `difference` and its `se`.
        level: The intervals' confidence level.
        notes: Cautions, as sentences.
    """

    def __init__(
        self,
        outcome: str,
        values: np.ndarray,
        levels: list[str] | None,
        assignment: Assignment,
        level: float,
        call: str,
    ) -> None:
        self.outcome, self.level, self.call, classes = outcome, level, call, assignment.classes
        self.notes, self._method = list(assignment.notes), assignment.describe()
        if n_missing := np.count_nonzero(~assignment.included):
            self.notes.append(f"{outcome!r} is missing for {n_missing:,}, who are left out.")
        means, self._covariance = _class_means(np.nan_to_num(values), assignment)
        self.table = self._estimates(means, levels, classes)
        first_against_rest = np.c_[-np.ones(len(classes) - 1), np.eye(len(classes) - 1)]
        columns = ["statistic", "df", "p_value"]
        self.test = pd.DataFrame([self._tested(means, first_against_rest)], columns=columns)
        rows, eye = [], np.eye(len(classes))
        for a, b in combinations(range(len(classes)), 2):
            row, contrast = {"component": classes[a], "other": classes[b]}, eye[a] - eye[b]
            if levels is None:
                error = np.sqrt(contrast @ self._covariance @ contrast)
                row |= {"difference": contrast @ means[:, 0], "se": error}
            rows.append(row | dict(zip(columns, self._tested(means, contrast[None]), strict=True)))
        self.pairwise = pd.DataFrame(rows).assign(p_holm=lambda rows: _holm(rows["p_value"]))

    def tidy(self) -> pd.DataFrame:
        """Return a copy of `table`."""
        return self.table.copy()

    def summary(self) -> Summary:
        """Return the overall test, each class's outcome, and the tests of pairs."""
        statistic, df, p_value = self.test.iloc[0]
        p = "p < 0.001" if p_value < 0.001 else f"p = {p_value:.3f}"
        what = "probabilities" if "level" in self.table else "means"
        verdict = "differs" if p_value < 1 - self.level else "is not shown to differ"
        return Summary(
            f"{self.outcome} by latent class (BCH)",
            f"{self.outcome} {verdict} between the classes: Wald chi-squared = {statistic:.2f} on "
            f"{df:.0f} degree{'s' * (df != 1)} of freedom, {p}.",
            Table(self.table, f"Class {what}, with {100 * self.level:g}% intervals"),
            Table(self.pairwise, "Pairs of classes (p_holm allows for their number)", 3),
            self._method,
            self.notes,
        )

    def plot(self, ax: Any = None) -> Any:
        """Plot each class's estimates with their intervals, and return the figure."""
        ax, by_class = new_axes(ax), list(self.table.groupby("component", sort=False))
        categorical = "level" in self.table
        for k, (component, rows) in enumerate(by_class):
            x = np.arange(len(rows)) + 0.6 * ((k + 0.5) / len(by_class) - 0.5) if categorical else k
            ends = np.abs(
                rows[["conf_low", "conf_high"]].to_numpy().T - rows["estimate"].to_numpy()
            )
            style = series_style(k) | {"linestyle": "none", "capsize": 3}
            ax.errorbar(x, rows["estimate"], ends, label=component_name(component), **style)
        names = [component_name(component) for component, _ in by_class]
        ticks = [plain(name) for name in by_class[0][1]["level"]] if categorical else names
        ax.set_xticks(range(len(ticks)), ticks)
        ax.set_xlim(-0.5, len(ticks) - 0.5)
        if categorical:
            ax.set(xlabel=plain(self.outcome), ylabel="probability")
            ax.legend(title="component", fontsize="small")
        else:
            ax.set(xlabel="component", ylabel=f"mean of {plain(self.outcome)}")
        return ax.figure

    def pictures(self) -> list[Picture]:
        """Return the report's plot."""
        return [
            Picture(self.plot(), f"Each class's outcome, with {100 * self.level:g}% intervals.")
        ]

    def _estimates(
        self, means: np.ndarray, levels: list[str] | None, classes: list[int]
    ) -> pd.DataFrame:
        errors = np.sqrt(np.diag(self._covariance))
        reach = NormalDist().inv_cdf(0.5 + self.level / 2) * errors
        names: dict[str, Any] = {"component": np.repeat(classes, means.shape[1])}
        ends = {"conf_low": means.ravel() - reach, "conf_high": means.ravel() + reach}
        if levels is not None:
            names["level"] = levels * len(classes)
            ends = {name: end.clip(0, 1) for name, end in ends.items()}
            if means.min() < -1e-6:
                means = means.clip(0) / means.clip(0).sum(axis=1, keepdims=True)
                self.notes.append(
                    "The correction took a probability below 0, as it can for a rare level. It is "
                    "shown as 0; the errors and tests use the value before that."
                )
        return pd.DataFrame(names | {"estimate": means.ravel(), "se": errors} | ends)

    def _tested(self, means: np.ndarray, contrasts: np.ndarray) -> tuple[float, int, float]:
        each_level = np.kron(contrasts, np.eye(means.shape[1]))
        return wald_test(each_level @ means.ravel(), each_level @ self._covariance @ each_level.T)


def outcome_values(outcome: pd.Series, categorical: bool) -> tuple[np.ndarray, list[str] | None]:
    """Return an outcome as one column of numbers, or as a 0-1 column for each of its levels."""
    if (missing := is_missing(outcome)).all():
        raise ValueError(f"The outcome {outcome.name!r} has no values in the rows of the fit.")
    if outcome[~missing].nunique() < 2:
        raise ValueError(f"The outcome {outcome.name!r} is constant, so no class differs in it.")
    if not categorical and kind_of(outcome) not in ("text", "categorical", "logical"):
        return to_numbers(outcome)[:, None], None
    factor = as_factor(outcome.mask(missing))
    if len(levels := list(factor.categories)) > MAX_LEVELS:
        raise ValueError(
            f"The outcome {outcome.name!r} has {len(levels):,} levels, over the limit of "
            f"{MAX_LEVELS}. Merge the rare ones, and check that it is not an identifier."
        )
    return np.where(missing[:, None], np.nan, np.eye(len(levels))[factor.codes]), levels


def _class_means(values: np.ndarray, assignment: Assignment) -> tuple[np.ndarray, np.ndarray]:
    """Return the means (K, m) of m columns, and the covariance of `means.ravel()`."""
    centre = np.average(values, axis=0, weights=assignment.counted)
    values, undo = values - centre, np.linalg.inv(assignment.joint.T)
    corrected = assignment.assigned @ undo.T  # the BCH weights, each over its class's size
    means = (corrected.T * assignment.counted) @ values
    residuals = values - assignment.probabilities @ means
    own = (corrected[:, :, None] * residuals[:, None]).reshape(len(values), -1)
    by_joint = -np.einsum("ks,tm->kmts", undo, means).reshape(means.size, *undo.shape)
    return means + centre, assignment.covariance(own, by_joint)


def _holm(p_values: pd.Series) -> pd.Series:
    ordered = p_values.sort_values()
    return (ordered * np.arange(len(ordered), 0, -1)).cummax().clip(upper=1)
