"""What sets each group apart, in the data's own units."""

import numpy as np
import pandas as pd

from mssr_stats.mixture.data import ModelData
from mssr_stats.mixture.grouping.piles import recorded_values

_NAMED = 3  # traits, in a sentence on a group
_WORTH_NAMING = 0.3  # a contrast


def group_profiles(data: ModelData, labels: np.ndarray, n_groups: int) -> pd.DataFrame:
    """Return the table that `Clustering.profiles` describes. The labels are the used rows'."""
    members, frames = labels[labels >= 0] == np.arange(n_groups)[:, None], []
    values = recorded_values(data.table)[labels >= 0]
    names, categories = np.array(data.design.response_names), data.table.columns_of("factor")
    if len(numbers := np.setdiff1d(np.arange(len(names)), categories)):
        frames.append(_of_numbers(values[:, numbers], numbers, members))
    for j in categories:
        levels = data.table.recording(j).levels
        counts = members.astype(float) @ (values[:, [j]] == np.arange(len(levels)))
        own, rest = (
            each / np.where(each.any(axis=1), each.sum(axis=1), np.nan)[:, None]
            for each in (counts, counts.sum(axis=0) - counts)
        )
        columns = {"group": np.arange(n_groups).repeat(len(levels)), "variable": j}
        columns |= {"level": levels * n_groups, "value": own.ravel(), "others": rest.ravel()}
        frames.append(pd.DataFrame(columns | {"contrast": (own - rest).ravel()}))
    table = pd.concat(frames).sort_values(["group", "variable"], kind="stable", ignore_index=True)
    table["variable"] = names[table["variable"]]
    order = ["group", "variable", "level", "value", "low", "high", "others", "contrast"]
    return table.reindex(columns=order).astype({"level": "string"})


def _of_numbers(values: np.ndarray, positions: np.ndarray, members: np.ndarray) -> pd.DataFrame:
    seen = ~np.isnan(values)
    counts, total = members.astype(float) @ seen, seen.sum(axis=0)
    ranks = members @ pd.DataFrame(values).rank().fillna(0.0).to_numpy()
    with np.errstate(all="ignore"):  # Cliff's delta, from the mean rank
        contrast = np.where(
            counts < total, (2 * ranks / counts - total - 1) / (total - counts), np.nan
        )
    low, middle, high = np.stack([_quartiles(values[own]) for own in members], axis=1)
    columns = {"value": middle, "low": low, "high": high, "contrast": contrast}
    columns["others"] = np.array([_quartiles(values[~own])[1] for own in members])
    columns["variable"], columns["group"] = np.meshgrid(positions, range(len(members)))
    return pd.DataFrame({name: own.ravel() for name, own in columns.items()})


def _quartiles(values: np.ndarray) -> np.ndarray:
    """Return those of each column, (3, d); NaN for one that has no values."""
    ordered = np.sort(np.vstack([values, np.full(values.shape[1], np.nan)]), axis=0)
    places = np.outer([0.25, 0.5, 0.75], np.maximum((~np.isnan(values)).sum(axis=0) - 1, 0))
    below, above = (
        np.take_along_axis(ordered, whole(places).astype(int), axis=0)
        for whole in (np.floor, np.ceil)
    )
    return below + (above - below) * (places % 1)


def traits(profiles: pd.DataFrame) -> pd.Series:
    """Name each row of the profiles, as in "sex: female"."""
    return profiles["variable"] + (": " + profiles["level"]).fillna("")


def by_group(profiles: pd.DataFrame, value: str, most: int) -> pd.DataFrame:
    """Return a column for each group, for the `most` traits in which the groups differ most."""
    n_groups = profiles["group"].nunique()
    first = profiles[profiles["group"] == 0]
    values, contrasts = (
        profiles[name].to_numpy().reshape(n_groups, -1).T for name in (value, "contrast")
    )
    binary = first.groupby("variable")["level"].transform("count") == 2
    shown = np.flatnonzero(~binary | first["variable"].duplicated())  # one level of two says all
    strength = np.sqrt(np.mean(np.nan_to_num(contrasts[shown]) ** 2, axis=1))
    shown = shown[np.lexsort((first["level"].notna().to_numpy()[shown], -strength))[:most]]
    return pd.DataFrame(values[shown], traits(first).to_numpy()[shown], range(n_groups))


def in_words(profiles: pd.DataFrame) -> list[str]:
    """Name the few traits that mark each group most."""
    medians, contrast = profiles.groupby("variable")["value"], profiles["contrast"]
    between = profiles["value"].between(
        medians.transform("min"), medians.transform("max"), "neither"
    )
    side = np.where(contrast > 0, "high", "low")
    table = profiles.assign(
        word=np.where(between, np.char.add(side, "er"), side),
        mark=contrast.abs().where(profiles["level"].isna(), contrast),
    )
    table = table[table["mark"] >= _WORTH_NAMING].sort_values(
        "mark", ascending=False, kind="stable"
    )
    table = table.drop_duplicates(["group", "variable"])
    return [
        ", ".join(
            f"{row.word} {row.variable} ({brief(row.value)} against {brief(row.others)})"
            if pd.isna(row.level)
            else f"{row.variable} = {row.level} ({row.value:.0%} against {row.others:.0%})"
            for row in table[table["group"] == group].head(_NAMED).itertuples()
        )
        or "between the others, or apart only in a combination of variables"
        for group in range(profiles["group"].nunique())
    ]


def brief(value: float) -> str:
    """Write a median with about four digits."""
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"
