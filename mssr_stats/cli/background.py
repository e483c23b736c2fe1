"""`mssr background`: the background of a video, and the models that its pixels chose."""

import argparse
from typing import Any

from mssr_stats.cli.options import add_run_options
from mssr_stats.cli.video_options import (
    add_out_option,
    add_video_options,
    folder_outputs,
    frame_position,
    open_video,
    picture_output,
    video_inputs,
)
from mssr_stats.runtime import check_outputs


def add_model_options(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    """Add the options that `mssr background` and `mssr segment` share."""
    group = parser.add_argument_group("the model")
    group.add_argument(
        "--method",
        default="mixture",
        help="mixture (the default), stauffer_grimson, median, mean, approximate_median, "
        "running_average, previous_frame or fixed_frame",
    )
    group.add_argument(
        "--criterion", default="ICOMP_PEU", help="selects the mixtures (default: %(default)s)"
    )
    group.add_argument(
        "--stabilize",
        action=argparse.BooleanOptionalAction,
        help="align the frames always or never (default: where it helps)",
    )
    group.add_argument(
        "--learning-rate", type=float, metavar="RATE", help="of running_average, stauffer_grimson"
    )
    return group


def model_options(args: argparse.Namespace) -> dict[str, Any]:
    """Return the shared options as keyword arguments."""
    names = ("method", "criterion", "stabilize", "learning_rate", "n_jobs")
    return {name: getattr(args, name) for name in names}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    add_out_option(parser, "the background image, or a folder for it and the report")
    parser.add_argument("--report", metavar="PAGE", help="an HTML page with the maps of the models")
    add_video_options(parser)
    group = add_model_options(parser)
    group.add_argument(
        "--rule",
        default="neighbours",
        help="which component is the background: neighbours (the default) or heaviest",
    )
    group.add_argument(
        "--reference", metavar="FRAME", help="keep this frame's view: number or time"
    )
    group.add_argument("--max-frames", type=int, metavar="N", help="use at most N, spread evenly")
    add_run_options(parser)


def run(args: argparse.Namespace) -> None:
    """Fit the background, write it, and print its summary."""
    with folder_outputs(args, out="background.png", report="report.html") as options:
        _run(options)


def _run(args: argparse.Namespace) -> None:
    from mssr_stats.frames.io.write import write_image
    from mssr_stats.video.background.fitting import fit_background

    inputs = video_inputs(args)
    check_outputs(inputs, image=args.out, report=args.report)
    clip = open_video(args)
    out, white = picture_output(args, clip)
    reference = None if args.reference is None else frame_position(clip, args.reference, 0)
    background = fit_background(
        clip, rule=args.rule, reference=reference, max_frames=args.max_frames, **model_options(args)
    )
    write_image(out, background.image, white, inputs)
    if args.report:
        background.report(args.report, args.call, inputs)
    print(background.summary())
