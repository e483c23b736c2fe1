"""Rows that lie too far from every group to belong to one."""

from dataclasses import replace

import numpy as np
from scipy.special import fdtri

from mssr_stats.mixture.fitted import Mixture
from mssr_stats.mixture.parts.power import Power
from mssr_stats.mixture.table import Samples, Table

_DOFS = np.geomspace(4, 30, 12)  # the tails that the bulk of a group's rows may have
_CHANCE = 0.5  # the number of rows that such a group has beyond the limit
_STRETCH = 1.5  # times the tangent, which leaves the bulk of the rows where they are
_ROWS = 2**15  # at a time


def without_strays(mixture: Mixture, real: np.ndarray) -> Mixture:
    """Return the mixture of the components that are marked as real."""
    return replace(
        mixture,
        estimates=tuple({name: a[real] for name, a in own.items()} for own in mixture.estimates),
        shares=mixture.shares[real] / mixture.shares[real].sum(),
    )


def remoteness(mixture: Mixture, table: Table, components: np.ndarray) -> np.ndarray:
    """Return each row's squared Mahalanobis distance from its component, for each value it has."""
    outer, own = mixture.gaussian, {name: a[None] for name, a in mixture.estimates[0].items()}
    part, found = outer.inner if isinstance(outer, Power) else outer, np.zeros(len(components))
    for start in range(0, len(found) if len(part.columns) else 0, _ROWS):
        span = slice(start, start + _ROWS)
        rows, which = table.take(span), components[span]
        values, logs = _unstretched(mixture, rows.response, which), []
        for points in (values, mixture.means[which] + 0 * values):  # the centre, with the same gaps
            response = rows.response.copy()
            response[:, part.columns] = points
            data = part.prepare(Samples.of(rows, response[None]))
            logs.append(part.log_density(data, own)[0, which, np.arange(len(which))])
        fall, seen, dof = 2 * (logs[1] - logs[0]), (~np.isnan(values)).sum(axis=1), mixture.dof
        squares = fall if np.isinf(dof) else dof * np.expm1(np.minimum(fall / (dof + seen), 500))
        found[span] = squares / np.maximum(seen, 1)
    return found


def _unstretched(mixture: Mixture, response: np.ndarray, components: np.ndarray) -> np.ndarray:
    """Return the values on their components' scale, but no further out than its tangent puts them.

    A power stretches the short tail of a skewed variable, whose ordinary values would look remote.
    """
    values, part, own = mixture.latent(response), mixture.gaussian, mixture.estimates[0]
    if not isinstance(part, Power):
        return values
    centres = part.observed(own, mixture.means)
    slopes = np.exp((own["power"] - 1) * part.transform.logs(centres)[0])
    reach = _STRETCH * np.abs(response[:, part.columns] - centres[components]) * slopes[components]
    return np.clip(values, mixture.means[components] - reach, mixture.means[components] + reach)


def limits(remote: np.ndarray, n_variables: int) -> np.ndarray:
    """Return the most remoteness that a row with 0, 1, ... values may have, from the fit's rows'.

    The groups are taken for t distributions with the median and the 90th percentile of those rows,
    which a few outliers do not move. So heavy tails are no outliers, and outliers no heavy tails.
    """
    seen = np.maximum(np.arange(n_variables + 1), 1)
    middle, high = np.quantile(remote[remote > 0], [0.5, 0.9]) if remote.any() else (1.0, 1.0)
    middles, highs = fdtri(seen[-1], _DOFS, np.array([[0.5], [0.9]]))
    at = np.abs(highs / middles - high / middle).argmin()
    return max(middle / middles[at], 1.0) * fdtri(
        seen, _DOFS[at], 1 - _CHANCE / max(len(remote), 100)
    )
