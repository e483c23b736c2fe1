"""Discriminant analysis beside mclust: speed, likelihood and errors on held-out rows."""

import numpy as np
import pandas as pd
from sklearn.datasets import load_wine

import mssr_stats as ms
from benchmarks.common import run_r, show, timed
from benchmarks.mixture import simulated

R_SETS = {
    "iris": "data.frame(label = iris$Species, iris[1:4])",
    "penguins": "na.omit(data.frame(label = penguins$species, penguins[3:6]))",
    "banknote": "data.frame(label = mclust::banknote$Status, mclust::banknote[-1])",
    "thyroid": "data.frame(label = mclust::thyroid$Diagnosis, mclust::thyroid[-1])",
    "wdbc": "data.frame(label = mclust::wdbc$Diagnosis, mclust::wdbc[3:12])",
}

# Our arguments and mclust's call, for each kind of analysis.
KINDS = {
    "EDDA": ({"method": "joint"}, 'MclustDA(x, y, modelType = "EDDA", verbose = FALSE)'),
    "MclustDA": ({"method": "per_class"}, "MclustDA(x, y, verbose = FALSE)"),
    "semi-supervised": ({"method": "joint"}, "MclustSSC(x, y, verbose = FALSE)"),
}

MCLUST = """
library(mclust); set.seed(1)
x <- as.matrix(train[-1]); y <- factor(train$label, exclude = c(NA, ""))
once <- function() system.time(fit <<- {call})[[3]]
seconds <- once()
if (seconds < 1) seconds <- min(seconds, replicate(3, once()))
predicted <- as.character(predict(fit, as.matrix(test[-1]))$classification)
list(seconds = seconds, error = mean(predicted != test$label))
"""


def simulated_classes(n_rows: int, d: int, n_classes: int = 4) -> pd.DataFrame:
    """Return overlapping classes, each a mixture of two Gaussians."""
    frames = [simulated(n_rows // n_classes, d, 2, seed=code) for code in range(n_classes)]
    table = pd.concat(frames, keys=list("abcdefgh")[:n_classes], names=["label", None])
    return table.reset_index(0).reset_index(drop=True)


def data_sets() -> dict[str, pd.DataFrame]:
    code = ", ".join(f"{name} = {value}" for name, value in R_SETS.items())
    found = run_r(f"list({code})")
    sets = {
        n: pd.DataFrame(rows).drop(columns="_row", errors="ignore") for n, rows in found.items()
    }
    wine = load_wine()
    sets["wine"] = pd.DataFrame(wine.data).add_prefix("x")
    sets["wine"].insert(0, "label", wine.target_names[wine.target])
    return sets | {"simulated": simulated_classes(4500, 5), "long": simulated_classes(150_000, 10)}


def compare(kind: str, name: str, table: pd.DataFrame) -> tuple[float, float, float]:
    """Fit two thirds of the rows; return the ratio of the times, and both errors on the rest."""
    arguments, call = KINDS[kind]
    held = np.arange(len(table)) % 3 == 2
    train, test = table[~held], table[held]
    if kind == "semi-supervised":
        train = train.assign(label=train["label"].where(np.arange(len(train)) % 4 == 0))
    peer = run_r(MCLUST.format(call=call), train=train, test=test)
    seconds, fit = timed(lambda: ms.select_discriminant("label ~ .", train, **arguments).best(), 4)
    ratio, error = peer["seconds"] / seconds, 1 - fit.score(test)
    show(
        f"{kind}, {name} ({len(train):,} x {train.shape[1] - 1})",
        f"{ratio:.1f} times ({seconds:.3f} s, mclust {peer['seconds']:.3f} s); "
        f"error {error:.3f}, mclust {peer['error']:.3f}",
        "5 times",
        ratio >= 5,
    )
    return ratio, error, peer["error"]


def main(kinds: tuple[str, ...] = tuple(KINDS)) -> None:
    sets = data_sets()
    ms.select_discriminant("label ~ .", sets["iris"]).best()  # loads the kernels
    for kind in kinds:
        names = [name for name in sets if name != "long" or kind == "EDDA"]
        ratios, ours, theirs = np.array([compare(kind, name, sets[name]) for name in names]).T
        ratio = np.exp(np.log(ratios).mean())
        show(f"{kind}, geometric mean", f"{ratio:.1f} times", "5 times", ratio >= 5)
        show(f"{kind}, mean held-out error", f"{ours.mean():.4f}, mclust {theirs.mean():.4f}")


if __name__ == "__main__":
    main()
