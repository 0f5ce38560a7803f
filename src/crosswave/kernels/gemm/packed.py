"""The main loop for the CPU, where a group is one wave and shared memory is a core's cache.

Each step packs a block of either operand, and then sweeps a small block of sums, held in the vector
registers, over the tile. Lanes lie along a row: one factor is a plain vector load, and the other a broadcast.
"""

import functools
import math
from typing import Annotated, Any

import numpy as np

import crosswave.lang as cw
from crosswave.dtypes import DType, accumulator_for
from crosswave.kernels.gemm.epilogue import DirectWriter, TileEpilogue
from crosswave.kernels.gemm.operands import CACHE_LINE_BYTES, Index, Operand, shifted
from crosswave.kernels.gemm.schedule import Schedule, Tile, Tiling
from crosswave.kernels.gemm.tiles import step_along
from crosswave.kernels.layouts import covering
from crosswave.launch import kernel
from crosswave.targets import Layout, Mode, Target

_LINE_BYTES = 1024
"""Of a step's depth. A block of the right operand then stays in L2, and a strip of the left in L1."""
_PREFETCH_TURNS, _PREFETCH_ROWS = 4, 12
_PIXEL_BAND = 32
# Packing costs least in large tiles, and small ones give every core work.
_SIDES = ((768, 512), (96, 256))


def schedules(dtype: DType) -> list[Schedule]:
    depth = _LINE_BYTES // accumulator_for(dtype).itemsize
    return [Schedule("packed", dtype, *sides, depth, (1, 1)) for sides in _SIDES]


