"""Cross-validation: leave-one-out, folds and spatial blocks."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.special import ndtri

from mssr_stats.geostat.covariance import Covariance
from mssr_stats.geostat.data.sites import Sites, TrendBasis, search_tree
from mssr_stats.geostat.data.space import extent, positive, snap
from mssr_stats.geostat.data.survey import Survey
from mssr_stats.geostat.data.transforms import Transform
from mssr_stats.geostat.prediction.censoring import StandIns
from mssr_stats.geostat.prediction.distribution import Component
from mssr_stats.geostat.prediction.solver import KrigingSolver, Neighborhood

_GLOBAL_SITES = 400
_SCORED_ROWS = 2000
_NEIGHBORS = 24
_BLOCKS_A_FOLD = 4
GROUP_FOLDS = 10
_LARGEST_GROUP = (0.15, 0.4)  # its share of the sites: if possible, and at most
_CLUSTERED = 2.0  # the map lies this many times as far from the sites as they do from each other


class LeaveOneOutError:
    """Scores models by the root mean squared leave-one-out error, all on the same rows.

    For large data it keeps a sample of rows and their nearest sites, and nothing else.
    """

    def __init__(self, survey: Survey, rng: np.random.Generator) -> None:
        sites, self.n_rows = survey.sites, len(survey.values)
        self.neighbors = _NEIGHBORS if len(sites) > _GLOBAL_SITES else None
        self.sites, self.kept, self.rows = sites, np.arange(self.n_rows), np.arange(self.n_rows)
        if self.neighbors and self.n_rows > _SCORED_ROWS:
            rows = rng.choice(np.argsort(sites.of_row, kind="stable"), _SCORED_ROWS, replace=False)
            lattice = snap(sites.points[:, :4], sites.size)
            near = search_tree(lattice).query(lattice[sites.of_row[rows]], _NEIGHBORS + 1)[1]
            self.kept = np.flatnonzero(
                np.isin(sites.of_row, np.r_[near.ravel(), sites.of_row[rows]])
            )
            self.sites = Sites.of(sites.points[sites.of_row[self.kept]])
            self.rows = np.searchsorted(self.kept, rows)
        self.rows = self.rows[survey.censored[self.kept[self.rows]] == 0]
        self.observed, self.variable = (
            a[self.kept[self.rows]] for a in (survey.values, survey.variable)
        )

    def score(
        self,
        covariance: Covariance,
        field: StandIns,
        drift: np.ndarray,
        transforms: Sequence[Transform],
    ) -> float:
        """Return the error on the formula's scale; for several responses, each over its sd."""
        values, drift, trend = field.values[self.kept], drift[self.kept], np.zeros(len(self.kept))
        errors = None if field.errors is None else field.errors[self.kept]
        if self.neighbors:  # a mean estimated in each neighbourhood would flatter a pure nugget
            basis = np.linalg.qr(TrendBasis.of(drift).standardize(drift))[0]
            trend, drift = basis @ (basis.T @ values), drift[:, :0]
        solver = KrigingSolver(
            covariance, self.sites, values - trend, drift, errors, Neighborhood(self.neighbors)
        )
        mean, variance = solver.leave_one_out(self.rows, n_jobs=1)
        mean, misses = mean + trend[self.rows], []
        for variable, transform in enumerate(transforms):
            own = self.variable == variable
            miss = (
                Component(1, transform, mean[own], variance[own], variance[own]).moments()[0]
                - self.observed[own]
            )
            misses.append(miss / self.observed[own].std() if len(transforms) > 1 else miss)
        return float(np.sqrt(np.nanmean(np.concatenate(misses) ** 2)))

    def describe(self) -> str:
        """Return a sentence on what the score is."""
        sample = f" of {len(self.rows):,} random rows" if len(self.rows) < self.n_rows else ""
        near = f", from {self.neighbors} neighbours" if self.neighbors else ""
        units = ", in standard deviations" * bool(self.variable.any())
        return f"CV is the root mean squared leave-one-out error{sample}{near}{units}."


def assign_folds(survey: Survey, folds: Any, blocks: Any, random_state: int | None) -> np.ndarray:
    """Return the fold of each row. Co-located rows share one, unless `folds` labels the rows."""
    if isinstance(folds, str) and folds == "groups":
        groups = natural_groups(survey)
        labels = survey.sites.of_row if groups is None else groups.labels
        return deal(labels, GROUP_FOLDS, random_state)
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
    return deal(units, int(folds), random_state)[survey.sites.of_row]


