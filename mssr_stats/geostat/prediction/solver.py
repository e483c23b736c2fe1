"""The Kriging solver: sites, trends, conditioning, and the choice of a neighbourhood."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mssr_stats.geostat.covariance import Covariance
from mssr_stats.geostat.data.sites import Sites, TrendBasis, search_tree, variable_of
from mssr_stats.geostat.data.space import in_metric, positive, snap
from mssr_stats.geostat.prediction.dense import AllSites
from mssr_stats.geostat.prediction.gls import SpatialRegression
from mssr_stats.geostat.prediction.nearest import MAX_NEIGHBORS, NearestSites
from mssr_stats.geostat.prediction.systems import Data, Request, System
from mssr_stats.geostat.prediction.tiles import Tiles
from mssr_stats.runtime import TooLargeError, require_memory
from mssr_stats.runtime.blas import single_blas

AFFORDABLE_SITES = 4000  # up to here `neighbors=None` solves for all sites at once
QUICK_SITES = 600  # likewise for a fitted model, whose own error dwarfs that of the tiles
MAX_GLOBAL_SITES = 20_000

# Shares of the sill: the nuggets that are tried, and leave-one-out variances that are too small.
_NUGGET_LADDER = (1e-8, 1e-6, 1e-4, 1e-3, 1e-2)
_SINGULAR, _TIGHT = 1e-9, 1e-4
_CONTRADICTED = 25.0  # the mean squared z-score at which the data contradict such variances
_SWING = 0.1  # how far a prediction may overshoot the data, as a share of their range
_CHECKED_PAIRS = 500


class Prediction(NamedTuple):
    """Arrays with an entry for each target."""

    mean: np.ndarray
    variance: np.ndarray
    smoothing: np.ndarray  # the variance of the target less that of its predictor


@dataclass(frozen=True)
class Neighborhood:
    """Which sites predict a target. With neither a `count` nor a `radius`, all of them do.

    Attributes:
        count: The number of nearest sites, or "all" to insist on one system.
        radius: The greatest distance between points.
        quick: Whether tiles take over from one system at `QUICK_SITES`.
        tiled: Whether they do however few the sites are.
    """

    count: int | str | None = None
    radius: float | None = None
    quick: bool = False
    tiled: bool = False

    def system(self, n_sites: int) -> str:
        """Return "all", "nearest" or "tiles"; raise past the limits."""
        count, radius = self.count, self.radius
        counted = isinstance(count, int | np.integer) and count >= 1
        if not counted and count not in (None, "all"):
            raise ValueError(f"neighbors must be a whole number from 1, or 'all', not {count!r}.")
        if self.limit(n_sites) or radius is not None:
            if (self.limit(n_sites) or 0) > MAX_NEIGHBORS:
                raise TooLargeError(
                    f"neighbors is {count}, and the limit is {MAX_NEIGHBORS}. Use fewer, or 'all'."
                )
            positive(1 if radius is None else radius, "radius")
            return "nearest"
        most = min(QUICK_SITES, AFFORDABLE_SITES) if self.quick else AFFORDABLE_SITES
        if count is None and (n_sites > most or self.tiled):
            return "tiles"
        what, remedy = f"One system for all {n_sites:,} sites", "Leave out neighbors."
        if n_sites > MAX_GLOBAL_SITES:
            raise TooLargeError(f"{what} is past the limit of {MAX_GLOBAL_SITES:,}. {remedy}")
        require_memory(5 * n_sites**2, what, remedy)
        return "all"

    def limit(self, n_sites: int) -> int | None:
        """Return the count, if it leaves out any of the sites."""
        counted = isinstance(self.count, int | np.integer) and self.count < n_sites
        return int(self.count) if counted else None  # type: ignore[arg-type]


class KrigingSolver:
    """Predicts from rows of `values` (n,) and `drift` (n, p) at `sites`; p = 0 means a zero mean.

    `errors` are the variances of known measurement errors. Co-located rows act as their weighted
    mean. The weights reproduce every drift term that the neighbourhood can estimate. For the rest
    (a class that is absent nearby, or a term that varies among co-located rows) the coefficient
    comes from all the data, and its uncertainty joins the variance. Tiles estimate only the
    intercepts, which are the first columns of `drift`.

    Attributes:
        kind: The neighbourhood: "all", "nearest" or "tiles".
        columns: Each site's mean value over its variable's scale, then its standardised drift.
        covariance: The model in use, whose nugget is raised if the system is ill-conditioned.
        site_errors: The variance that measurement errors give each site's mean, on that scale.
    """

    @single_blas()
    def __init__(
        self,
        covariance: Covariance,
        sites: Sites,
        values: np.ndarray,
        drift: np.ndarray,
        errors: np.ndarray | None = None,
        neighborhood: Neighborhood | None = None,
    ) -> None:
        self.covariance, self.sites = covariance, sites
        self.neighborhood = neighborhood or Neighborhood()
        self.kind = self.neighborhood.system(len(sites))
        self.trend, self._variable = TrendBasis.of(drift), sites.variable[sites.of_row]
        scales = covariance.scales[self._variable]
        self._values, self._drift = values / scales, self.trend.standardize(drift)
        self._errors = np.zeros(len(values)) if errors is None else errors / scales**2

        weights = 1 / (covariance.nuggets[self._variable] + self._errors + 1e-12)
        weights /= np.bincount(sites.of_row, weights)[sites.of_row]
        self.columns = sites.average(np.column_stack([self._values, self._drift]), weights)
        self.site_errors = np.bincount(sites.of_row, weights**2 * self._errors)
        self._nugget_shares = np.bincount(sites.of_row, weights**2)

        within = np.abs(self.columns[sites.of_row, 1:] - self._drift).max(axis=0)
        # Terms that have one value at each site, and those among them that the weights reproduce.
        self._per_site = self._met = np.flatnonzero(within < 1e-6)
        if self.kind == "tiles":
            first = enumerate(self._drift.T[: len(covariance.scales)])
            self._met = np.flatnonzero([np.array_equal(c, self._variable == j) for j, c in first])
        self._has_covariates = self._drift.shape[1] > self.trend.has_intercept
        self._condition()

    @single_blas()
    def predict(
        self,
        supports: np.ndarray,
        drift: np.ndarray,
        nugget: bool = True,
        n_jobs: int = -1,
        label: str | None = None,
    ) -> Prediction:
        """Predict the mean over each support (m, q, 3 or 5), all of one shape; q is 1 for points.

        With `nugget` the target is a new observation, and without it the smooth field. A target
        without neighbours, or with a NaN in its support or drift, gets NaN.
        """
        drift = self.trend.standardize(drift)
        weighed, prior = self._weigh(self.columns, supports, drift, nugget, n_jobs, label)
        mean, share, of_trend = self._complete(weighed[:, :-2], prior - weighed[:, -2], drift)
        scales = self._scales_at(supports)
        smoothing = prior - weighed[:, -1] - of_trend
        return Prediction(mean * scales, share * scales**2, smoothing * scales**2)

    @single_blas()
    def interpolate(
        self,
        fields: np.ndarray,
        supports: np.ndarray,
        drift: np.ndarray,
        nugget: bool = True,
        n_jobs: int = -1,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Apply the weights of `predict` to other values at the sites, (n_sites, r).

        Returns their sums (m, r), and the variance that the weights leave.
        """
        drift = self.trend.standardize(drift)
        weighed, prior = self._weigh(fields, supports, drift, nugget, n_jobs, "Kriging")
        share = np.maximum(prior - weighed[:, -2], 0)
        return weighed[:, :-2], share * self._scales_at(supports) ** 2

    @single_blas()
    def leave_one_out(
        self, rows: np.ndarray, n_jobs: int = -1, label: str | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and the variance of `rows`, each predicted without its whole site."""
        left_out, back = np.unique(self.sites.of_row[rows], return_inverse=True)
        sums, drop = self._without_self(left_out, n_jobs, label)
        basis = np.linalg.qr(self.columns[:, 1 + self._per_site])[0][left_out]
        drop[(basis * basis).sum(axis=1) > 1 - 1e-9] = np.nan  # the only site of its class
        return self._at_rows(rows, sums[back], drop[back])

    @single_blas()
    def leave_out(self, rows: np.ndarray, out: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        """Return the mean and the variance of `rows`, predicted without the rows marked in `out`.

        That needs one system for all sites, a fold of whole sites, and a trend that the other
        sites determine. Otherwise the result is None, and the fold needs a solver of its own.
        """
        fold = np.unique(self.sites.of_row[out])
        if (
            not isinstance(self._system, AllSites)
            or self.sites.counts[fold].sum() > out.sum()
            or len(self._met) < self._drift.shape[1]
        ):
            return None
        basis = np.linalg.qr(self._data.drift)[0][fold]
        if np.linalg.eigvalsh(basis.T @ basis).max(initial=0) > 1 - 1e-6:
            return None
        sums, drop = self._system.leave_out(self.columns, fold)
        back = np.searchsorted(fold, self.sites.of_row[rows])
        return self._at_rows(rows, sums[back], drop[back])

    def trend_draws(self, missing: np.ndarray, white: np.ndarray) -> np.ndarray | float:
        """Return draws (m, r) of the part of the trend that the weights leave out.

        `missing` (m, p) is the standardised drift less its weighted sums. `white` is white noise.
        """
        if not self._has_covariates or not (np.abs(missing) > 1e-9).any():
            return 0.0
        estimate, covariance = self.coefficients
        values, axes = np.linalg.eigh(covariance)
        return missing @ (estimate[:, None] + (axes * np.sqrt(np.maximum(values, 0))) @ white)

    @cached_property
    @single_blas()
    def coefficients(self) -> tuple[np.ndarray, np.ndarray]:
        """The trend of `columns` by generalised least squares, and its covariance matrix."""
        rng, metric = np.random.default_rng(0), self.covariance.metric
        data = SpatialRegression(self.sites, self._values, self._drift, rng, metric=metric)
        return data.trend(self.covariance, self._errors)

    def _at_rows(
        self, rows: np.ndarray, sums: np.ndarray, drop: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Turn weighted sums and drops in variance into left-out rows' means and variances."""
        variable = self._variable[rows]
        prior = (self.covariance.partial_sills + self.covariance.nuggets)[variable]
        mean, share, _ = self._complete(sums, prior - drop, self._drift[rows])
        scales = self.covariance.scales[variable]
        return mean * scales, share * scales**2

    def _scales_at(self, supports: np.ndarray) -> np.ndarray:
        return self.covariance.scales[variable_of(supports[:, 0])]

    def _complete(
        self, sums: np.ndarray, share: np.ndarray, drift: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Add the trend that the weights leave out: the mean, the variance, and its part in it."""
        mean, of_trend = sums[:, 0], np.zeros(len(sums))
        if self._has_covariates:
            missing = drift - sums[:, 1:]
            missing[np.abs(missing) < 1e-9] = 0
            if (np.abs(missing) > 0).any():
                estimate, covariance = self.coefficients
                mean = mean + missing @ estimate
                of_trend = np.maximum(((missing @ covariance) * missing).sum(axis=1), 0)
        variance = np.maximum(share, 0) + of_trend
        return np.where(np.isnan(variance), np.nan, mean), variance, of_trend

    def _condition(self) -> None:
        """Raise the nugget up the ladder until the system is well conditioned."""
        given, sites = self.covariance.nuggets, self.sites
        placed = self.covariance.place(sites.points)
        drift = np.ascontiguousarray(self.columns[:, 1 + self._met])
        for least in [0.0, *(rung for rung in _NUGGET_LADDER if rung > given.min())]:
            self.covariance = replace(self.covariance, nuggets=np.maximum(given, least))
            nuggets = self.covariance.nuggets[sites.variable]
            noise = nuggets * self._nugget_shares + self.site_errors
            self._data = Data(self.covariance, sites, placed, noise, nuggets / sites.counts, drift)
            try:
                self._system = self._new_system()
                if given.min() >= _TIGHT or least == _NUGGET_LADDER[-1]:
                    return
                if self._is_well_conditioned(max(_TIGHT, 10 * nuggets.min())):
                    return
            except np.linalg.LinAlgError:
                continue
        raise ValueError(
            "The model's covariance matrix is not positive definite at these sites. Use a model "
            "that is valid in this many dimensions, or give it a nugget."
        )

    def _new_system(self) -> System:
        if self.kind == "nearest":
            count = self.neighborhood.limit(len(self.sites))
            return NearestSites(self._data, count, self.neighborhood.radius)
        return AllSites(self._data) if self.kind == "all" else Tiles(self._data)

    def _is_well_conditioned(self, tight_below: float) -> bool:
        """Judge the system by leaving out each site (of many, those around the closest pairs).

        It fails if it is singular to rounding. It also fails if it all but determines some sites
        from the others, the data contradict that, and predictions swing outside the data.
        """
        checked = np.arange(len(self.sites))
        if self.kind != "all" and len(checked) > 4 * _CHECKED_PAIRS:
            lattice = snap(in_metric(self.sites.points, self.covariance.metric), self.sites.size)
            tree = search_tree(lattice)
            closest = np.argsort(tree.query(lattice, [2])[0][:, 0], kind="stable")[:_CHECKED_PAIRS]
            checked = np.unique(tree.query(lattice[closest], 4)[1])
        sums, drop = self._without_self(checked, 1, None)
        share = self._data.variances[checked] - drop
        if (share < _SINGULAR).any():
            return False
        detrend = np.eye(self.columns.shape[1])[0]
        if len(self._met) < len(self._per_site):  # the weights leave the trend out
            detrend[1:] = -np.linalg.lstsq(self._drift, self._values, rcond=None)[0]
        values, predicted, tight = self.columns @ detrend, sums @ detrend, share < tight_below
        errors = (predicted - values[checked])[tight] ** 2 / share[tight]
        sill = np.clip(1.0, values.var(), 100 * values.var())
        contradicted = errors.sum() > _CONTRADICTED * sill * len(checked) > 0
        swing = np.abs(predicted - np.clip(predicted, values.min(), values.max()))
        return not (contradicted and (swing > _SWING * np.ptp(values)).any())

    def _without_self(
        self, left_out: np.ndarray, n_jobs: int, label: str | None
    ) -> tuple[np.ndarray, np.ndarray]:
        supports, drift = self.sites.points[left_out, None], self._data.drift[left_out]
        request = Request(supports, drift, left_out, False, True, n_jobs, label)
        weighed = self._system.weigh(self.columns, request)
        return weighed[:, :-2], weighed[:, -2]

    def _weigh(
        self,
        columns: np.ndarray,
        supports: np.ndarray,
        drift: np.ndarray,
        nugget: bool,
        n_jobs: int,
        label: str | None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the result of `System.weigh`, and each target's variance before any data."""
        covariance, variable = self.covariance, variable_of(supports[:, 0])
        weighed = np.full((len(supports), columns.shape[1] + 2), np.nan)
        usable = np.isfinite(supports.sum(axis=(1, 2)) + drift.sum(axis=1))
        prior = covariance.nuggets * nugget
        if usable.any():
            rows = slice(None) if usable.all() else usable
            supports, wanted = supports[rows], drift[rows][:, self._met]
            site = self.sites.under(supports[:, 0]) if nugget else np.full(len(supports), -1)
            request = Request(supports, wanted, site, not nugget, False, n_jobs, label)
            weighed[rows] = self._system.weigh(columns, request)
            for each, first in zip(*np.unique(variable[rows], return_index=True), strict=True):
                own = covariance.place(supports[first])
                prior[each] += covariance.between(own, request.placed(covariance, [first])).mean()
        return weighed, prior[variable]
