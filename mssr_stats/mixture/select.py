"""`select_mixture`: fit a grid of families and numbers of components, and score it."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd

from mssr_stats.criteria import CRITERIA, criterion_name, scores
from mssr_stats.mixture.data import ModelData, model_data
from mssr_stats.mixture.families import family_names
from mssr_stats.mixture.fitted import Mixture
from mssr_stats.mixture.inference.methods import summary_blocks
from mssr_stats.mixture.inference.ratio import RatioTest, ratio_test
from mssr_stats.mixture.options import (
    MAX_COMPONENTS,
    Options,
    check_components,
    check_count,
    seed_of,
)
from mssr_stats.mixture.reproduce import literal, weights_argument
from mssr_stats.mixture.resampling import Observations
from mssr_stats.mixture.search.problem import Problem
from mssr_stats.mixture.search.race import n_parameters, search
from mssr_stats.mixture.views import summaries
from mssr_stats.report import Section, Summary
from mssr_stats.runtime import job_map
from mssr_stats.selection import Selection

if TYPE_CHECKING:
    from mssr_stats.mixture.model import MixtureModel

_NAMED_IN_TITLE = 6  # variables, in place of a formula's dot
_CELLS_PER_JOB = 50_000  # of the table, times families: smaller jobs would be mostly overhead
_NOISE = "Every candidate has a uniform noise component, which n_components does not count."


class MixtureSelection(Selection["MixtureModel"]):
    """The `Selection` that `select_mixture` returns. It keeps what is needed to repeat it.

    Attributes:
        data: The rows and columns used.
        options: The settings that the candidates share.
        mixtures: Each candidate's fit as plain arrays, or why it has none.
        cv: The number of folds behind the criterion CV, if it was asked for.
    """

    data: ModelData
    options: Options
    mixtures: list[Mixture | str]
    cv: int | None = None

    def winner_summary(self, criterion: str | None = None, inference: Any = None) -> Summary:
        """Return the winner's fit statistics and components, as `MixtureModel.summary` does."""
        mixture = cast(Mixture, self.mixtures[self._winner(criterion)]).by_weight()
        blocks = summary_blocks(mixture, self.data, self.options, inference)
        return Summary(summaries.title(mixture), *blocks)

    def _name(self, position: int) -> str:
        family, k = (self.table[key].iat[position] for key in self.keys)
        return f"{family} with {k} component{'s' * int(k > 1)}"

    def likelihood_ratio_test(
        self,
        family: str | None = None,
        n_replicates: int = 999,
        *,
        level: float = 0.05,
        random_state: Any = 0,
        n_jobs: int | None = -1,
    ) -> RatioTest:
        """Test K components against K + 1 by parametric bootstrap, until one K is not rejected.

        K rises through the range of the grid. `family` defaults to the winner's.

        >>> import mssr_stats as ms
        >>> sel = ms.select_mixture("~ waiting", ms.datasets.load("faithful"))
        >>> sel.likelihood_ratio_test(n_replicates=99).n_components
        2
        """
        family = family or self.table["family"].iat[self._winner(None)]
        family = family_names(str(family), self.data.table.response.shape[1])[0]
        least, most = self.table["n_components"].min(), self.table["n_components"].max()
        sizes = range(least, max(most, least + 1))
        settings = (n_replicates, level, random_state, n_jobs, self.call)
        return ratio_test(self.data, self.options, family, sizes, *settings)


