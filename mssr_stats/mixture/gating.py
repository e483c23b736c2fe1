"""Covariates in the mixing weights: a multinomial logit, fitted within EM."""

import numpy as np

from .engine import Fits, Rows, pack_pooled, unpack_pooled

_RIDGE = 1e-8  # a row; it keeps Newton's step finite where a covariate separates components


def log_shares(covariates: np.ndarray, gate: np.ndarray) -> np.ndarray:
    """Return each row's log mixing weights, for coefficients `gate` (terms, shares)."""
    scores = covariates @ gate
    scores -= scores.max(axis=1, keepdims=True)
    return scores - np.log(np.exp(scores).sum(axis=1, keepdims=True))


def gate_information(covariates: np.ndarray, weights: np.ndarray, gate: np.ndarray) -> np.ndarray:
    """Return the information on `gate.ravel()`; adding one vector to every share is its null."""
    shares = np.exp(log_shares(covariates, gate))
    spread = (covariates[:, :, None] * shares[:, None, :]).reshape(len(shares), -1)
    r, k = gate.shape
    own = ((covariates.T * weights) @ spread).reshape(r, 1, r, k) * np.eye(k)[:, None, :]
    return own.reshape(r * k, r * k) - (spread.T * weights) @ spread


def gate_offsets(covariates: np.ndarray, gate: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return packed offsets that replace a fit's own mixing `weights` by the gate's."""
    own = np.log(np.maximum(weights[: gate.shape[1]], 1e-300))
    return pack_pooled(list((log_shares(covariates, gate) - own).T))


def fit_gate(
    fits: Fits, rows: Rows, covariates: np.ndarray, weights: np.ndarray, tol: float, max_iter: int
) -> np.ndarray:
    """Carry one pooled fit on with its weights a function of `covariates`; return the gate."""
    k, q, d = fits.sizes
    n_shares = k + rows.tiles.shape[2] - 1 - q - d
    gate = np.zeros((covariates.shape[1], n_shares))
    gate[0] = np.log(np.maximum(fits["weights"][0, :n_shares, 0], 1e-30))
    fits.restart()
    while True:
        before = fits["iterations"][0, 0, 0]
        offsets = gate_offsets(covariates, gate, fits["weights"][0, :, 0])
        posterior = fits.step(rows, tol, max_iter, offsets)
        if fits["iterations"][0, 0, 0] == before:
            fits.run(rows, tol, max_iter, offsets)
            return gate
        owned = unpack_pooled(posterior, len(weights))[:, :-1] * weights[:, None]
        gate = _improved(gate, covariates, weights, owned)


def _improved(
    gate: np.ndarray, covariates: np.ndarray, weights: np.ndarray, owned: np.ndarray
) -> np.ndarray:
    """Take one Newton step, halved until it gains."""
    current = log_shares(covariates, gate)
    slope = covariates.T @ (owned - np.exp(current) * weights[:, None])
    curvature = gate_information(covariates, weights, gate)
    ridge = _RIDGE * weights.sum() * np.eye(gate.size)
    step = np.linalg.solve(curvature + ridge, slope.ravel()).reshape(gate.shape)
    for halvings in range(20):
        moved = gate + step / 2**halvings
        if np.sum(owned * (log_shares(covariates, moved) - current)) >= 0:
            return moved
    return gate
