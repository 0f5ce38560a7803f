"""The main loop for products with little to reuse: skinny ones, dot products, and batches of tiny ones.

Their time is that of reading the long operand once, so nothing goes through shared memory. Every row is a
product of its own, and a team of neighbouring lanes sums its few columns in registers.
"""

import functools
from dataclasses import dataclass
from typing import Annotated, Any

import crosswave.lang as cw
from crosswave.dtypes import DType, accumulator_for
from crosswave.kernels.gemm.epilogue import DirectWriter, TileEpilogue
from crosswave.kernels.gemm.matrices import index_type
from crosswave.kernels.gemm.operands import Operand
from crosswave.kernels.gemm.problem import Allocate, Product
from crosswave.kernels.gemm.schedule import Tile
from crosswave.kernels.gemm.semirings import Semiring
from crosswave.kernels.layouts import covering, power_of_two_covering
from crosswave.lang.nvidia_streaming import wait_for_previous_kernel
from crosswave.launch import kernel, prepare_call
from crosswave.runtime import Launch
from crosswave.targets import Layout, Mode, Target

MOST_COLUMNS = 8

_GROUP = 256
_GROUPS_TO_FILL = 8
"""A multiprocessor needs about this many groups to hide the latency of memory."""
_LOADS_IN_FLIGHT = 4
_SHORTEST_PART = 16
"""In steps. Less work would not pay for a second launch."""


@dataclass(frozen=True)
class DirectSchedule:
    dtype: DType
    semiring: Semiring
    columns: int
    team: int
    """How many lanes share a row's depth."""
    run: int
    loads: int
    """How many runs a lane loads in one step."""

    def __str__(self) -> str:
        return f"direct loop: {self.dtype} rows of {self.columns}, each summed by a team of {self.team}"

    @property
    def step(self) -> int:
        return self.team * self.run * self.loads


def _accumulate(totals: Any, a: Operand, b: Operand | None, position: Any, schedule: DirectSchedule) -> None:
    semiring = schedule.semiring
    left = a.load((0, position), schedule.run).astype(totals.dtype)
    if not semiring.is_ordinary and position >= a.axes[1].length:
        return
    for column in cw.unroll(range(schedule.columns)):
        if b is None:
            totals[column] = functools.reduce(semiring.add, left, totals[column])
        else:
            right = b.load((column, position), schedule.run).astype(totals.dtype)
            for factors in zip(left, right, strict=True):
                totals[column] = semiring.accumulate(totals[column], *factors)


@kernel
def direct_product(
    a: Operand,
    b: Operand | None,
    epilogue: TileEpilogue,
    rows: cw.Divisor,
    span: Any,
    schedule: Annotated[DirectSchedule, cw.constexpr],
) -> None:
    """The operands' batch is the rows. Each `span` of the depth has its own teams, and its own results."""
    if "clusters" in cw.target().features:
        wait_for_previous_kernel()  # As a second pass it is so short that the gap before it would count.
    number, member = divmod(cw.global_id(0), schedule.team)
    part, row = divmod(number, rows)
    a = a.at_batch(row)
    b = None if b is None else b.at_batch(row)
    totals = cw.private(schedule.columns, accumulator_for(schedule.dtype))
    totals.fill(schedule.semiring.zero(schedule.dtype))

    index = span.dtype.type
    start = index(part) * span
    for position in range(start, min(start + span, a.axes[1].length), schedule.step):
        for load in cw.unroll(range(schedule.loads)):
            _accumulate(
                totals, a, b, index(position + (load * schedule.team + member) * schedule.run), schedule
            )

    for level in cw.unroll(range(schedule.team.bit_length() - 1)):
        for column in cw.unroll(range(schedule.columns)):
            other = cw.shuffle(totals[column], cw.lane_id() ^ 1 << level)
            totals[column] = schedule.semiring.add(totals[column], other)
    if member == 0:
        layout = _row_layout(schedule.columns)
        epilogue.finish(totals, layout, 0, Tile(row, 0, 0, start, number), DirectWriter(schedule.columns))


@functools.cache
def _row_layout(columns: int) -> Layout:
    return Layout((), (Mode(columns, column=1),))


def _schedule(product: Product, target: Target) -> DirectSchedule:
    rows, _, columns, depth = product.sizes
    operands = [product.operand(each, target) for each in product.factors]
    run = min(each.run if each.along == 1 else 1 for each in operands)
    runs = covering(depth, run)
    # Lanes go the way that the long operand's elements do, unless there are too few rows for them.
    if runs >= 16 and (product.a.is_along_depth or rows < target.wave_size):
        team = target.wave_size if runs >= 2 * target.wave_size or product.shares_code else 8
    else:
        team = 1
    loads = _LOADS_IN_FLIGHT if runs >= team * _LOADS_IN_FLIGHT and not product.shares_code else 1
    columns = power_of_two_covering(columns)
    return DirectSchedule(product.dtype, product.semiring, columns, team, run, loads)


def plan(product: Product, target: Target, multiprocessors: int, allocate: Allocate) -> tuple[Launch, ...]:
    """The product has one row in each matrix of its batch, and at most `MOST_COLUMNS` columns."""
    schedule = _schedule(product, target)
    rows, _, _, depth = product.sizes
    steps = covering(depth, schedule.step)
    vacant = multiprocessors * _GROUPS_TO_FILL * _GROUP // (rows * schedule.team)
    parts = min(vacant, steps // _SHORTEST_PART)
    if parts < 4:
        return _prepare(product, schedule, 1, target)
    first, second = product.in_two_passes(parts, allocate)
    return *_prepare(first, schedule, parts, target), *plan(second, target, multiprocessors, allocate)


def _prepare(product: Product, schedule: DirectSchedule, parts: int, target: Target) -> tuple[Launch, ...]:
    rows, _, _, depth = product.sizes
    a = product.operand(product.a, target)
    b = None if product.b is None else product.operand(product.b, target)
    span = covering(depth, parts * schedule.step) * schedule.step
    divisor = cw.Divisor.of(rows, wide=parts * rows >= 2**31)
    arguments = a, b, product.epilogue(target), divisor, index_type(parts * span)(span), schedule
    work_items = parts * rows * schedule.team
    launches = prepare_call(
        direct_product, *arguments, target=target, ndrange=work_items, group=_GROUP
    ).launches
    note = str(schedule) + (f", in {parts} parts" if parts > 1 else "")
    return tuple(launch._replace(note=note) for launch in launches)
