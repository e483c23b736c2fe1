"""Regular grids of targets, and predictions on them as xarray objects."""

from __future__ import annotations

import io
import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from mssr_stats.geostat.data.rasters import Raster, reference_system, reproject
from mssr_stats.geostat.data.survey import Survey
from mssr_stats.geostat.data.times import ISO, as_dates, read_times
from mssr_stats.geostat.data.vectors import is_vector_file, read_mask
from mssr_stats.runtime import TooLargeError, atomic_output, require_memory

if TYPE_CHECKING:
    import xarray as xr

MAX_CELLS = 50_000_000
_CELLS_ALONG = {1: 500, 2: 200, 3: 40}
_WGS84 = (
    'GEOGCS["WGS 84",DATUM["WGS_1984",SPHEROID["WGS 84",6378137,298.257223563]],'
    'PRIMEM["Greenwich",0],UNIT["degree",0.0174532925199433],AUTHORITY["EPSG","4326"]]'
)

Box = tuple[np.ndarray, np.ndarray, np.ndarray]  # the lower corner, the upper one, a cell's sides


class MapGrid:
    """Cell centres: of a raster if there is one, and otherwise of a round step over the data.

    Attributes:
        targets: The cells to predict, in the data's coordinates, labelled by their flat position.
    """

    def __init__(
        self,
        survey: Survey,
        resolution: Any,
        bounds: Any,
        like: Any,
        mask: Any = None,
        times: Any = None,
    ) -> None:
        if lacking := survey.unmapped_covariates():
            raise ValueError(
                f"The trend needs {', '.join(map(repr, lacking))} at every cell of the grid. "
                "Predict at a table that has it (--at), or supply it as a GeoTIFF in rasters "
                "(--raster)."
            )
        space, layers = survey.space, list(survey.rasters.layers.values()) if survey.rasters else []
        self.rasters = ([] if like is None else [Raster(like)]) + (layers if space.dim == 2 else [])
        self.names, self.description = list(space.names), survey.formula
        own = survey.rasters.crs if survey.rasters else None
        self.crs: Any = own
        if own is None and space.latlon:
            self.crs = "EPSG:4326"
            own = reference_system(self.crs) if self.rasters else None
        template = self.rasters[0] if self.rasters else None
        self.inputs = [raster.path for raster in self.rasters] + [mask] * is_vector_file(mask)
        if mask is not None:
            if space.dim == 1:
                raise ValueError("A mask needs two coordinates.")
            mask = read_mask(mask, reference_system(self.crs))
        if template is None:
            self.axes, self.steps = _axes(_data_box(survey, mask), resolution, bounds, snapped=True)
        else:
            if space.dim != 2:
                raise ValueError(f"A raster's grid needs two coordinates, not {space.dim}.")
            self.axes, self.steps = _raster_axes(template, resolution, bounds)
            self.crs = template.crs or self.crs
            if own is None and template.crs is not None and template.crs.is_geographic:
                raise ValueError(f"{like} is in degrees. Pass latlon=True, or the data's crs.")
        self.in_data_crs = own is None or own == self.crs
        self.names = self.names if self.in_data_crs else ["x", "y"]

        cells = np.column_stack([a.ravel() for a in np.meshgrid(*self.axes[::-1], indexing="ij")])
        cells, kept = cells[:, ::-1], np.ones(len(cells), bool)
        if template is not None:
            for raster in self.rasters:
                kept &= np.isfinite(raster.sample(cells, template.crs))
            if not kept.any():
                raise ValueError(
                    f"No cell of the grid has data in {template.path.name}"
                    f"{' and the other rasters' * (len(self.rasters) > 1)}. Check the bounds, "
                    "which are in that raster's reference system."
                )
            cells = reproject(cells, template.crs, own)
        elif space.latlon and bounds is None:  # the outer cells may overhang a pole, or 360
            kept = np.abs(cells[:, 1]) <= 90
            cells[:, 0] = np.fmod(cells[:, 0], 360)
        if mask is not None:
            import shapely

            kept &= shapely.contains_xy(mask, cells[:, :2])
            if not kept.any():
                raise ValueError(
                    "No cell's centre lies in the mask. Check that it is in the data's reference "
                    "system, or set a finer resolution."
                )
        self.targets = pd.DataFrame(cells[kept], np.flatnonzero(kept), list(space.names))
        self.dim, self.latlon = space.dim, space.latlon and self.in_data_crs
        if space.time:
            self._add_times(survey, times, len(cells))
        elif times is not None:
            raise ValueError("times needs a model of space and time. Give time= to ms.kriging.")

    def _add_times(self, survey: Survey, times: Any, n_cells: int) -> None:
        """Repeat the cells at each time; by default the last one in the data."""
        space, moments = survey.space, survey.coordinates[:, -1].max(keepdims=True)
        if times is not None:
            listed = pd.Series(times if pd.api.types.is_list_like(times) else [times], name="times")
            moments = np.unique(read_times(listed, space.date_format and ISO))
        _require_room(n_cells * len(moments))
        moments = as_dates(moments) if space.date_format else moments
        self.targets = pd.concat(
            self.targets.assign(**{str(space.time): moment}).set_axis(
                self.targets.index + at * n_cells
            )
            for at, moment in enumerate(moments)
        )
        self.names.append(str(space.time))
        self.axes.append(moments)

    def dataset(self, table: pd.DataFrame) -> xr.Dataset:
        """Return the columns of a table on `targets` as maps, the first coordinate last."""
        import xarray as xr

        shape = [len(axis) for axis in self.axes[::-1]]
        maps = np.full((table.shape[1], np.prod(shape)), np.nan)
        maps[:, table.index] = table.to_numpy().T
        axes = zip(self.names, self.axes, self._axis_attributes(), strict=True)
        grid = xr.Dataset(
            {name: (self.names[::-1], maps[i].reshape(shape)) for i, name in enumerate(table)},
            {name: (name, axis, attributes) for name, axis, attributes in axes},
            {"formula": self.description, "Conventions": "CF-1.8"},
        )
        if self.crs is not None:
            grid.attrs["crs"] = self.crs if isinstance(self.crs, str) else self.crs.to_wkt()
            grid.coords["spatial_ref"] = (), 0, self._grid_mapping()
            for variable in grid.data_vars.values():
                variable.encoding["grid_mapping"] = "spatial_ref"
        for name in self.names:
            grid[name].encoding["_FillValue"] = None
        if self.rasters and self.rasters[0].nodata is not None:
            grid.attrs["nodata"] = self.rasters[0].nodata
        grid.encoding["inputs"] = self.inputs
        grid.encoding["in_data_crs"] = self.in_data_crs
        return grid

    def _axis_attributes(self) -> list[dict[str, Any]]:
        """Return what the CF conventions say of each axis, by which a GIS places the grid."""
        names = (
            ["longitude", "latitude"]
            if self.latlon or getattr(self.crs, "is_geographic", False)
            else []
        )
        units = ["degrees_east", "degrees_north"] if names else []
        if not names:
            names = ["projection_x_coordinate", "projection_y_coordinate"]
            units = [axis.unit_name for axis in self.crs.axis_info[:2]] if self.crs else []
        axes = [{"axis": "XYZ"[j], "step": step} for j, step in enumerate(self.steps)]
        for key, values in {"standard_name": names, "units": units}.items():
            for attributes, value in zip(axes, values if self.dim > 1 else [], strict=False):
                attributes[key] = value
        return axes + [{"axis": "T"}] * (len(self.axes) - self.dim)

    def _grid_mapping(self) -> dict[str, Any]:
        if isinstance(self.crs, str):  # plain degrees, which need no extra
            return {"grid_mapping_name": "latitude_longitude", "crs_wkt": _WGS84}
        return dict(self.crs.to_cf())


