"""How kernels reach the maths library: names, types, vectors, errors, and the functions that are exact."""

import itertools
import math
from statistics import NormalDist

import numpy as np
import pytest
from support import maths

import crosswave as cw


def assert_identical(ours, theirs, name=""):
    ours, theirs = ours.astype(np.float64), np.asarray(theirs).astype(np.float64)
    np.testing.assert_array_equal(ours, theirs, name)
    numbers = ~np.isnan(theirs)
    np.testing.assert_array_equal(np.signbit(ours[numbers]), np.signbit(theirs[numbers]), name)


def ieee_remainder(x, y):
    return math.nan if y == 0 or math.isinf(x) else math.remainder(x, y)


@pytest.mark.parametrize("dtype", [np.dtype(name) for name in ("float16", "float32", "float64")], ids=str)
@np.errstate(all="ignore")
def test_exact_functions(device, dtype):
    limits, random = np.finfo(dtype), np.random.default_rng(0)
    sizes = np.array([0, limits.smallest_subnormal, limits.tiny, 0.5, 1, 1.5, 2, 3, 5, limits.max, np.inf])
    x, y = np.array(list(itertools.product([*sizes, *-sizes, np.nan], repeat=2)), dtype).T
    x, y = (np.append(each, maths.anywhere(random, 200, dtype)[0].astype(dtype)) for each in (x, y))
    reach = 2 * limits.maxexp + limits.nmant
    shifts = random.integers(-reach, reach, len(x)).astype(dtype)
    checks = {
        "frexp's mantissa": (lambda x: np.frexp(x)[0], (x,), np.frexp(x)[0]),
        "frexp's exponent": (lambda x: math.frexp(x)[1], (x,), np.frexp(x)[1]),
        "modf's fraction": (lambda x: np.modf(x)[0], (x,), np.modf(x)[0]),
        "modf's whole part": (lambda x: math.modf(x)[1], (x,), np.modf(x)[1]),
        "ldexp": (lambda x, n: np.ldexp(x, np.int32(n)), (x, shifts), np.ldexp(x, shifts.astype(int))),
        "far ldexp": (
            lambda x, n: math.ldexp(x, int(n) << 32),
            (x, shifts),
            np.ldexp(x, np.sign(shifts).astype(int) * 9999),
        ),
        # NumPy's float16 gives the first of two equal zeros, unlike C and its other types.
        "nextafter": (np.nextafter, (x, y), np.where(x == y, y, np.nextafter(x, y))),
        "fmod": (math.fmod, (x, y), np.fmod(x, y)),
        "remainder": (math.remainder, (x, y), list(map(ieee_remainder, x.tolist(), y.tolist()))),
    }
    functions, arguments, expected = zip(*checks.values(), strict=True)
    for name, ours, theirs in zip(
        checks, maths.evaluate(device, functions, arguments), expected, strict=True
    ):
        assert_identical(ours, theirs, name)


def test_each_name_means_its_own_function():
    unary = "exp exp2 expm1 log log2 log10 log1p cbrt sin cos tan asin acos atan sinh cosh tanh asinh acosh"
    unary += " atanh degrees radians erf erfc gamma lgamma"
    checks = [(name, (1.75 if name == "acosh" else 0.625,)) for name in unary.split()]
    checks += [(name, (0.625, 1.75)) for name in ("atan2", "hypot", "pow")]
    arguments = [tuple(np.float64([each]) for each in numbers) for _, numbers in checks]
    expected = [getattr(math, name)(*numbers) for name, numbers in checks]
    for module in math, cw.math:
        results = maths.evaluate("cpu", [getattr(module, name) for name, _ in checks], arguments)
        np.testing.assert_allclose(np.concatenate(results), expected, rtol=1e-15)


FORMS = (
    lambda x: 2**x,
    lambda x: 10**x,
    lambda x: x**0,
    lambda x: x**-1,
    lambda x: x**0.5,
    lambda x: x**-1.5,
    lambda x: x**65,
    lambda x: pow(x, x),
    lambda x: np.rad2deg(x),
    lambda x: np.deg2rad(x),
    lambda x: math.hypot(-x),
    lambda x: math.hypot(x, 2, x + 1),
    lambda x: math.log(x, 10),
    lambda x: math.exp(int(x) + 1),
)


def test_other_spellings(device):
    x = np.random.default_rng(1).uniform(0.1, 3, 50)
    for form, ours in zip(FORMS, maths.evaluate(device, FORMS, [(x,)] * len(FORMS)), strict=True):
        np.testing.assert_allclose(ours, [form(each) for each in x.tolist()], rtol=6e-16)


def test_contraction_does_not_reach_into_a_function(device):
    functions = lambda x, y: math.exp(x) - y, lambda x, y: math.modf(x * y)[0]
    arguments = tuple(np.float32([[89], [np.inf]])), tuple(np.float32([[1 / 3], [3]]))
    assert_identical(np.concatenate(maths.evaluate(device, functions, arguments)), [np.nan, 0])


def erfinv(x):
    if not abs(x) < 1:
        return x * math.inf if abs(x) == 1 else math.nan
    return x * math.sqrt(math.pi) / 2 if abs(x) < 1e-6 else NormalDist().inv_cdf((x + 1) / 2) / math.sqrt(2)


