"""Operators and functions give NumPy's values and NumPy's types."""

import math
from statistics import NormalDist

import numpy as np
import pytest
from support.layouts import TYPES, pick, random_shape, seeds, strided, whole_numbers
from support.tensors import assert_same, on, poison_free_memory, small_integers

import crosswave as cw
from crosswave.tensor.compiling import plan_for_target

UNARY = [
    "abs",
    "ceil",
    "floor",
    "isfinite",
    "isinf",
    "isnan",
    "rint",
    "sign",
    "signbit",
    "sqrt",
    "square",
    "trunc",
]


def samples(seed, dtype):
    generator = np.random.default_rng(seed)
    if np.dtype(dtype).kind in "biu":
        return (
            generator.integers(0, 256, 67 * 8, np.uint8).view(dtype)[:67]
            if dtype != np.bool_
            else generator.random(67) < 0.5
        )
    values = generator.normal(0, 5, 67)
    values[:6] = np.inf, -np.inf, np.nan, 0.0, -0.0, 2.5
    return generator.permutation(values).astype(dtype)


def check(device, function, *hosts):
    with np.errstate(all="ignore"):
        expected = function(np, *hosts)
    actual = cw.jit(lambda *arrays: function(cw, *arrays))(*on(device, *hosts))
    for each, wanted in zip(actual, expected, strict=True):
        assert_same(each, wanted)


@pytest.mark.parametrize(
    "dtype", [np.float16, np.float32, np.float64, cw.bfloat16, np.int8, np.uint32, np.bool_]
)
@pytest.mark.alternating
def test_functions_of_one_argument(device, dtype):
    names = [name for name in UNARY if (name, dtype) != ("sign", np.bool_)]
    check(device, lambda xp, x: [getattr(xp, name)(x) for name in names], samples(0, dtype))


