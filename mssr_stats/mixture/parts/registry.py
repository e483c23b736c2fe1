"""Which part models each kind of column."""

from mssr_stats.mixture.options import Options
from mssr_stats.mixture.parts.base import Part
from mssr_stats.mixture.parts.gaussian import Gaussian
from mssr_stats.mixture.table import Table

PARTS: dict[str, type[Part]] = {"": Gaussian}
"""Each part, under the function that marks its columns in a formula. Saved models use the key."""


def register_part(function: str, part: type[Part]) -> None:
    """Let `part` model the columns that a formula writes as `function(x)`."""
    PARTS[function] = part


def kind_of_part(part: Part) -> str:
    """Return the key under which a part is registered."""
    return next(kind for kind, model in PARTS.items() if model is type(part))


def parts_of(table: Table, options: Options) -> tuple[Part, ...]:
    """Return a part for each kind of column in a table, the Gaussian one first."""
    kinds = [kind for kind in PARTS if len(table.columns_of(kind))]
    return tuple(PARTS[kind].of(table, table.columns_of(kind), options) for kind in kinds)
