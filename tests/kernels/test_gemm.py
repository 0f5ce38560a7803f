"""The GEMM engine: every schedule of every main loop, on ragged sizes and each way that operands can lie."""

import itertools
import os

import numpy as np
import pytest
from support.products import assert_product, poison_results, random_array
from support.tensors import assert_same, convolve, on, small_integers
from support.vendor_headers import run_compiler

import crosswave as cw
from crosswave.kernels.gemm import Epilogue, matrices, plan_contraction, wgmma_schedules
from crosswave.runtime import PlanBuilder
from crosswave.targets import find_target

LAYOUTS = list(itertools.product([False, True], repeat=2))

# Only Hopper has more than eight schedules of one kind. Four rounds give each of them every layout.
ROUNDS = range(int(os.environ.get("CROSSWAVE_TEST_ROUNDS", 1)))
EVERY_SCHEDULE = [(number, (number + turn) % 4) for turn in ROUNDS for number in range(8)]
SOME_SCHEDULES = EVERY_SCHEDULE if len(ROUNDS) > 1 else [(0, 1), (2, 2)]


def operand(host, device, transposed):
    """The same values on the device, with either of the last two axes contiguous."""
    if not transposed:
        return cw.array(host, device=device)
    axes = (*range(host.ndim - 2), host.ndim - 1, host.ndim - 2)
    return cw.array(np.ascontiguousarray(host.transpose(axes)), device=device).transpose(axes)


def check_matmul(device, a, b, layouts=(False, False), out_dtype=None, function=cw.matmul):
    left, right = operand(a, device, layouts[0]), operand(b, device, layouts[1])
    wide_a, wide_b = a.astype(np.float64), b.astype(np.float64)
    expected = wide_a @ wide_b
    poison_results(device, expected.size)
    result = function(left, right, out_dtype=out_dtype)
    assert_product(result.numpy(), expected, abs(wide_a) @ abs(wide_b), np.result_type(a, np.float32))


@pytest.mark.parametrize(("number", "layout"), EVERY_SCHEDULE)
def test_each_schedule(device, forced, number, layout):
    dtype = cw.float16 if number % 2 else cw.bfloat16
    a, b = random_array((2, 296, 584), dtype, seed=1), random_array((2, 584, 328), dtype, seed=2)
    check_matmul(device, a, b, LAYOUTS[layout], function=forced(cw.matmul, number))


@pytest.mark.parametrize("hopper", [each for each in cw.devices() if each.supports("clusters")], ids=str)
def test_each_of_hoppers_schedules_over_several_tiles_for_each_group(hopper, forced):
    a, b = random_array((70, 296, 328), cw.float16, seed=1), random_array((70, 328, 328), cw.float16, seed=2)
    for number, _ in enumerate(wgmma_schedules.schedules(a.dtype, hopper.target)):
        check_matmul(hopper, a, b, LAYOUTS[number % 4], function=forced(cw.matmul, number))


@pytest.mark.parametrize("hopper", [each for each in cw.devices() if each.supports("clusters")], ids=str)
@pytest.mark.parametrize(("dtype", "columns"), [(np.float16, 328), (np.float32, 328), (np.int8, 331)])
def test_hopper_loads_an_epilogues_inputs_early(hopper, forced, dtype, columns):
    def fused(a, b, bias, scale, residual):
        return (cw.matmul(a, b.T, out_dtype=cw.float32) + bias) * scale + residual

    a, b = small_integers(0, (70, 296, 72), np.float16), small_integers(1, (columns, 72), np.float16)
    shapes = (70, 1, columns), (296, 1), (70, 296, columns)
    bias, scale, residual = (small_integers(2 + seed, shape, dtype) for seed, shape in enumerate(shapes))
    expected = (a.astype(np.float32) @ b.T.astype(np.float32) + bias) * scale + residual
    arrays = on(hopper, a, b, bias, scale, residual)
    for number in range(0, len(wgmma_schedules.schedules(a.dtype, hopper.target)), 2):
        assert_same(forced(fused, number)(*arrays), expected)


@pytest.mark.parametrize(("number", "layout"), SOME_SCHEDULES)
@pytest.mark.alternating
def test_nothing_aligned(device, forced, number, layout):
    a, b = random_array((271, 201), cw.float16, seed=3), random_array((201, 139), cw.float16, seed=4)
    check_matmul(device, a, b, LAYOUTS[layout], cw.float32, forced(cw.matmul, number))


