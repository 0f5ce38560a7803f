"""The epilogue of kernels that make rectangles of pixels, and finish them a line at a time."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from crosswave.kernels.convolution.problem import Convolution
from crosswave.kernels.gemm import Epilogue
from crosswave.kernels.gemm.epilogue import DirectWriter, TileEpilogue
from crosswave.kernels.gemm.matrices import Matrix, regroup
from crosswave.kernels.gemm.operands import Operand
from crosswave.kernels.gemm.schedule import Tile
from crosswave.runtime import View
from crosswave.targets import Layout

MOST_INDICES = 2**29
"""Sizes must be less, so that pixels can be counted in 32 bits."""


@dataclass(frozen=True)
class Lines:
    """The result as a batch of matrices, each a line's pixels by the filters."""

    epilogue: TileEpilogue
    height: Any

    @classmethod
    def of(cls, problem: Convolution, epilogue: Epilogue, run: int) -> "Lines":
        down, across = problem.windows
        lengths = problem.image.shape[0] * down.steps, across.steps, problem.factor.shape[3]

        def operand(view: View) -> Operand:
            lines, pixels, filters = regroup(view, lengths)
            return Matrix(view, lines, (pixels, filters)).operand(run)

        inputs, outputs = (tuple(map(operand, views)) for views in (epilogue.inputs, epilogue.outputs))
        return cls(TileEpilogue(epilogue.function, inputs, outputs, epilogue.scalars), np.uint32(down.steps))

    def finish(self, totals: Any, layout: Layout, thread: Any, corner: tuple[Any, ...]) -> None:
        """`corner` is the image, line, pixel and filter at which `layout` starts."""
        image, line, pixel, first_filter = (np.uint32(each) for each in corner)
        layer = image * self.height + min(line, self.height - 1)
        # A line below the result is masked. LLVM would move its products into a branch, far from their loads.
        pixel = pixel if line < self.height else np.uint32(MOST_INDICES)
        tile = Tile(layer, pixel, first_filter, 0, layer)
        self.epilogue.finish(totals, layout, thread, tile, DirectWriter(layout.shape[1]))


def fits_32_bits(problem: Convolution, work_items: int) -> bool:
    geometry = (abs(number) for window in problem.windows for number in window)
    return max(*problem.image.shape, *geometry, work_items) < MOST_INDICES
