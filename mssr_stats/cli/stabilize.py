"""mssr stabilize: remove camera shake from a video."""

import argparse

from mssr_stats.cli.options import add_run_options
from mssr_stats.cli.video_options import (
    add_out_option,
    add_video_options,
    frame_position,
    open_video,
    video_inputs,
)
from mssr_stats.runtime import check_outputs, progress


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_out_option(
        parser, "a video (.mp4, .mov, or lossless .mkv, .avi, .tif), or a folder for PNG files"
    )
    parser.add_argument("--table", metavar="CSV", help="also write each frame's motion")
    parser.add_argument(
        "--valid", metavar="PATH", help="also write a video that is white where frames have data"
    )
    parser.add_argument(
        "--model",
        default="auto",
        choices=("auto", "translation", "rigid", "similarity", "affine", "projective"),
        help="the motion model (default: the simplest that fits each frame)",
    )
    parser.add_argument(
        "--reference", metavar="FRAME", help="keep the view of this frame number or time"
    )
    add_video_options(parser)
    add_run_options(parser)


def run(args: argparse.Namespace) -> None:
    from mssr_stats.frames.align.warp import coverage
    from mssr_stats.frames.io.depths import output_white
    from mssr_stats.frames.io.write import write_video
    from mssr_stats.tables import write_table
    from mssr_stats.video.camera import camera_motion
    from mssr_stats.video.stabilization import describe_motion, steady_frames

    inputs = video_inputs(args)
    check_outputs(inputs, video=[args.out, args.valid], table=args.table)
    clip = open_video(args)
    white = output_white(args.out, clip)
    motion = camera_motion(clip, args.model, frame_position(clip, args.reference, 0))

    frames = (frame for frame, _ in steady_frames(clip, motion, args.n_jobs))
    counted = progress(frames, "Writing", len(clip), "frame")
    write_video(args.out, counted, like=clip, white=white, inputs=inputs)
    if args.valid:
        shown = True if clip.ignore is None else ~clip.ignore
        masks = (coverage(m, clip.frame_shape, clip.ignore) & shown for m in motion.to_anchor)
        write_video(args.valid, masks, like=clip, inputs=inputs)
    if args.table:
        write_table(motion.table, args.table, index=True, inputs=inputs)
    print(describe_motion(motion, clip.frame_shape))
