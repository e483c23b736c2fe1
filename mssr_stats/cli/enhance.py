"""mssr enhance: sharpen a video's moving objects and its background."""

import argparse
from pathlib import Path

from mssr_stats.cli.enlargement_options import add_enlargement_options, enlargement_options
from mssr_stats.cli.video_options import frame_position, open_video, video_inputs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out",
        required=True,
        metavar="PATH",
        help="a folder, for one frame with its objects, standard deviations, table and report; "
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
    from mssr_stats.frames.io.images import white_level
    from mssr_stats.frames.io.write import (
        VIDEO_OUTPUTS,
        check_image_output,
        check_video_output,
        is_folder,
        write_image,
    )
    from mssr_stats.runtime import atomic_output, check_output
    from mssr_stats.video.enhancement.result import check_folder
    from mssr_stats.video.enhancement.sliding import enhance_video
    from mssr_stats.video.enhancement.still import enhance

    inputs, folder = video_inputs(args), is_folder(args.out)
    every_frame = not folder and Path(args.out).suffix.lower() in VIDEO_OUTPUTS
    if every_frame and (args.reference or args.report):
        raise ValueError("--reference and --report are for one frame. Give --out a folder.")
    if folder:
        check_folder(args.out)
    targets = [
        (check_video_output if folder or every_frame else check_image_output)(args.out, inputs)
    ]
    targets += [check_output(path, inputs) for path in (args.table, args.report) if path]
    if len(set(targets)) < len(targets):
        raise ValueError("--out, --table and --report must have different names.")

    clip = open_video(args)
    settings = {"method": args.method, **enlargement_options(args)}
    if every_frame:
        table = enhance_video(clip, args.out, args.scale, **settings)
        print(
            f"{len(clip):,} frames at scale {args.scale}, with {table['object'].nunique()} objects."
        )
    else:
        reference = frame_position(clip, args.reference, len(clip) // 2)
        out = enhance(clip, args.scale, reference, **settings)
        if folder:
            out.save(args.out, sd=args.sd, call=args.call, inputs=inputs)
        else:
            write_image(args.out, out.image, white_level(out.frame), inputs)
        if args.report:
            out.report(args.report, sd=args.sd, call=args.call, inputs=inputs)
        table = out.table
        print(out.summary())
    if args.table:
        with atomic_output(args.table, inputs) as draft:
            table.to_csv(draft, index=False)
