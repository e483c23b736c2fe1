"""GeoDataFrames and their files: points as data or targets, polygons as targets or masks."""

import os
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mssr_stats.formula.columns import where
from mssr_stats.formula.in_memory import as_frame
from mssr_stats.runtime import atomic_output, import_extra

SUFFIXES = (".gpkg", ".shp", ".geojson")
POINTS_A_POLYGON = 400
_MOST_TRIED = 1_000_000  # lattice points in the box around a thin polygon
_POLYGONS = ("Polygon", "MultiPolygon")


def is_vector_file(path: Any) -> bool:
    """Tell whether this is the name of a GeoPackage, a shapefile or a GeoJSON file."""
    return isinstance(path, str | os.PathLike) and Path(path).suffix.lower() in SUFFIXES


def geometry_of(table: Any) -> Any:
    """Return the GeoSeries of a GeoDataFrame, or None for any other table."""
    is_geo = any(kind.__name__ in ("GeoDataFrame", "GeoSeries") for kind in type(table).__mro__)
    return table.geometry if is_geo else None


def has_polygons(geometry: Any) -> bool:
    """Tell whether a GeoSeries holds polygons, and not points."""
    return geometry is not None and bool(geometry.geom_type.isin(_POLYGONS).any())


def plain_table(table: Any, names: Sequence[str], polygons: bool = False) -> pd.DataFrame:
    """Return a table without geometry. A GeoDataFrame's points fill the columns `names`.

    If `polygons` are allowed, each stands at a point inside it.
    """
    if (geometry := geometry_of(table)) is None:
        return as_frame(table)
    import shapely

    shapes, kinds = np.array(geometry.array), geometry.geom_type
    wanted = _POLYGONS if polygons and has_polygons(geometry) else ("Point",)
    present = kinds.notna().to_numpy() & ~shapely.is_empty(shapes)
    single = (kinds == "MultiPoint").to_numpy() & (shapely.get_num_geometries(shapes) == 1)
    if (odd := present & ~kinds.isin(wanted).to_numpy() & ~(single & (len(wanted) == 1))).any():
        allowed = "all points or all polygons" if polygons else "points"
        raise ValueError(
            f"The geometries must be {allowed}, but there is a {kinds.iloc[odd.argmax()]} in "
            f"{where(odd, geometry.index)}. Use .centroid, or .explode() for multi-points."
        )
    if len(names) < 2:
        raise ValueError(f"A GeoDataFrame has two coordinates, and coords names only {names[0]!r}.")
    places = np.full((len(shapes), 3), np.nan)
    points = shapely.point_on_surface(shapes[present]) if len(wanted) > 1 else shapes[present]
    places[present] = shapely.get_coordinates(points, include_z=True)
    frame = as_frame(
        pd.DataFrame(table).iloc[:, :0]
        if table.ndim == 1
        else pd.DataFrame(table).drop(columns=geometry.name)
    )
    for axis, name in enumerate(names):
        if axis < 2 or (name not in frame and np.isfinite(places[:, 2]).any()):
            frame[name] = places[:, axis]
    return frame


def require_same_system(given: Any, own: Any, what: str) -> None:
    """Raise if two reference systems are both known, and differ."""
    if given is not None and own is not None and not given.equals(own, ignore_axis_order=True):
        code = ":".join(own.to_authority() or ["data.crs"])
        raise ValueError(
            f"The reference systems (CRS) are mixed: {given.name} for {what}, and {own.name} for "
            f"the data. Convert one to the other, as with .to_crs({code!r}) or in a GIS."
        )


