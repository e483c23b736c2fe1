"""Fit the candidate variogram models, score them, and hand them over as a `Selection`."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mssr_stats import criteria
from mssr_stats.arguments import check_choice
from mssr_stats.geostat.data.survey import Survey, keywords
from mssr_stats.geostat.models import covariance_of
from mssr_stats.geostat.prediction.validation import LeaveOneOutError
from mssr_stats.geostat.variography import scales
from mssr_stats.geostat.variography.empirical import EmpiricalVariogram
from mssr_stats.geostat.variography.families import LONGEST_RANGE, VariogramFamily
from mssr_stats.geostat.variography.fits import METHODS, VariogramFit, VariogramSelection
from mssr_stats.geostat.variography.least_squares import WeightedSquares
from mssr_stats.geostat.variography.library import default_models, families
from mssr_stats.geostat.variography.likelihood import Likelihood, Optimum
from mssr_stats.geostat.variography.scales import Scale
from mssr_stats.runtime import job_map
from mssr_stats.runtime.blas import single_blas
from mssr_stats.selection import Candidate, candidate_table

LIKELIHOOD_CRITERIA = ("AIC", "SBC", "ICOMP_IFIM", "ICOMP_PEU", "CV")
STRAIN_SD = 0.5  # the prior on each component of the logarithm of the ratio of ranges
_SITES_FOR_ANISOTROPY = 30
_CLOSE_SCALE = 6.0  # in AIC: the winning family is also fitted on scales this close to the best


class Outcome(NamedTuple):
    """A family's row in the table of candidates, and its fit if it has one."""

    family: VariogramFamily
    candidate: Candidate
    fit: VariogramFit | None = None
    optimum: Optimum | None = None


@dataclass
class Fitter:
    """Fits families on one scale: by likelihood, or to the bins if there are `squares`."""

    scale: Scale
    validator: LeaveOneOutError
    method: str
    prior: float
    squares: WeightedSquares | None = None

    @single_blas()
    def versions(self, anisotropy: bool, family: VariogramFamily) -> list[Outcome]:
        """Fit a family, and then its anisotropic version from there."""
        plain = self.fit(family)
        if not anisotropy or family.is_nugget:
            return [plain]
        return [plain, self.fit(family.with_anisotropy(), plain.optimum)]

    def fit(
        self, family: VariogramFamily, start: Optimum | None = None, hold: bool = False
    ) -> Outcome:
        """Fit and score a family; `hold` keeps the anisotropy of `start`. A failure is a status."""
        scale, likelihood, squares = self.scale, self.scale.likelihood, self.squares
        key = family.name, "anisotropic" if family.anisotropic else "isotropic", scale.name
        n_params = family.n_params + (0 if squares else likelihood.p + scale.n_powers)
        begin, statistics, scores = None if start is None else start.parameters, None, {}
        try:
            if n_params > (squares.n if squares else likelihood.n - 1):
                raise ValueError(f"too few {'bins' if squares else 'rows'}")
            if squares:
                parameters, var, nugget, scores["WSSE"] = squares.minimize(family, begin)
                optimum = Optimum(parameters, np.array([var]), np.nan, 1.0)
                model, is_flat = family.summed(parameters, var, nugget), var <= 0.01 * nugget
            else:
                # Heavy tails overstate the evidence for any feature, so the prior grows with them.
                prior = self.prior * (start.dispersion if start else 1)
                optimum = likelihood.maximize(family, begin, prior, hold)
                complexity = _complexity(likelihood.information(family, optimum))
                statistics = criteria.Statistics(
                    scale.loglik(optimum), n_params, likelihood.n, complexity
                )
                model = family.model(optimum.parameters, optimum.variances)
                is_flat = family.has_unit_sill and optimum.parameters[-1] >= np.log(100)
            covariance = covariance_of(model, scale.survey.space)
            scores["CV"] = self.validator.score(
                covariance, scale.stand_ins, scale.survey.drift, scale.transforms
            )
        except ValueError as failure:  # LinAlgError is one
            status = str(failure).partition(". ")[0].rstrip(".")
            return Outcome(family, Candidate(key, n_params, status=status))
        n_rows = len(scale.survey.values) if squares else likelihood.n
        fit = VariogramFit(
            model, family.name, family.anisotropic, self.method, n_params, scores,
            statistics.loglik if statistics else np.nan, powers=scale.powers,
            allowance=_allowance(n_rows - len(scale.survey.terms), family.n_params),
        )  # fmt: skip
        if not is_flat and optimum.parameters[0] > np.log(LONGEST_RANGE / 2):
            fit.notes.append(
                "The variogram does not level off within the data, so its sill and range are not "
                "determined separately. Predictions are not harmed; a trend may explain the rise."
            )
        return Outcome(family, Candidate(key, n_params, statistics, scores), fit, optimum)


