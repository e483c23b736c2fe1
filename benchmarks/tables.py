"""The cost of getting from a file to checked matrices, and back, at 1,000,000 x 10."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.common import measure_python, show
from mssr_stats.formula import design
from mssr_stats.tables import open_table, read_table


def cpu_seconds(function: Callable[[], Any]) -> float:
    """Return the least CPU time of two calls."""
    times = []
    for _ in range(2):
        start = time.process_time()
        function()
        times.append(time.process_time() - start)
    return min(times)


def main() -> None:
    rng = np.random.default_rng(0)
    values = rng.normal(size=(1_000_000, 10))
    values[:, 5:] = values[:, 5:].round(2)
    numbers = pd.DataFrame(values, columns=list("abcdefghij"))
    seconds = cpu_seconds(lambda: design("~ .", numbers))
    show("`~ .` on 1,000,000 x 10, checks and steps included", f"{seconds:.2f} s")
    numbers = numbers.head(50_000)
    mixed = numbers.assign(
        a=[f"R_{code:x}" for code in rng.integers(2**40, size=len(numbers))],
        b=rng.choice(["north", "south", "east coast"], len(numbers)),
        c=pd.date_range("2020", periods=len(numbers), freq="h").astype(str),
        d=numbers["j"].mask(numbers["i"] > 1),
    )
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        for name, table in (("identifiers, labels, times and gaps", mixed), ("numbers", numbers)):
            header, _, rows = table.to_csv(index=False).partition("\n")
            path.write_text(f"{header}\n{rows * 20}")
            ours, theirs = (
                cpu_seconds(lambda: read_table(path)),
                cpu_seconds(lambda: pd.read_csv(path)),
            )
            measured = f"{ours:.2f} s; `pandas.read_csv` {theirs:.2f} s"
            show(f"`read_table`: {name}", measured, "twice pandas' time", ours < 2 * theirs)
        source, start = open_table(path), time.process_time()
        source.write_beside(source.data[["j"]].add_prefix("."), Path(folder, "out.csv"))
        show("Writing the rows as typed, and one result", f"{time.process_time() - start:.1f} s")
        _, peak = measure_python(
            "from mssr_stats import formula, tables;"
            f"formula.design('~ .', tables.read_table({str(path)!r}))"
        )
        show("Peak memory of reading and `~ .`", f"{peak:.0f} MB", "under 1 GB", peak < 1000)
