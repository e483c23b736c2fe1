"""The trend by generalised least squares: exact for few rows, and in blocks for many."""

from dataclasses import replace

import numpy as np

from mssr_stats.geostat.covariance import Covariance
from mssr_stats.geostat.data.sites import Sites, TrendBasis
from mssr_stats.geostat.prediction.vecchia import Conditional, conditionals
from mssr_stats.runtime import checkpoint

EXACT_ROWS = 400
MODELLED_ROWS = 5000
_ROWS_A_TERM = 12  # rows that a subsample is expected to hold for each term of the trend


class SpatialRegression:
    """A response and its trend, free of units and cut into blocks that whiten separately.

    Copies of other rows are left out, since a copy would pass for proof that there is no nugget.
    """

    def __init__(
        self,
        sites: Sites,
        values: np.ndarray,
        drift: np.ndarray,
        rng: np.random.Generator,
        restricted: bool = True,
    ) -> None:
        rows = sites.without_copies(values)
        required = None
        if len(rows) > MODELLED_ROWS and drift.shape[1] > 1:
            # Rows are drawn by their leverage too, so that a subsample misses no rare class.
            basis = np.linalg.qr(TrendBasis.of(drift[rows]).standardize(drift[rows]))[0]
            required = rng.random(len(rows)) < _ROWS_A_TERM * (basis * basis).sum(axis=1)
        points = sites.points[sites.of_row[rows]]
        blocks = conditionals(points, rng, EXACT_ROWS, MODELLED_ROWS, required=required)
        used = np.unique(np.concatenate([block.members for block in blocks]))
        self.blocks = [Conditional(np.searchsorted(used, b.members), b.n_given) for b in blocks]
        self.n_distinct, self.restricted, self.size = len(rows), restricted, sites.size
        self.n = sum(len(block.members) - block.n_given for block in blocks)
        rows = rows[used]
        self.points = sites.points[sites.of_row[rows]] / sites.size

        # An orthonormal design and a residual of unit variance keep the units out of everything.
        trend = TrendBasis.of(drift[rows])
        basis, triangle = np.linalg.qr(trend.standardize(drift[rows]))
        self.to_design = trend.to_original() @ np.linalg.inv(triangle)
        self.least_squares = basis.T @ values[rows]
        residual = values[rows] - basis @ self.least_squares
        self.sd = float(np.sqrt(np.mean(residual**2))) or 1.0
        self.columns = np.column_stack([basis, residual / self.sd])
        self.p = basis.shape[1]
        self.dof = self.n - self.p if restricted else self.n
        self.constant = self.dof * (1 + np.log(2 * np.pi * self.sd**2))
        if restricted:  # REML's value depends on the scale of the design as it was given
            self.constant += 2 * np.log(np.abs(np.diag(triangle)) * trend.scale[trend.kept]).sum()

    def trend(self, covariance: Covariance) -> tuple[np.ndarray, np.ndarray]:
        """Return the generalised least squares coefficients, and their covariance over the sill."""
        stretch, nugget = self.size * covariance.stretch, max(covariance.nugget, 1e-7)
        state = Whitened(self, replace(covariance, stretch=stretch, nugget=nugget))
        root = self.to_design @ state.mixing[:-1, :-1]
        coefficients = self.least_squares - self.sd * state.mixing[:-1, -1]
        return self.to_design @ coefficients, root @ root.T


class Whitened:
    """The blocks, factorised under one covariance, and the trend fitted through them."""

    def __init__(self, data: SpatialRegression, covariance: Covariance) -> None:
        checkpoint()
        self.points = data.points @ covariance.stretch
        self.whiteners = [
            b.whitener(covariance, self.points, covariance.nugget) for b in data.blocks
        ]
        parts = list(zip(data.blocks, self.whiteners, strict=True))
        self.whitened = [w @ data.columns[block.members] for block, w in parts]
        pivots = np.concatenate([w.diagonal()[b.n_given :] for b, w in parts])
        self.log_det = -2 * np.log(pivots).sum()
        modelled = [z[b.n_given :] for b, z in zip(data.blocks, self.whitened, strict=True)]
        triangle = np.asarray(np.linalg.qr(np.concatenate(modelled), mode="r"))
        design = triangle[:-1, :-1]
        self.gram = design.T @ design
        self.squares = max(float(triangle[-1, -1] ** 2), 1e-300)
        if data.restricted:
            self.log_det += 2 * np.log(np.abs(np.diag(design))).sum()
        # `whitened @ mixing` holds an orthonormal design, then the residual.
        triangle[-1, -1] = 1
        self.mixing = np.linalg.inv(triangle)
