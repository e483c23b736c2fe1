"""The observed information of a mixture, exactly, by Louis's identity.

With s[i, k] the score and H[i, k] the Hessian of log(weight x density) of row i in component k,
z the responsibilities and s[i] = sum_k z[i, k] s[i, k],

    information = sum_i s[i] s[i]' - sum_i sum_k z[i, k] (H[i, k] + s[i, k] s[i, k]').

The parameters are small moves from the fit, free of units: the log odds against the first
component, each component's coefficients in its own standard deviations, and the directions in
which the family lets the covariances move.
"""

from dataclasses import dataclass

import numpy as np

from mssr_stats.mixture.families import scale_free
from mssr_stats.mixture.fitted import Mixture
from mssr_stats.mixture.inference.estimates import flatten
from mssr_stats.mixture.inference.replicates import Replicator
from mssr_stats.mixture.mixing import gate_information
from mssr_stats.mixture.parts.complexity import covariance_directions
from mssr_stats.mixture.table import Table
from mssr_stats.runtime import TooLargeError, progress, require_memory

MAX_PARAMETERS = 4000
MAX_VARIABLES = 50

_BLOCK_CELLS = 2**20  # of the scores held at a time


@dataclass
class _Sums:
    """One component's sums over rows.

    For a row, x is its design, u its whitened residual, and P the projection on the whitened
    directions that it observes: the identity, if it has no gaps.
    """

    gradient: np.ndarray  # of (u u' - P) / 2
    xx: np.ndarray  # of x x' by P, shape (q q, d d)
    xu: np.ndarray  # of x u' by P
    uu: np.ndarray  # of (u u' - P / 2) by P

    @classmethod
    def zeros(cls, q: int, d: int) -> "_Sums":
        return cls(np.zeros((d, d)), *(np.zeros((size, d * d)) for size in (q * q, q * d, d * d)))

    def add(self, x: np.ndarray, u: np.ndarray, seen: np.ndarray, counts: np.ndarray) -> None:
        """Add rows whose x and u carry the root of their weight; `seen` is P, one or one a row."""
        shares = counts[:, None, None] * seen
        self.gradient += (u.T @ u - shares.sum(axis=0)) / 2
        for total, a, b in ((self.xx, x, x), (self.xu, x, u), (self.uu, u, u)):
            products = (a.T @ b)[None] if len(seen) == 1 else a[:, :, None] * b[:, None, :]
            products = products - shares / 2 if total is self.uu else products
            total += products.reshape(len(seen), -1).T @ seen.reshape(len(seen), -1)


