"""One subset as a result of statsmodels."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.discrete.discrete_model import NegativeBinomial, NegativeBinomialResultsWrapper
from statsmodels.genmod import families
from statsmodels.genmod.generalized_linear_model import GLM, GLMResultsWrapper
from statsmodels.regression.linear_model import OLS, RegressionResultsWrapper
from statsmodels.tools.sm_exceptions import ModelWarning

from mssr_stats.regression.fitting import Fitter
from mssr_stats.regression.new_rows import NewRows


class _ReadsTables:
    """Lets a result predict from a table, by our formula and not by one that statsmodels runs.

    Attributes:
        terms: The names of its terms.
        new_rows: What reads a new table.
        n_params: Its parameters, as the criteria count them.
        complexity: ICOMP's C1 on the standardised design.
        added_offset: The offset that a linear model's response was reduced by.
    """

    terms: list[str]
    new_rows: NewRows
    n_params: int
    complexity: float
    added_offset: Any = None
    _results: Any

    def predict(self, exog: Any = None, **options: Any) -> Any:
        """Return the expected response for each row of a table, or for the rows of the fit."""
        if exog is None:
            fitted = pd.Series(
                self._results.predict(**options), self._results.model.data.row_labels
            )
            return fitted if self.added_offset is None else fitted + self.added_offset
        matrix, offset = self._arguments(exog, options)
        return self._results.predict(matrix, **options) + offset

    def get_prediction(self, exog: Any = None, **options: Any) -> Any:
        """Return predictions with their errors and intervals; see its `summary_frame`."""
        if exog is None:
            return self._results.get_prediction(**options)
        matrix, offset = self._arguments(exog, options)
        found = self._results.get_prediction(matrix, **options)
        if np.any(offset):
            found.predicted = found.predicted + offset
        return found

    def _arguments(self, table: Any, options: dict[str, Any]) -> tuple[Any, Any]:
        """Return the design, and an offset that the model cannot take among its `options`."""
        names = self.new_rows.names
        if isinstance(table, np.ndarray) and table.shape[-1] == len(names):
            return table, 0.0  # the design itself, as statsmodels' own functions pass it
        matrix, offset = self.new_rows.read(table)
        if offset is None:
            return matrix, 0.0
        if isinstance(self._results.model, OLS):
            return matrix, offset
        options.setdefault("offset", offset)
        return matrix, 0.0


class LinearResults(_ReadsTables, RegressionResultsWrapper):
    """The results of `statsmodels.OLS`."""


class GeneralisedResults(_ReadsTables, GLMResultsWrapper):
    """The results of `statsmodels.GLM`."""


class NegativeBinomialResults(_ReadsTables, NegativeBinomialResultsWrapper):
    """The results of `statsmodels.NegativeBinomial`."""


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
    offset = None if made.offset is None else made.offset[used]
    coefficients, _, (alpha,) = fitter.estimates(subset[None])
    start = (problem.to_plain @ coefficients[0])[chosen]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ModelWarning)  # the selection's notes name such causes
        if problem.distribution == "gaussian" and made.weights is None:
            model = OLS(y if offset is None else y - offset, X)
            result: Any = LinearResults(model.fit(method="qr")._results)
            result.added_offset = offset
        elif problem.distribution == "negative_binomial" and made.weights is None and alpha:
            model = NegativeBinomial(y, X, offset=offset)
            fitted = model.fit(np.r_[start, alpha], method="newton", maxiter=5, disp=False)
            result = NegativeBinomialResults(fitted._results)
        else:
            if made.trials is not None:
                y = pd.DataFrame({name: y, "failures": made.trials[used] - y})
            weights = None if made.weights is None else made.weights[used]
            model = GLM(y, X, _family(problem.distribution, alpha), offset, freq_weights=weights)
            result = GeneralisedResults(model.fit(start)._results)
    standard = Fitter(problem, fitter.weights).fit(subset[None])
    result.terms = [term for term, inside in zip(problem.terms, subset, strict=True) if inside]
    result.new_rows, result.n_params = new_rows, int(standard.n_params[0])
    result.complexity = float(standard.complexity[0])
    return result


def _family(distribution: str, alpha: float) -> Any:
    if distribution == "negative_binomial":
        return families.NegativeBinomial(alpha=alpha) if alpha else families.Poisson()
    return getattr(families, distribution.capitalize())()
