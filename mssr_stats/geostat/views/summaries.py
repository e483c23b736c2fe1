"""What the summary and the report of a Kriging predictor say."""

from typing import Any

import numpy as np
import pandas as pd

from mssr_stats.geostat.data.vectors import geometry_of, has_polygons
from mssr_stats.geostat.models import is_isotropic
from mssr_stats.geostat.predictor import Predictor
from mssr_stats.geostat.variography.fits import METHODS
from mssr_stats.geostat.variography.parameters import parameter_table, range_note
from mssr_stats.geostat.views import maps
from mssr_stats.geostat.views.checks import VALIDATED_ROWS, Checks, of_response
from mssr_stats.report import Picture, Section, Summary, Table
from mssr_stats.selection import Selection

_LISTED_POLYGONS = 100
_SKEWED = 1.0
_OUTLYING = 5.0  # standard errors


def title(kriging: Predictor) -> str:
    """Name the kind of Kriging and the response."""
    survey = kriging.survey
    kind = "Ordinary" if len(survey.terms) == len(survey.responses) else "Universal"
    kind = kind if kriging.settings.known is None else "Simple"
    how = "co-" if survey.responses[1:] else "space-time " if survey.space.time else ""
    return f"{kind} {how}Kriging of {survey.response}"


def summary(kriging: Predictor, checks: Checks, trends: Selection[str] | None) -> Summary:
    """Return the data used, the models, the trend and the validation."""
    return Summary(
        title(kriging), _data(kriging), *_model(kriging, trends), *_scores(kriging, checks)
    )


def sections(
    kriging: Predictor,
    at: Any,
    checks: Checks,
    trends: Selection[str] | None,
    extras: dict[str, Any],
) -> list[Section]:
    """Return the sections of the report. `extras` names a response's further maps."""
    survey, selection = kriging.survey, kriging.selection
    pictures: list[Any] = _distrust(kriging, checks)
    for response in survey.responses[: 1 if hasattr(at, "data_vars") else None]:
        mapped = maps.surface(kriging, at, response, **extras.get(response, {}))
        caption = (
            "The prediction and its standard error, on the formula's scale. Dots are the data."
        )
        if mapped.table is None:
            caption = "The data. A map needs the trend's covariates at the places to predict."
        elif beyond := np.mean(
            mapped.table["mean"] > mapped.survey.values.max() + 1e-6 * np.ptp(mapped.survey.values)
        ):
            caption += f" {beyond:.1%} of the map lies above every measurement, by extrapolation."
        pictures.append(Picture(maps.plot_maps(mapped), caption))
        further = list(mapped.extras())
        for first in range(0, len(further), 2):
            pictures.append(Picture(maps.plot_maps(mapped, further[first : first + 2])))
        if has_polygons(geometry_of(at)):
            pictures.append(_polygon_table(at, mapped.table))
    curves = [Picture(maps.plot_models(kriging), "The model of greatest weight is bold.")]
    if not is_isotropic(_leading(kriging)) and not (survey.space.time or survey.responses[1:]):
        curves.append(Picture(maps.plot_models(kriging, by_direction=True), "By direction."))
    result = [
        Section("Map", *pictures),
        Section("Data", _data(kriging)),
        Section("Model", *_model(kriging, trends), *curves, kriging.variogram.describe()),
        Section(
            "Validation", *_scores(kriging, checks), Picture(maps.plot_validation(checks.hardest()))
        ),
    ]
    for heading, chosen in {"Trends": trends, "Candidates": selection}.items():
        if chosen is not None:
            method = [line for line in chosen.description if line not in survey.describe()]
            winners = Table(chosen.winners, "Each criterion's winner (smaller is better)")
            result.append(Section(heading, method, winners, chosen.table))
    return result


def _polygon_table(polygons: Any, found: pd.DataFrame) -> Table:
    """Return the polygons' means, under their first column of text if they have one."""
    names = pd.DataFrame(polygons).select_dtypes(["object", "string", "category"]).iloc[:, :1]
    table = names.assign(
        **{"mean": found["mean"].array, "standard error": found["variance"].array ** 0.5}
    )
    cut = f", for the first {_LISTED_POLYGONS}" * (len(table) > _LISTED_POLYGONS)
    return Table(
        table.head(_LISTED_POLYGONS).rename_axis("polygon"), f"Means over the polygons{cut}"
    )


def _leading(kriging: Predictor) -> Any:
    return kriging.fits[0][1].model if kriging.fits else kriging.model


