"""`cluster`: the groups in a table, with nothing to tune."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from mssr_stats.arguments import check_count
from mssr_stats.mixture.data import ModelData
from mssr_stats.mixture.fitted import Mixture
from mssr_stats.mixture.grouping import outliers, wide
from mssr_stats.mixture.grouping.candidates import MOST_COMPONENTS, Search
from mssr_stats.mixture.grouping.choice import Choice
from mssr_stats.mixture.grouping.piles import stand_ins
from mssr_stats.mixture.grouping.profiles import group_profiles
from mssr_stats.mixture.grouping.reading import read_weighted
from mssr_stats.mixture.grouping.result import OUTLIER, Clustering, as_model
from mssr_stats.mixture.grouping.rule import STRAY, Answer, Judge
from mssr_stats.mixture.grouping.selection import GroupSelection, answers_of, candidates_of
from mssr_stats.mixture.grouping.untying import untied
from mssr_stats.mixture.options import MAX_FACTOR_VARIABLES, Options
from mssr_stats.mixture.table import Samples
from mssr_stats.report import call_text
from mssr_stats.runtime import TooLargeError

_CLOSE_VOTE = 0.02  # of support
_TOL, _MOST_ITERATIONS = 1e-5, 50  # of the last fit to all the rows of a long table


def cluster(
    formula: str,
    data: Any = None,
    n_groups: int | None = None,
    *,
    weights: Any = None,
    random_state: Any = 0,
    n_jobs: int | None = -1,
) -> Clustering:
    """Find the groups in a table, however skewed, heavy-tailed, coarse or wide it is.

    Gaussian, t and power-transformed mixtures are tried. Their components count as groups where
    the rows thin out between them, or where one population of any shape fits far worse. What that
    leaves open goes to the partition that the mixtures agree with most. No change of a column's
    units alters the groups.

    Args:
        formula: Such as `~ a + log(b) + kind`. The dot in `~ .` takes categories too, and passes
            over identifiers, constants and totals. Incomplete rows are kept.
        data: A DataFrame, or an array with `~ .`.
        n_groups: Leave it out to have the number found. Give one to see a runner-up answer.
        weights: How often each row occurs: a column's name, or whole numbers.
        random_state: The seed of the starts and of the resamples.
        n_jobs: The number of cores; -1 is all. The result does not depend on it.

    >>> import mssr_stats as ms
    >>> groups = ms.cluster("~ .", ms.datasets.load("faithful"))
    >>> groups.n_groups, groups.labels.value_counts().tolist()
    (2, [175, 97])
    """
    if n_groups is not None and check_count("n_groups", n_groups, 1) > MOST_COMPONENTS:
        raise TooLargeError(f"n_groups is {n_groups}, over the limit of {MOST_COMPONENTS}.")
    if data is None:
        raise ValueError('cluster takes a formula and then the table, as in cluster("~ .", data).')
    options = Options(missing="em", random_state=random_state)
    (used, counts), seed = read_weighted(formula, data, options, weights), options.seed
    if (d := len(used.table.steps)) > MAX_FACTOR_VARIABLES:
        raise TooLargeError(
            f"The table has {d:,} variables, over the limit of {MAX_FACTOR_VARIABLES:,}. Choose "
            "some, such as those that vary most."
        )
    sample = Judge.of(used.table, seed)
    search = Search(
        wide.narrowed(sample) if wide.is_wide(sample.table) else sample, seed, n_groups, n_jobs
    )
    choice = Choice(search)
    answer, stable = choice.stable(n_groups)
    finish = partial(_finished, search, sample, used, seed)
    mixture = finish(answer.mixture)
    order = mixture.weight_order()
    result = Clustering(mixture.reordered(order), answer.owners[order], used, seed)
    result.stand_ins = stand_ins(used.table)
    result.limits = outliers.limits(result.assign(used.table)[1], used.table.n_gaussian)
    result._labels = labels = result.predict(data)
    known = labels.notna().to_numpy()
    codes = labels[known].to_numpy(int) - OUTLIER
    sizes = np.bincount(codes, None if counts is None else counts[known], answer.n_groups + 1)
    result.n_outliers = int(sizes[0])
    result.profiles = group_profiles(used, labels.iloc[used.rows].to_numpy(int), result.n_groups)
    result.sizes = _sizes(sizes.astype(int), answer, stable)
    table, fits = candidates_of(choice, answer)
    result.selection = GroupSelection(
        table, formula, lambda at: as_model(finish(fits[at]), used, seed)
    )
    result.answers = answers_of(choice, answer.n_groups)
    result.notes = [_on_the_number(choice, answer, result.answers), *_notes(search, sample, used)]
    given = [f"weights={weights!r}" if isinstance(weights, str) else "weights=weights"]
    words = [repr(formula), "data", *given * (weights is not None)]
    call = call_text(cluster, *words, n_groups=n_groups, random_state=seed)
    result.call = f"import mssr_stats as ms\n\ngroups = {call}"
    return result


def _finished(search: Search, sample: Judge, used: ModelData, seed: int, fit: Mixture) -> Mixture:
    """Take a fit of the search to all the columns of a wide table, and all rows of a long one."""
    if search.judge is not sample:
        fit = wide.with_factors(sample.table, fit.posterior(search.judge.table)[0], seed)
    if sample.n == used.n:
        return fit
    fits = fit.fits()
    fits.racing = True  # so that any powers stay
    fits.run(Samples.of(untied(used.table, seed)[0]), _TOL, _MOST_ITERATIONS)
    return Mixture.of(fits, 0, used.n) if fits.sound[0] else fit


def _sizes(sizes: np.ndarray, answer: Answer, stable: np.ndarray) -> pd.DataFrame:
    """Return `Clustering.sizes`, from the number of outliers and then of each group's rows."""
    groups, real = pd.RangeIndex(answer.n_groups, name="group"), answer.owners != STRAY
    islands = dict(zip(answer.owners[real], answer.islands[real], strict=True))
    touches = [
        ", ".join(str(h) for h in groups if h != g and islands[h] == islands[g]) for g in groups
    ]
    columns = {"size": sizes[1:], "share": sizes[1:] / sizes.sum(), "stability": stable}
    return pd.DataFrame(columns | {"touches": touches}, groups)


