"""What the summary and the report of a Kriging predictor say."""

from typing import Any

import numpy as np
import pandas as pd

from mssr_stats.geostat.prediction.validation import validation_scores
from mssr_stats.geostat.predictor import Predictor
from mssr_stats.geostat.variography.fits import METHODS
from mssr_stats.geostat.variography.parameters import parameter_table, range_note
from mssr_stats.geostat.views import maps
from mssr_stats.report import Picture, Section, Summary, Table

_VALIDATED_ROWS = 5000
_SKEWED = 1.0
_OUTLYING = 5.0  # standard errors


def title(kriging: Predictor) -> str:
    """Name the kind of Kriging and the response."""
    survey = kriging.survey
    kind = "Ordinary Kriging" if len(survey.terms) == 1 else "Universal Kriging"
    return f"{kind if kriging.known is None else 'Simple Kriging'} of {survey.response}"


def validation(kriging: Predictor) -> pd.DataFrame:
    """Return leave-one-out results: of every row, or of a random few thousand."""
    rows = np.arange(len(kriging.survey.values))
    if len(rows) > _VALIDATED_ROWS:
        rows = np.sort(np.random.default_rng(0).choice(rows, _VALIDATED_ROWS, replace=False))
    return kriging.leave_one_out(rows)


def surface(kriging: Predictor, at: Any, required: bool = False) -> maps.Surface | None:
    """Return the map to draw; None if the trend's covariates are known only at the data."""
    survey = kriging.survey
    if at is None:
        if survey.unmapped_covariates() and not required:
            return None
        at = kriging.predict_grid()
    if hasattr(at, "data_vars"):
        names = list(at["mean"].dims[::-1])
        table = at[["mean", "variance"]].to_dataframe().reset_index()
        same = names == list(survey.space.names) and at.encoding.get("in_data_crs", True)
        return maps.Surface(names, table[names].to_numpy(), table, same)
    coordinates = survey.space.unwrap(survey.targets(at)[1])
    return maps.Surface(list(survey.space.names), coordinates, kriging.predict(at), True)


def summary(kriging: Predictor) -> Summary:
    """Return the data used, the model, the trend and the leave-one-out scores."""
    scores = _scores(kriging, validation(kriging))
    return Summary(title(kriging), _data(kriging), *_model(kriging), *scores)


def sections(kriging: Predictor, at: Any) -> list[Section]:
    """Return the sections of the report."""
    survey, selection = kriging.survey, kriging.selection
    mapped, table = surface(kriging, at), validation(kriging)
    caption = "The prediction and its standard error, on the formula's scale. Dots are the data."
    if mapped is None:
        caption = "The data. A map needs the trend's covariates at the places to predict."
    variogram, model = kriging.variogram, kriging.model
    pictures = [Picture(variogram.plot(selection or model), "The model in use is bold.")]
    if not model.is_isotropic:
        pictures.append(Picture(variogram.by_direction().plot(model), "By direction."))
    result = [
        Section("Map", Picture(maps.plot_maps(survey, mapped), caption)),
        Section("Data", _data(kriging)),
        Section("Model", *_model(kriging), *pictures, variogram.describe()),
        Section("Validation", *_scores(kriging, table), Picture(maps.plot_validation(table))),
    ]
    if selection is not None:
        method = [line for line in selection.description if line not in survey.describe()]
        winners = Table(selection.winners, "Each criterion's winner (smaller is better)")
        result.append(Section("Candidates", method, winners, selection.table))
    return result


def _data(kriging: Predictor) -> list[str]:
    count, survey = kriging.solver.neighbors, kriging.survey
    sites = f"the nearest {count} of" if count else "all"
    within = "" if kriging.radius is None else f", as far as {kriging.radius:g} away"
    used = f"Each prediction uses {sites} {len(survey.sites):,} sites{within}."
    return [*survey.describe(), used]


def _model(kriging: Predictor) -> list[Any]:
    model, fit, selection = kriging.model, kriging.fit, kriging.selection
    heading, notes = f"Model: {model.name}, as given.", range_note(model)
    if fit is not None:
        heading, notes = f"Model: {fit.label}, fitted by {METHODS[fit.method]}.", notes + fit.notes
        notes.append(
            f"Prediction variances are multiplied by {kriging.allowance:.3f}, to allow for the "
            "error in these estimates."
        )
    if selection is not None:
        wins = [name for name in selection.winners.index if selection.best(name) is fit]
        if len(selection.table) > 1:
            heading += f" It is the best of {len(selection.table)} candidates by {', '.join(wins)}."
        notes += [line for line in selection.description if "Vecchia" in line]
    if kriging.added_nugget:
        notes.append(
            f"The system was ill-conditioned, so a nugget of {kriging.added_nugget:.3g} "
            f"({kriging.added_nugget / model.sill:.1g} of the sill) was added."
        )
    trend = "Trend, by generalised least squares" if kriging.known is None else "Trend, as given"
    return [heading, parameter_table(model), notes, Table(kriging.trend(), trend)]


def _scores(kriging: Predictor, table: pd.DataFrame) -> list[Any]:
    sample = ", on a random sample of rows" * (len(table) < len(kriging.survey.values))
    caption = f"Leave-one-out validation{sample} (honest variances give a mean z^2 near 1)"
    outlying = table["z"].abs()[lambda z: z > _OUTLYING].sort_values(ascending=False)
    note = (
        f"{len(outlying):,} row(s) lie over {_OUTLYING:g} standard errors from their prediction, "
        f"the furthest at index {', '.join(map(str, outlying.index[:5]))}. Check them for mistakes."
    )
    notes = [note] * bool(len(outlying))
    survey, observed = kriging.survey, table["observed"]
    if "(" not in survey.response and observed.min() > 0 and observed.skew() > _SKEWED:
        notes.append(
            f"{survey.response} is skewed, so its error bars are too narrow where it is high and "
            "too wide where it is low. Model its logarithm, and predict with original_scale=True "
            "(--original-scale)."
        )
    return [Table(validation_scores(table), caption), notes]
