"""The host's view of an operand: which array axes make its batch, rows and columns."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from crosswave.errors import ArgumentError
from crosswave.kernels.gemm.operands import Axis, Digit, Operand
from crosswave.lang import Divisor
from crosswave.runtime import View

WIDEST_ACCESS = 16
SECTOR_BYTES, BURST_BYTES, LINE_BYTES = 32, 64, 128
"""On a GPU: the least that a cache fetches, the least that memory delivers, and what a cache keeps together."""
_WIDEST_SPACING = 64

# Tiles may hang this far over a matrix's end, and their indices must still fit.
_LONGEST_NARROW_AXIS = 2**31 - 2**12


class Stride(NamedTuple):
    """One digit of an index."""

    length: int
    step: int
    moves: tuple[int, ...] = ()


Strides = tuple[Stride, ...]


def index_type(length: int) -> Any:
    return np.uint32 if length < _LONGEST_NARROW_AXIS else np.uint64


def length_of(strides: Sequence[Stride]) -> int:
    return math.prod(stride.length for stride in strides)


def merged(strides: Sequence[Stride]) -> Strides:
    """The same index with as few digits as possible. Both lists run slowest first."""
    if length_of(strides) == 0:
        return (Stride(0, 1, strides[-1].moves),)
    result: list[Stride] = []
    for inner in strides:
        if inner.length == 1:
            continue
        whole = inner.step * inner.length, tuple(move * inner.length for move in inner.moves)
        if result and result[-1][1:] == whole:
            inner = inner._replace(length=inner.length * result.pop().length)
        result.append(inner)
    return tuple(result)


def regroup(view: View, lengths: Sequence[int]) -> list[Strides]:
    """The view's axes in consecutive groups, each with one of `lengths` elements."""
    pending = [Stride(*pair) for pair in zip(view.shape, view.strides, strict=True) if pair[0] != 1]
    groups = []
    for length in lengths:
        group: list[Stride] = []
        while pending and length_of(group) < length:
            wanted = length // length_of(group)
            size, step, _ = pending.pop(0)
            if size > wanted and size % wanted == 0:
                pending.insert(0, Stride(size // wanted, step))
                size, step = wanted, step * (size // wanted)
            group.append(Stride(size, step))
        if length_of(group) != length:
            raise ArgumentError(f"an array of shape {view.shape} cannot be read as {tuple(lengths)}")
        groups.append(merged(group))
    return groups


@dataclass(frozen=True)
class Matrix:
    view: View
    batch: Strides
    axes: tuple[Strides, Strides]
    start: tuple[int, ...] = (0,)
    """The first element's offset from the view's, then its coordinates."""
    limits: tuple[int, ...] = ()
    is_staged: bool = False
    """Whether a loader reads it, and so can follow a line that is not the fastest digit of its axis."""
    mapper: Callable[["Matrix", tuple[int, int]], Any] | None = None
    """Does what `MappedOperand.of` does, for a left operand that the copy engine reaches in another way."""
    is_in_memory: ClassVar[bool] = True
    """Not so for a subclass whose operand computes its elements as they are loaded."""

    @property
    def shape(self) -> tuple[int, int]:
        return length_of(self.axes[0]), length_of(self.axes[1])

    @property
    def is_along_depth(self) -> bool:
        """Whether the second axis has nearer neighbours in memory than the batch has."""
        return _nearest(self.axes[1])[0] < _nearest(self.batch)[0]

    @property
    def along(self) -> int:
        """The axis whose neighbours are nearest in memory. A broadcast axis has no neighbours."""
        return 0 if _nearest(self.axes[0])[0] < _nearest(self.axes[1])[0] else 1

    @property
    def spacing(self) -> int:
        """How far apart, along `along`, the indices of neighbours in memory are."""
        return _nearest(self.axes[self.along])[1] if self.is_staged else 1

    @property
    def piece(self) -> int:
        """If memory goes along a row for less than a cache line, and then on to the next row: how far. Else 0."""
        rows, columns = self.axes
        if not rows or len(columns) < 2 or columns[-1].step != 1 or rows[-1].step != columns[-1].length:
            return 0
        length = columns[-1].length
        return length if length * self.view.dtype.itemsize < LINE_BYTES else 0

    @property
    def line_alignment(self) -> int:
        """In bytes, up to a cache line, if the first line starts at one."""
        steps = (abs(each.step) for each in (*self.batch, *self.axes[0], *self.axes[1]))
        itemsize = self.view.dtype.itemsize
        return math.gcd(LINE_BYTES, *(step * itemsize for step in steps if step > 1))

    def run(self) -> int:
        """The longest aligned vector, along `along`, of elements that are all present or all padding."""
        others = list(self.axes[self.along])
        faster: list[Stride] = []
        while length_of(faster) < self.spacing:
            faster.append(others.pop())
        if not others or others[-1].step != 1 or any(others[-1].moves):
            return 1
        line = others.pop()
        others += (*faster, *self.batch, *self.axes[1 - self.along])
        alignment = min(self.view.alignment, WIDEST_ACCESS) // self.view.dtype.itemsize
        return math.gcd(alignment or 1, line.length, self.start[0], *(stride.step for stride in others))

    def operand(self, longest_run: int = WIDEST_ACCESS, digit_count: int = 0) -> Operand:
        """With a `digit_count`, every axis that moves has that many digits, and no stride is compiled in."""
        low, high = self.view.byte_span()
        itemsize = self.view.dtype.itemsize
        data = self.view.restrided(((high - low) // itemsize,), (1,), low // itemsize)
        lengths = (high - low, length_of(self.batch), *self.shape, *self.limits, *map(abs, self.start[1:]))
        unsigned = index_type(max(lengths))

        def wrapped(number: int) -> Any:
            return unsigned(number & int(np.iinfo(unsigned).max))

        def axis(strides: Strides) -> Axis:
            total = unsigned(length_of(strides))
            if not total or not any(step or any(moves) for _, step, moves in strides):
                return Axis(total, ())
            padding = (Stride(1, 0, (0,) * len(self.limits)),) * (digit_count - len(strides))
            digits = []
            for position, (length, step, moves) in enumerate((*padding, *strides)):
                divisor = Divisor.of(length, wide=unsigned is np.uint64) if position else None
                stride = None if step == 1 and not digit_count else wrapped(step)
                digits.append(Digit(divisor, stride, tuple(map(wrapped, moves))))
            return Axis(total, tuple(reversed(digits)))

        origin = tuple(map(wrapped, (self.start[0] - low // itemsize, *self.start[1:])))
        limits = tuple(map(unsigned, self.limits))
        axes = axis(self.axes[0]), axis(self.axes[1])
        run = min(self.run(), longest_run)
        return Operand(data, origin, limits, axis(self.batch), axes, self.along, self.spacing, run)


def _nearest(axis: Strides) -> tuple[float, int]:
    """The least stride that a tile's side can follow, and the step of the index that takes it."""
    nearest: tuple[float, int] = math.inf, 1
    spacing = 1
    for length, step, _ in reversed(axis):
        nearest = min(nearest, (abs(step) or math.inf, spacing))
        spacing *= length
        if spacing > _WIDEST_SPACING or spacing.bit_count() != 1:
            break
    return nearest
