"""Families of covariances in space and time, and of several variables."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy.special import expit

from mssr_stats.geostat.covariance import FIT_BITS, Covariance, with_nugget
from mssr_stats.geostat.models import (
    Coregionalization,
    Metric,
    ProductSum,
    Separable,
    with_nugget_matrix,
)
from mssr_stats.geostat.variography.families import (
    LOG_NUGGET,
    LOG_SHARE,
    LONGEST_RANGE,
    VariogramFamily,
)

KINDS = ("metric", "separable", "product-sum")


@dataclass(frozen=True)
class SpaceTimeFamily(VariogramFamily):
    """One correlation function in space and in time, joined in one of the `KINDS`.

    The extras are logarithms: of the range in time; unless it is metric, of the odds of the nuggets
    in space and in time; for a product-sum, of their sills over the product's; and of the nugget.
    """

    kind: str = "metric"
    time_scale: float = 1.0

    has_edge: ClassVar[bool] = False

    def extra_bounds(self) -> list[Any]:
        """See `VariogramFamily`."""
        return [np.log([1e-7, LONGEST_RANGE]), *[LOG_SHARE] * self._n_shares, LOG_NUGGET]

    def extra_starts(self) -> list[np.ndarray]:
        """See `VariogramFamily`."""
        shares = [-2.0, -2.0, -1.0, -1.0][: self._n_shares]
        return [np.r_[np.log(span), shares, np.log(0.1)] for span in (0.003, 0.03, 0.2)]

    def covariance(self, parameters: np.ndarray) -> Covariance:
        """See `VariogramFamily`."""
        table, axes, nugget = (
            self.tables(parameters)[0],
            self.axes(parameters),
            np.exp(parameters[-1:]),
        )
        pace, nuggets, (*sills, product) = self._extras(parameters)
        if self.kind == "metric":
            axes[0, 3, 3] = pace
            return Covariance(table[None], FIT_BITS, axes, np.ones((1, 1, 1)), nugget, np.ones(1))
        return Covariance(
            np.array([with_nugget(table, share) for share in nuggets]), FIT_BITS,
            np.array([axes[0], np.diag([0, 0, 0, pace])]), np.reshape(sills, (2, 1, 1)), nugget,
            np.ones(1), float(product),
        )  # fmt: skip

    def model(self, parameters: np.ndarray, variances: np.ndarray) -> Any:
        """See `VariogramFamily`."""
        var, nugget = float(variances[0]), float(variances[0] * np.exp(parameters[-1]))
        pace, nuggets, shares = self._extras(parameters)
        duration = self.size / (pace * self.time_scale)
        if self.kind == "metric":
            joint = self.summed(parameters, var, nugget)
            return Metric(joint, joint.len_scale / duration)
        sills = var * shares[:2] if self.kind == "product-sum" else np.ones(2)
        space = self.summed(parameters, sills[0] * (1 - nuggets[0]), sills[0] * nuggets[0])
        time = type(space)(
            dim=1, var=sills[1] * (1 - nuggets[1]), len_scale=duration,
            nugget=sills[1] * nuggets[1], **{name: getattr(space, name) for name in space.opt_arg},
        )  # fmt: skip
        if self.kind == "separable":
            return Separable(space, time, var, nugget)
        return ProductSum(space, time, float(var * shares[2] / sills.prod()), nugget)

    @property
    def _n_shares(self) -> int:
        return 2 * KINDS.index(self.kind)

    def _extras(self, parameters: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """Return 1 over the range in time, the two nuggets, and the shares of the three terms."""
        extras = parameters[self.strains.stop : -1]
        weights = np.append(np.exp(extras[3:]) if len(extras) > 3 else [0.0, 0.0], 1)
        return float(np.exp(-extras[0])), expit(extras[1:3]), weights / weights.sum()


@dataclass(frozen=True)
class CoregionalFamily(VariogramFamily):
    """A linear model of coregionalisation, whose structures share one anisotropy.

    The extras are the lower triangles L of each structure's sills L L', and then of the nugget's.
    So every set of parameters gives a valid model.
    """

    n_variables: int = 2

    has_unit_sill: ClassVar[bool] = False
    has_edge: ClassVar[bool] = False

    def extra_bounds(self) -> list[Any]:
        """See `VariogramFamily`."""
        return [(-30.0, 30.0)] * len(self.extra_starts()[0])

    def extra_starts(self) -> list[np.ndarray]:
        """See `VariogramFamily`."""
        triangle, n = (
            np.eye(self.n_variables)[np.tril_indices(self.n_variables)],
            len(self.templates),
        )
        return [
            np.kron(np.sqrt([*[(1 - nugget) / n] * n, nugget]), triangle) for nugget in (0.1, 0.4)
        ]

    def shrunk(self) -> np.ndarray:
        """The nugget's cross terms have the prior too: only co-located rows inform them."""
        marked, (row, column) = super().shrunk(), np.tril_indices(self.n_variables)
        marked[-len(row) :] = row != column
        return marked

    def covariance(self, parameters: np.ndarray) -> Covariance:
        """See `VariogramFamily`."""
        sills, ones = self._sills(parameters), np.ones(self.n_variables)
        tables, axes = self.tables(parameters), self.axes(parameters)
        smooth = Covariance(tables, FIT_BITS, axes, sills[:-1], 0 * ones, ones)
        return with_nugget_matrix(smooth, sills[-1])

    def model(self, parameters: np.ndarray, variances: np.ndarray) -> Any:
        """See `VariogramFamily`."""
        sills = self._sills(parameters) * np.sqrt(np.outer(variances, variances))
        return Coregionalization(self.structures(parameters), sills[:-1], sills[-1])

    def _sills(self, parameters: np.ndarray) -> np.ndarray:
        roots = np.zeros((len(self.templates) + 1, self.n_variables, self.n_variables))
        lower = np.tri(self.n_variables, dtype=bool)
        roots[:, lower] = parameters[self.strains.stop :].reshape(len(roots), -1)
        sills = roots @ roots.swapaxes(1, 2)
        sills[-1] += np.exp(LOG_NUGGET[0]) * np.eye(self.n_variables)
        return sills
