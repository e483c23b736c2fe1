"""The five planar motion models, and the motion of a clip.

A position is ``(x, y)``, with pixel centres at integers. A motion is a 3 x 3 matrix that acts on
``(x, y, 1)``. In every model, all parameters zero is the identity:

===========  ==========================  ==================================================
model        parameters                  matrix
===========  ==========================  ==================================================
translation  dx, dy                      ``[[1, 0, dx], [0, 1, dy], [0, 0, 1]]``
rigid        dx, dy, angle (radians)     ``[[cos, -sin, dx], [sin, cos, dy], [0, 0, 1]]``
similarity   dx, dy, angle, log_scale    the rigid one, its 2 x 2 block times the scale
affine       dx, dy, xx, xy, yx, yy      ``[[1 + xx, xy, dx], [yx, 1 + yy, dy], [0, 0, 1]]``
projective   the affine ones, px, py     the affine one, with last row ``[px, py, 1]``
===========  ==========================  ==================================================
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

PARAMETERS: dict[str, tuple[str, ...]] = {
    "translation": ("dx", "dy"),
    "rigid": ("dx", "dy", "angle"),
    "similarity": ("dx", "dy", "angle", "log_scale"),
    "affine": ("dx", "dy", "xx", "xy", "yx", "yy"),
    "projective": ("dx", "dy", "xx", "xy", "yx", "yy", "px", "py"),
}
MODELS = tuple(PARAMETERS)

# The matrix entry that each parameter of the projective model adds to.
_ROWS = np.array([0, 1, 0, 0, 1, 1, 2, 2])
_COLUMNS = np.array([2, 2, 0, 1, 0, 1, 0, 1])
_TURNING = ("rigid", "similarity")


def n_parameters(model: str) -> int:
    """Return a model's degrees of freedom."""
    if model not in PARAMETERS:
        raise ValueError(f"Unknown motion model {model!r}. Choose from {', '.join(MODELS)}.")
    return len(PARAMETERS[model])


def to_matrix(model: str, parameters: ArrayLike) -> np.ndarray:
    """Return the 3 x 3 matrix of a model's parameters.

    >>> to_matrix("translation", [2, -1])[:2, 2]
    array([ 2., -1.])
    """
    count = n_parameters(model)
    values = np.asarray(parameters, dtype=float)
    if values.shape != (count,):
        raise ValueError(f"The {model} model has {count} parameters; got shape {values.shape}.")
    matrix = np.eye(3)
    if model in _TURNING:
        scale = np.exp(values[3]) if model == "similarity" else 1.0
        cos, sin = scale * np.cos(values[2]), scale * np.sin(values[2])
        matrix[:2] = [[cos, -sin, values[0]], [sin, cos, values[1]]]
    else:
        matrix[_ROWS[:count], _COLUMNS[:count]] += values
    return matrix


def to_parameters(model: str, matrix: ArrayLike) -> np.ndarray:
    """Return the parameters of the model nearest to each matrix, shape (..., n_parameters)."""
    count = n_parameters(model)
    m = np.asarray(matrix, dtype=float)
    m = m / m[..., 2:, 2:]
    if model in _TURNING:
        turn = (m[..., 0, 0] + m[..., 1, 1] + 1j * (m[..., 1, 0] - m[..., 0, 1])) / 2
        values = [m[..., 0, 2], m[..., 1, 2], np.angle(turn), np.log(np.abs(turn))]
        return np.stack(values[:count], axis=-1)
    return (m - np.eye(3))[..., _ROWS[:count], _COLUMNS[:count]]


def matrix_derivatives(model: str, parameters: ArrayLike) -> np.ndarray:
    """Return the derivative of the matrix by each parameter, shape (n_parameters, 3, 3)."""
    count = n_parameters(model)
    derivatives = np.zeros((count, 3, 3))
    derivatives[np.arange(count), _ROWS[:count], _COLUMNS[:count]] = 1.0
    if model in _TURNING:
        block = to_matrix(model, parameters)[:2, :2]
        derivatives[2:, :2, :2] = [[[0, -1], [1, 0]] @ block, block][: count - 2]
    return derivatives


