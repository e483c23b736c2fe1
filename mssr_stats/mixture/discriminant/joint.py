"""One Gaussian a class, with the covariances tied by a family (Bensmail and Celeux's EDDA)."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from mssr_stats.mixture.discriminant.labels import UNKNOWN, Labelled
from mssr_stats.mixture.discriminant.rule import Rule
from mssr_stats.mixture.engine.fits import label_offsets
from mssr_stats.mixture.families import VARIES, rules
from mssr_stats.mixture.fitted import Mixture
from mssr_stats.mixture.options import Options
from mssr_stats.mixture.search.problem import Problem
from mssr_stats.mixture.search.race import block_complexity, obstacle, with_plain_complexity
from mssr_stats.mixture.table import Samples
from mssr_stats.runtime import job_map, require_memory

_SCOUT = "EEI"  # needs few labels, and is free of units
_AMPLE = 20  # labelled rows for each variable, in every class, that make one start enough
_SHARPENING = 40
_CELLS_PER_JOB = 200_000  # smaller jobs would be mostly overhead


def fit_joint(
    sample: Labelled, families: Sequence[str], options: Options, n_jobs: int | None = 1
) -> list[Rule | str]:
    """Return each family's fit, or why it has none."""
    shaped = options.shape != "gaussian"
    sample = sample if shaped else condensed(sample)
    (n_rows, d), n_classes = sample.table.response.shape, len(sample.classes)
    what = f"Discriminant analysis of {n_rows:,} rows in {n_classes} classes"
    require_memory(48 * n_rows * n_classes, what, "Fit a sample of the rows without a label.")
    problem = Problem(sample.table, options, searched=False)
    barred = {family: obstacle(problem, family, n_classes) for family in families}
    names = [family for family in families if barred[family] is None]
    at_once = max(_CELLS_PER_JOB // (n_rows * n_classes * d), 1)
    groups = [names[start : start + at_once] for start in range(0, len(names), at_once)]
    fit = _supervised if not len(sample.free) else _semi_supervised
    results = job_map(partial(fit, problem, sample), groups, n_jobs)
    if any(sample.table.kinds):
        classes = np.arange(n_classes)
        results = [[with_block_complexity(one, sample, classes) for one in own] for own in results]
    elif shaped:
        results = [[with_plain_complexity(one) for one in own] for own in results]
    found = {
        mixture.family: Rule(mixture, np.arange(n_classes), (mixture.family,) * n_classes, True)
        for mixtures in results
        for mixture in mixtures
    }
    return [barred[family] or found[family] for family in families]


def with_block_complexity(mixture: Mixture, sample: Labelled, owners: np.ndarray) -> Mixture:
    """Return a sound fit with ICOMP's complexity from the information of its parts."""
    if mixture.status != "ok":
        return mixture
    owned = sample.owned(mixture.posterior(sample.table)[0], owners)
    grams = {"grams": owned.sum(axis=1)[:, None, None]}
    estimates = tuple(own | grams if "grams" in own else own for own in mixture.estimates)
    value = block_complexity(replace(mixture, estimates=estimates), sample.table, owned)
    return replace(mixture, complexity=value)


def condensed(sample: Labelled) -> Labelled:
    """Replace each class's complete rows by 2d rows of the same weight, mean and covariance.

    One Gaussian a class has the same likelihood on both, so EM no longer depends on their number.
    """
    table, d = sample.table, sample.table.response.shape[1]
    if not table.exact_gaussian:
        return sample
    complete = ~np.isnan(table.response).any(axis=1)
    kept = table.weights > 0
    parts = []
    for code, rows in enumerate(sample.members()):
        if len(rows := rows[complete[rows]]) > 2 * d:
            kept[rows] = False
            values, total = table.response[rows], table.weights[rows].sum()
            shares, origin = table.weights[rows] / total, values[0].copy()
            values -= origin
            values -= (mean := shares @ values)
            values *= np.sqrt(d * shares)[:, None]
            arms = np.asarray(np.linalg.qr(values, mode="r"))
            points = origin + (mean + np.vstack([arms, -arms]))
            parts.append((points, np.full(2 * d, total / (2 * d)), np.full(2 * d, code)))
    parts.append((table.response[kept], table.weights[kept], sample.codes[kept]))
    response, weights, codes = map(np.concatenate, zip(*parts, strict=True))
    return Labelled(replace(table.with_response(response), weights=weights), codes, sample.classes)


def _supervised(problem: Problem, sample: Labelled, families: Sequence[str]) -> list[Mixture]:
    return _run(problem, sample, families, np.eye(len(sample.classes))[sample.codes])


def _semi_supervised(problem: Problem, sample: Labelled, families: Sequence[str]) -> list[Mixture]:
    """Start the free rows three ways, and keep each family's best maximum.

    The starts are the family's fit to the labelled rows, a stiff family's semi-supervised fit,
    and, as in mclust, equal shares in every class.
    """
    n_classes, free = len(sample.classes), sample.codes == UNKNOWN
    even = np.where(free[:, None], 1 / n_classes, np.eye(n_classes)[sample.codes])
    rows = sample.table.take(np.flatnonzero(free))
    labelled = Samples.of(sample.table, weights=(sample.table.weights * ~free)[None])

    def start_from(mixture: Mixture) -> np.ndarray:
        start = even.copy()
        start[free] = mixture.posterior(rows)[0]
        return start

    def from_labels(family: str) -> Mixture:
        first = _run(problem, sample, [family], even, labelled)[0]
        return _run(problem, sample, [family], start_from(first))[0]

    entrants = [[from_labels(family) for family in families]]
    if sample.counts.min() < _AMPLE * len(sample.table.steps):
        for start in (start_from(from_labels(_SCOUT)), even):
            entrants.append(_run(problem, sample, families, start))
    return [
        max(own, key=lambda mixture: (mixture.status == "ok", round(mixture.loglik, 4)))
        for own in zip(*entrants, strict=True)
    ]


def _run(
    problem: Problem,
    sample: Labelled,
    families: Sequence[str],
    start: np.ndarray,
    rows: Samples | None = None,
) -> list[Mixture]:
    """Run EM from responsibilities (n, classes), with each labelled row tied to its class."""
    options, fits = problem.options, problem.new_fits(families, len(sample.classes))
    rows, ties = rows or problem.whole, label_offsets(sample.codes, len(sample.classes)).T
    fits.start(rows, start.T[None])
    settled = not len(sample.free)
    if settled:  # iterations only sharpen one M-step, and a few usually make it exact
        fits.run(rows, options.tol * 1e-4, min(options.max_iter, _SHARPENING), ties=ties)
    fits.run(rows, options.tol, options.max_iter, ties=ties, resume=settled)
    mixtures = [Mixture.of(fits, position, problem.n) for position in range(len(fits))]
    return [_judged(mixture, sample, options) for mixture in mixtures] if settled else mixtures


def _judged(mixture: Mixture, sample: Labelled, options: Options) -> Mixture:
    """Judge a fit whose labels are all given, where a small, narrow class is no accident."""
    rule, d = rules(mixture.family), len(mixture.gaussian.columns)
    needed = d + 1 if rule[2] == VARIES else 2 * (VARIES in rule)
    enough = options.prior or sample.counts.min() > needed - 0.5
    status = "ok" if enough else "a class has too few rows for its covariance"
    return replace(mixture, status=status) if np.isfinite(mixture.loglik) else mixture
