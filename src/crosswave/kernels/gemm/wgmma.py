"""The main loop for Hopper: the copy engine fills a ring of tiles, and warpgroups multiply them in place.

Groups are persistent, and their warpgroups have different jobs. One thread of the first issues every copy,
running ahead into the next tile while the others, the consumers, are still in the epilogue. Each stage has a
`full` barrier that the copies complete and an `empty` one that the consumers do.

An operand that the copy engine cannot address is loaded by all of the first warpgroup's threads instead.

The consumers either share each tile, which loads least, or form two teams that take tiles in turn, so that one
multiplies while the other stores.
"""

import math
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

import crosswave.lang as cw
from crosswave.dtypes import DType
from crosswave.kernels.gemm.epilogue import StagedWriter, Staging, TileEpilogue
from crosswave.kernels.gemm.inputs import arrived, loaded_early
from crosswave.kernels.gemm.loaders import Loader
from crosswave.kernels.gemm.operands import Operand
from crosswave.kernels.gemm.schedule import Schedule, Tile, Tiling
from crosswave.kernels.gemm.tensor_maps import MappedOperand, MappedWriter
from crosswave.kernels.gemm.tiles import BANK_ROW_BYTES, SharedTile
from crosswave.kernels.gemm.wgmma_schedules import (
    STAGING_BYTES,
    SWIZZLE_PERIOD,
    WARPGROUP,
    WARPGROUP_ROWS,
    in_whole_panels,
    stage_bytes,
    team_warpgroups,
)
from crosswave.lang import nvidia
from crosswave.lang.nvidia_streaming import release_next_kernel, wait_for_previous_kernel
from crosswave.launch import kernel
from crosswave.targets.matrix import warpgroup_accumulator

_INSTRUCTION_BYTES = 32
_REGISTERS = {(2, 1): (40, 232), (2, WARPGROUP): (104, 200), (3, 1): (32, 160), (3, WARPGROUP): (104, 136)}
"""For each count of consuming warpgroups and of producing threads: a producer's, and a consumer's."""
_WORKING_REGISTERS = 34
"""What a consumer needs beside its sums and the inputs that it holds."""


@dataclass(frozen=True)
class _Turn:
    """A place in the ring of stages. The phase flips on each lap."""

    stage: Any
    phase: Any

    def following(self, stages: int) -> "_Turn":
        lapped = self.stage == stages - 1
        return _Turn(0 if lapped else self.stage + 1, self.phase ^ lapped)

    def after(self, steps: Any, stages: int) -> "_Turn":
        laps, stage = divmod(self.stage + np.uint32(steps), stages)
        return _Turn(stage, self.phase ^ laps & 1)


