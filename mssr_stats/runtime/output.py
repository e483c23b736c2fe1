"""Write outputs whole or not at all, and never over an input."""

import mimetypes
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

# For each kind of output: how a message calls it, and the suffixes of its formats.
KINDS = {
    "image": ("an image", (".png", ".tif", ".tiff", ".jpg", ".jpeg", ".bmp", ".npy")),
    "video": ("a video", (".mp4", ".mov", ".mkv", ".avi")),
}


def is_folder(path: str | os.PathLike[str]) -> bool:
    """Say whether an output path names a folder."""
    ending = any(map(str.isalpha, Path(path).suffix))  # run_0.5 has none
    return not ending or os.path.isdir(path) or os.fspath(path).endswith(os.sep)


def check_outputs(inputs: Iterable[object], **outputs: Any) -> None:
    """Check all that a command will write, as in `image=[out, sd], report=None`."""
    inputs = list(inputs)
    listed = {kind: one if isinstance(one, list) else [one] for kind, one in outputs.items()}
    wanted = [(path, kind) for kind, paths in listed.items() for path in paths if path]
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
    if kind in KINDS and not folder and Path(path).suffix.lower() not in KINDS[kind][1]:
        what, suffixes = KINDS[kind]
        other = ", or leave out the ending for a folder of PNG files" * (kind == "video")
        raise ValueError(
            f"Cannot write {what} to {path}. End the name with {', '.join(suffixes)}{other}."
        )
    target = Path(path).expanduser().resolve()
    for source in inputs:
        if not isinstance(source, str | os.PathLike) or not os.path.exists(source):
            continue
        if target.exists() and (target.samefile(source) or target.parent.samefile(source)):
            raise ValueError(f"Writing {path} would replace an input. Choose another output name.")
        is_image = not folder and (mimetypes.guess_type(target)[0] or "").startswith("image/")
        if is_image and target.parent == Path(source).resolve():
            raise ValueError(f"{path} would join the frames of the input. Choose another folder.")
    if target.exists() and target.is_dir() != folder:
        found, wanted = ("file", "folder") if folder else ("folder", "file")
        raise ValueError(f"{path} is a {found}, and the output is a {wanted}. Choose another name.")
    if target.exists() and not folder and not target.is_file():
        raise ValueError(f"{path} is not an ordinary file. Choose another output name.")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"The folder {target.parent} does not exist. Create it first.")
    home = target if target.is_dir() else target.parent
    if not os.access(home, os.W_OK):
        raise PermissionError(f"The folder {home} is read-only. Choose another one.")
    return target


@contextmanager
def atomic_output(
    path: str | os.PathLike[str], inputs: Iterable[object] = (), folder: bool = False
) -> Iterator[Path]:
    """Yield a draft path to write to, and move it to `path` if the block succeeds.

    The draft has the same name, so its suffix still tells the format. With `folder` it is an
    empty folder, whose files join those of a folder that exists already.
    """
    inputs = list(inputs)
    target = check_output(path, inputs, folder)
    home = target if target.is_dir() else target.parent
    with tempfile.TemporaryDirectory(prefix=".mssr-", dir=home) as scratch:
        draft = Path(scratch, Path(path).name if not folder else target.name)
        if folder:
            draft.mkdir()
        yield draft
        moves = list(_moves(draft, target))
        for source, destination in moves:
            check_output(destination, inputs, source.is_dir())
        for source, destination in moves:
            source.replace(destination)


def _moves(draft: Path, target: Path) -> Iterator[tuple[Path, Path]]:
    if draft.is_dir() and target.is_dir():
        for entry in draft.iterdir():
            yield from _moves(entry, target / entry.name)
    else:
        yield draft, target
