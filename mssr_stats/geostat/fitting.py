"""Fit the candidate variogram models, score them, and hand them over as a `Selection`."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from mssr_stats import criteria
from mssr_stats.geostat.blas import single_blas
from mssr_stats.geostat.families import LONGEST_RANGE, Family, families
from mssr_stats.geostat.least_squares import WeightedSquares
from mssr_stats.geostat.likelihood import Likelihood
from mssr_stats.geostat.parameters import parameter_table, range_note
from mssr_stats.geostat.survey import keywords
from mssr_stats.geostat.validation import Referee
from mssr_stats.report import Picture, Result, Section, Summary
from mssr_stats.runtime import job_map
from mssr_stats.selection import Selection

if TYPE_CHECKING:
    from gstools import CovModel

    from mssr_stats.geostat.empirical import Variogram

METHODS = {
    "reml": "restricted maximum likelihood (REML)",
    "ml": "maximum likelihood (ML)",
    "wls": "weighted least squares, with weights pairs / distance^2",
}
_LIKELIHOOD_CRITERIA = ("AIC", "SBC", "ICOMP_IFIM", "ICOMP_PEU", "CV")
_SITES_FOR_ANISOTROPY = 30


@dataclass(repr=False)
class VariogramFit(Result):
    """One fitted candidate.

    Attributes:
        model: The `gstools.CovModel`. With `latlon=True` it is two-dimensional, in km.
        name: The name of its family.
        anisotropic: Whether a geometric anisotropy was fitted.
        method: "reml", "ml" or "wls".
        n_params: The covariance parameters, and under a likelihood the trend's too.
        scores: Its value under each criterion.
        loglik: The (restricted) log-likelihood, or NaN under least squares.
        notes: Warnings on the fit, as sentences.
        allowance: The factor on Kriging variances for having estimated the covariance.
    """

    model: CovModel
    name: str
    anisotropic: bool
    method: str
    n_params: int
    scores: dict[str, float]
    loglik: float = np.nan
    notes: list[str] = field(default_factory=list)
    allowance: float = 1.0
    variogram: Variogram = field(init=False)

    @property
    def label(self) -> str:
        """The family's name, and whether it is anisotropic."""
        return self.name + ", anisotropic" * self.anisotropic

    def tidy(self) -> pd.DataFrame:
        """Return a row for each parameter."""
        return parameter_table(self.model)

    def glance(self) -> pd.DataFrame:
        """Return one row, with the log-likelihood, the number of parameters and the scores."""
        fit = {} if self.method == "wls" else {"loglik": self.loglik}
        return pd.DataFrame([{**fit, "n_params": self.n_params, **self.scores}])

    def summary(self) -> Summary:
        """Return the scores and the parameters."""
        return Summary(
            f"Variogram model: {self.label}",
            f"Fitted to {self.variogram.survey.formula} by {METHODS[self.method]}.",
            self.glance(),
            self.tidy(),
            range_note(self.model) + self.notes,
        )

    def plot(self, ax: Any = None) -> Any:
        """Plot the model over the empirical variogram, by direction if it is anisotropic."""
        shown = self.variogram.by_direction() if self.anisotropic else self.variogram
        return shown.plot(self, ax)


class VariogramSelection(Selection[VariogramFit]):
    """A `Selection` whose candidates are named as in `choice["isotropic", "Spherical"]`."""

    variogram: Variogram

    def fits(self) -> list[VariogramFit]:
        """Return the distinct fitted candidates, from best to worst."""
        return [self[tuple(key)] for key in self.ranking()[list(self.keys)].to_numpy()]

    def sections(self) -> list[Section]:
        """Return the sections of the report."""
        *main, appendix = super().sections()
        best = self.best()
        model = Section(
            f"The model: {best.label}",
            best.tidy(),
            range_note(best.model),
            Picture(
                self.variogram.plot(self), "The leading candidates; the winner is the bold one."
            ),
            Picture(best.plot(), "The winner, by direction.") if best.anisotropic else None,
            self.variogram.describe(),
        )
        return [*main, model, appendix]


