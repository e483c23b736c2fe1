"""Which terms are margins of which, and the design with its variables centred first.

ICOMP charges for collinear columns. `x` and `I(x^2)`, or `a` and `a:b`, are nearly collinear
merely because of where the variables' zero lies, so ICOMP is measured on a design whose variables
were centred before they were multiplied. Both matters follow from each term's *monomial*: the
power of each variable in it.
"""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mssr_stats.formula.columns import Floats
from mssr_stats.formula.terms import Predictors
from mssr_stats.formula.variables import Variable

_FACTOR = "factor "  # begins a factor's key in a monomial


@dataclass(frozen=True)
class CentredTerms:
    """A regression's T terms, on its q columns.

    Attributes:
        matrix: Shape (n, q). With any term's margins, it spans what the plain columns span.
        owners: The term of each column, or -1 for the intercept.
        margins: Shape (T, T); entry (t, u) says that u is a margin of t, as `a` is of `a:b`
            and of `I(a^2)`.
    """

    matrix: Floats
    owners: np.ndarray
    margins: np.ndarray

    @classmethod
    def of(
        cls, predictors: Predictors, frame: pd.DataFrame, weights: Floats | None = None
    ) -> "CentredTerms":
        """Expand the terms on complete rows. A term that lacks a margin is not centred."""
        plain = predictors.values(frame)
        centred, powers = dict(plain), {}
        for alias, variable in predictors.variables.items():
            if variable.is_factor:
                powers[alias] = Counter([_FACTOR + alias])
            else:
                powers[alias], centred[alias] = _centred(variable, plain[alias], frame, weights)
        terms = [term.split(":") for term in predictors.terms]
        monomials = [sum((powers[alias] for alias in term), Counter[str]()) for term in terms]
        margins = np.zeros((len(terms), len(terms)), bool)
        for t, own in enumerate(monomials):
            if own.total() > 1:
                margins[t] = [other < own for other in monomials]
        matrix, owners, _ = predictors.expand(centred, len(frame))
        known = {frozenset(own.items()) for own in [*monomials, *[Counter[str]()] * (-1 in owners)]}
        lacking = np.isin(owners, [t for t, m in enumerate(monomials) if not _complete(m, known)])
        if lacking.any():
            matrix[:, lacking] = predictors.expand(plain, len(frame))[0][:, lacking]
        return cls(matrix, owners, margins)

    def from_plain(self, plain: Floats) -> Floats | None:
        """Return T such that `plain[:, 1:] @ T` is `matrix[:, 1:]`, but for a constant.

        None stands for the identity, where no term has a margin or there is no intercept.
        """
        if not self.margins.any() or self.owners[0] >= 0:
            return None
        old, new = (
            columns[:, 1:] - columns[:, 1:].mean(axis=0) for columns in (plain, self.matrix)
        )
        axes, triangle = np.linalg.qr(old)
        return np.linalg.solve(triangle, axes.T @ new)

    def standardised(self, weights: Floats | None = None) -> Floats:
        """Return `matrix` with columns of variance 1 (divisor N), about 0 given an intercept."""
        slopes = self.owners >= 0
        middle = np.average(self.matrix, axis=0, weights=weights) * (slopes & ~slopes.all())
        spread = np.sqrt(np.average((self.matrix - middle) ** 2, axis=0, weights=weights))
        # A constant column stays at zero, however its mean was rounded.
        varies = spread > 1e-12 * np.abs(middle)
        return (self.matrix - middle) / np.where(varies, spread, np.inf)


def _centred(
    variable: Variable, values: Floats, frame: pd.DataFrame, weights: Floats | None
) -> tuple[Counter[str], Floats]:
    """Return a numeric variable's monomial, and its values from centred variables."""

    def about_mean(values: Floats) -> Floats:
        return values - np.average(values, axis=0, weights=weights)

    if (expression := variable.expression) is None:
        return Counter([repr(variable.columns[0])]), about_mean(values)
    if values.ndim > 1:  # the powers of poly() enter together
        if any(learnt.get("raw") for learnt in expression.learnt):
            values = about_mean(values[:, :1]) ** np.arange(1, values.shape[1] + 1)
        return Counter([variable.name]), about_mean(values)
    monomial, product = Counter[str](), np.ones(len(frame))
    for key, base, power in expression.powers(frame):
        monomial[key] += power
        product *= about_mean(base) ** power
    return monomial, product


def _complete(monomial: Counter[str], known: set[frozenset[Any]]) -> bool:
    """Tell whether all that a shift of the term's numeric variables would add is in the model."""
    lower = [monomial - Counter([key]) for key in monomial if not key.startswith(_FACTOR)]
    return all(frozenset(other.items()) in known and _complete(other, known) for other in lower)
