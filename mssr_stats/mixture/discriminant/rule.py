"""A fitted classifier, as plain arrays."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mssr_stats.mixture.fitted import Mixture
from mssr_stats.mixture.table import Table


@dataclass(frozen=True)
class Rule:
    """A mixture whose components belong to classes. `MixtureClassifier` is the interface to it.

    Attributes:
        mixture: All the components, class by class. Its likelihood is that of rows and labels.
        owners: Each component's class.
        families: Each class's family.
        joint: Whether the classes are the components of one family, or each has its own mixture.
    """

    mixture: Mixture
    owners: np.ndarray
    families: tuple[str, ...]
    joint: bool

    def to_state(self) -> dict[str, Any]:
        """Return the fields as plain values."""
        return vars(self) | {"mixture": self.mixture.to_state()}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Rule":
        """Restore what `to_state` returned."""
        return cls(**dict[str, Any](state, mixture=Mixture.from_state(state["mixture"])))

    @property
    def sizes(self) -> np.ndarray:
        """Each class's number of components."""
        return np.bincount(self.owners)

    @property
    def shares(self) -> np.ndarray:
        """Each class's weight."""
        return np.bincount(self.owners, self.mixture.shares)

    def with_shares(self, shares: np.ndarray) -> "Rule":
        """Return the rule for a population in which the classes have other weights."""
        weights = self.mixture.shares * (shares / self.shares)[self.owners]
        return replace(self, mixture=replace(self.mixture, shares=weights))

    def probabilities(self, table: Table) -> np.ndarray:
        """Return each row's probability of each class. Missing values are integrated out."""
        starts = np.flatnonzero(np.diff(self.owners, prepend=-1))
        return np.add.reduceat(self.mixture.posterior(table)[0], starts, axis=1)