def points_within(polygon: Any, latlon: bool) -> np.ndarray:
    """Return about `POINTS_A_POLYGON` points, (q, 2), that stand for equal shares of its area."""
    import shapely

    west, south, east, north = polygon.bounds
    box = (east - west) * (north - south)
    tried = min(POINTS_A_POLYGON * box / polygon.area, _MOST_TRIED) if polygon.area else 0
    n_x = int(np.clip(np.rint(np.sqrt(tried * (east - west) ** 2 / (box or 1))), 1, tried or 1))
    across, up = ((np.arange(n) + 0.5) / n for n in (n_x, max(round(tried / n_x), 1)))
    ys = south + up * (north - south)
    if latlon:
        ys = np.degrees(np.arcsin(np.interp(up, [0, 1], np.sin(np.radians([south, north])))))
    lattice = np.stack(np.meshgrid(west + across * (east - west), ys), axis=-1).reshape(-1, 2)
    inside = lattice[shapely.contains_xy(polygon, lattice)]
    return inside if len(inside) else shapely.get_coordinates(polygon.representative_point())


def read_mask(mask: Any, crs: Any) -> Any:
    """Return the union of the polygons in a file, a GeoDataFrame or a shapely geometry."""
    shapely = import_extra("shapely", "geo", "A mask")
    mask = read_vectors(mask) if is_vector_file(mask) else mask
    if (geometry := geometry_of(mask)) is not None:
        require_same_system(geometry.crs, crs, "the mask")
        mask = geometry.make_valid().union_all()
    if not isinstance(mask, shapely.Geometry) or not mask.area > 0:
        raise ValueError(
            "mask must hold polygons: a GeoDataFrame, a shapely geometry, or a .gpkg or .shp file."
        )
    return mask


def read_vectors(path: str | os.PathLike[str], layer: str | None = None) -> Any:
    """Return a file's layer as a GeoDataFrame."""
    geopandas = import_extra("geopandas", "geo", f"Reading {path}")
    if not Path(path).expanduser().is_file():
        raise FileNotFoundError(f"There is no file {path}.")
    try:
        layers = geopandas.list_layers(Path(path).expanduser()).dropna()["name"].tolist()
        if layer not in layers and (layer is not None or len(layers) != 1):
            raise ValueError(
                f"{path} has the layers {layers}. Name one with --layer, or read it with geopandas."
            )
        return geopandas.read_file(Path(path).expanduser(), layer=layer or layers[0])
    except RuntimeError as error:
        raise ValueError(f"Cannot read {path} as a vector file: {error}") from error


def companions(path: Any) -> list[Any]:
    """Return a file, and for a shapefile also those that belong to it."""
    if not is_vector_file(path) or Path(path).suffix.lower() != ".shp":
        return [path]
    return [
        path,
        *(Path(path).with_suffix(end) for end in (".dbf", ".shx", ".prj", ".cpg", ".qix")),
    ]


def as_points(coordinates: np.ndarray, crs: Any) -> Any:
    """Return coordinates (n, 2 or 3) as a GeoSeries."""
    if coordinates.shape[1] < 2:
        raise ValueError("A vector file needs two coordinates. Write a table instead.")
    return import_extra("geopandas", "geo", "A vector file").GeoSeries.from_xy(
        *coordinates.T, crs=crs
    )


def write_beside(
    table: Any, geometry: Any, results: pd.DataFrame, rows: Any, path: Any, inputs: Iterable[object]
) -> None:
    """Write some `rows` of a table, with their geometry and their `results`, whole or not at all.

    A column that has the name of a result gets the ending `_input`.
    """
    import geopandas

    table = pd.DataFrame(table).drop(columns=[geometry.name] * (geometry_of(table) is not None))
    table = table.iloc[rows].rename(columns={name: f"{name}_input" for name in results})
    table = table.assign(**{name: results[name].to_numpy() for name in results})
    table = geopandas.GeoDataFrame(table, geometry=geometry.array[rows])
    path, inputs = Path(path).expanduser(), list(inputs)
    with atomic_output(path, inputs) as draft, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "'crs' was not provided|Normalized/laundered")
        try:
            table.to_file(draft)
        except RuntimeError as error:
            raise OSError(f"Cannot write {path}: {error}") from error
        for new, old in zip(companions(draft)[1:], companions(path)[1:], strict=True):
            if new.exists():
                with atomic_output(old, inputs) as beside:
                    new.replace(beside)
            else:
                old.unlink(missing_ok=True)
