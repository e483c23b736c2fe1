"""Located measurements, checked and ready for variograms and Kriging."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd

from mssr_stats.formula import Design, design
from mssr_stats.formula.columns import as_frame
from mssr_stats.formula.in_memory import as_floats
from mssr_stats.geostat.data.rasters import Rasters, read_coordinates
from mssr_stats.geostat.data.sites import Sites, TrendBasis
from mssr_stats.geostat.data.space import Space, require_degrees, unbroken

FEWEST_SITES = 3


@dataclass
class Survey:
    """The rows that are used: where they lie, their values, and the terms of their trend."""

    coordinates: np.ndarray  # (n, dim), as the user gave them
    values: np.ndarray  # (n,)
    drift: np.ndarray  # (n, p)
    space: Space
    index: pd.Index
    response: str = "value"
    terms: Sequence[str] = ("Intercept",)
    formula: str = "value ~ 1"
    design: Design | None = None
    rasters: Rasters | None = None
    sites: Sites = field(init=False)

    def __post_init__(self) -> None:
        self.sites = Sites.of(self.space.embed(self.coordinates))

    @classmethod
    def from_arrays(cls, coordinates: Any, values: Any) -> Self:
        """Wrap finite planar coordinates (n, dim) and values (n,), with a constant mean."""
        coordinates, values = as_coordinates(coordinates), as_floats(values)
        if values.shape != coordinates.shape[:1] or not len(values):
            raise ValueError(
                f"Expected coordinates (n, dim) and values (n,) with n > 0, but their shapes are "
                f"{coordinates.shape} and {values.shape}."
            )
        if not (np.isfinite(coordinates).all() and np.isfinite(values).all()):
            raise ValueError("The coordinates or values hold NaN or infinity. Remove those rows.")
        space = Space.around(coordinates, "xyz"[: coordinates.shape[1]], latlon=False)
        drift, index = np.ones((len(values), 1)), pd.RangeIndex(len(values))
        return cls(coordinates, values, drift, space, index)

    @classmethod
    def from_formula(
        cls, formula: str, data: Any, coords: Any, latlon: bool | None, rasters: Any = None
    ) -> Self:
        """Read the rows of a table that the formula and the coordinates can use."""
        names = [str(name) for name in np.atleast_1d(np.asarray(coords, dtype=object))]
        if len(set(names)) != len(names) or not 1 <= len(names) <= 3:
            raise ValueError(f"coords must name 1 to 3 different columns, not {tuple(names)}.")
        data = as_frame(data)
        if len(data) < 2:
            raise ValueError(
                f"Too few points: the table has {len(data)} row(s) for {formula!r}, and a "
                f"variogram needs at least {FEWEST_SITES}. Add locations."
            )
        if rasters is not None:
            data = rasters.complete(data, names)
        if latlon:  # a trend in longitude must not jump at the date line
            data[names[0]] = unbroken(read_coordinates(data, names[:1])[:, 0])
        parts = design(formula, data, role="trend", also=names)
        survey = cls.from_design(parts, Space.around(parts.also, names, latlon), rasters)
        survey.require_sites(max(FEWEST_SITES, len(survey.terms) + 1), "Kriging or a variogram")
        survey.require_variation()
        return survey

    @classmethod
    def from_design(cls, parts: Design, space: Space, rasters: Rasters | None) -> Self:
        """Wrap a formula's matrices, whose further columns are the coordinates."""
        values, drift = np.ascontiguousarray(parts.response[:, 0]), np.asarray(parts.predictors)
        names = parts.response_names[0], parts.predictor_names, parts.formula
        return cls(parts.also, values, drift, space, parts.index, *names, parts, rasters)

    def require_sites(self, fewest: int, job: str, remedy: str = "Add locations.") -> None:
        """Raise unless there are at least `fewest` distinct locations."""
        if len(self.sites) < fewest:
            raise ValueError(
                f"Too few points: {self.response!r} is known at {len(self.sites)} distinct "
                f"location(s) of {self.space.names}. {job} with this formula needs at least "
                f"{fewest}. {remedy}"
            )

    def require_variation(self) -> None:
        """Raise if the response is constant, or is exactly its trend."""
        if np.ptp(self.values) == 0:
            raise ValueError(
                f"{self.response!r} is constant: it is {self.values[0]:g} in all "
                f"{len(self.values)} rows, so it has no variogram. Choose another response."
            )
        if np.abs(self.residuals()).max() < 1e-11 * np.ptp(self.values):
            raise ValueError(
                f"The trend reproduces {self.response!r} exactly, which leaves nothing to model. "
                "Remove the term that repeats the response."
            )

    def points(self) -> np.ndarray:
        """Return the point, (n, 3), of each row's site."""
        return self.sites.points[self.sites.of_row]

    def targets(
        self, new: Any, offsets: np.ndarray | None = None
    ) -> tuple[pd.Index, np.ndarray, np.ndarray]:
        """Return the index, the coordinates and the drift of a table or an array of targets.

        With a block's `offsets`, terms of the coordinates are averaged over the block. Other
        covariates are taken to be the block's means already.
        """
        assert self.design is not None
        names = list(self.space.names)
        if hasattr(new, "data_vars"):
            raise ValueError(
                "The targets must be a table. Convert the grid with .to_dataframe().reset_index()."
            )
        if isinstance(new, np.ndarray | list | tuple):
            new = as_coordinates(new)
            if new.shape[1] != len(names):
                raise ValueError(f"The targets have shape {new.shape}, but the coords are {names}.")
            new = pd.DataFrame(new, columns=names)
        table = as_frame(new) if self.rasters is None else self.rasters.complete(new, names)
        coordinates, design = read_coordinates(table, names), self.design
        if self.space.latlon:
            require_degrees(coordinates, names)
        if not set(names) & set(design.predictor_columns):
            return table.index, coordinates, np.asarray(design.new_predictors(table))
        drift = np.zeros((len(table), len(self.terms)))
        offsets = np.zeros((1, len(names))) if offsets is None else offsets
        for offset in offsets:
            moved = self.space.shift(self.space.unwrap(coordinates), offset[None])[:, 0]
            shifted = table.assign(**dict(zip(names, moved.T, strict=True)))
            drift += np.asarray(design.new_predictors(shifted))
        return table.index, coordinates, drift / len(offsets)

    def unmapped_covariates(self) -> list[str]:
        """Return the columns of the trend that are neither coordinates nor rasters."""
        mapped = {*self.space.names, *(self.rasters.layers if self.rasters else ())}
        needed = self.design.predictor_columns if self.design else []
        return [name for name in needed if name not in mapped]

    def residuals(self) -> np.ndarray:
        """Return the residuals of the trend, fitted by ordinary least squares."""
        basis = np.linalg.qr(TrendBasis.of(self.drift).standardize(self.drift))[0]
        return self.values - basis @ (basis.T @ self.values)

    def describe(self) -> list[str]:
        """Return sentences on the rows, the coordinates and any co-located rows."""
        names = ", ".join(map(str, self.space.names))
        units = " (longitude and latitude; distances are in km)" if self.space.latlon else ""
        lines = [f"Formula: {self.formula}", f"Coordinates: {names}{units}."]
        lines += self.design.describe()[:1] if self.design else []  # the rows used and dropped
        if shared := int((self.sites.counts > 1).sum()):
            lines.append(
                f"{self.sites.counts[self.sites.counts > 1].sum():,} rows are co-located, at "
                f"{shared:,} site(s). Kriging uses each site's mean, with the nugget divided by "
                "its number of rows."
            )
        return lines

    def arguments(self, **options: Any) -> str:
        """Return the arguments of a call on these data, as code. None stands for a default."""
        options = {"coords": self.space.names, "latlon": self.space.latlon or None, **options}
        return f"{self.formula!r}, data, {keywords(**options)}"


def keywords(**options: Any) -> str:
    """Return the options that are not None as keyword arguments in code."""
    return ", ".join(f"{name}={value!r}" for name, value in options.items() if value is not None)


def as_coordinates(array: Any) -> np.ndarray:
    """Return an array (n,) or (n, dim) as floats (n, dim)."""
    coordinates = as_floats(array)
    coordinates = coordinates[:, None] if coordinates.ndim == 1 else coordinates
    if coordinates.ndim != 2 or not 1 <= coordinates.shape[1] <= 3:
        raise ValueError(
            f"Coordinates need a row for each point and 1 to 3 columns, not {coordinates.shape}."
        )
    return coordinates
