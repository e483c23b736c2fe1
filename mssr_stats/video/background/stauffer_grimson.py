"""Stauffer and Grimson's online mixture (Mercimek 2013, section 4.2)."""

from dataclasses import astuple, dataclass, replace

import numpy as np

from mssr_stats.runtime import kernel

_COMPONENTS = 3


@dataclass(frozen=True)
class StaufferGrimsonSettings:
    """The constants of `StaufferGrimson`."""

    match: float = 2.5  # standard deviations within which a value belongs to a component
    background_share: float = 0.7  # of the weight, held by the components of the background
    first_sd: float = 15.0  # of a new component, in 255ths of the range
    least_sd: float = 4.0  # in the same units


class StaufferGrimson:
    """Three spherical Gaussians a pixel, updated by eqs. 4.5 and 4.6.

    A value matches a component within 2.5 standard deviations; one that matches none replaces
    the weakest. Ranked by weight / sd, the first components that hold 70% of the weight are the
    background. The rate of eq. 4.6, rate * density, depends on the units and is all but zero for
    8-bit colour, so we use rate / weight, which makes each mean a running mean of its matches.

    `step` is a 255th of the frames' range. Frames are (H, W, channels), with NaN where missing.
    """

    settings = StaufferGrimsonSettings()

    def __init__(self, step: float, learning_rate: float | None = None) -> None:
        self.step = step
        self.rate = 0.01 if learning_rate is None else learning_rate
        self._state = np.empty(0)  # (H, W, component, [weight, variance, *mean])
        self._count = 0

    @property
    def image(self) -> np.ndarray:
        """The mean of each pixel's first component."""
        first = self._state[:, :, 0]
        return np.where(first[..., :1] > 0, first[..., 2:] * self.step, np.nan)

    def update(self, frame: np.ndarray, sensitivity: float = 1.0) -> np.ndarray:
        """Learn from a frame, and return where it matched no background component."""
        if not self._count:
            self._state = np.zeros((*frame.shape[:2], _COMPONENTS, 2 + frame.shape[2]))
        self._count += 1
        foreground = np.zeros(frame.shape[:2], bool)
        rate = max(self.rate, 1 / (2 * self._count))  # the first frames have no past to respect
        values = np.divide(frame, self.step, dtype=float)
        settings = replace(self.settings, match=self.settings.match / sensitivity)
        _update(values, self._state, rate, astuple(settings), foreground)
        return foreground


@kernel
def _update(
    frame: np.ndarray, state: np.ndarray, rate: float, settings: tuple, foreground: np.ndarray
) -> None:
    reach, background_share, first_sd, least_sd = settings
    height, width, d = frame.shape
    for row in range(height):
        for column in range(width):
            value, mixture = frame[row, column], state[row, column]
            if np.isnan(value[0]):
                continue
            match, ahead, distance = -1, 0.0, 0.0
            for k in range(_COMPONENTS):
                distance = 0.0
                for c in range(d):
                    distance += (value[c] - mixture[k, 2 + c]) ** 2 / d
                if mixture[k, 0] > 0 and distance < reach**2 * mixture[k, 1]:
                    match = k
                    break
                ahead += mixture[k, 0]
            foreground[row, column] = ahead > background_share

            for k in range(_COMPONENTS):
                mixture[k, 0] *= 1 - rate
            if match < 0:
                match, pace = _COMPONENTS - 1, 1.0
                mixture[match, 0], mixture[match, 1] = rate, first_sd**2
            else:
                mixture[match, 0] += rate
                pace = rate / mixture[match, 0]
                variance = mixture[match, 1] + pace * (distance - mixture[match, 1])
                mixture[match, 1] = max(variance, least_sd**2)
            for c in range(d):
                mixture[match, 2 + c] += pace * (value[c] - mixture[match, 2 + c])
            _rank(mixture)


@kernel(inline="always")
def _rank(mixture: np.ndarray) -> None:
    """Make the weights sum to one, and sort the components by falling weight / sd."""
    total = 0.0
    for k in range(_COMPONENTS):
        total += mixture[k, 0]
    for k in range(_COMPONENTS):
        mixture[k, 0] /= total
        for j in range(k, 0, -1):
            this = mixture[j, 0] ** 2 * mixture[j - 1, 1]
            last = mixture[j - 1, 0] ** 2 * mixture[j, 1]
            if mixture[j, 0] > 0 and (mixture[j - 1, 0] == 0 or this > last):
                for c in range(mixture.shape[1]):
                    mixture[j, c], mixture[j - 1, c] = mixture[j - 1, c], mixture[j, c]
