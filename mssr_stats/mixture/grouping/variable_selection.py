"""The subsets that `select_variables` tried, and the role of each variable."""

from collections.abc import Callable, Sequence
from typing import Any

import pandas as pd

from mssr_stats.criteria import CRITERIA
from mssr_stats.mixture.data import ModelData
from mssr_stats.report import Picture, Section, Summary, Table, new_figure, plain
from mssr_stats.selection import Selection

_LISTED = 5
_ROLES = (
    "A variable that carries groups tells of them beyond the others. An echo differs between the "
    "groups only because it depends on such a variable. Noise tells nothing of them."
)


class VariableSelection(Selection[Any]):
    """The `Selection` that `select_variables` returns. Its one key is `variables`.

    `table` has a row for each subset that was tried: the step and the move that led to it, its
    best family and size, and the whole table's scores. `best()` is the mixture of the chosen
    variables. The search followed one criterion, so the others rank only the subsets that it met.

    Attributes:
        path: The subsets that the search went through, by step.
    """

    def __init__(
        self,
        tables: tuple[pd.DataFrame, pd.DataFrame],
        parents: list[dict[int, list[int]]],
        fitted: Callable[[int], Any],
        data: ModelData,
        criterion: str,
        call: str,
    ) -> None:
        self.path, self._parents, self._fitted = tables[1], parents, fitted
        self._names = data.design.response_names
        super().__init__(
            tables[0],
            [],
            keys=("variables",),
            criteria=CRITERIA,
            criterion=criterion,
            title=f"Variables that carry groups: {data.design.formula}",
            description=data.describe(),
            call=call,
        )

    @property
    def variables(self) -> list[str]:
        """The names of those that carry the groups; none if there is one group."""
        others = self._parents[self._winner(None)]
        return [name for j, name in enumerate(self._names) if j not in others]

    @property
    def roles(self) -> pd.DataFrame:
        """Each variable's role, "groups", "echo" or "noise", and the variables it depends on."""
        parents = self._parents[self._winner(None)]
        roles = {j: "groups" for j in range(len(self._names)) if j not in parents}
        for j, own in parents.items():  # in an order in which parents come first
            roles[j] = "echo" if any(roles[parent] != "noise" for parent in own) else "noise"
        rows = [
            (roles[j], ", ".join(self._names[parent] for parent in parents.get(j, [])))
            for j in range(len(self._names))
        ]
        return pd.DataFrame(rows, pd.Index(self._names, name="variable"), ["role", "depends_on"])

    def summary(self) -> Summary:
        """Return the variables by role, the search's path, and the runners-up."""
        return Summary(self.title, *self._verdict(), self.description)

    def plot(self, criteria: str | Sequence[str] | None = None) -> Any:
        """Plot one criterion along the path, among the subsets tried; return the figure."""
        name = self._criterion(
            criteria if criteria is None or isinstance(criteria, str) else criteria[0]
        )
        ax = new_figure(7, 1.6 + 0.4 * (len(self.path) + 1)).add_subplot()
        ax.plot(self.table[name], self.table["step"], "|", color="0.6", label="tried")
        ax.plot(self.path[name], self.path.index, "o-", color="#0072b2", label="taken")
        moves = [plain(move)[:40] for move in self.path["move"]]
        ax.set_yticks(range(len(moves) + 1), [*moves, "no better move"])
        ax.set(
            xlabel=f"{name} of the whole table (smaller is better)", ylim=(len(moves) + 0.5, -0.5)
        )
        ax.legend(fontsize="small", loc="upper left")
        return ax.figure

    def sections(self) -> list[Section]:
        """Return the sections of the report."""
        path = "The path of the search. Each tick is a subset that was tried at that step."
        ranks = {"groups": 0, "echo": 1, "noise": 2}
        roles = self.roles.sort_values("role", key=lambda own: own.map(ranks), kind="stable")
        return [
            Section("Result", *self._verdict(), Picture(self.plot(), path)),
            Section("Variables", _ROLES, roles),
            Section("Data", self.description),
            *self.best().sections("The mixture of the chosen variables"),
            Section("All subsets", Table(self.table, decimals=2)),
        ]

    def _model(self, position: int) -> Any:
        return self._fitted(position)

    def _verdict(self) -> list[Any]:
        roles, best = self.roles, self.table.iloc[self._winner(None)]
        first = f"By {self.criterion}, no variable carries groups: there is one."
        if self.variables:
            first = (
                f"By {self.criterion}, the groups are in {', '.join(self.variables)}: "
                f"{best['family']} with {best['n_components']} components."
            )
        echoes = roles[roles["role"] == "echo"]["depends_on"]
        noise = ", ".join(roles.index[roles["role"] == "noise"])
        others = [f"{name} only echoes {parents}." for name, parents in echoes.items()]
        steps = self.path[["move", "family", "n_components", self.criterion]]
        return [
            first,
            others + [f"Noise: {noise}."] * bool(noise and self.variables),
            Table(steps, "The search (the first two steps are always taken)", 2),
            Table(self.ranking().head(_LISTED), "The leading subsets", 2),
        ]
