"""Fit the candidate variogram models, score them, and hand them over as a `Selection`."""

from functools import partial
from typing import Any

import numpy as np

from mssr_stats import criteria
from mssr_stats.geostat.blas import single_blas
from mssr_stats.geostat.data.survey import keywords
from mssr_stats.geostat.prediction.validation import LeaveOneOutError
from mssr_stats.geostat.variography.empirical import EmpiricalVariogram
from mssr_stats.geostat.variography.families import LONGEST_RANGE, VariogramFamily, families
from mssr_stats.geostat.variography.fits import METHODS, VariogramFit, VariogramSelection
from mssr_stats.geostat.variography.least_squares import WeightedSquares
from mssr_stats.geostat.variography.likelihood import Likelihood
from mssr_stats.runtime import job_map
from mssr_stats.selection import Candidate, candidate_table

_LIKELIHOOD_CRITERIA = ("AIC", "SBC", "ICOMP_IFIM", "ICOMP_PEU", "CV")
_SITES_FOR_ANISOTROPY = 30


@single_blas()
def select(
    variogram: EmpiricalVariogram,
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
    n_rows = data.n if isinstance(data, Likelihood) else len(survey.values)
    validator = LeaveOneOutError(survey, rng)
    job = partial(_fit_family, data, validator, method, anisotropy, n_rows - len(survey.terms))
    fitted = [pair for pairs in job_map(job, library, n_jobs, "Variogram models") for pair in pairs]
    fitted.sort(key=lambda pair: pair[0].key[1] == "anisotropic")
    table = candidate_table([pair[0] for pair in fitted], ("model", "geometry"), offered)
    fits = [fit for _, fit in fitted]
    for fit, scores in zip(fits, table[list(offered)].to_dict("records"), strict=True):
        if fit is not None:
            fit.scores = scores
    description.append(validator.describe())
    return VariogramSelection(variogram, table, fits, criterion, description, call)


def _tries_anisotropy(variogram: EmpiricalVariogram, method: str, wanted: bool | None) -> bool:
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


@single_blas()
def _fit_family(
    data: Likelihood | WeightedSquares,
    validator: LeaveOneOutError,
    method: str,
    anisotropy: bool,
    n_residuals: int,
    family: VariogramFamily,
) -> list[tuple[Candidate, VariogramFit | None]]:
    """Fit a family, and then its anisotropic version from there."""
    versions = [family, family.with_anisotropy()][: 2 if anisotropy and not family.is_nugget else 1]
    results: list[tuple[Candidate, VariogramFit | None]] = []
    optimum: Any = None
    for version in versions:
        key = version.name, "anisotropic" if version.anisotropic else "isotropic"
        n_params = version.n_params + (data.p if isinstance(data, Likelihood) else 0)
        statistics, scores = None, {}
        try:
            if n_params > data.n - (method != "wls"):
                raise ValueError(f"too few {'bins' if method == 'wls' else 'rows'}")
            if isinstance(data, Likelihood):
                optimum = data.maximize(version, optimum)
                parameters, var, nugget = optimum.parameters[:-1], optimum.var, optimum.nugget
                complexity = _complexity(data.information(version, optimum))
                statistics = criteria.Statistics(optimum.loglik, n_params, data.n, complexity)
            else:
                optimum, var, nugget, scores["WSSE"] = data.minimize(version, optimum)
                parameters = optimum
            model = version.model(parameters, data.size, var, nugget)
            scores["CV"] = validator.score(model)
        except ValueError as failure:  # LinAlgError is one
            status = str(failure).partition(". ")[0].rstrip(".")
            results.append((Candidate(key, n_params, status=status), None))
            continue
        fit = VariogramFit(
            model, version.name, version.anisotropic, method, n_params, scores,
            statistics.loglik if statistics else np.nan,
            allowance=_allowance(n_residuals, version.n_params),
        )  # fmt: skip
        if model.var > 0.01 * model.nugget and parameters[0] > np.log(LONGEST_RANGE / 2):
            fit.notes.append(
                "The variogram does not level off within the data, so its sill and range are not "
                "determined separately. Predictions are not harmed; a trend may explain the rise."
            )
        results.append((Candidate(key, n_params, statistics, scores), fit))
    return results


def _complexity(information: np.ndarray) -> float:
    """Return ICOMP's C1. A parameter that the data do not determine makes it large, but finite."""
    eigenvalues = np.linalg.eigvalsh(information)
    return criteria.matrix_complexity(np.diag(1 / np.maximum(eigenvalues, 1e-14 * eigenvalues[-1])))
