"""Mixture selection beside mclust and scikit-learn: fit, speed, memory and start-up."""

import os
import tempfile
import warnings

import numpy as np
import pandas as pd
from sklearn.datasets import load_wine
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture

import mssr_stats as ms
from benchmarks.common import measure_mssr, measure_python, run_r, show, timed

# Each set as R makes it: the variables, and the known classes if there are any.
R_SETS = {
    "faithful": "list(faithful, NULL)",
    "iris": "list(iris[1:4], iris$Species)",
    "penguins": "with(list(p = na.omit(penguins[c(1, 3:6)])), list(p[-1], p$species))",
    "diabetes": "list(mclust::diabetes[-1], mclust::diabetes$class)",
    "banknote": "list(mclust::banknote[-1], mclust::banknote$Status)",
    "acidity": "list(data.frame(acidity = mclust::acidity), NULL)",
    "thyroid": "list(mclust::thyroid[-1], mclust::thyroid$Diagnosis)",
    "crabs": "list(MASS::crabs[4:8], paste(MASS::crabs$sp, MASS::crabs$sex))",
    "wdbc": "list(mclust::wdbc[3:12], mclust::wdbc$Diagnosis)",
    "quakes": "list(quakes[1:4], NULL)",
}

# For every cell: the log-likelihood, the fewest rows a component wins, and the least variance in
# units of the floor. Those two need a second fit, so on a long table every cell counts as sound.
MCLUST_GRID = """
library(mclust); set.seed(1)
x <- as.matrix(x); floor <- sqrt(floor$variance)
seconds <- min(replicate(repeats$n, system.time(b <<- mclustBIC(x, verbose = FALSE))[[3]]))
cells <- expand.grid(family = colnames(b), k = 1:9, stringsAsFactors = FALSE)
found <- t(mapply(function(family, k) {
  if (is.na(b[k, family])) return(c(NA, NA, NA))
  if (repeats$cells == 0)
    return(c((b[k, family] + nMclustParams(family, ncol(x), k) * log(nrow(x))) / 2, 1e9, 1e9))
  s <- summary(b, x, G = k, modelNames = family); v <- s$parameters$variance
  least <- if (ncol(x) == 1) min(v$sigmasq) / floor^2 else
    min(apply(v$sigma, 3, function(m) 1 / norm(solve(m, tol = 0) * outer(floor, floor), "2")))
  c(s$loglik, min(tabulate(s$classification, k)), least)
}, cells$family, cells$k))
list(seconds = seconds, family = cells$family, n_components = cells$k, theirs = found[, 1],
     fewest = found[, 2], least = found[, 3], labels = summary(b, x)$classification)
"""


def real_sets() -> dict[str, tuple[pd.DataFrame, list | None]]:
    code = ", ".join(f"{name} = {value}" for name, value in R_SETS.items())
    sets = {
        name: (pd.DataFrame(rows).drop(columns="_row", errors="ignore"), labels or None)
        for name, (rows, labels) in run_r(f"list({code})").items()
    }
    wine = load_wine()
    return sets | {"wine": (pd.DataFrame(wine.data).add_prefix("x"), list(wine.target))}


def simulated(n_rows: int, d: int, k: int = 4, seed: int = 0) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    labels = rng.integers(k, size=n_rows)
    values = rng.standard_normal((n_rows, d))
    for c in range(k):
        factor = np.eye(d) + rng.standard_normal((d, d)) * 0.5 / np.sqrt(d)
        values[labels == c] = values[labels == c] @ factor + rng.standard_normal(d) * 5 / np.sqrt(d)
    return pd.DataFrame(values, copy=False).add_prefix("x")


def mclust_grid(data: pd.DataFrame, floor: np.ndarray, cells: bool = True) -> dict:
    repeats = pd.DataFrame({"n": [3 if data.size < 1500 else 1], "cells": [int(cells)]})
    return run_r(MCLUST_GRID, x=data, floor=pd.DataFrame({"variance": floor}), repeats=repeats)


def compare_cells(table: pd.DataFrame, peer: dict, d: int) -> pd.Series:
    """Return our gain in each cell where mclust's fit is sound and above the floor."""
    names = ("family", "n_components", "theirs", "fewest", "least")
    cells = table.merge(pd.DataFrame({name: peer[name] for name in names}))
    cells = cells[(cells["fewest"] >= 2 * (d + 1)) & (cells["least"] >= 1)]
    return (cells["loglik"] - cells["theirs"]).fillna(-np.inf)


