"""The candidates behind `cluster`'s answer, as a `Selection`."""

from collections.abc import Callable
from typing import Any

import pandas as pd

from mssr_stats.criteria import CRITERIA
from mssr_stats.mixture.candidates import KEYS, score_table
from mssr_stats.mixture.families import INDEPENDENT
from mssr_stats.mixture.fitted import Mixture
from mssr_stats.mixture.grouping.choice import Choice
from mssr_stats.mixture.grouping.rule import Answer
from mssr_stats.mixture.views.shapes import variant_name
from mssr_stats.selection import Selection

GROUPS = "GROUPS"
_SCORE = (
    "GROUPS is SBC plus a toll on each boundary between components that has no valley. It is "
    "given only for the leading candidates of each size, and not for those that were passed over "
    "by the vote, as unstable, or as having another number of groups than was asked for."
)


class GroupSelection(Selection[Any]):
    """The mixtures that `cluster` tried. The criterion GROUPS is their score.

    The table also has each candidate's `n_groups` and `support`. The scores are those of the
    search, which sees a sample of a long table and the leading components of a wide one. ICOMP is
    missing where there are gaps or categories.

    Args:
        fitted: Makes the model of a row of the table. A loaded selection has none.
    """

    def __init__(
        self, table: pd.DataFrame, formula: str, fitted: Callable[[int], Any] | None = None
    ) -> None:
        self._fitted = fitted
        super().__init__(
            table,
            [],
            keys=("shape", *KEYS),
            criteria=(GROUPS, *CRITERIA),
            criterion=GROUPS,
            title=f"Candidates for the groups: {formula}",
            description=[_SCORE],
        )

    def _model(self, position: int) -> Any:
        if self._fitted is None:
            raise ValueError("A saved clustering keeps only its own `model`. Run cluster again.")
        return self._fitted(position)

    def _name(self, position: int) -> str:
        return model_name(*(self.table[key].iat[position] for key in self.keys))


def model_name(shape: str, family: str, n_components: int, n_factors: int | None = None) -> str:
    """Name a candidate, as in "power-t VEE with 3 components"."""
    kind = "latent classes" if family == INDEPENDENT else variant_name(shape, n_factors, family)
    return f"{kind} with {n_components} component{'s' * int(n_components > 1)}"


def candidates_of(choice: Choice, taken: Answer) -> tuple[pd.DataFrame, list[Mixture]]:
    """Return the table of a search and its fits: the best of each shape, family and size."""
    search = choice.search
    judged = {id(answer.mixture): answer for answer in reversed(search.answers)}
    judged = {key: own for key, own in judged.items() if own.score > taken.score}
    judged[id(taken.mixture)] = taken

    def rank(fit: Mixture) -> tuple[bool, float]:
        return (False, judged[id(fit)].score) if id(fit) in judged else (True, -fit.loglik)

    best = {
        (fit.shape, fit.family, fit.n_components): fit
        for fit in sorted(search.mixtures, key=rank, reverse=True)
    }
    fits = [best[key] for key in sorted(best)]
    keys = [(fit.family, fit.n_components) for fit in fits]
    table = score_table(keys, [fit.n_params for fit in fits], fits)
    answers = [judged.get(id(fit)) for fit in fits]
    table.insert(0, "shape", [fit.shape for fit in fits])
    table.insert(3, "n_groups", pd.array([own and own.n_groups for own in answers], "Int64"))
    table.insert(6, GROUPS, [own.score if own else float("nan") for own in answers])
    supports = {id(own.mixture): own.support for own in reversed(choice.ballots) if own.support}
    table.insert(7, "support", [supports.get(id(fit), float("nan")) for fit in fits])
    return table, fits


def answers_of(choice: Choice, n_groups: int) -> pd.DataFrame:
    """Return a row for the number of groups that was taken, and for each other with a score."""
    scores = {own.n_groups: own.score for own in reversed(choice.search.answers)}
    scores.setdefault(n_groups, choice.answer(choice.best(n_groups)).score)
    counts = [own.n_groups for own in (choice.favourite, *choice.ballots) if own.n_groups in scores]
    rows = []
    for count in dict.fromkeys([n_groups, *counts]):
        ballot, gap = choice.best(count), scores[count] - min(scores.values())
        support = ballot.support if count > 1 else float("nan")
        rows.append((count, gap, support, *_about(choice.answer(ballot))))
    return pd.DataFrame(rows, columns=["n_groups", "gap", "support", "separated", "model"])


def _about(answer: Answer) -> tuple[bool, str]:
    mixture, n_islands = answer.mixture, len(set(answer.islands[answer.islands >= 0]))
    name = model_name(mixture.shape, mixture.family, mixture.n_components)
    return n_islands == answer.n_groups, name