def write_netcdf(
    grid: xr.Dataset, path: str | os.PathLike[str], inputs: Iterable[object] = ()
) -> Path:
    """Write a result of `predict_grid` as netCDF, whole or not at all, and never over `inputs`."""
    with atomic_output(path, [*inputs, *grid.encoding.get("inputs", ())]) as draft:
        # HDF5 crashes the process if the disk fills, so the file is made in memory.
        grid.to_netcdf(content := io.BytesIO(), engine="h5netcdf")
        draft.write_bytes(content.getbuffer())
    return Path(path)


def _data_box(survey: Survey, mask: Any) -> Box:
    """Return the corners of the mask or the data, and a round step for each axis."""
    coordinates = survey.space.unwrap(survey.coordinates)[~survey.strays, : survey.space.dim]
    low, high = coordinates.min(axis=0), coordinates.max(axis=0)
    if mask is not None:
        low[:2], high[:2] = np.reshape(mask.bounds, (2, 2))
    spans = np.full(len(low), (high - low).max() or 1.0)
    if len(low) == 3 and high[2] > low[2]:  # depth is often on another scale
        spans[:2], spans[2] = (high - low)[:2].max() or spans[0], high[2] - low[2]
    rough = spans / _CELLS_ALONG[len(low)]
    choices = 10 ** np.floor(np.log10(rough))[:, None] * [1, 2, 2.5, 5, 10]
    nearest = np.abs(np.log(choices / rough[:, None])).argmin(axis=1)
    return low, high, choices[np.arange(len(low)), nearest]


