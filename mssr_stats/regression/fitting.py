"""Fit and score batches of subsets."""

from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from scipy.special import gammaln

from mssr_stats.criteria import FORMULAS, Statistics, complexity
from mssr_stats.formula.columns import Floats
from mssr_stats.regression import newton
from mssr_stats.regression.folds import Folds
from mssr_stats.regression.least_squares import fit_least_squares
from mssr_stats.regression.problem import Problem, tiled
from mssr_stats.runtime import thread_map

OK, ALIASED, TOO_FEW_ROWS, EXACT, SEPARATED, STUCK = range(6)
STATUSES = (
    "ok",
    "aliased: a term is a linear function of the others",
    "too few rows for this many coefficients",
    "the terms give the response exactly",
    "perfect separation: the estimates are infinite",
    "the fit did not converge",
)
_KINDS = {
    "binomial": newton.BINOMIAL,
    "poisson": newton.POISSON,
    "negative_binomial": newton.NEGATIVE_BINOMIAL,
}
_EXACT = 1e-13  # the share of the response's variance that rounding may leave
_JOB_SECONDS = 0.02


@dataclass(frozen=True)
class Fits:
    """Fitted subsets: each array has a row for each.

    Attributes:
        subsets: Their terms.
        status: A position in `STATUSES`.
        unbounded: Whether some estimate is infinite, although the likelihood has its limit.
        complexity: ICOMP's C1.
        cv: Minus twice the held-out log-likelihood, if there are folds.
    """

    subsets: np.ndarray
    n_params: np.ndarray
    loglik: Floats
    complexity: Floats
    status: np.ndarray
    unbounded: np.ndarray
    cv: Floats

    def __len__(self) -> int:
        return len(self.subsets)

    def __getitem__(self, rows: Any) -> "Fits":
        return Fits(*(getattr(self, field.name)[rows] for field in fields(self)))

    @staticmethod
    def joined(parts: list["Fits"]) -> "Fits":
        """Return several batches as one."""
        return Fits(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(Fits)))

    def scores(self, criterion: str, n: float) -> Floats:
        """Return a criterion's scores, with infinity for the subsets that cannot win."""
        statistics = Statistics(self.loglik, self.n_params, n, self.complexity)
        values = self.cv if criterion == "CV" else FORMULAS[criterion](statistics)
        return np.where((self.status == OK) & np.isfinite(values), values, np.inf)