def _on_the_number(choice: Choice, answer: Answer, answers: pd.DataFrame) -> str:
    """Return a sentence on the number of groups, or "" if the scores' gaps say all."""
    if (free := choice.favourite.n_groups) != answer.n_groups:
        if choice.search.asked:
            return f"That number was asked for; {free} would be found otherwise."
        return f"An answer with {free} is preferred at first, but does not survive resampling."
    if free >= MOST_COMPONENTS - 1:
        return f"There may be more, since at most {MOST_COMPONENTS} are tried."
    if free == 1 or not choice.is_open:
        return ""
    support, others = choice.favourite.support, answers[answers["n_groups"] != free]
    near = others["n_groups"][others["support"] > support - _CLOSE_VOTE]
    said = [f"It is a close call with {' or '.join(map(str, near))}."] * (len(near) > 0)
    if (scored := choice.search.answers[0].n_groups) != free:
        said.append(f"The best single model has {scored}, but the models agree most on these.")
    return " ".join(said)


def _notes(search: Search, sample: Judge, used: ModelData) -> list[str]:
    """Return sentences on how the search saw the table."""
    notes = []
    if sample.n < used.n:
        notes.append(
            f"The search saw {sample.n:,} of the rows, and the model was then fitted to all."
        )
    if search.judge is not sample:
        notes.append(
            f"The table is wide, so the search saw {search.judge.table.n_gaussian} combinations "
            "of its columns, and the model was then fitted to all."
        )
    if np.any(sample.table.steps != used.table.steps):
        notes.append("For the fit, tied values were spread over the intervals that they stand for.")
    return notes
