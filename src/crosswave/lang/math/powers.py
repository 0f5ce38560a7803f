"""Powers and roots."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from crosswave.lang.math import coefficients
from crosswave.lang.math.exponentials import exp_parts_of_modest_pair, exp_parts_of_pair
from crosswave.lang.math.floats import (
    by_type,
    decompose,
    format_of,
    is_ordinary,
    nearest_whole,
    polynomial,
    power_of_two,
    scale,
)
from crosswave.lang.math.logarithms import log_at_limits, precise_log_of_ordinary
from crosswave.lang.math.pairs import as_pair, exact_product
from crosswave.lang.primitives import fma, rounded_multiply


def pow(x: Any, y: Any) -> Any:
    """x to the power y."""
    logarithm = precise_log_of_ordinary(abs(x))
    product = logarithm * y
    # The usual base is positive and the result a normal float, which needs none of the care below.
    if (x > 0) & (x < math.inf) & (abs(product.high) < by_type(x, 86, 707)):
        factor, exponent = exp_parts_of_modest_pair(product)
        return rounded_multiply(factor, power_of_two(exponent, x.dtype))
    size = scale(*exp_parts_of_pair(log_at_limits(abs(x), logarithm) * y))
    size = 1 if y == 0 or abs(x) == 1 else size
    whole = np.floor(y) == y
    odd = whole and np.floor(0.5 * y) != 0.5 * y
    result = math.copysign(size, x) if odd else size
    return math.nan if -math.inf < x < 0 and not whole else result


def repeated_product(base: Any, count: int, multiply: Callable[[Any, Any], Any] = operator.mul) -> Any:
    """Repeated squaring, unrolled for a positive count that is known at compile time."""
    result = base
    for digit in bin(count)[3:]:
        result = multiply(result, result)
        if digit == "1":
            result = multiply(result, base)
    return result


def whole_power(x: Any, exponent: int) -> Any:
    """Far cheaper than `pow`, for a small exponent that is known at compile time."""
    if exponent == 0:
        return x.dtype.type(1)
    if -1 <= exponent <= 4:
        # A power is one operation, so its last product does not join a following sum.
        return 1 / x if exponent < 0 else repeated_product(x, exponent, rounded_multiply)
    # More roundings than that would add up to over 2 ulp.
    base = as_pair(x) if exponent > 0 else as_pair(x.dtype.type(1)) / as_pair(x)
    result = repeated_product(base, abs(exponent))
    return result.rounded() if is_ordinary(result.high) else result.high


def integer_power(base: Any, exponent: Any) -> Any:
    """By repeated squaring, wrapping as NumPy does. A negative exponent truncates the true result."""
    result = base * 0 + 1
    if exponent < 0:
        if abs(base) != 1:
            return base * 0
        exponent &= 1
    while exponent > 0:
        if exponent & 1:
            result *= base
        base *= base
        exponent >>= 1
    return result


def rsqrt(x: Any) -> Any:
    """1 / sqrt(x)."""
    return 1 / math.sqrt(x)


def cbrt(x: Any) -> Any:
    """The cube root."""
    mantissa, exponent = decompose(abs(x), math.sqrt(0.5))
    _, third = nearest_whole(x.dtype.type(np.int32(exponent)), 1 / 3)
    spare = exponent - 3 * third
    root = polynomial(mantissa - 1, coefficients.CBRT)
    root = root * 2 ** (1 / 3) if spare > 0 else root
    root = root * 2 ** (-1 / 3) if spare < 0 else root
    # One step of Newton's method doubles the precision.
    square = exact_product(root, root)
    excess = fma(square.low, root, fma(square.high, root, -mantissa * power_of_two(spare, x.dtype)))
    root -= excess / (3 * square.high)
    return math.copysign(root * power_of_two(third, x.dtype), x) if is_ordinary(x) else x


def hypot(x: Any, y: Any) -> Any:
    """sqrt(x^2 + y^2), with no overflow or underflow on the way."""
    bias = format_of(x.dtype).bias
    large, step = 2.0 ** (bias // 3), x.dtype.type(2.0 ** (3 * bias // 4))
    size = abs(x) + abs(y)
    factor = 1 / step if size > large else step if size < 1 / large else 1
    inverse = step if size > large else 1 / step if size < 1 / large else 1
    u, v = x * factor, y * factor
    length = rounded_multiply(math.sqrt(fma(u, u, v * v)), inverse)
    return math.inf if math.isinf(x) or math.isinf(y) else length
