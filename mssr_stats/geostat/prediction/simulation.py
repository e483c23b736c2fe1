"""Conditional simulation: an unconditional field, corrected by Kriging its values at the data."""

from dataclasses import replace

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from mssr_stats.geostat.covariance import Covariance
from mssr_stats.geostat.data.sites import Sites
from mssr_stats.geostat.data.space import in_metric
from mssr_stats.geostat.prediction.solver import KrigingSolver
from mssr_stats.geostat.prediction.vecchia import conditionals
from mssr_stats.runtime import progress, require_memory
from mssr_stats.runtime.blas import single_blas

EXACT_POINTS = 4000
_GIVEN = 128  # more than a likelihood needs: seams between blocks would show in a map
_JITTER = 1e-8


@single_blas()
def conditional_draws(
    solver: KrigingSolver,
    points: np.ndarray,
    drift: np.ndarray,
    n_draws: int,
    nugget: bool,
    allowance: float,
    rng: np.random.Generator,
    n_jobs: int,
) -> np.ndarray:
    """Return joint draws, (m, n_draws), with `allowance` times the Kriging variance."""
    sites, covariance = solver.sites, solver.covariance
    n = len(sites)
    require_memory(
        64 * (n + len(points)) * n_draws,
        f"{n_draws:,} draws at {len(points):,} targets",
        "Ask for fewer draws at a time.",
    )
    everywhere = Sites.of(np.vstack([sites.points, points]))
    at_data, at_targets = everywhere.of_row[:n], everywhere.of_row[n:]
    shared = np.zeros((len(everywhere), 1))
    if covariance.shared_nugget:
        is_last = (np.arange(len(covariance.sills)) == len(covariance.sills) - 1)[:, None, None]
        white = replace(covariance, sills=covariance.sills * is_last)
        shared = _draw(white, everywhere.points, n_draws, rng)
        covariance = replace(covariance, sills=covariance.sills * ~is_last)
    field = _draw(covariance, everywhere.points, n_draws, rng)
    nuggets = covariance.nuggets[everywhere.variable]
    noise = np.sqrt(nuggets)[:, None] * rng.standard_normal(field.shape)
    site_noise = noise[at_data] / np.sqrt(sites.counts)[:, None]
    observed = field[at_data] + shared[at_data] + site_noise
    if solver.site_errors.any():
        observed += np.sqrt(solver.site_errors)[:, None] * rng.standard_normal(observed.shape)
    if nugget:
        # A new observation at a site scatters about that site's mean.
        scatter = rng.standard_normal(observed.shape)
        scatter *= np.sqrt(nuggets[at_data] * (1 - 1 / sites.counts))[:, None]
        noise[at_data] = site_noise + scatter
        field += noise + shared
    spread = np.sqrt(allowance)
    columns = np.column_stack([solver.columns[:, :1] - spread * observed, solver.columns[:, 1:]])
    sums = solver.interpolate(columns, points[:, None], drift, nugget, n_jobs)[0]
    kriged, missing = sums[:, :n_draws], solver.trend.standardize(drift) - sums[:, n_draws:]
    trend = solver.trend_draws(missing, spread * rng.standard_normal((drift.shape[1], n_draws)))
    scales = covariance.scales[everywhere.variable[at_targets], None]
    return (spread * field[at_targets] + kriged + trend) * scales


def _draw(
    covariance: Covariance, points: np.ndarray, n_draws: int, rng: np.random.Generator
) -> np.ndarray:
    """Draw the field without its nugget, block by block, each given its earlier neighbours."""
    stretched, field = covariance.place(points), np.empty((len(points), n_draws))
    blocks = conditionals(in_metric(points, covariance.metric), rng, EXACT_POINTS, n_given=_GIVEN)
    for block in progress(blocks, "Simulating"):
        given, own = np.split(block.members, [block.n_given])
        matrix = covariance.among(stretched[block.members], _JITTER)
        root, k = cholesky(matrix.T, overwrite_a=True, check_finite=False).T, len(given)
        white = rng.standard_normal((len(own), n_draws))
        if k:  # the noise that would have drawn the neighbours' values
            earlier = solve_triangular(root[:k, :k], field[given], lower=True, check_finite=False)
            white = np.vstack([earlier, white])
        field[own] = root[k:] @ white
    return field