class Curvature:
    """The information of one fit, and the map from its parameters to the reported estimates.

    A covariance on the rounding floor is at a bound, not at a peak, so it is held fixed.

    Attributes:
        information: Minus the Hessian of the log-likelihood, plus the log prior's.
        scatter: The scores' sum of squares, the filling of the sandwich; zero unless asked for.
        share_covariance: What sampling the covariates adds to the covariance of the mean weights.
    """

    def __init__(self, fit: Replicator, sandwich: bool) -> None:
        self.fit = fit
        self.mixture = mixture = fit.mixture
        k, q, d = mixture.parameters.coefficients.shape
        _check_size(mixture)
        directions = covariance_directions(mixture.family, mixture.parameters.variances)
        self.directions = directions[~directions[:, mixture.floored].any(axis=(1, 2, 3))]
        constant = np.log(np.maximum(mixture.shares, 1e-300))[None]
        self.gate = constant if mixture.gate is None else mixture.gate
        self.n_odds = self.gate[:, 1:].size
        self.size = self.n_odds + k * q * d + len(self.directions)
        self.moves = [np.flatnonzero(self.directions[:, c].any(axis=(1, 2))) for c in range(k)]
        self.places = [
            self.n_odds + np.r_[c * q * d + np.arange(q * d), k * q * d + self.moves[c]]
            for c in range(k)
        ]
        self.information, self.scatter = np.zeros((2, self.size, self.size))
        self.share_slopes = np.zeros((len(mixture.shares), self.n_odds))
        self.share_covariance = np.zeros((len(mixture.shares),) * 2)
        sums = [_Sums.zeros(q, d) for _ in range(k)]
        step = max(_BLOCK_CELLS // (self.size + (q + d) ** 2), 256)
        for start in progress(range(0, len(fit.table.weights), step), "Information"):
            self._add_rows(fit.table.take(slice(start, start + step)), sums, sandwich)
        for c, own in enumerate(sums):
            self._add_component(c, own)

    def changes(self, moves: np.ndarray) -> np.ndarray:
        """Return the change in the reported estimates along each move (B, size), to first order."""
        mixture, count = self.mixture, len(moves)
        parameters, factors = mixture.parameters, mixture.parameters.factors
        ends = np.cumsum([self.n_odds, parameters.coefficients.size])
        odds, whitened, along = np.split(moves, ends, axis=1)
        whitened = whitened.reshape(count, *parameters.coefficients.shape)
        covariances = factors @ np.tensordot(along, self.directions, 1) @ factors.swapaxes(1, 2)
        sds = np.sqrt(np.diagonal(parameters.covariances, axis1=1, axis2=2))
        gates = np.zeros((count, *self.gate.shape))
        gates[..., 1:] = odds.reshape(gates[..., 1:].shape)
        return flatten(
            mixture,
            odds @ self.share_slopes.T,
            whitened @ factors.swapaxes(1, 2),
            np.diagonal(covariances, axis1=2, axis2=3) / (2 * sds),
            covariances,
            gates,
        )

    def _add_rows(self, table: Table, sums: list[_Sums], sandwich: bool) -> None:
        mixture, weights, n = self.mixture, table.weights, len(table.weights)
        space = mixture.coordinates
        covariates = np.ones((n, 1))
        if space.gate_basis is not None and table.covariates is not None:
            covariates = space.gate_basis(table.covariates)
        shares, (posterior, _) = mixture.row_shares(table), mixture.posterior(table)
        free = np.flatnonzero(np.arange(self.gate.size) % self.gate.shape[1])
        on_gate = gate_information(covariates, weights, self.gate)
        self.information[: self.n_odds, : self.n_odds] += on_gate[np.ix_(free, free)]
        self.share_slopes += on_gate[: len(self.share_slopes), free] / mixture.n  # the intercept's
        squared = weights**2 if self.fit.survey else weights
        apart = (shares - mixture.shares) / mixture.n
        self.share_covariance += (apart.T * squared) @ apart
        design, means = space.design(table.predictors, n), mixture.row_means(table)
        scores = np.zeros((n, self.size))
        for c, own in enumerate(posterior.T):
            surprise = (np.arange(shares.shape[1]) == c) - shares
            parts = [_outer(covariates, surprise[:, 1:])]
            place, root = np.arange(self.n_odds), np.sqrt(own * weights)[:, None]
            if c < mixture.n_components:
                u, seen = self._whitened(c, table.response - means[c])
                moves = self.directions[self.moves[c], c].reshape(-1, seen[0].size)
                parts += [_outer(design, u), (_outer(u, u) - seen.reshape(len(seen), -1)) @ moves.T]
                parts[-1] /= 2
                place = np.r_[place, self.places[c]]
                counts = own * weights if len(seen) > 1 else np.array([own @ weights])
                sums[c].add(design * root, u * root, seen, counts)
            score = np.hstack(parts)
            scores[:, place] += own[:, None] * score
            score *= root
            self.information[np.ix_(place, place)] -= score.T @ score
        self.information += (scores.T * weights) @ scores
        if sandwich:
            self.scatter += (scores.T * squared) @ scores

    def _whitened(self, c: int, residuals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return u and P, given what each row observes."""
        parameters, gaps = self.mixture.parameters, np.isnan(residuals)
        whitener = parameters.axes[c] / parameters.unit[:, None] / np.sqrt(parameters.variances[c])
        u, eye = np.where(gaps, 0.0, residuals) @ whitener, np.eye(len(whitener))
        if not gaps.any():
            return u, eye[None]
        # A missing value lets u move along one row of the whitener.
        keys = np.packbits(gaps, axis=1)
        _, first, which = np.unique(
            keys.view(f"V{keys.shape[1]}").ravel(), return_index=True, return_inverse=True
        )
        lost = gaps[first, :, None] * (whitener / np.linalg.norm(whitener, axis=1, keepdims=True))
        overlaps = lost @ lost.swapaxes(1, 2) + eye * ~gaps[first, None]
        seen = (eye - lost.swapaxes(1, 2) @ np.linalg.solve(overlaps, lost))[which]
        return np.einsum("nij,nj->ni", seen, u), seen

    def _add_component(self, c: int, sums: _Sums) -> None:
        """Add minus the Hessian of one component's log density, summed over its rows."""
        k, q, d = self.mixture.parameters.coefficients.shape
        if prior := self.fit.prior(k):
            x, responses = np.split(prior[0], [q], axis=1)
            u, seen = self._whitened(c, responses - x @ self.mixture.parameters.coefficients[c])
            sums.add(x, u, seen, np.array([prior[1]]))
        moves = self.directions[self.moves[c], c]
        flat = moves.reshape(-1, d * d)

        def paired(total: np.ndarray, a: int, b: int) -> np.ndarray:
            return total.reshape(a, b, d, d).transpose(0, 2, 1, 3).reshape(a * d, b * d)

        cross = paired(sums.xu, q, d) @ flat.T
        spread = flat @ paired(sums.uu, d, d) @ flat.T - self._bending(c, moves, sums.gradient)
        block = np.block([[paired(sums.xx, q, q), cross], [cross.T, spread]])
        self.information[np.ix_(self.places[c], self.places[c])] += block

    def _bending(self, c: int, moves: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """Return the part of the Hessian that comes from the family being a curved surface.

        The whitened covariance stays in its family along exp(R) exp(S) exp(R)', where S is a
        move's diagonal and R + R' is the rest. R is a rotation of the axes if the family ties
        shapes or orientations by themselves, and is otherwise symmetric.
        """
        variances = self.mixture.parameters.variances[c]
        gaps, d = variances - variances[:, None], len(variances)
        turning = (np.abs(gaps) > 1e-9 * variances) & (not scale_free(self.mixture.family))
        stretch = moves * np.eye(d)
        turn = (moves - stretch) * np.divide(variances, gaps, np.full((d, d), 0.5), where=turning)
        half = (gradient @ turn).reshape(-1, d * d) @ (moves + stretch).reshape(-1, d * d).T
        half += (gradient @ stretch).reshape(-1, d * d) @ stretch.reshape(-1, d * d).T / 2
        return half + half.T


def _outer(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return (a[:, :, None] * b[:, None, :]).reshape(len(a), -1)


def _check_size(mixture: Mixture) -> None:
    m, (k, _, d) = mixture.n_params, mixture.parameters.coefficients.shape
    if m > MAX_PARAMETERS or d > MAX_VARIABLES:
        raise TooLargeError(
            f"The observed information is limited to {MAX_PARAMETERS:,} parameters and "
            f"{MAX_VARIABLES} variables, and this model has {m:,} and {d}. Use the bootstrap."
        )
    n_bytes = 8 * (6 * m * m + 5 * m * k * d * d + (k + 2) * d**4)
    require_memory(n_bytes, f"The information on {m:,} parameters", "Use the bootstrap.")
