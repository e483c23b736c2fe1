"""The best that a single population can do: the rival of any split that has no valley.

Each variable has one peak, but may be skewed, heavy-tailed or flat, and a t copula joins them.
"""

import math
from dataclasses import replace

import numpy as np
from scipy.special import gammaln

from mssr_stats.mixture.fitted import Mixture
from mssr_stats.mixture.grouping.untying import normal_scores
from mssr_stats.mixture.options import Options
from mssr_stats.mixture.parts.box_cox import BoxCox
from mssr_stats.mixture.parts.student import Student
from mssr_stats.mixture.search.em import Fits
from mssr_stats.mixture.table import Samples, Table

PEAK_PARAMETERS = 4
"""Those of `one_peak`: the mode, a scale on each side, and the exponent."""

_EXPONENTS = np.array([0.6, 1.0, 1.4, 2.0, 3.0, 5.0, 10.0, 40.0])[:, None]
_MODES = np.linspace(0, 1, 13)
_FITTED_VALUES = 120  # quantiles, on which the mode and the exponent are chosen


def one_peak(x: np.ndarray) -> float:
    """Return the log-likelihood of a two-piece exponential power distribution.

    Its density is exp(-|(x - mode) / scale|^b), with a scale for each side of the mode. That runs
    from a sharp peak with long tails, through the Gaussian, to a uniform.

    >>> round(one_peak(np.linspace(0, 1, 1000)) / 1000, 1)  # a uniform's is 0
    -0.0
    """
    x, n = np.sort(x), len(x)
    if n < 2 or x[0] == x[-1]:
        return 0.0
    spread = x[-1] - x[0]
    x = (x - x[0]) / spread

    def mean_loglik(values: np.ndarray, modes: np.ndarray, b: np.ndarray) -> np.ndarray:
        apart = values - modes[:, None]
        powers = np.exp(b[..., None] * np.log(np.abs(apart) + 1e-300).clip(-17))
        sides = ((powers * side).mean(axis=2) ** (1 / (b + 1)) for side in (apart < 0, apart >= 0))
        return -(1 + 1 / b) * np.log(sum(sides)) - (np.log(b) + 1) / b - gammaln(1 + 1 / b)

    modes = x[(_MODES * (n - 1)).astype(int)]
    if n <= _FITTED_VALUES:
        return float(n * (mean_loglik(x, modes, _EXPONENTS).max() - np.log(spread)))
    some = x[((np.arange(_FITTED_VALUES) + 0.5) * n / _FITTED_VALUES).astype(int)]
    rough = mean_loglik(some, modes, _EXPONENTS)
    row, column = np.unravel_index(rough.argmax(), rough.shape)
    near = np.interp(column + np.array([-0.4, 0, 0.4]), np.arange(len(modes)), modes)
    exponents = _EXPONENTS[row] * np.array([[0.65], [0.85], [1.0], [1.25]])
    return float(n * (mean_loglik(x, near, exponents).max() - np.log(spread)))


def margin_scores(values: np.ndarray, steps: np.ndarray, charge: float) -> np.ndarray:
    """Return each column's least deviance plus `charge` a parameter, and that many parameters.

    A column is a Gaussian or `one_peak`, as it stands or after a power. The shape is (2, columns).
    """
    weights, found = np.ones(len(values)), np.zeros((2, values.shape[1]))
    varied = np.flatnonzero(np.fmax.reduce(values, axis=0) > np.fmin.reduce(values, axis=0))
    if not len(varied):
        return found
    transform = BoxCox.of(values[:, varied], weights, steps[varied])
    logs, powers = (
        transform.logs(values[:, varied]),
        transform.marginal_powers(values[:, varied], weights),
    )
    for j, bent in zip(varied, transform.forward(logs, powers).T, strict=True):  # of Jacobian 1
        fits = []
        for extra, x in enumerate((values[:, j], bent)):
            x = x[~np.isnan(x)]
            gaussian = len(x) * np.log(2 * np.pi * math.e * max(x.var(), 1e-300))
            fits += [(gaussian, 2 + extra), (-2 * one_peak(x), PEAK_PARAMETERS + extra)]
        found[:, j] = min((deviance + charge * count, count) for deviance, count in fits)
    return found


def one_population(table: Table, like: Mixture, charge: float) -> tuple[float, float]:
    """Return the deviance of a table's rows plus `charge` for each parameter, and their number.

    Columns that are not Gaussian, such as categories, have the parts of the mixture `like`.
    """
    columns, others = like.gaussian.columns, like.parts[1:]
    values, response = table.response[:, columns], table.response.copy()
    scores = normal_scores(values)
    unknown = np.isnan(scores).sum(axis=0) > len(scores) - 3
    response[:, columns] = scores
    response[:, columns[unknown]] = normal_scores(np.arange(len(scores))[:, None] % 3.0)
    scores = response[:, columns]
    copula = replace(table, response=response, steps=np.full(len(table.steps), 0.01))
    families = ["EEI", "EEE"][: 1 + (1 < len(columns) < len(values) / 2)]
    fits = Fits.new((Student.of(copula, columns, Options()), *others), families, 1)
    samples = Samples.of(copula)
    fits.start(samples, np.ones((1, 1, len(values))))
    fits.run(samples, 1e-4, 30)
    # The copula's own means and variances only undo the scores' scaling, and are not counted.
    counts = [
        Mixture.of(fits, at, len(values)).n_params - 2 * len(columns) for at in range(len(fits))
    ]
    joined = np.nan_to_num(-2 * fits.loglik + charge * np.array(counts), nan=np.inf)
    independent = np.nansum(scores**2 + np.log(2 * np.pi))
    margins, parameters = margin_scores(values, table.steps[columns], charge).sum(axis=1)
    return float(joined.min() - independent + margins), counts[joined.argmin()] + parameters
