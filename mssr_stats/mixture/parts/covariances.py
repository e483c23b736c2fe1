"""The Gaussian part's covariances: how they are held, and how a family lets them move."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from mssr_stats.mixture.families import EQUAL, IDENTITY, VARIES, rules, simplest
from mssr_stats.mixture.parts.base import Estimates

index_pairs = lru_cache(maxsize=16)(np.triu_indices)
"""`np.triu_indices`, which a grid would otherwise make again for every candidate."""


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
    (k, d), speeds = variances.shape, turning_speeds(family, variances)
    eye, (i, j) = np.eye(d), (pairs[: len(speeds)] for pairs in index_pairs(d, 1))
    planes = eye[i, :, None] * eye[j, None] + eye[j, :, None] * eye[i, None]
    members = _members(rules(simplest(family, k))[2], k)
    turns = (speeds[:, None] * members)[..., None, None] * planes[:, None, None]
    return np.concatenate([stretches(family, k, d)[..., None] * eye, turns.reshape(-1, k, d, d)])


def stretches(family: str, k: int, d: int) -> np.ndarray:
    """Return the diagonals (m, K, d) of the directions that change volumes, and then shapes."""
    volume, shape, _ = rules(simplest(family, k))
    contrasts = np.eye(d)[:-1] - np.eye(d)[-1]
    shapes = _members(shape, k)[..., None] * contrasts[:, None, None]
    return np.concatenate([_members(volume, k)[..., None] * np.ones(d), shapes.reshape(-1, k, d)])


def turning_speeds(family: str, variances: np.ndarray) -> np.ndarray:
    """Return how fast a turn in each plane of two axes moves each component, shape (planes, K)."""
    (k, d), orientation = variances.shape, rules(simplest(family, len(variances)))[2]
    if orientation != EQUAL:
        return np.ones((d * (d - 1) // 2 * (orientation == VARIES), k))
    i, j = index_pairs(d, 1)
    ratios = np.sqrt(variances[:, i] / variances[:, j]).T
    speeds = ratios - 1 / ratios
    speeds[np.abs(speeds).max(axis=1) < 1e-9] = 1.0
    return speeds / np.abs(speeds).max(axis=1, keepdims=True)


def _members(rule: int, k: int) -> np.ndarray:
    """Return a row for each free copy of a parameter, which marks the components that use it."""
    return np.eye(k) if rule == VARIES else np.ones((int(rule == EQUAL), k))
