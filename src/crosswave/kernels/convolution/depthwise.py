"""Convolutions in which each channel has one filter to itself.

There is nothing for matrix instructions to share, and the time should be that of moving the arrays once. A work-item
takes a vector of channels and a block of neighbouring pixels, whose windows overlap, so it loads each of their
elements once for all the taps. A large window is taken a row at a time.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated, Any, NamedTuple

import numpy as np

import crosswave.lang as cw
from crosswave import dtypes
from crosswave.dtypes import DType
from crosswave.kernels.convolution.lines import Lines, fits_32_bits
from crosswave.kernels.convolution.problem import Convolution, product_of, with_plain_factor
from crosswave.kernels.gemm import Epilogue, direct
from crosswave.kernels.gemm.matrices import WIDEST_ACCESS, Matrix, Stride, length_of, merged, regroup
from crosswave.kernels.gemm.operands import Index
from crosswave.kernels.gemm.problem import Allocate
from crosswave.kernels.layouts import covering
from crosswave.launch import kernel, prepare_call
from crosswave.runtime import Launch, View
from crosswave.targets import Layout, Mode, Target

_WIDTH = 4
"""Of a block. Its lines start within as many rows of the image."""
_MOST_UNROLLED_TAPS = 9
_MOST_TAPS = 15
"""Across a window. They are unrolled."""
_MOST_REGISTERS = 40
"""For the elements of the image that a block reads at a time. Wider vectors leave too few waves to hide the loads."""
_ITEMS_TO_FILL = 512
"""For each multiprocessor of a GPU."""
_SHORTEST_PART = 8
"""In blocks. With fewer, storing the partial sums would cost as much as making them."""


class Slide(NamedTuple):
    """A window's steps and taps along one axis of a block."""

    steps: int
    taps: int
    stride: int
    dilation: int


@dataclass(frozen=True)
class Block:
    """What is compiled in."""

    down: Slide
    across: Slide
    run: int
    """How many channels."""
    accumulator: DType


@functools.cache
def _reach(slide: Slide) -> tuple[tuple[int, tuple[tuple[int, int], ...]], ...]:
    """Each place that is read, counted from the first, with the steps and taps that read it."""
    readers: dict[int, list[tuple[int, int]]] = {}
    for step, tap in np.ndindex(slide.steps, slide.taps):
        readers.setdefault(step * slide.stride + tap * slide.dilation, []).append((step, tap))
    return tuple((place, tuple(readers[place])) for place in sorted(readers))


@dataclass(frozen=True)
class Image:
    data: Annotated[Any, cw.readonly]
    padding: tuple[int, int]

    def visit(self, corner: tuple[Any, ...], first_tap: Any, block: Block, use: Callable[..., None]) -> None:
        """Calls `use(pixel, tap, elements)` for a block's pixels, and the window's rows from `first_tap` on."""
        number, down, across, channel = corner
        top = down * block.down.stride + first_tap * block.down.dilation - self.padding[0]
        left = across * block.across.stride - self.padding[1]
        for row, lines in _reach(block.down):
            for column, steps in _reach(block.across):
                elements = _load(self.data, number, top + row, left + column, channel, block)
                for line, tap_row in lines:
                    for step, tap in steps:
                        use((line, step), (tap_row, tap), elements)


def _load(array: Any, outer: Any, row: Any, column: Any, channel: Any, block: Block) -> Any:
    """Zeros outside the image. As unsigned numbers, places before its start lie beyond its end."""
    row, column = np.uint32(row), np.uint32(column)
    inside = (row < array.shape[1]) & (column < array.shape[2])
    elements = cw.load_vector(array, (outer, row, column, channel), block.run, inside, aligned=True)
    return elements.astype(block.accumulator)


def _add_products(totals: Any, elements: Any, weights: Any) -> None:
    for channel, (element, weight) in enumerate(zip(elements, weights.astype(totals.dtype), strict=True)):
        totals[channel] += element * weight


@functools.cache
def _line_layout(run: int) -> Layout:
    return Layout((), (Mode(run, column=1), Mode(_WIDTH, row=1)))


