"""The speed and memory of variograms and Kriging, against gstat, GSTools and PyKrige.

Times are CPU seconds from the table to the result, with the kernels compiled.
Each peer's result is compared with ours.
`--gstools` adds GSTools' global Kriging at full size, which takes minutes; otherwise
it is given a twentieth of the targets, which bounds its time from below. Other arguments name
the `SECTIONS` to run.
"""

import os
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import gstools as gs
import numpy as np
import pandas as pd
from pykrige import OrdinaryKriging

import mssr_stats as ms
from benchmarks.common import measure_mssr, measure_python, run_r, show

MODEL = gs.Exponential(dim=2, var=1, len_scale=100, nugget=0.1)
GSTAT = """
library(sp); library(gstat); coordinates(data) <- ~ x + y
seconds <- sum(system.time(result <- {})[1:2])
list(seconds = seconds, values = head(result${}, 1000))
"""
KRIGE = 'krige(v ~ 1, data, SpatialPoints(at[1:2]), vgm(1, "Exp", 100, 0.1), debug.level = 0{})'
CO_KRIGE = """
library(sp); library(gstat); coordinates(data) <- ~ x + y
g <- gstat(NULL, "v", v ~ 1, data, model = vgm(1, "Exp", 100, 0.1))
g <- gstat(g, "w", w ~ 1, data, model = vgm(1, "Exp", 100, 0.1))
g <- gstat(g, c("v", "w"), model = vgm(0.6, "Exp", 100, 0))
seconds <- sum(system.time(found <- predict(g, SpatialPoints(at[1:2]), debug.level = 0))[1:2])
list(seconds = seconds, values = found$v.pred)
"""
KRIGE_ST = """
library(sp); library(gstat); library(spacetime)
st <- function(d) STIDF(SpatialPoints(d[1:2]), as.POSIXct(as.Date("2005-01-01") + d$t), d["v"])
model <- vgmST("productSum", space = vgm(1, "Exp", 100, 0.1), time = vgm(1, "Exp", 3, 0.1), k = 2)
attr(model, "temporal unit") <- "days"; data <- st(data); at <- st(at)
seconds <- sum(system.time(found <- krigeST(v ~ 1, data, at, model, computeVar = TRUE))[1:2])
list(seconds = seconds, values = found@data$var1.pred)
"""
LARGE = """
import numpy as np, pandas as pd, mssr_stats as ms
rng = np.random.default_rng(0)
def sites(n): return pd.DataFrame(rng.uniform(0, 1000, (n, 2)), columns=["x", "y"])
data, at = sites(400_000), sites(1_000_000)
def truth(t): return np.sin(t.x / 40) * np.cos(t.y / 60) + 0.3 * np.sin((t.x + t.y) / 7)
data["v"] = truth(data) + rng.normal(0, 0.2, len(data))
found = ms.kriging("v ~ 1", data).predict(at)
assert (found["mean"] - truth(at)).std() < 0.06
"""


def survey(n: int, seed: int = 0) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    x, y = rng.uniform(0, 1000, (2, n))
    v = np.sin(x / 70) * np.cos(y / 90) + rng.normal(0, 0.3, n)
    return pd.DataFrame({"x": x, "y": y, "v": v})


def compare(measure: str, ours: float, peers: dict[str, float], factor: float) -> None:
    times = ", ".join(f"{name} {seconds:.2f} s" for name, seconds in peers.items())
    ratio = min(peers.values()) / ours
    show(measure, f"{ratio:.1f}x: {ours:.2f} s; {times}", f"at least {factor}x", ratio >= factor)


def variogram() -> None:
    data = survey(20_000)
    ours, table = cpu(lambda: ms.variogram("v ~ 1", data).table)
    gstat = run_r(GSTAT.format("variogram(v ~ 1, data)", "gamma"), data=data)
    np.testing.assert_allclose(table["gamma"], gstat["values"], rtol=1e-6)
    compare("Variogram of 20,000 points", ours, {"gstat": gstat["seconds"]}, 5)


def global_kriging() -> None:
    data, at = survey(2000), survey(10_000, 1)
    ours, found = cpu(lambda: ms.kriging("v ~ 1", data, model=MODEL).predict(at))
    gstat = run_r(GSTAT.format(KRIGE.format(""), "var1.pred"), data=data, at=at)
    parameters = {"psill": 1, "range": 300, "nugget": 0.1}
    pykrige, (mean, _) = cpu(
        lambda: OrdinaryKriging(data.x, data.y, data.v, "exponential", parameters).execute(
            "points", at.x.to_numpy(), at.y.to_numpy()
        )
    )
    some = at if "--gstools" in sys.argv else at[:500]
    gstools, (field, _) = cpu(
        lambda: gs.krige.Ordinary(MODEL, (data.x, data.y), data.v, exact=True)((some.x, some.y)),
        again=False,
    )
    for values in (gstat["values"], mean, field):
        np.testing.assert_allclose(found["mean"][: len(values)], values, atol=1e-6)
    peers = {
        "gstat": gstat["seconds"],
        "PyKrige": pykrige,
        f"GSTools ({len(some):,} targets)": gstools,
    }
    compare("Global Kriging, 2,000 points to 10,000", ours, peers, 2)


