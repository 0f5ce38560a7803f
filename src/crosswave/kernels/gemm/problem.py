"""A product as the planners see it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from crosswave import dtypes
from crosswave.dtypes import DType
from crosswave.kernels.gemm.epilogue import TileEpilogue
from crosswave.kernels.gemm.matrices import WIDEST_ACCESS, Matrix, Stride, length_of, merged
from crosswave.kernels.gemm.operands import Operand
from crosswave.kernels.gemm.semirings import SUM_PRODUCT, Semiring
from crosswave.runtime import View
from crosswave.targets import Target

Allocate = Callable[[tuple[int, ...], DType], View]
"""Gives a C-ordered temporary of this shape and type."""

_DIGIT_COUNTS = (4, 8, 12)
_MOST_PADDED_ARRAYS = 5
"""More would overflow a kernel's parameters."""


@dataclass(frozen=True)
class Product:
    """`function(a @ b.T, *inputs, *scalars)`, for each matrix of a batch. Both operands have depth last."""

    a: Matrix
    b: Matrix | None
    """None where there is only a sum over the depth of `a`."""
    function: Callable[..., Any]
    inputs: tuple[Matrix, ...]
    outputs: tuple[Matrix, ...]
    scalars: tuple[Any, ...]
    semiring: Semiring = SUM_PRODUCT
    shares_code: bool = False
    """Whether to spend a little index arithmetic so that products of other layouts can use the same kernel."""

    @property
    def factors(self) -> tuple[Matrix, ...]:
        return (self.a,) if self.b is None else (self.a, self.b)

    @property
    def dtype(self) -> DType:
        """What is multiplied. Of two formats of 8-bit float, each stays as it is."""
        first, last = self.factors[0].view.dtype, self.factors[-1].view.dtype
        return first if dtypes.is_float8(first) and dtypes.is_float8(last) else dtypes.promote(first, last)

    @property
    def sizes(self) -> tuple[int, int, int, int]:
        """The batch, rows, columns and depth."""
        rows, depth = self.a.shape
        return length_of(self.a.batch), rows, 1 if self.b is None else self.b.shape[0], depth

    def operand(self, matrix: Matrix, target: Target) -> Operand:
        """One of this product's matrices, as a kernel's argument."""
        # On the CPU it is the lanes that lie side by side in memory, not one lane's elements.
        run = 1 if target.backend == "cpu" or self.shares_code else WIDEST_ACCESS
        return matrix.operand(run, self._digit_count())

    def epilogue(self, target: Target) -> TileEpilogue:
        inputs = tuple(self.operand(each, target) for each in self.inputs)
        outputs = tuple(self.operand(each, target) for each in self.outputs)
        pieces = {each.piece for each in self.outputs}
        piece = pieces.pop() if len(pieces) == 1 and not self.shares_code else 0
        return TileEpilogue(self.function, inputs, outputs, self.scalars, piece)

    def _digit_count(self) -> int:
        matrices = (*self.factors, *self.inputs, *self.outputs)
        if not self.shares_code or len(matrices) > _MOST_PADDED_ARRAYS:
            return 0
        needed = max(len(axis) for matrix in matrices for axis in (matrix.batch, *matrix.axes))
        return next((count for count in _DIGIT_COUNTS if count >= needed), 0)

    def in_two_passes(self, parts: int, allocate: Allocate) -> tuple["Product", "Product"]:
        """One that stores the sums of each part of the depth, and one that adds them in order and finishes.

        The first counts the parts as the slowest digit of its output's batch.
        """
        batch, rows, columns, _ = self.sizes
        workspace = allocate((parts, batch, rows, columns), dtypes.accumulator_for(self.dtype))
        axes = merged([Stride(rows, columns)]), merged([Stride(columns, 1)])
        stored = Matrix(workspace, merged([Stride(parts * batch, rows * columns)]), axes)
        first = replace(self, function=unchanged, inputs=(), outputs=(stored,), scalars=())

        results = math.prod(workspace.shape[1:])
        loaded = Matrix(workspace, merged([Stride(results, 1)]), ((), (Stride(parts, results),)))
        inputs, outputs = (tuple(map(_flattened, side)) for side in (self.inputs, self.outputs))
        return first, replace(self, a=loaded, b=None, inputs=inputs, outputs=outputs)


def unchanged(total: Any) -> tuple[Any]:
    return (total,)


def _flattened(matrix: Matrix) -> Matrix:
    """As a batch of single elements."""
    return replace(matrix, batch=merged([*matrix.batch, *matrix.axes[0], *matrix.axes[1]]), axes=((), ()))
