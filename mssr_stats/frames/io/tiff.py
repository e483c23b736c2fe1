"""TIFF files, read by tifffile: plain pages, ImageJ hyperstacks and OME series."""

import logging
import math
import struct
import warnings
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mssr_stats.frames.io.sources import Source, check_channel, damage_message, require_same_shape

TIFF_SUFFIXES = (".tif", ".tiff", ".btf", ".tf8")
# What tifffile and its codecs raise for a damaged file.
_FAILURES = (
    ValueError,
    RuntimeError,
    LookupError,
    ArithmeticError,
    TypeError,
    struct.error,
    zlib.error,
)
_WHITE_IS_ZERO, _GREY, _RGB, _PALETTE, _CMYK, _YCBCR = 0, 1, 2, 3, 5, 6  # photometric tags
_AXES = {"T": "times", "Z": "slices", "C": "channels"}
_MOST_CHANNELS = 4  # a longer lone axis of "channels" is a stack that was saved without its axes


class _Plane(NamedTuple):
    """Where a picture lies: in a page of a file, or so many pictures behind that page's own."""

    file: Path
    page: int
    behind: int = 0


class TiffStack(Source):
    """A frame for each time (or slice) of a TIFF file. Three channels are red, green and blue.

    Attributes:
        files: The files that the stack spans.
    """

    def __init__(self, path: Path, channel: int | None = None) -> None:
        self.name, self._path = str(path), path.absolute()
        with self._open(self._path) as tiff:
            try:
                planes, sizes, axes, cut = _find_planes(tiff, self._path)
                first, self._imagej = tiff.pages.first, tiff.imagej_metadata or {}
                n_samples = _count_samples(first, bool(self._imagej))
            except _FAILURES as error:
                if "differ in size" in str(error):
                    raise
                raise ValueError(f"{self.name} is damaged or is not an image.") from error
        if first.photometric == _YCBCR and first.compression not in (6, 7):
            raise ValueError(f"{self.name} holds raw YCbCr colour. Save it as RGB.")
        self.files = {plane.file for plane in planes}
        self._planes, self._sample = self._arrange(planes, sizes, axes, n_samples, channel)
        if not self._planes:
            raise ValueError(damage_message(self.name, 0))
        self.damage = damage_message(self.name, len(self)) if cut else None
        frame = next(self.frames(np.array([0])))
        self.frame_shape, self.dtype = frame.shape, frame.dtype
        if frame.dtype.kind == "u" and 8 < first.bitspersample < 8 * frame.itemsize:
            self.white = float(2**first.bitspersample - 1)
        if (interval := self._imagej.get("finterval", 0)) and "tunit" not in self._imagej:
            self.times = float(interval) * np.arange(len(self))  # seconds, unless a unit is named

    def __len__(self) -> int:
        return len(self._planes)

    def frames(self, numbers: np.ndarray) -> Iterator[np.ndarray]:
        with ExitStack() as stack:
            held: Any = None
            for number in numbers:
                pictures = []
                for plane in self._planes[number]:
                    if held is None or held[0] != plane.file:
                        stack.close()
                        held = plane.file, stack.enter_context(self._open(plane.file))
                    try:
                        pictures.append(self._picture(held[1], plane))
                    except _FAILURES as error:
                        raise ValueError(damage_message(self.name, number)) from error
                yield pictures[0] if len(pictures) == 1 else np.stack(pictures, axis=-1)

    def _arrange(
        self, planes: list[_Plane], sizes: list[int], axes: str, n_samples: int, channel: int | None
    ) -> tuple[list[list[_Plane]], int | None]:
        """Return each frame's planes, and the sample to take from a plane that has several."""
        kept = {i: axis for i, axis in enumerate(axes) if sizes[i] > 1}
        of_channels = next((i for i, axis in kept.items() if axis in "CS"), None)
        if of_channels is None and len(kept) == 2 and channel is not None and "Q" in axes:
            of_channels = max(kept)  # axes without names
        if len(kept) == 1 and channel is None and sizes[min(kept)] > _MOST_CHANNELS:
            of_channels = None
        if len(kept) - (of_channels is not None) > 1:
            shown = " x ".join(f"{sizes[i]} {_AXES.get(a, 'pages')}" for i, a in kept.items())
            raise ValueError(
                f"{self.name} holds {shown}, and frames have one axis. Save one slice, or a "
                "projection, as a stack of its own; or, if the second axis is one of channels, "
                "choose one with channel= (--channel)."
            )
        n_channels = 1 if of_channels is None else sizes[of_channels]
        order = np.arange(math.prod(sizes)).reshape([*sizes, 1])
        order = np.moveaxis(order, -1 if of_channels is None else of_channels, -1)
        order = order.reshape(-1, n_channels)
        order = order[: np.count_nonzero(np.maximum.accumulate(order.max(axis=1)) < len(planes))]
        count = n_channels if n_channels > 1 else n_samples
        if channel is not None:
            check_channel(channel, count, self.name)
        elif count not in (1, 3) or (n_channels > 1 and n_samples > 1):
            warnings.warn(
                f"{self.name} has {count} channels, and the first is read. Choose one with "
                "channel= (--channel), counting from 0.",
                stacklevel=2,
            )
            channel = 0
        if n_channels > 1 and channel is not None:
            order, channel = order[:, [channel]], None
        return [[planes[i] for i in own] for own in order], channel

    def _picture(self, tiff: Any, plane: _Plane) -> np.ndarray:
        """Return a plane as upright grey or RGB values."""
        with _quiet():
            page = tiff.pages[plane.page].aspage()
            if plane.behind:
                tiff.filehandle.seek(page.dataoffsets[0] + plane.behind * page.nbytes)
                values = tiff.filehandle.read_array(tiff.byteorder + page.dtype.char, page.size)
            else:
                values = page.asarray()
        separate, _, height, width, together = page.shaped
        values = np.moveaxis(values.reshape(separate, height, width, together), 0, -1)
        values = _colours(values.reshape(height, width, -1), page, bool(self._imagej))
        if self._sample is not None or values.shape[2] == 1:
            values = values[..., self._sample or 0]
        turn = page.tags.valueof("Orientation", 1)
        values = values.swapaxes(0, 1) if turn > 4 else values
        return values[:: -1 if turn in (3, 4, 7, 8) else 1, :: -1 if turn in (2, 3, 6, 7) else 1]

    @contextmanager
    def _open(self, file: Path) -> Iterator[Any]:
        import tifffile

        try:
            with _quiet():
                tiff = tifffile.TiffFile(file)
        except _FAILURES as error:
            raise ValueError(f"{file} is damaged or is not an image.") from error
        with tiff:
            yield tiff


