"""A fitted mixture as tables and sentences."""

from typing import Any

import numpy as np
import pandas as pd

from mssr_stats.mixture.column_notes import latent_notes
from mssr_stats.mixture.data import ModelData
from mssr_stats.mixture.families import describe_family
from mssr_stats.mixture.fitted import NOISE, Mixture
from mssr_stats.mixture.inference.estimates import KEYS, estimate_names, own_values
from mssr_stats.mixture.parts.regression import Regression
from mssr_stats.mixture.views.profiles import observed_blocks
from mssr_stats.mixture.views.regression_cautions import regression_cautions
from mssr_stats.mixture.views.shapes import shape_blocks, shape_words
from mssr_stats.report import Table

_MAX_SHOWN_COVARIANCES = 4
_MAX_SHOWN_PAIRS = 15
_CAPTIONS = {
    "probability": "Probabilities",
    "rate": "Rates",
    "threshold": "Thresholds between the inner levels (the outer ones are 1.5 and L - 0.5)",
    "dispersion": "Shared dispersions (the variance is rate + dispersion x rate^2; 0 is Poisson)",
}


def title(mixture: Mixture) -> str:
    """Return a heading that spells out the model."""
    k, regression = mixture.n_components, mixture.coordinates.basis is not None
    size = f"{k} component{'s' * (k > 1)}{' and noise' * mixture.has_noise}"
    kind = "Mixture of regressions" if regression else "Gaussian mixture"
    if (words := shape_words(mixture)) != "Gaussian":
        kind = f"Mixture of {words} {'regressions' if regression else 'components,'}"
    if all(isinstance(part, Regression) for part in mixture.parts):
        one = describe_family(mixture.family) if mixture.family.islower() else None
        names = [one] if one and len(mixture.parts) == 1 else [p.title for p in mixture.parts]
        kind = f"Mixture of {' and '.join(names).replace('poisson', 'Poisson')} regressions"
        variances = f" {mixture.family} ({describe_family(mixture.family)})" * (one is None)
        return f"{kind}{variances} with {size}"
    if [part.title for part in mixture.parts] == ["categorical"]:
        return f"Latent class model with {size}"
    if mixture.parts != (mixture.gaussian,):
        *others, last = (words if p is mixture.gaussian else p.title for p in mixture.parts)
        kind = f"Mixture of {', '.join(others)}{' and ' * bool(others)}{last} columns"
        if mixture.gaussian not in mixture.parts:
            return f"{kind} with {size}"
        kind += ","
    return f"{kind} {mixture.family} ({describe_family(mixture.family)}) with {size}"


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
    estimates, n_shares = _estimates(mixture, data), len(mixture.shares)
    shares = {
        "component": [*range(mixture.n_components), NOISE][:n_shares],
        "weight": mixture.shares,
        "size": mixture.wins,
    }
    columns = {name: rows["estimate"].to_numpy() for name, rows in _by_column(estimates).items()}
    del columns["weight"]
    floored = np.append(mixture.floored, False)[:n_shares]
    return pd.DataFrame(shares).join(pd.DataFrame(columns)).assign(floored=floored)


def _estimates(mixture: Mixture, data: ModelData) -> pd.DataFrame:
    return estimate_names(mixture, data).assign(estimate=own_values(mixture))


