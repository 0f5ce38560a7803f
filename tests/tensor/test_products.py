"""What `matmul` and `conv2d` add to the GEMM engine: ranks, scaling, overlap and checks."""

import numpy as np
import pytest
from support.tensors import assert_same, convolve, on, poison_free_memory, small_integers

import crosswave as cw


def operands(*shapes, dtype=np.float32):
    return [small_integers(seed, shape, dtype) for seed, shape in enumerate(shapes)]


@pytest.mark.parametrize(
    "shapes",
    [
        ((20, 24), (24, 28)),
        ((24,), (24,)),
        ((3, 20, 24), (24,)),
        ((24,), (2, 24, 28)),
        ((2, 1, 20, 24), (3, 24, 28)),
        ((20, 0), (0, 28)),
        ((0, 24), (24, 28)),
        ((0, 20, 24), (24, 28)),
        ((1, 1), (1, 1)),
    ],
)
@pytest.mark.alternating
def test_ranks_and_batches_follow_numpy(device, shapes):
    a, b = operands(*shapes)
    x, y = on(device, a, b)
    poison_free_memory(device, (a @ b).nbytes)
    assert_same(x @ y, a @ b)


def test_sums_are_wide_and_rounded_once(device):
    generator = np.random.default_rng(0)
    a, b = (generator.integers(0, 30, shape).astype(np.float16) for shape in [(16, 64), (64, 24)])
    exact = a.astype(np.float64) @ b.astype(np.float64)
    x, y = on(device, a, b)
    assert_same(cw.matmul(x, y), exact.astype(np.float16))
    assert_same(cw.matmul(x, y, out_dtype=cw.float32), exact.astype(np.float32))


def test_alpha_beta_and_out(device):
    a, b, c = operands((20, 24), (24, 28), (20, 28))
    x, y, out = on(device, a, b, np.full_like(c, np.nan))
    assert cw.matmul(x, y, out=out, alpha=0.5) is out
    assert_same(out, 0.5 * (a @ b))
    for alpha, beta in [(2.0, -1.0), (0.25, 3.0)]:
        out[...] = c
        cw.matmul(x, y, out=out, alpha=alpha, beta=beta)
        assert_same(out, alpha * (a @ b) + beta * c)


def test_a_traced_beta_of_zero_does_not_spread_nan():
    a, b = operands((20, 24), (24, 28))
    out = np.full((20, 28), np.nan, np.float32)
    cw.jit(lambda a, b, out, beta: cw.matmul(a, b, out=out, beta=beta))(a, b, out, np.float32(0))
    np.testing.assert_array_equal(out, a @ b)


def test_out_may_overlap_an_operand(device):
    a, b = operands((136, 136), (136, 136))
    x, y = on(device, a, b)
    cw.matmul(x, y, out=x)
    assert_same(x, a @ b)
    cw.matmul(x, y, out=y.T, beta=1)
    assert_same(y, (a @ b @ b + b.T).T)


def test_a_warm_call_allocates_only_its_result(device):
    x, y, out = on(device, *operands((20, 24), (24, 28), (20, 28)))
    before = device.memory_statistics().allocations
    cw.matmul(x, y, out=out)
    cw.matmul(x, y)
    assert device.memory_statistics().allocations == before + 1


@pytest.mark.parametrize(
    ("options", "spelled_out"),
    [
        ({}, {}),
        ({"stride": 2, "padding": 1}, {"stride": (2, 2), "padding": ((1, 1), (1, 1))}),
        (
            {
                "stride": [1, 2],
                "padding": (2, (0, 3)),
                "dilation": (2, 1),
                "groups": 2,
                "algorithm": "implicit-gemm",
            },
            {"stride": (1, 2), "padding": ((2, 2), (0, 3)), "dilation": (2, 1), "groups": 2},
        ),
    ],
)
@pytest.mark.alternating
def test_conv2d(device, options, spelled_out):
    x, w = operands((2, 9, 8, 4 * options.get("groups", 1)), (3, 2, 4, 8), dtype=np.float16)
    result = cw.conv2d(*on(device, x, w), out_dtype=cw.float32, **options)
    assert_same(result, convolve(x, w, **spelled_out).astype(np.float32))


@pytest.mark.parametrize(("images", "channels", "filters"), [(0, 4, 8), (2, 4, 0), (2, 0, 8)])
def test_conv2d_of_nothing(device, images, channels, filters):
    x, w = on(device, *operands((images, 5, 5, channels), (3, 3, channels, filters)))
    assert_same(cw.conv2d(x, w), np.zeros((images, 3, 3, filters), np.float32))


@pytest.mark.parametrize(
    ("function", "shapes", "options", "message"),
    [
        ("matmul", ((2, 3), (4, 5)), {}, r"matmul: the shapes \(2, 3\) and \(4, 5\)"),
        ("matmul", ((2, 3, 4), (5, 4, 3)), {}, r"batch axes of \(2, 3, 4\) and \(5, 4, 3\)"),
        ("matmul", ((), (3,)), {}, r"\(\) and \(3,\)"),
        ("matmul", ((2, 3), (3, 5), (5, 2)), {}, r"\(2, 5\), but out has \(5, 2\)"),
        ("matmul", ((2, 3), (3, 5), (2, 5)), {"out_dtype": cw.float16}, "out_dtype is float16"),
        ("matmul", ((2, 3), (3, 5)), {"beta": 1}, "needs out="),
        ("matmul", ((2, 3), (3, 5)), {"alpha": "2"}, "not a str"),
        ("conv2d", ((5, 5, 4), (3, 3, 4, 8)), {}, "four axes"),
        ("conv2d", ((1, 5, 5, 4), (3, 3, 3, 8)), {}, r"\(1, 5, 5, 4\) and the weights \(3, 3, 3, 8\)"),
        ("conv2d", ((1, 5, 5, 4), (3, 3, 2, 7)), {"groups": 2}, "divide the 7 filters"),
        ("conv2d", ((1, 5, 5, 4), (3, 3, 4, 8)), {"dilation": 3}, "height of 7"),
        ("conv2d", ((1, 5, 5, 4), (3, 3, 4, 8)), {"stride": 0}, "stride must be at least 1"),
        ("conv2d", ((1, 5, 5, 4), (3, 3, 4, 8)), {"padding": "same"}, "padding is made of integers"),
        ("conv2d", ((1, 5, 5, 4), (3, 3, 4, 8)), {"algorithm": "fft"}, "no algorithm 'fft'"),
    ],
)
def test_mistakes(function, shapes, options, message):
    with pytest.raises((cw.ArgumentError, cw.ArgumentTypeError), match=message):
        getattr(cw, function)(*on("cpu", *operands(*shapes)), **options)
