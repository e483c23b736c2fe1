"""Minus twice the log-likelihood of a family, with its exact gradient, and its minimisation.

The covariance matrix is `variance * C + E`, where the family gives C, and E holds any known errors.
The trend has a closed form. So has `variance` without E; with E its logarithm is a parameter.
"""

import numpy as np

from mssr_stats.geostat.prediction.dense import inverse_cholesky
from mssr_stats.geostat.prediction.gls import SpatialRegression, Whitened
from mssr_stats.geostat.variography import newton
from mssr_stats.geostat.variography.derivatives import add_derivatives, numbers
from mssr_stats.geostat.variography.families import VariogramFamily

_STEP, _SHAPE_STEP = 1e-6, 1e-3  # a shorter step in a shape would magnify a table's rounding
_CURVE_STEP = 1e-5
_CURVED_BLOCKS = 24  # from which the search estimates its curvature
_INFEASIBLE = 1e10  # the deviance of a singular matrix


class Deviance:
    """The objective of one fit, up to a constant; see `Likelihood.maximize` for the options."""

    def __init__(
        self,
        data: SpatialRegression,
        family: VariogramFamily,
        prior: float = 0,
        rough: bool = False,
    ) -> None:
        self.data, self.family, self.rough = data, family, rough
        self.free_variance = data.errors is not None and family.has_unit_sill
        self.bounds = np.array([*family.bounds, *[(-20.0, 20.0)] * self.free_variance])
        self._prior = np.append(prior * family.shrunk(), [0] * self.free_variance)
        self._n, self._lags = len(family.bounds), np.zeros((len(data.points), 4))
        self._lags[:, : data.points.shape[1]] = data.points[:, :4]

    def completed(self, parameters: np.ndarray) -> np.ndarray:
        """Return a family's parameters, followed by a fitting log(variance) if that is one."""
        if not self.free_variance:
            return parameters
        full = np.append(parameters, -np.logaddexp(0, parameters[-1]))
        try:
            full[-1] = np.log(self.state(full).squares / self.data.dof)
        except np.linalg.LinAlgError:
            return full
        return np.clip(full, *self.bounds.T)

    def trial(self, parameters: np.ndarray) -> float:
        """Return the value at a family's parameters."""
        return self.value(self.completed(parameters))

    def state(self, parameters: np.ndarray) -> Whitened:
        """Return the rows, whitened by C + E / variance."""
        covariance = self.family.covariance(parameters[: self._n])
        return Whitened(self.data, covariance, self._errors(parameters))

    def variance(self, parameters: np.ndarray, state: Whitened) -> float:
        """Return the factor on the family's covariance."""
        if self.free_variance:
            return float(np.exp(parameters[-1]))
        return state.squares / self.data.dof if self.family.has_unit_sill else 1.0

    def of(self, state: Whitened, variance: float) -> float:
        """Return the deviance without the prior."""
        return float(state.log_det + self.data.dof * np.log(variance) + state.squares / variance)

    def value(self, parameters: np.ndarray) -> float:
        """Return the deviance with the prior."""
        try:
            state = self.state(parameters)
        except np.linalg.LinAlgError:
            return _INFEASIBLE
        return self.of(state, self.variance(parameters, state)) + self._prior @ parameters**2

    def value_and_gradient(self, parameters: np.ndarray) -> tuple[float, np.ndarray]:
        """Return both.

        The gradient is the sum over blocks of tr(G dC). One pass gives the derivatives by all the
        numbers in the `Covariance`, which are cheap to differentiate by the parameters.
        """
        data, family, own = self.data, self.family, parameters[: self._n]
        try:
            state = self.state(parameters)
        except np.linalg.LinAlgError:
            return _INFEASIBLE, np.zeros_like(parameters)
        covariance, variance = state.covariance, self.variance(parameters, state)
        mixing = state.mixing * np.r_[np.ones(data.p), variance**-0.5]
        mixing = mixing if data.restricted else mixing[:, -1:]
        by = tuple(np.zeros_like(array) for array in numbers(covariance))
        by_noise = np.zeros(len(state.points))
        blocks = zip(data.blocks, state.whiteners, state.whitened, strict=True)
        for block, whitener, whitened in blocks:
            u, rows = whitened @ mixing, whitener[block.n_given :]
            u[: block.n_given] *= 2
            sensitivity = rows.T @ (rows - u[block.n_given :] @ (u.T @ whitener))
            add_derivatives(
                sensitivity,
                covariance.structures,
                block.members,
                state.points,
                self._lags,
                by,
                by_noise,
            )
        by[-1][:] = np.bincount(data.variable, by_noise)

        def change(move: np.ndarray) -> float:
            moved = zip(by, numbers(family.covariance(own + move)), here, strict=True)
            return sum(np.vdot(slope, new - old) for slope, new, old in moved if new is not old)

        gradient, here = 2 * self._prior * parameters, numbers(covariance)
        for i, move in enumerate(np.eye(self._n)):
            step = _SHAPE_STEP if i in family.reshaping else _STEP
            step = step if own[i] + 2 * step <= family.bounds[i, 1] else -step
            if i in family.reshaping:
                gradient[i] += (2 * change(step * move) - change(2 * step * move) / 2) / step
            else:
                gradient[i] += change(step * move) / step
        if self.free_variance:
            gradient[-1] = data.dof - state.squares / variance - np.sum(by_noise * state.errors)
        return self.of(state, variance) + self._prior @ parameters**2, gradient

    def descend(self, start: np.ndarray) -> tuple[np.ndarray, float]:
        """Return the local minimum below a family's parameters, and its value."""
        tolerance = 3e-2 if self.rough else 1e-8 if len(self.data.blocks) == 1 else 3e-3
        start = self.completed(start)
        return newton.descend(
            self.value_and_gradient, self.curvature, start, self.bounds, tolerance
        )

    def curvature(self, parameters: np.ndarray) -> np.ndarray:
        """Return the expected second derivatives, estimated from some of the blocks."""
        stride = -(-len(self.data.blocks) // _CURVED_BLOCKS)
        full = 2 * self.information(parameters, stride)
        if self.free_variance:
            return full + 2 * np.diag(self._prior)
        profile = np.outer(full[:-1, -1], full[:-1, -1]) / full[-1, -1] * self.family.has_unit_sill
        return full[:-1, :-1] - profile + 2 * np.diag(self._prior)

    def information(
        self, parameters: np.ndarray, stride: int = 1, by_share: bool = False
    ) -> np.ndarray:
        """Return the Fisher information, tr(C^-1 dC_i C^-1 dC_j) / 2, from every `stride`-th block.

        It is that of the family's parameters and then of log(variance). With `by_share`, the
        nugget's share of the sill takes the place of its logarithm.
        """
        data, family, own = self.data, self.family, parameters[: self._n]
        steps = np.where(own + _CURVE_STEP > family.bounds[:, 1], -_CURVE_STEP, _CURVE_STEP)
        covariances = [family.covariance(own + move) for move in [0, *np.diag(steps)]]
        ratio, errors = np.exp(own[-1]), np.broadcast_to(self._errors(parameters), len(data.points))
        total = np.zeros((self._n + 1, self._n + 1))
        for at, block in list(enumerate(data.blocks))[::stride]:
            points, variable = data.points[block.members], data.variable[block.members]
            lower = np.array([c.among(c.place(points), c.nuggets[variable]) for c in covariances])
            whitener = inverse_cholesky(lower[0] + np.diag(errors[block.members]))
            lower[1:] = (lower[1:] - lower[0]) / steps[:, None, None]
            if by_share:
                lower[-1] = (1 + ratio) * ((1 + ratio) * np.eye(len(points)) - lower[0])
            changes = np.roll(lower + np.tril(lower, -1).swapaxes(1, 2), -1, axis=0)
            rows = whitener[block.n_given :] @ changes @ whitener.T
            rows[:, :, : block.n_given] *= np.sqrt(2)  # these entries stand twice in the trace
            rows = rows.reshape(len(rows), -1)
            total += rows @ rows.T / 2 * (stride if at else 1)
        return total

    def _errors(self, parameters: np.ndarray) -> np.ndarray | float:
        errors = 0.0 if self.data.errors is None else self.data.errors
        return errors * np.exp(-parameters[-1]) if self.free_variance else errors
