"""Categories that are independent within each component: latent class analysis."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, product
from typing import Any, Self

import numpy as np

from mssr_stats.mixture.engine.levels import Cells, fit_latent_classes
from mssr_stats.mixture.options import Options
from mssr_stats.mixture.parts.base import Derivatives, Estimates, Name, Pace, Part, Profile
from mssr_stats.mixture.table import Samples, Table

_LEAST = 1e-14  # probability, so that no new row is impossible
_SOFTENING = 0.2  # of a start, towards the whole table: EM never leaves a probability of zero
_LOOSE = 1e-3
_FREED = 0.1  # the probability that a new class spreads over each column's levels
_BOUNDARY = 1e-6  # a smaller probability is on its way to 0
_MAX_LOG_CELLS = 400  # up to here, a row's probability is a product that cannot underflow


@dataclass(frozen=True, eq=False)
class Categorical(Part):
    """Each column has a probability for each of its levels, in each component.

    The estimate "probability" runs through all the columns' levels, shape (B, K, levels).

    Attributes:
        levels: The names of each column's levels.
    """

    levels: tuple[tuple[str, ...], ...]
    title = "categorical"
    creeps = True
    pace = Pace(race_tol=2e-5, race_iter=45, tol_factor=0.01)

    @classmethod
    def of(cls, table: Table, columns: np.ndarray, options: Options) -> Self:
        """Return the part with the levels that the formula found."""
        return cls(columns, tuple(tuple(table.recording(j).levels) for j in columns))

    @cached_property
    def sizes(self) -> np.ndarray:
        """Each column's number of levels."""
        return np.array([len(own) for own in self.levels])

    @cached_property
    def spans(self) -> list[slice]:
        """Where each column's levels lie among all."""
        return [slice(a, b) for a, b in pairwise(np.r_[0, np.cumsum(self.sizes)].tolist())]

    @cached_property
    def fits_kernel(self) -> bool:
        """Whether a row's probability is safely a product, as the kernel takes it."""
        return bool(np.log(self.sizes).sum() <= _MAX_LOG_CELLS)

    def totals(self, by_level: np.ndarray) -> np.ndarray:
        """Return, for each level, the sum over all the levels of its column."""
        starts = np.cumsum(self.sizes) - self.sizes
        return np.add.reduceat(by_level, starts, axis=-1).repeat(self.sizes, axis=-1)

    def prepare(self, samples: Samples) -> Cells:
        """Return the rows' levels, bundled."""
        return Cells.of(samples.response[..., self.columns], self.sizes)

    def initial(self, families: np.ndarray, n_components: int) -> Estimates:
        """Return equal probabilities."""
        even = (1 / self.sizes).repeat(self.sizes)
        return {"probability": np.tile(even, (len(families), n_components, 1))}

    def log_density(self, data: Cells, estimates: Estimates) -> np.ndarray:
        """Return the log probability of the levels that each row has."""
        return data.look_up(np.log(estimates["probability"]))

    def noise_density(self, data: Cells) -> np.ndarray:
        """Return that under equal probabilities."""
        return self.log_density(data, self.initial(np.empty(len(data.cells)), 1))[:, 0]

    def m_step(self, data: Cells, owned: np.ndarray, estimates: Estimates) -> Estimates:
        """Return each level's share of the component's rows that have a value."""
        return {"probability": self._shares(data.tally(owned))}

    def start(self, data: Cells, owned: np.ndarray, estimates: Estimates, exact: bool) -> Estimates:
        """Return those shares, moved a little towards the whole table's."""
        counts = data.tally(owned)
        own, overall = self._shares(counts), self._shares(counts.sum(axis=1, keepdims=True))
        return {"probability": own + _SOFTENING * (overall - own)}

    def loosened(self, estimates: Estimates) -> Estimates:
        """Return the probabilities with none at 0."""
        return {"probability": self._shares(np.maximum(estimates["probability"], _LOOSE))}

    def pulled_apart(
        self, estimates: Estimates, pulls: np.ndarray, rng: np.random.Generator
    ) -> Estimates:
        """Return each fit's components off their bounds, and moved along one random direction.

        Their log probabilities move by `pulls` (B, K) times standard normal numbers.
        """
        own, pulls = estimates["probability"], pulls[..., None]
        own = own + np.where(pulls > 0, _FREED, _FREED / 4) / self.sizes.repeat(self.sizes)
        direction = rng.standard_normal((len(own), 1, own.shape[2]))
        return {"probability": self._shares(own * np.exp(pulls * direction))}

    def _shares(self, counts: np.ndarray) -> np.ndarray:
        counts = counts + 1e-300
        return np.maximum(counts / self.totals(counts), _LEAST)

    def run_alone(
        self,
        data: Cells,
        weights: np.ndarray,
        estimates: Estimates,
        shares: np.ndarray,
        *limits: Any,
    ) -> tuple[np.ndarray, np.ndarray] | None:
        """Iterate in the kernel for latent classes."""
        if not self.fits_kernel:
            return None
        return fit_latent_classes(data, weights, estimates["probability"], shares, *limits)[:2]

    def n_parameters(self, family: str, n_components: int) -> int:
        """Return the levels, less one for each column, in every component."""
        return n_components * int((self.sizes - 1).sum())

    def most_parameters(self) -> float:
        """Return the cells of the table of all the columns, less one."""
        return float(np.exp(np.minimum(np.log(self.sizes).sum(), 100))) - 1

    def means(self, estimates: Estimates, table: Table) -> np.ndarray:
        """Return each column's likeliest level."""
        modes = [estimates["probability"][:, span].argmax(axis=1) for span in self.spans]
        return np.array(modes, float).T[:, None]

    def imputed(self, estimates: Estimates, table: Table, shares: np.ndarray) -> np.ndarray:
        """Fill each gap with its likeliest level, given the row."""
        own, values = estimates["probability"], table.response[:, self.columns]
        modes = [(shares[:, : len(own)] @ own[:, span]).argmax(axis=1) for span in self.spans]
        return np.where(np.isnan(values), np.array(modes).T, values)

    def sample(
        self, estimates: Estimates, labels: np.ndarray, table: Table, rng: np.random.Generator
    ) -> np.ndarray:
        """Return random levels; in the noise, all are equally likely."""
        own = np.vstack([estimates["probability"], (1 / self.sizes).repeat(self.sizes)])
        values = rng.random((len(labels), len(self.columns)))
        for j, span in enumerate(self.spans):
            values[:, j] = (own[:, span].cumsum(axis=1)[labels, :-1] < values[:, [j]]).sum(axis=1)
        return values

    def names(self, estimates: Estimates, variables: list[str], terms: list[str]) -> list[Name]:
        """Name each probability, with its level as the term."""
        pairs = [(v, level) for v, own in zip(variables, self.levels, strict=True) for level in own]
        return [
            (k, "probability", *pair)
            for k in range(len(estimates["probability"]))
            for pair in pairs
        ]

    def profiles(self, estimates: Estimates, table: Table) -> list[list[Profile]]:
        """Return the probability of each level."""
        return [
            [
                Profile(level, p)
                for level, p in zip(own, estimates["probability"].T[span], strict=True)
            ]
            for own, span in zip(self.levels, self.spans, strict=True)
        ]

    def derivatives(self, estimates: Estimates) -> Derivatives:
        """Return the exact derivatives."""
        return _LogOdds(self, estimates)

    def inverse_information(
        self, estimates: Estimates, table: Table, owned: np.ndarray
    ) -> tuple[int, float, float]:
        """Summarise the multinomial covariances of the probabilities, within their simplex.

        Half a row is added to each level, since a probability of 0 would have no variance.
        """
        counts = self.prepare(Samples.of(table)).tally(owned[None])[0] + 0.5
        totals, free = self.totals(counts), self.n_parameters("", len(counts))
        shares, sizes = counts / totals, self.sizes.repeat(self.sizes)
        # The non-zero eigenvalues of diag(p) - p p' multiply to L times the product of the p.
        log_determinant = np.log(shares) + (np.log(sizes) - (sizes - 1) * np.log(totals)) / sizes
        return free, float((shares * (1 - shares) / totals).sum()), float(log_determinant.sum())


