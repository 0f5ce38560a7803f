"""Finds the contractions that the host's BLAS can do in place, as one matrix product or a batch of them."""

from crosswave import dtypes
from crosswave.kernels.gemm.indices import LEFT, RESULT, RIGHT, Contraction, Group, Index, volume
from crosswave.runtime import View

_TYPES = (dtypes.FLOAT32, dtypes.FLOAT64)
_MOST_AXES = 32
_SMALLEST = 16**3
"""Below this many multiplications in each matrix product, calling BLAS costs more than it saves."""
_SMALLEST_SHARING = 128**3
"""The same, where BLAS would pack one operand again for each matrix of the other."""
_LONG = 2**30
"""From this many multiplications in all, the engine is worth compiling for the products that it does better."""
_NARROWEST_SIDE, _SHALLOW = 64, 128


def as_matrices(a: View, b: View, result: View) -> tuple[View, View, View] | None:
    """The result and the operands as `numpy.matmul` takes them, given them as `plan_contraction` does."""
    if a.dtype not in _TYPES or not a.dtype == b.dtype == result.dtype:
        return None
    contraction = Contraction.of(a, b, [result])
    if len(contraction.depth) != 1:
        return None
    (depth,) = contraction.depth
    row, column = _side(contraction.rows, LEFT), _side(contraction.columns, RIGHT)
    looped = [each for each in (*contraction.rows, *contraction.columns) if each not in (row, column)]
    batch = [*contraction.batch, *looped]
    if volume([row, column, depth]) < (_SMALLEST_SHARING if looped else _SMALLEST) or len(batch) > _MOST_AXES:
        return None
    # The engine packs a shared operand once for a whole tile, and writes a result that BLAS would first clear.
    suits_engine = min(row.length, column.length) >= _NARROWEST_SIDE and (looped or depth.length <= _SHALLOW)
    if suits_engine and volume([*batch, row, column, depth]) >= _LONG:
        return None
    views = []
    for array, sides in ((RESULT, (row, column)), (LEFT, (row, depth)), (RIGHT, (depth, column))):
        if not _is_blas_matrix(sides, array):
            return None
        indices = (*batch, *sides)
        shape, strides = tuple(each.length for each in indices), tuple(each.steps[array] for each in indices)
        views.append(contraction.arrays[array].restrided(shape, strides))
    return views[0], views[1], views[2]


def _side(group: Group, operand: int) -> Index:
    """The index that a matrix must take, since an array runs along it, or else the longest."""

    def need(index: Index) -> tuple[bool, int]:
        return 1 in (index.steps[RESULT], index.steps[operand]), index.length

    return max(group, key=need, default=Index(1, (0, 0, 0)))


def _is_blas_matrix(sides: tuple[Index, Index], array: int) -> bool:
    """One side is contiguous, and its lines go forwards without overlapping."""
    moving = sorted((each.steps[array], each.length) for each in sides if each.length > 1)
    if len(moving) < 2:
        return all(step > 0 for step, _ in moving)
    (inner, length), (outer, _) = moving
    return inner == 1 and outer >= length
