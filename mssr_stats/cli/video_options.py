"""The options with which every video command chooses its frames."""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from mssr_stats.runtime import atomic_output, is_folder

if TYPE_CHECKING:
    from mssr_stats.frames.io.clip import Clip

_BOX = ("X0", "Y0", "X1", "Y1")


def add_out_option(parser: argparse.ArgumentParser, meaning: str) -> None:
    """Add `--out`, which every video command needs."""
    parser.add_argument("--out", required=True, metavar="PATH", help=meaning)


def add_video_options(parser: argparse.ArgumentParser) -> None:
    """Add the VIDEO argument and the options that choose a part of it."""
    parser.add_argument("video", metavar="VIDEO", help="a video file or a folder of images")
    group = parser.add_argument_group("choosing frames")
    group.add_argument("--start", type=int, metavar="N", help="the first frame, counted from 0")
    group.add_argument("--stop", type=int, metavar="N", help="the frame after the last")
    group.add_argument("--step", type=int, metavar="N", help="take every Nth frame")
    group.add_argument(
        "--span", nargs=2, metavar=("FROM", "TO"), help="a time span, such as 03:10 03:14"
    )
    group.add_argument(
        "--roi", nargs=4, type=int, metavar=_BOX, help="work on this region of the frames only"
    )
    group.add_argument(
        "--ignore",
        nargs=4,
        type=int,
        action="append",
        metavar=_BOX,
        help="ignore this region, such as a burnt-in clock (may be repeated)",
    )
    group.add_argument("--ignore-mask", metavar="IMAGE", help="ignore where this image is white")
    group.add_argument("--channel", type=int, metavar="N", help="take one channel, from 0")
    group.add_argument("--fps", type=float, help="the frame rate of a folder of images")


def open_video(args: argparse.Namespace, min_frames: int = 2) -> "Clip":
    """Return the frames that the options choose, not yet read."""
    from mssr_stats.frames.io.clip import open_clip

    clip = open_clip(
        args.video,
        start=args.start,
        stop=args.stop,
        step=args.step,
        span=args.span,
        ignore=args.ignore_mask,
        fps=args.fps,
        channel=args.channel,
        min_frames=min_frames,
    )
    return open_clip(clip, roi=args.roi, ignore=args.ignore)


def video_inputs(args: argparse.Namespace) -> list[str | None]:
    """Return the paths that no output may replace."""
    return [args.video, args.ignore_mask]


@contextmanager
def folder_outputs(args: argparse.Namespace, **names: str) -> Iterator[argparse.Namespace]:
    """Yield the options. If `--out` is a folder, each output not given gets its name in there."""
    if not is_folder(args.out):
        yield args
        return
    given = vars(args) | {"out": None, "in_folder": True}
    with atomic_output(args.out, video_inputs(args), folder=True) as draft:
        paths = {option: given[option] or str(draft / name) for option, name in names.items()}
        yield argparse.Namespace(**given | paths)
    print(f"\nThe results are in {args.out}.")


def picture_output(args: argparse.Namespace, clip: "Clip") -> tuple[Path, float | None]:
    """Return the path and the `white` for the picture of `--out`, or refuse its format.

    In a folder the name is ours, and becomes that of a TIFF file if PNG cannot hold the values.
    """
    from mssr_stats.frames.io.depths import output_white, picture_format

    if not getattr(args, "in_folder", False):
        return Path(args.out), output_white(args.out, clip, overshoot=True)
    suffix, white = picture_format(clip)
    return Path(args.out).with_suffix(suffix), white


def frame_position(clip: "Clip", frame: str | None, default: int) -> int:
    """Return the position in the clip of a source frame number, or of a time such as 03:12."""
    from mssr_stats.frames.io.regions import parse_time

    if frame is None:
        return default
    if frame.isdecimal():
        if int(frame) not in clip.numbers:
            raise ValueError(
                f"Frame {frame} is not among the chosen frames, {clip.numbers[0]} to "
                f"{clip.numbers[-1]}."
            )
        return int(clip.numbers.searchsorted(int(frame)))
    time = parse_time(frame)
    if clip.times is None:
        raise ValueError(f"{clip.name} has no frame times. Give a frame number, or --fps.")
    if not clip.times[0] - 1 / clip.fps <= time <= clip.times[-1] + 1 / clip.fps:
        raise ValueError(f"The time {frame} lies outside the chosen frames.")
    return int(abs(clip.times - time).argmin())
