"""The plot of a classifier in one or two of its variables."""

from typing import Any

import numpy as np

from mssr_stats.mixture.data import ModelData
from mssr_stats.mixture.discriminant.labels import UNKNOWN, Labelled
from mssr_stats.mixture.discriminant.rule import Rule
from mssr_stats.mixture.views.groups import Groups, drawn_rows, variable_positions
from mssr_stats.mixture.views.outlines import Outlines
from mssr_stats.report import new_axes, plain, series_style

_GRID = 240


def class_groups(rule: Rule, sample: Labelled) -> Groups:
    """Return the rows to draw by class, with the misclassified ones marked."""
    rows = drawn_rows(sample.table.weights)
    shown = sample.take(rows)
    wrong = (rule.probabilities(shown.table).argmax(axis=1) != shown.codes) & (
        shown.codes != UNKNOWN
    )
    return Groups(rows, shown.codes, list(sample.classes), rule.owners, "class", "no label", wrong)


def plot_regions(rule: Rule, data: ModelData, sample: Labelled, variables: Any, ax: Any) -> Any:
    """Draw the classes, and for two variables the regions in which each is likeliest."""
    gaussian = rule.mixture.gaussian
    names = gaussian.own(data.design.response_names)
    chosen = variable_positions(variables, names) or list(range(len(names)))
    if len(chosen) > 2:
        raise ValueError("Name one or two `variables`, or none for the discriminant projection.")
    ax, mixture, values = (
        new_axes(ax),
        rule.mixture,
        sample.table.response[:, gaussian.columns[chosen]],
    )
    groups = class_groups(rule, sample)
    groups.draw(ax, values, Outlines.of(mixture, chosen), [plain(names[j]) for j in chosen])
    if len(chosen) == 2:
        from matplotlib.colors import to_rgb

        (left, right), (bottom, top) = ax.get_xlim(), ax.get_ylim()
        x, y = np.meshgrid(np.linspace(left, right, _GRID), np.linspace(bottom, top, _GRID))
        grid = np.full((x.size, len(sample.table.steps)), np.nan)
        grid[:, gaussian.columns[chosen]] = np.column_stack([x.ravel(), y.ravel()])
        winners = rule.probabilities(sample.table.with_response(grid)).argmax(1)
        colours = np.array([to_rgb(series_style(c)["color"]) for c in range(len(rule.families))])
        place = {"extent": (left, right, bottom, top), "origin": "lower", "aspect": "auto"}
        ax.imshow(colours[winners.reshape(x.shape)], alpha=0.12, zorder=0, **place)
    return ax.figure
