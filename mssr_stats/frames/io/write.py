"""Write images and videos, whole or not at all."""

import os
from collections.abc import Iterable, Iterator, Sized
from fractions import Fraction
from itertools import chain, count
from pathlib import Path
from typing import Any

import numpy as np

from mssr_stats.frames.io.clip import DEFAULT_FPS, Clip, FrameArray, open_clip
from mssr_stats.frames.io.depths import EXACT, Extent, depth_of, output_white
from mssr_stats.frames.io.images import to_integers
from mssr_stats.frames.io.sources import require_same_shape
from mssr_stats.runtime import atomic_output, check_outputs, is_folder

_LOSSLESS = (".mkv", ".avi")
_TICK = Fraction(1, 90_000)
_CLASSIC_TIFF_BYTES = 4_000_000_000  # beyond about this, BigTIFF is needed


def write_image(
    path: str | os.PathLike,
    image: np.ndarray,
    white: float | None = None,
    inputs: Iterable[object] = (),
) -> None:
    """Write a grey or RGB image, or a mask, in the format of the path's ending.

    TIFF and `.npy` files keep the values as they are. In PNG, JPEG and BMP, white is 1, 255 or
    65535, whichever the values suggest, and slight overshoot is clipped. Values that such a file
    would clip badly, or flatten to a few levels, are refused.

    Args:
        path: The file.
        image: Shape `(H, W)` or `(H, W, 3)`.
        white: Show the values from 0 to this one, and clip others. PNG and TIFF files then get 8
            bits if it is 255, and 16 otherwise. A `.npy` file ignores it.
        inputs: Paths that are never written over.
    """
    image = _unmasked(image)
    _check_picture(image)
    with atomic_output(path, inputs, kind="image") as draft:
        if white is None and draft.suffix.lower() not in EXACT:
            white = output_white(path, [image], overshoot=True)
        if draft.suffix.lower() == ".npy":
            _save_array(draft, iter([image]), stacked=False)
        else:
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
            `frame_000123.png` files, which must hold no images yet. `.tif` and `.npy` stacks hold
            any type exactly. Masks are lossless in all of them, and any size is kept.
        frames: An array or any iterable of grey or RGB images.
        fps: Frames a second. By default the frames keep the times of `like`, or come at 25.
        like: The clip that the frames were made from, for their times and numbers.
        white: As in `write_image`. Without it, values that the format cannot hold are refused.
        inputs: Paths that are never written over.
    """
    if fps is not None and not 0 < fps < np.inf:
        raise ValueError(f"fps must be a positive number; got {fps}.")
    if like is None and isinstance(frames, Clip | FrameArray):
        like = open_clip(frames)
    inputs, folder = [*inputs, None if like is None else like.name], is_folder(path)
    check_outputs(inputs, video=path)
    suffix = "" if folder else Path(path).suffix.lower()
    known = isinstance(frames, Clip | np.ndarray | list | tuple)
    if isinstance(frames, np.ma.MaskedArray):
        frames = _unmasked(frames)
    elif isinstance(frames, list | tuple):
        frames = [*map(_unmasked, frames)]
    stream = map(_unmasked, frames)
    first = next(stream, None)
    if first is None:
        raise ValueError(f"There are no frames to write to {path}.")
    first = np.asarray(first)
    _check_picture(first)
    pictures = _all_alike(chain([first], stream), first, suffix in EXACT and not white)
    if first.dtype == bool and suffix != ".npy":
        pictures, white = (picture * np.uint8(255) for picture in pictures), 255.0
    elif not white and suffix not in EXACT and known:
        white = output_white(path, like if isinstance(frames, FrameArray) and like else frames)
    elif not white and suffix not in EXACT:
        white = Extent(first.dtype).add(first).white(path)
        pictures = _within_range(pictures, first.dtype, path, white)
    with atomic_output(path, inputs, folder) as draft:
        if folder:
            numbers = count() if like is None else like.numbers
            for picture, number in zip(pictures, numbers, strict=like is not None):
                _save_image(draft / f"frame_{number:06d}.png", picture, white)
            check_outputs(inputs, video=path)  # another run may have filled it meanwhile
        elif suffix == ".npy":
            _save_array(draft, pictures, stacked=True)
        elif suffix in EXACT:
            sized = frames if isinstance(frames, Sized) else like
            big = sized is None or len(sized) * (first.nbytes + 300) > _CLASSIC_TIFF_BYTES
            _save_tiff(draft, pictures, white, big)
        else:
            assert white
            times = None if fps or like is None else like.times
            rate = fps or (DEFAULT_FPS if like is None else like.fps)
            _encode(draft, pictures, first, white, rate, times)


def _unmasked(image: Any) -> np.ndarray:
    """Return a plain array, in which masked pixels are NaN."""
    if isinstance(image, np.ma.MaskedArray) and (image.dtype.kind == "f" or image.mask.any()):
        return np.ma.filled(image.astype(np.result_type(image.dtype, np.float32)), np.nan)
    return np.asarray(image)


def _check_picture(image: np.ndarray) -> None:
    if image.ndim < 2 or image.shape[2:] not in ((), (3,)) or image.size == 0:
        raise ValueError(f"An image must have shape (H, W) or (H, W, 3); got {image.shape}.")


def _all_alike(frames: Iterable[Any], first: np.ndarray, in_type: bool) -> Iterator[np.ndarray]:
    for number, frame in enumerate(map(np.asarray, frames)):
        require_same_shape(f"frame {number}", frame.shape, first.shape)
        if in_type and frame.dtype != first.dtype:
            raise ValueError(f"Frame {number} is {frame.dtype}, but the first is {first.dtype}.")
        yield frame


def _within_range(
    frames: Iterable[np.ndarray], dtype: np.dtype, path: str | os.PathLike, white: float
) -> Iterator[np.ndarray]:
    """Check a stream of frames, of which only the first was known when `white` was chosen."""
    extent = Extent(dtype)
    for number, frame in enumerate(frames):
        if frame.dtype != np.uint8 or white != 255:
            extent.dtype = frame.dtype
            if extent.add(frame).white(path) > white:
                raise ValueError(
                    f"The first frame suggests that white is {white:g}, but frame {number} reaches "
                    f"{extent.high:g}. Give the value that stands for white, such as white=255."
                )
        yield frame
    extent.require_levels(path, white)


def _stored(image: np.ndarray, path: Path, white: float | None) -> np.ndarray:
    """Return an image's values as the file is to hold them."""
    if image.dtype == bool:
        return image * np.uint8(255)
    return to_integers(image, white, depth_of(path, white)) if white else image


