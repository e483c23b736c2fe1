"""mssr enhance: sharpen a video's moving objects and its background."""

import argparse
from pathlib import Path

from mssr_stats.cli.enlargement_options import add_enlargement_options, enlargement_options
from mssr_stats.cli.video_options import (
    add_out_option,
    frame_position,
    open_video,
    picture_output,
    video_inputs,
)
from mssr_stats.runtime import check_outputs, is_folder
from mssr_stats.runtime.output import MOVIES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_out_option(
        parser,
        "a folder, for one frame with its objects, standard deviations, table and report; "
        "an image (.png, .tif, .jpg), for the frame alone; or a video (.mp4, .mov, .mkv, .avi), "
        "for every frame",
    )
    parser.add_argument(
        "--reference",
        metavar="FRAME",
        help="the number or time of the frame to enlarge (default: the middle one)",
    )
    parser.add_argument("--method", default="bayes", help="as in mssr superres (default: bayes)")
    parser.add_argument("--table", metavar="CSV", help="also write the table of objects here")
    parser.add_argument("--report", metavar="HTML", help="also write the frame's report here")
    parser.add_argument(
        "--no-sd", dest="sd", action="store_false", help="skip the standard deviations, for speed"
    )
    add_enlargement_options(parser, scale=2)


def run(args: argparse.Namespace) -> None:
    from mssr_stats.frames.io.write import write_image
    from mssr_stats.tables import write_table
    from mssr_stats.video.enhancement.result import check_folder
    from mssr_stats.video.enhancement.sliding import enhance_video
    from mssr_stats.video.enhancement.still import enhance

    inputs, folder = video_inputs(args), is_folder(args.out)
    every_frame = not folder and Path(args.out).suffix.lower() in MOVIES
    if every_frame and (args.reference or args.report):
        raise ValueError("--reference and --report are for one frame. Give --out a folder.")
    if folder:
        check_folder(args.out)
    kind = "folder" if folder else "video" if every_frame else "image"
    check_outputs(inputs, **{kind: args.out}, table=args.table, report=args.report)

    clip = open_video(args)
    settings = {"method": args.method, **enlargement_options(args)}
    if every_frame:
        table = enhance_video(clip, args.out, args.scale, **settings)
        print(
            f"{len(clip):,} frames at scale {args.scale}, with {table['object'].nunique()} objects."
        )
    else:
        reference = frame_position(clip, args.reference, len(clip) // 2)
        white = None if folder else picture_output(args, clip)[1]
        out = enhance(clip, args.scale, reference, **settings)
        if folder:
            out.save(args.out, sd=args.sd, call=args.call, inputs=inputs)
        else:
            write_image(args.out, out.image, white, inputs)
        if args.report:
            out.report(args.report, sd=args.sd, call=args.call, inputs=inputs)
        table = out.table
        print(out.summary())
    if args.table:
        write_table(table, args.table, inputs=inputs)
