"""Which covariates predict the latent class, by Vermunt's (2010) three-step maximum likelihood."""

from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr

from mssr_stats.mixture.latent.assignment import Assignment, wald_test
from mssr_stats.mixture.mixing import log_shares
from mssr_stats.mixture.parts.coordinates import Basis
from mssr_stats.mixture.views.summaries import component_name
from mssr_stats.report import Picture, Result, Summary, Table, new_axes, plain, series_style

_RIDGE = 1e-9  # a row; it keeps the search finite where a covariate decides a class
_UNSETTLED = 1e-5  # less information than this, for each row, is no maximum


class Membership(Result):
    """A multinomial logit of the classes on covariates: what `MixtureModel.membership` returns.

    The assigned class s is a noisy reading of the true class t, with the probabilities D[t, s]
    that the mixture implies. The log odds maximise sum_i log sum_t P(t | covariates_i) D[t, s_i].

    Attributes:
        table: A row for each `component` but the reference, and each `term`: the log odds as
            `estimate`, its `se`, `statistic`, `p_value`, `conf_low` and `conf_high`; then the same
            estimate and interval as `odds_ratio`, `odds_low` and `odds_high`.
        tests: For each of the formula's terms, the Wald test that it bears on no class, or the
            score test if some of its log odds are infinite.
        reference: The component against which the odds are taken.
        level: The intervals' confidence level.
        notes: Cautions, as sentences.
    """

    def __init__(
        self,
        covariates: np.ndarray,
        names: list[str],
        terms: dict[str, np.ndarray],
        assignment: Assignment,
        reference: int,
        level: float,
        call: str,
    ) -> None:
        if reference not in (classes := assignment.classes):
            raise ValueError(f"reference is {reference!r}, but the components are {classes}.")
        self.reference, self.level, self.call = reference, level, call
        self.notes, self._method = list(assignment.notes), assignment.describe()
        if n_missing := np.count_nonzero(~assignment.included):
            self.notes.append(f"A covariate is missing for {n_missing:,}, who are left out.")
        covariates = np.nan_to_num(covariates)
        basis = Basis.of(covariates, assignment.counted)
        step = _ThirdStep(basis(covariates), assignment)
        odds, covariance, flat = step.from_there(step.maximum())
        # From log odds against the first class, in the basis, to the user's, class by class.
        against = np.eye(len(classes))[:, 1:] - np.eye(len(classes))[classes.index(reference), 1:]
        change = np.kron(np.delete(against, classes.index(reference), 0), basis.to_original)
        estimates, covariance = change @ odds, change @ covariance @ change.T
        unsettled = np.linalg.norm(change @ flat, axis=1) > 1e-3 * np.linalg.norm(change, axis=1)
        if unsettled.any():
            covariance[unsettled], covariance[:, unsettled] = np.nan, np.nan
            self.notes.append(
                "Perfect separation: after the correction, some class has no members at some "
                "values of the covariates. Those log odds have no finite estimate and no error. "
                "Such a term has a score test in place of Wald's."
            )
        errors, others = np.sqrt(np.diag(covariance)), [k for k in classes if k != reference]
        reach = NormalDist().inv_cdf(0.5 + level / 2) * errors
        self.table = pd.DataFrame(
            {
                "component": np.repeat(others, len(names)),
                "term": names * len(others),
                "estimate": estimates,
                "se": errors,
                "statistic": estimates / errors,
                "p_value": 2 * ndtr(-np.abs(estimates / errors)),
                "conf_low": estimates - reach,
                "conf_high": estimates + reach,
                "odds_ratio": np.exp(np.minimum(estimates, 700)),
                "odds_low": np.exp(np.minimum(estimates - reach, 700)),
                "odds_high": np.exp(np.minimum(estimates + reach, 700)),
            }
        )
        marks = {term: np.tile(columns, len(others)) for term, columns in terms.items()}
        tests = []
        for term, at in marks.items():
            own, spread = estimates, covariance
            if unsettled[at].any():  # one Newton step from the fit without the term
                own, spread, _ = step.from_there(step.without(covariates[:, ~terms[term]]), True)
                own, spread = change @ own, change @ spread @ change.T
            tests.append((term, *wald_test(own[at], spread[np.ix_(at, at)])))
        self.tests = pd.DataFrame(tests, columns=["term", "statistic", "df", "p_value"])

    def tidy(self) -> pd.DataFrame:
        """Return a copy of `table`."""
        return self.table.copy()

    def summary(self) -> Summary:
        """Return each term's overall test, and each class's log odds."""
        tables = [
            Table(
                _shown(rows),
                f"Odds of component {component_name(component)} against component "
                f"{component_name(self.reference)}, with {100 * self.level:g}% intervals",
            )
            for component, rows in self.table.groupby("component", sort=False)
        ]
        tests = Table(self.tests, "Does the term bear on the class at all?", 3)
        return Summary(
            "Who is in which class (three-step)", tests, *tables, self._method, self.notes
        )

    def plot(self, ax: Any = None) -> Any:
        """Plot the covariates' log odds ratios with their intervals, and return the figure."""
        ax, slopes = new_axes(ax), self.table[self.table["term"] != "Intercept"]
        by_class, terms = list(slopes.groupby("component", sort=False)), slopes["term"].unique()
        for k, (component, rows) in enumerate(by_class):
            y = np.arange(len(rows)) + 0.6 * ((k + 0.5) / len(by_class) - 0.5)
            shown, reach = (
                rows["estimate"].mask(rows["se"].isna()),
                rows["conf_high"] - rows["estimate"],
            )
            style = series_style(max(component, 0)) | {"linestyle": "none", "capsize": 3}
            ax.errorbar(shown, y, xerr=reach, label=component_name(component), **style)
        ax.axvline(0, color="0.6", linewidth=0.8, zorder=0)
        ax.set_yticks(range(len(terms)), [plain(term) for term in terms])
        against = f"log odds ratio against component {component_name(self.reference)}"
        ax.set(ylim=(len(terms) - 0.5, -0.5), xlabel=against)
        ax.legend(title="component", fontsize="small")
        return ax.figure

    def pictures(self) -> list[Picture]:
        """Return the report's plot."""
        return [Picture(self.plot(), f"Log odds ratios, with {100 * self.level:g}% intervals.")]


