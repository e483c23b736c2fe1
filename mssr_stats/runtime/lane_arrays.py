"""Arrays of vector numbers for kernels, and records of named ones.

A lane array is a view: it checks no bounds and keeps nothing alive, so its memory must come from a
kernel's argument. It has up to three axes; `array[k, j]` is a lanes value or a tile.
"""

import ctypes
import math
import operator
from collections.abc import Mapping
from typing import Any

import numpy as np
from numba.core import cgutils, types
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    infer_getattr,
    intrinsic,
    lower_builtin,
    lower_getattr_generic,
    models,
    register_model,
    type_callable,
)

from mssr_stats.runtime.lanes import LANES, TILE, Vector, widen

_SHAPE = types.UniTuple(types.intp, 3)
_FLOATS = types.CPointer(types.float64)


class LaneArray(types.Type):
    """The numba type of a view on vectors of `width` floats."""

    def __init__(self, width: int, single: bool = False) -> None:
        self.width, self.item = width, Vector(width, single=single)
        self.pointer = types.CPointer(types.float32) if single else _FLOATS
        super().__init__(f"view_{self.item}")


class Record(types.Type):
    """The numba type of a run of lane arrays, which kernels reach by name."""

    def __init__(self, label: str, widths: Mapping[str, int]) -> None:
        self.widths = dict(widths)
        super().__init__(label)


@register_model(LaneArray)
class _ArrayModel(models.StructModel):
    def __init__(self, manager: Any, kind: LaneArray) -> None:
        super().__init__(manager, kind, [("data", kind.pointer), ("shape", _SHAPE)])


@register_model(Record)
class _RecordModel(models.StructModel):
    def __init__(self, manager: Any, kind: Record) -> None:
        members = [("data", _FLOATS), ("layout", types.CPointer(types.intp))]
        super().__init__(manager, kind, members)


def _struct(context: Any, builder: Any, kind: Any, **members: Any) -> Any:
    struct = context.make_helper(builder, kind)
    for name, value in members.items():
        setattr(struct, name, value)
    return struct._getvalue()


def _address(context: Any, builder: Any, kinds: Any, values: Any) -> Any:
    """Emit the address of `array[index]`. Fewer than three indices address the last axes."""
    view = context.make_helper(builder, kinds[0], values[0])
    pairs = [(values[1], kinds[1])]
    if hasattr(kinds[1], "types"):  # a tuple
        pairs = list(zip(cgutils.unpack_tuple(builder, values[1]), kinds[1], strict=True))
    position = context.get_constant(types.intp, 0)
    sizes = cgutils.unpack_tuple(builder, view.shape)[-len(pairs) :]
    for size, (index, kind) in zip(sizes, pairs, strict=True):
        index = context.cast(builder, index, kind, types.intp)
        position = builder.add(builder.mul(position, size), index)
    vector = context.get_value_type(kinds[0].item)
    first = builder.gep(view.data, [builder.mul(position, position.type(kinds[0].width))])
    return builder.bitcast(first, vector.as_pointer())


@type_callable(operator.getitem)
def _type_load(context: Any) -> Any:
    return lambda view, index: view.item if isinstance(view, LaneArray) else None


@type_callable(operator.setitem)
def _type_store(context: Any) -> Any:
    return lambda view, index, value: types.none if isinstance(view, LaneArray) else None


@lower_builtin(operator.getitem, LaneArray, types.Any)
def _load(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.load(_address(context, builder, signature.args, values), align=8)


@lower_builtin(operator.setitem, LaneArray, types.Any, types.Any)
def _store(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    item = signature.args[0].item
    value = widen(context, builder, values[2], signature.args[2], item.width, item.single)
    builder.store(value, _address(context, builder, signature.args, values), align=8)
    return context.get_dummy_value()


@infer_getattr
class _ArrayAttributes(AttributeTemplate):
    key = LaneArray

    def resolve_shape(self, view: LaneArray) -> Any:
        return _SHAPE


@infer_getattr
class _RecordAttributes(AttributeTemplate):
    key = Record

    def generic_resolve(self, record: Record, name: str) -> LaneArray:  # type: ignore[override]
        return LaneArray(record.widths[name])


@lower_getattr_generic(LaneArray)
def _shape(context: Any, builder: Any, kind: LaneArray, value: Any, name: str) -> Any:
    return context.make_helper(builder, kind, value).shape


@lower_getattr_generic(Record)
def _field(context: Any, builder: Any, kind: Record, value: Any, name: str) -> Any:
    record = context.make_helper(builder, kind, value)
    row = 4 * list(kind.widths).index(name)
    start, *shape = (builder.load(cgutils.gep(builder, record.layout, row + i)) for i in range(4))
    data, shape = builder.gep(record.data, [start]), cgutils.pack_array(builder, shape)
    return _struct(context, builder, LaneArray(kind.widths[name]), data=data, shape=shape)


def _viewer(width: int) -> Any:
    @intrinsic
    def view(_: Any, array: Any) -> Any:
        kind = LaneArray(width, array.dtype == types.float32)

        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            source = context.make_array(array)(context, builder, values[0])
            sizes = cgutils.unpack_tuple(builder, source.shape)[:-1]
            shape = cgutils.pack_array(builder, [sizes[0].type(1)] * (3 - len(sizes)) + sizes)
            return _struct(context, builder, kind, data=source.data, shape=shape)

        return (kind(array), lower) if array.layout == "C" else None

    return view


as_lanes = _viewer(LANES)
"""View a C-ordered float array whose last axis has `LANES` entries as lanes or as singles."""

as_tiles = _viewer(TILE)
"""View a C-ordered float array whose last axis has `TILE` entries as a lane array."""


def record_viewer(kind: Record) -> Any:
    """Return a kernel function `view(rows, row, layout)` that sees a matrix's row as a record."""

    @intrinsic
    def view(_: Any, rows: Any, row: Any, layout: Any) -> Any:
        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            source = context.make_array(rows)(context, builder, values[0])
            table = context.make_array(layout)(context, builder, values[2])
            start = builder.mul(values[1], builder.extract_value(source.shape, 1))
            data = builder.gep(source.data, [start])
            return _struct(context, builder, kind, data=data, layout=table.data)

        return kind(rows, types.intp, layout), lower

    return view


def record_layout(kind: Record, shapes: Mapping[str, tuple[int, ...]]) -> tuple[np.ndarray, int]:
    """Return each array's first float and its three sizes, and the floats in the whole record."""
    rows, start = [], 0
    for name, width in kind.widths.items():
        rows.append((start, *(1, 1, 1, *shapes[name])[-3:]))
        start += math.prod(shapes[name]) * width
    return np.array(rows, np.intp), start


def aligned_zeros(*shape: int) -> np.ndarray:
    """Return zeros that start on a cache line, so that no vector straddles two."""
    size = math.prod(shape)
    raw = np.zeros(size + LANES)
    start = -ctypes.addressof(ctypes.c_char.from_buffer(raw.data)) % 64 // 8
    return raw[start : start + size].reshape(shape)
