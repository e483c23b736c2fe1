"""`ms.kriging`, and the model that it returns."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from mssr_stats import report
from mssr_stats.geostat import saving
from mssr_stats.geostat.data.rasters import Rasters
from mssr_stats.geostat.data.survey import Survey
from mssr_stats.geostat.prediction.solver import neighbor_count
from mssr_stats.geostat.predictor import Predictor
from mssr_stats.geostat.variography.fits import VariogramFit, VariogramSelection
from mssr_stats.geostat.variography.variograms import Variogram
from mssr_stats.geostat.views import maps, summaries
from mssr_stats.storage import Saveable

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
) -> "Kriging":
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
    result = Kriging(variogram, fit, selection, neighbors, radius, known)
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


class Kriging(Saveable, Predictor, report.Result):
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

    libraries = ("gstools",)

    def summary(self) -> report.Summary:
        """Return the data used, the model, the trend and the leave-one-out scores."""
        return summaries.summary(self)

    def plot(self, at: Any = None) -> Any:
        """Plot the variogram, the validation, the map and its standard error; return the figure.

        The map is of `at`: a table of targets or a result of `predict_grid`. It is needed if the
        trend has covariates that no raster supplies.
        """
        return maps.plot_overview(self, summaries.surface(self, at), summaries.validation(self))

    def plot_map(self, at: Any = None, ax: Any = None) -> Any:
        """Plot the predicted mean, with the data on top."""
        return maps.plot_map(self.survey, summaries.surface(self, at), "mean", ax)

    def plot_error(self, at: Any = None, ax: Any = None) -> Any:
        """Plot the standard error of the prediction."""
        surface = summaries.surface(self, at, required=True)
        return maps.plot_map(self.survey, surface, "error", ax)

    def plot_validation(self, table: pd.DataFrame | None = None) -> Any:
        """Plot a result of `cross_validate`, by default leave-one-out; return the figure."""
        return maps.plot_validation(summaries.validation(self) if table is None else table)

    def sections(self, at: Any = None) -> list[report.Section]:
        """Return the sections of the report."""
        return summaries.sections(self, at)

    def report(self, path: str | os.PathLike[str], at: Any = None, **options: Any) -> Path:  # type: ignore[override]
        """Write one self-contained HTML page, with a map of `at`, and return its path."""
        return super().report(path, at=at, **options)

    def _heading(self) -> str:
        return summaries.title(self)

    def _state(self, rows: bool) -> dict[str, Any]:
        """Kriging predicts from its rows, so the state always holds them."""
        return saving.predictor_state(self) | {"call": self.call}

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        restored = cls(*saving.predictor_arguments(state))
        restored.call = state["call"]
        return restored
