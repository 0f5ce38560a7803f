"""Chooses how work-items share the rows of a problem."""

import dataclasses
import math
from typing import NamedTuple

from crosswave.kernels.layouts import (
    VECTOR_BYTES,
    covering,
    divisors_of,
    fewest_axes,
    power_of_two_covering,
    takes_vectors,
)
from crosswave.kernels.reductions.operators import Operator
from crosswave.kernels.reductions.problems import Problem
from crosswave.kernels.reductions.relay import can_relay
from crosswave.kernels.reductions.tiles import Tile
from crosswave.kernels.reductions.walking import Ends, Rows
from crosswave.lang import Divisor
from crosswave.runtime import View
from crosswave.targets import Target

Shape = tuple[int, ...]

_GROUP = 256
# As many as a multiprocessor holds at once. More would add a round that is partly empty, and more to combine.
_GROUPS_TO_FILL = 6
# A second launch costs about as much as this many steps of an ordinary group.
_LEAST_STEPS_TO_SPLIT = 16
# Rounding error grows with the length of the chain that one work-item adds up.
_MOST_STEPS = 512
# Rows of this many vectors use whole cache lines.
_NARROWEST_BLOCK = 8
_UNALIGNED_BLOCK_BYTES = 256
# Such a row has a work-item for each element of its ends.
_SHORTEST_WITH_ENDS = 512
_COMBINING_DEPTH = 8
# Problems of fewer elements would rather share a kernel than have the one that fits best.
_LARGE = 1 << 18
_SHORT_PIECE_BYTES = 64
_MOST_HELD_BYTES = 128
_MOST_SHARED_BYTES = 32 * 1024
_CPU_ELEMENTS_TO_SHARE = 1 << 16
# Fewer take about a microsecond in any kernel, and an unrolled one takes several times longer to compile.
_CPU_ELEMENTS_TO_UNROLL = 1 << 11


class Arrangement(NamedTuple):
    problem: Problem
    """With its axes in the kernel's order."""
    rows: Rows
    blocks: int
    """The groups that it takes to cover all rows."""
    splits: int
    """The groups that share one row."""


def arrange(
    problem: Problem, row_rank: int, target: Target, multiprocessors: int, scans: bool = False
) -> Arrangement:
    """The first `row_rank` axes of the problem's arrays number the rows."""
    problem, row_shape, column_shape, across = _oriented(problem, row_rank, target, scans)
    width, ends = _vector_width(problem, across, target), None
    if not (across or scans or target.backend == "cpu"):
        width, ends = _between_ends(problem, width)
    height, breadth = (width, 1) if across else (1, width)
    count, length = math.prod(row_shape) // height, math.prod(column_shape) // breadth
    if target.backend == "cpu":
        tile = _cpu_tile(problem, length, across, width, target)
    elif across:
        tile = _tile_across(problem, row_shape, length, width, multiprocessors)
    else:
        tile = _tile_along(problem, length, width, target, rereads=problem.walks > 1 and not scans)
        # Padding costs as much arithmetic as elements do.
        if tile.whole and not scans and problem.arrays[0].size >= _LARGE:
            tile = dataclasses.replace(tile, depth=covering(length, tile.lanes), snug=True)

    blocks, steps = covering(count, tile.rows), covering(length, tile.step)
    splits = 1 if tile.whole else _splits(problem, tile, blocks, steps, target, multiprocessors)
    if scans and splits > 1 and can_relay(tile, problem.passes[0].operators[0], target):
        tile, splits = dataclasses.replace(tile, whole=True), steps
    chunk = covering(steps, splits) * tile.step

    fast_shape = row_shape if across else column_shape
    neighbours = min(tile.rows if across else tile.lanes, target.wave_size)
    rows = Rows(
        tile,
        count,
        length,
        chunk,
        _divisors(row_shape, height),
        _divisors(column_shape, breadth),
        repeats=tuple(view.strides[-1] == 0 for view in problem.inputs),
        unbroken=neighbours if len(fast_shape) > 1 and fast_shape[-1] % (neighbours * width) == 0 else 1,
        ends=ends,
    )
    return Arrangement(problem, rows, blocks, covering(length, chunk))


