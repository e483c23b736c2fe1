"""The Kriging equations with every site in the neighbourhood."""

import numpy as np
from scipy.linalg import lapack

from mssr_stats.geostat.covariance import Covariance
from mssr_stats.geostat.prediction.systems import Data, Request
from mssr_stats.runtime import checkpoint, thread_map

_PANEL = 256


def inverse_cholesky(matrix: np.ndarray) -> np.ndarray:
    """Return W = L^-1, where matrix = L L'. Reads the lower triangle and may overwrite it."""
    upper, failed = lapack.dpotrf(matrix.T, overwrite_a=True)
    if failed:
        raise np.linalg.LinAlgError("The covariance matrix is not positive definite.")
    return lapack.dtrtri(upper, overwrite_c=True)[0].T


class Whitener:
    """The inverse W of the Cholesky factor of the sites' covariance matrix C, so W'W = C^-1.

    W is built and kept as panels of rows. That halves the memory and the work of a product, and
    no single library call is long enough to hold up Ctrl-C.
    """

    def __init__(self, covariance: Covariance, points: np.ndarray, noise: np.ndarray) -> None:
        self.panels: list[np.ndarray] = []
        for start in range(0, len(points), _PANEL):
            checkpoint()
            stop = start + _PANEL
            columns = covariance.between(points[:stop], points[start:stop, None])
            shared = self.apply(columns[:start])
            own = inverse_cholesky(columns[start:] + np.diag(noise[start:stop]) - shared.T @ shared)
            self.panels.append(np.hstack([-own @ self.transposed(shared).T, own]))

    def apply(self, columns: np.ndarray) -> np.ndarray:
        """Return W @ columns."""
        out = np.empty(columns.shape)
        for panel in self.panels:
            stop = panel.shape[1]
            np.matmul(panel, columns[:stop], out=out[stop - len(panel) : stop])
        return out

    def transposed(self, columns: np.ndarray) -> np.ndarray:
        """Return W' @ columns."""
        out = np.zeros(columns.shape)
        for panel in self.panels:
            stop = panel.shape[1]
            out[:stop] += panel.T @ columns[stop - len(panel) : stop]
        return out

    def columns(self, sites: np.ndarray) -> np.ndarray:
        """Return the columns of W for some sites, which are in increasing order."""
        out = np.zeros((self.panels[-1].shape[1], len(sites)))
        for panel in self.panels:
            stop = panel.shape[1]
            reached = sites[sites < stop]
            out[stop - len(panel) : stop, : len(reached)] = panel[:, reached]
        return out

    def precision_diagonal(self) -> np.ndarray:
        """Return the diagonal of C^-1."""
        out = np.zeros(self.panels[-1].shape[1])
        for panel in self.panels:
            out[: panel.shape[1]] += np.einsum("ij,ij->j", panel, panel)
        return out


class AllSites:
    """Universal Kriging from all sites, in stretched coordinates.

    With G = W F orthonormalised (and the target's drift f with it), and c = W c0, the whitened
    weights are c + G u, where u = f - G'c, and the variance is C00 - |c|^2 + |u|^2.
    """

    def __init__(self, data: Data) -> None:
        self.data = data
        self.whitener = Whitener(data.covariance, data.placed, data.noise)
        self.basis, triangle = np.linalg.qr(self.whitener.apply(data.drift))
        self.to_basis = np.linalg.inv(triangle)

    def weigh(self, columns: np.ndarray, request: Request) -> np.ndarray:
        """See `System`."""
        if request.leave_out:
            return self._leave_one_out(columns)[request.site]
        covariance, (m, q, _) = self.data.covariance, request.supports.shape
        whitened, out = self.whitener.apply(columns), np.empty((m, columns.shape[1] + 2))

        def solve(part: slice) -> None:
            covariances = covariance.between(self.data.placed, request.placed(covariance, part))
            site = request.site[part]
            hits = np.flatnonzero(site >= 0)
            covariances[site[hits], hits] += self.data.shared[site[hits]]
            c = self.whitener.apply(covariances)
            along = c.T @ self.basis
            u = request.drift[part] @ self.to_basis - along
            explained = np.einsum("ij,ij->j", c, c)
            out[part, :-2] = c.T @ whitened + u @ (self.basis.T @ whitened)
            out[part, -2] = explained - (u * u).sum(axis=1)
            out[part, -1] = explained + (u * (u + 2 * along)).sum(axis=1)

        step = int(np.clip(1e6 / len(columns), 128, 4096) / np.ceil(q / 64)) + 1
        parts = [slice(first, first + step) for first in range(0, m, step)]
        thread_map(solve, parts, request.n_jobs, request.label)
        return out

    def leave_out(self, columns: np.ndarray, fold: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Predict the sites of `fold` from all others: the weighted sums and the drop in variance.

        Dubrule's formulas hold for a block of P too, so no fold needs a system of its own.
        """
        own = self.whitener.columns(fold)
        own -= self.basis @ (self.basis.T @ own)
        root = inverse_cholesky(own.T @ own)
        misses = root.T @ (root @ (own.T @ self.whitener.apply(columns)))
        return columns[fold] - misses, self.data.variances[fold] - (root * root).sum(axis=0)

    def _leave_one_out(self, columns: np.ndarray) -> np.ndarray:
        """Predict each site from the others.

        With P the precision of the residuals, site i misses by (P z)_i / P_ii, with variance
        1 / P_ii (Dubrule's formulas).
        """
        whitened = self.whitener.apply(columns)
        pull = self.whitener.transposed(self.basis)
        full = self.whitener.precision_diagonal()
        precision = full - (pull * pull).sum(axis=1)
        precision[precision < 1e-12 * full] = np.nan  # the site alone determines a drift term
        misses = self.whitener.transposed(whitened - self.basis @ (self.basis.T @ whitened))
        drop = self.data.variances - 1 / precision
        return np.column_stack([columns - misses / precision[:, None], drop, drop])
