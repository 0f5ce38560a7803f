"""The main loop for types and chips with no matrix instruction: each thread sums outer products in registers."""

import functools
from dataclasses import dataclass
from typing import Annotated, Any

import crosswave.lang as cw
from crosswave.dtypes import DType, accumulator_for
from crosswave.kernels.gemm.epilogue import DirectWriter, TileEpilogue, group_memory
from crosswave.kernels.gemm.loaders import Feed, Tiles
from crosswave.kernels.gemm.operands import Operand
from crosswave.kernels.gemm.schedule import Schedule, Tiling, tile_layout
from crosswave.kernels.gemm.semirings import Semiring
from crosswave.kernels.gemm.tiles import CHUNK_BYTES, SharedTile, operand_tiles
from crosswave.launch import kernel
from crosswave.targets import Layout, Mode, Target

# For each size of accumulator: rows, columns, depth and threads.
_SHAPES = {
    4: (
        (128, 128, 8, 256),
        (64, 128, 8, 128),
        (64, 64, 16, 256),
        (32, 256, 8, 128),
        (256, 32, 8, 128),
        (32, 128, 16, 128),
    ),
    8: ((64, 64, 16, 256), (16, 128, 8, 128), (128, 16, 8, 128)),
    16: ((32, 32, 8, 256),),
}


def schedules(dtype: DType, target: Target) -> list[Schedule]:
    accumulator = accumulator_for(dtype)
    height, width = _wave_layout(target, accumulator).shape
    found = []
    for rows, columns, depth, threads in _SHAPES[accumulator.itemsize]:
        waves = threads // target.wave_size
        grids = [(waves >> bits, 1 << bits) for bits in range(waves.bit_length())]
        # A thread reads least from shared memory when its sums are nearest to a square.
        blocks = {grid: (rows // (grid[0] * height), columns // (grid[1] * width)) for grid in grids}
        grid = min((each for each in grids if all(blocks[each])), key=lambda each: sum(blocks[each]))
        # As many groups would leave a wave of 64 too few registers on GCN.
        occupancy = (512 if target.wave_size == 32 else 256) // threads
        found.append(Schedule("fma", dtype, rows, columns, depth, grid, 2, occupancy))
    return found


@functools.cache
def _wave_layout(target: Target, dtype: DType) -> Layout:
    """The least that a wave computes at once."""
    run = CHUNK_BYTES // dtype.itemsize
    lanes = Mode(8, column=run), Mode(target.wave_size // 8, row=run)
    return Layout(lanes, (Mode(run, column=1), Mode(run, row=1)))


@dataclass(frozen=True)
class _Multiplier:
    """A thread's sums are a grid of square blocks, each the outer product of a run from either tile."""

    tiles: Tiles
    """As seen from the thread's first row and column."""
    blocks: Any
    semiring: Semiring

    def accumulate(self, position: Any) -> None:
        """Add the products at one position in the depth."""
        down, across, run, _ = self.blocks.shape
        right_runs = self._read(self.tiles[1], across, position)
        for i, left in enumerate(self._read(self.tiles[0], down, position)):
            for j, right in enumerate(right_runs):
                for line, factor in enumerate(left):
                    sums = self.blocks[i, j, line]
                    cw.store_vector(
                        sums, 0, self.semiring.accumulate(cw.load_vector(sums, 0, run), factor, right)
                    )

    def _read(self, tile: SharedTile, count: int, position: Any) -> tuple[Any, ...]:
        starts = range(0, tile.shape[0], tile.shape[0] // count)
        return tuple(tile.load((start, position), self.blocks.shape[-1]) for start in starts)


@kernel
def fma_gemm(
    a: Operand,
    b: Operand,
    epilogue: TileEpilogue,
    tiling: Tiling,
    schedule: Annotated[Schedule, cw.constexpr],
) -> None:
    """Shared memory holds two steps: one is multiplied while the next arrives through registers."""
    cw.occupancy(schedule.occupancy)
    dtype = accumulator_for(schedule.dtype)
    fragment = _wave_layout(cw.target(), dtype)
    layout = tile_layout(fragment, schedule)
    memory, staged = group_memory(dtype, 2 * schedule.stage_elements, layout, epilogue)
    stages = memory.view(dtype, (2, schedule.stage_elements))

    def tiles(step: Any) -> Tiles:
        return operand_tiles(stages[step % 2], schedule, (0, 0), ("none", "none"))

    tile = tiling.own_tile(schedule)
    feed = Feed.of(a, b, tile, tiles(0), schedule)
    run = fragment.run(1)
    down = schedule.rows // (fragment.shape[0] * schedule.waves[0])
    across = schedule.columns // (fragment.shape[1] * schedule.waves[1])
    totals = cw.private((down, across, run, run), dtype)
    totals.fill(schedule.semiring.zero(schedule.dtype))
    row, column = layout.thread_origin(cw.local_id(0))

    feed.commit(tiles(0), feed.fetch(0))
    for step in range(tiling.steps):
        cw.barrier(shared_only=True)
        fetched = feed.fetch(step + 1)
        a_tile, b_tile = tiles(step)
        multiplier = _Multiplier((a_tile.at((row, 0)), b_tile.at((column, 0))), totals, schedule.semiring)
        if schedule.semiring.is_ordinary:
            for position in cw.unroll(range(schedule.depth)):
                multiplier.accumulate(position)
        else:
            for position in range(tiling.depth_left(tile, step, schedule)):
                multiplier.accumulate(position)
        feed.commit(tiles(step + 1), fetched)

    # Lanes lie along rows, so only an output that runs the other way needs regrouping.
    writer = DirectWriter(schedule.columns) if epilogue.lies_in_rows else staged
    epilogue.finish(totals, layout, cw.local_id(0), tile, writer)
