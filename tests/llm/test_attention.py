"""Attention's kernels, against the definition."""

import shutil
import subprocess

import numpy as np
import pytest
from support import attention as reference
from support.attention import assert_close, check_attention, normal, placed
from support.modules import round_trip

import crosswave as cw
from crosswave import llm
from crosswave.tensor.compiling import plan_for_target

GPUS = [device.name for device in cw.devices() if device != "cpu"]


def arrays(batch, queries, heads, keys, key_heads, size, dtype, value_size=None):
    cache = batch, keys, key_heads
    shapes = (batch, queries, heads, size), (*cache, size), (*cache, value_size or size)
    return [normal(seed, shape, dtype) for seed, shape in enumerate(shapes)]


def each(*numbers):
    return np.array(numbers, np.int32)


def test_prefill(device):
    """Masks and sizes are run-time values, so these share a kernel. What no query may see is NaN."""
    q, k, v = arrays(2, 100, 2, 200, 1, 128, cw.bfloat16)
    sinks, position = normal(3, 2), each(0, 85)
    for cache in (k, v):
        cache[0, 100:], cache[1, 185:] = np.nan, np.nan
    for causal, window, length in ((True, 0, 200), (True, 70, 150), (False, 33, 100)):
        options = {"causal": causal, "window": window, "length": length}
        check_attention(device, q, k, v, position=position, sinks=sinks, **options)


def test_decode_with_split_keys(device):
    q, k, v = arrays(2, 1, 3, 2100, 1, 64, np.float16)
    k[0, 3:], v[0, 3:] = np.nan, np.nan
    options = {"sinks": normal(3, 3) + 5, "scale": 0.4}
    check_attention(device, q, k, v, position=each(2, 1100), **options)
    check_attention(device, q, k, v, position=each(-1, 2099), **options)


@pytest.mark.parametrize("device_name", ["sim:gfx942", "sim:gfx1201", *GPUS])
def test_teams_merge_many_splits(device_name):
    """Neither the splits nor the columns fill the last team or group."""
    q, k, v = arrays(2, 1, 2, 4900, 1, 21, np.float32)
    plan = cw.jit(llm.attention).plan(*(placed(array, device_name) for array in (q, k, v)))
    assert "76 splits" in str(plan)
    check_attention(device_name, q, k, v, position=each(70, 4899), sinks=normal(3, 2))


@pytest.mark.parametrize("device_name", ["sim:gfx950", "sim:gfx1100", *GPUS])
def test_a_ring_with_compressed_keys_and_uneven_heads(device_name):
    q, k, v = arrays(2, 21, 3, 50, 1, 200, np.float16, value_size=136)
    extra = llm.ExtraKeys(*arrays(2, 1, 1, 45, 1, 200, np.float16, value_size=136)[1:], 3, each(45, 38))
    check_attention(device_name, q, k, v, position=each(4, 117), ring=True, window=30, extra=extra)


@pytest.mark.parametrize("device_name", ["cpu", "sim:gfx942"])
def test_any_size_and_strides(device_name):
    q, k, v = arrays(2, 3, 4, 9, 2, 21, np.float32)
    backwards = placed(k[..., ::-1].copy(), device_name)[..., ::-1]
    columns_first = placed(v.swapaxes(1, 3).astype(np.float16), device_name).swapaxes(1, 3)
    result = llm.attention(placed(q, device_name), backwards, columns_first, out_dtype=np.float16)
    assert result.dtype == np.float16
    assert_close(result, reference.attention(q, k, v.astype(np.float16)))


def test_nothing_to_attend_to():
    q, k, v = arrays(1, 2, 2, 0, 1, 16, np.float32)
    assert not llm.attention(q, k, v).numpy().any()
    assert llm.attention(q[:, :0], k, v).shape == (1, 0, 2, 16)


def decode_step(qkv, keys, values, position):
    turned = llm.rope(qkv[:, :, :3], position, pairing="halves")
    llm.store_cache((keys, values), (turned[:, :, 2:], qkv[:, :, 3:]), position, ring=True)
    result = llm.attention(turned[:, :, :2], keys, values, position=position, ring=True)
    position += 1
    return result


@pytest.mark.parametrize("way", ["replayed", "exported"])
@pytest.mark.parametrize("device_name", ["cpu", "sim:gfx942", *GPUS])
def test_a_decode_step_keeps_its_position_on_the_device(device_name, way):
    tokens, capacity, device = normal(0, (1, 7, 4, 16)), 4, cw.device(device_name)
    turned = reference.rope(tokens[:, :, :3], np.arange(7), 16, pairing="halves")
    expected = reference.attention(turned[:, :, :2], turned[:, :, 2:], tokens[:, :, 3:], window=capacity)
    caches = (placed(np.full((1, capacity, 1, 16), np.nan, np.float32), device) for _ in range(2))
    qkv, *_, position = state = placed(tokens[:, :1], device), *caches, placed(each(0), device)
    step = cw.jit(decode_step) if way == "replayed" else round_trip(decode_step, *state, device=device)
    result = step(*state)
    assert_close(result, expected[:, :1])
    if way == "replayed":
        with device.capture() as graph:
            result = step(*state)
    for token in range(1, 7):
        qkv[...] = tokens[:, token : token + 1]
        if way == "replayed":
            graph.replay()
        else:
            result = step(*state)
        assert_close(result, expected[:, token : token + 1])
    assert position.item() == 7


