"""Matrices whose lines are contiguous but not whole aligned vectors, such as those of an odd width.

AMD's memory instructions take 16 bytes from any address, so only a vector that runs over the end of its line need
go element by element. Even that one may be loaded whole if the surplus lies across the depth and another line
follows: it is then inside the array, and reaches only sums that are never stored.
"""

from dataclasses import dataclass, fields, replace
from typing import Any

import crosswave.lang as cw
from crosswave.kernels.gemm.matrices import WIDEST_ACCESS, Matrix
from crosswave.kernels.gemm.operands import Index, Operand, shifted
from crosswave.kernels.gemm.problem import Product
from crosswave.kernels.gemm.tiles import step_along


@dataclass(frozen=True)
class UnalignedOperand(Operand):
    @property
    def is_in_memory(self) -> bool:
        return True

    @property
    def is_aligned(self) -> bool:
        return False

    def _fits(self, index: Index, width: int) -> Any:
        return index[self.along] + width <= self.axes[self.along].length

    def load(self, index: Index, width: int) -> Any:
        offset, exists = self.locate(index)
        fits = self._fits(index, width)
        elements = cw.load_vector(self.data, offset, width, exists & fits)
        if exists & ~fits:
            places = (self.locate(shifted(index, step_along(self.along, each))) for each in range(width))
            elements = cw.vector(
                *(cw.load_vector(self.data, place, 1, is_there) for place, is_there in places)
            )
        return elements

    def store(self, index: Index, elements: Any) -> None:
        offset, exists = self.locate(index)
        fits = self._fits(index, len(elements))
        cw.store_vector(self.data, offset, elements, exists & fits)
        if exists & ~fits:
            for each in cw.unroll(range(len(elements) - 1)):
                cw.store_vector(
                    self.data, offset + each, elements[each : each + 1], self._fits(index, each + 1)
                )


@dataclass(frozen=True)
class UnalignedMatrix(Matrix):
    """One that is given other axes may be an ordinary matrix again."""

    def run(self) -> int:
        return WIDEST_ACCESS // self.view.dtype.itemsize if _is_dense(self) else super().run()

    def operand(self, longest_run: int = WIDEST_ACCESS, digit_count: int = 0) -> Operand:
        operand = super().operand(longest_run, digit_count)
        return _as(UnalignedOperand, operand) if _is_dense(self) else operand


def _as(kind: type, record: Any) -> Any:
    return kind(**{field.name: getattr(record, field.name) for field in fields(record)})


def _is_dense(matrix: Matrix) -> bool:
    line, across = matrix.axes[matrix.along], matrix.axes[1 - matrix.along]
    if (len(line), len(across)) != (1, 1) or line[0].step != 1:
        return False
    return line[0].length * matrix.view.dtype.itemsize >= WIDEST_ACCESS and line[0].length <= across[0].step


def _in_wide_runs(matrix: Matrix) -> Matrix:
    is_narrow = matrix.run() * matrix.view.dtype.itemsize < WIDEST_ACCESS
    is_wanted = matrix.is_in_memory and not matrix.limits and is_narrow and _is_dense(matrix)
    return _as(UnalignedMatrix, matrix) if is_wanted else matrix


def with_wide_runs(product: Product) -> Product:
    a, b = map(_in_wide_runs, product.factors)
    return replace(product, a=a, b=b, outputs=tuple(map(_in_wide_runs, product.outputs)))
