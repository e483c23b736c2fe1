"""The summary, the figure and the HTML sections of an enhanced frame."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import cv2
import numpy as np

from mssr_stats.frames.io.images import to_integers, white_level
from mssr_stats.frames.io.regions import box_slices, format_time
from mssr_stats.report import Picture, Section, Summary, Table, new_figure, series_style
from mssr_stats.video.enhancement.objects import EnlargedFrame

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SHOWN_SIZE = 800  # pixels
_PLOTTED, _REPORTED = 2, 12  # the largest objects


def summarise(out: EnlargedFrame) -> Summary:
    """Describe the frame, the background and the objects."""
    height, width = out.image.shape[:2]
    time = "" if out.time is None else f" ({format_time(out.time)})"
    blur = (
        "" if out.psf is None else f" The blur is {out.psf:.2f} pixels wide (standard deviation)."
    )
    sources = out.sources
    alone = [str(label) for label, found in enumerate(out.objects, 1) if len(found.frames) == 1]
    return Summary(
        "Enhanced frame",
        f"Frame {out.number}{time} at scale {out.scale}: {width} x {height} pixels, by the method "
        f"{out.method}.{blur}",
        f"The background comes from {len(out.background.frames)} frames and gives "
        f"{np.mean(sources == 0):.0%} of the picture, the objects give {np.mean(sources > 0):.0%}, "
        f"and {np.mean(sources < 0):.0%} comes from the reference frame alone.",
        Table(out.table.drop(columns="frame"), decimals=2)
        if out.objects
        else "Nothing moves in this frame.",
        f"Boxes count from the corner {out.roi[:2]} of the region of interest."
        if out.objects and any(out.roi[:2])
        else None,
        f"No other frame fits object {', '.join(alone)}: its finer detail is inferred, not seen."
        if alone
        else None,
    )


def before_and_after(out: EnlargedFrame) -> Figure:
    """Show the frame and its largest objects: bicubic on the left, enhanced on the right."""
    before = _bicubic(out)
    windows = [box_slices(found.box, out.scale) for found in out.objects[:_PLOTTED]]
    pairs = [(before, out.image), *((before[window], out.image[window]) for window in windows)]
    heights = [float(np.clip(5 * len(left) / left.shape[1], 1, 4)) for left, _ in pairs]
    figure = new_figure(10, sum(heights) + 0.4)
    axes = figure.subplots(len(pairs), 2, squeeze=False, height_ratios=heights)
    for row, pair in zip(axes, pairs, strict=True):
        for ax, picture in zip(row, pair, strict=True):
            _show(ax, out, picture)
    axes[0, 0].set_title("Bicubic")
    axes[0, 1].set_title("Enhanced")
    for label, ax in enumerate(axes[1:, 0], 1):
        ax.set_ylabel(f"object {label}")
    return figure


def sections(out: EnlargedFrame, with_sd: bool) -> list[Section]:
    """Return the page: the result, then each stage in turn."""
    before = _bicubic(out)
    objects = []
    for label, found in enumerate(out.objects[:_REPORTED], 1):
        pictures = {"Bicubic": before[box_slices(found.box, out.scale)], "Enhanced": found.image}
        figure = _row(out, pictures, found.sd if with_sd else None)
        used = ", ".join(map(str, found.numbers))
        objects.append(
            Picture(figure, f"Object {label}, from frame{'s' * (len(found.numbers) > 1)} {used}.")
        )
    more = len(out.objects) - _REPORTED
    sd = out.sd if with_sd else None
    return [
        Section("Summary", *summarise(out).blocks),
        Section(
            "Before and after",
            Picture(_large(out, before), "Before: the frame enlarged by bicubic interpolation."),
            Picture(_large(out, out.image), "After: the enhanced frame."),
        ),
        Section(
            "Objects",
            *objects,
            f"{more} smaller objects are in the table only." if more > 0 else None,
            None if objects else "None.",
        ),
        Section("Stabilisation", Picture(out.motion.plot(), "The camera's shift in each frame.")),
        Section(
            "Segmentation and tracks",
            Picture(
                _tracks(out),
                "Left: the moving pixels. Right: each object's outline, and its motion over three "
                "frames.",
            ),
        ),
        Section(
            "Background",
            Picture(
                _large(out, out.background.image),
                "Reconstructed from its own pixels. What no frame shows is filled in smoothly, "
                "and is not used.",
            ),
        ),
        Section(
            "Uncertainty",
            None if sd is None else Picture(_row(out, {}, sd), "In the frames' own units."),
            "The standard deviations take the motion, the blur, the noise and the masks as known."
            if sd is not None
            else "No standard deviations were computed.",
        ),
    ]


def _bicubic(out: EnlargedFrame) -> np.ndarray:
    frame = out.frame.astype(np.float32)
    return cv2.resize(frame, out.image.shape[1::-1], interpolation=cv2.INTER_CUBIC)


def _bytes(out: EnlargedFrame, picture: np.ndarray) -> np.ndarray:
    white, peak = white_level(out.frame), float(out.frame.max())
    # A dark scene, or few bits in a wide type, is stretched.
    return to_integers(picture, peak if 0 < peak < white / 4 else white)


def _large(out: EnlargedFrame, picture: np.ndarray) -> np.ndarray:
    """Repeat the pixels of a small picture, such as a number plate's, until they can be seen."""
    times = max(_SHOWN_SIZE // max(picture.shape[:2]), 1)
    return _bytes(out, picture).repeat(times, axis=0).repeat(times, axis=1)


def _show(ax: Any, out: EnlargedFrame, picture: np.ndarray) -> None:
    ax.imshow(_bytes(out, picture), cmap="gray", vmin=0, vmax=255)
    ax.set(xticks=[], yticks=[])


def _row(out: EnlargedFrame, pictures: dict[str, np.ndarray], sd: np.ndarray | None) -> Figure:
    """Show pictures side by side, and after them a standard deviation."""
    shown = [*pictures.values(), *([] if sd is None else [sd])]
    height, width = shown[0].shape[:2]
    figure = new_figure(8.5, float(np.clip(7.5 / len(shown) * height / width, 1, 5.5)) + 0.4)
    axes = figure.subplots(1, len(shown), squeeze=False)[0]
    for ax, (title, picture) in zip(axes, pictures.items(), strict=False):
        _show(ax, out, picture)
        ax.set_title(title)
    if sd is not None:
        spread = np.atleast_3d(sd).mean(axis=2)
        image = axes[-1].imshow(spread, cmap="magma", vmin=0, vmax=np.percentile(spread, 99.5))
        axes[-1].set(xticks=[], yticks=[], title="Standard deviation")
        figure.colorbar(image, ax=axes[-1], shrink=0.8)
    return figure


def _tracks(out: EnlargedFrame) -> Figure:
    figure = _row(out, {"Mask": out.mask * out.frame.max(), "Objects": out.frame}, None)
    ax = figure.axes[1]
    for label, found in enumerate(out.objects, 1):
        x0, y0, x1, y1 = found.box
        colour = series_style((label + 3) % 6)["color"]
        x, y = np.arange(x0 - 1, x1 + 1), np.arange(y0 - 1, y1 + 1)
        ax.contour(x, y, np.pad(found.mask, 1), [0.5], colors=[colour], linewidths=1.2)
        centre = np.array([x0 + x1, y0 + y1]) / 2
        if np.isfinite(found.velocity).all():
            arrow = {"arrowstyle": "->", "color": colour, "linewidth": 2}
            ax.annotate("", centre + 3 * np.array(found.velocity), centre, arrowprops=arrow)
        plate = {"facecolor": colour, "edgecolor": "none", "pad": 1.5}
        ax.text(x0, y0, str(label), color="white", va="top", bbox=plate)
    ax.set(xlim=(-0.5, out.mask.shape[1] - 0.5), ylim=(len(out.mask) - 0.5, -0.5))
    return figure
