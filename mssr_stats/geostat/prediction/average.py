"""The weighted average of several models' fields: at points, over areas, and left out."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from mssr_stats.geostat.data.reading import Targets
from mssr_stats.geostat.data.transforms import Transform
from mssr_stats.geostat.data.vectors import has_polygons, points_within
from mssr_stats.geostat.prediction.distribution import Component, Predictive, block_moments, pool
from mssr_stats.geostat.prediction.fields import GaussianField
from mssr_stats.runtime import progress

_POINTS_AT_A_TIME = 1 << 18


class FieldAverage:
    """Fields of one survey, whose weights sum to 1."""

    def __init__(self, fields: Sequence[GaussianField]) -> None:
        self.fields, self.survey = fields, fields[0].observed
        self.weights = [field.weight for field in fields]

    def predict(
        self, targets: Targets, variable: int, offsets: np.ndarray | None, nugget: bool
    ) -> Predictive:
        """Return the distribution at points, or that of the mean over blocks or polygons."""
        if offsets is not None or has_polygons(targets.geometry):
            return self._over_areas(targets, variable, offsets, nugget)
        results = np.full((len(self.fields), 3, len(targets.table)), np.nan)
        for rows, points, drift in self._supports(targets, variable, None):
            for field, out in zip(self.fields, results, strict=True):
                out[:, rows] = field.predict(points, drift[:, 0], variable, nugget, "Kriging")[2:]
        pairs = zip(self.fields, results, strict=True)
        return Predictive(
            [Component(field.weight, field.transforms[variable], *out) for field, out in pairs]
        )

    def _over_areas(
        self, targets: Targets, variable: int, offsets: np.ndarray | None, nugget: bool
    ) -> Predictive:
        """A mean of transformed values is taken as lognormal, with the right mean and variance."""
        results = np.full((len(self.fields), 2, len(targets.table)), np.nan)
        for rows, points, drift in self._supports(targets, variable, offsets):
            for field, out in zip(self.fields, results, strict=True):
                whole = field.predict(points, drift.mean(axis=1), variable, nugget=False)
                if whole.transform.power is None and whole.transform.limit == whole.transform.floor:
                    out[:, rows] = whole.moments()
                    continue
                singly = points.reshape(-1, 1, points.shape[2]), np.concatenate(drift)
                out[:, rows] = block_moments(
                    field.predict(*singly, variable, nugget), whole.variance
                )
        mean, variance = pool(self.weights, list(results))
        if self.fields[0].transforms[variable].floor != 0:
            return Predictive([Component(1.0, Transform(), mean, variance, variance)])
        spread = np.log1p(variance / np.maximum(mean, 1e-150) ** 2)
        centre = np.log(np.maximum(mean, 1e-150)) - spread / 2
        return Predictive(
            [Component(1.0, Transform(0.0, floor=0.0, limit=0.0), centre, spread, spread)]
        )

    def simulate(
        self, targets: Targets, variable: int, n_draws: int, nugget: bool, rng: np.random.Generator
    ) -> np.ndarray:
        """Return joint draws, (m, n_draws), each from a field that is drawn by its weight."""
        draws = np.full((len(targets.table), n_draws), np.nan)
        if not (parts := list(self._supports(targets, variable, None))):
            return draws
        owner = np.concatenate([np.repeat(rows, points.shape[1]) for rows, points, _ in parts])
        points, drift = (
            np.concatenate([part[j].reshape(-1, part[j].shape[2]) for part in parts])
            for j in (1, 2)
        )
        order = np.argsort(owner, kind="stable")
        owner, points, drift = owner[order], points[order], drift[order]
        chosen = np.zeros(n_draws, int)
        if len(self.fields) > 1:
            chosen = rng.choice(len(self.fields), n_draws, p=self.weights)
        rows, first, counts = np.unique(owner, return_index=True, return_counts=True)
        for at in np.unique(chosen):
            own = self.fields[at].simulate(
                points, drift, variable, int((chosen == at).sum()), nugget, rng
            )
            draws[np.ix_(rows, chosen == at)] = np.add.reduceat(own, first) / counts[:, None]
        return draws

    def validate(self, rows: np.ndarray, folds: np.ndarray | None = None) -> pd.DataFrame:
        """Predict `rows`, each without its site, or without its whole fold in `folds`."""
        survey, results = self.survey, np.empty((len(self.fields), 2, len(rows)))
        for fold in progress(pd.unique(folds[rows]), "Folds") if folds is not None else [None]:
            out = None if folds is None else folds == fold
            own = slice(None) if out is None else out[rows]
            for field, result in zip(self.fields, results, strict=True):
                result[:, own] = field.leave_out(rows[own], out)
        observed, columns = survey.values[rows], np.empty((3, len(rows)))
        for variable in np.unique(survey.variable[rows]):
            own = survey.variable[rows] == variable
            pairs = zip(self.fields, results[:, [0, 1, 1]][:, :, own], strict=True)
            found = Predictive([Component(f.weight, f.transforms[variable], *r) for f, r in pairs])
            sides = self.fields[0].survey.censored[rows][own]
            columns[:, own] = *found.moments(), found.normal_scores(observed[own], sides)
        mean, variance, z = columns
        residual = np.where(survey.censored[rows], np.nan, observed - mean)
        table = {
            "observed": observed,
            "mean": mean,
            "variance": variance,
            "residual": residual,
            "z": z,
        }
        return pd.DataFrame(table, survey.index[rows])

    def drift_at(self, table: pd.DataFrame, coordinates: np.ndarray, variable: int) -> np.ndarray:
        """Return the trend's terms for rows of a table that are moved to these coordinates."""
        survey, space = self.survey, self.survey.space
        table = table.assign(**dict(zip(space.columns, space.unwrap(coordinates).T, strict=True)))
        if survey.rasters is not None:
            table = survey.rasters.complete(table, space.names)
        return survey.drift_at(table, variable)

    def _supports(
        self, targets: Targets, variable: int, offsets: np.ndarray | None
    ) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Yield some targets' positions, their points (m, q, 3 or 5) and their drift (m, q, p).

        Coordinates vary within an area, and so do rasters within a polygon, whose points without
        a value are passed over. Other covariates are the area's means already.
        """
        space, design = self.survey.space, self.survey.designs[variable]
        table, is_polygon = targets.table, has_polygons(targets.geometry)
        if self.survey.rasters is not None and not is_polygon:
            table = self.survey.rasters.complete(table, space.names)
        table = table[[name for name in design.predictor_columns if name in table]]
        for rows, coordinates in self._areas(targets, offsets):
            m, q, width = coordinates.shape
            coordinates = coordinates.reshape(-1, width)
            drift = self.drift_at(table.iloc[np.repeat(rows, q)], coordinates, variable)
            if is_polygon and (known := np.isfinite(drift).all(axis=1)).any():
                coordinates, drift, q = coordinates[known], drift[known], int(known.sum())
            points = space.embed(coordinates, variable)
            yield rows, points.reshape(m, q, -1), drift.reshape(m, q, drift.shape[1])

    def _areas(
        self, targets: Targets, offsets: np.ndarray | None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        space, coordinates = self.survey.space, targets.coordinates
        usable = np.flatnonzero(np.isfinite(coordinates).all(axis=1) & ~targets.far)
        if not has_polygons(targets.geometry):
            step = max(_POINTS_AT_A_TIME // (1 if offsets is None else len(offsets)), 1)
            if len(usable) > step:  # in strips, so that each tile is solved about once
                usable = usable[np.argsort(coordinates[usable, 0], kind="stable")]
            for first in range(0, len(usable), step):
                rows = usable[first : first + step]
                yield (
                    rows,
                    coordinates[rows, None]
                    if offsets is None
                    else space.shift(coordinates[rows], offsets),
                )
            return
        if offsets is not None:
            raise ValueError("Polygons are blocks already. Leave out block.")
        for row in progress(usable, "Polygons"):
            inside = points_within(targets.geometry.iloc[row], space.latlon)
            others = np.broadcast_to(coordinates[row, 2:], (len(inside), coordinates.shape[1] - 2))
            yield np.array([row]), np.hstack([inside, others])[None]
