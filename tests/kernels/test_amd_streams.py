"""The edges of how AMD's main loop addresses its operands."""

import numpy as np
import pytest
from support.products import assert_product, random_array

import crosswave as cw


def check(result, a, b):
    a, b = a.astype(np.float64), b.astype(np.float64)
    assert_product(result, a @ b, abs(a) @ abs(b), np.float32)


@pytest.mark.parametrize("chip", ["gfx950", "gfx1201"])
def test_whole_vectors_of_a_depth_that_runs_backwards(chip):
    a, b = random_array((200, 40), cw.float16, seed=1), random_array((200, 48), cw.float16, seed=2)
    left, right = (cw.array(each, device=f"sim:{chip}")[::-1] for each in (a, b))
    check((left.T @ right).numpy(), a.T, b)


@pytest.mark.parametrize(("chip", "depth"), [("gfx942", 131), ("gfx942", 2307), ("gfx1100", 131)])
def test_unaligned_lines_neither_take_from_their_neighbours_nor_write_to_them(chip, depth):
    """The longer depth is split, and each array ends where its matrix does."""

    def surrounded(matrix):
        rows, columns = matrix.shape
        padded = np.full((rows + 1, columns + 3), np.nan, matrix.dtype)
        padded[1:, 3:] = matrix
        return cw.array(padded, device=f"sim:{chip}")

    a, b = random_array((45, depth), cw.float16, seed=3), random_array((depth, 37), cw.float16, seed=4)
    out = surrounded(np.zeros((45, 37), np.float16))
    cw.matmul(surrounded(a)[1:, 3:], surrounded(b)[1:, 3:], out=out[1:, 3:])
    result = out.numpy()
    check(result[1:, 3:], a, b)
    assert np.isnan(result[0]).all() and np.isnan(result[:, :3]).all()


@pytest.mark.parametrize(
    ("chip", "dtype", "instruction"),
    [
        ("gfx942", cw.float8_e5m2fnuz, "v_mfma_f32_16x16x32_bf8_bf8"),
        ("gfx950", cw.float8_e4m3fn, "v_mfma_f32_16x16x128_f8f6f4"),
        ("gfx950", cw.float8_e5m2, "v_mfma_f32_16x16x128_f8f6f4"),
        ("gfx1201", cw.float8_e4m3fn, "v_wmma_f32_16x16x16_fp8_fp8"),
    ],
)
def test_8_bit_floats_go_to_the_matrix_cores_as_they_are(chip, dtype, instruction):
    device = cw.device(f"sim:{chip}")
    assert device.supports("float8_matrix")
    a, b = (random_array(shape, np.float32, seed=5).astype(dtype) for shape in ((80, 400), (400, 96)))
    left, right = cw.array(a, device=device), cw.array(b, device=device)
    with device.count() as launches:
        result = (left @ right).numpy()
    check(result, a, b)
    [counts] = launches
    assert list(counts.matrix_instructions) == [instruction]
