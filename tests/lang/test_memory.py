"""Launch geometry, arrays in each kind of memory, and vectors."""

import re

import numpy as np
import pytest
from support.kernels import DTYPES, assemble, assert_equal, poison, run
from support.vendor_headers import run_compiler

import crosswave as cw


@cw.kernel
def saxpy(y, x, a):
    i = cw.global_id(0)
    y[i] += a * x[i]


@cw.kernel
def group_sums(out, x, size: cw.constexpr):
    part = cw.shared(size, cw.float32)
    i, me = cw.global_id(0), cw.local_id(0)
    part[me] = x[i] if i < x.shape[0] else 0.0
    cw.barrier()
    step = size // 2
    while step > 0:
        if me < step:
            part[me] += part[me + step]
        cw.barrier()
        step //= 2
    if me == 0:
        out[cw.group_id(0)] = part[0]


def numbers(shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).integers(-50, 50, shape).astype(dtype)


@pytest.mark.parametrize("count", [0, 1, 1000])
def test_exactly_the_ndrange_runs(device, count):
    y, x = numbers((2, 1030))
    expected = np.where(np.arange(1030) < count, y + 2 * x, y)
    assert_equal(run(device, saxpy, y, x, 2.0, ndrange=count), expected)


def test_short_and_long_rows_on_the_cpu_share_their_code():
    @cw.kernel
    def sizes(out):
        out[cw.global_id(0), cw.global_id(1)] = cw.group_size(0) * cw.group_size(1)

    short, long = np.zeros((5, 3), np.int16), np.zeros((2, 1001), np.int16)
    for out in (short, long):
        sizes(out, ndrange=out.shape)
        assert (out == 256).all()
    assert sizes.compile(short, ndrange=short.shape, target="cpu") is sizes.compile(long, target="cpu")


def test_a_tree_sum_in_shared_memory(device):
    x = numbers(1000)
    out = run(device, group_sums, poison(4, np.float32), x, 256, groups=4, group=256)
    assert_equal(out, np.add.reduceat(x, range(0, 1000, 256)))


def test_nvidia_assembles_both(tmp_path):
    assert "fma.rn.f32" in assemble(tmp_path, saxpy, numbers(4), numbers(4), 2.0)
    assert "bar" in assemble(tmp_path, group_sums, numbers(4), numbers(4), 256, groups=4, group=256)


@cw.kernel
def identify(out):
    index = tuple(cw.global_id(axis) for axis in range(out.ndim - 2))
    for axis in cw.unroll(range(len(index))):
        for place, query in enumerate((cw.local_id, cw.group_id, cw.group_size, cw.num_groups, cw.ndrange)):
            out[(*index, axis, place)] += query(axis)


