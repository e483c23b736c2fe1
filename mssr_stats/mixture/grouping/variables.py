"""`select_variables`: which columns carry the groups (after Raftery and Dean, and Maugis)."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from mssr_stats.criteria import CRITERIA, FORMULAS, Statistics, criterion_name
from mssr_stats.formula import syntax
from mssr_stats.formula.in_memory import as_frame
from mssr_stats.mixture.candidates import component_range
from mssr_stats.mixture.data import ModelData, model_data
from mssr_stats.mixture.families import family_names
from mssr_stats.mixture.fitted import Mixture
from mssr_stats.mixture.grouping.echoes import Echoes
from mssr_stats.mixture.grouping.one_population import one_population
from mssr_stats.mixture.grouping.rule import Judge
from mssr_stats.mixture.grouping.variable_selection import VariableSelection
from mssr_stats.mixture.options import Options
from mssr_stats.mixture.search.problem import Problem
from mssr_stats.mixture.search.race import search
from mssr_stats.mixture.table import Table
from mssr_stats.report import call_text
from mssr_stats.runtime import TooLargeError, job_map
from mssr_stats.selection import Candidate, candidate_table

MOST_VARIABLES = 100
FAMILIES = ("EEI", "VVI", "EEE", "VVV")
_TOL = 1e-4
_FORCED = 2  # steps, since groups may show only in two variables together
_MOST_STEPS = 100

Subset = tuple[int, ...]


@dataclass(frozen=True)
class Trial:
    """A subset's best mixture, and the whole table's fit when the other columns only echo it."""

    mixture: Mixture | None
    parents: dict[int, list[int]]
    whole: Statistics
    score: float


def select_variables(
    formula: str,
    data: Any,
    n_components: int | Iterable[int] | str = range(2, 10),
    families: str | Iterable[str] = FAMILIES,
    criterion: str = "SBC",
    *,
    shape: str = "gaussian",
    random_state: Any = 0,
    n_jobs: int | None = -1,
) -> VariableSelection:
    """Find the variables that carry groups, those that only echo others, and those that are noise.

    A subset is scored as a model of the whole table: a mixture of its own variables, and for each
    other variable a regression on the few that help, or a single peak of any shape. Variables are
    added, dropped and swapped, one at a time, while the score improves.

    Args:
        formula: The numeric variables to choose from, such as `~ .`.
        data: A DataFrame, or an array with `~ .`.
        n_components: The numbers to try in each subset. One group is always a candidate.
        families: The covariance families to try. The default four do not depend on units.
        criterion: The one that guides the search: AIC, AIC3, SBC, ICL, ICOMP_IFIM or ICOMP_PEU.
        shape: That of the components: "gaussian", "t", "power" or "power-t".
        random_state: The seed of the starts.
        n_jobs: The number of cores; -1 is all. The result does not depend on it.

    >>> import mssr_stats as ms
    >>> data = ms.datasets.load("faithful")
    >>> data["noise"] = np.random.default_rng(0).normal(size=len(data))
    >>> ms.select_variables("~ .", data).roles["role"].tolist()
    ['groups', 'groups', 'noise']
    """
    criterion, options = criterion_name(criterion), Options(shape=shape, random_state=random_state)
    used = model_data(formula, data, options)
    _check(used)
    tried = family_names([families] if isinstance(families, str) else list(families), 2)
    sizes = [k for k in component_range(n_components, used.n) if k > 1]
    if not sizes:
        raise ValueError("One component has no groups to carry. Give n_components of 2 or more.")
    judge = Judge.of(used.table, options.seed)
    table = Table(judge.whole, judge.table.weights, judge.table.steps)
    settings = (replace(options, tol=_TOL), sizes, tried, criterion)
    echoes = Echoes(table, criterion)
    trials, moves, path = _stepwise(
        partial(_trial, table, echoes, *settings), len(table.steps), n_jobs
    )
    if path[-1]:
        none = _without_groups(table, echoes, path[-1], trials, criterion)
        if none.score < trials[path[-1]].score:
            trials[()], path = none, [*path, ()]
    names = used.design.response_names
    arguments = {"criterion": criterion, "shape": shape, "random_state": options.seed}
    grid = [f"n_components={sizes}", f"families={list(tried)}"]
    call = call_text(select_variables, repr(formula), "data", *grid, **arguments)
    subsets = list(trials)
    return VariableSelection(
        _table(trials, moves, path, names),
        [trials[subset].parents for subset in subsets],
        partial(_model, as_frame(data).iloc[used.rows], used, options, subsets, trials),
        used,
        criterion,
        f"import mssr_stats as ms\n\nsel = {call}",
    )


def _check(used: ModelData) -> None:
    table, names = used.table, used.design.response_names
    if table.predictors is not None:
        raise ValueError(
            "select_variables takes a formula such as '~ a + b'. To choose the terms of a "
            "regression, use select_regression."
        )
    for name in (name for name, kind in zip(names, table.kinds, strict=True) if kind):
        raise ValueError(
            f"{name!r} is a category or a count, and select_variables chooses among numbers. "
            f"Leave it out, as in '~ . - {syntax.quote(name)}'."
        )
    if len(names) > MOST_VARIABLES:
        raise TooLargeError(
            f"There are {len(names):,} variables, over the limit of {MOST_VARIABLES}. The profiles "
            "of cluster rank any number of them by how far they set the groups apart."
        )


def _trial(
    table: Table,
    echoes: Echoes,
    options: Options,
    sizes: Sequence[int],
    families: Sequence[str],
    criterion: str,
    job: tuple[Subset, int],
) -> Trial:
    """Score a subset. Its components rise from one under the number given, while they help."""
    subset, near = job
    parents, rest = echoes.given(subset)
    if not subset:
        return Trial(None, parents, rest, float(FORMULAS[criterion](rest)))
    columns = list(subset)
    problem = Problem(
        Table(table.response[:, columns], table.weights, table.steps[columns]), options
    )
    names, fits = family_names(families, len(subset)), []
    for k in sizes[max(int(np.searchsorted(sizes, near)) - 1, 0) :]:
        found = search(problem, k, names)
        fits += [fit for fit in found if isinstance(fit, Mixture) and fit.status == "ok"]
        best = min(fits, key=lambda fit: fit.criteria[criterion], default=None)
        if best is None or best.n_components < k - (len(subset) < _FORCED or k <= near):
            break
    if best is None:
        return Trial(None, parents, rest._replace(loglik=np.nan), np.inf)
    own = (best.loglik, best.n_params, 0, best.complexity, best.entropy)
    whole = Statistics(*np.add(own, rest))
    return Trial(best, parents, whole, float(FORMULAS[criterion](whole)))


def _without_groups(
    table: Table, echoes: Echoes, subset: Subset, trials: dict[Subset, Trial], criterion: str
) -> Trial:
    """Score the table with one flexible population in place of a subset's mixture.

    Regressions are Gaussian, so a mixture may have won only by describing a variable's shape.
    """
    columns, charge, mixture = list(subset), np.log(echoes.n), trials[subset].mixture
    assert mixture is not None
    own = Table(table.response[:, columns], table.weights, table.steps[columns])
    score, count = one_population(own, mixture, charge)
    rest = echoes.given(subset)[1]
    whole = trials[()].whole._replace(
        loglik=rest.loglik - (score - charge * count) / 2, n_params=rest.n_params + count
    )
    return replace(trials[()], whole=whole, score=float(FORMULAS[criterion](whole)))


def _stepwise(
    trial: Any, d: int, n_jobs: int | None
) -> tuple[dict[Subset, Trial], dict[Subset, tuple[int, Subset]], list[Subset]]:
    """Return every subset's trial, the step and subset it was tried from, and the path."""
    trials: dict[Subset, Trial] = {(): trial(((), 0))}
    moves: dict[Subset, tuple[int, Subset]] = {(): (0, ())}
    path: list[Subset] = [()]

    def best_of(options: Iterable[Iterable[int]]) -> Subset:
        now, subsets = trials[path[-1]], [tuple(sorted(own)) for own in options]
        near, new = (
            now.mixture.n_components if now.mixture else 0,
            [s for s in subsets if s not in trials],
        )
        trials.update(
            zip(new, job_map(trial, [(s, near) for s in new], n_jobs, "Subsets"), strict=True)
        )
        moves.update(dict.fromkeys(new, (len(path), path[-1])))
        return min(subsets, key=lambda subset: trials[subset].score, default=path[-1])

    for _ in range(_MOST_STEPS):
        now, parents = set(path[-1]), trials[path[-1]].parents
        added = [now | {j} for j in parents]
        if len(path) <= _FORCED and added:
            path.append(best_of(added))
            continue
        dropped = [now - {j} for j in now]
        swapped = [now - {i} | {j} for j, own in parents.items() for i in now & set(own)]
        for options in (dropped, added, swapped, trials):
            if trials[subset := best_of(options)].score < trials[path[-1]].score - 1e-6:
                path.append(subset)
                break
        else:
            break
    return trials, moves, path


