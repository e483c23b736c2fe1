"""The cost of getting from a file to checked matrices, at 1,000,000 x 10."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.common import measure_python, show, timed
from mssr_stats.formula import design
from mssr_stats.tables import read_table


def main() -> None:
    values = np.random.default_rng(0).normal(size=(1_000_000, 10))
    values[:, 5:] = values[:, 5:].round(2)
    table = pd.DataFrame(values, columns=list("abcdefghij"))
    seconds, _ = timed(lambda: design("~ .", table), repeats=2)
    show("`~ .` on 1,000,000 x 10, checks and steps included", f"{seconds:.2f} s")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        header, _, rows = table.head(50_000).to_csv(index=False).partition("\n")
        path.write_text(f"{header}\n{rows * 20}")
        ours, _ = timed(lambda: read_table(path), repeats=2)
        theirs, _ = timed(lambda: pd.read_csv(path), repeats=2)
        show("`read_table` on 1,000,000 x 10", f"{ours:.2f} s; `pandas.read_csv` {theirs:.2f} s")
        _, peak = measure_python(
            "from mssr_stats import formula, tables;"
            f"formula.design('~ .', tables.read_table({str(path)!r}))"
        )
        show("Peak memory of both", f"{peak:.0f} MB", "under 1 GB", peak < 1000)
