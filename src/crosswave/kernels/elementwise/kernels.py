"""The elementwise kernels, which differ in which elements a work-item takes.

A GPU reaches its bandwidth only with many bytes in flight, so it takes several. Every load comes before any
store, since an output may also be an input.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple, TypeAlias

import numpy as np

import crosswave.lang as cw
from crosswave.kernels.layouts import digits_of, divisors_of, load_run, store_run
from crosswave.launch import kernel

Function: TypeAlias = Callable[..., tuple[Any, ...]]
"""Takes one element of each input, then the scalars, and gives one element for each output."""


@dataclass(frozen=True)
class Work:
    function: Annotated[Function, cw.constexpr]
    outputs: tuple[Any, ...]
    inputs: tuple[Any, ...]
    scalars: tuple[Any, ...]
    repeats: Annotated[tuple[bool, ...], cw.constexpr]
    """For each input, whether it is broadcast along the last axis."""

    def load(self, index: tuple[Any, ...], width: int, where: Any = True) -> tuple[Any, ...]:
        pairs = zip(self.inputs, self.repeats, strict=True)
        return tuple(load_run(array, index, width, repeated, where) for array, repeated in pairs)

    def store(self, index: tuple[Any, ...], width: int, runs: tuple[Any, ...]) -> None:
        results = tuple(self.function(*(run[place] for run in runs), *self.scalars) for place in range(width))
        for number, array in enumerate(self.outputs):
            store_run(array, index, tuple(each[number] for each in results))


class Span(NamedTuple):
    """Neighbouring axes that a launch counts as one, so that short ones leave no lanes idle."""

    length: Any
    divisors: tuple[cw.Divisor, ...]

    @classmethod
    def of(cls, shape: Sequence[int]) -> "Span":
        return cls(math.prod(shape), divisors_of(shape))


def _index(spans: tuple[Span, ...], numbers: tuple[Any, ...]) -> tuple[Any, ...]:
    pairs = zip(numbers, spans, strict=True)
    return tuple(digit for number, span in pairs for digit in digits_of(number, span.divisors))


def _ids(work: Work) -> tuple[Any, ...]:
    return tuple(cw.global_id(axis) for axis in range(work.outputs[0].ndim))


@kernel
def elementwise(
    work: Work, width: Annotated[int, cw.constexpr], count: Annotated[int, cw.constexpr] = 1
) -> None:
    """Each work-item takes `count` vectors, far apart, of `width` neighbours on the last axis."""
    *row, number = _ids(work)
    length, apart = work.outputs[0].shape[-1], width * cw.ndrange(len(row))
    starts = tuple(width * number + each * apart for each in range(count))
    if width == 1 or starts[-1] + width <= length:
        loaded = tuple(work.load((*row, start), width) for start in starts)
        for start, runs in zip(starts, loaded, strict=True):
            work.store((*row, start), width, runs)
    else:
        for start in range(starts[0], length, apart):
            for column in range(start, min(start + width, length)):
                work.store((*row, column), 1, work.load((*row, column), 1))


@kernel
def elementwise_spread(
    work: Work,
    spans: tuple[Span, ...],
    axis: Annotated[int, cw.constexpr],
    count: Annotated[int, cw.constexpr],
) -> None:
    """For arrays that take no vectors. A work-item's elements are far apart, so that a wave's are together."""
    ids = tuple(cw.global_id(each) for each in range(len(spans)))
    numbers = tuple(ids[axis] + each * cw.ndrange(axis) for each in range(count))
    places = tuple(
        (_index(spans, (*ids[:axis], number, *ids[axis + 1 :])), number < spans[axis].length)
        for number in numbers
    )
    loaded = tuple(work.load(index, 1, inside) for index, inside in places)
    for (index, inside), runs in zip(places, loaded, strict=True):
        if inside:
            work.store(index, 1, runs)


@kernel
def elementwise_tiles(
    work: Work,
    spans: tuple[Span, ...],
    height: Annotated[int, cw.constexpr],
    turned: Annotated[tuple[bool, ...], cw.constexpr],
) -> None:
    """For inputs that lie another way and take no vectors. A group turns a tile of each in shared memory."""
    last = len(spans) - 1
    outer = tuple(cw.global_id(axis) for axis in range(last - 1))
    lines, width = cw.group_size(last - 1), cw.group_size(last)
    top, left = cw.group_id(last - 1) * height, cw.group_id(last) * width

    def corners(count: int, length: int) -> tuple[Any, ...]:
        line, lane = cw.local_id(last - 1), cw.local_id(last)
        return tuple((line + y, lane + x) for y in range(0, count, lines) for x in range(0, length, width))

    def place(y: Any, x: Any) -> tuple[Any, Any]:
        inside = (top + y < spans[-2].length) & (left + x < spans[-1].length)
        return _index(spans, (*outer, top + y, left + x)), inside

    def fetch(array: Any, y: Any, x: Any) -> Any:
        index, inside = place(y, x)
        return load_run(array, index, 1, False, inside)

    def elements(array: Any, is_turned: bool) -> tuple[Any, ...]:
        if not is_turned:
            return tuple(fetch(array, y, x) for y, x in corners(height, width))
        # A word of padding puts the elements of a column in different banks.
        board = cw.shared((width, height + max(4 // array.dtype.itemsize, 1)), array.dtype)
        fetched = tuple(fetch(array, y, x) for x, y in corners(width, height))
        for corner, (element,) in zip(corners(width, height), fetched, strict=True):
            board[corner] = element
        cw.barrier(shared_only=True)
        return tuple((board[x, y],) for y, x in corners(height, width))

    loaded = tuple(elements(*pair) for pair in zip(work.inputs, turned, strict=True))
    for corner, *runs in zip(corners(height, width), *loaded, strict=True):
        index, inside = place(*corner)
        if inside:
            work.store(index, 1, tuple(runs))


@kernel
def elementwise_blocks(
    work: Work,
    height: Annotated[int, cw.constexpr],
    width: Annotated[int, cw.constexpr],
    turned: Annotated[tuple[bool, ...], cw.constexpr],
) -> None:
    """For arrays that lie different ways. A work-item takes a block, and moves it in vectors along either axis.

    `turned` tells which of the outputs and inputs come with their last two axes exchanged.
    """
    *outer, down, along = _ids(work)
    top, left = height * down, width * along
    blocks: tuple[Any, ...] = ()
    for array, repeated, is_turned in zip(
        work.inputs, work.repeats, turned[len(work.outputs) :], strict=True
    ):
        if is_turned:
            columns = (load_run(array, (*outer, left + x, top), height, False) for x in range(width))
            blocks += (tuple(zip(*columns, strict=True)),)
        else:
            blocks += (
                tuple(load_run(array, (*outer, top + y, left), width, repeated) for y in range(height)),
            )
    results = tuple(
        tuple(work.function(*(block[y][x] for block in blocks), *work.scalars) for x in range(width))
        for y in range(height)
    )
    for number, array in enumerate(work.outputs):
        if turned[number]:
            for x in cw.unroll(range(width)):
                store_run(array, (*outer, left + x, top), tuple(row[x][number] for row in results))
        else:
            for y, row in enumerate(results):
                store_run(array, (*outer, top + y, left), tuple(each[number] for each in row))


@kernel
def elementwise_squares(work: Work, turned: Annotated[tuple[bool, ...], cw.constexpr]) -> None:
    """The same for the CPU, where a gather is slow. A wave takes a square, and transposes it in registers."""
    side, lane = cw.wave_size(), cw.lane_id()
    *outer, down, along = _ids(work)
    top, left = side * down, side * (along // side)
    *_, rows, columns = work.outputs[0].shape

    def line(number: int, is_turned: bool) -> tuple[tuple[Any, ...], Any]:
        y, x = (lane, number) if is_turned else (number, lane)
        inside = (y < min(rows - top, side)) & (x < min(columns - left, side))
        return (*outer, *((left + x, top + y) if is_turned else (top + y, left + x))), inside

    squares: tuple[Any, ...] = ()
    for array, repeated, is_turned in zip(
        work.inputs, work.repeats, turned[len(work.outputs) :], strict=True
    ):
        places = (line(number, is_turned) for number in range(side))
        lines = tuple(load_run(array, index, 1, repeated, inside)[0] for index, inside in places)
        squares += (_transposed(lines) if is_turned else lines,)
    results = tuple(work.function(*elements, *work.scalars) for elements in zip(*squares, strict=True))
    for array, lines, is_turned in zip(work.outputs, zip(*results, strict=True), turned, strict=False):
        for number, element in enumerate(_transposed(lines) if is_turned else lines):
            index, inside = line(number, is_turned)
            if inside:
                array[index] = element


def _transposed(lines: tuple[Any, ...]) -> tuple[Any, ...]:
    """Each round exchanges one bit of a lane's number with the same bit of a line's."""
    for level in cw.unroll(range((len(lines) - 1).bit_length())):
        bit = 1 << level
        lines = tuple(
            np.where(
                (cw.lane_id() ^ number) & bit != 0, cw.shuffle(lines[number ^ bit], cw.lane_id() ^ bit), line
            )
            for number, line in enumerate(lines)
        )
    return lines
