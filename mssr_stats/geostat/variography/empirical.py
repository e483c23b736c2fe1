"""The empirical variogram."""

import copy
import warnings
from collections.abc import Sequence
from functools import cached_property
from itertools import combinations_with_replacement
from typing import Any, Self

import numpy as np
import pandas as pd

from mssr_stats.arguments import check_choice
from mssr_stats.geostat.data.sites import Sites, search_tree
from mssr_stats.geostat.data.space import EARTH_RADIUS, extent, positive
from mssr_stats.geostat.data.survey import Survey
from mssr_stats.geostat.variography.pairs import sum_pairs
from mssr_stats.runtime import TooLargeError, require_memory

DEFAULT_BINS = 15
MAX_BINS = 10_000
MAX_PAIRS = 1e9
TIME_LAGS = 6
_SHARED_SITES = 20  # that two responses need for a true cross-variogram
_CONE = 22.5  # degrees
_COMPASS = (0.0, 45.0, 90.0, 135.0)


def bin_edges(survey: Survey, bins: Any = None, cutoff: Any = None, width: Any = None) -> Any:
    """Return the edges of the bins; by default gstat's."""
    for name, value in (("cutoff", cutoff), ("width", width)):
        if value is not None:
            positive(value, name)
    if bins is not None and (width is not None or (np.ndim(bins) and cutoff is not None)):
        raise ValueError("bins already sets the width (and edges set the cutoff). Give just one.")
    if np.ndim(bins):
        edges = np.asarray(bins, dtype=float)
        if edges.ndim > 1 or not len(edges) or edges[0] < 0 or not 0 < edges[-1] < np.inf:
            raise ValueError(f"bins must be a number, or rising edges from 0 up, not {bins!r}.")
        if not (np.diff(edges) > 0).all():
            raise ValueError("The edges in bins must rise. Sort them and remove repeats.")
        count = len(edges) - 1.0
    else:
        cutoff = cutoff or 0.33333 * (extent(survey.sites.points[:, :3]) or 1.0)
        count = np.ceil(cutoff / width - 1e-9) if width else np.float64(bins or DEFAULT_BINS)
        if bins == 0 or count < 1 or count % 1:
            raise ValueError(f"bins must be a whole number from 1, or edges, not {bins!r}.")
    if count > MAX_BINS:
        raise TooLargeError(f"That makes {count:,.0f} bins, past {MAX_BINS:,}. Use wider ones.")
    if np.ndim(bins):
        return np.r_[0, edges] if edges[0] else edges
    return np.minimum(np.arange(count + 1) * (width or cutoff / count), cutoff)


