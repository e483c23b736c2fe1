"""One fitted mixture, as plain arrays."""

from dataclasses import dataclass, replace

import numpy as np

from mssr_stats.criteria import CRITERIA, scores
from mssr_stats.mixture.engine.fits import Fits, Parameters, unpack_pooled
from mssr_stats.mixture.mixing import gate_offsets, log_shares
from mssr_stats.mixture.parts.coordinates import Coordinates
from mssr_stats.mixture.table import Table

NOISE = -1
"""The label of the noise component."""

_PREDICTED_ROWS = 2**16  # at a time


@dataclass(frozen=True)
class Mixture:
    """A mixture with its fit statistics. `MixtureModel` is the interface to it.

    Attributes:
        n: The sum of the weights.
        wins: The weight of the rows that each component wins, and then the noise.
        floored: Whether each component rests on the rounding floor.
        status: "ok", or why this maximum is spurious.
        gate: The coefficients (terms, shares) of orthonormal covariates in the mixing weights.
    """

    family: str
    parameters: Parameters
    coordinates: Coordinates
    n: float
    n_params: int
    loglik: float
    entropy: float
    complexity: float
    wins: np.ndarray
    floored: np.ndarray
    n_iter: int = 0
    converged: bool = True
    status: str = "ok"
    gate: np.ndarray | None = None

    @property
    def n_components(self) -> int:
        """The number of Gaussian components."""
        return len(self.floored)

    @property
    def shares(self) -> np.ndarray:
        """The mixing weights, and then the noise's if there is noise."""
        return self.parameters.weights[: self.n_components + (self.coordinates.noise is not None)]

    @property
    def means(self) -> np.ndarray:
        """The means (K, d); for a regression, at the predictors' means."""
        return self.parameters.coefficients[:, 0] + self.coordinates.centre

    @property
    def coefficients(self) -> np.ndarray:
        """The coefficients (K, q, d) of the user's own design."""
        basis = self.coordinates.basis
        coefficients = self.parameters.coefficients
        coefficients = coefficients.copy() if basis is None else basis.to_original @ coefficients
        coefficients[:, 0] += self.coordinates.centre
        return coefficients

    @property
    def gate_coefficients(self) -> np.ndarray | None:
        """Each share's log odds against the first, by the user's covariates: (terms, shares)."""
        basis = self.coordinates.gate_basis
        if self.gate is None or basis is None:
            return None
        return basis.to_original @ (self.gate - self.gate[:, :1])

    @property
    def criteria(self) -> dict[str, float]:
        """The six criteria."""
        values = scores(self.loglik, self.n_params, self.n, self.complexity, self.entropy)
        return dict(zip(CRITERIA, map(float, values), strict=True))

    def reordered(self, order: np.ndarray) -> "Mixture":
        """Return the same mixture with its components in another order."""
        old, with_noise = self.parameters, np.append(order, len(order))
        parameters = Parameters(
            old.weights[with_noise],
            old.coefficients[order],
            old.axes[order],
            old.variances[order],
            old.unit,
        )
        gate = None if self.gate is None else self.gate[:, with_noise[: self.gate.shape[1]]]
        wins, floored = self.wins[with_noise], self.floored[order]
        return replace(self, parameters=parameters, wins=wins, floored=floored, gate=gate)

    def by_weight(self) -> "Mixture":
        """Return the same mixture with its components in order of falling weight."""
        weights = self.parameters.weights[:-1].round(9)
        return self.reordered(np.lexsort((self.parameters.coefficients[:, 0, 0], -weights)))

    def fits(self, n_rows: int = 1) -> Fits:
        """Return rows of fits with this mixture in every lane, ready to run on."""
        space = self.coordinates
        families = [self.family] * n_rows
        fits = Fits(families, self.n_components, space.floor, space.spread, space.n_terms)
        fits.load(self.parameters)
        return fits

    def row_shares(self, table: Table) -> np.ndarray:
        """Return each row's mixing weights, before its response is seen."""
        basis = self.coordinates.gate_basis
        if self.gate is None or basis is None or table.covariates is None:
            return np.tile(self.shares, (len(table.weights), 1))
        return np.exp(log_shares(basis(table.covariates), self.gate))

    def row_means(self, table: Table) -> np.ndarray:
        """Return each component's mean for each row, shape (K, n, d)."""
        design = self.coordinates.design(table.predictors, len(table.weights))
        return design @ self.parameters.coefficients + self.coordinates.centre

    def expected(self, table: Table) -> np.ndarray:
        """Return each row's expected responses, given that it is not noise."""
        shares = self.row_shares(table)[:, : self.n_components]
        shares = shares / shares.sum(axis=1, keepdims=True)
        return np.einsum("nk,knj->nj", shares, self.row_means(table))

    def posterior(self, table: Table) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's responsibilities and log density.

        A missing response is integrated out. A missing predictor or covariate gives NaN.
        """
        fits, basis = self.fits(), self.coordinates.gate_basis
        out = np.empty((len(table.weights), len(self.shares) + 1))
        for start in range(0, len(out), _PREDICTED_ROWS):
            span = slice(start, start + _PREDICTED_ROWS)
            part = table.take(span)
            rows = self.coordinates.rows(part.response, part.predictors, part.weights)
            offsets = []
            if self.gate is not None and basis is not None and part.covariates is not None:
                offsets = [gate_offsets(basis(part.covariates), self.gate, self.shares)]
            out[span] = unpack_pooled(fits.posterior(rows, *offsets), len(part.weights))
        for design in (table.predictors, table.covariates):
            if design is not None:
                out[np.isnan(design).any(axis=1)] = np.nan
        return out[:, :-1], out[:, -1]

    def labels(self, shares: np.ndarray) -> np.ndarray:
        """Return the likeliest component under each row of responsibilities."""
        labels = shares.argmax(axis=1)
        return np.where(labels == self.n_components, NOISE, labels)

    def imputed(self, table: Table) -> np.ndarray:
        """Return the responses with each gap filled by its expectation given the row."""
        filled, gaps = table.response.copy(), np.isnan(table.response)
        incomplete = np.flatnonzero(gaps.any(axis=1))
        shares, _ = self.posterior(table.take(incomplete))
        patterns, which = np.unique(gaps[incomplete], axis=0, return_inverse=True)
        spread, k = self.coordinates.spread, self.n_components
        covariances = self.parameters.covariances / np.outer(spread, spread)
        for position, lost in enumerate(patterns):
            alike, seen = which.ravel() == position, ~lost
            part = table.take(incomplete[alike])
            means, known = self.row_means(part), covariances[:, seen]
            slopes = np.linalg.solve(known[:, :, seen], known[:, :, lost]) * spread[lost]
            expected = means[..., lost] + ((part.response - means) / spread)[..., seen] @ slopes
            value = np.einsum("nk,knj->nj", shares[alike, :k], expected)
            noise = shares[alike, k:].sum(axis=1, keepdims=True) * self.coordinates.centre[lost]
            filled[np.ix_(incomplete[alike], lost)] = value + noise
        return filled

    def simulate(self, table: Table, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return random responses for a table's predictors, and their components."""
        n_rows, d = table.response.shape
        steps = np.cumsum(self.row_shares(table), axis=1)
        labels = (steps[:, :-1] < rng.random((n_rows, 1))).sum(axis=1)
        design = self.coordinates.design(table.predictors, n_rows)
        values = rng.standard_normal((n_rows, d))
        for k, factor in enumerate(self.parameters.factors):
            own = labels == k
            values[own] = values[own] @ factor.T + design[own] @ self.parameters.coefficients[k]
        if (noise := self.coordinates.noise) is not None:
            own = labels == self.n_components
            values[own] = noise.middle + rng.uniform(-0.5, 0.5, (own.sum(), d)) @ noise.edges
            labels[own] = NOISE
        return values + self.coordinates.centre, labels
