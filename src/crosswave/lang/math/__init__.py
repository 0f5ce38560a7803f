"""The maths library, written once in the kernel language for float32 and float64.

Wherever an error bound depends on a fused multiply-add, the code asks for one, so no bound depends on what
a back end chooses to contract. A function that ends in a product rounds it, so that it does not contract with
the caller's addition.
"""

from crosswave.lang.math import (
    bessel,
    error_function,
    exponentials,
    gamma_function,
    logarithms,
    narrow,
    powers,
    trigonometry,
)
from crosswave.lang.math.rules import float_function

i0e = float_function(bessel.i0e)
i1e = float_function(bessel.i1e)

erf = float_function(error_function.erf, narrow=narrow.erf)
erfc = float_function(error_function.erfc, narrow=narrow.erfc)
erfinv = float_function(error_function.erfinv, narrow=narrow.erfinv)
ndtri = float_function(error_function.ndtri)

cosh = float_function(exponentials.cosh, narrow=narrow.cosh)
exp = float_function(exponentials.exp, narrow=narrow.exp)
exp2 = float_function(exponentials.exp2, narrow=narrow.exp2)
expm1 = float_function(exponentials.expm1)
sigmoid = float_function(exponentials.sigmoid, narrow=narrow.sigmoid)
sinh = float_function(exponentials.sinh, narrow=narrow.sinh)
tanh = float_function(exponentials.tanh, narrow=narrow.tanh)

digamma = float_function(gamma_function.digamma)
gamma = float_function(gamma_function.gamma)
lgamma = float_function(gamma_function.lgamma)

acosh = float_function(logarithms.acosh, narrow=narrow.acosh)
asinh = float_function(logarithms.asinh, narrow=narrow.asinh)
atanh = float_function(logarithms.atanh, narrow=narrow.atanh)
log = float_function(logarithms.log, narrow=narrow.log)
log2 = float_function(logarithms.log2, narrow=narrow.log2)
log10 = float_function(logarithms.log10, narrow=narrow.log10)
log1p = float_function(logarithms.log1p, narrow=narrow.log1p)

cbrt = float_function(powers.cbrt)
hypot = float_function(powers.hypot)
pow = float_function(powers.pow, narrow=narrow.pow)
rsqrt = float_function(powers.rsqrt, narrow=narrow.rsqrt)

acos = float_function(trigonometry.acos, narrow=narrow.acos)
asin = float_function(trigonometry.asin, narrow=narrow.asin)
atan = float_function(trigonometry.atan, narrow=narrow.atan)
atan2 = float_function(trigonometry.atan2)
cos = float_function(trigonometry.cos, narrow=narrow.cos)
degrees = float_function(trigonometry.degrees)
radians = float_function(trigonometry.radians)
sin = float_function(trigonometry.sin, narrow=narrow.sin)
tan = float_function(trigonometry.tan, narrow=narrow.tan)
