"""`mssr krige`: from a table of located measurements to a map with its error."""

import argparse
import re
from pathlib import Path
from typing import Any

from mssr_stats.cli.kriging_outputs import Rows, add_prediction_options, prediction_options
from mssr_stats.cli.options import add_run_options, add_table_options, open_data

_GEOTIFF = (".tif", ".tiff")
_MAPPED = ("response", "quantiles", "thresholds")
_GRID_OPTIONS = ("resolution", "bounds", "like", "mask", "times")
_READING = ("sep", "decimal", "encoding", "skip", "header_rows", "sheet")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    add, switch = parser.add_argument, argparse.BooleanOptionalAction
    add("data", metavar="DATA", help="a table, a .gpkg or .shp of points, or a bundled name")
    add("formula", metavar="FORMULA", help="such as 'zinc ~ 1', or 'cbind(Cd, Zn) ~ 1'")
    add("--coords", nargs="+", default=["x", "y"], metavar="COLUMN", help="default: x y")
    add("--latlon", action=switch, help="coords are longitude and latitude; distances are in km")
    add("--time", metavar="COLUMN", help="the dates, for Kriging in space and time")
    add("--errors", metavar="COLUMN", help="the measurements' standard deviations, or one number")
    add("--no-codes", dest="codes", action="store_false", help="take -999 and its like as values")
    add("--layer", metavar="NAME", help="the layer of DATA, if it has several")
    add(
        "--out", metavar="FILE", help="predictions: a table, .gpkg or .shp; a grid also .nc or .tif"
    )
    add("--report", metavar="PAGE", help="write an HTML report")
    add("--table", metavar="FILE", help="write the candidates' scores")
    add("--validation", metavar="FILE", help="write the leave-one-out results")
    add("--save", metavar="MODEL", help="write the model as .mssr, for mssr predict")

    add = parser.add_argument_group("where to predict (default: a grid over the data)").add_argument
    add(
        "--at",
        metavar="TARGETS",
        help="a table of targets, or a .gpkg or .shp of points or polygons",
    )
    add("--at-layer", metavar="NAME", help="its layer, if it has several")
    add("--resolution", type=float, nargs="+", metavar="SIDE", help="the grid's cell size")
    add("--bounds", type=float, nargs="+", metavar="LIMIT", help="xmin ymin xmax ymax")
    add("--like", metavar="GEOTIFF", help="use this raster's grid")
    add("--mask", metavar="POLYGONS", help="map only the inside of this .gpkg or .shp")
    add("--times", nargs="+", metavar="TIME", help="the grid's dates (default: the last)")
    add("--raster", action="append", default=[], metavar="NAME=GEOTIFF", help="a covariate")
    add("--crs", help="the reference system of the coords, such as EPSG:28992")

    add = parser.add_argument_group("the model").add_argument
    add(
        "--model",
        nargs="+",
        metavar="NAME",
        help="the candidates, such as spherical matern sph+exp",
    )
    add("--transform", type=transform, default="auto", help="auto, none, log, sqrt or a power")
    add("--select-trend", action="store_true", help="choose among the formula's terms")
    add("--average", action=switch, default=True, help="average close candidates (default)")
    add("--method", choices=["reml", "ml", "wls"], default="reml", help="default: reml")
    add("--criterion", help="AIC (default), SBC, ICOMP_IFIM, ICOMP_PEU or CV; with wls, WSSE or CV")
    add("--anisotropy", action=switch, help="try anisotropic models")
    add("--free-anisotropy", dest="anisotropy", action="store_const", const="free", help="unshrunk")

    add = parser.add_argument_group("the prediction").add_argument
    add("--neighbors", type=count_or_all, metavar="N", help="the nearest sites to use, or 'all'")
    add("--radius", type=float, help="use only the sites within this distance")
    add("--mean", type=float, nargs="+", help="the known mean, for simple Kriging")
    add_prediction_options(add)
    add_table_options(parser)
    add = parser.add_argument_group("reading the table of --at").add_argument
    for name in _READING[:3]:
        add(f"--at-{name}", metavar=name.upper(), help=f"default: as --{name}")
    add("--at-skip", type=int, metavar="N", help="the lines above its header")
    add("--at-header-rows", type=int, metavar="N", help="the rows in its header")
    add("--at-sheet", metavar="SHEET", help="its sheet")
    add_run_options(parser)


def count_or_all(text: str) -> int | str:
    """Read the value of `--neighbors`."""
    return text if text == "all" else int(text)


def transform(text: str) -> str | float | None:
    """Read the value of `--transform`."""
    return None if text.lower() == "none" else _number_or_name(text.lower())


def _number_or_name(text: str) -> str | float:
    try:
        return float(text)
    except ValueError:
        return text