@pytest.mark.parametrize(("number", "layout"), SOME_SCHEDULES)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.alternating
def test_full_precision(device, forced, number, layout, dtype):
    a, b = random_array((268, 100), dtype, seed=5), random_array((100, 140), dtype, seed=6)
    check_matmul(device, a, b, LAYOUTS[layout], function=forced(cw.matmul, number))


@pytest.mark.parametrize("dtype", [np.float32, np.complex64, np.float64])
def test_each_schedule_on_cuda_sums_in_float64(forced, dtype):
    device = next((each for each in cw.devices() if "fast_float64" in each.target.features), None)
    if device is None:
        pytest.skip("there is no GPU that multiplies float32 on its float64 matrix units")
    for number, layout in EVERY_SCHEDULE:
        depth = 203 + number
        a, b = random_array((268, depth), dtype, seed=31), random_array((depth, 140), dtype, seed=32)
        left, right = operand(a, device, LAYOUTS[layout][0]), operand(b, device, LAYOUTS[layout][1])
        a, b = (each.astype(np.result_type(dtype, np.float64)) for each in (a, b))
        assert_product(forced(cw.matmul, number)(left, right).numpy(), a @ b, abs(a) @ abs(b), np.float64)


@pytest.mark.parametrize("number", sorted({number for number, _ in SOME_SCHEDULES}))
@pytest.mark.alternating
def test_a_padded_strided_dilated_grouped_convolution(device, forced, number):
    x, w = random_array((2, 19, 23, 16), cw.float16, seed=7), random_array((3, 3, 8, 144), cw.float16, seed=8)
    options = {"stride": (1, 2), "padding": ((2, 1), (0, 1)), "dilation": (2, 1), "groups": 2}
    expected = convolve(x, w, **options)
    poison_results(device, expected.size)
    result = forced(cw.conv2d, number)(cw.array(x, device=device), cw.array(w, device=device), **options)
    assert_product(result.numpy(), expected, convolve(abs(x), abs(w), **options), np.float32)


@pytest.mark.parametrize("number", sorted({number for number, _ in SOME_SCHEDULES}))
@pytest.mark.alternating
def test_outputs_of_two_types_and_layouts(device, forced, number):
    def fused(a, b, bias):
        total = cw.matmul(a, b, out_dtype=cw.float32) + bias
        return total.astype(cw.float16), total.T, total.astype(cw.bfloat16).T

    a, b = random_array((296, 72), cw.float16, seed=9), random_array((72, 328), cw.float16, seed=10)
    bias = random_array(328, cw.float32, seed=11)
    expected = a.astype(np.float64) @ b.astype(np.float64) + bias
    scale = abs(a).astype(np.float64) @ abs(b).astype(np.float64) + abs(bias)
    poison_results(device, expected.size)
    results = forced(fused, number)(*(cw.array(each, device=device) for each in (a, b, bias)))
    for result in (results[0].numpy(), results[1].numpy().T, results[2].numpy().T):
        assert_product(result, expected, scale, np.float32)


@pytest.mark.parametrize(
    "sizes", [(1, 1, 1), (1, 37, 1), (1, 64, 72), (65, 1, 3), (5, 3, 1), (8, 8, 8), (3, 0, 5)]
)
@pytest.mark.alternating
def test_the_smallest_sizes(device, sizes):
    rows, depth, columns = sizes
    a, b = (
        random_array((rows, depth), cw.float16, seed=12),
        random_array((depth, columns), cw.float16, seed=13),
    )
    check_matmul(device, a, b)


def test_a_persistent_group_takes_many_tiles(device):
    a, b = (
        random_array((140, 24, 136), cw.float16, seed=14),
        random_array((140, 136, 40), cw.float16, seed=15),
    )
    check_matmul(device, a, b)


@pytest.mark.parametrize("dtype", [np.int8, np.int64])
@pytest.mark.alternating
def test_integers_wrap_as_in_numpy(device, dtype):
    generator = np.random.default_rng(16)
    a, b = (generator.integers(-100, 100, shape).astype(dtype) for shape in ((70, 48), (48, 80)))
    result = cw.matmul(cw.array(a, device=device), cw.array(b, device=device))
    np.testing.assert_array_equal(result.numpy(), a @ b, strict=True)


