"""Contractions as matrix products. These functions plan launches and run nothing."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from crosswave import dtypes
from crosswave.kernels.gemm import costs, direct, planner
from crosswave.kernels.gemm.indices import LEFT, RESULT, RIGHT, Contraction, Group, by_stride, volume
from crosswave.kernels.gemm.matrices import SECTOR_BYTES, Matrix
from crosswave.kernels.gemm.problem import Allocate, Product
from crosswave.kernels.gemm.rearranging import Route, small_routes
from crosswave.kernels.gemm.semirings import SUM_PRODUCT, Semiring
from crosswave.kernels.gemm.tensor_maps import MappedOperand
from crosswave.runtime import Launch, PlanBuilder, View
from crosswave.targets import Target

_COPY_NOTE = "rearranges an operand into a workspace"
_PANEL_HANDICAP = 1.1
"""Short launches share less of the cache than the model knows, and a copy should win clearly."""
_SHORT_INDEX = 6
_FEW_ELEMENTS = 1 << 16
"""An operand of this size stays in the cache, so it may as well be read again for each column."""


@dataclass(frozen=True)
class Epilogue:
    """`function(total, *input_elements, *scalars)` gives one element for each output.

    Every view has the result's shape, or that shape with some axes split, and any strides.
    """

    function: Callable[..., tuple[Any, ...]]
    inputs: tuple[View, ...]
    outputs: tuple[View, ...]
    scalars: tuple[Any, ...] = ()


def plan_contraction(
    a: View,
    b: View,
    epilogue: Epilogue,
    target: Target,
    multiprocessors: int,
    allocate: Allocate,
    semiring: Semiring = SUM_PRODUCT,
    spare_bytes: float = math.inf,
) -> tuple[Launch, ...]:
    """Sums the products of `a` and `b` over their last axes.

    They have one shape, with a stride of zero on each axis that one lacks. Its first axes are the shape of
    the epilogue's views. No more than `spare_bytes` go on rearranging them for speed.
    """
    if epilogue.outputs[0].size == 0:
        return ()
    whole = Contraction.of(a, b, (*epilogue.outputs, *epilogue.inputs))
    # A network has hundreds of steps with short indices, and each lies in its own way.
    lengths = [length for length in a.shape if length > 1]
    shares_code = math.prod(lengths) <= _SHORT_INDEX ** len(lengths)

    job = _Job(epilogue, semiring, shares_code, spare_bytes, target, multiprocessors)
    if not _has_reuse(whole, target, semiring):
        skinny, rows, columns = _as_single_rows(whole)
        product = job.product(skinny, rows, [], columns, is_staged=False)
        return direct.plan(product, target, multiprocessors, allocate)

    # Every writer is at its best along the columns.
    whole = whole.swapped() if whole.nearest(RESULT) in whole.rows else whole
    launches: list[Launch] = []
    for copies, contraction in job.choose_route(whole).pieces(whole, allocate):
        for copy in copies:
            launches += (each._replace(note=_COPY_NOTE) for each in copy.plan(target))
        launches += planner.plan(job.tiled(contraction), target, multiprocessors, allocate)
    return tuple(launches)


@dataclass(frozen=True)
class _Job:
    """What all the ways of doing a contraction have in common."""

    epilogue: Epilogue
    semiring: Semiring
    shares_code: bool
    spare_bytes: float
    target: Target
    multiprocessors: int

    def product(
        self, contraction: Contraction, batch: Group, rows: Group, columns: Group, is_staged: bool
    ) -> Product:
        left = contraction.matrix(LEFT, batch, rows, contraction.depth)
        right = contraction.matrix(RIGHT, batch, columns, contraction.depth)
        left, right = (replace(each, is_staged=is_staged and not self.shares_code) for each in (left, right))
        others = [
            contraction.matrix(each, batch, rows, columns) for each in range(RESULT, len(contraction.arrays))
        ]
        function, count, scalars = self.epilogue.function, len(self.epilogue.outputs), self.epilogue.scalars
        outputs = tuple(replace(each, is_staged=left.is_staged) for each in others[:count])
        inputs = tuple(others[count:])
        return Product(left, right, function, inputs, outputs, scalars, self.semiring, self.shares_code)

    def tiled(self, contraction: Contraction) -> Product:
        ordered = contraction.ordered_for_tiles(self.target)
        product = self.product(ordered, ordered.batch, ordered.rows, ordered.columns, is_staged=True)
        return planner.suited(product, self.target)

    def routes(self, whole: Contraction) -> list[Route]:
        product = self.tiled(whole)
        if dtypes.is_float8(product.dtype):
            return [_float8_route(product, self.target)]
        if self.shares_code or self.target.backend == "cpu":  # The CPU's loop packs its own panels.
            return [Route()]
        awkward = [array for array, matrix in enumerate(product.factors) if _is_awkward(matrix)]
        return [Route(), *small_routes(whole, awkward, self.spare_bytes)]

    def choose_route(self, whole: Contraction) -> Route:
        found = self.routes(whole)
        return found[0] if len(found) == 1 else min(found, key=lambda route: self.cost(route, whole))

    def cost(self, route: Route, whole: Contraction) -> float:
        total = 0.0
        known: dict[tuple[int, int], float] = {}  # All panels but the last are alike.
        for copies, contraction in route.pieces(whole, PlanBuilder().empty):
            sizes = volume(contraction.rows), volume(contraction.columns)
            if sizes not in known:
                product = self.tiled(contraction)
                schedules = planner.candidates(product, self.target)
                known[sizes] = min(costs.cost(each, product, self.multiprocessors) for each in schedules)
            total += known[sizes]
            total += costs.overhead(product.dtype, [copy.source for copy in copies], self.multiprocessors)
        return total if route.panel is None else total * _PANEL_HANDICAP


def _float8_route(product: Product, target: Target) -> Route:
    """Whole copies of the operands that the matrix units cannot take as they are."""
    if not planner.multiplies_float8(product, target):
        return Route((LEFT, RIGHT), widens=True)
    unreadable = (array for array, each in enumerate(product.factors) if not planner.can_read(each, target))
    return Route(tuple(unreadable))


def _is_awkward(matrix: Matrix) -> bool:
    """Whether it is anything but a plain matrix whose lines start at whole sectors."""
    return not MappedOperand.can_address(matrix) or matrix.line_alignment < SECTOR_BYTES


def _has_reuse(contraction: Contraction, target: Target, semiring: Semiring) -> bool:
    """Whether tiles in shared memory would pay."""
    shortest = min(volume(contraction.rows), volume(contraction.columns))
    dtype = dtypes.promote(*(view.dtype for view in contraction.arrays[:RESULT]))
    if dtypes.is_float8(contraction.arrays[LEFT].dtype):
        dtype = dtypes.BFLOAT16
    if contraction.nearest(LEFT) in contraction.batch and contraction.nearest(RIGHT) in contraction.batch:
        return shortest >= 32  # A tile would use one element of each cache line.
    # Matrix instructions for the narrow types are so fast that a mostly empty tile costs nothing.
    has_speed_to_spare = dtype.itemsize <= 2 and semiring.is_ordinary and target.matrix_instruction(dtype)
    if not has_speed_to_spare:
        return shortest > direct.MOST_COLUMNS
    # The direct loop has no vector loads along its rows.
    long, side = max((LEFT, contraction.rows), (RIGHT, contraction.columns), key=lambda pair: volume(pair[1]))
    return shortest > 2 or (
        contraction.nearest(long) in side and min(volume(side), volume(contraction.depth)) >= 256
    )


def _as_single_rows(contraction: Contraction) -> tuple[Contraction, Group, Group]:
    """With the long operand on the left: the indices that get work-items, and those that each holds itself."""
    if volume(contraction.columns) > volume(contraction.rows):
        contraction = contraction.swapped()
    rows, columns = [*contraction.batch, *contraction.rows], contraction.columns
    if volume(columns) > direct.MOST_COLUMNS or volume(rows) * volume(contraction.depth) < _FEW_ELEMENTS:
        rows, columns = [*rows, *columns], []
    is_read_bound = volume(contraction.depth) > volume(contraction.columns)
    rows = by_stride(rows, *((LEFT, RESULT) if is_read_bound else (RESULT,)))
    return replace(contraction, depth=by_stride(contraction.depth, LEFT)), rows, columns
