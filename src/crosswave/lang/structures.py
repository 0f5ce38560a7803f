"""Python's built-ins that arrange or fold values. They serve at compile time and at run time alike.

What would be an iterator or a list is a tuple here.
"""

import dataclasses
import functools
import math
import operator
from collections.abc import Callable
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np

from crosswave.dtypes import is_integer
from crosswave.errors import CompileError
from crosswave.lang.arithmetic import binary, bitwise, logical_not, where
from crosswave.lang.arrays import Array, for_each_element
from crosswave.lang.casts import truth
from crosswave.lang.context import builtin, current
from crosswave.lang.guards import is_settled
from crosswave.lang.iteration import Range, Series, indexed, is_series, make_range, mapped, static_items
from crosswave.lang.joins import choose
from crosswave.lang.records import (
    Keywords,
    compared_fields,
    fields_of,
    has_run_time_value,
    is_generated,
    is_mutable,
    is_record,
)
from crosswave.lang.values import Scalar, Vector, describe, kind_of, require_integer

Rule = Callable[..., Any]


def changing(value: Any) -> CompileError:
    remedy = "Make it a tuple or a number, or pass an array to the kernel as an argument."
    return CompileError(
        f"{describe(value)} from outside the kernel can change, so it cannot be compiled in", remedy
    )


def require_unchanging(value: Any) -> None:
    if is_mutable(value):
        raise changing(value)
    if isinstance(value, tuple):
        for item in value:
            require_unchanging(item)


def equal(left: Any, right: Any) -> Any:
    """`==` where one side is not a number. Tuples and records compare field by field."""
    if isinstance(left, Array) or isinstance(right, Array):
        raise CompileError("arrays cannot be compared as a whole", "Compare their elements.")
    if (fields := _comparable(left, right, "eq")) is None:
        if type(left) is type(right) and fields_of(left) is not None:
            message = f"{describe(left)} is compared by identity, which a kernel does not keep"
            raise CompileError(message, "Compare its fields.")
        return left is right
    if len(fields[0]) != len(fields[1]):
        return False
    return _all(tuple(current().call(operator.eq, *pair) for pair in zip(*fields, strict=True)))


def ordered(ordering: Any, left: Any, right: Any) -> Any:
    """`<` and its kin, for tuples and for dataclasses that have an order. Otherwise None."""
    fields = _comparable(left, right, "order")
    return fields and current().call(_compare_tuples, ordering, *fields)


def _comparable(left: Any, right: Any, option: str) -> tuple[Any, Any] | None:
    ours, theirs = compared_fields(left, option), compared_fields(right, option)
    alike = type(left) is type(right) or (isinstance(left, tuple) and isinstance(right, tuple))
    return (ours, theirs) if alike and ours is not None else None


def _compare_tuples(ordering: Any, left: Any, right: Any) -> Any:
    """Kernel code. As in Python, the first items that differ decide."""
    for ours, theirs in zip(left, right, strict=False):
        if ours != theirs:
            return ordering(ours, theirs)
    return ordering(len(left), len(right))


def item_at(items: Any, index: Scalar) -> Any:
    """An item of a tuple or a vector that is chosen at run time, by a test for each."""
    require_integer(index, "an index")
    options = static_items(items)
    if not options:
        raise CompileError("an empty tuple has no items", "Test its length first.")
    if bounds := current().bounds:
        bounds.check_item(index, len(options))
    position = current().call(int, index)
    position = where(position < 0, position + len(options), position)

    def among(start: int, end: int) -> Any:
        middle = (start + end) // 2
        if start == middle:
            return options[start]
        return choose(truth(position < middle), lambda: among(start, middle), lambda: among(middle, end))

    return among(0, len(options))


def contains(container: Any, item: Any) -> Any:
    if isinstance(container, range) and isinstance(item, int | np.integer):
        return int(item) in container  # For any other type Python would search it.
    if (
        isinstance(container, range | Range)
        and isinstance(item, Scalar | int)
        and is_integer(kind_of(item).dtype)
    ):
        return make_range(container.start, container.stop, container.step).holds(item)
    if isinstance(container, frozenset | str | Keywords) and not has_run_time_value([item]):
        return item in container
    return _any(mapped(partial(current().call, operator.eq, item), container))


def _any(items: Any) -> Any:
    return _reduce(_either, items, False)


def _all(items: Any) -> Any:
    return logical_not(_any(mapped(logical_not, items)))


@builtin
def _either(found: Any, item: Any) -> Any:
    return bitwise("or", found, truth(item))


def _reduce(function: Any, items: Any, *initial: Any) -> Any:
    if not is_series(items):
        return functools.reduce(partial(current().call, function), static_items(items), *initial)
    length, item = indexed(items)
    first, total = (0, initial[0]) if initial else (1, item(0))
    return current().call(_fold, function, mapped(item, make_range(first, length)), total)