@contextmanager
def _quiet() -> Iterator[None]:
    """Keep tifffile's remarks on a damaged file off the terminal: we raise an error instead."""
    logger, handler = logging.getLogger("tifffile"), logging.NullHandler()
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


@_quiet()
def _find_planes(tiff: Any, path: Path) -> tuple[list[_Plane], list[int], str, bool]:
    """Return the whole planes, the sizes and names of their axes, and whether any is lost."""
    tiff.filehandle.seek(tiff.pages.next_page_offset)
    link = tiff.filehandle.read(tiff.tiff.offsetsize)
    cut = any(link) or len(link) < tiff.tiff.offsetsize  # the last page points to a further one
    all_series = [] if cut and not tiff.is_ome else tiff.series
    if all_series and all_series[0].kind != "generic" and (tiff.is_ome or len(all_series) == 1):
        if len(all_series) > 1:
            warnings.warn(
                f"{path} has {len(all_series)} series, and the first is read.", stacklevel=2
            )
        series = all_series[0]
        n_planes = series.size // series.keyframe.size
        n_axes = next(i for i in range(series.ndim + 1) if math.prod(series.shape[:i]) == n_planes)
        sizes, axes = list(series.shape[:n_axes]), series.axes[:n_axes]
        planes = _planes_of(series, path, n_planes)
    else:
        planes, sizes, axes = _plain_pages(tiff, path)
    facts = tiff.imagej_metadata or {}
    if facts.get("images", 0) > math.prod(sizes):  # tifffile passes over them if the file is cut
        sizes, axes = [facts.get(key, 1) for key in ("frames", "slices", "channels")], "TZC"
        sizes[0] = facts["images"] // (sizes[1] * sizes[2])
    return planes, sizes, axes, cut or len(planes) < math.prod(sizes)


