"""The classes and functions that a pickle may name without being trusted: those a model holds."""

import datetime
import pickle
from importlib import import_module
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from mssr_stats.storage.formulas_0_1 import SYNTAX_CLASSES
from mssr_stats.storage.saving import restore

# The libraries' classes and functions, by the modules in which today's versions have them.
_LIBRARIES = {
    "ast": " ".join(name for _, name in SYNTAX_CLASSES),
    "builtins": "bytearray bytes complex dict float frozenset int list range set slice",
    "collections": "OrderedDict defaultdict",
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
# What pickle's protocols up to 2 call them.
_OLD_NAMES = {"__builtin__": "builtins", "copy_reg": "copyreg", "xrange": "range", "long": "int"}


def is_admitted(module: str, name: str) -> bool:
    """Tell whether a model may hold what a pickle calls `name`. Nothing is imported."""
    key = _key(module, name)
    return key in _MODULES or key in _GUARDED


def admitted(module: str, name: str) -> Any:
    """Return what an admitted name stands for."""
    key = _key(module, name)
    return _GUARDED.get(key) or getattr(import_module(_MODULES[key]), key[1])


class StandIn:
    """Takes the place of an object: it keeps the attributes that it is given, and does nothing."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        pass

    def __call__(self, *arguments: Any) -> "StandIn":
        return StandIn()

    def __setstate__(self, state: Any) -> None:
        vars(self).update(state if isinstance(state, dict) else {})

    def __setitem__(self, key: Any, value: Any) -> None:
        pass


def _key(module: str, name: str) -> tuple[str, str]:
    package = module.partition(".")[0]
    return _OLD_NAMES.get(package, package), _OLD_NAMES.get(name, name)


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
    ("builtins", "object"): StandIn,
    ("copyreg", "_reconstructor"): lambda own, base, state: own.__new__(own),
    ("mssr_stats", "restore"): restore,
    ("numpy", "ndarray"): StandIn,
    ("numpy", "_reconstruct"): lambda own, shape, dtype: np.empty(0),
    ("pyarrow", "_restore_array"): _arrow_array,
    ("pytz", "_p"): lambda key, *offsets: ZoneInfo(key),
    ("pytz", "_UTC"): lambda: datetime.UTC,
}
