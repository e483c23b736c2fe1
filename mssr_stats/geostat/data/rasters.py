"""GeoTIFF files: covariates read from them, and maps written as them. Needs the `geo` extra."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from mssr_stats.formula.columns import get_column, to_numbers
from mssr_stats.formula.in_memory import as_frame
from mssr_stats.runtime import atomic_output

if TYPE_CHECKING:
    import xarray as xr

_STRIP = 256  # rows of a raster that are read at a time


def require_geo() -> None:
    """Raise unless the optional libraries are installed."""
    if find_spec("rioxarray") is None:
        raise ValueError(
            'GeoTIFF files and reference systems need the geo extra: pip install ".[geo]".'
        )


def reference_system(crs: Any) -> Any:
    """Return a `pyproj.CRS`, or None for None."""
    if crs is None:
        return None
    require_geo()
    import pyproj

    try:
        return pyproj.CRS.from_user_input(crs)
    except pyproj.exceptions.CRSError as error:
        raise ValueError(f"crs {crs!r} is not known. Give a code such as 'EPSG:28992'.") from error


def reproject(coordinates: np.ndarray, source: Any, target: Any) -> np.ndarray:
    """Return (n, 2) coordinates, easting first, in another system; NaN where there are none."""
    if source is None or target is None or source == target:
        return coordinates
    import pyproj

    transformer = pyproj.Transformer.from_crs(source, target, always_xy=True)
    moved = np.column_stack(transformer.transform(*coordinates.T))
    return np.where(np.isfinite(moved), moved, np.nan)


class Raster:
    """The first band of a GeoTIFF file."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        require_geo()
        self.path = Path(path).expanduser().resolve()
        if not self.path.is_file():
            raise FileNotFoundError(f"There is no raster file {path}.")
        with self._open() as source:
            self.crs = reference_system(source.crs.to_wkt() if source.crs else None)
            self.transform, self.shape, self.nodata = source.transform, source.shape, source.nodata
        if self.transform.is_identity:
            raise ValueError(f"{path} does not say where it lies. Give a georeferenced GeoTIFF.")

    def _open(self) -> Any:
        import rasterio

        with warnings.catch_warnings(action="ignore"):  # a missing georeference is refused above
            return rasterio.open(self.path, driver="GTiff")

    def sample(self, coordinates: np.ndarray, crs: Any) -> np.ndarray:
        """Return the value of the cell under each point; NaN outside and on no-data."""
        x, y = reproject(coordinates, crs, self.crs).T
        if self.crs is not None and self.crs.is_geographic:
            west = min(self.transform.c, self.transform.c + self.transform.a * self.shape[1])
            x = np.where((x < west) | (x >= west + 360), (x - west) % 360 + west, x)
        inverse = np.reshape(tuple(~self.transform), (3, 3))[:2]
        columns, rows = np.floor(inverse @ [x, y, np.ones_like(x)] + 1e-9)
        inside = (rows >= 0) & (rows < self.shape[0]) & (columns >= 0) & (columns < self.shape[1])
        values, found = np.full(len(x), np.nan), np.flatnonzero(inside)
        with self._open() as source:
            for strip in pd.Series(found).groupby(rows[found] // _STRIP).indices.values():
                row, column = rows[found[strip]].astype(int), columns[found[strip]].astype(int)
                window = (row.min(), row.max() + 1), (column.min(), column.max() + 1)
                cells = source.read(1, window=window, masked=True)
                picked = cells[row - row.min(), column - column.min()]
                values[found[strip]] = picked.astype(float).filled(np.nan)
            return values * source.scales[0] + source.offsets[0]


@dataclass
class Rasters:
    """Named covariates, and the reference system of the data's coordinates."""

    layers: dict[str, Raster]
    crs: Any

    @classmethod
    def of(cls, paths: Mapping[str, Any] | None, crs: Any, latlon: bool | None) -> Rasters | None:
        """Open the files. Undeclared planar coordinates are in the first raster's system."""
        if not paths and crs is None:
            return None
        if paths is not None and not isinstance(paths, Mapping):
            raise ValueError("rasters must map names to files, as in {'elevation': 'dem.tif'}.")
        layers = {str(name): Raster(path) for name, path in (paths or {}).items()}
        system = reference_system("EPSG:4326" if crs is None and latlon else crs)
        if system is None:
            system = next(iter(layers.values())).crs
        if system is not None and system.is_geographic != bool(latlon):
            raise ValueError(
                f"The coordinates are taken to be in {system.name}, which is "
                + (
                    "in degrees. Pass latlon=True (--latlon), or name their own system in crs."
                    if system.is_geographic
                    else "projected, but latlon=True says degrees. Leave out one of the two."
                )
            )
        return cls(layers, system)

    @property
    def paths(self) -> dict[str, str]:
        """The file of each covariate."""
        return {name: str(layer.path) for name, layer in self.layers.items()}

    def complete(self, table: Any, names: Sequence[str]) -> pd.DataFrame:
        """Return the table with a column from each raster whose name it lacks."""
        table = as_frame(table)
        if self.layers and len(names) < 2:
            raise ValueError("Rasters need at least two coordinates.")
        for name, layer in self.layers.items():
            if name not in table.columns:
                table[name] = layer.sample(read_coordinates(table, names[:2]), self.crs)
        return table


def read_coordinates(table: pd.DataFrame, names: Sequence[str]) -> np.ndarray:
    """Return the named columns as numbers, (n, dim), with NaN where they are missing."""
    return np.column_stack([to_numbers(get_column(table, name)) for name in names])


def write_geotiff(
    grid: xr.Dataset, path: str | os.PathLike[str], inputs: Iterable[object] = ()
) -> Path:
    """Write a result of `predict_grid` as a GeoTIFF, a named band for each variable.

    It carries the grid's reference system, and the no-data value of the raster that the grid
    came from, unless that lies among the predictions; then NaN marks the gaps. It is never written
    over one of `inputs`, nor over a raster that the grid was made from.
    """
    require_geo()
    import rioxarray  # noqa: F401 - adds the `rio` accessor
    from affine import Affine

    moments = [
        name for name in grid.dims if grid[name].attrs.get("axis") == "T" and grid.sizes[name] == 1
    ]
    bands = grid.squeeze(moments, drop=True).to_dataarray("band")
    if bands.ndim != 3:
        raise ValueError(
            f"A GeoTIFF holds a map of two coordinates, not {bands.ndim - 1}. Write .nc."
        )
    _, y, x = bands.dims
    bands = bands.sortby(x).sortby(y, ascending=False).rename({x: "x", y: "y"})
    dx, dy = (
        np.ptp(axis.values) / (axis.size - 1) if axis.size > 1 else axis.attrs["step"]
        for axis in (bands["x"], bands["y"])
    )
    nodata = grid.attrs.get("nodata", np.nan)
    if ((bands.min(["x", "y"]) <= nodata) & (nodata <= bands.max(["x", "y"]))).any():
        nodata = np.nan
    bands = bands.fillna(nodata).drop_vars("spatial_ref", errors="ignore")
    bands.attrs = {"long_name": tuple(grid.data_vars)}
    if "crs" in grid.attrs:
        bands = bands.rio.write_crs(grid.attrs["crs"])
    corner = float(bands["x"][0] - dx / 2), float(bands["y"][0] + dy / 2)
    bands = bands.rio.write_transform(Affine(dx, 0, corner[0], 0, -dy, corner[1]))
    with atomic_output(path, [*inputs, *grid.encoding.get("inputs", ())]) as draft:
        bands.rio.write_nodata(nodata).rio.to_raster(draft, driver="GTiff", compress="deflate")
    return Path(path)
