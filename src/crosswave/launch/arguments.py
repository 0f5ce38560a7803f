"""Splits each argument in two: what the kernel is specialised on, and the values that a launch passes."""

import dataclasses
import enum
import struct
from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias
from weakref import WeakValueDictionary

import numpy as np

from crosswave import dtypes
from crosswave.dtypes import DType
from crosswave.errors import ArgumentError, ArgumentTypeError
from crosswave.lang.signature import (
    Argument,
    ArrayArgument,
    ConstantArgument,
    RecordArgument,
    ScalarArgument,
    TensorMapArgument,
    constexpr,
    is_marked,
    readonly,
)
from crosswave.launch.borrowing import Borrower, borrower_for
from crosswave.launch.constants import Memo, fingerprint, is_frozen_dataclass
from crosswave.launch.tensor_map import TensorMap
from crosswave.runtime import Device, ScalarInput, View
from crosswave.runtime.packing import encode_number, is_encoded

VECTOR_BYTES = 16
_COMPACT_LIMIT = 1 << 31


class ScalarSlot(NamedTuple):
    """Stands for a number of this type that a plan is given each time it runs."""

    source: Any
    dtype: DType


class Memory(NamedTuple):
    """One array among an argument's machine parameters."""

    position: int
    device: Device | None
    readonly: bool


@dataclass(frozen=True, eq=False, slots=True, weakref_slot=True)
class Kind:
    """All that is checked or compiled for an argument. Kinds are interned, so they hash by identity."""

    argument: Argument
    parameter_count: int
    memories: tuple[Memory, ...] = ()


@dataclass(frozen=True, eq=False, slots=True)
class Layout:
    """All about an array but its address. Layouts are interned too."""

    kind: Kind
    readonly_kind: Kind
    """As an argument that is marked `readonly`."""
    numbers: tuple[int, ...]
    """The machine parameters that follow the pointer."""
    packed: bytes
    """Those numbers, as a launch passes them."""
    byte_span: tuple[int, int]


launch_stream: ContextVar[Any] = ContextVar("launch_stream", default=None)
"""Another library's tensor must be told on which stream it is about to be used."""

Flattener: TypeAlias = Callable[[Any, list[Any], list[View]], Kind]
"""Appends an argument's machine parameters to the first list, and its arrays to the second."""

_kinds: Memo[Hashable, Kind] = Memo()
_layouts: Memo[Hashable, Layout] = Memo()
constant_kinds: Memo[int, Kind] = Memo()
"""By the `id` of the very value that each holds, which saves a warm launch the fingerprint."""
# Layouts and views remember these, so forgetting one that is in use would give one array two kinds.
_array_kinds: WeakValueDictionary[Hashable, Kind] = WeakValueDictionary()


def flatten_constant(value: Any, values: list[Any], views: list[View]) -> Kind:
    return constant_kind(value)


def constant_kind(value: Any) -> Kind:
    key = fingerprint(value)
    try:
        kind = _kinds.get(key)
    except TypeError:
        raise ArgumentTypeError(
            f"this {type(value).__name__} is mutable or holds something that is, so it cannot be a compile-time "
            "value; use numbers, tuples, dtypes, functions or frozen dataclasses"
        ) from None
    if kind is None:
        require_known(value, "a compile-time value")
        kind = _kinds.keep(key, Kind(ConstantArgument(value), 0))
        constant_kinds.keep(id(value), kind)
    return kind


def require_known(value: Any, purpose: str) -> None:
    """Refuse the stand-ins for what a plan is given each time it runs."""
    if isinstance(value, View | ScalarSlot):
        raise ArgumentTypeError(
            f"{purpose} cannot depend on an array, or on a NumPy number that a jitted function is given; "
            "pass a Python number"
        )
    if isinstance(value, tuple | list):
        for item in value:
            require_known(item, purpose)
    elif is_frozen_dataclass(type(value)):
        for field in dataclasses.fields(value):
            require_known(getattr(value, field.name), purpose)


def flatten(value: Any, values: list[Any], views: list[View]) -> Kind:
    return flatteners[type(value)](value, values, views)


def record_kind(record_type: type, fields: Sequence[Kind]) -> Kind:
    key = (RecordArgument, record_type, *fields)
    kind = _kinds.get(key)
    if kind is not None:
        return kind
    count = 0
    memories: list[Memory] = []
    for field in fields:
        memories += (memory._replace(position=count + memory.position) for memory in field.memories)
        count += field.parameter_count
    argument = RecordArgument(record_type, tuple(field.argument for field in fields))
    return _kinds.keep(key, Kind(argument, count, tuple(memories)))


def _memory_kind(argument: Argument, parameter_count: int, view: View) -> Kind:
    memory = Memory(0, view.device, view.buffer.readonly)
    return _array_kinds.setdefault((argument, memory), Kind(argument, parameter_count, (memory,)))


