"""The circular functions and their inverses."""

import math
from typing import Any

import numpy as np

from crosswave.lang.casts import bitcast
from crosswave.lang.math import coefficients
from crosswave.lang.math.angles import reduce_angle
from crosswave.lang.math.floats import format_of, odd_series, polynomial
from crosswave.lang.math.pairs import Pair, constant, ordered_sum
from crosswave.lang.math.rules import rough_inverse
from crosswave.lang.primitives import fma, rounded_multiply


def _flip_sign(x: Any, bits: Any) -> Any:
    """-x where the integer `bits` is negative."""
    sign = -1 << (format_of(x.dtype).bits - 1)
    return bitcast(bitcast(x, bits.dtype) ^ (bits & sign), x.dtype)


def sine(quarters: Any, rest: Any) -> Any:
    """sin(quarters * pi / 2 + rest)."""
    square = rest * rest
    cosine = fma(square, polynomial(square, coefficients.COS), 1)
    value = cosine if quarters & 1 else odd_series(rest, coefficients.SIN)
    return _flip_sign(value, quarters << (format_of(rest.dtype).bits - 2))


def sin(x: Any) -> Any:
    """The sine of an angle in radians."""
    quarters, rest = reduce_angle(abs(x))
    return _flip_sign(sine(quarters, rest.high), bitcast(x, quarters.dtype))


def cos(x: Any) -> Any:
    """The cosine of an angle in radians."""
    quarters, rest = reduce_angle(abs(x))
    return sine(quarters + 1, rest.high)


def tangent(quarters: Any, rest: Pair) -> Any:
    """tan(quarters * pi / 2 + rest)."""
    square = rest.high * rest.high
    series = square * polynomial(square, coefficients.TAN)
    near = ordered_sum(rest.high, fma(series, rest.high, fma(square, rest.low, rest.low)))
    inverse = rough_inverse(-near.high)
    shortfall = fma(inverse, near.low, fma(inverse, near.high, 1))
    return fma(inverse, shortfall, inverse) if quarters & 1 else near.high


def tan(x: Any) -> Any:
    """The tangent of an angle in radians."""
    quarters, rest = reduce_angle(abs(x), precise=True)
    return _flip_sign(tangent(quarters, rest), bitcast(x, quarters.dtype))


def _turned(quarters: Any, x: Any, series: Any) -> Any:
    """quarters * pi / 2 + x * (1 + series), for up to two quarters."""
    half_pi = constant(x, coefficients.HALF_PI)
    leading = ordered_sum(quarters * half_pi.high, x)
    return leading.high + fma(x, series, fma(quarters, half_pi.low, leading.low))


def _arcsine_parts(size: Any) -> tuple[Any, Any, Any]:
    """Past 1/2 the series is slow, so it is applied to asin(x) = pi / 2 - 2 asin(sqrt((1 - x) / 2))."""
    far = size > 0.5
    square = fma(size, -0.5, 0.5) if far else size * size
    return far, 2 * math.sqrt(square) if far else size, square * polynomial(square, coefficients.ASIN)


def asin(x: Any) -> Any:
    """The inverse sine."""
    far, leading, series = _arcsine_parts(abs(x))
    return math.copysign(_turned(x.dtype.type(far), -leading if far else leading, series), x)


def acos(x: Any) -> Any:
    """The inverse cosine."""
    far, leading, series = _arcsine_parts(abs(x))
    quarters = 1 - math.copysign(1, x) if far else 1
    return _turned(quarters, math.copysign(leading, x if far else -x), series)


def _arctangent(quarters: Any, ratio: Any) -> Any:
    square = ratio * ratio
    return _turned(quarters, ratio, square * polynomial(square, coefficients.ATAN))


def atan(x: Any) -> Any:
    """The inverse tangent."""
    steep = abs(x) > 1
    return math.copysign(_arctangent(x.dtype.type(steep), -1 / abs(x) if steep else abs(x)), x)


def atan2(y: Any, x: Any) -> Any:
    """The angle of the point (x, y), in [-pi, pi]."""
    rise, run = abs(y), abs(x)
    steep, backward = rise > run, np.signbit(x)
    ratio = (run if steep else rise) / (rise if steep else run)
    # Two zeros or two infinities have an angle, though they have no ratio.
    ratio = x.dtype.type(rise > 0) if rise == run else ratio
    quarters = 1 if steep else 2 * x.dtype.type(backward)
    return math.copysign(_arctangent(quarters, -ratio if steep != backward else ratio), y)


def degrees(x: Any) -> Any:
    """An angle in radians, in degrees."""
    return rounded_multiply(x, 180 / math.pi)


def radians(x: Any) -> Any:
    """An angle in degrees, in radians."""
    return rounded_multiply(x, math.pi / 180)
