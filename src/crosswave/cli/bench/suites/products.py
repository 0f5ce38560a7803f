"""Matrix products and the demo's layer, beside PyTorch."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import crosswave as cw
from crosswave import dtypes
from crosswave.cli import workloads
from crosswave.cli.bench.jobs import Bench, Contest, Job
from crosswave.dtypes import BFLOAT16, COMPLEX64, FLOAT16, FLOAT32, FLOAT64, DType

Peers = dict[str, Callable[..., Any]]
Sizes = tuple[int, int, int]
"""Rows, columns and depth."""

# Six squares, and then tokens by the projections of Llama 2 7B, Llama 3 8B and 70B, and Qwen2 7B.
_SHAPES = (
    *((size, size, size) for size in (2048, 3072, 4096, 5120, 6144, 8192)),
    (2048, 11008, 4096),
    (4096, 6144, 4096),
    (4096, 14336, 4096),
    (2048, 4096, 14336),
    (4096, 10240, 8192),
    (8192, 3584, 3584),
)
# T is an operand that is stored transposed.
_LAYOUTS = ("NN", "NT", "TN", "TT")
_WIDE_SHAPES = ((2048, 2048, 2048), (3000, 3000, 3000), (4096, 4096, 4096), (2048, 6144, 4096))
_INPUT_SETS = 3
_CHECKED_LINES = 48


def jobs(bench: Bench) -> Iterator[Job]:
    layer = Job("two-layout layer", partial(_layer_contest, bench), "two-layout layer")
    if bench.on_cpu:
        for dtype in (FLOAT32, BFLOAT16):
            yield matmul_job(bench, (1024, 1024, 1024), dtype)
        yield layer
        return
    for dtype in (BFLOAT16, FLOAT16):
        for sizes in _SHAPES:
            yield from (matmul_job(bench, sizes, dtype, layout) for layout in _LAYOUTS)
    for dtype in (FLOAT32, FLOAT64, COMPLEX64):
        for sizes, layout in zip(_WIDE_SHAPES, _LAYOUTS, strict=True):
            yield matmul_job(bench, sizes, dtype, layout)
    for dtype in [each for each in dtypes.FLOAT8S if bench.device.supports(f"{each}_matrix")][:1]:
        # The peer takes no other layout.
        yield from (matmul_job(bench, sizes, dtype, "NT") for sizes in _SHAPES)
    for sizes in ((4095, 4095, 4095), (16, 4096, 4096), (256, 4096, 4096), (1024, 1024, 1024)):
        yield matmul_job(bench, sizes, FLOAT16, group="odd, thin and small matmul")
    yield layer


@cw.jit
def _matmul(a: Any, b: Any) -> Any:
    return cw.matmul(a, b)


@cw.jit
def _scaled_matmul(a: Any, b: Any, a_scale: Any, b_scale: Any) -> Any:
    return (cw.matmul(a, b) * (a_scale * b_scale)).astype(cw.bfloat16)


def _scaled_peers(torch: Any) -> Peers:
    return {"torch._scaled_mm": partial(torch._scaled_mm, out_dtype=torch.bfloat16)}


def matmul_job(bench: Bench, sizes: Sizes, dtype: DType, layout: str = "NN", group: str = "") -> Job:
    rows, columns, depth = sizes
    is_scaled = dtypes.is_float8(dtype)

    def operands() -> list[cw.Array]:
        shapes = zip(((rows, depth), (depth, columns)), layout, strict=True)
        found = [
            bench.random(shape, dtype) if way == "N" else bench.random(shape[::-1], dtype).T
            for shape, way in shapes
        ]
        return found + [bench.random((), FLOAT32) for _ in range(2 * is_scaled)]

    def prepare() -> Contest:
        inputs = [operands() for _ in range(_INPUT_SETS)]
        return bench.jitted(
            _scaled_matmul if is_scaled else _matmul,
            inputs,
            lambda results: _matmul_error(results[0], *inputs[0]),
            _scaled_peers if is_scaled else lambda torch: {"torch.matmul": torch.matmul},
            flops=(8 if dtype.kind == "c" else 2) * rows * columns * depth,
            downloads=False,
        )

    name = f"matmul {rows}x{columns}x{depth} {layout} {dtype}"
    return Job(name, prepare, group or f"{dtype} matmul")


def _matmul_error(result: cw.Array, a: cw.Array, b: cw.Array, *scales: cw.Array) -> float:
    """On a grid of rows and columns that ends at the last of each, since NumPy would take long over all."""
    rows, columns = (slice(None, None, -(size // _CHECKED_LINES | 1)) for size in result.shape)
    wide = np.complex128 if result.dtype.kind == "c" else np.float64
    left, right, *factors = (each.numpy().astype(wide) for each in (a[rows], b[:, columns], *scales))
    return workloads.relative_error(result[rows, columns].numpy(), left @ right * math.prod(factors))


def _layer_contest(bench: Bench) -> Contest:
    def peers(torch: Any) -> Peers:
        def layer(x: Any, w: Any, bias: Any) -> tuple[Any, Any]:
            y = torch.conv2d(x.permute(0, 3, 1, 2), w.permute(3, 2, 0, 1))
            y = (y.permute(0, 2, 3, 1) + bias).half()
            return y.contiguous(), y.permute(0, 3, 1, 2).contiguous()

        if bench.on_cpu:  # There, torch.compile needs a C++ compiler.
            return {"eager": layer}
        found = {"eager": layer, "torch.compile": torch.compile(layer)}
        if not bench.quick:
            found["torch.compile, max-autotune"] = torch.compile(layer, mode="max-autotune-no-cudagraphs")
        return found

    generator = np.random.default_rng(0)
    image, filters = workloads.IMAGE, workloads.FILTERS
    pixels = image[0] * (image[1] - filters[0] + 1) * (image[2] - filters[1] + 1)
    inputs = [workloads.layer_inputs(generator) for _ in range(_INPUT_SETS)]
    return bench.jitted(
        workloads.layer,
        inputs,
        lambda results: workloads.layer_error(results, workloads.layer_reference(*inputs[0])),
        peers,
        flops=2 * pixels * math.prod(filters),
    )
