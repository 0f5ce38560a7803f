"""Chooses a main loop by operand type, then a tile shape by an analytic cost, and builds the launch."""

from dataclasses import replace
from functools import partial

from crosswave import dtypes
from crosswave.kernels.gemm import (
    direct,
    dmma,
    fma,
    mfma_wmma,
    mma_sync,
    packed,
    tuning,
    wgmma,
    wgmma_schedules,
)
from crosswave.kernels.gemm.costs import cost, part_count
from crosswave.kernels.gemm.matrices import Matrix
from crosswave.kernels.gemm.operands import Operand
from crosswave.kernels.gemm.problem import Allocate, Product
from crosswave.kernels.gemm.schedule import Schedule, Tiling
from crosswave.kernels.gemm.tensor_maps import MappedOperand, map_outputs
from crosswave.kernels.gemm.unaligned import with_wide_runs
from crosswave.launch import prepare_call
from crosswave.runtime import Launch
from crosswave.targets import Target

_KERNELS = {
    "mfma": mfma_wmma.mfma_wmma_gemm,
    "wmma": mfma_wmma.mfma_wmma_gemm,
    "mma.sync": mma_sync.mma_sync_gemm,
    "dmma": dmma.dmma_gemm,
    "fma": fma.fma_gemm,
    "packed": packed.packed_gemm,
}

_SHORTEST_FLOAT8_DEPTH = 256
"""Hopper's instructions for 8-bit floats drop low bits, which is a price worth paying only where time goes on sums."""

_LARGEST_FED_TILE = 128 * 256
"""More sums would leave the threads that load it too few registers."""
_MOST_LOADS = {"mfma": 32, "wmma": 32, "wgmma": 32, "mma.sync": 40}
"""However narrow, a load in flight holds a register for its data, one for its address, and a mask."""


def candidates(product: Product, target: Target) -> list[Schedule]:
    dtype = product.dtype
    if dtypes.is_float8(dtype) and "warpgroup_matrix" in target.features:
        return wgmma_schedules.schedules(dtype, target)
    if product.semiring.is_ordinary and (in_float64 := dmma.schedules(dtype, product.sizes[3], target)):
        return in_float64
    instruction = target.matrix_instruction(dtypes.PARTS.get(dtype, dtype))
    if instruction is None or not product.semiring.is_ordinary:
        schedules = packed.schedules(dtype) if target.backend == "cpu" else fma.schedules(dtype, target)
        return [replace(each, semiring=product.semiring) for each in schedules]
    if instruction.family in ("mfma", "wmma"):
        return _within_registers(mfma_wmma.schedules(instruction, product), product, target)
    by_warps = _within_registers(mma_sync.schedules(dtype), product, target)
    if "warpgroup_matrix" not in target.features:
        return by_warps
    if all(wgmma_schedules.is_mapped(each, product) for each in product.factors):
        return wgmma_schedules.schedules(dtype, target)
    return [
        *(each for each in wgmma_schedules.schedules(dtype, target) if _can_feed(each, product)),
        *by_warps,
    ]


def suited(product: Product, target: Target) -> Product:
    """The same product, described as the chip's main loop can best take it."""
    instruction = target.matrix_instruction(product.dtype)
    is_amd = instruction is not None and instruction.family in ("mfma", "wmma")
    if is_amd and product.semiring.is_ordinary and not product.shares_code:
        return with_wide_runs(product)
    return product


def multiplies_float8(product: Product, target: Target) -> bool:
    """Whether the operands' 8-bit floats go to the matrix units as they are."""
    formats = {each.view.dtype for each in product.factors}
    if "warpgroup_matrix" in target.features:
        return formats <= wgmma_schedules.FLOAT8S and product.sizes[3] >= _SHORTEST_FLOAT8_DEPTH
    return len(formats) == 1 and target.matrix_instruction(product.dtype) is not None


def can_read(matrix: Matrix, target: Target) -> bool:
    """For 8-bit floats, which `wgmma` cannot transpose."""
    return "warpgroup_matrix" not in target.features or (
        matrix.along == 1 and MappedOperand.can_address(matrix)
    )


