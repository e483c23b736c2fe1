"""The parameters that get standard errors: their names, and their values in one vector."""

import numpy as np
import pandas as pd

from mssr_stats.mixture.data import ModelData
from mssr_stats.mixture.fitted import NOISE, Mixture
from mssr_stats.mixture.search.em import Fits

KEYS = ["component", "parameter", "variable", "term"]
"""The columns that name an estimate."""


def estimate_names(mixture: Mixture, data: ModelData) -> pd.DataFrame:
    """Return a row of `KEYS` for each of the `values`.

    The weights come first, then each part's estimates, then the log odds in "mixing".
    """
    shares, design = [*range(mixture.n_components), NOISE][: len(mixture.shares)], data.design
    rows = [(k, "weight", "", "") for k in shares]
    for part, estimates in mixture.each_part():
        rows += part.names(estimates, part.own(design.response_names), design.predictor_names)
    terms = [] if data.mixing is None else data.mixing.predictor_names
    rows += [(k, "mixing", "", term) for k in shares[1:] for term in terms]
    return pd.DataFrame(rows, columns=KEYS)


def values(fits: Fits) -> np.ndarray:
    """Return the estimates of B fits, shape (B, estimates)."""
    own = [part.values(one) for part, one in zip(fits.parts, fits.estimates, strict=True)]
    return np.hstack([fits.shares, *own, *log_odds(fits.gates, fits)])


def log_odds(gates: np.ndarray | None, fit: Fits | Mixture) -> list[np.ndarray]:
    """Return gates (B, terms, shares) as the reported log odds; nothing if there are none."""
    if gates is None or fit.gate_basis is None:
        return []
    odds = fit.gate_basis.to_original @ (gates[..., 1:] - gates[..., :1])
    return [odds.swapaxes(1, 2).reshape(len(gates), -1)]


def own_values(mixture: Mixture) -> np.ndarray:
    """Return the mixture's own estimates."""
    return values(mixture.fits())[0]
