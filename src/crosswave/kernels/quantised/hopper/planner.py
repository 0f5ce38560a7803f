"""Chooses between the two main loops, the size of a tile, and how many groups share one."""

from dataclasses import replace
from typing import Any

from crosswave.kernels.gemm.matrices import WIDEST_ACCESS
from crosswave.kernels.layouts import covering
from crosswave.kernels.quantised.hopper import exact, rounded
from crosswave.kernels.quantised.hopper.tiling import STEP, TileSchedule, map_blocks
from crosswave.kernels.quantised.lanes import LANES
from crosswave.kernels.quantised.weights import StoredWeights, row_alignment
from crosswave.runtime import View
from crosswave.targets import Target

_EXACT = (
    TileSchedule(rows=128, tokens=8, threads=128, occupancy=4),
    TileSchedule(rows=256, tokens=16, threads=256, occupancy=2),
    TileSchedule(rows=256, tokens=32, threads=256, occupancy=1),
)
_ROUNDED = tuple(
    TileSchedule(rows=128, tokens=tokens, threads=256, occupancy=occupancy, rounds=True)
    for tokens, occupancy in ((32, 2), (64, 2), (128, 1), (256, 1))
)
_MOST_EXACT_HALVES = 16
"""With more tokens of a half type, the weights are rounded to it."""
_LONGEST_AXIS = 2**30
_PARTS = range(1, 9)
_RESERVED_BYTES = 2048
"""Of shared memory, for a group's barriers and for the system."""

# The cost model's unit is the time in which a multiprocessor multiplies a step of one row by one token.
_DECODING_COST = {False: 10, True: 128}
"""Of a step of one row, in each loop."""
_FIXED_STEPS = 2
"""What starting and finishing a tile add."""
_WAITING_WAVES = 2
"""With so few, a multiprocessor would wait for half of its time."""
_CLUSTERED_SHARE = 0.91
"""Of the multiprocessors, what clusters of more than two groups can count on."""


def _can_map(view: View) -> bool:
    is_forwards = all(stride > 0 for size, stride in zip(view.shape, view.strides, strict=True) if size > 1)
    is_aligned = row_alignment(view) == WIDEST_ACCESS and view.strides[-1] == 1
    return is_forwards and is_aligned and view.size > 0 and max(view.shape) <= _LONGEST_AXIS


def _within_memory(schedule: TileSchedule, x: View, weights: StoredWeights, target: Target) -> TileSchedule:
    own = (rounded if schedule.rounds else exact).loop_bytes(schedule.tokens, x.dtype)
    size = own + schedule.ring_bytes(weights.format) + _RESERVED_BYTES
    fitting = (target.shared_bytes + _RESERVED_BYTES // 2) // size
    return replace(schedule, occupancy=min(schedule.occupancy, fitting))


def _cost(schedule: TileSchedule, x: View, weights: StoredWeights, multiprocessors: int) -> float:
    """The busiest multiprocessor's time."""
    (tokens, batch, depth), rows = x.shape, weights.shape[1]
    tiles = batch * covering(rows, schedule.rows) * covering(tokens, schedule.tokens)
    usable = multiprocessors if schedule.parts <= 2 else int(multiprocessors * _CLUSTERED_SHARE)
    each = covering(tiles * schedule.parts, max(usable, 1))
    step = schedule.rows * (schedule.tokens + _DECODING_COST[schedule.rounds])
    waves = min(each, schedule.occupancy) * schedule.threads // LANES
    working = each * covering(depth, STEP * schedule.parts) * (1 + _WAITING_WAVES / waves)
    return step * (working + covering(each, schedule.occupancy) * _FIXED_STEPS)


def choose(
    x: View, weights: StoredWeights, may_round: bool, target: Target, multiprocessors: int
) -> TileSchedule | None:
    """None unless the copy engine can reach the weights."""
    if "warpgroup_matrix" not in target.features or weights.format.decode is None:
        return None
    if not _can_map(weights.blocks):
        return None
    rounds = may_round and x.dtype.itemsize == 2 and x.shape[0] > _MOST_EXACT_HALVES and _can_map(x)
    tiles = (_within_memory(each, x, weights, target) for each in (_ROUNDED if rounds else _EXACT))
    candidates = (replace(each, parts=parts) for each in tiles if each.occupancy for parts in _PARTS)
    return min(candidates, key=lambda each: _cost(each, x, weights, multiprocessors))


def kernel_and_maps(schedule: TileSchedule, x: View, weights: StoredWeights) -> tuple[Any, tuple[Any, ...]]:
    blocks = map_blocks(weights, schedule)
    if schedule.rounds:
        return rounded.rounded_product, (blocks, rounded.map_activations(x, schedule))
    return exact.exact_product, (blocks,)
