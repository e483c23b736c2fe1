"""Skewed components: Gaussian or t ones, after a fitted power of each variable."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.special import ndtri, stdtrit

from mssr_stats.mixture.engine.em import FLAT
from mssr_stats.mixture.families import absorbs_scaling
from mssr_stats.mixture.options import Options
from mssr_stats.mixture.parts.base import Estimates, Name, Profile, block_summary
from mssr_stats.mixture.parts.box_cox import BoxCox
from mssr_stats.mixture.parts.factors import Factors, StudentFactors
from mssr_stats.mixture.parts.gaussian import Gaussian
from mssr_stats.mixture.parts.shape_information import ShapeDerivatives
from mssr_stats.mixture.parts.student import Student
from mssr_stats.mixture.table import Samples, Table

_INNER = {kind.__name__: kind for kind in (Gaussian, Student, Factors, StudentFactors)}
_NODES = 64  # of the quadrature that takes a mean back to the data's scale
_NUDGE = 1e-4  # of a power, for the transform's derivative by it


def unskewed_part(options: Options) -> type[Gaussian]:
    """Return the part that has the tails and the covariances which the options ask for."""
    heavy = options.shape in ("t", "power-t")
    if options.factors is None:
        return Student if heavy else Gaussian
    return StudentFactors if heavy else Factors


@dataclass(frozen=True, eq=False, kw_only=True)
class Power(Gaussian):
    """Columns that follow the `inner` part once each has been raised to a power.

    The estimates are the inner part's, on the transformed scale, and the `power` of each variable,
    which the components share. Densities include the transform's slope, so they are on the data's
    scale. An M-step leaves the powers alone: `search/powers.py` moves them between runs of EM.

    Attributes:
        first: The powers from which a fit starts.
        held: Whether it keeps them.
    """

    inner: Gaussian
    transform: BoxCox
    first: np.ndarray
    steps: np.ndarray
    held: bool = False
    title = "power-transformed"
    positive = ("sd", "scale", "dof")

    @classmethod
    def of(cls, table: Table, columns: np.ndarray, options: Options) -> Self:
        """Return the part, with its origins and first powers taken from the table."""
        if options.noise:
            raise ValueError(
                "A power transform cannot be fitted beside a noise component. For skewed data "
                'with outliers, leave out noise and use the shape "power-t".'
            )
        values, steps = table.response[:, columns], table.steps[columns]
        transform = BoxCox.of(values, table.weights, steps)
        first = transform.marginal_powers(values, table.weights)
        table = _with_values(table, columns, transform.forward(transform.logs(values), first))
        inner = unskewed_part(options).of(table, columns, options)
        rest: dict[str, Any] = {"transform": transform, "first": first, "steps": steps}
        return cls(columns, inner.coordinates, inner=inner, **rest)

    def with_options(self, table: Table, options: Options) -> Self:
        """Return the part with the prior and the scale of ICOMP that the options ask for."""
        table = _with_values(table, self.columns, self.start_values(table))
        return replace(self, inner=self.inner.with_options(table, options))

    def start_values(self, table: Table) -> np.ndarray:
        """Return its columns under the first powers."""
        return self.latent({"power": self.first[None]}, table.response[:, self.columns])

    def latent(self, estimates: Estimates, values: np.ndarray) -> np.ndarray:
        """Return values of its columns on the scale of one fit's components."""
        return self.transform.forward(self.transform.logs(values), estimates["power"][0])

    def observed(self, estimates: Estimates, latent: np.ndarray) -> np.ndarray:
        """Undo `latent`."""
        return self.transform.inverse(latent, estimates["power"][0])

    def prepare(self, samples: Samples) -> Any:
        """Return the samples, and the logarithms of their values."""
        return Samples(samples.table, samples.response, samples.weights[:1]), self.transform.logs(
            samples.response[..., self.columns]
        )

    def transformed(self, data: Any, estimates: Estimates) -> Samples:
        """Return the samples under each fit's powers; one version, if those are all the same."""
        (samples, logs), powers = data, estimates["power"][:, :1]
        values = self.transform.forward(logs, powers[:1] if np.all(powers == powers[0]) else powers)
        if values.shape[2] == samples.response.shape[2]:
            return Samples(samples.table, values, samples.weights)
        response = np.array(
            np.broadcast_to(samples.response, (len(values), *samples.response.shape[1:]))
        )
        response[..., self.columns] = values
        return Samples(samples.table, response, samples.weights)

    def log_slopes(self, data: Any, estimates: Estimates) -> np.ndarray:
        """Return the log of the transform's Jacobian at each row, shape (B, n)."""
        return (np.nan_to_num(data[1][0]) @ (estimates["power"][:, 0, :, None] - 1))[..., 0]

    def _inner_data(self, data: Any, estimates: Estimates) -> Any:
        return self.inner.prepare(self.transformed(data, estimates))

    def initial(self, families: np.ndarray, n_components: int) -> Estimates:
        """Return the inner part's estimates, and the first powers."""
        powers = np.tile(self.first, (len(families), n_components, 1))
        return self.inner.initial(families, n_components) | {"power": powers}

    def log_density(self, data: Any, estimates: Estimates) -> np.ndarray:
        """Return the log density on the data's scale."""
        density = self.inner.log_density(self._inner_data(data, estimates), estimates)
        return density + self.log_slopes(data, estimates)[:, None]

    def m_step(
        self, data: Any, owned: np.ndarray, estimates: Estimates, sweeps: int = 1
    ) -> Estimates:
        """Update the components, under the powers as they stand."""
        return self.inner.m_step(self._inner_data(data, estimates), owned, estimates, sweeps)

    def start(self, data: Any, owned: np.ndarray, estimates: Estimates, exact: bool) -> Estimates:
        """Make the inner part's first M-step."""
        return self.inner.start(self._inner_data(data, estimates), owned, estimates, exact)

    def gradient(
        self, data: Any, inner_data: Any, owned: np.ndarray, estimates: Estimates
    ) -> np.ndarray:
        """Return the log-likelihood's derivative by each power, shape (B, columns)."""
        logs, powers = data[1], estimates["power"][:, :1]
        above, below = (self.transform.forward(logs, powers + by) for by in (_NUDGE, -_NUDGE))
        moves = self.inner.slopes(inner_data, owned, estimates) * (above - below) / (2 * _NUDGE)
        return np.nansum(moves + owned.sum(axis=1)[..., None] * logs[0], axis=1)

    def information(self, estimates: Estimates, counts: np.ndarray) -> np.ndarray:
        """Return about the information on the powers, once the components have followed them.

        A change of power bends a component, and stretches it by how far it lies from the middle.
        The stretch costs nothing where the family lets each component have its own. The result is
        (B, d, d), or only its diagonal (B, d) for factor covariances.
        """
        powers, terms = estimates["power"], estimates["coefficients"]
        place = self.transform.logs(
            self.transform.inverse(terms[:, :, 0] + self.coordinates.centre, powers)
        )[0]
        slope = self.transform.unit * np.exp(powers * place)
        free = np.array([absorbs_scaling(str(name)) for name in estimates["family"][:, 0]], float)
        volume, stretch = free.T[:, :, None, None]
        if isinstance(self.inner, Factors):
            variance, inflation = self.inner.diagonals(estimates)
            bend = (1 + inflation / 2) * variance / slope**2
            return np.einsum(
                "bk,bkj->bj", counts, bend + (1 - stretch) * (1 + inflation) * place**2
            )
        d, eye = len(self.columns), np.eye(len(self.columns))
        roots = estimates["unit"][..., None] * estimates["axes"] / slope[..., None]
        whiteners = estimates["axes"] * (slope / estimates["unit"])[..., None]
        within = roots * estimates["variances"][:, :, None] @ roots.swapaxes(2, 3)
        precision = whiteners / estimates["variances"][:, :, None] @ whiteners.swapaxes(2, 3)
        trends = terms[:, :, 1:] / slope[:, :, None]
        total = within + trends.swapaxes(2, 3) @ trends
        bend = eye * (2 * total - within) + precision * total**2 / 2
        volume, stretch = volume[..., None], stretch[..., None]
        cost = (1 - stretch) * (eye + precision * within) + (stretch - volume) * 2 / d
        return np.einsum("bk,bkij->bij", counts, bend + cost * place[..., None] * place[:, :, None])

    def spurious(
        self, data: Any, owned: np.ndarray, estimates: Estimates, shares: np.ndarray
    ) -> np.ndarray:
        """Apply the inner part's rule, and `on_ties`."""
        found = self.inner.spurious(self._inner_data(data, estimates), owned, estimates, shares)
        return np.maximum(found, self.on_ties(estimates))

    def on_ties(self, estimates: Estimates) -> np.ndarray:
        """Mark as flat the fits with a component thinner than the stretched recording step."""
        powers, centres = estimates["power"], estimates["coefficients"][:, :, 0]
        if self.coordinates.basis is not None or powers.shape[1] == 1:
            return np.zeros(len(powers), np.intp)
        place = self.transform.logs(
            self.transform.inverse(centres + self.coordinates.centre, powers)
        )
        stretched = self.steps * np.exp((powers - 1) * place[0])
        return FLAT * (self.inner.scales(estimates) < stretched / 2).any(axis=(1, 2))

    def n_parameters(self, family: str, n_components: int) -> int:
        """Return the inner part's count, and one for each power."""
        return self.inner.n_parameters(family, n_components) + len(self.columns)

    def obstacle(self, table: Table, family: str, n_components: int) -> str | None:
        """Return the inner part's obstacle, if it has one."""
        return self.inner.obstacle(table, family, n_components)

    def parameters(self, estimates: Estimates, weights: np.ndarray) -> Any:
        """Return one fit's components, on the transformed scale."""
        return self.inner.parameters(estimates, weights)

    def scales(self, estimates: Estimates) -> np.ndarray:
        """Return each component's spread along each transformed variable."""
        return self.inner.scales(estimates)

    def means(self, estimates: Estimates, table: Table) -> np.ndarray:
        """Return each component's mean on the data's scale."""
        rows = table if table.predictors is not None else table.take(slice(1))
        nodes = self._nodes(estimates, self.inner.means(estimates, rows))
        return np.asarray(sum(mass * values for mass, values in nodes))

    def profiles(self, estimates: Estimates, table: Table) -> list[list[Profile]]:
        """Return the means and sds on the data's scale, and the means on the transformed one."""
        centres = estimates["coefficients"][:, :1] + self.coordinates.centre
        masses, values = map(np.array, zip(*self._nodes(estimates, centres), strict=True))
        means = np.tensordot(masses, values[:, :, 0], 1)
        sds = np.sqrt(np.tensordot(masses, (values[:, :, 0] - means) ** 2, 1))
        each = zip(means.T, sds.T, centres[:, 0].T, strict=True)
        return [[Profile(None, *own)] for own in each]

    def _nodes(self, estimates: Estimates, centres: np.ndarray) -> Iterator[tuple[float, Any]]:
        """Yield the masses and the values of a quadrature over components with these centres."""
        scales = self.scales(estimates)[:, None]
        nodes, masses = np.polynomial.legendre.leggauss(_NODES)
        levels = (1 + nodes) / 2
        ticks = stdtrit(estimates["dof"][0], levels) if "dof" in estimates else ndtri(levels)
        for z, mass in zip(ticks, masses / 2, strict=True):
            yield mass, self.observed(estimates, centres + scales * z)

    def imputed(self, estimates: Estimates, table: Table, shares: np.ndarray) -> np.ndarray:
        """Fill each gap with its expectation on the transformed scale, taken back to the data's."""
        values = table.response[:, self.columns]
        table = _with_values(table, self.columns, self.latent(estimates, values))
        filled = self.observed(estimates, self.inner.imputed(estimates, table, shares))
        return np.where(np.isnan(values), filled, values)

    def sample(
        self, estimates: Estimates, labels: np.ndarray, table: Table, rng: np.random.Generator
    ) -> np.ndarray:
        """Return the inner part's values, taken back to the data's scale."""
        return self.observed(estimates, self.inner.sample(estimates, labels, table, rng))

    def names(self, estimates: Estimates, variables: list[str], terms: list[str]) -> list[Name]:
        """Name the inner part's estimates, and the powers."""
        powers = [
            (k, "power", name, "") for k in range(len(estimates["power"])) for name in variables
        ]
        return [*self.inner.names(estimates, variables, terms), *powers]

    def values(self, estimates: Estimates) -> np.ndarray:
        """Return the inner part's values, and the powers."""
        powers = estimates["power"]
        return np.hstack([self.inner.values(estimates), powers.reshape(len(powers), -1)])

    def derivatives(self, estimates: Estimates) -> Any:
        """Return derivatives by differences, along the directions that the family allows."""
        if isinstance(self.inner, Factors):
            return self.inner.derivatives(estimates)
        return ShapeDerivatives(self, estimates)

    def inverse_information(
        self, estimates: Estimates, table: Table, owned: np.ndarray
    ) -> tuple[int, float, float]:
        """Add a block for the powers to the inner part's, each as its bend over one sd."""
        bends = block_summary(np.full(len(self.columns), 2 / (3 * table.weights.sum())))
        return tuple(np.add(self.inner.inverse_information(estimates, table, owned), bends))

    def plain_complexity(self, estimates: Estimates, shares: np.ndarray, n_params: int) -> float:
        """Return the inner part's closed form, with the powers among the parameters."""
        return self.inner.plain_complexity(estimates, shares, n_params)

    def to_state(self) -> dict[str, Any]:
        """Return the part as plain arrays, numbers and text."""
        own = {"transform": asdict(self.transform), "first": self.first, "steps": self.steps}
        return own | {"kind": type(self.inner).__name__, "inner": self.inner.to_state()}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """Undo `to_state`."""
        inner = _INNER[state["kind"]].from_state(state["inner"])
        own = {name: state[name] for name in ("first", "steps")}
        transform = BoxCox(**state["transform"])
        return cls(inner.columns, inner.coordinates, inner=inner, transform=transform, **own)


def _with_values(table: Table, columns: np.ndarray, values: np.ndarray) -> Table:
    response = table.response.copy()
    response[:, columns] = values
    return replace(table, response=response)
