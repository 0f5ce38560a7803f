"""Attention on a wave's matrix instructions: MFMA, WMMA and `mma.sync`.

Queries stay in registers. Shared memory holds one tile of keys and one of values, and each is on its way from
global memory while the other is multiplied. A wave's results for a long head would not fit its registers, so
several waves then take a slice of the head each, and add up their parts of the scores.
"""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

import crosswave.lang as cw
from crosswave.dtypes import DType
from crosswave.kernels.attention.fragments import BLOCK, AmdFragments, NvidiaFragments, Rows
from crosswave.kernels.attention.keys import Span
from crosswave.kernels.attention.softmax import UNSEEN, Softmax
from crosswave.kernels.attention.work import Tile, Work
from crosswave.kernels.gemm.tiles import BANK_ROW_BYTES, CHUNK_BYTES, SharedTile
from crosswave.lang import nvidia
from crosswave.launch import kernel

_SCORES_IN_CHUNK = CHUNK_BYTES // 4


@dataclass(frozen=True)
class TiledSchedule:
    family: str
    dtype: DType
    width: int
    """The size of a head, rounded up to a power of two."""
    slices: int
    bands: int
    """There is a wave for each slice of the head in each band of rows."""
    blocks: int
    """Of sixteen rows, in a band."""
    keys: int
    wave_size: int
    buffers: int = 2
    """With one, keys and values take turns in it."""

    def __str__(self) -> str:
        return f"{self.family}, {self.rows} rows by {self.keys} keys, {self.bands}x{self.slices} waves"

    @property
    def rows(self) -> int:
        return self.bands * self.blocks * BLOCK

    @property
    def threads(self) -> int:
        return self.bands * self.slices * self.wave_size

    @property
    def pitch(self) -> int:
        """Of the values. CDNA4 reads two short lines at once, four apart, and they must not share banks."""
        is_short = self.family == "mfma" and self.width * self.dtype.itemsize == BANK_ROW_BYTES
        return self.width + self.width // 4 if is_short else self.width

    @property
    def tile_elements(self) -> int:
        return self.keys * (self.pitch + (self.buffers - 1) * self.width)

    @property
    def shared_bytes(self) -> int:
        parts_of_scores = self.slices * self.rows * self.keys * 4 if self.slices > 1 else 0
        return self.tile_elements * self.dtype.itemsize + parts_of_scores


