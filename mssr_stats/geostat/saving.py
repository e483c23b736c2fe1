"""A Kriging predictor as plain arrays and text, and back."""

from dataclasses import asdict
from typing import Any

from mssr_stats.formula import Design
from mssr_stats.geostat.data.rasters import Rasters
from mssr_stats.geostat.data.space import Space
from mssr_stats.geostat.data.survey import Survey
from mssr_stats.geostat.models import COMPOSITE
from mssr_stats.geostat.predictor import Predictor, Settings
from mssr_stats.geostat.variography.fits import VariogramFit, VariogramSelection
from mssr_stats.geostat.variography.library import known_models
from mssr_stats.geostat.variography.variograms import Variogram
from mssr_stats.selection import Selection

_SHARED = ("dim", "nugget", "anis", "angles", "latlon", "geo_scale")  # by the terms of a sum
_OWN = ("var", "len_scale", "rescale")


def predictor_state(predictor: Predictor) -> dict[str, Any]:
    """Return the rows, the model or the candidates, and the settings."""
    survey, selection, rasters = predictor.survey, predictor.selection, predictor.survey.rasters
    fits = selection.candidates if selection else [predictor.fit]
    return {
        "designs": [design.to_state() for design in survey.designs],
        "survey": _attributes(survey, "formula", "censored", "errors", "codes", "notes"),
        "space": asdict(survey.space),
        "rasters": rasters
        and {"paths": rasters.paths, "crs": rasters.crs and rasters.crs.to_wkt()},
        "variogram": _attributes(predictor.variogram, "max_pairs", "random_state", "n_jobs"),
        "model": _model_state(predictor.model),
        "fits": [fit and _fit_state(fit) for fit in fits],
        "selection": selection
        and _attributes(selection, "table", "criterion", "description", "call"),
        "settings": asdict(predictor.settings),
    }


def predictor_arguments(state: dict[str, Any]) -> tuple[Variogram, Any, Settings]:
    """Return the arguments of `Predictor` that a state stands for."""
    space, designs = Space(**state["space"]), [Design.from_state(each) for each in state["designs"]]
    rasters = state["rasters"] and Rasters.of(**state["rasters"], latlon=space.latlon)
    survey = Survey.from_designs(designs, space, rasters=rasters, **state["survey"])
    variogram = Variogram(survey, **state["variogram"])
    fits = [fit and VariogramFit(**fit | {"model": _model(fit["model"])}) for fit in state["fits"]]
    source: Any = fits[0]
    if state["selection"]:
        source = VariogramSelection(variogram, fits=fits, **state["selection"])
    elif source:
        source.variogram = variogram.on_scale(source.powers)
    return variogram, source or _model(state["model"]), Settings(**state["settings"])


def trends_state(selection: Selection[str] | None) -> dict[str, Any] | None:
    """Return the state of a selection among formulas."""
    if selection is None:
        return None
    state = _attributes(selection, "table", "keys", "criteria", "criterion", "title", "description")
    return state | {"models": [selection._model(at) for at in range(len(selection.table))]}


def trends(state: dict[str, Any] | None) -> Selection[str] | None:
    """Return the selection that `trends_state` was given."""
    return None if state is None else Selection(**state, errors=["CV"])


def _attributes(thing: Any, *names: str) -> dict[str, Any]:
    return {name: getattr(thing, name) for name in names}


def _fit_state(fit: VariogramFit) -> dict[str, Any]:
    state = {name: value for name, value in vars(fit).items() if name != "variogram"}
    return state | {"model": _model_state(fit.model)}


def _model_state(model: Any) -> Any:
    """Return a model's parameters. A user's own class stays as it is: only a pickle holds code."""
    if isinstance(model, list | tuple):
        return list(map(_model_state, model))
    if isinstance(model, COMPOSITE):
        return {"composite": model.name, **{k: _model_state(v) for k, v in vars(model).items()}}
    if type(model).__name__ in ("SumModel", "Nugget"):
        return {"terms": list(map(_model_state, model.models)), **_attributes(model, *_SHARED)}
    if type(model) not in known_models().values():
        return model
    return {"kind": type(model).__name__, **_attributes(model, *_SHARED, *_OWN, *model.opt_arg)}


def _model(state: Any) -> Any:
    import gstools

    if not isinstance(state, dict):
        return list(map(_model, state)) if isinstance(state, list) else state
    if "composite" in state:
        kind = {each.name: each for each in COMPOSITE}[state["composite"]]
        return kind(**{name: _model(value) for name, value in state.items() if name != "composite"})
    arguments = {name: value for name, value in state.items() if name not in ("kind", "terms")}
    if "terms" not in state:
        return known_models()[state["kind"].lower()](**arguments)
    kind = gstools.SumModel if state["terms"] else gstools.Nugget
    return kind(*map(_model, state["terms"]), **arguments)
