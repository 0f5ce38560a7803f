"""The kernels of examples/kernels on a GPU. On NVIDIA's, the same kernels in CUDA C run through CuPy."""

import runpy
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

import crosswave as cw
from crosswave import runtime
from crosswave.cli import workloads
from crosswave.cli.bench.jobs import Bench, Contest, Job, optional_module
from crosswave.cli.timing import Call
from crosswave.runtime.transfer import real_buffer

_ALLOWED_ERROR = 1e-4
_CHECKED_ROWS = 32
_SIDE = 8192


@dataclass(frozen=True)
class _Case:
    kernel: Any
    arguments: tuple[Any, ...]
    """The first is the output."""
    geometry: dict[str, Any]
    expected: np.ndarray
    """The output's last rows."""
    grid: tuple[int, ...]
    block: tuple[int, ...]
    sizes: tuple[int, ...]
    """What CUDA C takes after the arrays and floats."""
    accumulates: bool = False
    flops: int = 0

    @property
    def arrays(self) -> list[cw.Array]:
        return [each for each in self.arguments if isinstance(each, cw.Array)]


@cache
def _example(name: str) -> dict[str, Any]:
    """A wheel has a copy of the examples inside the package."""
    package = Path(cw.__file__).parent
    folder = package / "_examples"
    return runpy.run_path(
        str((folder if folder.is_dir() else package.parents[1] / "examples/kernels") / name)
    )


def _last_rows(array: cw.Array, count: int = _CHECKED_ROWS) -> np.ndarray:
    return array[-count:].numpy().astype(np.float64)


def _output(bench: Bench, *shape: int, dtype: Any = np.float32) -> cw.Array:
    return cw.empty(shape, dtype, device=bench.device)


