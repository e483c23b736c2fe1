"""The conjugate prior of Fraley and Raftery (2007), as pseudo-observations for the M-step.

Each mean is normal about the data's mean, with the weight of 0.01 rows. Each covariance is inverse
Wishart with d + 2 degrees of freedom and scale var(data) / K^(2/d); spherical and diagonal
families use that matrix's mean variance. Where a family shares only a part of the covariance, the
prior's form is a convention, and this is that of mclust's EM.
"""

import numpy as np

from mssr_stats.mixture.families import IDENTITY, rules
from mssr_stats.mixture.parts.coordinates import Coordinates
from mssr_stats.mixture.table import Table

_SHRINKAGE = 0.01


def prior_scale(response: np.ndarray, table: Table, space: Coordinates) -> np.ndarray:
    """Return the covariance about one regression, with divisor N - 1 and gaps at the mean."""
    residuals = np.nan_to_num(response - space.centre)
    design, n = space.design(table.predictors, len(residuals)), table.weights.sum()
    residuals -= design @ ((design.T * table.weights) @ residuals / n)
    covariance = (residuals.T * table.weights) @ residuals / max(n - 1, 1)
    return covariance if n > len(covariance) else np.diag(np.diag(covariance))  # never singular


def pseudo_observations(
    family: str, n_components: int, covariance: np.ndarray, n_terms: int
) -> tuple[np.ndarray, float]:
    """Return the rows (design, responses) that each component receives, and their count."""
    k, d = n_components, len(covariance)
    scale = covariance / k ** (2 / d)
    if rules(family)[2] == IDENTITY:
        scale = np.eye(d) * np.trace(scale) / d
    share, count = _share_and_count(family, k, d)
    sd = np.sqrt(np.maximum(np.diag(scale), 1e-300))  # so that no variable's units swamp another's
    variances, axes = np.linalg.eigh(scale / np.outer(sd, sd))
    rows = np.zeros((d + 1, n_terms + d))
    rows[0, 0] = np.sqrt(_SHRINKAGE)
    rows[1:, n_terms:] = (axes * np.sqrt(share * np.maximum(variances, 0))).T * sd
    return rows, count


def _share_and_count(family: str, k: int, d: int) -> tuple[float, float]:
    """Return the part of the scale matrix that each component gets, and the rows it counts as."""
    dof = d + 2
    gamma, wishart = dof + 2, dof + d + 1  # the weights of one variance's prior, and a matrix's
    if k == 1:
        family = family.replace("E", "V")
    return {
        "E": (1 / k, gamma / k + 1),
        "V": (1, gamma + 1),
        "EII": (0, gamma / (d * k) + 1),
        "VII": (1 / d, gamma / d + 1),
        "EEI": (1 / k, gamma / k),
        "VEI": (1, (gamma + 1) / d),
        "EVI": (1, gamma / k),
        "VVI": (1, gamma + 1),
        "EEE": (1 / k, wishart / k + 1),
        "EEV": (1, (wishart + 1) / k),
        "VEV": (1, 0),
    }.get(family, (1, wishart + 1))