@dataclass(frozen=True)
class Fitter:
    """Fits any subsets of a problem.

    Attributes:
        weights: How often each row counts.
        raw: Whether ICOMP is measured on the formula's own columns, and not standardised ones.
        folds: Those of cross-validation, if there is one.
        held: The weights of the rows that score a fold's fits.
        resampled: Whether the rows are a bootstrap sample. It may lack a rare level, whose
            column is then ignored.
    """

    problem: Problem
    weights: Floats
    raw: bool = False
    folds: Folds | None = None
    held: Floats | None = None
    resampled: bool = False
    n_jobs: int | None = -1

    @cached_property
    def n(self) -> float:
        """The N of the criteria."""
        return float(self.weights.sum())

    @property
    def gaussian(self) -> bool:
        """Whether the fits are least squares."""
        return self.problem.distribution == "gaussian"

    def seconds(self, size: Any) -> Any:
        """Return the rough cost of fitting `size` columns. It sets budgets, the same everywhere."""
        one = 5e-7 + 4e-10 * size**3.0
        if not self.gaussian:
            passes = 10 if self.problem.distribution == "negative_binomial" else 4
            one = passes * (one + 1e-9 * len(self.weights) * (3 + size**2.0 / 16))
        return one * (1 + len(self._by_fold))

    def fit(self, subsets: np.ndarray) -> Fits:
        """Fit and score the subsets, shape (m, T)."""
        sizes = self.problem.chosen_columns(subsets).sum(axis=1)
        jobs = np.cumsum(self.seconds(sizes)) // _JOB_SECONDS
        batches = np.split(subsets, np.flatnonzero(np.diff(jobs)) + 1)
        label = "Subsets" if len(batches) > 1 else None
        return Fits.joined(thread_map(self._fit, batches, self.n_jobs, label))

    def estimates(self, subsets: np.ndarray) -> tuple[Floats, Floats, Floats]:
        """Return the standardised columns' coefficients (m, q), covariances (m, q, q) and alpha."""
        chosen = self.problem.chosen_columns(subsets)
        covariances = np.zeros((*chosen.shape, chosen.shape[1]))
        results, coefficients = self._run(chosen, covariances)
        if not self.gaussian:
            return coefficients, covariances, results[:, 6]
        centre, spread = self._response_scale
        coefficients = spread * coefficients + centre * (self.problem.owners < 0)
        unbiased = spread**2 * results[:, 0] / (self.n - chosen.sum(axis=1))
        return coefficients, covariances * unbiased[:, None, None], np.zeros(len(chosen))

    def has_inverse(self) -> bool:
        """Tell whether the fits are least squares, and the full model has no aliased column."""
        every = np.ones((1, len(self.problem.columns)), bool)
        return self.gaussian and not self._run(every)[0][0, 4]

    def residual_squares(self, loglik: Floats) -> Floats:
        """Return the residual sums of squares, in the units of `gram`, of these likelihoods."""
        return (
            self.n * np.exp(-2 * loglik / self.n - 1) / (2 * np.pi * self._response_scale[1] ** 2)
        )

    @cached_property
    def gram(self) -> Floats:
        """The cross-products of the standardised columns and, last, the standardised response."""
        return self._cross_products(self.weights)

    def _fit(self, subsets: np.ndarray) -> Fits:
        chosen, n_params = self.problem.chosen_columns(subsets), self.problem.n_params(subsets)
        results, size = self._run(chosen)[0], chosen.sum(axis=1)
        held = sum(fold._run(chosen)[0][:, 1] for fold in self._by_fold)
        first, trace, log_determinant, aliased = results[:, [0, 2, 3, 4]].T
        if self.raw:
            log_determinant = log_determinant + chosen @ np.log(
                self.problem.to_plain.diagonal() ** 2
            )
        status = np.zeros(len(subsets), np.int8)
        with np.errstate(all="ignore"):
            if self.gaussian:
                loglik, cv = self._gaussian_loglik(first), -2 * self._gaussian_loglik(held)
                variance = first / self.n * (self._response_scale[1] ** 2 if self.raw else 1)
                of_variance = 2 * variance**2 / self.n
                trace = variance * trace + of_variance
                log_determinant = log_determinant + size * np.log(variance) + np.log(of_variance)
                status[first < _EXACT * self.n], unbounded = EXACT, np.zeros(len(subsets), bool)
            else:
                loglik, cv = first + self._factorials, -2 * (held + self._factorials)
                unbounded = results[:, 5] == newton.DIVERGES
                status[results[:, 5] == newton.STUCK] = STUCK
                if self.problem.distribution == "binomial":
                    status[unbounded & (first > -1e-3)] = SEPARATED
            c1 = np.where(n_params > 0, complexity(n_params, trace, log_determinant), 0.0)
        status[(aliased > 0) & (not self.resampled)] = ALIASED
        status[size >= self.weights @ self.problem.trials] = TOO_FEW_ROWS
        cv = cv if self._by_fold else np.full(len(subsets), np.nan)
        c1[unbounded] = np.nan
        return Fits(subsets, n_params, loglik, c1, status, unbounded, cv)

    def _gaussian_loglik(self, squares: Any) -> Any:
        variance = self._response_scale[1] ** 2 * np.maximum(squares / self.n, _EXACT / 2)
        return -0.5 * self.n * (np.log(2 * np.pi * variance) + 1)

    def _run(self, chosen: np.ndarray, covariances: Floats | None = None) -> tuple[Floats, Floats]:
        coefficients = np.zeros(chosen.shape)
        covariances = np.zeros((len(chosen), 0, 0)) if covariances is None else covariances
        return self._kernel(self._metric, chosen, coefficients, covariances), coefficients

    @cached_property
    def _kernel(self) -> Any:
        if self.gaussian:
            held = np.zeros((0, 0)) if self.held is None else self._cross_products(self.held)
            return partial(fit_least_squares, self.gram, held)
        problem, weights = self.problem, self.weights
        held = np.zeros(len(weights)) if self.held is None else self.held
        rows = np.column_stack([problem.response, problem.trials, problem.offset, weights, held])
        values, which = np.unique(problem.response, return_inverse=True)
        counts = np.column_stack([values, np.bincount(which, weights), np.bincount(which, held)])
        total = weights @ problem.response + 0.5
        if problem.distribution == "binomial":
            level = np.log(total / (weights @ problem.trials + 1 - total))
            level -= weights @ problem.offset / self.n
        else:
            level = np.log(total / (weights @ np.exp(problem.offset)))
        start = np.r_[level * (problem.owners < 0), total / self.n]
        data = (problem.tiles, tiled(rows), counts)
        return partial(newton.fit_newton, _KINDS[problem.distribution], data, start)

    @cached_property
    def _by_fold(self) -> list[Self]:
        return [
            replace(self, weights=self.weights * (1 - own), held=self.weights * own, folds=None)
            for own in (self.folds.shares() if self.folds else ())
        ]

    @cached_property
    def _metric(self) -> Floats:
        to_plain = self.problem.to_plain
        return to_plain.T @ to_plain if self.raw else np.eye(len(to_plain))

    @cached_property
    def _response_scale(self) -> tuple[float, float]:
        """The centre and spread that standardise a Gaussian response, the same for any weights."""
        problem = self.problem
        values = problem.response - problem.offset
        centre = np.average(values, weights=problem.weights) * (-1 in problem.owners)
        spread = np.sqrt(np.average((values - centre) ** 2, weights=problem.weights))
        return float(centre), float(spread) or 1.0

    def _cross_products(self, weights: Floats) -> Floats:
        problem, (centre, spread) = self.problem, self._response_scale
        used, response = weights > 0, (problem.response - problem.offset - centre) / spread
        rows = np.column_stack([problem.standardised[used], response[used]])
        rows *= np.sqrt(weights[used, None])
        return rows.T @ rows

    @cached_property
    def _factorials(self) -> float:
        """The part of a discrete log-likelihood that the kernel leaves out."""
        y, trials = self.problem.response, self.problem.trials
        terms = -gammaln(y + 1)
        if self.problem.distribution == "binomial":
            terms += gammaln(trials + 1) - gammaln(trials - y + 1)
        return float(self.weights @ terms)
