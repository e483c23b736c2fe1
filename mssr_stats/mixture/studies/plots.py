"""Plots of a criterion study."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from mssr_stats.report import new_axes, new_figure, plot_shares, series_style

_Z = 1.96


def wilson_interval(share: np.ndarray, n: int) -> np.ndarray:
    """Return the ends of a share's 95% score interval, which has a width also at 0 and 1.

    >>> wilson_interval(np.array(1.0), 20).round(3)
    array([0.839, 1.   ])
    """
    middle = share + _Z**2 / (2 * n)
    half = _Z * np.sqrt(share * (1 - share) / n + _Z**2 / (4 * n**2))
    return np.array([middle - half, middle + half]) / (1 + _Z**2 / n)


def plot_right(table: pd.DataFrame, panels: Mapping[str, str], n_replicates: int, ax: Any) -> Any:
    """Draw the shares of right choices against the sample size, a panel for each measure."""
    if len(panels) == 1:
        axes = [new_axes(ax)]
    else:
        axes = new_figure(3.4 * len(panels), 4.0).subplots(1, len(panels), sharey=True)
    for ax, (name, text) in zip(axes, panels.items(), strict=True):
        shares = table[f"right_{name}"].unstack("criterion")
        ends = wilson_interval(shares.to_numpy(), n_replicates)
        _by_size(ax, 100 * shares, 100 * np.abs(ends - shares.to_numpy()))
        ax.set(title=f"right {text}", ylim=(-3, 103))
    axes[0].set_ylabel("percentage of samples")
    if len(axes) == 1:
        ax.legend(fontsize="small")
    else:
        ax.figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=7)
    return ax.figure


def plot_divergence(table: pd.DataFrame, ax: Any) -> Any:
    """Draw the winners' mean divergence from the truth against the sample size."""
    ax = new_axes(ax)
    means, errors = (table[name].unstack("criterion") for name in ("divergence", "divergence_se"))
    _by_size(ax, means, np.array([2 * errors, 2 * errors]))
    ax.set_ylabel("divergence, nats a row (smaller is better)")
    if (means > 0).to_numpy().all():
        ax.set_yscale("log")
        ax.set_ylim(bottom=means.to_numpy().min() / 2)
    ax.legend(fontsize="small")
    return ax.figure


def plot_frequencies(frequencies: pd.DataFrame, true_size: int) -> Any:
    """Draw how often each number of components is chosen, a panel for each sample size."""
    sizes = frequencies.index.unique("n")
    across = min(len(sizes), 3)
    down = -(-len(sizes) // across)
    figure = new_figure(3.6 * across + 0.6, (1.5 + 0.32 * frequencies.shape[1]) * down)
    for position, n in enumerate(sizes):
        shares = frequencies.loc[n].T
        marked = pd.DataFrame(dict.fromkeys(shares, shares.index == true_size), shares.index)
        ax = figure.add_subplot(down, across, position + 1)
        plot_shares(shares, marked, f"n = {n}: percentage of samples", ax)
    return figure


def _by_size(ax: Any, values: pd.DataFrame, errors: np.ndarray) -> None:
    """Draw each criterion's values, set slightly apart so that their bars can be told apart."""
    x = np.arange(len(values))
    offsets = np.linspace(-0.18, 0.18, values.shape[1])
    for j, (name, column) in enumerate(values.items()):
        style = {"linewidth": 1, "elinewidth": 0.7, "markersize": 5, **series_style(j)}
        ax.errorbar(x + offsets[j], column, errors[:, :, j], label=name, **style)
    ax.set_xticks(x, [f"{n:,}" for n in values.index])
    ax.set_xlabel("sample size")
    ax.grid(axis="y", alpha=0.25)
