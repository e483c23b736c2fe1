"""The `.mssr` file: a ZIP archive of `model.json` and a `.npy` file for each array."""

import json
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from mssr_stats.runtime import TooLargeError, require_memory

SIGNATURE = b"PK\x03\x04"
_DOCUMENT = "model.json"
_FORMAT = "mssr-stats model"


def write_archive(path: Path, document: dict[str, Any]) -> None:
    """Write a document of JSON's types and arrays. The same model gives the same bytes."""
    arrays: dict[int, tuple[str, np.ndarray]] = {}

    def reference(value: Any) -> dict[str, str]:
        if not isinstance(value, np.ndarray):
            raise ValueError(
                f"The model holds a {type(value).__name__}, and a saved model holds only numbers, "
                "text and dates. Give that argument or label as one of those, and fit again."
            )
        name, _ = arrays.setdefault(id(value), (f"arrays/{len(arrays)}.npy", value))
        return {"$": "array", "of": name}

    text = json.dumps({"format": _FORMAT, **document}, default=reference, indent=1)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        with archive.open(_DOCUMENT, "w") as member:
            member.write(text.encode())
        for name, array in arrays.values():
            with archive.open(name, "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def read_archive(path: Path, arrays: bool = True) -> dict[str, Any]:
    """Return the document of a model's archive. Without `arrays`, their references stay."""
    document = None
    try:
        with zipfile.ZipFile(path) as archive:

            def with_array(entry: dict[str, Any]) -> Any:
                if not arrays or entry.get("$") != "array":
                    return entry
                with archive.open(entry["of"]) as member:
                    return np.lib.format.read_array(member, allow_pickle=False)

            if _DOCUMENT in archive.namelist():
                size = sum(member.file_size for member in archive.infolist())
                require_memory(size, f"Opening {path}", "Open it on a larger machine.")
                document = json.loads(archive.read(_DOCUMENT), object_hook=with_array)
    except TooLargeError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError, RuntimeError) as error:
        raise damaged(path, error) from error
    if not isinstance(document, dict) or document.get("format") != _FORMAT:
        raise foreign(path)
    return document


def foreign(path: Path) -> ValueError:
    """Return the error for a file that holds something else than a model."""
    return ValueError(
        f"{path} is not a model of mssr-stats. Give a file that save() or --save wrote."
    )


def damaged(path: Path, cause: Exception) -> ValueError:
    """Return the error for a model's file that cannot be read to its end."""
    detail = f" ({cause})" if str(cause) else ""
    return ValueError(
        f"{path} is cut short or damaged{detail}. Copy it again, or save the model anew."
    )
