"""Covariates in the mixing weights: a multinomial logit, fitted within EM.

A *gate* holds the coefficients, shape (terms, shares). Several tables with the same covariates
have a stack of gates, shape (B, terms, shares).
"""

import numpy as np

from mssr_stats.mixture.engine.fits import Fits, pack_pooled
from mssr_stats.mixture.engine.stack import Stack

_RIDGE = 1e-8  # a row; it keeps Newton's step finite where a covariate separates components
_HALVINGS = 20


def log_shares(covariates: np.ndarray, gate: np.ndarray) -> np.ndarray:
    """Return each row's log mixing weights, shape (n, shares)."""
    return _log_shares(covariates, gate).T


def gate_information(covariates: np.ndarray, weights: np.ndarray, gate: np.ndarray) -> np.ndarray:
    """Return the information on `gate.ravel()`; adding one vector to every share is its null."""
    shares = np.exp(_log_shares(covariates, gate))
    return _information(covariates, weights[None], shares[None])[0]


def gate_offsets(covariates: np.ndarray, gate: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return packed offsets that replace a fit's own mixing `weights` by the gate's."""
    return pack_pooled(list(_offsets(_log_shares(covariates, gate), weights)))


def gate_from_labels(
    covariates: np.ndarray, weights: np.ndarray, labels: np.ndarray, n_shares: int
) -> np.ndarray:
    """Return gates that lean towards partitions (B, n): one Newton step from equal weights."""
    owned = (labels[:, None] == np.arange(n_shares)[:, None]) * (weights / weights.sum())
    return n_shares * (owned @ covariates).transpose(0, 2, 1)


def fit_gates(
    fits: Fits,
    stack: Stack,
    covariates: np.ndarray,
    start: np.ndarray | None,
    tol: float,
    max_iter: int,
) -> np.ndarray:
    """Carry each table's fit on with its weights a function of `covariates`; return the gates.

    They begin at `start`, or at the fits' constant weights.
    """
    k, q, d = fits.sizes
    n_shares = k + stack.rows.tiles.shape[2] - 1 - q - d
    gates = np.zeros((len(stack.weights), covariates.shape[1], n_shares))
    if start is None:
        gates[:, 0] = np.log(np.maximum(stack.read(fits, "weights")[:, :n_shares], 1e-30))
    else:
        gates[...] = start
    logs = _log_shares(covariates, gates)
    fits.restart()
    while True:
        before = stack.read(fits, "iterations")
        offsets = stack.pack(_offsets(logs, stack.read(fits, "weights")))
        posterior = fits.step(stack.rows, tol, max_iter, offsets)
        moving = np.flatnonzero(stack.read(fits, "iterations") > before)
        if not len(moving):
            fits.run(stack.rows, tol, max_iter, offsets)
            return gates
        weights = stack.weights[moving]
        owned = stack.unpack(posterior)[moving, :-1] * weights[:, None]
        gates[moving], logs[moving] = _improved(
            gates[moving], logs[moving], covariates, weights, owned
        )


def gated_posterior(
    fits: Fits, stack: Stack, covariates: np.ndarray | None, gates: np.ndarray | None
) -> np.ndarray:
    """Return each table's responsibilities (B, shares, n), under its gate if there are gates."""
    offsets = []
    if covariates is not None and gates is not None:
        logs = _log_shares(covariates, gates)
        offsets = [stack.pack(_offsets(logs, stack.read(fits, "weights")))]
    return stack.unpack(fits.posterior(stack.rows, *offsets))[:, :-1]


def _log_shares(covariates: np.ndarray, gates: np.ndarray) -> np.ndarray:
    """Return the log weights with the rows last, shape (..., shares, n)."""
    scores = np.swapaxes(gates, -1, -2) @ covariates.T
    scores -= scores.max(axis=-2, keepdims=True)
    return scores - np.log(np.exp(scores).sum(axis=-2, keepdims=True))


def _offsets(logs: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return logs - np.log(np.maximum(weights[..., : logs.shape[-2], None], 1e-300))


def _information(covariates: np.ndarray, weights: np.ndarray, shares: np.ndarray) -> np.ndarray:
    (count, k, n), r = shares.shape, covariates.shape[1]
    spread = (covariates.T[:, None] * shares[:, None]).reshape(count, r * k, n)
    weighted = spread * weights[:, None]
    own = (weighted @ covariates).reshape(count, r, k, r, 1) * np.eye(k)[:, None, :]
    return own.reshape(count, r * k, r * k) - weighted @ spread.transpose(0, 2, 1)


def _improved(
    gates: np.ndarray,
    logs: np.ndarray,
    covariates: np.ndarray,
    weights: np.ndarray,
    owned: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Take one Newton step for each table, halved until it gains; return gates and log weights."""
    shares = np.exp(logs)
    slope = ((owned - shares * weights[:, None]) @ covariates).transpose(0, 2, 1)
    ridge = _RIDGE * weights.sum(axis=1)[:, None, None] * np.eye(gates[0].size)
    curvature = _information(covariates, weights, shares) + ridge
    steps = np.linalg.solve(curvature, slope.reshape(len(gates), -1, 1)).reshape(gates.shape)
    pending = np.arange(len(gates))
    for halvings in range(_HALVINGS):
        moved = gates[pending] + steps[pending] / 2**halvings
        moved_logs = _log_shares(covariates, moved)
        gains = np.einsum("bkn,bkn->b", owned[pending], moved_logs - logs[pending]) >= 0
        gates[pending[gains]], logs[pending[gains]] = moved[gains], moved_logs[gains]
        if not len(pending := pending[~gains]):
            break
    return gates, logs
