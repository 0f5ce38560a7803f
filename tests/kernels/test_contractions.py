"""Pairwise contractions: each plan, on operands that no transpose could make into matrices."""

import os

import numpy as np
import pytest
from support.products import assert_product, poison_results, random_array

import crosswave as cw

# With more rounds, every schedule meets every pattern and type.
ROUNDS = range(int(os.environ.get("CROSSWAVE_TEST_ROUNDS", 1)))
TYPES = [cw.float16, np.float32, np.float64, np.complex64, np.complex128]

TILED = {
    "operand and result run along different rows": ("adb,cd->cba", {"a": 48, "b": 36, "c": 24, "d": 44}),
    "operands run along different depths": ("dac,bcd->ba", {"a": 40, "b": 140, "c": 12, "d": 24}),
    "a short depth": ("aged,cbfg->fedcba", {"a": 24, "b": 5, "c": 7, "d": 8, "e": 2, "f": 7, "g": 12}),
    "odd lengths": ("zfbea,ezcfd->dczba", {"a": 13, "b": 11, "c": 7, "d": 9, "e": 7, "f": 9, "z": 7}),
    "a split depth": ("dca,cbd->ba", {"a": 40, "b": 24, "c": 67, "d": 40}),
    "a result in short pieces": (
        "bged,cafg->fedcba",
        {"a": 12, "b": 12, "c": 7, "d": 8, "e": 2, "f": 7, "g": 12},
    ),
}
DIRECT = {
    "dot": ("ij,ji->", {"i": 301, "j": 333}),
    "matrix by vector": ("zij,zj->iz", {"i": 70, "j": 1032, "z": 3}),
    "vector by matrix": ("jkb,bj->k", {"k": 300, "j": 37, "b": 9}),
    "few columns": ("aibj,jki->abk", {"a": 50, "b": 60, "i": 7, "j": 8, "k": 2}),
    "batch fastest": ("ijb,jkb->ikb", {"i": 3, "j": 4, "k": 5, "b": 100}),
}


def operands(spec, sizes, dtype):
    inputs = spec.partition("->")[0].split(",")
    return [random_array([sizes[label] for label in each], dtype, seed) for seed, each in enumerate(inputs)]


def check(device, spec, sizes, dtype, einsum=cw.einsum):
    hosts = operands(spec, sizes, dtype)
    wide = [each.astype(np.result_type(each, np.float64)) for each in hosts]
    expected = np.einsum(spec, *wide, optimize=True)
    poison_results(device, 2 * expected.size if expected.dtype.kind == "c" else expected.size)
    result = einsum(spec, *(cw.array(each, device=device) for each in hosts))
    scale = np.einsum(spec, *map(abs, wide), optimize=True)
    assert_product(result.numpy(), expected, scale, np.result_type(dtype, np.float32))


def notes(device, spec, sizes, dtype):
    arrays = [cw.array(each, device=device) for each in operands(spec, sizes, dtype)]
    return [each.note for each in cw.jit(lambda a, b: cw.einsum(spec, a, b)).plan(*arrays).launches]


def rotation(patterns):
    """Each pattern once in a round, with another type and schedule each time."""
    cases = []
    for turn in ROUNDS:
        for place, name in enumerate(patterns):
            dtype = TYPES[(place + turn) % len(TYPES)]
            cases.append(
                pytest.param(*patterns[name], dtype, place + turn // len(TYPES), id=f"{name}-{turn}")
            )
    return cases


@pytest.mark.parametrize(("spec", "sizes", "dtype", "number"), rotation(TILED))
@pytest.mark.alternating
def test_tiled(device, forced, spec, sizes, dtype, number):
    function = forced(lambda a, b: cw.einsum(spec, a, b), number)
    check(device, spec, sizes, dtype, lambda _, a, b: function(a, b))


@pytest.mark.parametrize(("spec", "sizes", "dtype", "number"), rotation(DIRECT))
@pytest.mark.alternating
def test_direct(device, spec, sizes, dtype, number):
    check(device, spec, sizes, dtype)


@pytest.mark.parametrize("name", TILED)
def test_operands_are_read_where_they_lie(name):
    first, *rest = notes("sim:gfx942", *TILED[name], cw.float16)
    assert first.startswith("mfma loop")
    assert len(rest) == ("parts" in first) == (name == "a split depth")


@pytest.mark.parametrize("name", DIRECT)
def test_what_has_no_reuse_takes_no_tiles(name):
    assert all(note.startswith("direct loop") for note in notes("sim:gfx942", *DIRECT[name], np.float32))


def test_operand_and_result_both_move_in_long_pieces_though_they_cross():
    device = cw.device("sim:gfx942")
    spec, sizes = "adb,cd->cba", {"a": 256, "b": 256, "c": 32, "d": 32}
    arrays = [cw.array(each, device=device) for each in operands(spec, sizes, np.float32)]
    with device.count() as launches:
        cw.einsum(spec, *arrays)
    (launch,) = launches
    assert launch.global_bytes_read + launch.global_bytes_written >= 32 * launch.global_transactions


@pytest.mark.parametrize(
    ("semiring", "best", "dtype"), [("max-plus", np.max, "f4"), ("min-plus", np.min, "i4")]
)
@pytest.mark.parametrize("sizes", [(70, 2101, 20), (5, 4099, 1)])
@pytest.mark.alternating
def test_padding_never_wins_a_tropical_sum(device, semiring, best, dtype, sizes):
    rows, depth, columns = sizes
    generator = np.random.default_rng(0)
    sign = -1 if semiring == "max-plus" else 1
    a, b = (
        sign * generator.integers(1, 1000, shape).astype(dtype) for shape in ((rows, depth), (depth, columns))
    )
    arrays = cw.array(a, device=device), cw.array(b, device=device)
    result = cw.einsum("ij,jk->ki", *arrays, semiring=semiring)
    np.testing.assert_array_equal(result.numpy(), best(a[:, :, None] + b, axis=1).T, strict=True)


def test_a_split_depth_is_finished_once(device):
    a, b = random_array((24, 4104), cw.float16, 1), random_array((4104, 40), cw.float16, 2)
    before = random_array((24, 40), np.float32, 3)
    out = cw.array(before, device=device)
    cw.matmul(cw.array(a, device=device), cw.array(b, device=device), out=out, alpha=0.5, beta=2)
    a, b = a.astype(np.float64), b.astype(np.float64)
    assert_product(out.numpy(), 0.5 * a @ b + 2 * before, abs(a) @ abs(b), np.float32)


def test_steps_of_a_network_share_their_kernels():
    generator = np.random.default_rng(4)
    labels = list("abcdefghijkl")
    programs = set()
    for _ in range(20):
        summed = "".join(generator.permutation(labels)[:2])
        kept = "".join(label for label in labels if label not in summed)
        spec = f"{''.join(labels)},{summed}xy->xy{kept}"
        arrays = [cw.zeros((2,) * rank, np.complex128, device="sim:gfx942") for rank in (12, 4)]
        plan = cw.jit(lambda a, b, spec=spec: cw.einsum(spec, a, b)).plan(*arrays)
        programs.update(launch.program for launch in plan.launches)
    assert len(programs) <= 3
