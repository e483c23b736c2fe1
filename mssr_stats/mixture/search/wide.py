"""EM for the families with axes, on a table that is wide for its length.

There the M-step outweighs the E-step, and eight fits' matrices no longer fit in the cache. So one
fit runs at a time, on BLAS and LAPACK. Most rows belong to one component alone, and each scatter
is summed over only its own.
"""

from collections.abc import Iterator

import numpy as np

from mssr_stats.mixture.engine.fits import LaneFits
from mssr_stats.mixture.engine.momentum import Momentum
from mssr_stats.mixture.engine.mstep import BEYOND
from mssr_stats.mixture.engine.wide_steps import VarianceRule, rotation
from mssr_stats.mixture.families import VARIES
from mssr_stats.mixture.search.responsibilities import weigh
from mssr_stats.runtime import checkpoint
from mssr_stats.runtime.blas import single_blas
from mssr_stats.runtime.lanes import LANES

_FEWEST_POOLED, _FEWEST_IN_LANES = 30, 70  # variables; a pooled fit leaves seven lanes idle
_MOST_ROWS_EACH, _MOST_CELLS = 200, 2**24
_NEGLIGIBLE = 1e-10  # of a row's weight, or of the squared correlations along axes that are right
_SINGLE_RANGE, _LAPACK_RANGE = 1e6, 1e12  # the ratios of variances that each can tell apart
_SWEEPS = 8  # that stand in for LAPACK beyond its range
_LATE_SWEEPS = 4  # of shared axes in each M-step after the race, when few rows still move


def is_wide(n_rows: int, d: int, n_components: int, pooled: bool) -> bool:
    """Whether fits of `d` variables are quicker here than in the engine's lanes."""
    short = n_rows <= _MOST_ROWS_EACH * d and n_rows * d * n_components <= _MOST_CELLS
    return short and d >= (_FEWEST_POOLED if pooled else _FEWEST_IN_LANES)


class WideFits:
    """The fits in the `chosen` rows of `fits`, to centred `values` (n, d) with `weights` (n,)."""

    def __init__(
        self,
        fits: LaneFits,
        chosen: np.ndarray,
        pooled: bool,
        values: np.ndarray,
        weights: np.ndarray,
    ) -> None:
        self.fits, self.chosen, self.values, self.weights = fits, chosen, values, weights
        self.lanes = [slice(None)] if pooled else [slice(at, at + 1) for at in range(LANES)]

    def start(self, labels: np.ndarray) -> None:
        """Make the first M-step from a partition for each lane, `labels` (rows, 8, n)."""
        components = np.arange(self.fits.sizes[0])[:, None]
        with single_blas():
            for (row, lanes), fit in self._each():
                fit.turn(np.float64)
                fit.maximise((labels[row, lanes] == components) * self.weights, sweeps=0)

    def run(self, tol: float, limit: int, rough: bool) -> None:
        """Iterate as `LaneFits.run` does. A `rough` fit's E-step may be in single precision."""
        k, least = self.fits.sizes[0], tol * self.weights.sum()
        racing = rough and len(self.lanes) > 1
        with single_blas():
            for (row, lanes), fit in self._each():
                previous, done = (
                    self.fits[name][row, 0, lanes][0] for name in ("previous", "iterations")
                )
                momentum = Momentum(1, wait=2)
                while True:
                    checkpoint()
                    joint = fit.log_densities(rough)[None]
                    owned, _, (sums,) = weigh(
                        joint, np.log(fit.shares + 1e-300)[None], self.weights[None]
                    )
                    gain = sums[:1] - previous
                    going = momentum.gaining(gain, least)[0] and not (
                        racing and abs(gain[0]) <= least
                    )
                    if not going or done >= limit:
                        break
                    previous, done = sums[0], done + 1
                    fit.maximise(momentum.carried(owned)[0], 1 if racing else _LATE_SWEEPS)
                found = {"loglik": sums[:1], "previous": [previous], "iterations": [done]}
                found |= {"converged": [not going], "wins": sums[2:-k], "counts": sums[-k:]}
                for name, value in found.items():
                    self.fits[name][row, : len(value), lanes] = np.array(value)[:, None]
                self.fits["moments"][row, :, 0, 0, lanes] = sums[-k:, None]

    def _each(self) -> Iterator[tuple[tuple[int, slice], "_Fit"]]:
        """Yield each fit with its place, and then write its parameters back."""
        fits, k = self.fits, self.fits.sizes[0]
        for row in np.flatnonzero(self.chosen).tolist():
            unit, rule = fits["unit"][row, :, 0], VarianceRule(fits.copy([row]))
            for lanes in self.lanes:
                shares, means, axes, variances, floored = (
                    fits[name][row, ..., lanes]
                    for name in ("weights", "coefficients", "axes", "variances", "floored")
                )
                fit = _Fit(self.values / unit, fits.rules[row], rule, np.log(unit).sum())
                fit.shares, fit.means = shares[:k, 0], means[:, 0, :, 0] / unit
                fit.axes, fit.variances = (
                    axes[: k if fit.own else 1, ..., 0].copy(),
                    variances[..., 0].copy(),
                )
                fit.floored = floored[:, 0]
                yield (row, lanes), fit
                shares[:k], means[:, 0] = fit.shares[:, None], (fit.means * unit)[..., None]
                axes[...], variances[...] = fit.axes[..., None], fit.variances[..., None]
                floored[...] = fit.floored[:, None]


