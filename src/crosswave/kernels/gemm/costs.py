"""The analytic model by which schedules are chosen. Its unit is the time of one multiply-add.

It was fitted to sweeps of every schedule on Hopper.
"""

from collections.abc import Sequence
from typing import NamedTuple

from crosswave.dtypes import PARTS, DType
from crosswave.kernels.gemm import dmma, wgmma_schedules
from crosswave.kernels.gemm.matrices import LINE_BYTES, SECTOR_BYTES, WIDEST_ACCESS, Matrix
from crosswave.kernels.gemm.problem import Product
from crosswave.kernels.gemm.schedule import Schedule
from crosswave.kernels.layouts import covering
from crosswave.runtime import View


class _Loop(NamedTuple):
    """What a family of main loops pays."""

    multiply: int = 1
    load: int = 8
    """For an operand's element, where there is enough arithmetic to hide most of its journey to shared memory."""
    bare_loads: tuple[int, int] = (56, 20)
    """The same where loading is the bottleneck: for types under 32 bits, and for the wider, slower ones."""
    idle_loss: float = 1
    """How much of what a last round leaves idle is lost. Where power is the limit, the busy ones run faster."""
    tile: int = 0
    """For finding a tile's place and filling the ring, however small it is."""
    minds_alignment: bool = False
    widest_strip: int = 256
    """Of the columns that its epilogue regroups at once."""
    scattering: int = 1
    """How many times longer its epilogue takes where a tile does not follow the result's lines."""


_AMD_FAMILIES = "mfma", "wmma"
_LOOPS = {
    "wgmma": _Loop(
        load=12, idle_loss=0.75, bare_loads=(70, 70), minds_alignment=True, widest_strip=128, scattering=30
    ),
    "mma.sync": _Loop(multiply=2, bare_loads=(70, 70), minds_alignment=True, scattering=30),
    "dmma": _Loop(load=5, bare_loads=(15, 15), tile=50_000),
    "fma": _Loop(),
    "packed": _Loop(),
    # Not fitted: AMD's matrix cores multiply about so many times faster than their caches fill.
    **dict.fromkeys(_AMD_FAMILIES, _Loop(load=48, idle_loss=0.5)),
}

# How many times longer a load takes than one by the copy engine from a long, aligned line.
_BY_THREADS = 1.4
_THROUGH_REGISTERS = 5
_STRADDLING = {16: 0.9, 32: 0.3, 64: 0.1}
"""What is added for lines that are aligned to only so many bytes, and so straddle the cache's."""

_EPILOGUE_COST = 48
"""Of finishing and storing a sum."""
_EPILOGUE_WAIT = 96
"""Of the waiting that goes with that, which the other groups or teams on a multiprocessor can fill."""
_SECOND_PASS_COST = 512
"""Of storing a partial sum and reading it back."""
_CLUSTER_COST = 4_000_000
"""Of waiting for the rest of a cluster at the start and the end."""

_SHORTEST_SPLIT, _SHORTEST_PART = 2048, 512
"""Less depth would not pay for a second launch."""

_STREAMED_ASPECT = 64
_STREAMED_LOAD = 80
"""In place of `bare_loads`, where more of them miss the cache."""

_MULTIPLY_ADDS = {1: 4096, 2: 2048, 4: 128, 8: 128}
"""What a multiprocessor does in a cycle, by the size of a real element."""
_LAUNCH_CYCLES = 5000
_COPIED_BYTES = 8
"""A multiprocessor's share of what a copy moves in a cycle."""


def _tile_count(schedule: Schedule, product: Product) -> int:
    batch, rows, columns, _ = product.sizes
    return batch * covering(rows, schedule.rows * schedule.cluster) * covering(columns, schedule.columns)


