"""How AMD's main loop stores its results: in whole cache lines, and through LDS only where they need it."""

import functools
from dataclasses import dataclass
from typing import Any

import crosswave.lang as cw
from crosswave.dtypes import DType
from crosswave.kernels.gemm.epilogue import Strip, TileEpilogue, group_memory
from crosswave.kernels.gemm.fragments import SIDE
from crosswave.kernels.gemm.matrices import LINE_BYTES
from crosswave.kernels.gemm.operands import Index, Operand, shifted
from crosswave.kernels.gemm.swizzles import CHUNK_BYTES, Access
from crosswave.kernels.gemm.tiles import divide_tile, step_along
from crosswave.lang import amd
from crosswave.targets import Layout


def fills_lines(output: Operand, spread: int) -> bool:
    """Whether sixteen lanes that hold so many neighbouring columns each can store them as they are."""
    is_wide = output.run >= spread and SIDE * spread * output.data.dtype.itemsize >= LINE_BYTES
    return output.along == output.spacing == 1 and is_wide


@functools.cache
def _runs(
    places: tuple[Index, ...], width: int, along: int, longest: int
) -> tuple[tuple[Index, tuple[Index, ...]], ...]:
    """Regroups vectors that run along rows. Gives each run's place, and each of its elements' vector and position."""
    held = {
        shifted(place, (0, each)): (number, each)
        for number, place in enumerate(places)
        for each in range(width)
    }
    length = 1
    while length < longest and step_along(along, length) in held:
        length *= 2
    starts = (place for place in held if place[along] % length == 0)
    return tuple(
        (start, tuple(held[shifted(start, step_along(along, each))] for each in range(length)))
        for start in starts
    )


@dataclass(frozen=True)
class LineWriter:
    general: Any
    """The `StagedWriter` for outputs that lie in no long lines. None if no output needs LDS."""
    columns: int
    layout: Layout
    spread: int
    """How many neighbouring columns each of sixteen neighbouring lanes holds, or zero if they hold rows."""

    @classmethod
    def with_memory(
        cls, dtype: DType, size: int, layout: Layout, epilogue: TileEpilogue, spread: int
    ) -> tuple[Any, "LineWriter"]:
        """Shared memory of `size` elements for the main loop, and a writer that may reuse it."""
        if all(fills_lines(output, spread) for output in epilogue.outputs):
            return cw.shared(size, dtype), cls(None, layout.shape[1], layout, spread)
        memory, staged = group_memory(dtype, size, layout, epilogue)
        return memory, cls(staged, staged.columns, layout, spread)

    def write(self, strip: Strip, output: Operand) -> None:
        if fills_lines(output, self.spread):
            self._store(output, strip.corner, strip.origin, strip.places, strip.values)
            return
        staging, itemsize = self.general.staging, output.data.dtype.itemsize
        if strip.piece or output.spacing > 1 or output.run * itemsize < CHUNK_BYTES:
            self.general.write(strip, output)
            return
        runs = _runs(strip.places, len(strip.values[0]), output.along, CHUNK_BYTES // itemsize)
        tile = staging.tile(output, self.columns)
        share = divide_tile(tile.shape, output.grain, tile.along, staging.threads, whole_lines=True)
        written = Access(self.layout, len(runs[0][1]) * itemsize, is_store=True)
        tile = tile.suited_to(written, Access(share.layout, share.run * itemsize))

        staging.barrier()  # The memory's last readers are done.
        own = tile.at(strip.origin)
        for place, sources in runs:
            own.store(place, cw.vector(*(strip.values[number][each] for number, each in sources)))
        staging.barrier()
        origin = share.layout.thread_origin(staging.thread)
        own = tile.at(origin)
        values = tuple(own.load(place, share.run) for place in share.corners)
        amd.wait_for("shared_load")
        self._store(output, strip.corner, origin, share.corners, values)

    def _store(
        self, output: Operand, corner: Index, origin: Index, places: tuple[Index, ...], values: Any
    ) -> None:
        start, end = shifted(corner, origin), shifted(corner, (self.layout.shape[0], self.columns))
        is_even = all(len(axis.digits) == 1 for axis in output.axes)
        if is_even and (end[0] <= output.axes[0].length) & (end[1] <= output.axes[1].length):
            # Inside the matrix no store needs a mask, and all lanes move alike from one store to the next.
            first, zero = output.locate(start)[0], output.locate((0, 0))[0]
            for place, elements in zip(places, values, strict=True):
                offset = first + (output.locate(place)[0] - zero)
                cw.store_vector(output.data, offset, elements, aligned=output.is_aligned)
        else:
            for place, elements in zip(places, values, strict=True):
                output.store(shifted(start, place), elements)