def test_a_numpy_position_is_an_argument_of_the_plan():
    q, k, v = arrays(1, 1, 2, 9, 1, 16, np.float32)
    step = cw.jit(lambda q, k, v, position: llm.attention(q, k, v, position=position))
    for position in (2, 7):
        assert_close(step(q, k, v, np.int32(position)), reference.attention(q, k, v, position=position))
    assert len(step.plan(q, k, v, np.int32(0)).steps) == 1


@pytest.mark.parametrize("chip", ["gfx942", "gfx950", "gfx1100", "gfx1201"])
def test_matrix_cores_with_no_spills_or_bank_conflicts(chip):
    """This is the kernel of `test_prefill`."""
    device = cw.device(f"sim:{chip}")
    inputs = [placed(x, device) for x in (*arrays(1, 64, 2, 64, 1, 128, cw.bfloat16), each(0), normal(0, 2))]
    attend = cw.jit(lambda q, k, v, at, sinks: llm.attention(q, k, v, position=at, length=64, sinks=sinks))
    with device.count() as launches:
        attend(*inputs)
    assert launches[0].matrix_flops > 0
    assert launches[0].lds_bank_conflicts == 0
    assert attend.plan(*inputs).plan.launches[0].program.resources.private_bytes == 0


@pytest.mark.skipif(not shutil.which("ptxas"), reason="ptxas is not installed")
@pytest.mark.parametrize(("queries", "instruction"), [(256, "wgmma"), (1, "mma.sync")])
def test_hopper_kernels_assemble_with_no_spills_or_serialising(queries, instruction, tmp_path):
    plan = plan_for_target(cw.jit(llm.attention), "sm_90", *arrays(1, queries, 4, 256, 1, 128, cw.bfloat16))
    program = plan.plan.launches[0].program
    assert all(name.startswith(instruction) for name in program.matrix_instructions)
    (tmp_path / "kernel.ptx").write_bytes(program.binary)
    command = ["ptxas", "-v", "-arch=sm_90a", "kernel.ptx"]
    report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stderr
    assert " 0 bytes spill stores" in report
    assert "serialized" not in report


Q, K = np.zeros((2, 3, 4, 8), np.float32), np.zeros((2, 5, 2, 8), np.float32)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((Q.astype(np.float64), K), {}, "q must be an array of float32, float16 or bfloat16, not float64"),
        ((Q[0], K), {}, "must all be"),
        ((Q, K[:1]), {}, "the batch has 2 sequences, but k has 1"),
        ((Q[:, :, :3], K), {}, "the 3 heads of q cannot be divided among the 2 heads of k"),
        ((Q, K[..., :4]), {}, "have 8 and 4"),
        ((Q, K, K[:, :4]), {}, "may differ only in their last axis"),
        ((np.zeros((1, 1, 520), np.float32),) * 2, {}, "at most 512"),
        ((Q, K), {"position": 3}, "3 tokens from position 3 pass the end of a cache of 5"),
        ((Q, K), {"position": each(0, 1, 2)}, "one number for each of 2 sequences"),
        ((Q, K), {"position": np.zeros(2)}, "position must be an array of integers"),
        ((Q, K), {"length": 6}, "length is 6, but can be at most 5"),
        ((Q, K), {"sequences": 2}, "sequences is 2, but can be at most 1"),
        ((Q, K), {"window": -1}, "window must not be negative"),
        ((Q, K), {"scale": 0}, "scale must be positive"),
        ((Q, K), {"sinks": np.zeros(2)}, "one number for each of 4 heads"),
        ((Q, K), {"extra": K}, "must be an llm.ExtraKeys"),
        ((Q, K), {"extra": llm.ExtraKeys(K[:, :, :1])}, "only in number"),
        ((Q, K), {"extra": llm.ExtraKeys(K, selected=each(0))}, "a list for each query"),
    ],
)
def test_bad_arguments(arguments, options, message):
    with pytest.raises(cw.Error, match=message):
        llm.attention(*arguments, **options)


def test_a_gradient_is_refused_by_name():
    with pytest.raises(cw.UnsupportedError, match="Attention has no gradient rule"):
        cw.grad(lambda q: llm.attention(q, K).sum())(cw.array(Q, device="cpu"))


# Only a real GPU runs the kernel with persistent groups, and this would take the simulator long.
if GPUS:

    @pytest.mark.parametrize("gpu", GPUS)
    @pytest.mark.parametrize(
        ("size", "value_size", "dtype"),
        [(64, 64, np.float16), (96, 96, cw.bfloat16), (192, 128, np.float16), (256, 256, cw.bfloat16)],
    )
    def test_more_tiles_than_multiprocessors(gpu, size, value_size, dtype):
        check_attention(gpu, *arrays(3, 270, 16, 281, 2, size, dtype, value_size))

    @pytest.mark.parametrize("gpu", GPUS)
    def test_a_wider_result_from_a_chosen_cache(gpu):
        q, k, v = arrays(2, 200, 4, 600, 2, 128, np.float16)
        check_attention(gpu, q, k, v, causal=False, sequences=each(1, 1), out_dtype=np.float32)

    @pytest.mark.parametrize("gpu", GPUS)
    @pytest.mark.parametrize(("queries", "size"), [(1, 128), (1, 512), (70, 64), (70, 128), (70, 512)])
    def test_few_queries(gpu, queries, size):
        check_attention(gpu, *arrays(2, queries, 8, 700, 2, size, cw.bfloat16))
