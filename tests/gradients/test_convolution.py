"""Each algorithm of `conv2d`, forwards and backwards. Small integers make every sum exact."""

import os

import numpy as np
import pytest
from support.differences import check_gradients, normal
from support.tensors import assert_same, convolve, on, poison_free_memory, small_integers

import crosswave as cw
from crosswave.kernels.convolution import products
from crosswave.tensor.compiling import plan_for_target

ALGORITHMS = ["implicit-gemm", "gemm", "direct"]


def gradients(x, w, cotangent, stride=(1, 1), padding=((0, 0), (0, 0)), dilation=(1, 1), groups=1):
    """One tap of the window at a time."""
    padded = np.pad(x.astype(np.float64), ((0, 0), *padding, (0, 0)))
    of_padded, of_w = np.zeros_like(padded), np.zeros(w.shape)
    split = cotangent.astype(np.float64).reshape(*cotangent.shape[:3], groups, -1)
    for tap in np.ndindex(w.shape[:2]):
        starts = np.multiply(tap, dilation)
        ends = starts + np.multiply(cotangent.shape[1:3], stride)
        seen = slice(None), *map(slice, starts, ends, stride)
        weights = w[tap].astype(np.float64).reshape(w.shape[2], groups, -1)
        patch = padded[seen].reshape(*split.shape[:4], -1)
        of_padded[seen] += np.einsum("npqgf,cgf->npqgc", split, weights).reshape(padded[seen].shape)
        of_w[tap] = np.einsum("npqgc,npqgf->cgf", patch, split).reshape(w.shape[2:])
    (top, _), (left, _) = padding
    return of_padded[:, top : top + x.shape[1], left : left + x.shape[2]], of_w


def check(device, image, filters, dtype, algorithm, **options):
    x, w = small_integers(0, image, dtype, limit=2), small_integers(1, filters, dtype, limit=2)
    y = convolve(x, w, **options)
    cotangent = small_integers(2, y.shape, dtype, limit=1)

    @cw.jit
    def both_ways(x, w, cotangent):
        y, pull = cw.vjp(lambda x, w: cw.conv2d(x, w, algorithm=algorithm, **options), x, w)
        return y, *pull(cotangent)

    arrays = on(device, x, w, cotangent)
    poison_free_memory(device, x.nbytes, w.nbytes, cotangent.nbytes)
    for ours, theirs in zip(both_ways(*arrays), (y, *gradients(x, w, cotangent, **options)), strict=True):
        assert_same(ours, theirs.astype(dtype))
    return both_ways.plan(*arrays)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("seed", range(int(os.environ.get("CROSSWAVE_TEST_SEEDS", 1))))
def test_random_geometry(algorithm, seed):
    generator = np.random.default_rng(seed)
    window, stride, dilation = (tuple(generator.integers(1, 4, 2).tolist()) for _ in range(3))
    padding = tuple(map(tuple, generator.integers(0, 4, (2, 2)).tolist()))
    count, groups, channels, filters = generator.choice([1, 1, 2, 3], 4).tolist()
    image = count, *generator.integers(7, 12, 2).tolist(), groups * channels
    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    check("cpu", image, (*window, channels, groups * filters), np.float32, algorithm, **options)


def test_halves_use_the_matrix_cores_both_ways(device):
    plan = check(device, (2, 7, 6, 16), (3, 3, 16, 24), np.float16, "auto", padding=((1, 1), (1, 1)))
    assert len(plan.launches) == 3
    if device.target.matrix_instruction(np.dtype(np.float16)):
        assert " fma loop" not in str(plan) and "direct loop" not in str(plan)


@pytest.mark.requires("tensor_copy")
@pytest.mark.parametrize(
    ("image", "filters", "options"),
    [
        ((3, 21, 19, 64), (3, 2, 64, 128), {"padding": ((2, 0), (0, 1)), "dilation": (1, 2)}),
        ((9, 33, 30, 128), (3, 5, 64, 128), {"padding": ((1, 1), (2, 2)), "stride": (2, 3), "groups": 2}),
    ],
)
def test_the_copy_engine_gathers_patches(device, image, filters, options):
    assert "mma.sync" not in str(check(device, image, filters, np.float16, "auto", **options))


def test_hopper_runs_wide_convolutions_on_warpgroups():
    function = cw.jit(cw.grad(lambda w, x: (cw.conv2d(x, w, padding=1) ** 2).sum()))
    w, x = np.empty((3, 3, 64, 64), np.float16), np.empty((2, 24, 24, 64), np.float16)
    programs = [launch.program for launch in plan_for_target(function, "sm_90", w, x).launches]
    assert sum(b".im2col" in program.binary for program in programs) == 2


def test_hopper_gathers_the_pixels_of_a_strided_1x1_window():
    function = cw.jit(lambda x, w: cw.conv2d(x, w, stride=2))
    x, w = np.empty((2, 24, 24, 64), np.float16), np.empty((1, 1, 64, 64), np.float16)
    [launch] = plan_for_target(function, "sm_90", x, w).launches
    assert b".im2col" in launch.program.binary


