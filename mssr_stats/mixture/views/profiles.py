"""What each component looks like on the scale of the observations: a table and its plot."""

from typing import Any

import numpy as np
import pandas as pd

from mssr_stats.mixture.data import ModelData
from mssr_stats.mixture.fitted import Mixture
from mssr_stats.mixture.parts.base import Profile
from mssr_stats.mixture.views.groups import variable_positions
from mssr_stats.report import Table, new_axes, new_figure, plain, series_style

_BEYOND = 1.645  # standard deviations: 95% of a component
_MAX_ROWS = 40  # of a panel


def profile_table(mixture: Mixture, data: ModelData) -> pd.DataFrame:
    """Return the table that `MixtureModel.profiles` describes."""
    by_column: dict[int, list[Profile]] = {}
    for part, estimates in mixture.each_part() if data.table.predictors is None else ():
        by_column |= dict(zip(part.columns, part.profiles(estimates, data.table), strict=True))
    if data.table.predictors is not None:
        by_column = _of_members(mixture, data)
    k, names = mixture.n_components, data.design.response_names
    if data.piles is not None and data.piles.rates is not None:
        for (j, value), rates in zip(data.piles.piles, data.piles.rates, strict=True):
            by_column[j].append(Profile(f"{value:.6g}", rates[:k]))
    rows = [
        (c, names[j], own.level, "mean" if own.level is None else "probability", *numbers[c])
        for j in sorted(by_column)
        for own in by_column[j]
        for numbers in [np.column_stack(np.broadcast_arrays(*own[1:]))]
        for c in range(k)
    ]
    columns = ["component", "variable", "level", "quantity", "estimate", "sd", "latent_mean"]
    table = pd.DataFrame(rows, columns=columns)
    return table.sort_values("component", kind="stable", ignore_index=True)


def _of_members(mixture: Mixture, data: ModelData) -> dict[int, list[Profile]]:
    """Describe a regression's responses by each component's rows, whose predictors may differ."""
    table, found = data.table, {}
    owned = mixture.posterior(table)[0].T[: mixture.n_components] * table.weights
    for j, values in enumerate(table.response.T):
        seen = ~np.isnan(values)
        shares, values = owned[:, seen] / owned[:, seen].sum(axis=1, keepdims=True), values[seen]
        if levels := table.recording(j).levels:
            codes = values - (data.design.kinds[j] == "ordered")
            found[j] = [Profile(level, shares @ (codes == at)) for at, level in enumerate(levels)]
        else:
            means = shares @ values
            sds = np.sqrt(np.sum(shares * (values - means[:, None]) ** 2, axis=1))
            found[j] = [Profile(None, means, sds)]
    return found


def by_component(profiles: pd.DataFrame, value: str = "estimate") -> pd.DataFrame:
    """Return some rows of the table with a column for each component, labelled by what they are."""
    first = profiles[profiles["component"] == 0]
    labels = first["variable"] + (": " + first["level"].astype("string")).fillna("")
    values = profiles[value].to_numpy().reshape(-1, len(first)).T
    return pd.DataFrame(values, list(labels), [f"component {c}" for c in range(values.shape[1])])


def observed_blocks(mixture: Mixture, data: ModelData, columns: list[str]) -> list[Any]:
    """Return what a summary shows of the columns that stop at a limit, or have levels or piles."""
    names = data.design.response_names
    recordings = {names[j]: data.table.recording(j) for j in mixture.gaussian.columns}
    limited = [name for name, own in recordings.items() if np.isfinite(own.ends).any()]
    if not (limited or data.piles) or data.table.predictors is not None:
        return []
    table, blocks = profile_table(mixture, data), []
    table = table[table["variable"].isin(list(recordings))]
    means = table[(table["quantity"] == "mean") & table["variable"].isin(limited)]
    shares = table[table["quantity"] == "probability"]
    for rows, caption in ((means, "Means as observed"), (shares, "Shares at each level or pile")):
        if len(rows):
            blocks.append(
                Table(
                    by_component(rows).set_axis(columns, axis=1),
                    caption,
                    None if rows is means else 3,
                )
            )
    return [*blocks, beyond_cautions(mixture, data, columns)]


def beyond_cautions(
    mixture: Mixture, data: ModelData, columns: list[str] | None = None
) -> list[str]:
    """Return a sentence for each component that lies nearly all beyond a limit."""
    recordings = [data.table.recording(j) for j in mixture.gaussian.columns]
    if data.table.predictors is not None or all(own.exact for own in recordings):
        return []
    floors, ceilings = np.array([(own.floor, own.ceiling) for own in recordings]).T
    depths = np.maximum(floors - mixture.means, mixture.means - ceilings)
    beyond = depths > _BEYOND * mixture.gaussian.scales(mixture.estimates[0])
    names = np.array(mixture.gaussian.own(data.design.response_names))
    return [
        f"Nearly all of {columns[c] if columns else f'component {c}'} lies at the end of the scale "
        f"in {', '.join(names[own])}, so the data hardly bound its mean and standard deviation "
        "there. Read the observed values."
        for c, own in enumerate(beyond)
        if own.any()
    ]


