"""`select_discriminant`: fit classifiers of every structure, and score them."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd

from mssr_stats.criteria import CRITERIA, criterion_name
from mssr_stats.mixture.data import ModelData, model_data
from mssr_stats.mixture.discriminant.candidates import PER_CLASS, Candidates, Plan, fit_candidates
from mssr_stats.mixture.discriminant.error_rates import error_rate, held_out
from mssr_stats.mixture.discriminant.joint import fit_joint
from mssr_stats.mixture.discriminant.labels import Labelled, describe_labels, read_labels
from mssr_stats.mixture.discriminant.rule import Rule
from mssr_stats.mixture.families import count_parameters
from mssr_stats.mixture.options import Options, seed_of
from mssr_stats.mixture.reproduce import literal, weights_argument
from mssr_stats.mixture.select import candidate_table
from mssr_stats.report import Section, Table
from mssr_stats.selection import Selection

if TYPE_CHECKING:
    from mssr_stats.mixture.discriminant.classifier import MixtureClassifier

CV_ERROR = "CV_ERROR"
SIZES = (1, 2, 3, 4, 5)


class DiscriminantSelection(Selection["MixtureClassifier"]):
    """The `Selection` that `select_discriminant` returns. Its one key is `model`.

    A model is a family's code, for one Gaussian a class, or "per class 1" and so on, where each
    class has the mixture that a criterion chooses on the class's own rows.

    Attributes:
        data: The rows and columns used.
        sample: Their labels.
        options: The settings that the candidates share.
        candidates: The fits, as plain arrays.
    """

    def __init__(
        self,
        data: ModelData,
        sample: Labelled,
        plan: Plan,
        options: Options,
        criterion: str = "SBC",
        cv: int | None = None,
        n_jobs: int | None = -1,
        call: str = "",
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        criteria = CRITERIA + (CV_ERROR,) * (cv is not None)
        criterion = criterion_name(criterion, criteria)
        self.data, self.sample, self.options = data, sample, options
        self.candidates = found = fit_candidates(sample, plan, options, n_jobs)
        table = _table(found, sample)
        if cv is not None:
            sound = (table["status"] == "ok").to_numpy()
            rules = cast(list[Rule], [found.rules[at] for at in np.flatnonzero(sound)])
            folds = held_out(sample, partial(_refit, rules, options), cv, options.seed, n_jobs)
            errors = np.full(len(table), np.nan)
            errors[sound] = [
                np.nan if isinstance(f, str) else error_rate(f[0].sum(0)) for f in folds
            ]
            table.insert(len(table.columns) - 1, CV_ERROR, errors)
        super().__init__(
            table,
            partial(_model, found.rules, data, sample, options, dict(settings or {})),
            keys=("model",),
            criteria=criteria,
            criterion=criterion,
            title=f"Discriminant analysis: {data.design.formula}",
            description=data.describe() + options.describe() + describe_labels(sample),
            notes=data.design.notes + _edge_notes(found, plan, sample, criterion),
            call=call,
            errors=criteria[len(CRITERIA) :],
            details=_details,
        )

    def per_class(self, criterion: str | None = None) -> "MixtureClassifier":
        """Return the classifier made of every class's winner by a criterion, as MclustDA's is."""
        if not self.candidates.per_class:
            raise ValueError('No class has a mixture of its own here. Use method="per_class".')
        return self[self.candidates.per_class[criterion_name(criterion or self.criterion)]]

    @property
    def structures(self) -> pd.DataFrame:
        """Each class's family and number of components, in each of the "per class" models."""
        columns = {
            name: [f"{f} {k}" for f, k in zip(rule.families, rule.sizes, strict=True)]
            for name, rule in zip(self.candidates.names, self.candidates.rules, strict=True)
            if isinstance(rule, Rule) and not rule.joint
        }
        return pd.DataFrame(columns, pd.Index(self.sample.classes, name="class"))

    @property
    def class_table(self) -> pd.DataFrame:
        """A row for each class, family and number of components, scored on the class's rows."""
        grids = zip(self.sample.classes, self.candidates.grids, strict=False)
        tables = [grid.assign(**{"class": label})[["class", *grid]] for label, grid in grids]
        return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()

    def best_rule(self) -> Rule:
        """Return the winner as plain arrays."""
        return cast(Rule, self.candidates.rules[self._winner(None)])

    def _verdict(self) -> list[Any]:
        blocks, structures = super()._verdict(), self.structures
        if not all(name.startswith(PER_CLASS) for name in self.candidates.names):
            blocks.append("A family's code stands for one Gaussian a class, tied by that family.")
        if len(structures.T):
            blocks.append(Table(structures, "Each class's own family and number of components"))
        return blocks


