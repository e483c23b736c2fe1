"""What the regressions with a link function, an offset or shared coefficients have in common."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from mssr_stats.mixture.options import Options
from mssr_stats.mixture.parts.base import Derivatives, Estimates, Name, Pace, Part, select
from mssr_stats.mixture.parts.coordinates import Basis, has_intercept
from mssr_stats.mixture.parts.gaussian_information import row_products
from mssr_stats.mixture.table import Samples, Table

_STEP = 1e-3  # of the numerical derivatives in a row's linear predictor and log dispersion
_UNSETTLED = 10.0  # a standard error, on the scale of the link, for one sd of a predictor
_STENCIL = np.array([(a, b) for a in (-1, 0, 1) for b in (-1, 0, 1)])


@dataclass(frozen=True, eq=False)
class Regression(Part):
    """Responses that are independent given their linear predictors and dispersions.

    Its estimates are each component's `family`, its `coefficients` (responses, terms) in `basis`,
    the `dispersion` of each response, and the cross-products `grams` of its free terms.

    Attributes:
        basis: Makes the design orthonormal, with the shared terms last.
        n_free: The number of terms whose coefficients each component has for itself.
        unit: What 1 in each response's linear predictor stands for.
        spread: The unit in which ICOMP measures that predictor: for a Gaussian, the response's sd.
        level: The linear predictors from which the fits start.
        constant: The coefficients that come nearest to a linear predictor of 1.
        raw_icomp: Whether ICOMP sees the variables in their own units.
    """

    basis: Basis
    n_free: int
    unit: np.ndarray
    spread: np.ndarray
    level: np.ndarray
    constant: np.ndarray
    raw_icomp: bool
    dispersion_name: ClassVar[str] = ""
    pace = Pace(2e-5, 80, 0.1)  # their components overlap, so the early leader is often overtaken

    @classmethod
    def shared_fields(cls, table: Table, columns: np.ndarray, options: Options) -> dict[str, Any]:
        """Return the fields that do not depend on the distribution."""
        if options.prior and not table.n_gaussian:
            raise ValueError(
                "prior=True regularises covariances, which this regression lacks. Leave it out."
            )
        assert table.predictors is not None
        order = _shared_last(table)
        turned, back = Basis.of(table.predictors[:, order], table.weights), np.argsort(order)
        return {
            "columns": columns,
            "basis": Basis(turned.centre[back], turned.matrix[back]),
            "n_free": len(order) - len(table.shared),
            "constant": np.average(turned(table.predictors[:, order]), 0, table.weights),
            "raw_icomp": options.icomp_scale == "raw",
        }

    @abstractmethod
    def n_dispersions(self, family: str, n_components: int) -> int:
        """Return how many dispersions each response has: none, one, or one a component."""

    @abstractmethod
    def icomp_slopes(self, dispersion: np.ndarray) -> np.ndarray:
        """Return the derivative, by the log dispersion, of the parameter that ICOMP measures."""

    def at_bound(self, estimates: Estimates) -> tuple[np.ndarray, str]:
        """Mark the dispersions (K, responses) that rest on a bound, and say what that means."""
        return np.zeros(estimates["dispersion"].shape, bool), ""

    def design(self, table: Table) -> np.ndarray:
        """Return the rows' orthonormal design."""
        assert table.predictors is not None
        return self.basis(table.predictors)

    def initial(self, families: np.ndarray, n_components: int) -> Estimates:
        """Return components that are all alike, and have no slopes."""
        shape = (len(families), n_components)
        coefficients = np.tile(np.outer(self.level, self.constant), (*shape, 1, 1))
        return {
            "family": families[:, None].repeat(n_components, axis=1),
            "coefficients": coefficients,
            "dispersion": np.ones(coefficients.shape[:-1]),
            "grams": np.zeros((*shape, self.n_free, self.n_free)),
        }

    def note_grams(self, design: np.ndarray, owned: np.ndarray, estimates: Estimates) -> None:
        """Record which terms each component's rows inform, which the bootstrap checks."""
        estimates["grams"] = weighted_grams(design[:, : self.n_free], owned)

    def linear_predictors(self, estimates: Estimates, table: Table) -> np.ndarray:
        """Return one fit's x'b + offset, shape (K, n, responses)."""
        own = self.design(table) @ estimates["coefficients"].swapaxes(1, 2) * self.unit
        return own + np.reshape(table.extras.get("offset", 0.0), (-1, 1))

    def coefficients(self, estimates: Estimates) -> np.ndarray:
        """Return the coefficients (..., K, responses, terms) of the user's own design."""
        return estimates["coefficients"] @ self.basis.to_original.T * self.unit[:, None]

    def n_parameters(self, family: str, n_components: int) -> int:
        """Return the number of free and shared coefficients, and of dispersions."""
        coefficients = (n_components - 1) * self.n_free + len(self.basis.centre)
        return len(self.columns) * (coefficients + self.n_dispersions(family, n_components))

    def obstacle(self, table: Table, family: str, n_components: int) -> str | None:
        """Ask for at least as many values as parameters."""
        needed = self.n_parameters(family, n_components) / len(self.columns)
        enough = table.n_seen[self.columns].min() >= needed - 1e-9
        return None if enough else "too few rows for this many parameters"

    def has_dispersion(self, estimates: Estimates) -> bool:
        """Tell whether the family of one fit, or of a batch, has a dispersion."""
        return bool(self.n_dispersions(str(estimates["family"].flat[0]), 1))

    def names(self, estimates: Estimates, variables: list[str], terms: list[str]) -> list[Name]:
        """Name every component's coefficients, shared ones too, and then its dispersions."""
        pairs = [(k, name) for k in range(len(estimates["family"])) for name in variables]
        names = [(k, "coefficient", name, term) for k, name in pairs for term in terms]
        dispersions = [(k, self.dispersion_name, name, "") for k, name in pairs]
        return names + dispersions * self.has_dispersion(estimates)

    def values(self, estimates: Estimates) -> np.ndarray:
        """Return the estimates in the user's coordinates."""
        arrays = [self.coefficients(estimates), estimates["dispersion"] * self.unit]
        count = len(estimates["family"])
        return np.hstack(
            [a.reshape(count, -1) for a in arrays[: 1 + self.has_dispersion(estimates)]]
        )

    def derivatives(self, estimates: Estimates) -> "RegressionDerivatives":
        """Return the derivatives, by the chain rule from each row's own."""
        return RegressionDerivatives(self, estimates)

    def inverse_information(
        self, estimates: Estimates, table: Table, owned: np.ndarray
    ) -> tuple[int, float, float]:
        """Summarise the blocks of the standardised design's coefficients and of the dispersions."""
        root, _ = self._inverse_root(estimates, table, owned, self.raw_icomp)
        return len(root), float((root**2).sum()), 2 * np.linalg.slogdet(root)[1]

    def unsettled(self, estimates: Estimates, table: Table, owned: np.ndarray) -> np.ndarray:
        """Mark the coefficients (K, responses, terms) that not even known components would fix."""
        root, places = self._inverse_root(estimates, table, owned, raw=False)
        marked = np.linalg.norm(root, axis=1)[places[..., :-1]] > _UNSETTLED
        return marked[..., np.argsort(_shared_last(table))]

    def per_unit(self, table: Table) -> tuple[np.ndarray, Table, str]:
        """Return the responses without what their trials or offsets explain, for a plot.

        With them come the table whose `means` they are to be set against, and words for an axis.
        """
        bare, offset = replace(table, extras={}), "offset" in table.extras
        return self.start_values(table), bare, ", less the offset" * offset

    @abstractmethod
    def start_values(self, table: Table) -> np.ndarray:
        """Return the responses on the scale of the link, less the offset."""

    def _inverse_root(
        self, estimates: Estimates, table: Table, owned: np.ndarray, raw: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return R, where R R' is ICOMP's inverse information, and the parameters' `places`."""
        derivatives = self.derivatives(estimates)
        for component, own in enumerate(owned):
            derivatives.add_rows(table, component, own)
        places, size = derivatives.places, derivatives.size
        units = self.unit if raw else self.unit / self.spread
        measured = self.basis.to_icomp(table.centring, has_intercept(table.predictors), raw)
        measured = measured[_shared_last(table)]
        if len(places) > 1:  # a shared coefficient must stay one parameter
            measured[self.n_free :, : self.n_free] = 0.0
        slopes = self.icomp_slopes(estimates["dispersion"] * units)
        jacobian = np.zeros((size + 1, size + 1))  # the last place takes what is not a parameter
        for (k, j), last in np.ndenumerate(places[..., -1]):
            jacobian[np.ix_(places[k, j, :-1], places[k, j, :-1])] = measured * units[j]
            jacobian[last, last] = slopes[k, j]
        is_dispersion = np.isin(np.arange(size), places[..., -1])
        information = derivatives.information() * (is_dispersion[:, None] == is_dispersion)
        sizes, axes = np.linalg.eigh(information)
        return jacobian[:-1, :-1] @ axes / np.sqrt(np.maximum(sizes, 1e-8)), places

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """Undo `to_state`."""
        return replace(cls(**state), basis=Basis(**state["basis"]))


def weighted_grams(design: np.ndarray, owned: np.ndarray) -> np.ndarray:
    """Return X' diag(w) X for each w of `owned` (B, K, n), shape (B, K, terms, terms)."""
    n, q = design.shape
    total, step = np.zeros((*owned.shape[:2], q * q)), max(2**20 // (q * q + 1), 1)
    for rows in (slice(start, start + step) for start in range(0, n, step)):
        total += owned[..., rows] @ row_products(design[rows], design[rows])
    return total.reshape(*owned.shape[:2], q, q)


def _shared_last(table: Table) -> np.ndarray:
    """Return the order of the terms in a regression's basis."""
    assert table.predictors is not None
    return np.argsort(np.isin(np.arange(table.predictors.shape[1]), table.shared), kind="stable")


class RegressionDerivatives(Derivatives):
    """The scores and Hessian of a regression's coefficients and log dispersions.

    A row's density depends on just two numbers, its linear predictor and its log dispersion. It is
    differenced in those, and the chain rule does the rest.

    Attributes:
        places: The parameter (K, responses, terms + 1) behind each coefficient and then behind
            the dispersion; -1 where that is absent or held.
    """

    def __init__(self, part: Regression, estimates: Estimates) -> None:
        self.part, self.estimates = part, estimates
        k, d, q = estimates["coefficients"].shape
        labels = np.arange(k * d * (q + 1)).reshape(k, d, q + 1)
        n_dispersions = part.n_dispersions(str(estimates["family"][0]), k)
        tied = slice(part.n_free, q + (n_dispersions == 1))
        labels[..., tied] = labels[:1, :, tied]
        labels[..., q][part.at_bound(estimates)[0] | (n_dispersions == 0)] = -1
        free = np.unique(labels[labels >= 0])
        self.places, self.size = np.where(labels < 0, -1, np.searchsorted(free, labels)), len(free)
        self._total = np.zeros((self.size, self.size))

    def add_rows(
        self, table: Table, component: int, owned: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Add to the information, and return the rows' scores."""
        design, scores = self.part.design(table), []
        for j, places in enumerate(self.places[component]):
            f = self._stencil(table, design, component, j)
            slopes = (f[2] - f[0]) / (2 * _STEP)
            by_eta, by_both = slopes[1], (slopes[2] - slopes[0]) / (2 * _STEP)
            bend_eta, bend = ((v[0] - 2 * v[1] + v[2]) / _STEP**2 for v in (f[:, 1], f[1]))
            cross = (design.T @ (owned * by_both))[:, None]
            hessian = np.block(
                [[(design.T * (owned * bend_eta)) @ design, cross], [cross.T, owned @ bend]]
            )
            kept = places >= 0
            self._total[np.ix_(places[kept], places[kept])] -= hessian[np.ix_(kept, kept)]
            score = np.c_[design * by_eta[:, None], (f[1, 2] - f[1, 0]) / (2 * _STEP)]
            scores.append(score[:, kept])
        places = self.places[component]
        return places[places >= 0], np.hstack(scores)

    def _stencil(self, table: Table, design: np.ndarray, component: int, j: int) -> np.ndarray:
        """Return one response's log densities (3, 3, n) at nearby predictors and dispersions.

        They are those of a regression on a constant and on the fit's own linear predictor.
        """
        own, part = select(self.estimates, component), self.part
        line = np.c_[np.ones(len(design)), design @ own["coefficients"][j]]
        identity = Basis(np.zeros(2), np.eye(2))
        one = {name: getattr(part, name)[[j]] for name in ("columns", "unit", "level")}
        part = replace(part, basis=identity, **one)
        moved = {
            "family": np.full((len(_STENCIL), 1), own["family"]),
            "coefficients": np.c_[_STEP * _STENCIL[:, 0], np.ones(len(_STENCIL))][:, None, None],
            "dispersion": own["dispersion"][j] * np.exp(_STEP * _STENCIL[:, 1, None, None]),
        }
        data = part.prepare(Samples.of(replace(table, predictors=line)))
        return part.log_density(data, moved).reshape(3, 3, -1)

    def changes(self, moves: np.ndarray) -> np.ndarray:
        """Return the changes in the coefficients and dispersions."""
        along = np.c_[moves, np.zeros(len(moves))][:, self.places]
        changes = {
            "family": self.estimates["family"][None].repeat(len(moves), axis=0),
            "coefficients": along[..., :-1],
            "dispersion": along[..., -1] * np.nan_to_num(self.estimates["dispersion"], posinf=0.0),
        }
        return self.part.values(changes)

    def held(self) -> tuple[Any, list[str]]:
        """Mark the dispersions that rest on a bound."""
        held, note = self.part.at_bound(self.estimates)
        if not held.any():
            return False, []
        return np.r_[np.zeros(self.estimates["coefficients"].size, bool), held.ravel()], [note]
