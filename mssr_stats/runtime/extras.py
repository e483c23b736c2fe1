"""Libraries that are installed only on request."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any


class MissingExtraError(ImportError, ValueError):
    """A library of one of the package's extras is not installed."""


def require_extra(module: str, extra: str, purpose: str) -> None:
    """Raise an error with the install command, unless `module` is installed."""
    library = module.partition(".")[0]
    if find_spec(library) is None:
        raise MissingExtraError(
            f'{purpose} needs {library}. Install the extra: pip install "mssr-stats[{extra}]", '
            f'or pip install ".[{extra}]" in the source folder.'
        )


def import_extra(module: str, extra: str, purpose: str) -> Any:
    """Return a module of an extra, or raise an error with the install command."""
    require_extra(module, extra, purpose)
    return import_module(module)
