"""What `track` returns."""

import os
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from mssr_stats.frames.io.clip import Clip
from mssr_stats.frames.io.write import write_video
from mssr_stats.report import Picture, Result, Section, Summary, Table
from mssr_stats.video.tracking.lines import check_line, directions, find_crossings
from mssr_stats.video.tracking.linking import Trail
from mssr_stats.video.tracking.views import overlay_frames, plot_paths

_BOX = ["x0", "y0", "x1", "y1"]
_SMOOTHING = 5  # frames over which a velocity is averaged
_GROUP = 2  # multiple of the usual area from which an object may be a group
_LISTED = 20  # objects in a summary


class Tracks(Result):
    """The objects of a video. Positions are in pixels of the source's uncut frames.

    Attributes:
        table: A row for each frame and object: `frame` and `time` in the source, `track`, the
            centroid `x`, `y`, the box `x0`, `y0`, `x1`, `y1`, the `area`, the velocity `dx`, `dy`
            and its length `speed` in pixels a frame, `speed_per_second`, and the `state`: "seen",
            "overlapping" (it shares a region, so the row is an estimate) or "hidden"
            (interpolated).
        tracks: A row for each object, indexed by `track`: its first and last frame, time and place,
            its frames, median area and mean speed, and the length of its path.
    """

    libraries = ("av", "opencv-python-headless")

    def __init__(self, clip: Clip, trails: Sequence[Trail]) -> None:
        self._clip, self.inputs = clip, [clip.name]
        self.table = _table(clip, trails)
        steps = self.table.groupby("track")["frame"].diff()
        self.tracks = (
            self.table.assign(distance=self.table["speed"] * steps)
            .groupby("track")
            .agg(
                first_frame=("frame", "first"),
                last_frame=("frame", "last"),
                first_time=("time", "first"),
                last_time=("time", "last"),
                n_frames=("frame", "size"),
                first_x=("x", "first"),
                first_y=("y", "first"),
                last_x=("x", "last"),
                last_y=("y", "last"),
                area=("area", "median"),
                speed=("speed", "mean"),
                speed_per_second=("speed_per_second", "mean"),
                distance=("distance", "sum"),
            )
            .round(dict.fromkeys(["speed", "speed_per_second", "distance"], 2))
        )

    def __len__(self) -> int:
        return len(self.tracks)

    def crossings(self, line: Sequence[float]) -> pd.DataFrame:
        """Return a row for each crossing of the line from (x0, y0) to (x1, y1).

        The columns are `track`, the first `frame` and `time` beyond the line, and the `direction`:
        "left" or "right" for an upright line, and "up" or "down" for a level one. An object that
        only wavers on the line does not cross it. `area` helps to spot a group, and `estimated` is
        True if the object was hidden or in a group as it crossed, so that the row is a guess.
        """
        return find_crossings(self.table, check_line(line, self._clip.roi))

    def count(self, line: Sequence[float]) -> pd.Series:
        """Return the number of `crossings` of a line in each direction."""
        names = sorted(directions(check_line(line, self._clip.roi)))
        return self.crossings(line)["direction"].value_counts().reindex(names, fill_value=0)

    def summary(self, line: Sequence[float] | None = None) -> Summary:
        """Describe the clip and its objects, with the counts across a `line` if one is given."""
        numbers, (height, width) = self._clip.numbers, self._clip.frame_shape[:2]
        columns = ["first_frame", "last_frame", "area", "speed", "distance"]
        if self._clip.times is not None:
            columns[2:2] = ["first_time", "last_time"]
        caption = "Area and distance are in pixels, and speed in pixels a frame"
        caption += f"; the first {_LISTED} objects" * (len(self) > _LISTED)
        return Summary(
            "Tracks",
            f"{len(self):,} object{'s' * (len(self) != 1)} in frames {numbers[0]} to "
            f"{numbers[-1]}, of {width} x {height}.",
            Table(self.tracks[columns].head(_LISTED), caption, 1) if len(self) else None,
            *([] if line is None else self._describe_crossings(line)),
        )

    def _describe_crossings(self, line: Sequence[float]) -> list[Any]:
        found, ends = self.crossings(line), check_line(line, self._clip.roi).ravel()
        large = found.loc[found["area"] > _GROUP * found["area"].median(), "track"].unique()
        return [
            Table(
                self.count(line).to_frame(),
                "Crossings of the line from ({:g}, {:g}) to ({:g}, {:g})".format(*ends),
            ),
            Table(
                found.dropna(axis=1, how="all").head(_LISTED).set_index("track"),
                "Each crossing" + f"; the first {_LISTED}" * (len(found) > _LISTED),
                1,
            )
            if len(found)
            else None,
            f"These objects are over {_GROUP} times the usual size, and may be groups that "
            f"count once: {', '.join(map(str, large[:_LISTED]))}."
            if len(large)
            else None,
        ]

    def plot(self, line: Sequence[float] | None = None, ax: Any = None) -> Any:
        """Draw each object's path over the middle frame, with any `line`; return the axes."""
        ends = None if line is None else check_line(line, self._clip.roi)
        return plot_paths(self.table, self._clip, ends, ax)

    def sections(self, line: Sequence[float] | None = None) -> list[Section]:
        """Return the summary and the plot, for a report."""
        picture = Picture(self.plot(line).figure, "An arrow marks where each path ends.")
        return [Section("Tracks", *self.summary(line).blocks, picture)]

    def overlay(
        self,
        path: str | os.PathLike[str],
        line: Sequence[float] | None = None,
        inputs: Iterable[object] = (),
    ) -> None:
        """Write the video with each object's box, number and recent path drawn in.

        `path` is a video file or a folder, as in `write_video`. It never replaces one of `inputs`.
        """
        ends = None if line is None else check_line(line, self._clip.roi)
        frames = overlay_frames(self.table, self._clip, ends)
        write_video(path, frames, like=self._clip, white=255, inputs=inputs)