def test_subnormals_are_kept_wherever_the_hardware_can(device):
    tiny = np.full((8, 8), 2**-20, np.float16)
    result = cw.matmul(cw.array(tiny, device=device), cw.full((8, 8), 1024, cw.float16, device=device))
    assert (result.numpy() == (0 if device.target.name == "gfx90a" else 8 * 1024 * 2**-20)).all()


def test_reversed_and_stepped_operands(device):
    a, b = random_array((90, 80), cw.float16, seed=17), random_array((40, 120), cw.float16, seed=18)
    result = cw.matmul(cw.array(a, device=device)[::-1, ::2], cw.array(b, device=device)[::-1, 1::3])
    a, b = a[::-1, ::2].astype(np.float64), b[::-1, 1::3].astype(np.float64)
    assert_product(result.numpy(), a @ b, abs(a) @ abs(b), np.float32)


def test_nothing_beyond_the_operands_reaches_a_sum(device):
    padded_a, padded_b = np.full((80, 80), np.nan, np.float16), np.full((80, 80), np.nan, np.float16)
    a, b = random_array((40, 24), cw.float16, seed=19), random_array((24, 56), cw.float16, seed=20)
    padded_a[:40, :24], padded_b[:24, :56] = a, b
    result = cw.matmul(
        cw.array(padded_a, device=device)[:40, :24], cw.array(padded_b, device=device)[:24, :56]
    )
    a, b = a.astype(np.float64), b.astype(np.float64)
    assert_product(result.numpy(), a @ b, abs(a) @ abs(b), np.float32)


def test_nothing_beyond_the_output_is_written(device):
    a, b = random_array((40, 24), cw.float16, seed=21), random_array((51, 24), cw.float16, seed=22)
    padded = cw.array(np.full((64, 64), np.nan, np.float16), device=device)
    cw.matmul(cw.array(a, device=device), cw.array(b, device=device).T, out=padded[:40, :51])
    result = padded.numpy()
    a, b = a.astype(np.float64), b.astype(np.float64)
    assert_product(result[:40, :51], a @ b.T, abs(a) @ abs(b.T), np.float32)
    assert np.isnan(result[40:]).all() and np.isnan(result[:, 51:]).all()


def test_a_convolution_whose_windows_are_overlapping_rows(device):
    x, w = (
        random_array((1, 1, 90, 24), cw.float16, seed=23),
        random_array((1, 3, 24, 24), cw.float16, seed=24),
    )
    result = cw.conv2d(cw.array(x, device=device), cw.array(w, device=device))
    assert_product(result.numpy(), convolve(x, w), convolve(abs(x), abs(w)), np.float32)


def test_64_bit_indices(device, monkeypatch):
    monkeypatch.setattr(matrices, "_LONGEST_NARROW_AXIS", 0)
    x, w = random_array((2, 9, 7, 24), cw.float16, seed=25), random_array((3, 2, 24, 24), cw.float16, seed=26)
    padding = (1, 2), (1, 0)
    convolution = cw.jit(lambda x, w: cw.conv2d(x[:, ::-1], w, padding=padding))
    arrays = cw.array(x[:, ::-1], device=device), cw.array(w, device=device)
    assert "uint64" in convolution.plan(*arrays).launches[0].program.parameters
    expected, scale = convolve(x, w, padding=padding), convolve(abs(x), abs(w), padding=padding)
    assert_product(convolution(*arrays).numpy(), expected, scale, np.float32)


def test_an_operand_that_spans_more_than_four_gibibytes():
    a, b = random_array((5, 40), cw.float16, seed=27), random_array((40, 9), cw.float16, seed=28)
    spread = np.empty((5, 2**29 + 8), np.float16)[:, :40]  # Only the pages that are touched take memory.
    spread[:] = a
    a, wide_b = a.astype(np.float64), b.astype(np.float64)
    assert_product(cw.matmul(spread, b).numpy(), a @ wide_b, abs(a) @ abs(wide_b), np.float32)


def unchanged(total):
    return (total,)


def planned_launch(target, dtype, size, layouts=(False, False), depth=None):
    builder, dtype, target, depth = PlanBuilder(), np.dtype(dtype), find_target(target), depth or size
    a = builder.input((size, size, depth), (1, 0, size) if layouts[0] else (depth, 0, 1), dtype)
    b = builder.input((size, size, depth), (0, depth, 1) if layouts[1] else (0, 1, size), dtype)
    epilogue = Epilogue(unchanged, (), (builder.empty((size, size), dtype),))
    (launch,) = plan_contraction(a, b, epilogue, target, target.multiprocessors, builder.empty)
    return launch