class EmpiricalVariogram:
    """The semivariances of a survey, in bins of distance and direction.

    Attributes:
        survey: The rows that are used.
        observed: The same on the formula's scale, where `survey` is for a transform.
        edges: The edges of the bins.
    """

    def __init__(
        self,
        survey: Survey,
        edges: np.ndarray | None = None,
        estimator: str = "classical",
        directions: Sequence[Any] | None = None,
        tolerance: float | None = None,
        max_pairs: float | None = MAX_PAIRS,
        random_state: int | None = 0,
        n_jobs: int = -1,
    ) -> None:
        self.estimator = str(estimator).lower()
        check_choice("estimator", self.estimator, ("classical", "cressie"))
        self.directions = _azimuths_and_dips(directions, survey.space.dim)
        if tolerance is None:  # as in gstat, the directions share out all pairs
            tolerance = _CONE if self.directions[:, 1].any() else 90 / max(len(self.directions), 1)
        if (survey.space.time or survey.responses[1:]) and self.estimator != "classical":
            raise ValueError("With time= or several responses, use the classical estimator.")
        if positive(tolerance, "tolerance", "an angle above 0 and up to 90") > 90:
            raise ValueError(f"tolerance must be an angle above 0 and up to 90, not {tolerance}.")
        if max_pairs not in (None, np.inf) and positive(max_pairs, "max_pairs", "a count") < 1:
            raise ValueError(f"max_pairs must be at least 1, or None, not {max_pairs}.")
        self.survey, self.tolerance, self.max_pairs = survey, tolerance, max_pairs
        self.observed = survey
        self.edges = bin_edges(survey) if edges is None else edges
        self.random_state, self.n_jobs = random_state, n_jobs
        self.arguments = survey.arguments()

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each bin that holds pairs: mean `distance`, `gamma`, `pairs`, and its edges.

        A directional variogram also has `direction`, the azimuth, and in three dimensions `dip`.
        With a time there is a `time_lag`. With several responses there are `first` and `second`,
        which differ for a cross-variogram.
        """
        survey, rows = self.survey, self._paired_rows
        points, values = survey.points()[rows], survey.residuals()[rows]
        if survey.space.time:
            tables = self._by_time_lag(points, values)
        elif len(survey.responses) > 1:
            tables = self._by_responses(points, values)
        else:
            tables = [self._table(self._sums(points, values))]
        return pd.concat(tables, ignore_index=True)

    def _sums(self, points: np.ndarray, values: np.ndarray) -> np.ndarray:
        space = self.survey.space
        return sum_pairs(
            points[:, :3], values, space.chord(self.edges), unit_vectors(self.directions),
            float(self.tolerance), self.estimator == "cressie", EARTH_RADIUS * space.latlon,
            self.n_jobs,
        )  # fmt: skip

    def _sums_across(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Return the sums over the pairs of one row from each set, of rows (x, y, z, value)."""
        both = np.vstack([a, b])
        both = both[search_tree(both[:, :3]).indices]
        sums = [self._sums(rows, rows[:, 3]) for rows in (both, a, b)]
        return sums[0] - sums[1] - sums[2]

    def _by_time_lag(self, points: np.ndarray, values: np.ndarray) -> list[pd.DataFrame]:
        """Times are rounded to a step, and each moment's sites are moved far from the others."""
        times = np.unique(points[:, 3])
        step = max(np.median(np.diff(times)), np.ptp(times) * 10 / len(points))
        moment, apart = np.rint(points[:, 3] / step), 2 * (extent(points[:, :3]) + self.edges[-1])
        rows = np.column_stack([points[:, :3], values])[order := np.argsort(moment, kind="stable")]
        rows[:, 0] += apart * moment[order]
        sums = [self._sums(rows, rows[:, 3])]
        sums += [
            self._sums_across(rows, rows - [lag * apart, 0, 0, 0]) for lag in range(1, TIME_LAGS)
        ]
        step /= self.survey.space.time_scale
        return [
            self._table(each).assign(time_lag=round(lag * step, 9)) for lag, each in enumerate(sums)
        ]

    def _by_responses(self, points: np.ndarray, values: np.ndarray) -> list[pd.DataFrame]:
        """A cross-variogram uses the sites that have both responses.

        If they are few, it is `pseudo`: from half the squared difference of the two standardised
        responses at all pairs, less its value in the first bin, which stands for the nugget.
        """
        names, place, tables = self.survey.responses, Sites.of(points[:, :3]).of_row, []
        own = [points[:, 4] == variable for variable in range(len(names))]
        for a, b in combinations_with_replacement(range(len(names)), 2):
            shared, i, j = np.intersect1d(place[own[a]], place[own[b]], return_indices=True)
            first, second = (
                np.column_stack([points[m, :3], values[m] / values[m].std()])
                for m in (own[a], own[b])
            )
            if pseudo := a != b and len(shared) < _SHARED_SITES:
                sums = self._sums_across(first, second)
            elif a == b:
                sums = self._sums(first, first[:, 3])
            else:  # (da + db)^2 - (da - db)^2 = 4 da db
                sums, less = (
                    self._sums(first[i], first[i, 3] + sign * second[j, 3]) for sign in (1, -1)
                )
                sums[..., 2] = (sums[..., 2] - less[..., 2]) / 4
            table = self._table(sums)
            if pseudo:
                table["gamma"] -= table["gamma"].iloc[:1].sum()
            table["gamma"] *= values[own[a]].std() * values[own[b]].std()
            tables.append(table.assign(first=names[a], second=names[b], pseudo=pseudo))
        return tables

    def _table(self, sums: np.ndarray) -> pd.DataFrame:
        survey, robust = self.survey, self.estimator == "cressie"
        direction, slot = np.nonzero(sums[:, :, 0])
        pairs, distance, change = sums[direction, slot].T
        gamma = (change / pairs) ** 4 / (0.457 + 0.494 / pairs) if robust else change / pairs
        columns = {"distance": distance / pairs, "gamma": gamma / 2, "pairs": pairs.astype(int)}
        columns |= {"lower": self.edges[slot], "upper": self.edges[slot + 1]}
        if len(self.directions):
            columns["direction"] = self.directions[direction, 0]
            if survey.space.dim == 3:
                columns["dip"] = self.directions[direction, 1]
        return pd.DataFrame(columns)

    def require_pairs(self) -> None:
        """Raise if every bin is empty."""
        if self.table.empty:
            raise ValueError(
                f"Too few points: no two of the {len(self.survey.values)} locations of "
                f"{self.survey.response!r} make a pair in any bin, up to {self.edges[-1]:g}. "
                "Raise the cutoff or add locations."
            )

    def on_scale(self, powers: Sequence[float | None]) -> Self:
        """Return the variogram of the responses raised to these powers; see `Transform`."""
        if all(power is None for power in powers):
            return self
        return self.of(self.survey.on_scale(self.survey.transforms(powers, True)))

    def of(self, survey: Survey) -> Self:
        """Return the same variogram of the same rows, on the scale of another `survey`."""
        other = copy.copy(self)
        vars(other).pop("table", None)
        other.survey = survey
        return other

    def by_direction(self) -> Self:
        """Return this variogram along four azimuths (and, in three dimensions, dipping too)."""
        if len(self.directions):
            return self
        directions = [(azimuth, 0.0) for azimuth in _COMPASS]
        if self.survey.space.dim == 3:
            directions += [(2 * azimuth, 45.0) for azimuth in _COMPASS] + [(0.0, 90.0)]
        options = _CONE, self.max_pairs, self.random_state, self.n_jobs
        return type(self)(self.survey, self.edges, self.estimator, directions, *options)

    def lags(self) -> np.ndarray:
        """Return each bin's lag as a vector, (n_bins, 3); along the first axis if it has none."""
        angles = self.table.reindex(columns=["direction", "dip"])
        angles = angles.fillna({"direction": 90, "dip": 0})
        chords = self.survey.space.chord(self.table["distance"].to_numpy())
        return unit_vectors(angles.to_numpy(float)) * chords[:, None]

    def cloud(self, max_pairs: float | None = 1e6) -> pd.DataFrame:
        """Return every pair within the cutoff: `left` and `right` row labels, `distance`, `gamma`.

        Past about `max_pairs`, the pairs are those of a random subsample of rows, with a warning.
        """
        if self.survey.space.time or self.survey.responses[1:]:
            raise ValueError("A cloud is for one response at one time. Select those rows first.")
        survey, reach = self.survey, float(self.survey.space.chord(self.edges[-1]))
        n_pairs = min(self._n_pairs, max_pairs or np.inf)
        require_memory(100 * n_pairs, "The cloud", "Lower max_pairs.")
        rows = np.sort(self._subsample(max_pairs))
        if len(rows) < len(survey.values):
            warnings.warn(
                f"The cloud holds the pairs of {len(rows):,} of the {len(survey.values):,} rows, "
                "drawn at random. Raise max_pairs for more.",
                stacklevel=2,
            )
        points, values = survey.points(), survey.residuals()
        pairs = search_tree(points[rows]).query_pairs(reach * (1 + 1e-9), output_type="ndarray")
        left, right = rows[pairs[np.lexsort(pairs.T[::-1])]].T
        distance = np.linalg.norm(points[left] - points[right], axis=1)
        if survey.space.latlon:
            distance = 2 * EARTH_RADIUS * np.arcsin(np.minimum(distance / (2 * EARTH_RADIUS), 1))
        labels = {"left": survey.index[left], "right": survey.index[right]}
        gamma = (values[left] - values[right]) ** 2 / 2
        return pd.DataFrame(labels | {"distance": distance, "gamma": gamma})

    def describe(self) -> list[str]:
        """Return sentences on the estimator and on any subsample."""
        has_trend = len(self.survey.terms) > len(self.survey.responses)
        subject = "residuals from the trend" if has_trend else "the response"
        cutoff = self.survey.length(self.edges[-1])
        lines = [f"{self.estimator.title()} estimator on {subject}, up to {cutoff}."]
        if len(self.directions):
            lines.append(f"Directions are clockwise from north, within {self.tolerance:g} degrees.")
        if (used := len(self._paired_rows)) < len(self.survey.values):
            lines.append(f"The bins use a random subsample of {used:,} rows (see max_pairs).")
        return lines

    @cached_property
    def _paired_rows(self) -> np.ndarray:
        return self._subsample(self.max_pairs)

    @cached_property
    def _n_pairs(self) -> float:
        """The number of pairs within the cutoff, estimated from up to 2,000 rows."""
        sites, n = self.survey.sites, len(self.survey.values)
        drawn = np.random.default_rng(0).choice(np.sort(sites.of_row), min(n, 2000), replace=False)
        tree, m = search_tree(sites.points[drawn, :4]), len(drawn)
        found = tree.count_neighbors(tree, self.survey.space.chord(self.edges[-1])) - m
        return float(found / (m * (m - 1)) * n * (n - 1) / 2)

    def _subsample(self, max_pairs: float | None) -> np.ndarray:
        """Return rows, in the order of their sites, that make at most about `max_pairs` pairs."""
        rows = np.argsort(self.survey.sites.of_row, kind="stable")
        if max_pairs is None or len(rows) ** 2 / 2 <= max_pairs or self._n_pairs <= max_pairs:
            return rows
        size = max(2, int(len(rows) * np.sqrt(max_pairs / self._n_pairs)))
        rng = np.random.default_rng(self.random_state)
        return rows[np.sort(rng.choice(len(rows), size, replace=False))]


def unit_vectors(angles: np.ndarray) -> np.ndarray:
    """Return the unit vectors, (n, 3), of rows (azimuth, dip) in degrees."""
    azimuth, dip = np.radians(angles.T)
    flat = np.cos(dip)
    return np.column_stack([flat * np.sin(azimuth), flat * np.cos(azimuth), np.sin(dip)])


def _azimuths_and_dips(directions: Sequence[Any] | None, dim: int) -> np.ndarray:
    if directions is None:
        return np.empty((0, 2))
    if dim == 1:
        raise ValueError("directions need at least two coordinates.")
    angles = np.atleast_1d(np.asarray(directions, dtype=float))
    if angles.ndim == 1:
        angles = np.column_stack([angles, np.zeros_like(angles)])
    usable = angles.shape[1:] == (2,) and np.isfinite(angles).all()
    if not usable or (dim < 3 and angles[:, 1].any()):
        raise ValueError(
            "directions must be azimuths in degrees, or with three coordinates pairs "
            f"(azimuth, dip), not {directions!r}."
        )
    return angles
