"""A fitted mixture as tables and sentences."""

from typing import Any

import numpy as np
import pandas as pd

from ..report import Table
from .data import ModelData
from .families import describe_family
from .fitted import NOISE, Mixture


def title(mixture: Mixture) -> str:
    """Return a heading that spells out the model."""
    k, space = mixture.n_components, mixture.coordinates
    kind = "Gaussian mixture" if space.basis is None else "Mixture of regressions"
    parts = f"{k} component{'s' * (k > 1)}{' and noise' * (space.noise is not None)}"
    return f"{kind} {mixture.family} ({describe_family(mixture.family)}) with {parts}"


def statistics(mixture: Mixture) -> pd.DataFrame:
    """Return one row of fit statistics."""
    row = {
        "family": mixture.family,
        "n_components": mixture.n_components,
        "n": mixture.n,
        "loglik": mixture.loglik,
        "n_params": mixture.n_params,
        **mixture.criteria,
        "n_iter": mixture.n_iter,
        "converged": mixture.converged,
    }
    return pd.DataFrame([row])


def components(mixture: Mixture, data: ModelData) -> pd.DataFrame:
    """Return a row for each component, and one for the noise."""
    k, names = mixture.n_components, data.design.response_names
    columns: dict[str, Any] = {}
    if data.table.predictors is None:
        columns |= {f"mean_{name}": mixture.means[:, j] for j, name in enumerate(names)}
    for j, name in enumerate(names):
        for a, term in enumerate(data.design.predictor_names):
            columns[f"{name}~{term}"] = mixture.coefficients[:, a, j]
    variances = np.diagonal(mixture.parameters.covariances, axis1=1, axis2=2)
    columns |= {f"sd_{name}": np.sqrt(variances[:, j]) for j, name in enumerate(names)}
    n_shares = len(mixture.shares)
    shares = {
        "component": [*range(k), NOISE][:n_shares],
        "weight": mixture.shares,
        "size": mixture.wins[:n_shares],
    }
    floored = np.append(mixture.floored, False)[:n_shares]
    return pd.DataFrame(shares).join(pd.DataFrame(columns)).assign(floored=floored)


def blocks(mixture: Mixture, data: ModelData) -> list[Any]:
    """Return the body of a summary: fit statistics, sizes, parameters and cautions."""
    fit = statistics(mixture).drop(columns=["family", "n_components", "n_iter", "converged"])
    fit["n"] = f"{mixture.n:,.10g}"
    sizes = components(mixture, data)[["component", "weight", "size"]].replace(
        {"component": {NOISE: "noise"}}
    )
    names, k = data.design.response_names, mixture.n_components

    def by_component(values: np.ndarray, rows: Any) -> pd.DataFrame:
        return pd.DataFrame(values.reshape(k, -1).T, rows, [f"component {c}" for c in range(k)])

    if data.table.predictors is None:
        location = Table(by_component(mixture.means, names), "Means")
    else:
        rows = pd.MultiIndex.from_product(
            [data.design.predictor_names, names], names=["term", "response"]
        )
        location = Table(by_component(mixture.coefficients, rows), "Coefficients")
    sds = np.sqrt(np.diagonal(mixture.parameters.covariances, axis1=1, axis2=2))
    return [
        Table(fit, "Fit (smaller criteria are better)", decimals=2),
        Table(sizes, "Components (size counts the rows that each one wins)"),
        location,
        Table(by_component(sds, names), "Standard deviations"),
        _gate_table(mixture, data),
        _cautions(mixture) + data.design.notes,
    ]


def _gate_table(mixture: Mixture, data: ModelData) -> Table | None:
    gate = mixture.gate_coefficients
    if gate is None or data.mixing is None:
        return None
    columns = [*(f"component {c}" for c in range(mixture.n_components)), "noise"][: gate.shape[1]]
    frame = pd.DataFrame(gate, data.mixing.predictor_names, columns)
    return Table(frame, "Mixing weights (log odds against component 0)")


def _cautions(mixture: Mixture) -> list[str]:
    sentences = []
    if mixture.status != "ok":
        sentences.append(f"No start gave a sound fit: {mixture.status}.")
    if mixture.floored.any():
        which = ", ".join(map(str, np.flatnonzero(mixture.floored)))
        sentences.append(
            f"On the rounding floor: component {which}. Along some direction its variance is held "
            "at the least that the recording steps can support."
        )
    if not mixture.converged:
        sentences.append(f"EM stopped at {mixture.n_iter} iterations, before it converged.")
    return sentences


def augmented(
    frame: pd.DataFrame, mixture: Mixture, shares: np.ndarray, density: np.ndarray
) -> pd.DataFrame:
    """Return a copy of the table with each row's results; missing where there are none."""
    labels, unknown = mixture.labels(shares), np.isnan(density)
    names = [*map(str, range(mixture.n_components)), "noise"]
    added = {
        ".component": pd.arrays.IntegerArray(labels, unknown) if unknown.any() else labels,
        ".uncertainty": 1 - shares.max(axis=1),
        ".log_density": density,
        **{f".probability_{name}": share for name, share in zip(names, shares.T, strict=False)},
    }
    return frame.assign(**added)
