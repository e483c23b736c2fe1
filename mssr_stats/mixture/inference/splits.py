"""Starts for K + 1 components from fits with K, for a batch of samples at once."""

from collections.abc import Iterator

import numpy as np

from mssr_stats.mixture.inference.replicates import Replicator
from mssr_stats.mixture.parts.base import select
from mssr_stats.mixture.parts.coordinates import Coordinates
from mssr_stats.mixture.search.em import Fits
from mssr_stats.mixture.search.kmeans import kmeans_labels
from mssr_stats.mixture.table import Samples

_ROUNDS = 4  # of Lloyd's iteration
_RANDOM_CUTS = ("sphered", "core", "slice", "ball", "tail", "slice")


def split_labels(
    fit: Replicator, samples: Samples, fits: Fits, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Yield partitions (B, n) into K + 1 components, with any noise as label K + 1.

    The first is k-means afresh. The next K halve each component by k-means. The rest cut a random
    component: in its own metric, by distance from its centre, by a random plane, or round a row.
    """
    k, table, gaussian = fits.n_components, fit.table, fit.mixture.gaussian
    labels = fits.posterior(samples)[0].argmax(axis=1)
    labels[labels == k] = k + 1
    space = Coordinates.of(table.response, table.weights, table.steps, table.predictors)
    weights, at = np.broadcast_to(samples.weights, labels.shape), np.arange(len(labels))
    standard = ((samples.response - space.centre) / space.spread).swapaxes(1, 2)
    design, covariates = space.design(table.predictors, labels.shape[1]).T, fit.covariates
    terms = design[1:] if covariates is None else np.vstack([design[1:], covariates.T[1:]])
    terms = np.broadcast_to(terms, (len(at), *terms.shape))

    def residuals(component: np.ndarray, whitened: bool) -> np.ndarray:
        """Return the rows' standardised distances (B, d, n) from one component of each fit."""
        own = weights * (labels == component[:, None]) + 1e-300
        means = np.nan_to_num(standard) @ (own / own.sum(axis=1, keepdims=True))[..., None]
        apart, j = np.nan_to_num(standard - means), gaussian.columns
        if len(j):
            one = select(fits.estimates[0], (at, component))
            means = (
                one["coefficients"].swapaxes(1, 2) @ design + gaussian.coordinates.centre[:, None]
            )
            exact = np.nan_to_num(samples.response.swapaxes(1, 2)[:, j] - means)
            axes = one["axes"] / one["unit"][..., None] / np.sqrt(one["variances"])[:, None]
            apart[:, j] = axes.swapaxes(1, 2) @ exact if whitened else exact / space.spread[j, None]
        return apart

    points = np.concatenate([np.nan_to_num(standard), terms], axis=1)
    yield np.where(labels < k, _kmeans(points, weights * (labels < k), k + 1, rng), labels)
    for c in range(k):
        own, points = labels == c, residuals(np.full(len(at), c), whitened=False)
        yield np.where(own & (_kmeans(points, weights * own, 2, rng) == 1), k, labels)
    for turn in range(max(fit.options.n_init - 2, len(_RANDOM_CUTS))):
        component = np.minimum(labels[at, _random_rows(weights * (labels < k), rng)], k - 1)
        own, points = labels == component[:, None], residuals(component, whitened=True)
        cut = _cut(_RANDOM_CUTS[turn % len(_RANDOM_CUTS)], points, terms, weights * own, rng)
        yield np.where(own & cut, k, labels)


def _cut(
    kind: str, points: np.ndarray, terms: np.ndarray, weights: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Mark the rows that leave a component, from its whitened residuals (B, d, n)."""
    count, d, _ = points.shape
    if kind == "sphered":
        return _kmeans(points, weights, 2, rng) == 1
    if kind == "core":
        return np.einsum("bjn,bjn->bn", points, points) < d * 0.7
    if kind == "ball":
        apart = points - points[np.arange(count), :, _random_rows(weights, rng)][..., None]
        return np.einsum("bjn,bjn->bn", apart, apart) < 0.5 * d
    along = _projected(points, rng)
    if kind == "tail":
        return along > 1.2
    # Two regressions that cross lie above their common one on one side, and below on the other.
    return (along * _projected(terms, rng) if terms.shape[1] else along) > 0


def _projected(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    direction = rng.standard_normal((len(points), 1, points.shape[1]))
    return (direction / np.linalg.norm(direction, axis=2, keepdims=True) @ points)[:, 0]


def _random_rows(weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    totals = np.cumsum(weights, axis=1)
    return (totals > rng.random((len(totals), 1)) * totals[:, -1:]).argmax(axis=1)


def _kmeans(
    points: np.ndarray, weights: np.ndarray, n_centres: int, rng: np.random.Generator
) -> np.ndarray:
    draws, rounds = rng.random((len(points), n_centres)), np.full(len(points), _ROUNDS)
    return kmeans_labels(points, weights, draws, rounds)
