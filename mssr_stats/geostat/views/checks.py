"""The validation that summaries show: by site, and at the distances at which the map predicts."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from mssr_stats.geostat.prediction.average import FieldAverage
from mssr_stats.geostat.prediction.validation import (
    GROUP_FOLDS,
    Groups,
    deal,
    natural_groups,
    validation_scores,
)
from mssr_stats.geostat.predictor import Predictor

VALIDATED_ROWS = 5000
_RUN = 20  # neighbouring rows that a sample takes together, since they share their tiles


@dataclass
class Checks:
    """Results of `cross_validate`, for every row or a few thousand.

    Attributes:
        singly: Each site left out.
        grouped: Whole `groups` left out, if the sites come in groups.
        plain: The same rows as in the hardest of these, predicted by the mean of the others.
    """

    singly: pd.DataFrame
    groups: Groups | None
    grouped: pd.DataFrame | None
    plain: pd.DataFrame

    def hardest(self) -> pd.DataFrame:
        """Return the validation that is most like the map."""
        return self.singly if self.grouped is None else self.grouped

    def scores(self, responses: list[str]) -> pd.DataFrame:
        """Return a row for each way of predicting, and for each response if there are several."""
        tables = {"Kriging, leaving out one site": self.singly}
        if self.groups is not None:
            tables[f"Kriging, leaving out whole {self.groups.name}"] = self.grouped
        tables["The plain mean"] = self.plain
        rows = {
            (response, way): validation_scores(of_response(table, response)).iloc[0]
            for response in responses
            for way, table in tables.items()
        }
        scores = pd.DataFrame(rows).T.rename_axis(["response", "predictor"]).astype({"rows": int})
        return scores if len(responses) > 1 else scores.droplevel("response")


def of_response(table: pd.DataFrame, response: str | None) -> pd.DataFrame:
    """Return the rows of a validation that belong to one response; by default the first."""
    if table.index.names[0] != "response" or table.index.nlevels != 2:
        return table
    names = table.index.get_level_values(0)
    return table[names == (response or names[0])].droplevel(0)


def check(kriging: Predictor) -> Checks:
    """Validate a predictor."""
    survey, groups = kriging.survey, natural_groups(kriging.survey)
    rows = _sample(np.argsort(survey.sites.of_row, kind="stable"))
    singly, grouped, folds = kriging.leave_one_out(rows), None, survey.sites.of_row
    if groups is not None:
        folds = deal(groups.labels, GROUP_FOLDS, 0)
        enough = np.cumsum(np.bincount(folds)) - np.bincount(folds) < VALIDATED_ROWS
        rows = np.flatnonzero(enough[folds])
        rows = _sample(rows[np.argsort(survey.sites.of_row[rows], kind="stable")])
        quick = [
            replace(f, neighborhood=replace(f.neighborhood, quick=True))
            for f in kriging.average.fields
        ]
        for field, given in zip(quick, kriging.average.fields, strict=True):
            field.stand_ins = given.stand_ins
        grouped = FieldAverage(quick).validate(rows, folds)

    values = pd.Series(survey.values)
    whole, own = values.groupby(survey.variable), values.groupby([survey.variable, folds])
    others = (whole.transform("sum") - own.transform("sum")) / (
        whole.transform("size") - own.transform("size")
    )
    residual = np.where(survey.censored, np.nan, values - others)[rows]
    plain = pd.DataFrame(
        {"observed": survey.values[rows], "residual": residual, "z": np.nan}, survey.index[rows]
    )
    return Checks(singly, groups, grouped, plain)


def _sample(rows: np.ndarray) -> np.ndarray:
    """Return, in their own order, at most `VALIDATED_ROWS` of rows that are sorted by place."""
    if len(rows) > VALIDATED_ROWS:
        runs = np.random.default_rng(0).choice(
            len(rows) // _RUN, VALIDATED_ROWS // _RUN, replace=False
        )
        rows = rows[(runs[:, None] * _RUN + np.arange(_RUN)).ravel()]
    return np.sort(rows)
