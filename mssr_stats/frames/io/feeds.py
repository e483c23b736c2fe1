"""Frames from a live source: any iterable, a pipe, a camera or a stream's URL."""

import os
import queue
import re
import stat
import threading
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from numbers import Integral
from typing import Any

import numpy as np

from mssr_stats.arguments import check_count
from mssr_stats.frames.io.clip import Clip, open_clip
from mssr_stats.frames.io.sources import require_same_shape

TIMEOUT = 10.0
_URL = re.compile(r"[a-zA-Z][a-zA-Z0-9+]+://")
# A stream may point only to other streams, and never to this machine's files.
_PROTOCOLS = "http,https,tcp,tls,udp,rtp,rtsp,rtsps,rtmp,rtmps,srt,crypto"
_FORMATS = (
    " It sent nothing, or a format that cannot be read as it comes, such as MP4. Send MPEG-TS, "
    "Matroska, NUT or Y4M."
)


class FeedError(OSError):
    """A live source could not be opened, stalled or broke off."""


class Feed:
    """The frames of a source, each read only when it is asked for.

    Iterating yields each frame with its ignored pixels. `start`, `stop` and `step` count the frames
    as they come; the other options are those of `open_clip`.

    Attributes:
        name: The source's name for messages, without any password.
        number: That of the latest frame, in the source.
        fps: Frames a second, if given or known.
    """

    def __init__(self, source: Any, timeout: float = TIMEOUT, **options: Any) -> None:
        if not (isinstance(timeout, int | float) and 0 < timeout < np.inf):
            raise ValueError(f"timeout is {timeout!r}. Give a positive number of seconds.")
        self.source, self.timeout, self.options = source, float(timeout), options
        self.number, self.fps, self.name = -1, options.get("fps"), _name(source)
        self.clip = open_clip(source, **options) if is_recording(source) else None
        if self.clip is not None:
            self.fps = self.clip.fps
        elif options.get("span") is not None:
            raise ValueError(
                "A live source has no span of times. Count frames with start and stop."
            )
        elif not (_is_device(source) or isinstance(source, Iterable)):
            raise ValueError(
                f"Cannot read frames from {source!r}. Give an iterable of frames, a file, a pipe, "
                "a URL, or a camera's number."
            )
        for name, least in (("start", 0), ("stop", 1), ("step", 1)) if self.clip is None else ():
            if options.get(name) is not None:
                check_count(name, options[name], least)

    def __iter__(self) -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
        if self.clip is not None:
            for number, frame in zip(self.clip.numbers, self.clip, strict=True):
                self.number = int(number)
                yield frame, self.clip.ignore
            return
        frames = self._watched() if _is_device(self.source) else self.source
        part = [self.options.get(name) for name in ("start", "stop", "step")]
        region = {k: v for k, v in self.options.items() if k not in ("start", "stop", "step")}
        first: Clip | None = None
        for number, frame in islice(enumerate(frames), *part):
            if frame is None or (isinstance(frame, tuple) and isinstance(frame[0], bool)):
                raise ValueError(
                    f"Frame {number} is {'None' if frame is None else 'a pair'}, not an image. "
                    "With OpenCV's `ok, frame = capture.read()`, yield only `frame`, and stop "
                    "when `ok` is False."
                )
            self.number, frame = number, np.asarray(frame)
            if first is None:
                first = open_clip(frame[None], **region)
                shape, dtype = frame.shape, frame.dtype
            require_same_shape(f"frame {self.number}", frame.shape, shape)
            if frame.dtype != dtype:
                raise ValueError(
                    f"Frame {self.number} is {frame.dtype}, and the first was {dtype}."
                )
            held = open_clip(frame[None]).source
            yield replace(first, source=held, numbers=np.array([self.number]))[0], first.ignore
        if first is None:
            raise FeedError(f"{self.name} ended before it gave a frame.")

    def _watched(self) -> Iterator[np.ndarray]:
        """Yield a device's frames, read on a thread of their own so that a stall is noticed."""
        requests: queue.SimpleQueue[bool] = queue.SimpleQueue()
        answers: queue.SimpleQueue[Any] = queue.SimpleQueue()

        def serve() -> None:
            frames = self._camera() if _is_camera(self.source) else self._decoded()
            try:
                while requests.get():
                    answers.put(next(frames, None))
            except Exception as error:  # raised again by the reader
                answers.put(error)
            frames.close()

        threading.Thread(target=serve, daemon=True).start()
        count = 0
        try:
            while True:
                requests.put(True)
                try:
                    answer = answers.get(timeout=self.timeout)
                except queue.Empty:
                    raise FeedError(
                        f"{self.name} stalled: it sent no frame for {self.timeout:g} seconds, "
                        f"after {count:,} frames. Check the source, or allow a longer timeout."
                    ) from None
                if isinstance(answer, Exception):
                    cause = getattr(answer, "strerror", None) or str(answer)
                    what = f"broke off after {count:,} frames" if count else "cannot be read"
                    advice = _FORMATS * ("Invalid data" in cause and not count)
                    raise FeedError(f"{self.name} {what}: {cause}.{advice}") from None
                if answer is None:
                    return
                count += 1
                yield answer
        finally:
            requests.put(False)

    def _camera(self) -> Any:
        import cv2

        camera = cv2.VideoCapture(int(re.sub(r"\D", "", str(self.source))))
        try:
            if not camera.isOpened():
                raise OSError("there is no such camera, or another program is using it")
            self.fps = self.fps or max(camera.get(cv2.CAP_PROP_FPS), 0) or None
            while (read := camera.read())[0]:
                yield cv2.cvtColor(read[1], cv2.COLOR_BGR2RGB)
            raise OSError("the camera gives no more frames")
        finally:
            camera.release()

    def _decoded(self) -> Any:
        import av

        source, options = self.source, {"probesize": "32768", "analyzeduration": "100000"}
        if hasattr(source, "read"):
            source = _Unbuffered(source)
        elif _URL.match(source := os.fspath(source)):
            options["protocol_whitelist"] = _PROTOCOLS
        else:
            source = "pipe:0" if source == "-" else f"file:{source}"
        # The library's own time limit is longer, and only ends a thread that nobody waits for.
        with av.open(source, options=options, timeout=2 * self.timeout + 5) as container:
            if not container.streams.video:
                raise OSError("it holds no video")
            stream = container.streams.video[0]
            self.fps = self.fps or float(stream.average_rate or stream.guessed_rate or 0) or None
            for packet in container.demux(stream):
                try:
                    frames = packet.decode()
                except av.InvalidDataError:  # a stream joined midway, or a lost packet
                    continue
                for frame in frames:
                    yield _picture(frame)


