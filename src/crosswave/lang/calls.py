"""Decides how each call in a kernel is compiled: inlined, emitted by a rule, or evaluated now.

Operators and subscripts are calls too, to the functions in Python's `operator` module.
"""

import functools
import math
import operator
import sys
from collections.abc import Callable
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any

import numpy as np

from crosswave import dtypes
from crosswave.errors import CompileError
from crosswave.lang import complex_overloads, elementwise, messages, structures
from crosswave.lang.arithmetic import logical_not
from crosswave.lang.arrays import Array, Flat, for_each_element
from crosswave.lang.casts import ML_DTYPES, cast, to_ir
from crosswave.lang.composites import COMPOSITES, METHODS
from crosswave.lang.context import BUILTINS
from crosswave.lang.flat import flat_element
from crosswave.lang.guards import MISSING, Guards
from crosswave.lang.limits import MOST_STEPS, call_within_limits, too_many_steps
from crosswave.lang.overloads import ELEMENTWISE
from crosswave.lang.records import Keywords, has_run_time_value, is_generated, is_record
from crosswave.lang.scopes import Function
from crosswave.lang.source import Definition
from crosswave.lang.values import (
    Handle,
    Native,
    Scalar,
    Vector,
    describe,
    facts_of,
    find_kind,
    is_run_time_number,
    kind_of,
)

Arguments = tuple[Any, ...]
Inliner = Callable[["Dispatcher", Function, Arguments, dict[str, Any]], Any]

_CASTS = {dtype.type: dtype for dtype in dtypes.ALL}

_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul")
_BITWISE = ("and", "or", "xor", "lshift", "rshift")
_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}
_ONE_SIDED = ("neg", "pos", "invert", "getitem", "setitem", "contains")

# The special method of the first operand that each function stands for, then that of the second.
_SPECIAL_METHODS: dict[Any, tuple[str, ...]] = {
    **{getattr(operator, f"__{name}__"): (f"__{name}__", f"__r{name}__") for name in _ARITHMETIC + _BITWISE},
    **{getattr(operator, name): (f"__{name}__", f"__{other}__") for name, other in _MIRRORED.items()},
    **{getattr(operator, name): (f"__{name}__",) for name in _ONE_SIDED},
    **{function: (f"__{function.__name__}__",) for function in (abs, bool, float, int, len)},
    divmod: ("__divmod__", "__rdivmod__"),
}

_PURE = frozenset(
    {str, repr, bin, hex, ord, chr, np.dtype, np.finfo, np.iinfo, np.result_type, np.issubdtype}
)
_OPAQUE = BuiltinFunctionType, type
_CACHED_FUNCTION = type(functools.cache(abs))
_HOST_PACKAGES = sys.stdlib_module_names | {"ml_dtypes", "numpy", "torch"}
_HOST_MODULES = ("crosswave.launch", "crosswave.runtime", "crosswave.tensor")


