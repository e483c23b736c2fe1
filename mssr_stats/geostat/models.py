"""Models that GSTools lacks, for several variables and for space and time; and their tables."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from mssr_stats.geostat.covariance import Covariance, bits_needed, tabulate, with_nugget
from mssr_stats.geostat.data.space import EARTH_RADIUS, Space, positive

if TYPE_CHECKING:
    from gstools import CovModel


@dataclass
class Metric:
    """A space-time model in which time is one more axis: C = joint(sqrt(h^2 + (speed * t)^2)).

    Attributes:
        joint: A GSTools model in the dimensions of space.
        speed: The distance that one unit of time stands for. Dates are in days.
    """

    joint: CovModel
    speed: float
    name = "metric"

    def parts(self) -> dict[str, CovModel]:
        """Return the GSTools models, the spatial one first."""
        return {"joint": self.joint}

    def _covariance(self, space: Space) -> Covariance:
        covariance = _single(self.joint, space)
        length = 1 / np.linalg.svd(covariance.axes[0, : space.dim], compute_uv=False)[-1]
        covariance.axes[0, 3, 3] = positive(self.speed, "speed") / (length * space.time_scale)
        return covariance


@dataclass
class Separable:
    """A space-time model that is a product: C = sill * space(h) * time(t).

    Attributes:
        space: A GSTools model. Its nugget belongs to a place, and lasts over time.
        time: A GSTools model with `dim=1`, in days for dates. Its nugget belongs to a moment.
        sill: A factor. Both models usually have a sill of 1.
        nugget: The variance that each observation has for itself.
    """

    space: CovModel
    time: CovModel
    sill: float = 1.0
    nugget: float = 0.0
    name = "separable"

    def parts(self) -> dict[str, CovModel]:
        """Return the GSTools models, the spatial one first."""
        return {"space": self.space, "time": self.time}

    def _covariance(self, space: Space) -> Covariance:
        factor = positive(self.sill, "sill", "a positive number")
        return _space_time(self, space, np.zeros(2), factor)


@dataclass
class ProductSum:
    """A space-time model: C = space(h) + time(t) + k * space(h) * time(t).

    Attributes:
        space: A GSTools model. Its nugget belongs to a place, and lasts over time.
        time: A GSTools model with `dim=1`, in days for dates. Its nugget belongs to a moment.
        k: The weight of the product.
        nugget: The variance that each observation has for itself.
    """

    space: CovModel
    time: CovModel
    k: float
    nugget: float = 0.0
    name = "product-sum"

    def parts(self) -> dict[str, CovModel]:
        """Return the GSTools models, the spatial one first."""
        return {"space": self.space, "time": self.time}

    def _covariance(self, space: Space) -> Covariance:
        sills = np.array([self.space.sill, self.time.sill])
        return _space_time(self, space, sills, positive(self.k, "k", "a positive number"))


@dataclass
class Coregionalization:
    """The linear model of coregionalisation: `C_ab(h) = sum_s sills[s][a, b] rho_s(h)`.

    Attributes:
        models: GSTools models, of which only the correlation functions rho_s are used.
        sills: For each, a positive semi-definite matrix with a row for each response.
        nugget: Such a matrix for the nugget.
    """

    models: Sequence[CovModel]
    sills: Any
    nugget: Any = None
    name = "coregionalisation"

    def parts(self) -> dict[str, CovModel]:
        """Return the GSTools models."""
        return {f"structure {at + 1}": model for at, model in enumerate(self.models)}

    def _covariance(self, space: Space) -> Covariance:
        size = (space.n_variables,) * 2
        nugget = np.zeros(size) if self.nugget is None else self.nugget
        matrices = [np.asarray(matrix, float) for matrix in [*self.sills, nugget]]
        if len(matrices) != len(self.models) + 1 or any(m.shape != size for m in matrices):
            raise ValueError(
                f"The formula has {size[0]} responses, so the nugget and each of the "
                f"{len(self.models)} model(s) need a {size[0]} by {size[0]} matrix of sills."
            )
        scales = np.sqrt(np.sum(matrices, axis=0).diagonal().clip(1e-300))
        shares = np.array(matrices) / np.outer(scales, scales)
        if (
            not np.allclose(shares, shares.swapaxes(1, 2))
            or np.linalg.eigvalsh(shares).min() < -1e-9
        ):
            raise ValueError(
                "The coregionalisation is not valid: each matrix of sills must be symmetric and "
                "positive semi-definite. No correlation that it implies may exceed 1."
            )
        structures = [_spatial(model, space) for model in self.models]
        covariance = _assemble(structures, shares[:-1], np.zeros(len(scales)), scales)
        return with_nugget_matrix(covariance, shares[-1])


SPACE_TIME = (Metric, Separable, ProductSum)
COMPOSITE = (*SPACE_TIME, Coregionalization)


def is_model(model: Any) -> bool:
    """Tell whether this is a model with all its parameters, and not a name or a class to fit."""
    import gstools

    return isinstance(model, (gstools.CovModel, *COMPOSITE))


def is_isotropic(model: Any) -> bool:
    """Tell whether a model is the same in every direction of space."""
    parts = model.parts().values() if isinstance(model, COMPOSITE) else [model]
    return all(part.is_isotropic for part in parts)


def covariance_of(model: Any, space: Space) -> Covariance:
    """Check that a model suits the sites, and tabulate it."""
    if (space.n_variables > 1) != isinstance(model, Coregionalization):
        raise ValueError(
            "Several responses, as in cbind(a, b) ~ 1, go with a ms.geostat.Coregionalization, and "
            "one response with a GSTools model. Leave out model= to have one fitted."
        )
    if (space.time is not None) != isinstance(model, SPACE_TIME):
        raise ValueError(
            "time= goes with a Metric, Separable or ProductSum of ms.geostat, and they need it. "
            "Leave out model= to have one fitted."
        )
    return model._covariance(space) if isinstance(model, COMPOSITE) else _single(model, space)


def with_nugget_matrix(covariance: Covariance, nugget: np.ndarray) -> Covariance:
    """Add a nugget of several variables, as a last structure and as noise.

    As much of its diagonal as leaves the rest valid is noise, by which repeated rows may differ.
    """
    sd = np.sqrt(nugget.diagonal())
    correlation = nugget / np.outer(sd, sd).clip(1e-300) + np.diag(sd == 0)
    own = max(np.linalg.eigvalsh(correlation)[0], 0) * nugget.diagonal()
    axes = covariance.axes[np.abs(covariance.axes).max(axis=(1, 2)).argmax()]
    return replace(
        covariance,
        tables=np.concatenate([covariance.tables, with_nugget(covariance.tables[0], 1)[None]]),
        axes=np.concatenate([covariance.axes, axes[None]]),
        sills=np.concatenate([covariance.sills, (nugget - np.diag(own))[None]]),
        nuggets=covariance.nuggets + own,
        shared_nugget=True,
    )


class _Structure(NamedTuple):
    correlation: Callable[[np.ndarray], np.ndarray]  # of the distance, in the unit of `axes`
    axes: np.ndarray  # (4, 4)


def _correlation(model: CovModel) -> tuple[Callable[[np.ndarray], np.ndarray], float]:
    """Return a GSTools model's correlation function, and the length that is its unit."""
    if not model.sill > 0:
        raise ValueError("The model's var and nugget are both 0. Give it a positive variance.")
    length = model.len_rescaled if model.len_scale > 0 else 1.0
    # A sum is taken apart because GSTools weighs its terms equally once var is below 1e-8.
    terms = [term for term in getattr(model, "models", [model]) if term.var > 0]

    def correlation(lag: np.ndarray) -> np.ndarray:
        parts = (term.var / model.var * term.correlation(lag * length) for term in terms)
        return sum(parts, np.zeros_like(lag))

    return correlation, length


