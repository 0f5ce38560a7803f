"""Taking floats apart and putting them together, and evaluating polynomials."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from crosswave.dtypes import DType
from crosswave.lang.casts import bitcast
from crosswave.lang.primitives import fma, rounded_multiply

Table = tuple[tuple[Any, ...], tuple[Any, ...]]

_LONGEST_CHAIN = 8


class Format(NamedTuple):
    signed: Any
    unsigned: Any
    bits: int
    fraction_bits: int
    bias: int
    least_normal: float
    root_epsilon: float
    """Below this, x * x is lost beside 1."""


@functools.cache
def format_of(dtype: DType) -> Format:
    limits = np.finfo(dtype)
    signed, unsigned = (np.dtype(f"{letter}{dtype.itemsize}").type for letter in "iu")
    root_epsilon = 2.0 ** -(limits.nmant // 2 + 1)
    return Format(
        signed, unsigned, limits.bits, limits.nmant, limits.maxexp - 1, float(limits.tiny), root_epsilon
    )


def by_type(x: Any, for_float32: Any, for_float64: Any) -> Any:
    return for_float64 if x.dtype.itemsize == 8 else for_float32


def polynomial(x: Any, table: Table) -> Any:
    terms = by_type(x, *table)
    if len(terms) <= _LONGEST_CHAIN:
        return _horner(x, terms)
    # Two chains halve the wait for each result. The lowest terms decide the error, so they keep to one.
    square = x * x
    upper = fma(_horner(square, terms[4::2]), x, _horner(square, terms[3::2]))
    return _horner(x, (*terms[:3], upper))


def _horner(x: Any, terms: tuple[Any, ...]) -> Any:
    total = terms[-1]
    for term in reversed(terms[:-1]):
        total = fma(total, x, term)
    return total


def odd_series(x: Any, table: Table) -> Any:
    """x + x^3 P(x^2)."""
    square = x * x
    return fma(square * polynomial(square, table), x, x)


def nearest_whole(x: Any, factor: Any) -> tuple[Any, Any]:
    """The whole number nearest to a modest `x * factor`, as a float and as an integer."""
    format = format_of(x.dtype)
    # Floats of this size are one apart, so the sum's last bits are the integer.
    shifter = x.dtype.type(1.5 * 2**format.fraction_bits)
    shifted = fma(x, factor, shifter)
    return shifted - shifter, bitcast(shifted, format.signed) - bitcast(shifter, format.signed)


def power_of_two(exponent: Any, dtype: DType) -> Any:
    """For exponents of normal floats."""
    format = format_of(dtype)
    return bitcast((exponent + format.bias) << format.fraction_bits, dtype)


def scale(x: Any, exponent: Any) -> Any:
    """x * 2^exponent for an `x` near 1. Two steps let it overflow, or round once to a subnormal."""
    format = format_of(x.dtype)
    biased = format.unsigned(exponent + 2 * format.bias)
    half = biased >> 1
    first = bitcast(half << format.fraction_bits, x.dtype)
    second = bitcast((biased - half) << format.fraction_bits, x.dtype)
    return rounded_multiply(x * first, second)


def decompose(x: Any, least: float) -> tuple[Any, Any]:
    """A positive, finite `x` as a mantissa in [least, 2 * least) and an exponent of two."""
    format = format_of(x.dtype)
    subnormal = x < format.least_normal
    mantissa, exponent = decompose_normal(x * 2.0**format.fraction_bits if subnormal else x, least)
    return mantissa, exponent - format.fraction_bits if subnormal else exponent


def decompose_normal(x: Any, least: float) -> tuple[Any, Any]:
    format = format_of(x.dtype)
    bits = bitcast(x, format.signed)
    exponent = (bits - bitcast(x.dtype.type(least), format.signed)) >> format.fraction_bits
    return bitcast(bits - (exponent << format.fraction_bits), x.dtype), exponent


def is_ordinary(x: Any) -> Any:
    """Neither zero, nor infinite, nor NaN."""
    return 0 < abs(x) < math.inf


def frexp(x: Any) -> tuple[Any, Any]:
    """A mantissa of magnitude in [0.5, 1), and an int32 exponent of two."""
    mantissa, exponent = decompose(abs(x), 0.5)
    ordinary = is_ordinary(x)
    return math.copysign(mantissa, x) if ordinary else x, np.int32(exponent) if ordinary else 0


def ldexp(x: Any, exponent: Any) -> Any:
    """x * 2^exponent, for an int32 exponent."""
    format = format_of(x.dtype)
    mantissa, own = frexp(x)
    reach = format.bias + format.fraction_bits + 2
    total = own + np.clip(exponent, -2 * reach, 2 * reach)
    return scale(mantissa, np.clip(total, -reach, reach))


def modf(x: Any) -> tuple[Any, Any]:
    """The fractional part and the whole part, both with the sign of `x`."""
    whole = np.trunc(x)
    # Unlike x - whole, this cannot contract with a product that x came from.
    return math.copysign(0 if math.isinf(x) else abs(x) - abs(whole), x), whole


def nextafter(x: Any, towards: Any, unsigned: Any) -> Any:
    """Unlike the others, this takes half types as they are."""
    bits = bitcast(x, unsigned)
    grows = (x < towards) == (x > 0)
    neighbour = bitcast(bits + 1 if grows else bits - 1, x.dtype)
    if x.dtype.itemsize == 1 and not grows and bits == 0x81:
        neighbour = x * 0  # In a format with no negative zero, the next code is NaN.
    if x == 0:
        neighbour = math.copysign(bitcast(unsigned(1), x.dtype), towards)
    if x == towards:
        return towards
    return x + towards if math.isnan(x) or math.isnan(towards) else neighbour
