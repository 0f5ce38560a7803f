"""Kernels on the CPU, beside the same loops under Numba's `parallel=True`."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import crosswave as cw
from crosswave.cli import workloads
from crosswave.cli.bench.jobs import Bench, Contest, Job, optional_module


@cw.kernel
def _map(out: Any, x: Any, y: Any, function: Any) -> None:
    i = cw.global_id(0)
    out[i] = function(x[i], y[i])


@cw.kernel
def _sweep(out: Any, x: Any, point: Any) -> None:
    index = tuple(cw.global_id(axis) + 1 for axis in range(x.ndim))
    out[index] = point(x, *index)


@cw.kernel
def _guarded_sweep(out: Any, x: Any, point: Any) -> None:
    i, j = cw.global_id(0), cw.global_id(1)
    if 0 < i < x.shape[0] - 1 and 0 < j < x.shape[1] - 1:
        out[i, j] = point(x, i, j)


def _numba_loop(numba: Any, function: Callable[..., Any], rank: int) -> Callable[..., None]:
    inlined, prange = numba.njit(function, inline="always"), numba.prange

    def line(out: Any, x: Any, y: Any) -> None:
        for i in prange(len(out)):
            out[i] = inlined(x[i], y[i])

    def plane(out: Any, x: Any) -> None:
        for i in prange(1, x.shape[0] - 1):
            for j in range(1, x.shape[1] - 1):
                out[i, j] = inlined(x, i, j)

    def volume(out: Any, x: Any) -> None:
        for i in prange(1, x.shape[0] - 1):
            for j in range(1, x.shape[1] - 1):
                for k in range(1, x.shape[2] - 1):
                    out[i, j, k] = inlined(x, i, j, k)

    return numba.njit((line, plane, volume)[rank - 1], parallel=True, error_model="numpy")


# The functions have no float literals, which would make Numba compute in float64.
def _five_points(x: Any, i: Any, j: Any) -> Any:
    return x[i - 1, j] + x[i + 1, j] + x[i, j - 1] + x[i, j + 1] - x[i, j]


def _seven_points(x: Any, i: Any, j: Any, k: Any) -> Any:
    across = x[i - 1, j, k] + x[i + 1, j, k] + x[i, j - 1, k] + x[i, j + 1, k]
    return across + x[i, j, k - 1] + x[i, j, k + 1] - x[i, j, k]


class _Loop(NamedTuple):
    group: str
    function: Callable[..., Any]
    """Of two numbers or, for a stencil, of an array and an index."""
    shape: tuple[int, ...]
    is_guarded: bool = False
    """The kernel covers the edges too, and tests for them. Numba's loop leaves them out."""


_LOOPS = {
    "copy, 2^24": _Loop("streaming", lambda x, y: x, (1 << 24,)),
    "triad, 2^24": _Loop("streaming", lambda x, y: x + x * y, (1 << 24,)),
    "triad, 2^16": _Loop("streaming", lambda x, y: x + x * y, (1 << 16,)),
    "five points, 4096^2": _Loop("stencil", _five_points, (4096,) * 2),
    "five points, 500^2": _Loop("stencil", _five_points, (500,) * 2),
    "five points, guarded, 4096^2": _Loop("stencil", _five_points, (4096,) * 2, is_guarded=True),
    "five points, guarded, 500^2": _Loop("stencil", _five_points, (500,) * 2, is_guarded=True),
    "seven points, 256^3": _Loop("stencil", _seven_points, (256,) * 3),
    "exp, 2^20": _Loop("transcendental", lambda x, y: np.exp(x), (1 << 20,)),
    "sin and log, 2^20": _Loop("transcendental", lambda x, y: np.sin(x) * np.log(abs(y)), (1 << 20,)),
    "tanh and power, 2^20": _Loop(
        "transcendental", lambda x, y: np.tanh(x) + abs(y) ** np.cos(x), (1 << 20,)
    ),
}


def jobs(bench: Bench) -> Iterator[Job]:
    for name, loop in _LOOPS.items() if bench.on_cpu else ():
        for dtype in ("float32", "float64"):
            yield Job(f"{name} {dtype}", partial(contest, bench, loop, dtype), loop.group)


def contest(bench: Bench, loop: _Loop, dtype: str) -> Contest:
    rank = len(loop.shape)
    inputs = [np.from_dlpack(bench.random(loop.shape, dtype)) for _ in range(2 if rank == 1 else 1)]
    out = np.full(loop.shape, np.nan, dtype)
    if rank == 1:
        ours = partial(_map, out, *inputs, loop.function, ndrange=loop.shape)
        checked: Any = slice(None, None, 7)
        expected = loop.function(*(each[checked].astype(np.float64) for each in inputs))
    else:
        kernel, margin = (_guarded_sweep, 0) if loop.is_guarded else (_sweep, 2)
        ours = partial(
            kernel, out, *inputs, loop.function, ndrange=tuple(size - margin for size in loop.shape)
        )
        checked = np.ix_(*(np.arange(size - 2, 0, -7) for size in loop.shape))
        expected = loop.function(inputs[0].astype(np.float64), *checked)
    ours()
    error = workloads.relative_error(out[checked], expected)

    peers = {}
    if numba := optional_module("numba"):
        theirs = _numba_loop(numba, loop.function, rank)
        peers["Numba"] = lambda number, stream: theirs(out, *inputs)
    return Contest(lambda number, stream: ours(), peers, error, workloads.allowed_error(dtype), clock="host")
