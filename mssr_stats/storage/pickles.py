"""Read the models in a pickle or a joblib file, and bring those of release 0.1.0 up to date.

A pickle is a list of classes and functions to call. Unless the file is trusted, it is rehearsed
first with a stand-in for each, so one that names anything but what a model holds is refused before
any of it runs.
"""

import gc
import io
import pickle
from pathlib import Path
from types import FunctionType, SimpleNamespace
from typing import Any, ClassVar, Literal
from weakref import WeakSet

import numpy as np

from mssr_stats.storage.admitted import StandIn, admitted, is_admitted
from mssr_stats.storage.archive import damaged, foreign
from mssr_stats.storage.joblib_files import ARRAY_HEADER, COMPRESSED, ArrayHeader, expanded
from mssr_stats.storage.mixtures_0_1 import CLASSES, FITTED_MARK, MODELS, model_state
from mssr_stats.storage.saving import Saveable, UnsupportedModelError, model_class, restore
from mssr_stats.storage.values import encode

# Protocols 2 and later have a mark. Under 0 and 1 these begin a model, a list and a dict.
_PICKLED = (b"\x80", b"ccopy_reg", b"cmssr_stats", b"(lp0", b"(dp0", b"]q\x00", b"}q\x00")
SIGNATURES = (*_PICKLED, *COMPRESSED)
_INSTRUCTIONS: dict[int, Any] = pickle._Unpickler.dispatch


def read_pickle(path: Path, trusted: bool) -> Any:
    """Return what a pickle holds, or a list if several were written to the file in turn."""
    try:
        content = expanded(path.read_bytes())
        reading = _Reading(content, "trusted" if trusted else "admitted")
        if is_pickle := content.startswith(_PICKLED) or (trusted and content.endswith(pickle.STOP)):
            if not trusted:
                _Reading(content, "rehearsal").objects()
            found = reading.objects()
            reading.refuse_leftovers()
    except UnsupportedModelError as error:
        raise UnsupportedModelError(f"{path} cannot be opened. {error}") from None
    except ImportError as error:
        raise UnsupportedModelError(f"{path} needs the package {error.name}. Install it.") from None
    except MemoryError:
        raise
    except Exception as error:  # a pickle's instructions can fail in any way
        raise damaged(path, error) from error
    if not is_pickle:
        raise foreign(path)
    if not (trusted or reading.holds_model):
        kind = type(found[0]).__name__
        raise ValueError(f"{path} is the pickle of a {kind}, with no model of mssr-stats in it.")
    return found[0] if len(found) == 1 else found


class _Reading:
    """One pass through a file. Its `mode` says what the names in the file may stand for."""

    def __init__(self, content: bytes, mode: Literal["rehearsal", "admitted", "trusted"]) -> None:
        self.file, self.size, self.mode = io.BytesIO(content), len(content), mode
        self.is_old = FITTED_MARK in content  # some of 0.1.0's class names are still in use
        self.holds_model = False
        self.stand_ins: WeakSet[StandIn] = WeakSet()

    def objects(self) -> list[Any]:
        found = []
        while self.file.tell() < self.size:
            found.append(_Reader(self).load())
        return found

    def refuse_leftovers(self) -> None:
        """Refuse old objects outside a model. Those inside one were dropped as it was migrated."""
        if self.stand_ins:
            gc.collect()
        if names := sorted({type(stand_in).__name__ for stand_in in self.stand_ins}):
            raise _not_migrated(next((name for name in names if "Selection" in name), names[0]))


class _Reader(pickle._Unpickler):
    """The unpickler that is written in Python, since only its instructions can be replaced."""

    stack: list[Any]

    def __init__(self, reading: _Reading) -> None:
        super().__init__(reading.file)
        self._reading = reading

    def find_class(self, module: str, name: str) -> Any:
        mode, ours = self._reading.mode, module.partition(".")[0] == "mssr_stats"
        if (module, name) == ARRAY_HEADER:
            return ArrayHeader
        if ours and name in (*MODELS, restore.__name__):
            self._reading.holds_model = True
            if mode == "rehearsal":
                return StandIn
            return model_class(name) if name in MODELS else restore
        if self._reading.is_old and (module, name) in CLASSES and (ours or mode != "trusted"):
            return type(name, (StandIn,), {})
        if self._reading.is_old and ours:
            raise _not_migrated(name)
        if mode == "trusted":
            return self._imported(module, name, ours)
        if not is_admitted(module, name):
            raise UnsupportedModelError(
                f"It names {module}.{name}, which no model holds, so none of it was run. If you "
                "trust whoever wrote the file, use ms.load(path, trusted=True). Like pickle.load, "
                "that runs any code in it."
            )
        # Even a rehearsal needs an array's dtype, to find where its cells end.
        return StandIn if mode == "rehearsal" and name != "dtype" else admitted(module, name)

    def _imported(self, module: str, name: str, ours: bool) -> Any:
        try:
            return super().find_class(module, name)
        except (ImportError, AttributeError):
            if ours:
                raise _not_migrated(name) from None
            raise UnsupportedModelError(
                f"It names {module}.{name}, which is not to be found here. Install its package, "
                "or define it, first."
            ) from None

    def _build(self) -> None:
        """Give an object its attributes: pickle's instruction BUILD."""
        target, mode = self.stack[-2], self._reading.mode
        if isinstance(target, Saveable):  # only 0.1.0 pickled a model as its attributes
            _migrate(target, self.stack.pop())
            return
        if mode == "rehearsal" and isinstance(target, np.dtype) and target.kind in "mM":
            self.stack.pop()  # the unit of time, which may be a stand-in and changes no size
            return
        if isinstance(target, type | FunctionType) and mode != "trusted":
            raise pickle.UnpicklingError(f"it alters {target.__name__}")
        _INSTRUCTIONS[pickle.BUILD[0]](self)
        if isinstance(target, ArrayHeader):
            self.stack[-1] = target.read(self._reading.file, _Reader(self._reading).load)
        elif isinstance(target, StandIn):
            self._reading.stand_ins.add(target)

    dispatch: ClassVar[dict[int, Any]] = _INSTRUCTIONS | {pickle.BUILD[0]: _build}


def _migrate(model: Saveable, attributes: dict[str, Any]) -> None:
    """Fill an empty model from 0.1.0's attributes, in place, since others may refer to it."""
    kind = next((own.__name__ for own in type(model).__mro__ if own.__name__ in MODELS), None)
    if kind is None:
        raise _not_migrated(type(model).__name__)
    state = model_state(kind, SimpleNamespace(**attributes))
    vars(model).update(vars(restore(kind, 1, encode(state))))


def _not_migrated(name: str) -> UnsupportedModelError:
    return UnsupportedModelError(
        f"It holds a {name} of another release of mssr-stats, and only models carry over: from "
        "0.1.0, MixtureModel and MixtureClassifier. Open it with the release that wrote it, and "
        "store the model alone, such as a selection's best()."
    )
