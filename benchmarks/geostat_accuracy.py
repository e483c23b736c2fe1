"""Automatic Kriging against automap's autoKrige, on held-out points.

`--methods` also compares the fitting methods and the criteria, which chooses the defaults, and
shows what leaving out the logarithm costs.
"""

import sys
from collections.abc import Iterator

import gstools as gs
import numpy as np
import pandas as pd

import mssr_stats as ms
from benchmarks.common import run_r, show

FOLDS, REPEATS, TRAIN, TEST = 10, 8, 200, 400
METALS = ("cadmium", "copper", "lead", "zinc")
FIELDS = {
    "rough": gs.Exponential(dim=2, len_scale=150, nugget=0.1),
    "smooth": gs.Matern(dim=2, len_scale=150, nu=2.5, nugget=0.01),
    "anisotropic": gs.Spherical(dim=2, len_scale=600, anis=0.3, angles=0.6, nugget=0.05),
    "skewed": gs.Exponential(dim=2, var=0.5, len_scale=200, nugget=0.02),
    "outliers": gs.Matern(dim=2, len_scale=200, nu=1.0, nugget=0.05),
}
# Surveys that come with gstat, as a check on data that played no part in the targets.
SURVEYS = """
library(sp); data(jura, sic97, sic2004, coalash, walker, package = "gstat")
xyz <- function(x, y, v) data.frame(x = x, y = y, v = v)
j <- rbind(jura.pred, jura.val)
list(`jura log Cd` = xyz(j$Xloc, j$Yloc, log(j$Cd)), `jura Ni` = xyz(j$Xloc, j$Yloc, j$Ni),
     `jura log Pb` = xyz(j$Xloc, j$Yloc, log(j$Pb)),
     `Swiss rainfall` = xyz(sic_full$X, sic_full$Y, sic_full$rainfall),
     `gamma dose` = xyz(sic.test$x, sic.test$y, sic.test$dayx),
     `coal ash` = xyz(coalash$x, coalash$y, coalash$coalash),
     `Walker Lake` = xyz(walker$X, walker$Y, walker$V))
"""
AUTOKRIGE = """
library(sp); library(automap); points$peer <- NA
for (rows in split(seq_len(nrow(points)), points$split)) {
  part <- points[rows, ]; coordinates(part) <- ~ x + y; test <- part$test == 1
  fit <- suppressWarnings(autoKrige(v ~ 1, part[!test, ], part[test, ], debug.level = 0))
  points$peer[rows[test]] <- fit$krige_output$var1.pred
}
points$peer
"""


def folded(table: pd.DataFrame, folds: int, seed: int) -> Iterator[pd.DataFrame]:
    fold = np.random.default_rng(seed).permutation(len(table)) % folds
    return (table.assign(test=(fold == k).astype(int)) for k in range(folds))


def simulated(kind: str, seed: int) -> pd.DataFrame:
    """An exact draw. Skewed is its exponential; outliers adds 4 to 8 deviations to 3% of rows."""
    rng, model, n = np.random.default_rng(seed), FIELDS[kind], TRAIN + TEST
    points = rng.uniform(0, 1000, (n, 2))
    matrix = model.cov_spatial((points[:, None] - points).reshape(-1, 2).T).reshape(n, n)
    v = np.linalg.cholesky(matrix + model.nugget * np.eye(n)) @ rng.standard_normal(n)
    if kind == "skewed":
        v = np.exp(v)
    if kind == "outliers":
        v += (rng.random(n) < 0.03) * rng.choice([-1, 1], n) * rng.uniform(4, 8, n)
    test = (np.arange(n) >= TRAIN).astype(int)
    return pd.DataFrame({"x": points[:, 0], "y": points[:, 1], "v": v, "test": test})


def splits(seed: int = 0) -> pd.DataFrame:
    """Every training and test set, with autoKrige's predictions in `peer`."""
    meuse, parts = ms.datasets.load("meuse"), []
    for metal in METALS:
        table = meuse[["x", "y"]].assign(v=np.log(meuse[metal]), case=f"meuse log {metal}")
        parts += [part.assign(target=True) for part in folded(table, FOLDS, seed)]
    for k, kind in enumerate(FIELDS):
        draws = (simulated(kind, 1000 * seed + 100 * k + repeat) for repeat in range(REPEATS))
        parts += [draw.assign(case=kind, target=True) for draw in draws]
    for name, rows in run_r(SURVEYS).items():
        table = pd.DataFrame(rows).drop_duplicates(["x", "y"]).assign(case=name, target=False)
        parts += folded(table, 3, seed)
    return with_peer(parts)


