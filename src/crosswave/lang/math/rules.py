"""Applies the library's functions, which are written for float32 and float64, to numbers of any kind."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from crosswave import dtypes
from crosswave.dtypes import FLOAT32, INT32
from crosswave.errors import CompileError
from crosswave.lang.arithmetic import float_kind
from crosswave.lang.arrays import for_each_element
from crosswave.lang.casts import cast, computing_type, to_ir
from crosswave.lang.context import builder, builtin, current
from crosswave.lang.math import floats
from crosswave.lang.primitives import target
from crosswave.lang.values import Kind, Scalar, describe, facts_of, kind_of, refuse_complex, wrap

Rule = Callable[..., Any]

_FARTHEST_EXPONENT = 1 << 16


def in_floats(function: Rule, kind: Kind, *numbers: Any) -> Any:
    """Call a kernel-language function on numbers that meet in `kind`. Its float results have that kind."""
    wide = computing_type(kind.dtype)
    operands = [cast(Scalar(to_ir(number, kind.dtype)), wide) for number in numbers]
    result = current().call(function, *operands)

    def restore(number: Any) -> Any:
        dtype = kind_of(number).dtype
        return wrap(to_ir(number, kind.dtype if dtypes.is_float(dtype) else dtype), kind.weak)

    return tuple(map(restore, result)) if isinstance(result, tuple) else restore(result)


@builtin
def approximate(name: str, x: Any) -> Any:
    """A float32 instruction of the chips that have the feature "fast_math"."""
    return Scalar(builder().compute("approximate", [x.value], x.value.type, function=name))


def rough_inverse(x: Any) -> Any:
    """1 / x to within an ulp, for an `x` far from the type's limits. A GPU's own division is a dozen instructions."""
    return approximate("reciprocal", x) if _has_approximations(x) else 1 / x


def rough_root(x: Any) -> Any:
    """The same for a square root."""
    return approximate("sqrt", x) if _has_approximations(x) else math.sqrt(x)


def _has_approximations(x: Any) -> bool:
    return x.dtype == FLOAT32 and "fast_math" in target().features


def fitting(kind: Kind, function: Rule, narrow: Rule) -> Rule:
    """`narrow` serves for 16-bit floats, where the chip has approximate instructions."""
    return narrow if kind.dtype.itemsize == 2 and "fast_math" in current().target.features else function


def float_function(function: Rule, module: str = "cw.math", narrow: Rule | None = None) -> Rule:
    """A built-in that promotes its arguments as NumPy's floating-point functions do."""

    def rule(*numbers: Any) -> Any:
        for number in numbers:
            refuse_complex(kind_of(number).dtype, f"{module}.{function.__name__}()")
        kind = float_kind(*numbers)
        return in_floats(fitting(kind, function, narrow or function), kind, *numbers)

    @builtin
    @functools.wraps(function)
    def apply(*numbers: Any) -> Any:
        return for_each_element(rule, *numbers)

    return apply


def ldexp(number: Any, exponent: Any) -> Any:
    if dtypes.is_float(kind_of(exponent).dtype):
        raise CompileError(f"ldexp() takes an integer exponent, not {describe(exponent)}", "Use int().")
    if facts_of(exponent).high > _FARTHEST_EXPONENT:
        exponent = current().call(min, exponent, _FARTHEST_EXPONENT)
    if facts_of(exponent).low < -_FARTHEST_EXPONENT:
        exponent = current().call(max, exponent, -_FARTHEST_EXPONENT)
    function = functools.partial(floats.ldexp, exponent=Scalar(to_ir(exponent, INT32)))
    return in_floats(function, float_kind(number), number)


def nextafter(number: Any, towards: Any) -> Any:
    kind = float_kind(number, towards)
    operands = [Scalar(to_ir(each, kind.dtype)) for each in (number, towards)]
    result = current().call(floats.nextafter, *operands, np.dtype(f"u{kind.dtype.itemsize}"))
    return wrap(to_ir(result, kind.dtype), kind.weak)
