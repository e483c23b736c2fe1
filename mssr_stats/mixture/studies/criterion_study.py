"""`criterion_study`: how often each criterion finds a known mixture."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from mssr_stats.arguments import check_choice, check_count, seed_of
from mssr_stats.criteria import criterion_name
from mssr_stats.mixture.candidates import component_range, listed
from mssr_stats.mixture.cross_validation import log_density
from mssr_stats.mixture.families import describe_family, simplest
from mssr_stats.mixture.options import MAX_COMPONENTS
from mssr_stats.mixture.reproduce import fit_call
from mssr_stats.mixture.resampling import Observations, estimable
from mssr_stats.mixture.select import MixtureSelection
from mssr_stats.mixture.shape_grid import variants_of
from mssr_stats.mixture.studies import plots as study_plots
from mssr_stats.mixture.studies.truth import Truth
from mssr_stats.mixture.studies.winners import (
    CandidateGrid,
    ReplicateWinners,
    agreement,
    check_replicates,
    family_label,
    percentages,
    standard_error,
)
from mssr_stats.mixture.views.summaries import parameter_tables
from mssr_stats.report import Picture, Section, Summary, Table, call_text
from mssr_stats.runtime import job_map, require_memory

_SPARE_COMPONENTS = 3  # tried beyond the true number, by default
_TEST_ROWS = 2000  # fresh rows on which each winner's divergence is measured
_RIGHT = {"model": "K and family", "n_components": "K", "family": "family"}


class CriterionStudy(ReplicateWinners):
    """The result of `criterion_study`.

    Attributes:
        table: A row for each sample size `n` and criterion. `right_model`, `right_n_components`
            and `right_family` are shares of the replicates, as are `too_few` and `too_many`
            components. `divergence` is the winners' mean Kullback-Leibler divergence from the
            truth, in nats a row. Columns that end in `_se` are Monte Carlo standard errors.
        choices: A row for each `n`, replicate and criterion: the winner and its divergence.
        family: The true family.
        n_components: The true number of components.
    """

    _groups = ("n", "criterion")

    def __init__(self, choices: pd.DataFrame, truth: Truth, grid: CandidateGrid, call: str) -> None:
        self.choices, self.truth, self.grid, self.call = choices, truth, grid, call
        self.family = family_label(truth.options, truth.family)
        self.n_components = truth.mixture.n_components
        self.n_replicates = choices["replicate"].nunique()
        plural = "s" * (self.n_components > 1)
        self.title = f"Criterion study: {self.family} with {self.n_components} component{plural}"
        outcomes = self._outcomes().groupby(list(self._groups), observed=True)
        means = outcomes.mean()
        self.table = pd.DataFrame(index=means.index)
        for name in _RIGHT:
            self.table[f"right_{name}"] = means[name]
            self.table[f"right_{name}_se"] = standard_error(means[name], self.n_replicates)
        self.table[["too_few", "too_many", "divergence"]] = means[["fewer", "more", "divergence"]]
        self.table["divergence_se"] = outcomes["divergence"].sem()

    def compare(self, criterion: str, measure: str = "model") -> pd.DataFrame:
        """Return one criterion's advantage over each of the others, with its standard error.

        All criteria saw the same samples, so the error is that of paired differences. A positive
        advantage is a higher share of the right "model", "n_components" or "family", or a lower
        "divergence".
        """
        check_choice("measure", measure, (*_RIGHT, "divergence"))
        name = criterion_name(criterion, self.grid.criteria)
        sign = -1.0 if measure == "divergence" else 1.0
        values = sign * self._outcomes()[measure].unstack("criterion")
        gains = values.drop(columns=name).rsub(values[name], axis=0).groupby("n")
        return pd.DataFrame({"advantage": gains.mean().stack(), "se": gains.sem().stack()})

    def leaders(self, measure: str = "model") -> pd.Series:
        """Return, for each sample size, the best criterion and those within two errors of it."""
        check_choice("measure", measure, (*_RIGHT, "divergence"))
        merit = -self.table[measure] if measure == "divergence" else self.table[f"right_{measure}"]
        found = {}
        for n, row in merit.unstack("criterion").iterrows():
            best, *others = row.sort_values(ascending=False, kind="stable").index
            gaps = self.compare(best, measure).loc[n]
            clear = gaps.index[gaps["advantage"] > 2 * gaps["se"]]
            found[n] = [best, *(name for name in others if name not in clear)]
        return pd.Series(found, name="leaders").rename_axis("n")

    def summary(self) -> Summary:
        """Return the design, how often each criterion was right, and which did best."""
        return Summary(self.title, self._design(), *self._result(("model", "n_components")))

    def plot(self, kind: str = "right", ax: Any = None) -> Any:
        """Plot the study, and return the figure.

        Args:
            kind: "model", "n_components" or "family" for the share of right choices by sample
                size, with 95% intervals; "right" for the three side by side; "divergence"; or
                "frequencies" for the numbers of components chosen.
            ax: Axes to draw on, for a plot of one panel.
        """
        check_choice("kind", kind, ("right", *_RIGHT, "divergence", "frequencies"))
        if ax is not None and kind in ("right", "frequencies"):
            raise ValueError(f'The plot {kind!r} makes its own axes. With `ax`, use kind="model".')
        if kind == "frequencies":
            return study_plots.plot_frequencies(self.frequencies(), self.n_components)
        if kind == "divergence":
            return study_plots.plot_divergence(self.table, ax)
        panels = {name: text for name, text in _RIGHT.items() if kind in (name, "right")}
        return study_plots.plot_right(self.table, panels, self.n_replicates, ax)

    def sections(self) -> list[Section]:
        """Return the study's sections of a report."""
        errors = self.table[["divergence", "divergence_se"]] * 1000
        cells = errors.apply(lambda row: "{:.1f} ({:.1f})".format(*row), axis=1)
        return [
            Section(
                "How often each criterion is right",
                self._design(),
                *self._result(_RIGHT),
                Picture(self.plot(), "Right choices, with 95% Wilson intervals."),
            ),
            Section(
                "What each criterion chooses",
                Picture(self.plot("frequencies"), "Components chosen; the true number is framed."),
                percentages(self.frequencies("family"), "Families chosen, in percent of samples"),
            ),
            Section(
                "How well the winners predict",
                "The divergence is the log density that the winner loses against the truth on "
                "new rows. A criterion can miss the true model and still predict well.",
                Table(
                    cells.unstack("n").rename(columns="n = {}".format),
                    "Mean divergence, in nats per 1,000 rows (Monte Carlo error in brackets)",
                ),
                Picture(self.plot("divergence"), "Mean divergence, with two standard errors."),
            ),
            Section("The true mixture", *self._truth_tables()),
        ]

    def _outcomes(self) -> pd.DataFrame:
        choices = self.choices.set_index(["n", "replicate", "criterion"])
        outcomes = agreement(choices, self.family, self.n_components).astype(float)
        return outcomes.assign(divergence=choices["divergence"])

    def _design(self) -> list[str]:
        space, k = self.truth.mixture.coordinates, self.n_components
        sentences = [
            f"The truth is {self.family} ({describe_family(self.truth.family)}) with K = {k}"
            f"{' and noise' * (space.noise is not None)}, in {len(self.truth.names)} variable(s).",
            f"{self.n_replicates:,} samples were drawn at each size.",
            self.grid.describe(),
        ]
        if space.basis is not None or self.truth.mixture.gate is not None:
            sentences.append("The predictors are resampled from the rows of the fit.")
        families = [simplest(name, k) for name in self.grid.families]
        if k not in self.grid.sizes or simplest(self.family, k) not in families:
            sentences.append("The true model is not a candidate, so no criterion can find it.")
        return sentences

    def _result(self, measures: Iterable[str]) -> list[Any]:
        blocks: list[Any] = []
        for name in measures:
            shares = self.table[f"right_{name}"].unstack("n").rename(columns="n = {}".format)
            caption = f"Percentage of samples with the right {_RIGHT[name]}"
            blocks.append(percentages(shares, caption, self.n_replicates))
        verdicts = [self._verdict(n, names) for n, names in self.leaders().items()]
        return [*blocks, verdicts + self._cautions()]

    def _verdict(self, n: Any, leaders: list[str]) -> str:
        shares = self.table.loc[n, "right_model"][leaders]
        if not shares.max():
            return f"At n = {n}, no criterion finds the true model."
        best = shares == shares.max()
        first, close = (", ".join(shares.index[which]) for which in (best, ~best))
        rest = (
            f"Within two standard errors: {close}." if close else "The others are clearly behind."
        )
        found = f"At n = {n}, the true model is found most often by {first} ({shares.max():.0%})."
        return found if best.sum() == len(self.grid.criteria) else f"{found} {rest}"

    def _truth_tables(self) -> list[Any]:
        mixture, names = self.truth.mixture, self.truth.names
        if (data := self.truth.data) is not None and (
            any(data.table.kinds) or self.family != mixture.family
        ):
            weights = pd.DataFrame({"weight": mixture.shares}).rename_axis("component")
            return [Table(weights, "Weights"), *parameter_tables(mixture, data)]
        components = pd.RangeIndex(self.n_components, name="component")
        means = pd.DataFrame(mixture.means, components, [f"mean {name}" for name in names])
        means.insert(0, "weight", mixture.shares[: self.n_components])
        rows = pd.MultiIndex.from_product([components, names], names=["component", "variable"])
        covariances = mixture.parameters.covariances.reshape(len(rows), -1)
        sd = np.sqrt(np.diagonal(mixture.parameters.covariances, axis1=1, axis2=2))
        scale = (sd[:, :, None] * sd[:, None, :]).reshape(covariances.shape)
        covariances[np.abs(covariances) < 1e-12 * scale] = 0.0
        at = "" if mixture.coordinates.basis is None else ", at the predictors' means"
        return [
            Table(means, f"Weights and means{at}"),
            Table(pd.DataFrame(covariances, rows, names), "Covariances"),
        ]


