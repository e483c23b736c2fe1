"""Decide from its values how each modelled column was recorded, and say so in words."""

from collections.abc import Sequence

from mssr_stats.formula import DesignSpec
from mssr_stats.formula.variables import Variable
from mssr_stats.mixture.recording import Recording
from mssr_stats.mixture.table import Table

_NAMED = 12  # columns of one sort; the rest are counted


def declared(variable: Variable) -> Recording:
    """Return what the formula says of a variable."""
    levelled = variable.kind in ("factor", "ordered") and variable.levels is not None
    levels = tuple(map(str, variable.levels)) if levelled else ()  # type: ignore[arg-type]
    return Recording(levels, variable.arguments.get("distribution", ""))


def describe_columns(design: DesignSpec, table: Table) -> str:
    """Return one sentence on how each column is modelled."""
    sorts: dict[str, list[str]] = {}
    for j, variable in enumerate(design.left.variables):
        sorts.setdefault(_sort(variable, table.recording(j)), []).append(variable.name)
    return f"Modelled as {'; '.join(f'{sort}: {_some(names)}' for sort, names in sorts.items())}."


def _sort(variable: Variable, recording: Recording) -> str:
    if variable.kind in ("count", "poisson", "negative_binomial"):
        named = recording.distribution.replace("_", " ").replace("poisson", "Poisson")
        return f"{named} counts" if named else "counts"
    sorts = {"": "exact numbers", "factor": "categories", "ordered": "ordered levels"}
    return sorts.get(variable.kind, variable.kind.replace("_", " "))


def _some(names: Sequence[str]) -> str:
    rest = len(names) - _NAMED
    return ", ".join(names) if rest < 3 else f"{', '.join(names[:_NAMED])} and {rest:,} more"
