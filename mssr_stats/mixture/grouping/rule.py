"""The rule that turns a mixture's components into groups.

SBC spends components on any misfit of shape, and the more rows, the more components. So a boundary
between two components is free only where the rows thin out along it. Components that no valley
parts form an *island*, which is one group unless its split gains `TOLL` times what its labels cost,
over a single population of flexible shape. The gain is for each row, so it does not grow with N.

Beside clear groups a shallow valley is a detail within one, so it counts only where none is deep.
"""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy.special import entr

from mssr_stats.mixture.fitted import Mixture, count_all_parameters
from mssr_stats.mixture.grouping.one_population import one_population
from mssr_stats.mixture.grouping.piles import placed, recorded_values, stand_ins
from mssr_stats.mixture.grouping.untying import untied
from mssr_stats.mixture.grouping.valleys import DEEP, SHALLOW, has_valley
from mssr_stats.mixture.table import Table

STRAY = -1
"""The group of a component that only collects outliers."""

TOLL = 0.5
"""An even split must gain 0.35 a row: twice what a Gaussian loses on a uniform variable."""

SEARCHED_ROWS, SEARCHED_MIXED_ROWS = 5000, 2000
LEAST_SHARE = 0.02
_LEAST_ROWS = 5
_FEW, _MOST_STRAYS = 0.05, 0.15  # of the rows
_SCATTERED, _MOST_SCATTERED = 3.0, 0.1  # times as wide as any other component; a share of the rows
_APART = 0.005  # components that share less of the smaller one's rows need no test
_STRONG, _VERY_STRONG = 6.0, 10.0  # evidence, as a difference of SBC, on Kass and Raftery's scale


@dataclass(frozen=True)
class Answer:
    """A mixture, read as groups.

    Attributes:
        owners: Each component's group, or `STRAY`.
        islands: Each component's island. Groups that share one have no valley between them.
        score: The mixture's SBC, plus what its islands pay. Smaller is better.
    """

    mixture: Mixture
    owners: np.ndarray
    islands: np.ndarray
    score: float

    @property
    def n_groups(self) -> int:
        """The number of groups."""
        return int(self.owners.max()) + 1

    @property
    def divides(self) -> bool:
        """Whether more than a few rows are in other groups than the largest."""
        return bool(self.mixture.shares[: len(self.owners)][self.owners > 0].sum() > _FEW)


def sample_rows(table: Table, seed: int) -> np.ndarray:
    """Return the positions of the rows, or of a sample, each as often as its weight says.

    They are sorted by their values, so that nothing depends on the order in which they came.
    """
    order = np.lexsort(recorded_values(table).T[::-1])
    total = np.cumsum(table.weights[order])
    size, mixed = round(total[-1]), 0 < table.n_gaussian < len(table.steps)
    most = SEARCHED_MIXED_ROWS if mixed else SEARCHED_ROWS
    marks = np.sort(np.random.default_rng(seed).choice(size, min(size, most), False)) + 0.5
    return order[np.searchsorted(total, marks * total[-1] / size)]


