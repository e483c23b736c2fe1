"""Find each candidate's best maximum: race the starts, then finish the leader."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from mssr_stats.mixture.engine.fits import IMPOSSIBLE, SPURIOUS, Fits, pack_pooled, unpack_pooled
from mssr_stats.mixture.engine.stack import Stack
from mssr_stats.mixture.families import count_parameters, rows_needed, scale_free, simplest
from mssr_stats.mixture.fitted import Mixture
from mssr_stats.mixture.mixing import fit_gates, gate_information
from mssr_stats.mixture.parts.complexity import block_complexity
from mssr_stats.mixture.parts.prior import pseudo_observations
from mssr_stats.mixture.search.moves import race_gates, rearrange
from mssr_stats.mixture.search.problem import Problem
from mssr_stats.runtime.lanes import LANES

_RACE_TOL, _RACE_ITER = 3e-4, 24
_FEW_COMPONENTS = 4  # starts are cheap up to here, so there are twice as many
_FINALISTS = 3  # finished in turn, while the leaders end as spurious maxima
_ROUNDS = 2  # of new starts, while a family has no usable one and there are rows to spare
_EXACT_SWEEPS = 200
_POLISH_GAIN, _POLISH_ITER = 2e-4, 8


def n_parameters(problem: Problem, family: str, n_components: int) -> int:
    """Return the family's count, plus the noise's weight and volume and the gate's slopes."""
    space = problem.coordinates
    noise = space.noise is not None
    count = count_parameters(family, n_components, len(space.centre), space.n_terms) + 2 * noise
    if problem.covariates is not None:
        count += (problem.covariates.shape[1] - 1) * (n_components + noise - 1)
    return count


def obstacle(problem: Problem, family: str, n_components: int) -> str | None:
    """Return why a candidate cannot be fitted at all, if it cannot."""
    space = problem.coordinates
    needed = rows_needed(family, n_components, len(space.centre), space.n_terms)
    if problem.n < (n_components if problem.options.prior else needed) - 1e-9:
        return "too few rows for this many parameters"
    if problem.n_seen < needed - 1e-9 and not problem.options.prior:
        return "a variable has too few values for this many parameters"
    if len(problem.weights) < n_components:
        return "fewer distinct rows than components"
    return None


