"""The directions along which a mixture's components differ most (Scrucca's MclustDR)."""

from typing import Any

import numpy as np
import pandas as pd

from mssr_stats.formula.in_memory import as_frame
from mssr_stats.mixture.data import ModelData
from mssr_stats.mixture.fitted import Mixture
from mssr_stats.mixture.views.groups import Groups
from mssr_stats.mixture.views.outlines import Outlines
from mssr_stats.report import Picture, Result, Summary, Table, new_axes, plain

_NEGLIGIBLE = 1.5e-8  # an eigenvalue, on a scale on which the data's variance is 1
_MAX_SHOWN = 6


class Projection(Result):
    """A few linear combinations of the variables that show the components apart.

    With the data's covariance T as the metric, they are the leading eigenvectors of

        2 a B T^-1 B + 2 (1 - a) sum_k w_k (S_k - S) T^-1 (S_k - S)

    B is the covariance of the components' means, S the mean of their covariances S_k, and a is
    `means_weight`. Noise is left out, and a missing value is replaced by its expectation. Under a
    power transform, the directions combine the transformed variables.

    Attributes:
        table: A row for each direction: its eigenvalue, and the share and running share of all.
        basis: The coefficients of the centred variables. Each direction has variance 1.
        correlations: Those of the variables with each direction, which do not depend on units.
    """

    def __init__(
        self, mixture: Mixture, data: ModelData, means_weight: float, groups: Groups | None = None
    ) -> None:
        if not (isinstance(means_weight, int | float | np.number) and 0 <= means_weight <= 1):
            raise ValueError(f"means_weight is {means_weight!r}. Give a number from 0 to 1.")
        if data.table.predictors is not None:
            raise ValueError("A mixture of regressions has no projection. Use plot().")
        if not len(mixture.gaussian.columns):
            raise ValueError("A projection combines Gaussian columns, and the model has none.")
        self._mixture, self._data = mixture, data
        self._groups = groups or Groups.of(mixture, data.table)
        spread, k = mixture.coordinates.spread, mixture.n_components
        self._centre, total = _moments(mixture, data)
        variances, axes = np.linalg.eigh(total / np.outer(spread, spread))
        kept = variances > 1e-12 * variances[-1]
        whitener = axes[:, kept] / np.sqrt(variances[kept]) / spread[:, None]
        shares = mixture.shares[:k] / mixture.shares[:k].sum()
        means = (mixture.means - shares @ mixture.means) @ whitener
        between = (means.T * shares) @ means
        within = whitener.T @ mixture.parameters.covariances @ whitener
        within -= np.tensordot(shares, within, 1)
        kernel = means_weight * between @ between
        kernel += (1 - means_weight) * np.tensordot(shares, within @ within, 1)
        values, vectors = np.linalg.eigh(2 * kernel)
        leading = np.flatnonzero(values > _NEGLIGIBLE * min(values[-1], 1))[::-1]
        if not len(leading):
            raise ValueError(
                "No direction separates these components. A projection needs at least two, which "
                "differ in their means or, with a means_weight under 1, in their covariances."
            )
        values, basis = values[leading], whitener @ vectors[:, leading]
        correlations = total @ basis / np.sqrt(np.maximum(np.diag(total), 1e-300))[:, None]
        signs = np.sign(correlations[np.abs(correlations).argmax(axis=0), np.arange(len(values))])
        names = pd.Index([f"direction {j + 1}" for j in range(len(values))])
        variables = pd.Index(mixture.gaussian.own(data.design.response_names), name="variable")
        self.basis = pd.DataFrame(basis * signs, variables, names)
        self.correlations = pd.DataFrame(correlations * signs, variables, names)
        share = values / values.sum()
        columns = {"eigenvalue": values, "share": share, "cumulative": share.cumsum()}
        self.table = pd.DataFrame(columns, names)

    def transform(self, X: Any = None) -> pd.DataFrame:
        """Return each row's position along the directions; without `X`, the fit's rows'."""
        table = self._data.table if X is None else self._data.new_table(X)
        index = self._data.index if X is None else as_frame(X).index
        filled = self._mixture.latent(self._mixture.imputed(table))
        scores = (filled - self._centre) @ self.basis.to_numpy()
        scores[np.isnan(table.response).all(axis=1)] = np.nan
        return pd.DataFrame(scores, index, self.basis.columns)

    def summary(self) -> Summary:
        """Return each direction's share of the separation, and what it is made of."""
        return Summary(
            "Discriminant projection",
            Table(self.table, "Directions, by how much of the separation they show"),
            Table(self.correlations.iloc[:, :_MAX_SHOWN], "Correlations with the variables", 3),
            Table(self.basis.iloc[:, :_MAX_SHOWN], "Coefficients of the centred variables"),
        )

    def plot(self, directions: Any = None, ax: Any = None) -> Any:
        """Plot the rows along one or two `directions`, numbered from 1; return the figure."""
        offered = list(range(1, len(self.table) + 1))
        chosen = offered[:2] if directions is None else np.atleast_1d(directions).tolist()
        if len(chosen) not in (1, 2) or not set(chosen) <= set(offered):
            raise ValueError(f"directions is {directions!r}. Give one or two of {offered}.")
        return self.draw(self._groups, [int(number) - 1 for number in chosen], new_axes(ax))

    def draw(self, groups: Groups, positions: list[int], ax: Any) -> Any:
        """Draw any grouping of the rows along the directions at these positions."""
        mixture, basis = self._mixture, self.basis.to_numpy()[:, positions]
        labels = [self._label(j) for j in positions]
        values = self.transform().to_numpy()[:, positions]
        means, factors = (
            (mixture.means - self._centre) @ basis,
            basis.T @ mixture.parameters.factors,
        )
        groups.draw(ax, values, Outlines(mixture, means, factors), labels)
        ax.set_title("The directions that separate best", size="medium")
        return ax.figure

    def _label(self, position: int) -> str:
        """Name a direction by its share of the separation and the variable that it is most like."""
        like = plain(self.correlations.iloc[:, position].abs().idxmax())[:24]
        share = self.table["share"].iat[position]
        return f"{self.table.index[position]} ({share:.0%}; most like {like})"

    def pictures(self) -> list[Picture]:
        """Return the report's plot."""
        return [Picture(self.plot(), "The rows along the directions that separate them best.")]


def _moments(mixture: Mixture, data: ModelData) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and covariance of the rows; the components' own, with gaps or noise."""
    points = mixture.latent(data.table.response)
    weights, within = data.table.weights, 0.0
    if mixture.coordinates.noise is not None or np.isnan(points).any():
        points, weights = mixture.means, mixture.shares[: mixture.n_components]
        within = np.average(mixture.parameters.covariances, axis=0, weights=weights)  # type: ignore[assignment]
    centre = np.average(points, axis=0, weights=weights)
    centred = points - centre
    return centre, within + (centred.T * weights) @ centred / weights.sum()