class _Unbuffered:
    """Gives the decoder whatever has arrived, without waiting for a full buffer."""

    def __init__(self, file: Any) -> None:
        self.read = getattr(file, "read1", file.read)


def _picture(frame: Any) -> np.ndarray:
    grey = frame.format.name.startswith("gray")
    deep = frame.format.components[0].bits > 8
    return frame.to_ndarray(format=[["rgb24", "rgb48le"], ["gray", "gray16le"]][grey][deep])


def is_recording(source: Any) -> bool:
    """Say whether `open_clip` takes a source: an array, a list, a file or a folder."""
    kinds = Clip | np.ndarray | list | tuple | str | os.PathLike
    return isinstance(source, kinds) and not _is_device(source)


def _is_camera(source: Any) -> bool:
    if isinstance(source, str) and source.isdecimal():
        return not os.path.exists(source)
    named = isinstance(source, str | os.PathLike) and re.fullmatch(r"/dev/video\d+", str(source))
    return bool(named) or (
        isinstance(source, Integral) and not isinstance(source, bool) and int(source) >= 0
    )


def _is_device(source: Any) -> bool:
    if _is_camera(source) or (hasattr(source, "read") and hasattr(source, "readable")):
        return True
    if not isinstance(source, str | os.PathLike):
        return False
    name = os.fspath(source)
    if name == "-" or _URL.match(name):
        return True
    return os.path.exists(name) and stat.S_ISFIFO(os.stat(name).st_mode)


def _name(source: Any) -> str:
    if _is_camera(source):
        return f"Camera {source}"
    if not isinstance(source, str | os.PathLike):
        return "The source"
    name = os.fspath(source)
    if _URL.match(name):
        return re.sub(r"(?<=://).*@|\?.*", "", name)
    return "The standard input" if name == "-" else name