def _unit_axis(view: View) -> int | None:
    """Where there is a choice, the axis that larger arrays of the same layout have."""
    last = view.ndim - 1
    candidates = [axis for axis, stride in enumerate(view.strides) if stride == 1]
    if last in candidates or (last >= 0 and view.shape[last] <= 1 and not candidates):
        return last
    return max(candidates, key=view.shape.__getitem__, default=None)


def _describe_array(view: View) -> Layout:
    unit_axis = _unit_axis(view)
    itemsize = view.dtype.itemsize
    strides = []
    for axis, (size, stride) in enumerate(zip(view.shape, view.strides, strict=True)):
        if axis != unit_axis:
            # No step is ever taken along an axis of one element, so its stride need not widen the indices.
            matters = size > 1 or 0 <= stride < _COMPACT_LIMIT
            strides.append(stride if matters else 0)
    numbers = (*view.shape, *strides)
    aligned = view.alignment >= VECTOR_BYTES and not any(each * itemsize % VECTOR_BYTES for each in strides)
    span = view.byte_span()
    compact = all(0 <= number < _COMPACT_LIMIT for number in (*numbers, span[1]))
    argument = ArrayArgument(view.dtype, view.ndim, unit_axis, aligned, compact)
    kind = _memory_kind(argument, 1 + len(numbers), view)
    packed = struct.pack(f"={len(numbers)}{'i' if compact else 'q'}", *numbers)
    return Layout(kind, _readonly_kind(kind), numbers, packed, span)


def bind_view(view: View) -> tuple[Layout, tuple[Any, ...]]:
    """A view's layout and machine parameters. They are kept in `view.binding`, where callers look first."""
    buffer = view.buffer
    key = (
        view.shape,
        view.strides,
        view.dtype,
        view.alignment >= VECTOR_BYTES,
        buffer.device,
        buffer.readonly,
    )
    layout = _layouts.get(key) or _layouts.keep(key, _describe_array(view))
    view.binding = binding = layout, (view.pointer, *layout.numbers)
    return binding


def _flatten_view(view: View, values: list[Any], views: list[View]) -> Kind:
    layout, parameters = view.binding or bind_view(view)
    values += parameters
    views.append(view)
    return layout.kind


def _flatten_array(array: Any, values: list[Any], views: list[View]) -> Kind:
    return _flatten_view(array.__crosswave_view__, values, views)


def _foreign_flattener(borrow: Borrower) -> Flattener:
    def flatten_foreign(array: Any, values: list[Any], views: list[View]) -> Kind:
        return _flatten_view(borrow(array, launch_stream.get()), values, views)

    return flatten_foreign


def _flatten_tensor_map(tensor_map: TensorMap, values: list[Any], views: list[View]) -> Kind:
    view = tensor_map.view
    values.append(tensor_map.recipe)
    views.append(view)
    return _memory_kind(TensorMapArgument(view.dtype, tensor_map.box, tensor_map.swizzle), 1, view)


_SCALARS = {dtype: Kind(ScalarArgument(dtype), 1 + dtypes.is_complex(dtype)) for dtype in dtypes.ALL}
_WEAK_BOOL = Kind(ScalarArgument(dtypes.BOOL, weak=True), 1)
_WEAK_FLOAT = Kind(ScalarArgument(dtypes.FLOAT64, weak=True), 1)
_WEAK_COMPLEX = Kind(ScalarArgument(dtypes.COMPLEX128, weak=True), 2)
_WEAK_INT32 = Kind(ScalarArgument(dtypes.INT32, weak=True), 1)
_WEAK_INT64 = Kind(ScalarArgument(dtypes.INT64, weak=True), 1)


_PLAIN_NUMBERS = {bool: _WEAK_BOOL, int: _WEAK_INT32, float: _WEAK_FLOAT} | {
    dtype.type: kind for dtype, kind in _SCALARS.items() if not is_encoded(dtype)
}


def plain_number_kind(kind: type) -> Kind | None:
    """For a type whose values are passed as they are. An int that fails to pack into 32 bits has another."""
    return _PLAIN_NUMBERS.get(kind)


def _scalar_flattener(kind: Kind) -> Flattener:
    def flatten_scalar(value: Any, values: list[Any], views: list[View]) -> Kind:
        values.append(value)
        return kind

    return flatten_scalar


def _encoded_flattener(kind: Kind, dtype: DType) -> Flattener:
    def flatten_encoded(value: Any, values: list[Any], views: list[View]) -> Kind:
        values += encode_number(value, dtype)
        return kind

    return flatten_encoded


