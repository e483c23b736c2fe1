"""Which criterion finds the true mixture, and which bootstrap tells how firm a winner is."""

import numpy as np
import pandas as pd

import mssr_stats as ms
from benchmarks.common import show, timed

SAMPLE_SIZES = (150, 525)
REPLICATES = 150
GRID = {"n_components": range(1, 7), "families": ms.mixture.CLOSED_FORM}
SMALL_GRID = {"n_components": range(1, 6), "families": ("EII", "VVI", "EEE", "VVV")}
METHODS = {"likelihood": 200, "subsample": 10, "refit": 10}  # replicates for each data set


def compare_criteria() -> None:
    """The designs of vignettes/comparing_criteria.py, with more replicates."""
    studies = {
        name: ms.criterion_study(truth, SAMPLE_SIZES, REPLICATES, **GRID, random_state=1)
        for name, truth in ms.datasets.mixture_designs().items()
    }
    table = pd.concat({name: study.table for name, study in studies.items()}, names=["design"])
    print(
        f"{REPLICATES} samples a cell; a percentage's error is at most {50 / REPLICATES**0.5:.1f}"
    )
    for column, factor, caption in (
        ("right_model", 100, "Right K and family, percent"),
        ("right_n_components", 100, "Right K, percent"),
        ("divergence", 1000, "Divergence of the winner from the truth, nats per 1,000 rows"),
    ):
        wide = factor * table[column].unstack("criterion").loc[list(studies)]
        print(f"\n{caption}\n{wide.to_string(float_format='{:.0f}'.format)}")
    print()
    share = table.loc[("four groups", 525, "ICOMP_PEU"), "right_model"]
    show("ICOMP_PEU right on four groups, n = 525", f"{share:.0%}", "at least 90%", share >= 0.9)
    for measure in ("model", "n_components", "divergence"):
        cells = pd.concat([study.leaders(measure) for study in studies.values()])
        counts = cells.explode().value_counts()
        text = ", ".join(f"{name} {count}" for name, count in counts.items())
        show(f"Cells of {len(cells)} led, within two errors: {measure}", text)


def compare_bootstraps(n_tables: int = 20) -> None:
    """Set each bootstrap's shares of K, averaged over data sets, against those of fresh samples."""
    rng = np.random.default_rng(0)
    for name in ("one group", "round groups", "four groups"):
        weights, means, covariances = truth = ms.datasets.mixture_designs()[name]
        fresh = ms.criterion_study(truth, 150, 200, **SMALL_GRID).frequencies().loc[150]
        shares = dict.fromkeys(METHODS, 0.0)
        for seed in range(n_tables):
            groups = zip(means, covariances, rng.multinomial(150, weights), strict=True)
            rows = np.vstack([rng.multivariate_normal(*group) for group in groups])
            selection = ms.select_mixture("~ .", rows, **SMALL_GRID)
            for method, count in METHODS.items():
                result = ms.criterion_stability(selection, count, method, random_state=seed)
                shares[method] += result.frequencies() / n_tables
        for method, found in {"fresh samples": fresh, **shares}.items():
            distance = (found - fresh).abs().sum(axis=1).mean() / 2
            right = found.loc["SBC", len(weights)]
            text = f"SBC has the true K in {right:.0%}; distance from fresh samples {distance:.2f}"
            show(f"{name}, n = 150, {method}", text)


def main() -> None:
    compare_criteria()
    compare_bootstraps()
    selection = ms.select_mixture("~ .", ms.datasets.load("faithful"))
    seconds, _ = timed(lambda: ms.criterion_stability(selection), 3)
    show("criterion_stability on faithful, 126 candidates, 1,000 replicates", f"{seconds:.2f} s")
