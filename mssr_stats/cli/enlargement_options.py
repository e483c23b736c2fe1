"""The options that superres, enhance and distill share."""

import argparse
from typing import Any

from mssr_stats.cli.options import add_run_options
from mssr_stats.cli.video_options import add_video_options


def add_enlargement_options(parser: argparse.ArgumentParser, scale: int) -> None:
    """Add the scale, the blur, the models, and the options that choose frames and threads."""
    add = parser.add_argument
    add("--scale", type=int, default=scale, metavar="Q", help=f"enlargement (default: {scale})")
    add("--psf", type=float, metavar="SD", help="the blur in pixels (default: estimated)")
    add("--prior", choices=("edge", "matern", "squared_exponential"), help="default: edge")
    add(
        "--errors",
        choices=("sensor", "codec"),
        help="the frames' errors: white noise, or compression (default: chosen from the frames)",
    )
    add(
        "--quantiser",
        type=float,
        metavar="STEP",
        help="the codec's step in 8-bit levels, or 1 if never compressed (default: from the file)",
    )
    add_video_options(parser)
    add_run_options(parser)


def enlargement_options(args: argparse.Namespace) -> dict[str, Any]:
    """Return those of them that were given, as keywords of the Python call."""
    names = ("psf", "prior", "errors", "quantiser", "random_state", "n_jobs")
    given = {name: getattr(args, name) for name in names}
    return {name: value for name, value in given.items() if value is not None}