@dataclass
class Search:
    """The options of `Variogram.select`, with the `transform` of `ms.kriging`."""

    models: Any = None
    method: str = "reml"
    criterion: str | None = None
    anisotropy: bool | str | None = None
    transform: Any = None
    nested: bool = False  # whether the default candidates include a nested model

    def __post_init__(self) -> None:
        self.method = str(self.method).lower()
        if self.method not in METHODS:
            raise ValueError(f"method must be one of {', '.join(METHODS)}, not {self.method!r}.")
        check_choice("anisotropy", self.anisotropy, (None, True, False, "free"))
        self.offered = ("WSSE", "CV") if self.method == "wls" else LIKELIHOOD_CRITERIA
        self.criterion = criteria.criterion_name(self.criterion or self.offered[0], self.offered)
        self.prior = 0.0 if self.anisotropy == "free" else STRAIN_SD**-2

    def library(self, survey: Survey) -> list[VariogramFamily]:
        """Return the families to fit."""
        models = default_models(survey.space, self.nested) if self.models is None else self.models
        return families(models, survey.space, survey.sites.size)

    def fitters(self, variogram: EmpiricalVariogram, rng: np.random.Generator) -> list[Fitter]:
        """Return a fitter for each scale that is worth a fit, the most promising first."""
        survey, is_wls = variogram.survey, self.method == "wls"
        if is_wls and (
            survey.space.time or len(survey.responses) > 1 or self.transform not in (None, "auto")
        ):
            raise ValueError(
                "method='wls' fits one response as it is, in space. Use 'reml' or 'ml'."
            )
        if not is_wls:
            found = self._scales(
                survey, rng, _tries_anisotropy(variogram, self.method, self.anisotropy)
            )
            validator = LeaveOneOutError(survey, rng)
            return [Fitter(scale, validator, self.method, self.prior) for scale in found]
        variogram.require_pairs()
        gamma, pairs = variogram.table[["gamma", "pairs"]].to_numpy(float).T
        squares = WeightedSquares(variogram.lags(), gamma, pairs, survey.sites.size)
        validator = LeaveOneOutError(survey, rng)
        scale = Scale(
            survey, Likelihood(survey.sites, survey.values, survey.drift, rng), [None], False
        )
        return [Fitter(scale, validator, self.method, self.prior, squares)]

    def _scales(self, survey: Survey, rng: np.random.Generator, anisotropy: bool) -> list[Scale]:
        """Return the best scale, those close to it, and the formula's own."""
        n, bounded = len(survey.responses), self.transform is not None
        library = [family for family in self.library(survey) if not family.is_nugget]
        pilot = next(
            (
                each
                for each in library
                if each.name.endswith("Exponential") and not each.templates[1:]
            ),
            None,
        )
        pilot = pilot or (library or families("Exponential", survey.space, survey.sites.size))[0]
        blocks, pilot, start = self._blocks(survey, rng, pilot, anisotropy)
        if self.transform == "auto" and n == 1:
            found = scales.search(survey, blocks, pilot, start, self.prior)
            found = [s for s in found if s.score < found[0].score + _CLOSE_SCALE or not s.n_powers]
        else:
            powers = [self.transform] * n
            if self.transform == "auto":  # each response's is found from its own rows
                alone = replace(self, models="Exponential")
                powers = [
                    alone._scales(survey.part(v), rng, anisotropy)[0].powers[0] for v in range(n)
                ]
            found = [Scale(survey, blocks, powers, bounded)]
        if all(scale.n_powers for scale in found):
            found.append(Scale(survey, blocks, [None] * n, bounded))
        for scale in found:
            if scale.survey.censored.any() and not hasattr(scale, "pilot"):
                scale.settle(
                    pilot,
                    found[0].pilot.parameters if hasattr(found[0], "pilot") else start,
                    self.prior,
                )
        return found

    def _blocks(
        self, survey: Survey, rng: np.random.Generator, pilot: VariogramFamily, anisotropy: bool
    ) -> tuple[Likelihood, VariogramFamily, np.ndarray | None]:
        """Return the likelihood's blocks, the pilot family, and its parameters if they were fitted.

        A depth or a time has a range of its own, so which sites are near is known only from a fit.
        """
        make = partial(
            Likelihood, survey.sites, survey.values, survey.drift, rng, self.method == "reml"
        )
        layered = survey.space.dim == 3 and anisotropy
        if not layered and not survey.space.time:
            return make(), pilot, None
        spans = np.ptp(survey.sites.points, axis=0)
        blocks = make(np.diag([1, 1, spans[:2].max() / spans[2] if layered else 1, 1]))
        optimum = blocks.maximize(pilot, rough=True)
        if layered:
            pilot = pilot.with_anisotropy()
            optimum = blocks.maximize(
                pilot, optimum.parameters, self.prior * optimum.dispersion, rough=True
            )
        return make(pilot.covariance(optimum.parameters).metric), pilot, optimum.parameters


