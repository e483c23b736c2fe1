"""The real surveys on which automatic Kriging is scored, cut into rows to fit and to predict.

The "design" surveys were looked at while the defaults were chosen. The "reserve" ones were not.
"""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import mssr_stats as ms
from benchmarks.common import run_r

SHARED = Path(os.environ.get("MSSR_SHARED", Path(__file__).parents[2] / "shared"))
FOLDS = 3
FROM_R = """
library(sp); data(coalash, oxford, fulmar, pcb, meuse.alt, package = "gstat")
xyz <- function(x, y, v) na.omit(data.frame(x = x, y = y, v = v))
soil <- function(name) xyz(oxford$XCOORD, oxford$YCOORD, oxford[[name]])
birds <- function(when) with(fulmar[fulmar$year == when, ], xyz(x, y, fulmar))
list(`coal ash` = xyz(coalash$x, coalash$y, coalash$coalash),
     `oxford Mg` = soil("MG1"), `oxford pH` = soil("PH1"), `oxford CEC` = soil("CEC1"),
     `fulmar 1998` = birds(1998), `fulmar 1999` = birds(1999),
     `North Sea PCB` = xyz(pcb$x, pcb$y, pcb$PCB138),
     `meuse altitude` = xyz(meuse.alt$x, meuse.alt$y, meuse.alt$alt),
     `Davis heights` = xyz(MASS::topo$x, MASS::topo$y, MASS::topo$z),
     `Fiji quake depth` = xyz(quakes$long, quakes$lat, quakes$depth))
"""
DESIGN = (
    "jura Cd", "jura Pb", "jura Co", "sic97 rainfall", "walker V", "sic2004 joker", "meuse zinc",
    "meuse om", "coal ash", "oxford Mg", "fulmar 1998", "Davis heights",
)  # fmt: skip


def table(name: str) -> pd.DataFrame:
    return pd.read_csv(next((SHARED / "data" / "surveys").glob(f"{name}.csv*")))


def splits() -> pd.DataFrame:
    """Return every split's rows: `case`, `half`, `split`, `x`, `y`, `v` and `held`."""
    parts = [part.assign(split=i) for i, part in enumerate(_parts())]
    rows = pd.concat(parts, ignore_index=True)
    return rows.assign(half=np.where(rows["case"].isin(DESIGN), "design", "reserve"))


def _parts() -> Iterator[pd.DataFrame]:
    for name, columns in {
        "jura": ("Cd", "Co", "Cr", "Cu", "Ni", "Pb", "Zn"),
        "sic97": ("rainfall",),
        "sic2004": ("dayx", "joker"),
        "walker": ("V", "U"),
    }.items():
        for column in columns:
            rows = table(name).rename(columns={column: "v"})[["x", "y", "v", "held"]]
            yield rows.dropna().assign(case=f"{name} {column}")
    meuse = ms.datasets.load("meuse")
    surveys = {
        f"meuse {name}": meuse[["x", "y"]].assign(v=meuse[name])
        for name in ("zinc", "om", "cadmium", "copper")
    }
    for name, rows in (surveys | run_r(FROM_R)).items():
        rows = pd.DataFrame(rows)[["x", "y", "v"]].dropna().drop_duplicates(["x", "y"])
        fold = np.random.default_rng(0).permutation(len(rows)) % FOLDS
        yield from (rows.assign(held=fold == k, case=name) for k in range(FOLDS))
