"""The empirical variogram."""

import warnings
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from mssr_stats.arguments import check_choice
from mssr_stats.geostat.data.sites import search_tree
from mssr_stats.geostat.data.space import EARTH_RADIUS, positive
from mssr_stats.geostat.data.survey import Survey
from mssr_stats.geostat.variography.pairs import sum_pairs
from mssr_stats.runtime import TooLargeError, require_memory

DEFAULT_BINS = 15
MAX_BINS = 10_000
MAX_PAIRS = 1e9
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
        if edges.ndim > 1 or len(edges) < 2 or not 0 <= edges[0] < edges[-1] < np.inf:
            raise ValueError(f"bins must be a number, or rising edges from 0 up, not {bins!r}.")
        if not (np.diff(edges) > 0).all():
            raise ValueError("The edges in bins must rise. Sort them and remove repeats.")
        count = len(edges) - 1.0
    else:
        cutoff = cutoff or 0.33333 * survey.sites.size
        count = np.ceil(cutoff / width - 1e-9) if width else np.float64(bins or DEFAULT_BINS)
        if bins == 0 or count < 1 or count % 1:
            raise ValueError(f"bins must be a whole number from 1, or edges, not {bins!r}.")
    if count > MAX_BINS:
        raise TooLargeError(f"That makes {count:,.0f} bins, past {MAX_BINS:,}. Use wider ones.")
    if np.ndim(bins):
        return edges
    return np.minimum(np.arange(count + 1) * (width or cutoff / count), cutoff)


class EmpiricalVariogram:
    """The semivariances of a survey, in bins of distance and direction.

    Attributes:
        survey: The rows that are used.
        edges: The edges of the bins.
    """

    def __init__(
        self,
        survey: Survey,
        edges: np.ndarray | None = None,
        estimator: str = "classical",
        directions: Sequence[Any] | None = None,
        tolerance: float = 22.5,
        max_pairs: float | None = MAX_PAIRS,
        random_state: int | None = 0,
        n_jobs: int = -1,
    ) -> None:
        self.estimator = str(estimator).lower()
        check_choice("estimator", self.estimator, ("classical", "cressie"))
        if positive(tolerance, "tolerance", "an angle above 0 and up to 90") > 90:
            raise ValueError(f"tolerance must be an angle above 0 and up to 90, not {tolerance}.")
        if max_pairs not in (None, np.inf) and positive(max_pairs, "max_pairs", "a count") < 1:
            raise ValueError(f"max_pairs must be at least 1, or None, not {max_pairs}.")
        self.survey, self.tolerance, self.max_pairs = survey, tolerance, max_pairs
        self.edges = bin_edges(survey) if edges is None else edges
        self.directions = _azimuths_and_dips(directions, survey.space.dim)
        self.random_state, self.n_jobs = random_state, n_jobs
        self.arguments = survey.arguments()

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each bin that holds pairs: mean `distance`, `gamma`, `pairs`, and its edges.

        A directional variogram also has `direction`, the azimuth, and in three dimensions `dip`.
        """
        survey, rows, robust = self.survey, self._paired_rows, self.estimator == "cressie"
        sums = sum_pairs(
            survey.points()[rows], survey.residuals()[rows],
            survey.space.chord(self.edges), unit_vectors(self.directions), float(self.tolerance),
            robust, EARTH_RADIUS * survey.space.latlon, self.n_jobs,
        )  # fmt: skip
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

    def by_direction(self) -> Self:
        """Return this variogram along four azimuths (and, in three dimensions, dipping too)."""
        if len(self.directions):
            return self
        directions = [(azimuth, 0.0) for azimuth in _COMPASS]
        if self.survey.space.dim == 3:
            directions += [(2 * azimuth, 45.0) for azimuth in _COMPASS] + [(0.0, 90.0)]
        options = self.tolerance, self.max_pairs, self.random_state, self.n_jobs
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
        subject = "residuals from the trend" if len(self.survey.terms) > 1 else "the response"
        lines = [f"{self.estimator.title()} estimator on {subject}, up to {self.edges[-1]:.4g}."]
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
        tree, m = search_tree(sites.points[drawn]), len(drawn)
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
