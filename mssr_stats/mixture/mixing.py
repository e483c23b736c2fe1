"""Covariates in the mixing weights: a multinomial logit, fitted within EM.

A *gate* holds the coefficients, shape (terms, shares). Several fits with the same covariates
have a stack of gates, shape (B, terms, shares).
"""

import numpy as np

_RIDGE = 1e-8  # a row; it keeps Newton's step finite where a covariate separates components
_HALVINGS = 20


def log_shares(covariates: np.ndarray, gates: np.ndarray) -> np.ndarray:
    """Return each row's log mixing weights, shape (..., shares, n)."""
    scores = np.swapaxes(gates, -1, -2) @ covariates.T
    scores -= scores.max(axis=-2, keepdims=True)
    return scores - np.log(np.exp(scores).sum(axis=-2, keepdims=True))


def gate_information(covariates: np.ndarray, weights: np.ndarray, gate: np.ndarray) -> np.ndarray:
    """Return the information on `gate.ravel()`; adding one vector to every share is its null."""
    shares = np.exp(log_shares(covariates, gate))
    return _information(covariates, weights[None], shares[None])[0]


def gate_from_labels(
    covariates: np.ndarray, weights: np.ndarray, labels: np.ndarray, n_shares: int
) -> np.ndarray:
    """Return gates that lean towards partitions (B, n): one Newton step from equal weights."""
    owned = (labels[:, None] == np.arange(n_shares)[:, None]) * (weights / weights.sum())
    return n_shares * (owned @ covariates).transpose(0, 2, 1)


def _information(covariates: np.ndarray, weights: np.ndarray, shares: np.ndarray) -> np.ndarray:
    (count, k, n), r = shares.shape, covariates.shape[1]
    spread = (covariates.T[:, None] * shares[:, None]).reshape(count, r * k, n)
    weighted = spread * weights[:, None]
    own = (weighted @ covariates).reshape(count, r, k, r, 1) * np.eye(k)[:, None, :]
    return own.reshape(count, r * k, r * k) - weighted @ spread.transpose(0, 2, 1)


def improved_gates(
    gates: np.ndarray,
    logs: np.ndarray,
    covariates: np.ndarray,
    weights: np.ndarray,
    owned: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Take one Newton step for each fit, halved until it gains; return gates and log weights."""
    shares = np.exp(logs)
    slope = ((owned - shares * weights[:, None]) @ covariates).transpose(0, 2, 1)
    ridge = _RIDGE * weights.sum(axis=1)[:, None, None] * np.eye(gates[0].size)
    curvature = _information(covariates, weights, shares) + ridge
    steps = np.linalg.solve(curvature, slope.reshape(len(gates), -1, 1)).reshape(gates.shape)
    pending = np.arange(len(gates))
    for halvings in range(_HALVINGS):
        moved = gates[pending] + steps[pending] / 2**halvings
        moved_logs = log_shares(covariates, moved)
        gains = np.einsum("bkn,bkn->b", owned[pending], moved_logs - logs[pending]) >= 0
        gates[pending[gains]], logs[pending[gains]] = moved[gains], moved_logs[gains]
        if not len(pending := pending[~gains]):
            break
    return gates, logs
