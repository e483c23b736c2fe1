"""A GSTools model class as a family with unit-free parameters."""

from __future__ import annotations

import copy
import warnings
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from mssr_stats.geostat.covariance import FIT_BITS, Covariance, tabulate

if TYPE_CHECKING:
    from gstools import CovModel

LONGEST_RANGE = 10.0  # in extents of the data: the variogram is a straight line well before
_SHORTEST_RANGE = 1e-7
_SHORTER = (-9.0, -0.4)  # the logarithm of a nested structure's range, over the longest
LOG_SHARE = (-7.0, 7.0)  # the logarithm of one sill over another
LOG_NUGGET = np.log([1e-6, 1e3])

# Symmetric matrices of trace zero. The logarithm of an anisotropy is a combination of them, which
# unlike an angle and a ratio is smooth and identified at isotropy.
_STRAINS = np.array(
    [
        [[1, 0, 0], [0, -1, 0], [0, 0, 0]],
        [[0, 1, 0], [1, 0, 0], [0, 0, 0]],
        np.diag([1, 1, -2]) / np.sqrt(3),
        [[0, 0, 1], [0, 0, 0], [1, 0, 0]],
        [[0, 0, 0], [0, 0, 1], [0, 1, 0]],
    ]
)
_N_STRAINS = {1: 0, 2: 2, 3: 5}
_VERTICAL = 2
_STRAIN_LIMITS = (4.0, 4.0, 21.0, 4.0, 4.0)  # ratios of 50 in the plane, and 1e8 to the third axis


