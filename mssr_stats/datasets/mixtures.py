"""Mixtures with known parameters, on which to compare the criteria."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mssr_stats.datasets.bundled import load


class MixtureParameters(NamedTuple):
    """A Gaussian mixture: weights (K,), means (K, d) and covariances (K, d, d)."""

    weights: NDArray[np.float64]
    means: NDArray[np.float64]
    covariances: NDArray[np.float64]


def _design(sizes: Any, means: Any, covariances: Any) -> MixtureParameters:
    weights = np.divide(sizes, sum(sizes))
    return MixtureParameters(weights, np.array(means, float), np.array(covariances, float))


FOUR_GROUPS = _design(
    [200, 150, 100, 75],
    [[-0.7, 1.0], [1.0, 0.8], [0.3, -0.5], [3.0, 1.0]],
    [
        [[1.2, 0.5], [0.5, 0.25]],
        [[0.5, -0.35], [-0.35, 0.3]],
        [[0.15, 0.05], [0.05, 0.1]],
        [[0.2089, 0.0223], [0.0223, 0.256]],
    ],
)
"""The four overlapping groups of Mercimek (2013), Table 4.2."""


def four_groups(n: int = 525, random_state: int | np.random.Generator | None = 0) -> pd.DataFrame:
    """Draw `n` rows (x1, x2, group) from the four overlapping Gaussians of `FOUR_GROUPS`.

    The groups' sizes are fixed, in the proportions 200 : 150 : 100 : 75.

    >>> four_groups()["group"].value_counts().tolist()
    [200, 150, 100, 75]
    """
    if not isinstance(n, int | np.integer) or n < 1:
        raise ValueError(f"n must be a positive whole number of rows; got {n!r}.")
    weights, means, covariances = FOUR_GROUPS
    sizes = np.diff(np.round(n * np.cumsum(weights)).astype(int), prepend=0)
    group = np.repeat(np.arange(4), sizes)
    noise = np.random.default_rng(random_state).standard_normal((n, 2))
    values = means[group] + np.einsum("nij,nj->ni", np.linalg.cholesky(covariances)[group], noise)
    labels = pd.Categorical.from_codes(group, pd.Index([1, 2, 3, 4]))
    return pd.DataFrame({"x1": values[:, 0], "x2": values[:, 1], "group": labels})


def mixture_designs() -> dict[str, MixtureParameters]:
    """Return six mixtures for `criterion_study`, by name.

    - "four groups": Table 4.2 of Mercimek (2013); VVV in two variables.
    - "rare group": two broad groups, and a tight one with 5% of the rows; VVV in two variables.
    - "iris species": the means and covariances of the three species; VVV in four variables.
    - "round groups": three equal spheres, four standard deviations apart; EII in two variables.
    - "parallel groups": two groups with one covariance; EEE in four variables.
    - "one group": a single correlated Gaussian; EEE in two variables.

    >>> mixture_designs()["round groups"].means.shape
    (3, 2)
    """
    iris = load("iris")
    species = iris.groupby(iris.columns[-1], observed=True)
    tilted = [[1, 0.5], [0.5, 1]]
    return {
        "four groups": FOUR_GROUPS,
        "rare group": _design(
            [70, 25, 5],
            [[0, 0], [5, 0], [2, 5]],
            [tilted, [[1, -0.4], [-0.4, 0.5]], np.eye(2) / 10],
        ),
        "iris species": _design([1] * 3, species.mean(), species.cov().to_numpy().reshape(3, 4, 4)),
        "round groups": _design([1] * 3, [[0, 0], [4, 0], [2, 12**0.5]], [np.eye(2)] * 3),
        "parallel groups": _design([1, 1], [[0] * 4, [2, -2, 0, 0]], [(1 + np.eye(4)) / 2] * 2),
        "one group": _design([1], [[0, 0]], [tilted]),
    }
