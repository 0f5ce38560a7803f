"""How many kernels a program becomes, and that fusing changes no value."""

import re

import numpy as np
import pytest
from support.tensors import assert_same, convolve, on, poison_free_memory, small_integers

import crosswave as cw
from crosswave.graph.stages import Schedule
from crosswave.tensor.compiling import plan_for_target


def run_and_compare(device, function, *hosts):
    """`function` takes NumPy or Crosswave first. Returns its plan."""
    expected = function(np, *hosts)
    jitted = cw.jit(lambda *arrays: function(cw, *arrays))
    arrays = on(device, *hosts)
    poison_free_memory(device, *(each.nbytes for each in expected))
    for result, wanted in zip(jitted(*arrays), expected, strict=True):
        assert_same(result, wanted)
    return jitted.plan(*arrays)


def layer(x, w, bias):
    y = (cw.conv2d(x, w, out_dtype=cw.float32) + bias).astype(cw.float16)
    return y, y.transpose(0, 3, 1, 2)


def test_the_layer_is_one_launch_that_allocates_only_its_results(device):
    x, w = small_integers(0, (2, 10, 10, 4), np.float16), small_integers(1, (3, 3, 4, 40), np.float16)
    bias = np.random.default_rng(2).normal(size=40).astype(np.float32)
    jitted, arrays = cw.jit(layer), on(device, x, w, bias)
    expected = (convolve(x, w).astype(np.float32) + bias).astype(np.float16)
    poison_free_memory(device, expected.nbytes, expected.nbytes)
    before = device.memory_statistics().allocations
    nhwc, nchw = jitted(*arrays)
    assert device.memory_statistics().allocations == before + 2
    assert_same(nhwc, expected)
    assert_same(nchw, expected.transpose(0, 3, 1, 2))
    assert len(jitted.plan(*arrays).steps) == 1


@pytest.mark.parametrize(("target", "instruction"), [("gfx942", "mfma"), ("sm_90", "mma")])
def test_planning_needs_no_device(target, instruction):
    shapes = {(2, 130, 130, 4): np.float16, (3, 3, 4, 320): np.float16, (320,): np.float32}
    examples = [cw.empty(shape, dtype, "cpu") for shape, dtype in shapes.items()]
    report = plan_for_target(cw.jit(layer), target, *examples)
    assert f"layer for {target}: 1 step, 0 temporaries" in str(report)
    assert instruction in str(report)


def three_layouts(xp, product, bias, other):
    y = xp.maximum(product + bias, 0)
    return y, y.transpose(2, 0, 1), y.transpose(1, 0, 2)


EPILOGUES = {
    "three layouts": three_layouts,
    "side chains": lambda xp, y, bias, other: [y * (bias.astype(np.float32) + 1) + abs(other[::-1]), y > 0],
    "transposed before the bias": lambda xp, y, bias, other: [y.transpose(0, 2, 1) + bias[:, None]],
    "split heads": lambda xp, y, bias, other: [(y + bias).reshape(2, 16, 4, 8).transpose(0, 2, 1, 3)],
    "merged heads": lambda xp, y, bias, other: [y.transpose(1, 0, 2).reshape(16, 64) - other.reshape(16, 64)],
    "reversed": lambda xp, y, bias, other: [y[:, ::-1] + other],
}


@pytest.mark.parametrize("name", EPILOGUES)
@pytest.mark.alternating
def test_epilogues(device, name):
    shapes = [(2, 16, 24), (24, 32), (32,), (2, 16, 32)]
    hosts = [small_integers(seed, shape, np.float16) for seed, shape in enumerate(shapes)]
    plan = run_and_compare(device, lambda xp, a, b, *rest: EPILOGUES[name](xp, a @ b, *rest), *hosts)
    assert (len(plan.steps), plan.temporaries) == (1, ())


def residual(xp, x, w):
    hidden = xp.maximum(x @ w, 0)
    early = hidden * 2
    return [hidden @ w + early, hidden.T]


def symmetric(xp, x, w):
    y = x @ w
    return [y + y.T]


@pytest.mark.parametrize(
    ("function", "launches"),
    [
        (residual, 2),
        (symmetric, 2),
        (lambda xp, x, w: [abs(x @ w) * (w @ x)], 2),
        (lambda xp, x, w: [(x @ w)[1:] + 1], 2),
        (lambda xp, x, w: [x.T[::-1].astype(np.float32) @ w[:, 4:]], 1),
        (lambda xp, x, w: [x @ w, x + 1][1:], 1),
    ],
)
def test_what_cannot_be_an_epilogue_follows_it(function, launches):
    hosts = [small_integers(seed, (24, 24)) for seed in range(2)]
    assert len(run_and_compare("sim:gfx942", function, *hosts).steps) == launches
    run_and_compare("cpu", function, *hosts)


def test_the_cpu_calls_blas_and_then_runs_the_epilogue():
    hosts = [small_integers(seed, (32, 32), np.float64) for seed in range(2)]
    plain = run_and_compare("cpu", lambda xp, a, b: [a @ b.T], *hosts)
    fused = run_and_compare("cpu", lambda xp, a, b: [(a @ b).T + 1], *hosts)
    assert [(len(each.steps), len(each.launches)) for each in (plain, fused)] == [(1, 0), (2, 1)]