@dataclass(frozen=True)
class _Loader:
    """Brings the keys or the values of a run to a tile. What no row may see arrives as zeros."""

    tile: SharedTile
    matrix: Any
    size: int
    run: Any
    end: Any
    schedule: TiledSchedule

    def start(self, first: Any) -> tuple[Any, ...]:
        """Gives what `finish` must store. NVIDIA's copies go straight to shared memory."""
        schedule, chunk = self.schedule, CHUNK_BYTES // self.schedule.dtype.itemsize
        across = max(BANK_ROW_BYTES // CHUNK_BYTES, schedule.threads // schedule.keys)
        own_line, own_column = cw.local_linear_id() // across, cw.local_linear_id() % across * chunk
        tile = self.tile.at((own_line, own_column))
        fetched: tuple[Any, ...] = ()
        for line in cw.unroll(range(0, schedule.keys, schedule.threads // across)):
            entry = first + own_line + line
            row, is_live = self.run.locate(entry)
            for column in cw.unroll(range(0, schedule.width, across * chunk)):
                source, target = (row, own_column + column), tile.offset((line, column))
                is_wanted = is_live & (entry < self.end) & (own_column + column < self.size)
                if schedule.family == "mma.sync":
                    nvidia.copy_async(tile.memory, target, self.matrix, source, chunk, is_wanted)
                else:
                    fetched += (
                        (target, cw.load_vector(self.matrix, source, chunk, is_wanted, aligned=True)),
                    )
        return fetched

    def finish(self, fetched: tuple[Any, ...]) -> None:
        """After this the whole group sees the tile, and has finished with the other one."""
        if self.schedule.family == "mma.sync":
            nvidia.commit_copies()
            nvidia.wait_for_copies()
        if self.schedule.buffers == 1:
            cw.barrier(shared_only=True)
        for target, elements in fetched:
            cw.store_vector(self.tile.memory, target, elements, aligned=True)
        cw.barrier(shared_only=True)


@dataclass(frozen=True)
class _Slices:
    """Where the waves of a band add up their parts of the scores."""

    memory: Any
    own: Any

    def offer(self, scores: Rows) -> None:
        flat = cw.vector(*(score for row in scores for score in row))
        for place in cw.unroll(range(self.memory.shape[1])):
            part = flat[place * _SCORES_IN_CHUNK : (place + 1) * _SCORES_IN_CHUNK]
            cw.store_vector(self.memory, (self.own, place, cw.lane_id() * _SCORES_IN_CHUNK), part)

    def sums(self, rows: int) -> Rows:
        """Every wave adds in the same order, and so gets the same weights."""
        slices, places, _ = self.memory.shape
        column = cw.lane_id() * _SCORES_IN_CHUNK
        parts: Any = (
            tuple(
                cw.load_vector(self.memory, (each, place, column), _SCORES_IN_CHUNK) for each in range(slices)
            )
            for place in range(places)
        )
        flat = tuple(score for part in parts for score in sum(part[1:], part[0]))
        count = len(flat) // rows
        return tuple(flat[row * count : (row + 1) * count] for row in range(rows))


@dataclass(frozen=True)
class _Group:
    tile: Tile
    wave: AmdFragments | NvidiaFragments
    keys: SharedTile
    values: SharedTile
    slices: _Slices | None
    schedule: TiledSchedule

    def attend(self, run: Any, queries: Rows, softmax: Softmax, totals: Any) -> None:
        tile, wave, step = self.tile, self.wave, self.schedule.keys
        needed, unmasked = tile.needed(run, step), tile.unmasked(run)
        keys = _Loader(self.keys, run.keys, tile.work.key_size, run, needed.high, self.schedule)
        values = _Loader(self.values, run.values, tile.work.value_size, run, needed.high, self.schedule)
        first = needed.low
        next_keys = keys.start(first)
        while first < needed.high:
            keys.finish(next_keys)
            next_values = values.start(first)
            scores = wave.scores(queries, self.keys)
            if self.slices is not None:
                self.slices.offer(scores)
            values.finish(next_values)
            next_keys = keys.start(first + step)

            if self.slices is not None:
                scores = self.slices.sums(len(scores))
            if run.has_gaps or first < unmasked.low or first + step > unmasked.high:
                scores = self._masked(scores, run, first)
            advanced = tuple(softmax.advance(row, each) for row, each in enumerate(scores))
            for row, (_, factor) in enumerate(advanced):
                for place in cw.unroll(range(totals.shape[1])):
                    totals[row, place] *= factor
            wave.accumulate(totals, tuple(weights for weights, _ in advanced), self.values)
            first += step
        if self.schedule.family == "mma.sync":
            keys.finish(next_keys)  # No copy may outlive its thread, or land among the next run's.

    def _masked(self, scores: Rows, run: Any, first: Any) -> Rows:
        origin = first + self.wave.first_key
        are_live = tuple(run.locate(origin + key)[1] for key in self.wave.keys)
        spans = (run.span(self.tile.row(number).query) for number in self.wave.rows)
        return tuple(
            tuple(
                np.where(is_live & Span(low - origin, high - origin).has(key), score, UNSEEN)
                for key, is_live, score in zip(self.wave.keys, are_live, row, strict=True)
            )
            for (low, high), row in zip(spans, scores, strict=True)
        )


@kernel
def tiled_attention(work: Work, schedule: Annotated[TiledSchedule, cw.constexpr]) -> None:
    cw.occupancy(1)
    band, own_slice = divmod(cw.wave_id(), schedule.slices)
    band_rows, columns = schedule.blocks * BLOCK, schedule.width // schedule.slices
    kind = NvidiaFragments if schedule.family == "mma.sync" else AmdFragments
    unit = cw.matrix_unit(schedule.dtype)
    wave = kind(unit, band * band_rows, schedule.blocks, own_slice * columns, columns, schedule.keys)

    memory = cw.shared(schedule.tile_elements, schedule.dtype, alignment=2 * BANK_ROW_BYTES)
    keys = SharedTile(memory, (schedule.keys, schedule.width), 1)
    last_buffer = memory[-schedule.keys * schedule.pitch :]
    values = SharedTile(last_buffer, (schedule.keys, schedule.pitch), 1, wave.value_swizzle)
    slices = None
    if schedule.slices > 1:
        line = cw.wave_size() * _SCORES_IN_CHUNK
        parts = cw.shared(
            (schedule.bands, schedule.slices, band_rows * schedule.keys // line, line), np.float32
        )
        slices = _Slices(parts[band], own_slice)

    tile = work.own_tile(schedule.rows)
    queries, totals = wave.read_queries(tile), wave.zero_totals()
    softmax = Softmax.start(len(wave.rows), work.scale, wave.peers)
    for run in tile.runs:
        _Group(tile, wave, keys, values, slices, schedule).attend(run, queries, softmax, totals)

    leads = (own_slice == 0) & (wave.first_key == 0)
    for place, number in enumerate(wave.rows):
        row = tile.row(number)
        factor = work.results.settle(row, tile.split, *softmax.finish(place), leads)
        for column, elements in wave.runs(totals, place):
            work.results.store(row, tile.split, column, elements * factor, work.value_size)