def untransformed() -> pd.DataFrame:
    """meuse's metals without the logarithm that they call for."""
    meuse = ms.datasets.load("meuse")
    tables = (meuse[["x", "y"]].assign(v=meuse[m], case=m, target=False) for m in METALS)
    return with_peer([part for table in tables for part in folded(table, FOLDS, 0)])


def with_peer(parts: list[pd.DataFrame]) -> pd.DataFrame:
    points = pd.concat([part.assign(split=i) for i, part in enumerate(parts)], ignore_index=True)
    return points.assign(peer=np.array(run_r(AUTOKRIGE, points=points), dtype=float))


def held_out(points: pd.DataFrame, criteria: tuple = (None,), **options: object) -> dict:
    """Return the test rows with our predictions, for each criterion."""
    results: dict = {criterion: [] for criterion in criteria}
    for _, part in points.groupby("split"):
        train, test = part[part["test"] == 0], part[part["test"] == 1]
        choice = ms.kriging("v ~ 1", train, latlon=False, **options).selection
        for criterion in criteria:
            kr = ms.kriging("v ~ 1", train, model=choice, criterion=criterion, latlon=False)
            results[criterion].append(test.join(kr.predict(test)))
    return {criterion: pd.concat(parts) for criterion, parts in results.items()}


def by_case(rows: pd.DataFrame) -> pd.DataFrame:
    """Return each case's RMSE over autoKrige's, and the coverage of our 95% intervals."""
    ours, peer = (rows["v"] - rows["mean"]) ** 2, (rows["v"] - rows["peer"]) ** 2
    rows = rows.assign(ours=ours, peer=peer, coverage=ours <= 1.959964**2 * rows["variance"])
    means = rows.groupby("case", sort=False)[["ours", "peer", "coverage", "target"]].mean()
    return means.assign(ratio=np.sqrt(means["ours"] / means["peer"]))


def geometric_mean(ratios: pd.Series) -> float:
    return float(np.exp(np.log(ratios).mean()))


def main() -> None:
    points = splits()
    cases = by_case(held_out(points)[None])
    for name, case in cases.iterrows():
        measured = f"{case.ratio:.3f}, covers {case.coverage:.1%}"
        met = case.ratio <= 1.05 and 0.92 <= case.coverage <= 0.98
        verdict = ("at most 1.05, covers 92 to 98%", met) if case.target else ()
        show(f"Kriging, RMSE over autoKrige's: {name}", measured, *verdict)
    mean = geometric_mean(cases.query("target == 1")["ratio"])
    show("Geometric mean, meuse and simulated", f"{mean:.3f}", "at most 0.98", mean <= 0.98)
    covered = cases.query("target == 1")["coverage"].mean()
    show(
        "Mean coverage, meuse and simulated", f"{covered:.1%}", "92 to 98%", 0.92 <= covered <= 0.98
    )
    show("Geometric mean, other surveys", f"{geometric_mean(cases.query('target == 0').ratio):.3f}")
    if "--methods" in sys.argv:
        for name, case in by_case(held_out(untransformed())[None]).iterrows():
            show(f"meuse {name}, untransformed", f"{case.ratio:.3f}, covers {case.coverage:.1%}")
        likelihood = ("AIC", "SBC", "ICOMP_IFIM", "ICOMP_PEU", "CV")
        for method, criteria in {
            "reml": likelihood,
            "ml": likelihood,
            "wls": ("WSSE", "CV"),
        }.items():
            for criterion, rows in held_out(points, criteria, method=method).items():
                ratios = by_case(rows)["ratio"]
                measured = f"mean {geometric_mean(ratios):.3f}, worst {ratios.max():.3f}"
                show(f"All 16 cases, {method} by {criterion}", measured)


if __name__ == "__main__":
    main()
