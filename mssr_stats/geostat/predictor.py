"""Predictions, simulations and validation from a survey and its models."""

from __future__ import annotations

import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from mssr_stats.arguments import check_count, check_level
from mssr_stats.geostat.data.grids import MapGrid, block_offsets
from mssr_stats.geostat.data.reading import Targets, read_targets
from mssr_stats.geostat.data.transforms import Logarithm
from mssr_stats.geostat.data.vectors import has_polygons
from mssr_stats.geostat.models import covariance_of
from mssr_stats.geostat.prediction.average import FieldAverage
from mssr_stats.geostat.prediction.distribution import Predictive
from mssr_stats.geostat.prediction.fields import GaussianField
from mssr_stats.geostat.prediction.solver import Neighborhood
from mssr_stats.geostat.prediction.validation import assign_folds
from mssr_stats.geostat.variography.fits import VariogramFit, VariogramSelection
from mssr_stats.geostat.variography.variograms import Variogram

if TYPE_CHECKING:
    import xarray as xr


@dataclass(frozen=True)
class Settings:
    """The arguments of `ms.kriging` that prediction needs.

    Attributes:
        known: The trend's coefficients, if they are given.
        bounded: Whether an amount is known to end at zero.
    """

    neighbors: int | str | None = None
    radius: float | None = None
    known: np.ndarray | None = None
    criterion: str | None = None
    bounded: bool = False
    average: bool = True


