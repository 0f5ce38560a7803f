"""The main loop for NVIDIA's warp-level instructions for half types, fed by a ring of asynchronous copies.

It serves every chip from Ampere on, and on Hopper takes the operands that the copy engine cannot address.
"""

from typing import Annotated, Any

import numpy as np

import crosswave.lang as cw
from crosswave.dtypes import DType
from crosswave.kernels.gemm.epilogue import TileEpilogue, group_memory
from crosswave.kernels.gemm.loaders import Feed, Tiles
from crosswave.kernels.gemm.operands import Operand
from crosswave.kernels.gemm.schedule import Schedule, Tiling, tile_layout, zero_fragments
from crosswave.kernels.gemm.tiles import SharedTile, operand_tiles
from crosswave.lang import nvidia
from crosswave.launch import kernel

# Rows, columns, depth, waves, stages, and groups on a multiprocessor.
_SHAPES = (
    (128, 128, 32, (2, 2), 4, 2),
    (128, 128, 32, (2, 4), 2, 2),
    (128, 64, 32, (2, 2), 3, 3),
    (64, 64, 16, (2, 2), 4, 6),
    (32, 32, 64, (2, 2), 4, 4),
    (32, 256, 16, (1, 4), 4, 4),
    (256, 32, 16, (4, 1), 4, 4),
    (32, 256, 32, (1, 4), 3, 3),
    (32, 128, 64, (1, 4), 3, 3),
)


def schedules(dtype: DType) -> list[Schedule]:
    return [Schedule("mma.sync", dtype, *shape) for shape in _SHAPES]


def _lane_view(tile: SharedTile, outer: Any, depth: Any) -> SharedTile:
    """For `ldmatrix`, in which each eight lanes name the lines of the 8x8 matrix at their (outer, depth)."""
    line = cw.lane_id() % 8
    return tile.at((outer + line, depth) if tile.along == 1 else (outer, depth + line))


def _read(tile: SharedTile, outer: int, depth: int) -> Any:
    return nvidia.load_matrices(tile.memory, tile.offset((outer, depth)), transposed=tile.along == 0)


def _multiply(unit: Any, totals: Any, a_tile: SharedTile, b_tile: SharedTile, schedule: Schedule) -> None:
    """One read gives one fragment of a, or two of b."""
    waves_down, waves_across = schedule.waves
    wave_row, wave_column = divmod(cw.local_id(0) // cw.wave_size(), waves_across)
    high, low = divmod(cw.lane_id() // 8, 2)
    a_tile = _lane_view(a_tile, wave_row * unit.m + 8 * low, 8 * high)
    b_tile = _lane_view(b_tile, (high * waves_across + wave_column) * unit.n, 8 * low)
    for start in cw.unroll(range(0, schedule.depth, unit.k)):
        pairs = (
            _read(b_tile, outer, start) for outer in range(0, schedule.columns, 2 * waves_across * unit.n)
        )
        b = tuple(fragment for pair in pairs for fragment in (pair[:4], pair[4:]))
        for row in cw.unroll(range(totals.shape[0])):
            a = _read(a_tile, row * waves_down * unit.m, start)
            for column, fragment in enumerate(b):
                totals[row, column] = unit.multiply(a, fragment, totals[row, column])


@kernel
def mma_sync_gemm(
    a: Operand,
    b: Operand,
    epilogue: TileEpilogue,
    tiling: Tiling,
    schedule: Annotated[Schedule, cw.constexpr],
) -> None:
    cw.occupancy(schedule.occupancy)
    unit = cw.matrix_unit(schedule.dtype)
    stages = schedule.stages
    layout = tile_layout(unit.instruction.c, schedule)
    memory, writer = group_memory(schedule.dtype, stages * schedule.stage_elements, layout, epilogue)
    ring = memory.view(schedule.dtype, (stages, schedule.stage_elements))

    def tiles(stage: Any) -> Tiles:
        return operand_tiles(ring[stage], schedule, (a.along, b.along))

    tile = tiling.own_tile(schedule)
    feed = Feed.of(a, b, tile, tiles(0), schedule, may_copy=True)

    totals = zero_fragments(unit, schedule)
    fetched = feed.start_copies(tiles(0), 0)
    nvidia.commit_copies()
    feed.commit(tiles(0), fetched)
    # The first turns only fill the ring.
    writing = np.uint32(1)
    for step in range(2 - stages, tiling.steps):
        if step >= 0:
            nvidia.wait_for_copies(stages - 2)
            # This stage has arrived, and everyone has finished with the one before.
            cw.barrier(shared_only=True)
        reading = (writing + 1) % stages
        is_wanted = step + stages - 1 < tiling.steps
        if is_wanted:
            fetched = feed.start_copies(tiles(writing), step + stages - 1)
        nvidia.commit_copies()  # Even an empty batch, so that the count of pending ones holds.
        if step >= 0:
            _multiply(unit, totals, *tiles(reading), schedule)
        if is_wanted:
            feed.commit(tiles(writing), fetched)
        writing = reading

    nvidia.wait_for_copies()  # With no depth at all, the first is still under way.
    epilogue.finish(totals, layout, cw.local_id(0), tile, writer)