def _fold(function: Any, items: Any, total: Any) -> Any:
    """Kernel code."""
    for item in items:
        total = function(total, item)
    return total


def _enumerate(items: Any, start: Any = 0) -> Any:
    if not is_series(items):
        return tuple((start + position, item) for position, item in enumerate(static_items(items)))
    length, item = indexed(items)
    return Series(length, lambda position: (start + position, item(position)))


def _keyed(items: Any, key: Any) -> Any:
    return mapped(lambda item: (item if key is None else current().call(key, item), item), items)


def _sorted(items: Any, key: Any = None, reverse: bool = False) -> tuple[Any, ...]:
    pairs = _keyed(static_items(items), key)
    try:
        return tuple(item for _, item in sorted(pairs, key=operator.itemgetter(0), reverse=reverse))
    except CompileError:
        remedy = "Order run-time values with min and max, or in a private array."
        raise CompileError("sorted() needs keys that are known at compile time", remedy) from None


def _extreme(function: Rule, opcode: str, *operands: Any, key: Any = None, **options: Any) -> Any:
    """Unlike Python's `min` and `max`, it gives NaN wherever that stands, unless there is a `key`."""
    items = operands[0] if len(operands) == 1 else operands
    if is_series(items) and not options:
        return _reduce(function, items) if key is None else _best(function, items, key)
    items = static_items(items)
    if not items or options.keys() - {"default"}:
        return function(items, **options)
    if key is not None or any(is_record(type(item)) for item in items):
        return _best(function, items, key)
    if has_run_time_value(items) or any(item != item for item in items):
        return functools.reduce(partial(for_each_element, partial(binary, opcode)), items)
    return function(items)


def _best(function: Rule, items: Any, key: Any) -> Any:
    beats = operator.gt if function is max else operator.lt
    return _reduce(partial(_better, beats), _keyed(items, key))[1]


def _better(beats: Any, best: Any, other: Any) -> Any:
    """Kernel code. Of two keys with their items, the earlier wins a tie."""
    return other if beats(other[0], best[0]) else best


def _range(*bounds: Any) -> range | Range:
    checked = make_range(*bounds)
    return checked if has_run_time_value(bounds) else range(*bounds)


def _reversed(items: Any) -> Any:
    if isinstance(items, Range):
        return items.reversed()
    return items[::-1] if isinstance(items, range | Array) else static_items(items)[::-1]


def _zip(*iterables: Any, strict: bool = False) -> Any:
    return mapped(lambda *row: row, *iterables, strict=strict)


def _length(value: Any) -> Any:
    if isinstance(value, Array | Range):
        return value.length
    if not isinstance(value, tuple | Vector):
        require_unchanging(value)
    return len(value)


def _type(value: Any) -> type:
    if not isinstance(value, Scalar):
        return type(value)
    return value.kind.python_type if value.kind.weak else value.dtype.type


def construct(kind: type, /, *arguments: Any, **fields: Any) -> Any:
    _require_plain(kind)
    return kind(*arguments, **fields)


def _replace(record: Any, /, **changes: Any) -> Any:
    _require_plain(type(record))
    return dataclasses.replace(record, **changes)


def _require_plain(kind: type) -> None:
    """Python itself runs a constructor, so what that read would go unnoticed by the guards."""
    for name in ("__new__", "__init__", "__post_init__"):
        method = getattr(kind, name, None)
        if isinstance(method, FunctionType) and not is_generated(method) and not is_settled(kind.__module__):
            message = f"{kind.__name__} has its own {name}, so a kernel cannot make one"
            raise CompileError(
                message, "Move that work to a class method, or pass the record as an argument."
            )


@builtin
def _astype(number: Any, dtype: Any) -> Any:
    return current().call(np.dtype(dtype), number)


def number_attribute(number: Any, name: str, default: Any) -> Any:
    """Python's numbers get `dtype` and `astype`, which they would have if they were known only at run time."""
    if name == "dtype":
        return kind_of(number).dtype
    return partial(_astype, number) if name == "astype" else getattr(number, name, default)


RULES: dict[Any, Rule] = {
    all: _all,
    any: _any,
    callable: callable,
    enumerate: _enumerate,
    isinstance: lambda value, kinds: issubclass(_type(value), kinds),
    len: _length,
    map: lambda function, *iterables: mapped(partial(current().call, function), *iterables),
    max: partial(_extreme, max, "maximum"),
    min: partial(_extreme, min, "minimum"),
    range: _range,
    reversed: _reversed,
    slice: slice,
    sorted: _sorted,
    sum: lambda items, start=0: _reduce(operator.add, items, start),
    tuple: lambda items=(): static_items(items),
    type: _type,
    zip: _zip,
    dataclasses.replace: _replace,
    functools.partial: functools.partial,
    functools.reduce: _reduce,
    math.prod: lambda items, start=1: _reduce(operator.mul, items, start),
    operator.contains: contains,
}
