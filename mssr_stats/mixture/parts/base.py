"""A *part* models a block of columns. A component is the product of its parts.

A part holds what is fixed, such as its columns and their levels. What EM changes is apart from
it, in the *estimates*: a dict of arrays whose first axes are the fit and the component,
(B, K, ...). So one call serves all the starts of a search, or a batch of bootstrap samples. Methods
that describe one finished fit get its estimates without the first axis, (K, ...).
"""

import sys
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from mssr_stats.mixture.options import Options
from mssr_stats.mixture.table import Samples, Table

Estimates = dict[str, np.ndarray]
Name = tuple[int, str, str, str]
"""An estimate's component, parameter, variable and term."""

_STEP = 1e-4  # of the numerical derivatives


class Pace(NamedTuple):
    """How far the starts race, and how their leader is finished.

    It runs to `tol_factor` times the user's `tol`, and then for up to `polish_iter` more steps.
    One that is still a spurious maximum after `patience` steps is given up.
    """

    race_tol: float = 3e-4
    race_iter: int = 24
    tol_factor: float = 1.0
    polish_iter: int = 8
    patience: int = sys.maxsize


class Profile(NamedTuple):
    """A column's mean on the observed scale, or the probability of its `level`, by component."""

    level: str | None
    estimate: np.ndarray
    sd: Any = np.nan
    latent_mean: Any = np.nan


@dataclass(frozen=True, eq=False)
class Part(ABC):
    """The model of one kind of column. A subclass must give the five abstract methods.

    The other methods assume that each estimate has shape (B, K, columns) and is a free parameter.
    A missing value is NaN, and its log density must be 0.

    Attributes:
        columns: The positions of its columns in `Table.response`.
        title: What a summary calls it.
        positive: The estimates that are positive, whose errors are found on the log scale.
        families: The candidates that it offers where no column has a covariance family.
        runs_groups: Whether its `run_alone` can take rows that come in groups.
        pace: That of the search, where this part is the only one.
        creeps: Whether EM is usually so slow with it that `Momentum` pays.
    """

    columns: np.ndarray
    title: ClassVar[str] = "other"
    positive: ClassVar[tuple[str, ...]] = ()
    families: ClassVar[tuple[str, ...]] = ()
    runs_groups: ClassVar[bool] = False
    pace: ClassVar[Pace] = Pace()
    creeps: ClassVar[bool] = False

    @classmethod
    def of(cls, table: Table, columns: np.ndarray, options: Options) -> Self:
        """Return the part for these columns, with whatever it must learn from the table."""
        return cls(columns)

    def with_options(self, table: Table, options: Options) -> Self:
        """Return the part ready to be fitted under these options, as when it has been loaded."""
        return self

    def prepare(self, samples: Samples) -> Any:
        """Return the `data` of the methods below; here the values, shape (1 or B, n, columns).

        It is made once for all iterations, and must not depend on the weights.
        """
        return samples.response[..., self.columns]

    @abstractmethod
    def initial(self, families: np.ndarray, n_components: int) -> Estimates:
        """Return any valid estimates for B fits, one of each of `families`."""

    @abstractmethod
    def log_density(self, data: Any, estimates: Estimates) -> np.ndarray:
        """Return each row's log density in each component, as a new array (B, K, n)."""

    @abstractmethod
    def m_step(self, data: Any, owned: np.ndarray, estimates: Estimates) -> Estimates:
        """Return better estimates, from each row's weight in each component, `owned` (B, K, n)."""

    @abstractmethod
    def means(self, estimates: Estimates, table: Table) -> np.ndarray:
        """Return one fit's expected values, shape (K, n or 1, columns)."""

    @abstractmethod
    def sample(
        self, estimates: Estimates, labels: np.ndarray, table: Table, rng: np.random.Generator
    ) -> np.ndarray:
        """Return random values (n, columns) from the components `labels`; K is the noise."""

    def start_values(self, table: Table) -> np.ndarray | None:
        """Return its columns as the starts should see them, if not as they are."""
        return None

    def start(self, data: Any, owned: np.ndarray, estimates: Estimates, exact: bool) -> Estimates:
        """Make the first M-step. If that step iterates, `exact` asks for it to be finished."""
        return self.m_step(data, owned, estimates)

    def n_parameters(self, family: str, n_components: int) -> int:
        """Return the number of free parameters."""
        return sum(array.size for array in self.initial(np.array([family]), n_components).values())

    def n_chosen(self, estimates: Estimates) -> int:
        """Return the further parameters that one fit has chosen to use."""
        return 0

    def loosened(self, estimates: Estimates) -> Estimates:
        """Return estimates from which a replicate starts: off any bound that EM could not leave."""
        return estimates

    def as_fitted(self, estimates: Estimates) -> Self:
        """Return the part with that choice fixed, as replicates of the fit must have it."""
        return self

    def most_parameters(self) -> float:
        """Return the most parameters that its columns alone can identify."""
        return np.inf

    def run_alone(
        self, data: Any, weights: np.ndarray, estimates: Estimates, shares: np.ndarray, *limits: Any
    ) -> tuple[np.ndarray, np.ndarray] | None:
        """Run EM in place in a kernel of its own, if it has one, where it is the only part.

        `limits` are the tolerance and each fit's most steps. Returns their steps and convergence.
        """
        return None

    def obstacle(self, table: Table, family: str, n_components: int) -> str | None:
        """Return why a candidate cannot be fitted at all, if it cannot."""
        return None

    def spurious(
        self, data: Any, owned: np.ndarray, estimates: Estimates, shares: np.ndarray
    ) -> np.ndarray:
        """Return a key of `SPURIOUS` for each converged fit, or 0 where its maximum is sound."""
        return np.zeros(len(owned), np.intp)

    def noise_density(self, data: Any) -> np.ndarray:
        """Return each row's log density in the noise component, shape (1 or B, n)."""
        raise ValueError(f"There is no noise component for {self.title} columns. Leave out noise.")

    def imputed(self, estimates: Estimates, table: Table, shares: np.ndarray) -> np.ndarray:
        """Return its columns with the gaps filled, given the rows' responsibilities."""
        means, values = self.means(estimates, table), table.response[:, self.columns]
        own = shares.T[: len(means), :, None]
        return np.where(np.isnan(values), (own * means).sum(axis=0) / own.sum(axis=0), values)

    def names(self, estimates: Estimates, variables: list[str], terms: list[str]) -> list[Name]:
        """Name each of one fit's `values`, given its columns' and a regression's terms' names."""
        return [
            (k, parameter, variable, "")
            for parameter, array in estimates.items()
            for k in range(len(array))
            for variable in variables
        ]

    def values(self, estimates: Estimates) -> np.ndarray:
        """Return the estimates as they are reported, shape (B, names)."""
        return np.hstack([array.reshape(len(array), -1) for array in estimates.values()])

    def profiles(self, estimates: Estimates, table: Table) -> list[list[Profile]]:
        """Return what each of its columns looks like in one fit; here the means over the rows."""
        return [[Profile(None, means)] for means in self.means(estimates, table).mean(axis=1).T]

    def derivatives(self, estimates: Estimates) -> "Derivatives":
        """Return the derivatives of one fit's log density, for its standard errors and ICOMP."""
        return Derivatives(self, estimates)

    def inverse_information(
        self, estimates: Estimates, table: Table, owned: np.ndarray
    ) -> tuple[int, float, float]:
        """Return the size, trace and log determinant of one fit's block in ICOMP."""
        derivatives = self.derivatives(estimates)
        for component, own in enumerate(owned):
            derivatives.add_rows(table, component, own)
        return block_summary(1 / np.maximum(np.linalg.eigvalsh(derivatives.information()), 1e-8))

    def to_state(self) -> dict[str, Any]:
        """Return the part as plain arrays, numbers and text."""
        return asdict(self)

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """Undo `to_state`."""
        return cls(**state)

    def own(self, names: Sequence[str]) -> list[str]:
        """Return the names of its columns, from those of all the modelled ones."""
        return [names[j] for j in self.columns]