def _table(
    trials: dict[Subset, Trial],
    moves: dict[Subset, tuple[int, Subset]],
    path: list[Subset],
    names: list[str],
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the table of all the subsets, and that of the path."""

    def move(before: Subset, after: Subset) -> str:
        changes = [f"+ {names[j]}" for j in after if j not in before]
        return " ".join(changes + [f"- {names[j]}" for j in before if j not in after]) or "start"

    candidates = [
        Candidate(
            (" + ".join(names[j] for j in subset) or "(none)",),
            int(own.whole.n_params),
            own.whole,
            status="ok" if np.isfinite(own.score) else "no mixture can be fitted",
        )
        for subset, own in trials.items()
    ]
    table, fits = (
        candidate_table(candidates, ["variables"], CRITERIA),
        [t.mixture for t in trials.values()],
    )
    table.insert(1, "step", [moves[subset][0] for subset in trials])
    table.insert(2, "move", [move(moves[subset][1], subset) for subset in trials])
    table.insert(3, "family", [fit.family if fit else "" for fit in fits])
    table.insert(4, "n_components", [fit.n_components if fit else 1 for fit in fits])
    taken = table.iloc[[list(trials).index(subset) for subset in path]].drop(columns="status")
    taken = taken.assign(step=range(len(path)), move=list(map(move, [(), *path], path)))
    return table, taken.set_index("step")


def _model(
    frame: pd.DataFrame,
    used: ModelData,
    options: Options,
    subsets: list[Subset],
    trials: dict[Subset, Trial],
    position: int,
) -> Any:
    """Fit a subset's family and size to its own columns, as they were recorded."""
    from mssr_stats.mixture.model import MixtureModel  # here, as scikit-learn is slow to load

    fit, variables = trials[subsets[position]].mixture, used.design.left.variables
    chosen = [variables[j] for j in subsets[position]] or variables
    formula = "~ " + " + ".join(v.name if v.expression else syntax.quote(v.name) for v in chosen)
    size = (
        (fit.n_components, fit.family) if fit else (1, "VVV" if used.n > 2 * len(chosen) else "VVI")
    )
    return MixtureModel(*size, formula=formula, shape=options.shape, random_state=options.seed).fit(
        frame
    )
