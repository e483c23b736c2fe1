"""Cross-validation: leave-one-out, folds and spatial blocks."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from mssr_stats.geostat.data.sites import Sites, search_tree
from mssr_stats.geostat.data.space import positive, snap
from mssr_stats.geostat.data.survey import Survey
from mssr_stats.geostat.prediction.solver import KrigingSolver

if TYPE_CHECKING:
    from gstools import CovModel

_GLOBAL_SITES = 400
_SCORED_ROWS = 2000
_NEIGHBORS = 24
_BLOCKS_A_FOLD = 4


class LeaveOneOutError:
    """Scores models by the root mean squared leave-one-out error, all on the same rows.

    For large data it keeps a sample of rows and their nearest sites, and nothing else.
    """

    def __init__(self, survey: Survey, rng: np.random.Generator) -> None:
        sites, self.space, self.n_rows = survey.sites, survey.space, len(survey.values)
        self.neighbors = _NEIGHBORS if len(sites) > _GLOBAL_SITES else None
        self.sites, self.values, self.drift = sites, survey.values, survey.drift
        self.rows = np.arange(self.n_rows)
        if self.neighbors:  # a mean estimated in each neighbourhood would flatter a pure nugget
            self.values, self.drift = survey.residuals(), survey.drift[:, :0]
        if self.neighbors and self.n_rows > _SCORED_ROWS:
            rows = rng.choice(np.argsort(sites.of_row, kind="stable"), _SCORED_ROWS, replace=False)
            lattice = snap(sites.points, sites.size)
            near = search_tree(lattice).query(lattice[sites.of_row[rows]], _NEIGHBORS + 1)[1]
            kept = np.flatnonzero(np.isin(sites.of_row, np.r_[near.ravel(), sites.of_row[rows]]))
            self.sites = Sites.of(sites.points[sites.of_row[kept]])
            self.values, self.drift = self.values[kept], self.drift[kept]
            self.rows = np.searchsorted(kept, rows)

    def score(self, model: CovModel) -> float:
        """Return the error of Kriging with `model`."""
        covariance = self.space.covariance(model)
        solver = KrigingSolver(covariance, self.sites, self.values, self.drift, self.neighbors)
        misses = solver.leave_one_out(self.rows, n_jobs=1)[0] - self.values[self.rows]
        return float(np.sqrt(np.nanmean(misses**2)))

    def describe(self) -> str:
        """Return a sentence on what the score is."""
        sample = f" of {len(self.rows):,} random rows" if len(self.rows) < self.n_rows else ""
        near = f", from {self.neighbors} neighbours" if self.neighbors else ""
        return f"CV is the root mean squared leave-one-out error{sample}{near}."


def assign_folds(survey: Survey, folds: Any, blocks: Any, random_state: int | None) -> np.ndarray:
    """Return the fold of each row. Co-located rows share one, unless `folds` labels the rows."""
    if np.ndim(folds):
        return _labelled_folds(survey, folds, blocks)
    units = np.arange(len(survey.sites))
    if blocks is not None:
        units = _spatial_blocks(survey, blocks, folds or 5)
    n_units = units.max() + 1
    if folds is None:
        folds = max(2, min(5, n_units))
    if not isinstance(folds, int | np.integer) or not 2 <= folds <= n_units:
        kind = "sites" if blocks is None else "blocks that hold data"
        raise ValueError(
            f"folds must be a whole number from 2 to the number of {kind} ({n_units}), not "
            f"{folds!r}." + " Use smaller blocks." * (blocks is not None)
        )
    dealt = np.random.default_rng(random_state).permutation(n_units) % folds
    return dealt[units][survey.sites.of_row]


def _labelled_folds(survey: Survey, folds: Any, blocks: Any) -> np.ndarray:
    n_rows = len(survey.values)
    if isinstance(folds, pd.Series) and folds.index.is_unique and survey.index.is_unique:
        rows = folds.index.get_indexer(survey.index)
        folds = folds.iloc[rows] if (rows >= 0).all() else folds
    labels = np.asarray(folds)
    if survey.design is not None and len(labels) == survey.design.n_rows:
        labels = labels[survey.design.rows]
    if blocks is not None or labels.shape != (n_rows,):
        raise ValueError(f"folds needs a label for each of the {n_rows} rows, and no blocks.")
    if pd.isna(labels).any() or len(pd.unique(labels)) < 2:
        raise ValueError("folds needs at least two different labels, and none missing.")
    return labels


def _spatial_blocks(survey: Survey, side: Any, n_folds: int) -> np.ndarray:
    """Number the squares that hold sites; `side=True` makes a few for each fold."""
    points = survey.sites.points[:, : survey.space.dim]
    spans = np.ptp(points, axis=0)
    if side is True:
        wanted = _BLOCKS_A_FOLD * n_folds
        sides = spans.max() / np.arange(1, wanted + 1)
        side = sides[np.argmax(np.ceil(spans / sides[:, None]).clip(1).prod(axis=1) >= wanted)]
    side = positive(side, "blocks", "True or one positive side length")
    cells = np.floor((points - points.min(axis=0)) / (side * (1 + 1e-7)))
    return np.unique(cells, axis=0, return_inverse=True)[1].ravel()


def validation_scores(table: pd.DataFrame) -> pd.DataFrame:
    """Return one row that sums up a cross-validation.

    Honest variances give a `mean z^2` near 1 and a `95% coverage` near 0.95.
    """
    residual, z = table["residual"].dropna(), table["z"].dropna()
    scores = {
        "rows": len(residual),
        "RMSE": np.sqrt((residual**2).mean()),
        "mean error": residual.mean(),
        "R^2": 1 - (residual**2).mean() / table["observed"].var(ddof=0),
        "mean z^2": (z**2).mean(),
        "95% coverage": (z.abs() <= ndtri(0.975)).mean(),
    }
    return pd.DataFrame([scores])
