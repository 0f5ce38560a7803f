"""How an epilogue gets the elements of its other inputs, such as a bias or a residual.

Where other groups do not fill the wait, each strip would stall on its own loads. So they can be loaded before the
main loop instead, as far as there are registers to hold them.
"""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

import crosswave.lang as cw
from crosswave.kernels.gemm.operands import Index, Operand, shifted
from crosswave.kernels.gemm.tiles import CHUNK_BYTES, slot_offsets
from crosswave.kernels.layouts import covering
from crosswave.targets import Layout

_REGISTER_BYTES = 4
_QUAD = 4
"""So many lanes hold a row of `wgmma`'s sums, a pair of columns each."""
_CHUNK = CHUNK_BYTES // 2


def row_step(operand: Operand, width: int) -> int:
    return min(width, operand.run) if operand.along == operand.spacing == 1 else 1


@dataclass(frozen=True)
class Input:
    """A thread's runs of `width` neighbouring columns, each loaded when it is wanted."""

    operand: Operand
    corner: Index
    """The tile's."""
    origin: Index
    """The thread's, in the tile."""
    layout: Layout
    width: int

    def run(self, slot: int) -> Any:
        return self.load(shifted(self.origin, slot_offsets(self.layout)[slot]))

    def load(self, place: Index) -> Any:
        index, step = shifted(self.corner, place), row_step(self.operand, self.width)
        parts = range(0, self.width, step)
        return cw.vector(*(self.operand.load_nearest(shifted(index, (0, part)), step) for part in parts))


@dataclass(frozen=True)
class _Held:
    runs: tuple[Any, ...]

    @classmethod
    def of(cls, source: Input) -> "_Held":
        return cls(tuple(source.run(slot) for slot in range(0, source.layout.slot_count, source.width)))

    def run(self, slot: int) -> Any:
        return self.runs[slot // len(self.runs[0])]


@dataclass(frozen=True)
class _Chunks:
    """16-bit elements, which the lanes of a row load 16 bytes at a time and then trade for their own pairs."""

    chunks: tuple[Any, ...]
    """From left to right, for a thread's upper row and its lower by turns."""

    @classmethod
    def of(cls, source: Input) -> "_Chunks":
        start = shifted(source.corner, (source.origin[0], _QUAD * source.origin[1]))
        places = slot_offsets(source.layout)
        firsts = (places[slot + row] for slot in range(0, len(places), 4 * _QUAD) for row in (0, 2))
        return cls(tuple(source.operand.load_nearest(shifted(start, place), _CHUNK) for place in firsts))

    def arrived(self) -> _Held:
        dtype = self.chunks[0].dtype
        traded = tuple(_transposed(cw.bitcast(chunk, np.uint32)) for chunk in self.chunks)
        by_columns = zip(traded[::2], traded[1::2], strict=True)
        words = (
            word for upper, lower in by_columns for pair in zip(upper, lower, strict=True) for word in pair
        )
        return _Held(tuple(cw.bitcast(cw.vector(word), dtype) for word in words))


def _transposed(words: Any) -> tuple[Any, ...]:
    """Among four lanes: word `i` of lane `j` becomes word `j` of lane `i`."""

    def trade(low: Any, high: Any, bit: int) -> tuple[Any, Any]:
        is_high = cw.lane_id() & bit != 0
        received = cw.shuffle(low if is_high else high, cw.lane_id() ^ bit)
        return received if is_high else low, high if is_high else received

    (a, b), (c, d) = trade(words[0], words[1], 1), trade(words[2], words[3], 1)
    (a, c), (b, d) = trade(a, c, 2), trade(b, d, 2)
    return a, b, c, d


@dataclass(frozen=True)
class _SharedRow:
    """An input that is the same in every row. The wave's lanes hold one copy between them."""

    source: Input
    runs: tuple[Any, ...]

    @classmethod
    def of(cls, source: Input) -> "_SharedRow":
        starts = range(0, source.layout.shape[1], source.width * cw.wave_size())
        own = np.uint32(source.width * cw.lane_id())
        return cls(source, tuple(source.load((0, start + own)) for start in starts))

    def run(self, slot: int) -> Any:
        source = self.source
        # A slot's column shares no bits with a thread's, so their sum never carries into another register.
        held, lane = divmod(slot_offsets(source.layout)[slot][1] // source.width, cw.wave_size())
        run, lane = self.runs[held], lane + source.origin[1] // source.width
        if len(run) * run.dtype.itemsize != _REGISTER_BYTES:
            return cw.shuffle(run, lane)
        return cw.bitcast(cw.shuffle(cw.bitcast(run, np.uint32), lane), run.dtype)


@functools.cache
def _registers(moves: tuple[bool, bool], itemsize: int, step: int, layout: Layout, lanes: int) -> int:
    """To hold an input that `moves` along these axes, in loads of `step`. Equal loads merge."""
    if moves[0]:
        elements = len({(row, column * moves[1]) for row, column in slot_offsets(layout)})
    else:
        elements = covering(layout.shape[1], lanes)
    return covering(elements, step) * covering(step * itemsize, _REGISTER_BYTES)


def _holder(source: Input) -> Any:
    operand = source.operand
    if not operand.axes[0].digits:
        return _SharedRow
    has_chunks = operand.data.dtype.itemsize == source.width == 2 and row_step(operand, _CHUNK) == _CHUNK
    return _Chunks if has_chunks and source.layout.shape[1] % (_QUAD * _CHUNK) == 0 else _Held


def loaded_early(inputs: tuple[Input, ...], registers: int) -> tuple[Any, ...]:
    """The same inputs, in `wgmma`'s layout, of which as many as fit start loading now."""
    ready: tuple[Any, ...] = ()
    for source in inputs:
        operand = source.operand
        moves = bool(operand.axes[0].digits), bool(operand.axes[1].digits)
        step = row_step(operand, source.width)
        needed = _registers(moves, operand.data.dtype.itemsize, step, source.layout, cw.wave_size())
        if needed <= registers:
            registers -= needed
            ready += (_holder(source).of(source),)
        else:
            ready += (source,)
    return ready


def arrived(inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    """What `loaded_early` gave, made ready for the epilogue once the main loop is over."""
    return tuple(each.arrived() if isinstance(each, _Chunks) else each for each in inputs)
