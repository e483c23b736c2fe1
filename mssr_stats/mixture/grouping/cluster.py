"""`cluster`: the groups in a table, with nothing to tune."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from mssr_stats.arguments import check_count
from mssr_stats.mixture.data import ModelData
from mssr_stats.mixture.fitted import Mixture
from mssr_stats.mixture.grouping import outliers, wide
from mssr_stats.mixture.grouping.candidates import MOST_COMPONENTS, Search
from mssr_stats.mixture.grouping.choice import MAJORITY, Choice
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
    labels, sizes = _counted(result, data, counts)
    if np.any(np.diff(sizes[1:]) > 0):  # the search saw other rows, or other values
        by_size = np.argsort(-sizes[1:], kind="stable")
        answer = replace(answer, owners=np.r_[np.argsort(by_size), STRAY][answer.owners])
        result.owners, stable = answer.owners[order], stable[by_size]
        labels, sizes = _counted(result, data, counts)
    result._labels = labels
    result.n_outliers = int(sizes[0])
    result.profiles = group_profiles(used, labels.iloc[used.rows].to_numpy(int), result.n_groups)
    result.sizes = _sizes(sizes, answer, stable)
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


def _counted(
    result: Clustering, data: Any, counts: np.ndarray | None
) -> tuple[pd.Series, np.ndarray]:
    """Return the rows' labels, and the number of outliers and then of each group's rows."""
    labels = result.predict(data)
    known = labels.notna().to_numpy()
    codes, weights = (
        labels[known].to_numpy(int) - OUTLIER,
        None if counts is None else counts[known],
    )
    return labels, np.bincount(codes, weights, result.n_groups + 1).astype(int)


def _sizes(sizes: np.ndarray, answer: Answer, stable: np.ndarray) -> pd.DataFrame:
    """Return `Clustering.sizes`, from the sizes that `_counted` gives."""
    groups, real = pd.RangeIndex(answer.n_groups, name="group"), answer.owners != STRAY
    islands = dict(zip(answer.owners[real], answer.islands[real], strict=True))
    touches = [
        ", ".join(str(h) for h in groups if h != g and islands[h] == islands[g]) for g in groups
    ]
    columns = {"size": sizes[1:], "share": sizes[1:] / sizes.sum(), "stability": stable}
    return pd.DataFrame(columns | {"touches": touches}, groups)


def _on_the_number(choice: Choice, answer: Answer, answers: pd.DataFrame) -> str:
    """Return sentences on how firm the number of groups is, or "" if the scores' gaps say all."""
    search, free, taken = choice.search, choice.favourite.n_groups, answer.n_groups
    if search.asked and free != taken:
        return f"That number was asked for; {free} would be found otherwise."
    if free >= MOST_COMPONENTS - 1:
        return f"There may be more, since at most {MOST_COMPONENTS} are tried."
    said, support, others = [], answers["support"].iloc[0], answers.iloc[1:]
    near = others["n_groups"][others["support"] > support - _CLOSE_VOTE].head(2)
    if free != taken:
        said.append(f"It is a close call with {free}, of which resampling breaks up a group.")
    elif choice.is_open and len(near):
        said.append(f"It is a close call with {' or '.join(map(str, near))}.")
    if (scored := search.answers[0].n_groups) not in (free, taken):
        said.append(f"The best score is that of {scored}, but the models tried agree on these.")
    if taken == 1 and choice.is_open:
        said.append("One population fits poorly, but the models tried agree on no division.")
    elif support < MAJORITY and not search.gaussians_fit:
        said.append(
            f"The models tried agree little on them (support {support:.2f}), so another "
            "random_state may give another number."
        )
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
