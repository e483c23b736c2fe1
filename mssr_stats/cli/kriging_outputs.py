"""What `mssr krige` and `mssr predict` share: the options of a prediction, and its rows."""

import argparse
from collections.abc import Callable
from typing import Any

_OPTIONS = (
    "response",
    "block",
    "quantiles",
    "thresholds",
    "original_scale",
    "level",
    "extrapolate",
)


def add_prediction_options(add: Callable[..., Any]) -> None:
    """Declare the options of `Kriging.predict`."""
    add("--response", metavar="NAME", help="which of several to predict (default: the first)")
    add("--quantiles", type=float, nargs="+", metavar="P", help="add quantiles, such as 0.05 0.95")
    add("--thresholds", type=float, nargs="+", metavar="VALUE", help="add the chance of exceeding")
    add("--block", type=float, nargs="+", metavar="SIDE", help="predict means over such blocks")
    add("--original-scale", action="store_true", default=None, help="for log(y), add y's mean")
    add("--level", type=float, help="the coverage of its interval (default: 0.95)")
    add("--extrapolate", action="store_true", default=None, help="allow very distant targets")


def prediction_options(args: argparse.Namespace) -> dict[str, Any]:
    """Return those that were given."""
    return {name: value for name in _OPTIONS if (value := getattr(args, name)) is not None}


class Rows:
    """A table or a vector file, whose rows are written out again with results beside them."""

    def __init__(self, path: str, layer: str | None, open_table: Callable[[], Any]) -> None:
        from mssr_stats.geostat.data import vectors

        self.table = None if vectors.is_vector_file(path) else open_table()
        self.data = self.table.data if self.table else vectors.read_vectors(path, layer)

    def write_beside(
        self, results: Any, path: str, kriging: Any, inputs: list[Any], rows: Any = None
    ) -> None:
        """Write all columns; or for some `rows` of the data, only the coordinates."""
        from mssr_stats.geostat.data import vectors
        from mssr_stats.geostat.data.reading import read_targets
        from mssr_stats.tables import TableFile

        survey, geometry = kriging.survey, vectors.geometry_of(self.data)
        used = [name for design in survey.designs for name in design.used]
        if vectors.geometry_of(results) is not None:
            results = results.drop(columns=results.geometry.name)
        if self.table and not vectors.is_vector_file(path):
            shown = {} if rows is None else {"rows": rows, "columns": survey.space.columns}
            return self.table.write_beside(results, path, used, inputs, **shown)
        targets = read_targets(survey, self.data, extrapolate=True)
        if not vectors.is_vector_file(
            path
        ):  # a table gets the coordinates in place of the geometry
            plain = vectors.plain_table(self.data, survey.space.names, polygons=True)
            shown = {} if rows is None else {"rows": rows, "columns": survey.space.columns}
            return TableFile(plain, lambda: plain).write_beside(
                results, path, used, inputs, **shown
            )
        table = self.data
        if self.table:
            table = self.table.typed().assign(**{n: self.data[n] for n in used if n in self.data})
            geometry = vectors.as_points(targets.coordinates[:, : survey.space.dim], survey.crs)
        vectors.write_beside(
            table, geometry, results, slice(None) if rows is None else rows, path, inputs
        )