class Judge:
    """Reads mixtures of one table as groups.

    Args:
        table: Rows of weight 1, with exact values.
        filled: Its Gaussian columns, without gaps.
        recorded: The rows as they get their labels, if `table` has drawn values in their place.
    """

    def __init__(self, table: Table, filled: np.ndarray, recorded: Table | None = None) -> None:
        self.recorded = recorded
        self.table, self.n = table, len(table.weights)
        self.whole = table.response.copy()
        self.whole[:, table.columns_of("")] = filled
        self._rivals: dict[bytes, float] = {}

    @classmethod
    def of(cls, table: Table, seed: int) -> "Judge":
        """Return the judge of any table, who sees a sample of its rows, untied.

        Rows with gaps slow every fit down, so they are left out where they are few.
        """
        rows = sample_rows(table, seed)
        sample = table.take(rows, np.ones(len(rows)))
        plain, filled = untied(sample, seed)
        same = np.array_equal(plain.response, sample.response, equal_nan=True)
        recorded = None if same else placed(sample, stand_ins(sample))
        whole = ~np.isnan(plain.response[:, plain.columns_of("")]).any(axis=1)
        if whole.mean() < 1 - _FEW:
            return cls(plain, filled, recorded)
        return cls(plain.take(np.flatnonzero(whole)), filled[whole], recorded)

    def answers(
        self, mixture: Mixture, depth: float = DEEP, gaussians_fit: bool = False
    ) -> tuple[Answer, Answer]:
        """Return the rule's reading of a mixture, and that in which each component is a group.

        If `gaussians_fit`, no other shape was found to do better. SBC is then right to count
        components, and there is no toll: a lone island is split unless one population is clearly
        better, and one among others if its split is.
        """
        shares, density = mixture.posterior(self.table)
        k, labels = mixture.n_components, shares.argmax(axis=1)
        sizes = np.bincount(labels, minlength=k)[:k]
        islands = self._islands(mixture, shares, labels, self._real(mixture, sizes), depth)
        owners, apart = islands.copy(), np.where(islands == STRAY, STRAY, np.arange(k))
        too_many = sizes[islands == STRAY].sum() > _MOST_STRAYS * self.n
        score = forced = np.inf if too_many else mixture.criteria["SBC"]
        for island in np.unique(islands[islands != STRAY]):
            if len(members := np.flatnonzero(islands == island)) == 1:
                continue
            rows = np.flatnonzero(np.isin(labels, members))
            own = density[rows] + np.log(shares[np.ix_(rows, members)].sum(axis=1))
            deviance = -2 * (own - np.log(mixture.shares[members].sum())).sum()
            count = _n_parameters(mixture, k) - _n_parameters(mixture, k - len(members))
            gain = self._rival(mixture, rows) - deviance - count * np.log(self.n)
            toll = 2 * TOLL * len(rows) * entr(sizes[members] / len(rows)).sum() + _VERY_STRONG
            if gaussians_fit and gain > (-_STRONG if len(members) == k else _VERY_STRONG):
                gain, toll = np.inf, 0.0
            score, forced = score + np.clip(gain, 0, toll), forced + toll
            if gain > toll:
                owners[members] = members
        return (
            Answer(mixture, _by_size(owners, sizes), islands, float(score)),
            Answer(mixture, _by_size(apart, sizes), islands, float(forced)),
        )

    def owners(self, mixture: Mixture, labels: np.ndarray) -> np.ndarray | None:
        """Make each component a group or a stray, given those of the rows or of a sample of them.

        Return None if too many rows would be strays.
        """
        k = mixture.n_components
        sizes = np.bincount(labels, minlength=k) * self.n / len(labels)
        real = self._real(mixture, sizes)
        if sizes[~real].sum() > _MOST_STRAYS * self.n:
            return None
        return _by_size(np.where(real, np.arange(k), STRAY), sizes)

    def gain_over_islands(self, mixture: Mixture, answer: Answer) -> float:
        """Return how far a mixture's SBC is below that of one population for each island."""
        islands = answer.islands[answer.mixture.posterior(self.table)[0].argmax(axis=1)]
        kept, charge = islands != STRAY, np.log(self.n)
        names, sizes = np.unique(islands[kept], return_counts=True)
        rivals = sum(self._rival(answer.mixture, np.flatnonzero(islands == own)) for own in names)
        labels = 2 * kept.sum() * entr(sizes / kept.sum()).sum() + (len(sizes) - 1) * charge
        deviance = -2 * mixture.posterior(self.table)[1][kept].sum()
        return float(rivals + labels - deviance - mixture.n_params * charge)

    def _real(self, mixture: Mixture, sizes: np.ndarray) -> np.ndarray:
        """Mark the components that are neither tiny, nor small and scattered widely."""
        real = sizes >= (least := max(LEAST_SHARE * self.n, _LEAST_ROWS))
        if self.recorded is not None:  # a component may hold nothing but drawn values
            won = mixture.posterior(self.recorded)[0].argmax(axis=1)
            real &= np.bincount(won, minlength=len(sizes))[: len(sizes)] >= least
        if len(mixture.gaussian.columns) and (large := sizes > _MOST_SCATTERED * self.n).any():
            widths = np.log(mixture.gaussian.scales(mixture.estimates[0])).mean(axis=1)
            real &= widths < widths[large].max() + np.log(_SCATTERED)
        return real | (sizes == sizes.max())

    def _islands(
        self,
        mixture: Mixture,
        shares: np.ndarray,
        labels: np.ndarray,
        real: np.ndarray,
        depth: float,
    ) -> np.ndarray:
        """Give each real component the number of the first one in its island."""
        islands = np.where(real, np.arange(len(real)), STRAY)
        if not (d := len(mixture.gaussian.columns)):
            return islands  # categories have no shape that a component could be patching
        values = mixture.latent(self.whole)
        rows = [values[labels == k] for k in range(len(real))]
        roots = np.sqrt(shares)
        shared = roots.T @ roots
        for a, b in sorted(combinations(np.flatnonzero(real), 2), key=lambda pair: -shared[pair]):
            fewer = min(len(rows[a]), len(rows[b]))
            clear = fewer > 3 * d and shared[a, b] < _APART * fewer
            if islands[a] != islands[b] and not (clear or has_valley(rows[a], rows[b], depth)):
                islands[np.isin(islands, islands[[a, b]])] = islands[[a, b]].min()
        return islands

    def _rival(self, mixture: Mixture, rows: np.ndarray) -> float:
        if (key := rows.tobytes()) not in self._rivals:
            self._rivals[key] = one_population(self.table.take(rows), mixture, np.log(self.n))[0]
        return self._rivals[key]


def _n_parameters(mixture: Mixture, k: int) -> int:
    """Return the parameters of the mixture's family with `k` components, but for one weight."""
    return count_all_parameters(mixture.parts, mixture.family, k, k, None) + 1 if k else 1


def _by_size(owners: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Number the groups from 0, by falling size."""
    real = owners != STRAY
    _, which = np.unique(owners[real], return_inverse=True)
    numbered = np.full(len(owners), STRAY)
    numbered[real] = np.argsort(np.argsort(-np.bincount(which, sizes[real]), kind="stable"))[which]
    return numbered


def groups_note(mixture: Mixture, table: Table, seed: int) -> str:
    """Return a sentence if a mixture's components form fewer groups, and otherwise ""."""
    others = (table.predictors, table.covariates, table.groups)
    if mixture.n_components < 2 or not table.n_gaussian or any(x is not None for x in others):
        return ""
    judge = Judge.of(table, seed)
    if not (answer := judge.answers(mixture)[0]).divides:
        answer = judge.answers(mixture, SHALLOW)[0]
    if answer.n_groups == mixture.n_components:
        return ""
    sets = [np.flatnonzero(answer.owners == group) for group in range(answer.n_groups)]
    joined = "; ".join(", ".join(map(str, own)) for own in sets if len(own) > 1)
    strays = ", ".join(map(str, np.flatnonzero(answer.owners == STRAY)))
    reasons = [f"no valley parts components {joined}"] * bool(joined)
    reasons += [f"component{'s' * (',' in strays)} {strays} may only collect outliers"] * bool(
        strays
    )
    count = "one group" if answer.n_groups == 1 else f"{answer.n_groups} groups"
    return (
        f"Its {mixture.n_components} components form only {count}: {', and '.join(reasons)}. "
        "To ask how many groups there are, use cluster."
    )