def select_discriminant(
    formula: str,
    data: Any,
    n_components: int | Iterable[int] | Mapping[Any, Any] | str = SIZES,
    families: str | Iterable[str] | Mapping[Any, Any] | None = None,
    criterion: str = "SBC",
    *,
    method: str = "auto",
    cv: int | None = None,
    unlabelled: Any = None,
    weights: Any = None,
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
) -> DiscriminantSelection:
    """Fit Gaussian classifiers of every structure, and score them by six criteria.

    The likelihood is that of the rows and their labels. A row without a label counts by its
    mixture density, which makes the fit semi-supervised:

        loglik = sum_labelled log(p_y f_y(x)) + sum_others log sum_c p_c f_c(x)

    Args:
        formula: Such as `species ~ length + log(mass)`, or `species ~ .`.
        data: A DataFrame.
        cv: A number of folds adds the criterion CV_ERROR, each candidate's held-out error rate.
        weights: A column name or an array of row weights.

    The other arguments are those of `MixtureClassifier`.

    >>> import mssr_stats as ms
    >>> sel = ms.select_discriminant("Species ~ .", ms.datasets.load("iris"))
    >>> sel.best().model_, round(sel.best().error_, 2)
    ('VEV', 0.02)
    """
    options = Options(False, prior, n_init, tol, max_iter, icomp_scale, seed_of(random_state))
    reading = {"weight_type": weight_type, "missing": missing, "resolution": resolution}
    used = model_data(formula, data, role="classes", weights=weights, **reading)  # type: ignore[arg-type]
    sample = Labelled.of(used, read_labels(used.design.labels, unlabelled))
    plan = Plan.of(sample, n_components, families, method)
    given = {
        **{"n_components": n_components, "families": families, "criterion": criterion},
        **{"method": method, "cv": cv, "unlabelled": unlabelled, **reading, "prior": prior},
        **{"icomp_scale": icomp_scale, "n_init": n_init, "tol": tol, "max_iter": max_iter},
    }
    call = _call(formula, given, used, options.seed)
    settings = {"unlabelled": unlabelled}
    return DiscriminantSelection(used, sample, plan, options, criterion, cv, n_jobs, call, settings)


def _table(found: Candidates, sample: Labelled) -> pd.DataFrame:
    n_classes, d = len(sample.classes), len(sample.table.steps)
    keys, n_params = [], []
    for name, rule in zip(found.names, found.rules, strict=True):
        keys.append((name, len(rule.owners) if isinstance(rule, Rule) else n_classes))
        if isinstance(rule, Rule):
            n_params.append(rule.mixture.n_params)
        else:  # with no fit, the least that it could have
            simplest = "VII" if name.startswith(PER_CLASS) else name
            n_params.append(count_parameters(simplest, n_classes, d))
    mixtures = [rule if isinstance(rule, str) else rule.mixture for rule in found.rules]
    return candidate_table(keys, n_params, mixtures).rename(columns={"family": "model"})


def _refit(rules: list[Rule], options: Options, sample: Labelled) -> list[Rule | str]:
    """Fit the same structures to other rows. The joint ones come first."""
    joint = [rule.families[0] for rule in rules if rule.joint]
    own = [Plan.fixed(rule) for rule in rules if not rule.joint]
    fits = fit_joint(sample, joint, options) if joint else []
    return fits + [fit_candidates(sample, plan, options).rules[0] for plan in own]


def _edge_notes(found: Candidates, plan: Plan, sample: Labelled, criterion: str) -> list[str]:
    name = found.per_class.get(criterion)
    rule = None if name is None else found.rules[found.names.index(name)]
    if not isinstance(rule, Rule):
        return []
    ends = zip(sample.classes, rule.sizes, plan.sizes, strict=True)
    names = [str(label) for label, k, tried in ends if len(tried) > 1 and k == max(tried)]
    return [
        f"In {name}, the number of components is the largest tried for {', '.join(names)}. "
        "A wider range may change it."
    ] * bool(names)


def _model(
    rules: list[Any],
    data: ModelData,
    sample: Labelled,
    options: Options,
    settings: dict[str, Any],
    position: int,
) -> "MixtureClassifier":
    from mssr_stats.mixture.discriminant.classifier import (
        MixtureClassifier,  # scikit-learn loads only when a model is asked for
    )

    return MixtureClassifier.from_rule(rules[position], data, sample, options, settings)


def _details(model: "MixtureClassifier") -> list[Section]:
    return model.sections("The winning classifier")


def _call(formula: str, given: dict[str, Any], data: ModelData, seed: int) -> str:
    """Return the call, with the seed and whatever is not a default."""
    defaults = {"n_components": SIZES, "criterion": "SBC", "families": None}
    defaults |= select_discriminant.__kwdefaults__ or {}
    words = [repr(formula), "data"]
    for name, value in given.items():
        value = literal(data.settings.get(name, value))
        words += [f"{name}={value!r}"] * (value != literal(defaults[name]))
    words += [*weights_argument(data), f"random_state={seed}"]
    return f"import mssr_stats as ms\n\nsel = ms.select_discriminant({', '.join(words)})"
