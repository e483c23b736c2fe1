"""The engine's coordinates: centred responses and an orthonormal design."""

from dataclasses import dataclass
from decimal import Decimal

import numpy as np

_GUARD = 1e-10  # the least standard deviation of a column on no lattice, relative to its own
_REACH = 1e4  # interquartile ranges; a value of noise further out sets neither centre nor floor


def has_intercept(design: np.ndarray | None) -> bool:
    """Tell whether a design's first column is all ones, as that of a plain mixture is."""
    return design is None or bool(np.allclose(design[:, 0], 1, rtol=1e-9))


def with_intercept(design: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return an orthonormal design that has an intercept first, and spans this one's columns."""
    if has_intercept(design):
        return design
    shares = weights / weights.sum()
    centred = design - shares @ design
    variances, axes = np.linalg.eigh((centred.T * shares) @ centred)
    slopes = centred @ axes[:, variances > 1e-12] / np.sqrt(variances[variances > 1e-12])
    return np.column_stack([np.ones(len(design)), slopes])


@dataclass(frozen=True)
class Basis:
    """An affine map that makes a design's columns orthogonal, each with mean square 1.

    The first column, the intercept, stays as it is. Shifting or rescaling a predictor changes
    the new columns at most in sign. A design without an intercept is not centred.
    """

    centre: np.ndarray
    matrix: np.ndarray

    @classmethod
    def of(cls, design: np.ndarray, weights: np.ndarray) -> "Basis":
        """Return the basis of a design under row weights."""
        shares = weights / weights.sum()
        centre = np.r_[0.0, shares @ design[:, 1:]] * has_intercept(design)
        triangle = np.linalg.qr((design - centre) * np.sqrt(shares)[:, None], mode="r")
        return cls(centre, np.linalg.inv(triangle * np.sign(np.diag(triangle))[:, None]))

    def __call__(self, design: np.ndarray) -> np.ndarray:
        return (design - self.centre) @ self.matrix

    @property
    def to_original(self) -> np.ndarray:
        """The matrix that turns coefficients of the new columns into those of the old."""
        matrix = self.matrix.copy()
        matrix[0] -= self.centre @ self.matrix
        return matrix

    def to_icomp(self, centring: np.ndarray | None, intercept: bool, raw: bool) -> np.ndarray:
        """Return the matrix from coefficients of the new columns to those that ICOMP measures.

        Those belong to the standardised design, whose variables were centred before they were
        multiplied (see `Table.centring`). With `raw`, they are the user's own.
        """
        if raw:
            return self.to_original
        slopes = np.s_[int(intercept) :, int(intercept) :]
        columns = np.linalg.inv(self.matrix[slopes])
        columns = columns if centring is None else columns @ centring
        matrix = np.eye(len(self.matrix))
        matrix[slopes] = np.linalg.inv(columns / np.linalg.norm(columns, axis=0))
        return matrix


@dataclass(frozen=True)
class NoiseBox:
    """The box over which noise is uniform, in centred coordinates.

    Attributes:
        middle: Its centre.
        edges: Its edges, as rows.
        log_density: Each variable's part of the log density, so that a row with gaps has one too.
    """

    middle: np.ndarray
    edges: np.ndarray
    log_density: np.ndarray

    @classmethod
    def of(cls, centred: np.ndarray, weights: np.ndarray, volume: bool | float) -> "NoiseBox":
        """Return the smaller box round the data: along the variables or their principal axes.

        A number for `volume` scales the box to it.
        """
        d = centred.shape[1]
        frames = [np.eye(d)]
        if not np.isnan(centred).any() and len(centred) > d:
            frames.append(np.linalg.eigh((centred.T * weights) @ centred)[1])
        views = [centred, *(centred @ axes for axes in frames[1:])]
        ends = np.array([(np.nanmin(view, axis=0), np.nanmax(view, axis=0)) for view in views])
        sides = ends[:, 1] - ends[:, 0]
        sizes = np.log(np.maximum(sides, 1e-300)).sum(axis=1)
        best = sizes.argmin()
        size = sizes[best] if isinstance(volume, bool | np.bool_) else np.log(volume)
        edges = (frames[best] * sides[best]).T * np.exp((size - sizes[best]) / d)
        log_density = -(np.log(sides[0]) + (size - sizes[0]) / d)
        return cls(frames[best] @ ends[best].mean(axis=0), edges, log_density)

    def describe(self, n_rows: float) -> str:
        """Return a sentence on the box, and on noise that takes as good as none of the rows."""
        volume = Decimal(-self.log_density.sum()).exp()  # it may be beyond a float's range
        sentence = f"The noise is uniform over a box of volume {volume:.5g}."
        if n_rows < 0.5:
            sentence += (
                " It takes less than half a row, so these data show no outliers from this model: "
                "without noise the fit is about the same, with two parameters fewer."
            )
        return sentence


@dataclass(frozen=True)
class Coordinates:
    """How a table's rows reach the engine.

    Attributes:
        centre: Each response's mean.
        spread: Its standard deviation, never below the floor's root.
        floor: The least variance along it.
        basis: The design's basis; None for a plain mixture.
        noise: The noise component's box, if there is one.
    """

    centre: np.ndarray
    spread: np.ndarray
    floor: np.ndarray
    basis: Basis | None = None
    noise: NoiseBox | None = None

    @classmethod
    def of(
        cls,
        response: np.ndarray,
        weights: np.ndarray,
        steps: np.ndarray,
        predictors: np.ndarray | None = None,
        noise: bool | float = False,
    ) -> "Coordinates":
        """Return the coordinates of a table. `noise` is True, False or the noise's volume."""
        columns = (_reined(column, weights) if noise else column for column in response.T)
        centre, variance = np.array([_moments(column, weights) for column in columns]).T
        centre = centre * has_intercept(predictors)  # only an intercept can take up a shift
        floor = np.maximum(steps**2 / 2, _GUARD**2 * variance)
        if not np.all((floor > 1e-280) & (variance < 1e280)):
            raise ValueError("A variable is too large or too small to square. Change its units.")
        return cls(
            centre,
            np.sqrt(np.maximum(variance, floor)),
            floor,
            None if predictors is None else Basis.of(predictors, weights),
            NoiseBox.of(response[weights > 0] - centre, weights[weights > 0], noise)
            if noise
            else None,
        )

    @property
    def n_terms(self) -> int:
        """The number of design columns."""
        return 1 if self.basis is None else len(self.basis.centre)

    def design(self, predictors: np.ndarray | None, n_rows: int) -> np.ndarray:
        """Return the orthonormal design; for a plain mixture, a column of ones."""
        if self.basis is None or predictors is None:
            return np.ones((n_rows, 1))
        return self.basis(predictors)

    def original(self, coefficients: np.ndarray) -> np.ndarray:
        """Turn coefficients (..., q, d) into those of the user's own design and responses."""
        turned = (
            coefficients.copy() if self.basis is None else self.basis.to_original @ coefficients
        )
        turned[..., 0, :] += self.centre
        return turned

    def columns(
        self, response: np.ndarray, predictors: np.ndarray | None, weights: np.ndarray
    ) -> list[np.ndarray]:
        """Return the engine's columns: weight, design, responses and the noise's log density.

        `response` has shape (tables, n, d), and `weights` (tables, n); either may be one table.
        """
        design = self.design(predictors, weights.shape[1])
        columns = [weights, *design.T, *(response - self.centre).transpose(2, 0, 1)]
        if self.noise is not None:
            columns.append(~np.isnan(response) @ self.noise.log_density)
        return columns


def _reined(column: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Pull in values so far out that they would cost the others their digits, such as 1e20."""
    distinct = np.unique(column[~np.isnan(column) & (weights > 0)])
    low, high = distinct[[len(distinct) // 4, -1 - len(distinct) // 4]]
    return np.clip(column, low - _REACH * (high - low), high + _REACH * (high - low))


def _moments(column: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    known = ~np.isnan(column) & (weights > 0)
    values, shares = column[known], weights[known] / weights[known].sum()
    shifted = values - values[0]
    mean = np.sum(shares * shifted)
    return values[0] + mean, np.sum(shares * (shifted - mean) ** 2)
