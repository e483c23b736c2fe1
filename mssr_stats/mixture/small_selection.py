"""The full `Selection` behind one of the choices that `select_many` makes."""

from collections.abc import Sequence
from dataclasses import fields, replace

import numpy as np

from mssr_stats.criteria import CRITERIA, criterion_name
from mssr_stats.formula import Design
from mssr_stats.mixture.candidates import score_table
from mssr_stats.mixture.data import ModelData
from mssr_stats.mixture.engine.fits import SPURIOUS
from mssr_stats.mixture.families import CLOSED_FORM, count_parameters, family_names
from mssr_stats.mixture.fitted import Mixture, gaussian_mixture
from mssr_stats.mixture.options import Options
from mssr_stats.mixture.parts.coordinates import Coordinates
from mssr_stats.mixture.parts.covariances import Parameters
from mssr_stats.mixture.search.small_tables import distinct_rows, fit_candidates, settled
from mssr_stats.mixture.select import MixtureSelection

_FIELDS = (
    *("loglik", "entropy", "complexity", "iterations", "converged", "spurious"),
    *("wins", "floored", "spread"),
)


def select_one(
    samples: np.ndarray,
    weights: np.ndarray | None,
    floor: np.ndarray,
    families: Sequence[str] = CLOSED_FORM,
    max_components: int = 3,
    criterion: str = "ICOMP_PEU",
    *,
    names: Sequence[str] | None = None,
    title: str | None = None,
) -> MixtureSelection:
    """Return the selection for one sample (T, d), whose variables have `names`.

    The other arguments are those of `select_many`, whose choice is this one's winner.
    """
    values, mass, (count,) = distinct_rows(
        samples[None], None if weights is None else weights[None]
    )
    d, floor = values.shape[2], np.asarray(floor, float)
    families = family_names(families, d)
    rows, mass = values[:, : max(count, 1)], mass[:, : max(count, 1)]
    found: dict[tuple[str, int], Mixture | str] = {}
    candidates = list(fit_candidates(rows, mass, floor, families, range(1, max_components + 1)))
    criterion = criterion_name(criterion)
    column = CRITERIA.index(criterion)
    bar = -np.inf  # a larger model under it would win, had the shortcut not skipped it
    if settled(candidates, mass.sum(axis=1), criterion)[0]:
        bar = np.fmin.reduce([c.criteria[column, 0] for c in candidates if c.n_components < 3])
    for family, k, fits, scores in candidates:
        first = {name: fits.read(name)[0] for name in _FIELDS}
        mixture = gaussian_mixture(
            family,
            Parameters(*(fits.read(field.name)[0] for field in fields(Parameters))),
            Coordinates(rows[0, 0], first["spread"], floor),
            first["floored"] > 0,
            n=float(mass.sum()),
            n_params=count_parameters(family, k, d),
            **{name: first[name].item() for name in ("loglik", "entropy", "complexity")},
            wins=first["wins"],
            n_iter=int(first["iterations"].item()),
            converged=bool(first["converged"].item()),
        )
        if np.isnan(scores[0, 0]):
            reason = SPURIOUS.get(first["spurious"].item(), "too few rows for this many parameters")
            mixture = replace(mixture, status=reason)
        elif scores[column, 0] < bar:
            lead = bar - scores[column, 0]
            mixture = replace(mixture, status=f"skipped by the shortcut; would lead by {lead:.1f}")
        found[family, k] = mixture
    keys = [(family, k) for family in families for k in range(1, max_components + 1)]
    mixtures = [found[key] for key in keys]
    table = score_table(keys, [count_parameters(*key, d) for key in keys], mixtures)
    names = names or [f"x{j + 1}" for j in range(d)]
    design = Design.from_array(np.asarray(samples, float), names, weights, np.sqrt(2 * floor))
    data = ModelData.of(design, Options(), checked=False)
    return MixtureSelection(table, mixtures, data, Options(), criterion, title=title)