@functools.cache
def _register_block(target: Target, dtype: DType) -> tuple[int, int]:
    """Its rows, and the waves in each. The sums take three quarters of the registers."""
    registers_for_a_wave = dtype.itemsize // 4
    waves = max(2 // registers_for_a_wave, 1)
    return target.registers * 3 // 4 // (waves * registers_for_a_wave), waves


def _interleaved(lines: tuple[Any, ...]) -> tuple[Any, ...]:
    """The first lane of each line, then the second of each, and so on. For a square, that is its transpose."""
    for _ in cw.unroll(range(len(lines).bit_length() - 1)):
        pairs = zip(lines[: len(lines) // 2], lines[len(lines) // 2 :], strict=True)
        lines = tuple(_zipped(*pair, half) for pair in pairs for half in range(2))
    return lines


def _zipped(even: Any, odd: Any, half: int) -> Any:
    source = (half * cw.wave_size() + cw.lane_id()) // 2
    return np.where(cw.lane_id() % 2 == 0, cw.shuffle(even, source), cw.shuffle(odd, source))


def _pack(store: Any, operand: Operand, corner: Index, extent: Index, along: int) -> None:
    """Calls `store(index, element)` all over a block, with the lanes side by side on axis `along`.

    Loads go the way that the operand lies, a few lines at a time, and registers turn them to the other.
    """
    lanes = cw.wave_size()
    crosses = operand.along != along
    count = lanes if crosses else math.gcd(operand.spacing, lanes)
    mine = step_along(operand.along, cw.lane_id() * (1 if crosses else count))
    # The extent of one turn of the loops, and how far apart the lines that it stores are.
    block = (lanes, lanes) if crosses else shifted(step_along(along, lanes * count), step_along(1 - along, 1))
    down, across = step_along(1 - along, 1) if crosses else step_along(along, lanes)

    def move(outer: Any, depth: Any, prefetches: bool) -> None:
        start = shifted(shifted(corner, (outer, depth)), mine)
        starts = tuple(shifted(start, step_along(along, line)) for line in range(count))
        for each in starts if prefetches else ():
            operand.prefetch(shifted(each, (0, _PREFETCH_TURNS * block[1])))
        lines = tuple(operand.load(each, 1)[0] for each in starts)
        for line, element in enumerate(_interleaved(lines)):
            store((outer + line * down, depth + line * across), element)

    if operand.limits and block[0] == 1:
        # Finding an image's taps costs more than loading them, so a band of pixels shares that work.
        for first in range(0, extent[0], _PIXEL_BAND):
            for depth in range(0, extent[1], block[1]):
                for outer in range(first, min(first + _PIXEL_BAND, extent[0])):
                    move(outer, depth, prefetches=False)
    else:
        for outer in range(0, extent[0], block[0]):
            for depth in range(0, extent[1], block[1]):
                move(outer, depth, prefetches=True)


def _multiply(sums: Any, left: Any, right: Any, depth: Any, is_first: Any, schedule: Schedule) -> None:
    """One register block: `sums` is (rows, columns), `left` (rows, depth) and `right` (depth, columns)."""
    semiring, lanes, lane = schedule.semiring, cw.wave_size(), cw.lane_id()
    rows, waves = _register_block(cw.target(), sums.dtype)
    places = tuple((row, wave) for row in range(rows) for wave in range(waves))
    totals = cw.private((rows, waves), sums.dtype)
    totals.fill(semiring.zero(schedule.dtype))
    for position in range(depth):
        factors = tuple(right[position, wave * lanes + lane] for wave in range(waves))
        for row, wave in places:
            totals[row, wave] = semiring.accumulate(totals[row, wave], left[row, position], factors[wave])
    if not is_first:
        for row, wave in places:
            totals[row, wave] = semiring.add(totals[row, wave], sums[row, wave * lanes + lane])
    for row, wave in places:
        sums[row, wave * lanes + lane] = totals[row, wave]


@functools.cache
def _wave_layout(lanes: int) -> Layout:
    return Layout((Mode(lanes, column=1),), ())


def _finish(sums: Any, tile: Tile, rows: range, columns: Any, epilogue: TileEpilogue) -> None:
    lanes, lane = cw.wave_size(), cw.lane_id()
    total = cw.private(1, sums.dtype)
    for column in range(0, columns, lanes):
        for row in rows:
            total[0] = sums[row, column + lane]
            part = tile._replace(row=tile.row + row, column=tile.column + column)
            epilogue.finish(total, _wave_layout(lanes), lane, part, DirectWriter(lanes))
            # A store waits for its cache line just as a load does.
            epilogue.outputs[0].at_batch(tile.layer).prefetch((part.row + _PREFETCH_ROWS, part.column + lane))


@kernel
def packed_gemm(
    a: Operand,
    b: Operand,
    epilogue: TileEpilogue,
    tiling: Tiling,
    schedule: Annotated[Schedule, cw.constexpr],
) -> None:
    dtype = accumulator_for(schedule.dtype)
    lanes, lane = cw.wave_size(), cw.lane_id()
    height, waves = _register_block(cw.target(), dtype)
    width = waves * lanes
    # The left block lies as it came. Its lines are padded so that they fall in different sets of the cache.
    if a.along == 1:
        left = cw.shared((schedule.rows, schedule.depth + lanes), dtype, alignment=CACHE_LINE_BYTES)
    else:
        left = cw.shared(
            (schedule.depth, covering(schedule.rows, lanes**2) * lanes**2 + lanes),
            dtype,
            alignment=CACHE_LINE_BYTES,
        ).T
    panels = cw.shared((schedule.columns // width, schedule.depth, width), dtype, alignment=CACHE_LINE_BYTES)
    sums = cw.shared((schedule.rows, schedule.columns + lanes), dtype, alignment=CACHE_LINE_BYTES)

    def store_left(index: Index, element: Any) -> None:
        left[shifted(index, step_along(a.along, lane))] = element

    def store_right(index: Index, element: Any) -> None:
        panel, column = divmod(index[0], width)
        panels[panel, index[1], column + lane] = element

    tile = tiling.own_tile(schedule)
    a, b = a.at_batch(tile.batch), b.at_batch(tile.batch)
    rows = int(min(a.axes[0].length - tile.row, schedule.rows))
    columns = int(min(b.axes[0].length - tile.column, schedule.columns))
    steps = max(tiling.steps, 1)
    for step in range(steps):
        start, depth = tile.depth_at(step, schedule), tiling.depth_left(tile, step, schedule)
        # Whole register blocks, so that none multiplies what an earlier tile left, which may be slow subnormals.
        _pack(store_left, a, (tile.row, start), (rows + -rows % height, depth), a.along)
        _pack(store_right, b, (tile.column, start), (columns + -columns % width, depth), 0)
        cw.wave_barrier()
        for row in range(0, rows, height):
            for column in range(0, columns, width):
                _multiply(
                    sums[row:, column:], left[row:], panels[column // width], depth, step == 0, schedule
                )
            if step == steps - 1:
                _finish(sums, tile, range(row, min(row + height, rows)), columns, epilogue)
        cw.wave_barrier()
