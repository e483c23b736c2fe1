"""Automatic Kriging on real surveys, against automap, gstat and GPBoost, at held-out sites.

`python -m benchmarks.geostat_accuracy [SECTION ...]` runs some of `SECTIONS`.
Times are CPU seconds.
"""

import sys
import time
from importlib.util import find_spec

import numpy as np
import pandas as pd
from scipy.special import ndtri

import mssr_stats as ms
from benchmarks.common import run_r, show
from benchmarks.geostat_surveys import splits, table

LEVELS = (np.arange(19) + 0.5) / 19  # the quantiles from which the CRPS is found
AUTOKRIGE = """
library(sp); library(automap); points$mean <- NA; points$variance <- NA
for (rows in split(seq_len(nrow(points)), points$split)) {
  part <- points[rows, ]; coordinates(part) <- ~ x + y; test <- part$held == "True"
  fit <- suppressWarnings(autoKrige(v ~ 1, part[!test, ], part[test, ], debug.level = 0))
  points$mean[rows[test]] <- fit$krige_output$var1.pred
  points$variance[rows[test]] <- fit$krige_output$var1.var
}
as.list(points[c("mean", "variance")])
"""
GSTAT = """
library(sp); library(gstat); library(automap); held <- rows$held == "True"; data <- rows; {}
"""


def crps(quantiles: np.ndarray, values: np.ndarray) -> np.ndarray:
    misses = values[:, None] - quantiles
    return 2 * np.maximum(LEVELS * misses, (LEVELS - 1) * misses).mean(axis=1)


def rmse(predicted: object, values: pd.Series) -> float:
    return float(np.sqrt(np.mean((np.asarray(predicted, float) - values.to_numpy()) ** 2)))


def scored(rows: pd.DataFrame) -> pd.DataFrame:
    """Return each survey's RMSE and CRPS over autoKrige's, and our 95% intervals' coverage."""
    peer, parts = run_r(AUTOKRIGE, points=rows), []
    rows = rows.assign(
        mean=np.array(peer["mean"], float), sd=np.array(peer["variance"], float).clip(0) ** 0.5
    )
    for _, part in rows.groupby("split"):
        test = part[part["held"]]
        kr = ms.kriging("v ~ 1", part[~part["held"]], latlon=False)
        found, v = (
            kr.predict(test, quantiles=[0.025, 0.975, *LEVELS]).to_numpy(),
            test["v"].to_numpy(),
        )
        normal = test[["mean"]].to_numpy() + test[["sd"]].fillna(0).to_numpy() * ndtri(LEVELS)
        scores = {
            "error": (found[:, 0] - v) ** 2, "peer_error": (test["mean"] - v) ** 2,
            "crps": crps(found[:, 4:], v), "peer_crps": crps(normal, v),
            "coverage": (found[:, 2] <= v) & (v <= found[:, 3]),
        }  # fmt: skip
        parts.append(test[["half", "case"]].assign(**scores))
    means = pd.concat(parts).groupby(["half", "case"]).mean()
    ratios = {
        "RMSE": (means["error"] / means["peer_error"]) ** 0.5,
        "CRPS": means["crps"] / means["peer_crps"],
    }
    return pd.DataFrame(ratios).assign(coverage=means["coverage"])


def sum_up(name: str, cases: pd.DataFrame) -> None:
    means, worst = np.exp(np.log(cases[["RMSE", "CRPS"]]).mean()), cases["RMSE"].max()
    coverage = cases["coverage"].mean()
    measured = f"{means['RMSE']:.3f} (median {cases['RMSE'].median():.3f})"
    show(f"{name}: RMSE over autoKrige's", measured, "at most 0.95", means["RMSE"] <= 0.95)
    show(
        f"{name}: CRPS over autoKrige's",
        f"{means['CRPS']:.3f}",
        "at most 0.89",
        means["CRPS"] <= 0.89,
    )
    show(f"{name}: worst RMSE ratio", f"{worst:.3f}", "at most 1.05", worst <= 1.05)
    show(f"{name}: coverage", f"{coverage:.1%}", "92 to 98%", 0.92 <= coverage <= 0.98)


def surveys() -> None:
    cases = scored(splits())
    for (half, case), row in cases.iterrows():
        show(
            f"{case} ({half})",
            f"RMSE {row.RMSE:.3f}, CRPS {row.CRPS:.3f}, covers {row.coverage:.1%}",
        )
    for half, own in [*cases.groupby("half"), ("all", cases)]:
        sum_up(f"{len(own)} surveys, {half}", own)


