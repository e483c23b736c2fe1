"""`Clustering`: the groups of a table, and the rule that gives new rows to them."""

from typing import Any, Self

import numpy as np
import pandas as pd

from mssr_stats.arguments import check_choice
from mssr_stats.formula.in_memory import as_frame
from mssr_stats.mixture.data import ModelData
from mssr_stats.mixture.fitted import Mixture
from mssr_stats.mixture.grouping import plots
from mssr_stats.mixture.grouping.outliers import remoteness, without_strays
from mssr_stats.mixture.grouping.piles import placed, recorded_values
from mssr_stats.mixture.grouping.profiles import brief, by_group, in_words
from mssr_stats.mixture.grouping.rule import STRAY
from mssr_stats.mixture.grouping.selection import GroupSelection, model_name
from mssr_stats.mixture.grouping.stability import RESAMPLES, STABLE
from mssr_stats.mixture.options import Options
from mssr_stats.mixture.table import Table as Arrays
from mssr_stats.report import Picture, Result, Section, Summary, Table
from mssr_stats.storage import Saveable

OUTLIER = -1
_CLOSE_CALL = 10
_SHOWN_TRAITS, _SHOWN_ANSWERS, _SHOWN_OUTLIERS = 12, 4, 10
_PLAIN = (
    "owners",
    "limits",
    "stand_ins",
    "sizes",
    "profiles",
    "answers",
    "notes",
    "n_outliers",
    "call",
)
_RULE = (
    "A group is a set of rows with a valley round it, whatever its shape. Where there is no "
    "valley, a split must fit each row clearly better than one skewed, heavy-tailed or flat "
    "population does, unless plain Gaussians fit best of all. The score is SBC with that toll. "
    "Unless Gaussians fit best, the answer is then the division that the models tried agree with "
    "most, among those that keep the best-scoring model's valleys. That is its support."
)


