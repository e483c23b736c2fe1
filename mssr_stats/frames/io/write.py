"""Write images and videos, whole or not at all."""

import os
from collections.abc import Iterable, Iterator
from fractions import Fraction
from itertools import chain, count
from pathlib import Path

import numpy as np

from mssr_stats.frames.io.clip import DEFAULT_FPS, Clip, FrameArray, open_clip
from mssr_stats.frames.io.images import to_integers, white_level
from mssr_stats.frames.io.sources import IMAGE_SUFFIXES, require_same_shape
from mssr_stats.runtime import atomic_output, check_outputs, is_folder

_SIXTEEN_BITS = (".png", ".tif", ".tiff")
_LOSSLESS = (".mkv", ".avi")
_TICK = Fraction(1, 90_000)


def write_image(
    path: str | os.PathLike,
    image: np.ndarray,
    white: float | None = None,
    inputs: Iterable[object] = (),
) -> None:
    """Write a grey or RGB image, or a mask, in the format of the path's ending.

    `white` is the value that stands for white; by default `white_level` finds it. PNG and TIFF
    files get 8 bits if that is 255, and 16 otherwise. A ``.npy`` file keeps the values as they
    are. The paths in `inputs` are never written over.
    """
    check_outputs((), image=path)
    image = np.asarray(image)
    _check_picture(image)
    with atomic_output(path, inputs) as draft:
        _save_image(draft, image, white)


def write_video(
    path: str | os.PathLike,
    frames: Iterable[np.ndarray],
    fps: float | None = None,
    like: Clip | None = None,
    white: float | None = None,
    inputs: Iterable[object] = (),
) -> None:
    """Write frames or masks as they come, to a video file or a folder.

    Args:
        path: `.mp4` and `.mov` are H.264 at high quality, in 8 bits. `.mkv` and `.avi` are
            lossless FFV1, in 8 or 16 bits. A name without an ending is a folder of
            `frame_000123.png` files. Masks are lossless in all of them, and any size is kept.
        frames: An array or any iterable of grey or RGB images.
        fps: Frames a second. By default the frames keep the times of `like`, or come at 25.
        like: The clip that the frames were made from, for their times and numbers.
        white: The value that stands for white, as in `write_image`.
        inputs: Paths that are never written over.
    """
    if fps is not None and not 0 < fps < np.inf:
        raise ValueError(f"fps must be a positive number; got {fps}.")
    if like is None and isinstance(frames, Clip | FrameArray):
        like = open_clip(frames)
    if white is None and isinstance(frames, Clip):
        white = frames.white
    elif white is None and isinstance(frames, np.ndarray | list | tuple):
        white = max((white_level(np.asarray(frame)) for frame in frames), default=None)
    inputs = [*inputs, None if like is None else like.name]
    check_outputs(inputs, video=path)
    if like is not None and is_folder(path):  # before the frames are made, which may take long
        _refuse_mixture(path, {_frame_name(number) for number in like.numbers})
    stream = iter(frames)
    first = next(stream, None)
    if first is None:
        raise ValueError(f"There are no frames to write to {path}.")
    first = np.asarray(first)
    _check_picture(first)
    pictures = _of_one_size(chain([first], stream), first.shape)
    if not white:
        white = white_level(first)
        pictures = _of_one_range(pictures, white)
    with atomic_output(path, inputs, is_folder(path)) as draft:
        if draft.is_dir():
            numbers = count() if like is None else like.numbers
            for picture, number in zip(pictures, numbers, strict=like is not None):
                _save_image(draft / _frame_name(number), picture, white)
            _refuse_mixture(path, {file.name for file in draft.iterdir()})
        else:
            times = None if fps or like is None else like.times
            rate = fps or (DEFAULT_FPS if like is None else like.fps)
            _encode(draft, pictures, first, white, rate, times)


def _check_picture(image: np.ndarray) -> None:
    if image.ndim < 2 or image.shape[2:] not in ((), (3,)) or image.size == 0:
        raise ValueError(f"An image must have shape (H, W) or (H, W, 3); got {image.shape}.")


def _of_one_size(frames: Iterable[np.ndarray], shape: tuple[int, ...]) -> Iterator[np.ndarray]:
    for number, frame in enumerate(frames):
        require_same_shape(f"frame {number}", np.shape(frame), shape)
        yield np.asarray(frame)


