"""Linear layers on quantised weights.

One token's product reads the weights once, so its peer is the time in which a large copy moves as many bytes.
Its speed-up is therefore its share of the copy's bandwidth. Many tokens' peer is PyTorch on dequantised weights.

Products follow one another as in a decode step, so on Hopper one starts to fetch while the last is ending. The
copy is long enough for its own start and end not to count.
"""

import functools
import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

import crosswave as cw
from crosswave import llm, runtime
from crosswave.cli import timing
from crosswave.cli.bench.jobs import Bench, Contest, Job, optional_module
from crosswave.cli.bench.suites._blocks import random_blocks, reference_values

Shape = tuple[int, int]

_COLD_BYTES = 1 << 30
"""The weights rotate through copies that add up to this, which is four times the largest cache of any GPU."""
_COLD_CPU_BYTES = 256 << 20
_CALLS = 24
_DISTINCT_ROWS = 64
_ALLOWED_ERROR = 1e-5


@dataclass(frozen=True)
class _Timed:
    """A call that times itself."""

    batch: timing.Batch
    factor: float
    work: timing.Call
    """A graph does not keep its arrays alive, and this does."""

    def __call__(self, number: int, stream: Any) -> float:
        return self.factor * self.batch()


def _cold_bytes(bench: Bench) -> int:
    return min(_COLD_CPU_BYTES if bench.on_cpu else _COLD_BYTES, bench.device.capabilities.memory_bytes // 8)


def _batch(call: timing.Call, count: int, bench: Bench) -> timing.Batch:
    call(0, None)
    return bench.batch(call, count)


@cw.kernel
def _copy(destination: Any, source: Any) -> None:
    start = 4 * cw.global_id(0)
    cw.store_vector(destination, start, cw.load_vector(source, start, 4))


def _large_copy(bench: Bench, size: int) -> timing.Call:
    """Gives the seconds in which it reads and writes `size` bytes in all.

    It is a kernel, since in a graph the driver's own copy reaches only two thirds of that bandwidth.
    """
    source = bench.random((_cold_bytes(bench) // 4,), np.float32)
    destination = cw.empty_like(source)

    def call(number: int, stream: Any) -> None:
        _copy(destination, source, ndrange=len(source) // 4, stream=stream)

    batch = _batch(call, 4, bench)
    return _Timed(batch, size / (2 * source.nbytes), call)


def _weights(
    bench: Bench, format: str, shape: Shape, copies: int
) -> tuple[list[llm.QuantizedArray], np.ndarray]:
    """A few random rows are repeated, as the host would take longer to draw them all than the timing does."""
    rows = random_blocks(format, (_DISTINCT_ROWS, shape[1]), np.random.default_rng(0))
    stack = cw.empty((copies, shape[0] // _DISTINCT_ROWS, *rows.shape), rows.dtype, bench.device)
    stack[...] = cw.array(rows, device=bench.device)
    weights = llm.QuantizedArray(stack.reshape(copies, shape[0], -1), format)
    return [weights[each] for each in range(copies)], reference_values(rows, format)


def _error(result: cw.Array, x: cw.Array, rows: np.ndarray) -> float:
    expected = x[-4:].numpy().astype(np.float64) @ rows.T
    got = result[-4:].numpy().astype(np.float64).reshape(len(expected), -1, _DISTINCT_ROWS)
    return float(np.sqrt(np.mean((got - expected[:, None]) ** 2) / np.mean(expected**2)))


def _ours(bench: Bench, x: cw.Array, copies: list[llm.QuantizedArray]) -> timing.Call:
    def call(number: int, stream: Any) -> cw.Array:
        with runtime.as_stream(bench.device, stream):
            return linear(x, copies[number % len(copies)])

    linear = cw.jit(llm.linear)
    return call


def _few_tokens(bench: Bench, format: str, shape: Shape, tokens: int) -> Contest:
    (one,), _ = _weights(bench, format, shape, 1)
    copies, rows = _weights(bench, format, shape, max(_cold_bytes(bench) // one.nbytes, 2))
    x = bench.random((tokens, shape[1]), np.float32)
    call = _ours(bench, x, copies)
    return Contest(
        _Timed(_batch(call, len(copies) * math.ceil(_CALLS / len(copies)), bench), 1, call),
        {"copy": _large_copy(bench, one.nbytes)},
        _error(call(0, None), x, rows),
        _ALLOWED_ERROR,
        bytes_moved=one.nbytes,
        clock="own",
    )


def _many_tokens(bench: Bench, format: str, shape: Shape, tokens: int, dtype: Any) -> Contest:
    copies, rows = _weights(bench, format, shape, 1)
    x = bench.random((tokens, shape[1]), dtype)
    call, peers = _ours(bench, x, copies), {}
    if bench.torch:
        left, right = map(bench.torch.from_dlpack, (x, llm.dequantize(copies[0], dtype)))
        peers["torch, dequantised"] = lambda number, stream: left @ right.T
    allowed = _ALLOWED_ERROR if dtype == cw.float32 else 1e-2
    return Contest(
        call, peers, _error(call(0, None), x, rows), allowed, flops=2 * tokens * shape[0] * shape[1]
    )


def jobs(bench: Bench) -> Iterator[Job]:
    if optional_module("gguf") is None:
        print("quantised: left out, since it needs `pip install 'crosswave[llm]'`", file=sys.stderr)
        return
    usual = 14336, 4096
    few = [
        (format, shape, 1) for format in ("Q8_0", "Q4_K") for shape in (usual, (4096, 14336), (28672, 8192))
    ]
    few += [(format, usual, 1) for format in ("Q4_0", "Q6_K", "Q2_K", "IQ2_XXS", "F16")]
    few += [("Q4_K", usual, tokens) for tokens in (2, 4, 16)]
    if bench.on_cpu:
        few += [("Q8_0", shape, 1) for shape in ((1536, 576), (576, 1536), (49152, 576))]
    for format, shape, tokens in few:
        name = f"{format} {shape[0]}x{shape[1]}, {tokens} token{'s' * (tokens > 1)}"
        yield Job(name, functools.partial(_few_tokens, bench, format, shape, tokens), group="share of a copy")
    shape, tokens = ((1536, 1536), 128) if bench.on_cpu else (usual, 512)
    for format in ("Q8_0", "Q4_K"):
        for dtype in (cw.float32,) if bench.on_cpu else (cw.float32, cw.bfloat16):
            name = f"{format} {shape[0]}x{shape[1]}, {tokens} {np.dtype(dtype).name} tokens"
            yield Job(
                name,
                functools.partial(_many_tokens, bench, format, shape, tokens, dtype),
                group="many tokens",
            )
