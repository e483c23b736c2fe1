"""What `MixtureModel` and `MixtureClassifier` share: reading tables, and their saved state."""

import warnings
from abc import abstractmethod
from collections.abc import Set
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted, validate_data

from mssr_stats.formula import read_weights, syntax
from mssr_stats.formula.columns import listing, to_numbers
from mssr_stats.formula.in_memory import as_frame, is_array, is_records, settled
from mssr_stats.mixture.data import ModelData, model_data
from mssr_stats.mixture.fitted import Mixture
from mssr_stats.mixture.options import Options
from mssr_stats.mixture.table import Table
from mssr_stats.report import Reported, Section
from mssr_stats.storage import Saveable

WITHOUT_ROWS = "The model was saved without its rows. Pass them as `data=` to see {} too."
_SAVED_ATTRIBUTES = ("n_features_in_", "feature_names_in_", "_fingerprint")


class NoRowsError(ValueError, AttributeError):
    """A call or an attribute needs the training rows, which a saved model does not hold."""


class Probabilities(pd.DataFrame):
    """A DataFrame that also takes an array's `[:, 1]`, as scikit-learn's scorers index it."""

    def __getitem__(self, key: Any) -> Any:
        positional = isinstance(key, tuple) and len(key) == 2 and isinstance(key[0], slice)
        return self.to_numpy()[key] if positional else super().__getitem__(key)


class AlsoAParameter:
    """Marks a method whose name is a parameter's too, which would otherwise hide it.

    Reading the attribute gives the method, and `get_params` gives the parameter.
    """

    def __init__(self, method: Any) -> None:
        self._method = method

    def __get__(self, model: Any, owner: Any = None) -> Any:
        return self._method.__get__(model, owner)

    def __set__(self, model: Any, value: Any) -> None:
        model.__dict__[self._method.__name__] = value


