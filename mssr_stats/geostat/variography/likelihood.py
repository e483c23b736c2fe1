"""Fitting a family by maximum likelihood (ML) or restricted maximum likelihood (REML).

With covariance `var * (R + ratio * I)`, the trend and `var` have closed forms and are profiled out.
The optimiser sees the family's parameters followed by `log(ratio)`, and an exact gradient.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from mssr_stats.geostat.covariance import FIT_BITS, Covariance, cubic, locate, tabulate
from mssr_stats.geostat.prediction.gls import SpatialRegression, Whitened
from mssr_stats.geostat.prediction.vecchia import GIVEN, GROUP
from mssr_stats.geostat.variography.families import LONGEST_RANGE, VariogramFamily, grid_minima
from mssr_stats.runtime import kernel

_ELONGATED = 5  # data this many times as long as wide may have axes in different units
_LOG_RATIO_BOUNDS = np.log([1e-6, 1e3])
_STEP, _LONG = 1e-5, 100  # a finite difference; a shape's is this many times as long
_INFEASIBLE = 1e10  # the deviance of a singular matrix


@dataclass(frozen=True)
class Optimum:
    """A family's best parameters, with `log(ratio)` last."""

    parameters: np.ndarray
    var: float
    nugget: float
    loglik: float


class Likelihood(SpatialRegression):
    """The Gaussian likelihood of a survey's rows, as a function of a family's parameters."""

    def describe(self, n_rows: int) -> list[str]:
        """Return sentences on the copies left out and on the approximation, if there are any."""
        lines = []
        if copies := n_rows - self.n_distinct:
            lines.append(
                f"{copies:,} row(s) that repeat another's value, at or right beside its site, "
                "count once in the fit."
            )
        if len(self.blocks) > 1:
            sample = f", on a subsample of {self.n:,} rows" if self.n < self.n_distinct else ""
            lines.append(
                f"The likelihood is a nearest-neighbour (Vecchia) approximation{sample}: groups of "
                f"{GROUP} rows, each given up to {GIVEN} neighbours."
            )
        return lines

    def maximize(self, family: VariogramFamily, isotropic: Optimum | None = None) -> Optimum:
        """Fit a family from a grid of ranges, or from the optimum of its isotropic version."""
        objective = _Objective(self, family)
        if family.is_nugget:
            best = np.zeros(2)
        else:
            if isotropic is None:
                starts = self._starts(objective)
            else:
                # A nugget that vanished gives no gradient, yet anisotropy can bring it back.
                ratio = isotropic.parameters[-1]
                ratio = max(ratio, min(np.log(1e-3), ratio + 3))
                grid = [np.r_[s, ratio] for s in family.starts_from(isotropic.parameters[:-1])]
                starts = [min(grid, key=objective.value)]
                spans = np.ptp(self.points, axis=0)[: family.template.dim]
                if 0 < _ELONGATED * spans.min() < spans.max():  # the axes may differ in units
                    like = family.starts_like(spans)
                    grid = [np.r_[s, np.log(ratio)] for s in like for ratio in (0.03, 0.5)]
                    starts.append(min(grid, key=objective.value))
            best = min((objective.descend(start) for start in starts), key=objective.value)
        state = objective.state(best)
        var = state.squares / self.dof * self.sd**2
        nugget = var * float(np.exp(best[-1]))
        return Optimum(best, var, nugget, -(objective.value(best) + self.constant) / 2)

    def _starts(self, objective: "_Objective") -> list[np.ndarray]:
        family = objective.family
        rugged = family.has_edge and len(self.blocks) == 1
        shortest = min(0.02, 1 / self.n_distinct ** (1 / family.template.dim))
        ranges = np.linspace(np.log(shortest), 0, 6)
        grid = [np.r_[family.start(r), np.log(ratio)] for r in ranges for ratio in (0.03, 0.5)]
        best = min(grid, key=objective.value)
        if not rugged:
            return [best]
        # Follow the ridge on which the slope at the origin keeps its ratio to the nugget.
        best = objective.descend(best)
        steps = np.arange(np.log(2 * shortest), np.log(LONGEST_RANGE / 4), 0.08) - best[0]
        ridge = np.tile(best, (len(steps), 1))
        ridge[:, 0] += steps
        ridge[:, -1] = np.clip(ridge[:, -1] - steps, *_LOG_RATIO_BOUNDS)
        scores = np.array([objective.value(point) for point in ridge])
        return [best, *ridge[grid_minima(scores, 3)]]

    def information(self, family: VariogramFamily, optimum: Optimum) -> np.ndarray:
        """Return the Fisher information, I_ij = tr(C^-1 dC_i C^-1 dC_j) / 2 beside F'C^-1 F.

        The parameters have no units: the trend on an orthonormal design in standard deviations of
        the residual, the logarithm of the sill, the nugget's share of the sill, and the family's.
        """
        objective = _Objective(self, family)
        state = objective.state(optimum.parameters)
        ratio = np.exp(optimum.parameters[-1])
        free = 0 if family.is_nugget else len(optimum.parameters) - 1
        steps = objective.steps(optimum.parameters)[:free]
        moves = np.eye(free + 1)[:free] * steps[:, None]
        covariances = [objective.covariance(optimum.parameters + move) for move in [0, *moves]]
        m = family.n_params
        information = np.zeros((self.p + m, self.p + m))
        for block, whitener in zip(self.blocks, state.whiteners, strict=True):
            points = self.points[block.members]
            lower = np.array([each.among(points @ each.stretch, ratio) for each in covariances])
            matrix, *moved = lower + np.tril(lower, -1).swapaxes(1, 2)
            changes = [matrix, (1 + ratio) * ((1 + ratio) * np.eye(len(matrix)) - matrix)][:m]
            changes += [(other - matrix) / step for other, step in zip(moved, steps, strict=True)]
            rows = whitener[block.n_given :] @ np.array(changes) @ whitener.T
            rows[:, :, : block.n_given] *= np.sqrt(2)  # these entries stand twice in the trace
            information[self.p :, self.p :] += rows.reshape(m, -1) @ rows.reshape(m, -1).T / 2
        information[: self.p, : self.p] = state.gram * len(self.points) * self.sd**2 / optimum.var
        return information