@dataclass(frozen=True)
class _Pipeline:
    a: MappedOperand | Operand
    b: MappedOperand | Operand
    tiling: Tiling
    schedule: Schedule
    rank: Any
    """The group's, in its cluster."""
    ring: Any
    full: Any
    empty: Any
    order: Any
    """A barrier for each team, which the other completes when it has no more to multiply in its tile."""

    @property
    def producers(self) -> int:
        """How many threads fill the ring."""
        return WARPGROUP if isinstance(self.a, Operand) or isinstance(self.b, Operand) else 1

    @property
    def registers(self) -> tuple[int, int]:
        return _REGISTERS[max(self.schedule.teams * team_warpgroups(self.schedule), 2), self.producers]

    def tile_numbers(self, team: Any = 0, teams: int = 1) -> range:
        number, clusters = (each // self.schedule.cluster for each in (cw.group_id(0), cw.num_groups(0)))
        return range(number + team * clusters, self.tiling.count, teams * clusters)

    @property
    def step_count(self) -> Any:
        # A path around the loop would copy the sums while they are in flight, and ptxas would serialise it.
        return max(self.tiling.steps, 1)

    def locate(self, number: Any) -> Tile:
        tile = self.tiling.locate(number, self.schedule)
        return tile._replace(row=tile.row + self.rank * self.schedule.rows)

    def tiles(self, stage: Any) -> tuple[SharedTile, SharedTile]:
        schedule, memory = self.schedule, self.ring[stage]
        columns = schedule.columns if self.b.along == 1 else in_whole_panels(schedule.columns)
        a_tile = SharedTile(memory, (schedule.rows, schedule.depth), self.a.along)
        rest = memory[schedule.rows * schedule.depth :].view(self.b_dtype, columns * schedule.depth)
        return a_tile, SharedTile(rest, (columns, schedule.depth), self.b.along)

    @property
    def b_dtype(self) -> DType:
        """Two formats of 8-bit float may be mixed."""
        return self.schedule.dtype if isinstance(self.b, Operand) else self.b.tiles.dtype

    def loaders(self, tile: Tile) -> tuple[Loader | None, ...]:
        """One for each operand that the copy engine leaves to the threads."""
        options = self.schedule.dtype, WARPGROUP, True
        sides = zip((self.a, self.b), (tile.row, tile.column), self.tiles(0), strict=True)
        return tuple(
            Loader.of(operand.at_batch(tile.batch), outer, like, *options)
            if isinstance(operand, Operand)
            else None
            for operand, outer, like in sides
        )

    def fill(self, turn: _Turn, tile: Tile, step: Any, loaders: tuple[Loader | None, ...]) -> None:
        start = tile.depth_at(step, self.schedule)
        nvidia.wait_for_phase(self.empty, turn.stage, turn.phase ^ 1)
        sides = tuple(zip(loaders, self.tiles(turn.stage), strict=True))
        fetched = tuple(
            () if loader is None else loader.start_copy(shared, start) for loader, shared in sides
        )
        for (loader, shared), blocks in zip(sides, fetched, strict=True):
            if loader is not None and not loader.is_asynchronous:
                loader.commit(shared, blocks)
                nvidia.fence_async()
        if self.producers > 1:
            nvidia.hold_for_copies(self.full, turn.stage)

        mapped = sum(math.prod(shared.shape) for loader, shared in sides if loader is None)
        if mapped and (self.producers == 1 or cw.local_id(0) == 0):
            nvidia.arrive(self.full, turn.stage, expecting=mapped * self.schedule.dtype.itemsize)
            self._load_mapped(turn.stage, tile, start)
        else:
            nvidia.arrive(self.full, turn.stage)

    def refill_a(self, turn: _Turn, tile: Tile, step: Any) -> None:
        """For a stage that still holds the right tile of b."""
        a_tile, _ = self.tiles(turn.stage)
        corner = tile.row, tile.depth_at(step, self.schedule)
        nvidia.wait_for_phase(self.empty, turn.stage, turn.phase ^ 1)
        nvidia.arrive(self.full, turn.stage, expecting=self.schedule.rows * BANK_ROW_BYTES)
        assert not isinstance(self.a, Operand)
        self.a.load(a_tile, tile.batch, corner, self.full, turn.stage)

    def _load_mapped(self, stage: Any, tile: Tile, start: Any) -> None:
        a_tile, b_tile = self.tiles(stage)
        if not isinstance(self.a, Operand):
            self.a.load(a_tile, tile.batch, (tile.row, start), self.full, stage)
        if isinstance(self.b, MappedOperand):
            self.b.load(b_tile, tile.batch, (tile.column, start), self.full, stage, self.rank)

    def wait(self, turn: _Turn) -> None:
        nvidia.wait_for_phase(self.full, turn.stage, turn.phase)
        if self.producers > 1:
            nvidia.fence_async()

    def multiply(self, stage: Any, blocks: tuple[Any, ...], first_row: Any, adds: bool = True) -> None:
        """Start one step for blocks of 64 rows. Unless it `adds`, what they held is dropped."""
        a_tile, b_tile = self.tiles(stage)
        nvidia.warpgroup_fence(blocks)
        depth = _INSTRUCTION_BYTES // self.schedule.dtype.itemsize
        for start in cw.unroll(range(0, self.schedule.depth, depth)):
            b = _describe(b_tile, 0, start)
            for number, sums in enumerate(blocks):
                a = _describe(a_tile, first_row + number * WARPGROUP_ROWS, start)
                nvidia.warpgroup_multiply(sums, a, b, adds or start > 0)
        nvidia.warpgroup_commit()

    def hand_over(self, team: Any) -> None:
        if self.schedule.teams > 1 and cw.lane_id() == 0:
            nvidia.arrive(self.order, 1 - team)

    def release(self, stage: Any) -> None:
        """Each warp tells every producer that writes to this stage."""
        cluster = self.schedule.cluster
        if cw.lane_id() < cluster:
            nvidia.arrive(self.empty, stage, rank=None if cluster == 1 else cw.lane_id())


def _describe(tile: SharedTile, outer: Any, start: int) -> Any:
    memory = tile.from_panel((outer, start))
    panel_bytes = tile.shape[1] * BANK_ROW_BYTES
    return nvidia.shared_matrix(memory, BANK_ROW_BYTES, panel_bytes, SWIZZLE_PERIOD, tile.along == 0)


def _produce(pipeline: _Pipeline) -> None:
    stages = pipeline.schedule.stages
    # If whole tiles fill the ring, then after one lap down a column each stage holds the part of b that is due.
    may_keep_b = pipeline.producers == pipeline.schedule.cluster == 1 and stages % pipeline.step_count == 0
    turn, previous = _Turn(np.uint32(0), np.uint32(0)), pipeline.locate(0)
    fresh = 0  # How many stages have been filled for this column.
    for number in pipeline.tile_numbers():
        tile = pipeline.locate(number)
        if (tile.layer, tile.column) != (previous.layer, previous.column):
            previous, fresh = tile, 0
        loaders = pipeline.loaders(tile)
        for step in range(pipeline.step_count):
            if may_keep_b and fresh == stages:
                pipeline.refill_a(turn, tile, step)
            else:
                pipeline.fill(turn, tile, step, loaders)
                fresh = min(fresh + 1, stages)
            turn = turn.following(stages)
    if pipeline.producers > 1:
        nvidia.commit_copies()
        nvidia.wait_for_copies()  # A thread must outlive its copies.


def _sum_in_place(
    pipeline: _Pipeline, turn: _Turn, blocks: tuple[Any, ...], first_row: Any, team: Any
) -> _Turn:
    previous = turn.stage
    for step in range(pipeline.step_count):
        pipeline.wait(turn)
        pipeline.multiply(turn.stage, blocks, first_row)
        # One batch stays in flight, so the tensor cores never wait for this thread.
        nvidia.warpgroup_wait(blocks, pending=1)
        if step > 0:
            pipeline.release(previous)
        previous, turn = turn.stage, turn.following(pipeline.schedule.stages)
    pipeline.hand_over(team)
    nvidia.warpgroup_wait(blocks)
    pipeline.release(previous)
    return turn


def _sum_by_steps(
    pipeline: _Pipeline, turn: _Turn, blocks: tuple[Any, ...], first_row: Any, team: Any
) -> _Turn:
    """The instructions for 8-bit floats keep about 14 bits of a sum, so each step's is added in float32."""
    partial = cw.private(blocks[0].size, np.float32)
    partial.fill(0)
    for _ in range(pipeline.step_count):
        pipeline.wait(turn)
        for number, sums in enumerate(blocks):
            pipeline.multiply(turn.stage, (partial,), first_row + number * WARPGROUP_ROWS, adds=False)
            nvidia.warpgroup_wait(partial)
            if number == len(blocks) - 1:
                pipeline.release(turn.stage)
            for slot in cw.unroll(range(sums.size)):
                sums[slot] += partial[slot]
        turn = turn.following(pipeline.schedule.stages)
    pipeline.hand_over(team)
    return turn


def _consume(pipeline: _Pipeline, consumer: Any, epilogue: TileEpilogue, stores: tuple[Any, ...]) -> None:
    schedule = pipeline.schedule
    team, member = divmod(consumer, team_warpgroups(schedule))
    rows = schedule.rows // team_warpgroups(schedule)
    staging = _staging(schedule, consumer)
    layout = warpgroup_accumulator(schedule.columns)
    blocks = tuple(cw.private(layout.slot_count, np.float32) for _ in range(0, rows, WARPGROUP_ROWS))
    add_up = _sum_by_steps if schedule.dtype.itemsize == 1 else _sum_in_place
    in_use = _WORKING_REGISTERS + (len(blocks) + (add_up is _sum_by_steps)) * layout.slot_count
    spare = (pipeline.registers[1] - in_use) // len(blocks)
    turn, lap = _Turn(np.uint32(0), np.uint32(0)), np.uint32(team == 0)
    for number in pipeline.tile_numbers(team, schedule.teams):
        for sums in blocks:
            sums.fill(0)
        tile = pipeline.locate(number)
        parts = tuple(
            tile._replace(row=tile.row + member * rows + row) for row in range(0, rows, WARPGROUP_ROWS)
        )
        inputs = tuple(
            loaded_early(epilogue.inputs_of(layout, staging.thread, part), spare) for part in parts
        )
        if schedule.teams > 1:
            if number >= cw.num_groups(0) // schedule.cluster:  # The other team had the tile before.
                turn = turn.after(pipeline.step_count, schedule.stages)
            nvidia.wait_for_phase(pipeline.order, team, lap)
            lap ^= 1
        turn = add_up(pipeline, turn, blocks, member * rows, team)

        if stores:
            writer: Any = MappedWriter(stores, tile.layer, staging, schedule.columns)
        else:
            writer = StagedWriter.widest(staging, schedule.columns, epilogue)
        for sums, part, loaded in zip(blocks, parts, inputs, strict=True):
            epilogue.finish(sums, layout, staging.thread, part, writer, arrived(loaded))
    nvidia.wait_for_stores()


def _staging(schedule: Schedule, consumer: Any) -> Staging:
    """Consumers divide the shared memory that the ring and its barriers leave."""
    consumers = schedule.teams * team_warpgroups(schedule)
    ring_bytes = schedule.stages * stage_bytes(schedule.rows, schedule.columns)
    spare = (cw.target().shared_bytes - ring_bytes - SWIZZLE_PERIOD) // consumers
    size = min(1 << spare.bit_length() - 1, STAGING_BYTES)
    memory = cw.shared((consumers, size), np.uint8, alignment=SWIZZLE_PERIOD)

    def barrier() -> None:
        nvidia.named_barrier(1 + consumer, WARPGROUP)

    return Staging(memory[consumer], WARPGROUP_ROWS, cw.local_id(0) % WARPGROUP, WARPGROUP, barrier)


@kernel
def wgmma_gemm(
    a: MappedOperand | Operand,
    b: MappedOperand | Operand,
    epilogue: TileEpilogue,
    stores: tuple[MappedOperand, ...],
    tiling: Tiling,
    schedule: Annotated[Schedule, cw.constexpr],
) -> None:
    """`stores` are the outputs again, if the copy engine can address them all."""
    cw.occupancy(1)
    release_next_kernel()
    cluster, stages, consumers = schedule.cluster, schedule.stages, schedule.teams * team_warpgroups(schedule)
    stage_elements = stage_bytes(schedule.rows, schedule.columns) // schedule.dtype.itemsize
    ring = cw.shared((stages, stage_elements), schedule.dtype, alignment=SWIZZLE_PERIOD)
    full, empty, order = (cw.shared(stages, np.uint64) for _ in range(3))
    pipeline = _Pipeline(a, b, tiling, schedule, nvidia.cluster(cluster), ring, full, empty, order)

    if cw.local_id(0) < stages:
        nvidia.initialise_barrier(full, cw.local_id(0), pipeline.producers)
        nvidia.initialise_barrier(empty, cw.local_id(0), cluster * schedule.waves[0])
        nvidia.initialise_barrier(order, cw.local_id(0), schedule.waves[0])
        nvidia.fence_async()
    if cw.local_id(0) == cw.wave_size():
        for operand in (a, b, *stores):
            if not isinstance(operand, Operand):
                nvidia.prefetch_map(operand.tiles)
    synchronise = cw.barrier if cluster == 1 else nvidia.cluster_barrier
    synchronise()
    wait_for_previous_kernel()

    # Warpgroups start with equal shares of the registers, which are too few for a consumer's sums.
    warpgroup = cw.wave_id() // (WARPGROUP // cw.wave_size())
    producer_registers, consumer_registers = pipeline.registers
    if warpgroup == 0:
        if consumers > 1:
            nvidia.set_registers(producer_registers, increase=False)
        if cw.local_id(0) < pipeline.producers:
            _produce(pipeline)
    else:
        if consumers > 1:
            nvidia.set_registers(consumer_registers, increase=True)
        _consume(pipeline, (warpgroup - 1) % consumers, epilogue, stores)

    if cluster > 1:
        nvidia.cluster_barrier()  # A group must outlive the others' arrivals at its barriers.
