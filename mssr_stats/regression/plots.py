"""Plots of a selection among subsets."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from mssr_stats.report import new_figure, plain

_BLUE, _RED = "#0072b2", "#d55e00"
_MOST_TERMS = 40
_MOST_POINTS = 3000


def plot_sizes(n_params: np.ndarray, scores: Mapping[str, np.ndarray]) -> Any:
    """Draw each criterion's scores against the number of parameters, and ring its winner."""
    n_columns = min(len(scores), 2)
    n_rows = -(-len(scores) // n_columns)
    figure = new_figure(4.4 * n_columns + 0.6, 3.1 * n_rows + 0.3)
    for position, (criterion, values) in enumerate(scores.items()):
        ax = figure.add_subplot(n_rows, n_columns, position + 1)
        ax.set(title=criterion, xlabel="parameters", ylabel="score (smaller is better)")
        known = pd.Series(values, n_params).dropna()
        if known.empty:
            continue
        best, shown = known.groupby(level=0).min(), known.nsmallest(_MOST_POINTS)
        ax.plot(shown.index, shown, ".", color="0.75", markersize=4)
        ax.plot(best.index, best, "o-", color=_BLUE, markersize=4, linewidth=1)
        ax.plot(best.idxmin(), best.min(), "ko", markersize=13, fillstyle="none")
        # The smallest models are often hopeless, and would flatten the scores that matter.
        reach = max(1.5 * (best.loc[best.idxmin() :].max() - best.min()), 25)
        if known.max() > best.min() + reach:
            ax.set_ylim(best.min() - 0.06 * reach, best.min() + reach)
        ax.locator_params(axis="x", integer=True, min_n_ticks=1)
        ax.grid(alpha=0.25)
    return figure


def plot_subsets(subsets: pd.DataFrame, gaps: np.ndarray, criterion: str, ax: Any = None) -> Any:
    """Draw which terms (the columns of `subsets`) each of the leading subsets has."""
    order = np.argsort(-subsets.sum().to_numpy(), kind="stable")[:_MOST_TERMS]
    marks = subsets.iloc[:, order].to_numpy(bool).T
    size = 3.0 + 0.3 * max(marks.shape[1], 9), 1.4 + 0.25 * len(marks)
    ax = ax or new_figure(*size).add_subplot()
    ax.pcolormesh(marks * 0.7 + 0.06, cmap="Blues", vmin=0, vmax=1, edgecolors="white", linewidth=1)
    ax.set_yticks(np.arange(len(order)) + 0.5, [plain(subsets.columns[at]) for at in order])
    ax.set_xticks(np.arange(len(gaps)) + 0.5, [f"{gap:.1f}" for gap in gaps], rotation=90)
    ax.set_xlabel(f"the leading subsets: {criterion} above the winner's")
    ax.invert_yaxis()
    return ax.figure


def plot_terms(shares: pd.Series, chosen: pd.Series, label: str, ax: Any = None) -> Any:
    """Draw a bar for each term, largest first, filled if the winner has the term."""
    shown = shares.nlargest(_MOST_TERMS)[::-1]
    ax = ax or new_figure(6.4, 1.4 + 0.26 * len(shown)).add_subplot()
    colours = np.where(chosen[shown.index], _BLUE, "white")
    ax.barh([plain(name) for name in shown.index], shown, color=colours, edgecolor=_BLUE)
    ax.set(xlim=(0, 1), xlabel=f"{label}\n(filled: the winner's terms)")
    ax.margins(y=0.01)
    return ax.figure


def plot_residuals(fitted: np.ndarray, residuals: np.ndarray, response: str, counts: bool) -> Any:
    """Draw quantile residuals against the fitted values, and against the normal's quantiles."""
    from scipy.special import ndtri

    left, right = new_figure(9.0, 3.8).subplots(1, 2)
    step = len(fitted) // _MOST_POINTS + 1
    left.plot(fitted[::step], residuals[::step], ".", color=_BLUE, alpha=0.6)
    if counts and 0 < 20 * fitted.min() < fitted.max():
        left.set_xscale("log")
        left.set_xlim(left=max(fitted.min(), 1e-6 * fitted.max()) / 1.5)
    left.axhline(0, color=_RED, linewidth=1)
    left.set(xlabel=f"fitted {plain(response)}", ylabel="quantile residual")
    normal = ndtri((np.arange(len(residuals)) + 0.5) / len(residuals))
    right.plot(normal, np.sort(residuals), ".", color=_BLUE, alpha=0.6)
    right.axline((0, 0), slope=1, color=_RED, linewidth=1)
    right.set(xlabel="normal quantile", ylabel="quantile residual")
    return left.figure