def _planes_of(series: Any, path: Path, count: int) -> list[_Plane]:
    """List the planes of a series, up to the first that is missing or cut."""
    if series.dataoffset is not None and not series.is_multifile:  # all in one run of bytes
        room = (series.parent.filehandle.size - series.dataoffset) // series.keyframe.nbytes
        return [_Plane(path, series.keyframe.index, i) for i in range(min(count, room))]
    planes = []
    for page in series:
        if page is None or not _is_whole(page):
            break
        planes.append(_Plane(path.with_name(page.parent.filehandle.name), page.index))
    return planes


def _plain_pages(tiff: Any, path: Path) -> tuple[list[_Plane], list[int], str]:
    """List a file's pages in their order, without thumbnails and masks."""
    planes, lost = [], 0
    for number in range(len(tiff.pages)):
        try:
            page = tiff.pages[number].aspage()
            lost = not _is_whole(page)
        except _FAILURES:
            lost = 1
        if lost:
            break
        if not number or not (page.is_reduced or page.is_mask):
            require_same_shape(f"page {number} of {path}", page.shape, tiff.pages.first.shape)
            planes.append(_Plane(path, number))
    return planes, [len(planes) + lost], "I"


def _is_whole(page: Any) -> bool:
    ends = np.add(page.dataoffsets, page.databytecounts)
    return bool(len(ends) and ends.max() <= page.parent.filehandle.size)


def _count_samples(page: Any, imagej: bool) -> int:
    """Return the number of channels that `_colours` gives."""
    if page.photometric in (_RGB, _CMYK, _YCBCR) or (page.photometric == _PALETTE and not imagej):
        return 3 if page.photometric != _PALETTE or not _is_grey(page.colormap) else 1
    return page.samplesperpixel - sum(map(bool, page.extrasamples))  # less any alpha


def _is_grey(palette: np.ndarray) -> bool:
    return bool((palette == palette[0]).all())


def _colours(values: np.ndarray, page: Any, imagej: bool) -> np.ndarray:
    """Turn samples (H, W, S) into grey, RGB or other channels, in which 0 is black."""
    kind, count = page.photometric, _count_samples(page, imagej)
    if kind == _PALETTE and not imagej:  # ImageJ's palette only tints the measured values
        palette = page.colormap.T[:, :count]
        return (palette >> 8 * (palette.max() > 255)).astype(np.uint8)[values[..., 0].astype(int)]
    top = 2**page.bitspersample - 1 if values.dtype.kind in "bu" else 1
    if page.bitspersample < 8:
        values, top = values.astype(np.uint8) * np.uint8(255 // top), 255
    if kind == _WHITE_IS_ZERO and values.dtype.kind == "u":
        values = top - values
    if kind == _CMYK:
        light = (top - values[..., :3]) * (1 - values[..., 3:4] / top)
        return np.rint(light).astype(values.dtype)
    if page.extrasamples[:1] == (1,) and values.dtype.kind == "u":  # stored times their alpha
        opacity = np.maximum(values[..., count : count + 1], 1) / top
        return np.rint(values[..., :count] / opacity).clip(0, top).astype(values.dtype)
    return values[..., :count]
