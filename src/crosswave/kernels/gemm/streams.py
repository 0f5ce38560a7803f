"""How AMD's main loop brings an operand to LDS, at no cost in vector instructions for each step.

Only the last tile of the depth can be ragged, and the order of a sum is free, so that tile goes first. All the
others need no mask along the depth. A lane's offsets and masks then never change, and a scalar does the moving.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import crosswave.lang as cw
from crosswave.dtypes import DType
from crosswave.kernels.gemm.loaders import Loader, Tiles
from crosswave.kernels.gemm.operands import Index, Operand, shifted
from crosswave.kernels.gemm.schedule import Schedule, Tile, Tiling
from crosswave.kernels.gemm.swizzles import CHUNK_BYTES
from crosswave.kernels.gemm.tiles import SharedTile, step_along
from crosswave.lang import amd

Chores = tuple[Callable[[], Any], ...]
"""Memory instructions, a few to each call, for a main loop to issue when it likes."""


@dataclass(frozen=True)
class Steps:
    """A group's part of the depth: one tile that may be ragged, and a number of whole ones before it."""

    start: Any
    whole: Any
    size: int

    @classmethod
    def of(cls, tiling: Tiling, tile: Tile, schedule: Schedule) -> "Steps":
        if schedule.stages == 1:
            return cls(tile.depth, 0, schedule.depth)
        before_last = (max(tiling.depth, tile.depth + 1) - tile.depth - 1) // schedule.depth
        whole = max(min(np.int32(before_last), tiling.steps - 1), 0)
        return cls(tile.depth, whole, schedule.depth)

    def depth(self, step: Any) -> Any:
        return self.start + self.start.dtype.type(step) * self.size


class _Address(NamedTuple):
    """As `amd.load_buffer` takes it."""

    offset: Any
    where: Any
    shift: Any = 0
    enabled: Any = True


def _is_buffer(operand: Operand) -> bool:
    return operand.is_in_memory and operand.origin[0].dtype == np.uint32 and operand.data.dtype != np.bool_


def can_copy(operand: Operand, dtype: DType) -> bool:
    """Whether it can go straight to LDS."""
    is_whole = operand.is_aligned and operand.spacing == 1 and operand.run * dtype.itemsize == CHUNK_BYTES
    has_copies = "direct_to_shared" in cw.target().features
    return has_copies and is_whole and _is_buffer(operand) and operand.data.dtype == dtype