class Clustering(Saveable, Result):
    """What `cluster` returns.

    Attributes:
        sizes: A row for each group: its `size`, its `share` of the rows, its `stability` under
            resampling (from 0 to 1), and the groups that it `touches` without a valley between.
        profiles: A row for each group and variable, or level of a category. `value` is the group's
            median or share, `low` and `high` are its quartiles, and `others` is the median or share
            in the other groups. `contrast` runs from -1, if the group lies below all other rows, to
            1, if above; for a level it is the difference in shares.
        answers: A row for each number of groups, that taken first: the `gap` from its best score
            to the best of all, the `support` of its groups (their mean adjusted Rand index with the
            models tried), whether valleys have `separated` them all, and their model.
        n_outliers: The number of rows that belong to no group.
        notes: Sentences on the answer, or "", and then on the search.
        selection: Every mixture that was tried.
        owners: The group of each of the `model`'s components; -1 if it only collects outliers.
        limits: How remote a row may be before it is an outlier, by the number of its values.
        stand_ins: For each pile, such as one of zeros: its column, its value, and the value near
            it by which its rows are placed.
    """

    sizes: pd.DataFrame
    profiles: pd.DataFrame
    answers: pd.DataFrame
    selection: GroupSelection
    notes: list[str]
    limits: np.ndarray
    stand_ins: np.ndarray
    n_outliers: int

    def __init__(self, mixture: Mixture, owners: np.ndarray, data: ModelData, seed: int) -> None:
        self.mixture_, self.owners, self.data_, self.seed = mixture, owners, data, seed
        self.formula = data.design.formula
        self._labels: pd.Series | None = None

    @property
    def n_groups(self) -> int:
        """The number of groups."""
        return int(self.owners.max()) + 1

    @property
    def labels(self) -> pd.Series:
        """Each row's group, on the table's index. -1 is an outlier; a row of gaps has none."""
        if self._labels is None:
            raise ValueError(
                "A saved clustering holds no rows. Use predict(data) for their labels."
            )
        return self._labels

    @property
    def outliers(self) -> pd.Index:
        """The index of the rows that belong to no group."""
        return self.labels.index[self.labels.eq(OUTLIER).fillna(False).to_numpy(bool)]

    @property
    def model(self) -> Any:
        """The `MixtureModel` behind the groups. A group may have several of its components."""
        return as_model(self.mixture_, self.data_, self.seed)

    def predict(self, data: Any) -> pd.Series:
        """Return each row's group, as in `labels`."""
        return self._added(data)[".group"].rename("group")

    def predict_proba(self, data: Any) -> pd.DataFrame:
        """Return each row's probability of each group, if it belongs to any."""
        return self._added(data).iloc[:, 2:].set_axis(range(self.n_groups), axis=1)

    def augment(self, data: Any) -> pd.DataFrame:
        """Return `data` with each row's `.group`, its `.uncertainty` and its probabilities."""
        frame = data if isinstance(data, pd.DataFrame) else as_frame(data)
        return frame.assign(**{name: own.array for name, own in self._added(data).items()})

    def assign(self, table: Arrays) -> tuple[np.ndarray, np.ndarray]:
        """Return the probabilities of the groups for rows as arrays, and the rows' remoteness."""
        real, table = self.owners != STRAY, placed(table, self.stand_ins)
        mixture = without_strays(self.mixture_, real)
        shares = np.nan_to_num(mixture.posterior(table)[0])
        remote = remoteness(mixture, table, shares.argmax(axis=1))
        return shares @ np.eye(self.n_groups)[self.owners[real]], remote

    def _added(self, data: Any) -> pd.DataFrame:
        table = self.data_.new_table(data)
        shares, remote = self.assign(table)
        seen = (~np.isnan(recorded_values(table)[:, self.mixture_.gaussian.columns])).sum(axis=1)
        labels = np.where(remote <= self.limits[seen], shares.argmax(axis=1), OUTLIER)
        shares[unknown := self.data_.unusable(table)] = np.nan
        columns = {
            ".group": pd.arrays.IntegerArray(labels, unknown) if unknown.any() else labels,
            ".uncertainty": 1 - shares.max(axis=1),
            **{f".probability_{group}": own for group, own in enumerate(shares.T)},
        }
        return pd.DataFrame(columns, as_frame(data).index)

    def summary(self) -> Summary:
        """Return the groups, what marks each, how stable it is, and the runner-up answers."""
        title = f"Groups: {self.formula}"
        return Summary(title, *self._verdict(), self._profile_table(_SHOWN_TRAITS), *self._method())

    def plot(self, kind: str | None = None, variables: Any = None, ax: Any = None) -> Any:
        """Plot the groups, and return the figure.

        Args:
            kind: "groups" draws the rows in the projection that separates them best, and "pairs"
                in the variables that do. "profiles" shows what marks each group, and "answers"
                the score and support of each number. The default is the first that can be drawn.
            variables: The names to show instead.
            ax: Axes to draw on, for a plot of one panel.
        """
        drawable = self._labels is not None and len(self.mixture_.gaussian.columns)
        kind = kind or ("groups" if drawable else "profiles")
        check_choice("kind", kind, ("groups", "pairs", "profiles", "answers"))
        if kind == "profiles":
            return plots.plot_profiles(self.profiles, self.sizes["size"], variables, ax)
        if kind == "answers":
            return plots.plot_answers(self.answers, self.n_groups, ax)
        if self._labels is None:
            raise ValueError('A saved clustering holds no rows to draw. Use kind="profiles".')
        labels = self._labels.iloc[self.data_.rows].to_numpy(int)
        rows = plots.Rows(self.mixture_, self.data_, labels, self.n_groups)
        return rows.plot(variables, ax) if kind == "groups" else rows.pairs(variables)

    def sections(self) -> list[Section]:
        """Return the sections of the report."""
        d, several = len(self.mixture_.gaussian.columns), self.n_groups > 1
        shown = {"groups": "The rows by group.", "pairs": "The rows by group, in their own units."}
        kinds = list(shown)[: (d > 0) + (d > 2)] if self._labels is not None else []
        far = " Far outliers are off the scale." * (bool(kinds) and len(self.outliers) > 0)
        *choice, columns = self._method()
        return [
            Section(
                "Result", *self._verdict(), *(Picture(self.plot(k), shown[k] + far) for k in kinds)
            ),
            Section(
                "What marks each group" if several else "The variables",
                Picture(self.plot("profiles"), "Red is higher than the other groups, blue lower.")
                if several
                else None,
                self._profile_table(100),
            ),
            Section("How the number was chosen", _RULE, *choice, Picture(self.plot("answers"))),
            Section("Data", columns),
        ]

    def _verdict(self) -> list[Any]:
        first = " ".join([self._headline(), *self.notes[:1]]).strip()
        if self.n_groups == 1:
            return [first, self._outlier_note()]
        sizes, marks = self.sizes, in_words(self.profiles)
        weak = ", ".join(map(str, sizes.index[sizes["stability"] < STABLE]))
        touching = ", ".join(map(str, sizes.index[sizes["touches"] != ""]))
        caption = f"Sizes (stability is the mean overlap with its match in {RESAMPLES} resamples)"
        return [
            first,
            "The medians and shares that mark each group, against those of all other rows:",
            [f"Group {group}: {words}." for group, words in enumerate(marks)],
            Table(sizes if touching else sizes.drop(columns="touches"), caption, 2),
            weak and f"Do not rely on group {weak}, which resampling often breaks up.",
            touching and f"Groups {touching} overlap: no valley marks their boundaries.",
            self._outlier_note(),
        ]

    def _headline(self) -> str:
        """Say how many groups there are, and at once if another number is nearly as good."""
        count = "There is one group" if self.n_groups == 1 else f"There are {self.n_groups} groups"
        if any(self.notes[:1]):
            return f"{count}."
        gaps = self.answers.set_index("n_groups")["gap"].drop(self.n_groups)
        if close := " or ".join(map(str, gaps.index[gaps < _CLOSE_CALL])):
            return f"{count}, but it is a close call with {close}."
        return count + ": no division of the rows is firm enough" * (self.n_groups == 1) + "."

    def _outlier_note(self) -> str:
        if not (count := self.n_outliers):
            return ""
        rows = "1 outlier belongs" if count == 1 else f"{count:,} outliers belong"
        sentence = f"{rows} to no group (label -1)"
        if self._labels is None:
            return sentence + "."
        some = ", ".join(map(str, self.outliers[:_SHOWN_OUTLIERS]))
        return f"{sentence}: index {some}{', ...' * (len(self.outliers) > _SHOWN_OUTLIERS)}."

    def _profile_table(self, most: int) -> Table:
        frame, names = by_group(self.profiles, "value", most), self.data_.design.response_names
        cut = len(by_group(self.profiles, "value", most + 1)) > len(frame)
        which = f"the {most} that differ most" if self.n_groups > 1 else f"the first {most}"
        cells = [
            [brief(value) if name in names else f"{value:.0%}" for value in row]
            for name, *row in frame.itertuples()
        ]
        text = pd.DataFrame(cells, frame.index).mask(frame.isna()).add_prefix("group ")
        return Table(text, "Medians, and shares of levels" + f" ({which})" * cut)

    def _method(self) -> list[Any]:
        fit, answers = self.mixture_, self.answers
        name = model_name(fit.shape, fit.family, fit.n_components, fit.n_factors)
        shown = (answers.index < _SHOWN_ANSWERS) | answers["n_groups"].isin([1, self.n_groups])
        valleys = np.where(answers["separated"], "yes", "no")
        rivals = answers.assign(separated=np.where(answers["n_groups"] == 1, "-", valleys))[shown]
        caption = (
            "The answer taken, and its rivals. The gap is in the score, and support is agreement "
            "with the models tried. Separated groups have valleys between them, which in a poorer "
            "model may be accidents. A group may take several of a model's components"
        )
        about = [*self.notes[1:], *self.data_.describe(), *self.data_.design.notes]
        return [Table(rivals, caption, 2), [f"The model is {name}.", *about]]

    def _state(self, rows: bool) -> dict[str, Any]:
        state = {name: getattr(self, name) for name in _PLAIN}
        fit = {"mixture": self.mixture_.to_state(), "data": self.data_.to_state(rows)}
        kept = {"labels": self._labels if rows else None, "candidates": self.selection.table}
        return state | fit | kept | {"seed": self.seed}

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        mixture, data = Mixture.from_state(state["mixture"]), ModelData.from_state(state["data"])
        result = cls(mixture, state["owners"], data, state["seed"])
        vars(result).update({name: state[name] for name in _PLAIN})
        result.selection = GroupSelection(state["candidates"], result.formula)
        result._labels = state["labels"]
        return result


def as_model(mixture: Mixture, data: ModelData, seed: int) -> Any:
    """Return one of the search's mixtures as a fitted `MixtureModel`."""
    from mssr_stats.mixture.model import MixtureModel  # here, as scikit-learn is slow to load

    shape = {"shape": mixture.shape, "factors": mixture.n_factors}
    options = Options(missing="em", random_state=seed, **shape)  # type: ignore[arg-type]
    return MixtureModel.from_mixture(mixture, data, options)