def transform(matrix: ArrayLike, points: ArrayLike) -> np.ndarray:
    """Move points (n, 2) by a matrix, or by each of a stack of matrices: shape (..., n, 2)."""
    m = np.asarray(matrix, dtype=float)
    moved = np.asarray(points, dtype=float) @ np.swapaxes(m[..., :2], -1, -2) + m[..., None, :, 2]
    return moved[..., :2] / moved[..., 2:]


def jacobian(model: str, parameters: ArrayLike, points: ArrayLike) -> np.ndarray:
    """Return the derivative of each moved point by each parameter, shape (n, 2, n_parameters).

    >>> jacobian("rigid", [0, 0, 0], [[3.0, 4.0]])[0]
    array([[ 1.,  0., -4.],
           [ 0.,  1.,  3.]])
    """
    xy = np.asarray(points, dtype=float)
    homogeneous = np.column_stack([xy, np.ones(len(xy))])
    moved = homogeneous @ to_matrix(model, parameters).T
    derivatives = matrix_derivatives(model, parameters).transpose(2, 1, 0)
    change = (homogeneous @ derivatives.reshape(3, -1)).reshape(len(xy), 3, len(derivatives.T))
    depth = moved[:, 2, None, None]
    return (change[:, :2] - moved[:, :2, None] / depth * change[:, 2:]) / depth


def fit_points(
    model: str, source: ArrayLike, target: ArrayLike, weights: ArrayLike | None = None
) -> np.ndarray:
    """Return the model's matrix that takes points `source` (n, 2) nearest to `target`.

    It minimises the weighted sum of squared distances. Parameters that the points leave open,
    as when they lie on a line, stay at the identity.

    >>> fit_points("similarity", [[0, 0], [1, 0]], [[5, 5], [7, 5]]).round(6) + 0
    array([[2., 0., 5.],
           [0., 2., 5.],
           [0., 0., 1.]])
    """
    count = n_parameters(model)
    before, after = np.asarray(source, dtype=float), np.asarray(target, dtype=float)
    share = np.ones(len(before)) if weights is None else np.asarray(weights, dtype=float)
    share = share / share.sum()
    origin, destination = share @ before, share @ after
    before, after = before - origin, after - destination
    spread = np.sqrt(share @ (before**2).sum(axis=1))
    matrix = np.eye(3)
    if spread > 1e-9 and model in _TURNING:
        turn = share @ ((after @ [1, 1j]) * (before @ [1, -1j])) / spread**2
        parameters = [0, 0, np.angle(turn), np.log(max(abs(turn), 1e-12))]
        matrix = to_matrix(model, parameters[:count])
    elif spread > 1e-9 and model != "translation":
        values = _fit_linear(before / spread, after / spread, share, count)
        units = np.array([spread, spread, 1])
        matrix = units[:, None] * to_matrix(model, values) / units
    matrix = shift_matrix(*destination) @ matrix @ shift_matrix(*-origin)
    return matrix / matrix[2, 2]


def _fit_linear(before: np.ndarray, after: np.ndarray, share: np.ndarray, count: int) -> np.ndarray:
    """Return the 6 affine or 8 projective parameters, by Gauss-Newton steps from the identity."""
    values, design = np.zeros(8), np.zeros((8, 2, len(before)))
    for _ in range(1 if count == 6 else 20):  # the affine model is linear
        inverse = 1 / (1 + before @ values[6:])
        scaled = before.T * inverse
        moved = scaled + values[2:6].reshape(2, 2) @ scaled + values[:2, None] * inverse
        design[0, 0] = design[1, 1] = inverse
        design[2:4, 0] = design[4:6, 1] = scaled
        design[6:] = -scaled[:, None] * moved
        weighted = (design[:count] * share).reshape(count, -1)
        products = weighted @ design[:count].reshape(count, -1).T
        step = np.linalg.lstsq(products, weighted @ (after.T - moved).ravel(), rcond=1e-14)[0]
        values[:count] += step
        if np.abs(step).max() < 1e-8:
            break
    return values[:count]


def shift_matrix(dx: float, dy: float) -> np.ndarray:
    """Return the matrix that adds ``(dx, dy)``."""
    return np.array([[1, 0, dx], [0, 1, dy], [0, 0, 1.0]])


def scale_matrix(scale: float) -> np.ndarray:
    """Return the matrix from a grid to one `scale` times as fine: ``(x + 0.5) scale - 0.5``."""
    offset = (scale - 1) / 2
    return np.array([[scale, 0, offset], [0, scale, offset], [0, 0, 1.0]])


