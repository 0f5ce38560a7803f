"""The main loop for many tokens of a half type: weights are rounded to it, and go to `wgmma` from registers.

The copy engine brings the activations, a panel at a time. While one panel is multiplied, the weights for the
next are decoded.
"""

from typing import Annotated, Any

import numpy as np

import crosswave.lang as cw
from crosswave.dtypes import DType
from crosswave.kernels.gemm.tiles import BANK_ROW_BYTES
from crosswave.kernels.quantised.blocks import RUN
from crosswave.kernels.quantised.hopper.tiling import STAGES, STEP, Tile, TileSchedule, barriers
from crosswave.kernels.quantised.sums import Problem
from crosswave.lang import nvidia
from crosswave.launch import TensorMap, kernel
from crosswave.runtime import View
from crosswave.targets import Mode
from crosswave.targets.matrix import warpgroup_accumulator

_PANEL = BANK_ROW_BYTES // 2
_PANELS = STEP // _PANEL
"""The ring holds a step's."""
_PANEL_RUNS = _PANEL // RUN
_WAVE_ROWS, _WARPGROUP_ROWS = 16, 64


def loop_bytes(tokens: int, dtype: DType) -> int:
    return tokens * STEP * dtype.itemsize


def map_activations(x: View, schedule: TileSchedule) -> TensorMap:
    return TensorMap(x.transpose((1, 0, 2)), (1, schedule.tokens, _PANEL), BANK_ROW_BYTES)


def _left_operand(lines: tuple[Any, ...], run: int, dtype: Any) -> Any:
    columns = tuple(first + cw.lane_id() % 4 * 2 for first in (0, RUN // 2))
    return cw.vector(*(line.run(run, column, 2).values() for column in columns for line in lines)).astype(
        dtype
    )


@kernel
def rounded_product(
    problem: Problem,
    blocks: Any,
    x: Any,
    row_tiles: cw.Divisor,
    token_tiles: cw.Divisor,
    schedule: Annotated[TileSchedule, cw.constexpr],
) -> None:
    tile = Tile.own(problem, blocks, (row_tiles, token_tiles), schedule, loop_bytes(schedule.tokens, x.dtype))
    panels, full = tile.memory.view(x.dtype, (_PANELS, schedule.tokens * _PANEL)), barriers(_PANELS)

    def fetch_panel(step: Any, number: int) -> None:
        if cw.local_id(0) == 0 and step < tile.steps:
            nvidia.arrive(full, number, expecting=schedule.tokens * BANK_ROW_BYTES)
            position = tile.batch, tile.token, tile.depth(step) + number * _PANEL
            nvidia.load_tile(panels[number], x, position, full, number)

    warpgroups = Mode(schedule.rows // _WARPGROUP_ROWS, row=_WARPGROUP_ROWS)
    layout = warpgroup_accumulator(schedule.tokens).extended((warpgroups,))
    totals = cw.private(layout.slot_count, np.float32)
    totals.fill(0)
    row = cw.wave_id() * _WAVE_ROWS + cw.lane_id() // 4

    cw.barrier(shared_only=True)
    for step in cw.unroll(range(STAGES)):
        tile.fetch(step)
    for number in cw.unroll(range(_PANELS)):
        fetch_panel(0, number)
    for step in range(tile.steps):
        lines = tile.fetched(step, (row, row + _WAVE_ROWS // 2))
        for number in cw.unroll(range(_PANELS)):
            runs = range(number * _PANEL_RUNS, (number + 1) * _PANEL_RUNS)
            operands = tuple(_left_operand(lines, run, x.dtype) for run in runs)
            right = nvidia.shared_matrix(panels[number], BANK_ROW_BYTES, 0, 8 * BANK_ROW_BYTES)
            nvidia.wait_for_phase(full, number, step % 2)
            nvidia.warpgroup_fence(totals)
            for place, left in enumerate(operands):
                nvidia.warpgroup_multiply(totals, left, right.advanced(place * RUN))
            nvidia.warpgroup_commit()
            # One batch stays in flight. Past the barrier, all have finished with the panel before it.
            nvidia.warpgroup_wait(totals, pending=1)
            cw.barrier(shared_only=True)
            if number > 0:
                fetch_panel(step + 1, number - 1)
            elif step > 0:
                fetch_panel(step, _PANELS - 1)
        tile.fetch(step + STAGES)
    nvidia.warpgroup_wait(totals)
    tile.finish(totals, layout)
