"""Attention on AMD's matrix cores, for long runs of queries in a half type.

It is the softmax and not the products that takes most instructions, so this loop does as little of it as it can.
Weights are taken against the peak that is already known, and the peak is looked for only if they come out large.
Values are transposed once, on their way to LDS, and not by every wave that reads them.

The first product is transposed, which leaves a lane with the scores of one query for runs of eight keys. That is
how the second product wants its left operand, and its results then lie along rows, to be stored in whole lines.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np

import crosswave.lang as cw
from crosswave.dtypes import BFLOAT16, DType
from crosswave.kernels.attention.fragments import BLOCK, AmdFragments, Rows
from crosswave.kernels.attention.keys import Span
from crosswave.kernels.attention.sequences import LARGEST
from crosswave.kernels.attention.softmax import UNSEEN, Row, Softmax, in_chains
from crosswave.kernels.attention.work import Tile, Work
from crosswave.kernels.gemm.fragments import Reader, Side, slice_depth
from crosswave.kernels.gemm.loaders import Loader
from crosswave.kernels.gemm.operands import Grain, Index
from crosswave.kernels.gemm.tiles import CHUNK_BYTES, SharedTile, slot_offsets
from crosswave.lang import amd
from crosswave.lang.math import fast
from crosswave.launch import kernel

_KEYS = 64
"""In LDS at a time."""
_RUN = 8
"""The keys in a chunk of LDS."""
_MOST_WEIGHT = 1024
"""Of a lane's keys together. It is well within the range of float16."""
_NO_QUERY = np.uint32(2**31 - 1)
_READS_AT_ONCE = {"mfma": 4, "wmma": 8}


@dataclass(frozen=True)
class PrefillSchedule:
    family: str
    dtype: DType
    width: int
    """The size of a head, rounded up to a power of two."""
    waves: int
    blocks: int
    """Of sixteen rows, for each wave."""
    keys_at_once: int
    """Of those in LDS, how many a wave has scores for at a time."""
    wave_size: int

    def __str__(self) -> str:
        return f"{self.family} prefill, {self.rows} rows by {_KEYS} keys, {self.waves} waves"

    @property
    def rows(self) -> int:
        return self.waves * self.blocks * BLOCK

    @property
    def threads(self) -> int:
        return self.waves * self.wave_size


@dataclass(frozen=True)
class Order:
    """A launch's groups have the axes round, tile and chiplet, so that one L2 cache serves all the tiles of a head."""

    heads: cw.Divisor
    splits: cw.Divisor

    def own_tile(self, work: Work, rows: int) -> Tile:
        rest, split = divmod(cw.group_id(0) * cw.num_groups(2) + cw.group_id(2), self.splits)
        sequence, head = divmod(rest, self.heads)
        number = cw.num_groups(1) - 1 - cw.group_id(1)  # Later queries see more keys, so they start first.
        return work.tile_at(sequence, head, split, self.splits.value, number, rows)


@dataclass(frozen=True)
class _Cache:
    """A run's keys or values, as a loader's operand. What no row may see arrives as zeros."""

    matrix: Any
    size: int
    along: int
    """The axis of a tile that goes along a head."""
    run: Any
    first: Any
    end: Any
    """None if the whole tile is needed."""

    def load(self, index: Index, width: int) -> Any:
        # No entry is negative, and the mask lets the compiler see that.
        entry, column = (self.first & 2 * LARGEST - 1) + np.int32(index[1 - self.along]), index[self.along]
        row, _ = self.run.locate(entry)
        is_wanted = column < self.size if self.end is None else (column < self.size) & (entry < self.end)
        return cw.load_vector(self.matrix, (row, column), width, is_wanted, aligned=True)


