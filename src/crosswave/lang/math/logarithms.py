"""Logarithms, and the inverse hyperbolic functions."""

import math
from typing import Any

import numpy as np

from crosswave.lang.math import coefficients
from crosswave.lang.math.floats import decompose, decompose_normal, format_of, polynomial, power_of_two
from crosswave.lang.math.pairs import Pair, as_pair, constant, exact_product, ordered_sum, select
from crosswave.lang.math.rules import rough_inverse
from crosswave.lang.primitives import fma


def _reduce(x: Any) -> tuple[Any, Any]:
    """x = (1 + t) * 2^count, with 1 + t within a factor of sqrt(2) of 1."""
    mantissa, exponent = decompose(x, math.sqrt(0.5))
    return mantissa - 1, x.dtype.type(np.int32(exponent))


def _tail(t: Any) -> Any:
    """log(1 + t) - t."""
    return t * (t * polynomial(t, coefficients.LOG))


def _with_limits(x: Any, logarithm: Any) -> Any:
    result = logarithm if x < math.inf else x
    result = -math.inf if x == 0 else result
    return math.nan if x < 0 else result


def log_of_pair(x: Pair, doublings: Any = None) -> Any:
    """log(x * 2^doublings), for an `x` that is not subnormal."""
    t, count = _reduce(x.high)
    if doublings is not None:
        count += doublings
    return _with_limits(x.high, fma(count, math.log(2), t + fma(x.low, rough_inverse(x.high), _tail(t))))


def log(x: Any) -> Any:
    """The natural logarithm."""
    t, count = _reduce(x)
    return _with_limits(x, fma(count, math.log(2), t + _tail(t)))


def log2(x: Any) -> Any:
    """The logarithm to base 2."""
    t, count = _reduce(x)
    factor = constant(x, coefficients.LOG2_E)
    return _with_limits(x, count + fma(t, factor.high, fma(t, factor.low, _tail(t) * factor.high)))


def log10(x: Any) -> Any:
    """The logarithm to base 10."""
    t, count = _reduce(x)
    factor, step = constant(x, coefficients.LOG10_E), constant(x, coefficients.LOG10_2)
    small = fma(t, factor.low, fma(_tail(t), factor.high, count * step.low))
    return _with_limits(x, fma(count, step.high, fma(t, factor.high, small)))


def log1p(x: Any) -> Any:
    """log(1 + x), accurate near zero."""
    # Where x is the larger, either the sum is exact or what it loses is far below the result's last place.
    total = ordered_sum(1, x)
    mantissa, exponent = decompose_normal(total.high, math.sqrt(0.5))
    t = mantissa - 1
    # What it loses counts for low / high. A short series serves for the division, as it is exact where it matters.
    lost = total.low * power_of_two(max(-exponent, 1 - format_of(x.dtype).bias), x.dtype)
    rest = fma(lost, fma(t, t - 1, 1), _tail(t))
    logarithm = fma(x.dtype.type(np.int32(exponent)), math.log(2), t + rest)
    return math.copysign(_with_limits(total.high, logarithm), x)


def precise_log(x: Any) -> Pair:
    """With about ten more bits than a float has, which is what exp(y * log(x)) uses up."""
    return log_at_limits(x, precise_log_of_ordinary(x))


def log_at_limits(x: Any, logarithm: Pair) -> Pair:
    return Pair(_with_limits(x, logarithm.high), logarithm.low)


def precise_log_of_ordinary(x: Any) -> Pair:
    t, count = _reduce(x)
    # log(1 + t) = 2 atanh(s) = 2 s + s^3 (2/3 + ...)
    s = as_pair(t).over_modest(ordered_sum(2, t))
    square = s * s
    two_thirds = constant(x, coefficients.TWO_THIRDS)
    higher = square.rounded() * polynomial(square.high, coefficients.PRECISE_LOG)
    series = ordered_sum(two_thirds.high, higher + two_thirds.low) * (square * s)
    whole = constant(x, coefficients.LN2) * count
    first = ordered_sum(whole.high, 2 * s.high)
    second = ordered_sum(first.high, series.high)
    low = fma(2, s.low, series.low) + (whole.low + first.low) + second.low
    return Pair(second.high, low)


def log_to_base(x: Any, base: Any) -> Any:
    quotient = precise_log(x) / precise_log(base)
    return quotient.rounded() if math.isfinite(quotient.low) else quotient.high


def _log_of_root_sum(x: Any, offset: int) -> Any:
    """log(x + sqrt(x^2 + offset)), for x >= 0."""
    total = (exact_product(x, x) + offset).normalised().sqrt() + x
    huge = x > 1 / format_of(x.dtype).root_epsilon
    return log_of_pair(select(huge, as_pair(x), total), x.dtype.type(huge))


def asinh(x: Any) -> Any:
    """The inverse hyperbolic sine."""
    return x if abs(x) < format_of(x.dtype).root_epsilon else math.copysign(_log_of_root_sum(abs(x), 1), x)


def acosh(x: Any) -> Any:
    """The inverse hyperbolic cosine."""
    logarithm = _log_of_root_sum(max(x, 1), -1)
    return math.nan if x < 1 else logarithm


def atanh(x: Any) -> Any:
    """The inverse hyperbolic tangent."""
    size = min(abs(x), 2)
    ratio = ordered_sum(1, size).over_modest(ordered_sum(1, -size))
    return x if abs(x) < format_of(x.dtype).root_epsilon else math.copysign(0.5 * log_of_pair(ratio), x)
