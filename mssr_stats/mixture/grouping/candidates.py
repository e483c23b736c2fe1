"""The mixtures that `cluster` tries, and the answers that they give."""

import copy
from dataclasses import replace

import numpy as np

from mssr_stats.mixture.families import INDEPENDENT, UNIVARIATE
from mssr_stats.mixture.fitted import Mixture
from mssr_stats.mixture.grouping.rule import STRAY, Answer, Judge
from mssr_stats.mixture.grouping.valleys import DEEP, SHALLOW
from mssr_stats.mixture.options import Options
from mssr_stats.mixture.parts.power import Power
from mssr_stats.mixture.search.problem import Problem
from mssr_stats.mixture.search.race import fits_from, obstacle, search
from mssr_stats.mixture.table import Table
from mssr_stats.runtime import job_map, progress

FAMILIES = ("EEI", "VEI", "VVI", "EEE", "VEE", "VVV")
"""Families that no change of units alters."""

_FEW_FAMILIES = ("VVI", "VEE")  # under the powers of single columns, and beside categories

MOST_COMPONENTS = 24
_ALWAYS, _USUALLY = 4, 9  # components
_WORTH_MORE = 0.03  # the gain for each row in two steps that takes a family beyond `_USUALLY`
_CRISP = 0.06  # the entropy for each row under which so many components may all be groups
_LOOK_AHEAD, _NEAR = 1.5, 0.2  # times a family's last gain; SBC for each row
_FEW_VARIABLES = 15
_PILOT = 3  # components
_TOL = 2e-4
_CLOSE = 2.0  # of SBC
_MOST_JUDGED = 3  # for each number of components


class Search:
    """Gaussian and power-transformed t mixtures of rising size, each family while it improves.

    Powers are fitted twice and then held: to each column alone, and within a pilot's components,
    since a column's skew may be that of its groups or only that of their sizes.

    Attributes:
        problems: The table, made ready for each shape.
        mixtures: The sound fits.
        answers: Those of the fits that could win, best first.
        gaussians_fit: Whether no other shape does clearly better than plain Gaussians.
    """

    def __init__(self, judge: Judge, seed: int, n_groups: int | None, n_jobs: int | None) -> None:
        self.judge, table = judge, judge.table
        self.families = {0: (INDEPENDENT,), 1: UNIVARIATE}.get(table.n_gaussian, FAMILIES)
        if table.n_gaussian > _FEW_VARIABLES and judge.n < table.n_gaussian**2:
            self.families = FAMILIES[:-1]  # too few rows for a covariance in each component
        self.problems = _problems(table, Options(tol=_TOL, random_state=seed), self.families)
        least = max(n_groups or 0, _ALWAYS)
        tried = [self.families, _FEW_FAMILIES if len(self.families) > 2 else self.families]
        plan = list(zip(self.problems, [*tried, self.families], strict=False))
        if 1 < table.n_gaussian < len(table.steps):  # EM beside categories is several times slower
            plan = [(problem, _FEW_FAMILIES) for problem in self.problems[:3:2]]
        self.mixtures = _climb(plan, least, n_jobs)
        if not self.mixtures:
            raise ValueError(
                f"No model can be fitted to {judge.n} rows of {len(table.steps)} variable(s). "
                "There are too few rows, or too few with a value in some column."
            )
        self._judged: dict[tuple[int, float, bool], tuple[Answer, Answer]] = {}
        self.asked = n_groups
        self._judge()
        self.mixtures += self._from(
            min(self.answers, key=lambda own: abs(own.n_groups - (n_groups or own.n_groups)))
        )
        self._judge()

    def apart(self, mixture: Mixture) -> Answer:
        """Return the answer in which each of a mixture's components is a group, or a stray."""
        return self._read(mixture, self._depth)[1]

    def unexplained(self) -> float:
        """Return what the best fit gains for each row over a population for each island."""
        best = min(self.mixtures, key=_sbc)
        single = min((_sbc(one) for one in self.mixtures if one.n_components == 1), default=np.inf)
        gain = min(self.judge.gain_over_islands(best, self.answers[0]), single - _sbc(best))
        return gain / (2 * self.judge.n)

    def problem_of(self, mixture: Mixture) -> Problem:
        """Return the problem that a mixture was fitted to."""
        return next(problem for problem in self.problems if problem.parts[0] is mixture.parts[0])

    def _judge(self) -> None:
        """Find the `answers`, from deep valleys if there are any, or else from shallow ones."""
        gaussians = [one for one in self.mixtures if one.shape == "gaussian"]
        gaussian, best = min(gaussians, key=_sbc, default=None), min(map(_sbc, self.mixtures))
        self.gaussians_fit = gaussian is not None and _sbc(gaussian) < best + _CLOSE
        self._trusted = gaussian if self.gaussians_fit else None
        for depth in (DEEP, SHALLOW):
            self.answers, self._depth = self._leaders(depth), depth
            if self.answers[0].divides:
                return

    def _read(self, mixture: Mixture, depth: float) -> tuple[Answer, Answer]:
        trusted = mixture is self._trusted
        if (key := (id(mixture), depth, trusted)) not in self._judged:
            self._judged[key] = self.judge.answers(mixture, depth, trusted)
        return self._judged[key]

    def _leaders(self, depth: float) -> list[Answer]:
        """Judge the best few fits of each size, as far as they could win or be runners-up.

        A score is never below its SBC, so most fits need no judging.
        """
        tried = np.zeros(MOST_COMPONENTS + 1)
        rulings: list[Answer] = []
        forced: list[Answer] = []
        for mixture in sorted(self.mixtures, key=_sbc):
            k, best = mixture.n_components, min(rulings, key=_score, default=None)
            if best is None or _sbc(mixture) < best.score:
                wanted = _MOST_JUDGED
            else:
                wanted = int(k <= best.n_groups + 2 or k == self.asked)
            if tried[k] >= wanted:
                continue
            ruling, apart = self._read(mixture, depth)
            rulings.append(ruling)
            forced.append(apart)
            has_stray = ruling.owners.min() == STRAY  # which must hide no answer of size K
            tried[k] += 0.5 if has_stray else 1
        return sorted((own for own in rulings + forced if np.isfinite(own.score)), key=_score)

    def _from(self, answer: Answer) -> list[Mixture]:
        """Refit an answer in every shape and family, with one component for each group."""
        real, found = answer.owners != STRAY, []
        for problem in self.problems:
            shares = answer.mixture.posterior(problem.whole.table)[0][:, real] + 1e-12
            shares = shares @ np.eye(answer.n_groups)[answer.owners[real]]
            names = [f for f in self.families if not obstacle(problem, f, answer.n_groups)]
            if names:
                found += fits_from(problem, names, shares / shares.sum(axis=1, keepdims=True))
        return [mixture.by_weight() for mixture in found if mixture.status == "ok"]


