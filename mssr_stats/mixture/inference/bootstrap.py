"""Bootstrap draws of a mixture's parameters, with the labels aligned to the fit's."""

from collections import Counter
from functools import partial

import numpy as np

from mssr_stats.mixture.fitted import Mixture
from mssr_stats.mixture.inference.estimates import own_values, values
from mssr_stats.mixture.inference.replicates import Replicator
from mssr_stats.mixture.parts.covariances import factors_of
from mssr_stats.mixture.search.em import Fits
from mssr_stats.mixture.search.fused import FUSED
from mssr_stats.mixture.table import Samples
from mssr_stats.runtime import job_map, require_memory

METHODS = ("nonparametric", "parametric", "weighted")

SPURIOUS = "a component became empty, tiny or flat"
UNINFORMED = "a component had no rows for one of its terms"

_ROUNDS = 4  # of replacing the replicates that failed
_INFORMED = 1e-9  # of a component's rows: less leaves a coefficient where it started


def draw(
    fit: Replicator, method: str, count: int, seed: int, n_jobs: int | None
) -> tuple[np.ndarray, Counter[str], int]:
    """Return up to `count` draws of the estimates, the failures by cause, and how many are cut off.

    A replicate that fails is replaced by a new one. One that is cut off has not converged.
    """
    width = len(own_values(fit.mixture))
    what = f"A bootstrap of {width:,} estimates in {count:,} replicates"
    require_memory(32 * width * count, what, "Use fewer replicates, or a simpler family.")
    fit = fit.one_by_one() if method == "parametric" else fit
    grams = _grams(fit.refit(Samples.of(fit.table), np.inf))[0]
    draws, failures, cut_off = np.empty((0, width)), Counter[str](), 0
    for attempt in range(_ROUNDS):
        success = max(len(draws) / (len(draws) + failures.total()), 0.3) if attempt else 1.0
        size = int((count - len(draws)) / success * 1.2) + 8 if attempt else count
        jobs = [((seed, attempt, at), part) for at, part in enumerate(fit.batches(size))]
        results = job_map(partial(_job, fit, method, grams), jobs, n_jobs, "Bootstrap")
        found, causes, converged = map(np.concatenate, zip(*results, strict=True))
        kept = np.flatnonzero(causes == "")[: count - len(draws)]
        draws = np.vstack([draws, found[kept]])
        needed = causes[: kept[-1] + 1] if len(draws) == count else causes
        failures.update(needed[needed != ""].tolist())
        cut_off += int(np.count_nonzero(~converged[kept]))
        if len(draws) == count:
            break
    return draws, failures, cut_off


def _job(
    fit: Replicator, method: str, grams: np.ndarray, job: tuple[tuple[int, ...], int]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return a batch's estimates, why each replicate failed (or ""), and which converged."""
    seed, count = job
    sample = dict(zip(METHODS, (fit.resampled, fit.simulated, fit.jittered), strict=True))[method]
    fits = fit.refit(sample(count, np.random.default_rng(seed)), loosened=True)
    uninformed = _rank(_grams(fits)) < _rank(grams)
    causes = np.where(fits.sound, np.where(uninformed, UNINFORMED, ""), SPURIOUS)
    order = np.tile(np.arange(fits.n_components), (count, 1))
    if (good := causes == "").any():
        order[good] = _aligned(fit, grams, fits.take(good))
    with np.errstate(invalid="ignore"):
        return values(fits.reordered(order)), causes, fits.converged > 0


def _aligned(fit: Replicator, grams: np.ndarray, fits: Fits) -> np.ndarray:
    """Return which component of each fit stands for each of the original's, shape (B, K).

    Gaussian components are matched by their parameters, and others by the rows that they share.
    """
    mixture, k, own = fit.mixture, fits.n_components, fits.estimates[0]
    if len(fits.parts) == 1 and type(fits.parts[0]) in FUSED:
        factors = factors_of(own)
        covariances = factors @ factors.swapaxes(2, 3)
        return matching(mixture, grams, fits.shares, own["coefficients"], covariances)
    owned = mixture.posterior(fit.table)[0].T[:k] * fit.table.weights
    return _assignment(-owned @ fits.posterior(Samples.of(fit.table))[0][:, :k].swapaxes(1, 2))


def matching(
    mixture: Mixture,
    grams: np.ndarray,
    shares: np.ndarray,
    coefficients: np.ndarray,
    covariances: np.ndarray,
) -> np.ndarray:
    """Return which component of each of B fits stands for each of the mixture's, shape (B, K).

    The match maximises the expected log-likelihood of rows drawn, with their labels, from the
    mixture. `grams` (K, q, q) are the means of x x' over each component's own rows.
    """
    own, k, spread = mixture.parameters, mixture.n_components, mixture.coordinates.spread
    scale = np.outer(spread, spread)
    precisions = np.linalg.inv(covariances / scale)
    constant = -np.linalg.slogdet(precisions)[1] - 2 * np.log(shares[:, :k])
    costs = np.empty((len(shares), k, k))
    for c, covariance in enumerate(own.covariances / scale):
        gaps = (coefficients - own.coefficients[c]) / spread
        distance = np.einsum("bkaj,bkaj->bk", grams[c] @ gaps, gaps @ precisions)
        width = np.einsum("bkij,ij->bk", precisions, covariance)
        costs[:, c] = own.weights[c] * (distance + width + constant)
    return _assignment(costs)


def _assignment(costs: np.ndarray) -> np.ndarray:
    """Return the permutation of least total cost for each matrix of `costs` (B, K, K)."""
    order = costs.argmin(axis=2)
    for b in np.flatnonzero((np.sort(order) != np.arange(order.shape[1])).any(axis=1)):
        from scipy.optimize import linear_sum_assignment

        order[b] = linear_sum_assignment(costs[b])[1]
    return order


def _grams(fits: Fits) -> np.ndarray:
    """Return the mean of x x' over each component's rows, for a regression's design x."""
    constant = np.ones((len(fits), fits.n_components, 1, 1))
    upper = np.triu(np.nan_to_num(fits.estimates[0].get("grams", constant)))
    return (upper + np.triu(upper, 1).swapaxes(2, 3)) / np.maximum(upper[..., :1, :1], 1e-300)


def _rank(grams: np.ndarray) -> np.ndarray:
    return (np.linalg.eigvalsh(grams) > _INFORMED).sum(axis=(-2, -1))