def deal(groups: np.ndarray, n_folds: int, random_state: int | None) -> np.ndarray:
    """Return a fold for each entry, so that numbered groups stay whole."""
    return (np.random.default_rng(random_state).permutation(groups.max() + 1) % n_folds)[groups]


def _labelled_folds(survey: Survey, folds: Any, blocks: Any) -> np.ndarray:
    n_rows = len(survey.values)
    if isinstance(folds, pd.Series) and folds.index.is_unique and survey.index.is_unique:
        rows = np.concatenate([folds.index.get_indexer(design.index) for design in survey.designs])
        folds = folds.iloc[rows] if (rows >= 0).all() else folds
    labels = np.asarray(folds)
    if len(labels) == survey.design.n_rows:
        labels = labels[np.concatenate([design.rows for design in survey.designs])]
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


class Groups(NamedTuple):
    """Sets of sites that must be left out together if validation is to resemble the map.

    Attributes:
        labels: The group of each row.
        name: What the groups are.
        distance: The median distance from a place among the data to its nearest site.
    """

    labels: np.ndarray
    name: str
    distance: float


def natural_groups(survey: Survey) -> Groups | None:
    """Find the lines, holes, clusters or stations of a survey; None if it is spread evenly."""
    places = Sites.of(survey.sites.points[:, :3])
    points, of_row = places.points, places.of_row[survey.sites.of_row]
    if len(points) < 4:
        return None
    rng, tree = np.random.default_rng(0), search_tree(points)
    a, b = points[rng.integers(len(points), size=(2, 2000))]
    mapped = np.quantile(tree.query(a + rng.random((2000, 1)) * (b - a))[0], [0.5, 0.9])
    spacing = np.quantile(tree.query(a, [2])[0], [0.5, 0.9])
    if not (clustered := mapped > _CLUSTERED * spacing).any():
        if len(points) == len(survey.sites):
            return None
        return Groups(of_row, "stations" if survey.space.time else "locations", mapped[0])
    # Link sites up to the map's distance, or less where that would merge the groups.
    level = clustered.argmax()
    radii = [r for r in mapped[level] / 2.0 ** np.arange(4) if r > 1.5 * spacing[level]]
    linked = [_linked(points, radius) for radius in radii]
    for most in _LARGEST_GROUP:
        for labels in linked:
            if np.bincount(labels).max() <= most * len(points):
                return Groups(labels[of_row], "lines, holes or clusters", mapped[0])
    side = min(6 * mapped[level], extent(points) / 5)  # for crossing lines, or a picture with gaps
    labels = np.unique(np.floor(points[:, :2] / side), axis=0, return_inverse=True)[1]
    return Groups(labels[of_row], f"squares of side {survey.length(side)}", mapped[0])


def _linked(points: np.ndarray, radius: float) -> np.ndarray:
    """Number the chains of points that lie within about `radius` of the next."""
    cells = pd.DataFrame(np.floor(points * 8 / radius)).groupby([0, 1, 2]).ngroup().to_numpy()
    first = np.unique(cells, return_index=True)[1]  # one point stands for each small cell
    pairs = search_tree(points[first]).query_pairs(radius, output_type="ndarray")
    links = coo_array((np.ones(len(pairs)), pairs.T), shape=(len(first),) * 2)
    return connected_components(links, directed=False)[1][cells]


def validation_scores(table: pd.DataFrame) -> pd.DataFrame:
    """Return one row that sums up a cross-validation.

    Honest variances give a `mean z^2` near 1 and a `95% coverage` near 0.95.
    """
    residual, z = table["residual"].dropna(), table["z"].dropna()
    scores = {
        "rows": len(residual),
        "RMSE": np.sqrt((residual**2).mean()),
        "mean error": residual.mean() * (abs(residual.mean()) > 1e-12 * residual.std()),
        "R^2": 1 - (residual**2).mean() / table["observed"][table["residual"].notna()].var(ddof=0),
        "mean z^2": (z**2).mean(),
        "95% coverage": (z.abs() <= ndtri(0.975)).mean(),
    }
    return pd.DataFrame([scores])
