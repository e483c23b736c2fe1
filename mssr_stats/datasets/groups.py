"""The four-group simulation of Mercimek (2013), Table 4.2."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray


class MixtureParameters(NamedTuple):
    """A Gaussian mixture: weights (K,), means (K, d) and covariances (K, d, d)."""

    weights: NDArray[np.float64]
    means: NDArray[np.float64]
    covariances: NDArray[np.float64]


FOUR_GROUPS = MixtureParameters(
    weights=np.array([200, 150, 100, 75]) / 525,
    means=np.array([[-0.7, 1.0], [1.0, 0.8], [0.3, -0.5], [3.0, 1.0]]),
    covariances=np.array(
        [
            [[1.2, 0.5], [0.5, 0.25]],
            [[0.5, -0.35], [-0.35, 0.3]],
            [[0.15, 0.05], [0.05, 0.1]],
            [[0.2089, 0.0223], [0.0223, 0.256]],
        ]
    ),
)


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
