"""Operands and outputs that Hopper's copy engine moves, a whole tile for each instruction."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

import crosswave.lang as cw
from crosswave.kernels.gemm.epilogue import Staging, Strip, strip_spans
from crosswave.kernels.gemm.matrices import Matrix, length_of
from crosswave.kernels.gemm.operands import Index, Operand, shifted
from crosswave.kernels.gemm.tiles import BANK_ROW_BYTES, CHUNK_BYTES, SharedTile, step_along
from crosswave.lang import nvidia
from crosswave.launch import TensorMap

_MOST_STORE_MAPS = 12
"""More would crowd a kernel's parameters."""


@dataclass(frozen=True)
class MappedOperand:
    """A batch of matrices as the copy engine sees it: (batch, line, position along the line)."""

    tiles: Any
    along: Annotated[int, cw.constexpr]
    batch_step: Any
    """Zero if one matrix serves the whole batch."""

    @staticmethod
    def can_address(matrix: Matrix) -> bool:
        lines, line = matrix.axes[1 - matrix.along], matrix.axes[matrix.along]
        if matrix.limits or len(matrix.batch) > 1 or len(lines) > 1 or len(line) != 1 or line[0].step != 1:
            return False
        itemsize = matrix.view.dtype.itemsize
        steps = [stride.step * itemsize for stride in (*lines, *(each for each in matrix.batch if each.step))]
        return (
            matrix.view.alignment >= CHUNK_BYTES
            and all(0 < step < 2**40 and step % CHUNK_BYTES == 0 for step in steps)
            and all(0 < length < 2**31 - 2**12 for length in (length_of(matrix.batch), *matrix.shape))
        )

    @classmethod
    def of(cls, matrix: Matrix, shape: tuple[int, int], sharers: int = 1) -> "MappedOperand":
        """For copies of tiles of `shape`, one panel at a time. So many groups each copy some of its lines."""
        along = matrix.along
        groups = [[each for each in matrix.batch if each.step], matrix.axes[1 - along], matrix.axes[along]]
        strides = tuple(group[0].step if group else 0 for group in groups)
        view = matrix.view.restrided(tuple(map(length_of, groups)), strides)
        panel_bytes = min(shape[along] * view.dtype.itemsize, BANK_ROW_BYTES)
        box = 1, shape[1 - along] // sharers, panel_bytes // view.dtype.itemsize
        return cls(TensorMap(view, box, panel_bytes), along, np.uint32(bool(groups[0])))

    def panels(
        self, tile: SharedTile, batch: Any, corner: Index, rank: Any = 0
    ) -> tuple[tuple[Any, Any], ...]:
        """For each copy that the tile takes, its memory and its position in the operand."""
        _, lines, width = self.tiles.box
        first = step_along(1 - self.along, rank * lines)
        starts = range(0, tile.shape[self.along], width)
        places = tuple(shifted(first, step_along(self.along, start)) for start in starts)
        return tuple(
            (tile.from_panel(place), self._position(batch, shifted(corner, place))) for place in places
        )

    def load(
        self, tile: SharedTile, batch: Any, corner: Index, barriers: Any, stage: Any, rank: Any = 0
    ) -> None:
        """Where a cluster's groups share the tile, each sends its lines to all."""
        sharers = tile.shape[1 - self.along] // self.tiles.box[1]
        ranks = 0 if sharers == 1 else (1 << sharers) - 1
        for memory, position in self.panels(tile, batch, corner, rank):
            nvidia.load_tile(memory, self.tiles, position, barriers, stage, ranks)

    def _position(self, batch: Any, index: Index) -> tuple[Any, Any, Any]:
        return batch * self.batch_step, index[1 - self.along], index[self.along]


@functools.cache
def _strip_widths(columns: int, itemsize: int) -> tuple[int, ...]:
    """Without repeats. A strip's lines are no longer than a swizzle."""
    return tuple(dict.fromkeys(len(span) for span in strip_spans(columns, BANK_ROW_BYTES // itemsize)))


def map_outputs(outputs: Sequence[Matrix], rows: int, columns: int) -> tuple[MappedOperand, ...]:
    """For such tiles: all the outputs, once for each width of strip. Nothing unless the copy engine can store all."""
    itemsizes = {matrix.view.dtype.itemsize for matrix in outputs}
    # Lines that end inside a 16-byte chunk are left to ordinary stores, which are exact to the element.
    ragged = any(matrix.shape[matrix.along] * matrix.view.dtype.itemsize % CHUNK_BYTES for matrix in outputs)
    if ragged or not itemsizes <= {2, 4} or not all(map(MappedOperand.can_address, outputs)):
        return ()
    widths = _strip_widths(columns, max(itemsizes))
    if len(widths) * len(outputs) > _MOST_STORE_MAPS:
        return ()
    return tuple(MappedOperand.of(matrix, (rows, width)) for width in widths for matrix in outputs)


def _stores_since(turn: int, strips: int, buffers: int) -> int:
    """How many may still be in flight, having started after the last one that read this turn's buffer."""
    if turn >= buffers:
        return buffers - 1
    in_previous_tile = range(turn, strips, buffers)[-1]
    return min(strips - in_previous_tile + turn, buffers) - 1


@dataclass(frozen=True)
class MappedWriter:
    """Hands strips to the copy engine, so that the last ones drain while the next tile is multiplied."""

    stores: tuple[MappedOperand, ...]
    """From `map_outputs`."""
    batch: Any
    staging: Staging
    tile_columns: int

    @property
    def columns(self) -> int:
        return BANK_ROW_BYTES // self._itemsize

    @property
    def _itemsize(self) -> int:
        return max(store.tiles.dtype.itemsize for store in self.stores)

    def write(self, strip: Strip, output: Operand) -> None:
        staging, widths = self.staging, _strip_widths(self.tile_columns, self._itemsize)
        outputs = len(self.stores) // len(widths)
        store = self.stores[widths.index(strip.columns) * outputs + strip.output]
        room = staging.rows * BANK_ROW_BYTES
        # Strips take turns among the buffers, and every tile starts on the first.
        strips = len(strip_spans(self.tile_columns, self.columns)) * outputs
        buffers = min(staging.size // room, strips)
        tile = staging.tile(output, strip.columns, start=strip.turn % buffers * room)
        if staging.thread == 0:
            nvidia.wait_for_stores(_stores_since(strip.turn, strips, buffers))
        staging.barrier()
        strip.stage(tile)
        nvidia.fence_async()
        staging.barrier()
        if staging.thread == 0:
            for panel, position in store.panels(tile, self.batch, strip.corner):
                nvidia.store_tile(store.tiles, position, panel)
            nvidia.commit_stores()
