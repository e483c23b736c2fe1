"""`mssr background`: the background of a video, and the models that its pixels chose."""

import argparse

from mssr_stats.cli.options import add_run_options
from mssr_stats.cli.video_options import (
    add_video_options,
    folder_outputs,
    frame_position,
    open_video,
    video_inputs,
)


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
        "--learning-rate",
        type=float,
        metavar="RATE",
        help="of running_average and stauffer_grimson",
    )
    return group


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.add_argument(
        "--out",
        required=True,
        metavar="PATH",
        help="the background image, or a folder for it and the report",
    )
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
    from pathlib import Path

    from mssr_stats.frames.io.write import check_image_output, write_image
    from mssr_stats.runtime import check_output
    from mssr_stats.video.background.fitting import fit_background

    inputs = video_inputs(args)
    out = check_image_output(args.out, inputs)
    if args.report and check_output(args.report, inputs) == out:
        raise ValueError(f"--out and --report both name {Path(args.out)}. Give two names.")
    clip = open_video(args)
    background = fit_background(
        clip,
        args.method,
        criterion=args.criterion,
        rule=args.rule,
        stabilize=args.stabilize,
        reference=None if args.reference is None else frame_position(clip, args.reference, 0),
        max_frames=args.max_frames,
        learning_rate=args.learning_rate,
        n_jobs=args.n_jobs,
    )
    write_image(args.out, background.image, background.white, inputs)
    if args.report:
        background.report(args.report, args.call, inputs)
    print(background.summary())
