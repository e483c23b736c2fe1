"""What the benchmarks share: clocks, memory, R, the clips, and the lines they print."""

import json
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd

CLIPS = Path(os.environ.get("MSSR_CLIPS", Path(__file__).parents[2] / "shared" / "clips"))
RSCRIPT = os.environ.get("MSSR_RSCRIPT") or shutil.which("Rscript")


def timed(
    function: Callable[[], Any], repeats: int = 1, clock: Callable[[], float] = time.perf_counter
) -> tuple[float, Any]:
    """Return the shortest time of `repeats` calls, and the last result."""
    times = []
    for _ in range(repeats):
        start = clock()
        result = function()
        times.append(clock() - start)
    return min(times), result


def measure_process(command: Sequence[str]) -> tuple[float, float]:
    """Run a command, and return its wall time in seconds and its peak memory in MB."""
    # A child's peak starts at its parent's size, so a small parent stands in between.
    launcher = (
        "import resource, subprocess, sys;"
        "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    seconds, peak = timed(
        lambda: subprocess.check_output([sys.executable, "-c", launcher, *command])
    )
    return seconds, int(peak) / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def measure_python(code: str) -> tuple[float, float]:
    """Like `measure_process`, for Python code in a fresh interpreter."""
    return measure_process([sys.executable, "-c", code])


def measure_mssr(*arguments: object) -> tuple[float, float]:
    """Like `measure_process`, for an `mssr` command, start-up included."""
    return measure_process([sys.executable, "-m", "mssr_stats.cli", *map(str, arguments)])


def run_r(code: str, **tables: pd.DataFrame) -> Any:
    """Run R code with each table as a data frame, and return its last value through JSON."""
    if RSCRIPT is None:
        raise SystemExit("This benchmark needs R. Put Rscript on PATH, or name it in MSSR_RSCRIPT.")
    with tempfile.TemporaryDirectory() as folder:
        lines = []
        for name, table in tables.items():
            table.to_csv(Path(folder, f"{name}.csv"), index=False)
            lines.append(f'{name} <- read.csv("{name}.csv")')
        lines.append(f"result <- suppressPackageStartupMessages({{\n{code}\n}})")
        lines.append(
            'jsonlite::write_json(result, "out.json", digits=NA, auto_unbox=TRUE, na="null")'
        )
        Path(folder, "run.R").write_text("\n".join(lines))
        subprocess.run([RSCRIPT, "run.R"], cwd=folder, check=True, stdout=subprocess.DEVNULL)
        return json.loads(Path(folder, "out.json").read_text())


def show(measure: str, measured: str, target: str = "", met: bool | None = None) -> None:
    """Print one figure, beside its target if it has one."""
    verdict = "" if met is None else ("met" if met else "MISSED")
    print(f"| {measure} | {target} | {measured} | {verdict} |", flush=True)


def print_versions() -> None:
    """Print the machine and the versions of the product and its peers."""
    names = ("mssr-stats", "numba", "scikit-learn", "gstools", "pykrige", "opencv-python-headless")
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
    print(", ".join(f"{name} {version(name)}" for name in names))
    if RSCRIPT is not None:
        code = 'p <- c("mclust", "flexmix", "gstat", "automap")\n'
        print(", ".join(run_r(code + "paste(p, sapply(p, function(n) format(packageVersion(n))))")))
