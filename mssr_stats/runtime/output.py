"""The one way out: a file of the right kind, written whole or not at all, never over an input."""

import errno
import fnmatch
import glob
import os
import shutil
import signal
import tempfile
import threading
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from mssr_stats.runtime.extras import require_extra

# For each kind of output: what a message calls it, its usual suffixes, and the other ones.
KINDS = {
    "table": ("a table", (".csv", ".tsv", ".xlsx"), (".parquet", ".txt", ".tex", ".md")),
    "report": ("a report", (".html",), (".htm",)),
    "model": ("a model", (".mssr",), ()),
    "grid": ("a grid", (".nc", ".tif", ".csv", ".xlsx"), (".tiff", ".tsv", ".txt", ".parquet")),
    "vector": ("points or polygons", (".gpkg", ".shp"), (".geojson",)),
    "image": ("an image", (".png", ".tif", ".jpg", ".npy"), (".tiff", ".jpeg", ".bmp")),
    "video": ("a video", (".mp4", ".mkv", ".tif"), (".mov", ".avi", ".tiff", ".npy")),
}
MOVIES = (".mp4", ".mov", ".mkv", ".avi")  # the videos that cannot be a single image
IMAGE_SUFFIXES = frozenset(  # of the files that are read as a folder's frames
    [".png", ".apng", ".jpg", ".jpeg", ".bmp", ".pgm", ".ppm", ".pnm", ".webp", ".jp2"]
) | {".tif", ".tiff", ".btf", ".tf8"}
# GIS programs keep a raster's statistics, overviews and mask in files named after it.
_SIDECARS = (".aux.xml", ".ovr", ".ovr.aux.xml", ".msk", ".msk.ovr", ".aux")
_WORLD_FILES = {".tif": (".tfw", ".tifw"), ".tiff": (".tfw", ".tiffw")}
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class Terminated(SystemExit):
    """The process was told to stop, by `kill` or by a closed terminal."""


def is_folder(path: str | os.PathLike[str]) -> bool:
    """Say whether an output path names a folder."""
    ending = any(map(str.isalpha, Path(path).suffix))  # run_0.5 has none
    return not ending or os.path.isdir(path) or os.fspath(path).endswith(os.sep)


def check_outputs(inputs: Iterable[object], **outputs: Any) -> None:
    """Check all that a command will write, as in `image=[out, sd], report=None`.

    The keywords are those of `KINDS`, and `folder`. A `video` may be a folder too.
    """
    inputs = list(inputs)
    listed = {kind: one if isinstance(one, list) else [one] for kind, one in outputs.items()}
    wanted = [(path, kind) for kind, paths in listed.items() for path in paths if path is not None]
    if len({Path(path).expanduser().resolve() for path, _ in wanted}) < len(wanted):
        raise ValueError("Two outputs have the same name. Give them different names.")
    for path, kind in wanted:
        check_output(path, inputs, kind == "folder" or (kind == "video" and is_folder(path)), kind)


def check_output(
    path: str | os.PathLike[str],
    inputs: Iterable[object] = (),
    folder: bool = False,
    kind: str = "",
) -> Path:
    """Return `path` if a file of this `kind` (or a `folder`) can be written there without harm.

    Call it before a long job, so that a mistake costs nothing. Inputs that are not paths of
    existing files or folders, such as arrays and None, are ignored.
    """
    if not os.fspath(path):
        raise ValueError("The name of an output is empty.")
    target = Path(path).expanduser().resolve()
    for source in _existing(inputs):
        if target.exists() and (target.samefile(source) or target.parent.samefile(source)):
            raise ValueError(f"Writing {path} would replace an input. Choose another output name.")
        is_image = not folder and target.suffix.lower() in IMAGE_SUFFIXES
        if is_image and target.parent == source:
            raise ValueError(f"{path} would join the frames of the input. Choose another folder.")
    if target.exists() and target.is_dir() != folder:
        found, wanted = ("file", "folder") if folder else ("folder", "file")
        raise ValueError(f"{path} is a {found}, and the output is a {wanted}. Choose another name.")
    if target.exists() and not folder and not target.is_file():
        raise ValueError(f"{path} is not an ordinary file. Choose another output name.")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"The folder {target.parent} does not exist. Create it first.")
    if kind and not folder:
        _check_suffix(path, target, kind)
    for file in target.glob("[!.]*") if kind == "video" and folder else ():
        if file.suffix.lower() in IMAGE_SUFFIXES:
            raise ValueError(
                f"{path} holds other images, such as {file.name}, which these frames would replace "
                "or be mixed with. Choose a new or empty folder."
            )
    home = target if target.is_dir() else target.parent
    if not os.access(home, os.W_OK):
        raise PermissionError(f"The folder {home} is read-only. Choose another one.")
    if target.is_file() and not os.access(target, os.W_OK):
        raise PermissionError(f"{path} is read-only. Remove it, or choose another name.")
    return target


