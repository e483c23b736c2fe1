import gstools as gs
import numpy as np
import pandas as pd
import pytest

import mssr_stats as ms


@pytest.fixture(scope="session")
def meuse():
    return ms.datasets.load("meuse")


@pytest.fixture(scope="session")
def meuse_grid():
    return ms.datasets.load("meuse_grid")


@pytest.fixture
def spherical():
    return gs.Spherical(dim=2, var=0.59, len_scale=897, nugget=0.05)


@pytest.fixture(scope="session")
def covariance_matrix():
    """GSTools' covariances between two sets of points, without the nugget."""

    def between(model, a, b):
        lags = (a[:, None] - b[None]).reshape(-1, a.shape[1])
        return model.cov_spatial(lags.T).reshape(len(a), len(b))

    return between


@pytest.fixture(scope="session")
def field(covariance_matrix):
    """An exact draw of a model at uniform points in the unit box, as columns x, y, z and v."""

    def draw(model, n, seed=0):
        rng = np.random.default_rng(seed)
        points = rng.random((n, model.dim))
        matrix = covariance_matrix(model, points, points) + (model.nugget + 1e-10) * np.eye(n)
        values = np.linalg.cholesky(matrix) @ rng.standard_normal(n)
        return pd.DataFrame(points, columns=list("xyz"[: model.dim])).assign(v=values)

    return draw


@pytest.fixture(scope="session")
def textbook(covariance_matrix):
    """The bordered Kriging equations, solved as they are written."""

    def solve(model, points, values, drift, targets, target_drift):
        n, p = drift.shape
        matrix = covariance_matrix(model, points, points) + model.nugget * np.eye(n)
        right = np.vstack([covariance_matrix(model, points, targets), target_drift.T])
        weights = np.linalg.solve(np.block([[matrix, drift], [drift.T, np.zeros((p, p))]]), right)
        return values @ weights[:n], model.sill - (weights * right).sum(axis=0)

    return solve
