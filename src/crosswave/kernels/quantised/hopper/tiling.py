"""What the two main loops share: which tile a group takes, its ring of stored blocks, and the fate of its sums.

A tile is some rows of the weights by some tokens. Where tiles are too few to fill the chip, the groups of a
cluster take the steps of one in turn, and add up their sums through each other's shared memory.
"""

import functools
import math
import operator
from dataclasses import dataclass
from typing import Any

import numpy as np

import crosswave.lang as cw
from crosswave import dtypes
from crosswave.kernels.gemm.matrices import WIDEST_ACCESS
from crosswave.kernels.gemm.tiles import slot_offsets
from crosswave.kernels.layouts import covering
from crosswave.kernels.quantised.blocks import RUN
from crosswave.kernels.quantised.formats import Format
from crosswave.kernels.quantised.lanes import LANES
from crosswave.kernels.quantised.results import Shape, finish
from crosswave.kernels.quantised.sums import Problem
from crosswave.kernels.quantised.weights import StagedRow, StoredWeights
from crosswave.lang import nvidia, nvidia_streaming
from crosswave.launch import TensorMap
from crosswave.runtime import View
from crosswave.targets import Layout

STEP = 256
"""A step's depth. It is whole blocks in every format."""
STEP_RUNS = STEP // RUN
STAGES = 2
FINISHED_AT_ONCE = 4
"""A lane finishes this many neighbouring rows."""
_TEAM_ROWS = FINISHED_AT_ONCE * LANES


@dataclass(frozen=True)
class TileSchedule:
    rows: int
    tokens: int
    threads: int
    occupancy: int
    rounds: bool = False
    """Whether the weights are rounded to the type of the activations."""
    parts: int = 1
    """How many groups share a tile."""

    def __str__(self) -> str:
        parts = f", each in {self.parts} parts" if self.parts > 1 else ""
        return f"{'rounded' if self.rounds else 'exact'} tiles of {self.rows} rows by {self.tokens} tokens{parts}"

    @property
    def teams(self) -> int:
        """How many keys a tile gives for each token, if its rows are ranked."""
        return self.rows // _TEAM_ROWS

    def groups(self, shape: Shape, multiprocessors: int) -> tuple[int, ...]:
        """How many tiles divide a matrix's rows, and how many its tokens."""
        return covering(shape[2], self.rows), covering(shape[0], self.tokens)

    def ring_bytes(self, format: Format) -> int:
        return STAGES * self.rows * _pitch(format)


@functools.cache
def _pitch(format: Format) -> int:
    """A step's bytes of one row, copied from an aligned address. An odd number of chunks spreads rows over banks."""
    size = format.elements(STEP_RUNS)
    return (covering(size + WIDEST_ACCESS - math.gcd(size, WIDEST_ACCESS), WIDEST_ACCESS) | 1) * WIDEST_ACCESS


