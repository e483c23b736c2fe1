"""Fitting a family by maximum likelihood (ML) or restricted maximum likelihood (REML)."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag

from mssr_stats.geostat.prediction.gls import SpatialRegression
from mssr_stats.geostat.prediction.vecchia import GIVEN, GROUP
from mssr_stats.geostat.variography.deviance import Deviance
from mssr_stats.geostat.variography.families import LONGEST_RANGE, VariogramFamily, grid_minima

_ELONGATED = 5  # data this many times as long as wide may have axes in different units


@dataclass(frozen=True)
class Optimum:
    """A family's best parameters.

    Attributes:
        variances: What the family's covariance is multiplied by, for each variable.
        dispersion: How much more the squared residuals scatter than Gaussian ones, at least 1.
    """

    parameters: np.ndarray
    variances: np.ndarray
    loglik: float
    dispersion: float


class Likelihood(SpatialRegression):
    """The Gaussian likelihood of a survey's rows, as a function of a family's parameters."""

    def describe(self, n_rows: int) -> list[str]:
        """Return sentences on the copies left out and on the approximation, if there are any."""
        lines = []
        if copies := n_rows - self.n_distinct:
            lines.append(
                f"{copies:,} row(s) that repeat another's value, at or right beside its site, "
                "count once in the fit."
            )
        if len(self.blocks) > 1:
            sample = f", on a subsample of {self.n:,} rows" if self.n < self.n_distinct else ""
            lines.append(
                f"The likelihood is a nearest-neighbour (Vecchia) approximation{sample}: groups of "
                f"{GROUP} rows, each given up to {GIVEN} neighbours."
            )
        return lines

    def maximize(
        self,
        family: VariogramFamily,
        start: np.ndarray | None = None,
        prior: float = 0.0,
        hold_strains: bool = False,
        rough: bool = False,
    ) -> Optimum:
        """Fit a family, from a grid of ranges or from `start`.

        Args:
            start: The family's parameters, or those of its isotropic version.
            prior: The precision of a normal prior that pulls the strains towards isotropy.
            hold_strains: Whether to keep the anisotropy of `start`.
            rough: Whether to stop as soon as the log-likelihood is good to a few hundredths.
        """
        deviance = Deviance(self, family, prior, rough)
        if family.is_nugget:
            starts = [np.zeros(2)]
            deviance.bounds[:2] = 0
        elif start is None:
            starts = self._starts(deviance)
        elif len(start) < len(family.bounds):
            starts = self._anisotropic_starts(deviance, start)
        else:
            starts = [start]
            if hold_strains:
                deviance.bounds[family.strains] = start[family.strains, None]
        best = min(map(deviance.descend, starts), key=lambda found: found[1])[0]
        state = deviance.state(best)
        variance = deviance.variance(best, state)
        constant = self.dof * np.log(2 * np.pi) + 2 * self._log_units
        if self.restricted:
            constant += self.design_volume
        residuals = state.modelled @ state.mixing[:, -1]
        kurtosis = np.mean(residuals**4) / np.mean(residuals**2) ** 2
        return Optimum(
            best[: len(family.bounds)], variance * self.sds**2,
            -(deviance.of(state, variance) + constant) / 2, max((kurtosis - 1) / 2, 1.0),
        )  # fmt: skip

    def total(self, by_row: np.ndarray, variable: np.ndarray) -> float:
        """Return the sum over the modelled rows of logarithms of units, as the likelihood has it.

        Under REML each variable gives up as many average rows as its trend has terms.
        """
        by_row, variable = by_row[self.modelled], variable[self.modelled]
        means = np.bincount(variable, by_row) / np.maximum(np.bincount(variable), 1)
        return float(by_row.sum() - (self.n - self.dof) * means.mean())

    @property
    def _log_units(self) -> float:
        variable = np.zeros(self.rows.max() + 1, np.intp)
        variable[self.rows] = self.variable
        return self.total(np.log(self.sds)[variable], variable)

    def _units(self, residual: np.ndarray) -> np.ndarray:
        sds = np.sqrt(np.bincount(self.variable, residual**2) / np.bincount(self.variable))
        return np.where(sds > 0, sds, 1.0)

    def _starts(self, deviance: Deviance) -> list[np.ndarray]:
        family = deviance.family
        shortest = min(0.02, 1 / self.n_distinct ** (1 / family.dim))
        ranges = np.linspace(np.log(shortest), 0, 6)[2 * (len(family.templates) > 1) :]
        best = min((start for r in ranges for start in family.starts(r)), key=deviance.trial)
        if not family.has_edge or len(self.blocks) > 1 or deviance.rough:
            return [best]
        # Follow the ridge on which the slope at the origin keeps its ratio to the nugget.
        best = deviance.descend(best)[0][: len(best)]
        steps = np.arange(np.log(2 * shortest), np.log(LONGEST_RANGE / 4), 0.08) - best[0]
        ridge = np.tile(best, (len(steps), 1))
        ridge[:, 0] += steps
        ridge[:, -1] = np.clip(ridge[:, -1] - steps, *family.bounds[-1])
        scores = np.array([deviance.trial(point) for point in ridge])
        return [best, *ridge[grid_minima(scores, 3)]]

    def _anisotropic_starts(self, deviance: Deviance, isotropic: np.ndarray) -> list[np.ndarray]:
        family, isotropic = deviance.family, isotropic.copy()
        if family.has_unit_sill:  # a nugget that vanished gives no gradient, yet may come back
            isotropic[-1] = max(isotropic[-1], min(np.log(1e-3), isotropic[-1] + 3))
        starts = [min(family.starts_from(isotropic), key=deviance.trial)]
        spans = np.ptp(self.points, axis=0)[: family.dim]
        if 0 < _ELONGATED * spans.min() < spans.max():  # the axes may differ in units
            starts.append(min(family.starts_like(spans), key=deviance.trial))
        return starts

    def information(self, family: VariogramFamily, optimum: Optimum) -> np.ndarray:
        """Return the Fisher information, I_ij = tr(C^-1 dC_i C^-1 dC_j) / 2 beside F'C^-1 F.

        The parameters have no units: the trend on an orthonormal design in standard deviations of
        the residual, the logarithm of the sill, the nugget's share of the sill, and the family's.
        """
        deviance, variance = Deviance(self, family), optimum.variances[0] / self.sds[0] ** 2
        parameters = np.append(optimum.parameters, np.log(variance))
        own = deviance.information(parameters, by_share=family.has_unit_sill)
        kept = slice(-1, None) if family.is_nugget else slice(family.n_params)
        trend = deviance.state(parameters).gram * len(self.points) / variance
        return block_diag(trend, own[kept, kept])
