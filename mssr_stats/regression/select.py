"""`select_regression`: the best subsets of a formula's terms."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mssr_stats.arguments import check_choice, check_count, seed_of
from mssr_stats.criteria import Statistics, criterion_name
from mssr_stats.regression import notes, plots
from mssr_stats.regression.averaging import AveragedRegression, subset_weights
from mssr_stats.regression.diagnostics import Diagnostics
from mssr_stats.regression.fitting import OK, STATUSES, Fits, Fitter
from mssr_stats.regression.folds import Folds
from mssr_stats.regression.problem import DISTRIBUTIONS, Problem, terms_named
from mssr_stats.regression.search import Found, search
from mssr_stats.regression.stability import TermStability, term_stability
from mssr_stats.report import Picture, Section, Summary, Table, call_text
from mssr_stats.selection import Candidate, Selection, candidate_table

CRITERIA = ("AIC", "AICc", "SBC", "ICOMP_IFIM", "ICOMP_PEU")

_ALL_LISTED = 2**15  # subsets: the table of a longer search holds only the leading ones
_LEADING = 200  # for each criterion, there
_DRAWN, _REPORTED = 20, 30
_FOLDS = 10
_P_VALUES = (
    "These errors and p-values ignore the search, which kept the terms that looked strongest. So "
    "they overstate the evidence; the averaged coefficients and the bootstrap allow for it."
)
ICOMP_NOTE = (
    "ICOMP charges for collinear terms, and hardly for independent noise, so its winners may keep "
    "terms that predict nothing."
)


class RegressionSelection(Selection[Any]):
    """The `Selection` that `select_regression` returns. Its models are statsmodels' results.

    `sel["a + b"]` fits any subset, also one that `table` does not list.

    Attributes:
        terms: The names of the formula's terms.
        distribution: That of the response.
        exact: The criteria under which the winner is proved to be the best of all subsets.
        subsets: For each row of `table`, a truth value for each term.
    """

    libraries = ("statsmodels",)

    def __init__(
        self, fitter: Fitter, found: Found, criterion: str, seed: int, budget: float, call: str
    ) -> None:
        problem, criteria = fitter.problem, _criteria(fitter)
        self._fitter, self._found, self._seed, self._budget = fitter, found, seed, budget
        self._weights: dict[str, tuple[np.ndarray, np.ndarray]] = {}
        self._fits = fits = _listed(found, fitter, criterion)
        self.terms, self.distribution, self.exact = problem.terms, problem.distribution, found.exact
        self.subsets = pd.DataFrame(fits.subsets, columns=problem.terms)
        columns = (fits.n_params, fits.loglik, fits.complexity, fits.cv, fits.status)
        rows = zip(problem.labels(fits.subsets), *(c.tolist() for c in columns), strict=True)
        candidates = [
            Candidate((name,), m, Statistics(loglik, m, fitter.n, c1), {"CV": cv}, STATUSES[status])
            for name, m, loglik, c1, cv, status in rows
        ]
        super().__init__(
            candidate_table(candidates, ["terms"], criteria),
            (),
            keys=["terms"],
            criteria=criteria,
            criterion=criterion,
            title=f"{DISTRIBUTIONS[problem.distribution]} regressions: {problem.design.formula}",
            description=notes.describe_search(fitter, found, len(fits)),
            notes=notes.cautions(problem, found.fits),
            call=call,
        )

    def __getitem__(self, key: str | Iterable[str]) -> Any:
        """Return the fit of these terms, as in `sel["a + b"]` or `sel["a", "b"]`."""
        problem = self._fitter.problem
        assert problem.design.right is not None
        subset = terms_named(key, problem.design.right)
        if (lacking := subset @ problem.margins & ~subset).any():
            raise ValueError(f"These terms need their margins: add {problem.label(lacking)}.")
        if status := self._fitter.fit(subset[None]).status[0]:
            raise ValueError(f"{problem.label(subset)} has no fit: {STATUSES[status]}.")
        return self._statsmodels(subset)

    @property
    def inclusion(self) -> pd.Series:
        """Each term's share of the evidence under the default criterion: see `term_weights`."""
        return self.term_weights(self.criterion).iloc[:, 0].rename("inclusion")

    def ranking(self, criterion: str | None = None) -> pd.DataFrame:
        """Return the listed subsets from best to worst, with their weights among all fitted."""
        ranked, name = super().ranking(criterion), self._criterion(criterion)
        if len(ranked) and len(self.table) < len(self._found.fits) and name in self.exact:
            gaps = self._found.fits.scores(name, self._fitter.n) - ranked[name].min()
            ranked["weight"] = np.exp(-ranked["gap"] / 2) / np.exp(-gaps / 2).sum()
        return ranked

    def term_weights(self, criteria: str | Sequence[str] | None = None) -> pd.DataFrame:
        """Return, for each term and criterion, the summed weight of the subsets that have it."""
        wanted = [criteria] if isinstance(criteria, str) else criteria or self._scored()
        columns = {}
        for name in map(self._criterion, wanted):
            subsets, shares = self._subset_weights(name)
            columns[name] = np.minimum(shares @ subsets, 1.0)
        return pd.DataFrame(columns, pd.Index(self.terms, name="term"))

    def average(self, criterion: str | None = None) -> AveragedRegression:
        """Return coefficients and predictions averaged over all subsets by their weights."""
        name = self._criterion(criterion)
        method = f"the average of the subsets, weighted by {name}"
        return AveragedRegression.of(self._fitter, *self._subset_weights(name), method)

    def bootstrap(
        self,
        n_replicates: int = 200,
        criterion: str | None = None,
        *,
        random_state: Any = 0,
        n_jobs: int | None = -1,
    ) -> TermStability:
        """Repeat the whole search on bootstrap samples, and count how often each term survives."""
        name = criterion_name(self._criterion(criterion), _criteria(self._fitter))
        winner = self._subset(name)
        return term_stability(self._fitter, winner, name, n_replicates, random_state, n_jobs)

    def save(self, path: str | os.PathLike[str], inputs: Iterable[object] = ()) -> Path:
        """Write the winner's estimates to a `.mssr` file. `average()` has a `save` of its own."""
        return self.winner_model().save(path, inputs)

    def winner_model(self, criterion: str | None = None) -> AveragedRegression:
        """Return the winner as `save` writes it: an average of one subset, without the rows."""
        method, subset = f"the winner by {self._criterion(criterion)}", self._subset(criterion)
        return AveragedRegression.of(self._fitter, subset[None], np.ones(1), method)

    def coefficients(self, criterion: str | None = None) -> pd.DataFrame:
        """Return the winner's coefficients, with their errors, 95% intervals and p-values."""
        fit = self.best(criterion)
        low, high = np.asarray(fit.conf_int()).T
        columns = {"estimate": fit.params, "se": fit.bse, "low": low, "high": high}
        return pd.DataFrame(columns | {"p": fit.pvalues}).rename_axis("term")

    def winner_summary(self, criterion: str | None = None) -> Summary:
        """Return the winner's `coefficients` as text."""
        problem, table = self._fitter.problem, self.coefficients(criterion)
        table["p"] = ["<0.0001" if p < 1e-4 else f"{p:.4f}" for p in table["p"]]
        name = f"{problem.design.response_names[0]} ~ {problem.label(self._subset(criterion))}"
        scale = notes.scale_of_coefficients(problem.distribution, problem.design)
        return Summary(f"The winner: {name}", scale, table, _P_VALUES)

    def summary(self) -> Summary:
        """Return every criterion's winner, the runners-up, and the data and search used."""
        return Summary(self.title, *self._verdict(), self.description, self._failures())

    def plot(self, criteria: str | Sequence[str] | None = None) -> Any:
        """Plot the scores against the number of parameters, and return the figure."""
        usual = [name for name in self.criteria if name != "AICc" or name == self.criterion]
        wanted = [criteria] if isinstance(criteria, str) else criteria or usual
        scores = {name: self.table[name].to_numpy() for name in map(self._criterion, wanted)}
        return plots.plot_sizes(self._fits.n_params, scores)

    def plot_subsets(self, criterion: str | None = None, ax: Any = None) -> Any:
        """Plot which terms the leading subsets have, and return the figure."""
        leading = self.ranking(criterion).head(_DRAWN)
        name, gaps = self._criterion(criterion), leading["gap"].to_numpy()
        return plots.plot_subsets(self.subsets.loc[leading.index], gaps, name, ax)

    def plot_inclusion(self, criterion: str | None = None, ax: Any = None) -> Any:
        """Plot each term's inclusion weight, and return the figure."""
        name = self._criterion(criterion)
        chosen, label = self.subsets.iloc[self._winner(name)], f"inclusion weight under {name}"
        return plots.plot_terms(self.term_weights(name)[name], chosen, label, ax)

    def plot_residuals(self, criterion: str | None = None) -> Any:
        """Plot the winner's residuals, which are standard normal if the model is right."""
        found, problem = Diagnostics.of(self._fitter, self._subset(criterion)), self._fitter.problem
        used, response = problem.weights > 0, problem.design.response_names[0]
        counts = problem.distribution in ("poisson", "negative_binomial")
        residuals = found.quantile_residuals()[used]
        return plots.plot_residuals(found.means[used], residuals, response, counts)

    def sections(self) -> list[Section]:
        """Return the sections of the report."""
        winner, average = self.winner_summary(), self.average().summary()
        leading = self.table.iloc[self._ranked(self.criterion)[:_REPORTED]].drop(columns="status")
        residuals = "If the model is right, these are standard normal at every fitted value."
        return [
            Section("Result", *self._verdict()),
            Section(winner.title, *winner.blocks, Picture(self.plot_residuals(), residuals)),
            Section(
                "How sure is each term?",
                Picture(self.plot_inclusion(), "Each term's share of the evidence."),
                Picture(self.plot_subsets(), "Each column is a subset, and the winner is first."),
                Section(average.title, *average.blocks),
            ),
            Section("Data and search", self.description, self._failures()),
            Section(
                "Scores",
                Picture(self.plot(), "The line joins the best subsets found of each size."),
                Table(leading, f"The leading subsets by {self.criterion}", 2),
            ),
        ]

    def _model(self, position: int) -> Any:
        return self._statsmodels(self._fits.subsets[position])

    def _statsmodels(self, subset: np.ndarray) -> Any:
        from mssr_stats.regression.winner import fit_statsmodels

        return fit_statsmodels(self._fitter, subset)

    def _name(self, position: int) -> str:
        return self.table["terms"].iat[position]

    def _subset(self, criterion: str | None) -> np.ndarray:
        return self._fits.subsets[self._winner(criterion)]

    def _scored(self) -> list[str]:
        return [name for name in self.criteria if self.table[name].notna().any()]

    def _subset_weights(self, criterion: str) -> tuple[np.ndarray, np.ndarray]:
        if criterion not in _criteria(self._fitter):  # the user's own, known only for the table
            ranked = self.ranking(criterion)
            return self._fits.subsets[ranked.index], ranked["weight"].to_numpy()
        if criterion not in self._weights:
            fitter = self._fitter if criterion == "CV" else replace(self._fitter, folds=None)
            found = subset_weights(fitter, self._found, criterion, self._seed, self._budget)
            self._weights[criterion] = found
        return self._weights[criterion]

    def _verdict(self) -> list[Any]:
        blocks = super()._verdict()
        if len(blocks) == 1:
            return [*blocks, self.notes]
        first, said, winners, *_, leading = blocks
        if not self._found.complete:  # much of the weight lies in subsets that were passed over
            leading.frame = leading.frame.drop(columns="weight")
        if inexact := [name for name in _criteria(self._fitter) if name not in self.exact]:
            said.append(
                f"The search is not exact under {', '.join(inexact)}: those winners are the best "
                "that adding, dropping and exchanging terms found. A larger budget may prove them."
            )
        said += Diagnostics.of(self._fitter, self._subset(None)).notes()
        return [first, said, winners, ICOMP_NOTE, leading]


