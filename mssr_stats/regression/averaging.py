"""Weights of evidence for subsets and terms, and the regression that averages by them."""

from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import expit, ndtri, softmax

from mssr_stats.arguments import check_level
from mssr_stats.formula import DesignSpec
from mssr_stats.formula.columns import Floats
from mssr_stats.formula.in_memory import as_frame
from mssr_stats.regression.diagnostics import Diagnostics
from mssr_stats.regression.fitting import Fitter
from mssr_stats.regression.new_rows import NewRows
from mssr_stats.regression.notes import scale_of_coefficients
from mssr_stats.regression.problem import DISTRIBUTIONS, expected_response
from mssr_stats.regression.search import Found, Pool
from mssr_stats.report import Picture, Result, Summary, Table, new_figure, plain
from mssr_stats.storage import Saveable

_NEGLIGIBLE = 1e-12  # the weight of a subset that is left out of averages
_SLIGHT = 1e-3  # a weight of evidence that does not make an averaged coefficient infinite
_FLAT = 1e-7  # of the largest curvature: what is left of the likelihood's when a fit diverges
_CHAINS, _SWEEPS = 128, 60
_REMEMBERED = 5000  # subsets: adding to a larger pool is slow
_STEP_SECONDS = 1e-3  # the cost of moving the chains once, besides their fits
_CELLS = 4_000_000  # of a temporary array


