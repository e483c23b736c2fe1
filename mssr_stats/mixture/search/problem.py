"""A table made ready for the engine, once for all the candidates of a grid."""

import numpy as np

from mssr_stats.mixture.engine.fits import Rows, pack, pack_pooled
from mssr_stats.mixture.options import MAX_TERMS, MAX_VARIABLES, Options
from mssr_stats.mixture.parts.coordinates import Coordinates
from mssr_stats.mixture.search.regression_starts import factor_levels
from mssr_stats.mixture.search.starts import Starts
from mssr_stats.mixture.table import Table
from mssr_stats.runtime import TooLargeError, require_memory
from mssr_stats.runtime.lanes import LANES

_SAMPLE_ROWS = 2000  # the starts race on this many rows
_STAGE_ROWS = 20_000  # a far longer table is approached through a sample of this size


class Problem:
    """One table in the engine's form, with its starts.

    Equal rows are merged and the rest sorted, so a fit depends neither on the order of the rows
    nor on whether repeats come as rows or as weights.

    Attributes:
        n: The sum of the weights.
        n_seen: That of the rows which have the most often missing variable.
        rows: The whole table, packed for one fit.
        stages: Samples of growing size to pass through on the way to `rows`.
        sample: The rows on which the starts race, the same in every lane.
        covariates: Those of the mixing weights, orthonormal and in the order of `rows`.
        weights: The weights, in that order.
        sample_covariates: The covariates of the rows in `sample`.
        levels: For each level of a regression's factors, which of those rows have it.

    With `searched=False` the rows keep their order, and there are no starts.
    """

    def __init__(self, table: Table, options: Options, searched: bool = True) -> None:
        _check_size(table)
        self.options = options
        self.n = float(table.weights.sum())
        self.coordinates = space = Coordinates.of(
            table.response,
            table.weights,
            table.steps,
            table.predictors,
            options.noise,
            table.covariates,
        )
        if searched:
            origin, quantum = _lattice(table, space)
            table = _merged(table, space, origin, quantum)
        self.weights = table.weights
        self.rows = space.rows(table.response, table.predictors, table.weights)
        self.n_seen = self.n
        if self.rows.incomplete:
            self.n_seen = min(table.weights[~np.isnan(own)].sum() for own in table.response.T)
        self.covariates = None
        if space.gate_basis is not None and table.covariates is not None:
            self.covariates = space.gate_basis(table.covariates)
        self.covariance = _covariance(table, space) if options.prior else None
        if not searched:
            return
        rng = np.random.default_rng(options.seed)
        self.stages = []
        if len(table.weights) > 3 * _STAGE_ROWS:
            stage = _thinned(table, _STAGE_ROWS, rng)
            tiles = pack_pooled(space.columns(stage.response, stage.predictors, stage.weights))
            self.stages.append(Rows(tiles, True, self.rows.incomplete))
        sample = _thinned(table, _SAMPLE_ROWS, rng)
        self.sampled = sample is not table
        columns = np.column_stack(space.columns(sample.response, sample.predictors, sample.weights))
        tiles = pack(np.broadcast_to(columns, (LANES, *columns.shape)))
        self.sample = Rows(tiles, False, self.rows.incomplete)
        codes = np.round((_bulk(sample, space) - origin) / quantum)
        design = space.design(sample.predictors, len(codes))
        self.starts = Starts(codes, quantum, design, sample.weights, options)
        self.levels = np.array(
            [] if sample.predictors is None else [*factor_levels(sample.predictors)]
        )
        self.sample_covariates = None
        if space.gate_basis is not None and sample.covariates is not None:
            self.sample_covariates = space.gate_basis(sample.covariates)


def _check_size(table: Table) -> None:
    n_rows, d = table.response.shape
    q = 1 if table.predictors is None else table.predictors.shape[1]
    if d > MAX_VARIABLES:
        raise TooLargeError(
            f"The model has {d:,} variables, over the limit of {MAX_VARIABLES}. "
            "Choose some, or use their leading principal components."
        )
    if q > MAX_TERMS:
        raise TooLargeError(
            f"The regression has {q:,} terms, over the limit of {MAX_TERMS}. "
            "Leave out identifiers, and merge the rare levels of factors."
        )
    what = f"A mixture of {n_rows:,} rows by {d} variables"
    require_memory(8 * n_rows * (4 * (d + q) + 8), what, "Fit a sample of the rows.")


