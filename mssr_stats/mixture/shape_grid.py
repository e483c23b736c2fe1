"""Grids that also range over the components' shape, and over factor covariances."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from mssr_stats.arguments import check_choice, check_count
from mssr_stats.mixture.candidates import KEYS, fit_grid, listed, score_table
from mssr_stats.mixture.engine.tails import MOST_DOF
from mssr_stats.mixture.families import FACTOR_FAMILIES
from mssr_stats.mixture.fitted import Mixture
from mssr_stats.mixture.options import MAX_VARIABLES, SHAPES, Options
from mssr_stats.mixture.parts.registry import families_of
from mssr_stats.mixture.search.problem import Problem
from mssr_stats.mixture.search.race import fit_from
from mssr_stats.mixture.table import Table

_SIMPLER = {"t": ("gaussian",), "power": ("gaussian",), "power-t": ("t", "power")}
_SHORTFALL = 0.05  # of the log-likelihood, beyond which a fit has missed a simpler shape's maximum


@dataclass(frozen=True)
class Variant:
    """The options of one block of a grid, and its families."""

    options: Options
    families: tuple[str, ...]


def shape_names(shapes: str | Iterable[str] | None) -> list[str]:
    """Return the user's shapes, from the simplest on. None is the Gaussian alone."""
    given = ["gaussian"] if shapes is None else [shapes] if isinstance(shapes, str) else [*shapes]
    names = [str(name).lower().replace("_", "-") for name in given]
    for name in names or [""]:
        check_choice("shapes", name, SHAPES)
    return [name for name in SHAPES if name in names]


def variants_of(
    table: Table, options: Options, families: Any, shapes: Any, factors: Any
) -> list[Variant]:
    """Return the blocks that the arguments of `select_mixture` ask for."""
    given = [families] if isinstance(families, str) else None if families is None else [*families]
    blocks: list[tuple[int | None, Any]] = [(None, given)]
    if factors is not None:
        if not (counts := sorted({check_count("factors", q, 0) for q in listed(factors)})):
            raise ValueError(f"factors is {factors!r}. Give a number, or a range of them.")
        tied = [name for name in given or () if str(name).upper() in FACTOR_FAMILIES]
        full = given and [name for name in given if name not in tied]
        blocks = [(None, full)] * (table.n_gaussian <= MAX_VARIABLES and full != [])
        blocks += [(count, tied or None) for count in counts]
    return [
        Variant(replace(options, shape=shape, factors=count), families_of(table, names, count))
        for shape in shape_names(shapes)
        for count, names in blocks
    ]


def fit_variants(
    table: Table,
    variants: Sequence[Variant],
    sizes: Sequence[int],
    n_jobs: int | None,
    label: str | None = "Candidates",
) -> list[tuple[pd.DataFrame, list[Mixture | str]]]:
    """Return each block's table of candidates and their fits, as `fit_grid` does.

    A shape holds the simpler ones, so a fit that falls short of one of those starts again from it.
    """
    found: dict[tuple[str, int | None], tuple[pd.DataFrame, list[Mixture | str]]] = {}
    problems = [Problem(table, variant.options) for variant in variants]  # which may refuse
    for variant, problem in zip(variants, problems, strict=True):
        shape, factors = variant.options.shape, variant.options.factors
        scores, fits = fit_grid(problem, sizes, variant.families, n_jobs, label)
        for simpler in _SIMPLER.get(shape, ()):
            if (simpler, factors) in found:
                pairs = zip(fits, found[simpler, factors][1], strict=True)
                fits = [_at_least(problem, fit, other) for fit, other in pairs]
                keys = list(scores[list(KEYS)].itertuples(index=False, name=None))
                scores = score_table(keys, scores["n_params"].tolist(), fits)
        found[shape, factors] = scores, fits
    return list(found.values())


def _at_least(problem: Problem, fit: Mixture | str, simpler: Mixture | str) -> Mixture | str:
    if isinstance(fit, str) or isinstance(simpler, str) or simpler.status != "ok":
        return fit
    if fit.status == "ok" and fit.loglik > simpler.loglik - _SHORTFALL:
        return fit
    again = refit_from(problem, simpler)
    better = again.status == "ok" and (fit.status != "ok" or again.loglik > fit.loglik)
    return again if better else fit


def refit_from(problem: Problem, other: Mixture, family: str | None = None) -> Mixture:
    """Fit a problem's own shape from where a mixture of another shape or family ended."""
    own = other.estimates[0]
    shape = {"dof": own.get("dof", [MOST_DOF])[0], "power": own.get("power", [1.0])[0]}
    shares = other.posterior(problem.whole.table)[0]
    return fit_from(problem, family or other.family, shares, shape=shape)


def with_keys(
    tables: Sequence[pd.DataFrame], variants: Sequence[Variant], shaped: bool
) -> pd.DataFrame:
    """Stack the blocks' tables, with a key for the shape if it was asked for, and for factors.

    The 14 families have 0 factors.
    """
    table, lengths = pd.concat(tables, ignore_index=True), [len(own) for own in tables]
    if any(variant.options.factors is not None for variant in variants):
        table.insert(0, "factors", np.repeat([v.options.factors or 0 for v in variants], lengths))
    if shaped:
        table.insert(0, "shape", np.repeat([v.options.shape for v in variants], lengths))
    return table


def options_of(candidate: pd.Series, options: Options) -> Options:
    """Return the options of one row of such a table."""
    factors = int(candidate["factors"]) if candidate["family"] in FACTOR_FAMILIES else None
    return replace(options, shape=str(candidate.get("shape", options.shape)), factors=factors)