@pytest.mark.parametrize("dtype", [cw.float16, cw.bfloat16])
@pytest.mark.alternating
@np.errstate(all="ignore")
def test_half_types_are_within_one_place_everywhere(device, dtype):
    x = np.arange(1 << 16, dtype=np.uint16).view(dtype)
    references = {
        **{function: function for function in (np.exp, np.exp2, np.log, np.sin, np.cos, np.tanh)},
        **{function: function for function in (np.log2, np.log10, np.log1p, np.sinh, np.cosh)},
        **{function: function for function in (np.arcsinh, np.arccosh, np.arctanh)},
        **{function: function for function in (np.tan, np.arcsin, np.arccos, np.arctan)},
        (lambda x: x ** (1.5 - x)): lambda x: x ** (1.5 - x).astype(dtype).astype(np.float64),
        cw.math.sigmoid: lambda x: 1 / (1 + np.exp(-x)),
        cw.math.erf: np.vectorize(math.erf),
        cw.math.erfc: np.vectorize(math.erfc),
        cw.math.erfinv: np.vectorize(erfinv),
        cw.math.rsqrt: lambda x: 1 / np.sqrt(x),
    }
    results = maths.evaluate(device, list(references), [(x,)] * len(references))
    for (function, reference), ours in zip(references.items(), results, strict=True):
        theirs = reference(x.astype(np.float64)).astype(dtype)
        np.testing.assert_array_equal(np.isnan(ours), np.isnan(theirs))
        distances = abs(ours.view(np.uint16).astype(int) - theirs.view(np.uint16))
        assert distances[~np.isnan(theirs)].max() <= 1, function.__name__
        assert np.count_nonzero(distances[~np.isnan(theirs)]) < 200, function.__name__


@cw.kernel
def has_type(x, function: cw.constexpr, expected: cw.constexpr):
    assert type(function(x[0])) is expected


@pytest.mark.parametrize(
    ("dtype", "function", "expected"),
    [
        (np.float16, math.exp, np.float16),
        (cw.bfloat16, cw.math.sigmoid, cw.bfloat16),
        (np.float32, lambda x: x**1.5, np.float32),
        (np.float32, lambda x: math.atan2(x, 1), np.float32),
        (np.float32, lambda x: x * cw.math.erfinv(0.5), np.float32),
        (np.float32, lambda x: np.frexp(x)[1], np.int32),
        (np.float32, lambda x: math.frexp(x)[1], int),
        (np.float32, lambda x: math.ldexp(x, 3), np.float32),
        (np.int8, np.exp, np.float16),
        (np.int16, np.exp, np.float32),
        (np.int32, cw.math.erf, np.float64),
        (np.int32, lambda x: x**1.5, np.float64),
        (np.int8, math.exp, float),
    ],
)
def test_result_types(dtype, function, expected):
    has_type(np.ones(1, dtype), function, expected, ndrange=1)


def test_vectors_apply_to_each_element(device):
    @cw.kernel
    def kernel(out, x):
        start = 4 * cw.global_id(0)
        values = cw.load_vector(x, start, 4)
        mantissas, exponents = np.frexp(values)
        cw.store_vector(
            out, start, cw.math.sigmoid(values) + np.ldexp(mantissas, exponents + 1) + np.exp(values)
        )

    x = np.random.default_rng(2).uniform(0, 3, 64).astype(np.float32)
    out = cw.full(64, np.nan, cw.float32, device=device)
    kernel(out, cw.array(x, device=device), ndrange=16)
    wide = x.astype(np.float64)
    np.testing.assert_allclose(out.numpy(), 1 / (1 + np.exp(-wide)) + 2 * wide + np.exp(wide), rtol=3e-7)


def test_constant_arguments():
    functions = [getattr(cw.math, name) for name in cw.math.__all__ if name not in ("atan2", "hypot", "pow")]
    folded = [lambda _, function=function: function(np.float64(0.625)) for function in functions]
    arguments = [(np.float64([0.625]),)] * len(functions)
    ours, theirs = (np.concatenate(maths.evaluate("cpu", each, arguments)) for each in (folded, functions))
    np.testing.assert_allclose(ours, theirs, rtol=5e-16)


@pytest.mark.parametrize("target", ["gfx942", "sm_90"])
def test_float32_compiles_for_gpus_with_no_float64_and_no_calls(target):
    cases = [case for group in maths.GROUPS.values() for case in group]
    functions = {(case.function, len(maths.arguments_for(case, np.dtype("f4"), 10))): None for case in cases}
    operands = np.zeros((len(functions), 2, 64), np.float32)
    built = maths.apply_each.compile(operands[:, 0], operands, tuple(functions), target=target)
    assert "fma" in built.assembly
    for unwanted in "f64", "call.uni", "s_swappc", "scratch_", ".local":
        assert unwanted not in built.assembly


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: math.ldexp(x, x), "takes an integer exponent, not a float32"),
        (lambda x: cw.math.atan2(x), r"atan2\(\): missing a required argument"),
        (lambda x: cw.math.exp((x, x)), "expected a number, but this is a tuple"),
    ],
)
def test_wrong_arguments_are_reported_at_the_users_line(function, message):
    with pytest.raises(cw.CompileError, match=message) as caught:
        has_type(np.ones(1, np.float32), function, np.float32, ndrange=1)
    assert caught.value.trace[-1].line == function.__code__.co_firstlineno


def test_outside_a_kernel():
    with pytest.raises(cw.UnsupportedError, match=r"sigmoid\(\) works only inside a kernel"):
        cw.math.sigmoid(1.0)