def map_blocks(weights: StoredWeights, schedule: TileSchedule) -> TensorMap:
    """In pairs of bytes, since a box has no more than 256 elements to a side."""
    blocks = weights.blocks
    shape, strides = (
        (*blocks.shape[:2], blocks.shape[2] // 2),
        (*(each // 2 for each in blocks.strides[:2]), 1),
    )
    pairs = View(blocks.buffer, blocks.offset, shape, strides, dtypes.UINT16)
    return TensorMap(pairs, (1, schedule.rows, _pitch(weights.format) // 2))


@dataclass(frozen=True)
class Tile:
    """One group's part of it."""

    problem: Problem
    blocks: Any
    schedule: TileSchedule
    batch: Any
    row: Any
    token: Any
    part: Any
    memory: Any
    """Shared. The main loop's own bytes come first, and the ring after them. In the end it all holds the sums."""
    ring: Any
    full: Any

    @classmethod
    def own(
        cls, problem: Problem, blocks: Any, counts: tuple[Any, Any], schedule: TileSchedule, loop_bytes: int
    ) -> "Tile":
        """Tiles that read the same rows are neighbours, so that all but one find them in the cache."""
        cw.occupancy(schedule.occupancy)
        format, part = problem.weights.format, nvidia.cluster(schedule.parts)
        rest, across = divmod(cw.group_id(0) // schedule.parts, counts[1])
        batch, down = divmod(rest, counts[0])
        sum_bytes = 4 * schedule.tokens * (schedule.rows + FINISHED_AT_ONCE)
        memory = cw.shared(max(loop_bytes + schedule.ring_bytes(format), sum_bytes), np.uint8, alignment=1024)
        ring = memory[loop_bytes:].view(np.uint8, (STAGES, schedule.rows, _pitch(format)))
        corner = down * schedule.rows, across * schedule.tokens
        return cls(problem, blocks, schedule, batch, *corner, part, memory, ring, barriers(STAGES))

    @property
    def steps(self) -> Any:
        """Some of a part's last may lie past the end of the rows, where the copy engine gives zeros."""
        depth = np.uint32(self.problem.x.values.shape[2])
        return max((depth + (STEP * self.schedule.parts - 1)) // (STEP * self.schedule.parts), 1)

    def depth(self, step: Any) -> Any:
        return self._among_all(step) * STEP

    def _among_all(self, step: Any) -> Any:
        return np.uint32(step) * self.schedule.parts + self.part

    def _start(self, step: Any) -> Any:
        return self._among_all(step) * self.problem.weights.format.elements(STEP_RUNS)

    def fetch(self, step: Any) -> None:
        if cw.local_id(0) == 0 and step < self.steps:
            slot, start = np.uint32(step) % STAGES, self._start(step)
            nvidia.arrive(self.full, slot, expecting=self.ring[slot].size)
            position = self.batch, self.row, (start - start % WIDEST_ACCESS) // 2
            nvidia.load_tile(self.ring[slot], self.blocks, position, self.full, slot)

    def fetched(self, step: Any, rows: tuple[Any, ...]) -> tuple[StagedRow, ...]:
        """Waits for a step's blocks, and gives some rows of them."""
        lap, slot = divmod(np.uint32(step), STAGES)
        nvidia.wait_for_phase(self.full, slot, lap % 2)
        weights = self.problem.weights
        alignment = math.gcd(weights.format.elements(STEP_RUNS), WIDEST_ACCESS)
        start = 0 if alignment == WIDEST_ACCESS else self._start(step) % WIDEST_ACCESS
        return tuple(StagedRow(weights, self.ring[slot, row], start, alignment) for row in rows)

    def finish(self, totals: Any, layout: Layout) -> None:
        """`layout` says which rows and tokens a thread's `totals` are."""
        schedule = self.schedule
        sums = self.memory.view(np.float32, (schedule.tokens, schedule.rows + FINISHED_AT_ONCE))
        row, token = layout.thread_origin(cw.local_id(0))
        cw.barrier(shared_only=True)
        for slot, (down, across) in enumerate(slot_offsets(layout)):
            sums[token + across, row + down] = totals[slot]
        if schedule.parts == 1:
            cw.barrier(shared_only=True)
        else:
            nvidia.cluster_barrier()

        turn, row = divmod(cw.local_id(0) * FINISHED_AT_ONCE, schedule.rows)
        turns = schedule.threads * FINISHED_AT_ONCE // schedule.rows
        tokens = min(len(self.problem.x.values) - self.token, schedule.tokens)
        for token in range(turn * schedule.parts + self.part, tokens, turns * schedule.parts):
            if schedule.parts == 1:
                total = cw.load_vector(sums, (token, row), FINISHED_AT_ONCE)
            else:
                ranks = range(schedule.parts)
                parts = (nvidia_streaming.load_from_rank(sums, (token, row), rank) for rank in ranks)
                total = functools.reduce(operator.add, parts)
            self._deliver(total, self.token + token, self.row + row)
        if schedule.parts > 1:
            nvidia.cluster_barrier()  # A group must outlive the others' loads from it.

    def _deliver(self, totals: Any, token: Any, first_row: Any) -> None:
        problem = self.problem
        if problem.ranking is None:
            finish(problem.epilogue, totals, token, self.batch, first_row)
            return
        best = np.uint64(0)
        for place, total in enumerate(totals):
            if first_row + place < problem.rows:
                best = max(best, problem.ranking.key(total, token, self.batch, first_row + place))
        problem.finish_best(best, token, self.batch, first_row // _TEAM_ROWS)


def barriers(count: int) -> Any:
    """For stages that one thread fills. They are ready after the group's next barrier."""
    full = cw.shared(count, np.uint64)
    if cw.local_id(0) < count:
        nvidia.initialise_barrier(full, cw.local_id(0), 1)
        nvidia.fence_async()
    return full
