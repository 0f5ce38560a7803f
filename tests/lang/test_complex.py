"""Complex numbers in kernels, against NumPy and mpmath."""

import cmath
import functools
import itertools
import math
import operator

import mpmath
import numpy as np
import pytest
from support.kernels import assemble, poison, run

import crosswave as cw

TYPES = (np.complex64, np.complex128)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def sample(dtype, count=128, seed=0):
    return np.random.default_rng(seed).normal(size=2 * count).view(np.complex128).astype(dtype)


def specials(dtype):
    limits = np.finfo(dtype)
    sizes = (0.0, limits.smallest_subnormal, 0.5, 1, 3, limits.max, math.inf)
    parts = (*sizes, *(-float(size) for size in sizes), math.nan)
    return np.array([complex(*pair) for pair in itertools.product(parts, parts)], dtype)


def unwritten(shape, dtype):
    return np.full(shape, 113 + 113j, dtype)


def assert_same_parts(actual, expected):
    part = actual.real.dtype
    np.testing.assert_array_equal(actual.view(part), np.asarray(expected, actual.dtype).view(part))


def expressions(z, w, x, weak, strong):
    return (
        z + w,
        z - x,
        z * w,
        z / w,
        2 / z,
        -z.conjugate() * weak,
        z * strong + 1j,
        complex(z.imag, x),
        z.real + x.imag,
        z == w,
        z != x,
        z if x > 0 else 2,
        1 if z else w,
        np.complex64(x, z.real),
    )


def evaluate(out, z, w, x, weak, strong):
    i = cw.global_id(0)
    for row, value in enumerate(expressions(z[i], w[i], x[i], weak, strong)):
        out[row, i] = value


def arithmetic_arguments(dtype):
    z = np.concatenate([sample(dtype), specials(dtype)])
    w = np.concatenate([sample(dtype, seed=1), np.random.default_rng(2).permutation(specials(dtype))])
    z[:8], z[8:16], w[8:16] = w[:8], z[8:16] * 1e30, w[8:16] * 1e30
    x = sample(dtype, z.size, seed=3).real.copy()
    z[16:20] = x[16:20]
    return unwritten((14, z.size), dtype), z, w, x, 0.1 - 2.3j, np.complex64(3 + 0.5j)


@pytest.mark.parametrize("dtype", TYPES)
def test_arithmetic_is_that_of_numpys_scalars(device, dtype):
    out, z, w, x, *numbers = arithmetic_arguments(dtype)
    out = run(device, evaluate, out, z, w, x, *numbers, ndrange=z.size)
    expected = np.array([expressions(*each, *numbers) for each in zip(z, w, x, strict=True)], dtype)
    for row, column in zip(out, expected.T, strict=True):
        assert_same_parts(row, column.copy())


def cooperate(outputs, z):
    out, sums = outputs
    i = cw.global_id(0)
    tile, own = cw.shared(100, z.dtype), cw.private(3, z.dtype)
    tile[i] = z[::-1][i]
    own.fill(1j)
    own[i % 3] = z[i]
    cw.barrier()
    total = 0
    for j in range(i):
        total += tile[j]
    out[0, i] = total
    out[1, i] = own[1]
    out[2, i] = cw.shuffle(z[i], cw.lane_id() ^ 1)
    out[3, i] = cw.group_sum(z[i])
    cw.atomic_add(sums, i % 2, z[i])


@pytest.mark.parametrize("dtype", TYPES)
def test_memory_loops_and_collectives(device, dtype):
    z, i = np.rint(100 * sample(dtype, 100)), np.arange(100)
    outputs = unwritten((4, 100), dtype), np.zeros(2, dtype)
    out, sums = run(device, cooperate, outputs, z, ndrange=100, group=100)
    before = np.cumsum(z[::-1]) - z[::-1]
    assert_same_parts(out, [before, np.where(i % 3 == 1, z, 1j), z[i ^ 1], np.full(100, z.sum())])
    assert_same_parts(sums, z.reshape(-1, 2).sum(0))