class Predictor:
    """The calculations of a `Kriging`, which adds their views."""

    def __init__(self, variogram: Variogram, source: Any, settings: Settings) -> None:
        """`source` is a model, a fit or a selection."""
        survey, space = variogram.survey, variogram.survey.space
        self.variogram, self.survey, self.settings = variogram, survey, settings
        self.selection = source if isinstance(source, VariogramSelection) else None
        self.fit = source if isinstance(source, VariogramFit) else None
        self.fits: list[tuple[float, VariogramFit]] = [(1.0, self.fit)] if self.fit else []
        if self.selection is not None:
            self.fit = self.selection.on_own_scale(settings.criterion)
            self.fits = self.selection.averaged(settings.criterion)
            self.fits = self.fits if settings.average else [(1.0, self.fits[0][1])]
        self.model = source if self.fit is None else self.fit.model
        self.allowance = self.fits[0][1].allowance if self.fits else 1.0

        radius = None if settings.radius is None else float(space.chord(settings.radius))
        neighborhood = Neighborhood(settings.neighbors, radius, quick=bool(self.fits))
        members = [(fit.model, fit.powers, weight, fit.allowance) for weight, fit in self.fits]
        members = members or [(source, [None] * space.n_variables, 1.0, 1.0)]
        fields = [
            GaussianField(
                survey, covariance_of(model, space), survey.transforms(powers, settings.bounded),
                neighborhood, settings.known, weight, allowance, variogram.n_jobs,
            )
            for model, powers, weight, allowance in members
        ]  # fmt: skip
        self.average, self.field = FieldAverage(fields), fields[0]
        added = self.field.solver.covariance.nuggets - self.field.covariance.nuggets
        self.added_nugget = float(added[0] * self.field.covariance.scales[0] ** 2)
        self.inputs = list(survey.rasters.paths.values()) if survey.rasters else []

    def predict(
        self,
        new: Any,
        *,
        response: str | None = None,
        block: Any = None,
        nugget: bool = True,
        quantiles: Sequence[float] = (),
        thresholds: Sequence[float] = (),
        original_scale: bool = False,
        level: float = 0.95,
        extrapolate: bool = False,
    ) -> pd.DataFrame:
        """Return the `mean` and `variance` at each row of `new`, on the formula's scale.

        A target with a missing coordinate or covariate, or with no neighbour, keeps its row as
        NaN, and a warning counts them.

        Args:
            new: A table with the coordinates and covariates, or an array of coordinates. A
                GeoDataFrame gives one back; for polygons, with the mean over each.
            response: Which of several responses to predict; the first by default.
            block: Predict the mean over a block around each target: its side (or sides), which
                is covered by 4 points along each, or an array (q, dim) of offsets.
            nugget: False treats the nugget as measurement error, and predicts the field under it.
            quantiles: Probabilities, each of which adds a column such as `q0.05`.
            thresholds: Values, each of which adds the probability of lying `above_50`, say.
            original_scale: For a response such as `log(y)`, add y's `original_mean`, its
                `original_median`, `original_lower` and `original_upper`.
            level: The coverage of that interval.
            extrapolate: Allow targets over three times the data's extent outside them, which
                are otherwise taken for coordinates in other units.
        """
        shares, limits = _probabilities(quantiles), _numbers(thresholds, "thresholds")
        name, targets = (
            self.survey.responses[self._variable(response)],
            read_targets(self.survey, new, extrapolate),
        )
        logarithm = Logarithm.of(name)
        if original_scale and logarithm is None:
            raise ValueError(
                "original_scale needs a response such as log(y), log10(y), log1p(y) or log(y + 1), "
                f"not {name!r}. Predictions are on the formula's scale already."
            )
        if (
            original_scale
            and check_level(level)
            and (block is not None or has_polygons(targets.geometry))
        ):
            raise ValueError(
                "The block mean of a logarithm does not give the block mean on the original scale. "
                "Krige y itself: its logarithm is then chosen where it suits, and undone."
            )
        found = self._distribution(targets, response, block, nugget)
        columns = dict(zip(("mean", "variance"), found.moments(), strict=True))
        columns |= {f"q{share:g}": found.quantile(share) for share in shares}
        columns |= {f"above_{limit:g}": found.exceedance(limit) for limit in limits}
        if original_scale and logarithm:
            columns |= found.original_scale(logarithm, level)
        return targets.result(columns)

    def quantiles(
        self, new: Any, probabilities: Any = (0.05, 0.5, 0.95), **options: Any
    ) -> pd.DataFrame:
        """Return a column of quantiles for each probability, on the formula's scale.

        `options` are the `response`, `block`, `nugget` and `extrapolate` of `predict`.
        """
        shares = _probabilities(probabilities)
        targets = read_targets(self.survey, new, options.pop("extrapolate", False))
        found = self._distribution(targets, **options)
        return targets.result({share: found.quantile(share) for share in shares})

    def exceedance(self, new: Any, threshold: Any, **options: Any) -> pd.Series | pd.DataFrame:
        """Return the probability that the response, on the formula's scale, lies above `threshold`.

        Several thresholds give a column for each. `options` are as in `quantiles`.
        """
        limits = _numbers(threshold, "threshold")
        targets = read_targets(self.survey, new, options.pop("extrapolate", False))
        found = self._distribution(targets, **options)
        table = targets.result({limit: found.exceedance(limit) for limit in limits})
        return table if np.ndim(threshold) else table.iloc[:, 0].rename(f"above_{limits[0]:g}")

    def predict_grid(
        self,
        resolution: float | Sequence[float] | None = None,
        *,
        bounds: Sequence[float] | None = None,
        like: str | os.PathLike[str] | None = None,
        mask: Any = None,
        times: Any = None,
        **options: Any,
    ) -> xr.Dataset:
        """Return the columns of `predict` as maps on a regular grid of cell centres.

        The grid is that of the GeoTIFF `like`, or of the first of `rasters`, with their no-data
        cells left as NaN. Without either it covers the data, in about 200 cells a side.

        Args:
            resolution: The cell's side (or sides), in the units of the grid's coordinates.
            bounds: `(xmin, ymin, xmax, ymax)`, likewise.
            like: A GeoTIFF whose grid and reference system to use.
            mask: Polygons outside which cells are NaN, and which the grid then covers: a
                GeoDataFrame, a shapely geometry, or a GeoPackage, shapefile or GeoJSON file.
            times: With a model of space and time, the times to map; the last one by default.
            **options: Those of `predict`.
        """
        grid = MapGrid(self.survey, resolution, bounds, like, mask, times)
        # A raster's grid may well reach far beyond the data, and its reference system is known.
        options.setdefault(
            "extrapolate", bool(grid.rasters and self.survey.rasters and bounds is None)
        )
        maps = grid.dataset(self.predict(grid.targets, **options))
        return maps.assign_attrs(
            response=self.survey.responses[self._variable(options.get("response"))]
        )

    def simulate(
        self,
        new: Any = None,
        n_draws: int = 1,
        *,
        response: str | None = None,
        nugget: bool = True,
        extrapolate: bool = False,
        random_state: int | None = 0,
    ) -> pd.DataFrame | xr.DataArray:
        """Draw fields that honour the data, on the formula's scale.

        Returns a column for each draw on the index of `new`, for polygons with the mean over each;
        or, without `new`, an array with a `draw` axis on the grid of `predict_grid`. They scatter
        as `predict` states.
        """
        check_count("n_draws", n_draws, 1)
        grid = MapGrid(self.survey, None, None, None) if new is None else None
        targets = read_targets(
            self.survey, grid.targets if grid else new, extrapolate or bool(grid)
        )
        rng = np.random.default_rng(random_state)
        draws = self.average.simulate(targets, self._variable(response), n_draws, nugget, rng)
        self._warn_of_gaps(np.isnan(draws[:, 0]), targets, response)
        table = pd.DataFrame(draws, targets.table.index, copy=False).rename_axis(columns="draw")
        return grid.dataset(table).to_dataarray("draw") if grid else table

    def cross_validate(
        self, folds: Any = None, *, blocks: bool | float | None = None, random_state: int | None = 0
    ) -> pd.DataFrame:
        """Predict each row without it: `observed`, `mean`, `variance`, `residual` and `z`.

        The default is leave-one-out. Co-located rows of one response are left out together, and
        the variogram model is not fitted again; having seen these rows, it gets no `allowance`.
        With folds the result also has a `fold` column. `z` is standard normal if the predictive
        distribution is right; without a transform it is the residual over its standard error.

        Args:
            folds: The number of random folds; a label for each row (a Series by its index); or
                "groups", for the whole lines, holes or stations that the summary leaves out.
            blocks: Leave out squares of this side (True chooses one), dealt into `folds` folds,
                5 by default. This tests prediction away from the data.
            random_state: The seed that deals the folds.
        """
        rows, blocks = np.arange(len(self.survey.values)), None if blocks is False else blocks
        if folds is None and blocks is None:
            table = self.leave_one_out(rows)
        else:
            labels = assign_folds(self.survey, folds, blocks, random_state)
            table = self.average.validate(rows, labels).assign(fold=labels)
        if gaps := int(table["mean"].isna().sum()):
            warnings.warn(
                f"{gaps:,} of {len(table):,} rows are NaN: once left out, they have no neighbour "
                "within the radius, or their class has no other site.",
                stacklevel=2,
            )
        return table

    def leave_one_out(self, rows: np.ndarray) -> pd.DataFrame:
        """Return `cross_validate()` at these positions only, among the rows that are used."""
        return self.average.validate(np.asarray(rows))

    def trend(self) -> pd.DataFrame:
        """Return each term's `estimate`, by generalised least squares, and its `std_error`.

        They are those of the model of greatest weight. If that is for a transform of the response,
        a column `scale` names it.
        """
        estimate, error = self.field.trend()
        terms = pd.Index(self.survey.terms, name="term")
        table = pd.DataFrame({"estimate": estimate, "std_error": error}, terms)
        if (scales := list(self.field.survey.responses)) != list(self.survey.responses):
            table["scale"] = np.array(scales)[self.field.term_variables]
        return table

    def _variable(self, response: str | None) -> int:
        """Return the position of a response, named as in the formula or by its column."""
        for position, design in enumerate(self.survey.designs):
            if (
                response in (None, design.response_names[0])
                or [response] == design.left.variables[0].columns
            ):
                return position
        raise ValueError(
            f"There is no response {response!r}. The formula has: {self.survey.response}."
        )

    def _distribution(
        self, targets: Targets, response: str | None = None, block: Any = None, nugget: bool = True
    ) -> Predictive:
        offsets = None if block is None else block_offsets(block, self.survey.space.dim)
        found = self.average.predict(targets, self._variable(response), offsets, nugget)
        self._warn_of_gaps(np.isnan(found.components[0].mean), targets, response, stacklevel=4)
        return found

    def _warn_of_gaps(
        self, unknown: np.ndarray, targets: Targets, response: str | None, stacklevel: int = 3
    ) -> None:
        if not unknown.any():
            return
        drift = self.average.drift_at(
            targets.table[unknown], targets.coordinates[unknown], self._variable(response)
        )
        causes = {
            "with missing coordinates": np.isnan(targets.coordinates[unknown]).any(axis=1),
            "with a missing covariate": np.isnan(drift).any(axis=1),
            "far outside the data": targets.far[unknown] & (self.settings.radius is None),
            "with an empty neighbourhood (no site within the radius)": np.ones(len(drift), bool),
        }
        counts = np.bincount(np.argmax(list(causes.values()), axis=0), minlength=len(causes))
        listed = ", ".join(
            f"{count:,} {why}" for why, count in zip(causes, counts, strict=True) if count
        )
        warnings.warn(
            f"{unknown.sum():,} of {len(unknown):,} targets are NaN: {listed}.",
            stacklevel=stacklevel,
        )


def _numbers(values: Any, name: str) -> list[float]:
    numbers = np.atleast_1d(values)
    if numbers.ndim > 1 or numbers.dtype.kind not in "iuf" or not np.isfinite(numbers).all():
        raise ValueError(f"{name} must be a number or a list of numbers, not {values!r}.")
    return list(numbers.tolist())


def _probabilities(values: Any) -> list[float]:
    shares = _numbers(values, "quantiles")
    if not all(0 < share < 1 for share in shares):
        raise ValueError(
            f"Quantiles need probabilities between 0 and 1, such as 0.05, not {values!r}."
        )
    return shares
