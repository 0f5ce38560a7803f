"""What the planner decides, and the order in which groups take tiles."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

import crosswave.lang as cw
from crosswave.dtypes import DType
from crosswave.errors import UnsupportedError
from crosswave.kernels.gemm.matrices import index_type
from crosswave.kernels.gemm.semirings import SUM_PRODUCT, Semiring
from crosswave.kernels.layouts import covering
from crosswave.targets import Layout, Mode, Target


@dataclass(frozen=True)
class Schedule:
    """The compile-time choices of a product. Its sizes are not among them."""

    family: str
    dtype: DType
    rows: int
    columns: int
    depth: int
    waves: tuple[int, int]
    """How many lie along the tile's rows and along its columns."""
    stages: int = 1
    occupancy: int = 1
    cluster: int = 1
    """This many groups take tiles in one column, and share its operand."""
    semiring: Semiring = SUM_PRODUCT
    teams: int = 1
    """A group has this many sets of `waves`, which take its tiles in turn."""
    band: int = 8
    """Tiles are taken down a band of this many rows, so that those in flight share their operands in L2."""

    def __str__(self) -> str:
        tile = f"{self.rows}x{self.columns}x{self.depth} {self.dtype} tiles"
        waves = f"{self.waves[0]}x{self.waves[1]} waves"
        cluster = f", clusters of {self.cluster}" if self.cluster > 1 else ""
        teams = f"{self.teams} teams of " if self.teams > 1 else ""
        return f"{self.family} loop: {tile}, {self.stages} in flight, {teams}{waves}{cluster}"

    def threads(self, target: Target) -> int:
        """How many take part in the multiplication."""
        return self.teams * self.waves[0] * self.waves[1] * target.wave_size

    @property
    def stage_elements(self) -> int:
        return (self.rows + self.columns) * self.depth


@functools.cache
def tile_layout(fragment: Layout, schedule: Schedule) -> Layout:
    """Waves interleave their fragments, so that each holds a part of any wide enough strip of the tile."""
    height, width = fragment.shape
    down, across = schedule.waves
    waves = Mode(across, column=width), Mode(down, row=height)
    fragments = (
        Mode(schedule.columns // (across * width), column=across * width),
        Mode(schedule.rows // (down * height), row=down * height),
    )
    return fragment.extended(waves, fragments)


def zero_fragments(unit: Any, schedule: Schedule) -> Any:
    """A wave's sums, as a private grid of accumulator fragments in the order of `tile_layout`."""
    shape = schedule.rows // (schedule.waves[0] * unit.m), schedule.columns // (schedule.waves[1] * unit.n)
    totals = cw.private(shape, unit.accumulator, width=unit.instruction.c.slot_count)
    totals.fill(0)
    return totals


class Tile(NamedTuple):
    """Where a tile of the product starts."""

    batch: Any
    row: Any
    column: Any
    depth: Any
    layer: Any
    """Its batch in the outputs, which have one for each part of the depth."""

    def depth_at(self, step: Any, schedule: Schedule) -> Any:
        return self.depth + self.depth.dtype.type(step) * schedule.depth


@dataclass(frozen=True)
class Tiling:
    """A product's tiles, numbered by part of the depth, by batch and by band."""

    count: Any
    steps: Any
    """How many tiles make up one part of the depth."""
    depth: Any
    whole_bands: Any
    batch: cw.Divisor
    per_batch: cw.Divisor
    per_band: cw.Divisor
    last_band: cw.Divisor
    """How many rows of tiles follow the whole bands, if any do."""

    @classmethod
    def of(cls, schedule: Schedule, sizes: tuple[int, int, int, int], parts: int) -> "Tiling":
        batch, rows, columns, depth = sizes
        down = covering(rows, schedule.rows * schedule.cluster)
        across = covering(columns, schedule.columns)
        count = parts * batch * down * across
        steps = covering(depth, parts * schedule.depth)
        if max(count * schedule.band, steps) >= 2**31 - 2**12:
            shown = f"{batch} of {rows}x{depth} by {depth}x{columns}"
            raise UnsupportedError(f"a matrix product ({shown}) has too many tiles for one call; split it")
        index = index_type(max(rows, columns, parts * steps * schedule.depth))
        bands, rest = divmod(down, schedule.band)
        divisors = map(cw.Divisor.of, (batch, down * across, schedule.band * across, max(rest, 1)))
        return cls(np.int32(count), np.int32(steps), index(depth), np.uint32(bands), *divisors)

    def locate(self, number: Any, schedule: Schedule) -> Tile:
        """A cluster's tiles lie one under another; this is the first."""
        layer, number = divmod(np.uint32(number), self.per_batch)
        part, batch = divmod(layer, self.batch)
        band, number = divmod(number, self.per_band)
        column, row = (
            divmod(number, schedule.band) if band < self.whole_bands else divmod(number, self.last_band)
        )
        index = self.depth.dtype.type
        first_row = index(band * schedule.band + row) * (schedule.rows * schedule.cluster)
        depth = index(part) * index(self.steps) * schedule.depth
        return Tile(batch, first_row, index(column) * schedule.columns, depth, layer)

    def depth_left(self, tile: Tile, step: Any, schedule: Schedule) -> Any:
        """How much of a step is not padding. It may be negative."""
        return min(schedule.depth, int(self.depth) - int(tile.depth_at(step, schedule)))

    def own_tile(self, schedule: Schedule) -> Tile:
        """For a launch with a group for each tile."""
        # Hardware deals groups out to the chiplets in turn. Renumbering gives each chiplet's L2 neighbours.
        chiplets = cw.target().chiplets
        turn, chiplet = divmod(cw.group_id(0), chiplets)
        each, spare = divmod(self.count, chiplets)
        return self.locate(chiplet * each + min(chiplet, spare) + turn, schedule)