def local_kriging() -> None:
    data, at = survey(50_000), survey(250_000, 1)
    ours, found = cpu(lambda: ms.kriging("v ~ 1", data, model=MODEL, neighbors=16).predict(at))
    gstat = run_r(GSTAT.format(KRIGE.format(", nmax = 16"), "var1.pred"), data=data, at=at)
    np.testing.assert_allclose(found["mean"][:1000], gstat["values"], atol=1e-6)
    compare("16 neighbours, 50,000 points to 250,000", ours, {"gstat": gstat["seconds"]}, 5)


def automatic() -> None:
    start = os.times()
    peak = measure_python(LARGE)[1]
    seconds = sum(os.times()[2:4]) - sum(start[2:4])
    measure = "400,000 points to 1,000,000, automatic model, whole process"
    show(measure, f"{peak:.0f} MB, {seconds:.1f} s", "under 1 GB", peak < 1000)
    start = os.times()
    measure_mssr("krige", "meuse", "zinc ~ 1")
    show("mssr krige meuse, start to end", f"{sum(os.times()[2:4]) - sum(start[2:4]):.1f} s")


def cpu(function: Callable[[], Any], again: bool = True) -> tuple[float, Any]:
    """Return the CPU seconds of a call, by default of a second one, and its result."""
    if again:
        function()
    start = time.process_time()
    result = function()
    return time.process_time() - start, result


def co_kriging() -> None:
    data, at = survey(500).assign(w=lambda t: t.v + t.x / 900), survey(5000, 1)
    model = ms.geostat.Coregionalization([MODEL], [[[1, 0.6], [0.6, 1]]], [[0.1, 0], [0, 0.1]])

    def both() -> pd.DataFrame:  # gstat predicts every variable
        kr = ms.kriging("cbind(v, w) ~ 1", data, model=model, n_jobs=1)
        kr.predict(at, response="w")
        return kr.predict(at)

    (ours, found), gstat = cpu(both), run_r(CO_KRIGE, data=data, at=at)
    np.testing.assert_allclose(found["mean"], gstat["values"], atol=1e-6)
    compare("Co-Kriging, 2 by 500 points to 5,000", ours, {"gstat": gstat["seconds"]}, 5)


def space_time() -> None:
    days = pd.Series(range(30), name="t")
    data, at = (
        survey(50).merge(days, "cross").sort_values("t"),
        survey(100, 1).merge(days, "cross").sort_values("t"),
    )
    data["v"] += np.random.default_rng(0).normal(0, 0.3, len(data))
    model = ms.geostat.ProductSum(MODEL, gs.Exponential(dim=1, len_scale=3, nugget=0.1), k=2)
    ours, found = cpu(
        lambda: ms.kriging("v ~ 1", data, model=model, time="t", n_jobs=1).predict(at)
    )
    gstat = run_r(KRIGE_ST, data=data, at=at)
    np.testing.assert_allclose(found["mean"], gstat["values"], atol=1e-6)
    compare("Space and time, 1,500 points to 3,000", ours, {"gstat": gstat["seconds"]}, 5)


def maps() -> None:
    ms.kriging("v ~ 1", survey(700), model="Exponential").predict(survey(9))
    for n in (200, 600, 3500, 20_000):
        start = time.process_time()
        kr = ms.kriging("v ~ 1", survey(n), n_jobs=1)
        fitted = time.process_time()
        kr.predict_grid()
        seconds = f"fit {fitted - start:.1f} s, map {time.process_time() - fitted:.1f} s"
        show(f"A map of 40,000 cells from {n:,} sites", seconds)


def folds_and_draws() -> None:
    at = survey(2000, 1)
    ms.kriging("v ~ 1", survey(700), model="Exponential").simulate(at[:9])
    for name, options in {"a given model": {"model": MODEL}, "the default": {}}.items():
        few, many = (ms.kriging("v ~ 1", survey(n), n_jobs=1, **options) for n in (3000, 30_000))
        for job, call in {
            "100 draws at 2,000 targets": lambda kr: kr.simulate(at, 100),
            "Ten folds": lambda kr: kr.cross_validate(10),
        }.items():
            small, large = (cpu(partial(call, kr), again=False)[0] for kr in (few, many))
            seconds = f"{small:.2f} s from 3,000 sites, {large:.2f} s from 30,000"
            show(f"{job}, {name}", seconds, "no longer from fewer", small <= large)


SECTIONS = (
    variogram, global_kriging, local_kriging, co_kriging, space_time, maps, folds_and_draws,
    automatic,
)  # fmt: skip


def main() -> None:
    named = [section for section in SECTIONS if section.__name__ in sys.argv[1:]]
    for section in named or SECTIONS:
        section()


if __name__ == "__main__":
    main()