@dataclass(frozen=True)
class Items:
    """Numbers the work-items by some indices and then a vector of channels, so that no lane idles.

    On a GPU that is all one number. The CPU needs to see that its lanes are neighbours, so there the channels
    are the launch's second axis.
    """

    lengths: tuple[cw.Divisor, ...]
    """Of all but the slowest, fastest first."""

    @classmethod
    def of(cls, shape: tuple[int, ...], vectors: int, target: Target) -> tuple["Items", tuple[int, int]]:
        """These, and the launch's `ndrange`."""
        lanes = vectors if target.backend == "cpu" else 1
        lengths = (*shape, vectors // lanes)
        return cls(tuple(map(cw.Divisor.of, lengths[:0:-1]))), (math.prod(lengths), lanes)

    def locate(self, run: int) -> tuple[Any, ...]:
        number = cw.global_id(0)
        digits: tuple[Any, ...] = ()
        for length in self.lengths:
            number, digit = divmod(number, length)
            digits = (digit, *digits)
        return number, *digits[:-1], run * (digits[-1] + cw.global_id(1))


@kernel
def depthwise(
    image: Image,
    filters: Annotated[Any, cw.readonly],
    result: Lines,
    items: Items,
    block: Annotated[Block, cw.constexpr],
) -> None:
    number, column, row, channel = items.locate(block.run)
    down, across = block.down.steps * row, _WIDTH * column
    totals = cw.private((block.down.steps, _WIDTH, block.run), block.accumulator)
    totals.fill(0)

    def add_rows(first: Any) -> None:
        def load_weights(row: int, tap: int) -> Any:
            return cw.load_vector(filters, (first + row, tap, channel), block.run, aligned=True)

        taps = range(block.across.taps)
        weights = tuple(tuple(load_weights(row, tap) for tap in taps) for row in range(block.down.taps))

        def add(pixel: Index, tap: Index, elements: Any) -> None:
            _add_products(totals[pixel], elements, weights[tap[0]][tap[1]])

        image.visit((number, down, across, channel), first, block, add)

    if block.down.taps > 1:
        add_rows(0)
    else:
        for first in range(filters.shape[0]):
            add_rows(first)
    for line in cw.unroll(range(block.down.steps)):
        result.finish(totals[line], _line_layout(block.run), 0, (number, down + line, across, channel))


@kernel
def depthwise_gradient(
    sums: Any,
    image: Image,
    cotangent: Annotated[Any, cw.readonly],
    items: Items,
    height: cw.Divisor,
    lines: int,
    block: Annotated[Block, cw.constexpr],
) -> None:
    """A work-item sums the window, or one row of it, over a part of the cotangent's lines."""
    cw.occupancy(2)  # Left to itself, ptxas saves registers by waiting for each few loads in turn.
    part, first, channel = items.locate(block.run)
    totals = cw.private((block.down.taps, block.across.taps, block.run), block.accumulator)
    totals.fill(0)

    def add_block(number: Any, down: Any, across: Any, length: Any) -> None:
        weights = tuple(
            _load(cotangent, number, down, across + step, channel, block) for step in range(_WIDTH)
        )

        def add(pixel: Index, tap: Index, elements: Any) -> None:
            # Past the line's end the image may still have elements, and zero times infinity is not zero.
            if pixel[1] < length:
                _add_products(totals[tap], elements, weights[pixel[1]])

        image.visit((number, down, across, channel), first, block, add)

    whole, rest = divmod(cotangent.shape[2], _WIDTH)
    for line in range(part * lines, min((part + 1) * lines, cotangent.shape[0] * cotangent.shape[1])):
        number, down = divmod(line, height)
        for column in range(whole):
            add_block(number, down, _WIDTH * column, _WIDTH)
        if rest:
            add_block(number, down, _WIDTH * whole, rest)
    for row in cw.unroll(range(block.down.taps)):
        for tap in cw.unroll(range(block.across.taps)):
            total = cw.load_vector(totals, (row, tap, 0), block.run)
            cw.store_vector(sums, (part, first + row, tap, channel), total, aligned=True)


def is_depthwise(problem: Convolution) -> bool:
    is_real = not dtypes.is_complex(problem.dtype)
    work_items = length_of(problem.pixels) * problem.windows[0].taps * problem.groups // _WIDTH
    fits = problem.windows[1].taps <= _MOST_TAPS and fits_32_bits(problem, work_items)
    return problem.channels == problem.filters == 1 < problem.groups and is_real and fits


def _block(problem: Convolution, target: Target) -> Block:
    down, across = problem.windows
    # A gradient's work-items are few, so they take several rows only where each is read for all of them.
    is_whole = down.taps * across.taps <= _MOST_UNROLLED_TAPS and (
        down.stride == 1 or not problem.is_gradient
    )
    lines = covering(_WIDTH, down.stride) if is_whole and not problem.is_gradient else 1
    # On the CPU it is the lanes that lie side by side in memory, not one lane's elements.
    run = (
        1 if target.backend == "cpu" else math.gcd(_longest_run(problem.image), _longest_run(problem.factor))
    )
    block = Block(
        Slide(lines, down.taps if is_whole else 1, down.stride, down.dilation),
        Slide(_WIDTH, across.taps, across.stride, across.dilation),
        run,
        dtypes.accumulator_for(problem.dtype),
    )
    elements = min(lines, 2) * len(_reach(block.across))
    while run > 1 and run * elements * block.accumulator.itemsize > 4 * _MOST_REGISTERS:
        run //= 2
    return replace(block, run=run)


def _longest_run(view: View) -> int:
    if view.strides[-1] != 1:
        return 1
    alignment = min(view.alignment, WIDEST_ACCESS) // view.dtype.itemsize
    steps = (step for size, step in zip(view.shape, view.strides[:-1], strict=False) if size > 1)
    return math.gcd(alignment or 1, view.shape[-1], *steps)


def plan_depthwise(
    problem: Convolution, epilogue: Epilogue, target: Target, multiprocessors: int, allocate: Allocate
) -> tuple[Launch, ...]:
    down, across = problem.windows
    image = Image(problem.image, (down.padding, across.padding))
    if problem.is_gradient:
        return _plan_gradient(problem, image, epilogue, target, multiprocessors, allocate)
    copies: tuple[Launch, ...] = ()
    if _longest_run(problem.factor) < _longest_run(problem.image):
        problem, copies = with_plain_factor(problem, target, allocate)
    count, block = problem.image.shape[0], _block(problem, target)
    result = Lines.of(problem, epilogue, block.run)
    shape = count, covering(across.steps, _WIDTH), covering(down.steps, block.down.steps)
    items, ndrange = Items.of(shape, problem.groups // block.run, target)
    arguments = image, problem.factor[:, :, 0], result, items, block
    return copies + prepare_call(depthwise, *arguments, target=target, ndrange=ndrange).launches


def _plan_gradient(
    problem: Convolution,
    image: Image,
    epilogue: Epilogue,
    target: Target,
    multiprocessors: int,
    allocate: Allocate,
) -> tuple[Launch, ...]:
    """Partial sums, and then a second launch that adds them in a fixed order."""
    (down, across), block = problem.windows, _block(problem, target)
    all_lines, vectors = problem.image.shape[0] * down.steps, problem.groups // block.run
    rows = down.taps // block.down.taps
    wanted = max(multiprocessors * _ITEMS_TO_FILL // (rows * vectors), 1)
    lines = max(covering(all_lines, wanted), covering(_SHORTEST_PART * _WIDTH, across.steps))
    parts = covering(all_lines, lines)
    sums = allocate((parts, down.taps, across.taps, problem.groups), block.accumulator)
    items, ndrange = Items.of((parts, rows), vectors, target)
    arguments = sums, image, problem.factor, items, cw.Divisor.of(down.steps), lines, block
    first = prepare_call(depthwise_gradient, *arguments, target=target, ndrange=ndrange)

    count = sums.size // parts
    partial_sums = Matrix(sums, merged([Stride(count, 1)]), ((), (Stride(parts, count),)))
    second = product_of(
        partial_sums, None, epilogue, lambda view: Matrix(view, regroup(view, [count])[0], ((), ()))
    )
    return *first.launches, *direct.plan(second, target, multiprocessors, allocate)