def test_a_large_nchw_image_is_put_in_order_first(monkeypatch):
    def layer(x, w):
        return cw.conv2d(x.transpose(0, 2, 3, 1), w, padding=1)

    x, w = small_integers(0, (2, 24, 6, 7), np.float16), small_integers(1, (3, 3, 24, 16), np.float16)
    arrays = on(cw.device("sim:gfx942"), x, w)
    monkeypatch.setattr(products, "_LEAST_WORK_TO_REORDER", 0)
    reordering = cw.jit(layer)
    expected = convolve(x.transpose(0, 2, 3, 1), w, padding=((1, 1), (1, 1)))
    assert_same(reordering(*arrays), expected.astype(np.float16))
    assert len(reordering.plan(*arrays).launches) == 2


def check_few_channels(device, image, filters, **options):
    x, w = small_integers(0, image, np.float16, limit=2), small_integers(1, filters, np.float16, limit=2)
    expected = convolve(x.transpose(0, 2, 3, 1), w, **options)
    residual = small_integers(2, expected.shape, np.float16)
    # It must reach the windows that hold it, and no others.
    marked = np.zeros_like(x)
    x[0, 1, 9, 11], marked[0, 1, 9, 11] = np.nan, 1
    expected[convolve(marked.transpose(0, 2, 3, 1), np.ones_like(w), **options) > 0] = np.nan

    layer = cw.jit(lambda x, w, residual: cw.conv2d(x.transpose(0, 2, 3, 1), w, **options) + residual)
    arrays = on(device, x, w, residual)
    poison_free_memory(device, residual.nbytes)
    assert_same(layer(*arrays), (expected + residual).astype(np.float16))
    assert ("shallow" in str(layer.plan(*arrays))) == device.supports("float16_matrix")


def test_an_image_of_few_channels(device):
    check_few_channels(device, (2, 3, 21, 37), (2, 3, 3, 72), stride=(1, 2), padding=((2, 1), (3, 2)))


def test_few_channels_whose_pairs_are_not_aligned():
    options = {"stride": (2, 1), "padding": ((1, 0), (0, 1)), "dilation": (2, 1)}
    check_few_channels(cw.device("sim:gfx942"), (1, 3, 19, 18), (2, 3, 3, 13), **options)


def test_depthwise(device):
    options = {"stride": (2, 1), "padding": ((1, 0), (2, 1)), "dilation": (2, 1), "groups": 24}
    plan = check(device, (3, 9, 10, 24), (2, 3, 1, 24), np.float16, "auto", **options)
    assert "depthwise" in str(plan)


def test_depthwise_takes_any_layout_and_an_epilogue():
    x, w, bias = (small_integers(seed, shape) for seed, shape in enumerate([(2, 5, 9, 11), (3, 5, 1, 5), 5]))

    @cw.jit
    def layer(x, w, bias):
        return (cw.conv2d(x.transpose(0, 2, 3, 1), w[::-1], stride=2, groups=5) + bias).transpose(0, 3, 1, 2)

    expected = convolve(x.transpose(0, 2, 3, 1), w[::-1], stride=(2, 2), groups=5) + bias
    assert_same(layer(x, w, bias), expected.transpose(0, 3, 1, 2).astype(np.float32))
    assert len(layer.plan(x, w, bias).steps) == 1


def test_a_small_float32_cotangent_survives_float16_operands():
    x, w = np.ones((4, 8, 8, 1), np.float16), np.ones((1, 1, 1, 1), np.float16)
    gradient = cw.grad(lambda w: cw.conv2d(x, w, out_dtype=cw.float32).mean() * 2**-20)(w)
    assert gradient.item() == 2**-20


def test_a_layer_that_returns_to_float16_runs_backwards_in_it():
    def loss(w, x, bias):
        return ((cw.conv2d(x, w, out_dtype=cw.float32) + bias).astype(cw.float16) * x).sum()

    w, x = np.empty((1, 1, 32, 32), np.float16), np.empty((2, 8, 8, 32), np.float16)
    plan = str(plan_for_target(cw.jit(cw.grad(loss)), "gfx942", w, x, np.empty(32, np.float32)))
    assert "float16 tiles" in plan and "float32 tiles" not in plan


def test_complex_to_second_order():
    def function(xp, x, w):
        options = {"stride": (2, 1), "padding": ((1, 0), (0, 0))}
        if xp is cw:
            return cw.conv2d(x, w, **options) ** 2
        parts = [(x.real, 1), (x.imag, 1j)], [(w.real, 1), (w.imag, 1j)]
        return sum(i * j * convolve(a, b, **options) for a, i in parts[0] for b, j in parts[1]) ** 2

    check_gradients(function, normal(0, (1, 3, 2, 2), complex), normal(1, (2, 2, 2, 1), complex), order=2)


@pytest.mark.parametrize(("images", "channels", "filters"), [(0, 4, 8), (2, 4, 0), (2, 0, 8)])
def test_gradients_of_nothing(images, channels, filters):
    x, w = np.ones((images, 5, 5, channels)), np.ones((3, 3, channels, filters))
    for gradient, array in zip(
        cw.grad(lambda x, w: cw.conv2d(x, w).sum(), (0, 1))(x, w), (x, w), strict=True
    ):
        assert_same(gradient, np.zeros_like(array))


def test_an_algorithm_that_cannot_serve_says_so():
    x, w = np.broadcast_to(np.float32(1), (64, 256, 256, 128)), np.ones((3, 3, 128, 1), np.float32)
    with pytest.raises(cw.UnsupportedError, match=r"'gemm' cannot serve .* 17\.7 GiB"):
        cw.conv2d(x, w, algorithm="gemm")