def search(
    problem: Problem,
    n_components: int,
    families: Sequence[str],
    n_jobs: int | None = 1,
    tick: Callable[[], object] | None = None,
) -> list[Mixture | str]:
    """Return each family's best fit, or why it has none. No fit depends on the others.

    A spurious maximum is returned only when no start gives another; its `status` says so.
    """
    names = {family: simplest(family, n_components) for family in families}
    if problem.options.prior:  # whose form differs between families, even at K = 1
        names = {family: family for family in families}
    barred = {name: obstacle(problem, name, n_components) for name in names.values()}
    pending = [name for name, reason in barred.items() if reason is None]
    found: dict[str, Mixture] = {}
    doubled = n_components <= _FEW_COMPONENTS or problem.starts.regression is not None
    batches = -(-problem.options.n_init // LANES) * (1 + doubled)
    sound_rows = 2 * n_components * (len(problem.coordinates.centre) + problem.coordinates.n_terms)
    for attempt in range(_ROUNDS if problem.n >= 1.5 * sound_rows else 1):
        if pending and n_components == 1 and problem.coordinates.noise is None:
            fits = new_fits(problem, pending, 1)
            fits.start(problem.rows, pack_pooled([np.zeros(len(problem.weights))]))
            found = dict(zip(pending, _finish(problem, fits, pending, n_jobs, tick), strict=True))
            break
        if pending:
            numbers = range(attempt * batches, (attempt + 1) * batches)
            pending = _contest(problem, n_components, pending, numbers, found, n_jobs, tick)
    return [
        barred[name] or (found[name] if name == family else replace(found[name], family=family))
        for family, name in names.items()
    ]


def fit_from(
    problem: Problem, family: str, responsibilities: np.ndarray, n_jobs: int | None = 1
) -> Mixture:
    """Run EM from responsibilities (n, shares) for the rows of a problem that is not searched."""
    k = responsibilities.shape[1] - (problem.coordinates.noise is not None)
    fits = new_fits(problem, [family], k)
    offsets = np.full(responsibilities.shape, IMPOSSIBLE)
    np.log(responsibilities, out=offsets, where=responsibilities > 0)
    # New Gaussian components are all alike, but the noise's density differs from theirs.
    unstarted = unpack_pooled(fits.posterior(problem.rows), len(offsets))[:, :-1]
    offsets -= np.log(np.maximum(unstarted, 1e-300))
    fits.start(problem.rows, pack_pooled(list(offsets.T)), _EXACT_SWEEPS)
    return _finish(problem, fits, [family], n_jobs)[0]


def new_fits(problem: Problem, families: Sequence[str], n_components: int) -> Fits:
    """Return unstarted fits in a problem's coordinates, with its prior."""
    space = problem.coordinates
    fits = Fits(families, n_components, space.floor, space.spread, space.n_terms)
    if problem.options.icomp_scale == "raw":
        fits["spread"][...] = 1.0
    if problem.covariance is not None:
        arguments = (n_components, problem.covariance, space.n_terms)
        rows, counts = zip(*(pseudo_observations(f, *arguments) for f in families), strict=True)
        fits.set_prior(np.array(rows), np.array(counts))
    return fits


def _contest(
    problem: Problem,
    n_components: int,
    families: list[str],
    batches: range,
    found: dict[str, Mixture],
    n_jobs: int | None,
    tick: Callable[[], object] | None,
) -> list[str]:
    """Race batches of starts and finish the leaders; return the families still without a fit."""
    offsets = {
        free: [problem.starts.offsets(n_components, batch, free) for batch in batches]
        for free in {scale_free(family) for family in families}
    }
    race = new_fits(problem, [family for family in families for _ in batches], n_components)
    race.start(
        problem.sample, np.concatenate([o for f in families for o in offsets[scale_free(f)]])
    )
    limit = min(_RACE_ITER, problem.options.max_iter)
    race.run(problem.sample, max(_RACE_TOL, problem.options.tol), limit, tick=tick)
    race, gates = _heats(problem, race, families, batches[0])
    shape = (len(families), -1)
    spurious = race["spurious"].reshape(shape) > 0
    logliks = race["loglik"].reshape(shape)
    behind = np.round(np.fmax.reduce(logliks, axis=1, keepdims=True) - logliks, 4)
    ranking = np.lexsort((behind, spurious))
    pending = np.arange(len(families))
    for place in range(_FINALISTS):
        entry = ranking[pending, place]
        worth = ~spurious[pending, entry] | problem.sampled | (place == 0)
        tried, entry = pending[worth], entry[worth]
        if not len(tried):
            break
        fits = race.take(*np.divmod(tried * logliks.shape[1] + entry, LANES))
        for stage in problem.stages if gates is None else ():
            fits.restart()
            fits.run(stage, 10 * problem.options.tol, problem.options.max_iter // 2, tick=tick)
        names = [families[position] for position in tried]
        starts = None if gates is None else gates[tried, entry]
        finished = _finish(problem, fits, names, n_jobs, tick, starts)
        for name, mixture in zip(names, finished, strict=True):
            if name not in found or mixture.status == "ok":
                found[name] = mixture
        pending = np.array([at for at in pending if found[families[at]].status != "ok"], np.intp)
    return [families[position] for position in pending]


def _heats(
    problem: Problem, race: Fits, families: list[str], batch: int
) -> tuple[Fits, np.ndarray | None]:
    """Return the race after any further heats, and its gates (families, 8, terms, shares)."""
    k, rows = race.sizes[0], np.arange(len(race.values)).reshape(len(families), -1)
    new = [partial(new_fits, problem, [family], k) for family in families]
    for at in range(len(families) if problem.starts.regression else 0):
        rearrange(problem, race, rows[at], new[at], batch)
    if problem.covariates is None:
        return race, None
    heats = [race_gates(problem, race, *own, batch) for own in zip(rows, new, strict=True)]
    race = race.take(rows[:, 0])
    race.values[...] = [heat.values[0] for heat, _ in heats]
    return race, np.array([gates for _, gates in heats])


def _finish(
    problem: Problem,
    fits: Fits,
    families: Sequence[str],
    n_jobs: int | None,
    tick: Callable[[], object] | None = None,
    gates: np.ndarray | None = None,
) -> list[Mixture]:
    """Run pooled fits to convergence on the whole table, from their `gates` if they have any."""
    options = problem.options
    fits.restart()
    if problem.covariates is None:
        # One Gaussian is otherwise exact, so with gaps it is also taken to several more digits.
        single = fits.sizes[0] == 1 and problem.coordinates.noise is None
        tol = options.tol * (1e-5 if single and problem.rows.incomplete else 1)
        fits.run(problem.rows, tol, options.max_iter, n_jobs=n_jobs, tick=tick)
        if tol * problem.n > 10 * _POLISH_GAIN:
            _polish(problem, fits, n_jobs)
        return _mixtures(problem, fits, families)
    mixtures, stack = [], Stack(problem.rows, problem.weights[None])
    for row, family in enumerate(families):
        own = fits.take(np.array([row]))
        start = None if gates is None else gates[row]
        gate = fit_gates(own, stack, problem.covariates, start, options.tol, options.max_iter)[0]
        mixtures += _mixtures(problem, own, [family], gate)
    return mixtures


def _polish(problem: Problem, fits: Fits, n_jobs: int | None) -> None:
    """Take converged fits a few iterations further.

    A tolerance for each row leaves a long table's fit short of its maximum. A well-determined
    one closes that gap quickly, and an overfitted one is not worth following.
    """
    iterations, converged = fits["iterations"].copy(), fits["converged"].copy()
    spent = _POLISH_ITER - converged * np.minimum(
        problem.options.max_iter - iterations, _POLISH_ITER
    )
    fits["iterations"][...] = spent
    fits.run(problem.rows, _POLISH_GAIN / problem.n, _POLISH_ITER, n_jobs=n_jobs)
    fits["iterations"][...] += iterations - spent
    fits["converged"][...] = converged


def _mixtures(
    problem: Problem, fits: Fits, families: Sequence[str], gate: np.ndarray | None = None
) -> list[Mixture]:
    space, k = problem.coordinates, fits.sizes[0]
    plain = space.basis is None and space.noise is None and gate is None
    names = ("loglik", "entropy", "complexity", "iterations", "converged", "spurious")
    statistics = np.hstack([fits[name][..., 0] for name in names]).tolist()
    wins, floored = fits["wins"][..., 0].copy(), fits["floored"][..., 0] > 0
    mixtures = []
    for row, (family, parameters) in enumerate(zip(families, fits.parameters(), strict=True)):
        loglik, entropy, complexity, n_iter, converged, spurious = statistics[row]
        status = SPURIOUS.get(int(spurious), "ok") if np.isfinite(loglik) else "the fit overflowed"
        mixture = Mixture(
            *(family, parameters, space, problem.n, n_parameters(problem, family, k)),
            *(loglik, entropy, complexity, wins[row], floored[row]),
            *(int(n_iter), bool(converged), status, gate),
        )
        if not plain or problem.rows.incomplete:
            grams = fits["moments"][row, :, : space.n_terms, : space.n_terms, 0]
            value = np.nan
            if status == "ok":
                variances = _weight_variances(problem, mixture)
                spread = fits["spread"][row, :, 0]
                value = block_complexity(family, parameters, grams, spread, variances)
            mixture = replace(mixture, complexity=value)
        mixtures.append(mixture)
    return mixtures


def _weight_variances(problem: Problem, mixture: Mixture) -> np.ndarray:
    """Return the eigenvalues of the inverse information on the free mixing parameters."""
    if mixture.gate is None or problem.covariates is None:
        shares = mixture.shares
        variances = np.linalg.eigvalsh(np.diag(shares) - np.outer(shares, shares))[1:] / problem.n
        return np.maximum(variances, 1 / problem.n**2 / len(shares))
    information = gate_information(problem.covariates, problem.weights, mixture.gate)
    return 1 / np.maximum(np.linalg.eigvalsh(information)[len(mixture.gate) :], 1e-8 * problem.n)