def planned(*problem, **options):
    return planned_launch(*problem, **options).program


@pytest.mark.parametrize("chip", ["gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201"])
@pytest.mark.parametrize(("size", "layout"), [(8192, 3), (4095, 1)])
def test_amd_products_do_not_spill(chip, size, layout):
    resources = planned(chip, cw.float16, size, LAYOUTS[layout]).resources
    assert (resources.spills, resources.private_bytes) == (0, 0)


@pytest.mark.parametrize(
    ("target", "dtype", "size"),
    [
        ("sm_90", cw.float16, 4096),
        ("sm_90", cw.float16, 1024),
        ("sm_80", cw.float16, 4096),
        ("sm_90", cw.float64, 4096),
    ],
)
def test_ptxas_neither_spills_nor_serialises_the_loop(target, dtype, size, tmp_path):
    (tmp_path / "kernel.ptx").write_bytes(planned(target, dtype, size).binary)
    architecture = f"-arch={find_target(target).processor}"
    report = run_compiler(
        "ptxas", "-v", architecture, tmp_path / "kernel.ptx", "-o", tmp_path / "kernel.cubin"
    )
    assert " 0 bytes spill stores" in report and "Performance Loss" not in report


@pytest.mark.parametrize(
    ("target", "dtype", "depth", "instruction"),
    [
        ("gfx942", cw.float16, 4, "v_mfma_f32_16x16x16_f16"),
        ("gfx942", cw.bfloat16, 512, "v_mfma_f32_16x16x16_bf16"),
        ("gfx942", cw.float32, 512, "v_mfma_f32_16x16x4_f32"),
        ("gfx942", cw.float64, 512, "v_mfma_f64_16x16x4_f64"),
        ("gfx942", cw.int8, 512, "v_mfma_i32_16x16x32_i8"),
        ("gfx908", cw.bfloat16, 512, "v_mfma_f32_16x16x8bf16"),
        ("gfx90a", cw.bfloat16, 512, "v_mfma_f32_16x16x16bf16_1k"),
        ("gfx950", cw.float16, 512, "v_mfma_f32_16x16x32_f16"),
        ("gfx1100", cw.bfloat16, 512, "v_wmma_f32_16x16x16_bf16"),
        ("gfx1201", cw.int8, 512, "v_wmma_i32_16x16x16_iu8"),
        ("gfx942", cw.complex64, 512, "v_mfma_f32_16x16x4_f32"),
        ("gfx942", cw.complex128, 512, "v_mfma_f64_16x16x4_f64"),
        ("sm_80", cw.float16, 512, "mma.sync"),
        ("sm_80", cw.float64, 512, "mma.sync.aligned.m8n8k4"),
        ("sm_90", cw.float32, 512, "mma.sync.aligned.m16n8k8.row.col.f64"),
        ("sm_90", cw.complex128, 512, "mma.sync.aligned.m16n8k8"),
        ("sm_90", cw.bfloat16, 512, "wgmma"),
        ("sm_90", cw.float16, 511, "mma.sync"),
    ],
)
def test_the_operand_type_chooses_the_instruction(target, dtype, depth, instruction):
    (used,) = planned(target, dtype, 512, depth=depth).matrix_instructions
    assert used.startswith(instruction)


@pytest.mark.parametrize(
    ("target", "dtype"),
    [("gfx906", cw.float16), ("gfx1030", cw.float16), ("gfx1100", cw.float32), ("sm_80", cw.float32)],
)
def test_without_a_matrix_instruction_for_the_type_there_is_still_a_product(target, dtype):
    assert planned(target, dtype, 64).matrix_instructions == ()


@pytest.mark.parametrize("target", ["gfx9-4-generic", "gfx11-generic", "gfx12-generic", "gfx1151"])
def test_relatives_of_the_simulated_chips_keep_their_matrix_cores(target):
    assert planned(target, cw.float16, 16).matrix_instructions


def test_a_new_size_compiles_only_if_it_wants_another_schedule():
    launches = [planned_launch("gfx942", cw.float16, size) for size in range(4096, 12_000, 200)]
    assert len({launch.program for launch in launches}) == len({launch.note for launch in launches})


@pytest.mark.parametrize("target", ["gfx942", "sm_80"])
def test_operands_past_two_gibibytes_compile_with_wide_offsets(target):
    assert "uint64" in planned(target, cw.float16, 40_000).parameters
