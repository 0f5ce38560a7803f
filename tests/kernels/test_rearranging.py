"""Operands that pass through a workspace, outputs that are transposed on their way, and 8-bit floats."""

import numpy as np
import pytest
from support.products import assert_product, poison_results, random_array

import crosswave as cw
from crosswave.cli.bench.suites.contractions import CONTRACTIONS
from crosswave.kernels.gemm import products
from crosswave.kernels.gemm.indices import LEFT, RIGHT
from crosswave.kernels.gemm.rearranging import Route
from crosswave.runtime import PlanBuilder
from crosswave.tensor.compiling import plan_for_target


def shapes(spec, sizes):
    return [tuple(sizes[label] for label in each) for each in spec.replace("->", ",").split(",")]


@pytest.mark.parametrize(
    ("route", "spec", "sizes"),
    [
        (Route((LEFT,), 3), "zdfae,zcebf->zdcba", {"a": 24, "b": 12, "c": 7, "d": 8, "e": 8, "f": 9, "z": 2}),
        (
            Route((LEFT, RIGHT)),
            "bged,cafg->fedcba",
            {"a": 24, "b": 10, "c": 5, "d": 8, "e": 2, "f": 3, "g": 20},
        ),
    ],
    ids=["in panels, the last one short", "both whole, into short pieces"],
)
@pytest.mark.alternating
def test_a_route_through_the_workspace(device, monkeypatch, route, spec, sizes):
    monkeypatch.setattr(products._Job, "choose_route", lambda *_: route)
    a, b, before = (random_array(shape, cw.float16, seed) for seed, shape in enumerate(shapes(spec, sizes)))
    update = cw.jit(lambda a, b, out: cw.einsum(spec, a[::-1], b, out=out, beta=2))
    arrays = [cw.array(each, device=device) for each in (a[::-1], b, before)]
    poison_results(device, a.size)
    update(*arrays)
    a, b, before = (each.astype(np.float64) for each in (a, b, before))
    expected, scale = (np.einsum(spec, *pair, optimize=True) for pair in ((a, b), (abs(a), abs(b))))
    assert_product(arrays[2].numpy(), expected + 2 * before, scale + 2 * abs(before), np.float32)


@pytest.mark.parametrize("spec", ["dfae,cebf->dcba", "aged,cbfg->fedcba"])
def test_the_workspace_is_small(spec):
    layouts = shapes(spec, dict(zip("abcdefg", CONTRACTIONS[spec], strict=False)))
    operands = [cw.Array(PlanBuilder().empty(shape, np.dtype(cw.float16))) for shape in layouts[:2]]
    plan = plan_for_target(cw.jit(lambda a, b: cw.einsum(spec, a, b)), "sm_90", *operands)
    assert 0 < sum(plan.temporaries) <= sum(2 * np.prod(shape) for shape in layouts) / 16


def test_the_workspace_keeps_to_a_memory_limit():
    """The operands are not in the peak, so a sixteenth of them may be far more than it allows."""
    spec, limit = "dfae,cebf->dcba", 2**20
    layouts = shapes(spec, dict(zip("abcdef", CONTRACTIONS[spec], strict=True)))
    arrays = [cw.Array(PlanBuilder().empty(shape, np.dtype(cw.float16))) for shape in layouts]

    def temporary_bytes(**options):
        function = cw.jit(lambda a, b, out: cw.einsum(spec, a, b, out=out, **options))
        return sum(plan_for_target(function, "sm_90", *arrays).temporaries)

    assert temporary_bytes(memory_limit=f"{limit}B") <= limit < temporary_bytes()


FLOAT8_CASES = [
    (cw.float8_e4m3fn, cw.float8_e4m3fn, (136, 400, 200), True),
    (cw.float8_e5m2, cw.float8_e4m3fn, (70, 300, 40), False),
    (cw.float8_e4m3fnuz, cw.float8_e4m3fnuz, (136, 400, 200), False),
    (cw.float8_e5m2, cw.float8_e5m2fnuz, (1, 300, 40), True),
]


@pytest.mark.parametrize(("left", "right", "sizes", "is_transposed"), FLOAT8_CASES)
def test_products_of_8_bit_floats(device, left, right, sizes, is_transposed):
    """Every format holds these integers, and even Hopper's short sums are exact for them."""
    rows, depth, columns = sizes
    generator = np.random.default_rng(0)
    a, b = generator.integers(-7, 8, (rows, depth)), generator.integers(-7, 8, (depth, columns))
    stored = cw.array(np.ascontiguousarray(b.T if is_transposed else b).astype(right), device=device)
    poison_results(device, rows * columns)
    result = cw.array(a.astype(left), device=device) @ (stored.T if is_transposed else stored)
    np.testing.assert_array_equal(result.numpy(), (a @ b).astype(np.float32), strict=True)


def test_a_long_sum_of_8_bit_floats_keeps_the_documented_precision(device):
    """Positive terms make a large sum, from which an instruction that kept only 14 bits would drop them."""
    a, b = (abs(random_array((48, 8192), np.float32, seed)).astype(cw.float8_e4m3fn) for seed in (1, 2))
    result = cw.array(a, device=device) @ cw.array(b, device=device).T
    expected = a.astype(np.float64) @ b.astype(np.float64).T
    assert (abs(result.numpy() - expected) <= 2**-10 * expected).all()


def test_hopper_multiplies_8_bit_floats_where_they_lie():
    a = cw.Array(PlanBuilder().empty((2048, 512), np.dtype(cw.float8_e4m3fn)))
    (launch,) = plan_for_target(cw.jit(lambda a: a @ a.T), "sm_90", a).launches
    (instruction,) = launch.program.matrix_instructions
    assert instruction.startswith("wgmma") and instruction.endswith("e4m3.e4m3")
