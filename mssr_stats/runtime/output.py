"""Write outputs whole or not at all, and never over an input."""

import mimetypes
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path


def check_output(
    path: str | os.PathLike[str], inputs: Iterable[object] = (), folder: bool = False
) -> Path:
    """Return `path` if a file (or a `folder`) can be written there without harm to `inputs`.

    Call it before a long job, so that a mistake costs nothing. Inputs that are not paths of
    existing files or folders, such as arrays and None, are ignored.
    """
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