def _spatial(model: CovModel, space: Space) -> _Structure:
    from gstools.tools.geometric import matrix_isometrize

    if model.temporal:
        raise ValueError("For a model with temporal=True, give ms.geostat.Metric(model, speed).")
    if model.latlon and not space.latlon:
        raise ValueError("The model has latlon=True: pass latlon=True with the data too.")
    if not model.latlon and model.dim != space.dim and not model.is_isotropic:
        raise ValueError(
            f"The model is anisotropic in {model.dim} dimensions, but the data have "
            f"{space.dim}. Build it with dim={space.dim}."
        )
    if model.dim > 3 or not model.check_dim(space.dim):
        raise ValueError(
            f"{model.name}(dim={model.dim}) is not a valid model for {space.dim} coordinates."
        )
    correlation, length = _correlation(model)
    # Axes that the model lacks (the height, on a sphere) get its mean range.
    axes = np.diag([1.0, 1, 1, 0]) / np.prod(model.anis) ** (1 / model.dim)
    axes[: model.dim, : model.dim] = matrix_isometrize(model.dim, model.angles, model.anis).T
    unit = EARTH_RADIUS / model.geo_scale if model.latlon else 1.0
    return _Structure(correlation, axes / (length * unit))


def _assemble(structures: Sequence[_Structure], *variances: Any) -> Covariance:
    bits = max(bits_needed(each.correlation) for each in structures)
    tables = np.array([tabulate(each.correlation, bits) for each in structures])
    return Covariance(tables, bits, np.array([each.axes for each in structures]), *variances)


def _single(model: CovModel, space: Space) -> Covariance:
    structure, sill = _spatial(model, space), np.array([model.sill], float)
    return _assemble([structure], model.var / sill[None, None], model.nugget / sill, np.sqrt(sill))


def _space_time(
    model: Separable | ProductSum, space: Space, sills: np.ndarray, factor: float
) -> Covariance:
    correlation, length = _correlation(model.time)
    time = _Structure(correlation, np.diag([0, 0, 0, 1 / (length * space.time_scale)]))
    product = factor * model.space.sill * model.time.sill
    total = np.array([sills.sum() + product + model.nugget])
    covariance = _assemble(
        [_spatial(model.space, space), time],
        sills[:, None, None] / total, model.nugget / total, np.sqrt(total),
    )  # fmt: skip
    parts = zip(covariance.tables, (model.space, model.time), strict=True)
    tables = np.array([with_nugget(table, part.nugget / part.sill) for table, part in parts])
    return replace(covariance, tables=tables, product=float(product / total[0]))