def _raster_axes(raster: Raster, resolution: Any, bounds: Any) -> tuple[list[np.ndarray], Any]:
    transform, (height, width) = raster.transform, raster.shape
    if transform.b or transform.d:
        raise ValueError(f"{raster.path} is rotated. Warp it to north-up to use its grid.")
    steps = np.array([transform.a, transform.e])
    corners = np.array([transform.c, transform.f]) + np.array([[0, 0], steps * [width, height]])
    low, high, steps = corners.min(axis=0), corners.max(axis=0), np.abs(steps)
    if bounds is not None and resolution is None:  # keep to the raster's own cells
        first, last = (_checked_bounds(bounds, 2) - low) / steps
        bounds = np.r_[low + np.floor(first + 1e-6) * steps, low + np.ceil(last - 1e-6) * steps]
    return _axes((low, high, steps), resolution, bounds, snapped=False)


def _checked_bounds(bounds: Any, dim: int) -> np.ndarray:
    box = np.asarray(bounds, dtype=float)
    if box.shape != (2 * dim,) or not np.isfinite(box).all() or (box[:dim] >= box[dim:]).any():
        raise ValueError(
            f"bounds must be the {dim} lower limits and then the {dim} upper ones, as in "
            f"(xmin, ymin, xmax, ymax), not {bounds!r}."
        )
    return box.reshape(2, dim)


def _axes(box: Box, resolution: Any, bounds: Any, snapped: bool) -> tuple[list[np.ndarray], Any]:
    """Return the centres of cells that cover a box; `snapped` starts them at a whole step."""
    low, high, steps = box
    if resolution is not None:
        steps = positive_lengths(resolution, len(low), "resolution")
        if bounds is None and steps[:2].min() > 2 * (span := (high - low)[:2].max()) > 0:
            raise ValueError(
                f"resolution is {resolution}, but the whole map is only {span:.3g} across. Give it "
                "in the units of the coordinates, which for longitude and latitude are degrees."
            )
    if bounds is not None:
        low, high = _checked_bounds(bounds, len(low))
    elif snapped:
        low = np.floor(low / steps + 1e-6) * steps
    counts = np.maximum(np.ceil((high - low) / steps - 1e-6), 1)
    _require_room(counts.prod())
    return [low[j] + (np.arange(n) + 0.5) * steps[j] for j, n in enumerate(counts)], steps


def _require_room(n_cells: float) -> None:
    what, remedy = f"A grid of {n_cells:,.0f} cells", "Set a coarser resolution, or bounds."
    if n_cells > MAX_CELLS:
        raise TooLargeError(f"{what} is past the limit of {MAX_CELLS:,}. {remedy}")
    require_memory(120 * n_cells, what, remedy)


def positive_lengths(lengths: Any, dim: int, name: str) -> np.ndarray:
    """Return one length, or one for each coordinate, as an array (dim,)."""
    array = np.atleast_1d(np.asarray(lengths, dtype=float))
    if array.shape not in ((1,), (dim,)) or not ((array > 0) & (array < np.inf)).all():
        raise ValueError(
            f"{name} must be a positive length, or one for each of the {dim} coordinates, "
            f"not {lengths!r}."
        )
    return np.broadcast_to(array, dim)


def block_offsets(block: Any, dim: int) -> np.ndarray:
    """Return the points (q, dim) that stand for a block: as given, or 4 along each side."""
    if np.ndim(block) != 2:
        sides = positive_lengths(block, dim, "block")
        return ((np.indices((4,) * dim).reshape(dim, -1).T + 0.5) / 4 - 0.5) * sides
    offsets = np.asarray(block, dtype=float)
    if offsets.shape[1] != dim or not 0 < len(offsets) <= 4096 or not np.isfinite(offsets).all():
        raise ValueError(
            f"block offsets need 1 to 4,096 rows of {dim} finite numbers, not {offsets.shape}."
        )
    return offsets
