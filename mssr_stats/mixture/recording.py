"""How one modelled column was recorded: as levels, or as numbers that stand for intervals."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

_MOST_CELLS = 400  # over which a mean is summed; among more, rounding does not move it


@dataclass(frozen=True)
class Recording:
    """What a column's values mean. The defaults describe exact numbers.

    Attributes:
        levels: The names of a category's codes 0, 1, ..., or of an ordered one's 1, 2, ...
        distribution: The one that the formula names for a count.
        rounded: Whether a value stands for the cell that it was rounded from. A cell is one
            recording step wide and centred on the value, unless there are `edges`.
        edges: The bounds of cells that are uneven, or that hold several values each.
        centres: The value that stands for each of those cells.
        floor: A value at or below this is only known to be so.
        ceiling: The same for one at or above this.
        ends: The values that were written for those two.
        censored: Whether rows have limits of their own, in the table's extras "below" and "above".
        piles: Values that are no measurements, such as a pile of zeros. They count as missing.
    """

    levels: tuple[str, ...] = ()
    distribution: str = ""
    rounded: bool = False
    edges: np.ndarray = field(default_factory=lambda: np.zeros(0))
    centres: np.ndarray = field(default_factory=lambda: np.zeros(0))
    floor: float = -np.inf
    ceiling: float = np.inf
    ends: tuple[float, float] = (-np.inf, np.inf)
    censored: bool = False
    piles: tuple[float, ...] = ()

    @property
    def exact(self) -> bool:
        """Whether each number stands for itself alone."""
        limited = self.censored or self.floor > -np.inf or self.ceiling < np.inf
        return not (self.rounded or limited)

    def cells(self, values: np.ndarray, step: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the bounds of each value's cell, before any limit opens it."""
        if not len(self.edges):
            half = step / 2 if self.rounded else 0.0
            return values - half, values + half
        numbers = np.arange(len(self.edges), dtype=float)
        cell = np.floor(_extended(values, self.edges, numbers))
        return _extended(cell, numbers, self.edges), _extended(cell + 1, numbers, self.edges)

    def bounds(
        self, values: np.ndarray, step: float, below: Any = -np.inf, above: Any = np.inf
    ) -> tuple[np.ndarray, ...]:
        """Return the bounds of what each value stands for, and its cell's log width.

        `below` and `above` are the rows' own limits, if they have any.
        """
        lower, upper = self.cells(values, step)
        widths = np.nan_to_num(np.log(upper - lower)) if self.rounded else np.zeros(values.shape)
        floor, ceiling = np.maximum(below, self.floor), np.minimum(above, self.ceiling)
        low, high = values <= floor, values >= ceiling
        lower, upper = np.where(high, ceiling, lower), np.where(low, floor, upper)
        gaps = np.isnan(values)
        return np.where(low | gaps, -np.inf, lower), np.where(high | gaps, np.inf, upper), widths

    def recorded(self, latent: np.ndarray, step: float) -> np.ndarray:
        """Return the values that would be written down for exact ones."""
        values = latent
        if len(self.edges):
            cell, last = np.searchsorted(self.edges, latent, "right") - 1, len(self.centres) - 1
            middles = np.add(*self.cells(latent, step)) / 2
            values = np.where((cell < 0) | (cell > last), middles, self.centres[cell.clip(0, last)])
        elif self.rounded:
            values = self.centres[0] + step * np.round((latent - self.centres[0]) / step)
        values = np.where(latent <= self.floor, self.ends[0], values)
        return np.where(latent >= self.ceiling, self.ends[1], values)

    def expected(self, means: np.ndarray, sds: np.ndarray, step: float) -> np.ndarray:
        """Return the mean of what would be written down for Gaussian values."""
        from scipy.special import ndtr

        if self.exact:
            return means
        if self.rounded and np.ptp(means) + 16 * np.max(sds) < _MOST_CELLS * step:
            low, high = np.min(means - 8 * sds), np.max(means + 8 * sds)
            cuts = np.r_[self.cells(np.arange(low, high, step / 2), step)[1], self.edges]
            if not len(self.edges):
                cuts = (
                    np.unique(replace(self, floor=-np.inf, ceiling=np.inf).recorded(cuts, step))
                    + step / 2
                )
            cuts = np.unique(np.clip(cuts, self.floor, self.ceiling))
            values = self.recorded(np.r_[cuts[0] - 1e-6 * step, cuts + 1e-6 * step], step)
            rises = zip(cuts, np.diff(values), strict=True)
            return values[0] + sum(rise * ndtr((means - cut) / sds) for cut, rise in rises)
        total = means.copy()
        for sign, limit, written in (
            (1, self.floor, self.ends[0]),
            (-1, self.ceiling, self.ends[1]),
        ):
            if np.isfinite(limit):
                z = sign * (limit - means) / sds
                total += (written - means) * ndtr(z) + sign * sds * np.exp(-z * z / 2) / np.sqrt(
                    2 * np.pi
                )
        return total


def _extended(x: np.ndarray, knots: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Interpolate linearly, and carry the outer pieces on beyond the knots."""
    piece = np.clip(np.searchsorted(knots, x, "right") - 1, 0, len(knots) - 2)
    return values[piece] + (x - knots[piece]) * (np.diff(values) / np.diff(knots))[piece]
