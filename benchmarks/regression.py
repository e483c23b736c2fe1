"""Mixtures of regressions beside flexmix: the likelihood reached, and the CPU time."""

import time
from functools import partial

import numpy as np
import pandas as pd

import mssr_stats as ms
from benchmarks.common import run_r, show, timed

# flexmix makes one random start a call, and stepFlexmix keeps the best of three by default.
FLEXMIX = """
library(flexmix); set.seed(1)
gate <- if (is.na(job$mixing)) NULL else FLXPmultinom(as.formula(job$mixing))
run <- function(k) tryCatch(flexmix(as.formula(job$formula), x, k, concomitant = gate)@logLik,
                            error = function(e) -Inf)
invisible(run(1))
seconds <- system.time(found <- sapply(job$least:job$most, function(k) max(replicate(3, run(k)))))
list(seconds = seconds[[1]] + seconds[[2]], loglik = I(found))
"""


def lines(n: int, k: int, p: int, seed: int, gated: bool = False) -> pd.DataFrame:
    """Rows from k regressions on p predictors, a factor and its interaction with the first."""
    rng = np.random.default_rng(seed)
    x, level, z = rng.normal(size=(n, p)), rng.integers(3, size=n), rng.normal(size=n)
    odds = np.outer(z, np.linspace(-2, 2, k) * gated) + rng.normal(0, 0.3, k)
    label = (odds + rng.gumbel(size=(n, k))).argmax(axis=1)
    slopes, shifts, turns = rng.normal(0, 1.5, (k, p)), *rng.normal(0, 1.5, (2, k, 3))
    y = np.sum(x * slopes[label], axis=1) + shifts[label, level] + turns[label, level] * x[:, 0]
    y += rng.uniform(0.5, 1.5, k)[label] * rng.normal(size=n)
    return pd.DataFrame(x).add_prefix("x").assign(y=y, g=np.array(list("abc"))[level], z=z)


def pieces(n: int, seed: int) -> pd.DataFrame:
    """A curve of three straight pieces, so that the predictor decides the component."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 9, n)
    y = np.interp(x, [0, 3, 6, 9], [0, 4, 1, 3]) + rng.normal(0, 0.4, n)
    return pd.DataFrame({"x": x, "y": y})


def jobs() -> dict[str, tuple[pd.DataFrame, str, str | None, range]]:
    npreg = ms.datasets.load("npreg")
    wide = "y ~ x0 * g + " + " + ".join(f"x{j}" for j in range(1, 8))
    return {
        "npreg, K = 2": (npreg, "yn ~ x + I(x^2)", None, range(2, 3)),
        "npreg, K = 1 to 5": (npreg, "yn ~ x + I(x^2)", None, range(1, 6)),
        "2,000 rows, 7 terms, K = 3": (lines(2000, 3, 2, 0), "y ~ x0 * g + x1", None, range(3, 4)),
        "The same, K = 1 to 5": (lines(2000, 3, 2, 0), "y ~ x0 * g + x1", None, range(1, 6)),
        "1,000 rows, 13 terms, K = 5": (lines(1000, 5, 8, 1), wide, None, range(5, 6)),
        "30,000 rows, 13 terms, K = 4": (lines(30_000, 4, 8, 2), wide, None, range(4, 5)),
        "2,000 rows, covariate in the weights, K = 3": (
            *(lines(2000, 3, 2, 3, gated=True), "y ~ x0 * g + x1", "~ z", range(3, 4)),
        ),
        "500 rows on straight pieces, K = 3": (pieces(500, 4), "y ~ x", "~ x", range(3, 4)),
    }


def main() -> None:
    for name, (data, formula, mixing, sizes) in jobs().items():
        job = {"formula": formula, "mixing": mixing or "NA", "least": sizes[0], "most": sizes[-1]}
        theirs = run_r(FLEXMIX, x=data, job=pd.DataFrame([job]))
        select = partial(ms.select_mixture, formula, data, sizes, "V", mixing=mixing, n_jobs=1)
        seconds, selection = timed(select, repeats=3, clock=time.process_time)
        ratio = theirs["seconds"] / seconds
        measured = f"{ratio:.1f}x ({seconds:.3f} s against {theirs['seconds']:.2f} s)"
        show(f"Speed against flexmix: {name}", measured, "10x", ratio >= 10)
        lead = np.min(selection.table["loglik"].to_numpy() - np.array(theirs["loglik"], float))
        show(f"Least lead in log-likelihood: {name}", f"{lead:+.3f}", "0", lead >= -1e-6)


if __name__ == "__main__":
    main()