@dataclass(frozen=True)
class VariogramFamily:
    """The covariances of one model class, or of a sum of several, with unit-free parameters.

    In their order, the parameters are the logarithms of: the longest `len_scale` (over the data's
    extent, and averaged over the axes); the shapes; for each shorter structure of a sum, its range
    and then its sill, over those of the longest. Then come the strains, if it is anisotropic, and
    last the `extras`: here the logarithm of the nugget over the partial sill.

    Attributes:
        templates: A model for each structure, with var = len_scale = 1, from short to long.
        shapes: The free shape parameters, each with the position of its template.
        size: The extent of the data.
        len_low: The lower cut-off of a truncated power law, in the data's units.
    """

    name: str
    templates: tuple[CovModel, ...]
    shapes: tuple[tuple[int, str], ...] = ()
    size: float = 1.0
    len_low: float = 0.0
    anisotropic: bool = False
    _tables: dict[bytes, np.ndarray] = field(default_factory=dict, compare=False, repr=False)

    has_unit_sill: ClassVar[bool] = True  # so that the likelihood supplies the variance

    @property
    def dim(self) -> int:
        """The number of dimensions of space."""
        return int(self.templates[0].dim)

    @property
    def is_nugget(self) -> bool:
        """Whether this is the model without spatial correlation."""
        return bool(self.templates[0].var == 0)

    @property
    def strains(self) -> slice:
        """The positions of the parameters of the anisotropy."""
        first = 1 + len(self.shapes) + (len(self.templates) - 1) * (1 + self.has_unit_sill)
        return slice(first, first + _N_STRAINS[self.dim] * self.anisotropic)

    @property
    def reshaping(self) -> range:
        """The positions of the parameters that change a correlation function, and not just lags."""
        return range(self.strains.stop) if self.len_low else range(1, 1 + len(self.shapes))

    @property
    def n_params(self) -> int:
        """The number of covariance parameters, with the sill and the nugget."""
        return 1 if self.is_nugget else len(self.bounds) + self.has_unit_sill

    @property
    def has_edge(self) -> bool:
        """Whether the correlation ends at a finite distance, which makes for several optima."""
        return len(self.templates) == 1 and self.templates[0].correlation(np.array([2.0]))[0] == 0

    @cached_property
    def bounds(self) -> np.ndarray:
        """The limits, (n, 2). A shape stays within 1/5 to 10 times its default."""
        limits = [np.log([_SHORTEST_RANGE, LONGEST_RANGE])]
        for at, name in self.shapes:
            low, high, *kind = self.templates[at].opt_arg_bounds[name]
            ends, default = kind[0] if kind else "cc", getattr(self.templates[at], name)
            low = max(low * (1.001 if ends[0] == "o" else 1 + 1e-12), default / 5)
            high = min(high * (0.999 if ends[1] == "o" else 1 - 1e-12), default * 10)
            limits.append(np.log([low, high]))
        n_shorter, n_strains = len(self.templates) - 1, self.strains.stop - self.strains.start
        nested = [_SHORTER] * n_shorter + [LOG_SHARE] * (n_shorter * self.has_unit_sill)
        strains = [[-limit, limit] for limit in _STRAIN_LIMITS[:n_strains]]
        return np.array([*limits, *nested, *strains, *self.extra_bounds()])

    def extra_bounds(self) -> list[Any]:
        """Return the limits of the parameters that follow the strains."""
        return [LOG_NUGGET]

    def extra_starts(self) -> list[np.ndarray]:
        """Return values of those parameters to start from."""
        return [np.log([0.03]), np.log([0.5])]

    def with_anisotropy(self) -> Self:
        """Return the anisotropic version."""
        return replace(self, anisotropic=True, _tables={})

    def starts(self, log_range: float) -> list[np.ndarray]:
        """Return isotropic parameters with the classes' default shapes."""
        shapes = [np.log(getattr(self.templates[at], name)) for at, name in self.shapes]
        shorter, starts = np.arange(1 - len(self.templates), 0), []
        for gap in (1.5, 3.0) if len(shorter) else (0,):
            own = np.r_[log_range, shapes, gap * shorter]
            own = np.pad(own, (0, self.strains.stop - len(own)))
            starts += [np.r_[own, extras] for extras in self.extra_starts()]
        return starts

    def starts_from(self, isotropic: np.ndarray) -> list[np.ndarray]:
        """Return anisotropic parameters to start from: the isotropic ones, and in 3-D layers.

        An isotropic fit to boreholes finds the vertical range, at which the holes are independent,
        so no gradient leads from it to the horizontal one.
        """
        first = self.strains.start
        starts = [np.insert(isotropic, first, np.zeros(self.strains.stop - first))]
        for log_ratio in (*range(1, 8), *range(-7, 0)) if self.dim == 3 else ():
            start = starts[0].copy()
            start[0] += 2 * log_ratio / 3  # which keeps the vertical range
            start[first + _VERTICAL] = -2 * log_ratio / np.sqrt(3)
            starts.append(np.clip(start, *self.bounds.T))
        return starts

    def starts_like(self, spans: np.ndarray) -> list[np.ndarray]:
        """Return anisotropic parameters whose ranges are in proportion to the data's `spans`."""
        logs = np.log(spans)
        starts = np.vstack(
            [self.starts(logs.mean() + np.log(share)) for share in (0.05, 0.15, 0.5)]
        )
        strains = _STRAINS[: _N_STRAINS[self.dim]].diagonal(0, 1, 2)[:, : len(logs)] @ -logs
        starts[:, self.strains] = strains
        return list(np.clip(starts, *self.bounds.T))

    def shrunk(self) -> np.ndarray:
        """Mark the strains that have a prior. A third axis may well have its own range and unit."""
        position = np.arange(len(self.bounds)) - self.strains.start
        return (
            self.anisotropic
            & (position >= 0)
            & (position < _N_STRAINS[self.dim])
            & (position != _VERTICAL)
        )

    def covariance(self, parameters: np.ndarray) -> Covariance:
        """Return the covariance of points that are divided by `size`, with a partial sill of 1."""
        sills = self.shares(parameters)[:, None, None] * (not self.is_nugget)
        tables, axes = self.tables(parameters), self.axes(parameters)
        return Covariance(tables, FIT_BITS, axes, sills, np.exp(parameters[-1:]), np.ones(1))

    def model(self, parameters: np.ndarray, variances: np.ndarray) -> Any:
        """Return the model that is `covariance` times each variable's variance."""
        return self.summed(parameters, variances[0], variances[0] * np.exp(parameters[-1]))

    def summed(self, parameters: np.ndarray, var: float, nugget: float) -> CovModel:
        """Return the structures as one GSTools model."""
        if self.is_nugget:
            return type(self.templates[0])(dim=self.dim, nugget=nugget)
        models = self.structures(parameters)
        for model, share in zip(models, self.shares(parameters), strict=True):
            model.var = var * share
        total = sum(models[1:], models[0])
        total.nugget = nugget
        return total

    def structures(self, parameters: np.ndarray) -> list[CovModel]:
        """Return a GSTools model with var = 1 for each structure, its longest axis first."""
        directions, inverses, _ = np.linalg.svd(self._stretch(parameters)[: self.dim, : self.dim])
        models = copy.deepcopy(self.shaped(parameters))
        for model, ratio in zip(models, self._ratios(parameters), strict=True):
            model.len_scale = self.size * ratio / inverses[-1]
            if self.anisotropic:
                model.anis, model.angles = (
                    inverses[-1] / inverses[-2::-1],
                    _angles(directions[:, ::-1]),
                )
            if self.len_low:
                model.len_low = self.len_low
        return models

    def shaped(self, parameters: np.ndarray) -> list[CovModel]:
        """Return the templates with the shapes that `parameters` give them."""
        models = [copy.copy(template) for template in self.templates]
        for (at, name), value in zip(self.shapes, np.exp(parameters[1:]), strict=False):
            setattr(models[at], name, float(value))
        if self.len_low:
            inverses = np.linalg.svd(self._stretch(parameters)[: self.dim, : self.dim])[1]
            models[0].len_low = self.len_low * inverses[-1] / self.size
        return models

    def tables(self, parameters: np.ndarray) -> np.ndarray:
        """Return the structures' correlation functions; the last few are kept."""
        key = parameters[self.reshaping].tobytes()
        if key not in self._tables:
            if len(self._tables) > 8:
                self._tables.clear()
            self._tables[key] = np.array([tabulate(m.correlation) for m in self.shaped(parameters)])
        return self._tables[key]

    def shares(self, parameters: np.ndarray) -> np.ndarray:
        """Return each structure's share of the partial sill."""
        stop = self.strains.start
        weights = np.exp(np.append(parameters[stop + 1 - len(self.templates) : stop], 0))
        return weights / weights.sum()

    def axes(self, parameters: np.ndarray) -> np.ndarray:
        """Return the matrices, (n_structures, 4, 4), that take lags to the templates' distances."""
        axes = np.zeros((len(self.templates), 4, 4))
        axes[:, :3, :3] = self._stretch(parameters) / self._ratios(parameters)[:, None, None]
        return axes

    def _ratios(self, parameters: np.ndarray) -> np.ndarray:
        first = 1 + len(self.shapes)
        return np.exp(np.append(parameters[first : first + len(self.templates) - 1], 0))

    def _stretch(self, parameters: np.ndarray) -> np.ndarray:
        """The third axis is scaled first, so that its unit does not enter the other strains."""
        if not self.anisotropic:
            return np.exp(-parameters[0]) * np.eye(3)
        strains = np.zeros(5)
        strains[: _N_STRAINS[self.dim]] = parameters[self.strains] / 2
        vertical = np.exp(strains[_VERTICAL] * _STRAINS[_VERTICAL].diagonal() - parameters[0])
        strains[_VERTICAL] = 0
        values, axes = np.linalg.eigh((strains @ _STRAINS.reshape(5, 9)).reshape(3, 3))
        return vertical[:, None] * ((axes * np.exp(values)) @ axes.T)


def _angles(axes: np.ndarray) -> np.ndarray:
    """Return GSTools' angles for the main axes, which are the columns of `axes`."""
    if len(axes) == 2:
        return np.array([np.arctan2(axes[1, 0], axes[0, 0]) % np.pi])
    from scipy.spatial.transform import Rotation

    first, second = (axes[:, j] * (-1 if axes[j, j] < 0 else 1) for j in range(2))
    with warnings.catch_warnings(action="ignore"):  # in gimbal lock the angles are still right
        rotation = np.column_stack([first, second, np.cross(first, second)])
        return Rotation.from_matrix(rotation).as_euler("zyx")


def grid_minima(scores: np.ndarray, most: int) -> np.ndarray:
    """Return the indices of the lowest `most` local minima of a sequence, the lowest first."""
    padded = np.r_[np.inf, scores, np.inf]
    minima = np.flatnonzero((scores < padded[:-2]) & (scores <= padded[2:]))
    return minima[np.argsort(scores[minima], kind="stable")[:most]]
