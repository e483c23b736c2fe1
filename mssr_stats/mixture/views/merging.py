"""Clusters made of several components, merged by entropy (Baudry and others' clustCombi)."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import entr

from mssr_stats.arguments import check_count
from mssr_stats.formula.in_memory import as_frame
from mssr_stats.mixture.data import ModelData
from mssr_stats.mixture.fitted import NOISE, Mixture
from mssr_stats.mixture.views.groups import Groups, drawn_rows
from mssr_stats.mixture.views.outlines import Outlines
from mssr_stats.mixture.views.projection import Projection
from mssr_stats.report import Picture, Result, Summary, Table, new_axes, new_figure, plain

_APART = 0.15  # the overlap of two like Gaussians nearly 4 standard deviations apart


class Merging(Result):
    """The hierarchy that joins, at each step, the two clusters whose rows are most in doubt.

    A cluster's probability z is the sum of its components', and the entropy is -sum z log z over
    rows and clusters. The density does not change. Noise is never merged.

    Attributes:
        table: A row for each number of clusters: the entropy, the components that were joined to
            reach it, the entropy removed, and that for each row of the smaller side (`overlap`).
        n_clusters: The number that the methods use unless told otherwise.
        suggested: The number left before the first step whose overlap is under 0.15.
        elbow: The break of the best two lines through the entropy, as mclust's `clustCombiOptim`.
    """

    def __init__(self, mixture: Mixture, data: ModelData, n_clusters: int | None = None) -> None:
        self._mixture, self._data = mixture, data
        shares, weights = mixture.posterior(data.table)[0], data.table.weights
        self._owners, self.table = _hierarchy(shares, weights, mixture.n_components)
        apart = self.table.index[self.table["overlap"] < _APART]
        self.suggested = self.n_clusters = int(max(apart, default=0)) + 1
        self.elbow = _elbow(self.table)
        self.n_clusters = self._count(n_clusters)

    def components(self, n_clusters: int | None = None) -> pd.Series:
        """Return each component's cluster. Clusters are numbered by falling weight."""
        owners = self._owners[self._count(n_clusters)]
        return pd.Series(owners, pd.RangeIndex(len(owners), name="component"), name="cluster")

    def tidy(self, n_clusters: int | None = None) -> pd.DataFrame:
        """Return a row for each cluster: its components, its weight and the rows it wins."""
        owners, count = self.components(n_clusters).to_numpy(), self._count(n_clusters)
        shares = self.predict_proba(None, n_clusters).to_numpy()
        sizes = np.bincount(shares.argmax(axis=1), self._data.table.weights, shares.shape[1])
        names = [_joined(np.flatnonzero(owners == cluster)) for cluster in range(count)]
        columns = {
            "cluster": [*range(count), NOISE][: len(sizes)],
            "components": [*names, "noise"][: len(sizes)],
            "weight": self._mixture.shares @ self._membership(n_clusters),
            "size": sizes,
        }
        return pd.DataFrame(columns)

    def predict_proba(self, X: Any = None, n_clusters: int | None = None) -> pd.DataFrame:
        """Return each row's probability of each cluster; without `X`, the fit's rows'."""
        table = self._data.table if X is None else self._data.new_table(X)
        index = self._data.index if X is None else as_frame(X).index
        shares = self._mixture.posterior(table)[0] @ self._membership(n_clusters)
        shares[self._data.unusable(table)] = np.nan
        columns = [*range(self._count(n_clusters)), NOISE][: shares.shape[1]]
        return pd.DataFrame(shares, index, columns)

    def predict(self, X: Any = None, n_clusters: int | None = None) -> pd.Series:
        """Return each row's likeliest cluster; -1 is noise."""
        shares = self.predict_proba(X, n_clusters)
        labels = shares.columns.to_numpy()[shares.to_numpy().argmax(axis=1)]
        unknown = shares.iloc[:, 0].isna().to_numpy()
        values = pd.arrays.IntegerArray(labels, unknown) if unknown.any() else labels
        return pd.Series(values, shares.index, name="cluster")

    def summary(self) -> Summary:
        """Return the steps of the hierarchy, and the clusters at `n_clusters`."""
        k = self._mixture.n_components
        return Summary(
            "Components merged by entropy",
            f"Merging while the overlap is at least {_APART} leaves {self.suggested} cluster(s) "
            f"from {k} component(s), and the entropy has its elbow at {self.elbow}. Both are "
            "guides, not tests.",
            Table(
                self.table,
                "Steps (overlap is the entropy removed for each row of the smaller side)",
                3,
            ),
            Table(self.tidy().replace({"cluster": {NOISE: "noise"}}), "Clusters"),
        )

    def plot(self, n_clusters: int | None = None, ax: Any = None) -> Any:
        """Plot the entropy and the clusters, and return the figure. On `ax`, the entropy alone."""
        count, beside = self._count(n_clusters), None
        table = self._data.table
        if ax is None and table.predictors is None and table.n_gaussian and len(self.table) > 1:
            ax, beside = new_figure(10, 4).subplots(1, 2, width_ratios=(2, 3))
        ax, entropy = new_axes(ax), self.table["entropy"]
        ax.plot(entropy.index, entropy, "o-", color="0.3", markersize=4, linewidth=1)
        ax.plot(count, entropy[count], "ko", markersize=13, fillstyle="none")
        ax.locator_params(axis="x", integer=True, min_n_ticks=1)
        ax.set(xlabel="clusters", ylabel="entropy")
        if beside is not None:
            self._draw_clusters(beside, count)
        return ax.figure

    def pictures(self) -> list[Picture]:
        """Return the report's plot."""
        return [Picture(self.plot(), "The entropy at each step. The ring marks the one shown.")]

    def _draw_clusters(self, ax: Any, count: int) -> None:
        mixture, table = self._mixture, self._data.table
        rows, codes = drawn_rows(table.weights), self.predict(None, count).to_numpy()
        groups = Groups(rows, codes[rows], range(count), self._owners[count], "cluster")
        if table.n_gaussian > 2:
            view = Projection(mixture, self._data, 0.5)
            view.draw(groups, [0, 1][: len(view.table)], ax)
            return
        labels = [plain(name) for name in mixture.gaussian.own(self._data.design.response_names)]
        outlines = Outlines.of(mixture, np.arange(len(labels)))
        groups.draw(ax, table.response[:, mixture.gaussian.columns], outlines, labels)

    def _count(self, n_clusters: int | None) -> int:
        if n_clusters is None:
            return self.n_clusters
        if check_count("n_clusters", n_clusters, 1) > len(self.table):
            raise ValueError(
                f"n_clusters is {n_clusters}, but there are only {len(self.table)} components."
            )
        return int(n_clusters)

    def _membership(self, n_clusters: int | None) -> np.ndarray:
        """Return the 0-1 matrix that adds components up to clusters, with any noise last."""
        count, n_shares = self._count(n_clusters), len(self._mixture.shares)
        owners = np.append(self._owners[count], count)[:n_shares]
        return np.eye(owners.max() + 1)[owners]


