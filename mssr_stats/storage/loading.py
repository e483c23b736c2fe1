"""`load`: open a saved model, whichever release wrote it."""

import os
from pathlib import Path
from typing import Any

from mssr_stats.storage import pickles
from mssr_stats.storage.archive import SIGNATURE, damaged, read_archive
from mssr_stats.storage.saving import UnsupportedModelError, restore


def load(path: str | os.PathLike[str]) -> Any:
    """Return the model that `save` wrote to a file. No code in the file is ever run.

    It also opens a model's pickle, that of release 0.1.0 included, with its training rows. A
    pickle that names any class which no model holds is refused before anything in it runs.
    """
    path = Path(path).expanduser()
    with path.open("rb") as file:
        start = file.read(16)
    if start.startswith(pickles.SIGNATURES):
        return pickles.read_pickle(path)
    document = read_archive(path) if SIGNATURE.startswith(start[: len(SIGNATURE)]) else None
    if document is None:
        raise ValueError(
            f"{path} is not a model of mssr-stats. Give a file that save() or --save wrote."
        )
    try:
        return restore(document["kind"], document["version"], document["state"])
    except UnsupportedModelError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise damaged(path, error) from error
