"""Convolutions of images with a few channels, such as a network's first layer, on any chip's matrix cores.

A tap has too few elements to load as a vector, but the taps of one row of a window lie side by side. So a group
stages the rectangle of the image that its pixels see, and lanes read their fragments straight from its rows: no
patch is ever put together. Groups are persistent, and keep their filters in shared memory as ready fragments.

A sum may run in any order, and fragments may hold the filters in any order. Both are chosen for the memory's sake:

    depth      The lanes that share a pixel take turns at the pairs of elements along each row of the window.
    filters    A lane's sums for one pixel are neighbours, so that it stores 16 bytes without any regrouping.
"""

import functools
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

import crosswave.lang as cw
from crosswave.dtypes import DType
from crosswave.kernels.convolution.lines import Lines, fits_32_bits
from crosswave.kernels.convolution.problem import Convolution
from crosswave.kernels.gemm import Epilogue
from crosswave.kernels.gemm.matrices import length_of
from crosswave.kernels.gemm.tiles import slot_offsets
from crosswave.kernels.layouts import covering
from crosswave.launch import kernel, prepare_call
from crosswave.runtime import Launch
from crosswave.targets import Layout, MatrixInstruction, Mode, Target

_WIDTH = 16
"""Of a tile, in pixels."""
_WAVES = 4
_MOST_SUMS = 16
"""In a lane, for each line."""
_OCCUPANCY = 3
_RUN = 8
_MOST_CHANNELS = 16
_SHORTEST_SIDE = 4
"""Of the result. With less, a rectangle would be nearly empty."""
_MOST_FILTER_BYTES = 32 * 1024
_MOST_STAGED = 48
"""Elements of the image for each thread, which holds the next tile's in registers."""


@dataclass(frozen=True)
class Shape:
    """What is compiled in. Pairs are downwards and then across."""

    instruction: MatrixInstruction
    taps: tuple[int, int]
    stride: tuple[int, int]
    dilation: int
    """Downwards."""
    channels: int
    filters: int
    """For each group of threads."""

    @property
    def dtype(self) -> DType:
        return self.instruction.operand

    @property
    def threads(self) -> int:
        return _WAVES * self.instruction.c.thread_count

    @property
    def lines(self) -> int:
        """Of the result, for each wave. They share most of their reads, which unshared depth makes large."""
        return 4 if self.sharers > 1 else 2

    @property
    def height(self) -> int:
        return _WAVES * self.instruction.n // _WIDTH * self.lines

    @property
    def pitch(self) -> int:
        """From one staged pixel to the next. A channel of zeros is added if pairs would not be aligned."""
        return self.channels + self.channels * self.stride[1] % 2

    @property
    def sharers(self) -> int:
        """How many lanes divide the depth of one pixel."""
        return self.instruction.k // self.instruction.b.slot_count

    @property
    def turns(self) -> int:
        """How many pairs a lane takes from one row of the window."""
        return covering(self.taps[1] * self.pitch, 2 * self.sharers)

    @property
    def steps(self) -> int:
        return covering(2 * self.taps[0] * self.turns, self.instruction.b.slot_count)

    @property
    def width(self) -> int:
        """Of a staged row."""
        return (_WIDTH - 1) * self.stride[1] * self.pitch + 2 * self.sharers * self.turns

    @property
    def team(self) -> int:
        """How many threads load a row."""
        return min(1 << (self.width - 1).bit_length(), self.threads)

    @property
    def teams(self) -> int:
        return self.threads // self.team

    @property
    def staged(self) -> tuple[int, int]:
        rows = (self.height - 1) * self.stride[0] + (self.taps[0] - 1) * self.dilation + 1
        return covering(rows, self.teams) * self.teams, self.width

    @property
    def filter_bytes(self) -> int:
        left = self.instruction.a
        return self.steps * self.fragments * left.thread_count * left.slot_count * self.dtype.itemsize

    @property
    def fragments(self) -> int:
        """Of filters, in each step."""
        return self.filters // self.instruction.m


