"""Intervals' coverage, the likelihood-ratio test's level, and their speed beside mclust."""

from collections.abc import Callable
from functools import partial

import joblib
import numpy as np
import pandas as pd
from scipy.special import expit

import mssr_stats as ms
from benchmarks.common import run_r, show, timed
from mssr_stats.runtime import job_map

SAMPLES, ROWS, REPLICATES = 250, 500, 199
TEST_SAMPLES, TEST_ROWS, TEST_REPLICATES = 1000, 150, 19

MEANS = np.array([[0.0, 0.0], [3.5, 2.0]])
COVARIANCES = np.array([[[1.0, 0.4], [0.4, 1.0]], [[0.6, -0.3], [-0.3, 1.5]]])

MCLUST = """
library(mclust); set.seed(1)
fit <- Mclust(x, job$k, job$family, verbose = FALSE)
system.time(if (job$type == "test") mclustBootstrapLRT(x, job$family, job$count, maxG = job$k)
            else MclustBootstrap(fit, job$count, job$type))[[3]]
"""
MCLUST_TYPES = {"nonparametric": "bs", "parametric": "pb", "weighted": "wlbs"}


def groups(rng: np.random.Generator, n: int, second: float = 0.35) -> pd.DataFrame:
    label = (rng.random(n) < second) * 1
    noise = np.linalg.cholesky(COVARIANCES)[label] @ rng.normal(size=(n, 2, 1))
    return pd.DataFrame(MEANS[label] + noise[..., 0], columns=["a", "b"])


def groups_with_gaps(rng: np.random.Generator, n: int) -> pd.DataFrame:
    data = groups(rng, n)
    return data.assign(b=data["b"].mask(rng.random(n) < expit(data["a"] / 2 - 2)))


def crossing(rng: np.random.Generator, n: int) -> pd.DataFrame:
    x, z = rng.normal(size=(2, n))
    second = rng.random(n) < expit(z - 0.8)
    y = np.where(second, 3 - x + 0.7 * rng.normal(size=n), 2 * x + rng.normal(size=n))
    return pd.DataFrame({"y": y, "x": x, "z": z})


def one_line(rng: np.random.Generator, n: int) -> pd.DataFrame:
    x = rng.normal(size=n)
    return pd.DataFrame({"x": x, "y": 1 + x + rng.normal(size=n)})


def coverage_designs() -> dict[str, tuple[Callable, dict, np.ndarray]]:
    """Each design's sampler, model, and true values in the order of `Inference.table`."""
    sds = np.sqrt(np.diagonal(COVARIANCES, axis1=1, axis2=2))
    plain = np.r_[0.65, 0.35, MEANS.ravel(), sds.ravel(), COVARIANCES[:, [0, 0, 1], [0, 1, 1]].flat]
    nodes, masses = np.polynomial.hermite_e.hermegauss(40)
    second = masses @ expit(nodes - 0.8) / masses.sum()
    lines = np.r_[1 - second, second, 0, 2, 3, -1, 1, 0.7, 1, 0.49, -0.8, 1]
    return {
        "two overlapping groups": (groups, {"formula": "~ a + b"}, plain),
        "the same, with gaps": (groups_with_gaps, {"formula": "~ a + b", "missing": "em"}, plain),
        "gated regressions": (crossing, {"formula": "y ~ x", "mixing": "~ z"}, lines),
    }


def covered(sample: Callable, settings: dict, truth: np.ndarray, seed: int) -> np.ndarray:
    fit = ms.MixtureModel(2, **settings).fit(sample(np.random.default_rng(seed), ROWS))
    results = [fit.information()]
    results += [fit.bootstrap(REPLICATES, how, random_state=seed, n_jobs=1) for how in MCLUST_TYPES]
    return np.array([(r.table.conf_low <= truth) & (truth <= r.table.conf_high) for r in results])


def coverage() -> None:
    for name, design in coverage_designs().items():
        rates = 100 * np.mean(job_map(partial(covered, *design), range(SAMPLES)), axis=0)
        for method, own in zip(["information", *MCLUST_TYPES], rates, strict=True):
            measured = f"{own.mean():.1f}% (by parameter {own.min():.1f} to {own.max():.1f})"
            show(f"Coverage, {method}: {name}", measured, "92 to 97%", 92 <= own.mean() <= 97)


def rejects(sample: Callable, formula: str, k: int, seed: int) -> bool:
    data = sample(np.random.default_rng(seed), TEST_ROWS)
    selection = ms.select_mixture(formula, data, k, "VVV")
    test = selection.likelihood_ratio_test(None, TEST_REPLICATES, random_state=seed, n_jobs=1)
    return test.n_components > k


def level() -> None:
    margin = 200 * np.sqrt(0.05 * 0.95 / TEST_SAMPLES)
    for name, design in {
        "one Gaussian": (partial(groups, second=0), "~ a + b", 1),
        "two groups": (groups, "~ a + b", 2),
        "one regression": (one_line, "y ~ x", 1),
    }.items():
        rate = 100 * np.mean(job_map(partial(rejects, *design), range(TEST_SAMPLES)))
        target = f"5%, to within {margin:.1f}"
        show(f"False rejections: {name}", f"{rate:.1f}%", target, rate <= 5 + margin)


def compare(name: str, ours: Callable, data: pd.DataFrame, **job: object) -> None:
    theirs, (seconds, _) = run_r(MCLUST, x=data, job=pd.DataFrame([job])), timed(ours, 2)
    measured = f"{theirs / seconds:.1f}x ({seconds:.3f} s against {theirs:.2f} s)"
    show(f"Speed against mclust, {name}", measured, "5x", theirs >= 5 * seconds)


def speed() -> None:
    faithful, iris = ms.datasets.load("faithful"), ms.datasets.load("iris").iloc[:, :4]
    rng = np.random.default_rng(0)
    large = rng.normal(0, 1.5, (4, 6))[rng.integers(4, size=5000)] + rng.normal(size=(5000, 6))
    for name, data, family, k, count in (
        ("faithful VVV 2", faithful, "VVV", 2, 999),
        ("faithful EEE 3", faithful, "EEE", 3, 999),
        ("iris VEV 3", iris, "VEV", 3, 999),
        ("5,000 x 6 VVV 4", pd.DataFrame(large).add_prefix("x"), "VVV", 4, 128),
    ):
        fit = ms.MixtureModel(k, family).fit(data)
        for method, code in MCLUST_TYPES.items():
            job = {"family": family, "k": k, "count": count, "type": code}
            compare(f"{method}: {name}", partial(fit.bootstrap, count, method), data, **job)
    for name, data, family, count in (
        ("faithful VVV", faithful, "VVV", 499),
        ("iris VEV", iris, "VEV", 499),
        ("3,000 x 2 VVV", groups(rng, 3000), "VVV", 99),
    ):

        def test(data: pd.DataFrame = data, family: str = family, count: int = count) -> object:
            selection = ms.select_mixture("~ .", data, range(1, 4), family)
            return selection.likelihood_ratio_test(family, count)

        job = {"family": family, "k": 2, "count": count, "type": "test"}
        compare(f"tests of 1 and 2 components: {name}", test, data, **job)


def main() -> None:
    speed()
    with joblib.parallel_config(backend="loky"):  # small fits spend much of their time in Python
        coverage()
        level()


if __name__ == "__main__":
    main()
