"""Tiles in shared memory, and how a group's threads divide one between them."""

import functools
import math
from dataclasses import dataclass, replace
from typing import Any, Literal

import crosswave.lang as cw
from crosswave.kernels.gemm.operands import Grain, Index
from crosswave.kernels.gemm.schedule import Schedule
from crosswave.kernels.gemm.swizzles import CHUNK_BYTES, Access, Permutation, Phase, find_permutation
from crosswave.targets import Layout, Mode

BANK_ROW_BYTES = 128
"""Shared memory serves this much at once, if no two parts fall in one bank."""

Swizzle = Literal["none", "xor", "quarters", "halves"] | Permutation


@dataclass(frozen=True)
class SharedTile:
    """A matrix whose lines run along axis `along`.

    A tile with a named swizzle is cut into panels 128 bytes wide, and each line's 16-byte chunks are permuted by its
    number, so that one chunk from each of eight lines covers all the banks. "xor" is also the arrangement of
    Hopper's copy engine. "quarters" and "halves" move larger pieces, for reads that take 32 bytes from each of
    four lines or 64 from each of two. `suited_to` finds a permutation for any other accesses.
    """

    memory: Any
    shape: tuple[int, int]
    along: int
    swizzle: Swizzle = "xor"
    origin: Any = 0
    """The offset of the element from which indices count."""

    def at(self, index: Index) -> "SharedTile":
        """The tile as seen from a thread's own first element.

        Later indices must share no bits with this one, as a `Layout`'s slots share none with its threads.
        Swizzling is linear in those bits, so a few registers and constant offsets then address everything.
        """
        return replace(self, origin=self._place(index))

    def offset(self, index: Index) -> Any:
        place = self._place(index)
        if self.swizzle == "none":
            return self.origin + place
        moved = self.swizzle.moved if isinstance(self.swizzle, Permutation) else BANK_ROW_BYTES - CHUNK_BYTES
        permuted = place & moved // self.memory.dtype.itemsize
        return (self.origin ^ permuted) + (place - permuted)

    def _place(self, index: Index) -> Any:
        line, position = index[1 - self.along], index[self.along]
        lines, length = self.shape[1 - self.along], self.shape[self.along]
        if self.swizzle == "none":
            return line * length + position
        if isinstance(self.swizzle, Permutation):
            return self.swizzle.apply(line * length + position, self.memory.dtype.itemsize)
        chunk = CHUNK_BYTES // self.memory.dtype.itemsize
        bank_row = BANK_ROW_BYTES // self.memory.dtype.itemsize
        width = min(length, bank_row)
        panel, position = divmod(position, width)
        key = line // (bank_row // width)
        if self.swizzle != "xor":
            key *= 2 if self.swizzle == "quarters" else 4
        return (panel * lines + line) * width + (position ^ key % (width // chunk) * chunk)

    def index_at(self, offset: Any) -> Index:
        """The element that lies at an offset, in a tile that has a `Permutation`."""
        assert isinstance(self.swizzle, Permutation)
        line, position = divmod(
            self.swizzle.apply(offset, self.memory.dtype.itemsize), self.shape[self.along]
        )
        return (position, line) if self.along == 0 else (line, position)

    def suited_to(self, *accesses: Access) -> "SharedTile":
        """With the permutation under which these accesses have the fewest bank conflicts."""
        plain, itemsize = replace(self, swizzle=Permutation()), self.memory.dtype.itemsize
        banks = cw.target().banks
        phases = tuple(
            Phase(
                tuple(
                    plain._place(access.lanes.thread_origin(lane)) * itemsize for lane in access.peers(banks)
                ),
                access.size,
                access.row_bytes(banks),
            )
            for access in accesses
        )
        return replace(self, swizzle=find_permutation(phases))

    def from_panel(self, index: Index) -> Any:
        """The memory from an element on which the swizzle has no effect, for hardware that applies it itself."""
        return self.memory[self._place(index) :]

    def load(self, index: Index, width: int) -> Any:
        return cw.load_vector(self.memory, self.offset(index), width, aligned=True)

    def store(self, index: Index, elements: Any) -> None:
        cw.store_vector(self.memory, self.offset(index), elements, aligned=True)


@dataclass(frozen=True)
class Share:
    """One thread's part of a tile: blocks of `lines` neighbouring runs, each of `run` elements."""

    layout: Layout
    """Its slots are the blocks' corners."""
    run: int
    step: Index
    """From one element of a run to the next."""
    lines: int
    """They lie side by side in the direction of the shared tile."""

    @property
    def corners(self) -> tuple[Index, ...]:
        """Counted from the thread's origin."""
        return slot_offsets(self.layout)


@functools.cache
def slot_offsets(layout: Layout) -> tuple[tuple[int, int], ...]:
    return tuple(map(layout.slot_offset, range(layout.slot_count)))


class _Direction:
    """A stretch of a tile, which is dealt out a digit at a time."""

    def __init__(self, axis: int, length: int, distance: int) -> None:
        self.axis, self.length, self.distance = axis, length, distance

    def take(self, most: int) -> Mode:
        mode = Mode(math.gcd(self.length, most), *step_along(self.axis, self.distance))
        self.length //= mode.size
        self.distance *= mode.size
        return mode


@functools.cache
def divide_tile(
    shape: tuple[int, int],
    grain: Grain,
    tile_along: int,
    threads: int,
    lines: int = 1,
    whole_lines: bool = False,
) -> Share:
    """Neighbouring threads take one cache line between them, and then go down the tile.

    If the runs cross the shared tile's lines, a thread takes up to `lines` of them, to transpose.
    With `whole_lines` they follow a line to its end, which touches fewer cache lines where it is not aligned.
    """
    along = grain.along
    spacing = math.gcd(grain.spacing, shape[along])
    line = _Direction(along, shape[along] // spacing, spacing)
    between = _Direction(along, spacing, 1)
    across = _Direction(1 - along, shape[1 - along], 1)
    each = math.prod(shape) // threads
    run = line.take(min(grain.run, each))
    lines = (between if tile_along == along else across).take(min(lines, each // run.size)).size

    turns = [(line, BANK_ROW_BYTES // (run.size * grain.itemsize))]
    if whole_lines and spacing == 1:
        # Stores to shared memory that are narrower than a chunk must fill eight chunks between them.
        narrow = CHUNK_BYTES // (lines * grain.itemsize) if tile_along != along else 1
        turns = [(line, BANK_ROW_BYTES // CHUNK_BYTES), (across, max(narrow, 1)), (line, threads)]
    modes: list[Mode] = []
    for direction, most in (*turns, (between, threads), (across, threads), (line, threads)):
        modes.append(direction.take(min(most, threads // math.prod(mode.size for mode in modes))))
    slots = tuple(direction.take(direction.length) for direction in (line, between, across))
    return Share(Layout(tuple(modes), slots), run.size, (run.row, run.column), lines)


def step_along(axis: int, distance: int) -> tuple[int, int]:
    return (distance, 0) if axis == 0 else (0, distance)


def operand_tiles(
    memory: Any,
    schedule: Schedule,
    along: tuple[int, int],
    swizzles: tuple[Swizzle, Swizzle] = ("xor", "xor"),
) -> tuple[SharedTile, SharedTile]:
    """One stage's tile of a, and then its tile of b. Both have depth as their second axis."""
    a_tile = SharedTile(memory, (schedule.rows, schedule.depth), along[0], swizzles[0])
    rest = memory[schedule.rows * schedule.depth :]
    return a_tile, SharedTile(rest, (schedule.columns, schedule.depth), along[1], swizzles[1])