def _downwards(modes: tuple[Mode, ...]) -> Mode:
    (mode,) = (each for each in modes if each.row)
    return mode


@functools.cache
def _line_layout(shape: Shape) -> Layout:
    """A wave's pixels of one line of the result, by filters."""
    sums = shape.instruction.c
    lanes = _downwards(sums.threads).size
    run = min(shape.filters // lanes, _RUN)
    threads = tuple(Mode(size, row=column, column=run * bool(row)) for size, row, column in sums.threads)
    pixels = tuple(Mode(size, row=column) for size, _, column in sums.slots if column)
    runs = Mode(shape.filters // (lanes * run), column=lanes * run)
    return Layout(threads, (Mode(run, column=1), runs, *pixels))


def _filter_at(fragment: Any, row: Any, shape: Shape) -> Any:
    """The one that `_line_layout` wants in this row of a fragment."""
    sums, layout = shape.instruction.c, _line_layout(shape)
    lanes, slots = _downwards(sums.threads), _downwards(sums.slots)
    slot = fragment * slots.size + row // slots.row % slots.size
    return row // lanes.row % lanes.size * layout.run(1) + layout.slot_offset(slot)[1]


@functools.cache
def _sources(shape: Shape) -> tuple[tuple[int, int], ...]:
    """For each slot of `_line_layout`, the fragment of sums that has it, and its slot there."""
    found = {
        (pixel, _filter_at(fragment, row, shape)): (fragment, slot)
        for fragment in range(shape.fragments)
        for slot, (row, pixel) in enumerate(slot_offsets(shape.instruction.c))
    }
    return tuple(found[place] for place in slot_offsets(_line_layout(shape)))


@functools.cache
def _ranks(shape: Shape) -> tuple[tuple[int, int], ...]:
    """For each slot of a fragment of filters, its row, and the slot of the image's that it multiplies."""
    depths = [depth for depth, _ in slot_offsets(shape.instruction.b)]
    return tuple((row, depths.index(depth)) for row, depth in slot_offsets(shape.instruction.a))


def _stage_filters(weights: Any, first: Any, shape: Shape) -> Any:
    """By step, fragment and lane."""
    left, right = shape.instruction.a, shape.instruction.b
    staged = cw.shared((shape.steps, shape.fragments, cw.wave_size(), left.slot_count), shape.dtype)
    lane_row, lane_depth = left.thread_origin(cw.lane_id())
    sharer = lane_depth // right.run(0)

    def element(step: Any, fragment: Any, row: int, rank: int) -> Any:
        down, turn = divmod(step * (right.slot_count // 2) + rank // 2, shape.turns)
        across, channel = divmod(2 * (turn * shape.sharers + sharer) + rank % 2, shape.pitch)
        number = first + _filter_at(fragment, lane_row + row, shape)
        exists = (down < shape.taps[0]) & (across < shape.taps[1]) & (channel < shape.channels)
        return cw.load_vector(
            weights, (down, across, channel, number), 1, exists & (number < weights.shape[3])
        )

    for early in cw.unroll(range(0, shape.steps * shape.fragments, _WAVES)):
        step, fragment = divmod(early + cw.wave_id(), shape.fragments)
        elements = cw.vector(*(element(step, fragment, *slot) for slot in _ranks(shape)))
        place = step, fragment, cw.lane_id(), 0
        cw.store_vector(staged, place, elements.astype(shape.dtype), step < shape.steps, aligned=True)
    return staged


@dataclass(frozen=True)
class Tiles:
    """Rectangles of the result's pixels, numbered across, down, and by image."""

    count: Any
    down: cw.Divisor
    across: cw.Divisor
    padding: tuple[Any, Any]

    def locate(self, number: Any, shape: Shape) -> tuple[Any, Any, Any]:
        """The image, and the first pixel in it."""
        line, across = divmod(np.uint32(number), self.across)
        image, down = divmod(line, self.down)
        return image, down * shape.height, across * _WIDTH

    def fetch(self, images: Any, number: Any, shape: Shape) -> tuple[Any, ...]:
        """A thread's columns of what the tile sees. As unsigned numbers, places before the image lie beyond it."""
        image, down, across = self.locate(number, shape)
        top, left = down * shape.stride[0] - self.padding[0], across * shape.stride[1] - self.padding[1]
        rows, width = shape.staged
        team, member = divmod(np.uint32(cw.local_id(0)), shape.team)

        def fetch_column(position: Any) -> Any:
            pixel, channel = divmod(position, shape.pitch)
            column = left + pixel
            exists = (number < self.count) & (column < images.shape[2]) & (channel < shape.channels)
            return tuple(
                cw.load_vector(images, (image, row, column, channel), 1, exists & (row < images.shape[1]))
                for row in (top + team + each for each in range(0, rows, shape.teams))
            )

        return tuple(fetch_column(first + member) for first in range(0, width, shape.team))


def _commit(staged: Any, columns: tuple[Any, ...], shape: Shape) -> None:
    team, member = divmod(cw.local_id(0), shape.team)
    for number, column in enumerate(columns):
        position = number * shape.team + member
        if position < staged.shape[1]:
            for turn, element in enumerate(column):
                cw.store_vector(staged, (turn * shape.teams + team, position), element.astype(shape.dtype))


def _read_pair(window: Any, line: int, sharer: Any, number: int, shape: Shape) -> Any:
    """What lies beyond the window is cleared, since even a weight of zero would spread an infinity."""
    down, turn = divmod(number, shape.turns)
    if down >= shape.taps[0]:
        return cw.vector(shape.dtype.type(0), shape.dtype.type(0))
    row, position = line * shape.stride[0] + down * shape.dilation, 2 * turn * shape.sharers
    pair = cw.load_vector(window, row * shape.width + position, 2, aligned=True)
    if turn < shape.turns - 1:
        return pair
    within = min(max(shape.taps[1] * shape.pitch - position - 2 * sharer, 0), 2)
    return cw.bitcast(cw.bitcast(pair, np.uint32) & np.uint32((1 << 16 * within) - 1), shape.dtype)


def _multiply(filters: Any, staged: Any, line: Any, pixel: Any, shape: Shape) -> Any:
    """The wave's sums from this pixel on, by line and by fragment of filters."""
    unit, right = cw.matrix_unit(shape.dtype), shape.instruction.b
    totals = cw.private(
        (shape.lines, shape.fragments), unit.accumulator, width=shape.instruction.c.slot_count
    )
    totals.fill(0)
    lane_depth, lane_pixel = right.thread_origin(cw.lane_id())
    sharer, pairs = lane_depth // right.run(0), right.slot_count // 2
    corner = line * shape.stride[0] * shape.width + (pixel + lane_pixel) * shape.stride[1] * shape.pitch
    window = staged.view(shape.dtype, staged.size)[corner + 2 * sharer :]
    for step in cw.unroll(range(shape.steps)):
        numbers = range(step * pairs, (step + 1) * pairs)
        patches = tuple(
            cw.vector(*(_read_pair(window, own, sharer, number, shape) for number in numbers))
            for own in range(shape.lines)
        )
        for fragment in cw.unroll(range(shape.fragments)):
            left = cw.load_vector(filters, (step, fragment, cw.lane_id(), 0), filters.shape[3], aligned=True)
            for own, patch in enumerate(patches):
                totals[own, fragment] = unit.multiply(left, patch, totals[own, fragment])
    return totals


@kernel
def shallow_convolution(
    images: Annotated[Any, cw.readonly],
    weights: Annotated[Any, cw.readonly],
    result: Lines,
    tiles: Tiles,
    shape: Annotated[Shape, cw.constexpr],
) -> None:
    """The launch's first axis shares out the tiles, and its second the filters."""
    cw.occupancy(_OCCUPANCY)
    first_filter, layout = np.uint32(cw.group_id(1) * shape.filters), _line_layout(shape)
    fetched = tiles.fetch(images, cw.group_id(0), shape)
    filters = _stage_filters(weights, first_filter, shape)
    staged = cw.shared(shape.staged, shape.dtype)
    wave_row, wave_column = divmod(cw.wave_id(), _WIDTH // shape.instruction.n)
    line, pixel = wave_row * shape.lines, wave_column * shape.instruction.n

    for number in range(cw.group_id(0), tiles.count, cw.num_groups(0)):
        cw.barrier(shared_only=True)
        _commit(staged, fetched, shape)
        fetched = tiles.fetch(images, number + cw.num_groups(0), shape)
        cw.barrier(shared_only=True)
        totals = _multiply(filters, staged, line, pixel, shape)

        image, down, across = tiles.locate(number, shape)
        sums = cw.private(layout.slot_count, np.float32)
        for own in cw.unroll(range(shape.lines)):
            for slot, (fragment, source) in enumerate(_sources(shape)):
                sums[slot] = totals[own, fragment][source]
            result.finish(
                sums, layout, cw.lane_id(), (image, down + line + own, across + pixel, first_filter)
            )


def _shape(problem: Convolution, instruction: MatrixInstruction) -> Shape:
    down, across = problem.windows
    most = _MOST_SUMS // instruction.c.slot_count * instruction.m
    filters = most // 2 if problem.filters <= most // 2 else most
    geometry = (down.taps, across.taps), (down.stride, across.stride), down.dilation
    return Shape(instruction, *geometry, problem.channels, filters)


def is_shallow(problem: Convolution, epilogue: Epilogue, target: Target) -> bool:
    instruction = target.matrix_instruction(problem.dtype)
    if instruction is None or problem.dtype.itemsize != 2 or problem.is_gradient or problem.groups > 1:
        return False
    shape = _shape(problem, instruction)
    rows, width = shape.staged
    # The tiled loops regroup their stores, which outweighs their loads unless those are single elements.
    stores_vectors = all(view.strides[-1] == 1 for view in epilogue.outputs)
    return (
        problem.channels <= _MOST_CHANNELS
        and problem.windows[1].dilation == 1
        and min(window.steps for window in problem.windows) >= _SHORTEST_SIDE
        and (stores_vectors or problem.channels % 2 == 1)
        and shape.filter_bytes <= _MOST_FILTER_BYTES
        and rows // shape.teams * covering(width, shape.team) <= _MOST_STAGED
        and fits_32_bits(problem, length_of(problem.pixels))
    )


def plan_shallow(
    problem: Convolution, epilogue: Epilogue, target: Target, multiprocessors: int
) -> tuple[Launch, ...]:
    instruction = target.matrix_instruction(problem.dtype)
    assert instruction is not None
    shape, (down, across) = _shape(problem, instruction), problem.windows
    grid = covering(down.steps, shape.height), covering(across.steps, _WIDTH)
    count, blocks = problem.image.shape[0] * grid[0] * grid[1], covering(problem.filters, shape.filters)
    padding = np.uint32(down.padding % 2**32), np.uint32(across.padding % 2**32)
    tiles = Tiles(np.int32(count), cw.Divisor.of(grid[0]), cw.Divisor.of(grid[1]), padding)
    groups = min(count, max(multiprocessors * _OCCUPANCY // blocks, 1)), blocks
    arguments = problem.image, problem.factor, Lines.of(problem, epilogue, _RUN), tiles, shape
    call = prepare_call(
        shallow_convolution, *arguments, target=target, groups=groups, group=(shape.threads, 1)
    )
    return call.launches
