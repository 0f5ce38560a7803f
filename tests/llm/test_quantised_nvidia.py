"""The quantised kernels that NVIDIA's chips alone run. Elsewhere they are compiled, and the ring is simulated."""

from types import SimpleNamespace

import numpy as np
import pytest
from support.blocks import assert_close, normal, random_weights

import crosswave as cw
from crosswave import llm
from crosswave.kernels.quantised import FORMATS, digits, patches, products, ring
from crosswave.tensor.compiling import plan_for_target

QUANTISED = [name for name, format in FORMATS.items() if format.decode]
TOLERANCES = {cw.float32: 2e-5, cw.float16: 4e-3, cw.bfloat16: 3e-2}


def check_linear(device, format, tokens, shape, dtype=cw.float32):
    weights, values = random_weights(format, shape, device)
    x = normal(tokens, *shape[:-2], shape[-1]).astype(dtype)
    expected = np.einsum("t...k,...rk->t...r", x.astype(np.float64), values, optimize=True)
    assert_close(llm.linear(cw.array(x, device=device), weights), expected, TOLERANCES[dtype])


def check_ties(device, format, tokens, rows, depth):
    """Equal rows must have equal sums, wherever they lie."""
    few, values = random_weights(format, (7, depth), "cpu")
    weights = llm.QuantizedArray(few.blocks.numpy()[np.arange(rows) % 7], format).to(device)
    x = normal(tokens, depth)
    value, index = llm.linear_argmax(cw.array(x, device=device), weights)
    assert index.tolist() == (x @ values.T).argmax(1).tolist()
    assert_close(value, (x @ values.T).max(1))


def check_magnitudes(device, format, tokens, depth):
    """Activations share exponents, which must cost neither range nor another token's result."""
    weights, values = random_weights(format, (9, depth), device)
    x = normal(tokens, depth)
    x[0, 64:512] = 0
    for scale in (1e-36, 1e30):
        result = llm.linear(cw.array(x * np.float32(scale), device=device), weights)
        assert_close(result, x * np.float32(scale) @ values.T)
    for special in (np.inf, np.nan):
        x[-1, 700] = special
        result = llm.linear(cw.array(x, device=device), weights).numpy()
        assert np.isfinite(result[:-1]).all() and not np.isfinite(result[-1]).any()


def check_experts(device, format, rows, depth):
    weights, values = random_weights(format, (2, rows, depth), device)
    x, ids = normal(depth), cw.array(np.int32([1, 2, 0]), device=device)
    result = llm.linear(cw.array(x, device=device), weights, select=ids)
    assert_close(result, np.stack([values[1] @ x, np.zeros(rows), values[0] @ x]))


def copy_at_once(destination, index, source, source_index, count):
    cw.store_vector(destination, index, cw.load_vector(source, source_index, count))


def plain_dot(a, b, total):
    return sum(a.astype(np.int32) * b.astype(np.int32), total)


@pytest.fixture
def simulated_ring(monkeypatch):
    """Plain code stands in for NVIDIA's, so that the simulator can check the kernel's bounds and barriers."""

    def choose(linear, target, *_, **__):
        return ring.RingSchedule.fitting(linear.weights, linear.shape[0], target)

    copies = {"copy_async": copy_at_once, "commit_copies": lambda: None, "wait_for_copies": lambda _: None}
    monkeypatch.setattr(patches, "nvidia", SimpleNamespace(**copies))
    monkeypatch.setattr(digits, "integer_dot", plain_dot)
    monkeypatch.setattr(products, "choose", choose)
    monkeypatch.setattr(ring, "_shapes", lambda *_: ((2, 2),))
    monkeypatch.setattr(ring.RingSchedule, "groups", lambda *_: (2,))
    return cw.device("sim:gfx1100")


def test_the_ring_on_the_simulator(simulated_ring):
    """The last patch of a row is partly empty, and Q6_K's rows are not aligned."""
    check_experts(simulated_ring, "Q6_K", 24, 2048 + 768)
    check_ties(simulated_ring, "Q8_0", 1, 21, 2048 + 768)
    check_magnitudes(simulated_ring, "Q4_K", 2, 1024)