def _sbc(mixture: Mixture) -> float:
    return -2 * mixture.loglik + mixture.n_params * np.log(mixture.n)


def _score(answer: Answer) -> float:
    return round(answer.score, 4)


def _problems(table: Table, options: Options, families: tuple[str, ...]) -> list[Problem]:
    """Return the three problems that are searched, and then one for t components."""
    if not table.n_gaussian:
        return [Problem(table, options)]
    gaussian, heavy, skewed = (
        Problem(table, replace(options, shape=shape)) for shape in ("gaussian", "t", "power-t")
    )
    for problem in (gaussian, heavy, skewed):
        problem.measures_complexity = False  # which would often cost more than the fit
    part = skewed.parts[0]
    assert isinstance(part, Power)
    family = "V" if families == UNIVARIATE else "VEE" if skewed.n > 5 * len(part.first) else "VEI"
    pilot = search(skewed, _PILOT, [family])[0]
    piloted = [] if isinstance(pilot, str) else [pilot.estimates[0]["power"][0]]
    problems = []
    for powers in (part.first, *piloted):
        problems.append(held := copy.copy(skewed))
        held.parts = (replace(part, first=powers, held=True), *skewed.parts[1:])
        vars(held).pop("scout", None)
    return [gaussian, *problems, heavy]


def _climb(
    plan: list[tuple[Problem, tuple[str, ...]]], least: int, n_jobs: int | None
) -> list[Mixture]:
    """Add components to each problem's families, for as long as it is `_promising`."""
    found: list[Mixture] = []
    history: dict[tuple[int, str], list[float]] = {
        (at, family): [] for at, (_, families) in enumerate(plan) for family in families
    }
    for k in progress(range(1, MOST_COMPONENTS + 1), "Components", total=_USUALLY):
        live = {at: [f for own, f in history if own == at] for at, _ in history}
        jobs = [(plan[at][0], k, names) for at, names in live.items()]
        fits = [fit for own in job_map(_searched, jobs, n_jobs) for fit in own]
        crisp = False
        for scores, fit in zip(history.values(), fits, strict=True):
            if isinstance(fit, str) or fit.status != "ok":
                scores.append(np.inf)
                continue
            scores.append(_sbc(fit))
            found.append(fit.by_weight())
            crisp |= fit.entropy < _CRISP * fit.n and len(fit.parts) == 1
        if k >= least and found:
            best, n = min(map(_sbc, found)), plan[0][0].n
            history = {key: own for key, own in history.items() if _promising(own, best, n)}
        if k >= least and not (found and history and (k < _USUALLY or crisp)):
            break
    return found


def _searched(job: tuple[Problem, int, list[str]]) -> list[Mixture | str]:
    return search(*job)


def _promising(scores: list[float], best: float, n: float) -> bool:
    """Tell whether a family's last two sizes improved it, fast enough to make it best soon."""
    gain = min(scores[:-2]) - min(scores[-2:]) if np.isfinite(scores[-2:]).any() else 0.0
    needed = 2 * _WORTH_MORE * n * (len(scores) >= _USUALLY)
    return gain > needed and min(scores) - _LOOK_AHEAD * gain < best + _NEAR * n
