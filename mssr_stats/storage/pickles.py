"""Read a model's pickle without running code that the file chooses.

A pickle is a list of classes and functions to call. This reader admits only those that a model
holds: NumPy's arrays, pandas' indexes, dates and the like. It goes through the file twice. The
first time nothing is called, so a file that names anything else is refused before any of it runs.
"""

import datetime
import pickle
from importlib import import_module
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from mssr_stats.storage.archive import damaged
from mssr_stats.storage.formulas_0_1 import SYNTAX_CLASSES
from mssr_stats.storage.mixtures_0_1 import CLASSES, MODELS, model_state
from mssr_stats.storage.saving import Saveable, UnsupportedModelError, restore
from mssr_stats.storage.values import encode

SIGNATURES = (b"\x80", b"ccopy_reg", b"cmssr_stats")

# The libraries' classes and functions, by the modules in which today's versions have them.
_LIBRARIES = {
    "ast": " ".join(name for _, name in SYNTAX_CLASSES),
    "builtins": "bytearray bytes complex frozenset range set slice",
    "collections": "OrderedDict",
    "datetime": "date datetime time timedelta timezone",
    "decimal": "Decimal",
    "numpy": "dtype",
    "numpy._core.multiarray": "scalar",
    "numpy._core.numeric": "_frombuffer",
    "numpy.random": "MT19937 PCG64 PCG64DXSM Philox SFC64 SeedSequence",
    "numpy.random._pickle": "__bit_generator_ctor __generator_ctor __randomstate_ctor",
    "numpy.random.bit_generator": "__pyx_unpickle_SeedSequence",
    "pandas": "ArrowDtype BooleanDtype Categorical CategoricalDtype CategoricalIndex DataFrame "
    "DatetimeIndex DatetimeTZDtype Float32Dtype Float64Dtype Index Int8Dtype Int16Dtype Int32Dtype "
    "Int64Dtype Interval IntervalDtype IntervalIndex MultiIndex NA Period PeriodDtype PeriodIndex "
    "RangeIndex Series StringDtype TimedeltaIndex UInt8Dtype UInt16Dtype UInt32Dtype UInt64Dtype",
    "pandas.arrays": "ArrowExtensionArray ArrowStringArray BooleanArray DatetimeArray "
    "FloatingArray IntegerArray IntervalArray PeriodArray StringArray TimedeltaArray",
    "pandas.tseries.offsets": " ".join(pd.offsets.__all__),
    "pandas._libs.arrays": "__pyx_unpickle_NDArrayBacked",
    "pandas._libs.internals": "_unpickle_block",
    "pandas._libs.tslibs.nattype": "__nat_unpickle _nat_unpickle",
    "pandas._libs.tslibs.timedeltas": "_timedelta_unpickle",
    "pandas._libs.tslibs.timestamps": "_unpickle_timestamp",
    "pandas.core.indexes.base": "_new_Index",
    "pandas.core.indexes.datetimes": "_new_DatetimeIndex",
    "pandas.core.indexes.interval": "_new_IntervalIndex",
    "pandas.core.indexes.timedeltas": "_new_TimedeltaIndex",
    "pandas.core.internals.managers": "BlockManager SingleBlockManager",
    "pyarrow.lib": "py_buffer timestamp type_for_alias",
    "uuid": "UUID",
    "zoneinfo": "ZoneInfo",
}
# Libraries move names between their modules, so only the package and the name are matched.
_MODULES = {
    (module.partition(".")[0], name): module
    for module, names in _LIBRARIES.items()
    for name in names.split()
}
_OLD_NAMES = {"__builtin__": "builtins", "copy_reg": "copyreg", "xrange": "range"}  # protocol 2's


def read_pickle(path: Path) -> Any:
    """Return the model of a pickle, of release 0.1.0 or of a later one."""
    try:
        for runs in (False, True):
            with path.open("rb") as file:
                found = _Reader(file, runs).load()
        kind = type(found).__name__
        if isinstance(found, _StandIn) and kind in MODELS:
            return restore(kind, 1, encode(model_state(found)))
    except UnsupportedModelError as error:
        raise UnsupportedModelError(f"{path} cannot be opened. {error}") from None
    except ImportError as error:
        raise UnsupportedModelError(f"{path} needs the package {error.name}. Install it.") from None
    except Exception as error:  # a pickle's instructions can fail in any way
        raise damaged(path, error) from error
    if not isinstance(found, Saveable):
        raise ValueError(f"{path} is the pickle of a {kind}, not of a model of mssr-stats.")
    return found


class _StandIn:
    """Takes the place of an object: it keeps the attributes that it is given, and does nothing."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        pass

    def __call__(self, *arguments: Any) -> "_StandIn":
        return _StandIn()

    def __setstate__(self, state: Any) -> None:
        vars(self).update(state if isinstance(state, dict) else {})

    def __setitem__(self, key: Any, value: Any) -> None:
        pass


class _Reader(pickle.Unpickler):
    """An unpickler of admitted names. Unless it `runs`, all of them are stand-ins."""

    def __init__(self, file: Any, runs: bool) -> None:
        super().__init__(file)
        self._runs = runs

    def find_class(self, module: str, name: str) -> Any:
        package = module.partition(".")[0]
        key = _OLD_NAMES.get(package, package), _OLD_NAMES.get(name, name)
        if (module, name) not in CLASSES and key not in _MODULES and key not in _GUARDED:
            raise UnsupportedModelError(
                f"It names {module}.{name}, which no model holds, so none of it was run. If you "
                "trust the file, unpickle it with the release that wrote it, and write the "
                "MixtureModel or MixtureClassifier alone with pickle.dump."
            )
        if not self._runs or (module, name) in CLASSES:
            return type(name, (_StandIn,), {})
        return _GUARDED.get(key) or getattr(import_module(_MODULES[key]), key[1])


def _zone_maker(owner: Any, name: str) -> Any:
    """`getattr`, for the one use that a model has for it: a time zone."""
    if owner is not ZoneInfo or name != "_unpickle":
        raise pickle.UnpicklingError(f"it looks up {name!r}")
    return lambda key, cached: ZoneInfo(key)


def _arrow_array(parts: Any) -> Any:
    array = import_module("pyarrow.lib")._restore_array(parts)
    array.validate(full=True)
    return array


# What a file may name only for one purpose, with a substitute that serves no other.
_GUARDED: dict[tuple[str, str], Any] = {
    ("_codecs", "encode"): lambda text, encoding: text.encode("latin1"),
    ("builtins", "getattr"): _zone_maker,
    ("builtins", "object"): _StandIn,
    ("copyreg", "_reconstructor"): lambda own, base, state: own.__new__(own),
    ("mssr_stats", "restore"): restore,
    ("numpy", "ndarray"): _StandIn,
    ("numpy", "_reconstruct"): lambda own, shape, dtype: np.empty(0),
    ("pyarrow", "_restore_array"): _arrow_array,
    ("pytz", "_p"): lambda key, *offsets: ZoneInfo(key),
    ("pytz", "_UTC"): lambda: datetime.UTC,
}
