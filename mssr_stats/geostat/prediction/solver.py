"""The Kriging solver: neighbourhoods, chunks, threads and conditioning."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mssr_stats.geostat.blas import single_blas
from mssr_stats.geostat.covariance import Covariance
from mssr_stats.geostat.data.sites import SAME_SITE, Sites, TrendBasis, search_tree
from mssr_stats.geostat.data.space import positive, snap
from mssr_stats.geostat.prediction.dense import DenseSystem
from mssr_stats.geostat.prediction.gls import SpatialRegression
from mssr_stats.geostat.prediction.local import local_weights
from mssr_stats.runtime import TooLargeError, require_memory, thread_map

AFFORDABLE_SITES = 4000  # up to here `neighbors=None` uses every site
AUTOMATIC_NEIGHBORS = 32
MAX_GLOBAL_SITES = 20_000
MAX_NEIGHBORS = 500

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


class KrigingSolver:
    """Predicts from rows of `values` (n,) and `drift` (n, p) at `sites`; p = 0 means a zero mean.

    Co-located rows act as their mean, whose nugget is divided by their number. The weights
    reproduce every drift term that the neighbourhood can estimate. For the rest (a class that is
    absent nearby, or a term that varies among co-located rows) the coefficient comes from all the
    data, and its uncertainty joins the variance. The automatic neighbourhood stands in for all
    sites, so it estimates only the intercept: slopes from 32 sites go wild across a gap.

    Attributes:
        neighbors: The most sites used for one target, or None for no limit on their number.
        columns: Each site's mean value, and then its standardised drift.
        covariance: The model in use, whose nugget is raised if the system is ill-conditioned.
    """

    @single_blas()
    def __init__(
        self,
        covariance: Covariance,
        sites: Sites,
        values: np.ndarray,
        drift: np.ndarray,
        neighbors: int | str | None = None,
        radius: float | None = None,
    ) -> None:
        self.covariance, self.sites, self.radius = covariance, sites, radius
        self.neighbors = neighbor_count(neighbors, radius, len(sites))
        self.is_global = self.neighbors is None and radius is None
        # A neighbourhood that the user sets is round, as in gstat; the automatic one follows the
        # anisotropy.
        self._metric = np.eye(3)
        if neighbors is None and radius is None:
            self._metric = covariance.stretch[:, :3] / np.linalg.norm(covariance.stretch, 2)
        self._points = sites.points @ covariance.stretch
        self._tree = search_tree(snap(sites.points @ self._metric, sites.size))

        self.trend = TrendBasis.of(drift)
        self._values, self._drift = values, self.trend.standardize(drift)
        self.columns = sites.average(np.column_stack([values, self._drift]))
        within = np.abs(self.columns[sites.of_row, 1:] - self._drift).max(axis=0)
        # Terms that have one value at each site, and those among them that the weights reproduce.
        self._per_site = self._met = np.flatnonzero(within < 1e-6)
        if neighbors is None and radius is None and not self.is_global:
            self._met = self._met[: int(self.trend.has_intercept)]
        self._site_drift = np.ascontiguousarray(self.columns[:, 1 + self._met])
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
        """Predict the mean over each support (m, q, 3), all of one shape; q is 1 for points.

        With `nugget` the target is a new observation, and without it the smooth field. A target
        without neighbours, or with a NaN in its support or drift, gets NaN.
        """
        drift = self.trend.standardize(drift)
        sums, drop, spread = self._weigh(self.columns, supports, drift, nugget, n_jobs, label)
        prior = self._prior(supports, drop, nugget)
        mean, variance, of_trend = self._complete(sums, prior - drop, drift)
        return Prediction(mean, variance, (prior - spread) * self.covariance.sill - of_trend)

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
        sums, drop, _ = self._weigh(fields, supports, drift, nugget, n_jobs, "Kriging")
        share = np.maximum(self._prior(supports, drop, nugget) - drop, 0)
        return sums, share * self.covariance.sill

    @single_blas()
    def leave_one_out(
        self, rows: np.ndarray, n_jobs: int = -1, label: str | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and the variance of `rows`, each predicted without its whole site."""
        left_out, back = np.unique(self.sites.of_row[rows], return_inverse=True)
        sums, drop = self._without_self(left_out, n_jobs, label)
        basis = np.linalg.qr(self.columns[:, 1 + self._per_site])[0][left_out]
        drop[(basis * basis).sum(axis=1) > 1 - 1e-9] = np.nan  # the only site of its class
        prior = self.covariance.partial_sill + self.covariance.nugget
        return self._complete(sums[back], prior - drop[back], self._drift[rows])[:2]

    def trend_errors(self, missing: np.ndarray, white: np.ndarray) -> np.ndarray | float:
        """Return draws (m, r) of the error in the part of the trend that the weights leave out.

        `missing` (m, p) is the standardised drift less its weighted sums. `white` is white noise.
        """
        if not self._has_covariates or np.abs(missing).max(initial=0) < 1e-9:
            return 0.0
        values, axes = np.linalg.eigh(self.coefficients[1])
        return missing @ (axes * np.sqrt(np.maximum(values, 0))) @ white[: len(values)]

    @cached_property
    @single_blas()
    def coefficients(self) -> tuple[np.ndarray, np.ndarray]:
        """The trend on the standardised drift by generalised least squares, and its covariance."""
        data = SpatialRegression(self.sites, self._values, self._drift, np.random.default_rng(0))
        estimate, covariance = data.trend(self.covariance)
        return estimate, covariance * self.covariance.sill

    def _prior(self, supports: np.ndarray, drop: np.ndarray, nugget: bool) -> float:
        """Return a target's variance before any data, from the first support that was solved."""
        prior = self.covariance.nugget * nugget
        for support in supports[np.flatnonzero(np.isfinite(drop))[:1]] @ self.covariance.stretch:
            prior += self.covariance.between(support, support[None]).mean()
        return prior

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
        variance = np.maximum(share, 0) * self.covariance.sill + of_trend
        return np.where(np.isnan(variance), np.nan, mean), variance, of_trend

    def _condition(self) -> None:
        """Raise the nugget up the ladder until the system is well conditioned."""
        given = self.covariance.nugget
        for share in [given, *(rung for rung in _NUGGET_LADDER if rung > given)]:
            self.covariance = replace(self.covariance, nugget=share)
            self._noise = share / self.sites.counts
            try:
                if self.is_global:
                    self._dense = DenseSystem(
                        self.covariance, self._points, self._noise, self._site_drift
                    )
                if given >= _TIGHT or share == _NUGGET_LADDER[-1]:
                    return
                if self._is_well_conditioned(max(_TIGHT, 10 * share)):
                    return
            except np.linalg.LinAlgError:
                continue
        raise ValueError(
            "The model's covariance matrix is not positive definite at these sites. Use a model "
            "that is valid in this many dimensions, or give it a nugget."
        )

    def _is_well_conditioned(self, tight_below: float) -> bool:
        """Judge the system by leaving out each site (of many, those around the closest pairs).

        It fails if it is singular to rounding. It also fails if it all but determines some sites
        from the others, the data contradict that, and predictions swing outside the data.
        """
        checked = np.arange(len(self.sites))
        if not self.is_global and len(checked) > 4 * _CHECKED_PAIRS:
            gaps = self._tree.query(self._tree.data, [2])[0][:, 0]
            closest = np.argsort(gaps, kind="stable")[:_CHECKED_PAIRS]
            checked = np.unique(self._tree.query(self._tree.data[closest], 4)[1])
        sums, drop = self._without_self(checked, 1, None)
        share = self.covariance.partial_sill + self._noise[checked] - drop
        if (share < _SINGULAR).any():
            return False
        detrend = np.eye(self.columns.shape[1])[0]
        if len(self._met) < len(self._per_site):  # the weights leave the trend out
            detrend[1:] = -np.linalg.lstsq(self._drift, self._values, rcond=None)[0]
        values, predicted, tight = self.columns @ detrend, sums @ detrend, share < tight_below
        errors = (predicted - values[checked])[tight] ** 2 / share[tight]
        sill = np.clip(self.covariance.sill, values.var(), 100 * values.var())
        contradicted = errors.sum() > _CONTRADICTED * sill * len(checked) > 0
        swing = np.abs(predicted - np.clip(predicted, values.min(), values.max()))
        return not (contradicted and (swing > _SWING * np.ptp(values)).any())

    def _without_self(
        self, left_out: np.ndarray, n_jobs: int, label: str | None
    ) -> tuple[np.ndarray, np.ndarray]:
        if self.is_global:
            sums, drop = self._dense.leave_one_out(self.columns)
            return sums[left_out], drop[left_out]
        supports, drift = self.sites.points[left_out, None], self.columns[left_out, 1:]
        return self._weigh(self.columns, supports, drift, False, n_jobs, label, left_out)[:2]

    def _weigh(
        self,
        columns: np.ndarray,
        supports: np.ndarray,
        drift: np.ndarray,
        exact: bool,
        n_jobs: int,
        label: str | None,
        without: np.ndarray | None = None,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the weighted sums of `columns`, the drop in variance, the predictor's variance."""
        m, q = supports.shape[:2]
        sums = np.full((m, columns.shape[1]), np.nan)
        drop, spread = np.full(m, np.nan), np.full(m, np.nan)
        centres = supports[:, 0] if q == 1 else supports.mean(axis=1)
        order = np.flatnonzero(np.isfinite(centres.sum(axis=1) + drift.sum(axis=1)))
        if self.is_global:
            whitened = self._dense.whitener.apply(columns)
            step = int(np.clip(1e6 / len(columns), 128, 4096) / np.ceil(q / 64)) + 1
        else:
            order = order[_nearby_order(centres[order], len(columns))]
            k = self.neighbors or self._most_within_radius(centres[order])
            step = 64 * int(np.clip(3e6 / (k * (k * k / 64 + q + columns.shape[1]) * 8), 1, 128))

        def solve(part: np.ndarray) -> None:
            stretched = np.tensordot(supports[part], self.covariance.stretch, 1)
            wanted, on_site = drift[part][:, self._met], np.full(len(part), -1)
            if self.is_global:
                if exact:
                    nearest = self._tree.query(self._snap(centres[part]))[1]
                    on_site = self._on_site(centres[part], nearest)
                results = self._dense.solve(stretched, wanted, on_site, whitened)
                sums[part], drop[part], spread[part] = results
                return
            near = self._search(centres[part], None if without is None else without[part])
            weights, drop[part], spread[part] = local_weights(
                self.covariance, (self._points, self._noise, self._site_drift), near, stretched,
                wanted, self._on_site(centres[part], near[:, 0]) if exact else on_site,
                self.trend.has_intercept,
            )  # fmt: skip
            sums[part] = np.einsum("mk,mkc->mc", weights, columns.take(near, axis=0))
            empty = part[near.max(axis=1) < 0]
            sums[empty] = drop[empty] = spread[empty] = np.nan

        thread_map(solve, [order[i : i + step] for i in range(0, len(order), step)], n_jobs, label)
        return sums, drop, spread

    def _snap(self, points: np.ndarray) -> np.ndarray:
        return snap(points @ self._metric, self.sites.size)

    def _on_site(self, points: np.ndarray, nearest: np.ndarray) -> np.ndarray:
        # A search finds nothing from a target so remote that its distance overflows.
        with np.errstate(over="ignore"):
            gaps = np.linalg.norm(points - self.sites.points.take(nearest, 0, mode="clip"), axis=1)
        return np.where(gaps <= SAME_SITE * self.sites.size, nearest, -1)

    @property
    def _reach(self) -> float:
        """The radius on the search lattice, with room for its rounding."""
        return np.inf if self.radius is None else snap(np.array(self.radius), self.sites.size) + 3

    def _most_within_radius(self, points: np.ndarray) -> int:
        most = 1
        for start in range(0, len(points), 1024):
            lattice = self._snap(points[start : start + 1024])
            counts = self._tree.query_ball_point(lattice, self._reach, return_length=True)
            most = max(most, int(counts.max()))
            if most > MAX_NEIGHBORS:
                raise TooLargeError(
                    f"The radius holds {most:,} sites around one target, and the limit is "
                    f"{MAX_NEIGHBORS}. Shorten it, or set neighbors as well."
                )
        return most

    def _search(self, points: np.ndarray, without: np.ndarray | None) -> np.ndarray:
        """Return each point's neighbours, nearest first, with -1 for an empty place."""
        k = self.neighbors or self._most_within_radius(points)
        found = self._tree.query(
            self._snap(points), k + (without is not None), distance_upper_bound=self._reach
        )[1].reshape(len(points), -1)
        found[found == len(self.sites)] = -1
        if without is not None:
            last = np.argsort(found == without[:, None], axis=1, kind="stable")
            found = np.take_along_axis(found, last[:, :-1], axis=1)
        return found


def _nearby_order(points: np.ndarray, n_sites: int) -> np.ndarray:
    """Order targets cell by cell, so that successive searches find their sites in the cache."""
    if n_sites < 10_000 or len(points) < 10_000:
        return np.arange(len(points))
    keys = np.zeros(len(points), np.uint16)
    axes = [axis for axis in points.T if np.ptp(axis) > 0]
    for axis in axes:
        cells = int(65_535 ** (1 / len(axes)))
        keys = keys * cells + ((axis - axis.min()) * ((cells - 0.5) / np.ptp(axis))).astype("u2")
    return np.argsort(keys, kind="stable")


def neighbor_count(neighbors: int | str | None, radius: float | None, n_sites: int) -> int | None:
    """Return the most sites to use for one target, or None for no limit; raise past the limits."""
    counted = isinstance(neighbors, int | np.integer) and neighbors >= 1
    if not counted and neighbors not in (None, "all"):
        raise ValueError(f"neighbors must be a whole number from 1, or 'all', not {neighbors!r}.")
    if radius is not None:
        positive(radius, "radius")
    if neighbors is None and radius is None and n_sites > AFFORDABLE_SITES:
        return AUTOMATIC_NEIGHBORS
    if neighbors is not None and neighbors != "all" and int(neighbors) < n_sites:
        if int(neighbors) > MAX_NEIGHBORS:
            raise TooLargeError(
                f"neighbors is {neighbors}, and the limit is {MAX_NEIGHBORS}. Use fewer, or 'all'."
            )
        return int(neighbors)
    if radius is None:
        what, remedy = f"Kriging from all {n_sites:,} sites", "Set neighbors to 32 or so."
        if n_sites > MAX_GLOBAL_SITES:
            raise TooLargeError(f"{what} is past the limit of {MAX_GLOBAL_SITES:,}. {remedy}")
        require_memory(5 * n_sites**2, what, remedy)
    return None
