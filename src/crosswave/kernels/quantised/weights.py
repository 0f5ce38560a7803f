"""A stack of quantised matrices, as the planners see it and as a kernel's argument."""

import math
from dataclasses import dataclass
from typing import Annotated, Any

import crosswave.lang as cw
from crosswave.kernels.gemm.matrices import WIDEST_ACCESS
from crosswave.kernels.quantised.blocks import RUN, Block, Codes, Floats
from crosswave.kernels.quantised.formats import Format
from crosswave.runtime import Placeholder, View

LEAST_ALIGNMENT = 2
"""Blocks hold float16 scales and have even sizes. Whoever makes an array of them checks where it starts."""


def row_alignment(view: View, promised: int = 1) -> int:
    """A power of two, up to the widest access, that divides the address of every row."""
    buffer = view.buffer
    start = math.gcd(max(buffer.alignment, promised), view.offset) if isinstance(buffer, Placeholder) else 0
    axes = zip(view.shape[:-1], view.strides[:-1], strict=True)
    steps = (stride * view.dtype.itemsize for size, stride in axes if size > 1)
    return math.gcd(WIDEST_ACCESS, start or view.alignment, *steps)


def load_floats(row: Any, position: Any, width: int, alignment: int, is_ragged: bool) -> Any:
    """`position` is a multiple of `width`. A row that ends within a run is padded with zeros."""
    if is_ragged:
        places = (position + each for each in range(width))
        return cw.vector(*(cw.load_vector(row, place, 1, place < len(row)) for place in places))
    return cw.load_vector(row, position, width, aligned=alignment == WIDEST_ACCESS)


@dataclass(frozen=True)
class Weights:
    blocks: Annotated[Any, cw.readonly]
    codebook: Annotated[Any, cw.readonly]
    format: Annotated[Format, cw.constexpr]
    alignment: Annotated[int, cw.constexpr]
    is_ragged: Annotated[bool, cw.constexpr]

    def run(self, line: Any, number: Any, column: Any, width: int) -> Any:
        """`width` values, from `column` on, of a run of `line`: a row of the blocks, or a copy of some of one."""
        format = self.format
        if format.decode is None:
            return Floats(load_floats(line, RUN * number + column, width, self.alignment, self.is_ragged))
        block, run = divmod(number, format.block_values // RUN)
        start = block * format.block_bytes
        return format.decode(Block(line, start, self.alignment, column, width, self.codebook), run)


@dataclass(frozen=True)
class StagedRow:
    """Some blocks of a row that have been copied to `memory`, from `start` on, which is a multiple of `alignment`."""

    weights: Weights
    memory: Any
    start: Any
    alignment: int

    def run(self, number: int, column: Any, width: int, first: Any = 0) -> Codes:
        """`number` counts from run `first` of the first block."""
        format, codebook = self.weights.format, self.weights.codebook
        assert format.decode is not None
        block, run = divmod(number, format.block_values // RUN)
        place = self.memory, self.start, self.alignment, column, width
        return format.decode(Block(*place, codebook, block * format.block_bytes, True), first + run)


@dataclass(frozen=True)
class StoredWeights:
    blocks: View
    """Its axes are the matrices, their rows, and what a row is stored as."""
    format: Format
    codebook: View | None

    @property
    def shape(self) -> tuple[int, int, int]:
        matrices, rows, elements = self.blocks.shape
        return matrices, rows, elements // self.format.block_elements * self.format.block_values

    def argument(self) -> Weights:
        alignment = row_alignment(self.blocks, LEAST_ALIGNMENT)
        if self.format.decode is not None:
            # It must hold for every block.
            alignment = math.gcd(alignment, self.format.block_bytes)
        return Weights(self.blocks, self.codebook, self.format, alignment, self.shape[2] % RUN != 0)