def test_elementwise_work_with_views_and_several_results_is_one_launch(device):
    def function(xp, x, row):
        y = (x * 2)[1:] + xp.square(row)
        return y, y.T, x[1:] - 1

    plan = run_and_compare(device, function, small_integers(0, (7, 12)), small_integers(1, 12))
    assert (len(plan.steps), plan.temporaries) == (1, ())


def test_updates_in_place_are_one_launch(device):
    @cw.jit
    def step(weights, velocity, gradient):
        velocity *= 0.5
        velocity += gradient
        weights -= 2 * velocity

    weights, velocity, gradient = (small_integers(seed, 50) for seed in range(3))
    arrays = on(device, weights, velocity, gradient)
    step(*arrays)
    assert_same(arrays[1], velocity * 0.5 + gradient)
    assert_same(arrays[0], weights - 2 * (velocity * 0.5 + gradient))
    assert len(step.plan(*arrays).steps) == 1


@pytest.mark.parametrize("dtype", [np.float16, cw.bfloat16, np.float32, np.float64])
def test_every_intermediate_is_rounded(device, dtype):
    x, y, z = np.random.default_rng(0).normal(size=(3, 500)).astype(dtype)

    def function(xp, x, y, z, product):
        # A fused multiply-add would leave the product's rounding error where NumPy has zero.
        return x * y - product, x**2 - y, (x + y) - y, (x * z).astype(np.float64)

    run_and_compare(device, function, x, y, z, x * y)


def test_maths_functions_give_the_same_bits_fused_or_not(device):
    def function(x, y):
        return cw.exp(x) + y, cw.tanh(x + y) - y, y**3 - x, y**4 - x, y**7 + x

    arrays = on(device, *np.random.default_rng(1).normal(size=(2, 500)).astype(np.float32))
    for fused, eager in zip(cw.jit(function)(*arrays), function(*arrays), strict=True):
        assert_same(fused, eager.numpy())


def test_programs_too_large_for_one_kernel_are_cut():
    def function(xp, x):
        total = x[0]
        for row in range(1, 60):
            total = xp.maximum(total, x[row]) - row
        for _ in range(150):
            total = -total + 1
        return [total]

    assert 1 < len(run_and_compare("cpu", function, small_integers(0, (60, 5))).steps) < 10


def normalised(xp, x, scale):
    centred = x - x.mean(1, keepdims=True)
    return [centred / xp.maximum(abs(centred).max(1, keepdims=True), 1) * scale]


REDUCTIONS = {
    "before and after": lambda xp, x, row: [abs((x.T * 2 + row[:, None]).sum(0)) + x[:, 0]],
    "side by side": lambda xp, x, row: [x.sum(0), x.max(0) - (x * x).min(0)],
    "beside a store": lambda xp, x, row: [x + row, (x + row).sum(1)],
    "one after another": normalised,
    "a product that is never stored": lambda xp, x, row: [(x[:, None, :] * x[None]).max(2).T],
    "a scan": lambda xp, x, row: [(x * row).cumsum(1) - x],
}


@pytest.mark.parametrize("name", REDUCTIONS)
@pytest.mark.parametrize("device", ["cpu", "sim:gfx942"])
def test_reductions_fuse_with_the_work_around_them(device, name):
    plan = run_and_compare(device, REDUCTIONS[name], small_integers(0, (12, 16)), small_integers(1, 16))
    assert (len(plan.steps), plan.temporaries) == (1, ())


def test_a_plan_names_what_each_kernel_does():
    report = str(cw.jit(cw.softmax).plan(cw.empty((12, 16), cw.float32, "cpu")))
    assert "max over 16, subtract, exp, sum over 16, divide, multiply; reads 1, writes 1" in report


def test_a_long_chain_is_not_computed_again_for_each_reduction():
    @cw.jit
    def chain(x):
        for _ in range(12):
            x = (x * x - x.sum(1, keepdims=True)).T
        return x

    reads = re.findall(r"reads (\d+)", str(chain.plan(cw.empty((8, 8), cw.float32, "cpu"))))
    assert max(map(int, reads)) <= 5


def test_temporaries_give_their_memory_back():
    @cw.jit
    def chain(x):
        for _ in range(20):
            x = x.cumsum(0)[::-1]
        return x

    plan = chain.plan(cw.empty((16, 64), cw.float32, "cpu"))
    assert len(plan.temporaries) == 19
    assert plan.peak_bytes == 2 * 4096


def test_planning_looks_at_few_stages_for_each_store(monkeypatch):
    """Every step uses the same array, so looking at all its users would take quadratic time."""
    looks = []
    hazards = Schedule._hazards
    monkeypatch.setattr(Schedule, "_hazards", lambda *arguments: looks.append(1) or hazards(*arguments))
    x = cw.empty((300, 4), cw.float32, "cpu")
    assert len(cw.jit(lambda x: [row.cumsum() for row in x]).plan(x).steps) == 300
    assert len(looks) < 20 * 300
