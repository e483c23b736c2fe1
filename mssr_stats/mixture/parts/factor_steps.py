"""EM for factor analysers, as matrix products over a batch of fits.

A standardised row is x = mean + L f + e, where the q factors f and the noise e are independent.
Given the factors the variables are independent, so a missing value simply drops out of each sum.
Arrays have the axes (fit, component, ...), and no array has both the rows and the variables too.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from mssr_stats.mixture.engine.tails import FEWEST_DOF, MOST_DOF, gamma_terms, tail_terms
from mssr_stats.mixture.parts.base import Estimates


@dataclass(frozen=True)
class Columns:
    """Values (1 or B, n, d) with 0 for a gap, their squares, and which are `seen` if not all."""

    values: np.ndarray
    squares: np.ndarray
    seen: np.ndarray | None

    @classmethod
    def of(cls, values: np.ndarray) -> "Columns":
        """Return the columns of values that have NaN for a gap."""
        gaps = np.isnan(values)
        values = np.where(gaps, 0.0, values)
        return cls(values, values**2, (~gaps).astype(float) if gaps.any() else None)

    def seen_sum(self, terms: np.ndarray) -> np.ndarray:
        """Sum terms (B, ..., d) over the variables that each row has: (B, ..., n or 1)."""
        if self.seen is None:
            return terms.sum(axis=-1, keepdims=True)
        return _times(terms, self.seen.swapaxes(1, 2))

    def seen_total(self, terms: np.ndarray) -> np.ndarray:
        """Sum terms (B, ..., n) over the rows that have each variable: (B, ..., d or 1)."""
        return terms.sum(axis=-1, keepdims=True) if self.seen is None else _times(terms, self.seen)


def _times(terms: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    """Multiply (1 or B, ..., m) by (1 or B, m, p), in one product where the matrix is shared."""
    batch = 1 if len(matrices) == 1 else len(terms)
    flat = terms.reshape(batch, math.prod(terms.shape[:-1]) // batch, terms.shape[-1])
    count = max(len(terms), len(matrices))
    return (flat @ matrices).reshape(count, *terms.shape[1:-1], matrices.shape[2])


class Expected(NamedTuple):
    """What a row tells of its factors in each component.

    Attributes:
        scores: Their means (B, K, q, n).
        spread: Their covariance (B, K, n or 1, q, q).
        tails: The last three of `tail_terms`; for Gaussian components, only the weight of 1.
    """

    log_density: np.ndarray
    scores: np.ndarray
    spread: np.ndarray
    tails: tuple[Any, ...]


def expect(data: Columns, estimates: Estimates) -> Expected:
    """Return the rows' log densities and factors, by Woodbury's identity."""
    means, noise = estimates["means"], estimates["noise"]
    loadings = estimates["loadings"].swapaxes(2, 3)
    weighted, q = loadings / noise[:, :, None], loadings.shape[2]
    directions = np.concatenate([weighted, (means / noise)[:, :, None]], axis=2)
    along = _times(directions, data.values.swapaxes(1, 2))
    offsets = data.seen_sum(directions * means[:, :, None])
    if data.seen is None:
        inner = (weighted @ loadings.swapaxes(2, 3))[:, :, None]
    else:
        inner = np.moveaxis(data.seen_sum(weighted[:, :, None] * loadings[:, :, :, None]), 4, 2)
    inner = np.nan_to_num(inner) + np.eye(q)
    spread, pull = np.linalg.inv(inner), along[:, :, :q] - offsets[:, :, :q]
    if data.seen is None:
        scores = spread[:, :, 0] @ pull
    else:
        scores = np.einsum("bknij,bkjn->bkin", spread, pull)
    distance = _times(1 / noise, data.squares.swapaxes(1, 2)) - 2 * along[:, :, q]
    distance = np.maximum(distance + offsets[:, :, q] - (scores * pull).sum(axis=2), 0.0)
    constant = -0.5 * (data.seen_sum(np.log(2 * np.pi * noise)) + np.linalg.slogdet(inner)[1])
    if "dof" not in estimates:
        return Expected(constant - 0.5 * distance, scores, spread, (1.0,))
    dof, n_seen = estimates["dof"][:, :1, None], data.seen_sum(np.ones((1, 1, noise.shape[2])))
    fall, *tails = tail_terms(distance, dof, n_seen, gamma_terms(dof, n_seen))
    return Expected(constant + fall, scores, spread, tuple(tails))


def maximise(
    data: Columns, owned: np.ndarray, estimates: Estimates, least: np.ndarray
) -> Estimates:
    """Regress each variable on the factors, then give those the mean 0 and the covariance I again.

    That last move, a parameter expansion, is what makes EM quick for factors.
    """
    _, scores, spread, tails = expect(data, estimates)
    own_loadings, own_noise = (
        np.array([name[at] == "V" for name in estimates["family"][:, 0].tolist()]) for at in (0, 1)
    )
    counted, (n_fits, _, q, _) = owned * tails[0], scores.shape
    weighted = np.concatenate([counted[:, :, None] * scores, counted[:, :, None]], axis=2)
    counts, sizes = owned.sum(axis=2)[..., None, None] + 1e-300, weighted.sum(axis=3)
    if data.seen is None:
        whole = weighted[:, :, :q] @ scores.swapaxes(2, 3) + counts * spread[:, :, 0]
        products = whole[..., None]
    else:
        by_row = weighted[:, :, :q, None] * scores[:, :, None]
        by_row += owned[:, :, None, None] * np.moveaxis(spread, 2, 4)
        whole, products = by_row.sum(axis=4), data.seen_total(by_row)
    # Each variable's sums of products, about its own means.
    sums, cross = data.seen_total(weighted), _times(weighted, data.values)
    size = sums[:, :, q] + 1e-300
    mean, mean_score = cross[:, :, q] / size, sums[:, :, :q] / size[:, :, None]
    products = products - sums[:, :, :q, None] * mean_score[:, :, None]
    squares = _times(counted, data.squares) - size * mean**2
    cross = cross[:, :, :q] - sums[:, :, :q] * mean[:, :, None]

    loadings = np.empty(cross.shape)
    loadings[own_loadings] = _solved(products[own_loadings], cross[own_loadings])
    for tied in (~own_loadings & own_noise, ~own_loadings & ~own_noise):
        if tied.any():
            trust = (
                1 / estimates["noise"][tied][:, :, None]
                if own_noise[tied][0]
                else np.ones((1,) * 4)
            )
            pooled = (products[tied] * trust[:, :, None], cross[tied] * trust)
            loadings[tied] = _solved(*(each.sum(axis=1, keepdims=True) for each in pooled))
    if data.seen is None:
        fitted = products[..., 0] @ loadings
    else:
        fitted = np.einsum("bkijd,bkjd->bkid", products, loadings)
    residual, rows = squares + (loadings * (fitted - 2 * cross)).sum(axis=2), data.seen_total(owned)
    noise = np.where(
        own_noise[:, None, None],
        residual / (rows + 1e-300),
        residual.sum(axis=1, keepdims=True) / rows.sum(axis=1, keepdims=True),
    )

    centre = sizes[:, :, :q] / (sizes[:, :, q:] + 1e-300)
    means = mean + (loadings * (centre[..., None] - mean_score)).sum(axis=2)
    whole = whole - sizes[:, :, :q, None] * centre[:, :, None]
    pooled = whole.sum(axis=1, keepdims=True) / counts.sum(axis=1, keepdims=True)
    covariance = np.where(own_loadings[:, None, None, None], whole / counts, pooled)
    variances, axes = np.linalg.eigh(np.nan_to_num(covariance))
    root = axes * np.sqrt(np.maximum(variances, 0))[:, :, None] @ axes.swapaxes(2, 3)
    new = {"means": means, "loadings": (root @ loadings).swapaxes(2, 3)}
    if "dof" in estimates:
        slope, bend = ((owned * each).reshape(n_fits, -1).sum(axis=1) for each in tails[1:])
        factor = np.exp(slope / (np.hypot(slope, bend) + 1e-100))
        new["dof"] = np.clip(estimates["dof"] * factor[:, None], FEWEST_DOF, MOST_DOF)
    return estimates | new | {"noise": np.maximum(noise, least)}


def _solved(products: np.ndarray, cross: np.ndarray) -> np.ndarray:
    """Solve each variable's equations, from (B, K, q, q, d or 1) and (B, K, q, d)."""
    matrices = np.moveaxis(np.nan_to_num(products), 4, 2)
    ridge = 1e-12 * np.trace(matrices, axis1=3, axis2=4)[..., None, None] + 1e-200
    matrices = matrices + np.abs(ridge) * np.eye(cross.shape[2])
    if matrices.shape[2] == 1:
        return np.linalg.inv(matrices[:, :, 0]) @ cross
    return np.linalg.solve(matrices, cross.swapaxes(2, 3)[..., None])[..., 0].swapaxes(2, 3)


def weighted_fits(
    weights: np.ndarray, scores: np.ndarray, means: np.ndarray, loadings: np.ndarray
) -> np.ndarray:
    """Return mean + L f for each row, summed over the components under `weights`: (B, n, d)."""
    n_fits, _, n = weights.shape
    factors = (weights[:, :, None] * scores).reshape(n_fits, -1, n).swapaxes(1, 2)
    stacked = loadings.swapaxes(2, 3).reshape(n_fits, -1, means.shape[2])
    return weights.swapaxes(1, 2) @ means + factors @ stacked


def slopes(data: Columns, owned: np.ndarray, estimates: Estimates) -> np.ndarray:
    """Return the derivative of the weighted log densities by each value that is there."""
    _, scores, _, tails = expect(data, estimates)
    counted, precision = owned * tails[0], 1 / estimates["noise"]
    fitted = (estimates["means"] * precision, estimates["loadings"] * precision[..., None])
    return (
        weighted_fits(counted, scores, *fitted) - counted.swapaxes(1, 2) @ precision * data.values
    )
