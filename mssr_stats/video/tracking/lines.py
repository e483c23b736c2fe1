"""Crossings of a line, for counting objects by direction."""

from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from mssr_stats.frames.io.regions import Box
from mssr_stats.video.tracking.linking import PARTED

_CLEARANCE = 0.15  # of an object's shorter side: how far beyond the line it has crossed it


def check_line(line: Any, roi: Box) -> np.ndarray:
    """Return the two ends (2, 2) of a line that passes near the region `roi`."""
    try:
        ends = np.array(line, float).reshape(2, 2)
    except (TypeError, ValueError):
        ends = np.full((2, 2), np.nan)
    if not np.isfinite(ends).all() or np.array_equal(*ends):
        raise ValueError(f"line is {line!r}. Give two different points, as (x0, y0, x1, y1).")
    if np.ptp(ends, axis=0).max() < 2:
        raise ValueError(
            f"The line {line!r} is under 2 pixels long. Give it in pixels, not shares."
        )
    if np.any(ends.max(axis=0) < roi[:2]) or np.any(ends.min(axis=0) > roi[2:]):
        raise ValueError(
            f"The line {line!r} lies outside the picture, which runs from ({roi[0]}, {roi[1]}) to "
            f"({roi[2]}, {roi[3]}). Give it in pixels of the uncut frames."
        )
    return ends


def directions(ends: np.ndarray) -> tuple[str, str]:
    """Return the names of the two ways across a line: against the image's axis, and along it."""
    across, down = np.abs(ends[1] - ends[0])
    return ("left", "right") if down >= across else ("up", "down")


def find_crossings(table: pd.DataFrame, ends: np.ndarray) -> pd.DataFrame:
    """Return the rows of a table of tracks at which an object has just crossed a line."""
    along, names = ends[1] - ends[0], directions(ends)
    normal = np.array([along[1], -along[0]]) / np.hypot(*along)
    normal *= np.sign(normal[int(names[0] == "up")])
    rows, ways, guessed = [], [], []
    for _, path in table.groupby("track"):
        points = path[["x", "y"]].to_numpy() - ends[0]
        offsets = points @ normal
        side = np.minimum(path["x1"] - path["x0"], path["y1"] - path["y0"]).median()
        beyond, seen = offsets > 0, path["state"].eq("seen").to_numpy()
        clear = seen & (np.abs(offsets) > _CLEARANCE * side)  # a guessed place proves no crossing
        clear[[0, -1]] = True
        steps = np.flatnonzero(clear)
        areas, moves = path["area"].to_numpy(), path[["dx", "dy"]].to_numpy() @ normal
        for last, this in pairwise(steps):
            if beyond[last] != beyond[this]:
                t = last + 1 + np.flatnonzero(beyond[last:this] == beyond[last])[-1]
                share = offsets[t - 1] / (offsets[t - 1] - offsets[t])
                place = (points[t - 1] + share * (points[t] - points[t - 1])) @ along
                # When a couple parts, its centroid jumps back to the one who lags.
                jump = areas[t] < PARTED * areas[t - 1] and moves[t] * offsets[t] < 0
                if 0 <= place <= along @ along and not jump:
                    rows.append(path.index[t])
                    guessed.append(not seen[[last, t - 1, t, this]].all())
                    ways.append(names[int(beyond[this])])
    found = table.loc[rows, ["track", "frame", "time"]].assign(
        direction=np.array(ways, str), area=table["area"][rows], estimated=np.array(guessed, bool)
    )
    return found.sort_values(["frame", "track"], ignore_index=True)