class Dispatcher:
    def __init__(self, inline: Inliner) -> None:
        self.guards = Guards()
        self.active: list[Definition] = []
        """The functions that are being inlined, innermost last."""
        self._inline = inline
        self._functions: dict[FunctionType, Function] = {}
        self._steps = 0

    def count_step(self) -> None:
        self._steps += 1
        if self._steps > MOST_STEPS:
            raise too_many_steps()

    def call(self, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        if isinstance(function, _OPAQUE):
            return self._call_opaque(function, arguments, keywords)
        if isinstance(function, FunctionType):
            return self._call_python(function, arguments, keywords)
        if isinstance(function, Function):
            return self._inline(self, function, arguments, keywords)
        if isinstance(function, MethodType):
            if isinstance(function.__self__, Native) or is_generated(function.__func__):
                return function(*arguments, **keywords)
            return self.call(function.__func__, function.__self__, *arguments, **keywords)
        if isinstance(function, functools.partial):
            return self.call(function.func, *function.args, *arguments, **function.keywords | keywords)
        if isinstance(function, np.dtype):
            return self._call_opaque(function.type, arguments, keywords)
        if method := self._special_method(function, "__call__"):
            return self.call(method, function, *arguments, **keywords)
        if not callable(function):
            raise CompileError(f"{describe(function)} cannot be called", "Index with [], or multiply with *.")
        return self._call_opaque(function, arguments, keywords)

    def _call_python(self, function: FunctionType, arguments: Arguments, keywords: dict[str, Any]) -> Any:
        if function in BUILTINS:
            return function(*arguments, **keywords)
        if function in structures.RULES or function in _PURE:
            return self._call_opaque(function, arguments, keywords)
        try:
            if function not in self._functions:
                self._functions[function] = Function.of(function, self.guards)
            return self._inline(self, self._functions[function], arguments, keywords)
        except CompileError:
            if _is_for_the_host(function):
                # What went wrong inside another package would not help the kernel's author.
                raise _refusal(function) from None
            raise

    def _call_opaque(self, function: Any, arguments: Arguments, keywords: dict[str, Any]) -> Any:
        """Call something that has no Python source."""
        if function in _SPECIAL_METHODS and not keywords:
            if set(map(type, arguments)) == {int}:
                # Most of a large kernel's arithmetic is on its tile sizes.
                return _compute(function, arguments, keywords)
            result = self._operate(function, arguments)
            if result is not MISSING:
                return result
        if function in structures.RULES:
            return structures.RULES[function](*arguments, **keywords)
        if function is print:
            return messages.emit_print(*arguments, **keywords)
        if function in _CASTS and len(arguments) == 1:
            return cast(arguments[0], _CASTS[function])
        if function in (np.complex64, np.complex128) and len(arguments) == 2:
            return for_each_element(
                functools.partial(complex_overloads.construct, _CASTS[function]), *arguments
            )
        if isinstance(function, type) and is_record(function):
            return structures.construct(function, *arguments, **keywords)
        if function in (getattr, hasattr):
            return self._optional_attribute(function, *arguments)
        if function in ELEMENTWISE:
            arguments = tuple(map(_without_ml_dtypes, arguments))
        if function in (math.nextafter, math.ulp):
            # Python would take the step of a float64, whatever the type.
            arguments = tuple(
                Scalar(to_ir(each, each.dtype)) if isinstance(each, np.floating) else each
                for each in arguments
            )
        if not has_run_time_value((*arguments, *keywords.values())):
            return _evaluate(function, arguments, keywords)
        if function not in ELEMENTWISE or (keywords and function not in COMPOSITES):
            raise _refusal(function, "with these run-time values")
        return elementwise.emit(function, arguments, keywords)

    def _operate(self, function: Any, operands: Arguments) -> Any:
        """An operator on anything but numbers and vectors, or `MISSING` if it is left to the general rules."""
        for name, ordered in zip(_SPECIAL_METHODS[function], (operands, operands[::-1]), strict=False):
            if ordered and (method := self._special_method(ordered[0], name)):
                return self.call(method, *ordered)
        if function is operator.getitem:
            return self._item(*operands)
        if function is operator.setitem:
            return _store(*operands)
        if all(isinstance(operand, Handle) or find_kind(operand) for operand in operands):
            return MISSING
        if function is operator.ne:
            return logical_not(self.call(operator.eq, *operands))
        if function is operator.eq and has_run_time_value(operands):
            return structures.equal(*operands)
        is_ordering = function in (operator.lt, operator.le, operator.gt, operator.ge)
        if is_ordering and has_run_time_value(operands):
            result = structures.ordered(function, *operands)
            return MISSING if result is None else result
        if function in (operator.add, operator.mul) and any(isinstance(each, tuple) for each in operands):
            return _join_tuples(function, *operands)
        return MISSING

    def _special_method(self, value: Any, name: str) -> FunctionType | None:
        """One that somebody wrote in Python, for something other than a value of the language."""
        if type(value) is tuple or isinstance(value, Native) or find_kind(value):
            return None
        if hasattr(type(value), "__dlpack__"):
            raise structures.changing(value)
        method = self.guards.definition(type(value), name)
        return method if isinstance(method, FunctionType) and not is_generated(method) else None

    def _item(self, container: Any, index: Any) -> Any:
        if isinstance(container, Flat):
            container, index = flat_element(container, index), ()
        if isinstance(container, tuple | Vector) and is_run_time_number(index):
            return structures.item_at(container, index)
        if isinstance(container, tuple | Array | Vector | str | bytes | range | Keywords):
            return container[index]
        if isinstance(container, dict):
            if has_run_time_value([index]):
                raise CompileError(
                    "a dictionary's key must be known at compile time", "Use `if` or an array."
                )
            item = self.guards.item(container, index)
            return container[index] if item is MISSING else item
        structures.require_unchanging(container)
        raise CompileError(
            f"cannot index {describe(container)}", "Only arrays, vectors and tuples have items."
        )

    def attribute(self, owner: Any, name: str) -> Any:
        value = self._find_attribute(owner, name)
        if value is MISSING:
            shown = getattr(owner, "__name__", None) or describe(owner)
            raise CompileError(f"{shown} has no attribute `{name}`", _attribute_remedy(owner))
        return value

    def _optional_attribute(self, function: Any, owner: Any, name: str, *default: Any) -> Any:
        value = self._find_attribute(owner, name)
        if function is hasattr:
            return value is not MISSING
        return default[0] if default and value is MISSING else self.attribute(owner, name)

    def _find_attribute(self, owner: Any, name: str) -> Any:
        if name in METHODS and isinstance(owner, Scalar):
            return functools.partial(METHODS[name], owner)
        if isinstance(owner, Native):
            return getattr(owner, name, MISSING) if _is_public(owner, name) else MISSING
        if find_kind(owner):
            return structures.number_attribute(owner, name, MISSING)
        if isinstance(owner, str | range | np.dtype | np.finfo | np.iinfo):
            return getattr(owner, name, MISSING)
        definition = self.guards.definition(type(owner), name)
        if isinstance(definition, property):
            return self.call(definition.fget, owner)
        if isinstance(definition, functools.cached_property) and has_run_time_value([owner]):
            # A value that one branch cached would not exist in another.
            return self.call(definition.func, owner)
        if is_record(type(owner)):
            return getattr(owner, name, MISSING)
        return self.guards.attribute(owner, name)


def _is_for_the_host(function: Any) -> bool:
    module = getattr(function, "__module__", None) or ""
    return module.partition(".")[0] in _HOST_PACKAGES or module.startswith(_HOST_MODULES)


def _is_public(owner: Native, name: str) -> bool:
    return not name.startswith("_") and name not in ("serial", "value", "kind") and not callable(owner)


def _attribute_remedy(owner: Any) -> str:
    if not isinstance(owner, Native):
        return "Check its spelling."
    names = [name for name in dir(owner) if _is_public(owner, name)]
    return f"In a kernel it has {', '.join(names) or 'none'}."


def _store(container: Any, index: Any, value: Any) -> None:
    if isinstance(container, Flat):
        container, index = flat_element(container, index), ()
    if not isinstance(container, Array):
        remedy = "Only arrays can be stored to; cw.private makes one for a work-item."
        raise CompileError(f"cannot assign to an item of {describe(container)}", remedy)
    container[index] = value


def _join_tuples(function: Any, left: Any, right: Any) -> tuple[Any, ...]:
    if isinstance(left, Native) or isinstance(right, Native):
        message = f"{describe(left)} and {describe(right)} cannot be combined"
        raise CompileError(message, "For arithmetic on each element, use cw.vector.")
    return call_within_limits(function, (left, right), {})


def _without_ml_dtypes(value: Any) -> Any:
    """ml_dtypes' scalars do not treat Python's numbers as weak, so they are never left to compute for themselves."""
    return cast(value, value.dtype) if _CASTS.get(type(value)) in ML_DTYPES else value


def _evaluate(function: Any, arguments: Arguments, keywords: dict[str, Any]) -> Any:
    if not _is_pure(function):
        raise _refusal(function)
    structures.require_unchanging((*arguments, *keywords.values()))
    result = _compute(function, arguments, keywords)
    floats = [each for each in arguments if isinstance(each, np.inexact)]
    module = getattr(function, "__module__", None)
    if floats and type(result) in (float, complex) and module in ("math", "cmath"):
        return np.result_type(*map(np.real, floats), result).type(result)  # As it would be at run time.
    return result[()] if isinstance(result, np.ndarray) and result.ndim == 0 else result


def _compute(function: Any, arguments: Arguments, keywords: dict[str, Any]) -> Any:
    try:
        return call_within_limits(function, arguments, keywords)
    except (ArithmeticError, ValueError):
        # `1 // n` must not depend on whether `n` happens to be known, as an id along an axis of one is.
        if keywords or function not in ELEMENTWISE or not all(map(_is_machine_number, arguments)):
            raise
    numbers = [Scalar(to_ir(each, kind_of(each).dtype), weak=True) for each in arguments]
    return elementwise.emit(function, numbers, {})


def _is_machine_number(value: Any) -> bool:
    return type(value) in (bool, float, complex) or (
        type(value) is int and facts_of(value).fits(dtypes.INT64)
    )


def _is_pure(function: Any) -> bool:
    """Whether calling it once, at compile time, is the same as calling it in every work-item."""
    if function in ELEMENTWISE or function in _PURE or isinstance(function, np.ufunc | _CACHED_FUNCTION):
        return True
    if not isinstance(function, BuiltinFunctionType):
        return False
    of_a_constant = isinstance(function.__self__, tuple | str | int | float | complex | np.number | range)
    return of_a_constant or function.__module__ in ("math", "cmath", "_operator")


def _refusal(function: Any, circumstance: str = "") -> CompileError:
    name = getattr(function, "__qualname__", None) or getattr(function, "__name__", type(function).__name__)
    remedy = "Compute it before the launch and pass the result, or write it as a plain Python helper."
    if function in (list, dict, set):
        remedy = "Use a tuple, or cw.private for an array."
    elif (getattr(function, "__module__", None) or "").startswith("crosswave.tensor"):
        remedy = "It takes whole arrays, on the host. A kernel has `math`, NumPy's functions and cw.private."
    return CompileError(f"{name}() cannot be called in a kernel {circumstance}".rstrip(), remedy)
