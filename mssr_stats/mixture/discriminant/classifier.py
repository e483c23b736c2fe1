"""`MixtureClassifier`: discriminant analysis as a scikit-learn classifier."""

import os
import warnings
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted, column_or_1d

from mssr_stats.criteria import criterion_name
from mssr_stats.formula import syntax
from mssr_stats.formula.columns import as_frame, is_array, listing
from mssr_stats.mixture.arrays import array_data, array_table, formula_data
from mssr_stats.mixture.data import ModelData
from mssr_stats.mixture.discriminant import summaries
from mssr_stats.mixture.discriminant.candidates import Plan, fit_candidates, rank
from mssr_stats.mixture.discriminant.error_rates import (
    CrossValidation,
    confusion_table,
    error_rate,
    held_out,
    tally,
)
from mssr_stats.mixture.discriminant.labels import (
    Labelled,
    describe_labels,
    formula_labels,
    read_labels,
)
from mssr_stats.mixture.discriminant.plots import class_groups, plot_regions
from mssr_stats.mixture.discriminant.rule import Rule
from mssr_stats.mixture.discriminant.select import SIZES, DiscriminantSelection
from mssr_stats.mixture.options import Options, seed_of
from mssr_stats.mixture.reproduce import fit_call
from mssr_stats.mixture.table import Table
from mssr_stats.mixture.views.projection import Projection
from mssr_stats.report import Picture, Section, Summary, included, write_page

_NOT_PARAMETERS = ("mixing", "noise", "seed")  # among the settings that mixtures have


