"""The rotary embedding, cache stores, exchanges, and the steps that are made of tensor operations."""

import numpy as np
import pytest
from support import attention as reference
from support.attention import assert_close, normal, placed

import crosswave as cw
from crosswave import llm
from crosswave.testing import simulate_rocm

X = normal(0, (2, 3, 4, 21))
TOKENS = np.arange(3)


def test_rope_takes_a_position_for_each_token(device):
    x, positions = X.astype(np.float16), np.array([[4, 0, 2_000_000], [7, 7, 8]])
    result = llm.rope(placed(x, device), placed(positions, device), dimensions=12, pairing="halves", base=5e5)
    assert_close(result, reference.rope(x, positions, 12, 5e5, pairing="halves"))


@pytest.mark.parametrize(
    "yarn", [llm.Yarn(0.25, 2048, 0.5, 1.1, 16, 2), llm.Yarn(0.25, 2048, extrapolation=0)]
)
def test_rope_with_yarn(yarn):
    assert_close(llm.rope(X, 900, dimensions=20, yarn=yarn), reference.rope(X, 900 + TOKENS, 20, yarn=yarn))


@pytest.mark.parametrize("given_as", [list, np.array, lambda numbers: cw.array(numbers, device="cpu")])
def test_rope_with_given_frequencies(given_as):
    frequencies = [1.0, 0.3, 0.001]
    result = llm.rope(X, 11, frequencies=given_as(frequencies))
    assert_close(result, reference.rope(X, 11 + TOKENS, 6, frequencies=frequencies))


def test_rope_into_an_array_that_overlaps_its_input():
    x = cw.array(X, device="cpu")
    llm.rope(x[:, :2], 5, dimensions=20, out=x[:, 1:])
    assert_close(x[:, 1:], reference.rope(X[:, :2], 5 + TOKENS[:2], 20))


def test_store_cache(device):
    """A sequence with no cache, and a row past the end, store nothing."""
    rows, expected = normal(1, (3, 3, 2, 5)), normal(2, (2, 6, 2, 5), cw.bfloat16)
    cache, slots = placed(expected, device), placed(np.array([[4, 0, 1], [1, -1, 0]], np.int32), device)
    llm.store_cache(cache, placed(rows, device), slots[0], sequences=slots[1])
    expected[1, 4:], expected[0, 1:4] = rows[0, :2], rows[2]
    np.testing.assert_array_equal(cache.numpy(), expected)


def test_a_ring_keeps_the_latest_rows():
    cache, rows = np.zeros((3, 1, 2), np.float32), normal(1, (8, 1, 2))
    llm.store_cache(cache, rows, 2, ring=True)
    np.testing.assert_array_equal(cache[np.arange(7, 10) % 3], rows[5:])


def shift(cache):
    llm.store_cache(cache, cache[:4], 1)


@pytest.mark.parametrize("function", [shift, cw.jit(shift)])
def test_rows_may_come_from_the_cache_itself(function):
    expected = normal(1, (6, 1, 2))
    cache = cw.array(expected, device="cpu")
    function(cache)
    expected[1:5] = expected[:4].copy()
    np.testing.assert_array_equal(cache.numpy(), expected)


def shift_rounded(cache):
    llm.store_cache_fp8(cache, cache[:4], 1)


@pytest.mark.parametrize("function", [shift_rounded, cw.jit(shift_rounded)])
def test_rows_that_are_rounded_may_too(function):
    expected = normal(1, (6, 1, 64))
    cache = cw.array(expected, device="cpu")
    function(cache)
    expected[:4] = reference.round_fp8(expected[:4], 0)
    expected[1:5] = expected[:4].astype(np.float16)
    np.testing.assert_array_equal(cache.numpy(), expected)


def layers(x, weight, up, residual, post, comb):
    return llm.rms_norm(x, weight, 1e-2), llm.swiglu(x, up, 1.5), llm.mix_streams(x, residual, post, comb)


