"""Components with heavy tails: multivariate t distributions, in the 14 covariance families."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mssr_stats.mixture.engine.fits import LaneFits
from mssr_stats.mixture.engine.tails import FIRST_DOF
from mssr_stats.mixture.parts.base import Estimates, Name
from mssr_stats.mixture.parts.gaussian import Gaussian
from mssr_stats.mixture.parts.shape_information import ShapeDerivatives, with_tails
from mssr_stats.mixture.table import Table


@dataclass(frozen=True, eq=False)
class Student(Gaussian):
    """Columns that are jointly t in each component. A row far from a component barely moves it.

    The estimates are a `Gaussian`'s, whose covariances are now scale matrices, and `dof`, the
    degrees of freedom that all components share.
    """

    title = "t"
    positive = ("scale", "dof")

    def initial(self, families: np.ndarray, n_components: int) -> Estimates:
        """Return components that are all alike, with moderate tails."""
        dof = np.full((len(families), n_components), FIRST_DOF)
        return super().initial(families, n_components) | {"dof": dof}

    def load(self, estimates: Estimates, lanes: int = 1) -> LaneFits:
        """Return the estimates in the engine's form."""
        fits = super().load(estimates, lanes)
        fits.write("dof", estimates["dof"][:, :1])
        return fits

    def unload(self, fits: LaneFits, estimates: Estimates, pooled: bool = True) -> Estimates:
        """Return `estimates` with the parameters that the engine now holds."""
        count, k = estimates["family"].shape
        dof = fits.read("dof", pooled=pooled)[:count].repeat(k, axis=1)
        return super().unload(fits, estimates, pooled) | {"dof": dof}

    def n_parameters(self, family: str, n_components: int) -> int:
        """Return the family's count, and one for the tails."""
        return super().n_parameters(family, n_components) + 1

    def residuals(self, estimates: Estimates, n_rows: int, rng: np.random.Generator) -> np.ndarray:
        """Return rows of a spherical t."""
        return heavier(super().residuals(estimates, n_rows, rng), estimates, rng)

    def names(self, estimates: Estimates, variables: list[str], terms: list[str]) -> list[Name]:
        """Name the locations, the scales and the degrees of freedom."""
        return tail_names(super().names(estimates, variables, terms), len(estimates["dof"]))

    def values(self, estimates: Estimates) -> np.ndarray:
        """Return the estimates in the user's coordinates."""
        return np.hstack([super().values(estimates), estimates["dof"]])

    def derivatives(self, estimates: Estimates) -> Any:
        """Return derivatives by differences, along the directions that the family allows."""
        return ShapeDerivatives(self, estimates)

    def inverse_information(
        self, estimates: Estimates, table: Table, owned: np.ndarray
    ) -> tuple[int, float, float]:
        """Add the degrees of freedom to a Gaussian's blocks."""
        return with_tails(super().inverse_information(estimates, table, owned), table)


def heavier(normal: np.ndarray, estimates: Estimates, rng: np.random.Generator) -> np.ndarray:
    """Turn rows of Gaussian residuals into t ones."""
    dof = estimates["dof"][0]
    return normal / np.sqrt(rng.chisquare(dof, (len(normal), 1)) / dof)


def tail_names(names: list[Name], n_components: int) -> list[Name]:
    """Turn a Gaussian's names into a t's, whose scale is not its standard deviation."""
    renamed = [(k, "scale" if kind == "sd" else kind, *rest) for k, kind, *rest in names]
    return [*renamed, *((k, "dof", "", "") for k in range(n_components))]  # type: ignore[list-item]
