"""The constants of the Bayesian method, and the options that a caller chooses."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from mssr_stats.arguments import check_choice
from mssr_stats.superres.imaging.operator import ORDERS

PRIORS = ("edge", "matern", "squared_exponential")


@dataclass(frozen=True)
class BlurSettings:
    """Constants of the estimate of the blur. Widths are standard deviations in coarse pixels."""

    typical: float = 0.45  # a sensor's own pixel gives 0.29, and a lens adds to it
    limits: tuple[float, float] = (0.25, 4.0)  # of the estimate
    safe: float = 0.38  # the width that is undone in any frames, if they show as much
    codec: float = 0.8  # the most that a codec is taken to add
    prior_weight: float = 30.0  # of `typical`, in determined values; it matters only without detail
    # Shares of edges that are clean steps, and their width's weight at each
    step_weight: tuple[tuple[float, float], tuple[float, float]] = ((0.1, 0.4), (0.0, 0.5))
    region: int = 288  # fine pixels on a side of the region that is used
    lowest_frequency: float = 0.4  # radians times the width; lower ones tell only of the scene
    step_size: float = 0.7  # under 1, because the prior follows a round late
    most_edges: int = 3000  # pixels on edges whose profiles are measured
    clean_step: float = 0.006  # share of a profile's variance that a blurred step may leave over
    sharpest: float = 0.1  # the quantile of the steps' widths that is taken for the blur
    # Smoothed residuals over white noise's: from doubt to certainty of a codec
    blotches: tuple[float, ...] = (1.05, 1.12)
    # Residuals over the reference frame's finest detail: likewise
    stripped: tuple[float, ...] = (1.1, 1.25)
    most_inflation: float = 4.0  # factor on the noise
    flow_inflation: float = 2.0  # factor by which dense flow, bending to errors, hides them


@dataclass(frozen=True)
class BayesSettings:
    """Constants of the Bayesian method. Change one through ``reconstruct(..., settings=...)``."""

    rounds: int = 8  # of estimation, at most
    warm_rounds: int = 3  # the same from an earlier image, or for colour after brightness
    noise_floor: float = 0.004  # of the scene's standard deviation; about the rounding of 8 bits
    adapted_strength: float = 1.15  # factor on a prior that was read from the mean, and so overfits
    tolerance: float = 0.05  # of the solves between rounds, in posterior standard deviations
    least_discount: float = 0.02  # weight of a frame that differs by more than noise
    lone_frames: float = 1.25  # frames' worth of observations that residuals need to measure noise
    # The edge prior
    edge_window: float = 0.8  # fine pixels over which the structure tensor is averaged
    draw_window: float = 1.2  # the same where the tensor includes one random draw
    slope_floor: float = 0.05  # least variance of a slope, over the image's mean squared slope
    orientation_doubt: float = 0.25  # share of an edge's energy that `sd` lets run along it
    unseen_slope: float = 1.0  # a slope's variance over the picture's, where nothing is seen
    # Weights against outliers
    outlier_window: float = 1.0  # coarse pixels over which squared residuals are averaged
    usual_square: float = 2.5  # mean square there, in variances, that Gaussian noise seldom passes
    aliasing_shift: float = 0.2  # coarse pixels: aliasing parts two frames as such a shift would
    smoothed_aliasing_shift: float = 0.004  # the same between smoothed frames
    # Prior standard deviations of one correction to the motion
    shift_sd: float = 0.25  # coarse pixels
    exposure_sd: float = 0.03  # gain, and offset in the scene's standard deviations
    flow_sd: float = 0.1  # coarse pixels, for a local correction
    flow_window: float = 2.0  # coarse pixels over which a local correction is fitted
    blur: BlurSettings = BlurSettings()


@dataclass(frozen=True)
class BayesOptions:
    """What the caller knows or chooses; `reconstruct` describes each. None is to be estimated."""

    prior: str = "edge"
    noise: float | None = None
    strength: float | None = None
    length: float | None = None
    robust: bool | Literal["all"] = True
    order: str = "blur-warp"
    rounds: int | None = None
    cautious: bool = True
    settings: BayesSettings = BayesSettings()
    # `reconstruct` fills in the rest.
    refine: str | None = None  # the motion model to refine
    seed: int = 0
    n_jobs: int = 1
    inflation: float = 1.0  # by which the residuals understate the errors

    def __post_init__(self) -> None:
        if self.prior not in PRIORS:
            raise ValueError(f"prior must be one of {', '.join(PRIORS)}; got {self.prior!r}.")
        check_choice("order", self.order, ORDERS)
        check_choice("robust", self.robust, (True, False, "all"))
        check_choice("cautious", self.cautious, (True, False))
        for name in ("noise", "strength", "length"):
            if (value := getattr(self, name)) is not None and not 0 < value < np.inf:
                raise ValueError(f"{name} must be positive, or None to estimate it; got {value}.")
        if self.rounds is not None and (
            not isinstance(self.rounds, int | np.integer) or not 0 <= self.rounds <= 100
        ):
            raise ValueError(f"rounds must be a whole number from 0 to 100; got {self.rounds!r}.")
        if self.length is not None and self.prior == "edge":
            raise ValueError("The edge prior has no length. Leave it out, or choose another prior.")


OPTIONS = tuple(BayesOptions.__annotations__)[:-4]  # those that a caller may give
DEFAULTS = BayesSettings()