def _data(kriging: Predictor) -> list[str]:
    survey, solver, radius = kriging.survey, kriging.field.solver, kriging.settings.radius
    count = solver.neighborhood.limit(len(survey.sites))
    unit = "measurements" if survey.space.time or survey.responses[1:] else "sites"
    sites = f"the nearest {count} of" if count else "all"
    how = " for each response" * bool(count and survey.responses[1:])
    how += "" if radius is None else f", as far as {radius:g} away"
    how += ": near ones singly, and distant ones as the means of clusters" * (
        solver.kind == "tiles"
    )
    lines = [*survey.describe(), f"Each prediction uses {sites} {len(survey.sites):,} {unit}{how}."]
    if zeros := np.count_nonzero(kriging.field.survey.censored - survey.censored):
        lines.append(f"{zeros:,} zero(s) are modelled as lying below the smallest amount measured.")
    return lines


def _model(kriging: Predictor, trends: Selection[str] | None) -> list[Any]:
    model, selection, scale = _leading(kriging), kriging.selection, kriging.field.survey
    heading, notes, averaged = f"Model: {model.name}, as given.", range_note(model), None
    if kriging.fits:
        fit = kriging.fits[0][1]
        subject = f", for {scale.response}" * fit.is_transformed
        heading = f"Model: {fit.label}{subject}, fitted by {METHODS[fit.method]}."
        notes += fit.notes
        if fit.is_transformed:
            notes.append(f"Predictions are transformed back to {kriging.survey.response}.")
        notes.append(
            f"Prediction variances are multiplied by {kriging.allowance:.3f}, to allow for the "
            "error in these estimates."
        )
    if selection is not None:
        wins = [name for name in selection.winners.index if selection.best(name) is fit]
        if len(selection.table) > 1:
            heading += f" It is the best of {len(selection.table)} candidates by {', '.join(wins)}."
        notes += [line for line in selection.description if "Vecchia" in line]
    if len(kriging.fits) > 1:
        rows = [
            (each.label, each.variogram.survey.response, weight) for weight, each in kriging.fits
        ]
        averaged = Table(
            pd.DataFrame(rows, columns=["model", "scale", "weight"]), "Predictions average these", 2
        )
    if kriging.added_nugget:
        share = kriging.added_nugget / kriging.field.covariance.scales[0] ** 2
        notes.append(
            f"The system was ill-conditioned, so a nugget of {kriging.added_nugget:.3g} "
            f"({share:.1g} of the sill) was added."
        )
    trend = (
        "Trend, by generalised least squares"
        if kriging.settings.known is None
        else "Trend, as given"
    )
    if trends is not None:
        trend += f" (the best of {len(trends.table)} by {trends.criterion})"
    return [
        heading,
        parameter_table(model, scale.responses),
        notes,
        averaged,
        Table(kriging.trend(), trend),
    ]


def _distrust(kriging: Predictor, checks: Checks) -> list[str]:
    first = kriging.survey.responses[0]
    ours, plain = (
        (of_response(t, first)["residual"] ** 2).mean() for t in (checks.hardest(), checks.plain)
    )
    return [
        f"The map of {first} predicts little or no better than the plain mean: do not trust its "
        "pattern."
    ] * bool(ours > 0.93 * plain)


def _scores(kriging: Predictor, checks: Checks) -> list[Any]:
    survey, scores = kriging.survey, checks.scores(list(kriging.survey.responses))
    sample = ", on a sample of rows" * (len(survey.values) > VALIDATED_ROWS)
    caption, notes = f"Validation{sample} (honest variances give a mean z^2 near 1)", []
    if checks.groups is not None:
        notes.append(
            f"A typical place on the map lies {survey.length(checks.groups.distance)} from the "
            "nearest site. Leaving out one site flatters the map, so judge it by whole "
            f"{checks.groups.name}."
        )
    first = survey.responses[0]
    notes += _distrust(kriging, checks)
    outlying = checks.singly["z"].abs()[lambda z: z > _OUTLYING].sort_values(ascending=False)
    if len(outlying):
        notes.append(
            f"{len(outlying):,} row(s) lie over {_OUTLYING:g} standard errors from their "
            f"prediction, the furthest at index {', '.join(map(str, outlying.index[:5]))}. Check "
            "them for mistakes."
        )
    observed = of_response(checks.singly, first)["observed"]
    is_raw = kriging.field.survey.responses[0] == first and "(" not in first
    if (
        is_raw
        and observed.min() >= 0
        and observed.skew() > _SKEWED
        and "transform" not in getattr(kriging.selection, "keys", ())
    ):
        notes.append(
            f"{first} is skewed, so its error bars are too narrow where it is high and too wide "
            "where it is low. Model its logarithm, or leave the model and transform to be selected."
        )
    return [Table(scores, caption), notes]
