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
from crosswave.kernels.gemm.operands import Operand
from crosswave.kernels.gemm.schedule import Schedule, Tiling, tile_layout, zero_fragments
from crosswave.kernels.gemm.tiles import SharedTile, operand_tiles, slot_offsets
from crosswave.lang import nvidia
from crosswave.launch import kernel
from crosswave.targets import Layout, Target

# Rows, columns, depth, waves, stages, and groups on a multiprocessor.
_SHAPES = {
    FLOAT32: (
        (128, 128, 16, (2, 4), 4, 1),
        (64, 64, 16, (2, 2), 4, 3),
        (32, 128, 16, (1, 4), 3, 4),
        (128, 32, 16, (4, 1), 3, 4),
        (32, 32, 32, (2, 2), 4, 4),
    ),
    FLOAT64: (
        (128, 128, 16, (2, 4), 4, 1),
        (128, 96, 16, (4, 2), 4, 1),
        (128, 64, 16, (4, 2), 4, 2),
        (64, 64, 16, (2, 2), 4, 3),
        (32, 128, 16, (1, 4), 3, 3),
        (128, 32, 16, (4, 1), 3, 3),
        (32, 32, 16, (2, 2), 4, 4),
    ),
    COMPLEX64: (
        (64, 64, 16, (2, 2), 4, 2),
        (16, 128, 8, (1, 4), 3, 3),
        (128, 16, 8, (4, 1), 3, 3),
        (32, 32, 16, (2, 2), 4, 4),
    ),
    COMPLEX128: (
        (64, 64, 8, (2, 2), 4, 2),
        (16, 128, 8, (1, 4), 3, 3),
        (128, 16, 8, (4, 1), 3, 3),
        (32, 32, 8, (2, 2), 4, 4),
    ),
}
# Up to this depth the time goes on writing results, which wants many groups, wide tiles and little padding.
_SHALLOW = 64
_SHALLOW_SHAPES = ((32, 128, 8, (1, 4), 4, 4), (128, 32, 8, (4, 1), 4, 4), (32, 32, 16, (2, 2), 3, 6))


def schedules(dtype: DType, depth: int, target: Target) -> list[Schedule]:
    """None, for a type or a chip that this loop does not suit."""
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


@dataclass(frozen=True)
class _FragmentTile(SharedTile):
    """Swizzled for reads that take four elements from each of eight lines, or eight from each of four."""

    def _place(self, index: Any) -> Any:
        line, position = index[1 - self.along], index[self.along]
        lines, length = self.shape[1 - self.along], self.shape[self.along]
        itemsize = self.memory.dtype.itemsize
        chunk, bank_row = 16 // itemsize, 128 // itemsize
        width = min(length, bank_row)
        panel, position = divmod(position, width)
        key = line // (bank_row // width) * (itemsize // 4 if self.along == 1 else 2)
        return (panel * lines + line) * width + (position ^ key % (width // chunk) * chunk)


def _read(tile: SharedTile, fragment: Layout, wave: Any, waves: int, depth: int) -> tuple[Any, ...]:
    """A wave's fragments at one depth. Single elements land where the instruction wants them, as vectors would not."""
    height = fragment.shape[0]
    outer, inner = fragment.thread_origin(cw.lane_id())
    tile = tile.at((wave * height + outer, inner))
    return tuple(
        cw.vector(*(tile.load((start + row, depth + column), 1) for row, column in slot_offsets(fragment)))
        for start in range(0, tile.shape[0], waves * height)
    )


def _multiply(unit: Any, totals: Any, lefts: tuple[Any, ...], rights: tuple[Any, ...]) -> None:
    rights = tuple(each.astype(unit.dtype) for each in rights)
    for row, left in enumerate(lefts):
        widened = left.astype(unit.dtype)
        for column, right in enumerate(rights):
            totals[row, column] = unit.multiply(widened, right, totals[row, column])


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
    memory, writer = group_memory(schedule.dtype, stages * schedule.stage_elements, layout, epilogue)
    ring = memory.view(schedule.dtype, (stages, schedule.stage_elements))
    fragments = unit.instruction.a, unit.instruction.b.transposed()
    wave = divmod(cw.local_id(0) // cw.wave_size(), schedule.waves[1])

    def tiles(stage: Any) -> Tiles:
        plain = operand_tiles(ring[stage], schedule, (a.along, b.along))
        left, right = (_FragmentTile(each.memory, each.shape, each.along) for each in plain)
        return left, right

    def read(stage: Any, depth: int) -> tuple[Any, ...]:
        sides = zip(tiles(stage), fragments, wave, schedule.waves, strict=True)
        return tuple(_read(*side, depth) for side in sides)

    def wait_for_stage() -> None:
        nvidia.wait_for_copies(stages - 2)
        cw.barrier(shared_only=True)

    tile = tiling.own_tile(schedule)
    feed = Feed.of(a, b, tile, tiles(0), schedule, may_copy=True)
    for step in range(stages - 1):
        if step < tiling.steps:
            feed.commit(tiles(step), feed.start_copies(tiles(step), step))
        nvidia.commit_copies()  # Even an empty batch, so that the count of pending ones holds.

    # A branch keeps the copies' arithmetic from mingling with the products, so other groups must cover for it.
    skips_copies = schedule.occupancy > 2 and feed.a.is_asynchronous and feed.b.is_asynchronous
    totals = zero_fragments(unit, schedule)
    reading, writing = np.uint32(0), np.uint32(stages - 1)
    wait_for_stage()
    operands = read(reading, 0)
    for step in range(stages - 1, tiling.steps + stages - 1):
        fetched: Any = (), ()
        if not skips_copies or step < tiling.steps:
            fetched = feed.start_copies(tiles(writing), step)
        nvidia.commit_copies()
        for depth in cw.unroll(range(unit.k, schedule.depth + 1, unit.k)):
            _multiply(unit, totals, *operands)
            if depth == schedule.depth:
                feed.commit(tiles(writing), fetched)
                wait_for_stage()
                reading, writing = (reading + 1) % stages, reading
            operands = read(reading, depth % schedule.depth)

    nvidia.wait_for_copies()
    # Four lanes' pairs of sums are whole sectors already.
    is_wide = all(each.run >= 2 and each.grain.itemsize >= 4 for each in epilogue.outputs)
    is_direct = epilogue.lies_in_rows and is_wide
    sums = _rounded(totals, layout.slot_count, schedule.dtype)
    epilogue.finish(
        sums, layout, cw.local_id(0), tile, DirectWriter(schedule.columns) if is_direct else writer
    )