def _table(clip: Clip, trails: Sequence[Trail]) -> pd.DataFrame:
    """Return the trails' sightings as rows, with the frames between them interpolated."""
    names = ["position", "track", "x", "y", *_BOX, "area", "dx", "dy", "state"]
    parts = [np.empty((0, len(names))), *map(_filled, trails)]
    table = pd.DataFrame(np.concatenate(parts), columns=names).sort_values(["position", "track"])
    at = table.pop("position").to_numpy(int)
    table.insert(0, "frame", clip.numbers[at])
    table.insert(1, "time", np.nan if clip.times is None else clip.times[at].round(6))
    table[["x", "y"]] += np.array(clip.roi[:2])
    table[_BOX] = table[_BOX].round() + np.tile(clip.roi[:2], 2)
    moved = np.hypot(table["dx"], table["dy"])  # from one chosen frame to the next
    stride = np.gradient(clip.numbers)[at]
    table[["dx", "dy"]] /= stride[:, None]
    table["speed"] = moved / stride
    seconds = np.nan if clip.times is None else np.gradient(clip.times)[at]
    table["speed_per_second"] = moved / seconds
    table["state"] = np.array(["seen", "overlapping", "hidden"])[table.pop("state").astype(int)]
    table = table.astype(dict.fromkeys(["track", *_BOX], int)).reset_index(drop=True)
    return table.round(dict.fromkeys(["x", "y", "dx", "dy", "speed", "speed_per_second"], 2))


def _filled(trail: Trail) -> np.ndarray:
    seen = np.array([np.hstack(each) for each in trail.sightings], float)
    at = np.arange(seen[0, 0], seen[-1, 0] + 1)
    _, *place, area, dx, dy, state = (
        np.interp(at, seen[known, 0], column[known]) if known.any() else np.zeros(len(at))
        for column, known in zip(seen.T, ~np.isnan(seen.T), strict=True)
    )
    hidden = ~np.isin(at, seen[:, 0])
    area[hidden], state[hidden] = np.nan, 2
    moves = pd.DataFrame({"dx": dx, "dy": dy}).rolling(_SMOOTHING, 1, center=True).mean()
    return np.column_stack([at, np.full(len(at), trail.number), *place, area, moves, state])
