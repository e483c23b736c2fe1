"""Coordinates: from the user's columns to centred points in three dimensions."""

from __future__ import annotations

import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from mssr_stats.geostat.covariance import Covariance

if TYPE_CHECKING:
    from gstools import CovModel

EARTH_RADIUS = 6371.0  # km, as in GSTools
_LONGITUDE = re.compile(r"(^|[^a-z])(lon|long|lng)([^a-z]|$)|longitude", re.IGNORECASE)
_LATITUDE = re.compile(r"(^|[^a-z])lat([^a-z]|$)|latitude", re.IGNORECASE)


@dataclass(frozen=True)
class Space:
    """The map from coordinates to points (n, 3), centred on the data.

    Longitude and latitude become kilometres east, north and up of the data's centre, on a sphere.
    Distances between points are then chords, for which a model stays valid over the whole globe,
    and the first two axes are the local projection in which anisotropy acts.
    """

    names: tuple[str, ...]
    latlon: bool
    origin: np.ndarray  # (dim,), in the user's coordinates
    meridian: float = 0.0  # the middle of the data's longitudes, on a flat map

    @classmethod
    def around(cls, coordinates: np.ndarray, names: Sequence[str], latlon: bool | None) -> Space:
        """Centre a space on the data. `latlon=None` means planar, with a warning for degrees."""
        names = tuple(names)
        if not latlon:
            if latlon is None and _look_like_degrees(coordinates, names):
                warnings.warn(
                    f"The coordinates {names} look like degrees, but are treated as planar. Pass "
                    "latlon=True (--latlon) with longitude first, or latlon=False (--no-latlon) "
                    "if they are planar.",
                    stacklevel=4,
                )
            return cls(names, False, (coordinates.min(axis=0) + coordinates.max(axis=0)) / 2)
        if len(names) != 2:
            raise ValueError(f"latlon=True needs two coords, longitude and latitude, not {names}.")
        if _LATITUDE.search(names[0]) and _LONGITUDE.search(names[1]):
            raise ValueError(f"latlon=True takes longitude first: give coords as {names[::-1]}.")
        require_degrees(coordinates, names)
        x, y, z = _unit_vectors(coordinates).mean(axis=0)
        origin = np.degrees([np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))])
        longitude = unbroken(coordinates[:, 0])
        return cls(names, True, origin, (longitude.min() + longitude.max()) / 2)

    @property
    def dim(self) -> int:
        """The number of coordinates."""
        return len(self.names)

    def embed(self, coordinates: np.ndarray) -> np.ndarray:
        """Return the points, (n, 3), of coordinates (n, dim)."""
        if self.latlon:
            turned = _unit_vectors(coordinates) @ _east_north_up(*self.origin).T
            return EARTH_RADIUS * (turned - [0, 0, 1])
        points = np.zeros((len(coordinates), 3))
        points[:, : self.dim] = coordinates - self.origin
        return points

    def unwrap(self, coordinates: np.ndarray) -> np.ndarray:
        """Return coordinates for a flat map or a trend: longitudes within 180 of the data's."""
        if not self.latlon:
            return coordinates
        return coordinates - np.rint((coordinates[:, :1] - self.meridian) / 360) * [360, 0]

    def shift(self, coordinates: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """Return coordinates (n, dim) moved by offsets (q, dim), in km on a sphere: (n, q, dim)."""
        if not self.latlon or not offsets.any():
            return coordinates[:, None] + offsets
        axes = _east_north_up(coordinates[:, 0], coordinates[:, 1])
        steps = np.column_stack([offsets / EARTH_RADIUS, np.ones(len(offsets))])
        x, y, z = np.einsum("qa,abn->bnq", steps, axes)
        east = (np.degrees(np.arctan2(y, x)) - coordinates[:, :1] + 180) % 360 - 180
        latitude = np.degrees(np.arctan2(z, np.hypot(x, y)))
        return np.stack([coordinates[:, :1] + east, latitude], axis=-1)

    def chord(self, distance: np.ndarray | float) -> np.ndarray:
        """Return the distance between points that lie `distance` apart along the ground."""
        if not self.latlon:
            return np.asarray(distance, dtype=float)
        return 2 * EARTH_RADIUS * np.sin(np.minimum(distance / (2 * EARTH_RADIUS), np.pi / 2))

    def is_local(self, points: np.ndarray) -> bool:
        """Whether a flat map suits the points: on the globe, within 45 degrees of the centre."""
        return not self.latlon or bool(points[:, 2].min() > EARTH_RADIUS * (np.sqrt(0.5) - 1))

    def covariance(self, model: CovModel) -> Covariance:
        """Check that a GSTools model suits these coordinates, and tabulate it."""
        if model.temporal:
            raise ValueError("Space-time models are not supported. Make time a coordinate instead.")
        if model.latlon:
            if not self.latlon:
                raise ValueError("The model has latlon=True: pass latlon=True with the data too.")
            return Covariance.of(model, EARTH_RADIUS / model.geo_scale)
        if model.dim != self.dim and not model.is_isotropic:
            raise ValueError(
                f"The model is anisotropic in {model.dim} dimensions, but the data have "
                f"{self.dim}. Build it with dim={self.dim}."
            )
        if model.dim > 3 or not model.check_dim(self.dim):
            raise ValueError(
                f"{model.name}(dim={model.dim}) is not a valid model for {self.dim} coordinates."
            )
        return Covariance.of(model)


def unbroken(longitude: np.ndarray) -> np.ndarray:
    """Return longitudes without a jump at the date line, or at 0, if the data straddle it."""
    if not np.isfinite(longitude).any() or np.nanmax(np.abs(longitude)) > 360:
        return longitude  # for `require_degrees` to refuse
    ways = [longitude, longitude % 360, (longitude + 180) % 360 - 180]
    spans = np.array([np.nanmax(way) - np.nanmin(way) for way in ways]) + np.array([0, 30, 30])
    return ways[spans.argmin()]


def positive(value: Any, name: str, meaning: str = "a positive distance") -> float:
    """Return an option as a float, or raise unless it is one finite number above zero."""
    if not isinstance(value, Real) or not 0 < float(value) < np.inf:
        raise ValueError(f"{name} must be {meaning}, not {value!r}.")
    return float(value)


def extent(points: np.ndarray) -> float:
    """Return the diagonal of the box around the points."""
    return float(np.linalg.norm(np.ptp(points, axis=0)))


def snap(points: np.ndarray, size: float) -> np.ndarray:
    """Round points to a very fine lattice, for searching.

    On gridded data many neighbours tie, and rounding error would choose among them, differently in
    metres and in kilometres. The step is irrational so that grids do not lie on its boundaries.
    """
    return np.rint(points * (np.pi * 1e8 / size))


def require_degrees(coordinates: np.ndarray, names: Sequence[str]) -> None:
    """Raise unless the coordinates can be longitude and latitude."""
    for name, column, limit in zip(names, coordinates.T, (360, 90), strict=True):
        if (np.abs(column) > limit).any():
            raise ValueError(
                f"Column {name!r} reaches {column[np.nanargmax(np.abs(column))]:g}, but with "
                "latlon=True the coordinates are longitude (within 360) and latitude (within 90), "
                "in degrees and in that order."
            )


def _unit_vectors(coordinates: np.ndarray) -> np.ndarray:
    lon, lat = np.radians(coordinates.T)
    return np.column_stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])


def _east_north_up(longitude: np.ndarray | float, latitude: np.ndarray | float) -> np.ndarray:
    lon, lat = np.radians(longitude), np.radians(latitude)
    return np.array(
        [
            [-np.sin(lon), np.cos(lon), np.zeros_like(lon)],
            [-np.sin(lat) * np.cos(lon), -np.sin(lat) * np.sin(lon), np.cos(lat)],
            [np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)],
        ]
    )


def _look_like_degrees(coordinates: np.ndarray, names: Sequence[str]) -> bool:
    """Degrees are named so, or are fractions in range that stay clear of a local grid's origin."""
    if len(names) < 2:
        return False
    plane = coordinates[:, :2]
    reach = np.abs(plane).max(axis=0)
    if reach.max() > 360 or reach.min() > 90:
        return False
    if any(_LONGITUDE.search(name) or _LATITUDE.search(name) for name in names[:2]):
        return True
    clear_of_origin = np.abs(plane).min(axis=0) > np.maximum(np.ptp(plane, axis=0) / 2, 1)
    return bool(clear_of_origin.any() and (plane % 1 != 0).any())