@dataclass(frozen=True)
class Stream:
    """A `step` is the number of a whole tile, or None for the ragged one. Past the last, it touches no memory."""

    loader: Loader
    steps: Steps

    @classmethod
    def of(cls, operand: Operand, outer: Any, tile: SharedTile, steps: Steps) -> "Stream":
        return cls(Loader.in_whole_lines(operand, operand.grain, outer, tile), steps)

    @property
    def _is_even(self) -> bool:
        """Whether each step moves every address as far."""
        operand = self.loader.operand
        return _is_buffer(operand) and not operand.limits and len(operand.axes[1].digits) == 1

    def _depth(self, step: Any) -> Any:
        steps, end = self.steps, self.loader.operand.axes[1].length
        if step is None:
            return steps.depth(steps.whole)
        return steps.depth(step) if step < steps.whole else steps.start.dtype.type(end)

    def _address(self, index: Index, step: Any) -> _Address:
        operand, steps = self.loader.operand, self.steps
        if step is None or not self._is_even:
            return _Address(*operand.locate(shifted(index, (self.loader.outer, self._depth(step)))))

        def distance(number: Any) -> Any:
            return np.int32(operand.axes[1].advance(cw.vector(np.uint32(0)), steps.depth(number))[0])

        # The hardware adds the shift as an unsigned number, so it counts from the step that lies lowest.
        lowest = min(distance(0), distance(steps.whole - 1))
        offset, exists = operand.locate(shifted(index, (self.loader.outer, 0)))
        return _Address(np.int32(offset) + lowest, exists, distance(step) - lowest, step < steps.whole)

    def loads(self, step: Any) -> Chores:
        """Each gives a run of this thread's elements."""
        share, origin = self.loader.share, self.loader.origin
        lines = tuple(step_along(self.loader.along, line) for line in range(share.lines))
        indices = (shifted(origin, shifted(corner, line)) for corner in share.corners for line in lines)
        return tuple(partial(self._load, index, step) for index in indices)

    def _load(self, index: Index, step: Any) -> Any:
        operand, run = self.loader.operand, self.loader.share.run
        if step is None or not self._is_even:
            return operand.load(shifted(index, (self.loader.outer, self._depth(step))), run)
        offset, where, shift, enabled = self._address(index, step)
        return amd.load_buffer(operand.data, offset, run, where, shift=shift, enabled=enabled)

    def stores(self, tile: SharedTile, runs: tuple[Any, ...]) -> Chores:
        lines = self.loader.share.lines
        blocks = tuple(runs[first : first + lines] for first in range(0, len(runs), lines))
        return self.loader.stores_of(tile, blocks)

    def copies(self, tile: SharedTile, step: Any) -> Chores:
        """A wave's chunks land side by side, so the swizzle is in the choice of which each lane fetches."""
        chunk = CHUNK_BYTES // tile.memory.dtype.itemsize
        row, column = tile.index_at(cw.local_id(0) * chunk)

        def copy(start: int) -> None:
            down, across = tile.index_at(start)
            offset, where, shift, enabled = self._address((row ^ down, column ^ across), step)
            place, source = cw.wave_id() * cw.wave_size() * chunk + start, self.loader.operand.data
            amd.copy_to_shared(tile.memory, place, source, offset, where, shift=shift, enabled=enabled)

        starts = range(0, tile.shape[0] * tile.shape[1], cw.group_size(0) * chunk)
        return tuple(partial(copy, start) for start in starts)


@dataclass(frozen=True)
class StagedFeed:
    """LDS holds one tile of each operand, while registers hold the next on its way from global memory."""

    streams: tuple[Stream, Stream]
    tiles: Tiles

    def tiles_after(self, step: Any) -> Tiles:
        """Where the tiles lie once a whole step has arrived."""
        return self.tiles

    def loads(self, step: Any) -> Chores:
        a, b = self.streams
        return a.loads(step) + b.loads(step)

    def stores(self, fetched: tuple[Any, ...]) -> Chores:
        amd.wait_for("global_load")
        (a, b), count = self.streams, self.streams[0].loader.loads
        return a.stores(self.tiles[0], fetched[:count]) + b.stores(self.tiles[1], fetched[count:])

    def begin(self) -> tuple[Any, ...]:
        """Start on the ragged tile and the first whole one. Gives what `stores` will need."""
        perform(self.stores(perform(self.loads(None))))
        return perform(self.loads(0))

    def settle(self) -> None:
        """After this and a barrier, the group sees the tiles that are due."""


@dataclass(frozen=True)
class CopiedFeed:
    """LDS holds two tiles of each operand, which loads fill directly."""

    streams: tuple[Stream, Stream]
    tiles: Tiles

    def tiles_after(self, step: Any) -> Tiles:
        start = (step + 1) % 2 * sum(rows * depth for rows, depth in (tile.shape for tile in self.tiles))
        a, b = (replace(tile, memory=tile.memory[start:]) for tile in self.tiles)
        return a, b

    def loads(self, step: Any) -> Chores:
        a, b = self.streams
        tiles = self.tiles if step is None else self.tiles_after(step)
        return a.copies(tiles[0], step) + b.copies(tiles[1], step)

    def stores(self, fetched: tuple[Any, ...]) -> Chores:
        return ()

    def begin(self) -> tuple[Any, ...]:
        perform(self.loads(None))
        return perform(self.loads(0))

    def settle(self) -> None:
        amd.wait_for("global_load", pending=len(self.loads(0)))


def perform(chores: Chores) -> tuple[Any, ...]:
    return tuple(chore() for chore in chores)
