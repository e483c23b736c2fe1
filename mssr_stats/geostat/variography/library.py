"""From the names, classes and objects in `models=` to the families that are fitted."""

import warnings
from typing import Any

import numpy as np

from mssr_stats.geostat.data.space import Space
from mssr_stats.geostat.variography.families import VariogramFamily
from mssr_stats.geostat.variography.joint_families import KINDS, CoregionalFamily, SpaceTimeFamily

DEFAULT_MODELS = ("Spherical", "Exponential", "Gaussian", "Matern", "Stable", "Nugget")
NESTED = "Exponential + Exponential"  # which `ms.kriging` adds to them
_WITH_TIME = ("Exponential",)
_SEVERAL_RESPONSES = ("Exponential", "Spherical", NESTED)
_ABBREVIATIONS = {"sph": "spherical", "exp": "exponential", "gau": "gaussian", "mat": "matern"}
_ABBREVIATIONS |= {"matérn": "matern", "nug": "nugget"}


def default_models(space: Space, nested: bool) -> tuple[str, ...]:
    """Return the candidates for these sites."""
    if space.time or space.n_variables > 1:
        return _WITH_TIME if space.time else _SEVERAL_RESPONSES
    return (*DEFAULT_MODELS, NESTED) if nested else DEFAULT_MODELS


def families(models: Any, space: Space, size: float = 1.0) -> list[VariogramFamily]:
    """Return the families of names, GSTools classes, and objects (whose shapes are then held)."""
    if not isinstance(models, list | tuple | set | np.ndarray):
        models = [models]
    listed = sorted(models, key=str) if isinstance(models, set) else models
    found = {family.name: family for model in listed for family in _families(model, space, size)}
    if not found:
        raise ValueError(f"models is empty. Name at least one, such as {DEFAULT_MODELS}.")
    return list(found.values())


def _families(model: Any, space: Space, size: float) -> list[VariogramFamily]:
    kinds: tuple[str, ...] = KINDS
    if isinstance(model, str):
        first, _, rest = model.strip().partition(" ")
        if (kind := first.lower().replace("_", "-").replace("tsum", "t-sum")) in KINDS:
            if not space.time:
                raise ValueError(f"A {kind} model is for space and time. Name the dates in time=.")
            kinds, model = (kind,), rest or _WITH_TIME[0]
    own: dict[str, Any] = _fields(model, space.dim) | {"size": size}
    if not space.time and space.n_variables == 1:
        return [VariogramFamily(**own)]
    if own["templates"][0].var == 0 or own["len_low"] or (space.time and own["templates"][1:]):
        raise ValueError(f"{own['name']} cannot be fitted with time= or with several responses.")
    if space.n_variables > 1:
        return [CoregionalFamily(**own, n_variables=space.n_variables)]
    named: list[dict[str, Any]] = [
        own | {"name": f"{kind} {own['name']}", "kind": kind} for kind in kinds
    ]
    return [SpaceTimeFamily(**each, time_scale=space.time_scale) for each in named]


def _fields(model: Any, dim: int) -> dict[str, Any]:
    """Return a family's name, templates, shapes and len_low. A sum has a template for each term."""
    import gstools

    terms = [model]
    if isinstance(model, str):
        terms = [_class_named(name.strip()) for name in model.split("+")]
    elif isinstance(model, gstools.SumModel):
        terms = model.models or [gstools.Nugget]
    terms = [term for term in terms if term is not gstools.Nugget]  # every candidate has a nugget
    if not terms:
        return {"name": "Nugget", "templates": (gstools.Nugget(dim=dim, nugget=1.0),), "len_low": 0}
    names, templates, shapes, len_low = [], [], [], 0.0
    for at, term in enumerate(terms):
        kind = term if isinstance(term, type) else type(term)
        if not issubclass(kind, gstools.CovModel) or kind in (gstools.CovModel, gstools.SumModel):
            raise ValueError(
                f"models takes names, or GSTools model classes or objects, not {term!r}."
            )
        held = {} if term is kind else {name: getattr(term, name) for name in term.opt_arg}
        with warnings.catch_warnings(action="ignore"):  # the dimension is checked next
            template = kind(dim=dim, **held)
        if not template.check_dim(dim):
            raise ValueError(
                f"{template.name} is not a valid model in {dim} dimensions. Leave it out."
            )
        shape = ", ".join(f"{name}={value:g}" for name, value in held.items())
        names.append(template.name + f"({shape})" * bool(held))
        templates.append(template)
        shapes += [
            (at, name) for name in template.opt_arg if not held and getattr(template, name) > 0
        ]
        len_low += held.get("len_low", 0)
    if len_low and len(terms) > 1:
        raise ValueError("A model with len_low cannot be fitted in a sum. Set it to 0.")
    return {
        "name": " + ".join(names),
        "templates": tuple(templates),
        "shapes": tuple(shapes),
        "len_low": len_low,
    }


def known_models() -> dict[str, type]:
    """Return GSTools' model classes, by their names in lower case."""
    import gstools

    return {
        key.lower(): kind
        for key, kind in vars(gstools.covmodel).items()
        if isinstance(kind, type) and kind not in (gstools.CovModel, gstools.SumModel)
    }


def _class_named(name: str) -> type:
    known = known_models()
    key = _ABBREVIATIONS.get(name.lower(), name.lower())
    if key not in known:
        choices = ", ".join(sorted(kind.__name__ for kind in known.values()))
        raise ValueError(f"There is no variogram model {name!r}. Choose from: {choices}.")
    return known[key]
