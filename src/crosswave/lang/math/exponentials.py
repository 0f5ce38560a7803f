"""Exponentials, and the functions that are made of them."""

import math
from typing import Any

import numpy as np

from crosswave.lang.math import coefficients
from crosswave.lang.math.floats import (
    by_type,
    format_of,
    nearest_whole,
    odd_series,
    polynomial,
    power_of_two,
    scale,
)
from crosswave.lang.math.pairs import Pair, constant
from crosswave.lang.primitives import fma

_LOG2_E = 1 / math.log(2)


def _reach(x: Any) -> float:
    """Past this, either way, every result here has overflowed or vanished."""
    return by_type(x, 110.0, 750.0)


def _reduce(x: Any) -> tuple[Pair, Any]:
    """x = rest + exponent * log(2). The high part of the rest is exact."""
    ln2 = constant(x, coefficients.LN2)
    count, exponent = nearest_whole(x, _LOG2_E)
    return Pair(fma(count, -ln2.high, x), count * -ln2.low), exponent


def _exp_near_zero(x: Any) -> Any:
    return fma(fma(polynomial(x, coefficients.EXP), x, 1), x, 1)


def exp_parts(x: Any) -> tuple[Any, Any]:
    """exp(x) as a factor near 1 and an exponent of two. `x` must be within reach."""
    rest, exponent = _reduce(x)
    return _exp_near_zero(rest.rounded()), exponent


def exp_parts_of_pair(x: Pair) -> tuple[Any, Any]:
    reach = _reach(x.high)
    return exp_parts_of_modest_pair(Pair(np.clip(x.high, -reach, reach), x.low if abs(x.high) < reach else 0))


def exp_parts_of_modest_pair(x: Pair) -> tuple[Any, Any]:
    rest, exponent = _reduce(x.high)
    return _exp_near_zero(rest.high + (rest.low + x.low)), exponent


def exp2_parts(x: Any) -> tuple[Any, Any]:
    count, exponent = nearest_whole(x, 1)
    rest = x - count
    return fma(polynomial(rest, coefficients.EXP2), rest, 1), exponent


def exp(x: Any) -> Any:
    """e to the power x."""
    return scale(*exp_parts(np.clip(x, -_reach(x), _reach(x))))


def exp2(x: Any) -> Any:
    """2 to the power x."""
    return scale(*exp2_parts(np.clip(x, -1.5 * _reach(x), 1.5 * _reach(x))))


def expm1(x: Any) -> Any:
    """exp(x) - 1, accurate near zero."""
    rest, exponent = _reduce(np.clip(x, -40, by_type(x, 89, 710)))
    t = rest.rounded()
    tail = fma(t * t, polynomial(t, coefficients.EXPM1), rest.low)
    # Everything is halved, because 2^exponent overflows a little before the result does.
    half = power_of_two(exponent - 1, x.dtype)
    result = 2 * fma(half, tail, fma(half, rest.high, half - 0.5))
    return x if abs(x) < format_of(x.dtype).root_epsilon ** 3 else result


def sigmoid(x: Any) -> Any:
    """1 / (1 + exp(-x))."""
    small = scale(*exp_parts(max(-abs(x), -_reach(x))))
    return (small if x < 0 else 1) / (1 + small)


def _half_exp(x: Any) -> Any:
    factor, exponent = exp_parts(min(x, _reach(x)))
    return scale(factor, exponent - 1)


def sinh(x: Any) -> Any:
    """The hyperbolic sine."""
    size = abs(x)
    half = _half_exp(size)
    return math.copysign(odd_series(size, coefficients.SINH) if size < 1 else half - 0.25 / half, x)


def cosh(x: Any) -> Any:
    """The hyperbolic cosine."""
    half = _half_exp(abs(x))
    return half + 0.25 / half


def tanh(x: Any) -> Any:
    """The hyperbolic tangent."""
    size = abs(x)
    factor, exponent = exp_parts(2 * min(size, 20))
    far = 1 - 2 / fma(factor, power_of_two(exponent, x.dtype), 1)
    return math.copysign(odd_series(size, coefficients.TANH) if size < 0.625 else far, x)