class _Objective:
    """Minus twice the profile log-likelihood of one family, up to a constant."""

    def __init__(self, data: Likelihood, family: VariogramFamily) -> None:
        self.data, self.family = data, family
        self.bounds = np.vstack([family.bounds(), _LOG_RATIO_BOUNDS])
        self._tables: dict[bytes, np.ndarray] = {}

    def covariance(self, parameters: np.ndarray) -> Covariance:
        axes, ratio = self.family.stretch(parameters), np.exp(parameters[-1])
        share = float(self.family.template.var)
        return Covariance.single(self.table(parameters), FIT_BITS, axes, share, ratio)

    def table(self, parameters: np.ndarray) -> np.ndarray:
        key = parameters[1 : 1 + len(self.family.shapes)].tobytes()
        if key not in self._tables:
            self._tables[key] = tabulate(self.family.shaped(parameters).correlation)
        return self._tables[key]

    def steps(self, parameters: np.ndarray) -> np.ndarray:
        """Return steps for finite differences that stay within the bounds."""
        return np.where(parameters + 2 * _LONG * _STEP > self.bounds[:, 1], -_STEP, _STEP)

    def state(self, parameters: np.ndarray) -> Whitened:
        return Whitened(self.data, self.covariance(parameters))

    def deviance(self, state: Whitened) -> float:
        return float(state.log_det + self.data.dof * np.log(state.squares / self.data.dof))

    def value(self, parameters: np.ndarray) -> float:
        try:
            return self.deviance(self.state(parameters))
        except np.linalg.LinAlgError:
            return _INFEASIBLE

    def value_and_gradient(self, parameters: np.ndarray) -> tuple[float, np.ndarray]:
        """The gradient is the sum over blocks of tr(G dC); one G serves every parameter."""
        data, family = self.data, self.family
        table = self.table(parameters)
        try:
            state = self.state(parameters)
        except np.linalg.LinAlgError:
            return _INFEASIBLE, np.zeros_like(parameters)
        mixing = state.mixing * np.r_[np.ones(data.p), np.sqrt(data.dof / state.squares)]
        mixing = mixing if data.restricted else mixing[:, -1:]
        by_metric, by_table, trace = np.zeros((3, 3)), np.zeros_like(table), 0.0
        blocks = zip(data.blocks, state.whiteners, state.whitened, strict=True)
        for block, whitener, whitened in blocks:
            u, own = whitened @ mixing, whitener[block.n_given :]
            u[: block.n_given] *= 2
            sensitivity = own.T @ (own - u[block.n_given :] @ (u.T @ whitener))
            trace += _contract(sensitivity, table, state.points[block.members], by_metric, by_table)

        gradient = np.empty_like(parameters)
        gradient[-1] = trace * np.exp(parameters[-1])
        gradient[0] = -2 * np.trace(by_metric)
        back = np.linalg.inv(family.stretch(parameters))
        for i, step in list(enumerate(self.steps(parameters)))[1:-1]:
            move = step * np.eye(len(parameters))[i]
            if i <= len(family.shapes):
                # A long second-order step: a short one would magnify the table's rounding.
                near, far = (self.table(parameters + k * _LONG * move) - table for k in (1, 2))
                gradient[i] = np.vdot(by_table, 2 * near - far / 2) / (_LONG * step)
            else:
                change = family.stretch(parameters + move) - family.stretch(parameters - move)
                gradient[i] = np.vdot(by_metric, back @ change) / step
        return self.deviance(state), gradient

    def descend(self, start: np.ndarray) -> np.ndarray:
        """Return the local minimum below `start`."""
        level = self.value(start)

        def scaled(parameters: np.ndarray) -> tuple[float, np.ndarray]:
            # The first step of L-BFGS-B is the gradient itself, which must not leap to a bound.
            value, gradient = self.value_and_gradient(parameters)
            return (value - level) / self.data.n, gradient / self.data.n

        tolerance = 1e-10 if len(self.data.blocks) == 1 else 1e-4
        options = {"ftol": tolerance / self.data.n, "gtol": 10 * tolerance**0.75 / self.data.n}
        return minimize(
            scaled, start, jac=True, method="L-BFGS-B", bounds=self.bounds,
            options=options | {"maxfun": 150},
        ).x  # fmt: skip