def _bulk(table: Table, space: Coordinates) -> np.ndarray:
    """Return the responses as the starts see them: with noise, its wildest values pulled in."""
    if space.noise is None:
        return table.response
    reach = 1e4 * space.spread
    return np.clip(table.response, space.centre - reach, space.centre + reach)


def _lattice(table: Table, space: Coordinates) -> tuple[np.ndarray, np.ndarray]:
    """Return a fine grid for each response that includes its recorded values.

    Starts are found on that grid's whole numbers, so the rounding errors that come with other
    units cannot break ties another way.
    """
    counted = (table.weights > 0)[:, None]
    origin = np.fmin.reduce(_bulk(table, space), axis=0, where=counted, initial=np.nan)
    steps = np.where(table.steps > 0, table.steps, space.spread / 64)
    return origin, steps / 2.0 ** np.maximum(np.ceil(np.log2(250 * steps / space.spread)), 0)


def _merged(table: Table, space: Coordinates, origin: np.ndarray, quantum: np.ndarray) -> Table:
    """Sort the rows along one generic direction, by pattern of gaps first, and merge equal ones."""
    key, pattern = np.zeros((2, len(table.weights)))
    for j, column in enumerate(table.response.T):
        codes, gaps = np.round((column - origin[j]) / quantum[j]), np.isnan(column)
        key += np.where(gaps, 0.0, codes) * np.cbrt(j + 2.1)
        pattern += gaps * 1.5**j
    for basis, design in ((space.basis, table.predictors), (space.gate_basis, table.covariates)):
        if basis is not None and design is not None:
            key += np.abs(basis(design)) @ (1e-4 * np.cbrt(np.arange(design.shape[1]) + 2.1))
    order = np.lexsort((key, pattern)) if pattern.any() else np.argsort(key)
    order = order[table.weights[order] > 0]
    order = _equal_rows_together(table, order, key[order])
    repeat = np.flatnonzero(np.diff(key[order]) == 0)
    for values in (table.response, table.predictors, table.covariates):
        if values is not None:
            a, b = values[order[repeat]], values[order[repeat + 1]]
            repeat = repeat[((a == b) | (np.isnan(a) & np.isnan(b))).all(axis=1)]
    first = np.delete(np.arange(len(order)), repeat + 1)
    return table.take(order[first], np.add.reduceat(table.weights[order], first))


def _equal_rows_together(table: Table, order: np.ndarray, key: np.ndarray) -> np.ndarray:
    """Within each run of one key, sort by the exact values."""
    same = np.diff(key) == 0
    tied = np.flatnonzero(np.r_[same, False] | np.r_[False, same])
    parts = (table.response, table.predictors, table.covariates)
    exact = [column for part in parts if part is not None for column in part[order[tied]].T]
    runs = np.cumsum(np.r_[True, ~same])[tied]
    order[tied] = order[tied][np.lexsort([*reversed(exact), runs])]
    return order


def _thinned(table: Table, size: int, rng: np.random.Generator) -> Table:
    """Return a systematic sample by weight, or the table itself if it is no longer."""
    if len(table.weights) <= size:
        return table
    total = np.cumsum(table.weights)
    marks = (np.arange(size) + rng.random()) * (total[-1] / size)
    rows, counts = np.unique(np.searchsorted(total, marks), return_counts=True)
    return table.take(rows, counts.astype(float))


def _covariance(table: Table, space: Coordinates) -> np.ndarray:
    """Return the covariance about one regression, with divisor N - 1 and gaps at the mean."""
    residuals = np.nan_to_num(table.response - space.centre)
    design, n = space.design(table.predictors, len(residuals)), table.weights.sum()
    residuals -= design @ ((design.T * table.weights) @ residuals / n)
    covariance = (residuals.T * table.weights) @ residuals / max(n - 1, 1)
    return covariance if n > len(covariance) else np.diag(np.diag(covariance))  # never singular
