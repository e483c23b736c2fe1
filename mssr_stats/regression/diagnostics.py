"""Whether a fitted subset suits its distribution."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from mssr_stats.formula.columns import Floats
from mssr_stats.regression.fitting import Fitter
from mssr_stats.regression.problem import expected_response

_RARE = 1e-3  # the chance of so large a Pearson statistic, under which it is reported
_NOTABLE = 1.25  # the least ratio of variances that is worth a note


@dataclass(frozen=True)
class Diagnostics:
    """One subset's fit to the rows.

    Attributes:
        fitter: What fitted it.
        means: Each row's expected response; for a binomial, its probability.
        alpha: A negative binomial's dispersion.
        n_params: Its parameters.
    """

    fitter: Fitter
    means: Floats
    alpha: float
    n_params: int

    @classmethod
    def of(cls, fitter: Fitter, subset: np.ndarray) -> "Diagnostics":
        """Fit the subset."""
        problem = fitter.problem
        coefficients, _, (alpha,) = fitter.estimates(subset[None])
        linear = problem.standardised @ coefficients[0] + problem.offset
        means = expected_response(problem.distribution, linear)
        return cls(fitter, means, alpha, int(problem.n_params(subset[None])[0]))

    def quantile_residuals(self) -> Floats:
        """Return residuals that are standard normal if the model is right (Dunn and Smyth, 1996).

        A discrete response is spread at random over the step of its distribution function.
        """
        problem, means = self.fitter.problem, self.means
        y = problem.response
        if self.fitter.gaussian:
            return (y - means) / np.sqrt(np.average((y - means) ** 2, weights=problem.weights))

        def cdf(values: Floats) -> Floats:
            if problem.distribution == "binomial":
                return special.bdtr(values, problem.trials.astype(int), means)
            if not self.alpha:
                return special.pdtr(values, means)
            return special.betainc(1 / self.alpha, values + 1, 1 / (1 + self.alpha * means))

        below, above = np.where(y > 0, cdf(np.maximum(y - 1, 0)), 0.0), cdf(y)
        shares = below + (above - below) * np.random.default_rng(0).random(len(y))
        return special.ndtri(np.clip(shares, 1e-15, 1 - 1e-15))

    def notes(self) -> list[str]:
        """Return a sentence if counts vary more, or less, than their distribution supposes."""
        problem, means = self.fitter.problem, self.means
        if problem.distribution == "negative_binomial" and not self.alpha:
            return [
                "The counts vary no more than a Poisson allows. So the winner's dispersion is 0, "
                'and its fit is a Poisson regression. distribution="poisson" scores it with one '
                "parameter fewer."
            ]
        if problem.distribution != "poisson" and problem.design.trials is None:
            return []
        expected = means * problem.trials
        variances = expected * (1 - means * (problem.distribution == "binomial"))
        squares = (problem.response - expected) ** 2 / np.maximum(variances, 1e-12)
        pearson, freedom = problem.weights @ squares, problem.n - self.n_params
        if freedom < 1 or pearson < _NOTABLE * freedom or special.chdtrc(freedom, pearson) > _RARE:
            return []
        remedy = 'Use distribution="negative_binomial".'
        if problem.distribution == "binomial":
            remedy = "A mixture of regressions, by select_mixture, may describe them."
        return [
            f"The counts vary {pearson / freedom:.1f} times as much as this distribution allows, "
            f"so the criteria keep too many terms and the errors are too small. {remedy}"
        ]
