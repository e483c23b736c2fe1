"""Powers of a response, on whose scale it may be Gaussian, and the way back."""

import re
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

_LOGARITHM = re.compile(
    r"(?:np\.|numpy\.)?(log|log2|log10|log1p)\(\s*(?:(?P<before>[\d.]+)\s*\+\s*)?"
    r"(?:`[^`]+`|[^\W\d][\w.]*)\s*(?:(?P<sign>[-+])\s*(?P<after>[\d.]+(?:e-?\d+)?)\s*)?\)"
)
_LOG_OF_BASE = {"log": 1.0, "log1p": 1.0, "log2": np.log(2), "log10": np.log(10)}


class Logarithm(NamedTuple):
    """A response of the form `log(y + shift) / factor`."""

    factor: float
    shift: float

    @classmethod
    def of(cls, response: str) -> "Logarithm | None":
        """Recognise a logarithm of one column, to any of the usual bases."""
        if not (match := _LOGARITHM.fullmatch(response)):
            return None
        shift = float(match["before"] or 0) + (match[1] == "log1p")
        shift += float(match["sign"] + match["after"]) if match["after"] else 0
        return cls(_LOG_OF_BASE[match[1]], shift)

    def undo(self, values: np.ndarray) -> np.ndarray:
        """Return y."""
        return np.exp(self.factor * values) - self.shift


@dataclass(frozen=True)
class Transform:
    """The map from the formula's scale to that of a Gaussian field.

    It raises the *amount* to a power, where 0 stands for the logarithm. The amount is the response,
    or `y + shift` if the response is `log(y + shift)`.

    Attributes:
        power: None leaves the response as it is.
        logarithm: What the response is, if it is a logarithm.
        floor: The least value that the response can take.
        limit: Values of the field below this one are seen as `floor`. It lies above `floor` if
            the data hold zeros, which are thereby censored.
        top: The largest value in the data. They say nothing about the map beyond it, so it goes on
            as a straight line, which keeps an uncertain prediction from exploding.
        levels: The two values of an indicator, between which its mean and quantiles must lie.
    """

    power: float | None = None
    logarithm: Logarithm | None = None
    floor: float = -np.inf
    limit: float = -np.inf
    top: float = np.inf
    levels: tuple[float, float] = (-np.inf, np.inf)

    @classmethod
    def of(cls, response: str, values: np.ndarray, power: float | None, bounded: bool) -> Self:
        """Return a transform for these values. Only a `bounded` one knows that amounts end at 0."""
        logarithm = Logarithm.of(response)
        if power is not None and not is_amount(response, values):
            raise ValueError(
                f"{response!r} is not an amount with more than two values and none below zero, so "
                "it has no power or logarithm. Pass transform=None."
            )
        power = None if power == own_power(response) else power
        if not (bounded or power is not None) or not is_amount(response, values):
            is_indicator = bounded and len(np.unique(values)) == 2
            return (
                cls(levels=(values.min(), values.max())) if is_indicator else cls(None, logarithm)
            )
        factor, shift = logarithm or (0.0, 0.0)
        amounts = np.exp(factor * values) if logarithm else values
        zero = max(shift, 0.0) * (amounts.min() >= shift * (1 - 1e-12))
        at_zero = amounts <= zero * (1 + 1e-12)
        halfway = (zero + amounts[~at_zero].min()) / 2
        ends = np.array([zero, halfway if at_zero.any() else zero])
        if logarithm:
            with np.errstate(divide="ignore"):
                ends = np.log(ends if zero or power is None else [halfway] * 2) / factor
        return cls(power, logarithm, float(ends[0]), float(ends[1]), float(values.max()))

    @property
    def name(self) -> str:
        """What a table of candidates calls it."""
        names = {None: "none", 0: "log", 0.5: "sqrt", 1: "antilog"}
        return names.get(self.power) or f"power {self.power:g}"

    def label(self, response: str) -> str:
        """Return the transformed response as a formula would spell it."""
        if self.power is None:
            return response
        if self.logarithm:
            inner = response[response.index("(") + 1 : -1] + " + 1" * ("log1p" in response)
            response = inner if self.power in (0.5, 1) or not self.logarithm.shift else f"({inner})"
        if self.power in (0, 0.5):
            return f"{self.name}({response})"
        return response if self.power == 1 else f"{response}^{self.power:g}"

    def forward(self, values: np.ndarray | float) -> np.ndarray:
        """Return the field's values. Those below `limit` are raised to it."""
        values = np.maximum(values, self.limit)
        if self.power is None:
            return values
        inside = np.minimum(values, self.top)
        amounts = self._amounts(inside)
        with np.errstate(divide="ignore"):
            curve = amounts**self.power if self.power else np.log(amounts)
        return curve + (values - inside) * self._top_slope

    def backward(self, field: np.ndarray) -> np.ndarray:
        """Return the response."""
        lowest = self.forward(self.limit)
        if self.power is None:
            return np.where(field < lowest, self.floor, field)
        inside = np.clip(field, lowest, self.forward(self.top) if self.top < np.inf else None)
        if self.logarithm:
            curve = np.log(inside) / (self.power * self.logarithm.factor)
        else:
            curve = inside ** (1 / self.power) if self.power else np.exp(inside)
        return np.where(field < lowest, self.floor, curve + (field - inside) / self._top_slope)

    def slope(self, values: np.ndarray | float) -> np.ndarray:
        """Return the derivative of `forward`."""
        if self.power is None:
            return np.ones_like(values)
        amounts = self._amounts(np.clip(values, self.limit, self.top))
        inner = self.logarithm.factor * amounts if self.logarithm else 1
        return (self.power or 1) * amounts ** (self.power - 1) * inner

    @property
    def _top_slope(self) -> float:
        return float(self.slope(self.top)) if self.top < np.inf else 1.0

    def _amounts(self, values: np.ndarray) -> np.ndarray:
        return np.exp(self.logarithm.factor * values) if self.logarithm else values


def own_power(response: str) -> float:
    """Return the power of its amount that a response already is."""
    return 0.0 if Logarithm.of(response) else 1.0


def is_amount(response: str, values: np.ndarray) -> bool:
    """Tell whether a response, or what it is the logarithm of, is a quantity that ends at zero."""
    if len(np.unique(values)) <= 2:
        return False
    if Logarithm.of(response):
        return True
    return bool(values.min() >= 0) and not re.match(r"(np\.)?log\w*\(", response)