@kernel
def _contract(
    sensitivity: np.ndarray,
    table: np.ndarray,
    points: np.ndarray,
    by_metric: np.ndarray,
    by_table: np.ndarray,
) -> float:
    """Add the derivatives of sum(G * C) by the metric of the points and by the table's entries.

    Returns the derivative by the noise, which is the trace of G.
    """
    bits = FIT_BITS
    trace = xx = xy = xz = yy = yz = zz = 0.0
    for i in range(len(points)):
        trace += sensitivity[i, i]
        for j in range(i):
            x = points[i, 0] - points[j, 0]
            y = points[i, 1] - points[j, 1]
            z = points[i, 2] - points[j, 2]
            squared = x * x + y * y + z * z
            c, t = locate(squared, bits)
            g = sensitivity[i, j] + sensitivity[j, i]
            by_table[c, 0] += g
            by_table[c, 1] += g * t
            by_table[c, 2] += g * t * t
            by_table[c, 3] += g * t * t * t
            # A cell is 2^-bits as wide as the power of two below it.
            in_cells = (1 << bits) + ((np.int64(c) - 1) & ((1 << bits) - 1)) + t
            per_width = in_cells / (squared + 1e-200)
            g *= per_width * cubic(table[c, 1], 2 * table[c, 2], 3 * table[c, 3], 0.0, t)
            xx, xy, xz = xx + g * x * x, xy + g * x * y, xz + g * x * z
            yy, yz, zz = yy + g * y * y, yz + g * y * z, zz + g * z * z
    for i, row in enumerate(((xx, xy, xz), (xy, yy, yz), (xz, yz, zz))):
        for j in range(3):
            by_metric[i, j] += row[j]
    return trace