class _LogOdds(Derivatives):
    """The parameters are each level's log odds against its column's likeliest level.

    A probability that has fallen to 0 is at a bound, not at a peak, so it is held fixed.
    """

    def __init__(self, part: Categorical, estimates: Estimates) -> None:
        self.part, self.shares = part, estimates["probability"]
        self.free, self.totals = (
            self.shares >= _BOUNDARY,
            np.zeros((len(self.shares), len(part.sizes))),
        )
        self.settled = ~self.free | (part.totals(self.free.astype(float)) < 2)
        for span in part.spans:
            self.free[
                np.arange(len(self.free)), span.start + self.shares[:, span].argmax(axis=1)
            ] = False
        self.owners = np.nonzero(self.free)[0]
        self.size = len(self.owners)

    def add_rows(
        self, table: Table, component: int, owned: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the scores: whether the row has the level, less its probability."""
        sizes, free = self.part.sizes, self.free[component]
        self.totals[component] += owned @ ~np.isnan(table.response[:, self.part.columns])
        values = table.response[:, self.part.columns.repeat(sizes)[free]]
        levels = np.concatenate([np.arange(size) for size in sizes])[free]
        scores = np.where(np.isnan(values), 0.0, (values == levels) - self.shares[component, free])
        return np.flatnonzero(self.owners == component), scores

    def information(self) -> np.ndarray:
        """Return n (diag(p) - p p') for each column and component."""
        total = np.zeros((self.size, self.size))
        places = np.cumsum(self.free).reshape(self.free.shape) - 1
        for k, (j, span) in product(range(len(self.free)), enumerate(self.part.spans)):
            free = self.free[k, span]
            own, p = places[k, span][free], self.shares[k, span][free]
            total[np.ix_(own, own)] = self.totals[k, j] * (np.diag(p) - np.outer(p, p))
        return total

    def changes(self, moves: np.ndarray) -> np.ndarray:
        """Return the changes in the probabilities."""
        odds = np.zeros((len(moves), *self.shares.shape))
        odds[:, self.free] = moves
        return (self.shares * (odds - self.part.totals(self.shares * odds))).reshape(len(moves), -1)

    def held(self) -> tuple[Any, list[str]]:
        """Mark the probabilities of 0 and 1."""
        note = f"{self.settled.sum():,} probabilities are held at 0 or 1, and have no error."
        return self.settled.ravel(), [note] * bool(self.settled.any())