def _of_one_range(frames: Iterable[np.ndarray], white: float) -> Iterator[np.ndarray]:
    for number, frame in enumerate(frames):
        if white_level(frame) > 1.5 * white:
            raise ValueError(
                f"The first frame suggests that white is {white:g}, but frame {number} reaches "
                f"{frame.max():g}. Give the value that stands for white, such as white=255."
            )
        yield frame


def _frame_name(number: int) -> str:
    return f"frame_{number:06d}.png"


def _refuse_mixture(folder: str | os.PathLike, names: set[str]) -> None:
    """Refuse to add frames to a folder where other images would be read back among them."""
    for file in Path(folder).expanduser().glob("*"):
        if file.suffix.lower() in IMAGE_SUFFIXES and file.name not in names:
            raise ValueError(
                f"{folder} holds other images, such as {file.name}, which would be mixed with "
                "these frames. Choose a new or empty folder."
            )


def _depth(image: np.ndarray, white: float) -> type[np.unsignedinteger]:
    return np.uint8 if white == 255 or image.dtype == bool else np.uint16


def _save_image(path: Path, image: np.ndarray, white: float | None) -> None:
    import cv2

    suffix = path.suffix.lower()
    if suffix == ".npy":
        with path.open("wb") as file:
            np.save(file, image)
        return
    white = 1.0 if image.dtype == bool else white or white_level(image)
    values = to_integers(
        image, white, _depth(image, white) if suffix in _SIXTEEN_BITS else np.uint8
    )
    path.write_bytes(
        cv2.imencode(suffix, values if values.ndim == 2 else values[..., ::-1])[1].data
    )


def _encode(
    path: Path,
    pictures: Iterator[np.ndarray],
    first: np.ndarray,
    white: float,
    fps: float,
    times: np.ndarray | None,
) -> None:
    import av
    from av.video.reformatter import Colorspace, Interpolation, VideoReformatter

    suffix, grey, mask = path.suffix.lower(), first.ndim == 2, first.dtype == bool
    height, width = first.shape[:2]
    white = 1.0 if mask else white
    depth = _depth(first, white) if suffix in _LOSSLESS else np.uint8
    deep = depth is np.uint16
    layout = [["rgb24", "rgb48le"], ["gray", "gray16le"]][grey][deep]
    if suffix in _LOSSLESS:
        codec, stored = "ffv1", layout if grey else ["bgr0", "gbrp16le"][deep]
        options = {"level": "3" if min(height, width) >= 16 else "1"}  # level 3 works in slices
    else:
        codec = "libx264"
        options = {"preset": "veryfast", **({"qp": "0"} if mask else {"crf": "14"})}
        stored = "yuv444p" if height % 2 or width % 2 else "yuv420p"  # 4:2:0 needs even sizes
    if suffix == ".avi" and round(fps) > 1000:
        raise ValueError(f"AVI holds at most 1,000 frames a second, not {fps:,.0f}. Use .mp4.")
    rate = Fraction(fps).limit_denominator(1001)
    if times is None or suffix == ".avi":  # AVI has one rate
        tick, stamps = 1 / rate, iter(count())
    else:
        tick = _TICK / max(1, round(fps / 10_000))  # a high-speed camera needs a finer one
        stamps = iter(np.rint((times - times[0]) / float(tick)).astype(int).tolist())

    reformatter = VideoReformatter()
    # MP4 trims a video in milliseconds by default, which would cut off fast frames.
    muxer = {} if suffix in _LOSSLESS else {"movie_timescale": str(tick.denominator)}
    with av.open(str(path), "w", container_options=muxer) as container:
        stream = container.add_stream(codec, rate, options)
        assert isinstance(stream, av.VideoStream)
        encoder, yuv = stream.codec_context, codec == "libx264"
        encoder.width, encoder.height, encoder.pix_fmt = width, height, stored
        stream.time_base = encoder.time_base = tick
        encoder.thread_type = "AUTO"
        encoder.color_range = 1 if yuv else 2  # limited, as players expect, or full
        if yuv:
            encoder.colorspace = 1  # BT.709
        for picture in pictures:
            frame = av.VideoFrame.from_ndarray(to_integers(picture, white, depth), format=layout)
            frame = reformatter.reformat(
                frame,
                format=stored,
                interpolation=Interpolation.BICUBIC | Interpolation.ACCURATE_RND,
                dst_colorspace=Colorspace.ITU709 if yuv else None,
                src_color_range="JPEG",
                dst_color_range="MPEG" if yuv else "JPEG",
                threads=1,
            )
            frame.pts, frame.time_base = next(stamps), tick
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