def test_layers(device):
    shapes = (3, 40), (40,), (3, 40), (3, 2, 40), (3, 2), (3, 2, 2)
    inputs = [2 * normal(seed, shape, np.float16) for seed, shape in enumerate(shapes)]
    x, weight, up, residual, post, comb = (each.astype(np.float64) for each in inputs)
    normalised, gated, mixed = cw.jit(layers)(*(placed(each, device) for each in inputs))
    assert {normalised.dtype, gated.dtype, mixed.dtype} == {np.dtype(np.float16)}
    assert_close(normalised, x / np.sqrt((x * x).mean(1, keepdims=True) + 1e-2) * weight)
    assert_close(gated, np.minimum(x, 1.5) / (1 + np.exp(-np.minimum(x, 1.5))) * up.clip(-1.5, 1.5))
    assert_close(mixed, np.einsum("tj,te->tje", post, x) + np.einsum("tij,tie->tje", comb, residual))


def test_a_tiny_clamp_is_none():
    gate, up = 20 * normal(0, (2, 9))
    assert_close(llm.swiglu(gate, up, 1e-6), gate / (1 + np.exp(-gate.astype(np.float64))) * up)


def test_unpack_undoes_pack():
    arrays = np.arange(3, dtype=np.int8), X[0, :, ::2].T, normal(1, 0), normal(2, 5, cw.bfloat16)
    layouts = [(each.shape, each.dtype) for each in arrays]
    packed = llm.pack(*(cw.array(each, device="cpu") for each in arrays))
    for found, expected in zip(llm.unpack(packed, *layouts), arrays, strict=True):
        np.testing.assert_array_equal(found.numpy(), expected, strict=True)


def test_an_exchange_between_virtual_devices():
    """The simulator runs a side stream only when something waits for it, so a missing wait would show."""
    with simulate_rocm("gfx942", memory=1 << 26) as rocm:
        first, second = rocm.devices[0].split([1 << 22, 1 << 22])
        sent, inbox = placed(X, first), placed(np.zeros_like(X), second)
        exchange = llm.Exchange(first, second)
        exchange.wait(exchange.start((inbox, sent + sent)))
        np.testing.assert_array_equal(llm.add_across(inbox, sent).numpy(), 2 * X + X)


CACHE, LINK = np.zeros((2, 4, 4, 21), np.float32), llm.Exchange("cpu", "cpu")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: llm.rope(X), "21 dimensions do not make whole pairs"),
        (lambda: llm.rope(X, dimensions=22), "within a head of 21"),
        (lambda: llm.rope(X, dimensions=4, frequencies=[1.0]), "one number for each pair"),
        (lambda: llm.rope(X, pairing="neox"), "pairing must be"),
        (lambda: llm.rope(X, 1.5, dimensions=4), "position must be an integer"),
        (lambda: llm.rope(X, dimensions=4, out=CACHE), "but out has"),
        (lambda: llm.Yarn(0, 4096), "scale must be positive"),
        (lambda: llm.store_cache(CACHE, X, 2), "pass the end of a cache of 4"),
        (lambda: llm.store_cache(CACHE, X[..., :20], 0), "do not fit a cache"),
        (lambda: llm.store_cache((CACHE, CACHE), X, 0), "2 caches for 1"),
        (lambda: llm.store_cache_fp8(CACHE, X, 0, rotary_dimensions=22), "cannot have 22 rotary"),
        (lambda: llm.rms_norm(X, X[0, 0, :, 0]), "does not fit x"),
        (lambda: llm.swiglu(TOKENS, TOKENS), "gate must be an array of floats"),
        (lambda: llm.mix_streams(X, X, X, X), "the shapes must end in"),
        (lambda: llm.swiglu(X, X, None), "clamp must be a number"),
        (lambda: llm.top1(X, 1.5), "offset must be an integer"),
        (lambda: llm.top1(X[..., :0]), "nothing along its last axis"),
        (lambda: llm.add_across(X, CACHE), "do not match"),
        (lambda: llm.unpack(np.zeros(7, np.uint8), (2, np.int32)), "take 8 uint8"),
        (lambda: LINK.start((CACHE, X)), "does not fit a destination"),
        (lambda: LINK.start((X, cw.array(X, device="sim:gfx942"))), "cannot reach an array on sim:gfx942"),
        (lambda: LINK.wait(1), "not one of the 0 tickets"),
        (lambda: cw.jit(LINK.start)((X, X)), "cannot be part of a jitted function"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(cw.Error, match=message):
        call()
