"""The empirical variogram."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from mssr_stats import report
from mssr_stats.geostat import plots
from mssr_stats.geostat.pairs import sum_pairs
from mssr_stats.geostat.rasters import Rasters
from mssr_stats.geostat.sites import search_tree
from mssr_stats.geostat.space import EARTH_RADIUS, positive
from mssr_stats.geostat.survey import Survey
from mssr_stats.report import Result
from mssr_stats.runtime import TooLargeError, require_memory

if TYPE_CHECKING:
    from mssr_stats.geostat.fitting import VariogramFit
    from mssr_stats.selection import Selection

DEFAULT_BINS = 15
MAX_BINS = 10_000
MAX_PAIRS = 1e9
_COMPASS = (0.0, 45.0, 90.0, 135.0)


def variogram(
    formula: str,
    data: pd.DataFrame,
    coords: str | Sequence[str] = ("x", "y"),
    *,
    estimator: str = "classical",
    bins: int | Sequence[float] | None = None,
    cutoff: float | None = None,
    width: float | None = None,
    directions: Sequence[Any] | None = None,
    tolerance: float = 22.5,
    latlon: bool | None = None,
    rasters: Mapping[str, Any] | None = None,
    crs: Any = None,
    max_pairs: float | None = MAX_PAIRS,
    random_state: int | None = 0,
    n_jobs: int = -1,
) -> Variogram:
    """Estimate the variogram of a response, or of its residuals from a trend.

    Over the N pairs at a lag, with differences d:

        classical   gamma = mean(d^2) / 2
        cressie     gamma = mean(|d|^0.5)^4 / (0.457 + 0.494 / N) / 2

    Args:
        formula: The response and its trend, as in `"log(zinc) ~ sqrt(dist)"`.
        data: The table. Rows with a missing value are dropped and counted.
        coords: One to three columns of coordinates.
        estimator: "classical", or "cressie", which resists outliers.
        bins: The number of bins (15 by default), or their edges. A bin is (lower, upper].
        cutoff: The longest lag: a third of the data's diagonal by default.
        width: The width of a bin, in place of `bins`.
        directions: Azimuths in degrees clockwise from north (the second coordinate), or in three
            dimensions pairs (azimuth, dip), the dip being the angle above the horizontal.
        tolerance: The largest angle, in degrees, between a pair and its direction.
        latlon: Whether the coordinates are longitude and latitude; distances are then in km.
        rasters: GeoTIFF files, by name, that supply covariates which `data` lacks.
        crs: The reference system of the coordinates, if it is not that of the first raster.
        max_pairs: Past about this many pairs within the cutoff, a random subsample of rows is
            used, which the summary states. None uses every pair.
        random_state: The seed of any subsample.
        n_jobs: The number of threads.

    >>> line = pd.DataFrame({"x": [0, 1, 2, 3], "z": [0, 2, 4, 6]})
    >>> variogram("z ~ 1", line, coords="x", bins=[0, 1, 2]).table[["distance", "gamma", "pairs"]]
       distance  gamma  pairs
    0       1.0    2.0      3
    1       2.0    8.0      2
    """
    survey = Survey.from_formula(formula, data, coords, latlon, Rasters.of(rasters, crs, latlon))
    edges = bin_edges(survey, bins, cutoff, width)
    result = Variogram(
        survey, edges, estimator, directions, tolerance, max_pairs, random_state, n_jobs
    )
    result.arguments = survey.arguments(
        estimator=estimator, bins=bins, cutoff=cutoff, width=width, directions=directions,
        tolerance=None if directions is None else tolerance, rasters=rasters, crs=crs,
    )  # fmt: skip
    result.require_pairs()
    return result


def bin_edges(
    survey: Survey,
    bins: Any = None,
    cutoff: float | None = None,
    width: float | None = None,
) -> np.ndarray:
    """Return the edges of the bins; by default gstat's."""
    for name, value in (("cutoff", cutoff), ("width", width)):
        if value is not None:
            positive(value, name)
    if bins is not None and (width is not None or (np.ndim(bins) and cutoff is not None)):
        raise ValueError("bins already sets the width (and edges set the cutoff). Give just one.")
    if np.ndim(bins):
        edges = np.asarray(bins, dtype=float)
        if edges.ndim > 1 or len(edges) < 2 or not 0 <= edges[0] < edges[-1] < np.inf:
            raise ValueError(f"bins must be a number, or rising edges from 0 up, not {bins!r}.")
        if not (np.diff(edges) > 0).all():
            raise ValueError("The edges in bins must rise. Sort them and remove repeats.")
        count = len(edges) - 1.0
    else:
        cutoff = cutoff or 0.33333 * survey.sites.size
        count = np.ceil(cutoff / width - 1e-9) if width else np.float64(bins or DEFAULT_BINS)
        if bins == 0 or count < 1 or count % 1:
            raise ValueError(f"bins must be a whole number from 1, or edges, not {bins!r}.")
    if count > MAX_BINS:
        raise TooLargeError(f"That makes {count:,.0f} bins, past {MAX_BINS:,}. Use wider ones.")
    if np.ndim(bins):
        return edges
    assert cutoff is not None
    return np.minimum(np.arange(count + 1) * (width or cutoff / count), cutoff)