@pytest.mark.parametrize(
    "geometry",
    [
        {"ndrange": (300,)},
        {"ndrange": (37, 5)},
        {"ndrange": (3, 300)},
        {"ndrange": (2, 3, 1, 9)},
        {"ndrange": (11, 7, 9), "group": (3, 2, 5)},
        {"ndrange": (5, 4), "group": (1, 1)},
        {"groups": (2, 3), "group": (7, 11)},
    ],
    ids=str,
)
def test_every_item_runs_once_and_knows_its_place(device, geometry):
    shape = geometry.get("ndrange") or tuple(np.multiply(geometry["groups"], geometry["group"]))
    out = run(device, identify, np.zeros((*shape, len(shape), 5), np.int32), **geometry)
    group = np.array(geometry.get("group") or out.reshape(-1, len(shape), 5)[0, :, 2])
    index = np.moveaxis(np.indices(shape), 0, -1)
    for place, expected in enumerate(
        (index % group, index // group, group, -(-np.array(shape) // group), shape)
    ):
        assert_equal(out[..., place], np.broadcast_to(expected, index.shape), place)


def test_items_beyond_a_ragged_edge_do_not_count_at_barriers(device):
    def flip_tiles(out, x):
        tile = cw.shared((6, 20), x.dtype)
        row, column = cw.local_id(0), cw.local_id(1)
        rows, columns = (min(tile.shape[k], x.shape[k] - cw.group_id(k) * tile.shape[k]) for k in range(2))
        value = x[cw.global_id(0), cw.global_id(1)]
        for _ in range(3):
            tile[row, column] = value
            cw.barrier()
            value = tile[rows - 1 - row, columns - 1 - column] + 1
            cw.barrier()
        out[cw.global_id(0), cw.global_id(1)] = value

    x = numbers((14, 47), np.int16)
    expected = np.empty_like(x)
    for row in range(0, 14, 6):
        for column in range(0, 47, 20):
            tile = np.s_[row : row + 6, column : column + 20]
            expected[tile] = x[tile][::-1, ::-1] + 3
    assert_equal(
        run(device, flip_tiles, poison(x.shape, x.dtype), x, ndrange=x.shape, group=(6, 20)), expected
    )


def test_private_arrays_take_run_time_indices_and_can_be_swapped(device):
    def sort_rows(out, x):
        i = cw.global_id(0)
        mine, spare = cw.private(7, x.dtype), cw.private(7, x.dtype)
        for end in range(7):
            place = end
            while place > 0 and mine[place - 1] > x[i, end]:
                mine[place] = mine[place - 1]
                place -= 1
            mine[place] = x[i, end]
        for _ in range(i % 3):
            for place in range(7):
                spare[place] = mine[place - 1]
            mine, spare = spare, mine
        for place in range(7):
            out[i, place] = mine[place]

    x = numbers((100, 7), np.int16)
    expected = [np.roll(np.sort(row), i % 3) for i, row in enumerate(x)]
    assert_equal(run(device, sort_rows, poison(x.shape), x, ndrange=100), expected)


@cw.kernel
def copy(out, x):
    i, j = cw.global_id(0), cw.global_id(1)
    out[i, j] = x[i - len(x), j]


@pytest.mark.parametrize(
    "view", [lambda x: x.T, lambda x: x[::-1, ::-2], lambda x: x[1::3, 5:], lambda x: x[3:4, ::-1].T]
)
def test_any_strides(device, view):
    x, expected = numbers((20, 33)), poison((20, 33), np.float32)
    out = cw.array(expected, device=device)
    copy(view(out), view(cw.array(x, device=device)), ndrange=view(x).shape)
    view(expected)[:] = view(x)
    assert_equal(out.numpy(), expected)


def test_zero_strides():
    x, out = np.broadcast_to(numbers(5), (4, 5)), poison((4, 5), np.float32)
    copy(out, x, ndrange=x.shape)
    assert_equal(out, x)


def test_an_axis_longer_than_32_bits_can_count():
    def far(out, x):
        out[0], out[1], out[2] = len(x), x[2**32 + 1, -1], len(x[2**31 :: 2])

    out = poison(3)
    cw.kernel(far)(out, np.broadcast_to(np.arange(3), (2**33, 3)), ndrange=1)
    assert out.tolist() == [2**33, 2, 3 * 2**30]


def test_arguments_may_alias(device):
    def twice(a, b):
        a[0] = 1
        b[0] += 1
        a[1] = a[0]

    x = cw.zeros(2, cw.int32, device=device)
    assert run(device, twice, x, x, ndrange=1).tolist() == [2, 2]


def test_a_view_reads_shared_memory_as_another_type(device):
    def split(out, x):
        words = cw.shared(4, cw.uint32)
        words[cw.local_id(0)] = x[cw.local_id(0)]
        cw.barrier()
        out[cw.local_id(0)] = words[1:].view(cw.uint8, (3, 4))[2, cw.local_id(0)]

    assert run(device, split, poison(4), np.arange(4) + 0x04030200, ndrange=4, group=4).tolist() == [
        3,
        2,
        3,
        4,
    ]


def move_vectors(outs, xs, width: cw.constexpr):
    i = cw.global_id(0)
    for out, x in zip(outs, xs, strict=True):
        elements = cw.load_vector(x, width * i, width, where=i % 3 != 0)
        cw.store_vector(out, width * i, elements[::-1], where=i % 5 != 0)


@pytest.mark.parametrize("width, view", [(8, np.s_[:]), (4, np.s_[1:]), (3, np.s_[::-2])])
def test_vectors_move_every_type_wherever_it_lies(device, width, view):
    hosts = [numbers(600, np.int8).astype(dtype) for dtype in DTYPES]
    xs = tuple(cw.array(host, device=device)[view] for host in hosts)
    outs = tuple(cw.array(poison(600, dtype), device=device)[view] for dtype in DTYPES)
    i = np.arange(70)[:, None]
    for result, host in zip(run(device, move_vectors, outs, xs, width, ndrange=70), hosts, strict=True):
        expected = poison(result.shape, host.dtype)
        moved = np.where(i % 3, host[view][: 70 * width].reshape(70, width)[:, ::-1], host.dtype.type(0))
        expected[: 70 * width] = np.where(i % 5, moved, expected[0]).ravel()
        assert_equal(result, expected, host.dtype)


def test_vector_arithmetic_is_elementwise(device):
    def compute(out, x):
        i = cw.global_id(0)
        v = cw.load_vector(x, (i, 0), 4)
        total, positive = cw.vector(0, 0, 0, 0).astype(cw.int8), v > 0
        for step in range(i % 3):
            total += v * step + 1
            positive = ~positive
        quotient, remainder = divmod(v, 7)
        result = np.where(positive, max(total, quotient), cw.fma(remainder, v, 0.5))
        cw.store_vector(out, (i, 0), cw.vector(result, sum(v), min(v)))

    x = numbers((50, 4), np.int32)
    steps = np.arange(50)[:, None] % 3
    total = steps + (steps == 2) * x
    result = np.where((x > 0) ^ (steps == 1), np.maximum(total, x // 7), x % 7 * x + 0.5)
    expected = np.column_stack([result, x.sum(1), x.min(1)])
    assert_equal(run(device, compute, poison((50, 6), float), x, ndrange=50), expected)


def through_shared(out, x, start):
    row, column = cw.global_id(0), cw.global_id(1)
    tile = cw.shared((256, 8), x.dtype)
    cw.store_vector(tile, (cw.lane_id(), 0), cw.load_vector(x, (row, 8 * column), 8))
    cw.barrier()
    cw.store_vector(out, (row, start), cw.load_vector(tile, (cw.lane_id() ^ 1, 0), 8), aligned=True)


def test_an_aligned_vector_is_one_instruction_on_amd():
    x = cw.zeros((4, 64), cw.float16, device="cpu")
    assembly = cw.kernel(through_shared).compile(x, x, 0, target="gfx942").assembly
    accesses = re.findall(r"^\s*((?:global|buffer|ds)_\w+)", assembly, re.MULTILINE)
    assert accesses == ["global_load_dwordx4", "ds_write_b128", "ds_read_b128", "global_store_dwordx4"]


def test_an_aligned_vector_is_one_instruction_on_nvidia(tmp_path):
    x = cw.zeros((4, 64), cw.float16, device="cpu")
    accesses = re.findall(r"\b(?:ld|st)\.(?:global|shared)\S*", assemble(tmp_path, through_shared, x, x, 0))
    assert len(accesses) == 4 and all(access.endswith((".v4.b32", ".v2.b64")) for access in accesses)


@cw.kernel
def tiled_matmul(c, a, b):
    unit = cw.matrix_unit(a.dtype)
    for row in range(cw.group_id(0) * unit.m, c.shape[0], cw.num_groups(0) * unit.m):
        for column in range(cw.wave_id() * unit.n, c.shape[1], 2 * unit.n):
            total = unit.load_c(c, row, column) if row else unit.zeros()
            for depth in range(0, a.shape[1], unit.k):
                total = unit.multiply(unit.load_a(a, row, depth), unit.load_b(b, depth, column), total)
            unit.store(c, row, column, total if row else total + unit.load_c(c, row, column))


MATRIX_TYPES = [cw.float16, cw.bfloat16, cw.float32, cw.float64, cw.int8]


@pytest.mark.parametrize("dtype", MATRIX_TYPES)
def test_a_users_matmul_on_ragged_sizes(device, dtype):
    a, b, c = numbers((37, 45), dtype, 1), numbers((71, 45), dtype, 2), numbers((37, 71), np.float64, 3)
    transposed = cw.array(b, device=device).T
    out = run(device, tiled_matmul, c, a, transposed, groups=2, group=2 * device.target.wave_size)
    assert_equal(out, c + a.astype(float) @ b.astype(float).T)


@pytest.mark.parametrize("format", ["e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz"])
def test_a_users_matmul_of_8_bit_floats(device, format):
    dtype = getattr(cw, f"float8_{format}")
    if device.target.matrix_instruction(np.dtype(dtype)) is None and format != "e4m3fn":
        dtype = cw.float8_e4m3fn  # One format serves to check the multiply-adds that stand in.
    generator = np.random.default_rng(0)
    a, b, c = (generator.integers(-7, 8, shape) for shape in ((21, 150), (150, 19), (21, 19)))
    arrays = c.astype(np.float64), a.astype(dtype), b.astype(dtype)
    assert_equal(
        run(device, tiled_matmul, *arrays, groups=2, group=2 * device.target.wave_size), c + 1.0 * a @ b
    )


def test_hopper_takes_a_users_8_bit_fragments(tmp_path):
    a = np.zeros((8, 8), cw.float8_e5m2)
    built = tiled_matmul.compile(np.zeros((8, 8), np.float32), a, a, target="sm_90", groups=1, group=64)
    (tmp_path / "kernel.ptx").write_bytes(built.binary)
    run_compiler("ptxas", "-arch=sm_90a", tmp_path / "kernel.ptx", "-o", tmp_path / "kernel.cubin")
    assert b"e5m2.e5m2" in built.binary


def test_a_users_matmul_of_complex_numbers(device):
    shapes = (37, 21), (21, 71), (37, 71)
    a, b, c = (numbers(each, np.float64, 1) + 1j * numbers(each, np.float64, 2) for each in shapes)
    assert_equal(run(device, tiled_matmul, c, a, b, groups=2, group=2 * device.target.wave_size), c + a @ b)


@pytest.mark.parametrize("dtype", MATRIX_TYPES[:4])
def test_a_users_matmul_gets_the_matrix_cores(tmp_path, dtype):
    a, c = numbers((8, 8), dtype), numbers((8, 8))
    assert "v_mfma" in tiled_matmul.compile(c, a, a, target="gfx942", groups=1, group=128).assembly
    ptx = assemble(tmp_path, tiled_matmul, c, a, a, groups=1, group=64)
    assert ("mma.sync" in ptx) == (dtype != cw.float32)


def test_a_prefetch_may_point_anywhere(device):
    @cw.kernel(checked=True)
    def copy(out, x):
        i = cw.global_id(0)
        cw.prefetch(x, i + 10**8)
        out[i] = x[i]

    x = np.arange(40)
    assert_equal(run(device, copy, poison(40), x, ndrange=40), x)
    assert "llvm.prefetch" in copy.compile(x, x, target="cpu").llvm_ir


def test_waves_that_straddle_rows_and_lone_lanes_that_store(device):
    def shift_rows(outs, x, width):
        out, last = outs
        row, column = divmod(cw.global_id(0), width)
        if x[row, column] % 5:
            out[row, column + 1] = x[row, column]
        if x[row, column] == 100:
            last[0] = cw.global_id(0)

    x = np.arange(9 * 40).reshape(9, 40)
    for width in (5, 24, 37):
        expected = poison(x.shape)
        expected[:, 1 : width + 1] = np.where(x % 5, x, expected)[:, :width]
        out, last = run(device, shift_rows, (poison(x.shape), poison(1)), x, width, ndrange=9 * width)
        assert_equal(out, expected)
        assert_equal(last, [2 * width + 20] if width > 20 else poison(1))


def store_low_bits(outs, x):
    i = cw.global_id(0)
    outs[0][i] = cw.bitcast(cw.float16(x[i]), cw.uint16)
    outs[1][i] = cw.bitcast(cw.float32(x[i]), cw.uint32)
    outs[2][i] = cw.bitcast(x[i] * 3, cw.uint64)


def test_a_narrow_store_keeps_the_low_bits_of_a_float(device):
    x = np.random.default_rng(0).random(40, np.float32).astype(float)
    outs = run(device, store_low_bits, tuple(poison(40, f"u{size}") for size in (1, 2, 4)), x, ndrange=40)
    for out, floats in zip(outs, (x.astype(np.float16), x.astype(np.float32), x * 3), strict=True):
        assert_equal(out, floats.view(out.dtype)[::2])


def test_nvidia_never_stores_from_a_wider_register(tmp_path):
    outs = tuple(poison(4, f"u{size}") for size in (1, 2, 4))
    ptx = assemble(tmp_path, store_low_bits, outs, np.ones(4))
    assert re.findall(r"st\.global.*, (%[a-z]+)", ptx) == ["%low"] * 3
