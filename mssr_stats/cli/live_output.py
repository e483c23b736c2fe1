"""Writing the pictures made from a live feed, so that whatever ends it keeps them."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from mssr_stats.frames.io.feeds import Feed
from mssr_stats.frames.io.write import write_image, write_video
from mssr_stats.runtime import is_folder


def write_live(out: str, pictures: Iterator[np.ndarray], feed: Feed, inputs: list[Any]) -> str:
    """Write pictures until the feed ends or the user stops it, and say which it was.

    A folder gets each file at once. A video appears under its name at the end. If the feed fails,
    the error is raised once the pictures before it are safe.
    """
    folder = Path(out).expanduser()
    if is_folder(out) and any(folder.glob("*")):
        raise ValueError(f"{out} is not empty. Give a new or empty folder for the masks.")
    first = next(pictures)
    with _Reader(pictures) as reader:
        if is_folder(out):
            folder.mkdir(exist_ok=True)
            for picture in chain([first], reader.rest()):
                write_image(folder / f"frame_{feed.number:06d}.png", picture, 255, inputs)
        else:
            rate = feed.fps and feed.fps / (feed.options.get("step") or 1)
            write_video(out, chain([first], reader.rest()), rate, white=255, inputs=inputs)
    if reader.failure is not None:
        raise OSError(f"{reader.failure} The {reader.count:,} masks so far are in {out}.")
    return "Stopped." if reader.stopped else f"{feed.name} has ended."


class _Reader(ExitStack):
    """Turns a failure, Ctrl-C or a request to terminate into the end of the pictures.

    A signal interrupts the wait for a picture, but never the writing of one.
    """

    def __init__(self, pictures: Iterator[np.ndarray]) -> None:
        super().__init__()
        self.pictures, self.count = pictures, 1
        self.failure: Exception | None = None
        self.stopped = self.waiting = False
        on_main = threading.current_thread() is threading.main_thread()
        for name in ("SIGINT", "SIGTERM", "SIGHUP") if on_main else ():
            if (number := getattr(signal, name, None)) and signal.getsignal(
                number
            ) != signal.SIG_IGN:
                self.callback(signal.signal, number, signal.signal(number, self._stop))

    def _stop(self, *_: object) -> None:
        self.stopped = True
        if self.waiting:
            self.waiting = False
            raise KeyboardInterrupt

    def rest(self) -> Iterator[np.ndarray]:
        """Yield the pictures after the first."""
        while not self.stopped:
            try:
                self.waiting = True
                picture = next(self.pictures)
                self.waiting = False
            except (StopIteration, KeyboardInterrupt, OSError, ValueError) as ending:
                self.waiting = False
                self.failure = ending if isinstance(ending, OSError | ValueError) else None
                return
            self.count += 1
            yield picture