def part_count(schedule: Schedule, product: Product, multiprocessors: int) -> int:
    """Into how many parts to cut the depth, where there are too few tiles to fill the chip."""
    depth = product.sizes[3]
    resident = 1 if schedule.family in _AMD_FAMILIES else schedule.occupancy
    vacant = multiprocessors // schedule.cluster * resident // _tile_count(schedule, product)
    parts = min(vacant, depth // _SHORTEST_PART)
    if parts <= 1 or depth < _SHORTEST_SPLIT:
        return 1
    return min((1, parts), key=lambda each: _cost_in_parts(schedule, product, multiprocessors, each))


def _awkwardness(matrix: Matrix, shape: tuple[int, int]) -> float:
    """How many times longer an element of such a tile takes to load than one in a long, aligned line."""
    itemsize = matrix.view.dtype.itemsize
    if matrix.run() == 1 and itemsize < WIDEST_ACCESS:
        return 3 if itemsize > 2 else _THROUGH_REGISTERS
    length = max(shape[matrix.along] // matrix.spacing, 1)
    if matrix.is_staged:
        length = min((length, *(each.length for each in matrix.axes[matrix.along] if each.step == 1)))
    piece = max(length, 1) * itemsize
    # Narrow neighbours that are apart in the tile must pass through registers, one step at a time.
    regrouping = _THROUGH_REGISTERS if matrix.spacing > 1 and itemsize <= 2 else 1
    return min(covering(SECTOR_BYTES, piece), 3) * regrouping


def _store_awkwardness(output: Matrix, columns: int, loop: _Loop) -> float:
    columns = min(columns, loop.widest_strip)
    if all(abs(axis[-1].step) > 1 for axis in output.axes if axis) and output.spacing == 1:
        return loop.scattering
    if output.piece:  # Those at a tile's edges are cut.
        return 1 + 3 * output.piece / columns
    piece = max(columns // output.spacing, 1) * output.view.dtype.itemsize
    return 2 * SECTOR_BYTES / piece if output.spacing > 1 and piece < SECTOR_BYTES else 1


def _mean_side(length: int, longest: int) -> int:
    return covering(length, covering(length, longest))


def _loaded_lines(schedule: Schedule, product: Product, rows: int, columns: int) -> list[float]:
    """Of each operand, weighted by how awkward they are."""
    is_wgmma = schedule.family == "wgmma"
    if is_wgmma and product.factors[1].along == 0:
        columns = wgmma_schedules.in_whole_panels(columns)
    # Operands that run along different summed indices are both read in short pieces.
    depths_cross = any(each.along == 1 and each.spacing > 1 for each in product.factors)
    weighted = []
    sides = (schedule.rows, schedule.columns)
    for matrix, lines, side in zip(product.factors, (rows, columns), sides, strict=True):
        factor = _awkwardness(matrix, (side, schedule.depth))
        if is_wgmma and not wgmma_schedules.is_mapped(matrix, product):
            factor = max(factor, _BY_THREADS)
        is_long = matrix.shape[matrix.along] * matrix.view.dtype.itemsize >= LINE_BYTES
        if is_long and _LOOPS[schedule.family].minds_alignment:
            factor += _STRADDLING.get(max(matrix.line_alignment, 16), 0)
        if depths_cross:
            factor = max(factor, schedule.dtype.itemsize * 3 / 4 if schedule.family == "dmma" else 2)
        weighted.append(lines * factor)
    return weighted


def _rounds(schedule: Schedule, tiles: int, multiprocessors: int) -> float:
    places = max(multiprocessors // schedule.cluster, 1)
    rounds = covering(tiles, places)
    idle = rounds - tiles / places if rounds > 1 else 0
    return rounds - idle * (1 - _LOOPS[schedule.family].idle_loss)


def _streams(product: Product) -> bool:
    """Whether the operands are so long that they come from memory, for a few tiles that read them together."""
    _, rows, columns, depth = product.sizes
    is_plain = all(each.is_in_memory and not each.limits for each in product.factors)
    return is_plain and depth >= _STREAMED_ASPECT * max(rows, columns)


def _reading_cost(product: Product, multiprocessors: int) -> float:
    """No tile can beat this, so among those that reach it the fewest partial sums win."""
    batch, rows, columns, depth = product.sizes
    itemsize = product.dtype.itemsize
    cycles = batch * (rows + columns) * depth * itemsize / (2 * _COPIED_BYTES * multiprocessors)
    return cycles * _MULTIPLY_ADDS[itemsize]


def cost(schedule: Schedule, product: Product, multiprocessors: int) -> float:
    """The busiest multiprocessor's time. Large tiles load less; small ones waste less at edges."""
    return _cost_in_parts(schedule, product, multiprocessors, part_count(schedule, product, multiprocessors))


def _cost_in_parts(schedule: Schedule, product: Product, multiprocessors: int, parts: int) -> float:
    rounds = _rounds(schedule, parts * _tile_count(schedule, product), multiprocessors)
    rows, columns = schedule.rows, schedule.columns
    padded_depth = covering(product.sizes[3], parts * schedule.depth) * schedule.depth
    if schedule.family == "packed":  # It stops at the matrix's edges.
        rows, columns = _mean_side(product.sizes[1], rows), _mean_side(product.sizes[2], columns)
    area = rows * columns
    of_a, of_b = _loaded_lines(schedule, product, rows, columns)
    loaded = of_a + of_b / schedule.cluster
    loop = _LOOPS[schedule.family]
    bare_load = loop.bare_loads[schedule.dtype.itemsize >= 4]
    # A crowded loop leaves its pauses for the other groups to fill, and they miss some.
    pauses = area // 12 if schedule.family == "dmma" and dmma.is_crowded(schedule) else 0
    step = max(loop.multiply * area + pauses + loop.load * loaded, bare_load * loaded)
    if schedule.family == "wgmma" and _streams(product):
        floor = _reading_cost(product, multiprocessors) / (rounds * padded_depth)
        step = max(step, _STREAMED_LOAD * loaded, floor)
    finish = _EPILOGUE_COST + _EPILOGUE_WAIT / (schedule.occupancy * schedule.teams)
    finish *= _store_awkwardness(product.outputs[0], columns, loop)
    once = _CLUSTER_COST if schedule.cluster > 1 else 0
    if parts > 1:
        finish += _SECOND_PASS_COST
        once += overhead(schedule.dtype, (), multiprocessors)
    return rounds * (padded_depth * step + finish * area + loop.tile) + once


def overhead(dtype: DType, copied: Sequence[View], multiprocessors: int) -> int:
    """Of copying these arrays before a product, and of the gaps between the launches."""
    size = sum(view.size * view.dtype.itemsize for view in copied)
    cycles = (1 + len(copied)) * _LAUNCH_CYCLES + size // (_COPIED_BYTES * multiprocessors)
    real = PARTS.get(dtype, dtype)
    return cycles * _MULTIPLY_ADDS[real.itemsize] // (1 if real == dtype else 4)