@single_blas()
def select(
    variogram: EmpiricalVariogram, search: Search, random_state: int | None, n_jobs: int
) -> VariogramSelection:
    """See `Variogram.select`. All families are fitted on the best scale, the winner on others."""
    survey, method, library = variogram.survey, search.method, search.library(variogram.survey)
    for part in map(survey.part, range(len(survey.responses))):
        part.require_sites(len(part.terms) + 5, "Fitting a model", "Add locations or give model=.")
        part.require_variation()
    survey.require_overlap()
    options = {
        name: getattr(search, name) for name in ("models", "method", "criterion", "anisotropy")
    }
    call = f"ms.variogram({variogram.arguments}).select({keywords(**options)})"
    anisotropy = _tries_anisotropy(variogram, method, search.anisotropy)
    variogram = variogram.by_direction() if anisotropy and method == "wls" else variogram

    first, *others = search.fitters(variogram, np.random.default_rng(random_state))
    job = partial(first.versions, anisotropy)
    outcomes = [each for some in job_map(job, library, n_jobs, "Variogram models") for each in some]
    outcomes.sort(key=lambda outcome: outcome.family.anisotropic)
    keys = ("model", "geometry", "transform")[: 3 if others else 2]
    scores = candidate_table([each.candidate for each in outcomes], keys, search.offered)
    if others and scores[search.criterion].notna().any():
        winner = outcomes[scores[search.criterion].idxmin()]
        # The best scale shows the anisotropy; on another, a few high values would buy their own.
        outcomes += [fitter.fit(winner.family, winner.optimum, hold=True) for fitter in others]
        if search.transform != "auto":
            unwanted = replace(outcomes[-1].candidate, status="not the scale that was asked for")
            outcomes[-1] = outcomes[-1]._replace(candidate=unwanted)
    table = candidate_table([each.candidate for each in outcomes], keys, search.offered)
    for outcome, row in zip(outcomes, table[list(search.offered)].to_dict("records"), strict=True):
        if outcome.fit is not None:
            outcome.fit.scores = row
    description = [*survey.describe(), f"Fitted by {METHODS[method]}."]
    description += (
        variogram.describe()
        if first.squares
        else first.scale.likelihood.describe(len(survey.values))
    )
    description.append(first.validator.describe())
    fits = [outcome.fit for outcome in outcomes]
    return VariogramSelection(variogram, table, fits, str(search.criterion), description, call)


def _tries_anisotropy(variogram: EmpiricalVariogram, method: str, wanted: Any) -> bool:
    """Anisotropy needs sites that span every axis, and on the globe a local projection."""
    survey = variogram.survey
    points = survey.sites.points[:, : survey.space.dim]
    spread = np.linalg.eigvalsh(np.atleast_2d(np.cov(points.T)))
    obstacle, wanted = None, None if wanted == "free" else wanted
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


def _complexity(information: np.ndarray) -> float:
    """Return ICOMP's C1. A parameter that the data do not determine makes it large, but finite."""
    eigenvalues = np.linalg.eigvalsh(information)
    return criteria.matrix_complexity(np.diag(1 / np.maximum(eigenvalues, 1e-14 * eigenvalues[-1])))
