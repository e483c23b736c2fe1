"""Options that several commands share."""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from mssr_stats.runtime import require_extra

if TYPE_CHECKING:
    from mssr_stats.tables import TableFile

_READING = (
    "sep",
    "decimal",
    "encoding",
    "skip",
    "header_rows",
    "sheet",
    "value_labels",
    "keep_footer",
)
_FORMULAS = ("formula", "mixing", "shared", "membership")


def add_run_options(parser: argparse.ArgumentParser) -> None:
    """Add `--seed`, `--jobs` and `--scheduler`, as `random_state`, `n_jobs` and `scheduler`."""
    group = parser.add_argument_group("running")
    group.add_argument(
        "--seed", dest="random_state", type=_seed, default=0, metavar="N", help="default: 0"
    )
    group.add_argument(
        "--jobs", dest="n_jobs", type=int, default=-1, metavar="N", help="threads (default: all)"
    )
    group.add_argument("--scheduler", metavar="ADDRESS", help="run on this Dask cluster")


def _seed(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"give a whole number from 0 upwards, not {text}")
    return int(text)


def add_table_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that settle how an ambiguous table is read."""
    group = parser.add_argument_group("reading tables (found from the file unless given)")
    group.add_argument("--sep", help="the column separator")
    group.add_argument("--decimal", help="the decimal mark")
    group.add_argument("--encoding", help="the text encoding, such as cp1252")
    group.add_argument("--skip", type=int, metavar="N", help="the lines above the header")
    group.add_argument("--header-rows", type=int, metavar="N", help="its rows; the first has names")
    group.add_argument("--keep-footer", action="store_true", help="read rows like Total as data")
    group.add_argument("--sheet", help="the sheet of an xlsx file")
    group.add_argument(
        "--no-value-labels",
        dest="value_labels",
        action="store_false",
        help="read the numeric codes of an SPSS, Stata or SAS file",
    )


def open_data(name: str, args: argparse.Namespace) -> "TableFile":
    """Return the table in the file `name`, or else the bundled data set of that name."""
    from mssr_stats import datasets
    from mssr_stats.formula.syntax import code_columns
    from mssr_stats.tables import TableFile, open_table

    if not Path(name).is_file() and name.lower() in datasets.names():
        data = datasets.load(name.lower())
        return TableFile(data, lambda: data)
    if not Path(name).exists():
        raise FileNotFoundError(
            f"There is no file {name}. Give a table, such as a CSV or xlsx file, or one of the "
            f"bundled data sets: {', '.join(datasets.names())}."
        )
    table = open_table(name, **{key: value for key, value in vars(args).items() if key in _READING})
    formulas = [text for key in _FORMULAS if (text := getattr(args, key, None))]
    table.keep_codes({column: () for text in formulas for column in code_columns(text)})
    return table


@contextmanager
def on_scheduler(address: str | None) -> Iterator[None]:
    """Send the jobs of this block to the Dask scheduler at `address`, if there is one."""
    if address is None:
        yield
        return
    require_extra("distributed", "dask", "--scheduler")
    import joblib
    from distributed import Client

    with Client(address, timeout=10), joblib.parallel_config(backend="dask"):
        yield