class MixtureEstimator(Saveable, Reported, BaseEstimator):
    """A scikit-learn estimator that reads its table by a formula, or takes every column of it."""

    formula: str | None
    weights: str | None
    missing: str
    random_state: Any
    n_jobs: int | None
    mixture_: Mixture
    data_: ModelData
    options_: Options
    _OBJECTS: ClassVar[tuple[str, ...]] = ("mixture_", "data_", "options_")  # stored as states
    _CACHED: ClassVar[tuple[str, ...]] = ("_fingerprint",)  # computed from the rows at first use

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing == "em" or self.formula is not None
        return tags

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the arguments that the estimator was made with, or has been set to."""
        return {name: vars(self).get(name, v) for name, v in super().get_params(deep).items()}

    def with_data(self, data: Any, sample_weight: Any = None) -> Self:
        """Return a copy of a loaded model that holds its training rows again.

        Methods that take `data=` call this. Call it yourself to read the table only once, or to
        give weights that were not a column. Any other table than that of the fit is refused.
        """
        table, frame = self._table(data, gaps=True), as_frame(data)
        density = self.mixture_.posterior(table)[1]
        given = self.data_.design.weight_column if sample_weight is None else sample_weight
        weights = read_weights(given, frame)
        unusable = self.data_.unusable(table) | np.isnan(density)
        weights = np.where(unusable, np.nan, 1.0 if weights is None else weights)
        model = object.__new__(type(self))
        model.__dict__.update(vars(self))
        model._hold(self.data_.with_rows(table, frame.index, weights))
        if not np.allclose(model._fingerprint, self._fingerprint, rtol=1e-7, atol=1e-6):
            remedy = "Pass the table of the fit"
            if self.data_.design.weighted and given is None:
                remedy = "The fit had weights: use with_data(data, sample_weight=weights)"
            raise ValueError(
                f"These {len(model.data_.rows):,} usable rows are not the "
                f"{self.data_.design.n_used:,} that the model was fitted to. {remedy}. For new "
                "rows, use predict or augment."
            )
        return model

    def _keep(self, arguments: dict[str, Any]) -> None:
        """Store the arguments of `__init__` unchanged, as scikit-learn requires."""
        self.__dict__.update(arguments.pop("options"))
        self.__dict__.update((name, arguments[name]) for name in arguments.keys() - {"self"})

    def _read(self, X: Any, sample_weight: Any, role: str = "mixture") -> tuple[ModelData, Options]:
        """Return the data of a fit, and its checked options."""
        options = Options.among(vars(self))
        if self.formula is None:
            return self._read_every_column(X, sample_weight, options), options
        if not (self.weights is None or isinstance(self.weights, str)):
            raise ValueError(
                "`weights` is a column's name. Pass numbers to `fit` as sample_weight."
            )
        weights = self.weights if sample_weight is None else sample_weight
        data = model_data(self.formula, X, options, weights, role)
        if self.weights not in (None, data.design.weight_column):
            raise ValueError(
                f"The model takes its weights from the column {self.weights!r}, and sample_weight "
                "gives others. Leave out one of the two."
            )
        return data, options

    def _read_every_column(self, X: Any, sample_weight: Any, options: Options) -> ModelData:
        if options.mixing is not None:
            raise ValueError('`mixing` needs a formula for the variables too, such as "~ a + b".')
        if options.shared is not None or options.distribution not in ("auto", "gaussian"):
            raise ValueError('`distribution` and `shared` need a formula, such as "y ~ x".')
        if self.weights is not None:
            raise ValueError(
                '`weights` needs a formula, such as "~ .". Or pass `fit` a sample_weight.'
            )
        values = self._numbers(X, reset=True, gaps=self.missing == "em")
        given = getattr(self, "feature_names_in_", [f"x{j + 1}" for j in range(values.shape[1])])
        names = [str(name).replace("`", "'") for name in given]
        index = X.index if isinstance(X, pd.DataFrame) else None
        frame = pd.DataFrame(values, index, names, copy=False)
        weights = None if sample_weight is None else np.asarray(settled(sample_weight))
        return model_data("~ " + " + ".join(map(syntax.quote, names)), frame, options, weights)

    def _numbers(self, X: Any, reset: bool, gaps: bool) -> np.ndarray:
        """Check a table as scikit-learn does, with errors that name the column."""
        X = as_frame(X) if type(X) is dict or is_records(X) else settled(X)
        if isinstance(X, pd.DataFrame):
            for _, column in X.select_dtypes(exclude=["number", "bool"]).items():
                to_numbers(column)
        values = validate_data(self, X, reset=reset, dtype=np.float64, ensure_all_finite=False)
        if (refused := np.isinf(values) if gaps else ~np.isfinite(values)).any():
            row, position = np.argwhere(refused)[0]
            name = X.columns[position] if isinstance(X, pd.DataFrame) else f"x{position + 1}"
            what, remedy = "an infinity", "Correct the value, or mark it as missing."
            if np.isnan(values[row, position]):
                what, remedy = "NaN", 'Pass missing="em", or a formula to drop such rows.'
            raise ValueError(f"Column {name!r} contains {what}, first at position {row}. {remedy}")
        return values

    def _table(self, X: Any, with_response: bool = True, gaps: bool = False) -> Table:
        """Return the arrays of new rows. With `gaps`, even a plain X may be incomplete."""
        check_is_fitted(self)
        if self.formula is not None:
            return self.data_.new_table(X, with_response)
        values = self._numbers(X, reset=False, gaps=gaps or self.missing == "em")
        return self.data_.new_table(values)

    def _like(self, X: Any, values: Any, names: Any) -> Any:
        """Give predictions the index of a table that a formula read, and their name or columns."""
        if self.formula is None or is_array(X):
            return values
        if values.ndim == 1:
            return pd.Series(values, as_frame(X).index, name=names)
        return Probabilities(values, as_frame(X).index, names)

    def _adopt(self, mixture: Mixture, data: ModelData, options: Options) -> Self:
        """Set the fitted attributes that both estimators have."""
        self.mixture_, self.options_ = mixture, options
        self.means_, self.covariances_ = mixture.means, mixture.parameters.covariances
        self.loglik_, self.n_params_ = mixture.loglik, mixture.n_params
        self.criteria_ = mixture.criteria
        self.n_iter_, self.converged_ = mixture.n_iter, mixture.converged
        self._hold(data)
        return self

    def _hold(self, data: ModelData) -> None:
        self.data_ = data
        for name in self._CACHED:
            self.__dict__.pop(name, None)

    def _warn_unless_converged(self) -> None:
        if not self.converged_ and (limit := self.options_.max_iter):
            message = f"EM has not converged in {limit} iterations. Raise max_iter."
            warnings.warn(message, ConvergenceWarning, stacklevel=3)

    def _given(self, data: Any) -> Self:
        """Return the fitted model, holding the rows of `data` if that is given."""
        check_is_fitted(self)
        return self if data is None else self.with_data(data)

    def _with_rows(self, data: Any, what: str, remedy: str = "Pass them as `data=`.") -> Self:
        """Return the fitted model with its training rows, which `what` cannot do without."""
        if not (model := self._given(data)).data_.has_rows:
            raise NoRowsError(
                f"{what} needs the rows of the fit, and a saved model holds none. {remedy}"
            )
        return model

    def _matched(self, data: Any) -> Self:
        """Return the model with its rows as they lie in `data`, which may have further columns."""
        check_is_fitted(self)
        held, frame, weights = self.data_, as_frame(data), None
        if self.formula is None:
            names = held.design.used
            if not set(names) <= set(frame):
                raise ValueError(
                    f"The table lacks the fit's columns, {listing(names)}, by which its rows are "
                    "recognised. Add them, or fit with a formula."
                )
            data = frame[names] if hasattr(self, "feature_names_in_") else frame[names].to_numpy()
        unnamed = held.design.weighted and held.design.weight_column is None
        if unnamed and held.has_rows and len(frame) == held.design.n_rows:
            weights = np.bincount(held.rows, held.table.weights, len(frame))
        return self.with_data(data, weights)

    @cached_property
    def _fingerprint(self) -> np.ndarray:
        """The training rows' total weight and log density, by which they are recognised."""
        table = self.data_.table
        return np.array([table.weights.sum(), table.weights @ self.mixture_.posterior(table)[1]])

    def _describe(self) -> list[str]:
        return self.data_.describe() + self.options_.describe()

    def _page(self, further: list[Section], **shown: Any) -> list[Section]:
        return [Section("Data", self._describe()), *self.sections(**shown), *further]

    @abstractmethod
    def _fit_state(self, rows: bool) -> dict[str, Any]:
        """Return the state of the fit itself."""

    @abstractmethod
    def _restore_fit(self, state: dict[str, Any], data: ModelData, options: Options) -> None:
        """Set the fitted attributes from what `_fit_state` returned."""

    def _state(self, rows: bool) -> dict[str, Any]:
        parameters = self.get_params(deep=False)
        if rows:  # a pickle also keeps whatever scikit-learn or the user attached
            others = [name for name in vars(self) if name not in (*parameters, *self._OBJECTS)]
        else:
            check_is_fitted(self)
            others = [name for name in _SAVED_ATTRIBUTES if hasattr(self, name)]
            parameters = {k: sorted(v) if isinstance(v, Set) else v for k, v in parameters.items()}
            parameters["random_state"] = self.options_.seed
            parameters.pop("init", None)  # it has an entry for each training row
        state = {"parameters": parameters, "attributes": {k: getattr(self, k) for k in others}}
        if hasattr(self, "data_"):
            state |= {"options": vars(self.options_), "data": self.data_.to_state(rows)}
            state["fit"] = self._fit_state(rows)
        return state

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        model = cls(**state["parameters"])
        if "fit" in state:
            data, options = ModelData.from_state(state["data"]), Options(**state["options"])
            model._restore_fit(state["fit"], data, options)
        for name, value in state["attributes"].items():
            model.__dict__.setdefault(name, value)
        return model
