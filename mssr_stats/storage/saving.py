"""A model's versioned state, which is what both `save` and `pickle` write."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable
from importlib import import_module
from pathlib import Path
from typing import Any, Self

from mssr_stats import __version__
from mssr_stats.runtime import atomic_output
from mssr_stats.storage.archive import write_archive
from mssr_stats.storage.values import decode, encode

VERSION = 1
"""The version of the format. Version 0 is the pickles of release 0.1.0."""

KINDS = {
    "Clustering": "mssr_stats.mixture",
    "AveragedRegression": "mssr_stats.regression",
    "Kriging": "mssr_stats.geostat",
    "MixtureClassifier": "mssr_stats.mixture",
    "MixtureModel": "mssr_stats.mixture",
}
"""The classes that a file may name, each with the package that offers it."""


class Saveable(ABC):
    """A model that is saved, and pickled, as its plain state. Its name is in `KINDS`."""

    @abstractmethod
    def _state(self, rows: bool) -> dict[str, Any]:
        """Return the model as numbers, text, lists, dicts, arrays and pandas objects.

        Without `rows`, leave out all training rows that prediction does not need.
        """

    @classmethod
    @abstractmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        """Return the model of a state."""

    def save(self, path: str | os.PathLike[str], inputs: Iterable[object] = ()) -> Path:
        """Write the model to a `.mssr` file, which `ms.load` opens, and return its path.

        The file holds only arrays and text. It is never written over one of `inputs`.
        """
        kind = next(own.__name__ for own in type(self).__mro__ if own.__name__ in KINDS)
        document = {"version": VERSION, "written_by": __version__, "kind": kind}
        with atomic_output(path, inputs, kind="model") as draft:
            write_archive(draft, document | {"state": encode(self._state(rows=False))})
        return Path(path)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        own = type(self)
        ours = own.__name__ in KINDS and own.__module__.startswith(KINDS[own.__name__])
        return restore, (own.__name__ if ours else own, VERSION, encode(self._state(rows=True)))


def restore(kind: str | type[Saveable], version: int, state: Any) -> Any:
    """Return the model of an encoded state. Pickles name this function, so it must stay here."""
    check_version(version)
    return (model_class(kind) if isinstance(kind, str) else kind)._from_state(decode(state))


def check_version(version: int) -> None:
    """Refuse a format that is newer than this release."""
    if version > VERSION:
        raise UnsupportedModelError(
            f"The model was saved in format version {version}, which is newer than the "
            f"{VERSION} that mssr-stats {__version__} reads. Upgrade mssr-stats."
        )


def model_class(kind: str) -> type[Saveable]:
    """Return the class that a file names."""
    if kind not in KINDS:
        raise UnsupportedModelError(
            f"The file holds a {kind!r}, which mssr-stats {__version__} does not know. It opens "
            f"{', '.join(KINDS)}. Upgrade mssr-stats."
        )
    return getattr(import_module(KINDS[kind]), kind)


class UnsupportedModelError(ValueError):
    """The file is whole, but this release cannot open what it holds."""