def functions(out, z, w):
    i = cw.global_id(0)
    out[0, i] = cmath.exp(z[i])
    out[1, i] = np.log(z[i])
    out[2, i] = cmath.sqrt(z[i])
    out[3, i] = abs(z[i])
    out[4, i] = z[i] ** w[i]
    out[5, i] = z[i] ** -3


def function_arguments(dtype):
    generator = np.random.default_rng(4)
    reach = 0.99 * math.log(np.finfo(dtype).max)
    spread = np.exp(generator.uniform(-reach, reach, 256)) * generator.choice([-1, 1], 256)
    circle = np.exp(1j * generator.uniform(-3, 3, 64))
    overflowing = [complex(1.2 * reach, math.exp(-0.5 * reach))]
    z = np.concatenate([sample(dtype), circle, spread.view(complex), overflowing, specials(dtype)]).astype(
        dtype
    )
    w = sample(dtype, z.size, seed=5)
    w[:32] = np.arange(-16, 16)
    return unwritten((6, z.size), dtype), z, w


@functools.cache
def reference(name, dtype):
    """From mpmath, except on the axes and at the special values, where it has no signed zeros."""
    _, z, _ = function_arguments(dtype)
    ordinary = np.isfinite(z) & (z.real != 0) & (z.imag != 0) & ((abs(z.real) < 1e4) | (name != "exp"))
    expected = getattr(np, name)(z).astype(dtype)
    with mpmath.workprec(300):
        exact = getattr(mpmath, name, abs)
        expected[ordinary] = [complex(exact(mpmath.mpc(complex(each)))) for each in z[ordinary]]
    return expected


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.alternating
def test_functions_their_branch_cuts_and_special_values(device, dtype):
    out, z, w = function_arguments(dtype)
    out = run(device, functions, out, z, w, ndrange=z.size)
    limits = np.finfo(dtype)
    for row, name in zip(out, ("exp", "log", "sqrt", "absolute"), strict=False):
        expected = reference(name, dtype)
        for got, wanted in ((row.real, expected.real), (row.imag, expected.imag)):
            tolerances = {"rtol": 4 * limits.eps, "atol": 2 * limits.smallest_subnormal}
            np.testing.assert_allclose(got, wanted, **tolerances, err_msg=name)
            # C leaves some signs open where the imaginary part is not finite.
            signed = ~np.isnan(wanted) & np.isfinite(z.imag)
            np.testing.assert_array_equal(np.signbit(got[signed]), np.signbit(wanted[signed]), err_msg=name)
    moderate, exponents = z[:192].astype(np.complex128), w[:192]
    np.testing.assert_allclose(out[4, :192], moderate**exponents, rtol=32 * limits.eps)
    np.testing.assert_allclose(out[5, :192], moderate**-3, rtol=8 * limits.eps)


def test_powers_of_zero_and_across_the_cut():
    def power(out, z, w):
        i = cw.global_id(0)
        out[i] = z[i] ** w[i]

    z = np.array([0, 0, 0, 0, math.nan, complex(-8, 0.0), complex(-8, -0.0)])
    w = np.array([0, 2 + 1j, -1, 1j, 0, 1 / 3, 1 / 3])
    np.testing.assert_allclose(run("cpu", power, unwritten(7, complex), z, w, ndrange=7), z**w, rtol=1e-15)


@pytest.mark.parametrize("dtype", TYPES)
def test_nvidia_assembles_them(tmp_path, dtype):
    assert "div.rn" in assemble(tmp_path, evaluate, *arithmetic_arguments(dtype))
    assert "sqrt.rn" in assemble(tmp_path, functions, *function_arguments(dtype))
    outputs = unwritten((4, 100), dtype), np.zeros(2, dtype)
    assert "shfl" in assemble(tmp_path, cooperate, outputs, sample(dtype), group=100)