def plot_profiles(
    mixture: Mixture, data: ModelData, variables: Any, ax: Any, classes: list[str] | None = None
) -> Any:
    """Draw a line for each component: through the means, and through the levels' probabilities."""
    table, names = profile_table(mixture, data), data.design.response_names
    if chosen := variable_positions(variables, names):
        table = table[table["variable"].isin([names[j] for j in chosen])]
    shares = mixture.shares[: mixture.n_components] / mixture.shares[: mixture.n_components].sum()
    panels = [
        (_means if quantity == "mean" else _probabilities)(rows, shares)
        for quantity, rows in table.groupby("quantity")
    ]
    if ax is not None and len(panels) > 1:
        raise ValueError(
            "Means and probabilities need two panels. With `ax`, name `variables` of one sort."
        )
    heights = [min(len(values), _MAX_ROWS) + 2.5 for values, *_ in panels]
    axes = [ax]
    if ax is None:
        figure = new_figure(7.5, max(0.24 * sum(heights) + 0.6, 2.6))
        axes = list(figure.subplots(len(panels), squeeze=False, height_ratios=heights)[:, 0])
    labels = [
        f" {plain(name)} ({share:.0%})"
        for name, share in zip(classes or range(len(shares)), shares, strict=True)
    ]
    for own, panel in zip(axes, panels, strict=True):
        _draw(new_axes(own), *panel, labels)
    ends = np.array([data.table.recording(j).ends for j in chosen or range(len(names))])
    if panels[0][2] == "mean" and np.isfinite(ends).all():  # show the whole scale
        axes[0].set_xlim(
            np.array([ends.min(), ends.max()]) + np.ptp(ends) * np.array([-0.03, 0.03])
        )
    place = {"loc": "upper left", "bbox_to_anchor": (1, 1), "fontsize": "small"}
    axes[0].legend(title="class" if classes else "component", **place)
    return axes[0].figure


def _means(rows: pd.DataFrame, shares: np.ndarray) -> tuple[pd.DataFrame, np.ndarray, str]:
    """Return the means, in standard deviations unless the variables share a scale."""
    means, sds = by_component(rows), by_component(rows, "sd").fillna(0.0)
    centre = means @ shares
    apart = means.sub(centre, axis=0)
    spread = np.sqrt((apart**2 + sds**2) @ shares)
    joined = np.zeros(len(means))
    if spread.max() <= 2 * spread.min() and np.ptp(centre) <= 4 * spread.min():
        return means, joined, "mean"
    label = "mean, in standard deviations from the overall mean"
    return apart.div(spread.where(spread > 0, 1.0), axis=0), joined, label


def _probabilities(rows: pd.DataFrame, shares: np.ndarray) -> tuple[pd.DataFrame, np.ndarray, str]:
    """Return the probabilities, and which to join. Of two levels, the second says all."""
    values, variables = by_component(rows), rows.loc[rows["component"] == 0, "variable"]
    binary = (variables.groupby(variables).transform("size") == 2).to_numpy()
    kept = ~binary | variables.duplicated().to_numpy()
    alone = (variables.groupby(variables).transform("size") == 1).to_numpy()  # a pile
    lines = np.where(binary | alone, -1, pd.factorize(variables)[0])
    return values[kept], lines[kept], "probability"


def _draw(ax: Any, values: pd.DataFrame, lines: np.ndarray, label: str, names: list[str]) -> None:
    """Draw the rows of `values`, or those that differ most; neighbours in one line are joined."""
    if len(values) > _MAX_ROWS:
        apart = np.ptp(values.to_numpy(), axis=1)
        kept = np.sort(np.argsort(-apart, kind="stable")[:_MAX_ROWS])
        ax.set_title(
            f"The {_MAX_ROWS} of {len(values):,} in which the components differ most", size=9
        )
        values, lines = values.iloc[kept], lines[kept]
    y, breaks = np.arange(len(values), dtype=float), np.flatnonzero(np.diff(lines)) + 1
    for k, (_, own) in enumerate(values.items()):
        points = (np.insert(along, breaks, np.nan) for along in (own.to_numpy(), y))
        ax.plot(*points, markersize=5, linewidth=1.2, label=names[k], **series_style(k))
    for at in breaks:
        ax.axhline(at - 0.5, color="0.85", linewidth=0.6, zorder=0)
    ax.set_yticks(
        y, [plain(name if len(name) < 45 else name[:42] + "...") for name in values.index]
    )
    ax.set(xlabel=label, ylim=(len(values) - 0.4, -0.6))
    if label == "probability":
        ax.set_xlim(-0.03, 1.03)
