"""Factor analysers: covariances L L' + diag(noise), for tables too wide for the 14 families."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from mssr_stats.criteria import complexity
from mssr_stats.mixture.engine.em import EMPTY, FLAT, TOO_SMALL
from mssr_stats.mixture.engine.tails import FIRST_DOF
from mssr_stats.mixture.options import Options
from mssr_stats.mixture.parts import factor_steps
from mssr_stats.mixture.parts.base import Estimates, Name, block_summary, select
from mssr_stats.mixture.parts.covariances import FactorParameters
from mssr_stats.mixture.parts.factor_steps import Columns
from mssr_stats.mixture.parts.gaussian import Gaussian
from mssr_stats.mixture.parts.shape_information import with_tails
from mssr_stats.mixture.parts.student import heavier, tail_names
from mssr_stats.mixture.table import Samples, Table

_LEAST_NOISE = 1e-7  # of a variable's variance; below it the sums of squares would cancel
_FIRST_STEPS, _EXACT_STEPS = 4, 50
_FLAT_RATIO = 25.0


@dataclass(frozen=True, eq=False, kw_only=True)
class Factors(Gaussian):
    """Columns that a few factors correlate. The work grows with their number, not its square.

    A family's two letters say whether the loadings, and the noise's variances, are Equal in all
    components or Vary. The estimates are the `family`; the centred means, as `coefficients`; and,
    for standardised variables, the `loadings` (d, factors) and the `noise`.

    Attributes:
        first_loadings: The table's leading principal axes, from which every fit starts.
    """

    first_loadings: np.ndarray
    title = "factor-analytic"

    @classmethod
    def of(cls, table: Table, columns: np.ndarray, options: Options) -> Self:
        """Return the part in the coordinates of a table."""
        asked = {"predictors": table.predictors is not None, "noise": options.noise}
        for name in (name for name, given in (asked | {"prior": options.prior}).items() if given):
            raise ValueError(f"Factor covariances cannot be fitted with {name}. Leave out one.")
        space = Gaussian.of(table, columns, options).coordinates
        values = np.nan_to_num((table.response[:, columns] - space.centre) / space.spread)
        values *= np.sqrt(table.weights / table.weights.sum())[:, None]
        wide, count = len(values) < len(columns), options.factors or 0
        axes = np.linalg.eigh(values @ values.T if wide else values.T @ values)[1][:, ::-1]
        axes = np.pad(axes[:, :count], ((0, 0), (0, max(count - len(axes), 0))))
        axes = values.T @ axes if wide else axes
        loadings = axes / np.maximum(np.linalg.norm(axes, axis=0), 1e-300)
        return cls(columns, space, first_loadings=loadings).with_options(table, options)

    @property
    def n_factors(self) -> int:
        """The number of factors."""
        return self.first_loadings.shape[1]

    @property
    def least_noise(self) -> np.ndarray:
        """The least variance of each standardised variable's noise."""
        return np.maximum(self.coordinates.floor / self.coordinates.spread**2, _LEAST_NOISE)

    def prepare(self, samples: Samples) -> Any:
        """Return the standardised values."""
        space = self.coordinates
        return Columns.of((samples.response[..., self.columns] - space.centre) / space.spread)

    def initial(self, families: np.ndarray, n_components: int) -> Estimates:
        """Return components that are all alike."""
        shape, d = (len(families), n_components), len(self.columns)
        return {
            "family": families[:, None].repeat(n_components, axis=1),
            "coefficients": np.zeros((*shape, 1, d)),
            "loadings": np.tile(self.first_loadings, (*shape, 1, 1)),
            "noise": np.ones((*shape, d)),
            "floored": np.zeros(shape, bool),
        }

    def _standardised(self, estimates: Estimates) -> Estimates:
        return estimates | {"means": estimates["coefficients"][:, :, 0] / self.coordinates.spread}

    def log_density(self, data: Any, estimates: Estimates) -> np.ndarray:
        """Return the log density of the values that each row has."""
        density = factor_steps.expect(data, self._standardised(estimates)).log_density
        return density - data.seen_sum(np.log(self.coordinates.spread)[None, None])

    def m_step(
        self, data: Any, owned: np.ndarray, estimates: Estimates, sweeps: int = 1
    ) -> Estimates:
        """Make `sweeps` steps of EM in the factors."""
        new = self._standardised(estimates)
        for _ in range(sweeps):
            new = factor_steps.maximise(data, owned, new, self.least_noise)
        new["coefficients"] = new.pop("means")[:, :, None] * self.coordinates.spread
        return new | {"floored": np.asarray((new["noise"] <= self.least_noise).any(axis=2))}

    def sweeps(self, exact: bool) -> int:
        """Return the steps that turn the first loadings towards a component's own."""
        return _EXACT_STEPS if exact else _FIRST_STEPS if self.n_factors else 1

    def slopes(self, data: Any, owned: np.ndarray, estimates: Estimates) -> np.ndarray:
        """Return the derivative of the weighted log densities by each value, shape (B, n, d)."""
        slopes = factor_steps.slopes(data, owned, self._standardised(estimates))
        return slopes / self.coordinates.spread

    def spurious(
        self, data: Any, owned: np.ndarray, estimates: Estimates, shares: np.ndarray
    ) -> np.ndarray:
        """Refuse a component with too few rows for what is its own, or small and far too thin."""
        counts, noise = owned.sum(axis=2), estimates["noise"]
        if counts.shape[1] == 1:
            return np.zeros(len(counts), np.intp)
        needed = np.array([self._rows_needed(str(name)) for name in estimates["family"][:, 0]])
        usual = np.einsum("bk,bkj->bj", shares, np.log(noise))[:, None]
        thin = (usual - np.log(noise)).max(axis=2) > np.log(_FLAT_RATIO)
        reasons = np.select(
            [counts < 0.5, counts < needed[:, None] - 0.5, thin & (counts < 3 * needed[:, None])],
            [EMPTY, TOO_SMALL, FLAT],
        )
        return reasons.max(axis=1)

    def _rows_needed(self, family: str) -> int:
        """Return the fewest rows of a component: three for each parameter of a variable."""
        own = (family[0] == "V") * self.n_factors + (family[1] == "V")
        return 3 * (1 + own) if own else 2

    def n_parameters(self, family: str, n_components: int) -> int:
        """Return the means, the loadings less their rotations, and the noise's variances."""
        d, q = len(self.columns), self.n_factors
        loadings, noise = (n_components if letter == "V" else 1 for letter in family)
        return n_components * d + loadings * (d * q - q * (q - 1) // 2) + noise * d

    def obstacle(self, table: Table, family: str, n_components: int) -> str | None:
        """Return why there are too few variables or rows, if there are."""
        d, q = len(self.columns), self.n_factors
        if q >= d or (d - q) ** 2 < d + q:  # Ledermann's bound
            return "too few variables for this many factors"
        needed = max(n_components * self._rows_needed(family), n_components + 2 * q + 1)
        if table.n_seen[self.columns].min() < needed - 1e-9:
            return "too few rows for this many parameters"
        return None

    def parameters(self, estimates: Estimates, weights: np.ndarray) -> Any:
        """Return one fit's estimates in the variables' units."""
        spread = self.coordinates.spread
        loadings, noise = estimates["loadings"] * spread[:, None], estimates["noise"] * spread**2
        return FactorParameters(weights, estimates["coefficients"], loadings, noise)

    def diagonals(self, estimates: Estimates) -> tuple[np.ndarray, np.ndarray]:
        """Return each variable's variance in each component, and its ratio to the noise's."""
        variances = (estimates["loadings"] ** 2).sum(axis=-1) + estimates["noise"]
        return variances * self.coordinates.spread**2, variances / estimates["noise"]

    def scales(self, estimates: Estimates) -> np.ndarray:
        """Return each component's standard deviations."""
        return np.sqrt(self.diagonals(estimates)[0])

    def imputed(self, estimates: Estimates, table: Table, shares: np.ndarray) -> np.ndarray:
        """Return each gap's expectation given the row's other values and its `shares`."""
        batch, values = self._standardised(select(estimates, None)), table.response[:, self.columns]
        scores = factor_steps.expect(self.prepare(Samples.of(table)), batch).scores
        fitted = factor_steps.weighted_fits(
            shares.T[None], scores, batch["means"], batch["loadings"]
        )
        space = self.coordinates
        return np.where(np.isnan(values), fitted[0] * space.spread + space.centre, values)

    def sample(
        self, estimates: Estimates, labels: np.ndarray, table: Table, rng: np.random.Generator
    ) -> np.ndarray:
        """Return random factors through the loadings, plus noise."""
        space, d = self.coordinates, len(self.columns)
        normal = rng.standard_normal((len(labels), d + self.n_factors))
        normal = heavier(normal, estimates, rng) if "dof" in estimates else normal
        values = normal[:, :d] * np.sqrt(estimates["noise"])[labels]
        for k, loadings in enumerate(estimates["loadings"]):
            values[labels == k] += normal[labels == k, d:] @ loadings.T
        return values * space.spread + estimates["coefficients"][labels, 0] + space.centre

    def names(self, estimates: Estimates, variables: list[str], terms: list[str]) -> list[Name]:
        """Name the means and the sds. Loadings are known only up to a rotation."""
        components = range(len(estimates["noise"]))
        return [(k, kind, v, "") for kind in ("mean", "sd") for k in components for v in variables]

    def values(self, estimates: Estimates) -> np.ndarray:
        """Return the means and the sds."""
        arrays = (estimates["coefficients"] + self.coordinates.centre, self.scales(estimates))
        return np.hstack([array.reshape(len(array), -1) for array in arrays])

    def derivatives(self, estimates: Estimates) -> Any:
        """Refuse, since any rotation of the factors fits as well."""
        raise ValueError(
            "Factor covariances have no observed information, as their loadings can be rotated. "
            "Use the bootstrap."
        )

    def _units(self) -> np.ndarray:
        return (self.coordinates.spread / self.icomp_units) ** 2

    def inverse_information(
        self, estimates: Estimates, table: Table, owned: np.ndarray
    ) -> tuple[int, float, float]:
        """Summarise the variances of the estimates, as if the factors had been observed."""
        counts, noise = owned.sum(axis=1, keepdims=True), estimates["noise"] * self._units()
        pooled = (counts * noise).sum(axis=0) / counts.sum()
        own_loadings, own_noise = (letter == "V" for letter in str(estimates["family"][0]))
        blocks = [
            (self.scales(estimates) / self.icomp_units) ** 2 / counts,
            *[noise / counts if own_loadings else pooled / counts.sum()] * self.n_factors,
            2 * noise**2 / counts if own_noise else 2 * pooled**2 / counts.sum(),
        ]
        return block_summary(np.concatenate([block.ravel() for block in blocks]))

    def plain_complexity(self, estimates: Estimates, shares: np.ndarray, n_params: int) -> float:
        """Return C1 by the closed form of `engine.em`, without forming a covariance."""
        noise = estimates["noise"] * self._units()
        loadings, d = estimates["loadings"] * np.sqrt(self._units())[:, None], noise.shape[1]
        common, turned = (loadings**2).sum(axis=2), loadings.swapaxes(1, 2)
        totals = (common + noise).sum(axis=1)
        squares = ((turned @ loadings) ** 2).sum(axis=(1, 2))
        squares += (noise * (noise + 2 * common) + 2 * (common + noise) ** 2).sum(axis=1)
        inner = np.eye(self.n_factors) + turned @ (loadings / noise[..., None])
        log_volumes = np.log(noise).sum(axis=1) + np.linalg.slogdet(inner)[1]
        trace = (totals / shares + (squares + totals**2) / 2).sum()
        log_determinant = ((d + 2) * log_volumes + d * np.log(2 / shares)).sum()
        return float(complexity(n_params, trace, log_determinant))


@dataclass(frozen=True, eq=False, kw_only=True)
class StudentFactors(Factors):
    """Factor analysers with t tails, whose degrees of freedom `dof` all components share."""

    title = "factor-analytic t"
    positive = ("scale", "dof")

    def initial(self, families: np.ndarray, n_components: int) -> Estimates:
        """Return components that are all alike, with moderate tails."""
        dof = np.full((len(families), n_components), FIRST_DOF)
        return super().initial(families, n_components) | {"dof": dof}

    def n_parameters(self, family: str, n_components: int) -> int:
        """Return the family's count, and one for the tails."""
        return super().n_parameters(family, n_components) + 1

    def names(self, estimates: Estimates, variables: list[str], terms: list[str]) -> list[Name]:
        """Name the locations, the scales and the degrees of freedom."""
        return tail_names(super().names(estimates, variables, terms), len(estimates["dof"]))

    def values(self, estimates: Estimates) -> np.ndarray:
        """Return the locations, the scales and the degrees of freedom."""
        return np.hstack([super().values(estimates), estimates["dof"]])

    def inverse_information(
        self, estimates: Estimates, table: Table, owned: np.ndarray
    ) -> tuple[int, float, float]:
        """Add the degrees of freedom to the other estimates."""
        return with_tails(super().inverse_information(estimates, table, owned), table)
