"""`mssr track`: the paths of a video's moving objects, and counts across a line."""

import argparse

from mssr_stats.cli.options import add_run_options
from mssr_stats.cli.segment import add_mask_options, mask_options
from mssr_stats.cli.video_options import add_out_option, add_video_options, open_video, video_inputs
from mssr_stats.runtime import check_outputs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    add_out_option(parser, "the table, with a row for each frame and object (.csv, .xlsx, ...)")
    parser.add_argument("--tracks", metavar="TABLE", help="also write a row for each object")
    parser.add_argument(
        "--line",
        nargs=4,
        type=float,
        metavar=("X0", "Y0", "X1", "Y1"),
        help="count the objects that cross this line",
    )
    parser.add_argument("--crossings", metavar="TABLE", help="also write a row for each crossing")
    parser.add_argument("--overlay", metavar="VIDEO", help="the video with the tracks drawn in")
    parser.add_argument("--report", metavar="PAGE", help="an HTML page with a plot of the paths")
    parser.add_argument(
        "--min-frames", type=int, default=5, metavar="N", help="ignore briefer objects (default: 5)"
    )
    parser.add_argument(
        "--max-gap",
        type=int,
        default=25,
        metavar="N",
        help="frames one may be hidden (default: 25)",
    )
    add_video_options(parser)
    add_mask_options(parser)
    add_run_options(parser)


def run(args: argparse.Namespace) -> None:
    """Follow the objects, write the tables and pictures, and print the summary."""
    from mssr_stats.tables import write_table
    from mssr_stats.video.tracking.lines import check_line
    from mssr_stats.video.tracking.tracker import track

    if str(args.video) == "-":
        raise ValueError("Tracks need a recording. Only `mssr segment --live` reads a pipe.")
    inputs, tables = video_inputs(args), [args.out, args.tracks, args.crossings]
    check_outputs(inputs, table=tables, video=args.overlay, report=args.report)
    if args.crossings and not args.line:
        raise ValueError("--crossings needs a line. Give --line X0 Y0 X1 Y1.")
    clip = open_video(args)
    if args.line:
        check_line(args.line, clip.roi)
    found = track(clip, min_frames=args.min_frames, max_gap=args.max_gap, **mask_options(args))
    write_table(found.table, args.out, inputs=inputs)
    if args.tracks:
        write_table(found.tracks, args.tracks, index=True, inputs=inputs)
    if args.crossings:
        write_table(found.crossings(args.line), args.crossings, inputs=inputs)
    if args.overlay:
        found.overlay(args.overlay, args.line, inputs)
    if args.report:
        found.report(args.report, call=args.call, inputs=inputs, line=args.line)
    print(found.summary(args.line))
