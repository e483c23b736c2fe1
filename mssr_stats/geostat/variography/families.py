"""A GSTools model class as a family with unit-free parameters."""

from __future__ import annotations

import copy
import warnings
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from gstools import CovModel

DEFAULT_MODELS = ("Spherical", "Exponential", "Gaussian", "Matern", "Stable", "Nugget")
LONGEST_RANGE = 10.0  # in extents of the data: the variogram is a straight line well before
_SHORTEST_RANGE = 1e-6
_ABBREVIATIONS = {"sph": "spherical", "exp": "exponential", "gau": "gaussian", "mat": "matern"}
_ABBREVIATIONS |= {"matérn": "matern", "nug": "nugget"}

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
_STRAIN_LIMITS = (4.0, 4.0, 9.0, 4.0, 4.0)  # ratios of 50 in the plane, 2,000 across layers


@dataclass(frozen=True)
class VariogramFamily:
    """The correlation functions of one model class.

    The parameters are the logarithm of `len_scale` (over the data's extent, and averaged over
    the axes), the logarithms of the shape parameters, and the strains if it is anisotropic.
    """

    name: str
    template: CovModel  # with var = len_scale = 1, isotropic and without a nugget
    shapes: tuple[str, ...]
    anisotropic: bool = False

    @property
    def is_nugget(self) -> bool:
        """Whether this is the model without spatial correlation."""
        return bool(self.template.var == 0)

    @property
    def n_strains(self) -> int:
        """The number of parameters of the anisotropy."""
        return _N_STRAINS[self.template.dim] if self.anisotropic else 0

    @property
    def n_params(self) -> int:
        """The number of covariance parameters, with the sill and the nugget."""
        return 1 if self.is_nugget else 3 + len(self.shapes) + self.n_strains

    @property
    def has_edge(self) -> bool:
        """Whether the correlation ends at a finite distance, which makes for several optima."""
        return bool(self.template.correlation(np.array([2.0]))[0] == 0)

    def with_anisotropy(self) -> VariogramFamily:
        """Return the anisotropic version."""
        return replace(self, anisotropic=True)

    def start(self, log_range: float) -> np.ndarray:
        """Return isotropic parameters with the class's default shape."""
        shapes = [np.log(getattr(self.template, name)) for name in self.shapes]
        return np.r_[log_range, shapes, np.zeros(self.n_strains)]

    def starts_from(self, isotropic: np.ndarray) -> list[np.ndarray]:
        """Return anisotropic parameters to start from: the isotropic ones, and in 3-D layers.

        An isotropic fit to boreholes finds the vertical range, at which the holes are independent,
        so no gradient leads from it to the horizontal one. The third axis may be the long one too,
        as when it is time, or in metres beside kilometres.
        """
        starts = [np.r_[isotropic, np.zeros(self.n_strains)]]
        for log_ratio in (*range(1, 8), *range(-7, 0)) if self.template.dim == 3 else ():
            start = starts[0].copy()
            start[0] += 2 * log_ratio / 3  # which keeps the vertical range
            start[len(isotropic) + 2] = -2 * log_ratio / np.sqrt(3)
            starts.append(np.clip(start, *self.bounds().T))
        return starts

    def starts_like(self, spans: np.ndarray) -> list[np.ndarray]:
        """Return anisotropic parameters whose ranges are in proportion to the data's `spans`."""
        logs = np.log(spans)
        strains = _STRAINS[: self.n_strains].diagonal(0, 1, 2)[:, : len(logs)] @ -logs
        starts = np.array([self.start(logs.mean() + np.log(share)) for share in (0.05, 0.15, 0.5)])
        starts[:, -self.n_strains :] = strains
        return list(np.clip(starts, *self.bounds().T))

    def bounds(self) -> np.ndarray:
        """Return the limits, (n, 2). A shape stays within 1/5 to 10 times its default."""
        limits = [np.log([_SHORTEST_RANGE, LONGEST_RANGE])]
        for name in self.shapes:
            low, high, *kind = self.template.opt_arg_bounds[name]
            ends, default = kind[0] if kind else "cc", getattr(self.template, name)
            low = max(low * (1.001 if ends[0] == "o" else 1 + 1e-12), default / 5)
            high = min(high * (0.999 if ends[1] == "o" else 1 - 1e-12), default * 10)
            limits.append(np.log([low, high]))
        return np.array(limits + [[-limit, limit] for limit in _STRAIN_LIMITS[: self.n_strains]])

    def shaped(self, parameters: np.ndarray) -> CovModel:
        """Return the template with the shape that `parameters` give it."""
        model = copy.copy(self.template)
        for name, value in zip(self.shapes, np.exp(parameters[1:]), strict=False):
            setattr(model, name, float(value))
        return model

    def stretch(self, parameters: np.ndarray) -> np.ndarray:
        """Return the symmetric matrix (3, 3) that takes lags to the template's distances."""
        if not self.n_strains:
            return np.exp(-parameters[0]) * np.eye(3)
        values, axes = np.linalg.eigh(self._strain(parameters))
        return (axes * np.exp(values - parameters[0])) @ axes.T

    def model(self, parameters: np.ndarray, size: float, var: float, nugget: float) -> CovModel:
        """Return the GSTools model for data of extent `size`, its longest axis first."""
        dim = self.template.dim
        if self.is_nugget:
            return type(self.template)(dim=dim, nugget=nugget)
        model = copy.deepcopy(self.shaped(parameters))
        model.var, model.nugget, model.len_scale = var, nugget, size * np.exp(parameters[0])
        if self.n_strains:
            values, axes = np.linalg.eigh(self._strain(parameters)[:dim, :dim])
            model.len_scale = model.len_scale * np.exp(-values)
            model.angles = _angles(axes)
        return model

    def _strain(self, parameters: np.ndarray) -> np.ndarray:
        strains = parameters[1 + len(self.shapes) :][: self.n_strains]
        return np.tensordot(strains, _STRAINS[: self.n_strains], 1) / 2


