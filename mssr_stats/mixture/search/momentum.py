"""Momentum for EM that creeps, which works for any parts since it acts on the responsibilities."""

import numpy as np

_WAIT = 8  # iterations: fits that converge sooner need no help
_MOST = 0.95


class Momentum:
    """Nesterov's method with restarts, for a batch of fits.

    Each M-step sees the rows' weights in the components carried on along their last change. A fit
    that loses likelihood, or that seems to have converged, starts again with a plain step.
    """

    def __init__(self, count: int) -> None:
        self.age, self.last = np.full(count, -float(_WAIT)), np.empty(0)

    def gaining(self, gains: np.ndarray, least: np.ndarray) -> np.ndarray:
        """Mark the fits that go on. Only a plain step's gain under `least` shows convergence."""
        carried = (self.age > 1) & np.isfinite(gains)
        self.age = np.where(carried & (gains <= least), 0.0, self.age)
        return carried | (np.abs(gains) > least)

    def keep(self, going: np.ndarray) -> None:
        """Forget the fits that have stopped."""
        self.age, self.last = self.age[going], self.last[going] if self.last.size else self.last

    def carried(self, owned: np.ndarray) -> np.ndarray:
        """Return the weights (B, shares, n) for the next M-step, from those of the E-step."""
        rate = np.minimum(self.age.clip(0) / (self.age.clip(0) + 2), _MOST)[:, None, None]
        last, self.last, self.age = self.last, owned, self.age + 1
        if not rate.any():
            return owned
        ahead = np.maximum(owned + rate * (owned - last), 0.5 * owned)
        ahead *= (owned.sum(axis=1) / (ahead.sum(axis=1) + 1e-300))[:, None]
        return np.where(rate > 0, ahead, owned) if not rate.all() else ahead
