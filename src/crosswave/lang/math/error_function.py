"""The error function, its complement and their inverses."""

import math
from typing import Any

from crosswave.lang.math import coefficients
from crosswave.lang.math.exponentials import exp2_parts, exp_parts_of_modest_pair
from crosswave.lang.math.floats import by_type, polynomial, power_of_two, scale
from crosswave.lang.math.logarithms import log
from crosswave.lang.math.pairs import as_pair, exact_product, exact_sum
from crosswave.lang.primitives import fma, rounded_multiply


def erf(x: Any) -> Any:
    """The error function."""
    size = abs(x)
    near = fma(polynomial(x * x, coefficients.ERF_NEAR), size, size)
    factor, exponent = exp2_parts(polynomial(min(size, by_type(x, 4, 6)) - 1, coefficients.ERF_FAR))
    far = fma(-factor, power_of_two(exponent, x.dtype), 1)
    return math.copysign(near if size < 1 else far, x)


def erfc(x: Any) -> Any:
    """1 - erf(x), accurate for large x."""
    size = min(abs(x), by_type(x, 10.25, 27.5))
    t = exact_sum(size, -3).over_modest(exact_sum(size, 3)).rounded()
    factor, exponent = exp_parts_of_modest_pair(exact_product(size, -size))
    numerator = fma(polynomial(t, coefficients.ERFC), factor, factor)
    tail = scale(as_pair(numerator).over_modest(exact_sum(2 * size, 1)).rounded(), exponent)
    return 2 - tail if x < 0 else tail


def erfinv_over_x(w: Any) -> Any:
    """erfinv(x) / x, given -log(1 - x^2)."""
    if not w >= 4:
        return polynomial(w - 2, coefficients.ERFINV_NEAR)
    root = math.sqrt(w)
    if w < 16:
        return polynomial(root - 3, coefficients.ERFINV_MIDDLE)
    return root * polynomial(1 / math.sqrt(root) - 0.375, coefficients.ERFINV_FAR) if w < math.inf else w


def erfinv(x: Any) -> Any:
    """The inverse of erf."""
    return rounded_multiply(x, erfinv_over_x(-log(fma(x, -x, 1))))


def ndtri(p: Any) -> Any:
    """The quantile of the standard normal distribution."""
    centred = exact_sum(2 * p, -1) * math.sqrt(2)
    return rounded_multiply(centred.rounded(), erfinv_over_x(-log(fma(-4 * p, p, 4 * p))))