def rescale(matrices: ArrayLike, scale: float) -> np.ndarray:
    """Return the same motions between grids that are `scale` times as fine."""
    return scale_matrix(scale) @ np.asarray(matrices, dtype=float) @ scale_matrix(1 / scale)


def corners(shape: tuple[int, ...]) -> np.ndarray:
    """Return the centres of the four corner pixels of an image, shape (4, 2)."""
    right, bottom = shape[1] - 1, shape[0] - 1
    return np.array([[0, 0], [right, 0], [right, bottom], [0, bottom]], dtype=float)


def motion_error(estimate: ArrayLike, truth: ArrayLike, shape: tuple[int, ...]) -> np.ndarray:
    """Return the root mean square distance, over an image, between two motions of each frame.

    >>> float(motion_error(shift_matrix(3, 4), np.eye(3), (48, 64)))
    5.0
    """
    x, y = np.meshgrid(*((np.arange(16) + 0.5) * size / 16 - 0.5 for size in shape[1::-1]))
    points = np.column_stack([x.ravel(), y.ravel()])
    gap = transform(estimate, points) - transform(truth, points)
    return np.sqrt((gap**2).sum(axis=-1).mean(axis=-1))


def check_reference(reference: int, n_frames: int) -> int:
    """Return the position of a reference frame, which may be counted from the end."""
    if not isinstance(reference, int | np.integer) or not -n_frames <= reference < n_frames:
        raise ValueError(
            f"reference must be the position of one of the {n_frames} chosen frames, "
            f"from 0 to {n_frames - 1}; got {reference!r}."
        )
    return int(reference) % n_frames


@dataclass(eq=False, repr=False)
class Motion:
    """How each frame of a clip lies on its reference frame.

    Attributes:
        matrices: Takes frame t's `(x, y, 1)` to the reference frame's. Shape (T, 3, 3).
        model: The motion model. Where frames differ, the richest one.
        reference: Position of the reference frame in the clip.
        standard_errors: Of `parameters`. Shape (T, n_parameters), or None.
        registered: False for a frame whose motion could not be found. Shape (T,), or None.
        numbers: The frames' numbers in their source. Shape (T,), or None.
    """

    matrices: np.ndarray
    model: str = "projective"
    reference: int = 0
    standard_errors: np.ndarray | None = None
    registered: np.ndarray | None = None
    numbers: np.ndarray | None = None

    def __post_init__(self) -> None:
        self.matrices = np.asarray(self.matrices, dtype=float)
        if self.matrices.ndim != 3 or self.matrices.shape[1:] != (3, 3):
            raise ValueError(
                f"Motion needs one 3 x 3 matrix a frame; got shape {self.matrices.shape}."
            )

    def __len__(self) -> int:
        return len(self.matrices)

    def __repr__(self) -> str:
        return f"<Motion: {len(self)} frames, {self.model}, reference {self.reference}>"

    @property
    def _matrix_model(self) -> str:
        """The model that describes `matrices`, also when they only summarise a dense motion."""
        return self.model if self.model in PARAMETERS else "projective"

    @property
    def parameters(self) -> np.ndarray:
        """The model's parameters for each frame, shape (T, n_parameters)."""
        return to_parameters(self._matrix_model, self.matrices)

    @property
    def table(self) -> pd.DataFrame:
        """A row a frame: the parameters, their standard errors, and whether it registered."""
        import pandas as pd

        names = PARAMETERS[self._matrix_model]
        numbers = np.arange(len(self)) if self.numbers is None else self.numbers
        table = pd.DataFrame(self.parameters, pd.Index(numbers, name="frame"), list(names))
        if self.standard_errors is not None:
            for name, errors in zip(names, self.standard_errors.T, strict=False):
                table[f"{name}_se"] = errors
        if self.registered is not None:
            table["registered"] = self.registered
        return table

    def plot(self, ax: Axes | None = None) -> Axes:
        """Plot each frame's shift against its number."""
        from mssr_stats.report.figures import new_figure

        ax = ax or new_figure(7, 3).add_subplot()
        table = self.table
        ax.plot(table.index, table["dx"], label="x")
        ax.plot(table.index, table["dy"], label="y")
        ax.set(xlabel="frame", ylabel="shift (pixels)")
        ax.locator_params(axis="x", integer=True)
        ax.legend()
        return ax
