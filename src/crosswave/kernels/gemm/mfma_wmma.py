"""The main loop for AMD's matrix cores: MFMA on CDNA, and WMMA on RDNA. A step takes one cache line of each row.

On CDNA a SIMD may have only one wave, so matrix instructions must hide all the memory traffic. A wave's rows and
columns each come in two halves, and it multiplies the four quarters in turn:

    first quarter      reads the second halves, after which nobody needs the tile in LDS
    second and third   refill that part of LDS, from registers or straight from global memory
    fourth             reads the first halves of the next tile

RDNA has no registers to read ahead into, but has several waves on each SIMD, which hide one another's reads.
A product whose whole depth fits one tile has nothing to overlap, and its schedule has one stage and no loop.
"""

import functools
import itertools
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any

import numpy as np

import crosswave.lang as cw
from crosswave.kernels.gemm import fragments
from crosswave.kernels.gemm.epilogue import TileEpilogue
from crosswave.kernels.gemm.fragments import SIDE, Fragments, Reader, Side
from crosswave.kernels.gemm.loaders import Tiles
from crosswave.kernels.gemm.matrices import LINE_BYTES, Matrix, index_type
from crosswave.kernels.gemm.operands import Index, Operand
from crosswave.kernels.gemm.problem import Product
from crosswave.kernels.gemm.schedule import Schedule, Tiling, zero_fragments
from crosswave.kernels.gemm.streams import Chores, CopiedFeed, StagedFeed, Steps, Stream, can_copy, perform
from crosswave.kernels.gemm.tiles import CHUNK_BYTES, operand_tiles
from crosswave.kernels.gemm.writers import LineWriter, fills_lines
from crosswave.kernels.layouts import covering
from crosswave.lang import amd
from crosswave.launch import kernel
from crosswave.targets import MatrixInstruction

_STAGING_BYTES = 32 << 10
"""The results may pass through this much LDS even if the loop needs less."""

# A tile's size, its waves, and the groups on a multiprocessor. Up to the common shapes a wave's sums take at most
# 64 registers, which leaves room for two waves on each SIMD and for any loader.
_SMALL_SHAPES = [
    ((128, 64), (4, 1), 2),
    ((64, 64), (2, 2), 2),
    ((32, 128), (1, 4), 2),
    ((128, 32), (4, 1), 2),
    ((32, 32), (2, 2), 2),
]
_COMMON_SHAPES = {
    "mfma": [((256, 128), (4, 2), 1), ((128, 128), (2, 2), 2)],
    "wmma": [((128, 128), (4, 2), 2)],
}
# For plain matrices, by the size of a sum. Sums take half of all the registers that a wave can have.
_LARGE_SHAPES = {
    ("mfma", 4): [((256, 256), (2, 2), 1)],
    ("mfma", 8): [((256, 128), (4, 2), 1), ((128, 128), (2, 2), 2)],
    ("wmma", 4): [((256, 256), (4, 4), 1)],
}


def schedules(instruction: MatrixInstruction, product: Product) -> list[Schedule]:
    family, dtype = instruction.family, product.dtype
    depth = LINE_BYTES // dtype.itemsize
    stages = 1 if 0 < product.sizes[3] <= depth else 2
    by_size = {8: _SMALL_SHAPES, 16: _SMALL_SHAPES[1:]}
    shapes = by_size.get(dtype.itemsize, _COMMON_SHAPES[family] + _SMALL_SHAPES)
    if stages > 1 and _is_plain(product):
        shapes = shapes + _LARGE_SHAPES[family, instruction.accumulator.itemsize]
    return [Schedule(family, dtype, *size, depth, waves, stages, groups) for size, waves, groups in shapes]


def _is_plain(product: Product) -> bool:
    """Whether a load needs no registers but those of its data and its offset."""

    def is_even(matrix: Matrix) -> bool:
        low, high = matrix.view.byte_span()
        is_whole = matrix.view.dtype == product.dtype and matrix.run() * product.dtype.itemsize == CHUNK_BYTES
        is_narrow = index_type(high - low) is np.uint32
        return is_whole and is_narrow and not matrix.limits and len(matrix.axes[1]) == 1

    is_real = product.dtype.kind != "c" and not product.shares_code
    return is_real and all(matrix.is_in_memory and is_even(matrix) for matrix in product.factors)


