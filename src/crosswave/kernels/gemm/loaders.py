"""How a group's threads bring the operands into shared memory, one step of the depth at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import crosswave.lang as cw
from crosswave.dtypes import DType
from crosswave.kernels.gemm.operands import Grain, Index, Operand, shifted
from crosswave.kernels.gemm.schedule import Schedule, Tile
from crosswave.kernels.gemm.swizzles import Access
from crosswave.kernels.gemm.tiles import CHUNK_BYTES, Share, SharedTile, divide_tile, step_along
from crosswave.lang import nvidia

Tiles = tuple[SharedTile, SharedTile]


def copied_run(grain: Grain) -> int:
    """How many elements one of NVIDIA's asynchronous copies can take, if any. They cannot transpose."""
    run = grain.run if grain.spacing == 1 else 1
    return run if run * grain.itemsize >= 4 else 0


@dataclass(frozen=True)
class Loader:
    """One thread's part in loading one operand, whose axes are (outer, depth)."""

    operand: Operand
    share: Share
    origin: Index
    """The thread's first element in a tile."""
    outer: Any
    """The tile's place in the operand."""
    dtype: DType
    """What the product computes in, which may differ from what the operand holds."""
    along: int
    """Of the shared tile."""
    is_asynchronous: bool

    @classmethod
    def of(
        cls, operand: Operand, outer: Any, tile: SharedTile, dtype: DType, threads: int, may_copy: bool
    ) -> "Loader":
        """For the group's first `threads`."""
        grain = operand.grain
        run = copied_run(grain) if may_copy and operand.data.dtype == tile.memory.dtype else 0
        if run:
            share = divide_tile(tile.shape, grain._replace(run=run), tile.along, threads)
        else:
            # Four lines make 8-byte stores out of 16-bit elements.
            lines = min(4, CHUNK_BYTES // tile.memory.dtype.itemsize)
            share = divide_tile(tile.shape, grain, tile.along, threads, lines)
        origin = share.layout.thread_origin(cw.local_id(0))
        return cls(operand, share, origin, outer, dtype, tile.along, run > 0)

    @classmethod
    def in_whole_lines(cls, operand: Any, grain: Grain, outer: Any, tile: SharedTile) -> "Loader":
        """For the whole group, through registers. Up to eight lines make 16-byte stores out of 16-bit elements."""
        dtype = tile.memory.dtype
        lines = min(8, CHUNK_BYTES // dtype.itemsize)
        share = divide_tile(tile.shape, grain, tile.along, cw.group_size(-1), lines, whole_lines=True)
        origin = share.layout.thread_origin(cw.local_linear_id())
        return cls(operand, share, origin, outer, dtype, tile.along, is_asynchronous=False)

    @property
    def store_access(self) -> Access:
        length = self.share.lines if self.transposes else self.share.run
        return Access(self.share.layout, min(length * self.dtype.itemsize, CHUNK_BYTES), is_store=True)

    @property
    def transposes(self) -> bool:
        return self.share.step != step_along(self.along, 1)

    @property
    def loads(self) -> int:
        """How many instructions a fetch takes."""
        return len(self.share.corners) * self.share.lines

    def fetch(self, depth: Any) -> tuple[Any, ...]:
        """Start loading this thread's blocks into registers."""
        start = shifted((self.outer, depth), self.origin)
        return tuple(self._fetch_block(shifted(start, corner)) for corner in self.share.corners)

    def _fetch_block(self, corner: Index) -> tuple[Any, ...]:
        lines = (step_along(self.along, line) for line in range(self.share.lines))
        return tuple(self.operand.load(shifted(corner, line), self.share.run) for line in lines)

    def commit(self, tile: SharedTile, blocks: tuple[Any, ...]) -> None:
        for store in self.stores_of(tile, blocks):
            store()

    def stores_of(self, tile: SharedTile, blocks: tuple[Any, ...]) -> tuple[Callable[[], None], ...]:
        """A call for each line of the fetched blocks, which transposes in registers if the tile runs another way."""
        tile = tile.at(self.origin)
        lines = range(self.share.run if self.transposes else self.share.lines)
        return tuple(
            partial(self._store_line, tile, corner, block, line)
            for corner, block in zip(self.share.corners, blocks, strict=True)
            for line in lines
        )

    def _store_line(self, tile: SharedTile, corner: Index, block: Any, line: int) -> None:
        elements = cw.vector(*(run[line] for run in block)) if self.transposes else block[line]
        down, across = self.share.step
        start = shifted(corner, (line * down, line * across))
        widest = CHUNK_BYTES // tile.memory.dtype.itemsize
        for part in cw.unroll(range(0, len(elements), widest)):
            piece = elements[part : part + widest].astype(self.dtype)
            tile.store(shifted(start, step_along(tile.along, part)), piece)

    def start_copy(self, tile: SharedTile, depth: Any) -> tuple[Any, ...]:
        """NVIDIA's asynchronous copies where they can serve, and otherwise a fetch."""
        if not self.is_asynchronous:
            return self.fetch(depth)
        for copy in self.copies_of(tile, depth):
            copy()
        return ()

    def copies_of(self, tile: SharedTile, depth: Any) -> tuple[Callable[[], None], ...]:
        """A call for each asynchronous copy, for a loop that spreads them among its other work."""
        tile, start = tile.at(self.origin), shifted((self.outer, depth), self.origin)

        def copy(corner: Index) -> None:
            offset, exists = self.operand.locate(shifted(start, corner))
            nvidia.copy_async(
                tile.memory, tile.offset(corner), self.operand.data, offset, self.share.run, exists
            )

        return tuple(partial(copy, corner) for corner in self.share.corners)


@dataclass(frozen=True)
class Feed:
    """Both operands of one tile of the product. A step past the depth gives zeros, and touches no memory."""

    a: Loader
    b: Loader
    tile: Tile
    schedule: Schedule

    @classmethod
    def of(
        cls, a: Operand, b: Operand, tile: Tile, like: Tiles, schedule: Schedule, may_copy: bool = False
    ) -> "Feed":
        options = schedule.dtype, cw.group_size(0), may_copy
        a_loader = Loader.of(a.at_batch(tile.batch), tile.row, like[0], *options)
        b_loader = Loader.of(b.at_batch(tile.batch), tile.column, like[1], *options)
        return cls(a_loader, b_loader, tile, schedule)

    def fetch(self, step: Any) -> tuple[Any, Any]:
        start = self.tile.depth_at(step, self.schedule)
        return self.a.fetch(start), self.b.fetch(start)

    def commit(self, tiles: Tiles, fetched: tuple[Any, Any]) -> None:
        for loader, tile, blocks in zip((self.a, self.b), tiles, fetched, strict=True):
            if not loader.is_asynchronous:
                loader.commit(tile, blocks)

    def start_copies(self, tiles: Tiles, step: Any) -> tuple[Any, Any]:
        """Gives what is left to `commit`."""
        start = self.tile.depth_at(step, self.schedule)
        return self.a.start_copy(tiles[0], start), self.b.start_copy(tiles[1], start)
