"""Wide tables: the groups are sought in a few leading components, and then fitted with factors.

A mean for every column costs more under SBC than groups in some of the columns can gain, so a
search in all of them would answer "one group" where a plot of two components shows three.
"""

from dataclasses import replace

import numpy as np

from mssr_stats.mixture.families import FACTOR_FAMILIES
from mssr_stats.mixture.fitted import Mixture
from mssr_stats.mixture.grouping.rule import Judge
from mssr_stats.mixture.options import MAX_VARIABLES, Options
from mssr_stats.mixture.parts.box_cox import BoxCox
from mssr_stats.mixture.search.problem import Problem
from mssr_stats.mixture.search.race import fits_from, obstacle
from mssr_stats.mixture.table import Table

_MOST_COLUMNS, _FEW_COLUMNS, _ROWS_A_COLUMN = 40, 10, 3
_MOST_COMPONENTS, _ROWS_A_COMPONENT = 15, 8
_SPARE = 1  # component more, as the noise is weaker where a few components take much
_TWO_PEAKS = 0.62  # Sarle's coefficient of bimodality, which is 5 / 9 for a uniform
_MOST_BIMODAL, _UNEXPLAINED = 4, 0.1
_ROWS_A_PURSUED, _MOST_PURSUED, _PURSUIT_STEPS = 10, 100, 25  # fewer rows would invent two peaks
_KEPT = 0.9  # of the rows, which the fit to all columns should leave in their components
_REACH = 5.0  # standard deviations; one wild cell must not make a component of its own
_FACTORS = (0, 1, 2, 4, 8, 16)


def is_wide(table: Table) -> bool:
    """Whether the variables are too many for full covariances, or for the rows."""
    d = table.n_gaussian
    return d > _MOST_COLUMNS or d > max(_FEW_COLUMNS, len(table.weights) / _ROWS_A_COLUMN)


def narrowed(judge: Judge) -> Judge:
    """Return a judge of the principal components that stand above the noise.

    The columns are made symmetric and standardised first. A column, or a combination of minor
    components, that has two peaks is kept too, however little variance it has. So are categories
    and counts.
    """
    table, columns = judge.table, judge.table.columns_of("")
    values, (n, d) = judge.whole[:, columns], (judge.n, len(columns))
    varied = np.ptp(values, axis=0) > 0
    values = values[:, varied]
    transform = BoxCox.of(values, table.weights, table.steps[columns[varied]])
    values = transform.forward(
        transform.logs(values), transform.marginal_powers(values, table.weights)
    )
    values = np.clip((values - values.mean(axis=0)) / values.std(axis=0), -_REACH, _REACH)
    values -= values.mean(axis=0)
    axes, sizes, _ = np.linalg.svd(values, full_matrices=False)
    above = np.count_nonzero(sizes > np.sqrt(n) + np.sqrt(d))  # the edge of Marchenko and Pastur
    count = max(min(above + _SPARE, _MOST_COMPONENTS, n // _ROWS_A_COMPONENT), 1 + (n > 2))
    scores = axes[:, :count] * np.sign(axes[0, :count] + 1e-300)
    sphered = (axes * np.sign(axes[0] + 1e-300))[:, sizes > 1e-6 * sizes[0]] * np.sqrt(n)
    pursued = _pursuit(sphered[:, : min(n // _ROWS_A_PURSUED, _MOST_PURSUED)])
    minor = sphered[:, : d * (n >= _ROWS_A_COLUMN * d)].clip(-_REACH, _REACH)
    peaked = _two_peaked(np.hstack([values, minor, pursued]), scores)
    scores = np.hstack([scores * sizes[:count] / np.sqrt(n), peaked])
    others, k = np.setdiff1d(np.arange(len(table.steps)), columns), scores.shape[1]
    few = Table(
        np.hstack([table.response[:, others], scores]),
        table.weights,
        np.r_[table.steps[others], np.full(k, 1e-4)],
        kinds=(*(table.kinds[j] for j in others), *[""] * k),
        recordings=tuple(map(table.recording, others)) + (table.recording(columns[0]),) * k,
    )
    return Judge(few, scores)


def _pursuit(sphered: np.ndarray) -> np.ndarray:
    """Return the rows along directions of extreme skewness and of extreme kurtosis.

    Each is a fixed point of Hyvarinen's FastICA, started from one of the sphered columns.
    """
    n, d = sphered.shape
    directions = np.tile(np.eye(d), 2)
    for _ in range(_PURSUIT_STEPS):
        along = sphered @ directions
        powers = along**2
        powers[:, d:] = (powers[:, d:] - 3) * along[:, d:]
        directions = sphered.T @ powers / n
        directions /= np.linalg.norm(directions, axis=0) + 1e-300
    along = np.clip(sphered @ directions, -_REACH, _REACH)
    return (along - along.mean(axis=0)) * np.sign(along[0] + 1e-300)


def _two_peaked(offered: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """Return the standardised columns that have two peaks, and that a basis leaves unexplained."""
    squares = offered**2
    variances = squares.mean(axis=0) + 1e-12
    skews, kurtoses = (squares * offered).mean(axis=0), (squares**2).mean(axis=0) + 10 / len(basis)
    bimodality = (skews**2 / variances + variances**2) / kurtoses
    chosen: list[int] = []
    for j in np.argsort(-bimodality)[: np.count_nonzero(bimodality > _TWO_PEAKS)]:
        left = offered[:, j] - basis @ (basis.T @ offered[:, j])
        if len(chosen) < _MOST_BIMODAL and (left**2).mean() > _UNEXPLAINED:
            chosen.append(j)
            basis = np.column_stack([basis, left / np.linalg.norm(left)])
    return offered[:, chosen]


def with_factors(table: Table, shares: np.ndarray, seed: int) -> Mixture:
    """Fit factor analysers to components that have these responsibilities, and return SBC's best.

    Factors are added while they help, and then each other shape is tried with that many. Where
    that fit loses the components, as it does along a minor direction, a full covariance is taken.
    """

    def best(options: Options, families: tuple[str, ...]) -> list[Mixture]:
        problem = Problem(table, options, searched=False)
        problem.measures_complexity = False
        names = [name for name in families if not obstacle(problem, name, shares.shape[1])]
        fits = fits_from(problem, names, shares) if names else []
        return [fit for fit in fits if np.isfinite(fit.loglik)]

    def rank(fit: Mixture) -> tuple[bool, float]:
        return fit.status != "ok", fit.criteria["SBC"]

    def keeps(fit: Mixture) -> bool:
        same = fit.posterior(table)[0].argmax(axis=1) == shares.argmax(axis=1)
        return fit.status == "ok" and bool(same.mean() >= _KEPT)

    options, found = Options(tol=1e-3, max_iter=30, random_state=seed), []
    for count in _FACTORS:
        found += best(replace(options, factors=count), FACTOR_FAMILIES[: 2 + 2 * (count > 0)])
        if not found:
            raise ValueError("A column has too few values to fit. Leave out the emptiest columns.")
        if (leader := min(found, key=rank)).n_factors != count:
            break
    for shape in ("t", "power-t"):
        found += best(replace(options, factors=leader.n_factors, shape=shape), (leader.family,))
    leader, d = min(found, key=rank), table.n_gaussian
    if keeps(leader) or not d <= min(MAX_VARIABLES, len(shares) / _ROWS_A_COLUMN):
        return leader
    return next((fit for fit in best(options, ("EEE",)) if keeps(fit)), leader)