def for_combining(arrangement: Arrangement, target: Target) -> Arrangement:
    """For a last launch that only combines what the groups found. It is all waiting, so it takes few steps."""
    problem, rows, blocks, splits = arrangement
    if target.backend == "cpu" or not rows.tile.across:
        return Arrangement(problem, rows, blocks, 1)
    depth = min(rows.tile.depth, _COMBINING_DEPTH)
    lanes = min(power_of_two_covering(covering(splits, depth)), _GROUP)
    tile = dataclasses.replace(rows.tile, rows=_GROUP // lanes, lanes=lanes, depth=depth)
    return Arrangement(
        problem, dataclasses.replace(rows, tile=tile, unbroken=1), covering(rows.count, tile.rows), 1
    )


def _oriented(
    problem: Problem, row_rank: int, target: Target, scans: bool
) -> tuple[Problem, Shape, Shape, bool]:
    """Order the axes as the largest array lies in memory.

    Gives the shapes that number the rows and that run along one, and whether the former now comes last.
    """
    arrays = problem.arrays
    leader = max(range(len(arrays)), key=lambda place: _footprint(arrays[place]))
    ordered = scans or any(operator.locates for operator in _operators(problem))
    outer = fewest_axes(arrays, range(row_rank), leader)
    inner = fewest_axes(arrays, range(row_rank, arrays[0].ndim), None if ordered else leader)
    count, length = outer[0].size, inner[0].size
    across = 0 < abs(outer[leader].strides[-1]) < (abs(inner[leader].strides[-1]) or math.inf)
    if target.backend == "cpu" and min(count, length) < target.wave_size // 2:
        # The lanes of a register go whichever way has enough elements for them.
        across = count > length
    pairs = zip(inner, outer, strict=True) if across else zip(outer, inner, strict=True)
    return _with_arrays(problem, [_joined(*pair) for pair in pairs]), outer[0].shape, inner[0].shape, across


def _footprint(view: View) -> int:
    sizes = (size for size, stride in zip(view.shape, view.strides, strict=True) if stride)
    return math.prod(sizes) * view.dtype.itemsize


def _joined(slow: View, fast: View) -> View:
    return slow.restrided((*slow.shape, *fast.shape), (*slow.strides, *fast.strides))


def _with_arrays(problem: Problem, arrays: list[View]) -> Problem:
    remaining = iter(arrays)
    names = ("inputs", "outputs", "row_inputs", "row_outputs")
    fields = {name: tuple(next(remaining) for _ in getattr(problem, name)) for name in names}
    return dataclasses.replace(problem, **fields)  # type: ignore[arg-type]


def _divisors(shape: Shape, width: int) -> tuple[Divisor, ...]:
    return divisors_of((*shape[:-1], shape[-1] // width))


def _operators(problem: Problem) -> list[Operator]:
    return [operator for each in problem.passes for operator in each.operators]


def _vector_width(problem: Problem, across: bool, target: Target) -> int:
    moving = [view for view in (*problem.inputs, *problem.outputs) if view.strides[-1] != 0]
    if not moving:
        return 1
    if target.backend == "cpu" and (not across or moving[0].size < _CPU_ELEMENTS_TO_UNROLL):
        # Neighbouring work-items already share a SIMD register.
        return 1
    width = _widest(moving)
    if 2 * sum(map(takes_vectors, moving)) < len(moving):
        return 1
    state_bytes = sum(part.itemsize for operator in _operators(problem) for part in operator.parts)
    while width > 1 and across and _GROUP * width * state_bytes > _MOST_SHARED_BYTES:
        width //= 2
    return math.gcd(width, moving[0].shape[-1])


def _between_ends(problem: Problem, width: int) -> tuple[int, Ends | None]:
    """Long rows of any length take whole vectors in their middles, if all arrays are out of line alike."""
    moving = [view for view in (*problem.inputs, *problem.outputs) if view.strides[-1] != 0]
    if not moving or moving[0].ndim > 2 or moving[0].shape[1] < _SHORTEST_WITH_ENDS:
        return width, None
    widest = _widest(moving)
    lags = {-view.strides[0] % widest for view in moving}
    in_line = all(view.strides[1] == 1 and view.alignment >= VECTOR_BYTES for view in moving)
    if width == widest or len(lags) > 1 or not in_line:
        return width, None
    return widest, Ends(lags.pop(), moving[0].shape[1])


def _widest(views: list[View]) -> int:
    return min(VECTOR_BYTES // max(view.dtype.itemsize for view in views), 8)


def _depth(problem: Problem, width: int) -> int:
    """Each work-item keeps 32 to 64 bytes of loads in flight, unless many inputs make that a lot of code."""
    is_narrow = all(view.dtype.itemsize < 4 for view in problem.inputs)
    if width == 1:
        depth = 16 if is_narrow and problem.walks == 1 else 8
    else:
        # Elements that are held are widened, and too many registers leave room for too few groups.
        depth = 2 if width > 4 and problem.walks > 1 else 4
    return max(depth // power_of_two_covering(covering(problem.reduced, 2) or 1), 1)


def _tile_across(problem: Problem, row_shape: Shape, length: int, width: int, multiprocessors: int) -> Tile:
    count, itemsize = math.prod(row_shape) // width, min(view.dtype.itemsize for view in problem.arrays)
    depth = min(_depth(problem, width), power_of_two_covering(length))
    # Narrower blocks are more, and leave less to be combined between groups.
    rows = _NARROWEST_BLOCK * (4 if count >= 32 * multiprocessors else 1)
    if width == 1:
        # The block may start anywhere in a cache line, and must be wide beside the part that it wastes.
        rows = min(_UNALIGNED_BLOCK_BYTES // itemsize, _GROUP // 2)
    # Where only a few rows lie side by side, what follows them in memory is their next elements.
    neighbours = row_shape[-1] // width if row_shape[-1] * itemsize < _SHORT_PIECE_BYTES else count
    rows = min(power_of_two_covering(neighbours), rows)
    lanes = min(power_of_two_covering(covering(length, depth)), _GROUP // rows)
    return Tile(_GROUP // lanes, lanes, depth, width, across=True, whole=lanes * depth >= length)


def _tile_along(problem: Problem, length: int, width: int, target: Target, rereads: bool) -> Tile:
    # Four vectors side by side use whole sectors of the cache. Shorter rows do that by lying together.
    depth = min(
        _depth(problem, width), power_of_two_covering(length if length * width <= 4 else covering(length, 4))
    )
    lanes = power_of_two_covering(covering(length, depth))
    most = target.largest_group if rereads else _GROUP
    # A row that fits the group's registers is read only once.
    held = width * sum(max(view.dtype.itemsize, 4) for view in problem.inputs[: problem.reduced])
    if rereads and length * held <= most * _MOST_HELD_BYTES:
        while lanes > _GROUP and 0 < 2 * depth * held <= _MOST_HELD_BYTES:
            lanes, depth = lanes // 2, 2 * depth
    elif rereads and depth * len(problem.inputs) < 4:
        # Nothing is held, so the registers can go to loads.
        lanes, depth = lanes // 2, 2 * depth
    if rereads and lanes == 2 * target.wave_size and 2 * depth * held <= _MOST_HELD_BYTES:
        lanes, depth = lanes // 2, 2 * depth  # One wave needs no barrier.
    return Tile(max(_GROUP // lanes, 1), min(lanes, most), depth, width, across=False, whole=lanes <= most)


def _cpu_tile(problem: Problem, length: int, across: bool, width: int, target: Target) -> Tile:
    """A group is one wave, so that it never waits at a barrier."""
    rows, lanes = (target.wave_size, 1) if across else (1, target.wave_size)
    depth = 4 if length > lanes and problem.arrays[0].size >= _CPU_ELEMENTS_TO_UNROLL else 1
    return Tile(rows, lanes, depth, width, across, whole=not across and length <= depth * lanes)


def _splits(
    problem: Problem, tile: Tile, blocks: int, steps: int, target: Target, multiprocessors: int
) -> int:
    if target.backend == "cpu":
        worthwhile = steps * tile.step * tile.rows * tile.width // _CPU_ELEMENTS_TO_SHARE
        wanted = min(4 * multiprocessors // blocks, worthwhile)
    elif (
        steps * tile.size < _LEAST_STEPS_TO_SPLIT * _GROUP
        or blocks * tile.size >= 2 * _GROUP * multiprocessors
    ):
        wanted = 1
    else:
        wanted = min(_GROUPS_TO_FILL * multiprocessors * _GROUP // (blocks * tile.size), steps // 2)
    if problem.outputs or problem.walks > 1:
        # Every group reads what all the others found, which must stay small beside its own chunk.
        wanted = min(wanted, math.isqrt(steps * tile.step // 2))
    return max(wanted, covering(steps, _MOST_STEPS))
