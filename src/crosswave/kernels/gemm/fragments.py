"""Which rows and columns of a tile an AMD wave's fragments stand for, and how it reads them from LDS.

The instructions fix neither order. Along the depth a lane takes one long run, not its fragments' own elements,
which reorders the sum in the same way for both operands. Across the depth, neighbouring elements may go to one
lane in different fragments, so that the lane can read them, or store their sums, as one vector.
"""

import functools
import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import crosswave.lang as cw
from crosswave.dtypes import DType
from crosswave.kernels.gemm.swizzles import CHUNK_BYTES, Access
from crosswave.kernels.gemm.tiles import SharedTile, slot_offsets
from crosswave.lang import amd
from crosswave.targets import Layout, MatrixInstruction, Mode

SIDE = 16
"""Of every instruction's result."""
_TRANSPOSED_BYTES = 8

Fragments = tuple[tuple[Any, ...], ...]
"""For each sixteen rows, their fragments along the depth."""


class Side(NamedTuple):
    """The rows of a tile, or its columns. Waves interleave, so that each holds a part of any wide enough strip."""

    length: int
    waves: int
    spread: int = 1
    """So many fragments share a stretch of the side."""
    block: int = 1
    """They take turns in it, with this many elements each."""
    pitch: int = 1
    """How far apart the instruction has the elements of a block."""
    is_folded: bool = False
    """Whether the first half of the fragments takes the even stretches, and the second the odd ones."""

    @property
    def fragments(self) -> int:
        return self.length // (self.waves * SIDE)

    @property
    def stretch(self) -> int:
        return SIDE * self.spread

    def in_blocks(self, sums: Layout, wanted: int) -> "Side":
        """For the instruction's left operand: so that a lane's sums are runs of `wanted` neighbours, if they can."""
        [slots] = sums.slots
        spread = min(max(wanted // slots.size, 1), self.fragments)
        return Side(self.length, self.waves, spread, slots.size, slots.row)

    def place(self, index: int) -> int:
        """Where in a stretch the first fragment has this row of the instruction."""
        rest, early = divmod(index, self.pitch)
        late, element = divmod(rest, self.block)
        return (late * self.pitch + early) * self.block * self.spread + element

    def start(self, fragment: int) -> int:
        """Of the first wave's fragment."""
        turn, own = divmod(fragment, self.spread)
        if self.is_folded:
            half, turn = divmod(turn, max(self.fragments // self.spread // 2, 1))
            turn = 2 * turn + half
        return turn * self.waves * self.stretch + own * self.block


def lane_run(instruction: MatrixInstruction, dtype: DType) -> int:
    """The depth that a lane reads at a time."""
    return max(instruction.a.slot_count, CHUNK_BYTES // dtype.itemsize)


def slice_depth(instruction: MatrixInstruction, dtype: DType) -> int:
    """The depth that a wave reads at a time."""
    return instruction.k // instruction.a.slot_count * lane_run(instruction, dtype)


def _bits(size: int) -> tuple[int, ...]:
    return tuple(1 << bit for bit in range(size.bit_length() - 1))


def _fused(modes: Iterable[Mode]) -> tuple[Mode, ...]:
    """With as few digits as possible, since a kernel spends instructions on each."""
    result: list[Mode] = []
    for mode in modes:
        if result and mode[1:] == (result[-1].size * result[-1].row, result[-1].size * result[-1].column):
            result[-1] = result[-1]._replace(size=result[-1].size * mode.size)
        elif mode.size > 1:
            result.append(mode)
    return tuple(result)


@functools.cache
def _reading_lanes(operand: Layout, side: Side, run: int, transposed: int) -> Layout:
    """A transposing read has the lanes name pieces of `transposed` rows, for that much depth."""
    across = _bits(SIDE)[len(_bits(transposed)) :]
    lanes = *(Mode(2, row=side.place(bit)) for bit in across), Mode(transposed, column=1)
    parts = (Mode(size, column=column // operand.slot_count * run) for size, _, column in operand.threads[1:])
    return Layout(_fused((*lanes, *parts)), ())


@dataclass(frozen=True)
class Reader:
    """One wave's part of an operand's tile, whose second axis is the depth."""

    instruction: MatrixInstruction
    dtype: DType
    side: Side
    along: int
    wave: Any

    @property
    def transposes(self) -> bool:
        """Wider elements need no help, as a fragment has only one in each lane."""
        return self.along == 0 and self.instruction.a.slot_count > 1

    @property
    def _width(self) -> int:
        """The elements of one read."""
        if self.transposes:
            return _TRANSPOSED_BYTES // self.dtype.itemsize
        chunk = CHUNK_BYTES // self.dtype.itemsize
        return chunk if self.along == 1 else min(chunk, self.side.spread)

    @property
    def access(self) -> Access:
        run, transposed = lane_run(self.instruction, self.dtype), self._width if self.transposes else 1
        return Access(
            _reading_lanes(self.instruction.a, self.side, run, transposed), self._width * self.dtype.itemsize
        )

    @property
    def bundles(self) -> tuple[range, ...]:
        """The numbers of the fragments that are read together."""
        size = 1 if self.along == 1 or self.transposes else self._width
        return tuple(range(first, first + size) for first in range(0, self.side.fragments, size))

    def own(self, tile: SharedTile) -> SharedTile:
        """The tile as this lane sees it."""
        row, column = self.access.lanes.thread_origin(cw.lane_id())
        return tile.at((self.wave * self.side.stretch + row, column))

    def read(self, tile: SharedTile, bundle: range, slices: Iterable[int]) -> Fragments:
        row, width, slots = self.side.start(bundle[0]), self._width, self.instruction.a.slot_count
        depths = range(0, lane_run(self.instruction, self.dtype), width // len(bundle))
        indices = ((row, start + each) for start in slices for each in depths)
        if self.transposes:
            pieces = tuple(amd.load_transposed(tile.memory, tile.offset(index)) for index in indices)
        else:
            pieces = tuple(tile.load(index, width) for index in indices)
        elements = tuple(cw.vector(*pieces))
        runs = (elements[each :: len(bundle)] for each in range(len(bundle)))
        return tuple(
            tuple(cw.vector(*run[first : first + slots]) for first in range(0, len(run), slots))
            for run in runs
        )


class Arrangement(NamedTuple):
    """Where a group's sums lie in its tile."""

    layout: Layout
    """Its slots go along the rows, whatever fragments they are in."""
    sources: tuple[tuple[int, int, int], ...]
    """For each of them, the fragment's row and column in a wave's grid, and its own slot."""

    def gather(self, totals: Any) -> Any:
        rows = tuple(tuple(tuple(fragment) for fragment in tuple(row)) for row in tuple(totals))
        sums = cw.private(len(self.sources), totals.dtype)
        for slot, (row, column, own) in enumerate(self.sources):
            sums[slot] = rows[row][column][own]
        return sums


@functools.cache
def arrange(fragment: Layout, rows: Side, columns: Side) -> Arrangement:
    def placed(modes: tuple[Mode, ...]) -> list[Mode]:
        steps = ((bit * row, bit * column) for size, row, column in modes for bit in _bits(size))
        return [Mode(2, rows.place(row), columns.place(column)) for row, column in steps]

    waves = Mode(columns.waves, column=columns.stretch), Mode(rows.waves, row=rows.stretch)
    slots = placed(fragment.slots)
    slots += (Mode(2, column=columns.start(bit)) for bit in _bits(columns.fragments))
    slots += (Mode(2, row=rows.start(bit)) for bit in _bits(rows.fragments))
    threads = (*placed(fragment.threads), *waves)
    grid = itertools.product(range(rows.fragments), range(columns.fragments), range(fragment.slot_count))
    sources = dict(zip(slot_offsets(Layout(threads, tuple(slots))), grid, strict=True))
    layout = Layout(_fused(threads), _fused(sorted(slots)))
    return Arrangement(layout, tuple(sources[offset] for offset in slot_offsets(layout)))
