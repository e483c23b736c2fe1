"""One subset as a result of statsmodels.

statsmodels would read new tables by running the formula as Python. These thin subclasses read them
by our formula instead, in refits too, and tell `anova_lm` which columns make up each term.
"""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import patsy
from statsmodels.base.data import PandasData
from statsmodels.discrete import discrete_model
from statsmodels.genmod import families, generalized_linear_model
from statsmodels.regression import linear_model
from statsmodels.tools.sm_exceptions import ModelWarning

from mssr_stats.regression.averaging import AveragedRegression
from mssr_stats.regression.fitting import Fitter
from mssr_stats.regression.new_rows import NewRows


@dataclass(frozen=True)
class ChosenTerms:
    """What a model of statsmodels is told of its subset.

    Attributes:
        variables: For each term's name, the names of its variables.
        owners: The position of each column's term, or -1 for the intercept.
        n_params: The parameters, as the criteria count them.
        complexity: ICOMP's C1 on the standardised design.
        subtracted: The offset that a linear model's response was reduced by, if any.
        distribution: That of the response.
    """

    new_rows: NewRows
    variables: dict[str, list[str]]
    owners: np.ndarray
    n_params: int
    complexity: float
    subtracted: np.ndarray | None
    distribution: str


class _TermData(PandasData):
    """A model's data, with the description of its terms that a formula would have left."""

    chosen: ChosenTerms

    @property
    def design_info(self) -> Any:
        info, owners = patsy.DesignInfo(self.chosen.new_rows.names), self.chosen.owners
        variables = [*self.chosen.variables.values(), []]  # the intercept has none
        info.term_slices = {}
        for owner in dict.fromkeys(owners):
            term = patsy.Term([patsy.LookupFactor(name) for name in variables[owner]])
            columns = np.flatnonzero(owners == owner).tolist()
            info.term_slices[term] = slice(columns[0], columns[-1] + 1)
        info.term_name_slices = {term.name(): span for term, span in info.term_slices.items()}
        return info

    model_spec = design_info  # its name from statsmodels 0.15 on


class _ReadsTables:
    """The results of a subset's model, which predict from a table."""

    _results: Any

    @property
    def terms(self) -> list[str]:
        """The names of the model's terms."""
        return list(self._chosen.variables)

    @property
    def _chosen(self) -> ChosenTerms:
        return self._results.model.data.chosen

    def predict(self, exog: Any = None, **options: Any) -> Any:
        """Return the expected response for each row of a table, or for the rows of the fit."""
        if exog is None:
            rows, offset = self._results.model.data.row_labels, self._chosen.subtracted
            return pd.Series(self._results.predict(**options), rows) + (
                0.0 if offset is None else offset
            )
        matrix, offset = self._arguments(exog, options)
        return self._results.predict(matrix, **options) + offset

    def get_prediction(self, exog: Any = None, **options: Any) -> Any:
        """Return predictions with their errors and intervals; see its `summary_frame`."""
        matrix, offset = None, self._chosen.subtracted
        if exog is not None:
            matrix, offset = self._arguments(exog, options)
        found = self._results.get_prediction(matrix, **options)
        if np.any(offset):
            found.predicted = found.predicted + offset
        return found

    def save(self, fname: Any, remove_data: bool = False) -> Any:
        """Write a `.mssr` file for `ms.load`; under any other name, statsmodels' own pickle."""
        if not str(fname).lower().endswith(".mssr"):
            return super().save(fname, remove_data)  # type: ignore[misc]
        chosen, size = self._chosen, len(self._chosen.new_rows.names)
        estimates = np.asarray(self._results.params)[:size]
        return AveragedRegression(
            chosen.new_rows, chosen.distribution, "the chosen subset", estimates,
            np.asarray(self._results.cov_params())[:size, :size], np.ones(size), estimates[None],
            np.ones(1),
        ).save(fname)  # fmt: skip

    def _arguments(self, table: Any, options: dict[str, Any]) -> tuple[Any, Any]:
        """Return the design, and an offset that the model cannot take among its `options`."""
        new_rows = self._chosen.new_rows
        if isinstance(table, np.ndarray) and table.shape[-1] == len(new_rows.names):
            return table, 0.0  # the design itself, as statsmodels' own functions pass it
        matrix, offset = new_rows.read(table)
        if self._chosen.subtracted is not None:
            return matrix, offset
        if offset is not None:
            options.setdefault("offset", offset)
        return matrix, 0.0


