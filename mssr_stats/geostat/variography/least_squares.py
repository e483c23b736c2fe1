"""Fitting a family to an empirical variogram by weighted least squares."""

import numpy as np
from scipy.optimize import least_squares, nnls

from mssr_stats.geostat.variography.families import VariogramFamily, grid_minima


class WeightedSquares:
    """The error `sum(pairs / distance^2 * (gamma - model(lag))^2)`, which is gstat's default.

    The nugget and the partial sill enter linearly, so they are solved for (and kept from going
    negative) inside the search over the other parameters.
    """

    def __init__(self, lags: np.ndarray, gamma: np.ndarray, pairs: np.ndarray, size: float) -> None:
        """`lags` are vectors (n_bins, 3) and `size` is the extent of the data."""
        self.size, distance = size, np.linalg.norm(lags, axis=1)
        apart = distance > 0  # a bin of co-located pairs would have infinite weight
        self.lags, self.n = lags[apart] / size, int(apart.sum())
        root_weights = np.sqrt(pairs[apart]) / distance[apart]
        self.unit = float(np.linalg.norm(root_weights * gamma[apart])) or 1.0
        self.level = float(gamma[apart].max(initial=0)) or 1.0
        self.root_weights = root_weights * self.level / self.unit
        self.target = root_weights * gamma[apart] / self.unit

    def minimize(
        self, family: VariogramFamily, isotropic: np.ndarray | None = None
    ) -> tuple[np.ndarray, float, float, float]:
        """Return the parameters, the partial sill, the nugget and the error.

        The last parameter, a likelihood's nugget, plays no part.
        """

        def residuals(parameters: np.ndarray) -> np.ndarray:
            return self._linear_fit(family, parameters)[1]

        def error(parameters: np.ndarray) -> float:
            return float(np.sum(residuals(parameters) ** 2))

        best = family.starts(0.0)[0]
        if not family.is_nugget:
            low, high = family.bounds[:-1].T
            shortest = np.linalg.norm(self.lags, axis=1).min()
            ranges = np.linspace(max(np.log(shortest / 2), low[0]), high[0], 41)[:-1]
            grid = [min(family.starts(r), key=error) for r in ranges]
            starts = [grid[at] for at in grid_minima(np.array([error(start) for start in grid]), 3)]
            if isotropic is not None:
                grid = family.starts_from(isotropic)
                starts.append(min(grid, key=error))
            fits = [
                least_squares(
                    residuals, np.clip(start[:-1], low, high), bounds=(low, high),
                    ftol=1e-13, xtol=1e-12, gtol=1e-13, max_nfev=100,
                )
                for start in starts
            ]  # fmt: skip
            best = np.append(min(fits, key=lambda fit: fit.cost).x, 0)
        (nugget, var), misses = self._linear_fit(family, best)
        return best, var * self.level, nugget * self.level, float(misses @ misses) * self.unit**2

    def _linear_fit(
        self, family: VariogramFamily, parameters: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        distances = np.linalg.norm(self.lags @ family.axes(parameters)[:, :3, :3], axis=2)
        structures = zip(family.shaped(parameters), distances, strict=True)
        rise = family.shares(parameters) @ [m.var * (1 - m.correlation(h)) for m, h in structures]
        design = self.root_weights[:, None] * np.column_stack([np.ones_like(rise), rise])
        sills = nnls(design, self.target)[0]
        return sills, design @ sills - self.target
