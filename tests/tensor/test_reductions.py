"""Reductions and scans give NumPy's values and types, over any axes of arrays that lie any way."""

import warnings

import numpy as np
import pytest
from support.layouts import TYPES, pick, random_shape, seeds, strided, whole_numbers
from support.tensors import assert_same, on, poison_free_memory

import crosswave as cw
from crosswave.kernels.reductions import arranging
from crosswave.tensor.compiling import plan_for_target


def softmax(x, axis):
    weights = np.exp(x - x.max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


@pytest.mark.parametrize("seed", seeds(4))
@pytest.mark.alternating
def test_random_reductions(device, seed):
    generator = np.random.default_rng([seed, *device.name.encode()])
    host = whole_numbers(generator, random_shape(generator, 40_000), pick(generator, TYPES))
    name = pick(generator, ["sum", "sum", "max", "min", "argmax", "argmin", "any", "all", "cumsum", "cumsum"])
    if host.dtype.kind in "fc" and generator.random() < 0.3:
        host.flat[generator.integers(host.size, size=2)] = np.nan
    axes = tuple(generator.permutation(host.ndim)[: generator.integers(1, host.ndim + 1)].tolist())
    axis = pick(generator, [axes[0], axes[0] - host.ndim, None]) if name[:3] in ("arg", "cum") else axes
    options = {} if name == "cumsum" else {"keepdims": generator.random() < 0.5}
    expected = getattr(np, name)(host, axis, **options)
    if host.dtype == np.float16 and "sum" in name:
        expected = getattr(np, name)(host.astype(np.float64), axis, **options).astype(np.float16)
    x = strided(generator, host, device)
    poison_free_memory(device, expected.nbytes)
    assert_same(getattr(cw, name)(x, axis, **options), expected)


@pytest.mark.parametrize("seed", seeds(4))
def test_the_cpu_unrolled_at_any_size(monkeypatch, seed):
    monkeypatch.setattr(arranging, "_CPU_ELEMENTS_TO_UNROLL", 0)
    test_random_reductions(cw.device("cpu"), 1000 + seed)


@pytest.mark.parametrize("seed", seeds(1))
def test_random_reductions_of_several_passes(device, seed):
    generator = np.random.default_rng([seed, *device.name.encode()])
    host = generator.normal(3, 2, random_shape(generator, 40_000)).astype(np.float32)
    axes = tuple(generator.permutation(host.ndim)[: generator.integers(1, host.ndim + 1)].tolist())
    function, reference = pick(generator, [(cw.softmax, softmax), (cw.var, np.var)])
    actual = function(strided(generator, host, device), axes).numpy()
    np.testing.assert_allclose(actual, reference(host.astype(np.float64), axes), rtol=1e-5, atol=1e-12)


@pytest.mark.parametrize(("shape", "axis"), [((2, 70_000), 1), ((9_000, 8), 0)])
@pytest.mark.alternating
def test_long_rows_are_shared_between_groups(device, shape, axis):
    host = whole_numbers(np.random.default_rng(0), shape, np.float32)
    host.flat[[50_001, 60_000, 60_008]] = 9

    def function(x):
        return x.argmax(axis), x.cumsum(axis)

    for actual, expected in zip(cw.jit(function)(*on(device, host)), function(host), strict=True):
        assert_same(actual, expected)


@pytest.mark.parametrize("device", ["cpu", "sim:gfx942"])
def test_groups_that_share_a_row_take_a_launch_for_each_pass(device):
    host = whole_numbers(np.random.default_rng(0), 150_001, np.int64)

    def function(x):
        return x * (x - x.max()).sum(), x.cumsum()

    jitted, (x,) = cw.jit(function), on(device, host)
    for actual, expected in zip(jitted(x), function(host), strict=True):
        assert_same(actual, expected)
    assert len(jitted.plan(x).launches) == 5


def test_rows_that_start_between_vectors(device):
    host = whole_numbers(np.random.default_rng(3), (9, 1027), np.float16)
    host[np.arange(9), [0, 1026, 1, 1025, 6, 1020, 7, 500, 3]] = 8
    peaks, weights = cw.jit(lambda x: (x.argmax(1), cw.softmax(x)))(*on(device, host))
    assert_same(peaks, host.argmax(1))
    np.testing.assert_allclose(weights.numpy(), softmax(host.astype(np.float64), 1), rtol=1e-3, atol=6e-8)


def test_rows_that_barely_reach_their_last_vector(device):
    host = whole_numbers(np.random.default_rng(4), (180, 1537), np.float32)
    host[::2, -1] = 9
    peaks, weights = cw.jit(lambda x: (x.argmax(1), cw.softmax(x)))(*on(device, host))
    assert_same(peaks, host.argmax(1))
    np.testing.assert_allclose(weights.numpy(), softmax(host.astype(np.float64), 1), rtol=1e-5)


def test_sums_do_not_stall_as_they_grow():
    assert_same(cw.ones(5000, cw.float16, "cpu").sum(), np.float16(5000))
    assert_same(cw.ones(5000, cw.bfloat16, "cpu").cumsum()[4095], cw.bfloat16(4096))


def test_a_long_float32_sum_is_accurate():
    tenths = cw.broadcast_to(cw.array(np.float32(0.1), device="cpu"), (2**25,))
    assert tenths.sum().item() == pytest.approx(2**25 * float(np.float32(0.1)), rel=1e-5)


@pytest.mark.parametrize("device", ["cpu", "sim:gfx1201"])
def test_ties_and_nan_go_to_the_first(device):
    host = np.full((4, 300), -np.inf, np.float32)
    host[1, [70, 200, 299]] = 5
    host[2, [3, 150, 250]] = np.inf, np.nan, np.nan
    host[3] = np.nan
    function = cw.jit(lambda x: (x.argmax(1), x.argmin(1), x.max(1), x.min(1)))
    expected = host.argmax(1), host.argmin(1), host.max(1), host.min(1)
    for actual, wanted in zip(function(*on(device, host)), expected, strict=True):
        assert_same(actual, wanted)


@pytest.mark.parametrize("dtype", [np.bool_, np.uint8, np.float16, np.complex128])
def test_products_and_statistics(dtype):
    host = whole_numbers(np.random.default_rng(1), (5, 4), dtype)

    def function(x):
        return x.prod(1), x.mean(1), x.var(1, ddof=1), x.std(1), x.cumprod(1)

    for actual, expected in zip(cw.jit(function)(*on("cpu", host)), function(host), strict=True):
        assert actual.dtype == expected.dtype
        np.testing.assert_allclose(actual.numpy(), expected, rtol=2e-3 if dtype == np.float16 else 1e-14)


def test_dtype_and_out():
    host = np.full((3, 200), 2, np.uint8)
    (x,) = on("cpu", host)
    assert_same(cw.sum(x, 1, np.uint8), host.sum(1, np.uint8))
    out = cw.empty(3, cw.float32, "cpu")
    assert np.sum(x, 1, out=out) is out
    assert_same(out, np.full(3, 400, np.float32))


def test_variance_survives_a_large_mean():
    (x,) = on("cpu", np.float32(1e6) + np.arange(4, dtype=np.float32))
    assert x.var().item() == 1.25


def test_softmax_and_its_kin_stay_in_range():
    host = np.array([[1000, 1001, 999], [-np.inf, 0, -2000], [-np.inf] * 3], np.float32)
    function = cw.jit(lambda x: (cw.softmax(x), cw.log_softmax(x), cw.logsumexp(x, 1)))
    weights, logarithms, totals = (each.numpy() for each in function(*on("cpu", host)))
    expected = np.logaddexp.reduce(host.astype(np.float64), 1)
    np.testing.assert_allclose(totals, expected, rtol=1e-6)
    np.testing.assert_allclose(logarithms[:2], host[:2] - expected[:2, None], rtol=1e-6)
    np.testing.assert_allclose(weights[:2], np.exp(host[:2] - expected[:2, None]), rtol=1e-6)


@pytest.mark.parametrize("shape", [(), (1,), (0,), (3, 0), (0, 3), (3, 1)])
@pytest.mark.parametrize("name", ["sum", "prod", "mean", "var", "max", "argmin", "any", "all", "cumsum"])
def test_axes_of_no_element_or_one(shape, name):
    host = np.full(shape, 2.0)
    (x,) = on("cpu", host)
    for axis in (None, -1) if shape else (None,):
        with warnings.catch_warnings(action="ignore"):
            try:
                expected = getattr(np, name)(host, axis)
            except ValueError:
                with pytest.raises(ValueError, match="has no elements"):
                    getattr(cw, name)(x, axis)
                continue
        assert_same(getattr(cw, name)(x, axis), expected)


@pytest.mark.parametrize("device", ["cpu", "sim:gfx1201"])
def test_rank_has_no_small_limit(device):
    shape = (2,) * 12 + (1,) * 30
    host = whole_numbers(np.random.default_rng(2), shape, np.complex128)
    axes = tuple(range(0, len(shape), 2))
    assert_same(cw.array(host, device=device).sum(axes), host.sum(axes))


@pytest.mark.parametrize("target", ["sm_90", "gfx1201"])
def test_rows_past_two_to_the_31_compile_with_wide_positions(target):
    x = cw.broadcast_to(cw.empty(4096, cw.float16, "cpu"), (2**20, 4096))
    assert len(plan_for_target(cw.jit(cw.argmax), target, x).launches) == 2


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda x: x.sum(2), IndexError, "sum: axis 2 is out of range for an array of rank 2"),
        (lambda x: x.mean((0, -3)), ValueError, "mean: axis -3 is out of range"),
        (lambda x: x.max((0, -2)), ValueError, "name one axis twice"),
        (lambda x: x.cumsum((0, 1)), TypeError, "cumsum: an axis must be an integer"),
        (lambda x: x.min("rows"), TypeError, "must be an integer"),
        (lambda x: x.sum(0, out=x), ValueError, r"shape \(3,\), but out has \(2, 3\)"),
        (lambda x: cw.softmax(x * 1j), TypeError, "softmax is not supported for complex"),
        (lambda x: cw.sum([1, 2]), TypeError, "use cw.array"),
    ],
)
def test_mistakes(mistake, error, message):
    with pytest.raises(error, match=message) as caught:
        mistake(cw.ones((2, 3), device="cpu"))
    assert isinstance(caught.value, cw.Error)
