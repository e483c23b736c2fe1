"""`MixtureClassifier`: discriminant analysis as a scikit-learn classifier."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted, column_or_1d

from mssr_stats.arguments import seed_of
from mssr_stats.criteria import criterion_name
from mssr_stats.formula import syntax
from mssr_stats.formula.columns import listing
from mssr_stats.formula.in_memory import as_floats, as_frame, settled
from mssr_stats.mixture.data import ModelData
from mssr_stats.mixture.discriminant import summaries
from mssr_stats.mixture.discriminant.candidates import SIZES, Candidates, Plan, fit_candidates, rank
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
from mssr_stats.mixture.discriminant.selection import DiscriminantSelection
from mssr_stats.mixture.estimator import WITHOUT_ROWS, MixtureEstimator
from mssr_stats.mixture.options import Options, takes_options
from mssr_stats.mixture.reproduce import fit_call
from mssr_stats.mixture.views.profiles import plot_profiles
from mssr_stats.mixture.views.projection import Projection
from mssr_stats.report import Picture, Section, Summary

NOT_OFFERED: tuple[str, ...] = ("mixing", "noise", "distribution", "shared", "factors")
"""The options of a mixture that a classifier lacks."""


class MixtureClassifier(ClassifierMixin, MixtureEstimator):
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
        weights: With a formula, the column that holds the row weights.
        n_jobs: The number of cores; -1 is all. The result does not depend on it.
        **options: The fields of `Options`, such as `missing="em"` or `prior=True`.

    Attributes:
        classes_: The labels, sorted.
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
        selection_: After `fit`, all the candidates. `save` leaves them out, with the rows.

    >>> x = np.array([[0.1], [0.9], [-1.2], [0.3], [7.2], [9.1], [8.4], [7.9]])
    >>> model = MixtureClassifier(1).fit(x, ["a", "a", "a", None, "b", "b", None, None])
    >>> model.predict([[1.0], [6.0]]).tolist()
    ['a', 'b']
    """

    n_components: Any
    families: Any
    criterion: str
    method: str
    class_prior: Any
    unlabelled: Any
    _OBJECTS = (*MixtureEstimator._OBJECTS, "rule_", "sample_", "selection_")
    _CACHED = (*MixtureEstimator._CACHED, "transduction_")

    @takes_options(without=NOT_OFFERED)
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
        n_jobs: int | None = -1,
        **options: Any,
    ) -> None:
        self._keep(locals())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = not self._labels_in_x()
        return tags

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit every candidate to the rows of `X`, and keep the best.

        The labels are `y` or, without it, the left side of the formula.
        """
        criterion = criterion_name(self.criterion)
        data, options = self._read(
            X, sample_weight, "classes" if self._labels_in_x() else "mixture"
        )
        sample = Labelled.of(data, self._labels(X, y, data.design.n_rows))
        plan = Plan.of(sample, self.n_components, self.families, self.method, options.shape)
        found = fit_candidates(sample, plan, options, self.n_jobs)
        call = f"{self._call(data, options)}\nsel = fit.selection_"
        self.selection_ = self._selection(found, data, sample, options, criterion, call)
        self._adopt_rule(self.selection_.best_rule(), data, sample, options)
        self._warn_unless_converged()
        return self

    def from_rule(self, rule: Rule, data: ModelData, sample: Labelled, options: Options) -> Self:
        """Return a new, fitted estimator whose parameters fix the structure of one candidate."""
        structure: list[Any] = [1, rule.families[0]]
        options = replace(options, shape=rule.mixture.shape)
        if not rule.joint:
            labels, own = sample.classes.tolist(), (rule.sizes.tolist(), rule.families)
            structure = [dict(zip(labels, values, strict=True)) for values in own]
        model = type(self)(
            *structure,
            formula=data.design.formula,
            weights=data.design.weight_column,
            class_prior=self.class_prior,
            unlabelled=self.unlabelled,
            **{name: value for name, value in vars(options).items() if name not in NOT_OFFERED},
        )
        model.n_features_in_ = len(data.design.response_names)
        return model._adopt_rule(rule, data, sample, options)

    def with_data(self, data: Any, sample_weight: Any = None, y: Any = None) -> Self:
        """Return a copy of a loaded classifier that holds its training rows again.

        Methods that take `data=` call this. Call it yourself to give labels `y`, or weights, that
        were not a column. Any other table than that of the fit is refused.
        """
        model = super().with_data(data, sample_weight)
        model.sample_ = Labelled.of(model.data_, self._labels(data, y, len(as_frame(data))))
        if model.sample_.classes.tolist() != self.classes_.tolist():
            raise ValueError(f"These are not the labels of the fit: {listing(self.classes_)}.")
        return model

    @property
    def class_prior_(self) -> np.ndarray:
        """The classes' weights in predictions."""
        return self._deciding().shares

    @property
    def error_(self) -> float:
        """The share of the labelled rows that are misclassified."""
        return float(error_rate(self.confusion().to_numpy()))

    @cached_property
    def transduction_(self) -> np.ndarray:
        """Each used row's label, or its likeliest class if it has none."""
        sample = self._with_rows(None, "transduction_", "Use predict(data).").sample_
        codes, free = sample.codes.copy(), np.flatnonzero(sample.codes < 0)
        codes[free] = self.rule_.probabilities(sample.table.take(free)).argmax(axis=1)
        return sample.classes[codes]

    @property
    def call(self) -> str:
        """The code that repeats the fit."""
        return self._call(self.data_, self.options_)

    def predict(self, X: Any) -> Any:
        """Return each row's likeliest class.

        A model with a formula keeps a DataFrame's index, in this and the other predictions. A
        row that lacks a value is kept too, as missing, unless `missing="em"` can use it.
        """
        shares = self._probabilities(X)
        labels, unknown = self.classes_[shares.argmax(axis=1)], np.isnan(shares[:, 0])
        if unknown.any():
            labels = np.where(unknown, None, labels)  # type: ignore[call-overload]
        return self._like(X, labels, "class")

    def predict_proba(self, X: Any) -> Any:
        """Return each row's probability of each class, in the order of `classes_`."""
        return self._like(X, self._probabilities(X), self.classes_)

    def score_samples(self, X: Any) -> Any:
        """Return each row's log density over all classes: low for a row unlike any of them."""
        table = self._table(X)
        density = self._deciding().mixture.posterior(table)[1]
        return self._like(X, np.where(self.data_.unusable(table), np.nan, density), "log_density")

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the accuracy on the rows that have a label and can be classified."""
        counts = self.confusion(X, y, sample_weight).to_numpy()
        return float(np.trace(counts) / counts.sum())

    def confusion(self, X: Any = None, y: Any = None, sample_weight: Any = None) -> pd.DataFrame:
        """Return the rows of `X`, or of the fit, counted by class and prediction.

        A class that the fit did not see gets a row, after the others.
        """
        if X is None:
            sample = self._with_rows(None, "This count", "Use confusion(data).").sample_
            return confusion_table(tally(self._deciding(), sample)[0], self.classes_)
        shares = self._probabilities(X)
        labels = self._labels(X, y, len(shares))
        usable = labels.notna().to_numpy() & ~np.isnan(shares[:, 0])
        if not usable.any():
            raise ValueError("No row has both a label and the values to classify it.")
        seen, labels = pd.Index(self.classes_), labels[usable]
        every = seen.append(pd.Index(labels[~labels.isin(seen)].unique()))
        cells = every.get_indexer(labels) * len(seen) + shares[usable].argmax(axis=1)
        weights = None if sample_weight is None else as_floats(sample_weight)[usable]
        counts = np.bincount(cells, weights, len(every) * len(seen)).reshape(len(every), -1)
        return confusion_table(counts, self.classes_, every)

    def cross_validate(
        self, n_folds: int = 10, *, random_state: Any = 0, n_jobs: int | None = -1, data: Any = None
    ) -> CrossValidation:
        """Return the errors on held-out rows, from stratified folds.

        Each fold repeats `fit`, so a structure that this estimator selects is selected afresh.
        """
        sample = self._with_rows(data, "Cross-validation").sample_
        plan = Plan.of(sample, self.n_components, self.families, self.method, self.options_.shape)
        shares = None if self.class_prior is None else self.class_prior_
        refit = partial(_refit, plan, self.options_, criterion_name(self.criterion), shares)
        (result,) = held_out(sample, refit, n_folds, seed_of(random_state), n_jobs)
        if isinstance(result, str):
            raise ValueError(f"A fold has no fit ({result}). Use more folds or a simpler model.")
        method = "Each fold selects its own model."
        if plan.is_fixed:
            method = "Each fold refits this structure, so the error leaves out that of choosing it."
        return CrossValidation(*result, self.classes_, method)

    def project(self, means_weight: float = 1.0, *, data: Any = None) -> Projection:
        """Return the directions that best separate the components, as `MixtureModel.project`."""
        model = self._with_rows(data, "The projection")
        groups = class_groups(self._deciding(), model.sample_)
        return Projection(self.mixture_, model.data_, means_weight, groups)

    def summary(self, *, data: Any = None) -> Summary:
        """Return the model, its data, its fit statistics, its errors and its classes."""
        model = self._given(data)
        return Summary(self._heading(), model._describe(), *model._blocks())

    def tidy(self) -> pd.DataFrame:
        """Return a row for each component: its class, weight, means and standard deviations."""
        check_is_fitted(self)
        return summaries.class_components(self.rule_, self.data_, self.classes_)

    def glance(self, *, data: Any = None) -> pd.DataFrame:
        """Return one row of fit statistics. Without its rows, a loaded model's errors are NaN."""
        model = self._given(data)
        return summaries.statistics(self._deciding(), model.data_, model.sample_)

    def augment(self, data: Any = None) -> pd.DataFrame:
        """Return `data` with each row's likeliest class, its uncertainty and the probabilities.

        The new columns start with a dot. Without `data`, the modelled variables of the rows used.
        """
        if data is None:
            used = self._with_rows(None, "augment()").data_
            frame, shares = used.frame(), self._deciding().probabilities(used.table)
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

    def plot(self, variables: Any = None, ax: Any = None, *, data: Any = None) -> Any:
        """Plot the classes, with the misclassified rows ringed, and return the figure.

        One or two `variables` are shown as they are, two with the regions in which each class is
        likeliest given those two. More are shown by their discriminant projection. A model
        without numeric variables shows its classes' profiles.
        """
        model = self._with_rows(data, "A plot")
        if not self.means_.shape[1]:
            names = [str(self.classes_[owner]) for owner in self._deciding().owners]
            return plot_profiles(self.mixture_, self.data_, variables, ax, names)
        if variables is None and self.means_.shape[1] > 2:
            return model.project(0.5).plot(ax=ax)
        return plot_regions(self._deciding(), model.data_, model.sample_, variables, ax)

    def pictures(self) -> list[Picture]:
        """Return the plot that a report shows."""
        if not self.means_.shape[1]:
            return [Picture(self.plot(), "What each class looks like.")]
        view = " in their discriminant projection" * (self.means_.shape[1] > 2)
        return [Picture(self.plot(), f"The classes{view}. A ring marks a misclassified row.")]

    def sections(self, heading: str = "The classifier", *, data: Any = None) -> list[Section]:
        """Return the classifier's sections of a report."""
        model = self._given(data)
        shown = model.pictures() if model.data_.has_rows else []
        return [Section(heading, self._heading() + ".", *model._blocks(), *shown)]

    def _heading(self) -> str:
        return summaries.title(self._deciding())

    def _blocks(self) -> list[Any]:
        note = WITHOUT_ROWS.format("its errors and plot") * (not self.data_.has_rows)
        return [*summaries.blocks(self._deciding(), self.data_, self.sample_), note]

    def _selection(self, *arguments: Any) -> DiscriminantSelection:
        template = MixtureClassifier(class_prior=self.class_prior, unlabelled=self.unlabelled)
        return DiscriminantSelection(template, *arguments)

    def _adopt_rule(self, rule: Rule, data: ModelData, sample: Labelled, options: Options) -> Self:
        self._adopt(rule.mixture, data, options)
        self.rule_, self.sample_, self.model_ = rule, sample, summaries.model_name(rule)
        self.classes_, self.component_classes_ = sample.classes, sample.classes[rule.owners]
        self.families_, self.n_components_ = list(rule.families), rule.sizes
        self.weights_, self.n_iter_ = rule.mixture.shares, max(rule.mixture.n_iter, 1)
        self._deciding()  # a wrong class_prior is refused now, not at the first prediction
        return self

    def _fit_state(self, rows: bool) -> dict[str, Any]:
        codes = self.sample_.codes if rows else np.arange(0)
        state = {"rule": self.rule_.to_state(), "classes": self.classes_, "codes": codes}
        if rows and (selection := vars(self).get("selection_")):
            named = {"criterion": selection.criterion, "call": selection.call}
            state["selection"] = named | {"candidates": selection.candidates.to_state()}
        return state

    def _restore_fit(self, state: dict[str, Any], data: ModelData, options: Options) -> None:
        fitted = (data, Labelled(data.table, state["codes"], state["classes"]), options)
        self._adopt_rule(Rule.from_state(state["rule"]), *fitted)
        if kept := state.get("selection"):
            found = Candidates.from_state(kept["candidates"])
            self.selection_ = self._selection(found, *fitted, kept["criterion"], kept["call"])

    def _call(self, data: ModelData, options: Options) -> str:
        arguments = "data" if self._labels_in_x() else "X, y"
        return f"import mssr_stats as ms\n\nfit = {fit_call(self, data, options.seed, arguments)}"

    def _describe(self) -> list[str]:
        given = ["Predictions use the class weights given."] * (self.class_prior is not None)
        return super()._describe() + describe_labels(self.sample_) + given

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
        y = settled(y)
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

    def _probabilities(self, X: Any) -> np.ndarray:
        table = self._table(X)
        shares = self._deciding().probabilities(table)
        shares[self.data_.unusable(table)] = np.nan
        return shares


def _refit(
    plan: Plan, options: Options, criterion: str, shares: np.ndarray | None, sample: Labelled
) -> list[Rule | str]:
    rule = min(fit_candidates(sample, plan, options).rules, key=partial(rank, criterion=criterion))
    return [rule if isinstance(rule, str) or shares is None else rule.with_shares(shares)]