class Variogram(Result):
    """An empirical variogram, made by `ms.variogram`.

    Attributes:
        survey: The rows that are used.
        edges: The edges of the bins.
    """

    def __init__(
        self,
        survey: Survey,
        edges: np.ndarray | None = None,
        estimator: str = "classical",
        directions: Sequence[Any] | None = None,
        tolerance: float = 22.5,
        max_pairs: float | None = MAX_PAIRS,
        random_state: int | None = 0,
        n_jobs: int = -1,
    ) -> None:
        self.estimator = str(estimator).lower()
        if self.estimator not in ("classical", "cressie"):
            raise ValueError(f"estimator must be 'classical' or 'cressie', not {estimator!r}.")
        if positive(tolerance, "tolerance", "an angle above 0 and up to 90") > 90:
            raise ValueError(f"tolerance must be an angle above 0 and up to 90, not {tolerance}.")
        if max_pairs not in (None, np.inf) and positive(max_pairs, "max_pairs", "a count") < 1:
            raise ValueError(f"max_pairs must be at least 1, or None, not {max_pairs}.")
        self.survey, self.tolerance, self.max_pairs = survey, tolerance, max_pairs
        self.edges = bin_edges(survey) if edges is None else edges
        self.directions = _azimuths_and_dips(directions, survey.space.dim)
        self.random_state, self.n_jobs = random_state, n_jobs
        self.arguments = survey.arguments()

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each bin that holds pairs: mean `distance`, `gamma`, `pairs`, and its edges.

        A directional variogram also has `direction`, the azimuth, and in three dimensions `dip`.
        """
        survey, rows, robust = self.survey, self._paired_rows, self.estimator == "cressie"
        sums = sum_pairs(
            survey.points()[rows], survey.residuals()[rows],
            survey.space.chord(self.edges), unit_vectors(self.directions), float(self.tolerance),
            robust, EARTH_RADIUS * survey.space.latlon, self.n_jobs,
        )  # fmt: skip
        direction, slot = np.nonzero(sums[:, :, 0])
        pairs, distance, change = sums[direction, slot].T
        gamma = (change / pairs) ** 4 / (0.457 + 0.494 / pairs) if robust else change / pairs
        columns = {"distance": distance / pairs, "gamma": gamma / 2, "pairs": pairs.astype(int)}
        columns |= {"lower": self.edges[slot], "upper": self.edges[slot + 1]}
        if len(self.directions):
            columns["direction"] = self.directions[direction, 0]
            if survey.space.dim == 3:
                columns["dip"] = self.directions[direction, 1]
        return pd.DataFrame(columns)

    def require_pairs(self) -> None:
        """Raise if every bin is empty."""
        if self.table.empty:
            raise ValueError(
                f"Too few points: no two of the {len(self.survey.values)} locations of "
                f"{self.survey.response!r} make a pair in any bin, up to {self.edges[-1]:g}. "
                "Raise the cutoff or add locations."
            )

    def by_direction(self) -> Variogram:
        """Return this variogram along four azimuths (and, in three dimensions, dipping too)."""
        if len(self.directions):
            return self
        directions = [(azimuth, 0.0) for azimuth in _COMPASS]
        if self.survey.space.dim == 3:
            directions += [(2 * azimuth, 45.0) for azimuth in _COMPASS] + [(0.0, 90.0)]
        return Variogram(
            self.survey, self.edges, self.estimator, directions, self.tolerance, self.max_pairs,
            self.random_state, self.n_jobs,
        )  # fmt: skip

    def lags(self) -> np.ndarray:
        """Return each bin's lag as a vector, (n_bins, 3); along the first axis if it has none."""
        angles = self.table.reindex(columns=["direction", "dip"]).fillna(
            {"direction": 90, "dip": 0}
        )
        chords = self.survey.space.chord(self.table["distance"].to_numpy())
        return unit_vectors(angles.to_numpy(float)) * chords[:, None]

    def cloud(self, max_pairs: float | None = 1e6) -> pd.DataFrame:
        """Return every pair within the cutoff: `left` and `right` row labels, `distance`, `gamma`.

        Past about `max_pairs`, the pairs are those of a random subsample of rows, with a warning.
        """
        survey, reach = self.survey, float(self.survey.space.chord(self.edges[-1]))
        require_memory(
            100 * min(self._n_pairs, max_pairs or np.inf), "The cloud", "Lower max_pairs."
        )
        rows = np.sort(self._subsample(max_pairs))
        if len(rows) < len(survey.values):
            warnings.warn(
                f"The cloud holds the pairs of {len(rows):,} of the {len(survey.values):,} rows, "
                "drawn at random. Raise max_pairs for more.",
                stacklevel=2,
            )
        points, values = survey.points(), survey.residuals()
        pairs = search_tree(points[rows]).query_pairs(reach * (1 + 1e-9), output_type="ndarray")
        left, right = rows[pairs[np.lexsort(pairs.T[::-1])]].T
        distance = np.linalg.norm(points[left] - points[right], axis=1)
        if survey.space.latlon:
            distance = 2 * EARTH_RADIUS * np.arcsin(np.minimum(distance / (2 * EARTH_RADIUS), 1))
        labels = {"left": survey.index[left], "right": survey.index[right]}
        gamma = (values[left] - values[right]) ** 2 / 2
        return pd.DataFrame(labels | {"distance": distance, "gamma": gamma})

    def select(
        self,
        models: Any = None,
        *,
        method: str = "reml",
        criterion: str | None = None,
        anisotropy: bool | None = None,
        random_state: int | None = None,
        n_jobs: int | None = None,
    ) -> Selection[VariogramFit]:
        """Fit a library of models, each with a nugget, and score them.

        Args:
            models: Names or classes of GSTools models. An object, such as `Matern(nu=1.5)`, holds
                its shape fixed. By default: Spherical, Exponential, Gaussian, Matern, Stable and
                Nugget.
            method: "reml" or "ml", which use the rows themselves and are scored by AIC, SBC,
                ICOMP_IFIM and ICOMP_PEU; or "wls", weighted least squares on `table`, which is
                scored by that error, WSSE. All are scored by CV too, the root mean squared
                leave-one-out error.
            criterion: The score that `best()` uses: AIC or WSSE by default.
            anisotropy: Whether to fit each model with geometric anisotropy as well. By default a
                likelihood does from 30 sites, and least squares does if the variogram is
                directional.
            random_state: The seed for large data; the variogram's by default.
            n_jobs: The number of threads; the variogram's by default.
        """
        from mssr_stats.geostat.fitting import select

        random_state = self.random_state if random_state is None else random_state
        n_jobs = self.n_jobs if n_jobs is None else n_jobs
        return select(self, models, method, criterion, anisotropy, random_state, n_jobs)

    def plot(self, models: Any = None, ax: Any = None) -> Any:
        """Plot the bins, with `models` over them: a selection, a fit, a GSTools model or a list."""
        return plots.plot_variogram(self, models, ax)

    def plot_cloud(self, ax: Any = None) -> Any:
        """Plot half the squared difference of each pair against its distance."""
        return plots.plot_cloud(self, self.cloud(5e4), ax)

    def describe(self) -> list[str]:
        """Return sentences on the estimator and on any subsample."""
        subject = "residuals from the trend" if len(self.survey.terms) > 1 else "the response"
        lines = [f"{self.estimator.title()} estimator on {subject}, up to {self.edges[-1]:.4g}."]
        if len(self.directions):
            lines.append(f"Directions are clockwise from north, within {self.tolerance:g} degrees.")
        if (used := len(self._paired_rows)) < len(self.survey.values):
            lines.append(f"The bins use a random subsample of {used:,} rows (see max_pairs).")
        return lines

    def summary(self) -> report.Summary:
        """Return the data used and the table."""
        return report.Summary(self._title, self.survey.describe() + self.describe(), self.table)

    def sections(self) -> list[report.Section]:
        """Return the sections of the report."""
        picture = report.Picture(self.plot(), "Larger points stand for more pairs.")
        return [
            report.Section("Data", self.survey.describe()),
            report.Section("Empirical variogram", self.describe(), picture, self.table),
        ]

    def report(self, path: str | os.PathLike[str]) -> Path:
        """Write one self-contained HTML page, and return its path."""
        call = f"ms.variogram({self.arguments})"
        return report.write_page(path, self._title, self.sections, call=call)

    @property
    def _title(self) -> str:
        return f"Variogram of {self.survey.response}"

    @cached_property
    def _paired_rows(self) -> np.ndarray:
        return self._subsample(self.max_pairs)

    @cached_property
    def _n_pairs(self) -> float:
        """The number of pairs within the cutoff, estimated from up to 2,000 rows."""
        sites, n = self.survey.sites, len(self.survey.values)
        drawn = np.random.default_rng(0).choice(np.sort(sites.of_row), min(n, 2000), replace=False)
        tree, m = search_tree(sites.points[drawn]), len(drawn)
        found = tree.count_neighbors(tree, self.survey.space.chord(self.edges[-1])) - m
        return float(found / (m * (m - 1)) * n * (n - 1) / 2)

    def _subsample(self, max_pairs: float | None) -> np.ndarray:
        """Return rows, in the order of their sites, that make at most about `max_pairs` pairs."""
        rows = np.argsort(self.survey.sites.of_row, kind="stable")
        if max_pairs is None or len(rows) ** 2 / 2 <= max_pairs or self._n_pairs <= max_pairs:
            return rows
        size = max(2, int(len(rows) * np.sqrt(max_pairs / self._n_pairs)))
        rng = np.random.default_rng(self.random_state)
        return rows[np.sort(rng.choice(len(rows), size, replace=False))]


def unit_vectors(angles: np.ndarray) -> np.ndarray:
    """Return the unit vectors, (n, 3), of rows (azimuth, dip) in degrees."""
    azimuth, dip = np.radians(angles.T)
    flat = np.cos(dip)
    return np.column_stack([flat * np.sin(azimuth), flat * np.cos(azimuth), np.sin(dip)])


def _azimuths_and_dips(directions: Sequence[Any] | None, dim: int) -> np.ndarray:
    if directions is None:
        return np.empty((0, 2))
    if dim == 1:
        raise ValueError("directions need at least two coordinates.")
    angles = np.atleast_1d(np.asarray(directions, dtype=float))
    if angles.ndim == 1:
        angles = np.column_stack([angles, np.zeros_like(angles)])
    if (
        angles.shape[1:] != (2,)
        or not np.isfinite(angles).all()
        or (dim < 3 and angles[:, 1].any())
    ):
        raise ValueError(
            "directions must be azimuths in degrees, or with three coordinates pairs "
            f"(azimuth, dip), not {directions!r}."
        )
    return angles
