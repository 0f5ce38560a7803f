"""A group's rows of the weights, cut into patches, and the ring through which a wave copies its own."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

import crosswave.lang as cw
from crosswave.kernels.gemm.matrices import WIDEST_ACCESS
from crosswave.kernels.quantised.digits import PIECE_RUNS
from crosswave.kernels.quantised.formats import Format
from crosswave.kernels.quantised.lanes import LANES
from crosswave.kernels.quantised.weights import Weights
from crosswave.lang import nvidia, nvidia_streaming

PATCH_RUNS = LANES * PIECE_RUNS
"""A lane takes one piece of each of a patch's rows."""
_PREFETCHED_BYTES = 36 << 10
"""For each group. Memory brings this in the pause between two kernels, and more would hold up the activations."""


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
    """Of a row. An expert that is absent has none."""
    first_row: Any
    stride: Any
    """From a patch's first row to that of the one below."""
    count: Any
    height: int
    steps: int
    alignment: int

    @property
    def memory(self) -> Any:
        """What spans count from."""
        return self.weights.blocks.view(np.uint8, 2**62)

    def row(self, band: Any, place: Any) -> Any:
        return self.first_row + np.uint32(band) * self.stride + np.uint32(place)

    def span(self, number: Any, place: Any) -> Span:
        """Past the matrix's last row, that is repeated."""
        blocks, format = self.weights.blocks, self.weights.format
        (band, step), length = divmod(number, self.steps), format.elements(PATCH_RUNS)
        row = min(self.row(band, place), np.uint32(blocks.shape[1] - 1))
        start = np.uint64(self.matrix * blocks.strides[0] + int(row) * blocks.strides[1]) + step * length
        left: Any = np.int32(format.elements(self.runs)) - np.int32(step * length)
        size = np.uint32(min(max(left, 0), length))
        if self.alignment == WIDEST_ACCESS:
            return Span(start, size, 0)
        skew = np.uint32(start) % WIDEST_ACCESS
        return Span(start - skew, (skew + size + (WIDEST_ACCESS - 1)) // WIDEST_ACCESS * WIDEST_ACCESS, skew)

    def spans(self, number: Any) -> tuple[Span, ...]:
        return tuple(self.span(number, place) for place in range(self.height))


@dataclass(frozen=True)
class _LaneRing:
    """Filled sixteen bytes to a lane."""

    stages: Any

    def begin(self, patches: Patches | None, first: Any) -> None:
        """Such a kernel starts only when the one ahead has ended."""

    def fetch(self, slot: Any, patches: Patches, number: Any) -> None:
        """Past the last patch it commits an empty batch, so that the count of those pending stays the same."""
        # A lane keeps to one row, so that its addresses are a constant distance apart.
        place, beside = divmod(cw.lane_id(), LANES // patches.height)
        if number < patches.count:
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
    """Filled by Hopper's copy engine."""

    stages: Any
    full: Any

    def begin(self, patches: Patches | None, first: Any) -> None:
        """A product takes only microseconds, so memory must not rest between two of them.

        A group starts as soon as a multiprocessor is free, and has its first patches brought to L2 while the
        kernel ahead finishes. L2 is coherent, so that does no harm even if that kernel is writing them.
        """
        nvidia_streaming.release_next_kernel()
        if cw.lane_id() == 0:
            if patches is not None and first < min(patches.count, _PREFETCHED_BYTES // self.stages[0].size):
                for span in patches.spans(first):
                    nvidia_streaming.prefetch_span(patches.memory, span.start, span.size)
            for slot in cw.unroll(range(len(self.stages))):
                nvidia.initialise_barrier(self.full, slot, 1)
            nvidia.fence_async()
        cw.wave_barrier()
        nvidia_streaming.wait_for_previous_kernel()

    def fetch(self, slot: Any, patches: Patches, number: Any) -> None:
        if number < patches.count and cw.lane_id() == 0:
            spans = patches.spans(number)
            nvidia.arrive(self.full, slot, expecting=sum(span.size for span in spans))
            for line, span in zip(tuple(self.stages[slot]), spans, strict=True):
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