def _angles(axes: np.ndarray) -> np.ndarray:
    """Return GSTools' angles for the main axes, which are the columns of `axes`."""
    if len(axes) == 2:
        return np.array([np.arctan2(axes[1, 0], axes[0, 0]) % np.pi])
    from scipy.spatial.transform import Rotation

    first, second = (axes[:, j] * (-1 if axes[j, j] < 0 else 1) for j in range(2))
    with warnings.catch_warnings(action="ignore"):  # in gimbal lock the angles are still right
        rotation = np.column_stack([first, second, np.cross(first, second)])
        return Rotation.from_matrix(rotation).as_euler("zyx")


def families(models: Any, dim: int) -> list[VariogramFamily]:
    """Return a family for each name, GSTools class, or instance (whose shape is then held)."""
    if models is None:
        models = DEFAULT_MODELS
    elif not isinstance(models, list | tuple | set | np.ndarray):
        models = [models]
    listed = sorted(models, key=str) if isinstance(models, set) else models
    found = {family.name: family for family in (_family(model, dim) for model in listed)}
    if not found:
        raise ValueError(f"models is empty. Name at least one, such as {DEFAULT_MODELS}.")
    return list(found.values())


def _family(model: Any, dim: int) -> VariogramFamily:
    import gstools

    if isinstance(model, str):
        model = _class_named(model)
    kind = model if isinstance(model, type) else type(model)
    if not issubclass(kind, gstools.CovModel) or kind is gstools.CovModel:
        raise ValueError(f"models takes names, or GSTools model classes or objects, not {model!r}.")
    if kind is gstools.Nugget:
        return VariogramFamily("Nugget", kind(dim=dim, nugget=1.0), ())
    if issubclass(kind, gstools.SumModel):
        raise ValueError("A sum of models cannot be fitted. Pass it to ms.kriging as model=.")
    held = {} if model is kind else {name: getattr(model, name) for name in model.opt_arg}
    with warnings.catch_warnings(action="ignore"):  # the dimension is checked next
        template = kind(dim=dim, **held)
    if not template.check_dim(dim):
        raise ValueError(f"{template.name} is not a valid model in {dim} dimensions. Leave it out.")
    if held:
        shape = ", ".join(f"{name}={value:g}" for name, value in held.items())
        return VariogramFamily(f"{template.name}({shape})", template, ())
    free = tuple(name for name in template.opt_arg if getattr(template, name) > 0)
    return VariogramFamily(template.name, template, free)


def known_models() -> dict[str, type]:
    """Return GSTools' model classes, by their names in lower case."""
    import gstools

    return {
        key.lower(): kind
        for key, kind in vars(gstools.covmodel).items()
        if isinstance(kind, type) and kind not in (gstools.CovModel, gstools.SumModel)
    }


def _class_named(name: str) -> type:
    known = known_models()
    key = _ABBREVIATIONS.get(name.lower(), name.lower())
    if key not in known:
        choices = ", ".join(sorted(kind.__name__ for kind in known.values()))
        raise ValueError(f"There is no variogram model {name!r}. Choose from: {choices}.")
    return known[key]


def grid_minima(scores: np.ndarray, most: int) -> np.ndarray:
    """Return the indices of the lowest `most` local minima of a sequence, the lowest first."""
    padded = np.r_[np.inf, scores, np.inf]
    minima = np.flatnonzero((scores < padded[:-2]) & (scores <= padded[2:]))
    return minima[np.argsort(scores[minima], kind="stable")[:most]]
