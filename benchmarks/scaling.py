"""Every command and main call on small, large and ten-times-larger inputs of their own.

Commands are timed from start to exit. Time should grow no faster than the input.
"""

import tempfile
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
import pandas as pd

import mssr_stats as ms
from benchmarks.common import measure_mssr, show, timed
from mssr_stats.report import offscreen

ROWS = (300, 3000, 30_000)
ANSWERS, LOGISTIC = "~ q0 + q1 + q2 + q3 + q4 + q5", "q0 ~ a + b + c + x + y + z + group + visits"
FRAME_SHAPES = ((48, 64), (72, 96), (228, 304))  # the last has ten times the pixels


def table(n_rows: int) -> pd.DataFrame:
    """Three heavy-tailed groups at random sites, with ratings, yes-or-no answers and a count."""
    rng = np.random.default_rng(n_rows)
    group, (x, y) = rng.integers(3, size=n_rows), rng.uniform(0, 1000, (2, n_rows))
    values = rng.standard_t(8, (n_rows, 3)) + 3 * np.eye(3)[group]
    z = np.sin(x / 90) * np.cos(y / 140) + rng.normal(0, 0.2, n_rows)
    frame = pd.DataFrame(values, columns=list("abc")).assign(x=x, y=y, z=z).round(2)
    items = {name: (values[:, j] + 2).round().clip(1, 5) for j, name in enumerate("uvw")}
    answers = {f"q{j}": rng.random(n_rows) < 0.2 + 0.6 * (group == j % 3) for j in range(6)}
    visits = rng.poisson(np.exp(0.2 * frame["a"].clip(-4, 6) + group / 2))
    return frame.assign(group=np.array(list("pqr"))[group], visits=visits, **items, **answers)


def calls(data: pd.DataFrame, folder: Path) -> dict[str, Callable[[], object]]:
    sel = ms.select_mixture("~ a + b + c", data, range(1, 6))
    fit, kr = sel["VVV", 3], ms.kriging("z ~ 1", data)
    return {
        "select_mixture": lambda: ms.select_mixture("~ a + b + c", data),
        "select_mixture, regression": lambda: ms.select_mixture("a ~ b + c", data),
        "select_mixture, noise": lambda: ms.select_mixture("~ a + b + c", data, 3, noise=True),
        "select_mixture, ratings": lambda: ms.select_mixture("~ u + v + w", data),
        "select_mixture, latent classes": lambda: ms.select_mixture(ANSWERS, data),
        "select_mixture, count regression": lambda: ms.select_mixture("count(visits) ~ a", data),
        "select_mixture, t": lambda: ms.select_mixture("~ a + b + c", data, shapes="t"),
        "cluster": lambda: ms.cluster("~ a + b + c", data),
        "select_variables": lambda: ms.select_variables("~ a + b + c + x + y + z", data),
        "select_regression": lambda: ms.select_regression("a ~ .", data),
        "select_regression, logistic": lambda: ms.select_regression(LOGISTIC, data),
        "enumeration": sel.enumeration,
        "distal and membership": lambda: (fit.distal("z", data), fit.membership("~ z", data)),
        "save and load": lambda: (fit.save(folder / "m.mssr"), ms.load(folder / "m.mssr")),
        "select_discriminant": lambda: ms.select_discriminant("group ~ a + b + c", data),
        "Selection.report": lambda: sel.report(folder / "page.html"),
        "augment": lambda: fit.augment(data),
        "plot": lambda: fit.plot().savefig(folder / "plot.png"),
        "bootstrap": fit.bootstrap,
        "information": fit.information,
        "merge and project": lambda: (fit.merge(), fit.project()),
        "likelihood_ratio_test, 19 replicates": lambda: sel.likelihood_ratio_test("EII", 19),
        "criterion_stability": lambda: ms.criterion_stability(sel),
        "variogram": lambda: ms.variogram("z ~ 1", data),
        "kriging, with selection": lambda: ms.kriging("z ~ 1", data),
        "Kriging.predict at as many points": lambda: kr.predict(data[["x", "y"]] + 0.5),
        "Kriging.cross_validate": kr.cross_validate,
        "Kriging.report": lambda: kr.report(folder / "map.html"),
    }


def tables(folder: Path) -> None:
    for call in calls(table(100), folder).values():  # loads and compiles
        call()
    seconds: dict[str, list[float]] = {}
    for n_rows in ROWS:
        data, path = table(n_rows), folder / "table.csv"
        data.to_csv(path, index=False)
        found = {name: timed(call)[0] for name, call in calls(data, folder).items()}
        found["mssr select"] = measure_mssr("select", path, "~ a + b + c")[0]
        found["mssr cluster"] = measure_mssr("cluster", path, "~ a + b + c")[0]
        found["mssr regress"] = measure_mssr("regress", path, "a ~ .")[0]
        rows = folder / "rows.csv"
        found["mssr predict"] = measure_mssr("predict", folder / "m.mssr", path, "--out", rows)[0]
        found["mssr krige"] = measure_mssr("krige", path, "z ~ 1", "--out", folder / "map.csv")[0]
        for name, value in found.items():
            seconds.setdefault(name, []).append(value)
    for name, values in seconds.items():
        show(f"{name}: {ROWS} rows", ", ".join(f"{value:.2f}" for value in values) + " s")


def videos(folder: Path) -> None:
    paths = [folder / f"{height}.mp4" for height, _ in FRAME_SHAPES]
    for path, shape in zip(paths, FRAME_SHAPES, strict=True):
        frames = ms.datasets.road_scene(30, shape, speed=(1, 3), random_state=shape[0]).frames
        ms.video.write_video(path, [cv2.flip(frame, 1) for frame in frames])
    outputs = {
        "stabilize": ["steady.mp4"],
        "background": ["background.png"],
        "segment": ["masks"],
        "track": ["tracks.csv"],
        "superres": ["sharp.png", "--stop", 8],
        "enhance": ["enhanced"],
        "distill": ["targets", "--scale", 2],
    }
    for command, (name, *options) in outputs.items():
        runs = [
            measure_mssr(command, path, "--out", folder / f"{run}-{name}", *options)
            for run, path in enumerate((paths[0], *paths))  # the first run compiles
        ][1:]
        times = ", ".join(f"{seconds:.1f}" for seconds, _ in runs)
        show(f"mssr {command}: 30 frames of {FRAME_SHAPES}", f"{times} s; {runs[-1][1]:.0f} MB")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, offscreen():
        tables(Path(folder))
        videos(Path(folder))
