"""What the three kinds of neighbourhood are given, and what they answer."""

from typing import Any, NamedTuple, Protocol

import numpy as np

from mssr_stats.geostat.covariance import Covariance
from mssr_stats.geostat.data.sites import Sites


class Data(NamedTuple):
    """The side of the Kriging equations that belongs to the sites."""

    covariance: Covariance
    sites: Sites
    placed: np.ndarray  # the sites, stretched
    noise: np.ndarray  # (n,) the variance of a site's mean from nuggets and measurement errors
    shared: np.ndarray  # (n,) the part of it that a new observation at the site has too
    drift: np.ndarray  # (n, p) the terms that the weights must reproduce

    @property
    def variances(self) -> np.ndarray:
        """The diagonal of the sites' covariance matrix."""
        return self.covariance.partial_sills[self.sites.variable] + self.noise


class Request(NamedTuple):
    """The side of the targets."""

    supports: np.ndarray  # (m, q, 3 or 5) the points whose mean is wanted
    drift: np.ndarray  # (m, p)
    site: np.ndarray  # (m,) the site at each target, or -1
    smooth: bool  # whether the targets are free of the nugget
    leave_out: bool  # whether to predict each `site` without it
    n_jobs: int
    label: str | None  # of the progress bar

    def placed(self, covariance: Covariance, part: Any = slice(None)) -> np.ndarray:
        """Return some of the supports, stretched."""
        return covariance.place(self.supports[part], self.smooth)


class System(Protocol):
    """The Kriging equations under one rule for neighbourhoods."""

    def weigh(self, columns: np.ndarray, request: Request) -> np.ndarray:
        """Return shape (m, c + 2), or NaN for a target without neighbours.

        A row holds the weighted sums of `columns` (n, c), the drop from the target's variance to
        the Kriging variance, and the variance of the predictor.
        """
