"""Shorter ways for results of 16 bits, on chips with approximate instructions.

Arrays of such floats stream past faster than a GPU can run the float32 polynomials. These take and give float32,
and are good to about 2^-17, so that the result, once rounded, is nearly always the correctly rounded one.
"""

import math
from typing import Any

import numpy as np

from crosswave.lang.casts import bitcast
from crosswave.lang.math import coefficients, error_function, powers, trigonometry
from crosswave.lang.math.floats import nearest_whole, odd_series, polynomial
from crosswave.lang.math.rules import approximate
from crosswave.lang.primitives import fma, rounded_multiply

_LOG2_E = 1 / math.log(2)
# The instructions take subnormals for zero, and bfloat16 has them.
_TINY = 2.0**-100
_LARGEST_PLAIN_ANGLE = 2.0**16
_FAR = 2.0**24
_PI_HIGH = float(np.float32(math.pi))
_PI_LOW = math.pi - _PI_HIGH


def exp2(x: Any, factor: float = 1.0) -> Any:
    # The instruction would flush a subnormal result, and a product does not.
    root = approximate("exp2", x * (factor / 2))
    return rounded_multiply(root, root)


def exp(x: Any) -> Any:
    return exp2(x, _LOG2_E)


def sigmoid(x: Any) -> Any:
    small = exp(-abs(x))
    return rounded_multiply(small if x < 0 else 1, approximate("reciprocal", 1 + small))


def _half_exp(x: Any) -> Any:
    return approximate("exp2", fma(x, _LOG2_E, -1))


def cosh(x: Any) -> Any:
    return _half_exp(x) + _half_exp(-x)


def sinh(x: Any) -> Any:
    return np.where(abs(x) < 1 / 16, x * fma(x * x, 1 / 6, 1), _half_exp(x) - _half_exp(-x))


def tanh(x: Any) -> Any:
    far = fma(-2, approximate("reciprocal", approximate("exp2", x * (2 * _LOG2_E)) + 1), 1)
    return np.where(abs(x) < 1 / 16, x * fma(x * x, -1 / 3, 1), far)


def erf(x: Any) -> Any:
    size = abs(x)
    near = fma(polynomial(x * x, coefficients.ERF_NEAR), size, size)
    far = 1 - approximate("exp2", polynomial(min(size, 4) - 1, coefficients.ERF_FAR))
    return math.copysign(np.where(size < 1, near, far), x)


def erfc(x: Any) -> Any:
    size = min(abs(x), 10.25)
    series = 1 + polynomial((size - 3) * approximate("reciprocal", size + 3), coefficients.ERFC)
    tail = rounded_multiply(series * approximate("reciprocal", 2 * size + 1), exp(-size * size))
    return 2 - tail if x < 0 else tail


def erfinv(x: Any) -> Any:
    return rounded_multiply(
        x, error_function.erfinv_over_x(approximate("log2", fma(x, -x, 1)) * -math.log(2))
    )


def _log_of(x: Any, excess: Any) -> Any:
    """`excess` is x - 1. Near 1, the instruction's error would be large beside the result."""
    is_tiny = x < _TINY
    far = approximate("log2", x * 2.0**64 if is_tiny else x) - (np.float32(64) if is_tiny else 0)
    near = excess * fma(excess, fma(excess, 1 / 3, -1 / 2), 1)
    return np.where(abs(excess) < 1 / 32, near, far * math.log(2))


def log(x: Any) -> Any:
    return _log_of(x, x - 1)


def log1p(x: Any) -> Any:
    return _log_of(1 + x, x)


def log2(x: Any) -> Any:
    return log(x) * _LOG2_E


def log10(x: Any) -> Any:
    return log(x) * (1 / math.log(10))


def atanh(x: Any) -> Any:
    size = min(abs(x), 2)
    return math.copysign(0.5 * log1p(2 * size * approximate("reciprocal", 1 - size)), x)


def asinh(x: Any) -> Any:
    size = abs(x)
    excess = fma(size * size, approximate("reciprocal", 1 + approximate("sqrt", fma(size, size, 1))), size)
    # Far out, the square could overflow, and the root is x itself.
    is_far = size > _FAR
    return math.copysign(log1p(size if is_far else excess) + (np.float32(math.log(2)) if is_far else 0), x)


def acosh(x: Any) -> Any:
    is_far = x > _FAR
    excess = x - 1 + approximate("sqrt", (x - 1) * (x + 1))
    angle = log1p(x if is_far else excess) + (np.float32(math.log(2)) if is_far else 0)
    return math.nan if x < 1 else angle


def _arcsine_parts(size: Any) -> tuple[Any, Any]:
    """Past 1/2, twice the angle is what asin lacks of a right angle."""
    is_far = size > 0.5
    leading = np.where(is_far, approximate("sqrt", fma(size, -0.5, 0.5)), size)
    return is_far, odd_series(leading, coefficients.ASIN)


def asin(x: Any) -> Any:
    is_far, angle = _arcsine_parts(abs(x))
    return math.copysign(fma(angle, -2, math.pi / 2) if is_far else angle, x)


def acos(x: Any) -> Any:
    is_far, angle = _arcsine_parts(abs(x))
    far = fma(angle, -2, math.pi) if x < 0 else 2 * angle
    return far if is_far else math.pi / 2 - math.copysign(angle, x)


def atan(x: Any) -> Any:
    is_steep = abs(x) > 1
    angle = odd_series(approximate("reciprocal", abs(x)) if is_steep else abs(x), coefficients.ATAN)
    return math.copysign(math.pi / 2 - angle if is_steep else angle, x)


def pow(x: Any, y: Any) -> Any:
    if not ((x > 0) & (x < math.inf) & (abs(y) < math.inf)):
        return powers.pow(x, y)
    return exp(y * log(x))


def rsqrt(x: Any) -> Any:
    is_tiny = x < _TINY
    return approximate("rsqrt", x * 2.0**64 if is_tiny else x) * (np.float32(2**32) if is_tiny else 1)


def _sine_past(x: Any, half_turns: Any, flips: Any) -> Any:
    """The sine of what is left of x after these half turns, negated if `flips` is odd."""
    rest = fma(half_turns, -_PI_LOW, fma(half_turns, -_PI_HIGH, x))
    square = rest * rest
    series = fma(square, fma(square, fma(square, 1 / 362880, -1 / 5040), 1 / 120), -1 / 6)
    return bitcast(bitcast(rest * fma(square, series, 1), np.int32) ^ (flips << 31), np.float32)


def sin(x: Any) -> Any:
    if not abs(x) < _LARGEST_PLAIN_ANGLE:
        return trigonometry.sin(x)
    return np.where(x == 0, x, _sine_past(x, *nearest_whole(x, 1 / math.pi)))


def tan(x: Any) -> Any:
    if not abs(x) < _LARGEST_PLAIN_ANGLE:
        return trigonometry.tan(x)
    count, quarters = nearest_whole(x, 2 / math.pi)
    near = odd_series(fma(count, -_PI_LOW / 2, fma(count, -_PI_HIGH / 2, x)), coefficients.TAN)
    return np.where(x == 0, x, approximate("reciprocal", -near) if quarters & 1 else near)


def cos(x: Any) -> Any:
    if not abs(x) < _LARGEST_PLAIN_ANGLE:
        return trigonometry.cos(x)
    count, flips = nearest_whole(fma(x, 1 / math.pi, 0.5), 1)
    return _sine_past(x, count - 0.5, flips)
