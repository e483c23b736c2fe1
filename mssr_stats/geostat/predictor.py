"""`ms.kriging`, and the predictor that it returns."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from mssr_stats import report
from mssr_stats.geostat import plots, summaries
from mssr_stats.geostat.empirical import Variogram
from mssr_stats.geostat.fitting import VariogramFit, VariogramSelection
from mssr_stats.geostat.grids import Grid, block_offsets
from mssr_stats.geostat.lognormal import Logarithm
from mssr_stats.geostat.rasters import Rasters
from mssr_stats.geostat.simulation import kriging_errors
from mssr_stats.geostat.sites import Sites
from mssr_stats.geostat.solver import Prediction, Solver, neighbor_count
from mssr_stats.geostat.survey import Survey
from mssr_stats.geostat.validation import assign_folds
from mssr_stats.report import Result
from mssr_stats.runtime import progress

if TYPE_CHECKING:
    import xarray as xr

_POINTS_AT_A_TIME = 1 << 18
_PLOTTED_PAIRS = 1e8


def kriging(
    formula: str,
    data: pd.DataFrame,
    coords: str | Sequence[str] = ("x", "y"),
    model: Any = None,
    neighbors: int | str | None = None,
    *,
    radius: float | None = None,
    mean: float | Sequence[float] | None = None,
    method: str = "reml",
    criterion: str | None = None,
    anisotropy: bool | None = None,
    latlon: bool | None = None,
    rasters: Mapping[str, Any] | None = None,
    crs: Any = None,
    random_state: int | None = 0,
    n_jobs: int = -1,
) -> Kriging:
    """Set up Kriging of a response: ordinary for `~ 1`, and universal with other terms.

    The prediction is the weighted sum of the data that is unbiased and has the least variance.
    With covariances C among the data and c to the target, and trend terms F and f:

        C w + F u = c,    F'w = f,    variance = C(0) - c'w - f'u

    Args:
        formula: The response and its trend, as in `"log(zinc) ~ sqrt(dist)"`.
        data: The table. Rows with a missing value are dropped and counted.
        coords: One to three columns of coordinates.
        model: None selects one. Names or classes of GSTools models select among those. A
            `gstools.CovModel`, a fit or a selection is taken as given, except that an
            ill-conditioned system gets a small nugget, which the summary states.
        neighbors: The number of nearest sites to use, or "all". None uses all up to 4,000 sites,
            and the nearest 32 beyond.
        radius: Use only the sites within this distance.
        mean: The known mean (or all the trend's coefficients), for simple Kriging.
        method: How a model is fitted; see `Variogram.select`.
        criterion: The score that selects it.
        anisotropy: Whether anisotropic models are candidates.
        latlon: Whether the coordinates are longitude and latitude; distances are then in km.
        rasters: GeoTIFF files, by name, that supply covariates which a table lacks.
        crs: The reference system of the coordinates, if it is not that of the first raster.
        random_state: The seed for fitting to large data.
        n_jobs: The number of threads.

    >>> import gstools
    >>> line = pd.DataFrame({"x": [0, 1, 3], "z": [1.0, 2.0, 6.0]})
    >>> model = gstools.Linear(dim=1, len_scale=10)  # which interpolates linearly
    >>> kriging("z ~ 1", line, coords="x", model=model).predict({"x": [1, 2]}).round(6)
       mean  variance
    0   2.0       0.0
    1   4.0       0.1
    """
    import gstools

    survey = Survey.from_formula(formula, data, coords, latlon, Rasters.of(rasters, crs, latlon))
    neighbor_count(neighbors, radius, len(survey.sites))  # refuse before any fitting
    known = _known_trend(mean, survey)
    variogram = Variogram(
        survey, max_pairs=_PLOTTED_PAIRS, random_state=random_state, n_jobs=n_jobs
    )
    options: dict[str, Any] = {"method": method, "criterion": criterion, "anisotropy": anisotropy}
    chosen = model
    if not isinstance(model, gstools.CovModel | VariogramFit | VariogramSelection):
        chosen = variogram.select(model, **options)
    selection = chosen if isinstance(chosen, VariogramSelection) else None
    fit = chosen if selection is None else selection.best(criterion)
    result = Kriging(variogram, fit, selection, neighbors, radius, known, n_jobs)
    given = {"model": model, **options} if chosen is not model else {}
    arguments = survey.arguments(
        **given, neighbors=neighbors, radius=radius, mean=mean, rasters=rasters, crs=crs,
        random_state=random_state or None,
    )  # fmt: skip
    result.call = f"ms.kriging({arguments}{'' if given else ', model=model'})"
    return result


def _known_trend(mean: Any, survey: Survey) -> np.ndarray | None:
    if mean is None:
        return None
    known = np.atleast_1d(np.asarray(mean, dtype=float))
    if known.shape != (len(survey.terms),) or not np.isfinite(known).all():
        raise ValueError(
            f"mean needs a number for each term of the trend ({', '.join(survey.terms)}), not "
            f"{mean!r}. Leave it out to have the trend estimated."
        )
    return known


class Kriging(Result):
    """A Kriging predictor, made by `ms.kriging`.

    Attributes:
        model: The `gstools.CovModel`, as given or selected.
        fit: Its `VariogramFit`, if it was fitted.
        selection: The `Selection` that it won, if there was one.
        variogram: The empirical variogram of the data, with the default bins.
        added_nugget: What was added to the model's nugget to condition the system; usually 0.
        allowance: The factor on the variances of `predict` and `simulate` for an estimated model;
            1 for a `gstools.CovModel` that was given.
        call: The code that reproduces the predictor.
        inputs: Files that a report must not replace.
    """

    def __init__(
        self,
        variogram: Variogram,
        model: Any,
        selection: VariogramSelection | None,
        neighbors: int | str | None,
        radius: float | None,
        known: np.ndarray | None,
        n_jobs: int,
    ) -> None:
        self.variogram, self.survey, self.selection = variogram, variogram.survey, selection
        self.fit = model if isinstance(model, VariogramFit) else None
        self.model = model if self.fit is None else self.fit.model
        self.allowance = 1.0 if self.fit is None else self.fit.allowance
        self.neighbors, self.radius, self.known, self.n_jobs = neighbors, radius, known, n_jobs
        self._covariance = self.survey.space.covariance(self.model)
        self.solver = self._solver(self.survey.sites, slice(None))
        self.added_nugget = (
            self.solver.covariance.nugget - self._covariance.nugget
        ) * self.model.sill
        self.call = ""
        layers = self.survey.rasters.layers.values() if self.survey.rasters else ()
        self.inputs: list[object] = [layer.path for layer in layers]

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
            support = (
                coordinates[part] if offsets is None else space.shift(coordinates[part], offsets)
            )
            results[:, part] = self.solver.predict(
                space.embed(support.reshape(-1, space.dim)).reshape(-1, q, 3), drift[part],
                nugget and offsets is None, self.n_jobs, "Kriging" if alone else None,
            )  # fmt: skip
        prediction = Prediction(results[0] + offset, results[1] * self.allowance, results[2])
        unknown = np.isnan(prediction.mean)
        prediction.variance[unknown] = np.nan
        _warn_of_gaps(
            unknown, np.isnan(coordinates).any(axis=1), np.isnan(offset + drift.sum(axis=1))
        )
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
        grid = self._grid(resolution, bounds, like)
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
        if not isinstance(n_draws, int | np.integer) or n_draws < 1:
            raise ValueError(f"n_draws must be a whole number from 1, not {n_draws!r}.")
        if new is None:
            grid = self._grid(None, None, None)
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
            back, (coefficients, covariance) = (
                self.solver.trend.to_original(),
                self.solver.coefficients,
            )
            estimate, variance = back @ coefficients, np.diag(back @ covariance @ back.T)
        terms = pd.Index(self.survey.terms, name="term")
        return pd.DataFrame({"estimate": estimate, "std_error": np.sqrt(variance)}, terms)

    def summary(self) -> report.Summary:
        """Return the data used, the model, the trend and the leave-one-out scores."""
        return summaries.summary(self)

    def plot(self, at: Any = None) -> Any:
        """Plot the variogram, the validation, the map and its standard error; return the figure.

        The map is of `at`: a table of targets or a result of `predict_grid`. It is needed if the
        trend has covariates that no raster supplies.
        """
        return plots.plot_overview(self, summaries.surface(self, at), summaries.validation(self))

    def plot_map(self, at: Any = None, ax: Any = None) -> Any:
        """Plot the predicted mean, with the data on top."""
        return plots.plot_map(self.survey, summaries.surface(self, at), "mean", ax)

    def plot_error(self, at: Any = None, ax: Any = None) -> Any:
        """Plot the standard error of the prediction."""
        surface = summaries.surface(self, at, required=True)
        return plots.plot_map(self.survey, surface, "error", ax)

    def plot_validation(self, table: pd.DataFrame | None = None) -> Any:
        """Plot a result of `cross_validate`, by default leave-one-out; return the figure."""
        return plots.plot_validation(summaries.validation(self) if table is None else table)

    def sections(self, at: Any = None) -> list[report.Section]:
        """Return the sections of the report."""
        return summaries.sections(self, at)

    def report(self, path: str | os.PathLike[str], at: Any = None) -> Path:
        """Write one self-contained HTML page, with a map of `at`, and return its path."""
        return report.write_page(
            path, summaries.title(self), lambda: self.sections(at),
            call=self.call, libraries=["gstools"], inputs=self.inputs,
        )  # fmt: skip

    def _grid(self, resolution: Any, bounds: Any, like: Any) -> Grid:
        if lacking := self.survey.unmapped_covariates():
            raise ValueError(
                f"The trend needs {', '.join(map(repr, lacking))} at every cell of the grid. "
                "Predict at a table that has it (--at), or supply it as a GeoTIFF in rasters "
                "(--raster)."
            )
        return Grid(self.survey, resolution, bounds, like)

    def _split_trend(self, drift: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the known trend at each row, and the terms that are left to estimate."""
        if self.known is None:
            return np.zeros(len(drift)), drift
        return drift @ self.known, drift[:, :0]

    def _solver(self, sites: Sites, rows: Any) -> Solver:
        offset, drift = self._split_trend(self.survey.drift[rows])
        radius = None if self.radius is None else float(self.survey.space.chord(self.radius))
        values = self.survey.values[rows] - offset
        return Solver(self._covariance, sites, values, drift, self.neighbors, radius)

    def _compare(self, rows: Any, mean: np.ndarray, variance: np.ndarray) -> pd.DataFrame:
        observed = self.survey.values[rows]
        table = pd.DataFrame({"observed": observed, "mean": mean}, self.survey.index[rows])
        with np.errstate(divide="ignore", invalid="ignore"):
            z = (observed - mean) / np.sqrt(variance)
        return table.assign(variance=variance, residual=observed - mean, z=z)


def _warn_of_gaps(unknown: np.ndarray, unplaced: np.ndarray, incomplete: np.ndarray) -> None:
    causes = {
        "with missing coordinates": unplaced,
        "with a missing covariate": incomplete & ~unplaced,
        "with an empty neighbourhood (no site within the radius)": unknown
        & ~unplaced
        & ~incomplete,
    }
    if unknown.any():
        counts = ", ".join(f"{rows.sum():,} {why}" for why, rows in causes.items() if rows.any())
        warnings.warn(
            f"{unknown.sum():,} of {len(unknown):,} targets are NaN: {counts}.", stacklevel=3
        )