def held_out(formula: str, rows: pd.DataFrame, **options: object) -> tuple[float, str]:
    """Return the RMSE at the held rows, and a sentence with it, the coverage and the time."""
    test, start = rows[rows["held"]], time.process_time()
    kr, values = (
        ms.kriging(formula, rows[~rows["held"]], n_jobs=1, **options),
        test[formula.split()[0]],
    )
    error, seconds = rmse(kr.predict(test)["mean"], values), time.process_time() - start
    coverage = values.between(*kr.quantiles(test, [0.025, 0.975]).to_numpy().T).mean()
    return error, f"{error:.3f}, covers {coverage:.1%}, {seconds:.0f} s"


def holes() -> None:
    rows = table("babbitt")
    error, measured = held_out("cu ~ 1", rows, coords=("x", "y", "z"))
    code = """coordinates(data) <- ~ x + y + z
    idw(cu ~ 1, data[!held, ], data[held, ], debug.level = 0)$var1.pred"""
    values = rows["cu"][rows["held"]]
    peers = f"gstat's inverse distance {rmse(run_r(GSTAT.format(code), rows=rows), values):.3f}"
    peers += f", the mean {rmse(rows['cu'][~rows['held']].mean(), values):.3f}"
    show("Babbitt drill holes, RMSE", f"{measured}; {peers}", "under 0.270", error < 0.27)


def stations() -> None:
    rows = table("pm10")
    error, measured = held_out("PM10 ~ 1", rows, time="date")
    daily = rows.rename(columns={"PM10": "v"}).assign(split=rows["date"].factorize()[0])
    peer = np.array(run_r(AUTOKRIGE, points=daily)["mean"], float)[rows["held"]]
    measured += f"; autoKrige day by day {rmse(peer, rows['PM10'][rows['held']]):.3f}"
    show("PM10 at held stations, RMSE", measured, "under 8.7", error < 8.7)


def metals() -> None:
    rows = table("jura")
    test = rows[rows["held"]]
    kr = ms.kriging(
        "cbind(Cd, Ni, Zn) ~ 1", rows.assign(Cd=rows["Cd"].mask(rows["held"])), latlon=False
    )
    code = """coordinates(data) <- ~ x + y
    three <- function(others) {
      g <- gstat(NULL, "Cd", Cd ~ 1, data[!held, ])
      gstat(gstat(g, "Ni", Ni ~ 1, others), "Zn", Zn ~ 1, others)
    }
    start <- vgm(1, "Sph", 0.2, 1, add.to = vgm(1, "Sph", 1.3))
    g <- fit.lmc(variogram(three(data[!held, ])), three(data), start, correct.diagonal = 1.01)
    predict(g, data[held, ], debug.level = 0)$Cd.pred"""
    ours, peer = (
        (test["Cd"] - np.asarray(found)).abs().mean()
        for found in (kr.predict(test)["mean"], run_r(GSTAT.format(code), rows=rows))
    )
    measured = f"{ours:.3f}; gstat's fit.lmc {peer:.3f}"
    show("Jura Cd given Ni and Zn, mean absolute error", measured, "under 0.50", ours < 0.5)


def satellite() -> None:
    rows, options = table("satellite"), {"coords": ("lon", "lat"), "latlon": True}
    error, measured = held_out("temperature ~ 1", rows, **options)
    show("Satellite temperature under cloud, RMSE", measured, "at most 1.37", error <= 1.37)
    # The same clouds upside down, over the cells that were seen: gaps unrelated to the ground.
    seen, cell = rows[~rows["held"]], rows[["lon", "lat"]].rank(method="dense").astype(int)
    cloud = np.zeros(cell.max() + 1, bool)
    cloud[cell["lon"], cell["lat"].max() + 1 - cell["lat"]] = rows["held"]
    seen = seen.assign(held=cloud[tuple(cell.loc[seen.index].to_numpy().T)])
    show("The same with the clouds mirrored, RMSE", held_out("temperature ~ 1", seen, **options)[1])


def gpboost() -> None:
    if find_spec("gpboost") is None:
        return show("GPBoost on the satellite image", "not installed")
    from gpboost import GPModel

    rows, start = table("satellite"), time.process_time()
    data, test = rows[~rows["held"]], rows[rows["held"]]
    model = GPModel(
        gp_coords=data[["lon", "lat"]].to_numpy(), cov_function="exponential", gp_approx="vecchia",
        num_parallel_threads=1,
    )  # fmt: skip
    model.fit(y=data["temperature"].to_numpy(), X=np.ones((len(data), 1)))
    found = model.predict(
        gp_coords_pred=test[["lon", "lat"]].to_numpy(),
        X_pred=np.ones((len(test), 1)),
        predict_var=True,
    )
    measured = f"{rmse(found['mu'], test['temperature']):.3f}, {time.process_time() - start:.0f} s"
    return show("GPBoost on the satellite image, RMSE", measured)


SECTIONS = (surveys, holes, stations, metals, satellite, gpboost)


def main() -> None:
    for section in SECTIONS:
        if section.__name__ in sys.argv[1:] or not sys.argv[1:]:
            section()


if __name__ == "__main__":
    main()