@single_blas()
def select(
    variogram: Variogram,
    models: Any,
    method: str,
    criterion: str | None,
    anisotropy: bool | None,
    random_state: int | None,
    n_jobs: int,
) -> VariogramSelection:
    """See `Variogram.select`."""
    survey, method = variogram.survey, str(method).lower()
    if method not in METHODS:
        raise ValueError(f"method must be one of {', '.join(METHODS)}, not {method!r}.")
    offered = ("WSSE", "CV") if method == "wls" else _LIKELIHOOD_CRITERIA
    criterion = criteria.criterion_name(criterion or offered[0], offered)
    library = families(models, survey.space.dim)
    survey.require_sites(len(survey.terms) + 5, "Fitting a model", "Add locations or give model=.")
    survey.require_variation()
    options = keywords(models=models, method=method, criterion=criterion, anisotropy=anisotropy)
    call = f"ms.variogram({variogram.arguments}).select({options})"
    anisotropy = _tries_anisotropy(variogram, method, anisotropy)

    rng = np.random.default_rng(random_state)
    description = [*survey.describe(), f"Fitted by {METHODS[method]}."]
    data: Likelihood | WeightedSquares
    if method == "wls":
        variogram = variogram.by_direction() if anisotropy else variogram
        variogram.require_pairs()
        gamma, pairs = variogram.table[["gamma", "pairs"]].to_numpy(float).T
        data = WeightedSquares(variogram.lags(), gamma, pairs, survey.sites.size)
        description += variogram.describe()
    else:
        data = Likelihood(survey.sites, survey.values, survey.drift, rng, method == "reml")
        description += data.describe(len(survey.values))
    referee = Referee(survey, rng)
    job = partial(_fit_family, data, referee, method, anisotropy)
    fitted = [fit for fits in job_map(job, library, n_jobs, "Variogram models") for fit in fits]

    rows, fits = [], []
    for family, fit in sorted(fitted, key=lambda pair: pair[0].anisotropic):
        row: dict[str, Any] = {"model": family.name}
        row["geometry"] = "anisotropic" if family.anisotropic else "isotropic"
        row["n_params"] = _n_params(data, family)
        if isinstance(fit, VariogramFit):
            fit.variogram = variogram
            n_rows = data.n if isinstance(data, Likelihood) else len(survey.values)
            fit.allowance = _allowance(n_rows - len(survey.terms), family.n_params)
            row |= {"loglik": fit.loglik, **fit.scores}
        rows.append(row | {"status": fit if isinstance(fit, str) else "ok"})
        fits.append(fit)
    columns = ["model", "geometry", *["loglik"] * (method != "wls"), "n_params", *offered, "status"]
    selection = VariogramSelection(
        pd.DataFrame(rows, columns=columns),
        fits,
        keys=("geometry", "model"),
        criteria=offered,
        criterion=criterion,
        title=f"Variogram models for {survey.response}",
        description=[*description, referee.describe()],
        call=call,
        errors=("WSSE", "CV"),
    )
    selection.variogram = variogram
    selection.notes = [note for fit in selection.fits()[:1] for note in fit.notes]
    return selection


def _tries_anisotropy(variogram: Variogram, method: str, wanted: bool | None) -> bool:
    """Anisotropy needs sites that span every axis, and on the globe a local projection."""
    survey = variogram.survey
    points = survey.sites.points[:, : survey.space.dim]
    spread = np.linalg.eigvalsh(np.atleast_2d(np.cov(points.T)))
    obstacle = None
    if survey.space.dim == 1 or spread[0] < 1e-12 * spread[-1]:
        obstacle = "the sites lie on one line or in one plane"
    elif not survey.space.is_local(survey.sites.points):
        obstacle = "the sites cover too much of the globe for a local projection"
    if wanted and obstacle:
        raise ValueError(f"Anisotropy cannot be fitted: {obstacle}. Pass anisotropy=False.")
    if wanted is not None:
        return bool(wanted)
    if method == "wls":
        return not obstacle and len(variogram.directions) >= 3 * (survey.space.dim - 1)
    return not obstacle and len(survey.sites) >= _SITES_FOR_ANISOTROPY


def _allowance(m: int, k: int) -> float:
    """Return Akaike's final prediction error factor, for k parameters fitted to m residuals.

    A fit makes the squared z-scores of its own rows sum to m. By the argument behind AIC those of
    new rows sum to about m + 2k, and the determinant is the same for both.
    """
    return (m + k) / max(m - k, 1)


def _n_params(data: Likelihood | WeightedSquares, family: Family) -> int:
    return family.n_params + (data.p if isinstance(data, Likelihood) else 0)


@single_blas()
def _fit_family(
    data: Likelihood | WeightedSquares,
    referee: Referee,
    method: str,
    anisotropy: bool,
    family: Family,
) -> list[tuple[Family, VariogramFit | str]]:
    """Fit a family, then its anisotropic version from there. A failure is a sentence."""
    versions = [family, family.with_anisotropy()][: 2 if anisotropy and not family.is_nugget else 1]
    results: list[tuple[Family, VariogramFit | str]] = []
    optimum: Any = None
    for version in versions:
        n_params = _n_params(data, version)
        if n_params > data.n - (method != "wls"):
            results.append((version, f"too few {'bins' if method == 'wls' else 'rows'}"))
            continue
        try:
            if isinstance(data, Likelihood):
                optimum = data.maximize(version, optimum)
                parameters, var, nugget = optimum.parameters[:-1], optimum.var, optimum.nugget
                loglik = optimum.loglik
                scores = _criteria(loglik, data.information(version, optimum), data.n)
            else:
                optimum, var, nugget, error = data.minimize(version, optimum)
                parameters, loglik, scores = optimum, np.nan, {"WSSE": error}
            model = version.model(parameters, data.size, var, nugget)
            scores["CV"] = referee.score(model)
        except ValueError as failure:  # LinAlgError is one
            results.append((version, str(failure).partition(". ")[0].rstrip(".")))
            continue
        fit = VariogramFit(
            model, version.name, version.anisotropic, method, n_params, scores, loglik
        )
        if model.var > 0.01 * model.nugget and parameters[0] > np.log(LONGEST_RANGE / 2):
            fit.notes.append(
                "The variogram does not level off within the data, so its sill and range are not "
                "determined separately. Predictions are not harmed; a trend may explain the rise."
            )
        results.append((version, fit))
    return results


def _criteria(loglik: float, information: np.ndarray, n: int) -> dict[str, float]:
    """Score a fit. A parameter that the data do not determine gets a large, finite complexity."""
    eigenvalues = np.linalg.eigvalsh(information)
    variances = 1 / np.maximum(eigenvalues, 1e-14 * eigenvalues[-1])
    complexity = criteria.matrix_complexity(np.diag(variances))
    scores = criteria.scores(loglik, len(information), n, complexity, 0.0)
    named = zip(criteria.CRITERIA, scores, strict=True)
    return {name: float(score) for name, score in named if name in _LIKELIHOOD_CRITERIA}