def run(args: argparse.Namespace) -> None:
    """Fit, write what was asked for, and print the summary."""
    from mssr_stats.geostat.data.vectors import companions

    rasters = dict(_named_file(text) for text in args.raster)
    named = [args.data, args.at, args.like, args.mask, *rasters.values()]
    inputs = [path for each in named for path in companions(each)]
    _check_outputs(args, inputs)

    import numpy as np

    from mssr_stats.geostat import kriging
    from mssr_stats.tables import write_table

    source = Rows(args.data, args.layer, lambda: open_data(args.data, args))
    targets = args.at and Rows(args.at, args.at_layer, lambda: _open_targets(args))
    if targets and targets.table and source.table:
        targets.table.keep_codes(source.table.codes)
    result = kriging(
        args.formula, source.data, args.coords, args.model, args.neighbors,
        transform=args.transform, errors=args.errors and _number_or_name(args.errors),
        time=args.time, select_trend=args.select_trend, average=args.average, codes=args.codes,
        radius=args.radius, mean=args.mean, method=args.method, criterion=args.criterion,
        anisotropy=args.anisotropy, latlon=args.latlon, rasters=rasters or None, crs=args.crs,
        random_state=args.random_state, n_jobs=args.n_jobs,
    )  # fmt: skip
    result.call, result.inputs, at = args.call, inputs, targets.data if targets else None
    options = prediction_options(args)
    if targets and args.out:
        targets.write_beside(result.predict(at, **options), args.out, result, inputs)
    elif at is None and (args.out or (args.report and _has_grid_options(args))):
        at = result.predict_grid(**{name: getattr(args, name) for name in _GRID_OPTIONS}, **options)
        if args.out:
            _write_grid(at, args.out, inputs)
    if args.table and result.selection is not None:
        write_table(result.selection.table, args.table, inputs=inputs)
    if args.validation:
        table, designs = result.cross_validate(), result.survey.designs
        table = table.reset_index("response") if len(designs) > 1 else table
        rows = np.concatenate([design.rows for design in designs])
        source.write_beside(table, args.validation, result, inputs, rows)
    if args.save:
        result.save(args.save, inputs)
    if args.report:
        extras = {name: options[name] for name in options.keys() & _MAPPED}
        result.report(args.report, at, **({} if hasattr(at, "data_vars") else extras))
    print(result.summary())


def _open_targets(args: argparse.Namespace) -> Any:
    """Read `--at`. It shares the data's dialect, but has its own title lines and sheet."""
    options = {name: getattr(args, f"at_{name}") for name in _READING}
    options |= {name: getattr(args, name) for name in _READING[:3] if options[name] is None}
    try:
        return open_data(
            args.at,
            argparse.Namespace(
                **options, value_labels=args.value_labels, keep_footer=args.keep_footer
            ),
        )
    except ValueError as error:
        flags = "|".join(_READING).replace("_", "-")
        raise ValueError(re.sub(rf" --({flags})\b", r" --at-\1", str(error))) from None


def _named_file(text: str) -> tuple[str, str]:
    name, _, path = text.partition("=")
    if not name or not path:
        raise ValueError(f"--raster takes a name and a file, as in dem=dem.tif, not {text!r}.")
    return name, path


def _has_grid_options(args: argparse.Namespace) -> bool:
    return any(getattr(args, name) is not None for name in _GRID_OPTIONS)


def _check_outputs(args: argparse.Namespace, inputs: list[Any]) -> None:
    """Refuse, before any work, outputs that could not be written."""
    from mssr_stats.geostat.data.vectors import is_vector_file
    from mssr_stats.runtime import check_outputs, require_extra

    is_flat = len(args.coords) == 2 and len(args.times or ()) < 2
    tables, grid, located = [args.table], args.out, [args.validation]
    if args.at or (grid and not is_flat and Path(grid).suffix.lower() in _GEOTIFF):
        located, grid = [*located, args.out], None  # a GeoTIFF has two axes
    shapes = [path for path in located if is_vector_file(path)]
    tables += [path for path in located if path not in shapes]
    check_outputs(
        inputs, grid=grid, table=tables, vector=shapes, report=args.report, model=args.save
    )
    for path in shapes:
        require_extra("geopandas", "geo", f"Writing {path}")
    if args.at and _has_grid_options(args):
        raise ValueError(f"--at gives the targets, so leave out --{', --'.join(_GRID_OPTIONS)}.")
    shown = {"extrapolate", *(_MAPPED if args.report else ())}
    for name in () if args.out else prediction_options(args).keys() - shown:
        raise ValueError(f"--{name.replace('_', '-')} shapes the predictions, so add --out FILE.")
    if not (args.out or args.report) and (args.at or _has_grid_options(args)):
        raise ValueError("The predictions have nowhere to go. Add --out FILE or --report PAGE.")
    if args.out and Path(args.out).suffix.lower() in _GEOTIFF:
        from mssr_stats.geostat.data.rasters import require_geo

        require_geo()


def _write_grid(grid: Any, path: str, inputs: list[Any]) -> None:
    from mssr_stats.geostat import write_geotiff, write_netcdf
    from mssr_stats.tables import write_table

    suffix = Path(path).suffix.lower()
    if suffix in _GEOTIFF:
        write_geotiff(grid, path, inputs)
    elif suffix == ".nc":
        write_netcdf(grid, path, inputs)
    else:
        table = grid.to_dataframe(grid["mean"].dims).reset_index()
        write_table(table[[*grid["mean"].dims[::-1], *grid.data_vars]], path, inputs=inputs)
