"""True mixtures on which to compare the criteria."""

from typing import Any

import numpy as np

from mssr_stats.datasets.bundled import load
from mssr_stats.datasets.groups import FOUR_GROUPS, MixtureParameters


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


def _design(sizes: Any, means: Any, covariances: Any) -> MixtureParameters:
    weights = np.divide(sizes, sum(sizes))
    return MixtureParameters(weights, np.array(means, float), np.array(covariances, float))
