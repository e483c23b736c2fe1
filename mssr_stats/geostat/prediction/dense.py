"""The Kriging equations with every site in the neighbourhood."""

import numpy as np
from scipy.linalg import lapack

from mssr_stats.geostat.covariance import Covariance
from mssr_stats.runtime import checkpoint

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

    def precision_diagonal(self) -> np.ndarray:
        """Return the diagonal of C^-1."""
        out = np.zeros(self.panels[-1].shape[1])
        for panel in self.panels:
            out[: panel.shape[1]] += np.einsum("ij,ij->j", panel, panel)
        return out


class DenseSystem:
    """Universal Kriging from all sites, in stretched coordinates and units of the sill.

    With G = W F orthonormalised (and the target's drift f with it), and c = W c0, the whitened
    weights are c + G u, where u = f - G'c, and the variance is C00 - |c|^2 + |u|^2.
    """

    def __init__(
        self, covariance: Covariance, points: np.ndarray, noise: np.ndarray, drift: np.ndarray
    ) -> None:
        self.covariance, self.points, self.noise = covariance, points, noise
        self.whitener = Whitener(covariance, points, noise)
        self.basis, triangle = np.linalg.qr(self.whitener.apply(drift))
        self.to_basis = np.linalg.inv(triangle)

    def solve(
        self, supports: np.ndarray, drift: np.ndarray, on_site: np.ndarray, whitened: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the predictions, the drop in variance and the variance of the predictor.

        `on_site` holds the site under each target, or -1; `whitened` is W times the values.
        """
        covariances = self.covariance.between(self.points, supports)
        hits = np.flatnonzero(on_site >= 0)
        covariances[on_site[hits], hits] += self.noise[on_site[hits]]
        c = self.whitener.apply(covariances)
        along = c.T @ self.basis
        u = drift @ self.to_basis - along
        explained = np.einsum("ij,ij->j", c, c)
        mean = c.T @ whitened + u @ (self.basis.T @ whitened)
        return mean, explained - (u * u).sum(axis=1), explained + (u * (u + 2 * along)).sum(axis=1)

    def leave_one_out(self, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each site's prediction of `columns` from the others, and the drop in variance.

        With P the precision of the residuals, site i misses by (P z)_i / P_ii, with variance
        1 / P_ii (Dubrule's formulas).
        """
        whitened = self.whitener.apply(columns)
        pull = self.whitener.transposed(self.basis)
        full = self.whitener.precision_diagonal()
        precision = full - (pull * pull).sum(axis=1)
        precision[precision < 1e-12 * full] = np.nan  # the site alone determines a drift term
        misses = self.whitener.transposed(whitened - self.basis @ (self.basis.T @ whitened))
        prior = self.covariance.partial_sill + self.noise
        return columns - misses / precision[:, None], prior - 1 / precision
