"""One Gaussian a class, with the covariances tied by a family (Bensmail and Celeux's EDDA)."""

import copy
from collections.abc import Sequence
from functools import partial

import numpy as np

from mssr_stats.mixture.discriminant.labels import UNKNOWN, Labelled
from mssr_stats.mixture.discriminant.rule import Rule, assessed
from mssr_stats.mixture.engine.fits import SPURIOUS, Fits, label_offsets, pack_pooled
from mssr_stats.mixture.families import VARIES, rules
from mssr_stats.mixture.fitted import Mixture
from mssr_stats.mixture.options import Options
from mssr_stats.mixture.search.problem import Problem
from mssr_stats.mixture.search.race import new_fits, obstacle
from mssr_stats.mixture.table import Table
from mssr_stats.runtime import job_map, require_memory

_SCOUT = "EEI"  # needs few labels, and is free of units
_AMPLE = 20  # labelled rows for each variable, in every class, that make one start enough
_SHARPENING = 40
_CELLS_PER_JOB = 200_000  # smaller jobs would be mostly overhead


def fit_joint(
    sample: Labelled, families: Sequence[str], options: Options, n_jobs: int | None = 1
) -> list[Rule | str]:
    """Return each family's fit, or why it has none."""
    sample = condensed(sample)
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
    found = {
        mixture.family: Rule(mixture, np.arange(n_classes), (mixture.family,) * n_classes, True)
        for mixtures in results
        for mixture in mixtures
    }
    return [barred[family] or found[family] for family in families]


def condensed(sample: Labelled) -> Labelled:
    """Replace each class's complete rows by 2d rows of the same weight, mean and covariance.

    One Gaussian a class has the same likelihood on both, so EM no longer depends on their number.
    """
    table, d = sample.table, sample.table.response.shape[1]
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
    return Labelled(Table(response, weights, table.steps), codes, sample.classes)


def _supervised(problem: Problem, sample: Labelled, families: Sequence[str]) -> list[Mixture]:
    ties = _packed(label_offsets(sample.codes, len(sample.classes)))
    return _run(problem, sample, families, ties, ties)


def _semi_supervised(problem: Problem, sample: Labelled, families: Sequence[str]) -> list[Mixture]:
    """Start the free rows three ways, and keep each family's best maximum.

    The starts are the family's fit to the labelled rows, a stiff family's semi-supervised fit,
    and, as in mclust, equal shares in every class.
    """
    tied = label_offsets(sample.codes, len(sample.classes))
    ties, free = _packed(tied), sample.codes == UNKNOWN
    rows = sample.table.take(np.flatnonzero(free))
    labelled = copy.copy(problem)  # in the same coordinates, with no weight on the free rows
    weights = sample.table.weights * ~free
    labelled.rows = problem.coordinates.rows(sample.table.response, None, weights)

    def start_from(mixture: Mixture) -> np.ndarray:
        start = tied.copy()
        start[free] = np.log(np.maximum(mixture.posterior(rows)[0], 1e-300))
        return _packed(start)

    def from_labels(family: str) -> Mixture:
        first = _run(labelled, sample, [family], ties, ties)[0]
        return _run(problem, sample, [family], start_from(first), ties)[0]

    entrants = [[from_labels(family) for family in families]]
    if sample.counts.min() < _AMPLE * len(sample.table.steps):
        for start in (start_from(from_labels(_SCOUT)), ties):
            entrants.append(_run(problem, sample, families, start, ties))
    return [
        max(own, key=lambda mixture: (mixture.status == "ok", round(mixture.loglik, 4)))
        for own in zip(*entrants, strict=True)
    ]


def _run(
    problem: Problem, sample: Labelled, families: Sequence[str], start: np.ndarray, ties: np.ndarray
) -> list[Mixture]:
    options, fits = problem.options, new_fits(problem, families, len(sample.classes))
    fits.start(problem.rows, start)
    settled = not len(sample.free)
    if settled:  # iterations only sharpen one M-step, and a few usually make it exact
        fits.run(problem.rows, options.tol * 1e-4, min(options.max_iter, _SHARPENING), ties)
    fits.run(problem.rows, options.tol, options.max_iter, ties)
    return [
        assessed(problem, fits, row, family, _status(fits, row, family, settled))
        for row, family in enumerate(families)
    ]


def _status(fits: Fits, row: int, family: str, settled: bool) -> str:
    """Say why a fit is unsound. A small, narrow class is no accident if its labels are given."""
    if not settled:
        return SPURIOUS.get(int(fits["spurious"][row, 0, 0]), "ok")
    needed = fits.sizes[2] + 1 if rules(family)[2] == VARIES else 2 * (VARIES in rules(family))
    enough = fits.has_prior or fits["counts"][row, :-1, 0].min() > needed - 0.5
    return "ok" if enough else "a class has too few rows for its covariance"


def _packed(offsets: np.ndarray) -> np.ndarray:
    return pack_pooled(list(offsets.T))
