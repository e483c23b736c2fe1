"""The block-diagonal inverse information of a mixture, and its complexity C1.

This serves regressions, noise components and missing values; a plain mixture has the closed form
in `em`. The blocks are the mixing weights, each component's coefficients, and the covariances as
far as the family lets them move.
"""

from itertools import combinations

import numpy as np

from mssr_stats.criteria import complexity
from mssr_stats.mixture.engine.fits import Parameters
from mssr_stats.mixture.families import EQUAL, IDENTITY, VARIES, rules, simplest


def covariance_directions(family: str, variances: np.ndarray) -> np.ndarray:
    """Return the ways in which a family's covariances can move, shape (m, K, d, d).

    Direction S changes component k's covariance by F S[k] F', with F its `Parameters.factors`.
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


def block_complexity(
    family: str,
    parameters: Parameters,
    grams: np.ndarray,
    spread: np.ndarray,
    weight_variances: np.ndarray,
) -> float:
    """Return C1, with the responses in units of `spread`.

    `grams` (K, q, q) are the components' weighted cross-products of the orthonormal design, and
    `weight_variances` the eigenvalues of the mixing weights' block.
    """
    k, q, d = parameters.coefficients.shape
    factors = parameters.factors / spread[:, None]
    counts = grams[:, 0, 0]
    log_volumes = np.log(parameters.variances * (parameters.unit / spread) ** 2).sum(axis=1)
    informed = np.maximum(np.linalg.eigvalsh(grams, "U"), 1e-10 * counts[:, None])
    trace = (factors**2).sum(axis=(1, 2)) @ (1 / informed).sum(axis=1) + weight_variances.sum()
    log_determinant = q * log_volumes.sum() - d * np.log(informed).sum()
    log_determinant += np.log(weight_variances).sum()

    directions = covariance_directions(family, parameters.variances)
    m, upper = len(directions), np.triu_indices(d)
    whitened = (directions * np.sqrt(counts / 2)[:, None, None]).reshape(m, -1)
    moved = (factors @ directions @ factors.transpose(0, 2, 1))[..., upper[0], upper[1]]
    # In directions of unit information, the block's eigenvalues are the squared singular values.
    moved = np.linalg.solve(np.linalg.cholesky(whitened @ whitened.T), moved.reshape(m, -1))
    trace += (moved**2).sum()
    pivots = np.abs(np.diag(np.linalg.qr(moved.T, mode="r")))
    log_determinant += 2 * np.log(np.maximum(pivots, 1e-150)).sum()
    return float(complexity(m + k * q * d + len(weight_variances), trace, log_determinant))