def _save_image(path: Path, image: np.ndarray, white: float | None) -> None:
    if path.suffix.lower() in EXACT:
        _save_tiff(path, [image], white, image.nbytes > _CLASSIC_TIFF_BYTES)
        return
    import cv2

    values = _stored(image, path, white)
    done, content = cv2.imencode(
        path.suffix.lower(), values if values.ndim == 2 else values[..., ::-1]
    )
    if not done:
        raise ValueError(f"A {path.suffix} file cannot hold an image of shape {image.shape}.")
    path.write_bytes(content.data)


def _save_tiff(path: Path, pictures: Iterable[np.ndarray], white: float | None, big: bool) -> None:
    import tifffile

    with tifffile.TiffWriter(path, bigtiff=big, ome=False) as tiff:
        for picture in pictures:
            kind = "minisblack" if picture.ndim == 2 else "rgb"
            values = _stored(picture, path, white)
            layout: dict[str, Any] = {
                "shape": values.shape,
                "dtype": values.dtype.newbyteorder("="),
            }
            content = values.astype(layout["dtype"], copy=False).tobytes()
            # As bytes, since NumPy's own writer does not say that the disk is full.
            tiff.write(
                iter([content]), **layout, photometric=kind, metadata=None, rowsperstrip=len(values)
            )


def _save_array(path: Path, pictures: Iterator[np.ndarray], stacked: bool) -> None:
    """Write a `.npy` file a frame at a time. Its header has room for any count of frames."""
    first = next(pictures)
    header = np.lib.format.header_data_from_array_1_0(np.ascontiguousarray(first))
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header | {"shape": (0,) * stacked + first.shape})
        n_frames = sum(bool(file.write(picture.tobytes())) for picture in chain([first], pictures))
        file.seek(0)
        shape = (n_frames,) * stacked + first.shape
        np.lib.format.write_array_header_1_0(file, header | {"shape": shape})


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
    depth = depth_of(path, white)
    deep = depth is np.uint16
    layout = [["rgb24", "rgb48le"], ["gray", "gray16le"]][grey][deep]
    if suffix in _LOSSLESS:
        codec, stored = "ffv1", layout if grey else ["bgr0", "gbrp16le"][deep]
        # Each frame stands alone and has checksums, so that damage is found and does not spread.
        options = {"level": "3", "slicecrc": "1", "g": "1"}
        options |= {"slices": "1"} if min(height, width) < 16 else {}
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
