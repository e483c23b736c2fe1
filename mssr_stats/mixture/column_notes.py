"""Sentences on how the columns are modelled, and on rows that are repeated."""

from collections.abc import Sequence

import numpy as np

from mssr_stats.formula import DesignSpec
from mssr_stats.formula.variables import Variable
from mssr_stats.mixture.pile_patterns import PilePatterns
from mssr_stats.mixture.recording import Recording
from mssr_stats.mixture.table import Table
from mssr_stats.piles import spell_code

_NAMED = 12  # columns of one sort; the rest are counted
_BEYOND_CHANCE = 20  # times the repeats that ties between correlated columns would make


def describe_columns(design: DesignSpec, table: Table) -> str:
    """Return one sentence on how each column is modelled."""
    sorts: dict[str, list[str]] = {}
    for j, variable in enumerate(design.left.variables):
        own, name = table.recording(j), variable.name
        if variable.kind == "ordered" and not "".join(own.levels).isdigit():
            name += f" ({' < '.join(own.levels)})"
        sorts.setdefault(_sort(variable, own), []).append(name)
    return f"Modelled as {'; '.join(f'{sort}: {_some(names)}' for sort, names in sorts.items())}."


def _sort(variable: Variable, own: Recording) -> str:
    if variable.kind in ("count", "poisson", "negative_binomial"):
        named = own.distribution.replace("_", " ").replace("poisson", "Poisson")
        return f"{named} counts" if named else "counts"
    if variable.kind:
        sorts = {"factor": "categories", "ordered": "ordered levels"}
        return sorts.get(variable.kind, variable.kind.replace("_", " "))
    ends = zip(("a floor", "a ceiling"), own.ends, strict=True)
    features = [f"{name} at {value:.6g}" for name, value in ends if np.isfinite(value)]
    features += ["limits that differ by row"] * own.censored
    features += [f"a pile at {value:.6g}" for value in own.piles]
    sort = (
        "rounded numbers" if own.rounded else "exact numbers" if own.exact else "censored numbers"
    )
    return sort + f" with {' and '.join(features)}" * bool(features)


def _some(names: Sequence[str]) -> str:
    rest = len(names) - _NAMED
    return ", ".join(names) if rest < 3 else f"{', '.join(names[:_NAMED])} and {rest:,} more"


def pile_notes(design: DesignSpec, table: Table, piles: PilePatterns | None) -> list[str]:
    """Return sentences on the values that are not taken as measurements."""
    notes, variables = [], design.left.variables
    codes = {}
    for variable in variables:
        for name, own in variable.arguments.get("codes", {}).items():
            values, n = (
                " and ".join(map(spell_code, own)),
                variable.arguments["coded"][name],
            )
            codes[name] = f"{values} in {name} ({n:,} row{'s' * (n > 1)})"
    if codes:
        notes.append(f"Taken as codes for missing: {_some(list(codes.values()))}.")
    for value in piles.constants if piles else ():
        notes.append(f"Rows that are {value:g} in every column are a pile, and make no component.")
    shares = [
        f"{variable.name} = {value:.6g} ({piles.share(j, value):.1%})"
        for j, variable in enumerate(variables)
        for value in table.recording(j).piles
        if piles
    ]
    if shares:
        notes.append(f"Piles make no component, and the estimates leave them out: {_some(shares)}.")
    if notes:
        notes[-1] += " Their rows are labelled by their other values." * (len(variables) > 1)
        notes[-1] += " resolution=0 turns this off."
    zeros = [v.name for j, v in enumerate(variables) if 0 in table.recording(j).piles]
    if zeros and table.predictors is None:
        name = zeros[0]
        notes[-1] += f" For zeros to bear on the components, add I({name} == 0) to the formula."
    return notes


def latent_notes(design: DesignSpec, table: Table) -> list[str]:
    """Return a sentence for each response of a regression that stops at a limit."""
    notes = []
    for j, variable in enumerate(design.left.variables if design.right is not None else ()):
        own = table.recording(j)
        ends = " and ".join(f"{end:.6g}" for end in own.ends if np.isfinite(end))
        if ends and not own.levels:
            declared = {"limits", "term_limits"} & variable.arguments.keys()
            notes.append(
                f"{variable.name!r} is taken as censored at {ends}, as in a Tobit model, so its "
                "coefficients are those of the value before censoring."
                + " Many rows lie there. resolution=0 gives least squares."
                * (not declared)
            )
    return notes


def repeats_note(table: Table) -> str:
    """Return a sentence if rows are repeated far more often than their values would tie, or ""."""
    complete = (table.weights > 0) & ~np.isnan(table.response).any(axis=1)
    values = np.hstack(
        [array[complete] for array in (table.response, table.predictors) if array is not None]
    )
    values = values[:, np.ptp(values, axis=0) > 0] if len(values) else values
    if len(values) < 10 or not values.shape[1]:
        return ""
    keys = ((values - values[0]) / np.ptp(values, axis=0)) @ np.cbrt(
        np.arange(values.shape[1]) + 2.1
    )
    n, n_repeats = len(keys), len(keys) - len(np.unique(keys))
    if n_repeats < max(5, 0.02 * n):
        return ""
    distinct = values[np.unique(keys, return_index=True)[1]]
    ties = [np.sum((np.unique(own, return_counts=True)[1] / len(own)) ** 2) for own in distinct.T]
    correlated = -np.linalg.slogdet(np.atleast_2d(np.corrcoef(distinct.T)))[1] / 2
    correlated *= len(distinct) > 2 * len(ties)
    if np.log(n_repeats / _BEYOND_CHANCE) < np.log(n * len(distinct) / 2) + np.log(
        ties
    ).sum() + np.nan_to_num(correlated):
        return ""
    return (
        f"{n_repeats:,} of the rows ({n_repeats / n:.0%}) repeat another exactly, far more than "
        "chance would make. Each counts as an observation, which favours more components. If they "
        "are copies, drop them first, as with data.drop_duplicates()."
    )
