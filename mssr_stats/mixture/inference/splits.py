"""Starts for K + 1 components from fits with K, for all the tables of a stack at once."""

from collections.abc import Iterator

import numpy as np

from mssr_stats.mixture.engine.fits import Fits
from mssr_stats.mixture.engine.stack import Stack
from mssr_stats.mixture.inference.replicates import Replicator
from mssr_stats.mixture.mixing import gated_posterior
from mssr_stats.mixture.search.kmeans import kmeans_labels

_ROUNDS = 4  # of Lloyd's iteration
_RANDOM_CUTS = ("sphered", "core", "slice", "ball", "tail", "slice")


def split_labels(
    fit: Replicator, stack: Stack, fits: Fits, gates: np.ndarray | None, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Yield partitions (B, n) into K + 1 components, with any noise as label K + 1.

    The first is k-means afresh. The next K halve each component by k-means. The rest cut a random
    component: in its own metric, by distance from its centre, by a random plane, or round a row.
    """
    k, q, d = fits.sizes
    labels = gated_posterior(fits, stack, fit.covariates, gates).argmax(axis=1)
    labels[labels == k] = k + 1
    columns = stack.unpack(stack.rows.tiles)
    design, response = columns[:, 1 : 1 + q], columns[:, 1 + q : 1 + q + d]
    spread, at = fit.mixture.coordinates.spread[:, None], np.arange(len(labels))
    coefficients, axes, variances, unit = (
        stack.read(fits, name) for name in ("coefficients", "axes", "variances", "unit")
    )
    whiteners = (axes / unit[:, None, :, None] / np.sqrt(variances)[:, :, None]).swapaxes(2, 3)
    terms = design[:, 1:]
    if fit.covariates is not None:
        further = np.broadcast_to(fit.covariates.T[1:], (len(at), *fit.covariates.T[1:].shape))
        terms = np.concatenate([terms, further], axis=1)

    def residuals(component: np.ndarray) -> np.ndarray:
        means = coefficients[at, component].swapaxes(1, 2) @ design
        return np.where(np.isnan(response), 0.0, response - means)

    points = np.concatenate([np.nan_to_num(response) / spread, terms], axis=1)
    afresh = _kmeans(points, stack.weights * (labels < k), k + 1, rng)
    yield np.where(labels < k, afresh, labels)
    for c in range(k):
        own, points = labels == c, residuals(np.full(len(at), c)) / spread
        yield np.where(own & (_kmeans(points, stack.weights * own, 2, rng) == 1), k, labels)
    for turn in range(max(fit.options.n_init - 2, len(_RANDOM_CUTS))):
        component = np.minimum(labels[at, _random_rows(stack.weights * (labels < k), rng)], k - 1)
        own, points = labels == component[:, None], whiteners[at, component] @ residuals(component)
        cut = _cut(_RANDOM_CUTS[turn % len(_RANDOM_CUTS)], points, terms, stack.weights * own, rng)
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
