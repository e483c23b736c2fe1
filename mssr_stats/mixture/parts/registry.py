"""Which part models each kind of column."""

from collections.abc import Iterable

from mssr_stats.mixture.families import FAMILIES, UNIVARIATE, factor_family_names, family_names
from mssr_stats.mixture.options import Options
from mssr_stats.mixture.parts.base import Part
from mssr_stats.mixture.parts.categorical import Categorical
from mssr_stats.mixture.parts.counts import Counts
from mssr_stats.mixture.parts.factors import Factors, StudentFactors
from mssr_stats.mixture.parts.gaussian import Gaussian
from mssr_stats.mixture.parts.glm import (
    BinomialRegression,
    CountRegression,
    NegativeBinomialRegression,
    PoissonRegression,
)
from mssr_stats.mixture.parts.intervals import Intervals
from mssr_stats.mixture.parts.ordered import Ordered
from mssr_stats.mixture.parts.power import Power, unskewed_part
from mssr_stats.mixture.parts.shared_gaussian import SharedGaussian
from mssr_stats.mixture.parts.student import Student
from mssr_stats.mixture.table import Table

PARTS: dict[str, type[Part]] = {
    "": Gaussian,
    "interval bounds": Intervals,
    "ordered bounds": Ordered,
    "count": Counts,
    "factor": Categorical,
    "binomial regression": BinomialRegression,
    "count regression": CountRegression,
    "negative_binomial regression": NegativeBinomialRegression,
    "poisson regression": PoissonRegression,
    "shared regression": SharedGaussian,
    "t components": Student,
    "power transform": Power,
    "factor analysers": Factors,
    "t factor analysers": StudentFactors,
}
"""Each part, under the function that marks its columns in a formula. Saved models use the key."""


def register_part(function: str, part: type[Part]) -> None:
    """Let `part` model the columns that a formula writes as `function(x)`."""
    PARTS[function] = part


def kind_of_part(part: Part) -> str:
    """Return the key under which a part is registered."""
    return next(kind for kind, model in PARTS.items() if model is type(part))


def families_of(
    table: Table, families: str | Iterable[str] | None, factors: int | None = None
) -> tuple[str, ...]:
    """Return the families to try on a table: those given, or all that its columns have.

    A covariance family's code, such as the default "VVV", stands for a part's most general one.
    """
    if factors is not None and table.n_gaussian:
        return factor_family_names(families)
    offered = max((PARTS[kind].families for kind in table.kinds), key=len, default=())
    if table.n_gaussian or not offered:
        return family_names(families, table.n_gaussian)
    if families is None or offered == UNIVARIATE:
        return offered if families is None else family_names(families, 1)
    given = [families] if isinstance(families, str) else list(families)
    names = [offered[-1] if name in FAMILIES + UNIVARIATE else str(name).lower() for name in given]
    if not names or not set(names) <= set(offered):
        raise ValueError(
            f"families is {given}, and this response has {' and '.join(map(repr, offered))}. "
            "Choose among those, or name another `distribution`."
        )
    return tuple(dict.fromkeys(names))


def parts_of(table: Table, options: Options) -> tuple[Part, ...]:
    """Return a part for each kind of column in a table, the Gaussian one first."""
    kinds = [kind for kind in PARTS if len(table.columns_of(kind))]
    models, numbers = PARTS, [table.recording(j) for j in table.columns_of("")]
    if options.shape != "gaussian" or options.factors is not None:
        models = PARTS | {"": _shaped(table, options)}
    elif not all(own.exact for own in numbers):
        models = PARTS | {"": Ordered if any(len(own.levels) > 3 for own in numbers) else Intervals}
    return tuple(models[kind].of(table, table.columns_of(kind), options) for kind in kinds)


def _shaped(table: Table, options: Options) -> type[Part]:
    """Return the part that takes the Gaussian's place under another shape, or with factors."""
    if not table.n_gaussian:
        raise ValueError(
            "Shapes and factors describe plain numeric variables, and this model has none: only "
            "categories, counts, or a response with shared terms or an offset. Leave them out."
        )
    for j in table.columns_of(""):
        if not (table.recording(j).exact or table.recording(j).rounded):
            raise ValueError(
                f"Variable {j + 1} of the model is censored, or piled on a floor or a ceiling, and "
                "only Gaussian components in the 14 families have a likelihood for that. Leave out "
                "shapes and factors, use cluster, or take the values as exact with resolution=0."
            )
    return Power if options.shape.startswith("power") else unskewed_part(options)
