"""From predictions of a logarithm back to the original scale."""

import re

import numpy as np
from scipy.special import ndtri

from mssr_stats.arguments import check_level
from mssr_stats.geostat.prediction.solver import Prediction

_LOGARITHM = re.compile(
    r"(?:np\.|numpy\.)?(log|log2|log10|log1p)\(\s*(?:(?P<before>[\d.]+)\s*\+\s*)?"
    r"(?:`[^`]+`|[^\W\d][\w.]*)\s*(?:(?P<sign>[-+])\s*(?P<after>[\d.]+(?:e-?\d+)?)\s*)?\)"
)
_LOG_OF_BASE = {"log": 1.0, "log1p": 1.0, "log2": np.log(2), "log10": np.log(10)}


class Logarithm:
    """A response of the form `log(y + shift)`, to any of the usual bases."""

    def __init__(self, response: str, level: float) -> None:
        if not (match := _LOGARITHM.fullmatch(response)):
            raise ValueError(
                "original_scale needs a response such as log(y), log10(y), log1p(y) or "
                f"log(y + 1), not {response!r}. For another transform, back-transform draws from "
                "simulate()."
            )
        self.factor, self.quantile = _LOG_OF_BASE[match[1]], ndtri(0.5 + check_level(level) / 2)
        self.shift = float(match["before"] or 0) + (match[1] == "log1p")
        self.shift += float(match["sign"] + match["after"]) if match["after"] else 0

    def undo(self, prediction: Prediction) -> dict[str, np.ndarray]:
        """Return the unbiased mean, the median and the interval of y.

        The mean is exp(m + (Var Y - Var m) / 2), where m predicts Y = log y. The difference of
        variances is the Kriging variance with a Lagrange term for the estimated trend.
        """
        centre = self.factor * prediction.mean
        reach = self.factor * self.quantile * np.sqrt(prediction.variance)
        logs = {
            "original_mean": centre + self.factor**2 * prediction.smoothing / 2,
            "original_median": centre,
            "original_lower": centre - reach,
            "original_upper": centre + reach,
        }
        return {name: np.exp(values) - self.shift for name, values in logs.items()}