class _Fit:
    """One fit to `values` in its `unit`. Axes that the components share are held once.

    Attributes:
        turned: With axes of their own, the components' whitened residuals (K, n, d). Otherwise
            the values along the shared axes (n, d), whose squares are `squares`.
    """

    shares: np.ndarray
    means: np.ndarray
    axes: np.ndarray
    variances: np.ndarray
    floored: np.ndarray

    def __init__(
        self, values: np.ndarray, rules: np.ndarray, rule: VarianceRule, log_unit: float
    ) -> None:
        self.values, self.rule, self.turned = values, rule, np.empty(0)
        self.own_shape, self.own = rules[1] == VARIES, rules[2] == VARIES
        self.constant = log_unit + 0.5 * values.shape[1] * np.log(2 * np.pi)

    def turn(self, precision: type) -> None:
        """Make `turned` from the present parameters."""
        if not self.own:
            self.turned = self.values @ self.axes[0]
            self.squares = self.turned * self.turned
            return
        whiteners = self.axes / np.sqrt(self.variances)[:, None]
        self.turned = self.values.astype(precision, copy=False) @ whiteners.astype(
            precision, copy=False
        )
        self.turned -= (self.means[:, None] @ whiteners).astype(precision)

    def log_densities(self, rough: bool) -> np.ndarray:
        """Return each component's log density at each row."""
        constants = self.constant + 0.5 * np.log(self.variances).sum(axis=1)
        if self.own:
            narrow = self.variances.max() < _SINGLE_RANGE * self.variances.min()
            self.turn(np.float32 if rough and narrow else np.float64)
            return -0.5 * np.einsum("knj,knj->kn", self.turned, self.turned) - constants[:, None]
        if not self.turned.size:
            self.turn(np.float64)
        centres = self.means @ self.axes[0]
        slopes = centres / self.variances
        constants += 0.5 * (slopes * centres).sum(axis=1)
        return slopes @ self.turned.T - (0.5 / self.variances) @ self.squares.T - constants[:, None]

    def maximise(self, owned: np.ndarray, sweeps: int) -> None:
        """Make an M-step from each row's weight in each component, `owned` (K, n)."""
        counts, old = np.maximum(owned.sum(axis=1), 1e-30), self.means
        self.shares, self.means = counts / counts.sum(), owned @ self.values / counts[:, None]
        kept = owned > _NEGLIGIBLE * owned.sum(axis=0)
        if self.own:
            sds, scatter = np.sqrt(self.variances), np.empty(self.means.shape)
            centres = ((self.means - old)[:, None] @ self.axes)[:, 0] / sds
            for k in range(len(counts)):
                own = (
                    _scatter(self.turned[k], centres[k], owned[k], kept[k])
                    * sds[k]
                    * sds[k, :, None]
                )
                scatter[k], turn = _principal_axes(own)
                if turn is not None:
                    self.axes[k] = self.axes[k] @ turn
        else:
            self.axes = self.axes @ self._shared_turn(owned, kept, counts, sweeps)
            self.turn(np.float64)
            scatter = owned @ self.squares - counts[:, None] * (self.means @ self.axes[0]) ** 2
        self.variances, self.floored = self.rule(counts, scatter, self.axes, self.variances)

    def _shared_turn(
        self, owned: np.ndarray, kept: np.ndarray, counts: np.ndarray, sweeps: int
    ) -> np.ndarray:
        """Return the turn that improves shared axes. With no `sweeps`, to the pooled scatter's."""
        centres = self.means @ self.axes[0]
        if self.own_shape and sweeps:
            each = zip(centres, owned, kept, strict=True)
            scatters = np.array([_scatter(self.turned, *own) for own in each])

            def precisions(along: np.ndarray) -> np.ndarray:
                return 1 / self.rule(counts, along, self.axes, self.variances)[0]

            return rotation(scatters, precisions, sweeps, BEYOND)
        scales = self.variances[0, 0] / self.variances[:, 0]
        weighted = self.turned * np.sqrt(scales @ owned)[:, None]
        turn = _principal_axes(weighted.T @ weighted - (centres.T * (scales * counts)) @ centres)[1]
        return np.eye(len(centres.T)) if turn is None else turn


def _scatter(
    values: np.ndarray, centre: np.ndarray, owned: np.ndarray, kept: np.ndarray
) -> np.ndarray:
    """Return the weighted cross-products of the `kept` rows about their centre."""
    rows = values[kept]
    rows -= centre.astype(rows.dtype)
    rows *= np.sqrt(owned[kept], dtype=rows.dtype)[:, None]
    return rows.T @ rows


def _principal_axes(scatter: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """Return a scatter's eigenvalues, falling, and its eigenvectors; None for the present axes."""
    diagonal = np.maximum(np.diagonal(scatter), 1e-100)
    correlations = (scatter * scatter / diagonal).sum(axis=1) @ (1 / diagonal) - len(diagonal)
    if abs(correlations) < _NEGLIGIBLE * len(diagonal) and np.all(diagonal[1:] <= diagonal[:-1]):
        return diagonal, None
    if diagonal.max() < _LAPACK_RANGE * diagonal.min():
        values, vectors = np.linalg.eigh(scatter)
        return values[::-1], vectors[:, ::-1]
    turn = rotation(scatter[None], lambda along: np.indices(along.shape, float)[1], _SWEEPS, 1.0)
    return (turn * (scatter @ turn)).sum(axis=0), turn
