"""The parameters that get standard errors: their names, and their values in one vector."""

from typing import Any

import numpy as np
import pandas as pd

from mssr_stats.mixture.data import ModelData
from mssr_stats.mixture.families import IDENTITY, rules
from mssr_stats.mixture.fitted import NOISE, Mixture

KEYS = ["component", "parameter", "variable", "term"]
"""The columns that name an estimate."""


def estimate_names(mixture: Mixture, data: ModelData) -> pd.DataFrame:
    """Return a row of `KEYS` for each entry of `flatten`.

    A parameter is a "weight", a "mean" or "coefficient", an "sd", the "covariance" of `variable`
    with `term`, or a term of the log odds in "mixing".
    """
    components, names = range(mixture.n_components), data.design.response_names
    shares = [*components, NOISE][: len(mixture.shares)]
    terms = data.design.predictor_names or [""]
    location = "coefficient" if data.design.predictor_names else "mean"
    pairs = list(zip(*covariance_pairs(mixture), strict=True))
    rows: list[tuple[Any, ...]] = [(k, "weight", "", "") for k in shares]
    rows += [(k, location, name, term) for k in components for name in names for term in terms]
    rows += [(k, "sd", name, "") for k in components for name in names]
    rows += [(k, "covariance", names[i], names[j]) for k in components for i, j in pairs]
    if data.mixing is not None:
        rows += [
            (k, "mixing", "", term) for k in shares[1:] for term in data.mixing.predictor_names
        ]
    return pd.DataFrame(rows, columns=KEYS)


def flatten(
    mixture: Mixture,
    shares: np.ndarray,
    coefficients: np.ndarray,
    sds: np.ndarray,
    covariances: np.ndarray,
    gates: np.ndarray | None,
) -> np.ndarray:
    """Map B sets of parameters from the engine's coordinates to the user's, shape (B, estimates).

    The map is linear, so it also serves small changes. `values` adds the responses' centre.
    """
    space, (i, j) = mixture.coordinates, covariance_pairs(mixture)
    if space.basis is not None:
        coefficients = space.basis.to_original @ coefficients
    parts = [
        shares,
        coefficients.swapaxes(2, 3),
        sds,
        covariances[..., i, j],
    ]
    if gates is not None and space.gate_basis is not None:
        odds = space.gate_basis.to_original @ (gates[..., 1:] - gates[..., :1])
        parts.append(odds.swapaxes(1, 2))
    return np.hstack([part.reshape(len(shares), -1) for part in parts])


def values(
    mixture: Mixture,
    shares: np.ndarray,
    coefficients: np.ndarray,
    covariances: np.ndarray,
    gates: np.ndarray | None,
) -> np.ndarray:
    """Return the estimates of B fits of this mixture's form, shape (B, estimates)."""
    coefficients = coefficients.copy()
    coefficients[:, :, 0] += mixture.coordinates.centre  # the basis leaves the intercept as it is
    sds = np.sqrt(np.diagonal(covariances, axis1=2, axis2=3))
    return flatten(mixture, shares, coefficients, sds, covariances, gates)


def own_values(mixture: Mixture) -> np.ndarray:
    """Return the mixture's own estimates."""
    parts = (mixture.shares, mixture.parameters.coefficients, mixture.parameters.covariances)
    gates = None if mixture.gate is None else mixture.gate[None]
    return values(mixture, parts[0][None], parts[1][None], parts[2][None], gates)[0]


def covariance_pairs(mixture: Mixture) -> tuple[np.ndarray, ...]:
    """Return the rows and columns of the covariances that are reported."""
    d = len(mixture.coordinates.centre)
    return np.diag_indices(d) if rules(mixture.family)[2] == IDENTITY else np.triu_indices(d)