def _interleave(products: Chores, chores: Chores) -> tuple[Any, ...]:
    """Spread memory instructions among the matrix ones, which leave issue slots free as they run.

    The last quarter has none, so that they have landed when the next phase needs them.
    """
    early = len(products) - len(products) // 4
    results: tuple[Any, ...] = ()
    amd.schedule_barrier()
    for number, chore in enumerate(chores):
        results += (chore(),)
        perform(products[number * early // len(chores) : (number + 1) * early // len(chores)])
        amd.schedule_barrier()
    perform(products[early if chores else 0 :])
    amd.schedule_barrier()
    return results


@functools.cache
def _product_order(rows: int, columns: int, steps: int) -> tuple[tuple[int, ...], ...]:
    """Quarter by quarter, with all of a fragment's depth at once.

    That keeps LLVM from moving sums between registers. Fragments go in pairs, so that none waits for itself.
    """
    halves = [(range(_half(count)), range(_half(count), count)) for count in (rows, columns)]
    quarters = (list(itertools.product(*quarter)) for quarter in itertools.product(*halves))
    pairs = (places[first : first + 2] for places in quarters for first in range(0, len(places), 2))
    return tuple((*place, step) for pair in pairs for step in range(steps) for place in pair)


def _half(count: int) -> int:
    return covering(count, 2)


@dataclass(frozen=True)
class _Wave:
    unit: Any
    readers: tuple[Reader, Reader]
    totals: Any
    depth: int
    is_swapped: bool
    """Whether b is the instruction's left operand, which puts a lane's sums along a row."""

    @property
    def slices(self) -> range:
        return range(0, self.depth, fragments.slice_depth(self.unit.instruction, self.unit.dtype))

    def _bundles(self, half: int) -> tuple[tuple[range, ...], ...]:
        """Of each operand."""
        every = (reader.bundles for reader in self.readers)
        return tuple(each[_half(len(each)) :] if half else each[: _half(len(each))] for each in every)

    def reads(self, tiles: Tiles, half: int) -> Chores:
        """Of half the rows, and then half the columns."""
        own = tuple(reader.own(tile) for reader, tile in zip(self.readers, tiles, strict=True))
        return tuple(
            partial(reader.read, tile, bundle, self.slices)
            for reader, tile, bundles in zip(self.readers, own, self._bundles(half), strict=True)
            for bundle in bundles
        )

    def operands(self, *halves: tuple[Fragments, ...]) -> tuple[Fragments, Fragments]:
        """From what `reads` gave."""
        a: Fragments = ()
        b: Fragments = ()
        for half, read in enumerate(halves):
            count = len(self._bundles(half)[0])
            a += tuple(each for bundle in read[:count] for each in bundle)
            b += tuple(each for bundle in read[count:] for each in bundle)
        return a, b

    def products(self, operands: tuple[Fragments, Fragments], quarters: tuple[int, int]) -> Chores:
        a, b = operands
        order = _product_order(*self.totals.shape, len(a[0]))
        start, stop = (len(order) * quarter // 4 for quarter in quarters)
        return tuple(
            partial(self._multiply, (row, column), a[row][step], b[column][step])
            for row, column, step in order[start:stop]
        )

    def _multiply(self, place: Index, a: Any, b: Any) -> None:
        left, right = (b, a) if self.is_swapped else (a, b)
        self.totals[place] = self.unit.multiply(left, right, self.totals[place])

    def multiply_tile(self, tiles: Tiles) -> None:
        """A slice of the depth at a time. RDNA3's fragments are so large that only half of a's fit beside b's."""
        (a, b), instruction = self.readers, self.unit.instruction
        a_tile, b_tile = a.own(tiles[0]), b.own(tiles[1])
        at_once = _half(len(a.bundles)) if instruction.a.slot_count == instruction.k else len(a.bundles)
        for start in cw.unroll(self.slices):
            columns = tuple(each for bundle in b.bundles for each in b.read(b_tile, bundle, (start,)))
            for first in cw.unroll(range(0, len(a.bundles), at_once)):
                bundles = a.bundles[first : first + at_once]
                rows = tuple(each for bundle in bundles for each in a.read(a_tile, bundle, (start,)))
                amd.wait_for("shared_load")
                amd.schedule_barrier()
                for row, column, step in _product_order(len(rows), len(columns), len(rows[0])):
                    self._multiply((bundles[0][0] + row, column), rows[row][step], columns[column][step])
                amd.schedule_barrier()


def _run_pipeline(wave: _Wave, feed: StagedFeed | CopiedFeed, steps: Steps) -> None:
    fetched = feed.begin()
    feed.settle()
    cw.barrier(shared_only=True)
    first = perform(wave.reads(feed.tiles, 0))
    for step in range(steps.whole + 1):
        amd.wait_for("shared_load")
        reads = wave.reads(feed.tiles_after(step - 1), 1)
        second = _interleave(wave.products(wave.operands(first), (0, 1)), reads)
        cw.barrier(shared_only=True)

        operands, stores = wave.operands(first, second), feed.stores(fetched)
        fetched = _interleave(wave.products(operands, (1, 3)), stores + feed.loads(step + 1))[len(stores) :]
        feed.settle()
        cw.barrier(shared_only=True)

        reads = wave.reads(feed.tiles_after(step), 0)
        first = _interleave(wave.products(operands, (3, 4)), reads)
    amd.wait_for("global_load")  # Even a copy past the last step writes its zeros.


def _run_in_turns(wave: _Wave, feed: StagedFeed, steps: Steps) -> None:
    fetched = feed.begin()
    cw.barrier(shared_only=True)
    wave.multiply_tile(feed.tiles)
    for step in range(steps.whole):
        cw.barrier(shared_only=True)
        perform(feed.stores(fetched))
        fetched = perform(feed.loads(step + 1))
        cw.barrier(shared_only=True)
        wave.multiply_tile(feed.tiles)


def _run_once(wave: _Wave, feed: StagedFeed) -> None:
    perform(feed.stores(perform(feed.loads(None))))
    cw.barrier(shared_only=True)
    wave.multiply_tile(feed.tiles)


def _reader(unit: Any, operand: Operand, side: Side, wave: Any, is_copied: bool) -> Reader:
    """A tile runs as its operand does if fragments can be read across its lines. Otherwise its loader turns it."""
    is_across = operand.along == 0 and operand.spacing == 1
    if is_across and unit.instruction.a.slot_count == 1:
        side = side._replace(spread=min(side.fragments, CHUNK_BYTES // unit.dtype.itemsize))
        return Reader(unit.instruction, unit.dtype, side, 0, wave)
    if is_across and is_copied:
        # The swizzle gives neighbouring fragments different addresses, and each must be moved to the next stage.
        return Reader(unit.instruction, unit.dtype, side._replace(is_folded=True), 0, wave)
    return Reader(unit.instruction, unit.dtype, side, 1, wave)


def _in_blocks(reader: Reader, epilogue: TileEpilogue) -> Reader:
    """So that the lanes write to LDS in the widest vectors. A reader's own needs come first."""
    if reader.along == 0:
        return reader
    return replace(reader, side=reader.side.in_blocks(reader.instruction.c, CHUNK_BYTES // epilogue.itemsize))


def _suited_to(epilogue: TileEpilogue, a: Reader, b: Reader, loop_bytes: int) -> tuple[Reader, Reader, bool]:
    """Readers whose sums lie as the outputs want them, and whether b is to be the instruction's left operand.

    A lane's sums are neighbours along the left operand's side, and lanes are neighbours along the other.
    """
    spread = 1 if b.transposes or epilogue.piece else min(b.side.fragments, CHUNK_BYTES // epilogue.itemsize)
    staged = tuple(output for output in epilogue.outputs if not fills_lines(output, spread))
    is_swapped = any(output.along == 1 for output in staged)
    b = _in_blocks(b, epilogue) if is_swapped else replace(b, side=b.side._replace(spread=spread))
    if staged:
        # The narrowest strip of the results must fit.
        fitting = max(loop_bytes, _STAGING_BYTES) // (a.side.length * b.side.waves * SIDE * epilogue.itemsize)
        b = replace(b, side=b.side._replace(spread=min(b.side.spread, 1 << max(fitting.bit_length() - 1, 0))))
    if staged and not is_swapped:
        a = _in_blocks(a, epilogue)
    return a, b, is_swapped


@kernel
def mfma_wmma_gemm(
    a: Operand,
    b: Operand,
    epilogue: TileEpilogue,
    tiling: Tiling,
    schedule: Annotated[Schedule, cw.constexpr],
) -> None:
    cw.occupancy(schedule.occupancy)
    dtype, unit = schedule.dtype, cw.matrix_unit(schedule.dtype)
    is_copied = schedule.stages > 1 and can_copy(a, dtype) and can_copy(b, dtype)
    size = schedule.stage_elements * (2 if is_copied else 1)

    wave_row, wave_column = divmod(cw.wave_id(), schedule.waves[1])
    a_reader = _reader(unit, a, Side(schedule.rows, schedule.waves[0]), wave_row, is_copied)
    b_reader = _reader(unit, b, Side(schedule.columns, schedule.waves[1]), wave_column, is_copied)
    a_reader, b_reader, is_swapped = _suited_to(epilogue, a_reader, b_reader, size * dtype.itemsize)
    sums = unit.instruction.c.transposed() if is_swapped else unit.instruction.c
    arrangement = fragments.arrange(sums, a_reader.side, b_reader.side)
    spread = 0 if is_swapped else b_reader.side.spread
    memory, writer = LineWriter.with_memory(dtype, size, arrangement.layout, epilogue, spread)

    tile = tiling.own_tile(schedule)
    steps = Steps.of(tiling, tile, schedule)
    readers, tiles = (a_reader, b_reader), operand_tiles(memory, schedule, (a_reader.along, b_reader.along))
    streams = (
        Stream.of(a.at_batch(tile.batch), tile.row, tiles[0], steps),
        Stream.of(b.at_batch(tile.batch), tile.column, tiles[1], steps),
    )
    stores = tuple(() if is_copied else (stream.loader.store_access,) for stream in streams)
    tiles = tiles[0].suited_to(a_reader.access, *stores[0]), tiles[1].suited_to(b_reader.access, *stores[1])
    wave = _Wave(unit, readers, zero_fragments(unit, schedule), schedule.depth, is_swapped)
    if schedule.stages == 1:
        _run_once(wave, StagedFeed(streams, tiles))
    elif schedule.family == "wmma":
        _run_in_turns(wave, StagedFeed(streams, tiles), steps)
    else:
        _run_pipeline(wave, (CopiedFeed if is_copied else StagedFeed)(streams, tiles), steps)
    epilogue.finish(arrangement.gather(wave.totals), arrangement.layout, cw.local_id(0), tile, writer)
