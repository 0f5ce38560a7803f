"""Functions of complex64 and complex128, with C99's branch cuts and special values, as NumPy has them."""

import math
from typing import Any

import numpy as np

from crosswave.lang.casts import from_parts
from crosswave.lang.math import exponentials, floats, logarithms, powers
from crosswave.lang.math.floats import by_type, format_of
from crosswave.lang.math.pairs import as_pair, exact_product
from crosswave.lang.primitives import fma, rounded_multiply

LONGEST_PRODUCT = 99
"""NumPy multiplies for whole exponents up to this."""
_FARTHEST_POWER = 2200
"""Two to this power takes any float out of range."""


def divide(z: Any, w: Any) -> Any:
    """Smith's method, in NumPy's order of operations: it never squares the divisor, which could overflow."""
    wide = abs(w.real) >= abs(w.imag)
    larger, smaller = w.real if wide else w.imag, w.imag if wide else w.real
    first, second = z.real if wide else z.imag, z.imag if wide else z.real
    ratio = smaller / larger
    factor = 1 / (larger + rounded_multiply(smaller, ratio))
    real = rounded_multiply(first + rounded_multiply(second, ratio), factor)
    cross = rounded_multiply(first, ratio)
    imaginary = rounded_multiply(second - cross if wide else cross - second, factor)
    by_zero = from_parts(z.real * math.inf, z.imag * math.inf)
    return by_zero if w == 0 else from_parts(real, imaginary)


def absolute(z: Any) -> Any:
    return math.hypot(z.real, z.imag)


def phase(z: Any) -> Any:
    return math.atan2(z.imag, z.real)


def _scaled(x: Any, factor: Any, exponent: Any) -> Any:
    mantissa, own = floats.frexp(x)
    return floats.ldexp(mantissa * factor, own + np.int32(exponent))


def exp(z: Any) -> Any:
    x, y = z.real, z.imag
    # A part may be finite although exp(x) is not, so the power of two comes last.
    reach = by_type(x, 220.0, 1500.0)
    factor, exponent = exponentials.exp_parts(np.clip(x, -reach, reach))
    cosine, sine = math.cos(y), math.sin(y)
    if (abs(x) < by_type(x, 86, 707)) & (abs(y) < math.inf):
        size = rounded_multiply(factor, floats.power_of_two(exponent, x.dtype))
        return from_parts(rounded_multiply(size, cosine), rounded_multiply(size, sine))
    real, imaginary = _scaled(cosine, factor, exponent), _scaled(sine, factor, exponent)
    no_angle = math.isinf(x) and not math.isfinite(y)
    real = max(x, 0) if no_angle else real
    imaginary = math.copysign(x.dtype.type(0), y) if y == 0 or (no_angle and x < 0) else imaginary
    return from_parts(real, imaginary)


def log(z: Any) -> Any:
    larger, smaller = max(abs(z.real), abs(z.imag)), min(abs(z.real), abs(z.imag))
    if 0.5 <= larger < 2:
        # Near the unit circle, the result is what remains after the 1 has cancelled.
        excess = (exact_product(larger, larger) - 1).normalised() + exact_product(smaller, smaller)
        doubled = logarithms.log1p(excess.rounded())
    else:
        u, exponent = floats.frexp(larger)
        v = floats.ldexp(smaller, -exponent)
        doubled = logarithms.log_of_pair(as_pair(fma(u, u, v * v)), u.dtype.type(2 * exponent))
    return from_parts(math.inf if np.isinf(z) else rounded_multiply(0.5, doubled), phase(z))


def _each_times(z: Any, factor: float) -> Any:
    """A complex product would turn one infinite part into a NaN in the other."""
    return from_parts(z.real * factor, z.imag * factor)


def exp2(z: Any) -> Any:
    """The whole power of two is exact, so that the error does not grow with the real part."""
    whole = np.rint(np.clip(z.real, -_FARTHEST_POWER, _FARTHEST_POWER))
    rest = exp(_each_times(from_parts(z.real - whole, z.imag), math.log(2)))
    return from_parts(floats.ldexp(rest.real, np.int32(whole)), floats.ldexp(rest.imag, np.int32(whole)))


def expm1(z: Any) -> Any:
    whole = exp(z)
    half_sine = math.sin(0.5 * z.imag)
    near_zero = math.expm1(z.real) * math.cos(z.imag) - 2 * half_sine * half_sine
    return from_parts(near_zero if abs(z.real) < 1 else whole.real - 1, whole.imag)


def log2(z: Any) -> Any:
    return _each_times(log(z), 1 / math.log(2))


def log10(z: Any) -> Any:
    return _each_times(log(z), 1 / math.log(10))


def log1p(z: Any) -> Any:
    x, y = z.real, z.imag
    whole = log(from_parts(1 + x, y))
    near_zero = 0.5 * math.log1p(x * (2 + x) + y * y)
    return from_parts(near_zero if abs(x) + abs(y) < 0.5 else whole.real, whole.imag)


def sign(z: Any) -> Any:
    size = absolute(z)
    return z.dtype.type(0) if size == 0 else from_parts(z.real / size, z.imag / size)


def sqrt(z: Any) -> Any:
    x, y = z.real, z.imag
    bias = format_of(x.dtype).bias
    large, step = 2.0 ** (bias // 2), x.dtype.type(2.0 ** (bias // 4))
    size = abs(x) + abs(y)
    factor = 1 / step**2 if size > large else step**2 if size < 1 / large else 1
    inverse = step if size > large else 1 / step if size < 1 / large else 1
    u, v = rounded_multiply(x, factor), y * factor
    larger = rounded_multiply(math.sqrt(0.5 * (abs(u) + math.hypot(u, v))), inverse)
    smaller = 0 if size == 0 else math.inf if math.isinf(y) else abs(y) / (2 * larger)
    larger = math.inf if math.isinf(y) else larger
    return from_parts(smaller if x < 0 else larger, math.copysign(larger if x < 0 else smaller, y))


def whole_power(z: Any, exponent: int) -> Any:
    """For an exponent that is known at compile time."""
    if exponent == 0:
        return z.dtype.type(1)
    product = powers.repeated_product(z, abs(exponent))
    return product if exponent > 0 else complex(math.nan, math.nan) if z == 0 else 1 / product


def power(z: Any, w: Any) -> Any:
    if w == 0:
        return z.dtype.type(1)
    if z == 0:
        return z.dtype.type(0 if w.real > 0 else complex(math.nan, math.nan))
    if w.imag != 0 or abs(w.real) > LONGEST_PRODUCT or np.floor(w.real) != w.real:
        return exp(w * log(z))
    count = np.int32(abs(w.real))
    while not count & 1:
        z *= z
        count >>= 1
    product = z
    while count > 1:
        z *= z
        count >>= 1
        product = product * z if count & 1 else product
    return 1 / product if w.real < 0 else product
