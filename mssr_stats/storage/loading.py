"""`load`: open a saved model, whichever release wrote it."""

import os
from pathlib import Path
from typing import Any

from mssr_stats.storage import pickles
from mssr_stats.storage.archive import SIGNATURE, damaged, foreign, read_archive
from mssr_stats.storage.saving import UnsupportedModelError, check_version, restore


def load(path: str | os.PathLike[str], *, trusted: bool = False) -> Any:
    """Return the model that `save` wrote to a file. By default no code in the file is run.

    It also opens what `pickle.dump` or `joblib.dump` wrote, under release 0.1.0 too: a model with
    its training rows, or a list, tuple, dict or table that holds models. A file that names any
    class which no model holds is refused before anything in it runs.

    Args:
        path: The file.
        trusted: Unpickle anything, such as a `Pipeline` or a `GridSearchCV`, and bring the models
            inside it up to date. Like `pickle.load`, this runs any code that the file names.
    """
    path = Path(path).expanduser()
    with path.open("rb") as file:
        start = file.read(16)
    if not SIGNATURE.startswith(start[: len(SIGNATURE)]):
        if trusted or start.startswith(pickles.SIGNATURES):
            return pickles.read_pickle(path, trusted)
        raise foreign(path)
    if isinstance(version := read_archive(path, arrays=False).get("version"), int):
        check_version(version)  # first, since a later format may store its arrays otherwise
    document = read_archive(path)
    try:
        return restore(document["kind"], document["version"], document["state"])
    except UnsupportedModelError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise damaged(path, error) from error
