"""Standard errors and intervals of a fitted mixture, by bootstrap or by observed information."""

from typing import Any

import numpy as np

from mssr_stats.arguments import check_choice, check_level, seed_of
from mssr_stats.mixture.data import ModelData
from mssr_stats.mixture.fitted import Mixture
from mssr_stats.mixture.inference.bootstrap import METHODS, UNINFORMED, draw
from mssr_stats.mixture.inference.estimates import own_values
from mssr_stats.mixture.inference.information import Curvature
from mssr_stats.mixture.inference.intervals import Bootstrap, Inference, Information
from mssr_stats.mixture.inference.replicates import Replicator, check_replicates
from mssr_stats.mixture.options import Options
from mssr_stats.mixture.table import Samples
from mssr_stats.mixture.views import summaries
from mssr_stats.runtime import TooLargeError

_SHORT = 0.05  # of log-likelihood: about a third of a standard error from the maximum
_PEAK_TOL = 1e-10  # a row
_SEPARATED = 20.0  # log odds for one standard deviation of a covariate
_FLAT = 1e-9  # information below this, for each row, is none


def bootstrap(
    mixture: Mixture,
    data: ModelData,
    options: Options,
    n_replicates: int = 999,
    method: str = "nonparametric",
    level: float = 0.95,
    random_state: Any = 0,
    n_jobs: int | None = -1,
) -> Bootstrap:
    """Return a fit's bootstrap. `MixtureModel.bootstrap` describes the arguments."""
    check_choice("method", method, METHODS)
    count, level, seed = check_replicates(n_replicates), check_level(level), seed_of(random_state)
    fit, notes = _at_maximum(mixture, data, options)
    draws, failures, cut_off = draw(fit, method, count, seed, n_jobs)
    causes = "; ".join(f"in {times:,} {cause}" for cause, times in failures.most_common())
    if len(draws) < count:
        remedy = "merge rare levels" if UNINFORMED in failures else "fit fewer components"
        other = "" if method == "weighted" else 'Use method="weighted", which keeps every row, or '
        raise ValueError(
            f"Only {len(draws):,} of {len(draws) + failures.total():,} replicates gave a sound "
            f"fit: {causes}. {other + remedy if other else remedy.capitalize()}."
        )
    if failures:
        notes.append(f"Replicates that failed were replaced: {causes}.")
    if failures.total() > count / 20:
        notes.append("With so many failures, the errors of small components are too small.")
    if cut_off:
        notes.append(f"In {cut_off:,} replicates EM had not converged: the components overlap.")
    call = f"fit.bootstrap({count}, {method!r}, level={level}, random_state={seed})"
    about = (mixture, fit.mixture, data, method, level, notes, call)
    return Bootstrap(*about, draws=draws, n_failed=failures.total())


def information(
    mixture: Mixture, data: ModelData, options: Options, level: float = 0.95, robust: bool = False
) -> Information:
    """Return a fit's errors by observed information, as in `MixtureModel.information`."""
    level = check_level(level)
    check_choice("robust", robust, (False, True))
    fit, notes = _at_maximum(mixture, data, options)
    sandwich = bool(robust) or (fit.survey and np.ptp(fit.table.weights) > 0)
    curvature = Curvature(fit, sandwich)
    sizes, axes = np.linalg.eigh(curvature.information)
    peaked = sizes > _FLAT * mixture.n
    changes = curvature.changes(axes.T)
    root = changes[peaked] / np.sqrt(sizes[peaked, None])
    if sandwich:
        scaled = axes[:, peaked] / np.sqrt(sizes[peaked])
        ratios, turns = np.linalg.eigh(scaled.T @ curvature.scatter @ scaled)
        root = (turns * np.sqrt(np.maximum(ratios, 0))).T @ root
    if mixture.gate is not None:  # the mean weights also vary with the sample of covariates
        shares, spread = len(mixture.shares), np.linalg.eigh(curvature.share_covariance)
        extra = np.zeros((shares, root.shape[1]))
        extra[:, :shares] = (spread[1] * np.sqrt(np.maximum(spread[0], 0))).T
        root = np.vstack([root, extra])
    unknown = np.linalg.norm(changes[~peaked], axis=0) > 1e-3 * np.linalg.norm(changes, axis=0)
    if unknown.any():
        notes.append(
            f"{unknown.sum():,} estimates have no error: the likelihood has no peak along them. "
            "The data do not settle them, as when a component has no rows of a factor's level."
        )
    held, reasons = curvature.held()
    notes += reasons
    if fit.mixture.gate is not None and np.ptp(fit.mixture.gate, axis=1).max() > _SEPARATED:
        notes.append(
            "The covariates all but decide the component, so the log odds and their errors are "
            "huge and their z tests mean little. Compare criteria with and without the covariates."
        )
    root[:, unknown | held] = np.nan
    call = f"fit.information(level={level}, robust={bool(robust)})"
    method = "sandwich" if sandwich else "information"
    return Information(mixture, fit.mixture, data, method, level, notes, call, root)


def resolve(
    inference: Any, mixture: Mixture, data: ModelData, options: Options, n_jobs: int | None = -1
) -> Inference | None:
    """Return the errors that the `inference` argument of a summary asks for.

    For None, a regression or a mixture with covariates in its weights gets the information's,
    unless it is too large or unsound.
    """
    if isinstance(inference, Inference):
        if not np.array_equal(inference.source, own_values(mixture)):
            raise ValueError("These errors belong to another fit. Compute them from this one.")
        return inference
    if inference is None:
        if (data.table.predictors is None and data.mixing is None) or mixture.status != "ok":
            return None
        try:
            return information(mixture, data, options)
        except TooLargeError:
            return None
    if inference is False:
        return None
    inference = "information" if inference is True else inference
    check_choice("inference", inference, ("information", "sandwich", "bootstrap", *METHODS))
    if inference in ("information", "sandwich"):
        return information(mixture, data, options, robust=inference == "sandwich")
    method = METHODS[0] if inference == "bootstrap" else inference
    return bootstrap(
        mixture, data, options, method=method, random_state=options.seed, n_jobs=n_jobs
    )


def summary_blocks(
    mixture: Mixture,
    data: ModelData,
    options: Options,
    inference: Any = None,
    n_jobs: int | None = -1,
) -> list[Any]:
    """Return the body of a model's summary, with the errors that `inference` asks for."""
    errors = resolve(inference, mixture, data, options, n_jobs)
    return [
        *summaries.blocks(mixture, data, None if errors is None else errors.blocks()),
        options.describe(),
    ]


def _at_maximum(
    mixture: Mixture, data: ModelData, options: Options
) -> tuple[Replicator, list[str]]:
    """Return the fit, or the maximum near it if EM stopped too far short, with a note of that."""
    if mixture.status != "ok":
        raise ValueError(
            f"This fit has no standard errors ({mixture.status}). "
            "Use fewer components, a simpler family or prior=True."
        )
    fit = Replicator.of(mixture, data, options)
    peak = fit.with_fit(fit.refit(Samples.of(fit.table), _PEAK_TOL * len(fit.table.weights)))
    if (gain := peak.mixture.loglik - mixture.loglik) < _SHORT:
        return fit, []
    return peak, [
        f"EM had stopped {gain:.2f} below the maximum of the log-likelihood, so these estimates "
        "were carried on to it. A smaller `tol` takes the fit itself there."
    ]
