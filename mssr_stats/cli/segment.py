"""`mssr segment`: the masks of a video's moving objects."""

import argparse
from collections.abc import Iterator

import numpy as np

from mssr_stats.cli.background import add_model_options, model_options
from mssr_stats.cli.options import add_run_options
from mssr_stats.cli.video_options import add_out_option, add_video_options, open_video, video_inputs
from mssr_stats.runtime import check_outputs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    add_out_option(parser, "a video file, or a folder for PNG files")
    parser.add_argument(
        "--probabilities", action="store_true", help="write probabilities, 0 to 255, not masks"
    )
    add_video_options(parser)
    add_model_options(parser)
    add_run_options(parser)


def run(args: argparse.Namespace) -> None:
    """Write the masks as they come, and say how much moved."""
    from mssr_stats.frames.io.write import write_video
    from mssr_stats.video.segmentation.segmenter import iter_segment

    inputs = video_inputs(args)
    check_outputs(inputs, video=args.out)
    clip = open_video(args)
    maps = iter_segment(clip, probabilities=args.probabilities, **model_options(args))
    shares = []

    def counted() -> Iterator[np.ndarray]:
        for picture in maps:
            shares.append(np.count_nonzero(picture > 0.5) / picture.size)
            yield np.rint(255 * picture).astype(np.uint8) if args.probabilities else picture

    write_video(args.out, counted(), like=clip, inputs=inputs)
    print(f"Segmented frames {clip.numbers[0]} to {clip.numbers[-1]} into {args.out}.")
    if any(shares):
        print(
            f"Objects appear in {np.count_nonzero(shares):,} of {len(shares):,} frames, and cover "
            f"most in frame {clip.numbers[np.argmax(shares)]}: {max(shares):.1%} of the picture."
        )
    else:
        print(f"Nothing moves in these {len(shares):,} frames.")