def criterion_study(
    truth: Any,
    sample_sizes: int | Iterable[int] | None = None,
    n_replicates: int = 100,
    *,
    n_components: int | Iterable[int] | None = None,
    families: str | Iterable[str] | None = None,
    true_family: str | None = None,
    cv: int | None = None,
    noise: bool | float | None = None,
    prior: bool | None = None,
    icomp_scale: str | None = None,
    n_init: int | None = None,
    random_state: Any = 0,
    n_jobs: int | None = -1,
) -> CriterionStudy:
    """Draw samples from a known mixture, and count how often each criterion finds it.

    Args:
        truth: `(weights, means, covariances)` as a tuple or dict, with shapes (K,), (K, d) and
            (K, d, d) or one shared (d, d); with one variable, lists of means and variances will
            do. Or a fitted `MixtureModel`, or a result of `select_mixture`, which stands for its
            winner and lends its grid.
        sample_sizes: The rows in a sample. A fitted truth's default is its own N.
        n_replicates: The samples of each size.
        n_components: The numbers to try; by default 1 to K + 3.
        families: The families to try; by default all.
        true_family: The family that counts as right. By default a fit's own, or the one with
            the fewest parameters that holds the given covariances.
        random_state: The seed. A sample depends only on it, its size and its number.

    The other arguments are those of `select_mixture`, and default to a fitted truth's own.

    >>> truth = {"weights": [0.6, 0.4], "means": [0, 6], "covariances": [1, 1]}
    >>> study = criterion_study(truth, 300, n_replicates=10)
    >>> study.family, float(study.table.loc[(300, "SBC"), "right_n_components"])
    ('E', 1.0)
    """
    lent = CandidateGrid.of(truth) if isinstance(truth, MixtureSelection) else None
    known = Truth.of(truth if lent is None else truth.best(), true_family)
    given = {"noise": noise, "prior": prior, "icomp_scale": icomp_scale, "n_init": n_init}
    settings: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    largest = min(known.mixture.n_components + _SPARE_COMPONENTS, MAX_COMPONENTS)
    tried = [known.options]
    if lent is not None:
        n_components = lent.sizes if n_components is None else n_components
        families = truth.table["family"].unique().tolist() if families is None else families
        cv, tried = lent.cv if cv is None else cv, [variant.options for variant in lent.variants]
    shapes, factors = {own.shape for own in tried}, {own.factors for own in tried} - {None}
    sizes = known.n if sample_sizes is None else sample_sizes
    if not (lengths := sorted({check_count("A sample size", size, 2) for size in listed(sizes)})):
        raise ValueError(f"sample_sizes is {sizes!r}. Give a number of rows, or several.")
    width = len(known.names) + known.mixture.coordinates.n_terms + known.mixture.n_components
    require_memory(48 * lengths[-1] * width, f"A sample of {lengths[-1]:,} rows", "Use fewer.")
    grid = CandidateGrid(
        component_range(
            range(1, largest + 1) if n_components is None else n_components, lengths[0]
        ),
        variants_of(
            known.table, replace(known.options, **settings), families, shapes, factors or None
        ),
        cv if cv is None else check_count("cv", cv, 2),
    )
    count, seed = check_replicates(n_replicates), seed_of(random_state)
    jobs = [(n, number) for number in range(count) for n in lengths]
    results = job_map(partial(_replicate, known, grid, seed), jobs, n_jobs, "Samples")
    parts = []
    for position, n in enumerate(lengths):
        winners, divergences = map(np.array, zip(*results[position :: len(lengths)], strict=True))
        parts.append(grid.choices(winners).assign(divergence=divergences.ravel()))
        parts[-1].insert(0, "n", n)
    codes = [name for variant in grid.variants for name in variant.families]
    named: dict[str, Any] = {
        "n_components": grid.sizes,
        "families": None if families is None else list(dict.fromkeys(codes)),
    }
    named |= {"true_family": true_family, "cv": cv, **settings, "random_state": seed}
    call = "study = " + call_text(criterion_study, "truth", str(lengths), str(count), **named)
    preamble = truth.call if lent is not None else "import mssr_stats as ms"
    return CriterionStudy(
        pd.concat(parts, ignore_index=True), known, grid, f"{preamble}\n\n{_source(truth)}\n{call}"
    )


def _source(truth: Any) -> str:
    """Return the line of code that defines the truth."""
    if isinstance(truth, MixtureSelection):
        return "truth = sel"
    if hasattr(truth, "mixture_"):
        return f"truth = {fit_call(truth, truth.data_, truth.options_.seed)}"
    if isinstance(truth, tuple | list):
        return f"truth = {tuple(np.asarray(part).tolist() for part in truth)}"
    return f"truth = { {name: np.asarray(part).tolist() for name, part in truth.items()} }"


def _replicate(
    truth: Truth, grid: CandidateGrid, seed: int, job: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    """Return each criterion's winner on one sample, and that winner's divergence."""
    rng, size = np.random.default_rng([seed, *job]), job[0]
    (sample,) = estimable(lambda: [truth.sample(size, rng)], f"A sample of {size}")
    winners, mixtures = grid.choose(Observations(sample, np.ones(size, np.int64)))
    test = truth.sample(_TEST_ROWS, rng)
    ideal = log_density(truth.mixture, test)
    losses = {at: np.mean(ideal - log_density(mixtures[at], test)) for at in set(winners) - {-1}}
    return winners, np.array([losses.get(at, np.nan) for at in winners])
