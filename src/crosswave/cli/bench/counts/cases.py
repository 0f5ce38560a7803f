"""The work that is counted. Each case has a `length`, a multiple of its depth or its keys."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np

import crosswave as cw
from crosswave import llm
from crosswave.cli import workloads
from crosswave.cli.bench.counts import peers
from crosswave.cli.bench.counts.binaries import Binary
from crosswave.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, DType
from crosswave.targets import Target

Peers = dict[str, Callable[[int], Binary]]
"""By name, what compiles each for a length."""

_LAYOUTS = "NN", "NT", "TN", "TT"


class Case(Hashable, Protocol):
    @property
    def dtype(self) -> DType: ...

    @property
    def lengths(self) -> tuple[int, ...]:
        """With two, the difference between their counts is the main loop's."""

    def inputs(self, length: int) -> Sequence[np.ndarray]: ...

    def flops(self, length: int) -> int:
        """Of the products that the result needs, which leaves out padding."""

    def expected(self, *inputs: np.ndarray) -> Sequence[np.ndarray]:
        """From float64 inputs."""

    def error(self, results: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> float:
        """As a share of what rounding allows."""

    def ours(self, *inputs: Any) -> tuple[Any, ...]: ...

    def peers(self, target: Target) -> Peers: ...


def _random(dtype: DType, *shapes: tuple[int, ...]) -> list[np.ndarray]:
    generator = np.random.default_rng(0)
    return [generator.standard_normal(shape).astype(dtype) for shape in shapes]


@dataclass(frozen=True)
class Matmul:
    dtype: DType
    layout: str
    """For each operand, N if it is C-ordered and T if it is a transpose."""
    rows: int
    columns: int
    depth: int
    lengths = (1, 2)

    def __str__(self) -> str:
        return f"matmul {self.dtype} {self.layout} {self.rows}x{self.columns}x{self.depth}"

    def _oriented(self, a: Any, b: Any) -> list[Any]:
        return [each.T if letter == "T" else each for each, letter in zip((a, b), self.layout, strict=True)]

    def inputs(self, length: int) -> Sequence[np.ndarray]:
        depth = length * self.depth
        operands = _random(self.dtype, (self.rows, depth), (depth, self.columns))
        return list(map(np.ascontiguousarray, self._oriented(*operands)))

    def flops(self, length: int) -> int:
        return 2 * self.rows * self.columns * self.depth * length

    def expected(self, *inputs: np.ndarray) -> Sequence[np.ndarray]:
        return [np.matmul(*self._oriented(*inputs))]

    def error(self, results: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> float:
        return workloads.relative_error(results[0], expected[0]) / workloads.allowed_error(self.dtype)

    def ours(self, *inputs: Any) -> tuple[Any, ...]:
        return (cw.matmul(*self._oriented(*inputs)),)

    def peers(self, target: Target) -> Peers:
        def compile(configuration: peers.Configuration, length: int) -> Binary:
            sizes = self.rows, self.columns, length * self.depth
            return peers.triton_matmul(target, self.dtype, sizes, self.layout, configuration)

        configurations = peers.matmul_configurations(target, self.dtype) if peers.has_triton() else []
        return {str(each): partial(compile, each) for each in configurations if each.tile[0] <= self.rows}


@dataclass(frozen=True)
class Attention:
    """Of one head. The queries are the last of the tokens."""

    dtype: DType
    is_causal: bool
    tokens: int
    size: int
    lengths = (1, 2)

    def __str__(self) -> str:
        return f"attention {self.dtype} {'causal' if self.is_causal else 'full'} {self.tokens}x{self.size}"

    def _seen(self, keys: int) -> np.ndarray:
        return np.tri(self.tokens, keys, keys - self.tokens if self.is_causal else keys, dtype=bool)

    def inputs(self, length: int) -> Sequence[np.ndarray]:
        cache = length * self.tokens, self.size
        return _random(self.dtype, (self.tokens, self.size), cache, cache)

    def flops(self, length: int) -> int:
        return 4 * self.size * int(self._seen(length * self.tokens).sum())

    def expected(self, *inputs: np.ndarray) -> Sequence[np.ndarray]:
        q, k, v = inputs
        weights = np.exp(q @ k.T / np.sqrt(self.size)) * self._seen(len(k))
        return [weights @ v / weights.sum(1, keepdims=True)]

    def error(self, results: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> float:
        """Each row has its own size. The weights are rounded to the operands' type, as well as the result."""
        errors = [workloads.relative_error(*rows) for rows in zip(results[0], expected[0], strict=True)]
        return float(np.max(errors)) / (2 * workloads.allowed_error(self.dtype))

    def ours(self, *inputs: Any) -> tuple[Any, ...]:
        return (llm.attention(*(each[None, :, None] for each in inputs), causal=self.is_causal)[0, :, 0],)

    def peers(self, target: Target) -> Peers:
        def compile(configuration: peers.Configuration, length: int) -> Binary:
            sizes = 1, self.tokens, length * self.tokens, self.size
            return peers.triton_attention(target, self.dtype, sizes, self.is_causal, configuration)

        configurations = peers.attention_configurations(target) if peers.has_triton() else []
        return {str(each): partial(compile, each) for each in configurations}


@dataclass(frozen=True)
class Layer:
    dtype = FLOAT16
    lengths = (1,)

    def __str__(self) -> str:
        return "layer"

    def inputs(self, length: int) -> Sequence[np.ndarray]:
        return workloads.layer_inputs(np.random.default_rng(0))

    def flops(self, length: int) -> int:
        (images, height, width, _), (down, across, channels, filters) = workloads.IMAGE, workloads.FILTERS
        return 2 * images * (height - down + 1) * (width - across + 1) * down * across * channels * filters

    def expected(self, *inputs: np.ndarray) -> Sequence[np.ndarray]:
        return workloads.layer_reference(*inputs)

    def error(self, results: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> float:
        return workloads.layer_error(results, expected) / workloads.allowed_error(self.dtype)

    def ours(self, *inputs: Any) -> tuple[Any, ...]:
        return workloads.layer(*inputs)

    def peers(self, target: Target) -> Peers:
        return {"IREE": lambda length: peers.iree_layer(target)} if peers.find_iree() else {}


def cases(target: Target, quick: bool = False) -> Iterator[Case]:
    """Every type for which the chip has matrix instructions. Quick cases are the commonest of each kind."""
    for dtype in (FLOAT16, BFLOAT16, FLOAT32, FLOAT64):
        if target.matrix_instruction(dtype):
            yield from (Matmul(dtype, layout, 512, 512, 512) for layout in _LAYOUTS[: 1 if quick else None])
    if not quick:
        yield Matmul(FLOAT16, "NN", 496, 464, 528)
        yield Matmul(FLOAT16, "NN", 509, 503, 499)
        yield Matmul(FLOAT16, "NN", 128, 128, 512)
    yield Layer()
    yield Attention(BFLOAT16, True, 1024, 128)
    if not quick:
        yield Attention(FLOAT16, True, 1024, 128)
        yield Attention(FLOAT16, False, 512, 64)
        yield Attention(BFLOAT16, False, 512, 128)
