"""The trend by generalised least squares: exact for few rows, and in blocks for many."""

import copy
from dataclasses import replace
from typing import Self

import numpy as np

from mssr_stats.geostat.covariance import Covariance
from mssr_stats.geostat.data.sites import Sites, TrendBasis
from mssr_stats.geostat.data.space import in_metric
from mssr_stats.geostat.prediction.vecchia import Conditional, conditionals
from mssr_stats.runtime import checkpoint

EXACT_ROWS = 400
MODELLED_ROWS = 5000
_ROWS_A_TERM = 12  # rows that a subsample is expected to hold for each term of the trend


class SpatialRegression:
    """A response and its trend, free of units and cut into blocks that whiten separately.

    Copies of other rows are left out, since a copy would pass for proof that there is no nugget.
    A block is conditioned on the points that are nearest in `metric`.

    Attributes:
        rows: The rows that the blocks hold.
        modelled: Those among them whose density the blocks give.
    """

    def __init__(
        self,
        sites: Sites,
        values: np.ndarray,
        drift: np.ndarray,
        rng: np.random.Generator,
        restricted: bool = True,
        metric: np.ndarray | None = None,
    ) -> None:
        rows = sites.without_copies(values)
        required = None
        if len(rows) > MODELLED_ROWS and drift.shape[1] > 1:
            # Rows are drawn by their leverage too, so that a subsample misses no rare class.
            basis = np.linalg.qr(TrendBasis.of(drift[rows]).standardize(drift[rows]))[0]
            required = rng.random(len(rows)) < _ROWS_A_TERM * (basis * basis).sum(axis=1)
        points = in_metric(
            sites.points[sites.of_row[rows]], np.eye(4) if metric is None else metric
        )
        blocks = conditionals(points, rng, EXACT_ROWS, MODELLED_ROWS, required=required)
        used = np.unique(np.concatenate([block.members for block in blocks]))
        self.blocks = [Conditional(np.searchsorted(used, b.members), b.n_given) for b in blocks]
        self.n_distinct, self.restricted, self.size = len(rows), restricted, sites.size
        self.rows = rows[used]
        self.modelled = rows[np.concatenate([block.members[block.n_given :] for block in blocks])]
        self.n, self.variable = len(self.modelled), sites.variable[sites.of_row[self.rows]]
        self.points = sites.points[sites.of_row[self.rows]]
        self.points[:, :4] /= sites.size
        self._take(values, drift, None)

    def of(
        self,
        values: np.ndarray,
        drift: np.ndarray,
        errors: np.ndarray | None,
        restricted: bool = True,
    ) -> Self:
        """Return the same blocks with other columns; `errors` are known variances."""
        other = copy.copy(self)
        other.restricted = self.restricted and restricted
        other._take(values, drift, errors)
        return other

    def _take(self, values: np.ndarray, drift: np.ndarray, errors: np.ndarray | None) -> None:
        """An orthonormal design and residuals of unit variance keep the units out of everything."""
        values, trend = values[self.rows], TrendBasis.of(drift[self.rows])
        basis, triangle = np.linalg.qr(trend.standardize(drift[self.rows]))
        self.to_design = trend.to_original() @ np.linalg.inv(triangle)
        self.least_squares = basis.T @ values
        residual = values - basis @ self.least_squares
        self.sds = self._units(residual)
        self.columns = np.column_stack([basis, residual / self.sds[self.variable]])
        self.errors = None if errors is None else errors[self.rows] / self.sds[self.variable] ** 2
        self.p = basis.shape[1]
        self.dof = self.n - self.p if self.restricted else self.n
        # REML's value depends on the scale of the design as it was given.
        self.design_volume = 2 * np.log(np.abs(np.diag(triangle)) * trend.scale[trend.kept]).sum()

    def _units(self, residual: np.ndarray) -> np.ndarray:
        """Return what each variable's residuals are divided by."""
        return np.full(self.variable.max() + 1, np.sqrt(np.mean(residual**2)) or 1.0)

    def trend(self, covariance: Covariance, errors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the generalised least squares coefficients, and their covariance matrix."""
        axes, nuggets = self.size * covariance.axes, np.maximum(covariance.nuggets, 1e-7)
        state = Whitened(self, replace(covariance, axes=axes, nuggets=nuggets), errors[self.rows])
        root = self.to_design @ state.mixing[:-1, :-1]
        coefficients = self.least_squares - self.sds[0] * state.mixing[:-1, -1]
        return self.to_design @ coefficients, root @ root.T


class Whitened:
    """The blocks, factorised under one covariance, and the trend fitted through them."""

    def __init__(
        self, data: SpatialRegression, covariance: Covariance, errors: np.ndarray | float
    ) -> None:
        checkpoint()
        self.covariance, self.errors = covariance, errors
        self.points, noise = (
            covariance.place(data.points),
            covariance.nuggets[data.variable] + errors,
        )
        self.whiteners = [block.whitener(covariance, self.points, noise) for block in data.blocks]
        parts = list(zip(data.blocks, self.whiteners, strict=True))
        self.whitened = [w @ data.columns[block.members] for block, w in parts]
        pivots = np.concatenate([w.diagonal()[b.n_given :] for b, w in parts])
        self.log_det = -2 * np.log(pivots).sum()
        modelled = [z[b.n_given :] for b, z in zip(data.blocks, self.whitened, strict=True)]
        self.modelled = np.concatenate(modelled)
        triangle = np.asarray(np.linalg.qr(self.modelled, mode="r"))
        design = triangle[:-1, :-1]
        self.gram = design.T @ design
        self.squares = max(float(triangle[-1, -1] ** 2), 1e-300)
        if data.restricted:
            self.log_det += 2 * np.log(np.abs(np.diag(design))).sum()
        # `whitened @ mixing` holds an orthonormal design, then the residual.
        triangle[-1, -1] = 1
        self.mixing = np.linalg.inv(triangle)
