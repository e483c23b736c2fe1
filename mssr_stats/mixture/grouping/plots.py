"""Plots of groups: their rows, their profiles, and the scores of the rival answers."""

from typing import Any

import numpy as np
import pandas as pd

from mssr_stats.mixture.data import ModelData
from mssr_stats.mixture.fitted import Mixture
from mssr_stats.mixture.grouping.piles import recorded_values
from mssr_stats.mixture.grouping.profiles import by_group
from mssr_stats.mixture.views.groups import drawn_rows, name_at, variable_positions
from mssr_stats.mixture.views.pairs import pairs_figure
from mssr_stats.mixture.views.separation import separating
from mssr_stats.report import even_markers, new_axes, new_figure, plain, series_style

MOST_TRAITS = 30
MOST_PAIRS = 4
_PROJECTED = 20  # variables at most, and one for so many rows: more would flatter the groups
_ROWS_A_VARIABLE = 10


class Rows:
    """The rows that are drawn, with their groups, along the numeric variables."""

    def __init__(
        self, mixture: Mixture, data: ModelData, labels: np.ndarray, n_groups: int
    ) -> None:
        rows = drawn_rows(data.table.weights)
        table, columns = data.table.take(rows), mixture.gaussian.columns
        if not len(columns):
            raise ValueError('This plot needs a numeric column. Use kind="profiles".')
        self.labels, self.n_groups = labels[rows], n_groups
        self.names = mixture.gaussian.own(data.design.response_names)
        self.values = recorded_values(table)[:, columns]
        self.latent = mixture.latent(mixture.imputed(table))
        self.members = (self.labels[:, None] == np.arange(n_groups)).astype(float)
        coarse = np.array([table.recording(j).rounded for j in columns]) * table.steps[columns]
        self.values += coarse * np.random.default_rng(0).uniform(-0.3, 0.3, self.values.shape)

    def plot(self, variables: Any, ax: Any) -> Any:
        """Draw one panel: the variables named, all if they are two, or else the best projection."""
        chosen = variable_positions(variables, self.names) or list(range(len(self.names)))
        if variables is not None and len(chosen) > 2:
            raise ValueError('Name one or two `variables`, or use kind="pairs".')
        ax = new_figure(7.4, 5).add_subplot() if ax is None else ax
        labels = [plain(self.names[j]) for j in chosen[:2]]
        if len(chosen) == 1:
            self._histogram(ax, self.values[:, chosen[0]])
        elif len(chosen) == 2:
            self._scatter(ax, self.values[:, chosen])
        else:
            points, labels, title = self._projection()
            self._scatter(ax, points)
            ax.set_title(title, size="medium")
        ax.set(xlabel=labels[0], ylabel=[*labels, "rows"][1])
        place = {"loc": "upper left", "bbox_to_anchor": (1, 1), "fontsize": "small"}
        even_markers(ax.legend(title="group", **place))
        return ax.figure

    def pairs(self, variables: Any) -> Any:
        """Draw every pair of the variables named, or else of those that separate best."""
        chosen = variable_positions(variables, self.names)
        chosen = chosen or separating(self.latent, self.members, MOST_PAIRS)
        if len(chosen) < 3:
            return self.plot([self.names[j] for j in chosen], None)
        figure = pairs_figure(
            {j: _short(self.names[j]) for j in chosen},
            lambda ax, j: self._histogram(ax, self.values[:, j]),
            lambda ax, i, j: self._scatter(ax, self.values[:, [i, j]], 0.6),
            "group",
        )
        if variables is None and len(chosen) < len(self.names):
            some = f"{len(chosen)} of {len(self.names):,} variables"
            title = (
                f"The {some} that together separate best"
                if self.n_groups > 1
                else f"The first {some}"
            )
            figure.suptitle(title, size="medium")
        return figure

    def _projection(self) -> tuple[np.ndarray, list[str], str]:
        """Return the rows along Fisher's two best discriminants, their labels, and a title."""
        inside, d = self.labels >= 0, len(self.names)
        count = int(np.clip(inside.sum() // _ROWS_A_VARIABLE, 2, _PROJECTED))
        chosen = separating(self.latent, self.members, count if self.n_groups > 1 else d)
        values = self.latent[:, chosen] - self.latent[inside][:, chosen].mean(axis=0)
        values /= values[inside].std(axis=0) + 1e-300
        members = self.members[inside]
        means = members @ (members.T @ values[inside] / np.maximum(members.sum(axis=0), 1)[:, None])
        residuals, basis = values[inside] - means, np.eye(len(chosen))[:, :0]
        if self.n_groups > 1:
            within = residuals.T @ residuals / len(means) + 1e-3 * np.eye(len(chosen))
            whitener = np.linalg.inv(np.linalg.cholesky(within)).T
            axes = np.linalg.svd(means @ whitener, full_matrices=False)[2]
            basis = whitener @ axes[: min(self.n_groups - 1, 2)].T
        along = values @ basis
        rest = values - along @ np.linalg.lstsq(along[inside], values[inside])[0]
        spread = np.linalg.svd(rest[inside], full_matrices=False)[2][: 2 - basis.shape[1]]
        points, labels = np.hstack([along, rest @ spread.T]), []
        for at, column in enumerate(points[inside].T):
            like = column @ values[inside]
            points[:, at] *= np.sign(like[j := np.abs(like).argmax()])
            kind = f"discriminant {at + 1}" if at < basis.shape[1] else "principal component"
            labels.append(f"{kind} (most like {_short(self.names[chosen[j]])})")
        if self.n_groups == 1:
            return points, labels, "The two leading principal components"
        some = f", from the best {len(chosen)} of {d:,} variables" * (len(chosen) < d)
        return points, labels, f"The projection that separates best{some}"

    def _scatter(self, ax: Any, points: np.ndarray, scale: float = 1.0) -> None:
        size, known = scale * np.clip(6000 / len(points), 4, 22), ~np.isnan(points).any(axis=1)
        for group in [*range(self.n_groups), -1]:
            if not (own := (self.labels == group) & known).any():
                continue
            if group < 0:
                ax.scatter(*points[own].T, 22, "black", marker="x", linewidths=0.9, label="outlier")
                continue
            style = {"alpha": 0.7, "linewidths": 0, "label": str(group), **series_style(group)}
            ax.scatter(*points[own].T, size, **style)
            if self.n_groups > 3:
                name_at(ax, np.median(points[own], axis=0), group)
        self._frame(ax.set_xlim, points[:, 0])
        self._frame(ax.set_ylim, points[:, 1])

    def _frame(self, set_limits: Any, x: np.ndarray) -> None:
        """Leave far outliers off the scale, where they would squeeze the groups into a corner."""
        if len(inside := x[(self.labels >= 0) & ~np.isnan(x)]) and (span := np.ptp(inside)):
            near = x[(x > inside.min() - span / 2) & (x < inside.max() + span / 2)]
            set_limits(near.min() - 0.05 * span, near.max() + 0.05 * span)

    def _histogram(self, ax: Any, x: np.ndarray) -> None:
        own = [x[(self.labels == group) & ~np.isnan(x)] for group in range(self.n_groups)]
        bins = int(np.clip(1.5 * np.sqrt(len(x)), 8, 60))
        edges = np.histogram_bin_edges(np.concatenate(own), bins)
        colours = [series_style(group)["color"] for group in range(self.n_groups)]
        ax.hist(own, edges, stacked=True, color=colours, label=list(map(str, range(len(own)))))


def _short(name: str) -> str:
    return plain(name if len(name) <= 28 else name[:25] + "...")


def plot_profiles(profiles: pd.DataFrame, sizes: pd.Series, variables: Any, ax: Any) -> Any:
    """Draw each group's medians and shares, coloured by how far they set it apart."""
    names = profiles["variable"].unique().tolist()
    if chosen := variable_positions(variables, names):
        profiles = profiles[profiles["variable"].isin([names[j] for j in chosen])]
    values, contrasts = (by_group(profiles, name, MOST_TRAITS) for name in ("value", "contrast"))
    if ax is None:
        width, height = max(3.6 + 0.62 * len(sizes), 6), max(1.5 + 0.27 * len(values), 3)
        ax = new_figure(width, height).add_subplot()
    shades = contrasts.fillna(0.0).to_numpy()
    image = ax.imshow(shades, cmap="RdBu_r", vmin=-1.25, vmax=1.25, aspect="auto")
    numeric = values.index.isin(names)
    for (row, group), value in np.ndenumerate(values.to_numpy()):
        text = "-" if np.isnan(value) else _brief(value) if numeric[row] else f"{value:.0%}"
        colour = "white" if abs(shades[row, group]) > 0.75 else "black"
        ax.text(group, row, text, ha="center", va="center", size=8, color=colour)
    ax.set_yticks(range(len(values)), list(map(_short, values.index)), size=9)
    ax.set_xticks(range(len(sizes)), [f"{g}\n({n:,})" for g, n in enumerate(sizes)], size=9)
    ax.set_xlabel("group (rows)")
    ax.tick_params(length=0)
    cut = len(values) == MOST_TRAITS and len(by_group(profiles, "value", MOST_TRAITS + 1)) > len(
        values
    )
    ax.set_title(
        f"Medians and shares{f': the {MOST_TRAITS} that differ most' * cut}", size="medium"
    )
    bar = ax.figure.colorbar(image, ax=ax, ticks=[-1, 0, 1], fraction=0.05, aspect=30)
    bar.ax.set_ylim(-1, 1)
    bar.ax.set_yticklabels(["below all\nother rows", "alike", "above all\nother rows"], size=8)
    return ax.figure


def _brief(value: float) -> str:
    return f"{value:.0f}" if 100 <= abs(value) < 1e6 else f"{value:.3g}"


def plot_answers(answers: pd.DataFrame, n_groups: int, ax: Any) -> Any:
    """Draw the best score and the support for each number of groups, and mark the one taken."""
    ax, table = new_axes(ax), answers.sort_values("n_groups").set_index("n_groups")
    ax.axvline(n_groups, color="0.9", linewidth=14, zorder=0)
    ax.plot(table.index, table["gap"], "o-", color="0.3", markersize=4, linewidth=1)
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    ax.set(xlabel="groups (the number taken is shaded)")
    ax.set(ylabel="score above the best (smaller is better)")
    if len(support := table.get("support", pd.Series()).dropna()):
        beside, colour = ax.twinx(), series_style(0)["color"]
        beside.plot(support.index, support, "s--", color=colour, markersize=4, linewidth=1)
        beside.set_ylim(0, 1)
        beside.set_ylabel("support (larger is better)", color=colour)
    return ax.figure
