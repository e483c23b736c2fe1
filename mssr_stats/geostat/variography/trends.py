"""Choosing the terms of a trend by the criteria."""

from collections.abc import Callable
from dataclasses import replace
from itertools import combinations

import numpy as np

from mssr_stats.formula import syntax
from mssr_stats.geostat.data.survey import Survey
from mssr_stats.geostat.variography.empirical import EmpiricalVariogram
from mssr_stats.geostat.variography.fitting import LIKELIHOOD_CRITERIA, Search
from mssr_stats.runtime import progress
from mssr_stats.runtime.blas import single_blas
from mssr_stats.selection import Candidate, Selection, candidate_table

ALL_SUBSETS = 5  # up to this many terms every subset is fitted; beyond, the search is stepwise


@single_blas()
def select_trend(
    variogram: EmpiricalVariogram, search: Search, reread: Callable[[str], Survey]
) -> Selection[str]:
    """Return a selection among the formulas that keep some of the trend's terms.

    Each is fitted to the same rows by maximum likelihood, with a covariance of its own from one
    family, on the scale that suits the whole formula. `reread` gives a formula's survey.
    """
    survey, right = variogram.survey, variogram.survey.design.right
    if search.method == "wls" or right is None or not right.terms:
        raise ValueError(
            "select_trend needs a formula with terms to choose among, such as z ~ a + b, and a "
            "likelihood (method='reml' or 'ml')."
        )
    if search.models is None:
        search = replace(search, models="product-sum" if survey.space.time else "Exponential")
    fitter = search.fitters(variogram, np.random.default_rng(variogram.random_state))[0]
    family = search.library(survey)[0]
    whole = fitter.versions(survey.space.dim == 3 and search.anisotropy is not False, family)[-1]
    names = {
        alias: each.name
        if each.expression or each.name != each.columns[0]
        else syntax.quote(each.name)
        for alias, each in right.variables.items()
    }
    terms, left = (
        [term.split(":") for term in right.terms],
        syntax.spell(syntax.sides(survey.formula)[0]),
    )
    tried: dict[tuple[int, ...], Candidate] = {}

    def is_whole(subset: tuple[int, ...]) -> bool:
        """An interaction stays only with the terms that it contains."""
        return all(
            j in subset for i in subset for j, t in enumerate(terms) if set(t) < set(terms[i])
        )

    def score(subset: tuple[int, ...]) -> float:
        if subset not in tried:
            trend = " + ".join(":".join(names[alias] for alias in terms[i]) for i in subset) or "1"
            other = reread(f"{left} ~ {trend}")
            scale = fitter.scale.with_drift(other.drift, other.terms)
            outcome = replace(fitter, scale=scale, method="ml").fit(
                whole.family, whole.optimum, True
            )
            tried[subset] = replace(outcome.candidate, key=(trend,))
        row = candidate_table([tried[subset]], ["trend"], LIKELIHOOD_CRITERIA)
        return float(row[search.criterion].fillna(np.inf).iloc[0])

    everything = current = tuple(range(len(terms)))
    if len(terms) <= ALL_SUBSETS:
        subsets = [
            each for size in range(len(terms) + 1) for each in combinations(everything, size)
        ]
        min(progress(list(filter(is_whole, subsets)), "Trends"), key=score)
    while len(terms) > ALL_SUBSETS:
        steps = filter(is_whole, (tuple(sorted({*current} ^ {i})) for i in everything))
        if current == (current := min([current, *steps], key=score)):
            break
    table = candidate_table(list(tried.values()), ["trend"], LIKELIHOOD_CRITERIA)
    how = (
        "Every subset of the terms"
        if len(terms) <= ALL_SUBSETS
        else "Each step of a stepwise search"
    )
    return Selection(
        table, [f"{left} ~ {trend}" for trend in table["trend"]], keys=["trend"],
        criteria=LIKELIHOOD_CRITERIA, criterion=str(search.criterion), errors=["CV"],
        title=f"Trends for {survey.response}",
        description=[
            *survey.describe(),
            f"{how} is fitted to {fitter.scale.survey.response} by maximum likelihood, with its "
            f"own {family.name} covariance.",
        ],
    )  # fmt: skip
