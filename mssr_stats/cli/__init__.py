"""The `mssr` command. Each subcommand is a module with `add_arguments(parser)` and `run(args)`."""

import argparse
import os
import shlex
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module

from mssr_stats import __version__
from mssr_stats.cli.options import on_scheduler
from mssr_stats.runtime.output import Terminated, unwinding_on_signals

COMMANDS = {
    "cluster": "Find the groups in a table.",
    "select": "Compare Gaussian mixtures of a table by information criteria.",
    "regress": "Choose the terms of a regression by information criteria.",
    "krige": "Fit a variogram and predict a map with its error.",
    "predict": "Apply a saved model to the rows of a table.",
    "background": "Estimate the background of a video.",
    "segment": "Find the moving objects in each frame of a video.",
    "track": "Follow the moving objects of a video, and count them.",
    "stabilize": "Remove camera shake from a video.",
    "superres": "Make one sharp image from several frames.",
    "enhance": "Sharpen a video's moving objects and its background.",
    "distill": "Find and sharpen the targets that recur in a set of frames.",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    words = list(sys.argv[1:] if argv is None else argv)
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):  # a terminal may lack a letter of a column's name
            stream.reconfigure(errors="backslashreplace")
    try:
        args = _parser(words).parse_args(words)
        args.call = shlex.join(["mssr", *words])
        scheduler = getattr(args, "scheduler", None)
        with unwinding_on_signals(), warnings.catch_warnings(), on_scheduler(scheduler):
            warnings.showwarning = lambda message, *_, **__: _say(f"warning: {message}")
            args.run(args)
        print(end="", flush=True)
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (ValueError, OSError) as error:
        _say(f"error: {error}")
        return 1
    except MemoryError:
        _say("error: The job ran out of memory. Give it a smaller part of the input.")
        return 1
    except KeyboardInterrupt:
        _say("interrupted")
        return 130
    except Terminated as signalled:
        _say("terminated")
        return int(signalled.code or 1)
    return 0


def _say(message: str) -> None:
    if sys.stderr is not None:  # or print would use standard output
        with suppress(OSError):  # the terminal may have closed
            print(f"mssr: {message}", file=sys.stderr)


def _parser(words: Sequence[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="mssr", description="Model selection for mixtures, Kriging and super-resolution."
    )
    parser.add_argument("--version", action="version", version=f"mssr-stats {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, purpose in COMMANDS.items():
        command = commands.add_parser(name, help=purpose, description=purpose)
        if words and words[0] == name:  # only the command that runs is imported
            module = import_module(f"{__name__}.{name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    return parser