def _within_registers(schedules: list[Schedule], product: Product, target: Target) -> list[Schedule]:
    fitting = [each for each in schedules if _loads(each, product, target) <= _MOST_LOADS[each.family]]
    return fitting or [min(schedules, key=lambda each: _loads(each, product, target))]


def _can_feed(schedule: Schedule, product: Product) -> bool:
    """Whether one warpgroup can load what the copy engine cannot."""
    a, b = product.factors
    sides = ((a, schedule.rows), (b, schedule.columns))
    loaded = [(matrix, side) for matrix, side in sides if not wgmma_schedules.is_mapped(matrix, product)]
    if any(side.bit_count() > 1 for _, side in loaded):  # Threads divide only powers of two.
        return False
    if schedule.cluster > 1 and not wgmma_schedules.is_mapped(b, product):  # Only the engine can multicast.
        return False
    if schedule.rows * schedule.columns > _LARGEST_FED_TILE:
        return False
    runs = sum(side * schedule.depth // matrix.run() for matrix, side in loaded)
    return not product.shares_code and runs <= _MOST_LOADS["wgmma"] * wgmma_schedules.WARPGROUP


def _loads(schedule: Schedule, product: Product, target: Target) -> int:
    """How many each thread has in flight."""
    runs = 0
    for matrix, side in zip(product.factors, (schedule.rows, schedule.columns), strict=True):
        # Single elements of a padded image each need their coordinates too.
        runs += side // matrix.run() * (2 if matrix.limits and matrix.run() == 1 else 1)
    return runs * schedule.depth // schedule.threads(target)


def choose(product: Product, target: Target, multiprocessors: int) -> Schedule:
    ranked = sorted(candidates(product, target), key=lambda each: cost(each, product, multiprocessors))
    return tuning.winner(product, ranked, partial(_plan, product, target, multiprocessors)) or ranked[0]


def plan(product: Product, target: Target, multiprocessors: int, allocate: Allocate) -> tuple[Launch, ...]:
    return _plan(product, target, multiprocessors, choose(product, target, multiprocessors), allocate)


def _plan(
    product: Product, target: Target, multiprocessors: int, schedule: Schedule, allocate: Allocate
) -> tuple[Launch, ...]:
    parts = part_count(schedule, product, multiprocessors)
    if parts == 1:
        launches = _prepare(product, schedule, 1, target, multiprocessors)
        return tuple(launch._replace(note=str(schedule)) for launch in launches)
    first, second = product.in_two_passes(parts, allocate)
    launches = _prepare(suited(first, target), schedule, parts, target, multiprocessors)
    launches = tuple(launch._replace(note=f"{schedule}, in {parts} parts") for launch in launches)
    return *launches, *direct.plan(second, target, multiprocessors, allocate)


def _prepare(
    product: Product, schedule: Schedule, parts: int, target: Target, multiprocessors: int
) -> tuple[Launch, ...]:
    a, b = product.factors
    epilogue = product.epilogue(target)
    tiling = Tiling.of(schedule, product.sizes, parts)
    threads = schedule.threads(target)
    if schedule.family != "wgmma":
        arguments = product.operand(a, target), product.operand(b, target), epilogue, tiling, schedule
        loop = _KERNELS[schedule.family]
        return prepare_call(loop, *arguments, target=target, groups=int(tiling.count), group=threads).launches

    def operand(matrix: Matrix, side: int, sharers: int) -> MappedOperand | Operand:
        if not wgmma_schedules.is_mapped(matrix, product):
            return product.operand(matrix, target)
        if matrix.mapper:
            return matrix.mapper(matrix, (side, schedule.depth))
        return MappedOperand.of(matrix, (side, schedule.depth), sharers)

    stores = map_outputs(product.outputs, wgmma_schedules.WARPGROUP_ROWS, schedule.columns)
    groups = min(int(tiling.count), max(multiprocessors // schedule.cluster, 1)) * schedule.cluster
    operands = operand(a, schedule.rows, 1), operand(b, schedule.columns, schedule.cluster)
    mapped = *operands, epilogue, stores, tiling, schedule
    threads += wgmma_schedules.WARPGROUP
    return prepare_call(wgmma.wgmma_gemm, *mapped, target=target, groups=groups, group=threads).launches