def _shown(rows: pd.DataFrame) -> pd.DataFrame:
    """Return one class's rows for a summary, each with the decimals that its error calls for."""

    def cells(row: Any) -> dict[str, str]:
        places = max(1 - int(np.floor(np.log10(row.se))), 3) if row.se > 0 else 3
        numbers = {"log odds": row.estimate, "se": row.se, "p_value": row.p_value}
        numbers |= {"odds ratio": row.odds_ratio, "from": row.odds_low, "to": row.odds_high}
        patterns = dict.fromkeys(numbers, f".{places}f") | {"p_value": ".3f"}
        return {
            name: format(value, patterns[name] if value < 1e6 else ".3g")
            for name, value in numbers.items()
            if not np.isnan(row.se)
        }

    return pd.DataFrame([{"term": row.term} | cells(row) for row in rows.itertuples()])


class _ThirdStep:
    """The likelihood of the assigned classes, given orthonormal covariates (n, terms).

    Its parameters are the log odds against the first class, class by class.
    """

    def __init__(self, covariates: np.ndarray, assignment: Assignment) -> None:
        self.covariates, self.assignment = covariates, assignment
        self.sizes = assignment.joint.sum(axis=1)
        self.errors = assignment.joint / self.sizes[:, None]  # D
        self.shares = assignment.counted / self.sizes.sum()

    def maximum(self) -> np.ndarray:
        """Return the likeliest log odds."""
        from scipy.optimize import minimize

        start = np.zeros((len(self.sizes) - 1, self.covariates.shape[1]))
        start[:, 0] = np.log(self.sizes[1:] / self.sizes[0])
        settings = {"jac": True, "hess": self._information, "options": {"gtol": 1e-9}}
        return minimize(self._loss, start.ravel(), method="trust-exact", **settings).x

    def without(self, kept: np.ndarray) -> np.ndarray:
        """Return the log odds that are likeliest among those of some of the raw covariates."""
        fewer = Basis.of(kept, self.assignment.counted)(kept)
        odds = _ThirdStep(fewer, self.assignment).maximum().reshape(len(self.sizes) - 1, -1)
        return np.linalg.lstsq(self.covariates, fewer @ odds.T)[0].T.ravel()

    def from_there(self, odds: np.ndarray, moved: bool = False) -> tuple[np.ndarray, ...]:
        """Return the log odds, their covariance, and the directions that nothing settles.

        If `moved`, they take one Newton step first.
        """
        sizes, axes = np.linalg.eigh(self._information(odds))
        peaked = (np.abs(sizes) if moved else sizes) > _UNSETTLED
        inverse = (axes[:, peaked] / sizes[peaked]) @ axes[:, peaked].T / self.sizes.sum()
        by_errors = np.tensordot(inverse, self._score_by_errors(odds), 1)
        # D is `joint` with each row divided by its sum.
        by_joint = by_errors - (by_errors * self.errors).sum(axis=2, keepdims=True)
        by_joint /= self.sizes[:, None]
        probabilities, assigned = self.assignment.probabilities, self.assignment.assigned
        own = self._scores(odds) @ inverse
        own += np.einsum("mts,nt,ns->nm", by_joint, probabilities, assigned, optimize=True)
        if moved:
            odds = odds + inverse @ (self.assignment.counted @ self._scores(odds))
        return odds, self.assignment.covariance(own, by_joint), axes[:, ~peaked]

    def _chances(self, odds: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return P(t) (n, K), P(s) (n, K) and P(t | s) (n, s, t), all given the covariates."""
        gate = np.c_[np.zeros(self.covariates.shape[1]), odds.reshape(len(self.sizes) - 1, -1).T]
        true = np.exp(log_shares(self.covariates, gate)).T
        assigned = np.maximum(true @ self.errors, 1e-300)
        return true, assigned, true[:, None] * self.errors.T / assigned[:, :, None]

    def _scores(self, odds: np.ndarray) -> np.ndarray:
        true, _, given = self._chances(odds)
        surprise = np.einsum("ns,nst->nt", self.assignment.assigned, given) - true
        return (surprise[:, 1:, None] * self.covariates[:, None]).reshape(len(true), -1)

    def _loss(self, odds: np.ndarray) -> tuple[float, np.ndarray]:
        loglik = self.shares @ (self.assignment.assigned * np.log(self._chances(odds)[1])).sum(
            axis=1
        )
        return _RIDGE * odds @ odds / 2 - loglik, _RIDGE * odds - self.shares @ self._scores(odds)

    def _information(self, odds: np.ndarray) -> np.ndarray:
        """The spread of the true class, less what remains of it given the assigned one."""
        true, _, given = self._chances(odds)
        weighted = self.assignment.assigned[:, :, None] * given
        spread = weighted.swapaxes(1, 2) @ given - true[:, :, None] * true[:, None]
        spread += (true - weighted.sum(axis=1))[:, :, None] * np.eye(true.shape[1])
        x, classes = self.covariates, range(1, true.shape[1])
        blocks = [[(x.T * (self.shares * spread[:, a, b])) @ x for b in classes] for a in classes]
        return np.block(blocks) + _RIDGE * np.eye(len(odds))

    def _score_by_errors(self, odds: np.ndarray) -> np.ndarray:
        """Return the derivatives (parameters, t, s) of the total score by D[t, s]."""
        true, assigned, given = self._chances(odds)
        k, ratios = true.shape[1], self.assignment.assigned / assigned
        ratios *= self.assignment.counted[:, None]
        slopes = np.empty((k - 1, self.covariates.shape[1], k, k))
        for u, t in np.ndindex(k - 1, k):
            moved = ratios * true[:, [t]] * ((t == u + 1) - given[:, :, u + 1])
            slopes[u, :, t] = self.covariates.T @ moved
        return slopes.reshape(-1, k, k)
