"""Components of any shape, seen along one or two variables or directions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import gammaln, ndtr, ndtri, stdtr, stdtrit

from mssr_stats.mixture.fitted import Mixture

ELLIPSE_SHARE = 0.9


@dataclass(frozen=True)
class Outlines:
    """Each component's centre (K, m) and its scale matrix F F', on the components' own scale.

    Attributes:
        positions: Which of the Gaussian part's variables these are. None for directions, which
            combine variables that are already transformed.
    """

    mixture: Mixture
    means: np.ndarray
    factors: np.ndarray
    positions: Sequence[int] | None = None

    @classmethod
    def of(cls, mixture: Mixture, positions: Any) -> "Outlines":
        """Return the components along some of the Gaussian part's variables."""
        factors = mixture.parameters.factors_along(positions)
        return cls(mixture, mixture.means[:, positions], factors, list(positions))

    @property
    def scales(self) -> np.ndarray:
        """Each component's spread along the first variable."""
        return np.linalg.norm(self.factors[:, 0], axis=1)

    def observed(self, latent: np.ndarray) -> np.ndarray:
        """Take points (..., m) from the components' scale to the data's."""
        return self._through(self.mixture.gaussian.observed, latent)

    def latent(self, values: np.ndarray) -> np.ndarray:
        """Undo `observed`."""
        return self._through(self.mixture.gaussian.latent, values)

    def below(self, z: np.ndarray) -> np.ndarray:
        """Return the share of a component that lies below `z` of its scales from its centre."""
        return ndtr(z) if np.isinf(self.mixture.dof) else stdtr(self.mixture.dof, z)

    def reaching(self, shares: np.ndarray) -> np.ndarray:
        """Undo `below`."""
        return ndtri(shares) if np.isinf(self.mixture.dof) else stdtrit(self.mixture.dof, shares)

    def contour(self, component: int) -> np.ndarray:
        """Return the outline (2, points) round 90% of a component: an ellipse, on its own scale."""
        dof, angles = self.mixture.dof, np.linspace(0, 2 * np.pi, 100)
        squared = -2 * np.log(1 - ELLIPSE_SHARE)
        radius = np.sqrt(squared if np.isinf(dof) else dof * np.expm1(squared / dof))
        circle = radius * np.column_stack([np.cos(angles), np.sin(angles)])
        root = np.asarray(np.linalg.qr(self.factors[component].T, mode="r"))
        return self.observed(circle @ root + self.means[component]).T

    def densities(self, ends: Any) -> tuple[np.ndarray, np.ndarray]:
        """Return points along the only variable, with its `ends`, and each component's density."""
        means, scales, dof = self.means[:, 0], self.scales, self.mixture.dof
        near = (means[:, None] + scales[:, None] * np.linspace(-3.5, 3.5, 61)).reshape(-1, 1)
        grid, nudge = np.sort(np.r_[near, self.latent(np.c_[ends])], axis=0), 1e-4 * scales.min()
        squares = ((grid - means) / scales) ** 2
        logs = -squares / 2
        if np.isfinite(dof):
            logs = gammaln((dof + 1) / 2) - gammaln(dof / 2) - np.log(dof / 2) / 2
            logs = logs - (dof + 1) / 2 * np.log1p(squares / dof)
        slopes = 2 * nudge / (self.observed(grid + nudge) - self.observed(grid - nudge))
        heights = np.exp(logs) * slopes * self.mixture.shares[: len(means)] / scales
        return self.observed(grid)[:, 0], heights / np.sqrt(2 * np.pi)

    def _through(self, transform: Any, points: np.ndarray) -> np.ndarray:
        own = self.mixture.estimates[0]
        if self.positions is None or "power" not in own:
            return points
        whole = np.full((*points.shape[:-1], own["power"].shape[1]), np.nan)
        whole[..., self.positions] = points
        return transform(own, whole)[..., self.positions]