def grids() -> None:
    sets = real_sets()
    sizes = [(600, 10), (2000, 3), (5000, 8), (20_000, 5)]
    sets |= {f"simulated {n} x {d}": (simulated(n, d), None) for n, d in sizes}
    gains, agreement, ratios = [], [], []
    for name, (data, labels) in sets.items():
        selection = ms.select_mixture("~ .", data)
        repeats = 3 if data.size < 10_000 else 1
        ours = [
            timed(lambda: ms.select_mixture("~ .", data, n_jobs=jobs), repeats)[0]  # noqa: B023
            for jobs in (-1, 1)
        ]
        best = selection.best()
        peer = mclust_grid(data, best.mixture_.coordinates.floor, cells=len(data) <= 2000)
        gain = compare_cells(selection.table, peer, data.shape[1])
        gains.append(gain)
        if labels is not None:
            agreement.append(
                [adjusted_rand_score(labels, z) for z in (best.labels_, peer["labels"])]
            )
        if data.shape[1] > 1:  # the speed target is for the grid of 14 families
            ratios.append(peer["seconds"] / np.array(ours))
        show(
            f"{name} ({len(data)} x {data.shape[1]})",
            f"{ours[0]:.3f} s, mclust {peer['seconds']:.2f} s: {peer['seconds'] / ours[0]:.1f}x, "
            f"one thread {peer['seconds'] / ours[1]:.1f}x; "
            f"{(gain < -0.5).sum()} of {len(gain)} cells lower",
        )
    gain = pd.concat(gains)
    share = (gain >= -0.5).mean()
    text = f"{share:.1%} of {len(gain)}; higher by over 1 in {(gain > 1).mean():.0%}"
    show("Cells no worse than mclust - 0.5", text, ">= 95%", share >= 0.95)
    ours, theirs = np.mean(agreement, axis=0)
    show("Mean adjusted Rand index", f"{ours:.3f}", f">= mclust's {theirs:.3f}", ours >= theirs)
    mean, least = np.exp(np.log(ratios).mean(axis=0)), np.min(ratios, axis=0)
    for what, value, target in (("geometric mean", mean, 5), ("least", least, 2)):
        text = f"{value[0]:.1f}x; one thread {value[1]:.1f}x"
        show(f"Speed beside mclustBIC, {what}", text, f">= {target}x", value[0] >= target)


def four_groups() -> None:
    found = 0
    for seed in range(20):
        winners = ms.select_mixture("~ x1 + x2", ms.datasets.four_groups(random_state=seed)).winners
        found += tuple(winners.loc["ICOMP_PEU"].iloc[:2]) == ("VVV", 4)
    show("ICOMP_PEU picks VVV, 4 on the four groups", f"{found} of 20", ">= 18", found >= 18)


def one_iteration() -> None:
    values = simulated(100_000, 10, 5).to_numpy()
    start = np.random.default_rng(0).integers(5, size=len(values))

    def cost(make, count: int) -> float:
        """The time of `count` further iterations, so that no set-up is counted."""
        times = [timed(lambda: make(n).fit(values), 3)[0] for n in (1, 1 + count)]  # noqa: B023
        return (times[1] - times[0]) / count

    with warnings.catch_warnings(action="ignore"):
        theirs = cost(lambda n: GaussianMixture(5, tol=0, max_iter=n, init_params="random"), 8)
        for jobs, label in ((-1, "all threads"), (1, "one thread")):
            options = {"init": start, "tol": 0, "n_jobs": jobs}
            count = ms.MixtureModel(5, max_iter=41, **options).fit(values).n_iter_ - 1
            ours = cost(lambda n: ms.MixtureModel(5, max_iter=n, **options), count)  # noqa: B023
            text = f"{ours * 1e3:.1f} ms, scikit-learn {theirs * 1e3:.0f} ms: {theirs / ours:.0f}x"
            show(f"One iteration at 100,000 x 10, {label}", text, ">= 5x", theirs / ours >= 5)


def size_and_start_up() -> None:
    setup = "from benchmarks.mixture import ms, simulated; data = simulated(1_000_000, 10, 5); "
    for label, code in (
        ("one fit", "ms.MixtureModel(5).fit(data)"),
        ("14 families at K = 5", "ms.select_mixture('~ .', data, 5).best()"),
    ):
        seconds, peak = measure_python(setup + code)
        show(f"1,000,000 x 10, {label}", f"{peak:.0f} MB, {seconds:.1f} s", "< 1 GB", peak < 1000)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["NUMBA_CACHE_DIR"] = folder
        first = measure_mssr("select", "faithful")[0]
        later = min(measure_mssr("select", "faithful")[0] for _ in range(3))
        report = measure_mssr("select", "faithful", "--report", f"{folder}/page.html")[0]
        del os.environ["NUMBA_CACHE_DIR"]
    show("First `mssr select faithful`, compiling", f"{first:.1f} s", "< 30 s", first < 30)
    show("Later runs", f"{later:.1f} s; with a report {report:.1f} s", "about 3 s", later <= 3)


def main() -> None:
    grids()
    four_groups()
    one_iteration()
    size_and_start_up()