def _hierarchy(
    shares: np.ndarray, weights: np.ndarray, k: int
) -> tuple[dict[int, np.ndarray], pd.DataFrame]:
    """Return each component's cluster for every number of clusters, and the table of steps."""
    shares = shares.T.copy()
    own, sizes = entr(shares) @ weights, shares @ weights
    gains, roots = np.full((k, k), -np.inf), np.arange(k)

    def compare(a: int, others: Any) -> None:
        for b in others:
            gains[min(a, b), max(a, b)] = own[a] + own[b] - entr(shares[a] + shares[b]) @ weights

    for a in range(k):
        compare(a, range(a))
    owners, steps = {k: roots.copy()}, {k: (own.sum(), "", np.nan, np.nan)}
    for count in range(k - 1, 0, -1):
        a, b = map(int, np.unravel_index(gains.argmax(), gains.shape))
        sides = " + ".join(_joined(np.flatnonzero(roots == root)) for root in (a, b))
        gain = max(gains[a, b], 0.0)
        overlap = gain / max(min(sizes[a], sizes[b]), 1e-300)
        shares[a] += shares[b]
        own[a], own[b], sizes[a] = entr(shares[a]) @ weights, 0.0, sizes[a] + sizes[b]
        roots[roots == b], gains[b], gains[:, b] = a, -np.inf, -np.inf
        compare(a, set(roots.tolist()) - {a})
        left, which = np.unique(roots, return_inverse=True)
        owners[count] = np.argsort(np.argsort(-sizes[left].round(6), kind="stable"))[which]
        steps[count] = (max(own.sum(), 0.0), sides, gain, overlap)
    table = pd.DataFrame.from_dict(
        steps, "index", columns=["entropy", "joined", "removed", "overlap"]
    )
    return owners, table.rename_axis("n_clusters")


def _elbow(table: pd.DataFrame) -> int:
    """Return the break of the best two straight lines through the entropy."""
    counts, entropy = table.index.to_numpy(), table["entropy"].to_numpy()

    def misfit(part: np.ndarray) -> float:
        line = np.polyval(np.polyfit(counts[part], entropy[part], 1), counts[part])
        return float(np.sum((entropy[part] - line) ** 2))

    misfits = {int(at): misfit(counts <= at) + misfit(counts >= at) for at in counts[1:-1]}
    return min(misfits, key=misfits.__getitem__, default=len(counts))


def _joined(components: np.ndarray) -> str:
    return ", ".join(map(str, components))