def select_regression(
    formula: str,
    data: Any,
    distribution: str = "auto",
    criterion: str = "SBC",
    *,
    force: str | Iterable[str] = (),
    max_terms: int | None = None,
    weights: Any = None,
    codes: bool = True,
    cv: int | None = None,
    icomp_scale: str = "standardized",
    budget: float = 10.0,
    random_state: Any = 0,
    n_jobs: int | None = -1,
) -> RegressionSelection:
    """Find the best subsets of a formula's terms, under each of five or six criteria.

    A factor enters whole, and an interaction or a power only with its margins. Every subset is
    fitted to the rows that are complete in all the terms.

    Args:
        formula: The largest model, such as `y ~ a + log(b) + g + a:g + offset(log(t))`.
        data: A table.
        distribution: "gaussian", "binomial", "poisson" or "negative_binomial". "auto" is binomial
            for two values and for `cbind(s, n - s)`, negative binomial for `count(y)`, and
            otherwise Gaussian.
        criterion: The default of `best()`: AIC, AICc, SBC (or BIC), ICOMP_IFIM, ICOMP_PEU or CV.
        force: Terms that every subset has, as a list or as in "a + g".
        max_terms: The most terms in a subset.
        weights: A column's name, or an array, that says how often each row occurs.
        codes: Whether values such as -999, far from all others of their column, mean missing.
        cv: A number of folds adds the criterion CV. As many folds as rows leave one out at a time.
        icomp_scale: "standardized" makes ICOMP free of units and origins; "raw" is the textbook's.
        budget: About how many seconds each stage of the search may take. It is counted in
            operations, so the result is the same on every machine.
        random_state: The seed of the folds, and of the sampler of weights.
        n_jobs: The threads; -1 is all cores. The result does not depend on it.

    >>> import mssr_stats as ms
    >>> sel = select_regression("y ~ .", ms.datasets.load("cement"))
    >>> sel.best("ICOMP_IFIM").params.round(2).to_dict()
    {'Intercept': 52.58, 'x1': 1.47, 'x2': 0.66}
    """
    check_choice("icomp_scale", icomp_scale, ("standardized", "raw"))
    criterion, seed = criterion_name(criterion, (*CRITERIA, "CV")), seed_of(random_state)
    if not (isinstance(budget, int | float) and 0 < budget < np.inf):
        raise ValueError(f"budget is {budget!r}. Give a positive number of seconds.")
    force = force if isinstance(force, str) else tuple(force or ())
    problem = Problem.read(formula, data, distribution, weights, force, max_terms, codes)
    folds = None
    if cv is not None or criterion == "CV":
        folds = Folds.of(problem, _FOLDS if cv is None else check_count("cv", cv, 2), seed)
    fitter = Fitter(problem, problem.weights, icomp_scale == "raw", folds, n_jobs=n_jobs)
    found = search(fitter, _criteria(fitter), budget)
    call = call_text(
        select_regression,
        *(repr(formula), "data", *problem.design.weights_argument("weights")),
        **{"distribution": problem.distribution, "criterion": criterion, "force": force},
        **{"max_terms": max_terms, "cv": cv, "icomp_scale": icomp_scale, "budget": budget},
        codes=codes,
        random_state=seed,
    )
    call = f"import mssr_stats as ms\n\nsel = {call}"
    return RegressionSelection(fitter, found, criterion, seed, budget, call)


def _criteria(fitter: Fitter) -> tuple[str, ...]:
    return CRITERIA + ("CV",) * (fitter.folds is not None)


def _listed(found: Found, fitter: Fitter, criterion: str) -> Fits:
    """Return the rows of the table, best first: all subsets, or the leaders overall and by size."""
    fits = found.fits
    if not found.complete or len(fits) > _ALL_LISTED:
        kept = [np.flatnonzero(fits.status != OK)[:_LEADING]]
        for name in _criteria(fitter):
            order = np.argsort(fits.scores(name, fitter.n), kind="stable")
            kept += [order[:_LEADING], order[np.unique(fits.n_params[order], return_index=True)[1]]]
        fits = fits[np.unique(np.concatenate(kept))]
    return fits[np.lexsort((fits.n_params, fits.scores(criterion, fitter.n).round(6)))]
