"""What happens to a tile's sums: the fused function, then a store for each result."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

import crosswave.lang as cw
from crosswave.dtypes import DType
from crosswave.kernels.gemm.inputs import Input, row_step
from crosswave.kernels.gemm.operands import Index, Operand, shifted
from crosswave.kernels.gemm.schedule import Tile
from crosswave.kernels.gemm.tiles import CHUNK_BYTES, SharedTile, divide_tile, slot_offsets, step_along
from crosswave.targets import Layout


@dataclass(frozen=True)
class TileEpilogue:
    function: Annotated[Callable[..., tuple[Any, ...]], cw.constexpr]
    inputs: tuple[Operand, ...]
    outputs: tuple[Operand, ...]
    scalars: tuple[Any, ...]
    piece: Annotated[int, cw.constexpr] = 0
    """The outputs' `Matrix.piece`, if they agree."""

    @property
    def itemsize(self) -> int:
        return max(output.data.dtype.itemsize for output in self.outputs)

    @property
    def lies_in_rows(self) -> bool:
        """Whether neighbouring columns are neighbours in every output, so that a `DirectWriter` may suit."""
        return not self.piece and all(each.along == each.spacing == 1 for each in self.outputs)

    def _width(self, layout: Layout) -> int:
        return min(layout.run(1), CHUNK_BYTES // self.itemsize)

    def inputs_of(self, layout: Layout, thread: Any, tile: Tile) -> tuple[Input, ...]:
        place = (tile.row, tile.column), layout.thread_origin(thread)
        return tuple(
            Input(each.at_batch(tile.layer), *place, layout, self._width(layout)) for each in self.inputs
        )

    def finish(
        self, totals: Any, layout: Layout, thread: Any, tile: Tile, writer: Any, inputs: tuple[Any, ...] = ()
    ) -> None:
        """`totals` are a thread's slots of `layout`. The tile goes out in strips of the writer's width.

        `inputs` are given if they were `loaded_early`.
        """
        totals = totals.view(totals.dtype, layout.slot_count)
        inputs = inputs or self.inputs_of(layout, thread, tile)
        outputs = tuple(operand.at_batch(tile.layer) for operand in self.outputs)
        origin, width = layout.thread_origin(thread), self._width(layout)
        for number, (span, slots, places) in enumerate(_strips(layout, writer.columns, width)):
            start = tile.row, tile.column + span.start
            results = tuple(self._apply(cw.load_vector(totals, slot, width), slot, inputs) for slot in slots)
            for which, values in enumerate(zip(*results, strict=True)):
                turn = number * len(outputs) + which
                strip = Strip(which, turn, start, len(span), origin, places, values, self.piece)
                writer.write(strip, outputs[which])

    def _apply(self, sums: Any, slot: int, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        """The function's results for a run of neighbouring columns: a vector for each output."""
        rows = tuple(each.run(slot) for each in inputs)
        results = tuple(self.function(*elements, *self.scalars) for elements in zip(sums, *rows, strict=True))
        pairs = zip(self.outputs, zip(*results, strict=True), strict=True)
        return tuple(cw.vector(*values).astype(output.data.dtype) for output, values in pairs)


def _power_of_two_within(count: int) -> int:
    return 1 << count.bit_length() - 1


@functools.cache
def strip_spans(columns: int, widest: int) -> tuple[range, ...]:
    """A tile's columns, in the widest strips and then in powers of two."""
    spans, start = [], 0
    while start < columns:
        width = widest if start + widest <= columns else _power_of_two_within(columns - start)
        spans.append(range(start, start + width))
        start += width
    return tuple(spans)


@functools.cache
def _strips(
    layout: Layout, widest: int, run: int
) -> tuple[tuple[range, tuple[int, ...], tuple[Index, ...]], ...]:
    """For each strip, its columns, the slots at which its runs start, and their places in it."""
    offsets = slot_offsets(layout)
    strips = []
    for span in strip_spans(layout.shape[1], widest):
        slots = tuple(slot for slot in range(0, len(offsets), run) if offsets[slot][1] in span)
        strips.append((span, slots, tuple(shifted(offsets[slot], (0, -span.start)) for slot in slots)))
    return tuple(strips)


@dataclass(frozen=True)
class Strip:
    """A thread's part of one output, for some of a tile's columns."""

    output: int
    turn: int
    """How many strips, of any output, the tile has already written."""
    corner: Index
    columns: int
    origin: Index
    """The thread's, in the strip. Its `places` count from there."""
    places: tuple[Index, ...]
    values: tuple[Any, ...]
    piece: int

    def stage(self, tile: SharedTile) -> None:
        tile = tile.at(self.origin)
        for place, values in zip(self.places, self.values, strict=True):
            step = len(values) if tile.along == 1 else 1
            for part in cw.unroll(range(0, len(values), step)):
                tile.store(shifted(place, (0, part)), values[part : part + step])


@dataclass(frozen=True)
class DirectWriter:
    """Stores from registers, which suits a layout whose lanes already hold neighbours."""

    columns: int

    def write(self, strip: Strip, output: Operand) -> None:
        start = shifted(strip.corner, strip.origin)
        for place, values in zip(strip.places, strip.values, strict=True):
            step = row_step(output, len(values))
            for part in cw.unroll(range(0, len(values), step)):
                output.store(shifted(shifted(start, place), (0, part)), values[part : part + step])


@dataclass(frozen=True)
class Staging:
    """Shared memory through which a team of threads regroups strips of its `rows`."""

    memory: Any
    rows: int
    thread: Any
    threads: int
    barrier: Callable[[], None]

    @property
    def size(self) -> int:
        """In bytes."""
        return self.memory.size * self.memory.dtype.itemsize

    def tile(self, output: Operand, columns: int, start: int = 0) -> SharedTile:
        """One that runs as the output does, `start` bytes in."""
        memory = self.memory[start // self.memory.dtype.itemsize :].view(
            output.data.dtype, self.rows * columns
        )
        return SharedTile(memory, (self.rows, columns), output.along)


@dataclass(frozen=True)
class StagedWriter:
    """Stores every output in whole cache lines, whichever way it runs."""

    staging: Staging
    columns: int

    @classmethod
    def widest(cls, staging: Staging, tile_columns: int, epilogue: TileEpilogue) -> "StagedWriter":
        fitting = staging.size // (staging.rows * epilogue.itemsize)
        if epilogue.piece and tile_columns <= fitting and tile_columns % 64 == 0:
            return cls(staging, tile_columns)
        return cls(staging, _power_of_two_within(min(tile_columns, fitting)))

    def write(self, strip: Strip, output: Operand) -> None:
        staging = self.staging
        tile = staging.tile(output, strip.columns)
        staging.barrier()  # The memory's last readers are done.
        strip.stage(tile)
        staging.barrier()
        if strip.piece:
            self._store_pieces(tile, strip, output)
        else:
            self._store_lines(tile, strip, output)

    def _store_lines(self, tile: SharedTile, strip: Strip, output: Operand) -> None:
        share = divide_tile(tile.shape, output.grain, tile.along, self.staging.threads)
        origin = share.layout.thread_origin(self.staging.thread)
        start, tile = shifted(strip.corner, origin), tile.at(origin)
        for place in share.corners:
            if output.spacing == 1:
                values = tile.load(place, share.run)
            else:
                steps = (step_along(tile.along, each * output.spacing) for each in range(share.run))
                values = cw.vector(*(tile.load(shifted(place, step), 1) for step in steps))
            output.store(shifted(start, place), values)

    def _store_pieces(self, tile: SharedTile, strip: Strip, output: Operand) -> None:
        """Neighbouring threads go along a piece, and then on to the next row's."""
        rows, threads = self.staging.rows, self.staging.threads
        runs = strip.piece // output.run
        skipped = int(strip.corner[1] % strip.piece)
        for first in cw.unroll(range(0, rows * runs, threads)):
            row, run = divmod(first + self.staging.thread, runs)
            for start in range(-skipped, strip.columns, strip.piece):
                column = start + run * output.run
                if row < rows and 0 <= column < strip.columns:
                    place = np.uint32(row), np.uint32(column)
                    output.store(shifted(strip.corner, place), tile.load(place, output.run))


def group_memory(dtype: DType, size: int, layout: Layout, epilogue: TileEpilogue) -> tuple[Any, StagedWriter]:
    """Shared memory of `size` elements for a main loop that the whole group runs, and a writer that reuses it."""
    rows, columns = layout.shape
    # A strip must hold every thread's first run.
    narrowest = max(mode.size * mode.column for mode in layout.threads)
    memory = cw.shared(max(size, rows * narrowest * epilogue.itemsize // dtype.itemsize), dtype)
    barrier = functools.partial(cw.barrier, shared_only=True)
    staging = Staging(memory, rows, cw.local_id(0), cw.group_size(0), barrier)
    return memory, StagedWriter.widest(staging, columns, epilogue)
