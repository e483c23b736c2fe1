"""A mixture or classifier in a pickle of version 0.1.0, as a state of format 1.

The functions read the attributes of stand-ins for that version's objects.
"""

from typing import Any

import numpy as np

from mssr_stats.storage.formulas_0_1 import FORMULA_CLASSES, design_state

_SHARED = (
    *("n_components", "formula", "weights", "weight_type", "missing", "prior", "resolution"),
    *("icomp_scale", "n_init", "tol", "max_iter", "random_state", "n_jobs"),
)
MODELS = {
    "MixtureModel": (*_SHARED, "family", "noise", "mixing", "init"),
    "MixtureClassifier": (*_SHARED, "families", "criterion", "method", "class_prior", "unlabelled"),
}
"""The parameters of each class of model."""

_BY_MODULE = {
    "classes.candidates": "Candidates",
    "classes.labels": "Labelled",
    "classes.rule": "Rule",
    "classes.select": "DiscriminantSelection _details _model",
    "data": "ModelData",
    "engine.fits": "Parameters",
    "fitting.coordinates": "Basis Coordinates NoiseBox",
    "fitting.fitted": "Mixture",
    "fitting.problem": "Table",
    "options": "Options",
}
CLASSES = {
    *FORMULA_CLASSES,
    *(
        (f"mssr_stats.mixture.{m}", name)
        for m, names in _BY_MODULE.items()
        for name in names.split()
    ),
    ("functools", "partial"),  # a classifier's selection held one, which is not needed again
}
"""What such a pickle names of that version's own, and so is read by stand-ins."""

FITTED_MARK = b"mssr_stats.mixture.fitting."
"""The package that every fitted model of that version names, and that no later version has."""

_UNCHANGED = (
    *("family", "n", "n_params", "loglik", "entropy", "complexity"),
    *("n_iter", "converged", "status", "gate"),
)
_OBJECTS = ("mixture_", "data_", "options_", "rule_", "sample_", "selection_")


def model_state(kind: str, old: Any) -> dict[str, Any]:
    """Return the state, rows included, of an old `MixtureModel` or `MixtureClassifier`."""
    held, names = vars(old), MODELS[kind]
    state = {
        "parameters": {name: held[name] for name in names},
        "attributes": {name: held[name] for name in held if name not in (*names, *_OBJECTS)},
    }
    if "data_" not in held:
        return state
    fit = {"mixture": _mixture(old.mixture_)} if "mixture_" in held else _classifier(old)
    return state | {"options": _options(old), "data": _data(old.data_), "fit": fit}


def _options(old: Any) -> dict[str, Any]:
    options = vars(old.options_) | old.data_.settings | {"random_state": old.options_.seed}
    return {k: value for k, value in options.items() if k not in ("seed", "formula", "weights")}


def _data(old: Any) -> dict[str, Any]:
    return {
        "design": design_state(old.design),
        "table": vars(old.table),
        "rows": old.design.rows,
        "index": old.design.index,
        "n": float(old.table.weights.sum()),
        "survey": old.settings["weight_type"] == "survey",
        "keeps_gaps": old.settings["missing"] == "em",
    }


def _classifier(old: Any) -> dict[str, Any]:
    state = {"rule": _rule(old.rule_), "classes": old.sample_.classes, "codes": old.sample_.codes}
    if selection := vars(old).get("selection_"):
        rules = [_rule(rule) for rule in selection.candidates.rules]
        state["selection"] = {
            "criterion": selection.criterion,
            "call": selection.call,
            "candidates": vars(selection.candidates) | {"rules": rules},
        }
    return state


def _rule(old: Any) -> Any:
    return old if isinstance(old, str) else vars(old) | {"mixture": _mixture(old.mixture)}


def _mixture(old: Any) -> dict[str, Any]:
    """A mixture of that version has one part, the Gaussian one."""
    fitted, space = old.parameters, old.coordinates
    k, q, d = fitted.coefficients.shape
    n_shares = k + (space.noise is not None)
    coordinates = {name: getattr(space, name) for name in ("centre", "spread", "floor")}
    coordinates |= {"basis": _fields(space.basis), "noise": _fields(space.noise)}
    part = {"columns": np.arange(d), "coordinates": coordinates}
    estimates = {
        "family": np.full(k, old.family),
        "coefficients": fitted.coefficients,
        "axes": fitted.axes,
        "variances": fitted.variances,
        "unit": np.tile(fitted.unit, (k, 1)),
        "floored": old.floored,
        "grams": np.zeros((k, q, q)),
    }
    return {name: getattr(old, name) for name in _UNCHANGED} | {
        "parts": [{"kind": "", "state": part}],
        "estimates": [estimates],
        "shares": fitted.weights[:n_shares],
        "wins": old.wins[:n_shares],
        "gate_basis": _fields(space.gate_basis),
    }


def _fields(old: Any) -> dict[str, Any] | None:
    return None if old is None else vars(old)
