"""A Kriging predictor as plain arrays and text, and back."""

from dataclasses import asdict
from typing import Any

from mssr_stats.formula import Design
from mssr_stats.geostat.data.rasters import Rasters
from mssr_stats.geostat.data.space import Space
from mssr_stats.geostat.data.survey import Survey
from mssr_stats.geostat.predictor import Predictor
from mssr_stats.geostat.variography.families import known_models
from mssr_stats.geostat.variography.fits import VariogramFit, VariogramSelection
from mssr_stats.geostat.variography.variograms import Variogram

_SHARED = ("dim", "nugget", "anis", "angles", "latlon", "geo_scale")  # by the terms of a sum
_OWN = ("var", "len_scale", "rescale")


def predictor_state(predictor: Predictor) -> dict[str, Any]:
    """Return the rows, the model with the candidates that it beat, and the options."""
    survey, selection, rasters = predictor.survey, predictor.selection, predictor.survey.rasters
    assert survey.design is not None
    fits = selection.candidates if selection else [predictor.fit]
    return {
        "design": survey.design.to_state(),
        "space": asdict(survey.space),
        "rasters": rasters
        and {"paths": rasters.paths, "crs": rasters.crs and rasters.crs.to_wkt()},
        "variogram": _attributes(predictor.variogram, "max_pairs", "random_state", "n_jobs"),
        "model": _model_state(predictor.model),
        "fits": [fit and _fit_state(fit) for fit in fits],
        "chosen": [fit is predictor.fit for fit in fits].index(True),
        "selection": selection
        and _attributes(selection, "table", "criterion", "description", "call"),
        "options": [predictor.neighbors, predictor.radius, predictor.known],
    }


def predictor_arguments(state: dict[str, Any]) -> tuple[Any, ...]:
    """Return the arguments of `Predictor` that a state stands for."""
    space = Space(**state["space"])
    rasters = state["rasters"] and Rasters.of(**state["rasters"], latlon=space.latlon)
    survey = Survey.from_design(Design.from_state(state["design"]), space, rasters)
    variogram = Variogram(survey, **state["variogram"])
    fits = [fit and VariogramFit(**fit | {"model": _model(fit["model"])}) for fit in state["fits"]]
    if chosen := fits[state["chosen"]]:
        chosen.variogram = variogram
    selection = state["selection"] and VariogramSelection(
        variogram, fits=fits, **state["selection"]
    )
    return variogram, chosen or _model(state["model"]), selection, *state["options"]


def _attributes(thing: Any, *names: str) -> dict[str, Any]:
    return {name: getattr(thing, name) for name in names}


def _fit_state(fit: VariogramFit) -> dict[str, Any]:
    state = {name: value for name, value in vars(fit).items() if name != "variogram"}
    return state | {"model": _model_state(fit.model)}


def _model_state(model: Any) -> Any:
    """Return a model's parameters. A user's own class stays as it is: only a pickle holds code."""
    if type(model).__name__ in ("SumModel", "Nugget"):
        return {"terms": list(map(_model_state, model.models)), **_attributes(model, *_SHARED)}
    if type(model) not in known_models().values():
        return model
    return {"kind": type(model).__name__, **_attributes(model, *_SHARED, *_OWN, *model.opt_arg)}


def _model(state: Any) -> Any:
    import gstools

    if not isinstance(state, dict):
        return state
    arguments = {name: value for name, value in state.items() if name not in ("kind", "terms")}
    if "terms" not in state:
        return known_models()[state["kind"].lower()](**arguments)
    kind = gstools.SumModel if state["terms"] else gstools.Nugget
    return kind(*map(_model, state["terms"]), **arguments)
