"""The names of the background methods, and the models behind the online ones."""

from mssr_stats.arguments import check_choice
from mssr_stats.video.background import baselines
from mssr_stats.video.background.baselines import Recursive
from mssr_stats.video.background.stauffer_grimson import StaufferGrimson

CRITERION = "ICOMP_PEU"

# The methods that learn frame by frame. Each takes one grey level and a learning rate.
ONLINE: dict[str, type[Recursive | StaufferGrimson]] = {
    "stauffer_grimson": StaufferGrimson,
    "mean": baselines.Mean,
    "approximate_median": baselines.ApproximateMedian,
    "running_average": baselines.RunningAverage,
    "previous_frame": baselines.PreviousFrame,
    "fixed_frame": Recursive,
}
METHODS = ("mixture", "stauffer_grimson", "median", *list(ONLINE)[1:])


def check_method(method: str, stabilize: bool | None, learning_rate: float | None) -> None:
    """Refuse an unknown method, and settings that it cannot take."""
    if method not in METHODS:
        raise ValueError(f"Unknown method {method!r}. Choose from {', '.join(METHODS)}.")
    check_choice("stabilize", stabilize, (True, False, None))
    if learning_rate is None:
        return
    if method not in ("running_average", "stauffer_grimson"):
        raise ValueError(
            f"The {method} method has no learning rate; running_average and stauffer_grimson do."
        )
    if not 0 < learning_rate <= 1:
        raise ValueError(f"learning_rate must be above 0 and at most 1; got {learning_rate}.")