@dataclass(frozen=True)
class _Operand:
    """The tile of keys or of values, with what fills it and what reads it. Its second axis is summed over."""

    tile: SharedTile
    loader: Loader
    reader: Reader

    @classmethod
    def of(cls, memory: Any, side: Side, depth: int, along: int, unit: Any) -> "_Operand":
        tile = SharedTile(memory, (side.length, depth), 1)
        grain = Grain(along, 1, _RUN, unit.dtype.itemsize)
        loader = Loader.in_whole_lines(None, grain, 0, tile)
        reader = Reader(unit.instruction, unit.dtype, side, 1, 0)
        return cls(tile.suited_to(reader.access, loader.store_access), loader, reader)

    def fetch(self, cache: Any) -> tuple[Any, ...]:
        return replace(self.loader, operand=cache).fetch(0)

    def sweep(self, across: range, along: range, multiply: Callable[[int, int, Any], None]) -> None:
        """Calls `multiply` with each fragment of a part of the tile, after its place across the part and along it."""
        reader, tile = self.reader, self.reader.own(self.tile)
        instruction = reader.instruction
        bundles = reader.bundles[across.start // BLOCK : across.stop // BLOCK]
        starts = along[:: slice_depth(instruction, reader.dtype)]
        pieces = tuple((bundle, start) for start in starts for bundle in bundles)
        size = _READS_AT_ONCE[instruction.family] // max(instruction.a.slot_count // _RUN, 1)
        batches = tuple(pieces[first : first + size] for first in range(0, len(pieces), size))

        def read(number: int) -> tuple[Any, ...]:
            batch = batches[number] if number < len(batches) else ()
            return tuple(reader.read(tile, bundle, (start,))[0] for bundle, start in batch)

        # RDNA has no registers to read ahead into, but it has more waves to hide the wait.
        reads_ahead = instruction.family == "mfma"
        following = read(0)
        for number, batch in enumerate(batches):
            amd.wait_for("shared_load")
            amd.schedule_barrier()
            held, following = following, read(number + 1) if reads_ahead else ()
            for step in cw.unroll(range(len(held[0]))):
                for (bundle, start), fragments in zip(batch, held, strict=True):
                    depth = (start - along.start) // instruction.k + step
                    multiply(bundle[0] - bundles[0][0], depth, fragments[step])
            amd.schedule_barrier()
            following = following if reads_ahead else read(number + 1)


@functools.cache
def _key_offsets(side: Side, sums: Any) -> tuple[int, ...]:
    """Of a lane's scores, from its first."""
    rows = [side.place(row) for row, _ in slot_offsets(sums)]
    return tuple(side.start(fragment) + row for fragment in range(side.fragments) for row in rows)


def _scaled(numbers: Any, factors: Any, addend: Any) -> tuple[Any, ...]:
    """Two to an instruction, where the chip can."""
    pairs = (slice(first, first + 2) for first in range(0, len(numbers), 2))
    results = (amd.packed_fma(cw.vector(*numbers[pair]), cw.vector(*factors[pair]), addend) for pair in pairs)
    return tuple(cw.vector(*results))


def _narrowed(weights: tuple[Any, ...], dtype: DType) -> Any:
    if dtype != BFLOAT16 or "bfloat16_conversion" in cw.target().features:
        return cw.vector(*weights).astype(dtype)
    # An exact conversion would take five instructions. Ties may go up here, and a NaN shows in the row's sum.
    halves = (np.uint16((cw.bitcast(weight, np.uint32) + 0x8000) >> 16) for weight in weights)
    return cw.bitcast(cw.vector(*halves), dtype)


@dataclass(frozen=True)
class _Wave:
    tile: Tile
    own: AmdFragments
    keys: _Operand
    values: _Operand
    queries: Rows
    softmax: Softmax
    totals: Any

    def attend(self, run: Any) -> None:
        """The last tile, which may be ragged, goes first. The loop then loads with no masks."""
        work, keys, values = self.tile.work, self.keys, self.values
        low, high = self.tile.needed(run, _KEYS)

        def fetch(first: Any, end: Any = None) -> tuple[Any, Any]:
            key_cache = _Cache(run.keys, work.key_size, 1, run, first, end)
            value_cache = _Cache(run.values, work.value_size, 0, run, first, end)
            return keys.fetch(key_cache), values.fetch(value_cache)

        last = low + max(high - low - 1, 0) // _KEYS * _KEYS
        first, following, fetched = last, low, fetch(last, high)
        while following <= last:
            cw.barrier(shared_only=True)
            amd.wait_for("global_load")
            keys.loader.commit(keys.tile, fetched[0])
            values.loader.commit(values.tile, fetched[1])
            if following < last:
                fetched = fetch(following)
            cw.barrier(shared_only=True)
            for start in cw.unroll(range(0, _KEYS, self.own.key_count)):
                self._take_in(run, first + start, range(start, start + self.own.key_count), high)
            first, following = following, following + _KEYS

    def _take_in(self, run: Any, first: Any, part: range, end: Any) -> None:
        """Some of the keys in LDS, of which the first is entry `first`. A wave skips what none of its rows sees."""
        ends = self.own.first_row, self.own.first_row + self.own.blocks * BLOCK - 1
        earliest, latest = (run.span(self.tile.row(number).query) for number in ends)
        if (first < min(latest.high, end)) & (first + len(part) > earliest.low):
            scores = self._scores(part)
            if first + len(part) > earliest.high:
                scores = self._masked(scores, run, first, lambda key, span: key < span.high)
            if first < latest.low:
                scores = self._masked(scores, run, first, lambda key, span: key >= span.low)
            self._accumulate(self._weights(scores), part)

    def _scores(self, part: range) -> Rows:
        unit = self.own.unit
        shape = self.own.blocks, len(part) // BLOCK
        sums = cw.private(shape, np.float32, width=unit.instruction.c.slot_count)
        sums.fill(0)

        def multiply(place: int, step: int, keys: Any) -> None:
            for block, query in enumerate(self.queries):
                sums[block, place] = unit.multiply(keys, query[step], sums[block, place])

        self.keys.sweep(part, range(self.own.columns), multiply)
        return tuple(tuple(score for each in tuple(row) for score in each) for row in tuple(sums))

    def _masked(self, scores: Rows, run: Any, first: Any, is_seen: Callable[[int, Span], Any]) -> Rows:
        side = self.keys.reader.side
        origin = first + cw.lane_id() // BLOCK * side.block * side.spread
        offsets = _key_offsets(side, self.own.unit.instruction.c)[: len(scores[0])]
        spans = (run.span(self.tile.row(number).query) for number in self.own.rows)
        return tuple(
            tuple(
                np.where(is_seen(key, Span(low - origin, high - origin)), score, UNSEEN)
                for key, score in zip(offsets, row, strict=True)
            )
            for (low, high), row in zip(spans, scores, strict=True)
        )

    def _weights(self, scores: Rows) -> Rows:
        softmax = self.softmax

        def against_known_peaks() -> tuple[Rows, tuple[Any, ...]]:
            powers = (
                _scaled(row, (softmax.scale,) * len(row), -softmax.shift(block))
                for block, row in enumerate(scores)
            )
            weights = tuple(tuple(map(fast.exp2, row)) for row in powers)
            return weights, tuple(in_chains(np.add, row) for row in weights)

        weights, totals = against_known_peaks()
        if cw.ballot(functools.reduce(np.fmax, totals) > _MOST_WEIGHT):
            for block, row in enumerate(scores):
                factor = softmax.raise_peak(block, row)
                softmax.sums[block] *= factor
                self._rescale(block, self._for_results(factor))
            weights, totals = against_known_peaks()
        for block, total in enumerate(totals):
            softmax.sums[block] += total
        return weights

    def _accumulate(self, weights: Rows, part: range) -> None:
        unit = self.own.unit
        factors = tuple(self._left_operands(_narrowed(row, unit.dtype)) for row in weights)

        def multiply(place: int, step: int, values: Any) -> None:
            for block, factor in enumerate(factors):
                self.totals[block, place] = unit.multiply(factor[step], values, self.totals[block, place])

        self.values.sweep(range(self.own.columns), part, multiply)

    def _left_operands(self, weights: Any) -> tuple[Any, ...]:
        slots = self.own.unit.instruction.a.slot_count
        if slots <= _RUN:
            return tuple(weights[first : first + slots] for first in range(0, len(weights), slots))
        # Each half of an RDNA3 wave must have the other's weights too.
        lanes = cw.lane_id() % BLOCK, cw.lane_id() % BLOCK + BLOCK
        words, length = cw.bitcast(weights, np.uint32), _RUN // 2
        runs = (words[first : first + length] for first in range(0, len(words), length))
        whole = (cw.vector(*(cw.shuffle(run, lane) for lane in lanes)) for run in runs)
        return tuple(cw.bitcast(each, weights.dtype) for each in whole)

    def _for_results(self, value: Any) -> tuple[Any, ...]:
        """From a value for the lane's own query in a block, those for the rows whose results it holds."""
        sums = self.own.unit.instruction.c
        first, _ = sums.thread_origin(cw.lane_id())
        return tuple(cw.shuffle(value, first + row) for row, _ in slot_offsets(sums))

    def _rescale(self, block: int, factors: tuple[Any, ...]) -> None:
        amd.wait_for("shared_load")
        amd.schedule_barrier()
        for place in cw.unroll(range(self.totals.shape[1])):
            scaled = _scaled(self.totals[block, place], factors, np.float32(0))
            self.totals[block, place] = cw.vector(*scaled)

    def finish(self) -> None:
        tile, side, results = self.tile, self.values.reader.side, self.tile.work.results
        for block, number in enumerate(self.own.rows):
            own = tile.row(number)
            factor = results.settle(own, tile.split, *self.softmax.finish(block), cw.lane_id() < BLOCK)
            queries = self._for_results(np.uint32(own.query) if own.exists else _NO_QUERY)
            heads = self._for_results(np.uint32(own.head))
            self._rescale(block, self._for_results(factor))
            for slot, (query, head) in enumerate(zip(queries, heads, strict=True)):
                row = Row(own.sequence, query, head, query != _NO_QUERY)
                for first in cw.unroll(range(0, side.fragments, side.spread)):
                    neighbours = (self.totals[block, first + each][slot] for each in range(side.spread))
                    column = side.start(first) + cw.lane_id() % BLOCK * side.spread
                    results.store(row, tile.split, column, cw.vector(*neighbours), tile.work.value_size)


@kernel
def prefill_attention(work: Work, order: Order, schedule: Annotated[PrefillSchedule, cw.constexpr]) -> None:
    cw.occupancy(max(8 // schedule.waves, 1))
    unit, width = cw.matrix_unit(schedule.dtype), schedule.width
    memory = cw.shared((2, _KEYS * width), schedule.dtype)
    keys = _Operand.of(memory[0], Side(_KEYS, 1).in_blocks(unit.instruction.c, _RUN), width, 1, unit)
    spread = min(width // BLOCK, CHUNK_BYTES // work.results.out.dtype.itemsize)
    values = _Operand.of(memory[1], Side(width, 1, spread), _KEYS, 0, unit)

    tile = order.own_tile(work, schedule.rows)
    first_row = cw.wave_id() * schedule.blocks * BLOCK
    own = AmdFragments(unit, first_row, schedule.blocks, 0, width, schedule.keys_at_once)
    softmax = Softmax.start(schedule.blocks, work.scale, own.peers)
    wave = _Wave(tile, own, keys, values, own.read_queries(tile), softmax, own.zero_totals())
    for run in tile.runs:
        wave.attend(run)
    wave.finish()
