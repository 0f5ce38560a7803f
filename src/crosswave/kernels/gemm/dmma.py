"""The main loop for NVIDIA's float64 matrix instruction, fed by a ring of asynchronous copies.

Where that instruction is as fast as a float32 multiply-add, it serves float32 and complex64 too. Their tiles stay
narrow in shared memory and fragments are widened as they are used, so products are exact and a sum rounds once.
"""

from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np

import crosswave.lang as cw
from crosswave.dtypes import COMPLEX64, COMPLEX128, FLOAT32, FLOAT64, DType
from crosswave.kernels.gemm.epilogue import DirectWriter, TileEpilogue, group_memory
from crosswave.kernels.gemm.loaders import Feed, Tiles
from crosswave.kernels.gemm.operands import Operand, shifted
from crosswave.kernels.gemm.schedule import Schedule, Tiling, tile_layout, zero_fragments
from crosswave.kernels.gemm.tiles import SharedTile, Swizzle, operand_tiles, slot_offsets
from crosswave.lang import nvidia
from crosswave.launch import kernel
from crosswave.targets import Layout, Target

Fragments = tuple[tuple[Any, ...], ...]
"""A wave's of the left operand, and of the right."""

# Rows, columns, depth, waves, stages, and groups on a multiprocessor.
_SHAPES = {
    FLOAT32: (
        (128, 128, 16, (2, 4), 4, 1),
        (128, 64, 16, (2, 2), 4, 2),
        (96, 64, 16, (2, 2), 4, 2),
        (64, 64, 16, (2, 2), 4, 3),
        (32, 128, 16, (1, 4), 3, 4),
        (128, 32, 16, (4, 1), 3, 4),
        (32, 32, 32, (2, 2), 4, 4),
    ),
    FLOAT64: (
        (128, 128, 16, (2, 4), 4, 1),
        (128, 96, 16, (4, 2), 4, 1),
        (128, 64, 16, (2, 2), 4, 2),
        (96, 64, 16, (2, 2), 4, 2),
        (64, 64, 16, (2, 2), 6, 2),
        (32, 128, 16, (1, 4), 3, 3),
        (128, 32, 16, (4, 1), 3, 3),
        (32, 32, 16, (2, 2), 4, 4),
    ),
    COMPLEX64: (
        (64, 64, 8, (2, 2), 6, 2),
        (16, 128, 8, (1, 4), 3, 3),
        (128, 16, 8, (4, 1), 3, 3),
        (32, 32, 16, (2, 2), 4, 4),
    ),
    COMPLEX128: (
        (64, 64, 8, (2, 2), 6, 2),
        (16, 128, 8, (1, 4), 3, 3),
        (128, 16, 8, (4, 1), 3, 3),
        (32, 32, 8, (2, 2), 4, 4),
    ),
}
# Up to this depth the time goes on writing results, which wants many groups, wide tiles and little padding.
_SHALLOW = 64
_SHALLOW_SHAPES = ((32, 128, 8, (1, 4), 4, 4), (128, 32, 8, (4, 1), 4, 4), (32, 32, 16, (2, 2), 3, 6))


def schedules(dtype: DType, depth: int, target: Target) -> list[Schedule]:
    """The list is empty for a type or a chip that this loop does not suit."""
    instruction = target.matrix_instruction(FLOAT64)
    if dtype not in _SHAPES or instruction is None or instruction.family != "mma.sync":
        return []
    if dtype != _widened(dtype) and "fast_float64" not in target.features:
        return []
    shapes = _SHALLOW_SHAPES if depth <= _SHALLOW and dtype.kind == "f" else _SHAPES[dtype]
    found = (Schedule("dmma", dtype, *shape) for shape in shapes)
    return [replace(each, stages=min(each.stages, _most_stages(each, target))) for each in found]


def _most_stages(schedule: Schedule, target: Target) -> int:
    return target.shared_bytes // (schedule.stage_elements * schedule.dtype.itemsize)


def _widened(dtype: DType) -> DType:
    return COMPLEX128 if dtype.kind == "c" else FLOAT64


def is_crowded(schedule: Schedule) -> bool:
    """Whether there are other groups to fill a wave's pauses, and too few registers to avoid them."""
    return schedule.occupancy > 2


def _swizzle(operand: Operand, dtype: DType) -> Swizzle:
    """A fragment takes four elements from each line along the depth, or eight from each line across it."""
    if operand.along == 0 or dtype.itemsize == 8:
        return "quarters"
    return "xor" if dtype == FLOAT32 else "halves"


def _read(tile: SharedTile, fragment: Layout, wave: Any, outer: int, depth: int) -> Any:
    """Single elements land in the registers where the instruction wants them, as vectors would not."""
    row, column = fragment.thread_origin(cw.lane_id())
    tile = tile.at((wave * fragment.shape[0] + row, column))
    return cw.vector(*(tile.load(shifted((outer, depth), slot), 1) for slot in slot_offsets(fragment)))


