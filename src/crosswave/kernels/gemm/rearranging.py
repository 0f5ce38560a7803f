"""Ways to read an operand from a small workspace, in the order that the main loop likes best.

Operands are read where they lie unless the cost model finds one of these faster. That happens to a tiny operand
that every tile would gather again, and where the two run along different summed indices.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from crosswave import dtypes
from crosswave.dtypes import DType
from crosswave.kernels.elementwise import plan_elementwise
from crosswave.kernels.gemm.indices import LEFT, RIGHT, Contraction, Index, by_stride, volume
from crosswave.kernels.gemm.matrices import LINE_BYTES, WIDEST_ACCESS
from crosswave.kernels.gemm.problem import Allocate
from crosswave.runtime import Launch, View, contiguous_strides
from crosswave.targets import Target

_WORKSPACE_SHARE = 16
"""The workspace is at most one part in this many of the contraction's own arrays."""
_PANEL_STEP, _PANEL_SIZES = 128, 6
"""So many sizes are tried, each this many lines less than the last."""


class Copy(NamedTuple):
    destination: View
    source: View

    def plan(self, target: Target) -> tuple[Launch, ...]:
        function = _as_it_is if self.destination.dtype == self.source.dtype else _as_bfloat16
        return plan_elementwise(function, [self.destination], [self.source], [], target)


def _as_it_is(element: Any) -> tuple[Any]:
    return (element,)


def _as_bfloat16(element: Any) -> tuple[Any]:
    return (dtypes.BFLOAT16.type(np.float32(element)),)


class Piece(NamedTuple):
    """Copies, and then the contraction that reads them."""

    copies: tuple[Copy, ...]
    contraction: Contraction


@dataclass(frozen=True)
class Route:
    """Which operands go through the workspace."""

    copied: tuple[int, ...] = ()
    panel: int | None = None
    """How much of its slowest index the one such operand takes at a time, if not all."""
    widens: bool = False
    """Whether the copies are in bfloat16, which holds every 8-bit float."""

    def pieces(self, whole: Contraction, allocate: Allocate) -> Iterator[Piece]:
        workspaces: dict[int, View] = {}
        for part in [whole] if self.panel is None else whole.in_panels(self.copied[0], self.panel):
            copies = []
            for array in self.copied:
                dtype = dtypes.BFLOAT16 if self.widens else part.arrays[array].dtype
                if array not in workspaces:  # The first panel is the largest.
                    workspaces[array] = allocate(_workspace_shape(part, array, dtype), dtype)
                copy, part = _copied(part, array, workspaces[array])
                copies.append(copy)
            yield Piece(tuple(copies), part)


def _workspace_shape(contraction: Contraction, array: int, dtype: DType) -> tuple[int, int]:
    """A line for each row or column of each matrix, padded so that all are aligned."""
    depth = volume(contraction.depth)
    alignment = LINE_BYTES if depth * dtype.itemsize > LINE_BYTES else WIDEST_ACCESS
    padding = -depth % (alignment // dtype.itemsize)
    return volume(contraction.batch) * volume(contraction.side(array)), depth + padding


def _copied(contraction: Contraction, array: int, workspace: View) -> tuple[Copy, Contraction]:
    """The copy's lines come in the result's order, and its depth in the other operand's."""
    depth = by_stride(contraction.depth, RIGHT if array == LEFT else LEFT, array)
    lines = [*contraction.batch, *contraction.side(array)]
    line_steps = (step * workspace.shape[1] for step in contiguous_strides(_lengths(lines)))
    steps = (*line_steps, *contiguous_strides(_lengths(depth)))
    indices = [*lines, *depth]
    shape = _lengths(indices)
    source = contraction.arrays[array].restrided(shape, tuple(index.steps[array] for index in indices))
    destination = workspace.restrided(shape, steps)
    return Copy(destination, source), contraction.reading(array, destination, indices)


def _lengths(indices: list[Index]) -> tuple[int, ...]:
    return tuple(index.length for index in indices)


def small_routes(contraction: Contraction, awkward: Sequence[int], spare_bytes: float) -> list[Route]:
    """Those that copy only awkward operands, and whose workspace is small."""
    room = int(min(sum(map(_bytes, contraction.arrays)) // _WORKSPACE_SHARE, spare_bytes))
    needs = {}
    for array in awkward:
        dtype = contraction.arrays[array].dtype
        needs[array] = math.prod(_workspace_shape(contraction, array, dtype)) * dtype.itemsize
    found = [Route((LEFT, RIGHT))] if len(needs) == 2 and sum(needs.values()) <= room else []
    for array, size in needs.items():
        if size <= room:
            found.append(Route((array,)))
        elif side := contraction.side(array):
            found += [Route((array,), panel) for panel in _panels(side, volume(side) * room // size)]
    return found


def _panels(side: list[Index], most_lines: int) -> list[int]:
    """The longest few stretches of the slowest index that have no more lines than this."""
    counts = range(most_lines - most_lines % _PANEL_STEP, 0, -_PANEL_STEP)[:_PANEL_SIZES]
    lengths = dict.fromkeys(count // volume(side[1:]) for count in counts)
    return [length for length in lengths if length]


def _bytes(view: View) -> int:
    sizes = (size for size, step in zip(view.shape, view.strides, strict=True) if step)
    return math.prod(sizes) * view.dtype.itemsize