def _flatten_integer(value: int, values: list[Any], views: list[View]) -> Kind:
    values.append(value)
    if -(1 << 31) <= value < 1 << 31:
        return _WEAK_INT32
    if -(1 << 63) <= value < 1 << 63:
        return _WEAK_INT64
    raise ArgumentError(f"{value} does not fit int64; pass it as an np.uint64 or a float")


def _flatten_slot(slot: ScalarSlot, values: list[Any], views: list[View]) -> Kind:
    kind = _SCALARS[slot.dtype]
    if not is_encoded(slot.dtype):
        values.append(slot.source)
    elif isinstance(slot.source, ScalarInput):
        values += (slot.source._replace(dtype=slot.dtype, part=part) for part in range(kind.parameter_count))
    else:
        values += encode_number(slot.source, slot.dtype)
    return kind


def _flatten_tuple(items: tuple[Any, ...], values: list[Any], views: list[View]) -> Kind:
    return record_kind(tuple, [flatteners[type(item)](item, values, views) for item in items])


def _flatten_readonly(value: Any, values: list[Any], views: list[View]) -> Kind:
    return _readonly_kind(flatteners[type(value)](value, values, views))


def _readonly_kind(plain: Kind) -> Kind:
    if not plain.memories:
        return plain
    key = (readonly, plain)
    return _array_kinds.get(key) or _array_kinds.setdefault(
        key, dataclasses.replace(plain, argument=_as_readonly(plain.argument))
    )


def _as_readonly(argument: Argument) -> Argument:
    match argument:
        case ArrayArgument():
            return dataclasses.replace(argument, readonly=True)
        case RecordArgument(kind, fields):
            return RecordArgument(kind, tuple(map(_as_readonly, fields)))
        case TensorMapArgument():
            raise ArgumentTypeError("cw.readonly does not apply to a tensor map; remove the annotation")
    return argument


def flattener_for_annotation(annotation: Any) -> Flattener:
    # A named tuple wraps its postponed annotations.
    annotation = getattr(annotation, "__forward_arg__", annotation)
    if is_marked(annotation, readonly):
        return _flatten_readonly
    return flatten_constant if is_marked(annotation, constexpr) else flatten


def record_fields(kind: Any) -> dict[str, Any] | None:
    """The annotation of each field of a named tuple or frozen dataclass. None for any other type."""
    if is_frozen_dataclass(kind):
        return {field.name: field.type for field in dataclasses.fields(kind)}
    if not (issubclass(kind, tuple) and hasattr(kind, "_fields")):
        return None
    declarer = next(base for base in kind.__mro__ if "_fields" in vars(base))
    annotations = getattr(declarer, "__annotations__", {})
    return {name: annotations.get(name) for name in declarer._fields}


def _record_flattener(kind: type, annotations: dict[str, Any]) -> Flattener:
    fields = [(name, flattener_for_annotation(annotation)) for name, annotation in annotations.items()]

    def flatten_record(record: Any, values: list[Any], views: list[View]) -> Kind:
        return record_kind(kind, [each(getattr(record, name), values, views) for name, each in fields])

    return flatten_record


def _choose_flattener(kind: type) -> Flattener:
    if hasattr(kind, "__crosswave_view__"):
        return _flatten_array
    if issubclass(kind, type | np.dtype | str | enum.Enum):
        return flatten_constant
    if issubclass(kind, np.generic):
        dtype = dtypes.as_dtype(kind)
        if is_encoded(dtype):
            return _encoded_flattener(_SCALARS[dtype], dtype)
        return _scalar_flattener(_SCALARS[dtype])
    if hasattr(kind, "__dlpack__"):
        return _foreign_flattener(borrower_for(kind))
    if (annotations := record_fields(kind)) is not None:
        return _record_flattener(kind, annotations)
    for plain in (int, float, complex, tuple):
        if issubclass(kind, plain):
            return flatteners[plain]
    if any("__call__" in vars(base) for base in kind.__mro__):
        return flatten_constant
    raise ArgumentTypeError(
        f"a kernel cannot take a {kind.__name__}. It takes arrays, numbers, None, tuples, named tuples and "
        "frozen dataclasses; annotate a parameter with cw.constexpr to compile any other hashable value in"
    )


class _Flatteners(dict[type, Flattener]):
    def __missing__(self, kind: type) -> Flattener:
        self[kind] = flattener = _choose_flattener(kind)
        return flattener


flatteners = _Flatteners(
    {
        View: _flatten_view,
        TensorMap: _flatten_tensor_map,
        ScalarSlot: _flatten_slot,
        bool: _scalar_flattener(_WEAK_BOOL),
        int: _flatten_integer,
        float: _scalar_flattener(_WEAK_FLOAT),
        complex: _encoded_flattener(_WEAK_COMPLEX, dtypes.COMPLEX128),
        tuple: _flatten_tuple,
        type(None): flatten_constant,
    }
)
