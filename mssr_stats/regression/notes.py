"""The sentences that describe a selection among subsets."""

import numpy as np

from mssr_stats.formula import DesignSpec
from mssr_stats.regression.fitting import OK, STATUSES, Fits, Fitter
from mssr_stats.regression.problem import Problem
from mssr_stats.regression.search import Found


def describe_search(fitter: Fitter, found: Found, n_listed: int) -> list[str]:
    """Return sentences on the rows, the constraints and the search."""
    problem = fitter.problem
    said = ("Recording steps", "Taken as codes")  # no use here; among the notes
    sentences = [text for text in problem.design.describe() if not text.startswith(said)]
    if problem.distribution == "binomial":
        sentences.insert(0, scale_of_coefficients(problem.distribution, problem.design))
    if problem.design.weighted:
        sentences.append(f"Frequency weights make N = {problem.n:,.6g}.")
    if redundant := [name for name in problem.design.predictor_names if name not in problem.names]:
        sentences.append(f"No rows can estimate {', '.join(redundant)}, so it is left out.")
    if problem.forced.any():
        sentences.append(f"Every subset has {problem.label(problem.forced)}.")
    if problem.max_terms < len(problem.terms):
        sentences.append(f"No subset has over {problem.max_terms} terms.")
    if found.complete:
        sentences.append(f"All {len(found.fits):,} subsets were fitted, so the search is exact.")
    else:
        proof = f" Branch and bound makes the search exact under {', '.join(found.exact)}."
        sentences.append("There are too many subsets to fit them all." + proof * bool(found.exact))
        sentences.append("Inclusion weights and averages come from a Gibbs sample of the subsets.")
    if n_listed < len(found.fits):
        sentences.append(f"The table lists the {n_listed:,} leading subsets.")
    if fitter.folds is not None:
        count = fitter.folds.count
        sentences.append(f"CV is minus twice the held-out log-likelihood of {count:,} folds.")
    return sentences


def cautions(problem: Problem, fits: Fits) -> list[str]:
    """Return what a reader must know beside the winner."""
    separation = _partial_separation(problem, fits)
    return (
        _obstacles(problem, fits) + separation + _codes(problem) + _counts_as_measurements(problem)
    )


def _obstacles(problem: Problem, fits: Fits) -> list[str]:
    """Name, for each reason that bars subsets from winning, the smallest subset that it bars."""
    notes = []
    for status in np.unique(fits.status[fits.status != OK]):
        barred = fits[fits.status == status]
        smallest = problem.label(barred.subsets[barred.n_params.argmin()])
        notes.append(
            f"Some subsets cannot win, such as {smallest} ({STATUSES[status]}). The winner is the "
            "best of the others."
        )
    return notes


def _codes(problem: Problem) -> list[str]:
    found = [text for text in problem.design.describe() if text.startswith("Taken as codes")]
    return [f"{text} If those are measurements, pass codes=False." for text in found]


def _partial_separation(problem: Problem, fits: Fits) -> list[str]:
    unbounded = fits[fits.unbounded & (fits.status == OK)]
    if not len(unbounded):
        return []
    return [
        f"Under {problem.label(unbounded.subsets[unbounded.n_params.argmin()])}, some rows are "
        "predicted with certainty (partial separation), as when a level has no events. Such "
        "subsets have a sound likelihood, but no ICOMP, and a coefficient is infinite. Merge rare "
        "levels, or leave out a term that is itself a consequence of the response."
    ]


def _counts_as_measurements(problem: Problem) -> list[str]:
    y, name = problem.response, problem.design.response_names[0]
    if problem.distribution != "gaussian" or np.any(y % 1) or y.min() < 0:
        return []
    return [
        f"{name} is a whole number in every row, and is modelled as a measurement. If it counts "
        f"events, write count({name})."
    ] * bool(y.min() == 0 or problem.design.offset is not None)


def scale_of_coefficients(distribution: str, design: DesignSpec) -> str:
    """Return a sentence on the link, if there is one."""
    response = design.left.variables[0]
    if distribution == "binomial":
        event = (
            "a success" if response.levels is None else f"{response.name} = {response.levels[1]}"
        )
        return f"The model is of the probability of {event}, and coefficients are its log odds."
    return "The coefficients are on the scale of the log mean." * (distribution != "gaussian")
