"""Momentum for EM that creeps. It acts on what the E-step hands to the M-step."""

import numpy as np

_MOST = 0.95


class Momentum:
    """Nesterov's method with restarts, for a batch of fits.

    After `wait` plain steps, each M-step sees the E-step's result carried on along its last change.
    A fit that loses likelihood, or that seems to have converged, starts again with a plain step.
    """

    def __init__(self, count: int, wait: int) -> None:
        self.age, self.last = np.full(count, -float(wait)), np.empty(0)

    def gaining(self, gains: np.ndarray, least: np.ndarray) -> np.ndarray:
        """Mark the fits that go on. Only a plain step's gain under `least` shows convergence."""
        carried = (self.age > 1) & np.isfinite(gains)
        self.age = np.where(carried & (gains <= least), 0.0, self.age)
        return carried | (np.abs(gains) > least)

    def keep(self, going: np.ndarray) -> None:
        """Forget the fits that have stopped."""
        self.age, self.last = self.age[going], self.last[going] if self.last.size else self.last

    def advance(self, result: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Note an E-step's result; return each fit's multiple of the change, and the one before."""
        rate = np.minimum(self.age.clip(0) / (self.age.clip(0) + 2), _MOST)
        last, self.last, self.age = self.last, result, self.age + 1
        return rate, last

    def carried(self, owned: np.ndarray) -> np.ndarray:
        """Return the rows' weights (B, shares, n) for the next M-step, from the E-step's."""
        rate, last = self.advance(owned)
        rate = rate[:, None, None]
        if not rate.any():
            return owned
        ahead = np.maximum(owned + rate * (owned - last), 0.5 * owned)
        ahead *= (owned.sum(axis=1) / (ahead.sum(axis=1) + 1e-300))[:, None]
        return np.where(rate > 0, ahead, owned) if not rate.all() else ahead
