"""The built-ins of `cw.amd`."""

import numpy as np
import pytest

import crosswave as cw


@cw.kernel
def rows_by_shift(out, x, count):
    lane = cw.local_id(0)
    for row in range(out.shape[0]):
        pair = cw.amd.load_buffer(x[2:], 2 * lane, 2, lane < 20, shift=40 * row, enabled=row < count)
        cw.amd.wait_for("global_load")
        cw.store_vector(out, (row, 2 * lane), cw.amd.packed_fma(pair, 3.0, cw.vector(0.0, 1.0)))


@pytest.mark.parametrize("chip", ["gfx90a", "gfx1100", "gfx1201"])
def test_a_buffer_load_is_masked_by_the_lane_and_by_the_wave(chip):
    x = np.arange(122, dtype=np.float32)
    out = cw.full((5, 64), np.nan, cw.float32, device=f"sim:{chip}")
    rows_by_shift(out, cw.array(x, device=out.device), 3, groups=1, group=32)
    loaded = np.zeros((5, 64), np.float32)
    loaded[:3, :40] = x[2:].reshape(3, 40)
    np.testing.assert_array_equal(out.numpy(), 3 * loaded + np.arange(64) % 2)


@cw.kernel
def transpose_through_shared(out, x):
    lane, chunk = cw.local_id(0), 16 // x.dtype.itemsize
    tile = cw.shared(64 * chunk, x.dtype)
    cw.amd.copy_to_shared(tile, 0, x, chunk * lane, lane != 1)
    cw.amd.wait_for("global_load")
    cw.barrier(shared_only=True)
    cw.store_vector(out, (lane, 0), cw.amd.load_transposed(tile, lane * (chunk // 2)))


@pytest.mark.parametrize("dtype", [np.int8, np.float16])
def test_a_copy_to_lds_and_a_transposing_load(dtype):
    chunk = 16 // np.dtype(dtype).itemsize
    x = np.random.default_rng(0).integers(1, 100, 64 * chunk).astype(dtype)
    out = cw.full((64, chunk // 2), -1, dtype, device="sim:gfx950")
    transpose_through_shared(out, cw.array(x, device=out.device), groups=1, group=64)
    x[chunk : 2 * chunk] = 0
    matrices = x[: 32 * chunk].reshape(4, chunk // 2, 16)
    np.testing.assert_array_equal(out.numpy(), matrices.swapaxes(1, 2).reshape(64, -1))


@cw.kernel
def attempt(x, mistake: cw.constexpr):
    mistake(x, cw.shared(1024, cw.float32))


@pytest.mark.parametrize(
    ("target", "mistake", "message"),
    [
        ("sm_90", lambda x, tile: cw.amd.load_buffer(x, 0, 1), "has no AMD buffer loads"),
        ("gfx942", lambda x, tile: cw.amd.copy_to_shared(tile, 0, x, 0), "has no direct-to-LDS"),
        ("gfx942", lambda x, tile: cw.amd.load_transposed(tile, 0), "has no transposing"),
        ("gfx950", lambda x, tile: cw.amd.load_buffer(x[::2], 0, 1), "contiguous 1-D"),
        ("gfx950", lambda x, tile: cw.amd.load_buffer(tile, 0, 1), "in global memory"),
        ("gfx950", lambda x, tile: cw.amd.load_buffer(x, 0, 3), "16 bytes, not 6"),
        ("gfx950", lambda x, tile: cw.amd.copy_to_shared(tile, 0, x, 0), "float16 into float32"),
        ("gfx950", lambda x, tile: cw.amd.copy_to_shared(x, 0, x, 0), "in shared memory"),
        ("gfx950", lambda x, tile: cw.amd.load_transposed(tile, 0), "8 or 16 bits"),
        ("gfx950", lambda x, tile: cw.amd.wait_for("store"), "not a kind of load"),
        ("gfx950", lambda x, tile: cw.amd.wait_for("shared_load", -1), "cannot be negative"),
        ("gfx950", lambda x, tile: cw.amd.packed_fma(cw.vector(1.0, 2.0, 3.0), 1, 2), "vectors of two"),
    ],
)
def test_a_mistake(target, mistake, message):
    with pytest.raises(cw.CompileError, match=message):
        attempt.compile(np.zeros(64, np.float16), mistake, target=target)


@cw.kernel
def narrow_a_kept_product(out, x):
    kept = cw.private(1, cw.float32)
    kept[0] = x[0] + x[1]
    kept[0] *= x[0]
    out[0] = kept[0]


@pytest.mark.parametrize("chip", ["gfx942", "gfx1100"])
def test_a_product_that_has_been_kept_still_has_the_sign_of_its_zero(chip):
    x = cw.array(np.float32([0, -1]), device=f"sim:{chip}")
    out = cw.ones(1, cw.float16, device=x.device)
    narrow_a_kept_product(out, x, ndrange=1)
    assert out.numpy().view(np.uint16)[0] == 0x8000
