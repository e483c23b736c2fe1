"""`mssr segment`: the masks of a video's moving objects."""

import argparse
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from mssr_stats.cli.background import add_model_options, model_options
from mssr_stats.cli.options import add_run_options
from mssr_stats.cli.video_options import add_out_option, add_video_options, open_video, video_inputs
from mssr_stats.runtime import check_outputs


def add_mask_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that `mssr segment` and `mssr track` share."""
    group = add_model_options(parser)
    group.add_argument(
        "--sensitivity",
        type=float,
        default=1.0,
        metavar="S",
        help="2 finds fainter objects, and 0.5 raises fewer false alarms (default: 1)",
    )
    group.add_argument("--min-size", type=int, metavar="N", help="the fewest pixels of an object")


def mask_options(args: argparse.Namespace) -> dict[str, Any]:
    """Return the shared options as keyword arguments."""
    return model_options(args) | {"sensitivity": args.sensitivity, "min_size": args.min_size}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    add_out_option(parser, "a video file, or a folder for PNG files")
    parser.add_argument(
        "--probabilities", action="store_true", help="write probabilities, 0 to 255, not masks"
    )
    parser.add_argument(
        "--live",
        action="store_true",
        help="answer each frame as it comes. VIDEO may then be a URL, a camera's number, a named "
        "pipe, or - for the standard input. Ctrl-C ends the job and keeps the masks",
    )
    parser.add_argument(
        "--timeout",
        type=float,
        default=10.0,
        metavar="SECONDS",
        help="how long to wait for a live frame (default: 10)",
    )
    add_video_options(parser)
    add_mask_options(parser)
    add_run_options(parser)


def run(args: argparse.Namespace) -> None:
    """Write the masks as they come, and say how much moved."""
    from mssr_stats.cli.live_output import write_live
    from mssr_stats.frames.io.feeds import Feed, is_recording
    from mssr_stats.frames.io.write import write_video
    from mssr_stats.video.segmentation.segmenter import iter_segment

    inputs = video_inputs(args)
    check_outputs(inputs, video=args.out)
    options = mask_options(args) | {"probabilities": args.probabilities, "live": args.live}
    tally = _Tally()
    if args.live:
        if is_recording(args.video):
            feed = Feed(open_video(args, min_frames=1), args.timeout)
        elif args.ignore and args.ignore_mask:
            raise ValueError("A live source takes --ignore or --ignore-mask, but not both.")
        else:
            choice = {
                name: getattr(args, name) for name in ("start", "stop", "step", "span", "roi")
            }
            ignore = args.ignore or args.ignore_mask
            feed = Feed(args.video, args.timeout, ignore=ignore, fps=args.fps, **choice)
        maps = iter_segment(feed, **options)
        pictures = tally.of((feed.number, each) for each in maps)
        print(write_live(args.out, pictures, feed, inputs))
    else:
        clip: Any = open_video(args) if is_recording(args.video) else args.video
        maps = iter_segment(clip, **options)
        pictures = tally.of(zip(clip.numbers, maps, strict=True))
        write_video(args.out, pictures, like=clip, inputs=inputs)
    print(tally.describe(args.out))


class _Tally:
    """Counts what the masks show as they pass, in constant memory."""

    def __init__(self) -> None:
        self.first = self.last = self.count = self.busy = self.busiest = 0
        self.most = 0.0

    def of(self, maps: Iterable[tuple[int, np.ndarray]]) -> Iterator[np.ndarray]:
        """Yield the numbered maps as pictures to write."""
        for number, picture in maps:
            share = float(np.count_nonzero(picture > 0.5) / picture.size)
            self.first, self.last = self.first if self.count else number, number
            self.count, self.busy = self.count + 1, self.busy + (share > 0)
            if share > self.most:
                self.most, self.busiest = share, number
            yield picture if picture.dtype == bool else np.rint(255 * picture).astype(np.uint8)

    def describe(self, out: str) -> str:
        """Say which frames were written, and how much moved in them."""
        moved = (
            f"Objects appear in {self.busy:,} of {self.count:,} frames, and cover most in frame "
            f"{self.busiest}: {self.most:.1%} of the picture."
        )
        nothing = f"Nothing moves in these {self.count:,} frames."
        written = f"Segmented frames {self.first} to {self.last} into {out}."
        return f"{written}\n{moved if self.busy else nothing}"