def subset_weights(
    fitter: Fitter, found: Found, criterion: str, seed: int, seconds: float
) -> tuple[np.ndarray, Floats]:
    """Return subsets, and each one's share of exp(-score / 2).

    Where not all subsets were fitted, much of the weight lies in the many middling ones that the
    search passed over. A Gibbs sampler then visits subsets in proportion to their weights.
    """
    scores = found.fits.scores(criterion, fitter.n)
    if not np.isfinite(scores).any():
        raise ValueError(f"No subset has a score under {criterion}, so none has a weight.")
    shares = softmax(-0.5 * scores)
    if found.complete:
        return found.fits.subsets[shares > _NEGLIGIBLE], shares[shares > _NEGLIGIBLE]
    problem, rng = fitter.problem, np.random.default_rng(seed)
    chains = rng.choice(len(shares), _CHAINS, p=shares)
    subsets, scores = found.fits.subsets[chains], scores[chains]
    visits: list[np.ndarray] = []
    pool = Pool(fitter)  # chains often propose the same subset, which is then fitted once
    while len(visits) < _SWEEPS and (seconds > 0 or len(visits) < 2):
        pool = pool if len(pool.fits) < _REMEMBERED else Pool(fitter)
        pool.seconds = 0.0
        for term in np.flatnonzero(~problem.forced):
            moved = subsets.copy()
            moved[:, term] ^= True
            able = np.flatnonzero(problem.admissible(moved))
            if fitter.gaussian:  # cheaper to fit again than to look up
                fits = fitter.fit(moved[able])
                pool.seconds += fitter.seconds(fits.n_params).sum()
            else:
                rows = pool.add(moved[able])
                fits = pool.fits[rows]
            offered = fits.scores(criterion, fitter.n)
            taken = rng.random(len(able)) < expit((scores[able] - offered) / 2)
            subsets[able[taken]], scores[able[taken]] = moved[able[taken]], offered[taken]
        seconds -= pool.seconds + _STEP_SECONDS * len(problem.terms)
        visits.append(subsets.copy())
    distinct, counts = np.unique(np.vstack(visits[len(visits) // 5 :]), axis=0, return_counts=True)
    return distinct, counts / counts.sum()


def _infinite_share(fitter: Fitter, subsets: np.ndarray, shares: Floats) -> Floats:
    """Return, for each coefficient, the weight of the subsets in which it has no finite estimate.

    Under separation, those are the coefficients along which the likelihood has become flat.
    """
    problem, found = fitter.problem, np.zeros(len(fitter.problem.columns))
    if fitter.gaussian:
        return found
    heavy = np.flatnonzero(shares > _SLIGHT**2)
    for at in heavy[replace(fitter, folds=None).fit(subsets[heavy]).unbounded]:
        means = Diagnostics.of(fitter, subsets[at]).means
        variances = means * (1 - means * (problem.distribution == "binomial"))
        own = problem.chosen_columns(subsets[[at]])[0]
        rows, to_plain = problem.standardised[:, own], problem.to_plain[:, own]
        information = rows.T * (problem.weights * problem.trials * variances) @ rows
        sizes, directions = np.linalg.eigh(information)
        flat = to_plain @ directions[:, sizes < _FLAT * sizes.max()]
        found += shares[at] * (np.linalg.norm(flat, axis=1) > 1e-4 * np.abs(to_plain).sum(axis=1))
    return found


@dataclass(repr=False, eq=False)
class AveragedRegression(Saveable, Result):
    """Coefficients and predictions averaged over subsets, by their weights of evidence.

    A coefficient is 0 in a subset that lacks its term. Its variance is the mean of its variances
    within the subsets plus its variance between them, so it includes the doubt about the terms.

    Attributes:
        distribution: That of the response.
        method: Words on what was averaged.
        estimates: The mean coefficients, and `covariance` their covariance.
        inclusion: Each coefficient's share of the weight.
        members: The coefficients of the subsets that predict, and `shares` their weights.
    """

    new_rows: NewRows
    distribution: str
    method: str
    estimates: Floats
    covariance: Floats
    inclusion: Floats
    members: Floats
    shares: Floats

    @classmethod
    def of(cls, fitter: Fitter, subsets: np.ndarray, shares: Floats, method: str) -> Self:
        """Average the subsets."""
        problem, shares = fitter.problem, shares / shares.sum()
        size = len(problem.columns)
        within, batches, step = np.zeros((size, size)), [], _CELLS // size**2 + 1
        infinite = _infinite_share(fitter, subsets, shares) > _SLIGHT
        for start in range(0, len(subsets), step):
            coefficients, covariances, _ = fitter.estimates(subsets[start : start + step])
            within += np.tensordot(shares[start : start + step], covariances, 1)
            batches.append(coefficients @ problem.to_plain.T)
        members = np.vstack(batches)
        mean, inclusion = shares @ members, shares @ problem.chosen_columns(subsets)
        covariance = problem.to_plain @ within @ problem.to_plain.T
        covariance += (members - mean).T * shares @ (members - mean)
        if fitter.gaussian:  # the mean of linear predictions is that of the mean coefficients
            members, shares = mean[None], np.ones(1)
        mean = np.where(infinite, np.copysign(np.inf, mean), mean)
        covariance[infinite] = covariance[:, infinite] = np.inf
        order = np.argsort(shares)
        heavy, used = order[np.cumsum(shares[order]) > 1e-8], inclusion > 0
        return cls(
            NewRows.of(problem, subsets.max(axis=0)),
            problem.distribution,
            method,
            *(mean[used], covariance[np.ix_(used, used)], np.minimum(inclusion[used], 1)),
            *(members[np.ix_(heavy, used)], shares[heavy] / shares[heavy].sum()),
        )

    @property
    def design(self) -> DesignSpec:
        """The formula, cut down to the terms that have any weight."""
        return self.new_rows.spec

    @property
    def params(self) -> pd.Series:
        """The averaged coefficients."""
        return pd.Series(self.estimates, self.new_rows.names, name="estimate").rename_axis("term")

    @property
    def bse(self) -> pd.Series:
        """Their standard errors."""
        return pd.Series(np.sqrt(self.covariance.diagonal()), self.params.index, name="se")

    @property
    def table(self) -> pd.DataFrame:
        """A row for each coefficient: estimate, se, a 95% interval, and inclusion."""
        return self.tidy()

    def tidy(self, level: float = 0.95) -> pd.DataFrame:
        """Return `table` with intervals of another level."""
        reach = ndtri((1 + check_level(level)) / 2) * self.bse
        centre = self.params.where(np.isfinite(self.params), 0.0)
        limits = {"low": centre - reach, "high": centre + reach}
        return self.params.to_frame().assign(se=self.bse, **limits, inclusion=self.inclusion)

    def predict(self, data: Any) -> pd.Series:
        """Return the mean of the subsets' expected responses; for a binomial, a probability."""
        design, offset = self.new_rows.read(data)
        matrix, step = design.to_numpy(), _CELLS // len(self.shares) + 1
        offset = np.zeros(len(matrix)) if offset is None else offset
        expected = np.empty(len(matrix))
        for rows in (slice(start, start + step) for start in range(0, len(matrix), step)):
            linear = matrix[rows] @ self.members.T + offset[rows, None]
            expected[rows] = expected_response(self.distribution, linear) @ self.shares
        return pd.Series(expected, design.index, name=self.design.response_names[0])

    def augment(self, data: Any) -> pd.DataFrame:
        """Return `data` with the predictions as `.fitted`."""
        return as_frame(data).assign(**{".fitted": self.predict(data).to_numpy()})

    def summary(self) -> Summary:
        """Return the coefficients, with their errors and intervals."""
        response = self.design.response_names[0]
        return Summary(
            f"{DISTRIBUTIONS[self.distribution]} regression of {response}: {self.method}",
            scale_of_coefficients(self.distribution, self.design),
            Table(self.table),
            "An infinite coefficient predicts some rows with certainty (separation)."
            * bool(np.isinf(self.estimates).any()),
            "A subset without a term counts with a coefficient of 0, and the errors include the "
            "differences between subsets." * bool((self.inclusion < 1).any()),
        )

    def plot(self, ax: Any = None) -> Any:
        """Plot each slope over its standard error, shaded by its inclusion; return the figure."""
        table = self.table.drop("Intercept", errors="ignore")[::-1]
        ax = ax or new_figure(6.4, 1.2 + 0.26 * len(table)).add_subplot()
        bars = ax.barh([plain(name) for name in table.index], table["estimate"] / table["se"])
        for bar, share in zip(bars, table["inclusion"], strict=True):
            bar.set(facecolor=("#0072b2", share), edgecolor="#0072b2")
        for limit in (-1.96, 1.96):
            ax.axvline(limit, color="0.4", linestyle="--", linewidth=0.8)
        ax.set_xlabel("estimate / standard error (darker: in more of the weight)")
        return ax.figure

    def pictures(self) -> list[Picture]:
        """Return the report's plot."""
        return [Picture(self.plot(), "A bar beyond the dashes has a 95% interval without 0.")]

    def _state(self, rows: bool) -> dict[str, Any]:
        state = {field.name: getattr(self, field.name) for field in fields(self)}
        return state | {"new_rows": [self.design.to_state(), self.new_rows.names]}

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        spec, names = state["new_rows"]
        state["new_rows"] = NewRows(DesignSpec.from_state(spec), names)
        return cls(**state)
