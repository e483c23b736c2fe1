"""The full `Selection` behind one of the choices that `batch.select_many` makes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mssr_stats.criteria import CRITERIA, criterion_name
from mssr_stats.formula import Design
from mssr_stats.mixture.candidates import score_table
from mssr_stats.mixture.data import ModelData
from mssr_stats.mixture.engine.fits import SPURIOUS
from mssr_stats.mixture.families import CLOSED_FORM, count_parameters, family_names
from mssr_stats.mixture.fitted import Mixture
from mssr_stats.mixture.options import Options
from mssr_stats.mixture.parts.coordinates import Coordinates
from mssr_stats.mixture.search.small_tables import distinct_rows, fit_candidates, settled
from mssr_stats.mixture.select import MixtureSelection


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
        first = {name: fits[name][0, ..., 0] for name in ("loglik", "entropy", "complexity")}
        mixture = Mixture(
            family,
            fits.parameters()[0],
            Coordinates(rows[0, 0], fits["spread"][0, :, 0].copy(), floor),
            float(mass.sum()),
            count_parameters(family, k, d),
            **{name: value.item() for name, value in first.items()},
            wins=fits["wins"][0, :, 0].copy(),
            floored=fits["floored"][0, :, 0] > 0,
            n_iter=int(fits["iterations"][0, 0, 0]),
            converged=bool(fits["converged"][0, 0, 0]),
        )
        if np.isnan(scores[0, 0]):
            reason = SPURIOUS.get(
                fits["spurious"][0, 0, 0], "too few rows for this many parameters"
            )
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
    data = ModelData.of(design, Options())
    return MixtureSelection(table, mixtures, data, Options(), criterion, title=title)
