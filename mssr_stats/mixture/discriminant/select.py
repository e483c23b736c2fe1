"""`select_discriminant`: fit classifiers of every structure, and score them."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np

from mssr_stats.criteria import CRITERIA, criterion_name
from mssr_stats.mixture.data import model_data
from mssr_stats.mixture.discriminant.candidates import SIZES, Plan, fit_candidates
from mssr_stats.mixture.discriminant.classifier import NOT_OFFERED, MixtureClassifier
from mssr_stats.mixture.discriminant.error_rates import error_rate, held_out
from mssr_stats.mixture.discriminant.joint import fit_joint
from mssr_stats.mixture.discriminant.labels import Labelled, formula_labels, read_labels
from mssr_stats.mixture.discriminant.rule import Rule
from mssr_stats.mixture.discriminant.selection import CV_ERROR, DiscriminantSelection
from mssr_stats.mixture.options import Options, takes_options
from mssr_stats.mixture.reproduce import selection_call
from mssr_stats.mixture.shape_grid import shape_names


@takes_options(without=(*NOT_OFFERED, "shape"))
def select_discriminant(
    formula: str,
    data: Any,
    n_components: int | Iterable[int] | Mapping[Any, Any] | str = SIZES,
    families: str | Iterable[str] | Mapping[Any, Any] | None = None,
    criterion: str = "SBC",
    *,
    method: str = "auto",
    shapes: str | Iterable[str] | None = None,
    cv: int | None = None,
    unlabelled: Any = None,
    weights: Any = None,
    n_jobs: int | None = -1,
    **options: Any,
) -> DiscriminantSelection:
    """Fit Gaussian classifiers of every structure, and score them by six criteria.

    The likelihood is that of the rows and their labels. A row without a label counts by its
    mixture density, which makes the fit semi-supervised:

        loglik = sum_labelled log(p_y f_y(x)) + sum_others log sum_c p_c f_c(x)

    Args:
        formula: Such as `species ~ length + log(mass)`, or `species ~ .`.
        data: A DataFrame.
        shapes: Any of "gaussian", "t", "power" and "power-t". The last three have one component a
            class, and stand in a model's name, as in "t VVV".
        cv: A number of folds adds the criterion CV_ERROR, each candidate's held-out error rate.
        weights: A column name or an array of row weights.
        **options: The fields of `Options`, such as `missing="em"` or `prior=True`.

    The other arguments are those of `MixtureClassifier`.

    >>> import mssr_stats as ms
    >>> sel = ms.select_discriminant("Species ~ .", ms.datasets.load("iris"))
    >>> sel.best().model_, round(sel.best().error_, 2)
    ('VEV', 0.02)
    """
    criterion = criterion_name(criterion, CRITERIA + (CV_ERROR,) * (cv is not None))
    shared = Options(**options)
    used = model_data(formula, data, shared, weights, role="classes")
    sample = Labelled.of(used, read_labels(formula_labels(formula, data), unlabelled))
    tried = shape_names(shapes)
    plan = Plan.of(sample, n_components, families, method, *tried)
    found = fit_candidates(sample, plan, shared, n_jobs)
    errors = None if cv is None else _held_out_errors(found.rules, sample, shared, cv, n_jobs)
    given = {"n_components": n_components, "families": families, "criterion": criterion}
    given |= {"method": method, "shapes": shapes and tried, "cv": cv, "unlabelled": unlabelled}
    given |= {name: getattr(shared, name) for name in options}
    call = selection_call(select_discriminant, used, **given)
    template = MixtureClassifier(unlabelled=unlabelled)
    return DiscriminantSelection(template, found, used, sample, shared, criterion, call, errors)


def _held_out_errors(
    rules: list[Rule | str], sample: Labelled, options: Options, n_folds: int, n_jobs: int | None
) -> np.ndarray:
    """Return each candidate's cross-validated error rate; NaN if it, or a fold, has no fit."""
    sound = {
        position: rule
        for position, rule in enumerate(rules)
        if isinstance(rule, Rule) and rule.mixture.status == "ok"
    }
    refit = partial(_refit, list(sound.values()), options)
    errors = np.full(len(rules), np.nan)
    errors[list(sound)] = [
        np.nan if isinstance(folds, str) else error_rate(folds[0].sum(axis=0))
        for folds in held_out(sample, refit, n_folds, options.seed, n_jobs)
    ]
    return errors


def _refit(rules: list[Rule], options: Options, sample: Labelled) -> list[Rule | str]:
    """Fit the same structures to other rows. The joint ones come first."""
    fits: list[Rule | str] = []
    for shape, joint in groupby((r for r in rules if r.joint), lambda rule: rule.mixture.shape):
        fits += fit_joint(sample, [r.families[0] for r in joint], replace(options, shape=shape))
    own = [Plan.fixed(rule) for rule in rules if not rule.joint]
    return fits + [fit_candidates(sample, plan, options).rules[0] for plan in own]