class MixtureClassifier(ClassifierMixin, BaseEstimator):
    """Gaussian discriminant analysis whose structure is selected by a criterion.

    A row goes to the class c with the largest p_c f_c(x). Either each f_c is one Gaussian, with
    the covariances tied by a family ("EEE" is linear discriminant analysis, "VVV" quadratic), or
    each is a mixture with a family and size of its own. Rows without a label join the fit.

    Args:
        n_components: The numbers of components to try in each class, or a mapping from each
            class to its own.
        families: Codes such as "VVV", or such a mapping. None is all of them.
        criterion: Which chooses: AIC, AIC3, SBC (or BIC), ICL, ICOMP_IFIM or ICOMP_PEU.
        formula: `class ~ a + b` reads labels and variables from X; `~ a + b` leaves the labels
            to y. With None, every column of X is a variable.
        method: "joint" tries one Gaussian a class, and "per_class" a mixture for each. "auto"
            tries the first if `n_components` includes 1, and the second if it goes beyond.
        class_prior: The classes' weights in the population to be classified, as a mapping or in
            the order of `classes_`. None keeps those of the fit.
        unlabelled: A label, such as -1, that means "unknown", as None, NaN and blank text do.

    The other arguments are those of `MixtureModel`.

    Attributes:
        classes_: The labels, sorted.
        class_prior_: The classes' weights in predictions.
        model_: The family that ties the classes, or "per class".
        families_: Each class's family.
        n_components_: Each class's number of components.
        component_classes_: Each component's class.
        weights_: The components' weights, which sum to 1 over all classes.
        means_: Shape (components, d).
        covariances_: Shape (components, d, d).
        loglik_: The log-likelihood of the rows and their labels.
        n_params_: The number of free parameters.
        criteria_: The six criteria, by name.
        transduction_: Each used row's label, or its likeliest class if it has none.
        error_: The share of labelled rows that are misclassified.
        selection_: After `fit`, all the candidates.

    >>> x = np.array([[0.1], [0.9], [-1.2], [0.3], [7.2], [9.1], [8.4], [7.9]])
    >>> model = MixtureClassifier(1).fit(x, ["a", "a", "a", None, "b", "b", None, None])
    >>> model.predict([[1.0], [6.0]]).tolist()
    ['a', 'b']
    """

    def __init__(
        self,
        n_components: int | Iterable[int] | Mapping[Any, Any] | str = SIZES,
        families: str | Iterable[str] | Mapping[Any, Any] | None = None,
        criterion: str = "SBC",
        *,
        formula: str | None = None,
        method: str = "auto",
        class_prior: Any = None,
        unlabelled: Any = None,
        weights: str | None = None,
        weight_type: str = "frequency",
        missing: str = "drop",
        prior: bool = False,
        resolution: float | Mapping[str, float] | None = None,
        icomp_scale: str = "standardized",
        n_init: int = Options.n_init,
        tol: float = Options.tol,
        max_iter: int = Options.max_iter,
        random_state: Any = 0,
        n_jobs: int | None = -1,
    ) -> None:
        self.n_components = n_components
        self.families = families
        self.criterion = criterion
        self.formula = formula
        self.method = method
        self.class_prior = class_prior
        self.unlabelled = unlabelled
        self.weights = weights
        self.weight_type = weight_type
        self.missing = missing
        self.prior = prior
        self.resolution = resolution
        self.icomp_scale = icomp_scale
        self.n_init = n_init
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state
        self.n_jobs = n_jobs

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing == "em" or self.formula is not None
        tags.target_tags.required = not self._labels_in_x()
        return tags

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit every candidate to the rows of `X`, and keep the best.

        The labels are `y` or, without it, the left side of the formula.
        """
        shared = (self.prior, self.n_init, self.tol, self.max_iter, self.icomp_scale)
        options = Options(False, *shared, seed_of(self.random_state))
        if self.formula is None:
            data = array_data(self, X, sample_weight)
        else:
            role = "classes" if self._labels_in_x() else "mixture"
            data = formula_data(self, X, sample_weight, role=role)
        sample = Labelled.of(data, self._labels(X, y, data.design.n_rows).iloc[data.design.rows])
        plan = Plan.of(sample, self.n_components, self.families, self.method)
        settings = {name: getattr(self, name) for name in ("class_prior", "unlabelled")}
        call = f"{self._call(data, options)}\nsel = fit.selection_"
        self.selection_ = DiscriminantSelection(
            data, sample, plan, options, self.criterion, None, self.n_jobs, call, settings
        )
        rule = self.selection_.best_rule()
        if not rule.mixture.converged and self.max_iter > 0:
            message = f"EM has not converged in {self.max_iter} iterations. Raise max_iter."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self._adopt(rule, data, sample, options)

    @classmethod
    def from_rule(
        cls,
        rule: Rule,
        data: ModelData,
        sample: Labelled,
        options: Options,
        settings: dict[str, Any],
    ) -> Self:
        """Return the fitted estimator of one candidate, with parameters that fix its structure."""
        structure: tuple[Any, Any] = (1, rule.families[0])
        if not rule.joint:
            labels, own = sample.classes.tolist(), (rule.sizes.tolist(), rule.families)
            structure = (
                dict(zip(labels, own[0], strict=True)),
                dict(zip(labels, own[1], strict=True)),
            )
        given = {**data.settings, **vars(options), "random_state": options.seed, **settings}
        model = cls(*structure, **{k: v for k, v in given.items() if k not in _NOT_PARAMETERS})
        model.n_features_in_ = len(data.design.response_names)
        return model._adopt(rule, data, sample, options)

    def _adopt(self, rule: Rule, data: ModelData, sample: Labelled, options: Options) -> Self:
        mixture = rule.mixture
        self.rule_, self.data_, self.sample_, self.options_ = rule, data, sample, options
        self.classes_, self.component_classes_ = sample.classes, sample.classes[rule.owners]
        self.model_ = summaries.model_name(rule)
        self.families_, self.n_components_ = list(rule.families), rule.sizes
        self.weights_, self.means_ = mixture.shares, mixture.means
        self.covariances_ = mixture.parameters.covariances
        self.loglik_, self.n_params_ = mixture.loglik, mixture.n_params
        self.criteria_ = mixture.criteria
        self.n_iter_, self.converged_ = max(mixture.n_iter, 1), mixture.converged
        codes, free = sample.codes.copy(), np.flatnonzero(sample.codes < 0)
        codes[free] = rule.probabilities(sample.table.take(free)).argmax(axis=1)
        self.transduction_ = sample.classes[codes]
        self._deciding()  # a wrong class_prior is refused now, not at the first prediction
        return self

    @property
    def class_prior_(self) -> np.ndarray:
        """The classes' weights in predictions."""
        return self._deciding().shares

    @property
    def error_(self) -> float:
        """The share of the labelled rows that are misclassified."""
        return float(error_rate(tally(self._deciding(), self.sample_)[0]))

    def predict(self, X: Any) -> Any:
        """Return each row's likeliest class.

        A model with a formula keeps a DataFrame's index, in this and the other predictions. A
        row that lacks a value is kept too, as missing, unless `missing="em"` can use it.
        """
        shares = self._probabilities(X)
        labels, unknown = self.classes_[shares.argmax(axis=1)], np.isnan(shares[:, 0])
        if unknown.any():
            labels = np.where(unknown, None, labels)  # type: ignore[call-overload]
        return pd.Series(labels, as_frame(X).index, name="class") if self._keeps(X) else labels

    def predict_proba(self, X: Any) -> Any:
        """Return each row's probability of each class, in the order of `classes_`."""
        shares = self._probabilities(X)
        return pd.DataFrame(shares, as_frame(X).index, self.classes_) if self._keeps(X) else shares

    def score_samples(self, X: Any) -> Any:
        """Return each row's log density over all classes: low for a row unlike any of them."""
        table, unusable = self._table(X)
        density = np.where(unusable, np.nan, self._deciding().mixture.posterior(table)[1])
        keeps = self._keeps(X)
        return pd.Series(density, as_frame(X).index, name="log_density") if keeps else density

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the accuracy on the rows that have a label and can be classified."""
        counts = self.confusion(X, y, sample_weight).to_numpy()
        return float(np.trace(counts) / counts.sum())

    def confusion(self, X: Any = None, y: Any = None, sample_weight: Any = None) -> pd.DataFrame:
        """Return the rows of `X`, or of the fit, counted by class and prediction.

        A class that the fit did not see gets a row, after the others.
        """
        if X is None:
            return confusion_table(tally(self._deciding(), self.sample_)[0], self.classes_)
        shares = self._probabilities(X)
        labels = self._labels(X, y, len(shares))
        usable = labels.notna().to_numpy() & ~np.isnan(shares[:, 0])
        if not usable.any():
            raise ValueError("No row has both a label and the values to classify it.")
        seen, labels = pd.Index(self.classes_), labels[usable]
        every = seen.append(pd.Index(labels[~labels.isin(seen)].unique()))
        cells = every.get_indexer(labels) * len(seen) + shares[usable].argmax(axis=1)
        weights = None if sample_weight is None else np.asarray(sample_weight, float)[usable]
        counts = np.bincount(cells, weights, len(every) * len(seen)).reshape(len(every), -1)
        return confusion_table(counts, self.classes_, every)

    def cross_validate(
        self, n_folds: int = 10, *, random_state: Any = 0, n_jobs: int | None = -1
    ) -> CrossValidation:
        """Return the errors on held-out rows, from stratified folds.

        Each fold repeats `fit`, so a structure that this estimator selects is selected afresh.
        """
        check_is_fitted(self)
        sample = self.sample_
        plan = Plan.of(sample, self.n_components, self.families, self.method)
        shares = None if self.class_prior is None else self.class_prior_
        refit = partial(_refit, plan, self.options_, criterion_name(self.criterion), shares)
        (result,) = held_out(sample, refit, n_folds, seed_of(random_state), n_jobs)
        if isinstance(result, str):
            raise ValueError(f"A fold has no fit ({result}). Use more folds or a simpler model.")
        method = "Each fold selects its own model."
        if plan.is_fixed:
            method = "Each fold refits this structure, so the error leaves out that of choosing it."
        return CrossValidation(*result, self.classes_, method)

    def project(self, means_weight: float = 1.0) -> Projection:
        """Return the directions that best separate the components, as `MixtureModel.project`."""
        rule = self._deciding()
        groups = class_groups(rule, self.sample_)
        return Projection(self.rule_.mixture, self.data_, means_weight, groups)

    def summary(self) -> Summary:
        """Return the model, its data, its fit statistics, its errors and its classes."""
        blocks = summaries.blocks(self._deciding(), self.data_, self.sample_)
        return Summary(summaries.title(self.rule_), self._describe(), *blocks)

    def tidy(self) -> pd.DataFrame:
        """Return a row for each component: its class, weight, means and standard deviations."""
        check_is_fitted(self)
        return summaries.class_components(self.rule_, self.data_, self.classes_)

    def glance(self) -> pd.DataFrame:
        """Return one row of fit statistics."""
        return summaries.statistics(self._deciding(), self.sample_)

    def augment(self, data: Any = None) -> pd.DataFrame:
        """Return `data` with each row's likeliest class, its uncertainty and the probabilities.

        The new columns start with a dot. Without `data`, the modelled variables of the rows used.
        """
        if data is None:
            shares, design = self._deciding().probabilities(self.sample_.table), self.data_.design
            frame = pd.DataFrame(design.response, design.index, design.response_names)
        else:
            shares = self._probabilities(data)
            frame = data if isinstance(data, pd.DataFrame) else as_frame(data)
        codes = np.where(np.isnan(shares[:, 0]), -1, shares.argmax(axis=1))
        added = {
            ".class": pd.Categorical.from_codes(codes, pd.Index(self.classes_)),
            ".uncertainty": 1 - shares.max(axis=1),
            **{f".probability_{c}": own for c, own in zip(self.classes_, shares.T, strict=True)},
        }
        return frame.assign(**added)

    def plot(self, variables: Any = None, ax: Any = None) -> Any:
        """Plot the classes, with the misclassified rows ringed, and return the figure.

        One or two `variables` are shown as they are, two with the regions in which each class is
        likeliest given those two. More are shown by their discriminant projection.
        """
        rule = self._deciding()
        if variables is None and self.means_.shape[1] > 2:
            return self.project(0.5).plot(ax=ax)
        return plot_regions(rule, self.data_, self.sample_, variables, ax)

    def sections(self, heading: str = "The classifier") -> list[Section]:
        """Return the classifier's sections of a report."""
        blocks = summaries.blocks(self._deciding(), self.data_, self.sample_)
        view = " in their discriminant projection" * (self.means_.shape[1] > 2)
        picture = Picture(self.plot(), f"The classes{view}. A ring marks a misclassified row.")
        return [Section(heading, summaries.title(self.rule_) + ".", *blocks, picture)]

    def report(self, path: str | os.PathLike[str], include: Iterable[Any] = ()) -> Path:
        """Write the classifier, and any further results to `include`, as one HTML page."""
        check_is_fitted(self)

        def sections() -> list[Section]:
            return [Section("Data", self._describe()), *self.sections(), *included(include)]

        call = self._call(self.data_, self.options_)
        return write_page(path, summaries.title(self.rule_), sections, call=call)

    def _call(self, data: ModelData, options: Options) -> str:
        arguments = "data" if self._labels_in_x() else "X, y"
        return f"import mssr_stats as ms\n\nfit = {fit_call(self, data, options.seed, arguments)}"

    def _describe(self) -> list[str]:
        given = ["Predictions use the class weights given."] * (self.class_prior is not None)
        used = self.data_.describe() + self.options_.describe()
        return used + describe_labels(self.sample_) + given

    def _deciding(self) -> Rule:
        """Return the rule under `class_prior`, which may be set after the fit."""
        check_is_fitted(self)
        if (given := self.class_prior) is None:
            return self.rule_
        if isinstance(given, Mapping | pd.Series):
            given = [given.get(label, np.nan) for label in self.classes_]
        shares = np.asarray(given, float)
        if shares.shape != self.classes_.shape or not np.all(np.isfinite(shares) & (shares > 0)):
            raise ValueError(
                f"class_prior is {self.class_prior!r}. Give a positive number for each class: "
                f"{listing(self.classes_)}."
            )
        return self.rule_.with_shares(shares / shares.sum())

    def _labels_in_x(self) -> bool:
        return isinstance(self.formula, str) and bool(syntax.sides(self.formula)[0])

    def _labels(self, X: Any, y: Any, n_rows: int) -> pd.Series:
        if y is None and not self._labels_in_x():
            raise ValueError(
                "MixtureClassifier requires y to be passed, but the target y is None. Give the "
                'labels as y, or in a formula such as "class ~ a + b".'
            )
        if y is None:
            y = formula_labels(str(self.formula), X)
        elif isinstance(y, list | tuple | pd.Series) and pd.isna(np.array(y, object)).any():
            y = np.array(y, object)  # or NumPy would turn NaN into a word, and integers into floats
        labels = read_labels(column_or_1d(np.asarray(y), warn=True), self.unlabelled)
        if len(labels) != n_rows:
            raise ValueError(
                f"There are {len(labels):,} labels for {n_rows:,} rows. Give one each."
            )
        return labels

    def _keeps(self, X: Any) -> bool:
        return self.formula is not None and not is_array(X)

    def _table(self, X: Any) -> tuple[Table, np.ndarray]:
        """Return new rows, and which of them lack too much to be classified."""
        check_is_fitted(self)
        table = array_table(self, X, False) if self.formula is None else self.data_.new_table(X)
        gaps = np.isnan(table.response)
        return table, gaps.all(axis=1) if self.missing == "em" else gaps.any(axis=1)

    def _probabilities(self, X: Any) -> np.ndarray:
        table, unusable = self._table(X)
        shares = self._deciding().probabilities(table)
        shares[unusable] = np.nan
        return shares


def _refit(
    plan: Plan, options: Options, criterion: str, shares: np.ndarray | None, sample: Labelled
) -> list[Rule | str]:
    rule = min(fit_candidates(sample, plan, options).rules, key=partial(rank, criterion=criterion))
    return [rule if isinstance(rule, str) or shares is None else rule.with_shares(shares)]
