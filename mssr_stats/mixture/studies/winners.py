"""What the criterion study and the bootstrap of the winners share: a grid, and its tallies."""

from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd

from mssr_stats.arguments import check_choice, check_count
from mssr_stats.criteria import CRITERIA
from mssr_stats.mixture.cross_validation import add_cross_validation
from mssr_stats.mixture.families import simplest
from mssr_stats.mixture.fitted import Mixture
from mssr_stats.mixture.options import Options
from mssr_stats.mixture.resampling import Observations
from mssr_stats.mixture.select import MixtureSelection
from mssr_stats.mixture.shape_grid import Variant, fit_variants, options_of
from mssr_stats.mixture.views.shapes import variant_name
from mssr_stats.report import Result, Table
from mssr_stats.runtime import TooLargeError
from mssr_stats.selection import winning

MAX_REPLICATES = 100_000


@dataclass(frozen=True)
class CandidateGrid:
    """The candidates, family by family, and how they are fitted and scored."""

    sizes: list[int]
    variants: list[Variant]
    cv: int | None

    @classmethod
    def of(cls, selection: MixtureSelection) -> "CandidateGrid":
        """Return the grid that a selection searched."""
        sizes = selection.table["n_components"].unique().tolist()
        rows = [row for _, row in selection.table.iloc[:: len(sizes)].iterrows()]
        blocks = groupby(rows, lambda row: options_of(row, selection.options))
        variants = [Variant(own, tuple(row["family"] for row in block)) for own, block in blocks]
        return cls(sizes, variants, selection.cv)

    @property
    def families(self) -> list[str]:
        """The families' names, with their shape and factors where they have any."""
        return [family_label(v.options, family) for v in self.variants for family in v.families]

    @property
    def criteria(self) -> tuple[str, ...]:
        """The criteria's names."""
        return CRITERIA + ("CV",) * (self.cv is not None)

    def choose(self, sample: Observations) -> tuple[np.ndarray, list[Mixture | str]]:
        """Fit every candidate; return the position of each criterion's winner, and the fits."""
        tables, fits = zip(
            *fit_variants(sample.table, self.variants, self.sizes, 1, None), strict=True
        )
        for own, variant in zip(tables, self.variants, strict=True):
            if self.cv is not None:
                add_cross_validation(own, sample, variant.options, self.cv, 1)
        table, mixtures = pd.concat(tables), [fit for block in fits for fit in block]
        scores = table[list(self.criteria)].to_numpy().T
        return winning(scores, table["n_params"].to_numpy()), mixtures

    def choices(self, winners: np.ndarray) -> pd.DataFrame:
        """Name the winners (replicates, criteria), in a row for each; missing if there is none."""
        replicate, criterion = np.indices(winners.shape).reshape(2, -1)
        family, size = np.divmod(winners.ravel(), len(self.sizes))
        return pd.DataFrame(
            {
                "replicate": replicate,
                "criterion": pd.Categorical.from_codes(criterion, pd.Index(self.criteria)),
                "family": pd.Categorical.from_codes(family, pd.Index(self.families)),
                "n_components": pd.arrays.IntegerArray(np.take(self.sizes, size), family < 0),
            }
        )

    def describe(self) -> str:
        """Return a sentence on the candidates."""
        sizes = ", ".join(map(str, self.sizes))
        if len(self.sizes) == self.sizes[-1] - self.sizes[0] + 1 > 2:
            sizes = f"{self.sizes[0]} to {self.sizes[-1]}"
        folds = "" if self.cv is None else f" CV uses {self.cv} folds."
        return f"The candidates are {', '.join(self.families)} with K = {sizes}.{folds}"


def family_label(options: Options, family: str) -> str:
    """Return the name under which a study counts a family."""
    plain = options.shape == "gaussian" and options.factors is None
    return family if plain else variant_name(options.shape, options.factors, family)


def check_replicates(count: Any) -> int:
    """Return a valid number of replicates."""
    if check_count("n_replicates", count, 2) > MAX_REPLICATES:
        raise TooLargeError(
            f"n_replicates is {count:,}, over the limit of {MAX_REPLICATES:,}, at which the Monte "
            "Carlo error is already under 0.2%. Use fewer."
        )
    return int(count)


def agreement(choices: pd.DataFrame, family: str, n_components: int) -> pd.DataFrame:
    """Return, for each choice, how it stands to one model. With K = 1, VVV and EEE are alike."""
    sizes = choices["n_components"].to_numpy(float, na_value=np.nan)
    names = choices["family"]
    alone = [name for name in names.cat.categories if simplest(name, 1) == simplest(family, 1)]
    same = np.where((sizes == 1) & (n_components == 1), names.isin(alone), names == family)
    return pd.DataFrame(
        {
            "model": same & (sizes == n_components),
            "n_components": sizes == n_components,
            "family": same,
            "fewer": sizes < n_components,
            "more": sizes > n_components,
        },
        choices.index,
    )


def standard_error(share: Any, n_replicates: int) -> Any:
    """Return the Monte Carlo error of a share, sqrt(p (1 - p) / R)."""
    return np.sqrt(share * (1 - share) / n_replicates)


def percentages(shares: pd.DataFrame, caption: str, n_replicates: int | None = None) -> Table:
    """Return shares as a table of percentages, with Monte Carlo errors if given their count."""
    if n_replicates is None:
        return Table(100 * shares, caption, decimals=0)
    cells = shares.map(lambda p: f"{100 * p:3.0f} ({100 * standard_error(p, n_replicates):.1f})")
    return Table(cells, f"{caption} (Monte Carlo error in brackets)")


class ReplicateWinners(Result):
    """The winners of many replicates, with a summary and a report.

    Attributes:
        choices: A row for each replicate and criterion, with the winner's family and n_components.
        n_replicates: The replicates behind each share.
    """

    choices: pd.DataFrame
    grid: CandidateGrid
    n_replicates: int
    title: str
    _groups: tuple[str, ...] = ("criterion",)

    def frequencies(self, by: str = "n_components") -> pd.DataFrame:
        """Return the share of replicates that chose each "n_components", "family" or "model"."""
        check_choice("by", by, ("n_components", "family", "model"))
        keys = ["family", "n_components"] if by == "model" else [by]
        groups = list(self._groups)
        counts = self.choices.groupby(groups + keys, observed=True).size()
        wide = counts.unstack(keys, fill_value=0)
        rows = self.choices.groupby(groups, observed=True).size().index
        tried = {"n_components": self.grid.sizes, "family": self.grid.families}.get(by)
        columns = wide.columns.sort_values() if tried is None else pd.Index(tried, name=by)
        return wide.reindex(index=rows, columns=columns, fill_value=0) / self.n_replicates

    def _heading(self) -> str:
        return self.title

    def _cautions(self) -> list[str]:
        sentences = []
        failed = self.choices[self.choices["family"].isna()]
        if lost := failed["criterion"].value_counts().max():
            sentences.append(
                f"In {lost} samples no candidate could be scored. They count as misses."
            )
        largest = self.grid.sizes[-1]
        edge = self.frequencies()[largest].groupby("criterion", observed=True).max()
        if len(self.grid.sizes) > 1 and (edge >= 0.2).any():
            sentences.append(
                f"{largest} components, the most tried, won a fifth of the time or more under "
                f"{', '.join(edge.index[edge >= 0.2])}. A wider range may change those shares."
            )
        return sentences
