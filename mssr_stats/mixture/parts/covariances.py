"""The Gaussian part's covariances: how they are held, and how a family lets them move."""

from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from mssr_stats.mixture.families import EQUAL, IDENTITY, VARIES, rules, simplest
from mssr_stats.mixture.parts.base import Estimates


def factors_of(estimates: Estimates) -> np.ndarray:
    """Return F = diag(unit) axes diag(sqrt(variances)), so that a covariance is F F'."""
    sds = np.sqrt(estimates["variances"])
    return estimates["unit"][..., None] * estimates["axes"] * sds[..., None, :]


@dataclass(frozen=True)
class Parameters:
    """One mixture's weights and Gaussian estimates.

    `weights` has K + 1 entries, the last for noise, and `coefficients` is (K, q, d). The
    covariances are those of `factors_of`.
    """

    weights: np.ndarray
    coefficients: np.ndarray
    axes: np.ndarray
    variances: np.ndarray
    unit: np.ndarray

    @property
    def factors(self) -> np.ndarray:
        """The matrices F, shape (K, d, d)."""
        return factors_of(vars(self))

    def factors_along(self, positions: Any) -> np.ndarray:
        """Return the rows of F for some of the variables."""
        return self.factors[:, positions]

    @property
    def covariances(self) -> np.ndarray:
        """The covariances, shape (K, d, d)."""
        return self.factors @ self.factors.transpose(0, 2, 1)


@dataclass(frozen=True)
class FactorParameters:
    """The same for covariances L L' + diag(noise), with `loadings` L of shape (K, d, factors)."""

    weights: np.ndarray
    coefficients: np.ndarray
    loadings: np.ndarray
    noise: np.ndarray

    @property
    def factors(self) -> np.ndarray:
        """Matrices F of shape (K, d, factors + d), whose F F' are the covariances."""
        return self.factors_along(slice(None))

    def factors_along(self, positions: Any) -> np.ndarray:
        """Return such matrices for some of the variables."""
        sds = np.sqrt(self.noise[:, positions])
        own = sds[:, None] * np.eye(sds.shape[1])
        return np.concatenate([self.loadings[:, positions], own], axis=2)

    @property
    def covariances(self) -> np.ndarray:
        """The covariances, shape (K, d, d)."""
        covariances = self.loadings @ self.loadings.transpose(0, 2, 1)
        covariances[:, *np.diag_indices(self.noise.shape[1])] += self.noise
        return covariances


def reported_pairs(estimates: Estimates) -> tuple[np.ndarray, ...]:
    """Return the rows and columns of the covariances that the family does not fix at zero."""
    d, family = estimates["unit"].shape[-1], str(estimates["family"].flat[0])
    return np.diag_indices(d) if rules(family)[2] == IDENTITY else np.triu_indices(d)


def covariance_directions(family: str, variances: np.ndarray) -> np.ndarray:
    """Return the ways in which a family's covariances can move, shape (m, K, d, d).

    Direction S changes component k's covariance by F S[k] F', with F its `factors_of`.
    """
    k, d = variances.shape
    volume, shape, orientation = rules(simplest(family, k))
    eye = np.eye(d)
    moves = [(volume, np.tile(eye, (k, 1, 1)))]
    moves += [(shape, np.tile(np.diag(eye[j] - eye[-1]), (k, 1, 1))) for j in range(d - 1)]
    for i, j in combinations(range(d), 2) if orientation != IDENTITY else ():
        ratio = np.sqrt(variances[:, i] / variances[:, j])
        speed = ratio - 1 / ratio  # of a common rotation, in each component
        if orientation == VARIES or np.abs(speed).max() < 1e-9:
            speed = np.ones(k)
        plane = np.outer(eye[i], eye[j]) + np.outer(eye[j], eye[i])
        moves.append((orientation, (speed / np.abs(speed).max())[:, None, None] * plane))
    members = {IDENTITY: np.empty((0, k)), EQUAL: np.ones((1, k)), VARIES: np.eye(k)}
    return np.concatenate([members[rule][:, :, None, None] * move for rule, move in moves])