class LinearResults(_ReadsTables, linear_model.RegressionResultsWrapper):
    """The results of `OLS`."""

    def get_robustcov_results(self, *arguments: Any, **options: Any) -> "LinearResults":
        """Return the results with a robust covariance."""
        return LinearResults(self._results.get_robustcov_results(*arguments, **options))


class GeneralisedResults(_ReadsTables, generalized_linear_model.GLMResultsWrapper):
    """The results of `GLM`."""


class NegativeBinomialResults(_ReadsTables, discrete_model.NegativeBinomialResultsWrapper):
    """The results of `NegativeBinomial`."""


class _Refits:
    """A model whose every fit predicts from a table."""

    wrapper: type
    data: Any

    def fit(self, *arguments: Any, **options: Any) -> Any:
        """Fit the model, as statsmodels does."""
        fitted = super().fit(*arguments, **options)  # type: ignore[misc]
        return self.wrapper(fitted._results) if isinstance(self.data, _TermData) else fitted


class OLS(_Refits, linear_model.OLS):
    """Ordinary least squares."""

    wrapper = LinearResults


class GLM(_Refits, generalized_linear_model.GLM):
    """A generalised linear model."""

    wrapper = GeneralisedResults


class NegativeBinomial(_Refits, discrete_model.NegativeBinomial):
    """A negative binomial regression with a fitted dispersion."""

    wrapper = NegativeBinomialResults


def fit_statsmodels(fitter: Fitter, subset: np.ndarray) -> Any:
    """Fit one subset in statsmodels, from the estimates that the search found."""
    problem, made = fitter.problem, fitter.problem.design
    assert made.predictors is not None
    chosen = problem.chosen_columns(subset[None])[0]
    if not chosen.any():
        raise ValueError("This model has no coefficient at all. Keep the intercept, or use force=.")
    new_rows, used = NewRows.of(problem, subset), problem.weights * problem.trials > 0
    index, name = made.index[used], made.response_names[0]
    X = pd.DataFrame(made.predictors[np.ix_(used, problem.columns[chosen])], index, new_rows.names)
    y: Any = pd.Series(problem.response[used], index, name=name)
    offset, subtracted = None if made.offset is None else made.offset[used], None
    coefficients, _, (alpha,) = fitter.estimates(subset[None])
    start = (problem.to_plain @ coefficients[0])[chosen]
    model: Any
    if problem.distribution == "gaussian" and made.weights is None:
        model, subtracted = OLS(y if offset is None else y - offset, X), offset
        options: dict[str, Any] = {"method": "qr"}
    elif problem.distribution == "negative_binomial" and made.weights is None and alpha:
        model = NegativeBinomial(y, X, offset=offset)
        options = {"start_params": np.r_[start, alpha], "method": "newton", "disp": False}
    else:
        if made.trials is not None:
            y = pd.DataFrame({name: y, "failures": made.trials[used] - y})
        weights = None if made.weights is None else made.weights[used]
        model = GLM(y, X, _family(problem.distribution, alpha), offset, freq_weights=weights)
        options = {"start_params": start}
    standard, right = Fitter(problem, fitter.weights).fit(subset[None]), new_rows.spec.right
    assert right is not None
    variables = [[right.variables[alias].name for alias in t.split(":")] for t in right.terms]
    model.data.__class__ = _TermData
    model.data.chosen = ChosenTerms(
        new_rows,
        dict(zip(right.term_names, variables, strict=True)),
        np.r_[np.cumsum(subset) - 1, -1][problem.owners[chosen]],
        int(standard.n_params[0]),
        float(standard.complexity[0]),
        subtracted,
        problem.distribution,
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ModelWarning)  # the selection's notes name such causes
        return model.fit(**options)


def _family(distribution: str, alpha: float) -> Any:
    if distribution == "negative_binomial":
        return families.NegativeBinomial(alpha=alpha) if alpha else families.Poisson()
    return getattr(families, distribution.capitalize())()
