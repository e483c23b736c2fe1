"""Predictions, simulations and validation from a survey and its model."""

from __future__ import annotations

import os
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from mssr_stats.arguments import check_count
from mssr_stats.geostat.data.grids import MapGrid, block_offsets
from mssr_stats.geostat.data.sites import Sites
from mssr_stats.geostat.prediction.lognormal import Logarithm
from mssr_stats.geostat.prediction.simulation import kriging_errors
from mssr_stats.geostat.prediction.solver import KrigingSolver, Prediction
from mssr_stats.geostat.prediction.validation import assign_folds
from mssr_stats.geostat.variography.fits import VariogramFit, VariogramSelection
from mssr_stats.geostat.variography.variograms import Variogram
from mssr_stats.runtime import progress

if TYPE_CHECKING:
    import xarray as xr

_POINTS_AT_A_TIME = 1 << 18


class Predictor:
    """The calculations of a `Kriging`, which adds their views."""

    def __init__(
        self,
        variogram: Variogram,
        model: Any,
        selection: VariogramSelection | None,
        neighbors: int | str | None,
        radius: float | None,
        known: np.ndarray | None,
    ) -> None:
        self.variogram, self.survey, self.selection = variogram, variogram.survey, selection
        self.fit = model if isinstance(model, VariogramFit) else None
        self.model = model if self.fit is None else self.fit.model
        self.allowance = 1.0 if self.fit is None else self.fit.allowance
        self.neighbors, self.radius, self.known = neighbors, radius, known
        self.n_jobs = variogram.n_jobs
        self._covariance = self.survey.space.covariance(self.model)
        self.solver = self._solver(self.survey.sites, slice(None))
        added = self.solver.covariance.nugget - self._covariance.nugget
        self.added_nugget = added * self.model.sill
        self.inputs = list(self.survey.rasters.paths.values()) if self.survey.rasters else []

    def predict(
        self,
        new: Any,
        *,
        block: Any = None,
        nugget: bool = True,
        original_scale: bool = False,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """Return the `mean` and `variance` at each row of `new`, on the formula's scale.

        A target with a missing coordinate or covariate, or with no neighbour, keeps its row as
        NaN, and a warning counts them.

        Args:
            new: A table with the coordinates and covariates, or an array of coordinates.
            block: Predict the mean over a block around each target: its side (or sides), which
                is covered by 4 points along each, or an array (q, dim) of offsets.
            nugget: False treats the nugget as measurement error, and predicts the field under it.
            original_scale: For a response such as `log(y)`, add y's bias-corrected
                `original_mean`, its `original_median`, `original_lower` and `original_upper`.
            level: The coverage of that interval.
        """
        survey, space = self.survey, self.survey.space
        logarithm = Logarithm(survey.response, level) if original_scale else None
        if logarithm and block is not None:
            raise ValueError(
                "The block mean of a logarithm does not give the block mean on the original scale. "
                "Average original_mean over points in the block instead."
            )
        offsets = None if block is None else block_offsets(block, space.dim)
        index, coordinates, drift = survey.targets(new, offsets)
        offset, drift = self._split_trend(drift)
        q = 1 if offsets is None else len(offsets)
        results, step = np.empty((3, len(index)), float), max(_POINTS_AT_A_TIME // q, 1)
        alone = len(index) <= step
        for start in progress(range(0, len(index), step), None if alone else "Kriging"):
            part = slice(start, start + step)
            support = coordinates[part]
            support = support if offsets is None else space.shift(support, offsets)
            results[:, part] = self.solver.predict(
                space.embed(support.reshape(-1, space.dim)).reshape(-1, q, 3), drift[part],
                nugget and offsets is None, self.n_jobs, "Kriging" if alone else None,
            )  # fmt: skip
        prediction = Prediction(results[0] + offset, results[1] * self.allowance, results[2])
        unknown = np.isnan(prediction.mean)
        prediction.variance[unknown] = np.nan
        incomplete = np.isnan(offset + drift.sum(axis=1))
        _warn_of_gaps(unknown, np.isnan(coordinates).any(axis=1), incomplete)
        columns = {"mean": prediction.mean, "variance": prediction.variance}
        return pd.DataFrame(columns | (logarithm.undo(prediction) if logarithm else {}), index)

    def predict_grid(
        self,
        resolution: float | Sequence[float] | None = None,
        *,
        bounds: Sequence[float] | None = None,
        like: str | os.PathLike[str] | None = None,
        **options: Any,
    ) -> xr.Dataset:
        """Return the columns of `predict` as maps on a regular grid of cell centres.

        The grid is that of the GeoTIFF `like`, or of the first of `rasters`, with their no-data
        cells left as NaN. Without either it covers the data, in about 200 cells a side.

        Args:
            resolution: The cell's side (or sides), in the units of the grid's coordinates.
            bounds: `(xmin, ymin, xmax, ymax)`, likewise.
            like: A GeoTIFF whose grid and reference system to use.
            **options: Those of `predict`.
        """
        grid = MapGrid(self.survey, resolution, bounds, like)
        return grid.dataset(self.predict(grid.targets, **options))

    def simulate(
        self,
        new: Any = None,
        n_draws: int = 1,
        *,
        nugget: bool = True,
        random_state: int | None = 0,
    ) -> pd.DataFrame | xr.DataArray:
        """Draw fields that honour the data, on the formula's scale.

        Returns a column for each draw on the index of `new`; or, without `new`, an array with a
        `draw` axis on the grid of `predict_grid`. They scatter as `predict` states.
        """
        check_count("n_draws", n_draws, 1)
        if new is None:
            grid = MapGrid(self.survey, None, None, None)
            table = self.simulate(grid.targets, n_draws, nugget=nugget, random_state=random_state)
            return grid.dataset(pd.DataFrame(table)).to_dataarray("draw")
        mean = self.predict(new, nugget=nugget)["mean"].to_numpy()
        index, coordinates, drift = self.survey.targets(new)
        known = np.isfinite(mean)
        errors = kriging_errors(
            self.solver, self.survey.space.embed(coordinates[known]),
            self._split_trend(drift[known])[1], n_draws, nugget,
            np.random.default_rng(random_state), self.n_jobs,
        )  # fmt: skip
        draws = np.full((len(index), n_draws), np.nan)
        draws[known] = mean[known, None] + np.sqrt(self.allowance) * errors
        return pd.DataFrame(draws, index, copy=False).rename_axis(columns="draw")

    def cross_validate(
        self, folds: Any = None, *, blocks: bool | float | None = None, random_state: int | None = 0
    ) -> pd.DataFrame:
        """Predict each row without it: `observed`, `mean`, `variance`, `residual` and `z`.

        The default is leave-one-out. Co-located rows are left out together, and the variogram
        model is not fitted again; having seen these rows, it gets no `allowance`. With folds the
        result also has a `fold` column.

        Args:
            folds: The number of random folds, or a label for each row (a Series by its index).
            blocks: Leave out squares of this side (True chooses one), dealt into `folds` folds,
                5 by default. This tests prediction away from the data.
            random_state: The seed that deals the folds.
        """
        survey, blocks = self.survey, None if blocks is False else blocks
        if folds is None and blocks is None:
            table = self.leave_one_out(np.arange(len(survey.values)))
        else:
            labels = assign_folds(survey, folds, blocks, random_state)
            points, (offset, drift) = survey.points(), self._split_trend(survey.drift)
            mean, variance = np.empty((2, len(points)))
            for fold in progress(pd.unique(labels), "Folds"):
                out = labels == fold
                solver = self._solver(Sites.of(points[~out]), ~out)
                mean[out], variance[out], _ = solver.predict(
                    points[out, None], drift[out], n_jobs=self.n_jobs
                )
            table = self._compare(slice(None), mean + offset, variance).assign(fold=labels)
        if gaps := int(table["mean"].isna().sum()):
            warnings.warn(
                f"{gaps:,} of {len(table):,} rows are NaN: once left out, they have no neighbour "
                "within the radius, or their class has no other site.",
                stacklevel=2,
            )
        return table

    def leave_one_out(self, rows: np.ndarray) -> pd.DataFrame:
        """Return `cross_validate()` at these positions only, among the rows that are used."""
        mean, variance = self.solver.leave_one_out(rows, self.n_jobs, "Cross-validating")
        return self._compare(rows, mean + self._split_trend(self.survey.drift[rows])[0], variance)

    def trend(self) -> pd.DataFrame:
        """Return each term's `estimate`, by generalised least squares, and its `std_error`."""
        estimate, variance = self.known, np.zeros(len(self.survey.terms))
        if estimate is None:
            back = self.solver.trend.to_original()
            coefficients, covariance = self.solver.coefficients
            estimate, variance = back @ coefficients, np.diag(back @ covariance @ back.T)
        terms = pd.Index(self.survey.terms, name="term")
        return pd.DataFrame({"estimate": estimate, "std_error": np.sqrt(variance)}, terms)

    def _split_trend(self, drift: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the known trend at each row, and the terms that are left to estimate."""
        if self.known is None:
            return np.zeros(len(drift)), drift
        return drift @ self.known, drift[:, :0]

    def _solver(self, sites: Sites, rows: Any) -> KrigingSolver:
        offset, drift = self._split_trend(self.survey.drift[rows])
        radius = None if self.radius is None else float(self.survey.space.chord(self.radius))
        values = self.survey.values[rows] - offset
        return KrigingSolver(self._covariance, sites, values, drift, self.neighbors, radius)

    def _compare(self, rows: Any, mean: np.ndarray, variance: np.ndarray) -> pd.DataFrame:
        observed = self.survey.values[rows]
        table = pd.DataFrame({"observed": observed, "mean": mean}, self.survey.index[rows])
        with np.errstate(divide="ignore", invalid="ignore"):
            z = (observed - mean) / np.sqrt(variance)
        return table.assign(variance=variance, residual=observed - mean, z=z)


def _warn_of_gaps(unknown: np.ndarray, unplaced: np.ndarray, incomplete: np.ndarray) -> None:
    explained = unplaced | incomplete
    causes = {
        "with missing coordinates": unplaced,
        "with a missing covariate": incomplete & ~unplaced,
        "with an empty neighbourhood (no site within the radius)": unknown & ~explained,
    }
    if unknown.any():
        counts = ", ".join(f"{rows.sum():,} {why}" for why, rows in causes.items() if rows.any())
        warnings.warn(
            f"{unknown.sum():,} of {len(unknown):,} targets are NaN: {counts}.", stacklevel=3
        )