class Derivatives:
    """The derivatives of a part's log density at one fit, here by differences.

    A part with many parameters, shared ones or constraints overrides these methods. It may choose
    any `size` free parameters, best without units; `changes` maps them to what is reported.
    """

    def __init__(self, part: Any, estimates: Estimates) -> None:
        self.part, self.estimates = part, estimates
        self.size = sum(array.size for array in estimates.values())
        self._total = np.zeros((self.size, self.size))

    def add_rows(
        self, table: Table, component: int, owned: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Add rows of weight `owned` in a component to the information, and return their scores.

        The result is the positions of the parameters that bear on it, and (n, positions) scores.
        """
        owners = np.concatenate([np.indices(a.shape)[0].ravel() for a in self.estimates.values()])
        places, data = np.flatnonzero(owners == component), self.part.prepare(Samples.of(table))
        steps = _STEP * np.eye(self.size)[places]

        def slopes(origin: np.ndarray) -> np.ndarray:
            moved = self._moved(origin + np.vstack([steps, -steps]))
            own = {name: array[:, [component]] for name, array in moved.items()}
            above, below = np.split(self.part.log_density(data, own)[:, 0], 2)
            return (above - below) / (2 * _STEP)

        for place, step in zip(places, steps, strict=True):
            self._total[place, places] -= (slopes(step) - slopes(-step)) @ owned / (2 * _STEP)
        return places, slopes(np.zeros(self.size)).T

    def information(self) -> np.ndarray:
        """Return minus the Hessian of the weighted log densities of all the rows added."""
        return self._total

    def changes(self, moves: np.ndarray) -> np.ndarray:
        """Return the change in the reported values along each move (B, size), to first order."""
        above, below = (self.part.values(self._moved(step * moves)) for step in (_STEP, -_STEP))
        return (above - below) / (2 * _STEP)

    def held(self) -> tuple[Any, list[str]]:
        """Mark the reported values that are at a bound and so have no error, and say why."""
        return False, []

    def _moved(self, moves: np.ndarray) -> Estimates:
        ends, moved = np.cumsum([array.size for array in self.estimates.values()]), {}
        for (name, array), end in zip(self.estimates.items(), ends, strict=True):
            move = moves[:, end - array.size : end].reshape(-1, *array.shape)
            moved[name] = array * np.exp(move) if name in self.part.positive else array + move
        return moved


def block_summary(variances: np.ndarray) -> tuple[int, float, float]:
    """Return the size, trace and log determinant of a matrix with these eigenvalues."""
    return variances.size, float(variances.sum()), float(np.log(variances).sum())


def select(estimates: Estimates, index: Any) -> Estimates:
    """Index every array: by a number for one fit, or by None to make a batch of one."""
    return {name: array[index] for name, array in estimates.items()}