def _part(items: Any, number: int, count: int) -> Any:
    return items[number * len(items) // count : (number + 1) * len(items) // count]


@dataclass(frozen=True)
class _Multiplier:
    """A wave's work. In a turn, it multiplies all its fragments at one depth."""

    unit: Any
    totals: Any
    schedule: Schedule

    def read(self, tiles: Tiles, side: int, number: int, depth: int) -> Any:
        """Side 0 is the left operand, and 1 the right."""
        instruction, waves = self.unit.instruction, self.schedule.waves
        fragment = instruction.b.transposed() if side else instruction.a
        wave = divmod(cw.local_id(0) // cw.wave_size(), waves[1])[side]
        return _read(tiles[side], fragment, wave, number * waves[side] * fragment.shape[0], depth)

    def first_fragments(self, tiles: Tiles) -> Fragments:
        sides = enumerate(self.totals.shape)
        return tuple(
            tuple(self.read(tiles, side, number, 0) for number in range(count)) for side, count in sides
        )

    def take_turn(self, fragments: Fragments, tiles: Tiles, depth: int, copies: tuple[Any, ...]) -> Fragments:
        """Gives the next turn's fragments, from this depth of these tiles.

        Their reads and the copies are dealt out between the rows of products. In a bunch, each copy would wait
        for the one before to release its address registers, and the matrix units would idle.
        """
        unit, totals = self.unit, self.totals
        down, across = totals.shape
        rights = tuple(each.astype(unit.dtype) for each in fragments[1])
        next_lefts: tuple[Any, ...] = ()
        next_rights: tuple[Any, ...] = ()
        for row, narrow in enumerate(fragments[0]):
            if not is_crowded(self.schedule):
                numbers = _part(range(across), row, down)
                next_rights += tuple(self.read(tiles, 1, each, depth) for each in numbers)
            left = narrow.astype(unit.dtype)
            for column, right in enumerate(rights):
                totals[row, column] = unit.multiply(left, right, totals[row, column])
            next_lefts += (self.read(tiles, 0, row, depth),)
            for copy in _part(copies, row, down):
                copy()
        if is_crowded(self.schedule):
            next_rights = tuple(self.read(tiles, 1, each, depth) for each in range(across))
        return next_lefts, next_rights


def _rounded(totals: Any, count: int, dtype: DType) -> Any:
    wide, rounded = totals.view(totals.dtype, count), cw.private(count, dtype)
    for slot in cw.unroll(range(count)):
        rounded[slot] = wide[slot]
    return rounded


@kernel
def dmma_gemm(
    a: Operand,
    b: Operand,
    epilogue: TileEpilogue,
    tiling: Tiling,
    schedule: Annotated[Schedule, cw.constexpr],
) -> None:
    """A step ends by reading the next one's first fragments, so that its last products can cover the barrier."""
    cw.occupancy(schedule.occupancy)
    unit = cw.matrix_unit(_widened(schedule.dtype))
    stages = schedule.stages
    layout = tile_layout(unit.instruction.c, schedule)
    memory, staged = group_memory(schedule.dtype, stages * schedule.stage_elements, layout, epilogue)
    ring = memory.view(schedule.dtype, (stages, schedule.stage_elements))
    swizzles = _swizzle(a, schedule.dtype), _swizzle(b, schedule.dtype)

    def tiles(stage: Any) -> Tiles:
        return operand_tiles(ring[stage], schedule, (a.along, b.along), swizzles)

    def wait_for_stage() -> None:
        nvidia.wait_for_copies(stages - 2)
        cw.barrier(shared_only=True)

    tile = tiling.own_tile(schedule)
    feed = Feed.of(a, b, tile, tiles(0), schedule, may_copy=True)
    for step in range(stages - 1):
        if step < tiling.steps:
            feed.commit(tiles(step), feed.start_copies(tiles(step), step))
        nvidia.commit_copies()  # Even an empty batch, so that the count of pending ones holds.

    multiplier = _Multiplier(unit, zero_fragments(unit, schedule), schedule)
    turns = schedule.depth // unit.k
    is_asynchronous = feed.a.is_asynchronous and feed.b.is_asynchronous
    # Asynchronous copies are dealt out among the products of every turn but the last.
    mingles = is_asynchronous and turns > 1 and not is_crowded(schedule)
    # Without a branch, which would part them from the products, copies run on for a few steps past the end.
    stops_copying = is_asynchronous and is_crowded(schedule)
    reading, writing = np.uint32(0), np.uint32(stages - 1)
    wait_for_stage()
    fragments = multiplier.first_fragments(tiles(reading))
    for step in range(stages - 1, tiling.steps + stages - 1):
        copies: tuple[Any, ...] = ()
        fetched: Any = (), ()
        if mingles:
            start, (left, right) = tile.depth_at(step, schedule), tiles(writing)
            copies = feed.a.copies_of(left, start) + feed.b.copies_of(right, start)
        elif not stops_copying or step < tiling.steps:
            fetched = feed.start_copies(tiles(writing), step)
        for turn in cw.unroll(range(1, turns)):
            some = _part(copies, turn - 1, turns - 1)
            fragments = multiplier.take_turn(fragments, tiles(reading), turn * unit.k, some)
        nvidia.commit_copies()
        feed.commit(tiles(writing), fetched)
        wait_for_stage()
        reading, writing = (reading + 1) % stages, reading
        fragments = multiplier.take_turn(fragments, tiles(reading), 0, ())

    nvidia.wait_for_copies()
    # Four lanes' pairs of sums are whole sectors already.
    is_wide = all(each.run >= 2 and each.grain.itemsize >= 4 for each in epilogue.outputs)
    writer = DirectWriter(schedule.columns) if epilogue.lies_in_rows and is_wide else staged
    sums = _rounded(multiplier.totals, layout.slot_count, schedule.dtype)
    epilogue.finish(sums, layout, cw.local_id(0), tile, writer)
