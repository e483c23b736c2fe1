"""The bias and coverage of `distal` and `membership`, on simulated studies with a known truth.

`python -m benchmarks.latent_studies [REPLICATES [WORD]]` runs the designs whose name has that word.
"""

import sys
import warnings

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment
from scipy.stats import entropy

import mssr_stats as ms
from benchmarks.common import show

PATTERNS = np.array([[1, 1, 1, 1, 1, 1], [1, 1, 1, 0, 0, 0], [0, 0, 0, 0, 0, 0]])
ODDS = np.array([[0, 0, 0], [-0.3, 0.8, 0.5], [-0.6, -0.6, 1.0]])  # intercept, age and sex
MEANS, CHANCES = np.array([0.0, 1.0, 2.0]), np.array([0.2, 0.5, 0.7])
DESIGNS = {
    "yes-or-no items, n = 1,000": (1000, "items"),
    "yes-or-no items, n = 300": (300, "items"),
    "Gaussian scores, n = 1,000": (1000, "scores"),
    "scores with heavy tails fitted as Gaussian, n = 1,000": (1000, "tails"),
}


def study(n: int, indicators: str, rng: np.random.Generator) -> pd.DataFrame:
    """Three classes; a skewed outcome whose spread differs between them, and a binary one."""
    age, sex = rng.normal(size=n), rng.integers(2, size=n)
    true = (np.c_[np.ones(n), age, sex] @ ODDS.T + rng.gumbel(size=(n, 3))).argmax(axis=1)
    values = rng.random((n, 6)) < np.where(PATTERNS[true], 0.79, 0.21)
    if indicators != "items":
        tails = rng.standard_t(8, (n, 6)) * np.sqrt(0.75)
        values = 1.28 * PATTERNS[true] + (
            tails if indicators == "tails" else rng.normal(size=(n, 6))
        )
    y = MEANS[true] + (rng.exponential(size=n) - 1) * (1 + true / 2)
    columns = {"age": age, "sex": sex, "y": y, "passed": rng.random(n) < CHANCES[true]}
    return pd.DataFrame(values).add_prefix("q").assign(**columns, true=true)


def replicate(data: pd.DataFrame) -> dict[str, np.ndarray]:
    formula = "~ q0 + q1 + q2 + q3 + q4 + q5"
    fit = ms.MixtureModel(3, "EEI", formula=formula, n_jobs=1).fit(data)
    chances = fit.predict_proba(data)
    order = linear_sum_assignment(-chances.groupby(data["true"]).sum())[1]
    naive = data["y"].groupby(fit.labels_).mean().reindex(order).to_numpy() - MEANS
    found = {"entropy": 1 - entropy(chances.T, base=3).mean(), "naive": naive}
    passed = fit.distal("passed", data).table.query("level == 'True'")
    odds = fit.membership("~ age + sex", data, reference=order[0]).table.set_index("component")
    for name, rows, truth in (
        ("distal means", fit.distal("y", data).table.iloc[order], MEANS),
        ("distal probabilities", passed.iloc[order], CHANCES),
        ("membership log odds", odds.loc[order[1:]], ODDS[1:].ravel()),
    ):
        covered = (rows["conf_low"] < truth) & (truth < rows["conf_high"])
        found[name] = np.array([rows["estimate"] - truth, covered], float)
    return found


def main(count: str = "300", word: str = "") -> None:
    warnings.simplefilter("ignore")
    for design in (name for name in DESIGNS if word in name):
        samples = (study(*DESIGNS[design], np.random.default_rng(s)) for s in range(int(count)))
        runs = pd.DataFrame(map(replicate, samples))
        naive = np.abs(np.nanmedian(np.stack(runs.pop("naive")), axis=0)).max()
        about = f"entropy {runs.pop('entropy').mean():.2f}; labels' own means biased by {naive:.2f}"
        show(design, about)
        for name, values in runs.items():
            errors, covered = np.stack(values).transpose(1, 0, 2)
            shares, bias = covered.mean(axis=0), np.abs(np.median(errors, axis=0)).max()
            measured = f"{shares.mean():.1%} ({shares.min():.0%} to {shares.max():.0%})"
            measured += f"; largest median bias {bias:.3f}"
            show(f"Coverage of {name}", measured, "92 to 97%", 0.92 <= shares.mean() <= 0.97)


if __name__ == "__main__":
    main(*sys.argv[1:])