def select_mixture(
    formula: str,
    data: Any,
    n_components: int | Iterable[int] | str = range(1, 10),
    families: str | Iterable[str] | None = None,
    criterion: str = "SBC",
    *,
    weights: Any = None,
    weight_type: str = "frequency",
    missing: str = "drop",
    noise: bool | float = False,
    prior: bool = False,
    mixing: str | None = None,
    resolution: float | Mapping[str, float] | None = None,
    icomp_scale: str = "standardized",
    cv: int | None = None,
    n_init: int = Options.n_init,
    tol: float = Options.tol,
    max_iter: int = Options.max_iter,
    random_state: Any = 0,
    n_jobs: int | None = -1,
) -> MixtureSelection:
    """Fit Gaussian mixtures of every family and size, and score them by six criteria.

    Args:
        formula: `~ a + log(b)` for a mixture of those variables, `~ .` for every numeric
            column, or `y ~ x` for a mixture of regressions.
        data: A DataFrame, or an array with `~ .`.
        n_components: The numbers to try. "bozdogan" is 1 to N^0.3.
        families: Codes such as "VVV"; None is all 14, or "E" and "V" for one variable.
        criterion: The default of `best()`: AIC, AIC3, SBC (or BIC), ICL, ICOMP_IFIM, ICOMP_PEU.
        weights: A column name or an array of row weights.
        cv: A number of folds adds the criterion CV, minus twice the held-out log-likelihood.

    The other arguments are those of `MixtureModel`.

    >>> import mssr_stats as ms
    >>> sel = ms.select_mixture("~ eruptions + waiting", ms.datasets.load("faithful"))
    >>> sel.best().family, sel.best().n_components
    ('EEE', 3)
    """
    if cv is not None:
        cv = check_count("cv", cv, 2)
    elif str(criterion).upper() == "CV":
        raise ValueError("The criterion CV needs a number of folds, such as cv=10.")
    criterion = criterion_name(criterion, CRITERIA + ("CV",) * (cv is not None))
    options = Options(noise, prior, n_init, tol, max_iter, icomp_scale, seed_of(random_state))
    reading = {
        "weight_type": weight_type,
        "missing": missing,
        "mixing": mixing,
        "resolution": resolution,
    }
    used = model_data(formula, data, weights=weights, **reading)  # type: ignore[arg-type]
    sizes = component_range(n_components, used.table.weights.sum())
    names = family_names(families, used.table.response.shape[1])
    table, mixtures = fit_grid(Problem(used.table, options), sizes, names, n_jobs, "Candidates")
    if cv is not None:
        from mssr_stats.mixture.cross_validation import add_cross_validation

        add_cross_validation(table, Observations.of(used), options, cv, n_jobs)
    settings = {**{name: used.settings[name] for name in reading}, "cv": cv, "criterion": criterion}
    call = _call(used, sizes, None if families is None else names, options, settings)
    selection = mixture_selection(table, mixtures, used, options, criterion, call)
    if cv is not None:
        selection.cv = cv
        selection.description.append(
            f"CV is minus twice the held-out log-likelihood of {cv} folds."
        )
        if lost := (table["CV"].isna() & (table["status"] == "ok")).sum():
            selection.description.append(f"The folds leave too few rows for {lost} candidate(s).")
    return selection


def component_range(n_components: int | Iterable[int] | str, n: float) -> list[int]:
    """Return the numbers of components to try, in rising order.

    >>> component_range("bozdogan", 525)
    [1, 2, 3, 4, 5, 6]
    """
    if isinstance(n_components, str) and n_components.lower() == "bozdogan":
        return list(range(1, min(max(int(n**0.3 + 1e-9), 1), MAX_COMPONENTS) + 1))
    given = [n_components] if isinstance(n_components, Integral) else n_components
    if isinstance(given, str) or not isinstance(given, Iterable):
        given = []
    if not (sizes := sorted({check_components(size) for size in given})):
        raise ValueError(
            f'n_components is {n_components!r}. Give a number, a range of them, or "bozdogan".'
        )
    return sizes