def _existing(inputs: Iterable[object]) -> list[Path]:
    paths = [os.path.expanduser(path) for path in inputs if isinstance(path, str | os.PathLike)]
    return [Path(path).resolve() for path in paths if os.path.exists(path)]


def _check_suffix(path: str | os.PathLike[str], target: Path, kind: str) -> None:
    what, usual, others = KINDS[kind]
    suffix = Path(path).suffix.lower()
    if suffix not in (*usual, *others):
        *first, last = usual
        choices = f"{', '.join(first)} or {last}" if first else last
        choices += f" (also {', '.join(others)})" if others else ""
        choices += ", or leave out the ending for a folder of PNG files" * (kind == "video")
        raise ValueError(f"Cannot write {what} to {path}. End the name in {choices}.")
    if target.suffix.lower() not in (suffix, "") and target.exists():
        raise ValueError(f"{path} links to {target}, a file of another kind. Choose another name.")
    if suffix == ".xlsx" and zipfile.is_zipfile(target):
        with zipfile.ZipFile(target) as book:
            sheets = fnmatch.filter(book.namelist(), "xl/worksheets/*.xml")
        if len(sheets) > 1:
            raise ValueError(
                f"{path} has {len(sheets)} sheets, which would be lost. Choose another name."
            )
    if suffix == ".parquet":
        require_extra("pyarrow", "formats", "Parquet")


@contextmanager
def atomic_output(
    path: str | os.PathLike[str],
    inputs: Iterable[object] = (),
    folder: bool = False,
    kind: str = "",
) -> Iterator[Path]:
    """Yield a draft path to write to, and move it to `path` if the block succeeds.

    The draft has the same name, so its suffix still tells the format. With `folder` it is an
    empty folder, whose files join those of a folder that exists already. A file that is replaced
    keeps its permissions and loses its sidecars; sidecars written beside the draft move with it.
    """
    inputs = list(inputs)
    target = check_output(path, inputs, folder, kind)
    home = target if target.is_dir() else target.parent
    with unwinding_on_signals(), tempfile.TemporaryDirectory(prefix=".mssr-", dir=home) as scratch:
        draft = Path(scratch, Path(path).name if not folder else target.name)
        try:
            if folder:
                draft.mkdir()
            yield draft
        except OSError as error:
            if error.errno not in _NO_ROOM:
                raise
            message = f"There is no room for {path} ({os.strerror(error.errno)}). Free some space"
            raise OSError(error.errno, f"{message}, or write it elsewhere.") from error
        moves = list(_moves(draft, target))
        for sidecar in Path(scratch).glob(glob.escape(draft.name) + ".*"):
            moves.append((sidecar, Path(f"{target}{sidecar.name.removeprefix(draft.name)}")))
        for source, destination in moves:
            check_output(destination, inputs, source.is_dir())
        kept = {*_existing(inputs), *(destination for _, destination in moves)}
        for source, destination in moves:
            _replace(source, destination, kept)


def _moves(draft: Path, target: Path) -> Iterator[tuple[Path, Path]]:
    if draft.is_dir() and target.is_dir():
        for entry in draft.iterdir():
            yield from _moves(entry, target / entry.name)
    else:
        yield draft, target


def _replace(draft: Path, target: Path, kept: set[Path]) -> None:
    """Move a draft into place, and remove the sidecars that are not among the `kept`."""
    stale = [Path(f"{target}{ending}") for ending in _SIDECARS]
    if target.is_file():
        stale += map(target.with_suffix, _WORLD_FILES.get(target.suffix.lower(), ()))
        with suppress(OSError, AttributeError):  # not all users and systems can give a file away
            os.chown(draft, -1, target.stat().st_gid)
            os.chown(draft, target.stat().st_uid, -1)
        with suppress(PermissionError):  # a memory stick has no modes
            shutil.copymode(target, draft)
    draft.replace(target)
    for sidecar in stale:
        if sidecar not in kept and sidecar.is_file():
            sidecar.unlink()


@contextmanager
def unwinding_on_signals() -> Iterator[None]:
    """Raise `Terminated` in place of dying at once on SIGTERM or SIGHUP, so that drafts go."""

    def unwind(number: int, _: object) -> None:
        raise Terminated(128 + number)

    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    on_main = threading.current_thread() is threading.main_thread()
    unhandled = [
        number for number in numbers if on_main and signal.getsignal(number) == signal.SIG_DFL
    ]
    for number in unhandled:
        signal.signal(number, unwind)
    try:
        yield
    finally:
        for number in unhandled:
            signal.signal(number, signal.SIG_DFL)
