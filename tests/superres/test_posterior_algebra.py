"""The matrix-free posterior against dense algebra, on a tiny image."""

import numpy as np
import pytest

from mssr_stats.datasets import picture, simulate_burst
from mssr_stats.frames.align.registration import positions_under
from mssr_stats.superres import ImagingOperator, reconstruct
from mssr_stats.superres.bayes.edge_prior import EdgePrior
from mssr_stats.superres.bayes.stationary_prior import NUGGET, StationaryPrior
from mssr_stats.superres.imaging.tiles import plan_tiles

SIZE, NOISE, LENGTH = 6, 0.03, 1.5


def dense(function, shape):
    units = np.eye(np.prod(shape), dtype=np.float32).reshape(-1, *shape)
    return np.stack([function(unit).ravel() for unit in units], axis=1).astype(float)


def equation_10(side, length):
    """exp(-d^2 / r^2) between the pixels of a square and their mirror images in its edges."""
    i = np.arange(side)
    along = sum(np.exp(-(((i[:, None] - j) / length) ** 2)) for j in (i, -1 - i, 2 * side - 1 - i))
    return np.kron(along, along) + NUGGET * np.eye(side**2)


@pytest.mark.parametrize("per_pixel", [False, True], ids=["eqs 12 and 13", "eqs 21 and 22"])
def test_mean_and_variance_equal_the_dense_solution(per_pixel):
    burst = simulate_burst(picture("camera")[150:174, 240:264], n_frames=4, noise=NOISE, shift=0.9)
    frames = burst.frames
    variances = np.full(frames.shape, NOISE**2)
    noise = {"noise": NOISE}
    if per_pixel:
        variances *= np.random.default_rng(0).uniform(0.2, 9, frames.shape)
        noise = {"noise": 1.0, "variances": variances}
    post = reconstruct(
        frames, 2, psf=0.4, motion=burst.matrices, prior="squared_exponential",
        strength=0.5, length=LENGTH, robust=False, **noise,
    )  # fmt: skip

    (tile,) = plan_tiles((0, 0, SIZE, SIZE), 2, 0.4)  # the image with its margin
    positions = np.stack([positions_under(m, (0, 0, SIZE, SIZE)) for m in burst.matrices])
    operator = ImagingOperator(positions - tile.grid[:2], tile.shape, 2, 0.4)
    w, side = dense(operator.forward, operator.fine_shape), operator.fine_shape[0]
    prior = frames[0].var() / 0.5 * equation_10(side, LENGTH)
    covariance = np.linalg.inv(np.linalg.inv(prior) + w.T @ (w / variances.reshape(-1, 1)))
    mean = frames[0].mean() + covariance @ w.T @ ((frames - frames[0].mean()) / variances).ravel()

    shown = (slice(-2 * tile.grid[0], 2 * (SIZE - tile.grid[0])),) * 2
    sd = np.sqrt(np.diag(covariance)).reshape(side, side)[shown]
    assert np.abs((post.image - mean.reshape(side, side)[shown]) / sd).max() < 0.05
    draws = post.sample(500)
    z = (draws.var(axis=0, ddof=1) / sd**2 - 1) / np.sqrt(2 / 499)
    assert np.abs(z).max() < 4.5
    assert abs(z.mean()) < 0.6
    assert np.mean(post.sd / sd) == pytest.approx(1, abs=0.05)
    neighbours = covariance.diagonal(1)[: side * (side - 1)].reshape(-1, side)[shown][:, :-1]
    offsets = draws - post.image
    assert np.mean(offsets[..., 1:] * offsets[..., :-1]) == pytest.approx(
        neighbours.mean(), rel=0.1
    )


def test_matern_covariance_falls_exponentially():
    prior = StationaryPrior("matern", (40, 40), length=3.0)
    column = np.linalg.inv(dense(prior.precision, (40, 40)))[20 * 40 + 20].reshape(40, 40)
    np.testing.assert_allclose(column[20, 21:28], np.exp(-np.arange(1, 8) / 3), atol=0.005)


def test_edge_prior_is_symmetric_and_its_perturbations_have_its_precision():
    rng = np.random.default_rng(0)
    prior = EdgePrior.around(rng.random((4, 5), np.float32))
    precision = dense(prior.precision, (4, 5))
    size = np.abs(precision).max()
    np.testing.assert_allclose(precision, precision.T, atol=1e-5 * size)
    assert np.linalg.eigvalsh(precision)[1] > 0  # only the overall level is free
    draws = np.stack([prior.perturbation(rng).ravel() for _ in range(5000)])
    np.testing.assert_allclose(np.cov(draws.T), precision, atol=0.06 * size)
