"""Convolutions in which each channel has one filter to itself.

There is nothing for matrix instructions to share, and the time should be that of moving the arrays once. A work-item
takes a vector of channels and a strip of neighbouring pixels, whose windows overlap, so it loads each of their
elements once for all the taps of a row. The work-items above and below it find the same rows in the cache.
"""

import functools
import math
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

import crosswave.lang as cw
from crosswave import dtypes
from crosswave.dtypes import DType
from crosswave.kernels.convolution.problem import Convolution, line_epilogue, product_of, with_plain_factor
from crosswave.kernels.gemm import Epilogue, direct
from crosswave.kernels.gemm.epilogue import DirectWriter, TileEpilogue
from crosswave.kernels.gemm.matrices import WIDEST_ACCESS, Matrix, Stride, length_of, merged, regroup
from crosswave.kernels.gemm.problem import Allocate
from crosswave.kernels.gemm.schedule import Tile, covering
from crosswave.launch import kernel, prepare_call
from crosswave.runtime import Launch, View
from crosswave.targets import Layout, Mode, Target

_STRIP = 4
_MOST_TAPS = 15
"""Across a window. They are unrolled."""
_MOST_REGISTERS = 40
"""For the elements of the image that a strip reads. Wider vectors leave too few waves to hide the loads."""
_ITEMS_TO_FILL = 1024
"""For each multiprocessor of a GPU."""
_SHORTEST_PART = 8
"""In strips. With fewer, storing the partial sums would cost as much as making them."""


@dataclass(frozen=True)
class Strip:
    """What is compiled in."""

    taps: int
    stride: int
    dilation: int
    run: int
    """How many channels."""
    accumulator: DType


@functools.cache
def _reach(strip: Strip) -> tuple[int, ...]:
    """The columns that a strip reads, counted from its first."""
    places = {
        step * strip.stride + tap * strip.dilation for step in range(_STRIP) for tap in range(strip.taps)
    }
    return tuple(sorted(places))


@dataclass(frozen=True)
class Image:
    data: Annotated[Any, cw.readonly]
    stride: int
    dilation: int
    """Both downwards."""
    padding: tuple[int, int]

    def load_strip(self, pixel: tuple[Any, Any, Any], channel: Any, tap_row: Any, strip: Strip) -> Any:
        """For each pixel from `pixel` on, and each tap in one row of its window, a vector."""
        number, down, across = pixel
        row = down * self.stride + tap_row * self.dilation - self.padding[0]
        first = across * strip.stride - self.padding[1]
        reach = _reach(strip)
        loaded = tuple(_load(self.data, number, row, first + place, channel, strip) for place in reach)
        return tuple(
            tuple(
                loaded[reach.index(step * strip.stride + tap * strip.dilation)] for tap in range(strip.taps)
            )
            for step in range(_STRIP)
        )


def _load(array: Any, outer: Any, row: Any, column: Any, channel: Any, strip: Strip) -> Any:
    """Zeros outside the image. As unsigned numbers, places before its start lie beyond its end."""
    row, column = np.uint32(row), np.uint32(column)
    inside = (row < array.shape[1]) & (column < array.shape[2])
    elements = cw.load_vector(array, (outer, row, column, channel), strip.run, inside, aligned=True)
    return elements.astype(strip.accumulator)


def _add_products(totals: Any, elements: Any, weights: Any) -> None:
    for channel, (element, weight) in enumerate(zip(elements, weights.astype(totals.dtype), strict=True)):
        totals[channel] += element * weight


@functools.cache
def _strip_layout(run: int) -> Layout:
    return Layout((), (Mode(run, column=1), Mode(_STRIP, row=1)))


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
    epilogue: TileEpilogue,
    items: Items,
    height: int,
    strip: Annotated[Strip, cw.constexpr],
) -> None:
    number, column, down, channel = items.locate(strip.run)
    across = _STRIP * column
    totals = cw.private((_STRIP, strip.run), strip.accumulator)
    totals.fill(0)
    for row in range(filters.shape[0]):
        elements = image.load_strip((number, down, across), channel, row, strip)
        for tap in cw.unroll(range(strip.taps)):
            weights = cw.load_vector(filters, (row, tap, channel), strip.run, aligned=True)
            for step in cw.unroll(range(_STRIP)):
                _add_products(totals[step], elements[step][tap], weights)
    line = number * height + down
    tile = Tile(line, np.uint32(across), np.uint32(channel), 0, line)
    epilogue.finish(totals, _strip_layout(strip.run), 0, tile, DirectWriter(strip.run))