@pytest.mark.parametrize(
    "types",
    [
        (np.float16, np.float16),
        (np.float32, np.int32),
        (cw.bfloat16, cw.bfloat16),
        (np.int8, np.uint8),
        (np.float16, np.int8),
        (np.bool_, np.int16),
        (np.float32, np.float32),
    ],
)
@pytest.mark.alternating
def test_operators(device, types):
    def operators(xp, x, y):
        arithmetic = [x + y, x - y, x * y, x / y, x // y, x % y, -y, +y, abs(y), y**2]
        comparisons = [x == y, x != y, x < y, x <= y, x > y, x >= y]
        return [*arithmetic, *comparisons, xp.maximum(x, y), xp.minimum(x, y), xp.where(x, x, y)]

    check(device, operators, samples(1, types[0]), samples(2, types[1]))


def bessel_scaled(order):
    angles = (np.arange(64) + 0.5) * np.pi / 64
    return lambda x: np.mean(np.exp(x * (np.cos(angles) - 1)) * np.cos(order * angles))


MATHS = {
    **{name: getattr(np, name) for name in ("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "cbrt")},
    **{
        name: getattr(np, name)
        for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "degrees", "radians")
    },
    **{name: getattr(np, name) for name in ("arcsin", "arccos", "arctan", "arcsinh", "arccosh", "arctanh")},
    **{name: getattr(math, name) for name in ("erf", "erfc", "gamma", "lgamma")},
    "digamma": lambda x: (math.lgamma(x + 1e-6) - math.lgamma(x - 1e-6)) / 2e-6,
    "erfinv": lambda x: NormalDist().inv_cdf((x + 1) / 2) / math.sqrt(2),
    "i0e": bessel_scaled(0),
    "i1e": bessel_scaled(1),
    "ndtri": NormalDist().inv_cdf,
    "rsqrt": lambda x: x**-0.5,
    "sigmoid": lambda x: 1 / (1 + math.exp(-x)),
}


def test_each_name_of_the_maths_library_means_its_function():
    """Names are bound before a device is known. tests/lang has the functions themselves on every device."""
    device = cw.devices()[0]
    host = np.random.default_rng(8).uniform(0.1, 0.9, 8).astype(np.float32)
    inputs = {name: host + 1 if name == "arccosh" else host for name in MATHS}
    everything = cw.jit(lambda arrays: {name: getattr(cw, name)(x) for name, x in arrays.items()})
    results = everything({name: cw.array(values, device=device) for name, values in inputs.items()})
    for name, reference in MATHS.items():
        expected = [reference(float(value)) for value in inputs[name]]
        assert results[name].dtype == np.float32
        np.testing.assert_allclose(results[name].numpy(), expected, rtol=1e-6, err_msg=name)


def test_maths_functions_turn_integers_into_floats(device):
    (x,) = on(device, np.zeros(3, np.int8))
    assert_same(cw.exp(x), np.ones(3, np.float16))
    assert_same(cw.sigmoid(x), np.full(3, 0.5, np.float16))


def test_powers_of_floats(device):
    host = np.random.default_rng(9).uniform(0.1, 3, 20).astype(np.float32)
    (x,) = on(device, host)
    for exponent in (3, -2, 0.5, 1.7, -0.3):
        np.testing.assert_allclose((x**exponent).numpy(), host.astype(np.float64) ** exponent, rtol=1e-6)


def test_integer_operators(device):
    def operators(xp, x, y):
        return [
            x & y,
            x | y,
            x ^ y,
            ~x,
            x << (y % 20),
            x >> (y % 20),
            x**3,
            x ** (y % 5),
            3 ** (y % 5),
            ~(x > y),
        ]

    check(device, operators, samples(3, np.int16), samples(4, np.uint8))


def test_integers_compare_exactly(device):
    x = np.array([-1, 2**62 + 1, 2**62], np.int64)
    y = np.array([2**64 - 1, 2**62, 2**62], np.uint64)
    small = np.array([0, 44, 255], np.uint8)
    check(
        device, lambda xp, x, y, z: [x == y, x > y, z == 300, z > -1, y == 2**64 - 1, x < 2**70], x, y, small
    )


def test_python_numbers_are_weak_and_numpy_numbers_are_not(device):
    half, byte = samples(5, np.float16), samples(6, np.uint8)
    x, y = on(device, half, byte)
    with np.errstate(all="ignore"):
        for operation in [
            lambda x, y: x * 0.1,
            lambda x, y: x * 1e9,
            lambda x, y: 2 - x,
            lambda x, y: np.float32(0.1) * x,
            lambda x, y: y + 200,
            lambda x, y: y + True,
            lambda x, y: y * 0.1,
            lambda x, y: y / 300,
            lambda x, y: (y > 9) + 1,
        ]:
            assert_same(operation(x, y), operation(half, byte))
    assert_same(cw.where(x > 0, x, 0), np.where(half > 0, half, 0))
    assert_same(cw.where(x > 0, 1, 0.5), np.where(half > 0, 1, 0.5))
    assert_same(cw.where(2, y, 0), byte)


@pytest.mark.parametrize("dtype", [np.float16, np.float64, cw.bfloat16, np.int8, np.uint64, np.bool_])
def test_astype(device, dtype):
    host = np.random.default_rng(7).uniform(0, 100, 50).astype(np.float32)
    assert_same(cw.array(host, device=device).astype(dtype), host.astype(dtype))


@pytest.mark.parametrize(
    "shapes",
    [
        ((), ()),
        ((1,), (1, 1)),
        ((0, 3), (3,)),
        ((1029,), (1029,)),
        ((7, 16), (16,)),
        ((7, 1), (1, 19)),
        ((2, 1, 3, 1, 5), (4, 1, 2, 1)),
    ],
)
def test_broadcasting(device, shapes):
    x, y = (small_integers(seed, shape, np.float16) for seed, shape in enumerate(shapes))
    arrays = on(device, x, y)
    poison_free_memory(device, (x - y).nbytes)
    assert_same(arrays[0] - arrays[1], x - y)


@pytest.mark.parametrize("shape", [(40, 3, 72), (33, 2, 17), (50, 1, 3)])
def test_operands_that_lie_different_ways(device, shape):
    x, y = small_integers(0, shape, limit=99), small_integers(1, shape[::-1], limit=99)
    left, right = on(device, x, y)
    poison_free_memory(device, x.nbytes)
    assert_same(left - right.T, x - y.T)


@pytest.mark.parametrize(("shape", "dtype"), [((2, 264, 136), np.float16), ((7, 3, 3131), np.float32)])
def test_large_arrays_that_lie_different_ways(device, shape, dtype):
    def function(x, y, row):
        total = x - y.transpose(0, 2, 1) + row
        return total, total.transpose(0, 2, 1)

    shapes = shape, (shape[0], shape[2], shape[1]), shape[2]
    hosts = [small_integers(seed, each, dtype, limit=99) for seed, each in enumerate(shapes)]
    arrays = on(device, *hosts)
    poison_free_memory(device, hosts[0].nbytes, hosts[0].nbytes)
    for actual, expected in zip(cw.jit(function)(*arrays), function(*hosts), strict=True):
        assert_same(actual, expected)


@pytest.mark.parametrize("seed", seeds(2))
def test_random_shapes_strides_and_types(device, seed):
    generator = np.random.default_rng([seed, *device.name.encode()])
    shape = random_shape(generator, 200_000, least=pick(generator, [1, 70_000]))
    broadcast = tuple(size if generator.random() < 0.8 else 1 for size in shape)
    x, y = (whole_numbers(generator, each, pick(generator, TYPES)) for each in (shape, broadcast))
    name = pick(generator, ["add", "multiply", "equal"])
    expected = getattr(np, name)(x, y)
    operands = [strided(generator, host, device) for host in (x, y)]
    out = strided(generator, np.full_like(expected, 99), device) if generator.random() < 0.5 else None
    poison_free_memory(device, expected.nbytes)
    assert_same(getattr(cw, name)(*operands, out=out), expected)


@pytest.mark.parametrize(
    ("shape", "order"),
    [((30, 3, 17, 49), (0, 3, 2, 1)), ((150, 160, 3), (1, 0, 2))],
)
def test_large_permutations_of_short_axes(device, shape, order):
    generator = np.random.default_rng(0)
    host, other = (generator.integers(1, 1000, shape).astype(np.int16) for _ in range(2))
    arrays = host, np.ascontiguousarray(other.transpose(order))

    def function(x, y):
        return x.transpose(order) - y

    assert_same(cw.jit(function)(*on(device, *arrays)), function(*arrays))


def test_the_cpu_transposes_squares_that_hang_over_the_edges():
    host = small_integers(0, (259, 255), np.complex64, limit=99)
    assert_same(on("cpu", host)[0].T.copy(), host.T)


@pytest.mark.parametrize("length", [5, 8, 21])
def test_vectors_stop_at_the_end_of_each_row(device, length):
    host = small_integers(0, (6, 24), np.float16)
    x = cw.array(host, device=device)
    x[:, :length] += 100
    host[:, :length] += 100
    assert_same(x, host)


def test_huge_arrays_are_updated_to_their_last_element_and_only_once(device):
    host = np.arange(2**19 + 6, dtype=np.int32)
    (x,) = on(device, host)
    x += 1
    assert_same(x, host + 1)


def test_aligned_arrays_move_sixteen_bytes_at_a_time():
    x = cw.empty((64, 64), cw.float16, "cpu")
    (launch,) = plan_for_target(cw.jit(lambda x, y: x + y), "sm_90", x, x[0]).launches
    assert b"ld.global.v4" in launch.program.binary.replace(b".nc", b"")
    assert b"st.global.v4" in launch.program.binary


EXACT_PAIRS = (
    "add subtract multiply divide floor_divide mod fmod fmax fmin copysign logical_and logical_xor less"
)


def test_named_functions_of_two_arguments():
    def function(xp, x, y):
        return [getattr(xp, name)(x, y) for name in EXACT_PAIRS.split()]

    check("cpu", function, samples(10, np.float32), samples(11, np.int16))


@pytest.mark.parametrize("dtype", [np.float32, np.int16])
def test_functions_that_are_made_of_others(dtype):
    def function(xp, x, counts):
        limited = [xp.clip(x, -2, 10**6), x.clip(None, counts), xp.round(x), xp.round(x, 1), x.round(-1)]
        return [*limited, *xp.modf(x), *xp.frexp(x), xp.ldexp(x, counts), xp.reciprocal(counts | 1), x.imag]

    check("cpu", function, samples(12, dtype), samples(13, np.int8))


def test_inexact_functions_of_two_arguments():
    x, y = np.meshgrid(*[np.array([-np.inf, -800, -1.5, 0, 2, 800, np.inf, np.nan])] * 2)
    for name in ("logaddexp", "hypot", "arctan2", "power", "nextafter"):
        with np.errstate(all="ignore"):
            expected = getattr(np, name)(x, y)
        np.testing.assert_allclose(getattr(cw, name)(x, y).numpy(), expected, rtol=1e-15, err_msg=name)


def test_parts_of_complex_numbers(device):
    host = (samples(14, np.float32) + 1j * small_integers(0, 67)).astype(np.complex64)
    check(device, lambda xp, z: [z.real, xp.imag(z), xp.conj(z), z.real.conjugate()], host)
    (z,) = on(device, host)
    z.imag[1:] = z.real[:-1]
    host.imag[1:] = host.real[:-1].copy()
    assert_same(z, host)
    with pytest.raises(cw.ArgumentTypeError, match="cannot be written to"):
        cw.jit(lambda z: z.real.__setitem__(0, 1))(z)


def test_out_may_be_an_operand_and_needs_no_temporary():
    x, y = on("cpu", np.arange(4.0), np.ones(4))
    before = x.device.memory_statistics().allocations
    assert cw.subtract(y, x, out=x) is x
    x += y
    assert x.device.memory_statistics().allocations == before
    assert_same(x, 2 - np.arange(4.0))
