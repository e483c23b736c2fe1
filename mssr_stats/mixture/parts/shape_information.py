"""The information on the parameters of t and power-transformed components."""

from typing import Any

import numpy as np

from mssr_stats.mixture.engine.tails import FEWEST_DOF, MOST_DOF
from mssr_stats.mixture.families import IDENTITY, rules, scale_free
from mssr_stats.mixture.parts.base import Derivatives, Estimates, block_summary, select
from mssr_stats.mixture.parts.covariances import covariance_directions, factors_of
from mssr_stats.mixture.table import Samples, Table
from mssr_stats.runtime import TooLargeError

_STEP = 2e-4
_MOST_PLACES = 120  # parameters of one component, whose every pair takes a pass over the rows


class ShapeDerivatives(Derivatives):
    """Derivatives by differences, along moves that keep a fit in its family.

    The parameters are those of `GaussianDerivatives`, and then the log of the degrees of freedom
    and the powers, which all components share. One that is at its bound is held fixed.
    """

    def __init__(self, part: Any, estimates: Estimates) -> None:
        self.part, self.estimates = part, estimates
        self.family = str(estimates["family"][0])
        k, q, d = estimates["coefficients"].shape
        directions = covariance_directions(self.family, estimates["variances"])
        self.directions = directions[~directions[:, estimates["floored"]].any(axis=(1, 2, 3))]
        self.free_tails = "dof" in estimates and FEWEST_DOF < estimates["dof"][0] < MOST_DOF
        self.free_powers = np.zeros(0, np.intp)
        if "power" in estimates:
            inside = np.abs(estimates["power"][0] - 1) < part.transform.reach * (1 - 1e-9)
            self.free_powers = np.flatnonzero(inside)
        self.ends = np.cumsum([k * q * d, len(self.directions), self.free_tails])
        self.size = self.ends[-1] + len(self.free_powers)
        self._total = np.zeros((self.size, self.size))

    def add_rows(
        self, table: Table, component: int, owned: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Add to the Hessian, and return the rows' scores."""
        width = self.estimates["coefficients"][0].size
        places = np.r_[
            component * width + np.arange(width),
            self.ends[0] + np.flatnonzero(self.directions[:, component].any(axis=(1, 2))),
            np.arange(self.ends[1], self.size),
        ]
        if len(places) > _MOST_PLACES:
            raise TooLargeError(
                f"For this shape the observed information is limited to {_MOST_PLACES} parameters "
                f"a component, and the model has {len(places)}. Use the bootstrap."
            )
        steps, data = _STEP * np.eye(self.size)[places], self.part.prepare(Samples.of(table))

        def densities(moves: np.ndarray) -> np.ndarray:
            own = select(self._moved(np.vstack([moves, -moves])), (slice(None), [component]))
            return np.array(np.split(self.part.log_density(data, own)[:, 0], 2))

        single, middle = densities(steps), densities(0 * steps[:1])[0, 0]
        bends = (single.sum(axis=0) - 2 * middle) @ owned
        hessian = np.empty((len(places),) * 2)
        for i, step in enumerate(steps):
            both = (densities(steps[i:] + step).sum(axis=0) - 2 * middle) @ owned
            hessian[i, i:] = hessian[i:, i] = (both - bends[i] - bends[i:]) / (2 * _STEP**2)
        self._total[np.ix_(places, places)] -= hessian
        return places, (single[0] - single[1]).T / (2 * _STEP)

    def held(self) -> tuple[Any, list[str]]:
        """Mark the reported values that no move changes."""
        held = ~self.changes(np.eye(self.size)).round(12).any(axis=0)
        return held, ["An estimate at its bound is held fixed, and has no error."] * bool(
            held.any()
        )

    def _moved(self, moves: np.ndarray) -> Estimates:
        own = self.estimates
        moved = {name: array[None].repeat(len(moves), axis=0) for name, array in own.items()}
        shifts, along, tails, powers = np.split(moves, self.ends, axis=1)
        shifts = shifts.reshape(-1, *own["coefficients"].shape)
        moved["coefficients"] += shifts @ factors_of(own).swapaxes(1, 2)
        if self.free_tails:
            moved["dof"] *= np.exp(tails)
        if len(self.free_powers):
            moved["power"][..., self.free_powers] += powers[:, None]
        change, variances = np.tensordot(along, self.directions, 1), own["variances"]
        stretch, eye = np.diagonal(change, axis1=2, axis2=3), np.eye(variances.shape[1])
        moved["variances"] *= np.exp(stretch)
        if rules(self.family)[2] == IDENTITY:
            return moved
        # The same path through the family as in `GaussianDerivatives._bending`.
        gaps = variances[:, None] - variances[..., None]
        turning = (np.abs(gaps) > 1e-9 * variances[:, None]) & (not scale_free(self.family))
        rates = np.divide(variances[:, None], gaps, np.full(gaps.shape, 0.5), where=turning)
        turn = change * (1 - eye) * rates
        root = (eye + turn + turn @ turn / 2) * np.exp(stretch / 2)[:, :, None]
        axes, sds, _ = np.linalg.svd(np.sqrt(variances)[..., None] * root)
        return moved | {"axes": own["axes"] @ axes, "variances": sds**2}


def with_tails(block: tuple[int, float, float], table: Table) -> tuple[int, float, float]:
    """Add to a block of ICOMP the variance of 1 / dof, as it is near the Gaussian."""
    d = table.n_gaussian
    return tuple(np.add(block, block_summary(np.array([2 / (d * (d + 2) * table.weights.sum())]))))