@kernel
def depthwise_gradient(
    sums: Any,
    image: Image,
    cotangent: Annotated[Any, cw.readonly],
    items: Items,
    height: cw.Divisor,
    lines: int,
    strip: Annotated[Strip, cw.constexpr],
) -> None:
    """A work-item sums one row of the window over a part of the cotangent's lines."""
    part, row, channel = items.locate(strip.run)
    totals = cw.private((strip.taps, strip.run), strip.accumulator)
    totals.fill(0)

    def add_strip(number: Any, down: Any, across: Any, length: Any) -> None:
        elements = image.load_strip((number, down, across), channel, row, strip)
        weights = tuple(
            _load(cotangent, number, down, across + step, channel, strip) for step in range(_STRIP)
        )
        for step in cw.unroll(range(_STRIP)):
            # Past the line's end the image may still have elements, and zero times infinity is not zero.
            if step < length:
                for tap in cw.unroll(range(strip.taps)):
                    _add_products(totals[tap], elements[step][tap], weights[step])

    whole, rest = divmod(cotangent.shape[2], _STRIP)
    for line in range(part * lines, min((part + 1) * lines, cotangent.shape[0] * cotangent.shape[1])):
        number, down = divmod(line, height)
        for column in range(whole):
            add_strip(number, down, _STRIP * column, _STRIP)
        if rest:
            add_strip(number, down, _STRIP * whole, rest)
    for tap in cw.unroll(range(strip.taps)):
        cw.store_vector(
            sums, (part, row, tap, channel), cw.load_vector(totals, (tap, 0), strip.run), aligned=True
        )


def is_depthwise(problem: Convolution) -> bool:
    sizes = (*problem.image.shape, *(abs(number) for window in problem.windows for number in window))
    is_real = not dtypes.is_complex(problem.dtype)
    work_items = length_of(problem.pixels) * problem.windows[0].taps * problem.groups // _STRIP
    fits = problem.windows[1].taps <= _MOST_TAPS and max(*sizes, work_items) < 2**29
    return problem.channels == problem.filters == 1 < problem.groups and is_real and fits


def _strip(problem: Convolution, target: Target) -> Strip:
    window, accumulator = problem.windows[1], dtypes.accumulator_for(problem.dtype)
    strip = functools.partial(Strip, window.taps, window.stride, window.dilation, accumulator=accumulator)
    # On the CPU it is the lanes that lie side by side in memory, not one lane's elements.
    run = (
        1 if target.backend == "cpu" else math.gcd(_longest_run(problem.image), _longest_run(problem.factor))
    )
    while run > 1 and run * len(_reach(strip(run))) * accumulator.itemsize > 4 * _MOST_REGISTERS:
        run //= 2
    return strip(run)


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
    image = Image(problem.image, down.stride, down.dilation, (down.padding, across.padding))
    if problem.is_gradient:
        return _plan_gradient(problem, image, epilogue, target, multiprocessors, allocate)
    copies: tuple[Launch, ...] = ()
    if _longest_run(problem.factor) < _longest_run(problem.image):
        problem, copies = with_plain_factor(problem, target, allocate)
    count, strip = problem.image.shape[0], _strip(problem, target)
    finish = line_epilogue(problem, epilogue, strip.run)
    shape = count, covering(across.steps, _STRIP), down.steps
    items, ndrange = Items.of(shape, problem.groups // strip.run, target)
    arguments = image, problem.factor[:, :, 0], finish, items, down.steps, strip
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
    (down, across), strip = problem.windows, _strip(problem, target)
    all_lines, vectors = problem.image.shape[0] * down.steps, problem.groups // strip.run
    wanted = max(multiprocessors * _ITEMS_TO_FILL // (down.taps * vectors), 1)
    lines = max(covering(all_lines, wanted), covering(_SHORTEST_PART * _STRIP, across.steps))
    parts = covering(all_lines, lines)
    sums = allocate((parts, down.taps, across.taps, problem.groups), strip.accumulator)
    items, ndrange = Items.of((parts, down.taps), vectors, target)
    arguments = sums, image, problem.factor, items, cw.Divisor.of(down.steps), lines, strip
    first = prepare_call(depthwise_gradient, *arguments, target=target, ndrange=ndrange)

    count = sums.size // parts
    partial_sums = Matrix(sums, merged([Stride(count, 1)]), ((), (Stride(parts, count),)))
    second = product_of(
        partial_sums, None, epilogue, lambda view: Matrix(view, regroup(view, [count])[0], ((), ()))
    )
    return *first.launches, *direct.plan(second, target, multiprocessors, allocate)