@pytest.mark.parametrize(
    ("target", "tokens", "dtype", "instruction"),
    [
        ("sm_80", 1, cw.float32, b"cp.async.cg"),
        ("sm_90", 1, cw.float32, b"griddepcontrol.wait"),
        ("sm_90", 5, cw.float32, b"mma.sync"),
        ("sm_90", 40, cw.bfloat16, b"wgmma"),
    ],
)
def test_each_is_one_launch(target, tokens, dtype, instruction):
    weights, _ = random_weights("Q4_0", (8, 2048), "cpu")
    layer = cw.jit(lambda x, weights: cw.maximum(llm.linear(x, weights), 0))
    (launch,) = plan_for_target(layer, target, normal(tokens, 2048).astype(dtype), weights).launches
    assert instruction in launch.program.binary


@pytest.fixture
def nvidia(request):
    chips = [each for each in cw.devices() if each.target.backend == "nvptx"]
    if not chips:
        pytest.skip("these instructions need an NVIDIA GPU")
    return chips[0]


@pytest.mark.parametrize("format", QUANTISED)
def test_every_format_on_cuda(nvidia, format):
    check_linear(nvidia, format, 1, (1101, 2048 + 768))
    check_linear(nvidia, format, 6, (301, 2048))
    check_linear(nvidia, format, 70, (301, 2048), cw.float16)


@pytest.mark.parametrize(
    ("format", "tokens", "shape", "dtype"),
    [
        ("Q8_0", 1, (3, 517, 2880), cw.bfloat16),
        ("Q4_K", 1, (150, 9, 1024), cw.float32),
        ("Q4_K", 1, (35, 28672), cw.float32),
        ("Q6_K", 2, (700, 4096), cw.float32),
        ("Q6_K", 7, (300, 2816), cw.float32),
        ("Q6_K", 90, (300, 2816), cw.bfloat16),
        ("Q4_K", 3, (2, 130, 768), cw.float32),
        ("Q4_K", 13, (4000, 1280), cw.bfloat16),
        ("Q8_0", 75, (9000, 512), cw.float32),
        ("Q4_K", 20, (3, 200, 256), cw.bfloat16),
        ("Q8_0", 700, (5000, 768), cw.bfloat16),
    ],
)
def test_shapes_on_cuda(nvidia, format, tokens, shape, dtype):
    check_linear(nvidia, format, tokens, shape, dtype)


@pytest.mark.parametrize("tokens", [1, 2, 5, 20])
def test_ties_and_magnitudes_on_cuda(nvidia, tokens):
    check_ties(nvidia, "Q4_K", tokens, 3001, 6144)
    check_magnitudes(nvidia, "Q8_0", tokens, 2048)


def test_more_rows_than_a_group_has_room_for_on_cuda(nvidia):
    check_ties(nvidia, "Q8_0", 1, 280_001, 1024)
    check_experts(nvidia, "Q2_K", 2048, 2048 + 768)


@pytest.mark.parametrize("tokens", [1, 5])
def test_slices_on_cuda(nvidia, tokens):
    weights, values = random_weights("Q8_0", (400, 4096), nvidia)
    for rows, depth in (np.s_[3:, 256:1344], np.s_[::2, 32:2080], np.s_[::-1, 2048:]):
        x = normal(tokens, 4096)
        result = llm.linear(cw.array(x, device=nvidia)[:, depth], weights[rows, depth])
        assert_close(result, x[:, depth] @ values[rows, depth].T)


def test_a_product_waits_for_the_one_ahead_on_cuda(nvidia):
    """Each reads the result of the last, and the first reads weights that have only just been written."""
    values = normal(2048, 2048) / np.float32(45)

    @cw.jit
    def chain(x, values):
        weights = llm.quantize(values)
        for _ in range(6):
            x = llm.linear(x, weights)
        return x

    exact = llm.dequantize(llm.quantize(cw.array(values, device="cpu"))).numpy().astype(np.float64)
    for tokens in (1, 5):
        for seed in range(5):
            x, sign = normal(tokens, 2048, seed=seed), (-1) ** seed
            result = chain(cw.array(x, device=nvidia), cw.array(sign * values, device=nvidia))
            expected = x
            for _ in range(6):
                expected = expected @ exact.T
            assert_close(result, expected)
