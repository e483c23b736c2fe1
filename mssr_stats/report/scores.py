"""The plot of candidates' scores, a panel for each criterion."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from mssr_stats.report.figures import COLOURS, new_figure, plain, series_style


def plot_scores(tables: Mapping[str, pd.DataFrame], winners: Mapping[str, np.ndarray]) -> Any:
    """Draw each table's columns against its index, and ring the cell that `winners` marks."""
    n_columns = min(len(tables), 2)
    n_rows = -(-len(tables) // 2)
    figure = new_figure(4.4 * n_columns + 1.2, 3.3 * n_rows + 0.4)
    for position, (criterion, table) in enumerate(tables.items()):
        ax = figure.add_subplot(n_rows, n_columns, position + 1)
        counted = pd.api.types.is_numeric_dtype(table.index)
        x = table.index.to_numpy() if counted else np.arange(len(table))
        for series, (name, values) in enumerate(table.items()):
            label = ", ".join(map(str, name)) if isinstance(name, tuple) else name
            second = series >= COLOURS  # the colours come round again
            line = {
                "linestyle": "none" if not counted else "--" if second else "-",
                "markerfacecolor": "white" if second else None,
                **series_style(series),
            }
            ax.plot(x, values.to_numpy(float), label=plain(label), lw=1, markersize=5, **line)
        for row, column in np.argwhere(winners[criterion]):
            ax.plot(x[row], table.iat[row, column], "ko", markersize=13, fillstyle="none")
        if counted:
            ax.locator_params(axis="x", integer=True, min_n_ticks=1)
        else:
            ax.set_xticks(x, [plain(name) for name in table.index], rotation=30, ha="right")
        ax.set(title=criterion, xlabel=table.index.name, ylabel="score (smaller is better)")
        ax.grid(alpha=0.25)
        _zoom(ax, table.to_numpy(float))
    if table.shape[1] > 1:
        title = ", ".join(str(name) for name in table.columns.names)
        figure.legend(*ax.get_legend_handles_labels(), loc="outside right center", title=title)
    return figure


def _zoom(ax: Any, scores: np.ndarray) -> None:
    """Leave hopeless candidates off the scale, where they would flatten all the others."""
    scores = scores[np.isfinite(scores)]
    if len(scores) < 20:
        return
    reach = 3 * (np.quantile(scores, 0.6) - scores.min())
    if np.ptp(scores) > 2 * reach > 0:
        ax.set_ylim(scores.min() - 0.06 * reach, scores.min() + reach)
        hidden = np.count_nonzero(scores > scores.min() + reach)
        ax.set_title(f"{hidden} above", loc="right", fontsize="small", color="0.4")