def _copy(bench: Bench, side: int) -> _Case:
    count = side * side
    source = bench.random([count], np.float32)
    arguments, geometry = (_output(bench, count), source), {"ndrange": count // 4}
    expected = _last_rows(source, side)
    return _Case(
        _example("copy_array.py")["copy"], arguments, geometry, expected, (count // 1024,), (256,), (count,)
    )


def _transpose(bench: Bench, side: int) -> _Case:
    source, tiles = bench.random((side, side), np.float32), (side // 32,) * 2
    arguments, geometry = (_output(bench, side, side), source), {"groups": tiles, "group": (8, 32)}
    kernel = _example("transpose.py")["transpose"]
    return _Case(kernel, arguments, geometry, _last_rows(source.T), tiles, (32, 8), (side, side))


def _stencil(bench: Bench, side: int) -> _Case:
    before = bench.random((side, side), np.float32)
    plate = _last_rows(before, _CHECKED_ROWS + 1)
    expected = np.full_like(plate, np.nan)  # The edges are never written.
    neighbours = plate[:-2, 1:-1] + plate[2:, 1:-1] + plate[1:-1, :-2] + plate[1:-1, 2:]
    expected[1:-1, 1:-1] = 0.2 * plate[1:-1, 1:-1] + 0.2 * neighbours
    arguments, geometry = (_output(bench, side, side), before, 0.2), {"ndrange": (side - 2, side - 2)}
    kernel = _example("stencil.py")["diffuse"]
    return _Case(kernel, arguments, geometry, expected[1:], (side // 256, side - 2), (256,), (side, side))


def _histogram(bench: Bench, side: int) -> _Case:
    samples = np.frombuffer(np.random.default_rng(0).bytes(side * side), np.uint8)
    expected = sum(np.bincount(row, minlength=256) for row in samples.reshape(side, side))
    arguments = _output(bench, 256, dtype=np.int32), cw.array(samples, device=bench.device)
    return _striding(bench, _example("histogram.py")["histogram"], arguments, expected)


def _reduction(bench: Bench, side: int) -> _Case:
    example, x = _example("reduction.py"), bench.random([side * side], np.float32)
    expected = sum(
        np.square(row, dtype=np.float64).sum(keepdims=True) for row in x.numpy().reshape(side, side)
    )
    return _striding(bench, example["sum_of"], (_output(bench, 1), x, example["square"]), expected)


def _striding(bench: Bench, kernel: Any, arguments: tuple[Any, ...], expected: Any) -> _Case:
    groups = 8 * bench.device.multiprocessors
    geometry = {"groups": groups, "group": 256}
    return _Case(
        kernel, arguments, geometry, expected, (groups,), (256,), arguments[1].shape, accumulates=True
    )


def _scan(bench: Bench, side: int) -> _Case:
    x = bench.random((side, side), np.float32)
    arguments, geometry = (_output(bench, side, side), x), {"groups": side, "group": 256}
    expected = np.cumsum(_last_rows(x), axis=1)
    return _Case(_example("scan.py")["running_sums"], arguments, geometry, expected, (side,), (256,), (side,))


def _n_body(bench: Bench, side: int) -> _Case:
    example, count = _example("n_body.py"), 8 * side
    bodies = np.random.default_rng(0).random((count, 4), np.float32)
    offsets = bodies[None, :, :3].astype(np.float64) - bodies[-_CHECKED_ROWS:, None, :3]
    strengths = bodies[:, 3] / (np.sum(offsets**2, axis=2) + example["SOFTENING"]) ** 1.5
    expected = np.einsum("ij,ijk->ik", strengths, offsets)
    arguments = _output(bench, count, 3), cw.array(bodies, device=bench.device)
    geometry, grid = {"groups": count // 128, "group": 128}, (count // 128,)
    return _Case(
        example["accelerations"], arguments, geometry, expected, grid, (128,), (count,), flops=20 * count**2
    )


def _matmul(bench: Bench, side: int, *, tiled: bool) -> _Case:
    side = max(side // 4, 256)
    a, b = (bench.random((side, side), np.float16) for _ in range(2))
    tiles = (side // 64,) * 2
    geometry = {"groups": tiles, "group": (1, 256)} if tiled else {"ndrange": (side, side)}
    return _Case(
        _example("matmul.py")["tiled_matmul" if tiled else "naive_matmul"],
        (_output(bench, side, side), a, b),
        geometry,
        _last_rows(a) @ _last_rows(b, side),
        tiles if tiled else (side // 256, side),
        (256,),
        (side,) * 3,
        flops=2 * side**3,
    )


CASES: dict[str, Callable[[Bench, int], _Case]] = {
    "copy": _copy,
    "transpose": _transpose,
    "stencil": _stencil,
    "histogram": _histogram,
    "reduction": _reduction,
    "scan": _scan,
    "n-body": _n_body,
    "naive matmul": partial(_matmul, tiled=False),
    "tiled matmul": partial(_matmul, tiled=True),
}


def jobs(bench: Bench) -> Iterator[Job]:
    if not bench.on_cpu:
        for name in CASES:
            yield Job(name, partial(contest, bench, name, _SIDE))


def contest(bench: Bench, name: str, side: int) -> Contest:
    case = CASES[name](bench, side)

    def ours(number: int, stream: Any) -> None:
        case.kernel(*case.arguments, **case.geometry, stream=stream)

    cupy = optional_module("cupy") if bench.device.target.backend == "nvptx" else None
    peers = {"CUDA C": _in_cuda_c(cupy, case)} if cupy else {}
    error = float(np.max([_error(case, call) for call in (ours, *peers.values())]))
    moved = 0 if case.flops else sum(each.size * each.dtype.itemsize for each in case.arrays)
    return Contest(ours, peers, error, _ALLOWED_ERROR, case.flops, moved)


def _error(case: _Case, call: Call) -> float:
    out = case.arguments[0]
    out[...] = 0 if case.accumulates else np.nan
    call(0, None)
    actual, written = _last_rows(out, len(case.expected)), ~np.isnan(case.expected)
    return workloads.relative_error(actual[written], case.expected[written])


@cache
def _module(cupy: Any) -> Any:
    return cupy.RawModule(code=Path(__file__).with_suffix(".cu").read_text())


def _in_cuda_c(cupy: Any, case: _Case) -> Call:
    kernel = _module(cupy).get_function(case.kernel.__name__)
    pointers = [np.uint64(real_buffer(runtime.as_view(each)).address) for each in case.arrays]
    floats = [np.float32(each) for each in case.arguments if isinstance(each, float)]
    arguments = (*pointers, *floats, *map(np.int32, case.sizes))

    def call(number: int, stream: Any) -> None:
        handle = runtime.as_stream(case.arrays[0].device, stream).handle
        with cupy.cuda.ExternalStream(handle) if handle else cupy.cuda.Stream.null:
            kernel(case.grid, case.block, arguments)

    return call