def _by_column(estimates: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Return the rows of each quantity that `components` shows, under its name there."""

    def name(parameter: str, variable: str, term: str) -> str:
        words = "_".join(word for word in (parameter, variable, term) if word)
        return f"{variable}~{term}" if parameter == "coefficient" else words

    shown = estimates[~estimates["parameter"].isin(["covariance", "mixing"])]
    return {name(*map(str, key)): rows for key, rows in shown.groupby(KEYS[1:], sort=False)}


def with_errors(frame: pd.DataFrame, errors: pd.DataFrame) -> pd.DataFrame:
    """Follow each estimate in `components`' table by its `_se`, `_low` and `_high`."""
    groups = {
        name: rows.set_index("component").reindex(frame["component"])
        for name, rows in _by_column(errors).items()
    }
    endings = {"": "estimate", "_se": "std_error", "_low": "conf_low", "_high": "conf_high"}
    columns = {}
    for name, values in frame.items():
        columns[name] = values.to_numpy()
        if name in groups:
            columns |= {f"{name}{end}": groups[name][of].to_numpy() for end, of in endings.items()}
    return pd.DataFrame(columns)


def component_name(component: int) -> str:
    """Return a component's number, or "noise"."""
    return "noise" if component == NOISE else str(component)


def quantity(parameter: str, variable: str, term: str) -> str:
    """Spell out what an estimate is, such as "mean of waiting"."""
    if parameter == "covariance":
        return f"variance of {term}" if term == variable else f"covariance of {variable}, {term}"
    patterns = {"weight": "weight", "coefficient": "{0} ~ {1}", "mixing": "log odds ~ {1}"}
    patterns["dof"] = "degrees of freedom"
    return patterns.get(parameter, parameter + " of {0}" + " = {1}" * bool(term)).format(
        variable, term
    )


def error_tables(errors: pd.DataFrame, level: float, observed: pd.DataFrame) -> list[Table]:
    """Return `Inference.table` in statsmodels' style, with a table for each component.

    Covariances between variables are shown up to four variables. The variables that have
    `observed` values are latent in `errors`.
    """
    ends = f"[{(1 - level) / 2:.4g}", f"{(1 + level) / 2:.4g}]"

    def styled(rows: pd.DataFrame, labels: Any, caption: str, tests: bool = False) -> Table:
        columns = {"coef" if tests else "estimate": rows["estimate"], "std err": rows["std_error"]}
        if tests:
            columns["z"] = rows["statistic"].round(3)
            columns["P>|z|"] = rows["p_value"].map("{:.3f}".format, na_action="ignore")
        columns |= dict(zip(ends, (rows["conf_low"], rows["conf_high"]), strict=True))
        return Table(pd.DataFrame(columns).set_axis(list(labels)), caption, _decimals(rows))

    kind, tables = errors["parameter"], []
    weights = errors[kind == "weight"]
    if len(weights) > 1:
        labels = [f"component {k}" if k != NOISE else "noise" for k in weights["component"]]
        tables.append(styled(weights, labels, "Weights"))
    few = errors.loc[kind.isin(["sd", "scale"]), "variable"].nunique() <= _MAX_SHOWN_COVARIANCES
    between = (kind == "covariance") & (errors["variable"] != errors["term"]) & few
    for k, own in errors[~kind.isin(["weight", "covariance", "mixing"]) | between].groupby(
        "component"
    ):
        regression = own["parameter"] == "coefficient"
        for name, rows in own[regression].groupby("variable", sort=False):
            tables.append(styled(rows, rows["term"], f"Component {k}: {name}", tests=True))
        rest = own[~regression]
        latent = rest["variable"].isin(observed["variable"]) & (rest["parameter"] != "threshold")
        keys = zip(latent, rest[KEYS[1:]].itertuples(index=False), strict=True)
        labels = ["latent " * hidden + quantity(*key) for hidden, key in keys]
        if len(seen := observed[observed["component"] == k]):
            parts = seen[["quantity", "variable", "level"]].fillna("").itertuples(index=False)
            tables.append(
                styled(seen, [quantity(*key) for key in parts], f"Component {k}: as observed")
            )
        if labels:
            caption = f"Component {k}" + ": residuals" * bool(
                regression.any() and "sd" in rest["parameter"].values
            )
            tables.append(styled(rest, labels, caption))
    for k, rows in errors[kind == "mixing"].groupby("component", sort=False):
        name = "noise" if k == NOISE else f"component {k}"
        caption = f"Mixing weights: log odds of {name} against component 0"
        tables.append(styled(rows, rows["term"], caption, tests=True))
    return tables


def _decimals(rows: pd.DataFrame) -> int | None:
    """Return the decimals that show two digits of each error; None where sizes are extreme."""
    smallest = rows["std_error"].where(rows["std_error"] > 0).min()
    if not 1e-6 < smallest < 1e6:
        return None
    return max(1 - int(np.floor(np.log10(smallest))), 3)


def blocks(mixture: Mixture, data: ModelData, errors: list[Any] | None = None) -> list[Any]:
    """Return the body of a summary: fit statistics, sizes, parameters and cautions.

    `errors`, the blocks of an `Inference`, take the place of the bare parameters.
    """
    fit = statistics(mixture).drop(columns=["family", "n_components", "n_iter", "converged"])
    fit["n"] = f"{mixture.n:,.10g}"
    labels = [*range(mixture.n_components), "noise"][: len(mixture.shares)]
    sizes = pd.DataFrame({"component": labels, "weight": mixture.shares, "size": mixture.wins})
    units = "rows" if data.table.groups is None else "groups"
    return [
        Table(fit, "Fit (smaller criteria are better)", decimals=2),
        Table(sizes, f"Components (size counts the {units} that each one wins)"),
        latent_notes(data.design, data.table),
        *(errors or parameter_tables(mixture, data)),
        _cautions(mixture) + regression_cautions(mixture, data) + data.design.notes,
    ]


def parameter_tables(
    mixture: Mixture, data: ModelData, columns: list[str] | None = None
) -> list[Any]:
    """Return a table for each kind of parameter, with a column for each component."""
    k, names = mixture.n_components, mixture.gaussian.own(data.design.response_names)

    columns = columns or [f"component {c}" for c in range(k)]

    def by_component(
        values: np.ndarray, rows: Any, caption: str, decimals: int | None = None
    ) -> Table:
        return Table(pd.DataFrame(values.reshape(k, -1).T, rows, columns), caption, decimals)

    tables: list[Table | None] = []
    if names and data.table.predictors is None:
        exact = all(data.table.recording(j).exact for j in mixture.gaussian.columns)
        caption = "Means" if exact else "Means, before rounding or censoring"
        tables.append(by_component(mixture.means, names, caption))
    elif names:
        terms = data.design.predictor_names
        pairs = pd.MultiIndex.from_product([terms, names], names=["term", "response"])
        tables.append(by_component(mixture.coefficients, pairs, "Coefficients"))
    if names:
        sds = mixture.gaussian.scales(mixture.estimates[0])
        caption = "Standard deviations" if np.isinf(mixture.dof) else "Scales"
        tables.append(by_component(sds, names, caption))
        tables.append(_correlation_table(mixture, names, sds, columns))
    if mixture.parts != (mixture.gaussian,) or "threshold" in mixture.estimates[0]:
        estimates = _estimates(mixture, data)
        others = estimates[
            ~estimates["variable"].isin(["", *names]) | (estimates["parameter"] == "threshold")
        ]
        for parameter, own in others.groupby("parameter", sort=False):
            if parameter == "probability":  # of two levels, the second says all
                levels = own.groupby(["component", "variable"])["term"]
                own = own[(levels.transform("size") != 2) | (levels.cumcount() == 1)]
            first = own[own["component"] == 0]
            rows = (first["variable"] + ": " + first["term"]).str.removesuffix(": ").tolist()
            values = own.sort_values("component", kind="stable")["estimate"].to_numpy()
            caption = _CAPTIONS.get(str(parameter), str(parameter).capitalize())
            tables.append(
                by_component(values, rows, caption, 3 if parameter == "probability" else None)
            )
    tables += observed_blocks(mixture, data, columns)
    return [*tables, _gate_table(mixture, data), *shape_blocks(mixture, names)]


def _correlation_table(
    mixture: Mixture, names: list[str], sds: np.ndarray, columns: list[str]
) -> Table | None:
    """Return each pair's correlation in each component, unless the family has none."""
    if len(names) < 2 or mixture.family.endswith("I") or mixture.n_factors == 0:
        return None
    correlations = mixture.parameters.covariances / sds[:, :, None] / sds[:, None, :]
    first, second = np.triu_indices(len(names), 1)
    values, caption = correlations[:, first, second].T, "Correlations"
    shown = np.sort(np.argsort(-np.abs(values).max(axis=1), kind="stable")[:_MAX_SHOWN_PAIRS])
    if len(shown) < len(values):
        caption += f" (the {len(shown)} strongest of {len(values):,} pairs)"
    pairs = [f"{names[first[at]]}, {names[second[at]]}" for at in shown]
    return Table(pd.DataFrame(values[shown], pairs, columns), caption, decimals=3)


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
            f"On the rounding floor: component {which}. Along some direction it is narrower than "
            "the recorded values can show, and its variance is held at a lower bound."
        )
    if (box := mixture.coordinates.noise) is not None:
        sentences.append(box.describe(mixture.shares[-1] * mixture.n))
    if not mixture.converged:
        sentences.append(f"EM stopped at {mixture.n_iter} iterations, before it converged.")
    return sentences


def augmented(
    frame: pd.DataFrame, mixture: Mixture, shares: np.ndarray, density: np.ndarray
) -> pd.DataFrame:
    """Return a copy of the table with each row's results; missing where there are none."""
    labels, unknown = mixture.labels(shares), np.isnan(shares[:, 0])
    names = [*map(str, range(mixture.n_components)), "noise"]
    added = {
        ".component": pd.arrays.IntegerArray(labels, unknown) if unknown.any() else labels,
        ".uncertainty": 1 - shares.max(axis=1),
        ".log_density": density,
        **{f".probability_{name}": share for name, share in zip(names, shares.T, strict=False)},
    }
    return frame.assign(**added)
