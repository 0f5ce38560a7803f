"""Immutable bundles of values, which may mix those known at compile time with those that are not."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from operator import attrgetter
from types import MethodType
from typing import Any

import numpy as np

from crosswave.lang.values import Handle, Native, find_kind


class Keywords(dict[str, Any]):
    """What a helper's `**keywords` parameter holds. Unlike other dictionaries, nothing can change it."""


# How to take apart, and put together again, those of Python's own objects that only hold others.
_HOLDERS: dict[type, tuple[Callable[..., Sequence[Any]], Callable[..., Any]]] = {
    MethodType: (attrgetter("__func__", "__self__"), MethodType),
    slice: (attrgetter("start", "stop", "step"), slice),
    Keywords: (lambda keywords: tuple(keywords.items()), lambda *items: Keywords(items)),
    partial: (
        lambda bound: (bound.func, bound.args, Keywords(bound.keywords)),
        lambda function, arguments, keywords: partial(function, *arguments, **keywords),
    ),
}


def is_record(kind: type) -> bool:
    """Whether this is a tuple, a named tuple or a frozen dataclass."""
    options = getattr(kind, "__dataclass_params__", None)
    return issubclass(kind, tuple) if options is None else options.frozen


def fields_of(value: Any) -> Sequence[Any] | None:
    if isinstance(value, tuple):
        return value
    if type(value) in _HOLDERS:
        return _HOLDERS[type(value)][0](value)
    if is_record(type(value)):
        return [getattr(value, field.name) for field in dataclasses.fields(value)]
    return None


def compared_fields(value: Any, option: str) -> Sequence[Any] | None:
    """What decides a comparison. A dataclass has one only with its `option`, "eq" or "order"."""
    if isinstance(value, tuple) or (type(value) in _HOLDERS and option == "eq"):
        return fields_of(value)
    for kind in type(value).__mro__:
        if getattr(vars(kind).get("__dataclass_params__"), option, False):
            return tuple(getattr(value, field.name) for field in dataclasses.fields(kind) if field.compare)
    return None


def build_record(kind: Any, fields: Sequence[Any]) -> Any:
    """The inverse of `fields_of`. It runs no `__init__`, whose checks were made on the original."""
    if issubclass(kind, tuple):
        return tuple.__new__(kind, fields)
    if kind in _HOLDERS:
        return _HOLDERS[kind][1](*fields)
    record = object.__new__(kind)
    for field, value in zip(dataclasses.fields(kind), fields, strict=True):
        object.__setattr__(record, field.name, value)
    return record


def has_run_time_value(values: Iterable[Any]) -> bool:
    for value in values:
        if isinstance(value, Native) or has_run_time_value(fields_of(value) or ()):
            return True
    return False


def is_generated(method: Any) -> bool:
    """Whether it comes with every dataclass or named tuple, and so has no source of its own."""
    code = getattr(method, "__code__", None)
    if code is None:
        return False
    builds_named_tuple = (method.__module__ or "").startswith("namedtuple_")
    return builds_named_tuple or code.co_qualname.startswith(("__create_fn__.", "namedtuple."))


def is_mutable(value: Any) -> bool:
    """By Python's convention, what compares by its contents can be hashed only if they cannot change."""
    return type(value).__hash__ is None and type(value) not in _HOLDERS


def same_constant(left: Any, right: Any) -> bool:
    """Whether code that was compiled for one value serves for the other."""
    if left is right:
        return True
    if type(left) is not type(right) or isinstance(left, Handle):
        return False
    if find_kind(left):
        return repr(left) == repr(right)  # Tells -0.0 from 0.0, and lets NaN equal itself.
    if isinstance(left, tuple):
        return len(left) == len(right) and all(map(same_constant, left, right))
    return isinstance(left, str | range | np.dtype | MethodType) and left == right
