"""The conjugate prior of Fraley and Raftery (2007), as pseudo-observations for the M-step.

Each mean is normal about the data's mean, with the weight of 0.01 rows. Each covariance is inverse
Wishart with d + 2 degrees of freedom and scale var(data) / K^(2/d); spherical and diagonal
families use that matrix's mean variance.
"""

import numpy as np

from .families import EQUAL, IDENTITY, VARIES, rules

_SHRINKAGE = 0.01


def pseudo_observations(
    family: str, n_components: int, covariance: np.ndarray, n_terms: int
) -> tuple[np.ndarray, float]:
    """Return the rows (design, responses) that each component receives, and their count."""
    k, d = n_components, len(covariance)
    volume, shape, orientation = rules(family)
    scale = covariance / k ** (2 / d)
    if orientation == IDENTITY:
        scale = np.eye(d) * np.trace(scale) / d / (d if shape == IDENTITY else 1)
    dof = d + 2
    count = dof + d + 1 if orientation != IDENTITY else (dof + 2) / (d if shape == IDENTITY else 1)
    shared = volume == EQUAL and VARIES not in (shape, orientation)
    if shared:  # one covariance has one prior, split among the components
        scale, count = scale / k, count / k
    variances, axes = np.linalg.eigh(scale)
    rows = np.zeros((d + 1, n_terms + d))
    rows[0, 0] = np.sqrt(_SHRINKAGE)
    rows[1:, n_terms:] = (axes * np.sqrt(np.maximum(variances, 0))).T
    return rows, count + 1  # the mean's prior counts as one more row