def test_promotion_and_casts():
    def check(out, z, others, expected: cw.constexpr):
        for other, (with_complex, with_weak) in zip(others, expected, strict=True):
            assert (z[0] * other).dtype == with_complex
            assert (other + 1j).dtype == with_weak
        assert abs(z[0]).dtype == cmath.phase(z[0]).dtype == cw.float32
        assert (complex(z[0]) * z[0]).dtype == cmath.sqrt(z[0].real).dtype == cw.complex64
        out[0] = z[0]
        out[1] = cw.complex128(z[0]).imag + cmath.sqrt(-4).imag

    z = np.array([3.5 - 7j], np.complex64)
    others = (*(np.dtype(name).type(1) for name in "?bhiqefdFD"), 1, 1.0, 1j)
    expected = tuple(((z * other).dtype, np.result_type(other, 1j)) for other in others)
    assert run("cpu", check, poison(2), z, others, expected, ndrange=1).tolist() == [3, -5]


REFUSED = [
    *(lambda z, f=f: f(z[0], z[1]) for f in (operator.lt, operator.ge, operator.floordiv, operator.and_)),
    *(lambda z, f=f: f(z[0], z[1]) for f in (min, max, divmod, np.maximum, math.pow, math.hypot, complex)),
    *(lambda z, f=f: f(z[0]) for f in (int, float, round, math.sqrt, np.floor, np.sin, cw.math.exp, range)),
    *(lambda z, f=f: f(z[0]) for f in (cw.wave_min, cw.wave_max)),
    *(lambda z, f=f: f(z, 0, 1) for f in (cw.atomic_min, cw.atomic_or, cw.atomic_exchange)),
    lambda z: cw.atomic_compare_and_swap(z, 0, 1, 2),
    lambda z: cw.fma(z[0], 1, 2),
    lambda z: cw.vector(z[0], 1) < 2,
    lambda z: cw.bitcast(z[0].real, z.dtype),
    lambda z: z[z[0]],
]


@pytest.mark.parametrize("mistake", REFUSED)
def test_what_needs_real_numbers_is_refused(mistake):
    with pytest.raises(cw.CompileError, match="complex"):
        cw.kernel(lambda z: mistake(z) and None).compile(np.ones(2, np.complex64), target="cpu")


def test_an_error_names_the_function_that_was_called():
    with pytest.raises(cw.CompileError, match=r"cw\.fast_math\.exp\(\) is not defined for complex64"):
        cw.kernel(lambda z: cw.fast_math.exp(z[0])).compile(np.ones(2, np.complex64), target="cpu")


@pytest.mark.parametrize("dtype", TYPES)
def test_vectors(device, dtype):
    def combine(out, z):
        i = cw.global_id(0)
        tile, own = cw.shared((40, 4), z.dtype), cw.private(2, z.dtype, width=4)
        own.fill(1j)
        cw.store_vector(tile, (i, 0), cw.load_vector(z, (i, 0), 4, i % 3 != 0))
        total = cw.vector(0, 1, 2, 3).astype(cw.float32)
        for _ in range(len(z) // 20):
            total = total * own[0] + cw.load_vector(tile, (i, 0), 4)
        own[i % 2] = total - 2 * total.imag
        last = own.view(z.dtype, 8)[4 * (i % 2) + 3]
        swapped = cw.complex64(total.imag, total.real).conjugate()
        cw.store_vector(out, (i, 0), cw.vector(own[i % 2][:3], last, swapped[::-2], sum(total)))

    z = np.random.default_rng(0).integers(-9, 9, (40, 8)).astype(float).view(complex).astype(dtype)
    loaded = np.where(np.arange(40)[:, None] % 3, z, 0)
    total = (np.arange(4) * 1j + loaded) * 1j + loaded
    expected = np.c_[total - 2 * total.imag, (total.imag - 1j * total.real)[:, ::-2], total.sum(axis=1)]
    np.testing.assert_array_equal(
        run(device, combine, poison((40, 7), dtype), z, ndrange=40, group=40), expected
    )


def test_print(device, capsys):
    def show(z, wide, weak, narrow):
        print(z[0], f"{wide[0]:.2f}", weak, narrow)

    arguments = sample(np.complex64), sample(np.complex128), 1 - 2j, cw.float8_e4m3fn(-0.3)
    show(*arguments)
    expected = capsys.readouterr().out
    run(device, show, *arguments, ndrange=1)
    assert capsys.readouterr().out == expected
