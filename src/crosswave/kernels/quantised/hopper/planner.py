"""Chooses between the two main loops, the size of a tile, and how many groups share one."""

from dataclasses import replace
from typing import Any

from crosswave.kernels.gemm.matrices import WIDEST_ACCESS
from crosswave.kernels.gemm.schedule import covering
from crosswave.kernels.quantised.hopper import exact, rounded
from crosswave.kernels.quantised.hopper.tiling import LANES, STEP, TileSchedule, map_blocks
from crosswave.kernels.quantised.weights import StoredWeights
from crosswave.runtime import View
from crosswave.targets import Target

_EXACT = (TileSchedule(128, 8, 128, 4), TileSchedule(256, 16, 256, 2), TileSchedule(256, 32, 256, 1))
_ROUNDED = tuple(TileSchedule(128, tokens, 256, 1, rounds=True) for tokens in (32, 64, 128, 256))
MOST_EXACT_HALVES = 16
"""With more tokens of a half type, the weights are rounded to it."""
_PARTS = (1, 2, 4, 8)
_RESERVED_BYTES = 2048
"""Of shared memory, for a group's barriers and for the system."""

# The cost model's unit is the time in which a multiprocessor multiplies a step of one row by one token.
_DECODING_COST = {False: 10, True: 128}
"""Of a step of one row, in each loop."""
_FIXED_STEPS = 2
"""What starting and finishing a tile add."""
_BUSY_WAVES = 8
"""Fewer leave a multiprocessor waiting."""


def _can_map(view: View) -> bool:
    axes = zip(view.shape[:-1], view.strides[:-1], strict=True)
    steps = (stride * view.dtype.itemsize for size, stride in axes if size > 1)
    is_aligned = view.alignment >= WIDEST_ACCESS and all(each > 0 == each % WIDEST_ACCESS for each in steps)
    return is_aligned and view.strides[-1] == 1 and view.size > 0 and max(view.shape) < 2**31 - 2**12


def _within_memory(schedule: TileSchedule, x: View, weights: StoredWeights, target: Target) -> TileSchedule:
    own = (rounded if schedule.rounds else exact).loop_bytes(schedule.tokens, x.dtype)
    size = own + schedule.ring_bytes(weights.format) + _RESERVED_BYTES
    return replace(
        schedule, occupancy=min(schedule.occupancy, (target.shared_bytes + _RESERVED_BYTES // 2) // size)
    )


def _cost(schedule: TileSchedule, x: View, weights: StoredWeights, multiprocessors: int) -> float:
    """The busiest multiprocessor's time."""
    (tokens, batch, depth), rows = x.shape, weights.shape[1]
    tiles = batch * covering(rows, schedule.rows) * covering(tokens, schedule.tokens)
    each = covering(tiles * schedule.parts, multiprocessors)
    step = schedule.rows * (schedule.tokens + _DECODING_COST[schedule.rounds])
    waves = min(each, schedule.occupancy) * schedule.threads // LANES
    working = each * covering(depth, STEP * schedule.parts) * max(_BUSY_WAVES / waves, 1)
    return step * (working + covering(each, schedule.occupancy) * _FIXED_STEPS)


def choose(
    x: View, weights: StoredWeights, may_round: bool, target: Target, multiprocessors: int
) -> TileSchedule | None:
    """None unless the copy engine can reach the weights."""
    if "warpgroup_matrix" not in target.features or weights.format.decode is None:
        return None
    if not _can_map(weights.blocks):
        return None
    rounds = may_round and x.dtype.itemsize == 2 and x.shape[0] > MOST_EXACT_HALVES and _can_map(x)
    tiles = (_within_memory(each, x, weights, target) for each in (_ROUNDED if rounds else _EXACT))
    candidates = (replace(each, parts=parts) for each in tiles if each.occupancy for parts in _PARTS)
    return min(candidates, key=lambda each: _cost(each, x, weights, multiprocessors))


def kernel_and_maps(schedule: TileSchedule, x: View, weights: StoredWeights) -> tuple[Any, tuple[Any, ...]]:
    blocks = map_blocks(weights, schedule)
    if schedule.rounds:
        return rounded.rounded_product, (blocks, rounded.map_activations(x, schedule))
    return exact.exact_product, (blocks,)
