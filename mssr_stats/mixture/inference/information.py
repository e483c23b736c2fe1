"""The observed information of a mixture, exactly, by Louis's identity.

With s[i, k] the score and H[i, k] the Hessian of log(weight x density) of row i in component k,
z the responsibilities and s[i] = sum_k z[i, k] s[i, k],

    information = sum_i s[i] s[i]' - sum_i sum_k z[i, k] (H[i, k] + s[i, k] s[i, k]').

The parameters are the log odds against the first component, and then those of each part's
`Derivatives`. Where rows come in groups, i is a group.
"""

from collections.abc import Iterator

import numpy as np

from mssr_stats.mixture.fitted import Mixture
from mssr_stats.mixture.inference.estimates import log_odds
from mssr_stats.mixture.inference.replicates import Replicator
from mssr_stats.mixture.mixing import gate_information
from mssr_stats.mixture.parts.gaussian_information import row_products
from mssr_stats.mixture.table import Table
from mssr_stats.runtime import TooLargeError, progress, require_memory

MAX_PARAMETERS = 4000
MAX_VARIABLES = 50

_BLOCK_CELLS = 2**20  # of the scores held at a time


class Curvature:
    """The information of one fit, and the map from its parameters to the reported estimates.

    Attributes:
        information: Minus the Hessian of the log-likelihood, plus the log prior's.
        scatter: The scores' sum of squares, the filling of the sandwich; zero unless asked for.
        share_covariance: What sampling the covariates adds to the covariance of the mean weights.
    """

    def __init__(self, fit: Replicator, sandwich: bool) -> None:
        self.fit = fit
        self.mixture = mixture = fit.mixture
        _check_size(mixture)
        constant = np.log(np.maximum(mixture.shares, 1e-300))[None]
        self.gate = constant if mixture.gate is None else mixture.gate
        self.derivatives = [part.derivatives(own) for part, own in mixture.each_part()]
        self.n_odds = self.gate[:, 1:].size
        *self.starts, self.size = np.cumsum([self.n_odds, *(own.size for own in self.derivatives)])
        self.information, self.scatter = np.zeros((2, self.size, self.size))
        self.share_slopes = np.zeros((len(mixture.shares), self.n_odds))
        self.share_covariance = np.zeros((len(mixture.shares),) * 2)
        n, width = len(fit.table.weights), sum(mixture.parameters.coefficients.shape[1:])
        step = max(_BLOCK_CELLS // (self.size + width**2), 256) if fit.table.groups is None else n
        for start in progress(range(0, n, step), "Information"):
            self._add_rows(fit.table.take(slice(start, start + step)), sandwich)
        for start, own in zip(self.starts, self.derivatives, strict=True):
            span = slice(start, start + own.size)
            self.information[span, span] += own.information()

    def changes(self, moves: np.ndarray) -> np.ndarray:
        """Return the change in the reported estimates along each move (B, size), to first order."""
        odds, *others = np.split(moves, self.starts, axis=1)
        gates = np.zeros((len(moves), *self.gate.shape))
        gates[..., 1:] = odds.reshape(gates[..., 1:].shape)
        own = [part.changes(along) for part, along in zip(self.derivatives, others, strict=True)]
        return np.hstack([odds @ self.share_slopes.T, *own, *log_odds(gates, self.mixture)])

    def held(self) -> tuple[np.ndarray, list[str]]:
        """Mark the reported estimates that are held at a bound, and say why."""
        marks, notes = [np.zeros(len(self.mixture.shares), bool)], []
        for own in self.derivatives:
            held, reasons = own.held()
            marks.append(np.zeros(own.changes(np.zeros((1, own.size))).size, bool) | held)
            notes += reasons
        marks.append(np.zeros(0 if self.mixture.gate is None else self.n_odds, bool))
        return np.concatenate(marks), notes

    def component_scores(self, table: Table) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Yield for each component its parameters' positions, s[i, k] on those, and z[i, k].

        The rows are also added to the parts' own sums, which `information` is made from.
        """
        mixture, units, covariates = self.mixture, table.units, self._covariates(table)
        shares = mixture.row_shares(table)[units.first]
        for c, by_row in enumerate(mixture.posterior(table)[0].T):
            surprise = (np.arange(shares.shape[1]) == c) - shares
            places, blocks = [np.arange(self.n_odds)], [row_products(covariates, surprise[:, 1:])]
            for start, part in zip(self.starts, self.derivatives, strict=True):
                if c < mixture.n_components:
                    place, score = part.add_rows(table, c, by_row * table.weights)
                    places.append(start + place)
                    blocks.append(units.sum(score.T).T)
            yield np.concatenate(places), np.hstack(blocks), by_row[units.first]

    def _covariates(self, table: Table) -> np.ndarray:
        if self.mixture.gate_basis is None or table.covariates is None:
            return np.ones((len(table.unit_weights), 1))
        return self.mixture.gate_basis(table.covariates[table.units.first])

    def _add_rows(self, table: Table, sandwich: bool) -> None:
        mixture, units = self.mixture, table.units
        weights, shares = table.weights[units.first], mixture.row_shares(table)[units.first]
        covariates, n = self._covariates(table), self.fit.n_units
        free = np.flatnonzero(np.arange(self.gate.size) % self.gate.shape[1])
        on_gate = gate_information(covariates, weights, self.gate)
        self.information[: self.n_odds, : self.n_odds] += on_gate[np.ix_(free, free)]
        self.share_slopes += on_gate[: len(self.share_slopes), free] / n  # the intercept's
        squared = weights**2 if self.fit.survey else weights
        apart = (shares - mixture.shares) / n
        self.share_covariance += (apart.T * squared) @ apart
        scores = np.zeros((len(weights), self.size))
        for place, score, own in self.component_scores(table):
            scores[:, place] += own[:, None] * score
            score *= np.sqrt(own * weights)[:, None]
            self.information[np.ix_(place, place)] -= score.T @ score
        self.information += (scores.T * weights) @ scores
        if sandwich:
            self.scatter += (scores.T * squared) @ scores


def _check_size(mixture: Mixture) -> None:
    m, (k, _, d) = mixture.n_params, mixture.parameters.coefficients.shape
    if m > MAX_PARAMETERS or d > MAX_VARIABLES:
        raise TooLargeError(
            f"The observed information is limited to {MAX_PARAMETERS:,} parameters and "
            f"{MAX_VARIABLES} variables, and this model has {m:,} and {d}. Use the bootstrap."
        )
    n_bytes = 8 * (6 * m * m + 5 * m * k * d * d + (k + 2) * d**4)
    require_memory(n_bytes, f"The information on {m:,} parameters", "Use the bootstrap.")
