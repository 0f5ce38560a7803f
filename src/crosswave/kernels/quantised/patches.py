"""A group's rows of the weights, cut into patches, and the ring through which a wave copies its own."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

import crosswave.lang as cw
from crosswave.kernels.gemm.matrices import WIDEST_ACCESS
from crosswave.kernels.quantised.digits import PIECE_RUNS
from crosswave.kernels.quantised.formats import Format
from crosswave.kernels.quantised.weights import Weights
from crosswave.lang import nvidia, nvidia_streaming

LANES = 32
PATCH_RUNS = LANES * PIECE_RUNS
"""A lane takes one piece of each of a patch's rows."""


def pitch(format: Format, alignment: int) -> int:
    """The room that a patch's row takes. Copies are of aligned chunks, so they may bring a few more bytes."""
    return format.elements(PATCH_RUNS) + (WIDEST_ACCESS if alignment < WIDEST_ACCESS else 0)


class Span(NamedTuple):
    """What is copied for a patch's row."""

    start: Any
    size: Any
    skew: Any
    """How far in the row begins."""


@dataclass(frozen=True)
class Patches:
    """They are numbered along the rows, and then down."""

    weights: Weights
    matrix: Any
    runs: Any
    """Of a row."""
    first_row: Any
    count: Any
    height: int
    steps: int
    alignment: int

    @property
    def memory(self) -> Any:
        """What spans count from."""
        return self.weights.blocks.view(np.uint8, 2**62)

    def span(self, number: Any, place: Any) -> Span:
        """Past the matrix's last row, that is repeated."""
        blocks, format = self.weights.blocks, self.weights.format
        (band, step), length = divmod(number, self.steps), format.elements(PATCH_RUNS)
        row = min(self.first_row + band * self.height + place, np.uint32(blocks.shape[1] - 1))
        start = np.uint64(self.matrix * blocks.strides[0] + int(row) * blocks.strides[1]) + step * length
        size = min(np.uint32(format.elements(self.runs)) - step * length, length)
        if self.alignment == WIDEST_ACCESS:
            return Span(start, size, 0)
        skew = np.uint32(start) % WIDEST_ACCESS
        return Span(start - skew, (skew + size + (WIDEST_ACCESS - 1)) // WIDEST_ACCESS * WIDEST_ACCESS, skew)

    def has(self, number: Any) -> Any:
        return (number < self.count) & (self.runs > 0)


@dataclass(frozen=True)
class _LaneRing:
    """Filled sixteen bytes to a lane."""

    stages: Any

    def begin(self, patches: Patches | None, first: Any, early: int) -> None:
        """Such a kernel starts only when the one ahead has ended."""

    def fetch(self, slot: Any, patches: Patches, number: Any) -> None:
        """Past the last patch it commits an empty batch, so that the count of those pending stays the same."""
        # A lane keeps to one row, so that its addresses are a constant distance apart.
        place, beside = divmod(cw.lane_id(), LANES // patches.height)
        if patches.has(number):
            line, span = self.stages[slot, place], patches.span(number, place)
            for first in cw.unroll(range(0, len(line), LANES // patches.height * WIDEST_ACCESS)):
                own = first + beside * WIDEST_ACCESS
                if own < span.size:
                    nvidia.copy_async(line, own, patches.memory, span.start + np.uint32(own), WIDEST_ACCESS)
        nvidia.commit_copies()

    def fetched(self, slot: Any, lap: Any) -> Any:
        nvidia.wait_for_copies(len(self.stages) - 1)
        cw.wave_barrier()
        return self.stages[slot]


@dataclass(frozen=True)
class _EngineRing:
    """Filled by Hopper's copy engine, a row for each of the first lanes."""

    stages: Any
    full: Any

    def begin(self, patches: Patches | None, first: Any, early: int) -> None:
        """A product takes only microseconds, so memory must not rest between two of them.

        A group starts as soon as a multiprocessor is free, and has its first patches brought to L2 while the
        kernel ahead finishes. L2 is coherent, so that does no harm even if that kernel is writing them.
        """
        if early:
            nvidia_streaming.release_next_kernel()
        if patches is not None and cw.lane_id() < patches.height and patches.has(first) and early > 1:
            span = patches.span(first, cw.lane_id())
            nvidia_streaming.prefetch_span(patches.memory, span.start, span.size)
        if cw.lane_id() < len(self.stages):
            nvidia.initialise_barrier(self.full, cw.lane_id(), self.stages.shape[1])
            nvidia.fence_async()
        cw.wave_barrier()
        if early:
            nvidia_streaming.wait_for_previous_kernel()

    def fetch(self, slot: Any, patches: Patches, number: Any) -> None:
        place = cw.lane_id()
        if place < patches.height:
            span, is_there = patches.span(number, place), patches.has(number)
            nvidia.arrive(self.full, slot, expecting=span.size if is_there else 0)
            if is_there:
                line = self.stages[slot, place]
                nvidia_streaming.stream_span(line, patches.memory, span.start, span.size, self.full, slot)

    def fetched(self, slot: Any, lap: Any) -> Any:
        nvidia.wait_for_phase(self.full, slot, lap % 2)
        return self.stages[slot]


def ring_of(patches: Patches, waves: int, stages: int) -> _LaneRing | _EngineRing:
    """This wave's."""
    shape = waves, stages, patches.height, pitch(patches.weights.format, patches.alignment)
    memory = cw.shared(shape, np.uint8, alignment=128)[cw.wave_id()]
    if "tensor_copy" in cw.target().features:
        return _EngineRing(memory, cw.shared((waves, stages), np.uint64)[cw.wave_id()])
    return _LaneRing(memory)