def fit_grid(
    problem: Problem,
    sizes: Sequence[int],
    families: Sequence[str],
    n_jobs: int | None = 1,
    label: str | None = None,
) -> tuple[pd.DataFrame, list[Mixture | str]]:
    """Return the table of candidates, family by family, and each one's fit or why it has none."""
    cells = len(problem.weights) * len(problem.coordinates.centre) ** 2 // 4
    at_once = max(_CELLS_PER_JOB // max(cells, 1), 1)
    groups = [families[start : start + at_once] for start in range(0, len(families), at_once)]
    jobs = [(k, group) for k in reversed(sizes) for group in groups]
    if problem.starts.regression is None and (max(sizes) > 1 or problem.options.noise):
        problem.starts.tree  # noqa: B018 (grown here, once for all the jobs)
    results = job_map(partial(_search, problem, n_jobs), jobs, n_jobs, label)
    found = {
        (family, k): mixture
        for (k, group), mixtures in zip(jobs, results, strict=True)
        for family, mixture in zip(group, mixtures, strict=True)
    }
    keys = [(family, k) for family in families for k in sizes]
    mixtures = [found[key] for key in keys]
    return candidate_table(keys, [n_parameters(problem, *key) for key in keys], mixtures), mixtures


def _search(
    problem: Problem, n_jobs: int | None, job: tuple[int, Sequence[str]]
) -> list[Mixture | str]:
    return search(problem, *job, n_jobs=n_jobs)


def candidate_table(
    keys: Sequence[tuple[str, int]], n_params: Sequence[int], mixtures: Sequence[Mixture | str]
) -> pd.DataFrame:
    """Return the scores of candidates named by (family, K); NaN for those that cannot win."""
    status = [fit if isinstance(fit, str) else fit.status for fit in mixtures]
    loglik, n, complexity, entropy = np.array(
        [
            (fit.loglik, fit.n, fit.complexity, fit.entropy)
            if isinstance(fit, Mixture) and fit.status == "ok"
            else (np.nan,) * 4
            for fit in mixtures
        ]
    ).T
    values = scores(loglik, np.array(n_params), n, complexity, entropy)
    return pd.DataFrame(
        {
            "family": [family for family, _ in keys],
            "n_components": [k for _, k in keys],
            "loglik": loglik,
            "n_params": n_params,
            **dict(zip(CRITERIA, values, strict=True)),
            "status": status,
        }
    )


def mixture_selection(
    table: pd.DataFrame,
    mixtures: list[Mixture | str],
    data: ModelData,
    options: Options,
    criterion: str,
    call: str = "",
    title: str | None = None,
) -> MixtureSelection:
    """Return the selection among fitted candidates."""
    kind = "Gaussian mixtures" if data.table.predictors is None else "Mixtures of regressions"
    formula = data.design.formula
    if formula.replace(" ", "") == "~." and len(data.design.used) <= _NAMED_IN_TITLE:
        formula = "~ " + " + ".join(data.design.response_names)
    selection = MixtureSelection(
        table,
        partial(_model, mixtures, data, options),
        keys=("family", "n_components"),
        criteria=[name for name in (*CRITERIA, "CV") if name in table],
        criterion=criterion,
        title=title or f"{kind}: {formula}",
        description=data.describe() + options.describe() + [_NOISE] * bool(options.noise),
        notes=data.design.notes,
        call=call,
        size_key="n_components",
        details=_details,
    )
    selection.data, selection.options, selection.mixtures = data, options, mixtures
    return selection


def _model(mixtures: list[Any], data: ModelData, options: Options, position: int) -> "MixtureModel":
    from mssr_stats.mixture.model import (
        MixtureModel,  # scikit-learn loads only when a model is asked for
    )

    return MixtureModel.from_mixture(mixtures[position], data, options)


def _details(model: "MixtureModel") -> list[Section]:
    return model.sections("The winning model")


def _call(
    data: ModelData,
    sizes: list[int],
    families: Sequence[str] | None,
    options: Options,
    settings: dict[str, Any],
) -> str:
    """Return the call, with the grid, the seed and whatever else is not a default."""
    consecutive = sizes == list(range(sizes[0], sizes[-1] + 1))
    shown = range(sizes[0], sizes[-1] + 1) if consecutive else sizes
    defaults = {**vars(Options()), "weight_type": "frequency", "missing": "drop"}
    given = {"families": families and list(families), **settings, **vars(options)}
    words = [repr(data.design.formula), "data", f"n_components={shown!r}", *weights_argument(data)]
    for name, value in literal(given).items():
        if name == "seed":
            words.append(f"random_state={value}")
        elif value is not None and value != defaults.get(name):
            words.append(f"{name}={value!r}")
    return f"import mssr_stats as ms\n\nsel = ms.select_mixture({', '.join(words)})"
